"""Summaries of draws. They equal ArviZ's, which treats one parameter at a time and takes seconds for hundreds."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show
from bayesglm.sampling.diagnostics import chain_statistics, effective_size

MAD_TO_SD = 1.482602218505602  # 1 / Φ⁻¹(3/4), which makes the median absolute deviation of a normal its sd
ROUNDING = 1e-14  # relative; a held sd is computed anew from each draw's Λ


class Estimate(NamedTuple):
    estimate: NDArray
    se: NDArray
    lower: NDArray
    upper: NDArray


def require_probability(prob: object) -> None:
    if not isinstance(prob, float | np.floating) or not 0 < prob < 1:
        raise BayesGLMError(f"prob must lie strictly between 0 and 1, such as 0.95, not {show(prob)}")


def by_moments(values: NDArray, prob: float) -> Estimate:
    """The mean, the standard deviation and the interval of draws, along the first axis."""
    with np.errstate(all="ignore"):
        sd = values.std(0) * np.sqrt(np.float64(len(values)) / (len(values) - 1))
        return Estimate(values.mean(0), sd, *equal_tails(values, prob))


def by_medians(values: NDArray, prob: float) -> Estimate:
    """The same by the median and the scaled median absolute deviation, for ratios, which may have no moments."""
    with np.errstate(all="ignore"):
        median = np.median(values, axis=0)
        return Estimate(median, MAD_TO_SD * np.median(abs(values - median), axis=0), *equal_tails(values, prob))


def equal_tails(values: NDArray, prob: float) -> NDArray:
    """The two ends of an equal-tailed interval along the first axis, as `np.quantile` gives them but sooner."""
    ordered = np.array(np.moveaxis(values, 0, -1), float, order="C")
    ordered.sort()
    position = np.array([1 - prob, 1 + prob]) / 2 * (len(values) - 1)
    below, above = ordered[..., np.floor(position).astype(int)], ordered[..., np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore"):
        ends = np.where(below == above, below, below + (above - below) * (position % 1))
    return np.where(np.isnan(ordered[..., -1]), np.nan, np.moveaxis(ends, -1, 0))


def flattened(variables: Mapping[str, Any], coords: Mapping[str, Any]) -> tuple[list[str], NDArray]:
    """ArviZ's label for each parameter, and the draws (chains, draws, parameters)."""
    labels = [
        f"{name}[{', '.join(map(str, position))}]" if dims else name
        for name, (dims, _) in variables.items()
        for position in itertools.product(*(coords[dim] for dim in dims))
    ]
    return labels, np.concatenate([values.reshape(*values.shape[:2], -1) for _, values in variables.values()], axis=2)


def is_held(draws: NDArray) -> NDArray:
    """Which parameters have one value in all draws (chains, draws, ...), as under `Fixed`."""
    return (np.ptp(draws, axis=(0, 1)) <= ROUNDING * abs(draws[0, 0])) & (draws.shape[1] > 1)


def size_for_mean(draws: NDArray) -> NDArray:
    """The effective sample size of each parameter's mean, from draws (chains, draws, parameters)."""
    half, chains = draws.shape[1] // 2, np.moveaxis(draws, 2, 0)
    if half < 4:
        return np.full(len(chains), np.nan)
    split = np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)
    return np.concatenate([effective_size(split[j : j + 16]) for j in range(0, len(split), 16)])


def summary_table(labels: list[str], draws: NDArray, prob: float, chained: bool, ratios: bool) -> pd.DataFrame:
    found = (by_medians if ratios else by_moments)(draws.reshape(-1, draws.shape[2]), prob)
    ends = (f"eti{100 * prob:.10g}_{end}" for end in ("lb", "ub"))
    columns = dict(zip((*(("median", "mad_sd") if ratios else ("mean", "sd")), *ends), found))
    if chained:
        columns |= dict(zip(("ess_bulk", "ess_tail", "r_hat"), chain_statistics(draws)))
    if chained and not ratios:
        squares = (draws - found.estimate) ** 2
        columns["mcse_mean"] = found.se / np.sqrt(size_for_mean(draws))
        columns["mcse_sd"] = np.sqrt(squares.var((0, 1)) / size_for_mean(squares) / squares.mean((0, 1)) / 4)
    table, held = pd.DataFrame(columns, labels), is_held(draws)
    table.iloc[held, 1], table.iloc[held, len(found) :] = 0.0, np.nan
    return table
