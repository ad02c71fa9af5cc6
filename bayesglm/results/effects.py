"""Standardized means, and the differences, ratios and slopes made from them."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.design.arrays import dense
from bayesglm.design.evaluation import Evaluator
from bayesglm.design.expression import function_of
from bayesglm.design.table import Labels, as_frame, as_labels, as_numbers, column_names, plain_labels, read
from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.results.cases import Cases, Coded, cases_for, expected_response
from bayesglm.results.context import Context

FEW_VALUES = 20
STEPPED = ("floor", "ceil", "round", "sign", "where")
Quantity = tuple[str, Any, NDArray, str]  # its kind, at what, values (points, components, groups), and their scale


def variables_of(context: Context) -> list[str]:
    """The columns whose effects can be asked for."""
    predictors = context.spec.predictors
    if context.spec.plan.formula:
        return predictors.variables
    return [
        name for j, name in enumerate(predictors.names) if predictors.constant is None or not predictors.constant[j]
    ]


def column_of(cases: Cases, name: str) -> Any:
    table = cases.table
    return (
        table.columns[name]
        if table.matrix is None
        else dense(table.matrix[:, [cases.context.columns.index(name)]])[:, 0]
    )


@dataclass(frozen=True, eq=False)
class Averager:
    cases: Cases
    points: NDArray
    groups: NDArray  # each row's
    shares: NDArray  # each row's weight within its group

    def __call__(self, name: str, values: Any, factors: Any = 1.0) -> NDArray:
        """The average of `factors` times the expected response (points, components, groups), with one column set."""
        weights, count = self.shares * factors, self.groups.max() + 1

        def total(coded: Coded) -> NDArray:
            membership = (self.groups[coded.rows, None] == np.arange(count)) * weights[coded.rows, None]
            return expected_response(self.cases.context, self.points, coded) @ membership

        return self.cases.with_column(name, values).sum(total, len(self.points)).swapaxes(0, 1)


def effects_table(
    context: Context,
    points: NDArray,
    summarize: Callable[..., Any],
    term: Any,
    values: Any,
    by: Any,
    data: Any,
    scale: str,
) -> pd.DataFrame:
    variables, family = variables_of(context), context.family
    if not variables:
        raise BayesGLMError("the model has no predictor, and so no effects")
    if term is not None and term not in variables:
        raise BayesGLMError(
            f"effects() takes a column that the model uses, not {show(term)}; {suggestion(term, variables)}"
        )
    if term is None and values is not None:
        raise BayesGLMError("values= needs a term to set")
    cases = cases_for(context, data, {}, "effects()")
    if not len(cases.table):
        raise BayesGLMError("effects() has no complete row to average over")
    (keys, groups), weights = groups_of(cases, data, by), _weights(cases, data)
    average = Averager(cases, points, groups, weights / np.maximum(np.bincount(groups, weights), 1e-300)[groups])
    exposure = context.spec.role("exposure", Evaluator(cases.table, context.spec.state))
    records = []
    for name in variables if term is None else [term]:
        quantities = list(_quantities(average, name, values, scale))
        if exposure and family.bounds[1] != 1:
            typical = np.bincount(groups, average.shares * exposure.values)
            quantities += [
                ("rate" if kind == "mean" else f"rate {kind}", at, found / typical, link)
                for kind, at, found, link in quantities
                if kind != "ratio"
            ]
        for kind, at, found, link in quantities:
            estimate = summarize(found, scale=link)
            for g, key in enumerate(keys):
                for k, outcome in enumerate(family.means or [None]):
                    labels = {
                        "term": name,
                        **key,
                        **({"outcome": outcome} if family.means else {}),
                        "quantity": kind,
                        "value": at,
                    }
                    records.append((g, labels | {field: part[k, g] for field, part in estimate._asdict().items()}))
    return pd.DataFrame(
        [record for _, record in sorted(records, key=lambda pair: (variables.index(pair[1]["term"]), pair[0]))]
    )


def _extra_columns(cases: Cases, data: Any, names: list[str], required: bool) -> dict[str, Any]:
    """Columns of the complete rows, whether or not the formula uses them."""
    context = cases.context
    own = {
        name: column_of(cases, name) for name in names if name in cases.table.columns or name in variables_of(context)
    }
    rest = [name for name in names if name not in own]
    training = context.data if data is None else None
    frame = training.frame if training else as_frame(data) if context.spec.plan.formula else None
    if frame is None and rest and required:
        raise BayesGLMError(f"by= names {show(rest[0])}, which this result does not hold; pass data= with that column")
    rest = [] if frame is None else rest if required else [name for name in rest if name in column_names(frame)]
    used = training.selection.used if training else cases.complete
    found = read(frame, rest).columns if rest else {}
    return own | {name: column if used is None else column[used] for name, column in found.items()}


def _weights(cases: Cases, data: Any) -> NDArray:
    plan, n = cases.context.spec.plan, len(cases.table)
    weights = np.ones(n)
    for role in (plan.roles[key] for key in ("frequency_weights", "sampling_weights", "trials") if key in plan.roles):
        columns = _extra_columns(cases, data, list(role.columns), required=False)
        if len(columns) == len(role.columns):
            cells = Evaluator(type(cases.table)(columns, cases.table.index), {}).numbers(role)
            cells.require(cells.values >= 0, "be a weight, not missing or negative")
            weights = weights * cells.values
    if data is None and cases.context.family.response == "columns" and cases.context.family.discrete:
        weights = np.concatenate(list(cases.context.observations("").rows.map(lambda block: block.weights)))
    return weights


def groups_of(cases: Cases, data: Any, by: Any) -> tuple[list[dict[str, Any]], NDArray]:
    """The labels of each group, and each row's group."""
    by = [by] if isinstance(by, str) else list(by or [])
    if not by:
        return [{}], np.zeros(len(cases.table), int)
    labels = {name: as_labels(column) for name, column in _extra_columns(cases, data, by, required=True).items()}
    distinct, groups = np.unique([labels[name].codes for name in by], axis=1, return_inverse=True)
    if distinct.shape[1] > 1000:
        raise BayesGLMError(f"by= makes {distinct.shape[1]:,} groups, past the limit of 1,000; group the values first")
    reserved = ("term", "outcome", "quantity", "value", "estimate", "se", "lower", "upper")
    keys = [
        {"by_" * (name in reserved) + name: (*labels[name].levels, None)[code] for name, code in zip(by, codes)}
        for codes in distinct.T
    ]
    return keys, groups


def is_smooth(context: Context, name: str) -> bool:
    """Whether η has a slope in the column."""
    for factor in getattr(context.spec.predictors, "factors", {}).values():
        nodes = list(ast.walk(factor.expression.tree))
        stepped = any(
            isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod) or function_of(node) in STEPPED for node in nodes
        )
        if name in factor.expression.columns and (factor.levels or stepped):
            return False
    return True


def default_values(cases: Cases, name: str) -> Sequence[Any] | None:
    """The values to compare, or None for a number that has a slope."""
    column = column_of(cases, name)
    for factor in getattr(cases.context.spec.predictors, "factors", {}).values():
        tree = factor.expression.tree
        is_plain = isinstance(tree.args[0] if isinstance(tree, ast.Call) else tree, ast.Name)
        if factor.levels and factor.expression.columns == (name,) and is_plain:
            return (
                sorted(factor.levels, key=lambda level: level != factor.levels[factor.contrast])
                if isinstance(factor.contrast, int)
                else factor.levels
            )
    if isinstance(column, Labels):
        return [level for level, count in zip(column.levels, column.counts()) if count]
    distinct = np.unique(column)
    if is_smooth(cases.context, name):
        return distinct.tolist() if len(distinct) == 2 else None
    return (
        distinct.tolist()
        if len(distinct) <= FEW_VALUES
        else np.quantile(column, [0.25, 0.5, 0.75], method="nearest").tolist()
    )


def _quantities(average: Averager, name: str, values: Any, scale: str) -> Iterator[Quantity]:
    cases = average.cases
    context, column, n = cases.context, column_of(cases, name), len(cases.table)
    family = context.family
    mean_scale = "logit" if family.bounds == (0, 1) else "log" if family.bounds[0] == 0 else "identity"
    if values is not None and (not pd.api.types.is_list_like(values) or not len(values) or pd.isna(list(values)).any()):
        raise BayesGLMError(f"values= must list the values of {show(name)} to compare")
    if scale == "slope" and not is_smooth(context, name):
        raise BayesGLMError(
            f"{show(name)} enters the model as labels or steps, so it has no slope; use scale='difference'"
        )
    values = plain_labels(values) if values is not None else None if scale == "slope" else default_values(cases, name)
    if values is None:
        x = as_numbers(name, column, cases.table.index)
        if scale == "ratio":
            yield "ratio", "+1", _ratio(average(name, x + 1), average(name, x)), "log"
        else:
            yield "slope", "average", _slope(average, name, x, x), "identity"
        return
    columns = [
        Labels(np.zeros(n, int), (value,), "declared") if isinstance(value, str) else np.full(n, value)
        for value in values
    ]
    if cases.table.matrix is not None:
        columns = [as_numbers(name, filled, cases.table.index) for filled in columns]
    if scale == "slope":
        x = as_numbers(name, column, cases.table.index)
        yield from (
            ("slope", value, _slope(average, name, as_numbers(name, at, cases.table.index), x), "identity")
            for value, at in zip(values, columns)
        )
        return
    means = [average(name, filled) for filled in columns]
    yield from (("mean", value, mean, mean_scale) for value, mean in zip(values, means))
    for value, mean in zip(values[1:], means[1:]):
        if scale == "ratio":
            yield "ratio", f"{value} / {values[0]}", _ratio(mean, means[0]), "log"
        else:
            yield "difference", f"{value} - {values[0]}", mean - means[0], "identity"


def _ratio(mean: NDArray, reference: NDArray) -> NDArray:
    if (np.median(mean * reference, axis=0) <= 0).any():
        raise BayesGLMError("the means differ in sign, so their ratio has no meaning; use scale='difference'")
    return mean / reference


def _slope(average: Averager, name: str, at: NDArray, observed: NDArray) -> NDArray:
    """Central differences, made one-sided at the ends of the data, where a spline or a root may end too."""
    spread = observed.std() or abs(observed).max() or 1.0
    step = np.maximum(1e-5 * np.where(at == 0, spread, np.clip(abs(at), 1e-4 * spread, spread)), 1e-13 * abs(at))
    low, high = (observed.min(), observed.max()) if observed.std() else (np.nan, np.nan)
    up, down = np.where(at == high, at, at + step), np.where(at == low, at, at - step)
    return average(name, up, 1 / (up - down)) - average(name, down, 1 / (up - down))
