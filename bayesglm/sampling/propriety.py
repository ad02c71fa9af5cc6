"""Whether a posterior exists, beyond the separation and the exact fits that the search for its mode finds."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError, listing, show, warn
from bayesglm.families import Family
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import Problem
from bayesglm.optimize.separation import can_separate, diverging
from bayesglm.priors.distributions import Flat, Shape
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.latent import Shrinkage
from bayesglm.sampling.group_propriety import require_proper_groups
from bayesglm.sampling.part_propriety import require_proper_parts


def require_posterior(prior: JointPrior, data: Observations) -> None:
    """Refuse the models that have an estimate alone."""
    if prior.jeffreys:
        raise BayesGLMError('priors="jeffreys" is for fit(); for a posterior use priors="weak"')
    if "sampling_weights" in data.spec.plan.roles:
        raise BayesGLMError("sampling_weights are for fit() alone, since a weighted likelihood gives no posterior")


def require_proper(problem: Problem, data: Observations) -> None:
    family, prior = problem.family, problem.prior
    require_posterior(prior, data)
    flat = _flat_coefficients(problem, data)
    if flat and (family.link.name in family.improper_links or family.levels_off):
        raise BayesGLMError(
            f"flat priors leave the posterior improper for the {family}, since its likelihood does not vanish as the "
            'mean goes to zero or infinity; use priors="weak"'
        )
    for member, place in family.aux.each():
        if not member.is_location and not prior.proper[prior.layout.aux][place].all():
            _require_spare_rows(problem, data, flat, member, prior.draw_slope[place][member.logged])
    require_proper_parts(problem, data)
    _require_proper_scales(prior)
    if prior.groups:
        require_proper_groups(problem, data, flat)


def _require_proper_scales(prior: JointPrior) -> None:
    for term in prior.latent:
        if isinstance(term, Shrinkage) and term.sd == Flat():
            raise BayesGLMError(
                f"Flat() on {show(term.name)} can leave the posterior improper; keep its default prior, or give it a "
                "wide one such as HalfCauchy"
            )


def _flat_coefficients(problem: Problem, data: Observations) -> int:
    """How many of the mean's have no prior, for each outcome."""
    prior = problem.prior
    is_flat = ~prior.layout.read("coef", prior.proper)
    is_flat[:, problem.basis.aliased] = False
    return int(is_flat[:, data.spec.spans[0] if data.spec.spans else slice(None)].sum()) // len(is_flat)


def _require_spare_rows(problem: Problem, data: Observations, flat: int, aux: Auxiliary, slope: NDArray) -> None:
    """`aux` has an improper prior, with this `slope` in its logarithms."""
    family = problem.family
    if aux.levels_off or family.levels_off:
        if aux.proper_default or family.levels_off or not (slope < 0).all():
            raise BayesGLMError(
                f"Flat() leaves the posterior of {aux.name} improper, since the likelihood does not vanish as "
                'it grows; keep its default prior, or use priors="weak"'
            )
        informative, spare = data.rows.reduce(partial(_informative_rows, family)), 0.0
    else:
        # Towards zero precision each density beyond the flat coefficients gives one power of the standard deviation.
        powers = np.arange(family.mean_width) - 2 * slope / aux.power
        informative = data.rows.reduce(partial(_densities, family))
        # A flat sd of a group can grow along with it, which takes one more.
        spare = powers.max() + sum(own.sds.count(Flat()) for own in problem.prior.groups)
    if informative <= flat + spare:
        raise BayesGLMError(
            f"flat priors leave the posterior of {aux.name} improper, with {informative:g} informative rows "
            f'for {flat} coefficients; use priors="weak"'
        )


def _informative_rows(family: Family, block: Block) -> float:
    return float((block.counts * family.rows_for_propriety(block.y)).sum())


def _densities(family: Family, block: Block) -> float:
    """The rows that have one. The probability of a censored row, or of a zero, need not vanish with the precision."""
    return float((block.counts * np.logical_not(family.masses(block.y))).sum())


def warn_of_heavy_tails(problem: Problem) -> None:
    """Along a direction of separation the posterior has the prior's tails, which the diagnostics cannot see."""
    prior = problem.prior
    tail = Shape(*prior.shapes).tail  # (ν + 1)/2 for Student's t, which has no variance up to ν = 2
    heavy = (tail > 0) & (tail <= 1.5)
    on_coefficients = np.array([bool(entry.linear) for entry in prior.entries], bool)
    if (
        (heavy & on_coefficients).any()
        and can_separate(problem)
        and (columns := diverging(problem, on_coefficients & ~heavy))
    ):
        warn(
            f"the data does not bound {listing(columns)}, so a Cauchy-like prior leaves the posterior with no "
            "variance, and its draws are unreliable even if the diagnostics pass; use StudentT(7, ...)"
        )
