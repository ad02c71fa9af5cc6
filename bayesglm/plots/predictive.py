"""The predictive check: how often each response occurs, in the data and in data simulated from the model.

ArviZ's checks take no weights, and its rootogram has a mark for every whole number up to the largest drawn.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bayesglm.families import Family
from bayesglm.plots.canvas import INK, PALE, is_skewed, label, left_out, name_ticks, panels, short
from bayesglm.plots.observed import REPLICATES, caveat, outcomes_shown, replicate
from bayesglm.plots.survival import against_kaplan_meier
from bayesglm.results.base import Result
from bayesglm.results.figures import is_prior
from bayesglm.results.summary import require_probability
from bayesglm.results.wording import number, percent

MOST_BINS = 50


def predictive(result: Result, prob: float = 0.95) -> Figure:
    require_probability(prob)
    if "event" in result.model.spec.plan.roles:  # a histogram would mix lifetimes with times of censoring
        return against_kaplan_meier(result, None, None, prob)
    family, response = result.model.family, result.model.spec.plan.response_name
    data, labelled = replicate(result, "predictive"), family.response == "labels"
    names, omitted = outcomes_shown(family.outcomes if family.response == "columns" else ())
    if labelled:
        omitted = left_out(MOST_BINS, len(family.outcomes), "labels")
        bins = [(np.arange(min(len(family.outcomes), MOST_BINS) + 1) - 0.5, False)]
    else:
        bins = [_bins(family, y, drawn, len(names)) for y, drawn in zip(data.observed, data.simulated)]
    observed = [_frequencies(y[None], edges, data.weights)[0] for y, (edges, _) in zip(data.observed, bins)]
    simulated = [_frequencies(drawn, edges, data.weights) for drawn, (edges, _) in zip(data.simulated, bins)]
    beyond = [1 - np.mean([part.sum(-1) for part in parts]) / data.weights.sum() for parts in (observed, simulated)]
    percentages = [number(round(100 * abs(share), 6), 2) for share in beyond]
    outside = "Outside the axis: {}% of the data and {}% of the simulated values.".format(*percentages)
    figure, axes = panels(
        names,
        f"{'Prior predictive' if is_prior(result) else 'Predictive'} check of {short(response)}",
        f"Bars: the data. Dots and lines: the mean and {percent(prob)} range of {REPLICATES} simulated data sets.",
        outside if beyond[0] > 1e-9 or beyond[1] > 0.01 else "",
        caveat(result),
        data.note,
        omitted,
    )
    for panel, (edges, geometric), seen, drawn in zip(axes, bins, observed, simulated):
        _bars(panel, edges, geometric, seen, drawn, prob)
        rooted = family.discrete and not labelled
        if labelled:
            name_ticks(panel, family.outcomes[:MOST_BINS])
        if rooted:
            _root_scale(panel, geometric)
        label(panel, response if len(names) == 1 else "", "frequency (root scale)" if rooted else "frequency")
    return figure


def _bins(family: Family, y: NDArray, drawn: NDArray, panels: int) -> tuple[NDArray, bool]:
    """Edges that cover the data, and the simulated values as far as they stay near it; and whether they grow."""
    low, high = y.min(), y.max()
    reach = np.nanquantile(drawn[:20], [0.001, 0.999], method="nearest")
    geometric = (
        family.bounds[0] == 0
        and (family.discrete or low > 0)
        and is_skewed(high, max(np.median(y), 4 * family.discrete))
    )
    span = (high - low) or abs(high) or 1.0
    floor = low / 10 if geometric and not family.discrete else low - span
    low, high = np.fmin(low, np.maximum(reach[0], floor)), np.fmax(high, np.minimum(reach[1], high + span))
    most = MOST_BINS // min(panels, 2)
    count = int(np.clip(2 * len(y) ** (1 / 3) + 4, 8, most))
    if not family.discrete:
        edges = np.geomspace(low, high, count + 1) if geometric else np.histogram_bin_edges([low, high], count)
        return edges, geometric
    if geometric:
        return np.unique(np.rint(np.geomspace(low + 1, high + 2, count))) - 1.5, True
    if np.quantile(y, 0.995, method="higher") < low + most:  # a thin tail does not cost the rest their own bars
        return np.arange(low, min(high + 1, low + most) + 1) - 0.5, False
    step = np.ceil((high - low + 1) / count)
    return low - 0.5 + step * np.arange((high - low) // step + 2), False


def _frequencies(values: NDArray, edges: NDArray, weights: NDArray) -> NDArray:
    """(data sets, bins)."""
    return np.array([np.histogram(row, edges, weights=None if (weights == 1).all() else weights)[0] for row in values])


def _bars(axes: Axes, edges: NDArray, geometric: bool, observed: NDArray, simulated: NDArray, prob: float) -> None:
    middle, width = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    lower, upper = np.quantile(simulated, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    axes.bar(middle, observed, 0.9 * width, color=PALE, label="observed")
    axes.vlines(middle, lower, upper, INK, linewidth=1.4)
    axes.plot(middle, simulated.mean(0), "o", color=INK, markersize=3.5 if len(middle) > 12 else 5, label="predicted")
    if geometric and edges[0] > 0:
        axes.set_xscale("log")
    elif geometric:
        axes.set_xscale("symlog", linthresh=2, linscale=0.5)
        axes.set_xlim(edges[0], 1.1 * edges[-1])


def _root_scale(axes: Axes, geometric: bool) -> None:
    top = axes.get_ylim()[1]
    functions: Any = (lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda root: np.sign(root) * np.square(root))
    axes.set_yscale("function", functions=functions)
    ticks = np.unique([round(float(f"{top * share**2:.1g}")) for share in np.linspace(0, 1, 6)])
    axes.set_yticks(ticks[ticks <= top])
    axes.set_ylim(0, 1.05 * top)
    if not geometric:
        axes.locator_params(axis="x", integer=True)
