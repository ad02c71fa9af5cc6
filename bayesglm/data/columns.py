"""One column, of any dtype, as numbers or labels, and the checks on its cells."""

import datetime
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.cells import Cells
from bayesglm.errors import BayesGLMError, show

# A bound such as "<5" is no number: a column of them names ranges.
ROUNDING = 1e-15  # a few units in a float's last place
NUMBER_AS_TEXT = re.compile(r"[\s(=~$€£¥₹+\-−]*+(\d[\d\s.,'’]*+|[.,]\d+)([eE][-+]?\d+)?[\s)%$€£¥₹]*+")
TRAILING_MINUS = re.compile(r"\s*+\d[\d.,]*+[-−]\s*+")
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

    def trimmed(self) -> "Labels":
        """Without the labels that no row has. No value may be missing."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return Labels(codes, tuple(self.levels[code] for code in used), self.origin)

    def cell(self, code: int, rows: Sequence[Any]) -> str:
        return f"row {show(rows[int(np.argmax(self.codes == code))])} is {show(self.levels[code])}"


Column = NDArray | Labels


def whole_numbers(values: pd.Series) -> NDArray:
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
        return values.to_numpy(float, na_value=np.nan) if dtype.kind == "f" or values.hasnans else whole_numbers(values)
    try:
        # An array is factorized faster than a Series, which builds an index of the labels.
        array = (
            np.asarray(values) if dtype == np.dtype(object) else values if isinstance(dtype, np.dtype) else values.array
        )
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
    is_small = column.dtype.kind in "biuf" and len(column) and column.min() >= 0 and column.max() < 1024
    if is_small and ((codes := column.astype(np.intp, copy=False)) == column).all():
        # Counting finds small codes several times faster than hashing does.
        present = np.bincount(codes) > 0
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


def folded(label: str) -> str:
    """What two spellings share if they differ only in case, spaces or a final period."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def _way_out(name: str) -> str:
    return f"or write C({quoted(name)}) if these really are labels"


def require_clean_labels(name: str, labels: Labels, rows: Sequence[Any]) -> None:
    """Refuse text that was probably not meant as the levels of a factor."""
    if labels.origin in ("declared", "sorted"):
        return
    refuse_dates(name, labels)
    counts = labels.counts()
    used = np.flatnonzero(counts)
    sample = used[:: len(used) // INSPECTED_LEVELS + 1]
    numeric = [code for code in sample.tolist() if NUMBER_AS_TEXT.fullmatch(labels.levels[code])]
    if numeric:  # beside plain numbers, a final minus is a sign, as accounts print it; alone, it may open a band
        numeric += [code for code in sample.tolist() if TRAILING_MINUS.fullmatch(labels.levels[code])]
    if numeric and (2 * counts[numeric].sum() > counts[sample].sum() or 2 * len(numeric) > len(sample)):
        raise BayesGLMError(
            f"column {show(name)} is text but looks like numbers: {_first_non_number(labels, rows)}; "
            f"correct such cells and convert the column, as pd.to_numeric does, {_way_out(name)}"
        )
    if len(used) <= limits.COLUMNS:  # more are refused for their number
        require_one_spelling(name, labels, rows)


def require_one_spelling(name: str, labels: Labels, rows: Sequence[Any]) -> None:
    counts = labels.counts()
    used = np.flatnonzero(counts)
    seen: dict[str, int] = {}
    # The commonest spelling comes first, so that the message blames the rarer.
    for code in used[np.argsort(-counts[used], kind="stable")].tolist():
        first = seen.setdefault(folded(labels.levels[code]), code)
        if first != code:
            raise BayesGLMError(
                f"column {show(name)} has labels that differ only by a final period, or in case or spaces: "
                f"{labels.cell(code, rows)} and {labels.cell(first, rows)}; spell them alike, {_way_out(name)}"
            )


def require_one_rounding(name: str, labels: Labels, rows: Sequence[Any]) -> None:
    """0.1 + 0.2 and 0.3 are one level in R, whose labels have 15 digits, and two here."""
    values = np.array([level if isinstance(level, float) else np.nan for level in labels.levels])
    order = np.argsort(values)
    values, whole = values[order], values[order] % 1 == 0
    close = (np.diff(values) <= ROUNDING * abs(values[1:])) & ~(whole[1:] & whole[:-1])
    if close.any():
        first, second = order[close.argmax() :][:2]
        raise BayesGLMError(
            f"column {show(name)} has labels that differ only by rounding error: {labels.cell(first, rows)} and "
            f"{labels.cell(second, rows)}; round the column"
        )


def missing_cells(name: str, column: Column, rows: Sequence[Any], unbounded: bool = False) -> NDArray | None:
    """Where a column has no value, or None if it is complete. An infinite value is refused, unless `unbounded`."""
    if isinstance(column, Labels):
        return column.codes < 0 if len(column.codes) and column.codes.min() < 0 else None
    if column.dtype.kind != "f" or np.isfinite(np.dot(column, column)) or np.isfinite(column).all():
        return None
    Cells(name, column, rows).require(~np.isinf(column) | unbounded, "be finite", "correct it, or mark it as missing")
    return gaps if (gaps := np.isnan(column)).any() else None
