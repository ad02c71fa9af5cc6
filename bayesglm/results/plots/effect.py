"""The standardized mean along one column, with its band, over the data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from bayesglm.design.evaluation import Evaluator
from bayesglm.design.table import Labels, as_labels, as_numbers
from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.results.base import Estimate, Result, require_probability
from bayesglm.results.cases import Cases, expected_response
from bayesglm.results.effects import Intervention, default_values, filled, is_smooth, mean_scale
from bayesglm.results.population import Population, column_of, groups_of, variables_of
from bayesglm.results.plots.canvas import COLOURS, GREY, WIDTH, label, left_out, legend, name_ticks, panels, short
from bayesglm.results.plots.estimates import percent
from bayesglm.results.plots.observed import (
    MOST_OUTCOMES,
    bin_means,
    binned,
    of_rows,
    outcomes_shown,
    some_cases,
    training_cases,
)
from bayesglm.results.posterior import Posterior
from bayesglm.results.wording import number

GRID = 41
MOST_LEVELS = 40
MOST_AVERAGED = 1000  # rows
MOST_DRAWS = 1000
MOST_POINTS = 2000


@dataclass(frozen=True)
class Sweep:
    """The values that a column is set to, and where they and the rows lie along the axis."""

    values: list[Any]
    rows: NDArray  # NaN for a row whose level is not shown
    is_curve: bool
    note: str = ""

    @property
    def positions(self) -> NDArray:
        return np.array(self.values) if self.is_curve else np.arange(len(self.values))


def effect(result: Result, term: str | None = None, by: str | None = None, prob: float = 0.95) -> Figure:
    require_probability(prob)
    context = result._context
    family, cases = context.family, training_cases(context, "effect")
    term = _term(cases, term, by)
    sweep, (keys, groups) = _sweep(cases, term), _groups(cases, by)
    y = of_rows(context, lambda block: family.observed(block.y)[:MOST_OUTCOMES])
    # As in effects(), a row counts by its trials but not by its variance weight, and a rate is a ratio of totals.
    weights = of_rows(context, lambda block: block.weights if family.discrete else block.counts)
    exposure = context.spec.role("exposure", Evaluator(cases.table, context.spec.state))
    is_rate = exposure is not None and family.bounds[1] != 1
    per = exposure.values if exposure and is_rate else np.ones(context.n)
    y, weights = y / per, weights * per
    found = _standardized(result, cases, term, sweep, groups, weights, per, prob)

    names, omitted = outcomes_shown(family.means)
    labelled, response = family.response == "labels", context.spec.plan.response_name
    figure, axes = panels(
        names,
        f"Expected {short(response, 30)} by {short(term, 30)}",
        f"The mean prediction{' in each group' * bool(by)} with {short(term)} set to each value,",
        f"and its {percent(prob)} interval.",
        "Dots: the shares observed, unadjusted." if labelled else "Dots: the data, unadjusted.",
        left_out(MOST_POINTS, context.n, "rows", ", chosen at random") * (not labelled),
        sweep.note,
        omitted,
    )
    height = "probability" if labelled else "share" if family.bounds[1] == 1 else "mean" if family.means else response
    if labelled and not family.means:
        height = f"P({short(response, 16)} = {short(family.outcomes[1], 14)})"
    elif exposure and is_rate:
        height = f"{short(response, 16)} per unit of {short(exposure.name, 10)}"
    for k, panel in enumerate(axes):
        for g in range(len(keys)):
            shift = 0 if sweep.is_curve else 0.7 * ((g + 0.5) / len(keys) - 0.5)
            own = (groups == g) & ~np.isnan(sweep.rows)
            colour, x = COLOURS[g] if by else GREY, sweep.rows[own] + shift
            if labelled:
                _shares(panel, x, y[k, own], weights[own], colour, 12 if sweep.is_curve else MOST_LEVELS)
            else:
                jitter = 0 if sweep.is_curve else 0.22 / len(keys)
                _points(panel, x, y[k, own], colour, jitter, MOST_POINTS / context.n)
            _band(panel, sweep, shift, Estimate(*(part[:, k, g] for part in found)), COLOURS[g])
        if not sweep.is_curve:
            name_ticks(panel, sweep.values, WIDTH / min(len(names), 3) - bool(by))
        label(panel, term, height * panel.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    if by:
        legend(figure, [Line2D([], [], color=colour, linewidth=2) for colour in COLOURS[: len(keys)]], keys, by)
    return figure


def _term(cases: Cases, term: Any, by: Any) -> str:
    """By default the first column that gives a curve, or else the first."""
    variables = variables_of(cases.context)
    if not variables:
        raise BayesGLMError("the model has no predictor, and so no effect to plot")
    if term is None:
        others = [name for name in variables if name != by] or variables
        term = next((name for name in others if default_values(cases, name) is None), others[0])
    if not isinstance(term, str) or term not in variables:
        raise BayesGLMError(
            f"term= takes a column that the model uses, not {show(term)}; {suggestion(term, variables)}"
        )
    if term == by:
        raise BayesGLMError(f"term= and by= are both {show(term)}; give by= another column, or leave it out")
    return term


def _sweep(cases: Cases, term: str) -> Sweep:
    column, levels = column_of(cases, term), default_values(cases, term)
    if levels is None:
        x = as_numbers(term, column, cases.index)
        return Sweep(np.linspace(x.min(), x.max(), GRID).tolist(), x, True)
    labels = as_labels(column)
    counts = labels.counts()
    if not isinstance(column, Labels) and len(levels) < len(labels.levels):  # a number that enters in steps
        at = np.unique(np.quantile(column, np.linspace(0, 1, 2 * GRID), method="nearest"))
        return Sweep(at.tolist(), column.astype(float), True)
    frequent = {labels.levels[code] for code in np.argsort(-counts, kind="stable")[:MOST_LEVELS]}
    shown = [level for level in levels if level in frequent]
    position = np.array([shown.index(level) if level in shown else np.nan for level in labels.levels])
    return Sweep(shown, position[labels.codes], False, left_out(len(shown), len(levels), "levels", ", the commonest"))


def _groups(cases: Cases, by: Any) -> tuple[list[str], NDArray]:
    """A name for each group, and each row's group. A number with many values is cut into thirds."""
    if by is None:
        return [""], np.zeros(len(cases.table), int)
    if not isinstance(by, str):
        raise BayesGLMError(f"by= takes the name of one column, not {show(by)}")
    if by in variables_of(cases.context) and is_smooth(cases.context, by):
        x = as_numbers(by, column_of(cases, by), cases.index)
        if len(np.unique(x)) > len(COLOURS):
            thirds = binned(x, np.ones(len(x)), 3)
            parts = [x[thirds == g] for g in range(thirds.max() + 1)]
            return [f"{number(part.min(), 4)} to {number(part.max(), 4)}" for part in parts], thirds
    keys, groups = groups_of(cases, None, by)
    if len(keys) > len(COLOURS):
        raise BayesGLMError(
            f"by={by!r} makes {len(keys):,} groups, and a figure can tell {len(COLOURS)} apart; "
            "group its values, or use effects()"
        )
    return ["missing" if value is None else str(value) for key in keys for value in key.values()], groups


def _standardized(
    result: Result, cases: Cases, term: str, sweep: Sweep, groups: NDArray, weights: NDArray, per: NDArray, prob: float
) -> Estimate:
    """The means (values, outcomes, groups) that effects() gives, from fewer rows and draws if there are many."""
    context, rows = cases.context, np.arange(len(groups))
    if isinstance(result, Posterior):
        result = replace(result, _parameters=result._points[None, :: -(-len(result._points) // MOST_DRAWS)])
    if len(rows) > MOST_AVERAGED:
        centre = result._centre.mean(0, keepdims=True)
        midway = cases.with_column(term, filled(cases, term, sweep.values[len(sweep.values) // 2]))
        level = np.concatenate(midway.map(lambda coded: expected_response(context, centre, coded)[0, 0])) / per
        rows, weights = _representatives(level, groups, weights)
    shares = weights / np.bincount(groups[rows], weights)[groups[rows]]
    population = Population(some_cases(cases, rows), [{}] * (groups.max() + 1), groups[rows], shares)
    setting = Intervention(population, term, result._average)
    means = [setting.mean(setting.filled(value), 1 / per[rows])[:, :MOST_OUTCOMES] for value in sweep.values]
    return result._summarize(np.stack(means, axis=1), prob, mean_scale(context.family))


def _representatives(level: NDArray, groups: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Rows that stand for all, and their weights: in each stratum of like predictions, the row nearest its mean."""
    rows, totals, level = [], [], np.nan_to_num(level)
    for g in range(groups.max() + 1):
        own = np.flatnonzero(groups == g)
        # Half of each stratum's measure is its share of the predicted total, so that a long tail gets many strata.
        own = own[np.argsort(level[own], kind="stable")]
        size = weights[own] * abs(level[own])
        measure = weights[own] / weights[own].sum() + size / (size.sum() or 1)
        strata = binned(np.arange(len(own)), measure, MOST_AVERAGED // (groups.max() + 1))
        distance = abs(level[own] - bin_means(strata, level[own], weights[own])[strata])
        order = np.lexsort((distance, strata))
        rows.append(own[order[np.unique(strata[order], return_index=True)[1]]])
        totals.append(np.bincount(strata, weights[own]))
    return np.concatenate(rows), np.concatenate(totals)


def _points(axes: Axes, x: NDArray, y: NDArray, colour: str, jitter: float, share: float) -> None:
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(x))[: int(np.ceil(share * len(x)))]
    size, alpha = (14, 0.5) if share > 6 else (6, 0.25)
    x = x[rows] + jitter * rng.uniform(-1, 1, len(rows))
    axes.scatter(x, y[rows], size, colour, alpha=alpha, linewidths=0, rasterized=True)


def _shares(axes: Axes, x: NDArray, y: NDArray, weights: NDArray, colour: str, most: int) -> None:
    if len(x):
        bins = binned(x, weights, most if most == MOST_LEVELS else int(np.clip(np.sqrt(weights.sum()), 3, most)))
        axes.scatter(bin_means(bins, x, weights), bin_means(bins, y, weights), 22, colour, alpha=0.55, linewidths=0)


def _band(axes: Axes, sweep: Sweep, shift: float, found: Estimate, colour: str) -> None:
    x = sweep.positions + shift
    if sweep.is_curve:
        axes.fill_between(x, found.lower, found.upper, color=colour, alpha=0.22, linewidth=0)
        axes.plot(x, found.estimate, color=colour, linewidth=1.8)
    else:
        axes.vlines(x, found.lower, found.upper, colour, linewidth=2)
        axes.plot(x, found.estimate, "D", color=colour, markerfacecolor="white", markersize=5)
