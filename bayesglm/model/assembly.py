"""From a frame or arrays to `Observations`: choosing the rows, learning the specification, and coding the blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.arrays import is_frame, is_huge, read_matrix, read_vectors
from bayesglm.data.fingerprints import SealedFrame, SealedTable
from bayesglm.data.rows import Block, Rows, slices, tally
from bayesglm.data.table import Table, as_frame, column_names, read
from bayesglm.errors import BayesGLMError, ResponseError, show, warn
from bayesglm.families import FAMILIES, Family, FamilyLike, lookup
from bayesglm.families.limited import restrict
from bayesglm.families.parts import Distributional
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.plan import Plan, without_numbers
from bayesglm.formula.spec import Selection, Spec, check_orders, learn_spec, training_rows
from bayesglm.model.observations import Observations
from bayesglm.threads import in_parallel

COPIED_CELLS = 10_000_000  # a larger table is shared with the frame, since a copy would double the memory


def from_formula(
    formula: str | Sequence[str],
    data: Any,
    family: FamilyLike,
    link: str | None,
    levels: Any,
    keywords: Mapping[str, Any],
) -> Observations:
    frame = as_frame(data)
    plan, kind = plan_for(Plan.of_formula(formula, column_names(frame), keywords), family)
    table = read(frame, plan.columns())
    is_shared = len(table) * len(table.columns) > COPIED_CELLS
    data = from_table(plan, table if is_shared else detached(table), kind, link_of(family, link), levels, is_shared)
    return replace(data, source=SealedFrame(frame, table.columns))


def detached(table: Table) -> Table:
    """Copy-on-write shields a table from changes to the frame, but not from those to an array that it wraps."""
    reals = [name for name, x in table.columns.items() if isinstance(x, np.ndarray) and x.dtype == float]
    # One large allocation gets large pages, and is filled several times faster than many small ones.
    copies = dict(zip(reals, np.array([table.columns[name] for name in reals])))
    rest = {name: x.copy() for name, x in table.columns.items() if isinstance(x, np.ndarray) and name not in copies}
    return replace(table, columns={**table.columns, **copies, **rest})


def from_arrays(
    X: Any, y: Any, family: FamilyLike, link: str | None, levels: Any, keywords: Mapping[str, Any]
) -> Observations:
    (matrix, names, index), (keywords, numbers) = read_matrix(X), without_numbers(keywords)
    aligned = isinstance(X, pd.DataFrame)
    label = getattr(y, "name", None)
    columns = read_vectors(
        label if isinstance(label, str) and label and label not in keywords else "y", y, index, aligned
    )
    response = tuple(map(Expression.of_column, columns))
    for keyword, values in keywords.items():
        if keyword in columns:
            raise BayesGLMError(f"y has a column named {show(keyword)}, like the keyword; rename it")
        found = read_vectors(keyword, values, index, aligned)
        if len(found) != 1:
            raise BayesGLMError(f"{keyword} must have one value for each row")
        (columns[keyword],) = found.values()
    if levels is not None and len(response) == 1:
        order = levels.get("y") if isinstance(levels, Mapping) and set(levels) == {"y"} else levels
        levels = order if isinstance(order, Mapping) else {response[0].name: order}
    roles = {keyword: Expression.of_column(keyword) for keyword in keywords}
    plan, kind = plan_for(Plan(response, roles, numbers=numbers), family)
    table, is_shared = Table(columns, index, matrix), isinstance(matrix, np.ndarray) and is_huge(matrix)
    return from_table(plan, table, kind, link_of(family, link), levels, is_shared, names, is_frame(X))


def link_of(family: FamilyLike, link: str | None) -> str | None:
    return family.link.name if link is None and isinstance(family, Family) else link


def plan_for(plan: Plan, family: FamilyLike) -> tuple[Plan, type[Family]]:
    """Settle the family, and refuse the keywords that it has no use for."""
    kind = lookup(family)
    if kind.size_keyword == "trials" and kind.response == "number":
        plan = plan.with_paired_trials()
    kind = kind.variant("trials" in plan.roles)
    for keyword in ("trials", "variance_weights"):
        if keyword in plan.roles and kind.size_keyword != keyword:
            able = dict.fromkeys(other.name for other in FAMILIES.values() if other.size_keyword == keyword)
            raise BayesGLMError(
                f"{keyword}= is for the families {', '.join(able)}, not {kind.name!r}; "
                "to repeat rows use frequency_weights=, and for a rate use exposure="
            )
    if "sampling_weights" in plan.roles and "frequency_weights" in plan.roles:
        raise BayesGLMError("give frequency_weights or sampling_weights, not both")
    if "sampling_weights" in plan.roles and plan.groups:
        raise BayesGLMError(
            "sampling_weights give no likelihood to integrate group effects out of; leave out the group terms, and "
            "use fit(cluster=...)"
        )
    if "sampling_weights" in plan.roles and plan.smooths:
        raise BayesGLMError("sampling_weights give no likelihood to learn a smoothness from; for s(x) use ns(x, df=4)")
    return plan, kind


def from_table(
    plan: Plan,
    given: Table,
    kind: type[Family],
    link: str | None,
    levels: Any,
    is_shared: bool,
    names: list[str] | None = None,
    named: bool = False,
) -> Observations:
    rules: Any = kind
    table, selection = training_rows(plan, given, rules, names or ())
    require_rows(len(table), selection)
    frequencies = frequencies_in(plan, table)
    matrix = None if names is None else MatrixPredictors.learn(table.matrix, names, named)
    spec = learn_spec(plan, Evaluator(table, {}, frequencies), rules, check_orders(levels, plan), len(table), matrix)
    is_shared &= selection.used is None  # leaving out a row copies the rest
    observations = assemble(spec, bind(kind, link, spec), table, selection, given.index, is_shared)
    report_missing(selection)
    return observations


def assemble(
    spec: Spec, family: Family, table: Table, selection: Selection, index: pd.Index | None, is_shared: bool = False
) -> Observations:
    row_bytes = spec.predictors.bytes_per_row
    limits.require_design_within(len(table) * row_bytes)
    runs = slices(len(table), row_bytes, spec.predictors.is_sparse)
    parts, code = [table[run] for run in runs] if len(runs) > 1 else [table], partial(code_block, spec, family)
    if len(table) * row_bytes > limits.KEEP_BYTES:
        sealed = list(in_parallel(SealedTable, parts))
        rows = Rows(sealed, len(table), partial(_code_sealed, spec, family))
        rows.reduce(len)  # bad cells are refused now, not in the first fit
    elif is_shared:  # each run is sealed while it is in the cache
        blocks, sealed = map(list, zip(*in_parallel(lambda part: (code(part).detached(), SealedTable(part)), parts)))
        rows = Rows.of(*blocks)
    else:
        rows = Rows.of(*in_parallel(code, parts))
    if weights := spec.role("sampling_weights", Evaluator(table, {})):
        rows = rows.transform(partial(rescale_counts, 1 / weights.values.mean()))
    frequencies = frequencies_in(spec.plan, table)
    nobs = len(table) if frequencies is None else frequencies.sum()
    return Observations(spec, family, rows, selection, float(nobs), table, index, shared=sealed if is_shared else ())


def rescale_counts(factor: float, block: Block) -> Block:
    return replace(block, count=block.counts * factor, tally=(block.tally[0], block.tally[1] * factor))


def frequencies_in(plan: Plan, table: Table) -> NDArray | None:
    role = plan.roles.get("frequency_weights")
    return Evaluator(table, {}).numbers(role).rounded().values if role else None


def bind(kind: type[Family], link: str | None, spec: Spec) -> Family:
    try:
        family = kind(link, spec.outcomes)
    except ResponseError as error:
        raise BayesGLMError(f"the response {show(spec.plan.response_name)} {error}") from None
    if "exposure" in spec.plan.roles and family.link.name not in ("log", "cloglog"):
        raise BayesGLMError(
            f"exposure= multiplies a rate, so it needs the log link, not {family.link.name!r}; "
            "to add a column to η use offset="
        )
    if spec.plan.offsets and family.predictors:
        raise BayesGLMError(
            f"an offset is one number for each row, but family={family.name!r} has a η for each outcome"
        )
    if not spec.predictors.names and not family.aux.is_location:
        raise BayesGLMError("the model has no coefficient; keep the intercept, as in 'y ~ 1'")
    if spec.smooths and family.predictors:
        raise BayesGLMError(f"s() needs one η, but family={family.name!r} has one for each outcome; use ns(x, df=4)")
    family = restrict(family, spec.plan.bounds)
    return Distributional(family, list(spec.plan.parts)) if spec.plan.parts else family


def code_block(spec: Spec, family: Family, table: Table) -> Block:
    evaluate = Evaluator(table, spec.state)
    bounds = [evaluate.numbers(spec.plan.roles[role]) for role in family.roles]
    y, size = family.statistics([*spec.response(evaluate), *bounds], spec.role(family.size_keyword, evaluate))
    weights = spec.role("frequency_weights", evaluate) or spec.role("sampling_weights", evaluate)
    count = weights.values if weights else None
    keys = family.normalizer_key(y, 1.0 if size is None else size)
    X, groups = spec.predictors.matrix(evaluate), tuple(grouping.membership(evaluate) for grouping in spec.groups)
    offset = spec.offset(evaluate)
    return Block(X, np.ascontiguousarray(y), size, count, offset, tally(keys, count, len(table)), groups, spec.spans)


def _code_sealed(spec: Spec, family: Family, sealed: SealedTable) -> Block:
    return code_block(spec, family, sealed.open())


def describe_missing(selection: Selection) -> str:
    counts = ", ".join(f"{show(name)}: {count:,}" for name, count in selection.missing.items())
    return f"{selection.incomplete:,} of {selection.total:,} rows were left out for missing values ({counts})"


def require_rows(n: int, selection: Selection) -> None:
    if not n:
        why = describe_missing(selection) if selection.missing else "the data is empty, or every weight is zero"
        raise BayesGLMError(f"no row is left to fit: {why}")


def report_missing(selection: Selection) -> None:
    if selection.missing:
        warn(f"{describe_missing(selection)}; model.rows_used shows which")
