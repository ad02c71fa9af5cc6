"""The training rows as figures need them, and replicates of their responses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError
from bayesglm.plots.canvas import left_out
from bayesglm.results.base import Result
from bayesglm.results.cases import Cases, cases_for
from bayesglm.results.draws import Draws
from bayesglm.results.figures import simulated, why_no_replicates
from bayesglm.results.fit import BaseFit
from bayesglm.results.lifetimes import Censoring
from bayesglm.results.trained import Trained

MOST_OUTCOMES = 12
MOST_OBSERVATIONS = 30_000
REPLICATES = 200
FEW_ROWS = 10  # for each group effect; with fewer, its distribution is skewed enough to show in a check


def training_cases(model: Trained, kind: str, groups: str = "fitted", part: str | None = None) -> Cases:
    model.table(f"plot({kind!r})")
    return cases_for(model, None, {}, "", sized=True, groups=groups, part=part)


def of_rows(model: Trained, function: Callable[[Block], NDArray]) -> NDArray:
    """A function of each block of rows, joined along its last axis."""
    return np.concatenate(list(model.observations("").rows.map(function)), axis=-1)


def outcomes_shown(outcomes: tuple[Any, ...]) -> tuple[tuple[Any, ...], str]:
    return outcomes[:MOST_OUTCOMES] or ("",), left_out(MOST_OUTCOMES, len(outcomes), "outcomes")


def binned(x: NDArray, weights: NDArray, bins: int) -> NDArray:
    """A bin for each x: one for each value if they are few, and otherwise about equal weights, with ties together."""
    values, position = np.unique(x, return_inverse=True)
    if len(values) <= bins:
        return position
    mass = np.bincount(position, weights)
    middle = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.unique((middle * bins).astype(int), return_inverse=True)[1][position]


def bin_means(bins: NDArray, values: NDArray, weights: NDArray) -> NDArray:
    return np.bincount(bins, weights * values) / np.bincount(bins, weights)


@dataclass(frozen=True)
class Replicates:
    observed: NDArray  # (outcomes, observations); labels are codes
    simulated: NDArray  # (outcomes, replicates, observations)
    weights: NDArray  # sampling weights with a mean of one, or else ones
    note: str
    rows: NDArray  # of each observation, among the training rows
    censoring: Censoring
    uncensored: NDArray  # the simulated responses, before they were censored as the data was


def number_of_effects(model: Trained) -> int:
    """For each outcome."""
    return sum(group.levels * group.columns for group in model.layout.groups)


def caveat(result: Result) -> str:
    """Why replicates may stray from the data even under the right model, if they may."""
    model = result.model
    if not isinstance(result, BaseFit) or model.family.quadratic or model.nobs >= FEW_ROWS * number_of_effects(model):
        return ""
    return "A fit only approximates the effects of levels this small, so a slight misfit may be false; use sample()."


def replicate(result: Result, kind: str, at: NDArray | None = None) -> Replicates:
    """Simulate the data again, with the parameters' uncertainty or else `at` one value of them.

    Frequency weights repeat their rows, and large data is checked on a random part.
    """
    model, rng = result.model, np.random.default_rng(0)
    cases, family = training_cases(model, kind), model.family
    if why := why_no_replicates(result):
        raise BayesGLMError(f"plot({kind!r}) simulates data, but {why}; use plot('residuals')")
    counts, surveyed = of_rows(model, lambda block: block.counts), "sampling_weights" in model.spec.plan.roles
    ends = np.cumsum(np.ones(model.n) if surveyed else counts)
    total, most = int(ends[-1]), 3 * MOST_OBSERVATIONS // max(len(family.means), 3)
    picked = np.arange(total) if total <= most else np.sort(rng.choice(total, most, replace=False))
    rows = np.searchsorted(ends, picked, side="right")
    observed = of_rows(model, lambda block: np.atleast_2d(family.recorded(block.y, block.sizes).T)[:MOST_OUTCOMES])
    cases = cases.take(rows)
    drawn = simulated(result, cases, REPLICATES, MOST_OUTCOMES, rng) if at is None else _simulated_at(cases, at)
    weights = counts[rows] / counts[rows].mean() if surveyed else np.ones(len(rows))
    note = left_out(len(rows), total, "observations", ", chosen at random")
    censoring = Censoring.of(cases)
    return Replicates(observed[:, rows], censoring.recorded(drawn, rng), weights, note, rows, censoring, drawn)


def _simulated_at(cases: Cases, parameters: NDArray) -> NDArray:
    draws = Draws(cases.model, np.broadcast_to(parameters, (REPLICATES, len(parameters))))
    parts = cases.map(lambda coded: draws.response(coded)[:MOST_OUTCOMES], REPLICATES)
    return np.concatenate(parts, axis=-1, dtype=float)
