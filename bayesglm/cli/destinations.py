"""The files that the command writes: checked before the work starts, and replaced whole or not at all."""

import contextlib
import mmap
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from bayesglm.errors import BayesGLMError
from bayesglm.storage.atomic import replacing

# What each option writes, and the bytes that show an existing file to be the same.
KINDS = {
    "--save": ("a saved model", rb"(?s)\A.{0,4096}?\x89HDF.*?bayesglm_format"),
    "--report": ("an HTML page", rb"(?i)\A\s*<!doctype html"),
    "--output": ("a table of predictions", rb'\A(.*,)?"?prediction[\[,\r\n]'),
}


def check_destinations(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """Refuse an output, given by its option, that cannot be written or would replace anything but its own kind."""
    taken = {_identity(sys.stdin if name == "-" else Path(name)): "the input" for name in inputs}
    taken[_identity(sys.stdout)] = "standard output"
    for option, name in outputs.items():
        if name is None:
            continue
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if name == "-" or name.endswith(os.sep) or (os.path.lexists(path) and not path.is_file()):
            raise BayesGLMError(f"{option} needs the name of a file, not {name!r}")
        if (identity := _identity(path)) in taken:
            raise BayesGLMError(f"{option} {name} would overwrite {taken[identity]}; choose another name")
        taken[identity] = f"the file of {option}"
        if path.exists() and not os.access(path, os.W_OK):
            raise BayesGLMError(f"cannot write {option} {name}: the file is read-only")
        if path.exists() and path.stat().st_size:
            kind, signature = KINDS[option]
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if not re.match(signature, content):
                    raise BayesGLMError(f"{option} {name} exists and is not {kind}; choose another name, or remove it")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise BayesGLMError(f"cannot write {option} {name} in {path.parent}: {error.strerror}") from None


def _identity(file: Path | IO[str] | None) -> Hashable:
    """What all the names of one file share, links and open streams included."""
    try:
        status = os.stat(os.path.expanduser(file) if isinstance(file, Path) else file.fileno() if file else "")
    except OSError:  # a file to come, or a stream with no descriptor
        return os.path.normcase(str(file))
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let a write remove its draft. Elsewhere SIGTERM keeps its default, which need not wait for compiled code."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield


def write_text(name: str, text: str) -> None:
    with unwinding_on_sigterm(), replacing(name) as file:
        file.write(text.encode(errors="backslashreplace"))
