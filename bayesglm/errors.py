"""The errors and warnings of bayesglm, and the phrases that their messages share."""

import difflib
import os
import re
import sys
import threading
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class BayesGLMError(ValueError):
    """A refusal. Its message says what is wrong, where, and what to do."""


class SeparationError(BayesGLMError):
    """The likelihood has no maximum, because it never falls along some direction.

    Attributes
    ----------
    columns : list of str
        The coefficients that move in such a direction, as ``"class:column"`` for a vector response.
    """

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class ResponseError(BayesGLMError):
    """A family's refusal of its outcomes. The message continues "the response 'y' …", which the caller knows."""


class BayesGLMWarning(UserWarning):
    """Something about a result that its reader should know."""


class ConvergenceWarning(BayesGLMWarning):
    """The draws may not represent the posterior."""


def warn(message: str, category: type[BayesGLMWarning] = BayesGLMWarning) -> None:
    """Warn from the first line outside this package."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def show(value: Any) -> str:
    """A cell, a label or a name as it should appear in a message."""
    text = repr(_plain(value))
    return text if len(text) <= 80 else text[:77] + "..."


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def printable(text: str) -> str:
    """Text whose control characters, which can come from a label, are spelt out and cannot drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def listing(names: Iterable[Any], most: int = 12) -> str:
    items = list(names)
    return ", ".join(map(show, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def suggestion(name: Any, known: Iterable[Any]) -> str:
    """The nearest known name as a question, or else the choices."""
    folded = {str(item).strip().casefold(): item for item in known}
    close = difflib.get_close_matches(str(name).strip().casefold()[:200], folded, n=1)
    return f"did you mean {show(folded[close[0]])}?" if close else f"choose from {listing(folded.values())}"


def require_choice(what: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint, every = suggestion(value, choices), listing(choices, len(choices))
        hint = f"{hint} The choices are {every}" if hint.endswith("?") else f"choose from {every}"
        raise BayesGLMError(f"unknown {what} {show(value)}; {hint}")


def require_count(what: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise BayesGLMError(f"{what} must be a whole number of at least {least}, not {show(value)}")


class _OnThisThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, getattr(_silence, "category", ()))


class _Silenced(Warning, metaclass=_OnThisThread):
    """To a warning filter, the base of whatever the current thread has silenced."""


_silence, _silence_lock = threading.local(), threading.RLock()


@contextmanager
def silenced(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore this thread's warnings, while other threads still get theirs.

    `warnings.catch_warnings` swaps the filters of the whole process, so two threads inside it at once, here or in the
    libraries that the block calls, would restore each other's. They therefore take turns.
    """
    with _silence_lock, warnings.catch_warnings(action="ignore", category=_Silenced):
        outer, _silence.category = getattr(_silence, "category", ()), category
        try:
            yield
        finally:
            _silence.category = outer
