"""ArviZ draws on axes made here. Left to itself it would open a pyplot figure, and interpret the user's names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bayesglm.plots.canvas import COLOURS
from bayesglm.results.trace import dataset, tree

MOST_PANELS = 21
MOST_CHOSEN_PANELS = 60


def most_panels(terms: Any) -> int:
    return MOST_PANELS if terms is None else MOST_CHOSEN_PANELS


def numbered(values: NDArray, chains: int = 1) -> Any:
    """Draws (points, parameters) as a dataset whose parameters have numbers for names."""
    draws = values.reshape(chains, -1, values.shape[1])
    return dataset({"value": (("parameter",), draws)}, {"parameter": np.arange(values.shape[1])})


def collection(data: Any, axes: Sequence[Axes], dim: str, **aesthetics: Any) -> Any:
    """A PlotCollection with one of `axes` for each coordinate of `dim`."""
    import xarray
    from arviz_plots import PlotCollection

    plots = {"figure": np.array(axes[0].figure, object), "plot": (dim, np.array(axes, object))}
    return PlotCollection(
        data, xarray.DataTree(xarray.Dataset(plots, {dim: data[dim]})), None, backend="matplotlib", **aesthetics
    )


def on_panels(plot: Any, draws: Any, axes: Sequence[Axes], groups: Any = None, **options: Any) -> None:
    """Run an ArviZ plot with a panel for each parameter and a colour for each chain."""
    aes = {"color": ["chain"], "overlay": ["chain"]}
    facets = collection(draws, axes, "parameter", aes=aes, color=list(COLOURS))
    plot(tree({"posterior": draws, **(groups or {})}), plot_collection=facets, **options)
