"""Observations from a Dask frame.

One pass surveys the partitions for sums and for *witnesses*: a few rows that show every level of every factor, the
ends of every spline and each predictor's largest values. The code that learns from a table in memory then learns the
same from these.
"""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesglm import limits
from bayesglm.data.columns import Column, Labels, as_labels
from bayesglm.data.distributed import DaskRows, map_rows, partitions_of, reduce_partitions
from bayesglm.data.fill_values import largest_rows
from bayesglm.data.fingerprints import sum_of_row_hashes
from bayesglm.data.rows import Rows, slices
from bayesglm.data.table import Table, column_names, read
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import FamilyLike
from bayesglm.formula.evaluation import Evaluator, Moments, State, moments, pooled_moments, stateful_calls
from bayesglm.formula.expression import Expression, function_of
from bayesglm.formula.factor import Orders, declared_order
from bayesglm.formula.functions import BASES, FACTOR_FUNCTIONS, MOMENTS
from bayesglm.formula.groups import labels_of
from bayesglm.formula.plan import Plan
from bayesglm.formula.spec import Selection, Spec, check_orders, learn_spec, training_rows
from bayesglm.model.assembly import (
    bind,
    code_block,
    frequencies_in,
    link_of,
    plan_for,
    report_missing,
    require_rows,
    rescale_counts,
)
from bayesglm.model.observations import Observations

CATEGORICAL = ("declared", "sorted")


def from_dask(
    formula: str | Sequence[str],
    frame: Any,
    family: FamilyLike,
    link: str | None,
    levels: Any,
    keywords: Mapping[str, Any],
) -> Observations:
    if frame.ndim != 2:
        raise BayesGLMError("data must be a Dask frame, not a Dask series or array")
    plan, kind = plan_for(Plan.of_formula(formula, column_names(frame), keywords), family)
    read(frame._meta, plan.columns())
    surveyor = Surveyor(plan, kind, check_orders(levels, plan))
    surveyor.refuse_unlearnable()
    frame = frame[[name for name in frame.columns if str(name) in plan.columns()]]
    partitions = partitions_of(frame)
    survey = reduce_partitions(surveyor.survey, surveyor.merge, partitions)
    n, selection = sum(survey.sizes), Selection(survey.total, None, survey.missing, survey.incomplete)
    require_rows(n, selection)
    assert survey.witnesses is not None
    state: State = {key: pooled_moments([own[key] for own in survey.moments]) for key in survey.moments[0]}
    spec = learn_spec(plan, Evaluator(survey.witnesses, state), surveyor.rules, surveyor.orders, n)
    bound = bind(kind, link_of(family, link), spec)
    occupied = [partition for partition, size in zip(partitions, survey.sizes) if size]
    rows: Rows = DaskRows(occupied, n, partial(code_block, spec, bound), partial(surveyor.tables, spec), survey.digest)
    rows.reduce(len)  # bad cells are refused now, not in the first fit
    if "sampling_weights" in plan.roles:
        rows = rows.transform(partial(rescale_counts, n / survey.sampling_weight))
    report_missing(selection)
    used = frame if n == survey.total else map_rows(frame, surveyor.used)
    return Observations(spec, bound, rows, selection, survey.nobs, None, source=used)


@dataclass(frozen=True)
class Survey:
    """What some partitions hold."""

    sizes: list[int]  # the rows used in each
    total: int
    incomplete: int
    missing: Mapping[str, int]
    nobs: float = 0.0
    sampling_weight: float = 0.0
    digest: int = 0
    witnesses: Table | None = None
    moments: tuple[Mapping[str, Moments], ...] = ()  # by partition, then by call


@dataclass(frozen=True)
class Surveyor:
    """The work that is done where a partition lives."""

    plan: Plan
    rules: Any
    orders: Orders

    @cached_property
    def expressions(self) -> list[Expression]:
        return [*self.plan.response, *self.plan.terms]

    def refuse_unlearnable(self) -> None:
        for smooth in self.plan.smooths:
            raise BayesGLMError(
                f"{show(smooth.expression.name)} needs the quantiles of a whole column, and a Dask frame is never "
                "gathered; use ns(x, knots=[1, 2]), or build the model on frame.compute()"
            )
        for variable in (variable for term in self.plan.groups for variable in term.by):
            if stateful_calls(variable.tree):
                raise BayesGLMError(f"{show(variable.name)} cannot group a Dask frame; compute it as a column first")
        for expression in self.expressions:
            for call in stateful_calls(expression.tree):
                name, options = function_of(call), {k.arg: ast.unparse(k.value) for k in call.keywords}
                if self._is_labelled(expression) or stateful_calls(call.args[0]):
                    remedy = "compute it as a column first"
                elif name == "poly" and options.get("raw") != "True":
                    remedy = "give poly() raw=True, which makes the same predictions"
                elif name in BASES and name != "poly" and options.get("knots", "None") == "None":
                    remedy = f"give {name}() its inner knots, as in knots=[1, 2], in place of df="
                elif "constraints" in options:
                    remedy = "leave out constraints=, and the intercept with it"
                else:
                    continue
                raise BayesGLMError(
                    f"{show(expression.name)} cannot be learned from a Dask frame's partitions; {remedy}"
                )

    def _is_labelled(self, expression: Expression) -> bool:
        """Whether its values are taken as labels even if they are numbers."""
        is_class = expression in self.plan.response and self.rules.response == "labels"
        return is_class or expression.function in FACTOR_FUNCTIONS or bool(declared_order(expression, self.orders))

    def _read(self, partition: pd.DataFrame) -> tuple[Table, Selection]:
        return training_rows(self.plan, read(partition, self.plan.columns()), self.rules)

    def used(self, partition: pd.DataFrame) -> pd.DataFrame:
        used = self._read(partition)[1].used
        return partition if used is None else partition[used]

    def tables(self, spec: Spec, partition: pd.DataFrame) -> list[Table]:
        table, _ = self._read(partition)
        return [table[rows] for rows in slices(len(table), spec.predictors.bytes_per_row, spec.predictors.is_sparse)]

    def survey(self, partition: pd.DataFrame) -> Survey:
        table, selection = self._read(partition)
        counts = [len(table)], selection.total, selection.incomplete, selection.missing
        if not len(table):
            return Survey(*counts)
        evaluate, frequencies = Evaluator(table, {}), frequencies_in(self.plan, table)
        weights = self.plan.roles.get("sampling_weights")
        own = {
            ast.unparse(call): moments(evaluate.numbers(Expression.of_tree(call.args[0])).values, frequencies)
            for expression in self.expressions
            for call in stateful_calls(expression.tree)
            if function_of(call) in MOMENTS
        }
        return Survey(
            *counts,
            nobs=float(len(table) if frequencies is None else frequencies.sum()),
            sampling_weight=float(evaluate.numbers(weights).values.sum()) if weights else 0.0,
            digest=sum_of_row_hashes(table),
            witnesses=self._witnesses(table),
            moments=(own,),
        )

    def _witnesses(self, table: Table) -> Table:
        evaluate, chosen = Evaluator(table, {}), [np.zeros(1, int)]
        for expression in self.expressions:
            if calls := stateful_calls(expression.tree):
                inputs = [evaluate.numbers(Expression.of_tree(call.args[0])).values for call in calls]
                chosen += [np.array([x.argmin(), x.argmax()]) for x in inputs]
            elif isinstance(value := evaluate(expression), Labels) or self._is_labelled(expression):
                # One level past the limit is enough for the refusal, and an identifier is then never gathered.
                first = pd.Series(as_labels(value).codes).drop_duplicates()  # type: ignore[arg-type]
                chosen.append(first.index.to_numpy()[: limits.COLUMNS + 1])
        for variables in dict.fromkeys(term.by for term in self.plan.groups):
            codes = pd.DataFrame({i: labels_of(variable, evaluate).codes for i, variable in enumerate(variables)})
            chosen.append(codes.drop_duplicates().index.to_numpy())
        measured = (table.columns[name] for name in self.plan.measured_columns)
        chosen += [np.array(largest_rows(x), int) for x in measured if not isinstance(x, Labels)]
        table = table[np.unique(np.concatenate(chosen))]
        return Table({name: _trimmed(column) for name, column in table.columns.items()}, table.index)

    def merge(self, a: Survey, b: Survey) -> Survey:
        witnesses = a.witnesses or b.witnesses
        if a.witnesses and b.witnesses:
            columns = {name: _join(column, b.witnesses.columns[name]) for name, column in a.witnesses.columns.items()}
            witnesses = Table(columns, a.witnesses.index.append(b.witnesses.index))
        missing = Counter(a.missing) + Counter(b.missing)
        return Survey(
            a.sizes + b.sizes,
            a.total + b.total,
            a.incomplete + b.incomplete,
            {name: missing[name] for name in self.plan.columns() if name in missing},
            a.nobs + b.nobs,
            a.sampling_weight + b.sampling_weight,
            a.digest + b.digest,
            witnesses and self._witnesses(witnesses),
            a.moments + b.moments,
        )


def _trimmed(column: Column) -> Column:
    """Without the text that no row has. A categorical keeps its unused labels, since they carry its order."""
    return column.trimmed() if isinstance(column, Labels) and column.origin not in CATEGORICAL else column


def _join(first: Column, second: Column) -> Column:
    """One column after another. Labels keep the order of a part that has them all, and are otherwise sorted."""
    if not isinstance(first, Labels) and not isinstance(second, Labels):
        return np.concatenate([first, second])
    parts = [as_labels(first), as_labels(second)]
    if is_text := any(isinstance(level, str) for part in parts for level in part.levels):
        parts = [replace(part, levels=tuple(map(str, part.levels))) for part in parts]
    shorter, longer = sorted(parts, key=lambda part: len(part.levels))
    levels, origin, shared = longer.levels, longer.origin, set(shorter.levels)
    if tuple(level for level in levels if level in shared) != shorter.levels:
        levels, origin = tuple(sorted({*shared, *levels})), "sorted" if is_text else "declared"
    origin = next((part.origin for part in parts if part.origin not in CATEGORICAL), origin)
    position = {level: i for i, level in enumerate(levels)}
    codes = [np.array([position[level] for level in part.levels])[part.codes] for part in parts]
    return Labels(np.concatenate(codes), levels, origin)
