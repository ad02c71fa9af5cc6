"""One chart of every ratio. On a logarithmic axis, a loss by a factor is as long as a win by that factor."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.tables import Race, Races, number, status

MET, SHORT, LOSS = "#0072b2", "#e69f00", "#c1121f"


def draw(tables: Sequence[Races], path: Path) -> None:
    heights = [len(table.rows) + 1 for table in tables]
    figure = Figure(figsize=(10, 0.2 * sum(heights) + 0.35 * len(tables) + 1), layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    marks = [mark for table in tables for race in table.rows for mark in (race.ratio, race.target) if mark]
    for panel, table in zip(panels, tables):
        for position, race in enumerate(table.rows):
            draw_race(panel, position, race)
        panel.set(xscale="log", xlim=(min(0.25, min(marks) / 3), 4 * max(1, *marks)), ylim=(len(table.rows), -1))
        panel.set_yticks(range(len(table.rows)), [race.name for race in table.rows], fontsize=8)
        panel.set_title(table.title.replace("`", ""), loc="left", fontsize=9, fontweight="bold")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Speed of bayesglm relative to the fastest peer")
    legend = {"target met": MET, "faster, but short of the target": SHORT, "slower, or answers differ": LOSS}
    handles = [Patch(color=colour, label=label) for label, colour in legend.items()]
    handles.append(Line2D([], [], color="black", marker="|", linestyle="", label="target"))
    figure.legend(handles=handles, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(path, dpi=130)


def draw_race(panel: Axes, position: int, race: Race) -> None:
    ratio = race.ratio or 1
    colour = LOSS if ratio < 1 or not race.sound else MET if race.verdict == "met" else SHORT
    if race.ratio:
        panel.barh(position, ratio - 1, left=1, color=colour)
        panel.plot(race.target, position, "k|")
        label = f"{number(ratio)}×" + ", answers differ" * (not race.sound)
    else:
        label = "no peer" if race.sound else status(race.ours)
    ink = LOSS if colour == LOSS else "black"
    place = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
    panel.annotate(label, (max(ratio, 1), position), color=ink, fontsize=8, **place)
