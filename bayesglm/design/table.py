"""A user's frame, read into columns of two kinds: numbers and labels."""

import datetime
import numbers
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from bayesglm.design import limits
from bayesglm.design.cells import Cells
from bayesglm.errors import BayesGLMError, show, suggestion

NUMBER_AS_TEXT = re.compile(r"[\s(<>=≤≥~$€£¥₹+\-−]*+(\d[\d\s.,'’]*+|[.,]\d+)([eE][-+]?\d+)?[\s)%$€£¥₹]*+")
DATE_AS_TEXT = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})([ T]\d\d?:\d\d.*|\s*)")
DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period, pd.DateOffset)
INSPECTED_LEVELS = 2000  # enough to tell what a column mostly holds


@dataclass(frozen=True)
class Labels:
    """A column of labels. A code of −1 is a missing value.

    The `origin` of a categorical is "declared", or "sorted" if it holds text and its order is only the alphabet's.
    """

    codes: NDArray
    levels: tuple[Any, ...]
    origin: Literal["text", "declared", "sorted", "dates"]

    def __getitem__(self, rows: Any) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def counts(self) -> NDArray:
        return np.bincount(self.codes, minlength=len(self.levels))

    def cell(self, code: int, rows: Sequence[Any]) -> str:
        return f"row {show(rows[int(np.argmax(self.codes == code))])} is {show(self.levels[code])}"


Column = NDArray | Labels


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


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a pandas frame that later changes to the original do not reach."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if isinstance(data, Mapping):
        return _frame_of_columns(data)
    if hasattr(data, "to_arrow") and hasattr(data, "schema"):  # polars, whose widest integers Arrow lacks
        data = data.cast({name: float for name, dtype in data.schema.items() if str(dtype).endswith("Int128")})
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):
        return data.to_pandas(types_mapper=pd.ArrowDtype)
    if hasattr(data, "map_partitions"):
        raise BayesGLMError(
            "this call needs the rows in one process, and a Dask frame is never gathered; pass frame.compute(), or a "
            "sample of it"
        )
    raise BayesGLMError(
        f"data must be a pandas, polars or Dask frame or a dict of columns, not {type(data).__name__}; {_remedy(data)}"
    )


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
            exact[name] = _whole_numbers(values)
    return Table(columns, frame.index, exact=exact)


def _hint(name: str, frame: pd.DataFrame) -> str:
    if name in frame.index.names:
        return "it is an index, so call reset_index() first"
    if (call := re.fullmatch(r"[\w.]+\((.*)\)", name)) and call[1] in column_names(frame):
        return "only a formula evaluates functions, so compute it as a column first"
    return suggestion(name, column_names(frame))


def _whole_numbers(values: pd.Series) -> NDArray:
    dtype = {"b": np.bool_, "i": np.int64, "u": np.uint64}[values.dtype.kind]
    return values.to_numpy(dtype, na_value=dtype(0).item())


def read_column(name: str, values: Any) -> Column:
    """Numbers (with NaN for missing) or labels, from a Series or a one-dimensional array."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        array = values if isinstance(values, np.ndarray) else values.to_numpy()
        return array.astype(float, copy=False) if dtype.kind == "f" else array
    if isinstance(dtype, pd.CategoricalDtype):
        return _categorical(values.array)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        coded = values.array.__arrow_array__().to_pandas().array
        # Unless it is marked as ordered, a dictionary lists its values in the order in which the rows came.
        return _categorical(coded if coded.ordered else coded.reorder_categories(coded.categories.sort_values()))
    if dtype.kind in "biuf":
        return (
            values.to_numpy(float, na_value=np.nan) if dtype.kind == "f" or values.hasnans else _whole_numbers(values)
        )
    try:
        # An array is factorized faster than a Series, which builds an index of the labels.
        array = values if isinstance(dtype, np.dtype) else values.array
        codes, distinct = pd.factorize(array, sort=isinstance(dtype, pd.IntervalDtype))
    except (TypeError, NotImplementedError):
        raise _not_scalar(name) from None
    if isinstance(dtype, pd.IntervalDtype):
        return Labels(codes, plain_labels(distinct), "declared")
    return _classify(name, codes, list(distinct) if dtype.kind in "mM" else distinct.tolist())


def _not_scalar(name: str) -> BayesGLMError:
    return BayesGLMError(f"column {show(name)} must hold one number or label in each cell, not lists or records")


def _categorical(values: pd.Categorical) -> Labels:
    levels = plain_labels(values.categories.tolist())
    alphabetical = not values.ordered and values.categories.inferred_type == "string" and list(levels) == sorted(levels)
    return Labels(values.codes.astype(np.intp), levels, "sorted" if alphabetical else "declared")


def _classify(name: str, codes: NDArray, distinct: list[Any]) -> Column:
    kinds = set(map(type, distinct))
    if any(issubclass(kind, DATES) for kind in kinds):
        return _text(codes, list(map(str, distinct)), "dates")
    if all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
        found = np.array([*distinct, np.nan] if (codes < 0).any() else distinct)
        try:
            return (found if found.dtype.kind in "biu" else found.astype(float))[codes]
        except OverflowError:
            raise BayesGLMError(f"column {show(name)} holds a number past 1e308; change its units") from None
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise BayesGLMError(f"column {show(name)} holds complex numbers; use their real part or their modulus")
    if any(issubclass(kind, list | dict) for kind in kinds):
        raise _not_scalar(name)
    if kinds != {str}:
        distinct = [
            item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item) for item in distinct
        ]
    return _text(codes, distinct, "text")


def _text(codes: NDArray, text: list[str], origin: Literal["text", "dates"]) -> Labels:
    """Sort the labels. A blank one is a missing value."""
    # Sorting a column of identifiers would take seconds, and no factor has that many levels.
    if len(text) > 4 * limits.COLUMNS and all(map(str.strip, text)):
        return Labels(codes, tuple(text), origin)
    levels = sorted(set(filter(str.strip, text)))
    position = {label: i for i, label in enumerate(levels)}
    recode = np.array([position.get(label, -1) for label in text] + [-1])
    return Labels(recode[codes], tuple(levels), origin)


def plain_labels(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Labels as booleans, numbers and strings, which is what a file can hold."""
    items = (label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label for label in labels)
    return tuple(label if type(label) in (bool, int, float, str) else str(label) for label in items)


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    if column.dtype.kind in "biu" and len(column) and column.min() >= 0 and (top := int(column.max())) < 1024:
        # Counting finds small codes several times faster than hashing does.
        codes = column.astype(np.intp, copy=False)
        present = np.bincount(codes, minlength=top + 1) > 0
        levels = np.flatnonzero(present).astype(column.dtype)
        return Labels(codes if present.all() else (np.cumsum(present) - 1)[codes], tuple(levels.tolist()), "declared")
    codes, levels = pd.factorize(column, sort=True)
    return Labels(codes, tuple(levels.tolist()), "declared")


def as_numbers(name: str, column: Column, rows: Sequence[Any]) -> NDArray:
    if not isinstance(column, Labels):
        return column.astype(float, copy=False)
    if all(not isinstance(level, str) for level in column.levels):
        return np.array([*column.levels, np.nan], float)[column.codes]
    refuse_dates(name, column)
    raise BayesGLMError(
        f"column {show(name)} must hold numbers, but it is text: {_first_non_number(column, rows)}; "
        "correct such cells and convert the column, as pd.to_numeric does"
    )


def _first_non_number(labels: Labels, rows: Sequence[Any]) -> str:
    unreadable = np.isnan(pd.to_numeric(np.array(labels.levels, object), errors="coerce").astype(float))
    present = labels.codes[labels.codes >= 0]
    if unreadable.any() and not unreadable[present].any():
        return f"a row that is left out has {show(labels.levels[np.argmax(unreadable)])}"
    return labels.cell(present[np.argmax(unreadable[present])], rows) if len(present) else "every row is missing"


def refuse_dates(name: str, labels: Labels) -> None:
    sample = labels.levels[:: len(labels.levels) // INSPECTED_LEVELS + 1]
    written = [level for level in sample if DATE_AS_TEXT.fullmatch(str(level))]
    if labels.origin == "dates" or 2 * len(written) > len(sample):
        raise BayesGLMError(
            f"column {show(name)} holds dates or times, such as {show((written or sample)[0])}; for a trend, make it a "
            f"number, as in (dates - dates.min()).dt.days, and for an effect of each date write C({quoted(name)})"
        )


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def require_clean_labels(name: str, labels: Labels, rows: Sequence[Any]) -> None:
    """Refuse text that was probably not meant as the levels of a factor."""
    if labels.origin in ("declared", "sorted"):
        return
    refuse_dates(name, labels)
    counts = labels.counts()
    used = np.flatnonzero(counts)
    sample = used[:: len(used) // INSPECTED_LEVELS + 1]
    numeric = [code for code in sample.tolist() if NUMBER_AS_TEXT.fullmatch(labels.levels[code])]
    way_out = f"or write C({quoted(name)}) if these really are labels"
    if numeric and (2 * counts[numeric].sum() > counts[sample].sum() or 2 * len(numeric) > len(sample)):
        raise BayesGLMError(
            f"column {show(name)} is text but looks like numbers: {_first_non_number(labels, rows)}; "
            f"correct such cells and convert the column, as pd.to_numeric does, {way_out}"
        )
    seen: dict[str, int] = {}
    # The commonest spelling comes first, so that the message blames the rarer.
    for code in used[np.argsort(-counts[used], kind="stable")][: limits.COLUMNS].tolist():
        first = seen.setdefault("".join(unicodedata.normalize("NFKC", labels.levels[code]).casefold().split()), code)
        if first != code:
            raise BayesGLMError(
                f"column {show(name)} has labels that differ only in case or spaces: {labels.cell(code, rows)} and "
                f"{labels.cell(first, rows)}; spell them alike, {way_out}"
            )


def missing_cells(name: str, column: Column, rows: Sequence[Any]) -> NDArray | None:
    """Where a column has no value, or None if it is complete. An infinite value is refused."""
    if isinstance(column, Labels):
        return column.codes < 0 if len(column.codes) and column.codes.min() < 0 else None
    if column.dtype.kind != "f" or np.isfinite(column).all():
        return None
    Cells(name, column, rows).require(~np.isinf(column), "be finite", "correct it, or mark it as missing")
    return np.isnan(column)
