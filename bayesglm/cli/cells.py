"""Columns of text, read as numbers, flags or labels. A column's kind is settled from all its cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesglm.cli.header import fold
from bayesglm.cli.totals import totals_among
from bayesglm.cli.wanted import Label, Wanted, copy_of
from bayesglm.data.columns import quoted
from bayesglm.errors import BayesGLMError, listing, show, warn

MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".")
PADDED = r"^0\d+$"
AMBIGUOUS = r"^[-+−]?(0|[1-9]\d{0,2}(\.\d{3})?)$"  # a number whether its point is decimal or groups thousands
NUMERAL = r"^[-+−]?[\d.,]*\d([.,'’ \x{a0}\x{202f}]\d+)*([eE][-+]?\d+)?$"  # a number under some convention
GROUPING = {" ": r"[ \x{a0}\x{202f}]", "'": "['’]", ".": r"\.", ",": ","}
PROBE = 200  # cells; a cast that fails is slow, so it is tried on a few first

Cells: TypeAlias = pa.ChunkedArray


@dataclass(frozen=True)
class Notation:
    """How a file is written, as far as the user has said."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    missing: Sequence[str] | None = None
    keep_totals: bool = False

    def __post_init__(self) -> None:
        if self.thousands == (self.decimal or "."):
            raise BayesGLMError(f"--thousands {self.thousands} needs another mark for --decimal")

    @property
    def markers(self) -> Sequence[str]:
        return MISSING if self.missing is None else self.missing


def to_frame(
    table: pa.Table, positions: Mapping[str, int], marks: list[pd.Series], wanted: Wanted, notation: Notation
) -> pd.DataFrame:
    """A table of text, whose columns are named by position, as a frame. `marks` are those of `totals.marks_in`."""
    texts = {name: pc.utf8_trim_whitespace(table[str(i)]) for name, i in positions.items()}
    _refuse_second_header(texts)
    used = [name for name in texts if name not in wanted.copied or name in (*wanted.names, *wanted.optional)]
    numbers = {name: _numbers(_without(texts[name], notation.markers), notation) for name in used}
    totals = np.zeros(len(table), bool)
    if not (wanted.aligned or notation.keep_totals):
        absent = [*notation.markers, *(cell.strip() for alike in marks for cell in alike.unique())]
        unlabelled = (name for name in used if name not in wanted.labels)
        figures = {name: numbers[name] or _numbers(_without(texts[name], absent), notation) for name in unlabelled}
        if columns := {name: np.asarray(cells, float) for name, cells in figures.items() if cells}:
            totals = totals_among(pd.DataFrame(columns, copy=False), marks)
    if totals.any():
        warn(f"left out the totals or averages in row {listing(np.flatnonzero(totals) + 1)}; see --keep-totals")
        texts = {name: pc.if_else(totals, "", text) for name, text in texts.items()}
        numbers = {name: _numbers(_without(texts[name], notation.markers), notation) for name in used}
    found = {copy_of(name): texts[name] for name in wanted.copied}
    found |= {name: _column(name, texts[name], numbers[name], wanted.labels.get(name), notation) for name in used}
    kept = {name: (cells.filter(~totals) if totals.any() else cells).to_pandas() for name, cells in found.items()}
    return pd.DataFrame(kept, pd.RangeIndex((~totals).sum()), copy=False).set_axis(np.flatnonzero(~totals) + 1)


def typed_levels(texts: Sequence[str]) -> list[Label]:
    """Levels from the command line, as the same cells in a file would be read."""
    text, notation = pa.chunked_array([texts], pa.string()), Notation(missing=())
    return _column("--levels", text, _numbers(text, notation), (), notation).to_pylist()


def _refuse_second_header(texts: Mapping[str, Cells]) -> None:
    if len(texts) < 2:  # a lone column named y may well hold y and n
        return
    (name, first), *others = texts.items()
    repeats = pc.equal(pc.ascii_lower(first), name.lower())
    for row in repeats.to_numpy().nonzero()[0][:PROBE].tolist():
        if all(fold(text[row].as_py()) == fold(other) for other, text in others):
            raise BayesGLMError(f"row {row + 1} repeats the header; keep one table in the file, with one header")


def _column(name: str, text: Cells, numbers: Cells | None, levels: Sequence[Label] | None, notation: Notation) -> Cells:
    """`levels` is None unless the column is known to hold labels, and empty if it is not known which."""
    if levels and any(isinstance(level, str) for level in levels):
        return _without(text, [marker for marker in notation.markers if marker not in levels])
    cells = _without(text, notation.markers)
    if numbers is None:
        if _all(cells, r"(?i)^(true|false)$"):
            return pc.equal(pc.ascii_lower(cells), "true")
        if levels is None:
            _refuse_other_notation(name, cells, notation)
        return _labels(name, text, notation)
    padded = pa.types.is_integer(numbers.type) and pc.any(pc.match_substring_regex(cells[: 50 * PROBE], PADDED)).as_py()
    if levels == ():
        # Labels stay text where numbers would lose their zeros or merge them, as with 1.1 and 1.10.
        spellings = pc.replace_substring_regex(pc.unique(cells), r"[.,]0+$", "")
        merged = pc.count_distinct(numbers.cast(pa.float64(), safe=False)) != pc.count_distinct(spellings)
        return cells if padded or merged else numbers
    if levels is None and padded:
        warn(f"column {show(name)} has leading zeros, but is read as numbers; for labels write C({quoted(name)})")
    # Semicolons are the separator where commas are decimal, and there points group thousands.
    undeclared = notation.sep == ";" and not (notation.decimal or notation.thousands)
    if undeclared and _all(cells, AMBIGUOUS) and (row := pc.index(pc.match_substring(cells, "."), True).as_py()) >= 0:
        raise BayesGLMError(
            f"the points in column {show(name)} may be decimal or group thousands: row {row + 1} is "
            f"{show(cells[row].as_py())}; pass --decimal '.' or --decimal ',' --thousands '.'"
        )
    return numbers


def _without(text: Cells, markers: Sequence[str]) -> Cells:
    absent = pc.is_in(text, pa.array(["", *markers], text.type))
    return pc.if_else(absent, pa.scalar(None, text.type), text) if pc.any(absent).as_py() else text


def _all(cells: Cells, pattern: str) -> bool:
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (cells[:PROBE], cells))


def _cast(cells: Cells, kind: pa.DataType) -> Cells | None:
    try:
        cells[:PROBE].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _numbers(cells: Cells, notation: Notation) -> Cells | None:
    """The column as numbers, or None if any cell is not one."""
    decimal = notation.decimal or "."
    if notation.thousands:
        mark = GROUPING[notation.thousands]
        grouped = pc.match_substring_regex(cells, rf"^[-+−]?[1-9]\d{{0,2}}({mark}\d{{3}})+({re.escape(decimal)}\d*)?$")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal != ".":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, decimal, ".")
    if (numbers := _cast(cells, pa.float64())) is None:
        cells = pc.replace_substring(cells, "−", "-")
        if (numbers := _cast(cells, pa.float64())) is None:
            return None
    whole = _cast(cells, pa.int64())
    return numbers if whole is None else whole


def _refuse_other_notation(name: str, cells: Cells, notation: Notation) -> None:
    if not _all(cells, NUMERAL):
        return
    ways = [
        f"--decimal {decimal!r} --thousands {thousands!r}" if thousands else f"--decimal {decimal!r}"
        for decimal in ".,"
        for thousands in (None, *GROUPING)
        if thousands != decimal and _numbers(cells, Notation(decimal=decimal, thousands=thousands)) is not None
        if not thousands or _numbers(cells, Notation(decimal=decimal)) is None
    ]
    if ways:
        odd = pc.match_substring_regex(cells, rf"[^-+−\deE{notation.decimal or '.'}]")
        row = max(pc.index(odd, True).as_py(), 0)
        raise BayesGLMError(
            f"column {show(name)} has numbers with another decimal or thousands mark: row {row + 1} is "
            f"{show(cells[row].as_py())}; pass {' or '.join(ways)}, or write C({quoted(name)}) if these are labels"
        )


def _labels(name: str, text: Cells, notation: Notation) -> Cells:
    """Among labels a marker such as NA may be a label itself, so the reading is said aloud."""
    markers = notation.markers
    if notation.missing is None:
        distinct = set(pc.unique(text).to_pylist()) - {""}
        others = distinct - set(markers)
        for marker in sorted(distinct - others):
            if marker == "NA" and others and all(re.fullmatch("[A-Z]{2,5}", label) for label in others):
                markers = [other for other in markers if other != marker]
                warn(f"'NA' in column {show(name)} is read as a code like the others; if it is none, pass --missing NA")
            else:
                warn(f"{show(marker)} in column {show(name)} is read as missing; if it is a label, pass --missing ''")
    return _without(text, markers)
