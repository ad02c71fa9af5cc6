"""The standardized mean along one column, with its band, over the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from bayesglm.data.columns import Labels, as_labels, as_numbers
from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.families import Family
from bayesglm.plots.canvas import (
    COLOURS,
    DOTS,
    WIDTH,
    band,
    is_skewed,
    label,
    left_out,
    name_colours,
    name_ticks,
    panels,
    scatter,
    short,
)
from bayesglm.plots.observed import MOST_OUTCOMES, bin_means, binned, of_rows, outcomes_shown, training_cases
from bayesglm.results.base import Result
from bayesglm.results.cases import Cases
from bayesglm.results.effects import default_values, exposure_of, is_smooth
from bayesglm.results.figures import is_prior, why_no_intervals
from bayesglm.results.population import Population, column_of, groups_of, variables_of
from bayesglm.results.standardized import standardized_means
from bayesglm.results.summary import Estimate, require_probability
from bayesglm.results.trained import Trained
from bayesglm.results.wording import number, percent

GRID = 41
MOST_LEVELS = 40
MOST_POINTS = 5000
FAR_SHARE, STRETCH = 0.02, 1.5  # of the dots at each end; they are left out if they make the axis so much longer
OF_GROUPS = {
    "fitted": "Each row has its own level's effects. The interval is for these levels, not their population.",
    "average": "Group effects are averaged over the population.",
    "zero": "Group effects are set to zero.",
}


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


def effect(
    result: Result,
    term: str | None = None,
    by: str | None = None,
    prob: float = 0.95,
    groups: str = "fitted",
    part: str | None = None,
) -> Figure:
    require_probability(prob)
    model = result.model
    family, cases = model.family, training_cases(model, "effect", groups, part)
    cases.require_mean()
    term = _term(cases, term, by)
    sweep, (keys, subsets) = _sweep(cases, term), subsets_by(cases, by)
    exposure = None if part else exposure_of(cases, term)
    per = np.ones(model.n) if exposure is None else exposure
    # As in effects(), a row counts by its trials but not by its variance weight, and a rate is a ratio of totals.
    weights = per * of_rows(model, lambda block: block.weights if family.discrete else block.counts)
    observed = of_rows(model, lambda block: family.observed(block.y)[:MOST_OUTCOMES]) / per
    observed = observed[:, :0] if part else observed  # a parameter has no dots
    population = Population(cases, [{}] * len(keys), subsets, weights / np.bincount(subsets, weights)[subsets])
    found = standardized_means(result, population, term, sweep.values, 1 / per, prob, MOST_OUTCOMES)
    gaps = np.isnan(found.estimate)
    if gaps.mean() > 0.9:
        raise BayesGLMError(f"the effect of {show(term)} is undefined: with it set, {cases.why_undefined()}")

    names, omitted = outcomes_shown(family.means)
    labelled = family.response == "labels"
    views = [_view(family, y, found.lower[:, k], found.upper[:, k]) for k, y in enumerate(observed)]
    beyond = sum(int(((y < view[0]) | (y > view[1])).sum()) for y, view in zip(observed, views) if view)
    figure, axes = panels(
        names,
        f"Expected {short(part or model.spec.plan.response_name, 30)} by {short(term, 30)}",
        f"The average prediction{' in each group' if by else ''} with {short(term)} set to each value,",
        "which has no interval." if why_no_intervals(result) else f"and its {percent(prob)} interval.",
        OF_GROUPS[groups] if model.spec.groups else "",
        "The line is the prior's median." if is_prior(result) else "",
        f"There are gaps where {cases.why_undefined()}." if gaps.any() else "",
        *([] if part else _about_dots(model)),
        f"The axis leaves out {beyond:,} far dot{'s' * (beyond > 1)}." if beyond else "",
        sweep.note,
        omitted,
    )
    for k, (panel, y) in enumerate(zip(axes, observed)):
        for g in range(len(keys)):
            own = np.flatnonzero((subsets == g) & ~np.isnan(sweep.rows))
            room = 0 if sweep.is_curve else 0.7 / len(keys)
            shift, colour = room * (g + 0.5 - len(keys) / 2), COLOURS[g] if by else DOTS
            if labelled:
                _shares(panel, sweep.rows[own] + shift + room / 6, y[own], weights[own], colour, sweep.is_curve)
            elif not part:
                _points(panel, sweep.rows[own] + shift, y[own], colour, room / 3, model.n)
            _band(panel, sweep, shift, Estimate(*(part[:, k, g] for part in found)), COLOURS[g])
        if _needs_logarithm(family, y, found.upper[:, k]):
            _compress(panel, y)
        elif view := views[k]:
            panel.set_ylim(view)
        if not sweep.is_curve:
            name_ticks(panel, sweep.values, WIDTH / min(len(names), 3) - bool(by))
        label(panel, term, part or _quantity(model, is_rate=exposure is not None))
    if by:
        name_colours(figure, keys, by)
    return figure


def _about_dots(model: Trained) -> list[str]:
    if model.family.response == "labels":
        return ["Dots: the shares observed."]
    is_censored = model.spec.plan.is_censored
    dots = "Dots: the data, which is censored, unlike the prediction." if is_censored else "Dots: the data."
    return [dots, left_out(MOST_POINTS, model.n, "rows", ", chosen at random")]


def _quantity(model: Trained, is_rate: bool) -> str:
    family, plan = model.family, model.predictive_spec.plan
    if is_rate:
        return f"{short(plan.response_name, 16)} per unit of {short(plan.roles['exposure'].name, 11)}"
    if family.response == "labels":
        return (
            "probability" if family.means else f"P({short(plan.response_name, 18)} = {short(family.outcomes[1], 16)})"
        )
    if family.means:
        return "share" if family.bounds[1] == 1 else "mean"
    return f"{plan.response_name} per trial" if family.size_keyword == "trials" else plan.response_name


def _term(cases: Cases, term: str | None, by: str | None) -> str:
    """By default the first column that gives a curve, or else the first."""
    variables = variables_of(cases.model)
    if not variables:
        raise BayesGLMError("the model has no predictor, and so no effect to plot")
    if term is None:
        others = [name for name in variables if name != by] or variables
        others = [name for name in others if not _is_tied(cases, name)] or others
        term = next((name for name in others if default_values(cases, name) is None), others[0])
    if not isinstance(term, str) or term not in variables:
        raise BayesGLMError(
            f"term= takes a column that the model uses, not {show(term)}; {suggestion(term, variables)}"
        )
    if term == by:
        raise BayesGLMError(f"term= and by= are both {show(term)}; give by= another column, or leave it out")
    return term


def _is_tied(cases: Cases, name: str) -> bool:
    """Whether collinear columns keep this one from changing alone."""
    if cases.model.null is None:
        return False
    moved = cases.with_column(name, column_of(cases, name)[np.zeros(len(cases.table), int)])
    return any(moved.map(lambda coded: np.isnan(coded.offset).any()))


def _sweep(cases: Cases, term: str) -> Sweep:
    column, levels = column_of(cases, term), default_values(cases, term)
    if levels is None:
        x = as_numbers(term, column, cases.index)
        return Sweep(np.linspace(x.min(), x.max(), 2 * GRID if cases.spec.smooths else GRID).tolist(), x, True)
    labels = as_labels(column)
    counts = labels.counts()
    if not isinstance(column, Labels) and len(levels) < len(labels.levels):  # a number that enters in steps
        at = np.unique(np.quantile(column, np.linspace(0, 1, 2 * GRID), method="nearest"))
        return Sweep(at.tolist(), column.astype(float), True)
    frequent = {labels.levels[code] for code in np.argsort(-counts, kind="stable")[:MOST_LEVELS]}
    shown = [level for level in levels if level in frequent]
    position = np.array([shown.index(level) if level in shown else np.nan for level in labels.levels])
    return Sweep(shown, position[labels.codes], False, left_out(len(shown), len(levels), "levels", ", the commonest"))


def subsets_by(cases: Cases, by: str | None) -> tuple[list[str], NDArray]:
    """A name for each group, and each row's group. A number with many values is cut into thirds."""
    if by is None:
        return [""], np.zeros(len(cases.table), int)
    if not isinstance(by, str):
        raise BayesGLMError(f"by= takes the name of one column, not {show(by)}")
    if by in variables_of(cases.model) and is_smooth(cases.model, by):
        x = as_numbers(by, column_of(cases, by), cases.index)
        if len(np.unique(x)) > len(COLOURS):
            thirds = binned(x, of_rows(cases.model, lambda block: block.counts), 3)
            parts = [x[thirds == g] for g in range(thirds.max() + 1)]
            return [f"{number(part.min(), 4)} to {number(part.max(), 4)}" for part in parts], thirds
    keys, groups = groups_of(cases, None, by)
    if len(keys) > len(COLOURS):
        raise BayesGLMError(
            f"by={by!r} makes {len(keys):,} groups, and a figure can tell {len(COLOURS)} apart; "
            "group its values, or use effects()"
        )
    return ["missing" if value is None else str(value) for key in keys for value in key.values()], groups


def _points(axes: Axes, x: NDArray, y: NDArray, colour: str, jitter: float, total: int) -> None:
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(x))[: int(np.ceil(MOST_POINTS / total * len(x)))]
    scatter(axes, x[rows] + jitter * rng.uniform(-1, 1, len(rows)), y[rows], colour, min(total, MOST_POINTS))


def _shares(axes: Axes, x: NDArray, y: NDArray, weights: NDArray, colour: str, is_curve: bool) -> None:
    if len(x):
        bins = binned(x, weights, int(np.clip(np.sqrt(weights.sum()) / 1.5, 3, 12)) if is_curve else MOST_LEVELS)
        scatter(axes, bin_means(bins, x, weights), bin_means(bins, y, weights), colour, 1)


def _needs_logarithm(family: Family, y: NDArray, upper: NDArray) -> bool:
    positive = y[y > 0]
    is_amount = family.bounds == (0, np.inf) and len(positive) > 0
    return is_amount and is_skewed(np.nanmax([y.max(), *upper.ravel()]), np.median(positive))


def _compress(axes: Axes, y: NDArray) -> None:
    """A logarithmic axis that keeps the zeros."""
    if y.min() > 0:
        axes.set_yscale("log")
    else:
        knee = 10 ** np.floor(np.log10(np.quantile(y[y > 0], 0.05)))
        axes.set_yscale("symlog", linthresh=knee, linscale=0.5)
        axes.set_ylim(bottom=-0.3 * knee)


def _view(family: Family, y: NDArray, lower: NDArray, upper: NDArray) -> tuple[float, float] | None:
    """The axis that shows the band and most dots, if a few others would squeeze the band into a line."""
    if not len(y) or family.response == "labels" or _needs_logarithm(family, y, upper):
        return None
    ends = np.r_[np.quantile(y, [FAR_SHARE, 1 - FAR_SHARE]), lower.ravel(), upper.ravel()]
    low, high = np.nanmin(ends), np.nanmax(ends)
    if not 0 < STRETCH * (high - low) < np.ptp(y):
        return None
    return low - (high - low) / 20, high + (high - low) / 20


def _band(axes: Axes, sweep: Sweep, shift: float, found: Estimate, colour: str) -> None:
    x = sweep.positions + shift
    if sweep.is_curve:
        band(axes, x, found.estimate, found.lower, found.upper, colour)
    else:
        axes.vlines(
            x, found.lower, found.upper, colour, linewidth=2, path_effects=[withStroke(linewidth=6, foreground="white")]
        )
        axes.plot(x, found.estimate, "_", color=colour, markersize=14, markeredgewidth=1.6)
