"""From a table to numbers, in two records.

A `Selection` says which rows of one table can be used. A `Spec` is a `Plan` with what those rows taught it (levels,
knots, means), so that new data is coded the same way.
"""

import ast
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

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
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor, Orders, declared_order, learn_levels, recode
from bayesglm.formula.functions import Expansion
from bayesglm.formula.groups import Grouping, by_factor, learn_grouping
from bayesglm.formula.joined import JoinedPredictors, Predictor
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.plan import WEIGHTS, Plan
from bayesglm.formula.predictors import FormulaPredictors
from bayesglm.formula.smooths import Smooth, SmoothCall, SmoothTerm, learn_smooth
from bayesglm.threads import over_columns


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
class Selection:
    """Which rows of a table a model uses."""

    total: int
    used: NDArray | None = None  # None for all
    missing: Mapping[str, int] = field(default_factory=dict)  # by column
    incomplete: int = 0


def complete_rows(table: Table, matrix_names: Sequence[str] = (), unbounded: Collection[str] = ()) -> Selection:
    """Only `unbounded` columns may be infinite."""

    def gaps_in(name: str) -> NDArray | None:
        return missing_cells(name, table.columns[name], table.index, name in unbounded)

    gaps = over_columns(gaps_in, [*table.columns], len(table))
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
    selection = complete_rows(table, names, plan.unbounded)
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


class Scale(NamedTuple):
    """A variable that holds learned scales of the coefficients."""

    name: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Spec:
    """A plan with what training learned, which codes any table as the training rows were coded."""

    plan: Plan
    predictors: FormulaPredictors | MatrixPredictors | JoinedPredictors
    outcomes: tuple[Any, ...]  # the labels of the response, or the names of its columns
    labelled: bool
    state: State
    groups: tuple[Grouping, ...] = ()
    scales: tuple[Scale, ...] = ()  # which follow from the smooths and the priors

    @cached_property
    def linear_predictors(self) -> tuple[Predictor, ...]:
        return (
            self.predictors.each if isinstance(self.predictors, JoinedPredictors) else (Predictor("", self.predictors),)
        )

    @property
    def spans(self) -> tuple[slice, ...]:
        """The columns of each linear predictor, or nothing if all have the same."""
        return self.predictors.spans if isinstance(self.predictors, JoinedPredictors) and self.plan.parts else ()

    @property
    def smooths(self) -> tuple[Smooth, ...]:
        return self.predictors.smooths if isinstance(self.predictors, JoinedPredictors) else ()

    @cached_property
    def is_basis(self) -> NDArray:
        """Which columns are a smooth's."""
        return np.isin(np.arange(len(self.predictors.names)), [j for smooth in self.smooths for j in smooth.columns])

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
        """(rows,), or (predictors, rows) where there are several formulas."""
        parts = [[evaluate.numbers(offset).values for offset in own] for own in self.plan.offsets_by_predictor]
        if exposure := self.role("exposure", evaluate):
            exposure.require(
                exposure.values > 0, "be positive as an exposure", "leave out the rows that were never exposed"
            )
            parts[0].append(np.log(exposure.values))
        return summed(parts, len(evaluate.table)) if any(parts) else None

    def role(self, keyword: str | None, evaluate: Evaluator) -> Cells | None:
        return evaluate.numbers(self.plan.roles[keyword]) if keyword and keyword in self.plan.roles else None

    def response(self, evaluate: Evaluator) -> list[Cells]:
        if not self.labelled:
            return [evaluate.numbers(y) for y in self.plan.response]
        (y,), rows = self.plan.response, evaluate.table.index
        value = evaluate(y)
        assert not isinstance(value, Expansion)
        return [Cells(y.name, recode(y, as_labels(value), self.outcomes, rows).astype(float), rows)]


def summed(offsets: Sequence[Sequence[NDArray]], rows: int) -> NDArray:
    """Each predictor's offsets, in the shape of `Spec.offset`."""
    totals = [sum(own, np.zeros(rows)) for own in offsets]
    return np.stack(totals) if len(totals) > 1 else totals[0]


def join_predictors(
    plan: Plan, fixed: Sequence[FormulaPredictors], smooth: Callable[[SmoothCall], SmoothTerm]
) -> FormulaPredictors | JoinedPredictors:
    """From each formula's `fixed` columns."""
    if not plan.parts and not plan.smooths:
        return fixed[0]
    pieces = zip(["", *plan.parts], fixed, plan.formulas)
    return JoinedPredictors(tuple(Predictor(part, own, tuple(map(smooth, f.smooths))) for part, own, f in pieces))


def _learn_predictors(
    plan: Plan, evaluate: Evaluator, rules: ResponseRules, orders: Orders, rows: int
) -> FormulaPredictors | JoinedPredictors:
    fixed = [FormulaPredictors.learn(own.terms, evaluate, orders, rules.needs_order) for own in plan.formulas]
    for own in fixed:
        own.check(rows)
    factors = {x: Factor.learn(x, evaluate, orders) for smooth in plan.smooths for x in smooth.variables}
    for call in (call for call in plan.smooths if call.by):
        curves = len(factors[call.variables[-1]].levels or ())
        limits.require_within(
            curves, limits.CURVES, f"the number of curves in {show(call.expression.name)}", "merge levels"
        )
    predictors = join_predictors(plan, fixed, lambda call: learn_smooth(call, factors, evaluate))
    if isinstance(predictors, JoinedPredictors):
        for part, own in zip(["", *plan.parts], fixed):
            if not own.names and (part or not rules.needs_order):
                left = part or plan.response_name
                raise BayesGLMError(f"the formula of {show(left)} has no coefficient; keep its intercept")
        predictors.check()
    return predictors


def learn_spec(
    plan: Plan,
    evaluate: Evaluator,
    rules: ResponseRules,
    orders: Orders,
    rows: int,
    matrix: MatrixPredictors | None = None,
) -> Spec:
    """Learn levels and transforms from complete rows, which stand for `rows` in all."""
    predictors: FormulaPredictors | MatrixPredictors | JoinedPredictors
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
        predictors = _learn_predictors(plan, evaluate, rules, orders, rows)
    else:
        assert matrix is not None
        predictors = matrix
        refuse_fill_values_in_matrix(table.matrix, matrix.names, table.index)
    for expression in (offset for own in plan.offsets_by_predictor for offset in own):
        evaluate(expression)
    groups = tuple(
        learn_grouping(terms, evaluate, orders, rows, plan.predictor_of(terms[0].part))
        for terms in by_factor(plan.groups)
    )
    for name, count in Counter(grouping.name for grouping in groups).items():
        if count > 1:
            raise BayesGLMError(
                f"two grouping factors would be named {show(name)}, one of them after its parameter; rename the column"
            )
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
