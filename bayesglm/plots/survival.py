"""The probability that a response exceeds each value: for some rows, or set against the data's Kaplan-Meier curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesglm.errors import BayesGLMError
from bayesglm.plots.canvas import COLOURS, band, label, name_colours, panels, short
from bayesglm.plots.effect import subsets_by
from bayesglm.plots.observed import REPLICATES, replicate, training_cases
from bayesglm.results.base import Result
from bayesglm.results.lifetimes import has_survival, read_times
from bayesglm.results.summary import require_probability
from bayesglm.results.wording import percent

GRID = 101
PILOT_DRAWS, PILOT_SHARE = 400, 0.95  # without times=, the axis covers this share of so many simulated responses


def survival(
    result: Result,
    new: Any = None,
    times: Any = None,
    by: str | None = None,
    prob: float = 0.95,
    groups: str = "fitted",
) -> Figure:
    require_probability(prob)
    if new is None:
        return against_kaplan_meier(result, times, by, prob)
    if by is not None:
        raise BayesGLMError("new= draws a curve for each of its rows, so it cannot go with by=")
    rows = result.survival(new, [0], groups=groups).index
    if not 0 < len(rows) <= len(COLOURS):
        raise BayesGLMError(f"new= has {len(rows):,} rows, and a figure can tell from 1 to {len(COLOURS)} curves apart")
    if times is None:
        drawn = result.simulate(new, draws=PILOT_DRAWS, seed=0, groups=groups).to_numpy()
        times = np.linspace(min(np.nanmin(drawn), 0), np.nanquantile(drawn, PILOT_SHARE, axis=0).max(), GRID)
    table = result.survival(new, np.sort(read_times(times)), prob=prob, groups=groups)
    figure, axes = _frame(result, f"A curve for each row, with its {percent(prob)} interval.")
    for (x, estimate, lower, upper), colour in zip(table.to_numpy().reshape(len(rows), -1, 4).mT, COLOURS):
        band(axes, x, estimate, lower, upper, colour)
    name_colours(figure, list(rows), rows.name or "row")
    return figure


def against_kaplan_meier(result: Result, times: Any, by: str | None, prob: float) -> Figure:
    model = result.model
    if not has_survival(model.family):
        raise BayesGLMError(f"plot('survival') is for times, amounts and counts, not family={model.family.name!r}")
    data, (names, subsets) = replicate(result, "survival"), subsets_by(training_cases(model, "survival"), by)
    y, rng = data.observed[0], np.random.default_rng(0)
    grid = np.linspace(min(y.min(), 0), y.max(), 4 * GRID) if times is None else np.sort(read_times(times))
    reading = (
        f"Steps: Kaplan and Meier's estimate. Bands: its {percent(prob)} range in {REPLICATES} simulated data sets"
    )
    figure, axes = _frame(result, f"{reading}, censored alike.", data.note)
    for g, colour in zip(range(len(names)), COLOURS):
        if len(rows := np.flatnonzero(subsets[data.rows] == g)):
            own = grid[grid <= y[rows].max()]
            curves = [curve.at(own) for curve in data.censoring.replicated(data.uncensored[0], rng, rows, data.weights)]
            lower, upper = np.quantile(curves, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
            axes.fill_between(own, lower, upper, color=colour, alpha=0.22, linewidth=0, step="post")
            axes.step(own, data.censoring.observed(rows, data.weights).at(own), color=colour, where="post")
    if by:
        name_colours(figure, names, by)
    return figure


def _frame(result: Result, *notes: str) -> tuple[Figure, Axes]:
    response = result.model.spec.plan.response_name
    figure, (axes,) = panels([""], f"Survival curve of {short(response)}", *notes)
    label(axes, "t", f"P({short(response, 24)} > t)")
    axes.set_ylim(0, 1.02)
    return figure, axes
