"""What `priors="weak"` means for a given data set.

Each coefficient of the *centred* design gets a Student t(7) prior under which a typical change in its predictor (the
range of a two-valued column, otherwise two standard deviations) moves η by about five units. The unit is one on a
log, logit or probit scale, and the spread of the response on the other links' scales.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.special import Real
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.priors.centring import LEVEL, CentredDesign, Combination, centre_design, row_weights
from bayesglm.priors.distributions import Normal, Prior, StudentT

TAIL = 7  # heavy enough to let a strong effect through, light enough for a finite variance under separation
REACH = 5.0  # units of η; on the logit scale, from a probability of 0.01 to 0.6


@dataclass(frozen=True)
class WeakPrior:
    """`priors[i]` applies to `combinations[i]` of the parameters, in which parameter i has the factor one."""

    priors: list[Prior]
    combinations: list[Combination]


def weak_prior(data: Observations) -> WeakPrior:
    family, constant = data.family, data.spec.predictors.constant
    has_level = constant is not None or family.aux.is_location
    design, response = centre_design(data, has_level), measure_response(data)
    centred, layout = design.coefficients(), Layout(family, len(design.changes))
    shrinkage = _shrinkage(design, constant)
    priors: list[Prior] = []
    combinations: list[Combination] = []
    for positions, location, unit in zip(layout.positions("coef").tolist(), response.location, response.unit):
        reach = REACH * (unit if has_level else math.hypot(unit, location))
        for i, change in enumerate(design.changes):
            own = centred[i]
            if constant is not None and (share := constant[i]):
                own = own | {j: own.get(j, 0.0) + share * factor for j, factor in centred[LEVEL].items()}
                priors.append(StudentT(TAIL, location * share, reach * abs(share)))
            else:
                priors.append(StudentT(TAIL, 0.0, shrinkage * reach / change))
            combinations.append({positions[j]: factor for j, factor in own.items()})
    locations, scales = family.weak_aux(response.spread, response.centre)
    combinations += [{j: 1.0} for j in layout.positions("aux").tolist()]
    if family.aux.is_location:
        locations[0] += response.offset
        combinations[layout.aux.start] |= {j: -factor for j, factor in centred[LEVEL].items()}
    for logged, location, scale in zip(family.aux.logged, locations, scales):
        priors.append(Normal(location, scale) if logged else StudentT(TAIL, location, scale))
    return WeakPrior(priors, combinations)


def _shrinkage(design: CentredDesign, constant: NDArray | None) -> float:
    """The factor on every scale that keeps √Σ(scale² × the column's variance) within REACH × max(1, n/p).

    Without it, thousands of weak priors add up to a firm belief that the response is predicted perfectly.
    """
    shares = design.variances / design.changes**2
    joint = math.sqrt(shares.sum() if constant is None else shares[constant == 0].sum())
    allowed = max(1.0, design.rows / max(len(shares), 1))
    return allowed / max(joint, allowed)


@dataclass(frozen=True)
class ResponseScale:
    centre: NDArray  # the mean of what is observed
    offset: float
    location: NDArray  # of η, less the offset
    unit: NDArray
    spread: NDArray


def measure_response(data: Observations) -> ResponseScale:
    family = data.family
    total, observed, offset = data.rows.reduce(partial(_sums, family))
    centre = observed / total
    if family.discrete:  # half an observation keeps the centre off the boundary
        centre = (observed + 0.5) / (total + 0.5 * max(len(observed), 2))
    weight, working, _, _ = data.rows.reduce(partial(_working_sums, family, centre, 0.0))
    middle = working / weight
    _, _, weighted, plain = data.rows.reduce(partial(_working_sums, family, centre, middle))
    location = middle if family.aux.is_location else family.link.of_mean(centre) - offset / total
    location = np.where(np.isfinite(location), location, middle)
    unit = np.ones(family.width)
    if family.link.has_units:
        unit = np.sqrt(np.maximum(np.diag(weighted) / weight, plain / data.nobs))
        unit = np.where(unit > 1e-14 * abs(location), unit, np.where(location != 0, abs(location), 1.0))
    spread = weighted / data.nobs
    spread = spread + np.diag(np.where(np.diag(spread) > 0, 0.0, unit**2))
    return ResponseScale(centre, offset / total, location, unit, spread)


def _sums(family: Family, block: Block) -> tuple[Real, ...]:
    w = row_weights(family, block)
    return w.sum(), family.observed(block.y) @ w, 0.0 if block.offset is None else w @ block.offset


def _working_sums(family: Family, centre: NDArray, middle: Real, block: Block) -> tuple[Real, ...]:
    z, weight = family.working_response(block.y, block.sizes, centre)
    z = z - np.reshape(middle, (-1, 1)) - (0.0 if block.offset is None else block.offset)
    w = block.weights * weight
    return w.sum(), z @ w, (z * w) @ z.T, z**2 @ block.counts
