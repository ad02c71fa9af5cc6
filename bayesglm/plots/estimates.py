"""The parameters with their uncertainty. ArviZ draws a posterior's densities, and a fit gives its Wald one."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from bayesglm.errors import BayesGLMError, listing
from bayesglm.plots.canvas import GREY, INK, PALE, WholeTicks, left_out, panels, plain, sheet, short, tidy
from bayesglm.plots.facets import most_panels, numbered, on_panels
from bayesglm.results.base import Result
from bayesglm.results.figures import degrees_of_freedom, is_prior, why_no_intervals
from bayesglm.results.fit import BaseFit
from bayesglm.results.further import large_factors
from bayesglm.results.parameters import Parameters, choose
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.summary import Estimate, require_probability
from bayesglm.results.wording import number, percent

MOST_ROWS = 150


class Rows(NamedTuple):
    """The rows of a forest that share an axis."""

    names: list[str]
    outer: Estimate
    inner: Estimate
    null: float | None  # the value that means no effect
    is_ratio: bool


def _inner(prob: float) -> float:
    """The probability of a forest's thick interval."""
    return 0.5 if prob > 0.6 else prob / 2


def centre_name(result: Result, exponentiate: bool = False) -> str:
    if not isinstance(result, BasePosterior):
        return "Estimates"
    return f"{'Prior' if is_prior(result) else 'Posterior'} {'medians' if exponentiate else 'means'}"


def forest(result: Result, terms: Any = None, prob: float = 0.95, exponentiate: bool = False) -> Figure:
    require_probability(prob)
    chosen = choose(result, terms, aux=False)
    crowded = large_factors(result.model) if terms is None else {}
    rest = ~np.isin(chosen.names, [name for names in crowded.values() for name in names])
    note = f"The many levels of {listing(crowded)} are left out; terms= shows them. " if crowded and rest.any() else ""
    chosen = chosen[rest] if note else chosen
    note += left_out(MOST_ROWS, len(chosen), "coefficients", "; terms= picks others")
    chosen = chosen[:MOST_ROWS]
    if exponentiate:
        result.model.require_ratios()
    # An intercept is seldom on the slopes' scale, so each role has its own axis.
    parts = [_parameters(chosen[chosen.roles == role], prob, exponentiate) for role in dict.fromkeys(chosen.roles)]
    if terms is None and result.groups:
        parts += _spreads(result, prob)
        note += " The groups' sds and correlations are not exponentiated." if exponentiate else ""
    heights = [len(part.names) + 0.4 for part in parts]
    intervals = f"{percent(_inner(prob))} (thick) and {percent(prob)} (thin) intervals"
    reading = f"{centre_name(result, exponentiate)} with {intervals}."
    if why := why_no_intervals(result):
        reading = f"There are no intervals, as {why}."
    title = f"Coefficients for {short(result.model.spec.plan.response_name)}{', exponentiated' if exponentiate else ''}"
    figure = sheet(
        (0.26 if len(chosen) < 40 else 0.18) * sum(heights) + 0.45 * len(parts), title, reading, note.strip()
    )
    for axes, part in zip(figure.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0], parts):
        _forest_panel(tidy(axes), part)
    return figure


def _parameters(chosen: Parameters, prob: float, exponentiate: bool) -> Rows:
    outer, inner = (chosen.summarize(p, exponentiate) for p in (prob, _inner(prob)))
    role = chosen.roles[0]
    return Rows(
        chosen.names, outer, inner, int(exponentiate) if role == "slope" else None, exponentiate and role != "aux"
    )


def _spreads(result: Result, prob: float) -> Iterator[Rows]:
    """The sds of all grouping factors, and then their correlations."""
    tables = [pd.concat(group.summary(p) for group in result.groups.values()) for p in (prob, _inner(prob))]
    for kind in ("sd_", "corr_"):
        outer, inner = (table[table.index.str.startswith(kind)][:MOST_ROWS] for table in tables)
        if len(outer):
            yield Rows(outer.index.tolist(), Estimate(*outer.to_numpy().T), Estimate(*inner.to_numpy().T), 0, False)


def _forest_panel(axes: Axes, part: Rows) -> None:
    outer, inner, rows = part.outer, part.inner, np.arange(len(part.names))
    axes.hlines(rows, outer.lower, outer.upper, INK, linewidth=0.8)
    axes.hlines(rows, inner.lower, inner.upper, INK, linewidth=2.2)
    axes.plot(outer.estimate, rows, "o", color=INK, markerfacecolor="white")
    if part.null is not None:
        axes.axvline(part.null, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    if part.is_ratio:
        _ratio_scale(axes)
    axes.set_yticks(rows, [short(name, 38) for name in part.names], **plain(9))
    axes.set_ylim(len(rows) - 0.3, -0.7)
    axes.grid(axis="y", color=PALE, linewidth=0.4)
    axes.set_axisbelow(True)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    for row in range(len(rows)):
        place: Any = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points", "va": "center"}
        axes.annotate(_in_figures(outer, row), (1, row), (6, 0), color=GREY, **place, **plain(8.5))


def _ratio_scale(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high < 1000 * low:
        locator = MaxNLocator(5, steps=[1, 2, 5, 10]) if high < 8 * low else LogLocator(subs=(1, 2, 5))
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(WholeTicks())
    axes.minorticks_off()


def _in_figures(found: Estimate, i: int) -> str:
    """With enough digits to tell the interval's ends apart."""
    if np.isnan(found.lower[i]):
        return number(found.estimate[i], 3)
    ratio = abs(found.estimate[i]) / found.se[i]
    digits = int(np.clip(np.log10(ratio) + 2, 3, 9)) if np.isfinite(ratio) else 3
    return "{} [{}, {}]".format(*(number(part[i], digits) for part in (found.estimate, found.lower, found.upper)))


def posterior(result: Result, terms: Any = None, prob: float = 0.95) -> Figure:
    require_probability(prob)
    chosen, most = choose(result, terms), most_panels(terms)
    note = left_out(most, len(chosen), "parameters", "; terms= picks others, and 'forest' shows more")
    chosen = chosen[:most]
    values = chosen.values
    found, sampled = chosen.summarize(prob), isinstance(result, BasePosterior)
    if not (np.isfinite(found.se) & (found.se > 0)).all():
        raise BayesGLMError("this result has no finite spread, and so no density to plot; use plot('forest')")
    title = "Prior" if is_prior(result) else "Posterior" if sampled else "Approximate (Wald)"
    reading = f"{centre_name(result)} with {percent(prob)} intervals."
    low, high = np.quantile(values, [0.025, 0.975], axis=0)
    far = sampled & (abs(values - (low + high) / 2) > 1.5 * (high - low))  # they would squeeze the rest into a spike
    share = far.mean(0).max()
    trimmed = f"Far tails, with at most {share:.1%} of the draws, are left out." if share > 1e-3 else ""
    figure, axes = panels(chosen.names, f"{title} distributions", reading, trimmed, note, height=1.9)
    if isinstance(result, BaseFit):
        table = result.summary()  # which has each coefficient's own df, if they differ
        df = table["df"].to_numpy()[chosen.positions] if "df" in table else [degrees_of_freedom(result)] * len(chosen)
        _wald_densities(axes, found, df)
    else:
        from arviz_plots import plot_dist

        hidden = dict.fromkeys(("title", "credible_interval", "point_estimate", "point_estimate_text"), False)
        visuals = hidden | {"remove_axis": False, "dist": {"color": INK}, "face": {"color": INK, "alpha": 0.15}}
        on_panels(plot_dist, numbered(np.where(far, np.nan, values)), axes, kind="kde", visuals=visuals)
    for i, panel in enumerate(axes):
        panel.plot([found.lower[i], found.upper[i]], [0, 0], color="black", linewidth=2, solid_capstyle="butt")
        panel.plot(found.estimate[i], 0, "o", color="black", markerfacecolor="white")
        panel.set_xlabel(_in_figures(found, i), color=GREY, **plain(8.5))
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
    return figure


def _wald_densities(axes: list[Axes], found: Estimate, dfs: Iterable[float]) -> None:
    for panel, centre, se, upper, df in zip(axes, found.estimate, found.se, found.upper, dfs):
        t = np.linspace(-1, 1, 201) * max(4, 1.3 * (upper - centre) / se)
        height = np.exp(-(t**2) / 2) if df == np.inf else (1 + t**2 / df) ** (-(df + 1) / 2)
        panel.plot(centre + se * t, height, color=INK)
        panel.fill_between(centre + se * t, height, color=INK, alpha=0.15, linewidth=0)
