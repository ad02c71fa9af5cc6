"""A sheet of an Excel or OpenDocument workbook."""

import functools
import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from bayesglm.cli.cells import Notation, to_frame
from bayesglm.cli.header import TITLE_ROWS, find_header, locate
from bayesglm.cli.totals import marks_in
from bayesglm.cli.wanted import Wanted
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn


def read_workbook(path: Path, wanted: Wanted, notation: Notation) -> pd.DataFrame:
    def text(cell: object) -> str:
        # A workbook's numbers are all floats. Their repr reads back exactly.
        return repr(cell).removesuffix(".0").replace(".", notation.decimal or ".") if type(cell) is float else str(cell)

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        names = _sheets(book, notation.sheet)
        sheet = functools.cache(lambda name: [list(map(text, row)) for row in _rows(book, name, path)])
        top = (((name, i), row) for name in names for i, row in enumerate(sheet(name)[:TITLE_ROWS]))
        (name, place), header = find_header(top, wanted, f"; the sheets searched are {listing(names)}")
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BayesGLMError(f"cannot read {path} as a workbook: {error}") from None
    if later := names[names.index(name) + 1 :]:
        warn(f"reading the sheet {show(name)}; for {listing(later)}, pass --sheet")
    rows = [row for row in sheet(name)[place + 1 :] if wanted.aligned or any(map(str.strip, row))]
    table = pa.table({str(i): pa.array([row[i] for row in rows], pa.string()) for i in range(len(header))})
    return to_frame(table, locate(header, wanted), marks_in(table.columns), wanted, notation)


def _sheets(book: CalamineWorkbook, asked: str | None) -> list[str]:
    """The sheets to search. Numbers count the tabs that a reader sees, and a hidden sheet is read only by name."""
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    known = {str(number): name for number, name in enumerate(visible, 1)} | {name: name for name in book.sheet_names}
    if asked is not None and asked not in known:
        raise BayesGLMError(f"the workbook has no sheet {show(asked)}; {suggestion(asked, book.sheet_names)}")
    return visible if asked is None else [known[asked]]


def _rows(book: CalamineWorkbook, name: str, path: Path) -> Iterator[Sequence[object]]:
    """Calamine fails on a whole row for one impossible date, so such a row is read without its formats."""
    sheet = book.get_sheet_by_name(name)
    rows, unformatted = sheet.iter_rows(), None
    for i in range(sheet.end[0] + 1 if sheet.end else 0):
        try:
            row = next(rows)
        except (KeyboardInterrupt, MemoryError):
            raise
        except BaseException:  # a Rust panic has no class that can be imported
            unformatted = unformatted or list(_without_formats(path).get_sheet_by_name(name).iter_rows())
            row = unformatted[i]
        yield row


def _without_formats(path: Path) -> CalamineWorkbook:
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for name in set(source.namelist()) - {"xl/styles.xml", "xl/styles.bin"}:
            copy.writestr(name, source.read(name))
    return CalamineWorkbook.from_filelike(io.BytesIO(buffer.getvalue()))
