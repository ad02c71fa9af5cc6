"""Reads a linear combination of coefficients."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, show, suggestion
from bayesglm.results.context import Context

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
BEFORE = re.compile(rf"\s*(?P<sign>[-+]?)\s*(?:(?P<factor>{NUMBER})\s*\*\s*)?")
AFTER = re.compile(rf"\s*(?:(?P<operator>[*/])\s*(?P<factor>{NUMBER})\s*)?(?=[-+]|$)")


def contrast_weights(combination: Any, context: Context) -> NDArray:
    position = {name: j for j, name in enumerate(context.names)}
    if not isinstance(combination, str | Mapping) or not combination:
        raise BayesGLMError("a contrast is text such as 'x + x:g[T.b]', or a dict from coefficients to weights")
    weights = np.zeros(len(position))
    for name, weight in _parse(combination, context.names) if isinstance(combination, str) else combination.items():
        if name not in position:
            raise BayesGLMError(f"the model has no coefficient {show(name)}; {suggestion(name, position)}")
        weights[position[name]] += weight
    if context.null is not None:
        by_outcome, null = weights.reshape(context.family.width, -1), context.null.vectors
        if (abs(by_outcome @ null) > 1e-8 * abs(by_outcome) @ abs(null)).any() and weights[~context.estimated].any():
            dropped = listing(np.array(context.names)[~context.estimated & (weights != 0)])
            raise BayesGLMError(f"the contrast cannot be estimated, because {dropped} is collinear with other columns")
    return weights


def _parse(text: str, names: list[str]) -> list[tuple[str, float]]:
    """Names may hold operators themselves, so the longest that fits is taken at each place."""
    spellings = sorted(((form, name) for name in names for form in (name, f"`{name}`")), key=lambda pair: -len(pair[0]))
    found, start = [], 0
    while start < len(text) and (before := BEFORE.match(text, start)):
        for form, name in spellings:  # noqa: B007
            if text.startswith(form, before.end()) and (after := AFTER.match(text, before.end() + len(form))):
                break
        else:
            rest = re.split(r"\s+[-+]\s+", text[before.end() :])[0].strip()
            raise BayesGLMError(
                f"{show(rest)} in the contrast is not a coefficient times a number; {suggestion(rest, names)}"
            )
        factor = float(after["factor"] or 1)
        if after["operator"] == "/" and not factor:
            raise BayesGLMError("the contrast divides by zero")
        factor = 1 / factor if after["operator"] == "/" else factor
        found.append((name, float(before["sign"] + (before["factor"] or "1")) * factor))
        start = after.end()
    return found
