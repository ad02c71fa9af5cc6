"""The standardized means of `effects` at many values, from fewer rows and draws where there are many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.families.links import LINKS
from bayesglm.results.base import Result
from bayesglm.results.effects import Intervention
from bayesglm.results.figures import is_prior
from bayesglm.results.population import Population
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.summary import Estimate, by_medians

MOST_ROWS = 1000
MOST_DRAWS = 1000


def standardized_means(
    result: Result, population: Population, term: str, values: Sequence[Any], factors: NDArray, prob: float, most: int
) -> Estimate:
    """The average of `factors` times the expected response (values, outcomes, groups), for `most` outcomes."""
    scale, centre = population.cases.target.scale, result._centre.mean(0, keepdims=True)
    if isinstance(result, BasePosterior):
        result = replace(result, _parameters=result._points[None, :: -(-len(result._points) // MOST_DRAWS)])

    def means(population: Population, factors: NDArray, average: Callable[[Population], NDArray]) -> NDArray:
        setting = Intervention(population, term, average, centre)
        return np.stack([setting.mean(setting.filled(value), factors)[:, :most] for value in values], axis=1)

    if len(factors) <= MOST_ROWS:
        found = means(population, factors, result._average)
    else:  # a sample of the rows gives the uncertainty, and all of them, at one value of the parameters, the level
        rows, shares = _sample(population)
        sample = Population(population.cases.take(rows), population.keys, population.groups[rows], shares)
        link, at_centre = LINKS[scale], partial(Population.average, points=centre)
        rough, exact = means(sample, factors[rows], at_centre), means(population, factors, at_centre)
        error = np.nan_to_num(link.of_mean(rough) - link.of_mean(exact), posinf=0, neginf=0)
        found = link.inverse(link.of_mean(means(sample, factors[rows], result._average)) - error)
        found = np.where(np.isnan(exact), np.nan, found)
    # Through a link, a wide prior's mean is set by its few wildest draws.
    return by_medians(found, prob) if is_prior(result) else result._summarize(found, prob, scale)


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
