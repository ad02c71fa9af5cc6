"""Independent draws from a proper prior."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.errors import BayesGLMError, listing
from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Fixed, Flat, Prior
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.noncentred import lkj_shapes, to_parameters

SMALLEST = 1e-300  # stands for a positive draw that underflows


def draw_prior(prior: JointPrior, layout: Layout, draws: int, rng: np.random.Generator) -> NDArray:
    """Draws of the parameters, one in each row."""
    names = [*prior.names, *[layout.family.aux.name] * layout.family.aux.size]
    flat = [names[j] for j in np.flatnonzero(~prior.proper)]
    if flat := flat + [f"sd_{own.name}" for own in prior.groups if Flat() in own.sds]:
        raise BayesGLMError(
            f"the prior is improper for {listing(dict.fromkeys(flat), 6)}, so it has no draws; "
            'use priors="weak", or "*": "weak" in a dict'
        )
    coordinates = np.empty((draws, layout.size))
    coordinates[:, layout.common] = _draw_common(prior, draws, rng)
    for group, own in zip(layout.groups, prior.groups):
        coordinates[:, layout.slices[group.root]] = _draw_covariance(own, draws, rng).reshape(draws, -1)
        coordinates[:, layout.slices[group.effects]] = rng.standard_normal((draws, group.levels * len(own.terms)))
    return to_parameters(layout, prior.groups, coordinates)


def _draw(prior: Prior, label: str, positive: bool, draws: int, rng: np.random.Generator) -> NDArray:
    """The prior on a positive parameter is truncated at zero."""
    from scipy import stats

    if isinstance(prior, Fixed):
        return np.full(draws, prior.value)
    distribution = prior._scipy(stats)
    mass = distribution.sf(0) if positive else 1.0
    if mass < 1e-200:
        raise BayesGLMError(f"{label} is positive, but its prior {prior!r} has no mass above zero")
    return distribution.isf(mass * rng.uniform(1e-16, 1, draws))


def _draw_common(prior: JointPrior, draws: int, rng: np.random.Generator) -> NDArray:
    """The coefficients and `aux`."""
    from scipy.sparse.linalg import splu

    entries, aux, first = prior.entries, prior.layout.family.aux, prior.layout.aux.start
    values = np.reshape(
        [_draw(entry.prior, entry.label, not entry.linear, draws, rng) for entry in entries], (len(entries), draws)
    )
    if aux.is_location and not entries[-1].weak:
        values[-aux.size :].sort(axis=0)
    # The entries are linear in the parameters, or in the exponentials of those that have a prior on that scale.
    natural = first + np.flatnonzero(prior.exponential.any(0))
    system = prior.linear + sparse.hstack(
        [sparse.csr_array((len(entries), first)), sparse.csr_array(prior.exponential)]
    )
    square = system.tocsc()[:, : len(entries)]  # a held `aux` has no entry
    parameters = splu(square, permc_spec="NATURAL", diag_pivot_thresh=0.0).solve(values)
    parameters[natural] = np.log(np.maximum(parameters[natural], SMALLEST))
    held = [np.full(draws, np.log(prior.fixed_aux.value))] if prior.fixed_aux else []
    return np.vstack([parameters, *held]).T


def _draw_covariance(prior: GroupPrior, draws: int, rng: np.random.Generator) -> NDArray:
    """The log sds, with the log odds of the partial correlations below them (draws, k, k)."""
    from scipy import stats

    shapes = lkj_shapes(prior)
    cells, pairs = np.zeros((draws, *shapes.shape)), shapes > 0
    for i, (term, sd) in enumerate(zip(prior.terms, prior.sds)):
        cells[:, i, i] = np.log(np.maximum(_draw(sd, f"sd_{prior.name}[{term}]", True, draws, rng), SMALLEST))
    # A beta variable's odds are a ratio of gammas. Drawn so, they stay finite however small the shape is.
    above, below = stats.loggamma.rvs(shapes[pairs], size=(2, draws, pairs.sum()), random_state=rng)
    cells[:, pairs] = above - below
    return cells
