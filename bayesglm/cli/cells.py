"""Columns of text, read as numbers, flags or labels. A column's kind is settled from all its cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesglm.cli.header import fold
from bayesglm.cli.wanted import Wanted, copy_of
from bayesglm.data.columns import quoted
from bayesglm.errors import BayesGLMError, show, warn

MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".")
PADDED = r"^0\d+$"
GROUPED = r"^[-+]?(0|[1-9]\d{0,2}(\.\d{3})?)$"
MARKED = r"^[-+−]?[\d.,]*\d([.,'’ \x{a0}\x{202f}]\d+)*([eE][-+]?\d+)?$"  # a number under some convention
GROUPING = {" ": r"[ \x{a0}\x{202f}]", "'": "['’]", ".": r"\.", ",": ","}
TOTAL = re.compile(r"((grand )?totals?|sum|all)\W*")
PROBE = 200  # cells; a cast that fails is slow, so it is tried on a few first


@dataclass(frozen=True)
class Notation:
    """How a file is written, as far as the user has said."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.thousands == (self.decimal or "."):
            raise BayesGLMError(f"--thousands {self.thousands} needs another mark for --decimal")


def to_frame(columns: Mapping[str, Any], rows: int, last: Sequence[str], wanted: Wanted, notation: Notation) -> Any:
    """Arrow columns of text as a pandas frame, whose rows count from 1. `last` is the whole of the last row."""
    texts = {name: pc.utf8_trim_whitespace(cells) for name, cells in columns.items()}
    _refuse_second_header(texts)
    found = {copy_of(name): texts[name] for name in wanted.copied}
    for name, text in texts.items():
        if name not in wanted.copied or name in (*wanted.names, *wanted.optional):
            found[name] = _column(name, text, wanted.labels.get(name), notation)
    frame = numbered({name: cells.to_pandas() for name, cells in found.items()}, rows)
    if not wanted.aligned and _ends_with_totals(frame, last):
        warn(f"row {rows} holds the totals of the rows above it, so it was left out")
        return to_frame({name: cells[:-1] for name, cells in columns.items()}, rows - 1, (), wanted, notation)
    return frame


def numbered(columns: Mapping[str, pd.Series], rows: int) -> pd.DataFrame:
    return pd.DataFrame(columns, pd.RangeIndex(rows), copy=False).set_axis(pd.RangeIndex(1, rows + 1))


def _ends_with_totals(frame: pd.DataFrame, last: Sequence[str]) -> bool:
    if len(frame) < 3 or not any(TOTAL.fullmatch(fold(cell)) for cell in last):
        return False
    numbers = frame.select_dtypes("number").astype(float)
    above, total = numbers.iloc[:-1], numbers.iloc[-1]
    # A sum of one number proves nothing, and the cells may have been rounded after they were summed.
    return bool((((above.sum() - total).abs() < 1e-3 * total.abs()) & ((above.abs() > 0).sum() > 1)).any())


def typed_levels(texts: Sequence[str]) -> list[Any]:
    """Levels from the command line, as the same cells in a file would be read."""
    return _column("--levels", pa.chunked_array([texts], pa.string()), (), Notation(missing=())).to_pylist()


def _refuse_second_header(texts: Mapping[str, Any]) -> None:
    if len(texts) < 2:  # a lone column named y may well hold y and n
        return
    (name, first), *others = texts.items()
    repeats = pc.equal(pc.ascii_lower(first), name.lower())
    for row in repeats.to_numpy().nonzero()[0][:PROBE].tolist():
        if all(fold(text[row].as_py()) == fold(other) for other, text in others):
            raise BayesGLMError(f"row {row + 1} repeats the header; keep one table in the file, with one header")


def _column(name: str, text: Any, levels: Sequence[Any] | None, notation: Notation) -> Any:
    markers = MISSING if notation.missing is None else notation.missing
    if levels and any(isinstance(level, str) for level in levels):
        return _without(text, [marker for marker in markers if marker not in levels])
    cells = _without(text, markers)
    numbers = _numbers(cells, notation)
    if numbers is None:
        if _all(cells, r"(?i)^(true|false)$"):
            return pc.equal(pc.ascii_lower(cells), "true")
        if levels is None:
            _refuse_other_notation(name, cells, notation)
        return _labels(name, text, markers, notation)
    padded = pa.types.is_integer(numbers.type) and pc.any(pc.match_substring_regex(cells[: 50 * PROBE], PADDED)).as_py()
    if levels == ():
        # Labels stay text where numbers would lose their zeros or merge them, as with 1.1 and 1.10.
        spellings = pc.replace_substring_regex(pc.unique(cells), r"[.,]0+$", "")
        merged = pc.count_distinct(numbers.cast(pa.float64(), safe=False)) != pc.count_distinct(spellings)
        return cells if padded or merged else numbers
    if levels is None and padded:
        warn(f"column {show(name)} has leading zeros, but is read as numbers; for labels write C({quoted(name)})")
    if notation.sep == ";" and not notation.decimal and pa.types.is_floating(numbers.type) and _all(cells, GROUPED):
        warn(f"the points in column {show(name)} are read as decimal; if not, pass --decimal , --thousands .")
    return numbers


def _without(text: Any, markers: Sequence[str]) -> Any:
    absent = pc.is_in(text, pa.array(["", *markers], text.type))
    return pc.if_else(absent, pa.scalar(None, text.type), text) if pc.any(absent).as_py() else text


def _all(cells: Any, pattern: str) -> bool:
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (cells[:PROBE], cells))


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:PROBE].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _numbers(cells: Any, notation: Notation) -> Any:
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


def _refuse_other_notation(name: str, cells: Any, notation: Notation) -> None:
    if not _all(cells, MARKED):
        return
    ways = [
        f"--decimal {decimal!r}" + f" --thousands {thousands!r}" * bool(thousands)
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


def _labels(name: str, text: Any, markers: Sequence[str], notation: Notation) -> Any:
    """Among labels a marker such as NA may be a label itself, so the reading is said aloud."""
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
