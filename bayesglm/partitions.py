"""Observations from a Dask frame: one pass learns the levels and the transforms from all its partitions."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesglm.design.distributed import DaskRows, over_partitions
from bayesglm.design.evaluation import Evaluator, moments, pooled_moments
from bayesglm.design.expression import Expression, function_of
from bayesglm.design.functions import BASES, MOMENTS, Basis
from bayesglm.design.rows import Rows, slices
from bayesglm.design.spec import Plan, Selection, Spec, check_orders, learn_spec, training_rows
from bayesglm.design.table import Labels, Table, as_labels, column_names, read
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import FamilyLike
from bayesglm.observations import (
    Observations,
    bind,
    code_block,
    frequencies_in,
    link_of,
    plan_for,
    report_missing,
    require_rows,
    rescale_counts,
)


@dataclass(frozen=True)
class Survey:
    """What one partition contributes."""

    selection: Selection
    n: int = 0
    nobs: float = 0.0
    sampling_weight: float = 0.0
    witnesses: Table | None = None  # a row for each level of each factor
    moments: Mapping[str, tuple[float, float, float]] | None = None


def from_dask(
    formula: str, frame: Any, family: FamilyLike, link: str | None, levels: Any, keywords: Mapping[str, Any]
) -> Observations:
    plan, kind = plan_for(Plan.of_formula(formula, column_names(frame), keywords), family)
    rules: Any = kind
    read(frame._meta, plan.columns())
    orders, standardized = check_orders(levels, plan), _standardized_calls(plan)
    partitions = frame[[name for name in frame.columns if str(name) in plan.columns()]].to_delayed()
    surveys = over_partitions(partial(_survey, plan, rules, orders, standardized), partitions)
    missing = sum((Counter(survey.selection.missing) for survey in surveys), Counter[str]())
    selection = Selection(
        sum(s.selection.total for s in surveys), None, dict(missing), sum(s.selection.incomplete for s in surveys)
    )
    n = sum(survey.n for survey in surveys)
    require_rows(n, selection)
    state = {key: pooled_moments([s.moments[key] for s in surveys if s.moments]) for key in standardized}
    witnesses = _join([survey.witnesses for survey in surveys if survey.witnesses])
    spec = learn_spec(plan, Evaluator(witnesses, state), rules, orders, n)
    bound = bind(kind, link_of(family, link), spec)
    occupied = [partition for partition, survey in zip(partitions, surveys) if survey.n]
    rows: Rows = DaskRows(occupied, n, partial(code_block, spec, bound), partial(_tables, spec, rules))
    if "sampling_weights" in plan.roles:
        rows = rows.transform(partial(rescale_counts, n / sum(survey.sampling_weight for survey in surveys)))
    report_missing(selection)
    return Observations(spec, bound, rows, selection, sum(survey.nobs for survey in surveys), None, frame)


def _standardized_calls(plan: Plan) -> dict[str, Expression]:
    """The arguments of center() and scale(), by the call's text. Transforms that no sum can teach are refused."""
    calls = {}
    for expression in (*plan.response, *plan.factors, *plan.offsets):
        for node in ast.walk(expression.tree):
            name = function_of(node)
            if not isinstance(node, ast.Call) or name not in (*MOMENTS, *BASES) or not node.args:
                continue
            options = {keyword.arg for keyword in node.keywords}
            fixed = (
                "raw" in options
                if name == "poly"
                else {"knots", "lower_bound", "upper_bound"} <= options and "constraints" not in options
            )
            nested = any(function_of(inner) in (*MOMENTS, *BASES) for inner in ast.walk(node.args[0]))
            in_factor = name in MOMENTS and expression.function in ("C", "factor", "as.factor")
            if nested or in_factor or (name in BASES and not fixed):
                raise BayesGLMError(
                    f"{show(expression.name)} cannot be learned partition by partition; give a spline its knots=, lower_bound= "
                    "and upper_bound=, give poly() raw=True, or compute the column first"
                )
            if name in MOMENTS:
                calls[ast.unparse(node)] = Expression.of_tree(node.args[0])
    return calls


def _survey(
    plan: Plan, rules: Any, orders: Any, standardized: Mapping[str, Expression], partition: pd.DataFrame
) -> Survey:
    table, selection = training_rows(plan, read(partition, plan.columns()), rules)
    selection = replace(selection, used=None)
    if not len(table):
        return Survey(selection)
    frequencies = frequencies_in(plan, table)
    evaluate = Evaluator(table, {key: {"mean": 0.0, "sd": 1.0} for key in standardized})
    chosen = [np.zeros(1, int)]
    for expression in (*plan.response, *plan.factors):
        is_response = expression in plan.response and rules.response == "labels"
        value = None if any(key in expression.name for key in standardized) else evaluate(expression)
        if (
            value is not None
            and not isinstance(value, Basis)
            and (isinstance(value, Labels) or is_response or expression.name in orders)
        ):
            chosen.append(np.unique(as_labels(value).codes, return_index=True)[1][:100_000])
    weights = plan.roles.get("sampling_weights")
    return Survey(
        selection,
        len(table),
        float(len(table) if frequencies is None else frequencies.sum()),
        float(evaluate.numbers(weights).values.sum()) if weights else 0.0,
        table[np.unique(np.concatenate(chosen))],
        {key: moments(evaluate.numbers(argument).values, frequencies) for key, argument in standardized.items()},
    )


def _join(tables: list[Table]) -> Table:
    columns: dict[str, Any] = {}
    for name in tables[0].columns:
        parts = [table.columns[name] for table in tables]
        if not any(isinstance(part, Labels) for part in parts):
            columns[name] = np.concatenate(parts)  # type: ignore[arg-type]
            continue
        labelled = list(map(as_labels, parts))
        agreed = all(part.levels == labelled[0].levels for part in labelled)
        text = any(isinstance(level, str) for part in labelled for level in part.levels)
        spelt = [[str(level) if text else level for level in part.levels] for part in labelled]
        levels = labelled[0].levels if agreed else tuple(sorted({level for part in spelt for level in part}))
        position = {str(level) if text else level: i for i, level in enumerate(levels)}
        codes = np.concatenate(
            [np.array([position[level] for level in own])[part.codes] for own, part in zip(spelt, labelled)]
        )
        origin = next(
            (part.origin for part in labelled if part.origin != "declared"),
            "declared" if agreed or not text else "text",
        )
        columns[name] = Labels(codes, levels, origin)
    return Table(columns, tables[0].index.append([table.index for table in tables[1:]]))


def _tables(spec: Spec, rules: Any, partition: pd.DataFrame) -> Iterator[Table]:
    table, _ = training_rows(spec.plan, read(partition, spec.plan.columns()), rules)
    for rows in slices(len(table), spec.predictors.bytes_per_row, spec.predictors.is_sparse):
        yield table[rows]
