"""Predictive checks: a statistic of the data against its values in data simulated from the model."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, require_choice, silenced
from bayesglm.results.cases import CELLS, Cases, cases_for
from bayesglm.results.draws import Draws
from bayesglm.results.lifetimes import Censoring
from bayesglm.results.loo import repeats
from bayesglm.results.population import groups_of
from bayesglm.results.summary import equal_tails
from bayesglm.results.trained import Trained

STATISTICS: dict[str, Callable[[NDArray], Any]] = {
    "mean": lambda y: y.mean(0),
    "sd": lambda y: y.std(0, ddof=1),
    "median": lambda y: np.median(y, axis=0),
    "min": lambda y: y.min(0),
    "max": lambda y: y.max(0),
    "zeros": lambda y: (y == 0).mean(0),
}


def observed_response(model: Trained, purpose: str) -> tuple[Cases, NDArray]:
    """The training rows, repeated by their frequency weights, and their responses as a family records them."""
    cases, family = cases_for(model, None, {}, purpose, sized=True), model.family
    y = np.concatenate(list(model.observations("").rows.map(lambda block: family.recorded(block.y, block.sizes))))
    if model.nobs == model.n:
        return cases, y
    rows = repeats(model)
    return cases.take(rows), y[rows]


def replicates(cases: Cases, points: NDArray | Draws, rng: np.random.Generator) -> Iterator[NDArray]:
    """A simulated copy of the response for each point, censored as the training rows were, a few at a time."""
    censoring = Censoring.of(cases)
    model, step = cases.model, max(8 * CELLS // (len(cases.table) * cases.model.family.width), 1)
    draws = points if isinstance(points, Draws) else Draws(model, points)
    for start in range(0, len(draws), step):
        chunk, seed = draws[start : start + step], int(rng.integers(2**62))
        drawn = np.concatenate(cases.map(partial(chunk.response, seed=seed), chunk.cost), axis=-1)
        drawn = censoring.recorded(drawn, rng)
        yield from np.moveaxis(drawn, 0, -1) if model.family.response == "columns" else drawn[0]


def check_statistic(draws: Draws, rng: np.random.Generator, statistic: Any, by: Any, prob: float) -> pd.DataFrame:
    model, family = draws.model, draws.model.family
    labels = pd.Index(family.outcomes).to_numpy() if family.response == "labels" and family.means else None
    name = statistic if isinstance(statistic, str) else getattr(statistic, "__name__", "statistic").strip("<>")
    if not callable(statistic):
        require_choice("statistic", statistic, STATISTICS)
        if labels is not None and labels.dtype.kind not in "biuf":
            raise BayesGLMError(
                f"labels have no {name}; pass a function, such as lambda y: (y == {family.outcomes[0]!r}).mean()"
            )
        statistic = STATISTICS[statistic]
    cases, y = observed_response(model, "check()")
    keys, groups = groups_of(cases_for(model, None, {}, "check()"), None, by)
    groups = groups[repeats(model)]
    members = [np.flatnonzero(groups == g) for g in range(len(keys))] if len(keys) > 1 else [slice(None)]

    def evaluate(values: NDArray) -> list[NDArray]:
        values = values.astype(int if family.discrete else float) if labels is None else labels[values.astype(int)]
        return [np.ravel(statistic(values[rows])) for rows in members]

    with silenced(RuntimeWarning):
        found = [evaluate(values) for values in itertools.chain([y], replicates(cases, draws, rng))]
        try:
            table = np.array(found, float)
        except (TypeError, ValueError):
            raise BayesGLMError(f"{name}() must return a number, or the same count of numbers every time") from None
        observed, simulated = table[0], table[1:]
        predicted, (lower, upper) = simulated.mean(0), equal_tails(simulated, prob)
    # A statistic such as a mean of counts can tie with the observed one but for its rounding.
    tied = np.isclose(simulated, observed, rtol=1e-12, atol=0)
    p_value = np.where(np.isnan(observed + lower), np.nan, np.where(tied, 0.5, simulated > observed).mean(0))
    figures = {"observed": observed, "predicted": predicted, "lower": lower, "upper": upper, "p_value": p_value}
    count = observed.shape[1]
    outcomes = family.outcomes if count == len(family.outcomes) else range(count)
    parts = [{}] if count == 1 else [{"outcome": outcome} for outcome in outcomes]
    index = pd.DataFrame([{"statistic": name, **key, **part} for key in keys for part in parts])
    return index.assign(**{column: values.ravel() for column, values in figures.items()})
