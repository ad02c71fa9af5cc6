"""Figures that pyplot does not know of, and text that matplotlib does not interpret."""

import io
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter
from numpy.typing import ArrayLike, NDArray

from bayesglm.errors import silenced

WIDTH = 7.5  # inches
INK, GREY, DOTS, PALE = "#1f5fa8", "#59636e", "#8c959f", "#c9d1d9"
COLOURS = (INK, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#333333")
WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


class Sheet(Figure):
    """A figure outside pyplot's list, so that it needs no closing and a notebook shows it only as a cell's value."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def draw(self, renderer: Any) -> None:
        with silenced(UserWarning):  # of each character that no installed font has, whenever text is measured
            super().draw(renderer)

    def get_tightbbox(self, *args: Any, **options: Any) -> Any:
        with silenced(UserWarning):
            return super().get_tightbbox(*args, **options)

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window, as `pyplot.show` does."""
        from matplotlib import pyplot

        pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()


class WholeTicks(Formatter):
    """Each tick's whole value. matplotlib's shared factor would run into the label of a small panel."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = self.axis.get_view_interval()  # type: ignore[union-attr]
        return self.fix_minus(f"{x:.12g}") if abs(x) > 1e-9 * abs(high - low) else "0"


@cache
def _wide_fonts() -> list[str]:
    return [name for name in WIDE_FONTS if name in get_font_names()]


def plain(size: float = 10) -> dict[str, Any]:
    """The properties of text that holds the user's names."""
    family = [*matplotlib.rcParams["font.family"], *_wide_fonts()]
    return {"parse_math": False, "usetex": False, "fontfamily": family, "fontsize": size}


def short(name: Any, most: int = 44) -> str:
    """A name on one line. A long one loses its middle, since levels differ at the end."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def sheet(height: float, title: str, *notes: str) -> Sheet:
    """An empty figure, with `height` inches between its title and its notes."""
    lines = textwrap.wrap(" ".join(filter(None, notes)), 112, break_on_hyphens=False)
    figure = Sheet((WIDTH, height + 0.5 + 0.16 * len(lines)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.07)  # type: ignore[union-attr, call-arg]
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", **plain(11))
    if lines:
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", color=GREY, **plain(8.5))
    return figure


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8.5)
    axes.xaxis.set_major_formatter(WholeTicks())
    axes.yaxis.set_major_formatter(WholeTicks())
    return axes


def panels(names: Sequence[Any], title: str, *notes: str, height: float = 2.4) -> tuple[Sheet, list[Axes]]:
    """A figure with a titled panel for each name."""
    columns = 1 if len(names) == 1 else 2 if len(names) in (2, 4) else 3
    rows = -(-len(names) // columns)
    figure = sheet(rows * height if len(names) > 1 else 1.6 * height, title, *notes)
    grid = figure.add_gridspec(rows, columns)
    made = [tidy(figure.add_subplot(grid[i])) for i in range(len(names))]
    for axes, name in zip(made, names):
        axes.locator_params(axis="x", nbins=10 // columns + 1, steps=[1, 2, 5, 10])
        axes.set_title("\n".join(textwrap.wrap(short(name, 150 // columns), 84 // columns)), **plain(9.5))
    return figure, made


def label(axes: Axes, x: Any = "", y: Any = "", shared: bool = True) -> None:
    """The axes' names. In a row of panels that share `y`, only the first shows it."""
    place: Any = axes.get_subplotspec()
    axes.set_xlabel(short(x, 78 // place.get_gridspec().ncols), **plain(9.5))
    axes.set_ylabel(short(y, 40) if place.is_first_col() or not shared else "", **plain(9.5))


def name_ticks(axes: Axes, names: Sequence[Any], room: float = WIDTH) -> None:
    """Label 0, 1, ... along x, upright if the names do not fit side by side in `room` inches."""
    shown = [short(name, 22) for name in names]
    fits = (max(map(len, shown)) + 2) * len(shown) < 11 * room
    axes.set_xticks(range(len(shown)), shown, rotation=0 if fits else 90, **plain(8.5))
    axes.set_xlim(-0.6, len(shown) - 0.4)


def legend(owner: Figure | Axes, handles: Sequence[Any], names: Sequence[Any], title: str = "") -> None:
    place: Any = "outside right center" if isinstance(owner, Figure) else "upper left"
    key = owner.legend(handles, [short(name, 24) for name in names], loc=place, frameon=False, handlelength=1.2)
    key.set_title(short(title, 24))
    for text in (*key.get_texts(), key.get_title()):
        text.set(**plain(9))


def scatter(axes: Axes, x: NDArray, y: NDArray, colour: str, crowd: int) -> None:
    """Dots, smaller and paler if the panel holds a `crowd`. A line's markers draw far faster than `Axes.scatter`."""
    size, alpha = (4.5, 0.7) if crowd < 300 else (3, 0.4) if crowd < 10_000 else (2, 0.35)
    axes.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=alpha, rasterized=True, zorder=0.5)


def band(axes: Axes, x: ArrayLike, estimate: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str) -> None:
    """A curve in its interval. A veil of white and firm edges keep it clear of any dots beneath."""
    axes.fill_between(x, lower, upper, color="white", alpha=0.7, linewidth=0, zorder=0.8)
    axes.fill_between(x, lower, upper, facecolor=(colour, 0.22), edgecolor=(colour, 0.7), linewidth=0.6)
    axes.plot(x, estimate, color=colour, linewidth=1.8)


def is_skewed(largest: float, typical: float) -> bool:
    """Whether positive values need a logarithmic axis."""
    return bool(largest > 30 * typical > 0)


def left_out(shown: int, total: int, what: str, advice: str = "") -> str:
    return f"Showing {shown:,} of {total:,} {what}{advice}." if shown < total else ""


def name_colours(figure: Figure, names: Sequence[object], title: str) -> None:
    """A legend for curves that take the `COLOURS` in order."""
    legend(figure, [Line2D([], [], color=colour, linewidth=2) for colour in COLOURS[: len(names)]], names, title)
