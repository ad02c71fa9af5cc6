"""The interpreter for expressions."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.cells import Cells
from bayesglm.data.columns import Labels, as_labels, as_numbers, folded, refuse_dates
from bayesglm.data.table import Table
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.expression import Expression, column_of, function_of
from bayesglm.formula.functions import (
    BASES,
    ELEMENTWISE,
    FACTOR_FUNCTIONS,
    MOMENTS,
    Expansion,
    expand_basis,
    standardize,
)

State = dict[str, dict[str, Any]]  # what each stateful call learned, by its text

OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: operator.pow},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.BitAnd: np.logical_and, ast.And: np.logical_and, ast.BitOr: np.logical_or, ast.Or: np.logical_or},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.In: lambda x, items: np.isin(x, items), ast.NotIn: lambda x, items: ~np.isin(x, items)},
}


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on complete rows. A stateful call that is not yet in `state` learns from these rows."""

    table: Table
    state: State
    frequencies: NDArray | None = None

    def __call__(self, expression: Expression) -> NDArray | Labels | Expansion:
        if isinstance(expression.tree, ast.Name):
            return self.table.columns[expression.name]
        try:
            with np.errstate(all="ignore"):
                value = self._value(expression.tree)
        except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError, RecursionError) as error:
            raise BayesGLMError(f"cannot evaluate {show(expression.name)}: {error}") from None
        if isinstance(value, Labels | Expansion):
            return value
        if not (isinstance(value, np.ndarray) and value.ndim == 1):
            raise BayesGLMError(f"{show(expression.name)} must give one number or label for each row")
        self._require_finite(expression.tree, value)
        return value

    def numbers(self, expression: Expression) -> Cells:
        value = self(expression)
        if isinstance(value, Expansion):
            raise BayesGLMError(f"{show(expression.name)} must be one column")
        return Cells(expression.name, as_numbers(expression.name, value, self.table.index), self.table.index)

    def _require_finite(self, node: ast.expr, numbers: NDArray) -> None:
        if not np.isfinite(numbers).all():
            expression = Expression.of_tree(node)
            row = int(np.argmin(np.isfinite(numbers).reshape(len(numbers), -1).all(1)))
            inputs = [(name, self.table.columns[name]) for name in expression.columns]
            found = " and ".join(f"{show(name)} is {show(x[row])}" for name, x in inputs if not isinstance(x, Labels))
            where = found and f", where {found}"
            raise BayesGLMError(
                f"{show(expression.name)} is not finite in row {show(self.table.index[row])}{where}; "
                "leave out such rows, or use a transform that is defined there"
            )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name():
                return self.table.columns[column_of(node)]
            case ast.Constant():
                return node.value
            case ast.List() | ast.Tuple():
                return self._constants(node.elts)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return OPERATORS[type(node.op)](self._finite(node.left), self._finite(node.right))
            case ast.UnaryOp(op=ast.Invert() | ast.Not()):
                return np.logical_not(self._finite(node.operand))
            case ast.BinOp():
                return OPERATORS[type(node.op)](self._number(node.left), self._number(node.right))
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](self._number(node.operand))
            case ast.BoolOp():
                return reduce(OPERATORS[type(node.op)], map(self._finite, node.values))
            case ast.Compare():
                sides = [self._comparable(side) for side in (node.left, *node.comparators)]
                return reduce(np.logical_and, map(self._compare, node.ops, sides, sides[1:]))
        assert isinstance(node, ast.Call)
        return self._call(node)

    def _constants(self, nodes: list[ast.expr]) -> list[Any]:
        items = [self._value(node) for node in nodes]
        if not all(isinstance(item, int | float | str) for item in items):
            raise BayesGLMError("a list may hold only numbers and quoted text")
        return items

    def _number(self, node: ast.expr) -> NDArray:
        value = self._value(node)
        if isinstance(value, Labels):
            return as_numbers(Expression.of_tree(node).name, value, self.table.index)
        if isinstance(value, str | list | Expansion | None):
            raise BayesGLMError(f"{ast.unparse(node)} is not a number")
        return np.asarray(value, float)

    def _finite(self, node: ast.expr) -> NDArray:
        value = self._number(node)
        self._require_finite(node, np.atleast_1d(value))
        return value

    def _comparable(self, node: ast.expr) -> Any:
        value = self._value(node)
        if isinstance(value, Expansion | None):
            raise BayesGLMError(f"{ast.unparse(node)} cannot be compared")
        if isinstance(value, Labels) and value.origin == "dates":
            refuse_dates(Expression.of_tree(node).name, value)
        if isinstance(value, np.ndarray | np.floating) and np.isnan(value).any():  # which would compare as false
            self._finite(node)
        return value

    def _compare(self, comparison: ast.cmpop, left: Any, right: Any) -> NDArray:
        """Text is refused where a difference of case or spaces alone decides the answer."""
        holds = _compare(comparison, left, right)
        if _may_be_misspelt(left, right) or _may_be_misspelt(right, left):
            differs = holds != _compare(comparison, _folded(left), _folded(right))
            if differs.any():
                row = int(np.argmax(differs))
                first, second = (x.levels[x.codes[row]] if isinstance(x, Labels) else x for x in (left, right))
                raise BayesGLMError(
                    f"in row {show(self.table.index[row])}, {show(first)} and {show(second)} differ only in case or "
                    "spaces; spell them alike, or put the column in C() if these really are different labels"
                )
        return holds

    def _labels(self, node: ast.expr) -> Labels:
        value = self._value(node)
        if isinstance(value, Labels):
            return Labels(value.codes, value.levels, "declared")
        if not isinstance(value, np.ndarray) or value.ndim != 1:
            raise BayesGLMError(f"{ast.unparse(node)} is not a column")
        self._require_finite(node, value)
        # Arithmetic is done in floats so that it cannot overflow, but the levels of C(k // 2) read better as integers.
        whole = value.dtype.kind == "f" and self._keeps_integers(node) and abs(value).max() < 2**53
        return as_labels(value.astype(np.int64) if whole else value)

    def _keeps_integers(self, node: ast.expr) -> bool:
        match node:
            case ast.Name():
                column = self.table.columns[column_of(node)]
                return not isinstance(column, Labels) and column.dtype.kind in "iu"
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv() | ast.Mod()):
                return self._keeps_integers(node.left) and self._keeps_integers(node.right)
        return isinstance(node, ast.Constant) and isinstance(node.value, int)

    def _call(self, node: ast.Call) -> Any:
        name = function_of(node)
        if name in ELEMENTWISE:
            return ELEMENTWISE[name](
                *map(self._number, node.args), **{str(k.arg): self._number(k.value) for k in node.keywords}
            )
        if name == "c":
            return self._constants(node.args)
        if name in FACTOR_FUNCTIONS:
            return self._labels(node.args[0])
        if name in ("I", "Q"):
            if len(node.args) + len(node.keywords) > 1 or (name == "Q" and not isinstance(node.args[0], ast.Constant)):
                raise BayesGLMError("I() takes one expression, and Q() a column's name in quotes")
            value = self._value(node.args[0])
            return self.table.columns[value] if name == "Q" else value
        if name not in (*MOMENTS, *BASES):
            raise BayesGLMError(f"{name}() has no meaning in this place")
        return self._stateful(name, node)

    def _stateful(self, name: str, node: ast.Call) -> Any:
        x, key = self._finite(node.args[0]), ast.unparse(node)
        if x.ndim != 1:
            raise BayesGLMError(f"{name}() takes a column first")
        args = [self._value(argument) for argument in node.args[1:]]
        options = {str(keyword.arg): self._value(keyword.value) for keyword in node.keywords}
        if any(isinstance(argument, np.ndarray | Labels | Expansion) for argument in (*args, *options.values())):
            raise BayesGLMError(f"{name}() takes one column, and constants after it")
        if name in MOMENTS:
            if key not in self.state:
                self.state[key] = pooled_moments([moments(x, self.frequencies)])
            return standardize(name, x, self.state[key], *args, **options)
        if key not in self.state and self.frequencies is not None:
            what = f"the sum of the frequency weights under {name}()"
            limits.require_within(self.frequencies.sum(), limits.REPEATED_ROWS, what, "compute the basis as columns")
            expand_basis(name, x.repeat(self.frequencies.astype(int)), self.state.setdefault(key, {}), *args, **options)
        state = self.state.setdefault(key, {})
        outside = np.zeros(len(x), bool)
        if state and is_bounded(node):
            outside = (x < state["lower_bound"]) | (x > state["upper_bound"])
            x = np.clip(x, state["lower_bound"], state["upper_bound"])
        basis = expand_basis(name, x, state, *args, **options)
        self._require_finite(node, basis.values)
        return replace(basis, values=np.where(outside[:, None], np.nan, basis.values)) if outside.any() else basis


def stateful_calls(tree: ast.expr) -> list[ast.Call]:
    """The calls that learn from the training rows."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if function_of(call) in (*MOMENTS, *BASES) and call.args]


def is_bounded(call: ast.Call) -> bool:
    """Whether it is a spline that is NaN outside the range of the training rows."""
    return function_of(call) == "bs" and all(keyword.arg != "extrapolation" for keyword in call.keywords)


def _may_be_misspelt(side: Any, other: Any) -> bool:
    """Declared labels stand as they are. So do a categorical's, unless it lacks the label that is sought."""
    if not isinstance(side, Labels) or side.origin == "declared":
        return False
    return side.origin != "sorted" or not set(_sample(other)) <= set(side.levels)


def _folded(side: Any) -> Any:
    if isinstance(side, Labels):
        side = side.trimmed() if len(side.levels) > len(side.codes) else side
        return replace(side, levels=tuple(map(_folded, side.levels)))
    if isinstance(side, list):
        return list(map(_folded, side))
    return folded(side) if isinstance(side, str) else side


def _compare(comparison: ast.cmpop, left: Any, right: Any) -> NDArray:
    # With a column after `in`, a row's value would depend on which other rows came with it.
    if isinstance(left, list) or isinstance(right, list) != isinstance(comparison, ast.In | ast.NotIn):
        raise BayesGLMError("a list goes after 'in', and nothing else does, as in g in ['a', 'b']")
    is_text = [any(isinstance(item, str) for item in _sample(side)) for side in (left, right)]
    if is_text[0] != is_text[1]:
        raise BayesGLMError("it compares text with a number")
    if is_text[0] and not isinstance(comparison, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
        raise BayesGLMError("text has no order here; list the labels, as in g in ['a', 'b']")
    if isinstance(left, Labels) and not isinstance(right, Labels | np.ndarray):
        return OPERATORS[type(comparison)](np.array(left.levels), right)[left.codes]
    left, right = (np.array(x.levels)[x.codes] if isinstance(x, Labels) else x for x in (left, right))
    return OPERATORS[type(comparison)](left, right)


def _sample(value: Any) -> Any:
    return value.levels if isinstance(value, Labels) else value if isinstance(value, list) else [value]


class Moments(NamedTuple):
    rows: float
    mean: float
    variance: float  # with the divisor n


def moments(x: NDArray, frequencies: NDArray | None) -> Moments:
    mean = np.average(x, weights=frequencies)
    count = len(x) if frequencies is None else frequencies.sum()
    return Moments(float(count), float(mean), float(np.average((x - mean) ** 2, weights=frequencies)))


def pooled_moments(parts: list[Moments]) -> dict[str, float]:
    counts, means, variances = np.array(parts).T
    total, mean, between = moments(means, counts)
    return {"mean": mean, "sd": float(np.sqrt((counts @ variances + total * between) / max(total - 1, 1)))}
