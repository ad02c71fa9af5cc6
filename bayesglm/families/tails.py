"""Distribution functions as the pair log P(Y ≤ y), log P(Y > y), each accurate however small its probability.

They take numbers, arrays, jets and the kernel's vectors, so censoring and truncation get their derivatives from them.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar

import numpy as np
from numpy import exp, expm1, log, log1p, maximum, minimum, where
from scipy.special import erfcx

from bayesglm.families.base import Family
from bayesglm.families.control import iterate, when
from bayesglm.families.jets import lifted, stirling_remainder, value_of
from bayesglm.families.special import HALF_LOG_2PI, Real

Tails = tuple[Real, Real]
F = TypeVar("F", bound=Family)

LOG_HALF = -math.log(2)
FAR = 1e300  # stands for an infinite limit among the statistics, which are finite
CERTAINLY_ABOVE, CERTAINLY_BELOW = (-np.inf, 0.0), (0.0, -np.inf)  # the tails at a limit that is absent
CONVERGED = 1e-15  # a term of a continued fraction, over its sum
REACH = 3.0  # how far past the mean a fraction is used; from the other side it is slow when a shape is small
ENDLESS = 1e30  # the second shape at which a beta distribution is a scaled gamma, to within rounding
CENTRAL = 1e-4  # Student's distribution function is a cubic up to here, to within rounding


@lifted
def log1mexp(x: Real) -> tuple[Real, Real, Real]:
    """log(1 − eˣ), for x < 0."""
    power, rest = exp(x), -expm1(x)
    is_small = x < LOG_HALF
    # For a small power, the second term is the rounding error of the rest.
    value = log(rest) - where(is_small, (power - (1 - rest)) / rest, 0.0)
    return value, -power / rest, -power / rest / rest


@lifted
def _erfcx(x: Real) -> tuple[Real, Real, Real]:
    value = erfcx(x)
    slope = 2 * x * value - 2 / math.sqrt(math.pi)
    return value, slope, 2 * (value + x * slope)


def with_complement(tail: Real, is_lower: Real) -> Tails:
    """Both tails, from the one that is known to full precision."""
    rest = log1mexp(tail)
    return where(is_lower, tail, rest), where(is_lower, rest, tail)


def log_between(low: Tails, high: Tails) -> Real:
    """log P(low < Y ≤ high), from the tails on the side where their difference does not cancel."""
    is_left = high[0] < low[1]
    larger, smaller = where(is_left, high[0], low[1]), where(is_left, low[0], high[1])
    return larger + log1mexp(smaller - larger)


def outside_too(tails: Callable[..., Tails], value: Real, low: Real, high: Real, given: Sequence[Real]) -> Tails:
    """`tails(value, *given)` for low < value < high, and what is certain elsewhere."""
    low, high = maximum(low, -FAR), minimum(high, FAR)
    sure = where(value == value, 0.0, np.nan) * value_of(given[0])  # zero, with the shape of the result
    otherwise = sure + where(value <= low, -np.inf, 0.0), sure + where(value <= low, 0.0, -np.inf)
    return when((value > low) & (value < high), tails, [value, *given], otherwise)


def anywhere(inside: Callable[[F, Real, Real, Real, Real], Tails]) -> Callable[[F, Real, Real, Real, Real], Tails]:
    """A family's `log_tails` for every value, from a formula for the interior of its support."""

    @wraps(inside)
    def log_tails(family: F, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        def tails(value: Real, eta: Real, size: Real, *aux: Real) -> Tails:
            return inside(family, value, [eta], aux, size)

        low, high = family.bounds
        if family.discrete:
            value, low, high = np.floor(value), low - 1, size if high == 1 else high
        return outside_too(tails, value, low, high, [eta[0], size, *aux])

    return log_tails


def count_tails(value: Real, log_zero: Real, tails: Callable[..., Tails], given: Sequence[Real]) -> Tails:
    """`tails(value, *given)`, except at zero, the commonest limit, where log P(0) gives them exactly and at once."""
    return when(value > 0, tails, [value, *given], (log_zero, log1mexp(log_zero)))


def normal_tails(z: Real) -> Tails:
    return with_complement(log(0.5 * _erfcx(abs(z) * math.sqrt(0.5))) - 0.5 * z * z, z < 0)


def gamma_tails(shape: Real, log_x: Real) -> Tails:
    """Of the gamma distribution with the scale one: the incomplete gamma functions P and Q."""
    # xˢ e⁻ˣ / Γ(s), by Stirling's formula so that nothing cancels for a large shape
    excess = log_x - log(shape)
    front = shape * (excess - expm1(excess)) + 0.5 * log(shape) - HALF_LOG_2PI - stirling_remainder(shape)
    return _incomplete(front, shape, ENDLESS, exp(log_x) * (1 / ENDLESS), 1.0)


def beta_tails(a: Real, b: Real, logit_x: Real) -> Tails:
    """Of the beta distribution: the incomplete beta function Iₓ(a, b), and its complement."""
    log_larger = -log1p(exp(-abs(logit_x)))
    log_x = where(logit_x < 0, log_larger + logit_x, log_larger)
    log_y = where(logit_x < 0, log_larger, log_larger - logit_x)
    return _incomplete(a * log_x + b * log_y - _log_beta(a, b), a, b, exp(log_x), exp(log_y))


def student_tails(z: Real, nu: Real) -> Tails:
    def far(size: Real, nu: Real) -> Real:
        return LOG_HALF + beta_tails(0.5 * nu, 0.5, log(nu) - 2 * log(size))[0]

    def near(size: Real, nu: Real) -> Real:  # where the logarithm above would spoil the derivatives
        peak = exp(-_log_beta(0.5 * nu, 0.5) - 0.5 * log(nu))
        return log(0.5 - peak * size * (1 - (1 + 1 / nu) * size * size / 6))

    size = abs(z)
    tail = when(size >= CENTRAL, far, [size, nu], when(size < CENTRAL, near, [size, nu], np.nan))
    return with_complement(tail, z < 0)


def _log_beta(a: Real, b: Real) -> Real:
    """log B(a, b), by Stirling's formula so that nothing cancels if either is large."""
    remainder = stirling_remainder(a) + stirling_remainder(b) - stirling_remainder(a + b)
    return HALF_LOG_2PI + remainder + 0.5 * log(1 / a + 1 / b) - a * log1p(b / a) - b * log1p(a / b)


def _incomplete(front: Real, a: Real, b: Real, x: Real, y: Real) -> Tails:
    """Iₓ(a, b) and its complement, from y = 1 − x and `front` = log(xᵃ yᵇ / B(a, b)).

    The continued fraction is that of DiDonato and Morris (1992), taken from the side on which it converges.
    """
    is_lower = (b + REACH) * x < (a + REACH) * y
    a, b, x, y = (where(is_lower, own, other) for own, other in ((a, b), (b, a), (x, y), (y, x)))
    gap = a * y - b * x + 1
    fraction, *_ = iterate(_next_term, [a * gap / (a + 1), 0.0, 1.0, 1.0, 1.0], [a, b, x, gap])
    return with_complement(front - log(fraction), is_lower)


def _next_term(
    total: Real, ratio: Real, carry: Real, bound: Real, m: Real, a: Real, b: Real, x: Real, gap: Real
) -> tuple[Real, ...]:
    """One step of Steed's method, which sums a continued fraction as a series."""
    share, left = x / (a + (2 * m - 1)), b - m
    factor = (a + (m - 1)) * (a + b + (m - 1)) * (m * share * share)
    numerator = factor * left
    denominator = m + m * left * share + (a + m) * (gap + m * (2 - x)) / (a + (2 * m + 1))
    ratio = 1 / (denominator + numerator * ratio)
    term = numerator * carry * ratio
    # The terms vanish after a whole b, but their slopes in b do not, so the end is judged without that zero.
    size = bound * abs(value_of(factor) * value_of(ratio)) * maximum(abs(value_of(left)), 1.0)
    total = total + term
    return total, ratio, -(term * ratio), size * abs(value_of(ratio)), m + 1, size > CONVERGED * abs(value_of(total))
