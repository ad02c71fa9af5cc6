"""CSV and its kin: the header is found here, and Arrow reads the rows below it."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesglm.cli.cells import Notation, to_frame
from bayesglm.cli.header import TITLE_ROWS, find_header, locate
from bayesglm.cli.wanted import Wanted
from bayesglm.errors import BayesGLMError, show, warn

BLOCK = 1 << 24  # bytes that Arrow takes at a time, and so the longest row


def read_delimited(data: bytes, wanted: Wanted, notation: Notation) -> pd.DataFrame:
    data = _as_utf8(data, notation.encoding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    csv.field_size_limit(BLOCK)
    # A header of one name shows no separator, and then the first is taken, which must not be the decimal mark.
    separators = notation.sep or (";\t,|" if "," in (notation.decimal, notation.thousands) else ",;\t|")
    advice = "; if another character separates its cells, pass --sep"
    (sep, end), header = find_header(_first_rows(data, separators), wanted, advice)
    positions = locate(header, wanted)
    body = _tidy(data[end - 1 :], sep, len(header), wanted.aligned) if data[end - 1 : end] == b"\n" else b""
    names = [str(i) for i in range(len(header))]
    chosen = [names[i] for i in positions.values()] or names[:1]
    if not body:
        table = pa.table({name: pa.array([], pa.string()) for name in chosen})
    else:
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body),
                pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK),
                pyarrow.csv.ParseOptions(delimiter=sep, newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(include_columns=chosen, column_types=dict.fromkeys(chosen, pa.string())),
            )
        except pa.ArrowInvalid as error:
            _check_rows(data, end, sep, len(header))
            raise BayesGLMError(f"cannot read the data: {error}") from None
        # Arrow lets a quote that is never closed swallow the rows after it.
        if b'"' in body and len(table) != body.count(b"\n"):
            _check_rows(data, end, sep, len(header))
    _, last = next(_records(body, body.rfind(b"\n", 0, -1) + 1, sep), (0, []))
    return to_frame(dict(zip(positions, table.columns)), len(table), last, wanted, replace(notation, sep=sep))


def _as_utf8(data: bytes, encoding: str) -> bytes:
    advice = "pass --encoding, such as cp1252 for Excel's CSV or utf-16 for its Unicode text"
    try:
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
    head = data[: BLOCK // 4]
    start = 0
    for line in itertools.islice(io.BytesIO(head), TITLE_ROWS):
        for sep in separators:
            end, cells = next(_records(head, start, sep))
            yield (sep, end), cells
        start += len(line)


def _tidy(body: bytes, sep: str, width: int, aligned: bool) -> bytes:
    """The rows after a first line end, without blank ones or the spaces before a quote, which Arrow would keep."""
    mark = re.escape(sep).encode()
    spaces = b" \t".replace(sep.encode(), b"")
    body = body.rstrip(spaces + b"\n") + b"\n"
    blank = rb"(?!)" if aligned and width == 1 else rb"\n[%b%b]*(?=\n)" % (spaces, b"" if aligned else mark)
    if b'"' not in body:
        return re.sub(blank, b"", body)[1:]
    if re.search(blank, body) or any(bytes([space]) + b'"' in body for space in spaces):
        # A quoted cell is matched whole, so that nothing inside it changes.
        body = re.sub(rb'%b|([%b\n])[%b]*("[^"]*(?:""[^"]*)*")' % (blank, mark, spaces), rb"\1\2", body)
    return body[1:]


def _check_rows(data: bytes, start: int, sep: str, width: int) -> None:
    """Name the line at fault. This walk is slow, so it is only for a file that Arrow's reading puts in doubt."""

    def line() -> int:
        return data.count(b"\n", 0, start) + 1

    try:
        for end, cells in _records(data, start, sep, strict=True):
            if len(cells) != width and any(map(str.strip, cells)):
                text = show(data[start:end].decode().strip())
                advice = "complete the row or remove it"
                if len(cells) > width:
                    advice = f"quote the cells that hold {show(sep)}, or pass the right --sep and --decimal"
                raise BayesGLMError(
                    f"line {line()} has {len(cells)} cells, but the header has {width}: {text}; {advice}"
                )
            if width > 1 and any(cell.partition("\n")[2].count(sep) >= width - 1 for cell in cells if "\n" in cell):
                warn(f"a quoted cell on line {line()} runs over lines that look like rows; check its quotes")
            start = end
    except csv.Error:
        raise BayesGLMError(f"a quote on line {line()} is not closed where its cell ends; close or remove it") from None
