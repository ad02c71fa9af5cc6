"""What each smooth adds to its linear predictor."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, require_choice
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.smooths import Smooth
from bayesglm.plots.canvas import GREY, INK, band, label, left_out, panels, scatter
from bayesglm.results.base import Result
from bayesglm.results.smooths import partial_effect
from bayesglm.results.trained import Trained
from bayesglm.results.wording import percent

MOST_CURVES = 12
MOST_MARKS = 500  # rows, in a rug or under a surface


def smooths(result: Result, terms: str | Sequence[str] | None = None, prob: float = 0.95) -> Figure:
    if not (known := {smooth.name: smooth for smooth in result.model.spec.smooths}):
        raise BayesGLMError("plot('smooths') shows smooth terms, and the model has no term such as s(x)")
    names = list(known) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for name in names or [str(terms)]:
        require_choice("smooth", name, known)
    shown = [known[name] for name in names[:MOST_CURVES]]
    has_surface = any(len(smooth.term.inputs) > 1 for smooth in shown)
    figure, axes = panels(
        [smooth.name for smooth in shown],
        "Partial effects of the smooths",
        f"What each adds to its linear predictor, with a {percent(prob)} band.",
        "A surface is pale where that band holds zero." if has_surface else "",
        left_out(MOST_CURVES, len(names), "smooths", "; terms= picks others"),
    )
    for panel, smooth in zip(axes, shown):
        draw = _surface if len(smooth.term.inputs) > 1 else _curve
        draw(panel, partial_effect(result, smooth.name, prob), _marks(result.model, smooth))
        across, up, *_ = (*(x.name for x in smooth.term.call.inputs), "effect on η")
        label(panel, across, up, shared=not has_surface)
    return figure


def _marks(model: Trained, smooth: Smooth) -> list[NDArray]:
    """The inputs of some of the rows that the curve applies to, if those are at hand."""
    term = smooth.term
    if model.data is None:
        return [np.zeros(0) for _ in term.inputs]
    evaluate = Evaluator(model.table("plot('smooths')"), model.spec.state)
    rows = np.flatnonzero(term.by.evaluate(evaluate) == smooth.level) if term.by and term.levels else np.arange(model.n)
    rows = np.random.default_rng(0).permutation(rows)[:MOST_MARKS]
    return [x.evaluate(evaluate)[rows, 0] for x in term.inputs]


def _curve(axes: Axes, table: pd.DataFrame, marks: list[NDArray]) -> None:
    band(axes, table.iloc[:, 0], table["estimate"], table["lower"], table["upper"], INK)
    axes.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    axes.vlines(marks[0], 0, 0.03, GREY, linewidth=0.5, alpha=0.5, transform=axes.get_xaxis_transform())


def _surface(axes: Axes, table: pd.DataFrame, marks: list[NDArray]) -> None:
    side = round(len(table) ** 0.5)
    x, z, estimate, _, lower, upper = table.to_numpy().T.reshape(-1, side, side)
    reach = abs(estimate).max() or 1.0
    axes.pcolormesh(x, z, estimate, cmap="RdBu_r", vmin=-reach, vmax=reach, shading="gouraud", alpha=0.8)
    axes.contourf(x, z, np.minimum(-lower, upper), [0, np.inf], colors="white", alpha=0.6)
    axes.clabel(axes.contour(x, z, estimate, 6, colors="black", linewidths=0.6), fontsize=7)
    scatter(axes, marks[0], marks[1], "black", MOST_MARKS)
    axes.lines[-1].set(zorder=2, markersize=1.5)
