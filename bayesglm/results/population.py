"""Rows in weighted groups, over which predictions are averaged."""

import ast
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.arrays import is_frame
from bayesglm.data.columns import Column, Labels, as_labels
from bayesglm.data.table import Table, as_frame, column_names, read
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor
from bayesglm.linalg.matrices import dense
from bayesglm.results.cases import Cases, Coded, expected, factors_of
from bayesglm.results.targets import Target
from bayesglm.results.trained import Trained

MOST_GROUPS = 1000
RESERVED = {"term", "outcome", "quantity", "value", "estimate", "se", "lower", "upper"}
RESERVED |= {"df", "statistic", "observed", "predicted", "p_value", "p_positive"}  # of the tables that show groups


@dataclass(frozen=True, eq=False)
class Population:
    cases: Cases
    keys: list[dict[str, Any]]  # the labels of each group
    groups: NDArray  # each row's
    shares: NDArray  # each row's weight within its group

    @classmethod
    def of(cls, cases: Cases, data: Any, by: Any) -> "Population":
        (keys, groups), weights = groups_of(cases, data, by), _weights(cases, data)
        totals = np.bincount(groups, weights)
        if not totals.all():
            where = f" where {keys[int(np.argmin(totals))]}" if len(keys) > 1 else ""
            raise BayesGLMError(f"every row{where} has a weight of zero, so there is nothing to average over")
        return cls(cases, keys, groups, weights / totals[groups])

    def membership(self, coded: Coded) -> NDArray:
        """The weight of each row in each group (rows, groups)."""
        return (self.groups[coded.rows, None] == np.arange(len(self.keys))) * self.shares[coded.rows, None]

    def average(self, points: NDArray) -> NDArray:
        """Each group's average target at these parameters (points, components, groups)."""

        def total(coded: Coded) -> NDArray:
            return self.pool(expected(self.cases.target, points, coded), self.membership(coded))

        return self.cases.sum(total, max(len(points), len(self.keys))).swapaxes(0, 1)

    @staticmethod
    def pool(values: NDArray, membership: NDArray) -> NDArray:
        """The groups' totals along the last axis. A value that is not finite spoils its own group alone."""
        totals = values @ membership
        if np.isfinite(totals).all():
            return totals
        spoiled = ~np.isfinite(values)
        return np.where(spoiled @ (membership != 0), np.nan, np.where(spoiled, 0.0, values) @ membership)


def variables_of(model: Trained) -> list[str]:
    """The columns that the predictors are made from."""
    predictors = model.spec.predictors
    if model.spec.plan.formula:
        return list(dict.fromkeys(name for factor in factors_of(model) for name in factor.expression.columns))
    constant = np.zeros(len(predictors.names)) if predictors.constant is None else predictors.constant
    return list(compress(predictors.names, constant == 0))


def variables_reaching(target: Target) -> set[str]:
    """The columns in the formulas of the linear predictors on which the target depends."""
    spec, found = target.model.spec, set()
    for k in target.predictors:
        own = replace(spec.plan, formula=spec.plan.formulas[k], parts={})
        found |= {name for term in own.terms for name in term.columns}
    return found


def grouping_columns(model: Trained) -> set[str]:
    """The columns that give a row's levels."""
    return {name for grouping in model.spec.groups for variable in grouping.by for name in variable.columns}


def factor_of(model: Trained, name: str) -> Factor | None:
    """The factor whose levels are the column's own labels, if the formula has one."""
    for factor in factors_of(model):
        tree = factor.expression.tree
        is_plain = isinstance(tree.args[0] if isinstance(tree, ast.Call) and tree.args else tree, ast.Name)
        if factor.levels and factor.expression.columns == (name,) and is_plain:
            return factor
    return None


def column_of(cases: Cases, name: str) -> Column:
    table, columns = cases.table, cases.model.columns
    if table.matrix is None or name not in columns:
        return table.columns[name]
    return dense(table.matrix[:, [columns.index(name)]])[:, 0]


def by_heading(name: str) -> str:
    """Of a `by=` column in a table."""
    return f"by_{name}" if name in RESERVED else name


def groups_of(cases: Cases, data: Any, by: Any) -> tuple[list[dict[str, Any]], NDArray]:
    """The labels of each group, and each row's group."""
    names = [] if by is None else by if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise BayesGLMError(
            "by= takes the name of a column, or a list of names; add the groups to the data as a column"
        )
    if not names:
        return [{}], np.zeros(len(cases.table), int)
    columns = _columns(cases, data, list(names), required=True)
    labels = {name: _ordered(cases, name, columns[name]) for name in names}
    groups = np.zeros(len(cases.table), int)
    for column in labels.values():
        count = len(column.levels) + 1  # a missing label comes last
        _, first, groups = np.unique(groups * count + column.codes % count, return_index=True, return_inverse=True)
    if len(first) > MOST_GROUPS:
        raise BayesGLMError(
            f"by= makes {len(first):,} groups, past the limit of {MOST_GROUPS:,}; group the values first"
        )
    shown = {by_heading(name): column for name, column in labels.items()}
    keys = [{name: (*column.levels, None)[column.codes[row]] for name, column in shown.items()} for row in first]
    return keys, groups


def _ordered(cases: Cases, name: str, column: Column) -> Labels:
    """The column's labels, in the model's order if it has one."""
    factor = factor_of(cases.model, name)
    if factor is None or factor.levels is None:
        return as_labels(column)
    return Labels(factor.evaluate(Evaluator(cases.table, cases.model.spec.state)), factor.levels, "declared")


def _columns(cases: Cases, data: Any, names: list[str], required: bool) -> dict[str, Column]:
    """Columns of the complete rows, whether or not the model uses them."""
    model = cases.model
    held = {*cases.table.columns, *(() if cases.table.matrix is None else model.columns)}
    own = {name: column_of(cases, name) for name in names if name in held}
    if not (rest := [name for name in names if name not in held]):
        return own
    if data is None and required:
        return own | model.observations("by=").other_columns(rest, "by=", "pass data= with that column")
    frame, used = as_frame(data) if is_frame(data) else None, cases.complete
    if not required:
        rest = [name for name in rest if frame is not None and name in column_names(frame)]
    elif frame is None:
        raise BayesGLMError(f"by= names {show(rest[0])}, which this result does not hold; pass data= with that column")
    found = read(frame, rest).columns if rest else {}
    return own | {name: column if used is None else column[used] for name, column in found.items()}


def _weights(cases: Cases, data: Any) -> NDArray:
    """How many individuals each row stands for, by those of the model's weights and trials that the data holds."""
    plan, family = cases.model.spec.plan, cases.model.family

    def total(parts: tuple[Expression, ...]) -> NDArray | None:
        names = list(dict.fromkeys(name for part in parts for name in part.columns))
        columns = _columns(cases, data, names, required=False)
        if not parts or len(columns) < len(names):
            return None
        found = [Evaluator(Table(columns, cases.table.index), {}).numbers(part) for part in parts]
        for cells in found:
            cells.require(np.isfinite(cells.values) & (cells.values >= 0), "be a weight, not missing or negative")
        return np.sum([cells.values for cells in found], axis=0)

    factors = {
        keyword: total((plan.roles[keyword],))
        for keyword in ("frequency_weights", "sampling_weights", "trials")
        if keyword in plan.roles
    }
    if factors.get("trials") is None and family.size_keyword == "trials" and family.response == "columns":
        factors["trials"] = total(plan.response)
    return np.prod([np.ones(len(cases.table)), *(factor for factor in factors.values() if factor is not None)], axis=0)
