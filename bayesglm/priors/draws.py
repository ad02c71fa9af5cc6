"""Independent draws from a proper prior."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing
from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Beta, Fixed, Flat, Normal, Prior
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.latent import Shrinkage
from bayesglm.priors.noncentred import lkj_shapes, scale_priors, to_parameters

SMALLEST = 1e-300  # stands for a positive draw that underflows


def improper(prior: JointPrior) -> list[str]:
    """The names of the parameters that have no proper prior."""
    names = [*prior.names, *(own.name for own, _ in prior.layout.family.aux.each() for _ in range(own.size))]
    curves = set(np.flatnonzero(prior.is_basis).tolist())  # a column of one is named after the whole
    flat = [names[j].rpartition("[")[0] if j in curves else names[j] for j in np.flatnonzero(~prior.proper)]
    flat += [term.name for term in prior.latent if isinstance(term, Shrinkage) and term.sd == Flat()]
    return list(dict.fromkeys(flat + [f"sd_{own.name}" for own in prior.groups if Flat() in own.sds]))


def draw_prior(prior: JointPrior, layout: Layout, draws: int, rng: np.random.Generator) -> NDArray:
    """Draws of the parameters, one in each row."""
    if flat := improper(prior):
        raise BayesGLMError(
            f'the prior is improper for {listing(flat, 6)}, so it has no draws; use priors="weak", or "*": "weak" in a '
            "dict"
        )
    coordinates = np.empty((draws, layout.size))
    coordinates[:, layout.common] = _draw_common(prior, draws, rng)
    labels = (f"{scale.name}[{label}]" for scale in prior.scales for label in scale.labels)
    for j, label, own in zip(layout.positions("scales"), labels, scale_priors(prior.latent)):
        coordinates[:, j] = _log(_draw(own.prior, label, True, draws, rng)) / own.power
    for group, own_prior in zip(layout.groups, prior.groups):
        coordinates[:, layout.slices[group.root]] = _draw_covariance(own_prior, draws, rng).reshape(draws, -1)
        coordinates[:, layout.slices[group.effects]] = rng.standard_normal((draws, group.levels * len(own_prior.terms)))
    return to_parameters(layout, prior, coordinates)


def _log(positive: NDArray) -> NDArray:
    return np.log(np.maximum(positive, SMALLEST))


def _draw_log_odds(alpha: NDArray | float, beta: NDArray | float, draws: int, rng: np.random.Generator) -> NDArray:
    """A beta variable's odds are a ratio of gammas. Drawn so, they stay finite however small the shapes are."""
    from scipy import stats

    above, below = (stats.loggamma.rvs(own, size=(draws, *np.shape(own)), random_state=rng) for own in (alpha, beta))
    return above - below


def _draw(prior: Prior, label: str, positive: bool, draws: int, rng: np.random.Generator) -> NDArray:
    """The prior on a positive parameter is truncated at zero. A beta prior gives logits."""
    from scipy import stats

    if isinstance(prior, Fixed):
        return np.full(draws, prior.value)
    if isinstance(prior, Beta):
        return _draw_log_odds(prior.alpha, prior.beta, draws, rng)
    distribution = prior._scipy(stats)
    mass = distribution.sf(0) if positive else 1.0
    if mass < 1e-200:
        raise BayesGLMError(f"{label} is positive, but its prior {prior!r} has no mass above zero")
    return distribution.isf(mass * rng.uniform(1e-16, 1, draws))


def _draw_common(prior: JointPrior, draws: int, rng: np.random.Generator) -> NDArray:
    """The coordinates of the coefficients and `aux`."""
    values, aux, place = np.empty((prior.size, draws)), prior.layout.family.aux, prior.layout.aux
    for entry in prior.entries:
        own = Normal(0.0, 1.0) if entry.latent else entry.prior
        values[entry.parameter] = _draw(own, entry.label, not entry.linear, draws, rng)
    if aux.is_location and not prior.entries[-1].weak:
        values[place] = np.diff(np.sort(values[place], axis=0), axis=0, prepend=0)
    natural = [entry.parameter for entry in prior.entries if entry.exponential]
    values[natural] = _log(values[natural])
    for k, value in prior.held.items():
        values[place.start + k] = value
    return values.T


def _draw_covariance(prior: GroupPrior, draws: int, rng: np.random.Generator) -> NDArray:
    """The log sds, with the log odds of the partial correlations below them (draws, k, k)."""
    shapes = lkj_shapes(prior)
    cells, pairs = np.zeros((draws, *shapes.shape)), shapes > 0
    for i, (term, sd) in enumerate(zip(prior.terms, prior.sds)):
        cells[:, i, i] = _log(_draw(sd, f"sd_{prior.name}[{term}]", True, draws, rng))
    cells[:, pairs] = _draw_log_odds(shapes[pairs], shapes[pairs], draws, rng)
    return cells
