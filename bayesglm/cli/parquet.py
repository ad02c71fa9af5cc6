"""A Parquet file, or a folder of them."""

import glob
import importlib.util
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bayesglm.cli.header import locate
from bayesglm.cli.wanted import Wanted, copy_of
from bayesglm.errors import BayesGLMError, listing

if TYPE_CHECKING:
    import dask.dataframe

KEY = re.compile(r"([^/=]+)=([^/]*)/")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
LARGE_FILE = 1 << 28  # bytes; a larger file of a folder is held one row group at a time


class Part(NamedTuple):
    path: Path
    row_groups: list[int]
    keys: Mapping[str, pd.Categorical]  # the one label of each column that the folders above it name, as in g=a/


def read_parquet(path: Path, wanted: Wanted) -> pd.DataFrame:
    with _opened(path) as file:
        return _read(Part(path, list(range(file.num_row_groups)), {}), _chosen(file, [], wanted), wanted)


def read_folder(folder: Path, wanted: Wanted) -> "dask.dataframe.DataFrame":
    if importlib.util.find_spec("dask") is None:
        raise BayesGLMError("a folder of Parquet files is read with Dask; pip install 'bayesglm[dask]'")
    import dask.dataframe
    import dask.utils

    # Writers keep their own notes and unfinished files under names that start with "." (which glob skips) or "_".
    found = map(Path, sorted(glob.glob("**", root_dir=folder, recursive=True), key=dask.utils.natural_sort_key))
    files = [path for path in found if not (folder / path).is_dir() and all(part[0] != "_" for part in path.parts)]
    if not files:
        raise BayesGLMError(f"the folder {folder} holds no Parquet file")
    keys = pd.DataFrame([{unquote(k): unquote(v) for k, v in KEY.findall(file.as_posix())} for file in files])
    factors = {name: _factor(keys[name].mask(keys[name] == NULL_PARTITION)) for name in keys}
    parts: list[Part] = []
    names: dict[str, str] = {}
    # Every file is opened now, since a fault in one would otherwise be met in the middle of the fit.
    for i, path in enumerate(folder / file for file in files):
        with _opened(path, "; move it, or start its name with _") as file:
            names = names or _chosen(file, list(keys), wanted)
            if absent := set(names.values()) - {*file.schema_arrow.names, *keys}:
                raise BayesGLMError(f"{path} has no column {listing(sorted(absent))}, unlike {folder / files[0]}")
            groups = list(range(file.num_row_groups))
        pieces = [[group] for group in groups] if path.stat().st_size > LARGE_FILE else [groups]
        parts += [Part(path, piece, {name: factor[[i]] for name, factor in factors.items()}) for piece in pieces]
    meta = _read(parts[0]._replace(row_groups=[]), names, wanted)
    with dask.config.set({"dataframe.convert-string": False}):
        return dask.dataframe.from_map(lambda i: _read(parts[i], names, wanted), range(len(parts)), meta=meta)


def _factor(labels: pd.Series) -> pd.Categorical:
    whole = labels.dropna().str.fullmatch(r"-?[0-9]{1,18}").all()
    return pd.Categorical([int(label) if whole and pd.notna(label) else label for label in labels])


@contextmanager
def _opened(path: Path, advice: str = "") -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pa.OSFile(str(path)) as source:
            yield pyarrow.parquet.ParquetFile(source)
    except (pa.ArrowException, OSError) as error:
        raise BayesGLMError(f"cannot read {path} as Parquet: {str(error).rstrip('.')}{advice}") from None


def _chosen(file: pyarrow.parquet.ParquetFile, keys: list[str], wanted: Wanted) -> dict[str, str]:
    """From each name in the frame to come, to the file's name for it."""
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    header = [name for name in file.schema_arrow.names if name in wanted.required or name not in index]
    header += [name for name in keys if name not in header]
    return {name: header[i] for name, i in locate(header, wanted).items()}


def _read(part: Part, names: Mapping[str, str], wanted: Wanted) -> pd.DataFrame:
    with _opened(part.path) as file:
        table = file.read_row_groups(part.row_groups, [own for own in names.values() if own in file.schema_arrow.names])
        described = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    factors = {column["name"] for column in described if column["pandas_type"] == "categorical"}

    def column(name: str, copied: bool = False) -> pd.Series:
        if name not in table.column_names:
            return pd.Series(part.keys[name].repeat(len(table)))
        cells = table[name]
        if copied:  # an identifier with gaps would otherwise become floats, and lose digits
            return cells.to_pandas(types_mapper=pd.ArrowDtype)
        if name in factors:  # Parquet gives back a categorical of numbers as plain numbers
            return cells.to_pandas(integer_object_nulls=True).astype("category")
        if pa.types.is_dictionary(cells.type) and not cells.type.ordered:  # its order is only that of the rows
            cells = cells.cast(cells.type.value_type)
        return cells.to_pandas()

    copies = {copy_of(name): column(names[name], copied=True) for name in wanted.copied}
    columns = {name: column(own) for name, own in names.items()} | copies
    return pd.DataFrame(columns, pd.RangeIndex(len(table)), copy=False).set_axis(pd.RangeIndex(1, len(table) + 1))
