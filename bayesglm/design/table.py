"""A user's frame, read into columns of two kinds: numbers and labels."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.design.cells import Cells
from bayesglm.errors import BayesGLMError, show, suggestion

NUMBER_AS_TEXT = re.compile(r"[\s(<>~$€£¥+\-−]*(\d[\d\s.,'’]*|[.,]\d+)([eE][-+]?\d+)?[\s)%$€£¥]*")
DATE_AS_TEXT = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d\d?:\d\d.*)?\s*")


@dataclass(frozen=True)
class Labels:
    """A column of labels. A code of −1 is a missing value."""

    codes: NDArray
    levels: tuple[Any, ...]
    origin: Literal["text", "declared", "dates"]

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

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(columns, self.index[rows], None if self.matrix is None else self.matrix[rows])


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a pandas frame that later changes to the original do not reach."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if isinstance(data, Mapping):
        return _frame_of_columns(data)
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):
        return data.to_pandas()
    hint = "call .collect() on it" if hasattr(data, "collect") else "for arrays, use GLM.from_arrays"
    raise BayesGLMError(
        f"data must be a pandas, polars or Dask frame or a dict of columns, not {type(data).__name__}; {hint}"
    )


def _frame_of_columns(data: Mapping[Any, Any]) -> pd.DataFrame:
    lengths = {name: len(column) for name, column in data.items() if pd.api.types.is_list_like(column)}
    if len(set(lengths.values())) > 1:
        short, long = min(lengths, key=lambda name: lengths[name]), max(lengths, key=lambda name: lengths[name])
        raise BayesGLMError(
            f"columns must be equally long, but {show(short)} has {lengths[short]} rows and {show(long)} has {lengths[long]}"
        )
    try:
        return pd.DataFrame(dict(data), index=None if lengths else pd.RangeIndex(1))
    except ValueError as error:
        raise BayesGLMError(f"the dict's values must be columns: {error}") from None


def column_names(frame: Any) -> list[str]:
    return [str(name) for name in frame.columns]


def read(frame: pd.DataFrame, names: Iterable[str]) -> Table:
    originals: dict[str, list[Any]] = {}
    for original in frame.columns.tolist():
        originals.setdefault(str(original), []).append(original)
    columns = {}
    for name in names:
        if name not in originals:
            hint = "it is an index, so call reset_index() first" if name in frame.index.names else None
            raise BayesGLMError(f"the data has no column {show(name)}; {hint or suggestion(name, originals)}")
        if len(originals[name]) > 1:
            raise BayesGLMError(f"the data has {len(originals[name])} columns named {show(name)}; rename all but one")
        columns[name] = read_column(name, frame[originals[name][0]])
    return Table(columns, frame.index)


def read_column(name: str, values: Any) -> Column:
    """Numbers (with NaN for missing) or labels, from a Series or a one-dimensional array."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.asarray(values, float if dtype.kind == "f" else None)
    values = pd.Series(values)
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        values = values.array.__arrow_array__().to_pandas()
    if isinstance(values.dtype, pd.CategoricalDtype):
        return Labels(values.array.codes.astype(np.intp), plain_labels(values.dtype.categories), "declared")
    if dtype.kind in "biuf":
        if dtype.kind == "f" or values.hasnans:
            return values.to_numpy(float, na_value=np.nan)
        return values.to_numpy({"b": bool, "i": np.int64, "u": np.uint64}[dtype.kind])
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise BayesGLMError(f"column {show(name)} must hold one number or label in each cell, not lists") from None
    return _classify(name, codes, distinct.tolist())


def _classify(name: str, codes: NDArray, distinct: list[Any]) -> Column:
    kinds = {type(value) for value in distinct}
    if all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
        found = np.array([*distinct, np.nan] if (codes < 0).any() else distinct)
        return (found if found.dtype.kind in "bi" else found.astype(float))[codes]
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise BayesGLMError(f"column {show(name)} holds complex numbers; use their real part or their modulus")
    dates = any(hasattr(kind, "year") or hasattr(kind, "days") or hasattr(kind, "hour") for kind in kinds)
    text = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in distinct]
    levels = sorted({label for label in text if label.strip()})
    position = {label: i for i, label in enumerate(levels)}
    recode = np.array([position.get(label, -1) for label in text] + [-1])
    return Labels(recode[codes], tuple(levels), "dates" if dates else "text")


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
        return np.array(column.levels, float)[column.codes]
    _refuse_dates(name, column)
    raise BayesGLMError(
        f"column {show(name)} must hold numbers, but it is text: {_first_non_number(column, rows)}; "
        "correct such cells and convert the column, as pd.to_numeric does"
    )


def _first_non_number(labels: Labels, rows: Sequence[Any]) -> str:
    unreadable = np.isnan(pd.to_numeric(np.array(labels.levels, object), errors="coerce").astype(float))
    return labels.cell(labels.codes[np.argmax(unreadable[labels.codes])], rows)


def _refuse_dates(name: str, labels: Labels) -> None:
    if labels.origin == "dates" or all(DATE_AS_TEXT.fullmatch(str(level)) for level in labels.levels):
        raise BayesGLMError(
            f"column {show(name)} holds dates or times, such as {show(labels.levels[0])}; for a trend, make it a number, "
            f"as in (dates - dates.min()).dt.days, and for an effect of each date write C({name})"
        )


def require_clean_labels(name: str, labels: Labels, rows: Sequence[Any]) -> None:
    """Refuse text that was probably not meant as the levels of a factor."""
    if labels.origin == "declared":
        return
    _refuse_dates(name, labels)
    counts = labels.counts()
    used = np.flatnonzero(counts).tolist()
    numeric = [code for code in used if NUMBER_AS_TEXT.fullmatch(labels.levels[code])]
    way_out = f"or write C({name}) if these really are labels"
    if 2 * counts[numeric].sum() > counts.sum() or 2 * len(numeric) > len(used):
        raise BayesGLMError(
            f"column {show(name)} is text but looks like numbers: {_first_non_number(labels, rows)}; "
            f"correct such cells and convert the column, as pd.to_numeric does, {way_out}"
        )
    seen: dict[str, int] = {}
    for code in sorted(used, key=lambda code: -counts[code]):
        first = seen.setdefault("".join(labels.levels[code].casefold().split()), code)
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
