"""The effects of a grouping factor's levels, in order: a caterpillar plot."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, show, suggestion
from bayesglm.plots.canvas import GREY, INK, PALE, label, left_out, panels, plain, short
from bayesglm.plots.estimates import centre_name
from bayesglm.results.base import Result
from bayesglm.results.notes import SINGULAR
from bayesglm.results.wording import percent

MOST_NAMED = 60  # levels
MOST_DRAWN = 500  # more intervals than these would merge into a blot
MOST_TERMS = 12
ROW, UNNAMED = 0.17, 3.0  # inches, for a level with its name and for a panel without names


def groups(result: Result, term: str | None = None, prob: float = 0.95) -> Figure:
    if not (factors := result.groups):
        raise BayesGLMError("plot('groups') shows group effects, and the model has no term such as (1 | g)")
    term = next(iter(factors)) if term is None else term
    if not isinstance(term, str) or term not in factors:
        raise BayesGLMError(f"term= takes a grouping factor, not {show(term)}; {suggestion(term, factors)}")
    coef, bounds = factors[term].coef, factors[term].interval(prob)
    sd = factors[term].sd
    alike = sd.index[sd < SINGULAR * sd.max()]
    varying = coef.columns.drop(alike)
    count, total, names = len(coef), len(varying), varying[:MOST_TERMS]
    is_named = count <= MOST_NAMED
    ranks = np.unique(np.linspace(0, count - 1, MOST_DRAWN).round().astype(int))
    figure, axes = panels(
        names,
        f"Effects of the {count:,} levels of {short(term)}",
        f"{centre_name(result)} of each level's deviation from the coefficients, with {percent(prob)} intervals.",
        "" if is_named or total == 1 else "Each panel has its own order.",
        left_out(len(ranks), count, "levels", ", evenly spaced in that order"),
        f"The sd of {listing(alike)} is estimated at zero." if len(alike) else "",
        left_out(MOST_TERMS, total, "terms"),
        height=(ROW * count + 0.7 if is_named else UNNAMED) / (1.6 if total == 1 else 1),
    )
    for panel, name in zip(axes, names):
        # Names stand only beside the first panel of a row, so the others must keep its order.
        order = np.argsort(coef[names[0] if is_named else name].to_numpy(), kind="stable")[ranks]
        estimate, lower, upper = (part[name].to_numpy()[order] for part in (coef, bounds["lower"], bounds["upper"]))
        panel.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
        panel.hlines(ranks + 1, lower, upper, INK, linewidth=1 if is_named else 0.6, alpha=1 if is_named else 0.35)
        panel.plot(estimate, ranks + 1, "o", color=INK, markersize=4 if is_named else 1.5)
        if is_named:
            _name_rows(panel, coef.index.to_numpy()[order])
        else:
            label(panel, y="rank")
    return figure


def _name_rows(axes: Axes, levels: NDArray) -> None:
    axes.set_yticks(np.arange(len(levels)) + 1, [short(level, 24) for level in levels], **plain(8.5))
    axes.tick_params(axis="y", length=0, labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    axes.set_ylim(0.4, len(levels) + 0.6)
    axes.grid(axis="y", color=PALE, linewidth=0.4)
    axes.set_axisbelow(True)
    axes.spines["left"].set_visible(False)
