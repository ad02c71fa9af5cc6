"""The model that `GLM.to_pymc` hands out. PyMC is slow to import, so it is imported late."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.columns import Labels
from bayesglm.data.rows import Membership
from bayesglm.data.table import as_frame, column_names, read
from bayesglm.density.pymc_rows import ModelRows
from bayesglm.errors import BayesGLMError, warn
from bayesglm.formula.groups import UNSEEN
from bayesglm.formula.plan import TRUNCATION, spelt
from bayesglm.formula.spec import training_rows
from bayesglm.linalg.matrices import stack
from bayesglm.model.assembly import code_block
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.results.cases import Cases, cases_for
from bayesglm.results.trained import Trained
from bayesglm.sampling.propriety import require_posterior

if TYPE_CHECKING:
    import pymc
    from pytensor.tensor import TensorVariable

Extension = Callable[["TensorVariable", Any], "TensorVariable"]


def to_pymc(model: Trained, new: Any, extend: Extension | None) -> "pymc.Model":
    from bayesglm.density.pymc_model import translate

    data, problem = model.observations("to_pymc()"), model.problem("to_pymc()")
    require_posterior(problem.prior, data)
    if not (extend is None or callable(extend)):
        raise BayesGLMError("extend= takes a function of η and the rows, as in extend=lambda eta, rows: eta + ...")
    try:
        start = find_mode(problem, sampling=True).parameters
    except BayesGLMError:  # a model with no mode can still be inspected
        start = np.zeros(problem.layout.size) if problem.exact else problem.start
    if new is None:
        rows = ModelRows.of(data.family, data.rows.gather(), model.table("to_pymc()").index, np.arange(model.n))
    else:
        new = as_frame(new) if data.spec.plan.formula else new
        rows = _new_rows(model, new)
    extended = partial(_extended, extend, _as_given(data, new, rows)) if extend else None
    return translate(data, problem.prior, model.aliased, problem.basis.parameters(start), rows, extended).model


def _new_rows(model: Trained, new: Any) -> ModelRows:
    """With their response, if it is there for all of them."""
    plan = model.spec.plan
    if not plan.formula and (roles := plan.roles.keys() & {"offset", "exposure", "trials", *TRUNCATION}):
        raise BayesGLMError(f"a new X does not hold the rows' {spelt(min(roles))}=; build the model from a formula")
    cases = cases_for(model, new, {}, "to_pymc()", sized=True)
    positions = np.arange(len(cases.index)) if cases.complete is None else np.flatnonzero(cases.complete)
    if not len(positions):
        raise BayesGLMError("data= has no row with a value for every predictor")
    if missing := len(cases.index) - len(positions):
        warn(f"{missing:,} of the {len(cases.index):,} rows of data= were left out for missing values")
    runs = cases.map(lambda coded: coded)
    offset = np.concatenate([run.offset for run in runs], axis=-1)
    if np.isnan(offset).any():
        raise BayesGLMError(f"some rows of data= have no prediction: {cases.why_undefined()}")
    factors = range(len(model.spec.groups))
    groups = tuple(Membership(_codes(cases, i), np.hstack([run.groups[i].columns for run in runs])) for i in factors)
    if plan.formula and set(plan.columns()) <= set(column_names(new)):
        table, selection = training_rows(plan, read(new.iloc[positions], plan.columns()), model.family)
        if selection.used is None:
            block = replace(code_block(model.spec, model.family, table), groups=groups)
            return ModelRows.of(model.family, block, cases.index, positions)
    X, size = stack([run.X for run in runs]), 1.0 if cases.size is None else cases.size
    family = model.family.uncensored.given(cases.limits)
    return ModelRows(X, offset if offset.any() else None, size, groups, family, None, cases.index, positions)


def _codes(cases: Cases, factor: int) -> NDArray:
    """Each row's level. Those that training did not have are numbered on from those that it had."""
    levels = cases.levels[factor]
    codes, unseen = levels.codes.copy(), levels.codes == UNSEEN
    codes[unseen] = cases.spec.groups[factor].size + pd.factorize(levels.keys[unseen])[0]
    return codes


def _as_given(data: Observations, new: Any, rows: ModelRows) -> Any:
    """The rows with all their columns, or X for a model from arrays."""
    if not data.spec.plan.formula:
        return rows.X.copy()
    return (_training_frame(data) if new is None else new).iloc[rows.positions]


def _training_frame(data: Observations) -> pd.DataFrame:
    table, used = data.local_table("extend="), data.selection.used
    if data.source is None:  # a pickled model holds only the columns that it reads
        columns = {
            name: np.array(x.levels)[x.codes] if isinstance(x, Labels) else x for name, x in table.columns.items()
        }
        return pd.DataFrame(columns, table.index)
    for name in column_names(data.frame):
        data.source.require_unchanged(name)
    return data.frame if used is None else data.frame[used]


def _extended(extend: Extension, rows: Any, eta: "TensorVariable") -> "TensorVariable":
    from pytensor.tensor import TensorVariable, specify_shape

    found, shape = extend(eta, rows), eta.type.shape
    if isinstance(found, TensorVariable) and found.type.clone(dtype=eta.dtype).is_super(eta.type):
        return specify_shape(found, shape)
    what = f"one of shape {found.type.shape}" if isinstance(found, TensorVariable) else type(found).__name__
    raise BayesGLMError(f"extend() must return a tensor of η's shape, {shape}, such as eta + its term, not {what}")
