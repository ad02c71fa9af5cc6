"""Special functions for row functions.

A row function is plain NumPy with no branch on its data. It runs on arrays in the optimizer, and the sampler's kernel
traces the same function into machine code.
"""

from typing import Any

from numpy import exp, log, maximum, where

Real = Any  # a number, an array, or the kernel's traced vector

HALF_LOG_2PI = 0.9189385332046727
SERIES_FROM = 10.0  # Stirling's series below is accurate to 1e-15 from here on


def logistic(x: Real) -> tuple[Real, Real, Real]:
    """log(1 + eˣ) and its first two derivatives, from one exponential."""
    small = exp(-abs(x))
    large = 1 / (1 + small)
    small = small * large
    # The logarithm is twice as fast as log1p, and its absolute error of 1e-16 is all that a sum of rows can see.
    return maximum(x, 0.0) - log(large), maximum(small, (x > 0) * large), small * large


def stirling_series(x: Real) -> tuple[Real, Real, Real]:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π and its first two derivatives, for large x."""
    r = 1 / x
    s = r * r
    value = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360)))))
    slope = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * (691 / 32760)))))
    second_derivative = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66 - s * (691 / 2730)))))
    return r * value, -s * slope, r * s * second_derivative


def log_gamma(x: Real) -> tuple[Real, Real, Real]:
    """log Γ(x), digamma and trigamma, for x > 0, by ten steps of the recurrence and then Stirling's series."""
    small = x < SERIES_FROM
    near = where(small, x, 1.0)
    # The factors (x + i)(x + 9 − i) are u + i(9 − i), so the product and its derivatives are polynomials in u.
    u = near * (near + 9)
    product = u * (u * (u * (u * (u + 60) + 1308) + 12176) + 40320)
    first = u * (u * (u * (5 * u + 240) + 3924) + 24352) + 40320
    second = u * (u * (20 * u + 720) + 7848) + 24352
    du, inverse = 2 * near + 9, 1 / product
    ratio = first * du * inverse
    z = where(small, x + SERIES_FROM, x)
    log_z, r = log(z), 1 / z
    value, slope, second_derivative = stirling_series(z)
    return (
        (z - 0.5) * log_z - z + HALF_LOG_2PI + value - where(small, log(product), 0.0),
        log_z - 0.5 * r + slope - where(small, ratio, 0.0),
        r
        + 0.5 * r * r
        + second_derivative
        + where(small, ratio * ratio - (second * du * du + 2 * first) * inverse, 0.0),
    )


def stirling_remainder(x: Real) -> tuple[Real, Real, Real]:
    """`stirling_series` for all x > 0. Differences of log Γ at large arguments stay accurate when taken from it."""
    small = x < SERIES_FROM
    value, slope, second_derivative = stirling_series(maximum(x, SERIES_FROM))
    gamma, digamma, trigamma = log_gamma(x)
    log_x = log(x)
    return (
        where(small, gamma - (x - 0.5) * log_x + x - HALF_LOG_2PI, value),
        where(small, digamma - log_x + 0.5 / x, slope),
        where(small, trigamma - (1 + 0.5 / x) / x, second_derivative),
    )
