"""Whether a posterior exists, beyond the separation and the exact fits that the search for its mode finds."""

from functools import partial

import numpy as np

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError, listing, warn
from bayesglm.families import Family
from bayesglm.model.layout import layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import Problem
from bayesglm.optimize.separation import can_separate, diverging
from bayesglm.priors.distributions import Flat, Shape
from bayesglm.priors.joint import JointPrior
from bayesglm.sampling.group_propriety import require_proper_groups


def require_posterior(prior: JointPrior, data: Observations) -> None:
    """Refuse the models that have an estimate alone."""
    if prior.jeffreys:
        raise BayesGLMError('priors="jeffreys" is for fit(); for a posterior use priors="weak"')
    if "sampling_weights" in data.spec.plan.roles:
        raise BayesGLMError("sampling_weights are for fit() alone, since a weighted likelihood gives no posterior")


def require_proper(problem: Problem, data: Observations) -> None:
    family, prior = problem.family, problem.prior
    require_posterior(prior, data)
    layout = layout_of(family, len(data.spec.predictors.names))
    flat = int((~prior.proper[layout.coef]).sum()) // family.width - len(problem.basis.aliased)
    if flat and family.link.name in family.improper_links:
        raise BayesGLMError(
            f"flat priors leave the posterior improper for the {family}, since its likelihood does not vanish as the "
            'mean goes to zero or infinity; use priors="weak"'
        )
    if family.aux.logged.any() and not family.aux.is_location and not prior.proper[layout.aux].all():
        _require_spare_rows(problem, data, flat)
    if prior.groups:
        require_proper_groups(problem, data, flat)


def _require_spare_rows(problem: Problem, data: Observations, flat: int) -> None:
    family, slope = problem.family, problem.prior.draw_slope
    if family.discrete:
        if not (slope < 0).all():
            raise BayesGLMError(
                f"Flat() leaves the posterior of {family.aux.name} improper, since the likelihood does not vanish as "
                'it grows; keep its default prior, or use priors="weak"'
            )
        informative, spare = data.rows.reduce(partial(_informative_rows, family)), 0.0
    else:
        # Towards zero precision each row beyond the flat coefficients gives one power of the standard deviation.
        powers = np.arange(family.width) - 2 * slope[family.aux.logged] / family.aux.power
        # A flat sd of a group can grow along with it, which takes one more.
        informative, spare = problem.nobs, powers.max() + sum(own.sds.count(Flat()) for own in problem.prior.groups)
    if informative <= flat + spare:
        raise BayesGLMError(
            f"flat priors leave the posterior of {family.aux.name} improper, with {informative:g} informative rows "
            f'for {flat} coefficients; use priors="weak"'
        )


def _informative_rows(family: Family, block: Block) -> float:
    return float((block.counts * family.rows_for_propriety(block.y)).sum())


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
