"""One chart of every ratio, with a row for each target."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.tables import Races, misses

MET, SHORT, LOSS = "#0072b2", "#e69f00", "#c1121f"
KEY = {
    "target": {"marker": "|", "color": "black", "markersize": 18},
    "met": {"marker": "o", "color": MET},
    "missed": {"marker": "o", "color": SHORT},
    "held out": {"marker": "o", "color": "grey", "markerfacecolor": "none"},
    "at least": {"marker": ">", "color": "grey"},
    "warned, failed or disagreed": {"marker": "x", "color": LOSS},
}


def draw(found: Races, path: Path) -> None:
    speeds = {target: field for target, field in found.items() if not target.cost}
    figure = Figure(figsize=(10, 0.42 * len(speeds) + 1.3), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="grey", linewidth=0.8)
    for row, (target, field) in enumerate(speeds.items()):
        axes.plot(target.each, row, **KEY["target"])
        for race, height in zip(field, np.linspace(row - 0.3, row + 0.3, len(field) + 2)[1:]):
            if race.loss or race.ratio or race.bound:
                kind = "at least" if race.bound else "missed" if misses(target, race) else "met"
                style = KEY["warned, failed or disagreed" if race.loss else kind]
                fill = "none" if race.workload.held_out else style["color"]
                axes.plot(race.ratio or race.bound or 1, height, markerfacecolor=fill, **style)
    axes.set(xscale="log", xlabel="Speed of bayesglm relative to the fastest peer", ylim=(len(speeds) - 0.4, -0.6))
    axes.set_yticks(range(len(speeds)), [target.title.replace("`", "") for target in speeds], fontsize=9)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    handles = [Line2D([], [], linestyle="", label=label, **style) for label, style in KEY.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(KEY), frameon=False, fontsize=9)
    figure.savefig(path, dpi=130)
