"""What `priors="weak"` means for a given data set.

Each coefficient of the *centred* design gets a Student t(7) prior under which a typical change in its predictor (the
range of a two-valued column, otherwise two standard deviations) moves η by about five units. The unit is one on a
log, logit or probit scale, and the spread of the response on the other links' scales.
"""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.design.arrays import dense, is_sparse
from bayesglm.design.rows import Block
from bayesglm.families import Family
from bayesglm.observations import Observations
from bayesglm.priors.distributions import Normal, Prior, StudentT

TAIL = 7  # heavy enough to let a strong effect through, light enough for a finite variance under separation
REACH = 5.0
UNCENTRED_FROM = 500  # columns; centring a wide design's mostly-zero columns would make its Hessian dense


@dataclass(frozen=True)
class WeakPrior:
    """`priors[i]` applies to parameter i plus the sum of `factor` times parameter j over its `centring[i]`."""

    priors: list[Prior]
    centring: dict[int, dict[int, float]]


def weak_prior(data: Observations) -> WeakPrior:
    family, predictors = data.family, data.spec.predictors
    means, changes, response = _measure(data)
    p, constant = len(means), predictors.constant
    intercepts = [] if constant is None else np.flatnonzero(constant).tolist()
    has_level = bool(intercepts) or family.aux.is_location
    centring = _centre_products(predictors.parts, means, changes) if has_level else {}
    # What is left of the centring of each column is a constant, which the intercept takes up.
    level = {j: mean for j, mean in centring.pop(-1, {}).items() if j not in intercepts}
    priors: list[Prior] = []
    combined: dict[int, dict[int, float]] = {}
    for k, (location, unit) in enumerate(zip(response.location, response.unit)):
        reach = REACH * (unit if has_level else math.hypot(unit, location))
        priors += [StudentT(TAIL, 0.0, reach / change) for change in changes]
        combined |= {k * p + i: {k * p + j: factor for j, factor in row.items()} for i, row in centring.items()}
        for i in intercepts:
            assert constant is not None
            priors[k * p + i] = StudentT(TAIL, location * constant[i], reach * abs(constant[i]))
            combined[k * p + i] = {k * p + j: mean * constant[i] for j, mean in level.items()}
    locations, scales = family.weak_aux(response.spread, response.centre)
    if family.aux.is_location:
        locations[0] += response.offset
        combined[len(priors)] = {j: -mean for j, mean in level.items()}
    for logged, location, scale in zip(family.aux.logged, locations, scales):
        priors.append(Normal(location, scale) if logged else StudentT(TAIL, location, scale))
    return WeakPrior(priors, combined)


def _centre_products(parts: list[tuple[str, ...]], means: NDArray, changes: NDArray) -> dict[int, dict[int, float]]:
    """How much of each coefficient moves into each lower-order one (−1 for the level) when inputs are centred.

    An interaction whose lower-order columns are all present is a product of centred inputs, and its typical change is
    set in `changes` to the product of theirs. Any other column is centred as a whole.
    """
    column = {frozenset(names): j for j, names in enumerate(parts)} | {frozenset(): -1}
    centring: dict[int, dict[int, float]] = {}
    for j, names in enumerate(parts):
        subsets = [frozenset(kept) for size in range(len(names)) for kept in itertools.combinations(names, size)]
        if len(names) > 1 and all(subset in column for subset in subsets):
            inputs = {name: column[frozenset([name])] for name in names}
            changes[j] = math.prod(changes[i] for i in inputs.values())
            moved = {
                column[kept]: math.prod(means[i] for name, i in inputs.items() if name not in kept) for kept in subsets
            }
        else:
            moved = {-1: means[j]}
        for i, factor in moved.items():
            if factor:
                centring.setdefault(i, {})[j] = factor
    return centring


@dataclass(frozen=True)
class _Response:
    centre: NDArray  # the mean of what is observed
    offset: float
    location: NDArray  # of η, less the offset
    unit: NDArray
    spread: NDArray


def _measure(data: Observations) -> tuple[NDArray, NDArray, _Response]:
    family = data.family
    total, sums, nonzero, observed, offset, low, high = data.rows.reduce(partial(_first_pass, family), _combine)
    means, centre = sums / total, observed / total
    if family.discrete:  # half an observation keeps the centre off the boundary
        centre = (observed + 0.5) / (total + 0.5 * max(len(observed), 2))
    anchor = data.rows.reduce(partial(_working_sums, family, centre, 0.0))
    middle = anchor[1] / anchor[0]
    squares, (_, _, weighted, plain) = data.rows.reduce(partial(_second_pass, family, centre, means, middle))
    variances = squares / total
    # Only a column with two values has a variance this large (Bhatia and Davis, 2000).
    two_valued = variances >= (1 - 1e-6) * (means - low) * (high - means)
    changes = np.where(two_valued, high - low, 2 * np.sqrt(variances))
    changes = np.where(high > low, changes, np.where(high != 0, abs(high), 1.0))
    if len(means) > UNCENTRED_FROM:
        means = np.where(nonzero > 0.5 * data.rows.n, means, 0.0)
    with np.errstate(all="ignore"):
        location = middle if family.aux.is_location else family.link.of_mean(centre) - offset / total
    location = np.where(np.isfinite(location), location, middle)
    unit = np.ones(family.width)
    if family.link.has_units:
        unit = np.sqrt(np.maximum(np.diag(weighted) / anchor[0], plain / data.nobs))
        unit = np.where(unit > 1e-14 * abs(location), unit, np.where(location != 0, abs(location), 1.0))
    spread = weighted / data.nobs
    spread = spread + np.diag(np.where(np.diag(spread) > 0, 0.0, unit**2))
    return means, changes, _Response(centre, offset / total, location, unit, spread)


def _row_weights(family: Family, block: Block) -> NDArray:
    """Trials count as rows, so that a binomial model and its Bernoulli rows get the same prior."""
    return block.weights if family.discrete else block.counts


def _first_pass(family: Family, block: Block) -> tuple[Any, ...]:
    w, X = _row_weights(family, block), block.X
    offset = 0.0 if block.offset is None else w @ block.offset
    nonzero = np.bincount(X.indices, minlength=X.shape[1]) if is_sparse(X) else np.count_nonzero(X, axis=0)
    return w.sum(), w @ X, nonzero, family.observed(block.y) @ w, offset, dense(X.min(0)), dense(X.max(0))


def _combine(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*map(np.add, a[:-2], b[:-2]), np.minimum(a[-2], b[-2]), np.maximum(a[-1], b[-1]))


def _working_sums(family: Family, centre: NDArray, middle: Any, block: Block) -> tuple[Any, ...]:
    z, weight = family.working_response(block.y, block.sizes, centre)
    z = z - np.reshape(middle, (-1, 1)) - (0.0 if block.offset is None else block.offset)
    w = block.weights * weight
    return w.sum(), z @ w, (z * w) @ z.T, z**2 @ block.counts


def _second_pass(family: Family, centre: NDArray, means: NDArray, middle: NDArray, block: Block) -> tuple[Any, ...]:
    w, X = _row_weights(family, block), block.X
    if is_sparse(X):
        entry_weights = np.repeat(w, np.diff(X.indptr))
        squares = np.bincount(X.indices, entry_weights * (X.data - means[X.indices]) ** 2, len(means))
        squares += np.maximum(w.sum() - np.bincount(X.indices, entry_weights, len(means)), 0) * means**2
    else:
        squares = w @ (X - means) ** 2
    return squares, _working_sums(family, centre, middle, block)
