"""From a table to numbers, in three records.

A `Plan` is what the user asked for, and needs no row. A `Selection` says which rows of one table can be used. A `Spec`
is the plan with what those rows taught it (levels, knots, means), so that new data is coded the same way.
"""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.arrays import missing_in_matrix, refuse_fill_values_in_matrix
from bayesglm.data.cells import Cells
from bayesglm.data.columns import Labels, as_labels, missing_cells, plain_labels
from bayesglm.data.fill_values import refuse_fill_values
from bayesglm.data.table import Table
from bayesglm.errors import BayesGLMError, listing, show, suggestion
from bayesglm.formula.evaluation import Evaluator, State, is_bounded, stateful_calls
from bayesglm.formula.expression import Expression, measured_columns
from bayesglm.formula.factor import Orders, declared_order, learn_levels, recode
from bayesglm.formula.functions import Expansion
from bayesglm.formula.groups import Grouping, by_factor, learn_grouping
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.parser import Formula, GroupTerm, parse_formula
from bayesglm.formula.predictors import FormulaPredictors
from bayesglm.threads import over_columns

WEIGHTS = ("frequency_weights", "variance_weights", "sampling_weights")
KEYWORDS = ("trials", "offset", "exposure", *WEIGHTS)  # the roles that a column may have


class ResponseRules(Protocol):
    """What the design needs to know of a family."""

    @property
    def name(self) -> str: ...
    @property
    def response(self) -> str: ...
    @property
    def size_keyword(self) -> str | None: ...
    @property
    def needs_order(self) -> bool: ...


@dataclass(frozen=True)
class Plan:
    """The columns that a model reads, and what for. It is known before any row is."""

    response: tuple[Expression, ...]
    roles: Mapping[str, Expression]  # by the model's keyword
    formula: Formula | None = None
    header: tuple[str, ...] = ()  # the data's columns that it takes to parse the formula again, and no others

    @classmethod
    def of_formula(cls, text: str, header: Sequence[str], keywords: Mapping[str, Any]) -> "Plan":
        for keyword, column in keywords.items():
            if not isinstance(column, str):
                raise BayesGLMError(f"with a formula, {keyword}= names a column of the data; add the values as one")
        formula = parse_formula(text, header, list(keywords.values()))
        roles = {keyword: Expression.of_column(column) for keyword, column in keywords.items()}
        plan = cls(formula.response, roles, formula)
        needed = {*plan.columns(), *formula.removed}
        return replace(plan, header=tuple(name for name in header if name in needed))

    def with_paired_trials(self) -> "Plan":
        """Read cbind(successes, failures) as successes out of their sum."""
        if not (self.formula and self.formula.paired and len(self.response) == 2) or "trials" in self.roles:
            return self
        total = Expression.of_tree(ast.BinOp(self.response[0].tree, ast.Add(), self.response[1].tree))
        total = replace(total, name=self.response_name)
        return replace(self, response=self.response[:1], roles={**self.roles, "trials": total})

    @property
    def factors(self) -> list[Expression]:
        """What the columns of the designs are made from, those that vary by group included."""
        terms = [*(self.formula.terms if self.formula else ()), *(term for own in self.groups for term in own.terms)]
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def groups(self) -> tuple[GroupTerm, ...]:
        return self.formula.groups if self.formula else ()

    @property
    def offsets(self) -> list[Expression]:
        return [
            *(self.formula.offsets if self.formula else ()),
            *(self.roles[k] for k in ("offset",) if k in self.roles),
        ]

    @property
    def measured_columns(self) -> list[str]:
        """The columns whose magnitude reaches η."""
        return list(dict.fromkeys(name for x in (*self.factors, *self.offsets) for name in measured_columns(x.tree)))

    @property
    def response_name(self) -> str:
        return " + ".join(y.name for y in self.response)

    def columns(self, training: bool = True, grouping: bool = True) -> list[str]:
        """The columns needed to fit, or else to predict a mean. Without `grouping`, a row's levels are not needed."""
        by = [variable for term in self.groups for variable in term.by] if grouping else []
        roles = [role for keyword, role in self.roles.items() if training or keyword == "exposure"]
        expressions = [*(self.response if training else ()), *self.factors, *by, *self.offsets, *roles]
        return list(dict.fromkeys(name for expression in expressions for name in expression.columns))


@dataclass(frozen=True)
class Selection:
    """Which rows of a table a model uses."""

    total: int
    used: NDArray | None = None  # None for all
    missing: Mapping[str, int] = field(default_factory=dict)  # by column
    incomplete: int = 0


def complete_rows(table: Table, matrix_names: Sequence[str] = ()) -> Selection:
    gaps = over_columns(
        lambda name: missing_cells(name, table.columns[name], table.index), [*table.columns], len(table)
    )
    missing = {name: cells for name, cells in zip(table.columns, gaps) if cells is not None}
    if table.matrix is not None:
        missing |= missing_in_matrix(table.matrix, matrix_names, table.index)
    if not missing:
        return Selection(len(table))
    absent = np.logical_or.reduce(list(missing.values()))
    return Selection(
        len(table), ~absent, {name: int(cells.sum()) for name, cells in missing.items()}, int(absent.sum())
    )


def training_rows(plan: Plan, table: Table, rules: ResponseRules, names: Sequence[str] = ()) -> tuple[Table, Selection]:
    """Leave out the rows that miss a value, and those that hold no observation."""
    selection = complete_rows(table, names)
    table = table if selection.used is None else table[selection.used]
    if not len(table):
        return table, selection
    evaluate, empty = Evaluator(table, {}), []
    for keyword in (keyword for keyword in (*WEIGHTS, "trials") if keyword in plan.roles):
        cells = evaluate.numbers(plan.roles[keyword])
        if keyword == "trials":
            cells = cells.require_counts("as trials")
        elif keyword == "frequency_weights":
            advice = "use sampling_weights for survey weights, or variance_weights for precisions"
            cells = cells.require_counts("as frequency_weights", advice)
        cells.require(cells.values >= 0, f"not be negative as {keyword}")
        empty.append(cells.values == 0)
    if rules.size_keyword == "trials":
        counted = np.logical_or.reduce([evaluate.numbers(y).rounded().values != 0 for y in plan.response])
        empty.append(~counted & (empty.pop() if "trials" in plan.roles else True))
    if not any(rows.any() for rows in empty):
        return table, selection
    kept = ~np.logical_or.reduce(empty)
    used = np.ones(len(table), bool) if selection.used is None else selection.used.copy()
    used[used.copy()] = kept
    return table[kept], replace(selection, used=used)


def check_orders(levels: Any, plan: Plan) -> Orders:
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        raise BayesGLMError("levels= takes a dict from a column's name to its labels, as in levels={'g': ['b', 'a']}")
    orders = {}
    for name, labels in levels.items():
        if name not in plan.columns():
            raise BayesGLMError(
                f"levels= names {show(name)}, which the model does not use; {suggestion(name, plan.columns())}"
            )
        ordered = hasattr(labels, "__len__") and not isinstance(labels, str | bytes | set | frozenset)
        orders[name] = plain_labels(labels) if ordered else ()
        if len(set(orders[name])) != len(orders[name]) or not orders[name]:
            raise BayesGLMError(f"levels= must list each label of {show(name)} once, in order")
    return orders


@dataclass(frozen=True)
class Spec:
    """A plan with what training learned, which codes any table as the training rows were coded."""

    plan: Plan
    predictors: FormulaPredictors | MatrixPredictors
    outcomes: tuple[Any, ...]  # the labels of the response, or the names of its columns
    labelled: bool
    state: State
    groups: tuple[Grouping, ...] = ()

    def beyond_range(self, table: Table) -> str:
        """Why a spline makes some of these complete rows NaN in the design, or "" if none does."""
        evaluate = Evaluator(table, self.state)
        for call in (call for factor in self.plan.factors for call in stateful_calls(factor.tree) if is_bounded(call)):
            x, state = evaluate.numbers(Expression.of_tree(call.args[0])), self.state[ast.unparse(call)]
            low, high = state["lower_bound"], state["upper_bound"]
            if ((x.values < low) | (x.values > high)).any():
                return (
                    f"{show(x.name)} is outside {low:g} to {high:g}, the range of the spline; to go beyond it, fit "
                    "with cr() or with bs(..., extrapolation='extend')"
                )
        return ""

    def offset(self, evaluate: Evaluator) -> NDArray | None:
        parts = [evaluate.numbers(offset).values for offset in self.plan.offsets]
        if exposure := self.role("exposure", evaluate):
            exposure.require(
                exposure.values > 0, "be positive as an exposure", "leave out the rows that were never exposed"
            )
            parts.append(np.log(exposure.values))
        return np.sum(parts, axis=0) if parts else None

    def role(self, keyword: str | None, evaluate: Evaluator) -> Cells | None:
        return evaluate.numbers(self.plan.roles[keyword]) if keyword and keyword in self.plan.roles else None

    def response(self, evaluate: Evaluator) -> list[Cells]:
        if not self.labelled:
            return [evaluate.numbers(y) for y in self.plan.response]
        (y,), rows = self.plan.response, evaluate.table.index
        value = evaluate(y)
        assert not isinstance(value, Expansion)
        return [Cells(y.name, recode(y, as_labels(value), self.outcomes, rows).astype(float), rows)]


def learn_spec(
    plan: Plan,
    evaluate: Evaluator,
    rules: ResponseRules,
    orders: Orders,
    rows: int,
    matrix: MatrixPredictors | None = None,
) -> Spec:
    """Learn levels and transforms from complete rows, which stand for `rows` in all."""
    predictors: FormulaPredictors | MatrixPredictors
    table = evaluate.table
    measured = [(name, table.columns[name]) for name in plan.measured_columns if name not in orders]
    numbers = [(name, column) for name, column in measured if not isinstance(column, Labels)]
    over_columns(lambda pair: refuse_fill_values(pair[0], pair[1], table.index), numbers, len(table))
    outcomes = _outcomes(plan, evaluate, rules, orders)
    advice = "group them, or choose a family for measurements or counts"
    limits.require_within(
        len(outcomes), limits.CLASSES, f"the number of outcomes in {show(plan.response_name)}", advice
    )
    if plan.formula:
        predictors = FormulaPredictors.learn(plan.formula.terms, evaluate, orders, drop_intercept=rules.needs_order)
        predictors.check(rows)
    else:
        assert matrix is not None
        predictors = matrix
        refuse_fill_values_in_matrix(table.matrix, matrix.names, table.index)
    for expression in plan.offsets:
        evaluate(expression)
    groups = tuple(learn_grouping(terms, evaluate, orders, rows) for terms in by_factor(plan.groups))
    return Spec(plan, predictors, outcomes, rules.response == "labels", evaluate.state, groups)


def _outcomes(plan: Plan, evaluate: Evaluator, rules: ResponseRules, orders: Orders) -> tuple[Any, ...]:
    names = tuple(y.name for y in plan.response)
    if rules.response == "columns":
        return names
    if len(names) > 1:
        raise BayesGLMError(
            f"family={rules.name!r} takes one response, not {listing(names)}; for their sum write I(a + b), for "
            "successes out of a total use 'binomial' with trials=, and for several responses use 'multinomial', "
            "'dirichlet' or 'multivariate_normal'"
        )
    (y,) = plan.response
    value = evaluate(y)
    if rules.response == "number":
        if y.name in orders:
            raise BayesGLMError(f"levels= orders labels, but family={rules.name!r} takes {show(y.name)} as numbers")
        return ()
    if isinstance(value, Expansion):
        raise BayesGLMError(f"the response {show(y.name)} must be one column")
    order = declared_order(y, orders)
    if rules.needs_order and order is None and isinstance(value, Labels):
        sources = [evaluate.table.columns[name] for name in y.columns]
        if any(isinstance(column, Labels) and column.origin in ("text", "sorted") for column in sources):
            raise BayesGLMError(
                f"column {show(y.name)} is text with no declared order; give it from low to high, as in "
                f"levels={{{show(y.columns[0])}: [...]}}, for the labels {listing(value.levels)}, or make it an "
                "ordered categorical"
            )
    levels = learn_levels(y, value, evaluate.table.index, orders)
    declared = order or (value.levels if isinstance(value, Labels) and value.origin == "declared" else ())
    return tuple(declared) if len(levels) == 1 and len(declared) == 2 else levels
