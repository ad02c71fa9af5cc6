"""Reading what a prediction needs from new rows, and saying what they lack."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.arrays import is_frame, read_matrix
from bayesglm.data.columns import as_numbers
from bayesglm.data.table import Table, as_frame, column_names, read
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import Family
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.plan import TRUNCATION
from bayesglm.formula.spec import Spec
from bayesglm.results.trained import Trained

GIVEN_TRIALS, GIVEN_TIME = "\0trials", "\0time"  # names that no column of the user's has


def as_rows(new: Any) -> pd.DataFrame:
    return as_frame(new.to_frame().T.infer_objects() if isinstance(new, pd.Series) else new)


def read_rows(
    spec: Spec, family: Family, new: Any, given: Mapping[str, Any], more: list[str], sized: bool, grouping: bool
) -> Table:
    plan, predictors = spec.plan, spec.predictors
    if isinstance(predictors, MatrixPredictors):
        for keyword in (*(key for key in ("offset", "exposure") if key in plan.roles), *more):
            if keyword not in given:
                raise BayesGLMError(f"the model has {keyword}=, so new rows need it too; pass {keyword}=")
        matrix, names, index = read_matrix(new, predictors.names if predictors.named and is_frame(new) else None)
        if len(names) != len(predictors.names):
            raise BayesGLMError(
                f"the new X has {len(names)} columns, but the model was fitted to {len(predictors.names)}"
            )
        if any(role in plan.roles for role in TRUNCATION):
            raise BayesGLMError(
                "the model's truncated= is an array, which has no value for new rows; name a column, with a formula"
            )
        return Table({}, index, matrix)
    frame = as_rows(new)
    for name in (plan.roles[role].name for role in TRUNCATION if role in plan.roles):
        if name not in column_names(frame):
            raise BayesGLMError(
                f"the new data has no column {show(name)}, a limit of truncated=, on which a row's distribution "
                "depends; add it, with an infinite value for no limit"
            )
    supplied = {plan.roles[keyword].name for keyword in given if keyword in ("offset", "exposure")}
    counts = [name for y in plan.response for name in y.columns]
    if sized and family.size_keyword == "trials" and "trials" not in {*plan.roles, *given}:
        more = counts if set(counts) <= set(column_names(frame)) else []  # the trials are the sum of the counts
    for keyword, role in plan.roles.items():
        wanted = keyword in ("offset", "exposure") or (keyword == "trials" and sized)
        absent = [name for name in role.columns if name not in column_names(frame)]
        if wanted and absent and keyword not in given:
            raise BayesGLMError(
                f"the new data has no column {show(absent[0])}, the model's {keyword}; add it, or pass {keyword}="
            )
    needed = [name for name in plan.columns(training=False, grouping=grouping) if name not in supplied]
    others = {*column_names(frame), *plan.columns(training=False, grouping=False)}
    if absent := [name for name in needed if name not in others]:
        raise BayesGLMError(
            f"the new data has no column {show(absent[0])}, which gives each row's level; add it, or pass "
            "groups='average' or groups='zero'"
        )
    if plan.parts and (absent := [name for name in needed if name not in column_names(frame)]):
        raise BayesGLMError(
            f"the new data has no column {show(absent[0])}; add it, since new rows need the columns of every formula, "
            "though any value will do in a column on which the prediction does not depend"
        )
    return read(frame, dict.fromkeys([*needed, *more]))


def sizes_of(model: Trained, table: Table, role: Expression | None) -> NDArray | None:
    family, evaluate = model.family, Evaluator(table, model.spec.state)
    role = Expression.of_column(GIVEN_TRIALS) if GIVEN_TRIALS in table.columns else role
    if role is None and family.size_keyword == "trials":
        if not all(name in table.columns for y in model.spec.plan.response for name in y.columns):
            raise BayesGLMError("new counts need a number of trials; pass trials=")
        return np.sum([evaluate.numbers(y).rounded().values for y in model.spec.plan.response], axis=0)
    if role is None:
        return None
    cells = replace(evaluate.numbers(role), name=role.name.replace(GIVEN_TRIALS, "trials"))
    if family.discrete:
        cells = cells.require_counts("as trials")
    else:
        cells.require(cells.values > 0, "be positive as a variance weight")
    return cells.values


def limit_of(table: Table, column: Expression) -> NDArray:
    """A limit may be infinite."""
    return as_numbers(column.name, table.columns[column.name], table.index).astype(float)
