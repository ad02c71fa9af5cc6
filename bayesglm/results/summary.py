"""Summaries of draws. They equal ArviZ's, which treats one parameter at a time and takes seconds for hundreds."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.sampling.diagnostics import chain_statistics, effective_size

CHAIN_COLUMNS = ("ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd")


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


def size_for_mean(draws: NDArray) -> NDArray:
    """The effective sample size of each parameter's mean, from draws (chains, draws, parameters)."""
    half, chains = draws.shape[1] // 2, np.moveaxis(draws, 2, 0)
    if half < 4:
        return np.full(len(chains), np.nan)
    split = np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)
    return np.concatenate([effective_size(split[j : j + 16]) for j in range(0, len(split), 16)])


def summary_table(labels: list[str], draws: NDArray, prob: float, chained: bool) -> pd.DataFrame:
    pooled, interval = draws.reshape(-1, draws.shape[2]), f"eti{100 * prob:.10g}"
    mean = pooled.mean(0)
    squares = (draws - mean) ** 2
    variance = squares.mean((0, 1))
    sd = np.sqrt(variance * len(pooled) / (len(pooled) - 1))
    columns = {"mean": mean, "sd": sd} | dict(zip((f"{interval}_lb", f"{interval}_ub"), equal_tails(pooled, prob)))
    if chained:
        mcse_sd = np.sqrt(squares.var((0, 1)) / size_for_mean(squares) / variance / 4)
        columns |= dict(zip(CHAIN_COLUMNS, [*chain_statistics(draws), sd / np.sqrt(size_for_mean(draws)), mcse_sd]))
    return pd.DataFrame(columns, labels)
