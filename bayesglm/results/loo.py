"""Leave-one-out cross-validation by ArviZ, a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError, silenced, warn
from bayesglm.results.cases import CELLS, Coded, linear_predictor
from bayesglm.results.labelling import row_coordinate
from bayesglm.results.trace import dataset, tree
from bayesglm.results.trained import Trained
from bayesglm.threads import quietly

FEWEST_DRAWS = 100  # fewer leave too short a tail to fit a Pareto distribution to


def pointwise_log_likelihood(model: Trained, points: NDArray, purpose: str) -> Iterator[NDArray]:
    """Arrays (points, rows) that run through the rows used."""
    family, rows = model.family, model.observations(purpose).rows
    model.table(purpose)
    step = max(2 * CELLS // (len(points) * (family.width + family.aux.size)), 1)

    def of_part(part: Block) -> NDArray:
        offset = np.zeros(len(part)) if part.offset is None else part.offset
        coded = Coded(part.X, offset, part.sizes, slice(0), part.groups)
        eta, aux = linear_predictor(model, points, coded)
        return family.log_density(part.y, part.sizes, eta, aux)

    for block in map(rows.load, rows.sources):
        for start in range(0, len(block), step):
            yield quietly(of_part, block.take(slice(start, start + step)))


def repeats(model: Trained) -> NDArray:
    """The position of each observation among the rows used, which frequency weights repeat."""
    limits.require_within(model.nobs, limits.REPEATED_ROWS, "the number of observations", "aggregate them as trials")
    counts = np.concatenate(list(model.observations("").rows.map(lambda block: block.counts)))
    return np.arange(model.n).repeat(np.rint(counts).astype(int) if model.nobs != model.n else 1)


def leave_one_out(model: Trained, parameters: NDArray, efficiency: float) -> Any:
    """`efficiency` is the draws' effective sample size over their number."""
    import arviz_stats
    import xarray
    from arviz_stats.base import array_stats

    points = parameters.reshape(-1, parameters.shape[-1])
    if len(points) < FEWEST_DRAWS or np.isnan(efficiency):
        raise BayesGLMError(f"loo() needs longer chains, with {FEWEST_DRAWS} draws at least; ask sample() for more")
    blocks = pointwise_log_likelihood(model, points, "loo()")
    with silenced():
        elpd, k, lppd = np.hstack([_scores(values, efficiency) for values in blocks])[:, repeats(model)]
        # ArviZ's record differs between versions, so ArviZ makes one, from a stand-in with as many draws.
        stand_in = np.linspace([-1.0, -2.0], 0.0, len(points)).reshape(*parameters.shape[:2], 2)
        groups = {"log_likelihood": dataset({"y": (("row",), stand_in)}, {})}
        record = arviz_stats.loo(tree(groups), pointwise=True, reff=efficiency)
    if poor := int((~(k <= record.good_k)).sum()):
        warn(
            f"LOO is unreliable for {poor:,} of {len(k):,} rows, whose Pareto k is above {record.good_k:.2f}; "
            "its pareto_k shows which"
        )
    index = model.table("").index
    coords = {"row": row_coordinate(index) if len(k) == len(index) and index.is_unique else np.arange(len(k))}
    totals = dict(zip(("elpd", "se", "p"), map(float, array_stats.loo_summary(elpd, lppd - elpd))))
    pointwise = {"elpd_i": xarray.DataArray(elpd, coords, "row"), "pareto_k": xarray.DataArray(k, coords, "row")}
    return replace(record, **totals, **pointwise, n_data_points=len(k), warning=bool(poor), log_weights=None)


def _scores(values: NDArray, efficiency: float) -> NDArray:
    """Each row's leave-one-out density, Pareto k and in-sample density (3, rows), from log-likelihoods."""
    from arviz_stats.base import array_stats

    values = np.ascontiguousarray(values.T)
    # ArviZ refuses a row whose least likely draws are tied, as they are for a perfectly predicted one.
    jitter = 1e-13 * np.random.default_rng(0).standard_normal(values.shape[1])
    log_weights, k = array_stats.psislw(values + jitter * np.maximum(abs(values), 1), r_eff=efficiency, axis=-1)
    k = np.where(np.ptp(values, axis=1) < 1e-6, 0.0, k)
    return np.stack([_log_sum(values + log_weights), k, _log_sum(values) - np.log(values.shape[1])])


def _log_sum(logs: NDArray) -> NDArray:
    """Several times faster than SciPy's logsumexp."""
    top = logs.max(1)
    return top + np.log(np.exp(logs - top[:, None]).sum(1))
