"""Leave-one-out cross-validation by ArviZ, a block of rows at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.design import limits
from bayesglm.design.rows import quietly
from bayesglm.errors import warn
from bayesglm.results.cases import CELLS, Coded, linear_predictor
from bayesglm.results.context import Context
from bayesglm.results.trace import dataset, tree


def pointwise_log_likelihood(context: Context, points: NDArray, purpose: str) -> Iterator[NDArray]:
    """Arrays (points, rows) that run through the rows used."""
    family, rows = context.family, context.observations(purpose).rows
    context.table(purpose)
    step = max(2 * CELLS // (len(points) * (family.width + family.aux.size)), 1)

    def of_part(part: Any) -> NDArray:
        eta, aux = linear_predictor(
            context, points, Coded(part.X, 0.0 if part.offset is None else part.offset, None, slice(0))
        )
        return family.log_density(part.y, part.sizes, eta, aux)

    for block in map(rows.load, rows.sources):
        for start in range(0, len(block), step):
            yield quietly(of_part, block.take(slice(start, start + step)))


def repeats(context: Context) -> NDArray:
    """The position of each observation among the rows used, which frequency weights repeat."""
    limits.require_within(context.nobs, limits.REPEATED_ROWS, "the number of observations", "aggregate them as trials")
    counts = np.concatenate(list(context.observations("").rows.map(lambda block: block.counts)))
    return np.arange(context.n).repeat(np.rint(counts).astype(int) if context.nobs != context.n else 1)


def leave_one_out(context: Context, parameters: NDArray, relative_efficiency: float) -> Any:
    import arviz_stats
    import xarray
    from scipy.special import logsumexp

    points, parts = parameters.reshape(-1, parameters.shape[-1]), []
    # ArviZ refuses a row whose likelihood is the same in every draw, as it is for a perfectly predicted one.
    jitter = 1e-13 * np.random.default_rng(0).standard_normal((len(points), 1))
    for values in pointwise_log_likelihood(context, points, "loo()"):
        groups = {
            "log_likelihood": dataset({"y": (("row",), (values + jitter).reshape(*parameters.shape[:2], -1))}, {})
        }
        with warnings.catch_warnings(action="ignore"):
            result = arviz_stats.loo(tree(groups), pointwise=True, reff=relative_efficiency)
        k = np.where(np.ptp(values, axis=0) < 1e-6, 0.0, result.pareto_k.values)
        parts.append(np.stack([result.elpd_i.values, k, logsumexp(values, axis=0) - np.log(len(points))]))
    elpd, k, lppd = np.hstack(parts)[:, repeats(context)]
    if poor := int((~(k <= result.good_k)).sum()):
        warn(
            f"LOO is unreliable for {poor:,} of {len(k):,} rows, whose Pareto k is above {result.good_k:.2f}; see its pareto_k"
        )
    index = context.table("").index
    coords = {
        "row": index.rename("row")
        if len(k) == len(index) and index.is_unique and index.nlevels == 1
        else np.arange(len(k))
    }
    totals = {"elpd": float(elpd.sum()), "se": float(np.sqrt(len(elpd) * elpd.var())), "p": float((lppd - elpd).sum())}
    pointwise = {"elpd_i": xarray.DataArray(elpd, coords, "row"), "pareto_k": xarray.DataArray(k, coords, "row")}
    return replace(result, **totals, **pointwise, n_data_points=len(k), warning=bool(poor), log_weights=None)
