"""The columns that a model reads, taken from any kind of frame."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from bayesglm.data.columns import Column, Labels, read_column, whole_numbers
from bayesglm.errors import BayesGLMError, show, suggestion


@dataclass(frozen=True)
class Table:
    """The columns that a model reads and, for a model from arrays, its matrix."""

    columns: Mapping[str, Column]
    index: Any
    matrix: Any = None
    # Integers and booleans with gaps are read as floats. These replace them once the gaps are left out.
    exact: Mapping[str, NDArray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        columns |= {name: x[rows] for name, x in self.exact.items() if not pd.isna(columns[name]).any()}
        return Table(columns, self.index[rows], None if self.matrix is None else self.matrix[rows])

    def trimmed(self) -> "Table":
        """Complete rows with no trace of any others, whose labels would stay among the levels of a column or index."""
        columns = {name: x.trimmed() if isinstance(x, Labels) else x for name, x in self.columns.items()}
        return Table(columns, _trimmed_index(self.index), self.matrix)


def _trimmed_index(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels([_trimmed_index(level) for level in index.levels])
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a pandas frame. From pandas 3 on, later changes to the original do not reach it."""
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=False)
        frame.index = data.index.view()  # pandas 2 would share its name
        return frame
    if isinstance(data, Mapping):
        return _frame_of_columns(data)
    if hasattr(data, "to_arrow") and hasattr(data, "schema"):
        return _from_polars(data)
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):
        return _from_arrow(data)
    if hasattr(data, "map_partitions"):
        raise BayesGLMError(
            "this call needs the rows in one process, and a Dask frame is never gathered; pass frame.compute(), or a "
            "sample of it"
        )
    raise BayesGLMError(
        f"data must be a pandas, polars or Dask frame or a dict of columns, not {type(data).__name__}; {_remedy(data)}"
    )


def _from_arrow(data: pa.Table) -> pd.DataFrame:
    """An unordered dictionary will be sorted, unless pandas wrote it: then it has a categorical's order."""
    frame = data.to_pandas(types_mapper=pd.ArrowDtype)
    for column in (data.schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = data[column["field_name"]].to_pandas().array
    return frame


def _from_polars(data: Any) -> pd.DataFrame:
    """Arrow lacks the widest integers, and some releases of polars do not tell it that an Enum has an order."""
    data = data.cast({name: float for name, dtype in data.schema.items() if str(dtype).endswith("Int128")})
    frame = data.to_pandas(types_mapper=pd.ArrowDtype)
    for name, dtype in data.schema.items():
        if type(dtype).__name__ == "Enum":
            codes = data[name].to_physical().cast(int).fill_null(-1).to_numpy()
            frame[name] = pd.Categorical.from_codes(codes, dtype.categories.to_list(), ordered=True)
    return frame


def _remedy(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return "the formula comes first" if "~" in str(data)[1:] else "read the file first, as pd.read_csv does"
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return "make the records a frame with pd.DataFrame"
    return "call .collect() on it" if hasattr(data, "collect") else "for arrays, use GLM.from_arrays"


def as_series(column: Any) -> Any:
    """A polars or Arrow column as a pandas one of the same type. Anything else stays as it is."""
    if hasattr(column, "to_arrow") and hasattr(column, "to_frame"):
        return as_frame(column.to_frame()).iloc[:, 0]
    return (
        pd.Series(pd.arrays.ArrowExtensionArray(column)) if isinstance(column, pa.Array | pa.ChunkedArray) else column
    )


def _frame_of_columns(data: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        lengths = {name: len(column) for name, column in data.items() if pd.api.types.is_list_like(column)}
        if len(set(lengths.values())) <= 1:
            columns = {name: _unindexed(column) for name, column in data.items()}
            return pd.DataFrame(columns, index=None if lengths else pd.RangeIndex(1))
    except (ValueError, TypeError) as error:
        raise BayesGLMError(f"the dict's values must be columns: {error}") from None
    short, long = min(lengths, key=lambda name: lengths[name]), max(lengths, key=lambda name: lengths[name])
    raise BayesGLMError(
        f"columns must be equally long, but {show(short)} has {lengths[short]} rows "
        f"and {show(long)} has {lengths[long]}"
    )


def _unindexed(column: Any) -> Any:
    """A column that had no index must not gain one, or pandas would align it with the others."""
    series = as_series(column)
    return column if series is column else series.array


def column_names(frame: Any) -> list[str]:
    return [str(name) for name in frame.columns.tolist()]


def read(frame: pd.DataFrame, names: Iterable[str]) -> Table:
    positions: dict[str, list[int]] = {}
    labels = frame.columns.tolist()
    for j, label in enumerate(labels):
        positions.setdefault(str(label), []).append(j)
    columns, exact = {}, {}
    for name in names:
        if name not in positions:
            raise BayesGLMError(f"the data has no column {show(name)}; {_hint(name, frame)}")
        j, *others = positions[name]
        if others:
            raise BayesGLMError(f"the data has {len(others) + 1} columns named {show(name)}; rename all but one")
        values = frame[name] if type(labels[j]) is str else frame.iloc[:, j]
        columns[name] = column = read_column(name, values)
        if isinstance(column, np.ndarray) and column.dtype.kind == "f" and values.dtype.kind in "biu":
            exact[name] = whole_numbers(values)
    return Table(columns, frame.index, exact=exact)


def _hint(name: str, frame: pd.DataFrame) -> str:
    if name in frame.index.names:
        return "it is an index, so call reset_index() first"
    if (call := re.fullmatch(r"[\w.]+\((.*)\)", name)) and call[1] in column_names(frame):
        return "only a formula evaluates functions, so compute it as a column first"
    return suggestion(name, column_names(frame))
