"""Elementary functions of `Lanes`, from polynomials and bit operations, since the C library's do not vectorize.

Each polynomial interpolates the true function at Chebyshev points, to a relative error of a few times 1e-16.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray
from scipy import special

from bayesglm.sampling.kernel.lanes import FUNCTIONS, INTEGER, REAL, Lanes, Untraceable

LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first times an exponent is exact
ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
ONE, ROOT_HALF, TWO_TO_52 = (int(np.float64(x).view(np.int64)) for x in (1, math.sqrt(0.5), 2**52))


def _exp_remainder(r: NDArray) -> NDArray:
    """(eʳ − 1 − r)/r²."""
    return Polynomial([1 / math.factorial(k + 2) for k in range(20)])(r)


def _atanh_remainder(t: NDArray) -> NDArray:
    """(2 atanh(s) − 2s)/s³ at t = s²."""
    return Polynomial([2 / (2 * k + 3) for k in range(20)])(t)


def _scaled_erfcx(s: NDArray) -> NDArray:
    """(1 + 2x) erfcx(x) at s = (x − 4)/(x + 4), which is smooth on all of [−1, 1] (Shepherd and Laframboise, 1981)."""
    x = 4 * (1 + s) / (1 - s)
    return (1 + 2 * x) * special.erfcx(x)


@cache
def _coefficients(function: Callable[[NDArray], NDArray], degree: int, low: float, high: float) -> list[float]:
    return Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial).coef.tolist()


def _polynomial(x: Lanes, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose short chains of dependent operations keep the processor busy."""
    terms: list[Any] = coefficients
    while len(terms) > 1:
        terms, x = [a + b * x for a, b in zip(terms[::2], terms[1::2])] + terms[len(terms) & ~1 :], x * x
    return terms[0]


def maximum(a: Any, b: Any) -> Any:
    """NaN in the first argument is kept."""
    return np.where(a < b, b, a)


def minimum(a: Any, b: Any) -> Any:
    return np.where(a > b, b, a)


def _reduced_exp(x: Lanes) -> tuple[Any, Any]:
    """2ᵏ and eʳ − 1, with x = k log 2 + r. Past the range of doubles, 2ᵏ is zero or infinite."""
    x = minimum(maximum(x, -709.0), 709.9)
    rounded = x * (1 / math.log(2)) + ROUNDER
    k = rounded - ROUNDER
    r = x - k * LOG_2_HIGH - k * LOG_2_LOW
    power = ((rounded.reinterpret(INTEGER) << 52) + ONE).reinterpret(REAL)
    return power, r + r * r * _polynomial(r, _coefficients(_exp_remainder, 9, -0.3466, 0.3466))


def exp(x: Lanes) -> Any:
    power, rest = _reduced_exp(x)
    result = power * (1 + rest)
    result.logarithm = x
    return result


def expm1(x: Lanes) -> Any:
    power, rest = _reduced_exp(x)
    return np.where(power == 1, rest, power * (1 + rest) - 1)


def log(x: Lanes) -> Any:
    """NaN, not infinite, for anything but a positive normal number."""
    if x.logarithm is not None:
        return x.logarithm
    bits = x.reinterpret(INTEGER) + (ONE - ROOT_HALF)
    exponent = ((bits >> 52) | TWO_TO_52).reinterpret(REAL) - (2.0**52 + 1023)
    mantissa = ((bits & (2**52 - 1)) + ROOT_HALF).reinterpret(REAL)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    value = exponent * math.log(2) + s * (
        2 + square * _polynomial(square, _coefficients(_atanh_remainder, 6, 0.0, 0.0295))
    )
    return np.where(abs(exponent - 0.5) < 1023, value, np.nan)


def log1p(x: Lanes) -> Any:
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


def erfcx(x: Lanes) -> Any:
    """For x ≥ 0."""
    scale = 1 / ((x + 4) * (1 + 2 * x))
    return _polynomial((x - 4) * (1 + 2 * x) * scale, _coefficients(_scaled_erfcx, 21, -1.0, 1.0)) * (x + 4) * scale


def power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Lanes) or exponent not in (-3, -2, -1, 2, 3, 4):
        raise Untraceable("only small whole powers are traced")
    product = math.prod([x] * abs(int(exponent)))
    return product if exponent > 0 else 1 / product


FUNCTIONS.update({function.__name__: function for function in (maximum, minimum, exp, expm1, log, log1p, erfcx, power)})
