"""What `priors="weak"` means for a given data set.

Each coefficient of the *centred* design gets a Student t(7) prior under which a typical change in its predictor (the
range of a two-valued column, otherwise two standard deviations) moves η by about five units. The unit is one on a
log, logit or probit scale, and the spread of the response on the other links' scales.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.parts import Distributional
from bayesglm.families.special import Real
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.priors.centring import (
    LEVEL,
    CentredDesign,
    Combination,
    centre_design,
    measure_columns,
    row_weights,
    with_columns,
)
from bayesglm.priors.distributions import Normal, Prior, StudentT

TAIL = 7  # heavy enough to let a strong effect through, light enough for a finite variance under separation
REACH = 5.0  # units of η; on the logit scale, from a probability of 0.01 to 0.6
PART_REACH = 2.5  # in another parameter's formula, where the likelihood may level off and leave the tails to the prior


@dataclass(frozen=True)
class WeakPrior:
    """`priors[i]` applies to `combinations[i]` of the parameters, in which parameter i has the factor one."""

    priors: list[Prior]
    combinations: list[Combination]


def weak_prior(data: Observations) -> WeakPrior:
    family, spec, response = data.family, data.spec, measure_response(data)
    layout, weak = Layout(family, len(spec.predictors.names)), WeakPrior([], [])
    starts = [span.start for span in spec.spans] or [0]
    fixed = [with_columns(data, own.fixed, start) for own, start in zip(spec.linear_predictors, starts)]
    has_level = [own.fixed.constant is not None or family.aux.is_location for own in spec.linear_predictors]
    designs = list(map(centre_design, fixed, has_level))
    changes = measure_columns(data).changes if spec.smooths else np.zeros(0)
    for outcome, positions in enumerate(layout.positions("coef").tolist()):
        reaches = _reaches(family, response, outcome, has_level)
        for own, design, start, (location, reach) in zip(spec.linear_predictors, designs, starts, reaches):
            _add_fixed(weak, design, own.fixed.constant, positions[start:], location, reach)
            for j in range(start + len(own.fixed.names), start + len(own.names)):  # the smooths' columns
                weak.priors.append(StudentT(TAIL, 0.0, reach / changes[j]))
                weak.combinations.append({j: 1.0})
    locations, scales = family.weak_aux(response.spread, response.centre)
    weak.combinations.extend({j: 1.0} for j in layout.positions("aux").tolist())
    if family.aux.is_location:
        locations[0] += response.offsets[0]
        weak.combinations[layout.aux.start] |= {j: -factor for j, factor in designs[0].coefficients()[LEVEL].items()}
    for logged, location, scale in zip(family.aux.logged, locations, scales):
        weak.priors.append(Normal(location, scale) if logged else StudentT(TAIL, location, scale))
    return weak


def _add_fixed(
    weak: WeakPrior,
    design: CentredDesign,
    constant: NDArray | None,
    positions: list[int],
    location: float,
    reach: float,
) -> None:
    centred, shrinkage = design.coefficients(), _shrinkage(design, constant)
    for i, change in enumerate(design.changes):
        own = centred[i]
        if constant is not None and (share := constant[i]):
            own = own | {j: own.get(j, 0.0) + share * factor for j, factor in centred[LEVEL].items()}
            weak.priors.append(StudentT(TAIL, location * share, reach * abs(share)))
        else:
            weak.priors.append(StudentT(TAIL, 0.0, shrinkage * reach / change))
        weak.combinations.append({positions[j]: factor for j, factor in own.items()})


def _reaches(
    family: Family, response: "ResponseScale", outcome: int, has_level: list[bool]
) -> Iterator[tuple[float, float]]:
    """Where each predictor lies, and how far a term may move it. With no intercept, the terms must reach that place."""
    location, unit = response.location[outcome], response.unit[outcome]
    yield location, REACH * (unit if has_level[0] else math.hypot(location, unit))
    if isinstance(family, Distributional):
        # A part lies where the weak prior would put the parameter if it were constant.
        constants, _ = family.base.weak_aux(response.spread, response.centre)
        for k, offset, level in zip(family.order, response.offsets[1:], has_level[1:]):
            location = constants[k] - offset
            yield location, PART_REACH if level else math.hypot(location, PART_REACH)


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
    offsets: NDArray  # the mean of each formula's
    location: NDArray  # of η, less the offset
    unit: NDArray
    spread: NDArray
    error: float  # roughly, of a standardized column's coefficient


def measure_response(data: Observations) -> ResponseScale:
    family = data.family
    total, observed, offset = data.rows.reduce(partial(_sums, family))
    centre = observed / total
    if family.discrete:  # half an observation keeps the centre off the boundary
        centre = (observed + 0.5) / (total + 0.5 * max(len(observed), 2))
    weight, working, _, _ = data.rows.reduce(partial(_working_sums, family, centre, 0.0))
    middle = working / weight
    _, _, weighted, plain = data.rows.reduce(partial(_working_sums, family, centre, middle))
    location = middle if family.aux.is_location else family.link.of_mean(centre) - offset[0] / total
    location = np.where(np.isfinite(location), location, middle)
    unit = np.ones(family.mean_width)
    if family.link.has_units:
        unit = np.sqrt(np.maximum(np.diag(weighted) / weight, plain / data.nobs))
        unit = np.where(unit > 1e-14 * abs(location), unit, np.where(location != 0, abs(location), 1.0))
    spread = weighted / data.nobs
    spread = spread + np.diag(np.where(np.diag(spread) > 0, 0.0, unit**2))
    error = math.sqrt((1.0 if family.discrete else np.diag(spread).mean()) / weight)
    return ResponseScale(centre, offset / total, location, unit, spread, error)


def _sums(family: Family, block: Block) -> tuple[Real, ...]:
    w = row_weights(family, block)
    offsets = np.zeros(len(block.spans) or 1) if block.offset is None else np.atleast_2d(block.offset) @ w
    return w.sum(), family.observed(block.y) @ w, offsets


def _working_sums(family: Family, centre: NDArray, middle: Real, block: Block) -> tuple[Real, ...]:
    z, weight = family.working_response(block.y, block.sizes, centre)
    z = z - np.reshape(middle, (-1, 1)) - (0.0 if block.offset is None else np.atleast_2d(block.offset)[0])
    w = block.weights * weight
    return w.sum(), z @ w, (z * w) @ z.T, z**2 @ block.counts
