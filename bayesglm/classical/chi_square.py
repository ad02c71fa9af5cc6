"""The tail of a weighted sum of independent χ² variables."""

import numpy as np
from numpy.typing import NDArray

STEP, REACH = 0.04, 40.0  # of the trapezoid rule, whose error falls exponentially in both
BEND = 0.15  # of the path to the right, which damps its oscillation; more would bring it near the poles
HALVINGS = 50


def _log(z: NDArray) -> NDArray:
    """Several times faster than the complex logarithm, whose extra care near |z| = 1 an exponent does not need."""
    return np.log(abs(z)) + 1j * np.angle(z)


def upper_tail(value: float, weights: NDArray, df: float = np.inf) -> float:
    """P(Σ wᵢ χ²(1) > value × χ²(df) / df), with small relative error however far out.

    With K the cumulant generating function of the difference, that is ∫ exp(K(s)) / s ds / 2πi, upwards across the
    positive real axis. The path is a hyperbola through the saddle point, where the integrand is largest.
    """
    if not value > 0 or not (weights > 0).any():
        return np.nan if np.isnan(value) else 1.0
    value, (weights, counts) = float(value / weights.max()), np.unique(weights / weights.max(), return_counts=True)
    terms = list(zip(weights.tolist(), counts.tolist()))

    def exponent(s: NDArray) -> NDArray:
        right = s * value if df == np.inf else df / 2 * _log(1 + 2 * s * value / df)
        return -counts @ _log(1 - 2 * np.outer(weights, s)) / 2 - right - _log(s)

    low, high = 0.0, 0.5
    for _ in range(HALVINGS):
        saddle = (low + high) / 2
        slope = sum(count * weight / (1 - 2 * saddle * weight) for weight, count in terms)
        rises = slope > value / (1 + 2 * saddle * value / df) + 1 / saddle
        low, high = (low, saddle) if rises else (saddle, high)
    slopes = weights / (1 - 2 * saddle * weights)
    width, t = (2 * counts @ slopes**2 + saddle**-2) ** -0.5, np.arange(STEP / 2, REACH, STEP)
    path = saddle + width * (BEND * (np.cosh(t) - 1) + 1j * np.sinh(t))
    along = np.exp(exponent(path)) * width * (BEND * np.sinh(t) + 1j * np.cosh(t))
    return float(np.clip(along.imag.sum() * STEP / np.pi, 0, 1))
