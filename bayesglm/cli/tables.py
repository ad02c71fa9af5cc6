"""Reading the table that the user names."""

import errno
import functools
import glob
import gzip
import importlib.util
import io
import os
import sys
import zlib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesglm.cli.cells import Notation, numbered, to_frame
from bayesglm.cli.delimited import read_delimited
from bayesglm.cli.header import TITLE_ROWS, find_header, locate
from bayesglm.cli.wanted import Wanted, copy_of
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn

PARQUET = (".parquet", ".parq", ".pq")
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
    if suffix in PARQUET:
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


@contextmanager
def _reading_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise BayesGLMError(f"cannot read {path} as Parquet: {error}") from None


def _parquet(path: Path, wanted: Wanted) -> pd.DataFrame:
    import pyarrow.parquet

    with _reading_parquet(path), pa.OSFile(str(path)) as source:
        file = pyarrow.parquet.ParquetFile(source)
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        header = [name for name in file.schema_arrow.names if name in wanted.required or name not in index]
        names = _chosen(header, wanted)
        table = file.read(list(dict.fromkeys(names.values())))
    # A copied identifier with gaps would otherwise become floats, and lose digits.
    columns = {name: table[own].to_pandas() for name, own in names.items()}
    columns |= {copy_of(name): table[names[name]].to_pandas(types_mapper=pd.ArrowDtype) for name in wanted.copied}
    return numbered(columns, len(table))


def _folder(path: Path, wanted: Wanted) -> Any:
    if importlib.util.find_spec("dask") is None:
        raise BayesGLMError(
            "a folder of Parquet files is read with Dask; install it with: pip install 'bayesglm[dask]'"
        )
    import dask.dataframe
    import dask.utils
    import pyarrow.parquet

    # Writers keep their own notes and unfinished files under names that start with "." or "_".
    shown = (file for file in path.rglob("*") if not any(part[0] in "._" for part in file.relative_to(path).parts))
    files = [file for file in shown if file.suffix in PARQUET and file.is_file()]
    files.sort(key=lambda file: dask.utils.natural_sort_key(str(file)))
    if not files:
        raise BayesGLMError(f"the folder {path} holds no Parquet file")
    # Dask looks at the first file alone, and would meet a fault in another only in the middle of the fit.
    schemas = {}
    for file in files:
        with _reading_parquet(file):
            schemas[file] = pyarrow.parquet.read_schema(file).names
    with _reading_parquet(path):
        frame = dask.dataframe.read_parquet([glob.escape(str(file.absolute())) for file in files])
        header = list(frame.columns)
    names = _chosen(header, wanted)
    for file, held in schemas.items():
        if absent := set(names.values()) & set(schemas[files[0]]) - set(held):
            raise BayesGLMError(f"{file} has no column {listing(sorted(absent))}, unlike {files[0]}")
    return frame.assign(**{name: frame[own] for name, own in names.items() if name != own})[list(names)]


def _workbook(path: Path, wanted: Wanted, notation: Notation) -> pd.DataFrame:
    import python_calamine

    def text(cell: Any) -> str:
        # A workbook's numbers are all floats. Their repr reads back exactly.
        return repr(cell).removesuffix(".0").replace(".", notation.decimal or ".") if type(cell) is float else str(cell)

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        names = book.sheet_names if notation.sheet is None else [_sheet(book.sheet_names, notation.sheet)]
        sheet = functools.cache(lambda name: book.get_sheet_by_name(name).to_python())
        top = (((name, i), list(map(text, row))) for name in names for i, row in enumerate(sheet(name)[:TITLE_ROWS]))
        (name, place), header = find_header(top, wanted, f"; the sheets searched are {listing(names)}")
    except python_calamine.CalamineError as error:
        raise BayesGLMError(f"cannot read {path} as a workbook: {error}") from None
    if later := names[names.index(name) + 1 :]:
        warn(f"reading the sheet {show(name)}; for {listing(later)}, pass --sheet")
    rows = [row for row in sheet(name)[place + 1 :] if wanted.aligned or any(str(cell).strip() for cell in row)]
    columns = {
        column: pa.chunked_array([[text(row[i]) for row in rows]], pa.string())
        for column, i in locate(header, wanted).items()
    }
    return to_frame(columns, len(rows), [text(cell) for row in rows[-1:] for cell in row], wanted, notation)


def _sheet(names: list[str], asked: str) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if asked not in known:
        raise BayesGLMError(f"the workbook has no sheet {show(asked)}; {suggestion(asked, names)}")
    return known[asked]
