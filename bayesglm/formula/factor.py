"""What training learns about one factor of a formula: its levels and their contrasts, or its columns."""

import ast
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.columns import Labels, as_labels, as_numbers, require_clean_labels
from bayesglm.errors import BayesGLMError, listing, show, suggestion
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression, function_of
from bayesglm.formula.functions import CONTRASTS, FACTOR_FUNCTIONS, Expansion

Orders = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Factor:
    expression: Expression
    levels: tuple[Any, ...] | None = None  # for labels
    fields: tuple[Any, ...] | None = None  # for a basis

    @classmethod
    def learn(cls, expression: Expression, evaluate: Evaluator, orders: Orders) -> "Factor":
        value = evaluate(expression)
        if isinstance(value, Expansion):
            return cls(expression, fields=value.fields)
        if not isinstance(value, Labels) and not (orders and declared_order(expression, orders)):
            return cls(expression)
        return cls(expression, learn_levels(expression, value, evaluate.table.index, orders))

    def names(self, reduced: bool) -> list[str]:
        name = self.expression.name
        if self.levels is None:
            return [name] if self.fields is None else [f"{name}[{field}]" for field in self.fields]
        if not reduced:
            return [f"{name}[{level}]" for level in self.levels]
        if isinstance(self.contrast, int):
            return [f"{name}[T.{level}]" for i, level in enumerate(self.levels) if i != self.contrast]
        return self.contrast[1]

    def width(self, reduced: bool) -> int:
        return len(self.levels) - reduced if self.levels else len(self.fields or [None])

    def entries_per_row(self, reduced: bool) -> int:
        return 1 if self.levels and (not reduced or isinstance(self.contrast, int)) else self.width(reduced)

    @cached_property
    def contrast(self) -> int | tuple[NDArray, list[str]]:
        """The position of the reference level, or else a coding matrix and its columns' names."""
        assert self.levels is not None
        node = _options(self.expression).get("contrasts")
        if node is None:
            return 0
        kind = CONTRASTS.get(function_of(node) or getattr(node, "id", ""))
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)] if isinstance(node, ast.Call) else []
        if kind is None or len(arguments) > (kind == "treatment"):
            raise BayesGLMError(
                f"cannot read the contrast in {show(self.expression.name)}; use one of {listing(CONTRASTS)}"
            )
        if kind == "treatment":
            base = _constant(arguments[0], self.expression) if arguments else self.levels[0]
            if base not in self.levels:
                raise BayesGLMError(
                    f"{show(self.expression.name)} has no level {show(base)}; {suggestion(base, self.levels)}"
                )
            return self.levels.index(base)
        from formulaic.transforms import ContrastsRegistry

        limits.require_within(
            len(self.levels), limits.BASIS_COLUMNS, "the number of levels under a contrast", "use C(g)"
        )
        contrast, levels = getattr(ContrastsRegistry, kind)(), list(self.levels)
        matrix, pattern = contrast.get_coding_matrix(levels), contrast.get_factor_format(levels)
        return matrix.to_numpy(float), [pattern.format(name=self.expression.name, field=field) for field in matrix]

    def evaluate(self, evaluate: Evaluator) -> NDArray:
        """Codes of the levels, or numbers with a column for each field."""
        value, rows = evaluate(self.expression), evaluate.table.index
        if isinstance(value, Expansion):
            return value.values
        if self.levels is None:
            return as_numbers(self.expression.name, value, rows)[:, None]
        return recode(self.expression, as_labels(value), self.levels, rows)

    def entries(self, value: NDArray, reduced: bool) -> tuple[NDArray | None, NDArray]:
        """Each row's columns (None for all, in order) and the values in them."""
        if self.levels is None:
            return None, value
        codes = value[:, None]
        if not reduced:
            return codes, np.ones(codes.shape)
        if isinstance(self.contrast, int):
            return np.maximum(codes - (codes >= self.contrast), 0), (codes != self.contrast).astype(float)
        return None, self.contrast[0][value]


def _options(expression: Expression) -> dict[str, ast.expr]:
    call = expression.tree
    if expression.function not in FACTOR_FUNCTIONS or not isinstance(call, ast.Call):
        return {}
    positional = "contrasts" if expression.function == "C" else "levels"
    options = dict(zip([positional, "more"], call.args[1:])) | {str(k.arg): k.value for k in call.keywords}
    if options.keys() - {"contrasts", "levels"}:
        raise BayesGLMError(f"{show(expression.name)} takes a column, a contrast and levels=[...], and nothing else")
    return options


def _constant(node: ast.expr, expression: Expression) -> Any:
    try:
        return ast.literal_eval(
            ast.List(node.args) if isinstance(node, ast.Call) and function_of(node) == "c" else node
        )
    except ValueError:
        raise BayesGLMError(f"the levels in {show(expression.name)} must be numbers or quoted text") from None


def declared_order(expression: Expression, orders: Orders) -> Sequence[Any] | None:
    if node := _options(expression).get("levels"):
        order = _constant(node, expression)
        if not isinstance(order, list | tuple) or not all(isinstance(item, int | float | str) for item in order):
            raise BayesGLMError(f"the levels in {show(expression.name)} must be a list of numbers or quoted text")
        return tuple(order)
    inner = expression.tree
    while isinstance(inner, ast.Call) and function_of(inner) in (*FACTOR_FUNCTIONS, "I"):
        inner = inner.args[0]
    return orders.get(expression.columns[0]) if isinstance(inner, ast.Name) or function_of(inner) == "Q" else None


def learn_levels(expression: Expression, value: Any, rows: Sequence[Any], orders: Orders) -> tuple[Any, ...]:
    """The levels that occur, in their declared or else their sorted order."""
    labels, order = as_labels(value), declared_order(expression, orders)
    if order is None:
        require_clean_labels(expression.name, labels, rows)
        order = labels.levels
    else:
        labels = Labels(recode(expression, labels, order, rows, "add it to levels="), tuple(order), "declared")
    return tuple(itertools.compress(order, labels.counts().tolist()))


def recode(
    expression: Expression, labels: Labels, levels: Sequence[Any], rows: Sequence[Any], advice: str = ""
) -> NDArray:
    """Each row's position among `levels`."""
    if labels.levels == levels:
        return labels.codes
    # A file can turn 7 into "7" or back, between the fit and the prediction.
    position = {str(level): i for i, level in enumerate(levels)} | {level: i for i, level in enumerate(levels)}
    found = [position.get(label, position.get(str(label), -1)) for label in labels.levels]
    codes = np.array(found, np.intp)[labels.codes]
    if len(codes) and codes.min() < 0:
        code = labels.codes[np.argmin(codes)]
        name = expression.columns[0] if len(expression.columns) == 1 else expression.name
        raise BayesGLMError(
            f"column {show(name)} has a level that the model does not know: {labels.cell(code, rows)}; "
            + (advice or f"the levels are {listing(levels)}, so correct it or leave out the row")
        )
    return codes
