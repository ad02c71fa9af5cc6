"""CSV and its kin: the header is found here, and Arrow reads the rows below it."""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesglm.cli.cells import Notation, to_frame
from bayesglm.cli.header import TITLE_ROWS, find_header, locate
from bayesglm.cli.totals import MARK, marks_in
from bayesglm.cli.wanted import Wanted
from bayesglm.errors import BayesGLMError, show, warn

BLOCK = 1 << 24  # bytes that Arrow takes at a time, and so the longest row


def read_delimited(data: bytes, wanted: Wanted, notation: Notation) -> pd.DataFrame:
    """A clean file's bytes are never copied, since that would cost as much as parsing them."""
    data = _as_utf8(data, notation.encoding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.endswith(b"\n"):
        data += b"\n"
    csv.field_size_limit(BLOCK)
    # A header of one name shows no separator, and then the first is taken, which must not be the decimal mark.
    separators = notation.sep or (";\t,|" if "," in (notation.decimal, notation.thousands) else ",;\t|")
    advice = "; if another character separates its cells, pass --sep"
    (sep, end), header = find_header(_first_rows(data, separators), wanted, advice)
    positions, width = locate(header, wanted), len(header)
    tidy, start = _tidy(data, end, sep, width, wanted.aligned)
    rows = pa.py_buffer(tidy)[start:]
    # One search of the bytes tells whether the other columns must be read too, for the marks of totals.
    marked = pc.match_substring_regex(pa.scalar(memoryview(rows), pa.large_binary()), MARK).as_py()
    try:
        table = _parse(rows, sep, width, range(width) if marked else positions.values() or [0])
    except pa.ArrowInvalid as error:
        _check_rows(data, end, sep, width)
        raise BayesGLMError(f"cannot read the data: {error}") from None
    # Arrow lets a quote that is never closed swallow the rows after it.
    if b'"' in tidy and len(table) != tidy.count(b"\n", start):
        _check_rows(data, end, sep, width)
    return to_frame(table, positions, marks_in(table.columns) if marked else [], wanted, replace(notation, sep=sep))


def _parse(rows: pa.Buffer, sep: str, width: int, positions: Iterable[int]) -> pa.Table:
    """The cells at these positions, as text."""
    schema = pa.schema([(str(i), pa.string()) for i in positions])
    if not rows.size:
        return schema.empty_table()
    return pyarrow.csv.read_csv(
        pa.BufferReader(rows),
        pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), block_size=BLOCK),
        pyarrow.csv.ParseOptions(delimiter=sep, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(include_columns=schema.names, column_types=schema, check_utf8=False),
    )


def _as_utf8(data: bytes, encoding: str) -> bytes:
    advice = "pass --encoding, such as cp1252 for Excel's CSV or utf-16 for its Unicode text"
    try:
        if not (encoding == "utf-8" and data.isascii()):
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise BayesGLMError(f"unknown encoding {show(encoding)}; {advice}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise BayesGLMError(f"line {line} of the data is not {encoding} text; {advice}") from None
    if b"\0" in data:
        raise BayesGLMError(f"the data holds NUL bytes, so it is not {encoding} text; {advice}")
    return data


def _records(data: bytes, start: int, sep: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row from an offset on, with the offset of its end."""
    stream = io.BytesIO(data)
    stream.seek(start)
    for cells in csv.reader(map(bytes.decode, stream), delimiter=sep, skipinitialspace=sep != " ", strict=strict):
        yield stream.tell(), cells


def _first_rows(data: bytes, separators: str) -> Iterator[tuple[tuple[str, int], list[str]]]:
    # Each line is tried as a start, so that a stray quote in a title hides nothing.
    start = 0
    for line in itertools.islice(io.BytesIO(data), TITLE_ROWS):
        for sep in separators:
            with contextlib.suppress(csv.Error):
                end, cells = next(_records(data, start, sep))
                yield (sep, end), cells
        start += len(line)


def _tidy(data: bytes, start: int, sep: str, width: int, aligned: bool) -> tuple[bytes, int]:
    """The rows and their offset, without blank ones or the spaces before a quote, which Arrow would keep."""
    mark, spaces = re.escape(sep).encode(), b" \t".replace(sep.encode(), b"")
    pattern = rb"\n[%b%b]*(?=\n)" % (spaces, b"" if aligned else mark)
    if aligned and width == 1:  # an empty line is then an empty cell, unless it ends the file
        pattern = rb"\n[%b\n]*(?=\n\Z)" % spaces
    if not any(re.compile(untidy).search(data, start - 1) for untidy in (pattern, rb'"(?<=[%b]")' % spaces)):
        return data, start
    if b'"' not in data:
        return re.sub(pattern, b"", data[start - 1 :]), 1
    # A quoted cell is matched whole, so that nothing inside it changes.
    return re.sub(rb'%b|([%b\n])[%b]*("[^"]*(?:""[^"]*)*")' % (pattern, mark, spaces), rb"\1\2", data[start - 1 :]), 1


def _check_rows(data: bytes, start: int, sep: str, width: int) -> None:
    """Name the line at fault. This walk is slow, so it is only for a file that Arrow's reading puts in doubt."""

    def line() -> int:
        return data.count(b"\n", 0, start) + 1

    try:
        for end, cells in _records(data, start, sep, strict=True):
            if len(cells) != width and any(map(str.strip, cells)):
                text = show(data[start:end].decode().strip())
                advice = "complete the row or remove it"
                if len(cells) > width and not any(cells[width:]):
                    advice = f"if the rows end in {show(sep)}, end the header with it too"
                elif len(cells) > width:
                    advice = f"quote the cells that hold {show(sep)}, or pass the right --sep and --decimal"
                    if len(cells) == width + 1:
                        advice = (
                            f"if the rows start with row names from R, write them with col.names=NA; or else {advice}"
                        )
                raise BayesGLMError(
                    f"line {line()} has {len(cells)} cells, but the header has {width}: {text}; {advice}"
                )
            if width > 1 and any(cell.partition("\n")[2].count(sep) >= width - 1 for cell in cells if "\n" in cell):
                warn(f"a quoted cell on line {line()} runs over lines that look like rows; check its quotes")
            start = end
    except csv.Error:
        raise BayesGLMError(f"a quote on line {line()} is not closed where its cell ends; close or remove it") from None
