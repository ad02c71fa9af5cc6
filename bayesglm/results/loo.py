"""Leave-one-out cross-validation, a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError, listing, require_choice, silenced, warn
from bayesglm.results.cases import CELLS, Coded, linear_predictor
from bayesglm.results.integrated import level_log_likelihoods
from bayesglm.results.labelling import row_coordinate
from bayesglm.results.psis import loo_scores
from bayesglm.results.trace import dataset, traced_names, tree
from bayesglm.results.trained import Trained
from bayesglm.threads import in_parallel

FEWEST_DRAWS = 100  # fewer leave too short a tail to fit a Pareto distribution to


def pointwise_log_likelihood(
    model: Trained, points: NDArray, purpose: str, then: Callable[[NDArray], NDArray] = np.asarray
) -> Iterator[NDArray]:
    """`then` of arrays (points, rows) that run through the rows used."""
    family, rows = model.family, model.observations(purpose).rows
    model.table(purpose)
    step = max(CELLS // (len(points) * (family.width + family.aux.size)), 1)

    def of_part(part: Block) -> NDArray:
        eta, aux = linear_predictor(model, points, Coded.of(part))
        return then(family.log_density(part.y, part.sizes, eta, aux))

    for block in map(rows.load, rows.sources):
        yield from in_parallel(of_part, [block.take(slice(i, i + step)) for i in range(0, len(block), step)])


def repeats(model: Trained) -> NDArray:
    """The position of each observation among the rows used, which frequency weights repeat."""
    limits.require_within(model.nobs, limits.REPEATED_ROWS, "the number of observations", "aggregate them as trials")
    counts = np.concatenate(list(model.observations("").rows.map(lambda block: block.counts)))
    return np.arange(model.n).repeat(np.rint(counts).astype(int) if model.nobs != model.n else 1)


def require_only_factor(model: Trained, by: object) -> None:
    names = [grouping.name for grouping in model.spec.groups]
    if not names:
        raise BayesGLMError(
            "loo(by=) leaves out a level of a grouping factor, and the model has no term such as (1 | g)"
        )
    require_choice("grouping factor", by, names)
    if len(names) > 1:
        raise BayesGLMError(
            f"loo(by=) integrates out a level's effects, which needs a model with one grouping factor, not "
            f"{listing(names)}; use loo(), or fit again without each level"
        )


def leave_one_out(model: Trained, parameters: NDArray, efficiency: float, by_level: bool = False) -> Any:
    """`efficiency` is the draws' effective sample size over their number."""
    import arviz_stats
    import xarray
    from arviz_stats.base import array_stats

    points = parameters.reshape(-1, parameters.shape[-1])
    if len(points) < FEWEST_DRAWS or np.isnan(efficiency):
        raise BayesGLMError(f"loo() needs longer chains, with {FEWEST_DRAWS} draws at least; ask sample() for more")
    index, dim, units = model.table("loo()").index, "row", "rows"
    score = partial(loo_scores, efficiency=efficiency)
    scores = pointwise_log_likelihood(model, points, "loo()", score)
    if by_level:
        index, dim, units = model.spec.groups[0].levels, traced_names(model)[0].level, "levels"
        runs = len(index) * len(points) // CELLS + 1
        scores = in_parallel(score, np.array_split(level_log_likelihoods(model, points), runs, axis=1))
    elpd, k, lppd = np.hstack(list(scores))[:, slice(None) if by_level else repeats(model)]
    with silenced():
        # ArviZ's record differs between versions, so ArviZ makes one, from a stand-in with as many draws.
        stand_in = np.linspace([-1.0, -2.0], 0.0, len(points)).reshape(*parameters.shape[:2], 2)
        groups = {"log_likelihood": dataset({"y": (("row",), stand_in)}, {})}
        record = arviz_stats.loo(tree(groups), pointwise=True, reff=efficiency)
    if poor := int((~(k <= record.good_k)).sum()):
        warn(
            f"LOO is unreliable for {poor:,} of {len(k):,} {units}, whose Pareto k is above {record.good_k:.2f}; "
            "its pareto_k shows which"
        )
    coords = {dim: row_coordinate(index).rename(dim) if len(k) == len(index) and index.is_unique else np.arange(len(k))}
    totals = dict(zip(("elpd", "se", "p"), map(float, array_stats.loo_summary(elpd, lppd - elpd))))
    pointwise = {"elpd_i": xarray.DataArray(elpd, coords, dim), "pareto_k": xarray.DataArray(k, coords, dim)}
    return replace(record, **totals, **pointwise, n_data_points=len(k), warning=bool(poor), log_weights=None)
