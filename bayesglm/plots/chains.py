"""How the sampler fared: ArviZ's trace, rank and energy plots."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesglm.errors import BayesGLMError
from bayesglm.plots.canvas import COLOURS, left_out, panels
from bayesglm.plots.facets import collection, most_panels, numbered, on_panels
from bayesglm.results.base import Result
from bayesglm.results.figures import sampler_statistic
from bayesglm.results.parameters import choose
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.trace import dataset, tree
from bayesglm.sampling.diagnostics import chain_statistics

FEWEST_DRAWS = 20
# ArviZ's test of the ranks takes the draws to be independent, and in release 0.8 its cost grows with their square.
RANKED_DRAWS = 250


def _sampled(result: Result, kind: str) -> BasePosterior:
    if not isinstance(result, BasePosterior) or result.diagnostics.method != "nuts":
        raise BayesGLMError(
            f"plot({kind!r}) shows Markov chains, which only sample() runs; "
            "for this result try 'forest', 'posterior' or 'predictive'"
        )
    if sampler_statistic(result, "diverging").shape[1] < FEWEST_DRAWS:
        raise BayesGLMError(f"plot({kind!r}) needs {FEWEST_DRAWS} draws in each chain or more; sample() for longer")
    return result


def _slowest(posterior: BasePosterior, terms: Any) -> tuple[Any, Any, str]:
    """The names and draws of the parameters to show, and a note. If there are too many, those that mix worst."""
    chosen, most = choose(posterior, terms), most_panels(terms)
    chains = len(sampler_statistic(posterior, "diverging"))
    note = left_out(most, len(chosen), "parameters", ", those with the fewest effective draws; terms= picks others")
    if note:
        sizes = chain_statistics(chosen.values.reshape(chains, -1, len(chosen)))[:2].min(0)
        chosen = chosen[np.sort(np.argsort(sizes)[:most])]
    return chosen.names, numbered(chosen.values, chains), note


def trace(result: Result, terms: Any = None) -> Figure:
    from arviz_plots import plot_trace

    posterior = _sampled(result, "trace")
    names, draws, note = _slowest(posterior, terms)
    diverging = sampler_statistic(posterior, "diverging")
    reading = "Each colour is a chain. The chains should overlap and show no drift."
    marks = "Black ticks mark divergences." if diverging.any() else ""
    figure, axes = panels(names, "Draws in the order they were made", reading, marks, note, height=1.6)
    visuals = {"title": False, "xlabel": False, "ticklabels": False, "trace": {"width": 0.5, "alpha": 0.7}}
    on_panels(plot_trace, draws, axes, {"sample_stats": dataset({"diverging": ((), diverging)}, {})}, visuals=visuals)
    return figure


def rank(result: Result, terms: Any = None) -> Figure:
    from arviz_plots import plot_rank

    names, draws, note = _slowest(_sampled(result, "rank"), terms)
    if draws.sizes["chain"] < 2:
        raise BayesGLMError("plot('rank') compares chains, and this run has one; use sample(chains=4)")
    draws = draws.thin(draw=-(-draws.sizes["draw"] // RANKED_DRAWS))
    reading = (
        "Each line is the distribution function of one chain's ranks among all draws, minus the uniform one. "
        f"Chains that agree stay near zero. Each is thinned to {draws.sizes['draw']} draws."
    )
    figure, axes = panels(names, "Ranks of each chain's draws", reading, note, height=1.6)
    visuals = {"title": False, "xlabel": False, "remove_axis": False, "ecdf_lines": {"width": 0.9}}
    on_panels(plot_rank, draws, axes, visuals=visuals, stats={"ecdf_pit": {"n_simulations": 200}})
    return figure


def energy(result: Result) -> Figure:
    from arviz_plots import plot_energy

    statistics = dataset({"energy": ((), sampler_statistic(_sampled(result, "energy"), "energy"))}, {})
    reading = "The two densities should be alike, and each chain's BFMI should lie above the dashed line at 0.3."
    figure, axes = panels(["", ""], "Energy of the sampler", reading, height=2.8)
    coords = {"column": ["bfmi", "energy"], "energy": ["marginal", "transition"]}
    layout = dataset({"Energy": (("column", "energy"), np.zeros((2, 2)))}, coords, sampled=False)
    facets = collection(layout, axes, "column", aes={"color": ["energy"]}, color=COLOURS[:2])
    plot_energy(tree({"sample_stats": statistics}), kind="kde", plot_collection=facets)
    axes[0].locator_params(axis="y", integer=True)
    return figure
