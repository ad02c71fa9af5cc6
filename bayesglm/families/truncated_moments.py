"""The mean and variance on low < Y ≤ high, for each family that can be truncated.

Weighting a positive family's density by y or y² gives a member of a known family, so its moments are ratios of
probabilities. Those of the normal and Student's t follow from integration by parts.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import exp, log, where
from numpy.typing import NDArray
from scipy.special import betaln, gammaln

from bayesglm.families.special import HALF_LOG_2PI, Real
from bayesglm.families.tails import Tails, beta_tails, gamma_tails, log_between, normal_tails, outside_too
from bayesglm.families.truncation import Window

Moments = tuple[NDArray, NDArray]
BESIDE_POLE = 1e-7  # how far ν is moved from 1 and 2, where the formulas are 0/0


def _weighted(window: Window, tails: Callable[..., Tails], power: int, *given: Real) -> NDArray:
    """The log probability of the window, under the density that is weighted by this power of y."""
    shift = power if window.family.discrete else 0  # counts are weighted by y (y − 1) ..., and start later
    low = shift - 1 if window.family.discrete else 0
    limits = (window.low, window.high)
    return log_between(*(outside_too(partial(tails, power), limit, low, np.inf, given) for limit in limits))


def _from_raw(window: Window, first: Real, second: Real, tails: Callable[..., Tails], *given: Real) -> Moments:
    """`first` and `second` are the logarithms of the moments without truncation: factorial ones, for counts."""
    mass, once, twice = (_weighted(window, tails, power, *given) for power in range(3))
    mean, square = exp(first + once - mass), exp(second + twice - mass)
    if window.family.discrete:
        square = where(window.high < 2, 0.0, square) + mean
    return mean, square - mean * mean


def _poisson(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    def tails(power: int, value: Real, log_mean: Real) -> Tails:
        return gamma_tails(value + 1 - power, log_mean)[::-1]

    log_mean = log(window.family.expected(eta, aux)[0])
    return _from_raw(window, log_mean, 2 * log_mean, tails, log_mean)


def _negative_binomial(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    def tails(power: int, value: Real, theta: Real, logit: Real) -> Tails:
        return beta_tails(theta + power, value + 1 - power, logit)

    return _from_raw(window, eta[0], 2 * eta[0] + np.log1p(1 / aux[0]), tails, aux[0], log(aux[0]) - eta[0])


def _gamma(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    def tails(power: int, value: Real, shape: Real, log_rate: Real) -> Tails:
        return gamma_tails(shape + power, log(value) + log_rate)

    log_mean, shape = log(window.family.expected(eta, aux)[0]), aux[0] * size
    return _from_raw(window, log_mean, 2 * log_mean + np.log1p(1 / shape), tails, shape, log(shape) - log_mean)


def _lognormal(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    def tails(power: int, value: Real, location: Real, sigma: Real) -> Tails:
        return normal_tails((log(value) - location) / sigma - power * sigma)

    sigma = aux[0] / np.sqrt(size)
    return _from_raw(window, eta[0] + sigma**2 / 2, 2 * (eta[0] + sigma**2), tails, eta[0], sigma)


def _weibull(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    def tails(power: int, value: Real, log_scale: Real, shape: Real) -> Tails:
        return gamma_tails(1 + power / shape, shape * (log(value) - log_scale))

    first, second = (power * eta[0] + gammaln(1 + power / aux[0]) for power in (1, 2))
    return _from_raw(window, first, second, tails, eta[0], aux[0])


def _boundary_terms(
    window: Window, log_term: Callable[[NDArray], NDArray], location: Real, scale: Real, mass: NDArray
) -> Moments:
    """g(z) and z g(z) over the window's probability, at its lower limit less at its upper, with z standardized."""
    ends = [(limit - location) / scale for limit in (window.low, window.high)]
    terms = [exp(log_term(z) - mass) for z in ends]
    low, high = (where(np.isinf(z), 0.0, z * term) for z, term in zip(ends, terms))
    return terms[0] - terms[1], low - high


def _normal(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    location, scale = window.family.expected(eta, aux)[0], aux[0] / np.sqrt(size)
    mass = log_between(*window.ends(eta, aux, size))
    shift, spread = _boundary_terms(window, lambda z: -0.5 * z * z - HALF_LOG_2PI, location, scale, mass)
    return location + scale * shift, scale**2 * (1 + spread - shift**2)


def _student_t(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    nu = where(abs(abs(aux[1] - 1.5) - 0.5) < BESIDE_POLE, np.rint(aux[1]) - BESIDE_POLE, aux[1])

    def log_term(z: NDArray) -> NDArray:  # of (ν + z²) times the density
        return 0.5 * log(nu) - betaln(nu / 2, 0.5) - (nu - 1) / 2 * np.log1p(z * z / nu)

    scale, mass = aux[0] / np.sqrt(size), log_between(*window.ends(eta, [aux[0], nu], size))
    shift, spread = _boundary_terms(window, log_term, eta[0], scale, mass)
    shift, is_open = shift / (nu - 1), np.isinf(window.low) | np.isinf(window.high)
    variance = where(is_open & (nu < 2), np.inf, (nu + spread) / (nu - 2) - shift**2)
    return eta[0] + scale * shift, scale**2 * variance


MOMENTS: dict[str, Callable[[Window, NDArray, NDArray, Real], Moments]] = {
    "normal": _normal,
    "student_t": _student_t,
    "lognormal": _lognormal,
    "weibull": _weibull,
    "gamma": _gamma,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
}


def moments(window: Window, eta: NDArray, aux: NDArray, size: Real) -> Moments:
    with np.errstate(all="ignore"):
        mean, variance = MOMENTS[window.family.name](window, window.capped(eta), aux, size)
    return mean[None], np.maximum(variance, 0.0)[None]
