"""Reads a linear combination of coefficients."""

import ast
import numbers
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn
from bayesglm.results.multiplicity import means_of_pairs
from bayesglm.results.trained import Trained

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
OPERAND_ENDS = r"(?=\s*(?:[-+*/)]|$))"
NEGLIGIBLE = 1e-8  # a term's share of a sum, under which it is the rounding error of a factorization

Combination = str | Mapping[str, float]


def contrast_weights(combination: Combination, model: Trained) -> NDArray:
    """A weight for each coefficient, or NaN if the data does not determine the combination."""
    position = {name: j for j, name in enumerate(model.names) if model.is_listed[j]}
    names = list(position)
    if not isinstance(combination, str | Mapping) or not combination:
        raise BayesGLMError("a contrast is text such as 'x + x:g[T.b]', or a dict from coefficients to weights")
    weights = np.zeros(len(model.names))
    for name, weight in (_parse(combination, names) if isinstance(combination, str) else combination).items():
        if name not in position:
            raise BayesGLMError(f"the model has no coefficient {show(name)}; {_hint(name, names)}")
        if not isinstance(weight, numbers.Real) or not np.isfinite(float(weight)):
            raise BayesGLMError(f"the contrast's weight on {show(name)} must be a finite number, not {show(weight)}")
        weights[position[name]] = float(weight)
    if model.null is None:
        return weights
    by_outcome, null = weights.reshape(model.layout.shapes["coef"]), _without_rounding(model, model.null.vectors)
    if (abs(by_outcome @ null) > NEGLIGIBLE * abs(by_outcome) @ abs(null)).any():
        cause = model.dropped.note or (
            "its value depends on which collinear columns are left out "
            f"(here {listing(model.columns[j] for j in model.aliased)}), as when it involves a cell with no rows"
        )
        warn(f"the contrast is not estimable, so it is NaN: {cause}")
        return weights * np.nan
    return weights


def are_all_pairs(weights: NDArray) -> bool:
    """Whether the rows are the differences of all the pairs among k quantities.

    Those span k − 1 dimensions, and k times the projection on their span holds 2 on its diagonal, and 0 or ±1 off it.
    """
    count, k = len(weights), means_of_pairs(len(weights))
    if k * (k - 1) != 2 * count or np.isnan(weights).any():
        return False
    entries = k * weights @ np.linalg.pinv(weights) - 2 * np.eye(count)
    return np.allclose(np.diag(entries), 0) and np.allclose(entries**3, entries)


def _without_rounding(model: Trained, null: NDArray) -> NDArray:
    """The null vectors, with zeros for the columns that take no part. Without the rows, all have the same units."""
    squares = model.data.rows.reduce(lambda block: block.weights @ (block.X * block.X)) if model.data else 1.0
    terms = abs(null) * np.sqrt(np.reshape(squares, (-1, 1)))
    involved = terms > NEGLIGIBLE * terms.max(0)
    involved[model.aliased] |= null[model.aliased] == 1
    return null * involved


def _hint(name: object, names: list[str]) -> str:
    """An interaction written in another order is nearer in spelling to one of its factors than to itself."""
    if re.search(r"(?<![^\W_])s\(", str(name)):
        return "a smooth has none of its own, and effects() with values= compares points on it"
    parts = sorted(str(name).split(":"))
    return next(
        (f"did you mean {show(own)}?" for own in names if sorted(own.split(":")) == parts), suggestion(name, names)
    )


def _parse(text: str, names: list[str]) -> dict[str, float]:
    """Names may hold operators themselves, so the longest that fits is taken at each place."""
    present = sorted((name for name in names if name in text), key=len, reverse=True)
    symbols = {form: f"c{j}" for j, name in enumerate(present) for form in (f"`{name}`", name)}
    spellings = "|".join(map(re.escape, symbols)) or "(?!)"
    token = re.compile(rf"\s*(?:({spellings}){OPERAND_ENDS}|({NUMBER}){OPERAND_ENDS}|([-+*/()]))")
    source, start = [], 0
    while text[start:].strip():
        if not (match := token.match(text, start)):
            rest = re.split(r"\s+[-+*/]\s+", text[start:])[0].strip()
            raise BayesGLMError(f"{show(rest)} in the contrast is not a coefficient; {_hint(rest, names)}")
        source.append(symbols[match[1]] if match[1] else match[3] or repr(min(float(match[2]), 1e308)))
        start = match.end()
    try:
        with np.errstate(all="ignore"):
            weights = _linear(ast.parse(" ".join(source), mode="eval").body, len(present))
    except (SyntaxError, RecursionError, MemoryError):
        weights = np.float64(0)
    if not isinstance(weights, np.ndarray):
        raise BayesGLMError(f"the contrast {show(text)} must be a sum of coefficients, each times a number")
    return dict(zip(present, weights))


def _linear(node: ast.expr, size: int) -> NDArray | np.float64:
    """A number, or a weight for each of `size` coefficients."""
    match node:
        case ast.Name():
            return np.eye(1, size, int(node.id[1:]))[0]
        case ast.Constant(value=float(value)):
            return np.float64(value)
        case ast.UnaryOp():
            return _linear(node.operand, size) * (-1 if isinstance(node.op, ast.USub) else 1)
        case ast.BinOp():
            left, right = _linear(node.left, size), _linear(node.right, size)
            if isinstance(node.op, ast.Add | ast.Sub) and left.ndim == right.ndim:
                return left + right if isinstance(node.op, ast.Add) else left - right
            if isinstance(node.op, ast.Mult) and left.ndim + right.ndim < 2:
                return left * right
            if isinstance(node.op, ast.Div) and not right.ndim:
                return left / right
    raise SyntaxError
