"""The standardized means of `effects` at many values, from fewer rows and draws where there are many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.families.links import LINKS
from bayesglm.plots.observed import MOST_OUTCOMES, some_cases
from bayesglm.results.base import Result
from bayesglm.results.cases import Coded, expected_response
from bayesglm.results.effects import Intervention, mean_scale
from bayesglm.results.population import Population
from bayesglm.results.posterior import BasePosterior

MOST_ROWS = 1000
MOST_DRAWS = 1000


def standardized_means(
    result: Result, population: Population, term: str, values: Sequence[Any], factors: NDArray
) -> NDArray:
    """The average of `factors` times the expected response (points, values, outcomes, groups)."""
    if isinstance(result, BasePosterior):
        result = replace(result, _parameters=result._points[None, :: -(-len(result._points) // MOST_DRAWS)])

    def means(population: Population, factors: NDArray, average: Callable[[Population], NDArray]) -> NDArray:
        setting = Intervention(population, term, average)
        return np.stack([setting.mean(setting.filled(value), factors)[:, :MOST_OUTCOMES] for value in values], axis=1)

    if len(factors) <= MOST_ROWS:
        return means(population, factors, result._average)
    # A sample of the rows gives the uncertainty, and all of them, at one value of the parameters, give the level.
    rows, shares = _sample(population)
    sample = Population(some_cases(population.cases, rows), population.keys, population.groups[rows], shares)
    link, at_centre = LINKS[mean_scale(result.model.family)], partial(_average_at, result._centre.mean(0)[None])
    rough, exact = means(sample, factors[rows], at_centre), means(population, factors, at_centre)
    error = np.nan_to_num(link.of_mean(rough) - link.of_mean(exact), posinf=0, neginf=0) + 0 * exact  # NaN stays NaN
    return link.inverse(link.of_mean(means(sample, factors[rows], result._average)) - error)


def _average_at(point: NDArray, population: Population) -> NDArray:
    def total(coded: Coded) -> NDArray:
        return population.pool(expected_response(population.cases.model, point, coded), population.membership(coded))

    return population.cases.sum(total, len(population.keys)).swapaxes(0, 1)


def _sample(population: Population) -> tuple[NDArray, NDArray]:
    """Rows of each group, and their shares. A small group is kept whole."""
    rng, most, rows, shares = np.random.default_rng(0), MOST_ROWS // len(population.keys), [], []
    for g in range(len(population.keys)):
        own = np.flatnonzero(population.groups == g)
        share = population.shares[own]
        if len(own) > most:
            own, share = rng.choice(own, most, p=share), np.full(most, 1 / most)
        rows.append(own)
        shares.append(share)
    return np.concatenate(rows), np.concatenate(shares)
