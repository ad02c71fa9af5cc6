"""Priors as they are typed. The text is parsed, never evaluated."""

import ast
import inspect
import re
from collections.abc import Sequence
from typing import Any

from bayesglm import priors
from bayesglm.errors import BayesGLMError, require_choice, show

KINDS = {name: getattr(priors, name) for name in priors.__all__ if name != "Prior"}
# A key may hold "=" and brackets itself, as "bs(x, df=4)" does, so the prior is found from the right.
ENTRY = re.compile(r"\s*(?:(?P<key>.*\S)\s*=\s*)?(?P<kind>\w+)\s*(?P<arguments>\([^()]*\))?\s*")


def parse_priors(texts: Sequence[str]) -> Any:
    """What `GLM` takes as ``priors=``. Beside named priors, one with no name is for the rest."""
    entries: dict[str, Any] = {}
    for text in texts:
        if not (match := ENTRY.fullmatch(text)):
            raise BayesGLMError(f"cannot read the prior {show(text)}; write one to each --prior, as 'x=Normal(0, 1)'")
        if (key := match["key"] or "*") in entries:
            raise BayesGLMError(f"two priors are given for {show(key) if match['key'] else 'the whole model'}")
        entries[key] = _prior(match["kind"], match["arguments"])
    if entries.get("*") == "flat":
        del entries["*"]
    if set(entries) == {"*"} and not isinstance(entries["*"], priors.Prior):
        return entries["*"]
    return entries or "flat"


def _prior(name: str, arguments: str | None) -> Any:
    if arguments is None and name not in KINDS:
        return name
    require_choice("prior", name, KINDS)
    try:
        call: Any = ast.parse(f"prior{arguments or '()'}", mode="eval").body
        values = [ast.literal_eval(node) for node in call.args]
        return KINDS[name](*values, **{keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
    except BayesGLMError:
        raise
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError):
        form = f"{name}({', '.join(inspect.signature(KINDS[name]).parameters)})"
        raise BayesGLMError(
            f"cannot read the prior {show(name + (arguments or ''))}; write {form} in numbers"
        ) from None
