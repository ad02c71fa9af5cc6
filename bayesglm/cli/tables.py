"""Reading the table that the user names."""

import errno
import gzip
import importlib.util
import io
import os
import sys
import zlib
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesglm.cli.cells import Notation, to_frame
from bayesglm.cli.delimited import read_delimited
from bayesglm.cli.header import TITLE_ROWS, Wanted, copy_of, find_header, locate
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(options: Namespace, wanted: Wanted) -> Any:
    """A pandas frame whose rows count from 1 or, for a folder, a Dask frame."""
    notation = Notation(**{field.name: getattr(options, field.name) for field in fields(Notation)})
    path = Path(os.path.expanduser(options.data))
    suffix = path.suffix.lower()
    if notation.sheet is not None and suffix not in WORKBOOKS:
        raise BayesGLMError(f"--sheet is for a workbook, whose name ends in {listing(WORKBOOKS)}")
    if options.data == "-":
        return read_delimited(sys.stdin.buffer.read(), wanted, notation)
    if not options.data or not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), show(options.data))
    if path.is_dir():
        return _folder(path, wanted)
    if suffix in (".parquet", ".pq"):
        return _parquet(path, wanted)
    if suffix in WORKBOOKS:
        return _workbook(path, wanted, notation)
    try:
        data = gzip.decompress(path.read_bytes()) if suffix == ".gz" else path.read_bytes()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BayesGLMError(f"cannot read {path} as gzip: {error}") from None
    return read_delimited(data, wanted, notation)


def _chosen(header: list[str], wanted: Wanted) -> dict[str, str]:
    """From each name in the frame to come, to the file's name for it."""
    names = {name: header[i] for name, i in locate(header, wanted).items()}
    return names | {copy_of(name): names[name] for name in wanted.copied}


def _parquet(path: Path, wanted: Wanted) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        with pa.OSFile(str(path)) as source:
            file = pyarrow.parquet.ParquetFile(source)
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            names = _chosen(
                [name for name in file.schema_arrow.names if name in wanted.required or name not in index], wanted
            )
            table = file.read(list(dict.fromkeys(names.values())))
    except (pa.ArrowException, OSError) as error:
        raise BayesGLMError(f"cannot read {path} as Parquet: {error}") from None
    # A copied identifier with gaps would otherwise become floats, and lose digits.
    columns = {name: table[own].to_pandas() for name, own in names.items()}
    columns |= {copy_of(name): table[names[name]].to_pandas(types_mapper=pd.ArrowDtype) for name in wanted.copied}
    return pd.DataFrame(columns, range(len(table))).set_axis(pd.RangeIndex(1, len(table) + 1))


def _folder(path: Path, wanted: Wanted) -> Any:
    if importlib.util.find_spec("dask") is None:
        raise BayesGLMError(
            "a folder of Parquet files is read with Dask; install it with: pip install 'bayesglm[dask]'"
        )
    import dask.dataframe

    try:
        frame = dask.dataframe.read_parquet(path.resolve())
        header = list(frame.columns)
    except (ValueError, OSError) as error:
        raise BayesGLMError(f"cannot read {path} as a folder of Parquet files: {error}") from None
    if not header:
        raise BayesGLMError(f"the folder {path} holds no Parquet file")
    names = _chosen(header, wanted)
    return frame.assign(**{name: frame[own] for name, own in names.items() if name != own})[list(names)]


def _workbook(path: Path, wanted: Wanted, notation: Notation) -> pd.DataFrame:
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        sheet = _sheet(book.sheet_names, notation.sheet)
        cells = book.get_sheet_by_name(sheet).to_python()
    except python_calamine.CalamineError as error:
        raise BayesGLMError(f"cannot read {path} as a workbook: {error}") from None

    def text(cell: Any) -> str:
        # A workbook's numbers are all floats. Their repr reads back exactly.
        return repr(cell).removesuffix(".0").replace(".", notation.decimal or ".") if type(cell) is float else str(cell)

    top = enumerate([text(cell) for cell in row] for row in cells[:TITLE_ROWS])
    place, header = find_header(top, wanted, f" on the sheet {show(sheet)}")
    rows = [row for row in cells[place + 1 :] if wanted.aligned or any(str(cell).strip() for cell in row)]
    columns = {
        name: pa.chunked_array([[text(row[i]) for row in rows]], pa.string())
        for name, i in locate(header, wanted).items()
    }
    return to_frame(columns, len(rows), wanted, notation)


def _sheet(names: list[str], asked: str | None) -> str:
    if asked is None:
        if len(names) > 1:
            warn(f"reading the sheet {show(names[0])}; for {listing(names[1:])}, pass --sheet")
        return names[0]
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if asked not in known:
        raise BayesGLMError(f"the workbook has no sheet {show(asked)}; {suggestion(asked, names)}")
    return known[asked]
