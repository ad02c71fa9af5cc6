"""Reading the table that the user names."""

import gzip
import os
import sys
import zlib
from argparse import Namespace
from pathlib import Path
from typing import Any

from bayesglm.cli.cells import Notation
from bayesglm.cli.delimited import read_delimited
from bayesglm.cli.parquet import read_folder, read_parquet
from bayesglm.cli.wanted import Wanted
from bayesglm.cli.workbook import read_workbook
from bayesglm.errors import BayesGLMError, listing, show

PARQUET = (".parquet", ".parq", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(options: Namespace, wanted: Wanted) -> Any:
    """A pandas frame whose rows count from 1 or, for a folder, a Dask frame."""
    notation = Notation(**{name: value for name, value in vars(options).items() if name in Notation.__annotations__})
    path = Path(os.path.expanduser(options.data))
    suffix = path.suffix.lower()
    if notation.sheet is not None and suffix not in WORKBOOKS:
        raise BayesGLMError(f"--sheet is for a workbook, whose name ends in {listing(WORKBOOKS)}")
    if options.data == "-":
        return read_delimited(sys.stdin.buffer.read() if sys.stdin else b"", wanted, notation)
    if not options.data or not path.exists():
        raise BayesGLMError(f"{show(options.data)}: No such file or directory")
    if path.is_dir():
        return read_folder(path, wanted)
    if suffix in PARQUET:
        return read_parquet(path, wanted)
    if suffix in WORKBOOKS:
        return read_workbook(path, wanted, notation)
    try:
        data = gzip.decompress(path.read_bytes()) if suffix == ".gz" else path.read_bytes()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BayesGLMError(f"cannot read {path} as gzip: {error}") from None
    return read_delimited(data, wanted, notation)
