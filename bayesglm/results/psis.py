"""Pareto-smoothed importance sampling (Vehtari et al., 2024) for many rows at once, with ArviZ's numbers."""

import numpy as np
from numpy.typing import NDArray

FEWEST_POINTS, QUARTILE_PRIOR = 30, 3  # of Zhang and Stephens's grid
PRIOR_K, PRIOR_DRAWS = 0.5, 10  # k is shrunk towards this value, as if by so many draws
FLAT = 1e-6  # a tail of log ratios that is narrower needs no smoothing, as for a perfectly predicted row
FACTORS = 32  # each between 1e-5 and 100, so that their product is a float


def tail_length(draws: int, efficiency: float) -> int:
    """min(S / 5, 3 √(S / efficiency)), with the switch where ArviZ has it."""
    return int(3 * np.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)


@np.errstate(all="ignore")
def loo_scores(log_likelihood: NDArray, efficiency: float) -> NDArray:
    """Each row's leave-one-out log density, Pareto k and in-sample log density (3, rows), from (draws, rows).

    The importance ratios are the reciprocals of the likelihoods, so the tail holds the least likely draws.
    """
    draws, values = len(log_likelihood), np.array(log_likelihood.T, order="C")
    length = tail_length(draws, efficiency)
    values.partition(length)
    ordered = np.sort(values[:, : length + 1])
    least = ordered[:, :1]
    log_ratios = least - ordered[:, ::-1]  # rising from the cutoff to zero
    log_smoothed, k = _smoothed(log_ratios)
    body = least - values[:, length:]
    total = np.exp(body, out=body).sum(1) + np.exp(log_smoothed).sum(1)
    # Outside the tail, each ratio times its likelihood is the least likelihood.
    products = np.logaddexp(np.log(draws - length), _log_sum(log_smoothed - log_ratios[:, 1:]))
    return np.stack([least[:, 0] + products - np.log(total), k, _log_sum(values) - np.log(draws)])


def _smoothed(log_ratios: NDArray) -> tuple[NDArray, NDArray]:
    """The log quantiles of the Pareto distribution that fits each row's tail, and its k. The cutoff comes first."""
    ratios, length = np.exp(log_ratios), log_ratios.shape[1] - 1
    k, sigma = _fit_pareto(np.ascontiguousarray((ratios[:, 1:] - ratios[:, :1]).T))
    exponential = -np.log1p(-np.arange(0.5, length) / length)
    quantiles = ratios[:, :1] + (sigma / k)[:, None] * np.expm1(k[:, None] * exponential)
    is_flat, is_fitted = log_ratios[:, 0] > -FLAT, np.isfinite(k)
    smoothed = np.where((is_fitted & ~is_flat)[:, None], np.minimum(np.log(quantiles), 0), log_ratios[:, 1:])
    return smoothed, np.select([is_flat, is_fitted], [0.0, k], np.inf)


def _fit_pareto(x: NDArray) -> tuple[NDArray, NDArray]:
    """The shape k and the scale of the generalized Pareto distribution, for each sorted column of exceedances.

    Zhang and Stephens (2009) average b = −k/σ over a grid, weighted by its profile likelihood, in which
    k = mean log(1 − b x).
    """
    n, points = len(x), FEWEST_POINTS + int(np.sqrt(len(x)))
    quartile = x[int(n / 4 + 0.5) - 1]
    grid = (np.sqrt(points / np.arange(0.5, points))[:, None] - 1) / QUARTILE_PRIOR
    b = 1 / x[-1] - grid / quartile
    # 1 − b x = (1 + x / quartile) (level + grid · slope). The last is of order one, so many share a logarithm.
    level, slope = (1 - x / x[-1]) * quartile / (quartile + x), x / (quartile + x)
    logs = np.tile(np.log1p(x / quartile).sum(0), (points, 1))
    for start in range(0, n, FACTORS):
        factors = grid * slope[start : start + FACTORS, None]
        factors += level[start : start + FACTORS, None]
        logs += np.log(factors.prod(0))
    profile = n * np.log(-n * b / logs) - logs
    weights = np.exp(profile - profile.max(0))
    mean = (weights * b).sum(0) / weights.sum(0)
    k = np.log1p(-mean * x).mean(0)
    return (n * k + PRIOR_DRAWS * PRIOR_K) / (n + PRIOR_DRAWS), -k / mean


def _log_sum(logs: NDArray) -> NDArray:
    """log Σ exp of each row, which is overwritten."""
    top = logs.max(1)
    logs -= top[:, None]
    return top + np.log(np.exp(logs, out=logs).sum(1))
