"""Residuals against fitted values, which check the mean, and quantile residuals, which check the distribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical import residuals as classical
from bayesglm.errors import BayesGLMError
from bayesglm.plots.canvas import COLOURS, DOTS, INK, PALE, is_skewed, label, legend, panels, scatter, short
from bayesglm.plots.observed import (
    MOST_OUTCOMES,
    Replicates,
    bin_means,
    binned,
    caveat,
    of_rows,
    outcomes_shown,
    replicate,
)
from bayesglm.results.base import Result
from bayesglm.results.figures import is_prior, one_draw, point_estimate, why_no_replicates

KOLMOGOROV = 1.358  # the 95% point of √n times the largest gap between distribution functions


def residuals(result: Result) -> Figure:
    if is_prior(result):
        raise BayesGLMError("draws from the prior fit nothing, so they have no residuals; use plot('predictive')")
    model = result.model
    model.table("plot('residuals')")
    drawn = one_draw(result) if model.spec.groups else None
    parameters = point_estimate(result) if drawn is None else drawn
    family, response = model.family, model.spec.plan.response_name
    coef, aux = model.layout.split(parameters)
    rows = classical.conditional_rows(model.observations(""), parameters)
    means = rows.map(lambda block: family.given(family.limits_in(block.y)).expected(block.eta(coef), aux))
    fitted = np.hstack([mean[:MOST_OUTCOMES] for mean in means])
    # A censored response has no distance from its mean, and a heavy tail may have no variance to scale one by.
    kind = "pearson" if family.plain else "quantile"
    scaled = classical.residuals(model.observations(""), parameters, kind)
    counts = of_rows(model, lambda block: block.counts)
    if "sampling_weights" in model.spec.plan.roles and family.plain:
        scaled = scaled / np.sqrt(counts)  # the weights enter the means instead
    names, omitted = outcomes_shown(family.means)
    # A label's residual takes two values, and its quantile residual is almost all noise: only the means tell.
    labelled = family.response == "labels"
    data = None if labelled or why_no_replicates(result) else replicate(result, "residuals", drawn)
    notes = ["Blue: the mean residual of rows with like fitted values, ± 2 standard errors. Most should reach zero."]
    if data:
        sampled = f" (of {len(data.weights):,} observations chosen at random)" if data.note else ""
        notes.append(f"Quantile residuals{sampled} should stay within the band.")
    if drawn is not None:
        notes.append("The parameters are one random draw, since estimated group effects would give a false trend.")
    titles = [*names, "all outcomes" if family.means else ""] if data else names
    figure, axes = panels(titles, f"Residuals of {short(response)}", *notes, caveat(result), omitted, height=2.7)
    for panel, x, y in zip(axes, fitted, scaled[:MOST_OUTCOMES]):
        if not labelled:
            scatter(panel, x, y, DOTS, len(x))
        valid = ~np.isnan(y)  # a draw can put a row outside the link's domain
        _means(panel, x[valid], y[valid], counts[valid], "sampling_weights" in model.spec.plan.roles)
        if x.min() > 0 and family.bounds[0] == 0 and is_skewed(x.max(), np.quantile(x, 0.25)):
            panel.set_xscale("log")
        label(panel, "fitted probability" if labelled else "fitted value", f"{kind.capitalize()} residual")
    if data:
        _quantiles(axes[-1], _ranks(data) if family.plain else special.ndtr(scaled[:, data.rows]), data.weights)
        if 1 < len(names) <= 4:
            legend(axes[-1], axes[-1].lines[1:], names)
    return figure


def _means(axes: Axes, fitted: NDArray, residual: NDArray, counts: NDArray, surveyed: bool) -> None:
    bins = binned(fitted, counts, int(np.clip(np.sqrt(counts.sum()) / 1.5, 2, 25)))
    mean, total = bin_means(bins, residual, counts), np.bincount(bins, counts)
    # The spread is pooled, as a bin in which a rare label never occurs has almost none of its own.
    variance = np.average((residual - mean[bins]) ** 2, weights=counts)
    effective = total**2 / np.bincount(bins, counts**2) if surveyed else total
    axes.axhline(0, color="black", linewidth=0.8)
    margin = 2 * np.sqrt(variance / effective)
    axes.errorbar(bin_means(bins, fitted, counts), mean, margin, fmt="o", color=INK, markersize=4, linewidth=1.2)


def _ranks(data: Replicates) -> NDArray:
    """Each response's rank among its replicates, with ties broken at random (Dunn and Smyth, 1996)."""
    y, drawn = data.observed[:, None], data.simulated
    below, tied, valid = (drawn < y).sum(1), (drawn == y).sum(1), (~np.isnan(drawn)).sum(1)
    return (below + np.random.default_rng(0).random(below.shape) * (tied + 1)) / (valid + 1)


def _quantiles(axes: Axes, ranks: NDArray, weights: NDArray) -> None:
    grid = np.linspace(0, 1, 201)
    margin = KOLMOGOROV * np.sqrt((weights**2).sum()) / weights.sum()
    axes.fill_between(grid, grid - margin, grid + margin, color=PALE, linewidth=0)
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    for k, uniform in enumerate(ranks):
        quantiles = np.quantile(uniform, grid, weights=weights, method="inverted_cdf")
        axes.plot(grid, quantiles, color=COLOURS[k % len(COLOURS)], linewidth=1.4)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    label(axes, "uniform quantile", "quantile residual", shared=False)
