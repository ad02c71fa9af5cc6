"""The part of Tweedie's density that has no closed form (Dunn and Smyth, 2005).

At μ = y, the response is the sum of j gamma variables of shape α, where j is Poisson with a mean m. With κ = 1 + α,

    y f(y) = Σⱼ exp(j (κ log m + α log α) − κm) / (j! Γ(jα)).

The terms form a bell at j = m, of variance m/κ. A narrow or skewed bell is summed, and any other is integrated.
"""

from functools import reduce
from operator import add

import numpy as np
from numpy import exp, floor, log, maximum
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.polynomial import polyder, polyval
from numpy.typing import NDArray

from bayesglm.families.control import iterate, when
from bayesglm.families.jets import lifted, log_gamma, stirling_remainder, value_of
from bayesglm.families.special import HALF_LOG_2PI, Real, stirling_series

# From this κm and this variance on, the quadrature is within 1e-11 of the sum.
SYMMETRIC, WIDE = 60.0, 2.0
REACH = 12.0  # terms below m that matter in a bell that is not WIDE
NEGLIGIBLE = 1e-15  # a term's share of the sum
NODES, WEIGHTS = hermegauss(7)


def _signed_root_series(degree: int) -> NDArray:
    """The coefficients of u(w), where (1 + u) log(1 + u) − u = w²/2, from u′t = w and u = eᵗ − 1."""
    u, t = np.zeros((2, degree + 1))
    u[1] = t[1] = 1.0
    for k in range(2, degree + 1):
        i = np.arange(1, k)
        gap = (i * t[i]) @ u[k - i] / k
        u[k] = (gap - (i * u[i]) @ t[k + 1 - i]) / (k + 1)
        t[k] = u[k] - gap
    return u


_U = [polyder(_signed_root_series(14), order) for order in range(4)]
_u = lifted(lambda w: (polyval(w, _U[0]), polyval(w, _U[1]), polyval(w, _U[2])))
_u_slope = lifted(lambda w: (polyval(w, _U[1]), polyval(w, _U[2]), polyval(w, _U[3])))


def _integrated(m: Real, alpha: Real) -> Real:
    """With j = m(1 + u(w)), a term is exp(−κmw²/2) √α/2π, but for the remainders of Stirling's formula."""
    spread, terms = 1 / np.sqrt(m * (1 + alpha)), []
    for node, weight in zip(NODES, WEIGHTS):
        j = m * (1 + _u(node * spread))
        terms.append(
            weight * _u_slope(node * spread) * exp(-lifted(stirling_series)(j) - stirling_remainder(j * alpha))
        )
    return log(reduce(add, terms) * (m * spread) * np.sqrt(alpha)) - 2 * HALF_LOG_2PI


def _add_term(
    total: Real, j: Real, log_factorial: Real, z: Real, alpha: Real, m: Real, level: Real
) -> tuple[Real, ...]:
    term = exp(j * z - log_gamma(j * alpha) - (log_factorial + level))
    unfinished = (j < m) | (value_of(term) > NEGLIGIBLE * value_of(total))
    return total + term, j + 1, log_factorial + log(j + 1), unfinished


def _summed(m: Real, alpha: Real) -> Real:
    kappa, peak = 1 + alpha, value_of(m)
    z, power = kappa * log(m) + alpha * log(alpha), value_of(kappa)
    # The largest term is taken out, as Stirling's formula gives it, so that the rest neither overflow nor vanish.
    below = maximum(floor(peak), 1.0)
    level = power * maximum(*(j * (log(peak / j) + 1) for j in (below, below + 1)))
    # Where every row starts at one, j stays a single number, and so do its gamma functions.
    first = when((peak > 1 + REACH) & (peak * power >= SYMMETRIC), lambda m: floor(m - REACH), [peak], 1.0)
    total = iterate(_add_term, [0.0, first, log_gamma(first + 1)], [z, alpha, peak, level])[0]
    return log(total) + (level - kappa * m)


def log_series(m: Real, alpha: Real, wanted: Real) -> Real:
    """log y f(y) in the `wanted` rows, and zero in the others."""
    kappa = 1 + value_of(alpha)
    smooth = m >= maximum(SYMMETRIC / kappa, WIDE * kappa)
    return when(wanted & smooth, _integrated, [m, alpha], when(wanted & ~smooth, _summed, [m, alpha], 0.0))
