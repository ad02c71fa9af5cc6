"""Noticing that rows have changed, where a model reads them in place because a copy would cost too much."""

import itertools
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.columns import Labels
from bayesglm.data.table import Table, column_names
from bayesglm.errors import BayesGLMError, show
from bayesglm.linalg.matrices import product
from bayesglm.threads import single_threaded_blas

WEIGHTS = np.random.default_rng(0).uniform(1, 2, 1 << 15)  # unequal, so that a sum depends on the order of the rows
MOST_RUNS = 200  # a wider frame's columns are checked in runs, since taking each out costs more than reading it
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which spreads each bit over the higher ones


def fingerprint(values: NDArray) -> int:
    """A number that changes when the values or their order do. It holds within one process.

    Weighted sums cost a fraction of a checksum. A NaN would hide the rest of its sum, so its run is checksummed whole.
    """
    checksum = 0
    with single_threaded_blas(), np.errstate(all="ignore"):  # the sums must come in the same order every time
        for start in range(0, len(values), len(WEIGHTS)):
            run = values[start : start + len(WEIGHTS)]
            if run.dtype == float and np.isfinite(sums := product(WEIGHTS[: len(run)], run)).all():
                run = sums
            checksum = zlib.crc32(run.tobytes("A"), checksum)
    return checksum


def _edited(what: str) -> BayesGLMError:
    return BayesGLMError(
        f"{what} was changed in place after the model was built, and the model holds no copy of it; build the model "
        "again, or give it a copy of the data"
    )


class SealedTable:
    """A table whose numbers lie in the caller's arrays. Labels are always coded into arrays of their own."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._fingerprints = self._take()

    def _take(self) -> dict[str, int]:
        arrays = {f"column {show(name)}": x for name, x in self._table.columns.items()} | {"X": self._table.matrix}
        return {what: fingerprint(x) for what, x in arrays.items() if isinstance(x, np.ndarray)}

    def open(self) -> Table:
        for what, found in self._take().items():
            if found != self._fingerprints[what]:
                raise _edited(what)
        return self._table

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedTable, (self.open().trimmed(),)


class SealedFrame:
    """The caller's frame, whose other columns `by=` and `cluster=` may name later.

    Copy-on-write shields it from changes to the frame, but not from those to an array that the frame wraps.
    """

    def __init__(self, frame: pd.DataFrame, held: Iterable[str]) -> None:
        self.frame, self._names, skipped = frame, column_names(frame), set(held)
        width = len(self._names) // MOST_RUNS + 1
        kinds = [dtype.char if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else "" for dtype in frame.dtypes]
        runs = [list(run) for _, run in itertools.groupby(range(len(kinds)), lambda j: (j // width, kinds[j] or j))]
        spans = [(run[0], run[-1] + 1) for run in runs if any(self._names[j] not in skipped for j in run)]
        with single_threaded_blas():  # once, since setting it costs more than a short column's sum
            self._fingerprints = {span: self._take(*span) for span in spans}

    def _take(self, start: int, stop: int) -> int:
        """Objects count by their addresses. Other types, such as Arrow's text, lie in no array of the caller's."""
        if stop - start > 1:
            return fingerprint(self.frame.iloc[:, start:stop].to_numpy())
        column = self.frame.iloc[:, start]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return fingerprint(column.array.codes)
        if isinstance(column.dtype, np.dtype):
            return fingerprint(column.to_numpy())
        return fingerprint(column.to_numpy(float, na_value=np.nan)) if column.dtype.kind in "biuf" else 0

    def require_unchanged(self, name: str) -> None:
        for (start, stop), expected in self._fingerprints.items():
            if name in self._names[start:stop] and self._take(start, stop) != expected:
                raise _edited(f"column {show(name)}" if stop - start == 1 else f"column {show(name)} or one near it")


def sum_of_row_hashes(table: Table) -> int:
    """Modulo 2⁶⁴, it depends neither on the machine, nor on the order of the rows, nor on how they are partitioned."""
    hashes = np.zeros(len(table), np.uint64)
    for column in table.columns.values():
        if isinstance(column, Labels):
            labels = np.array(list(map(str, column.levels)), object)
            hashes += pd.util.hash_array(labels, categorize=False)[column.codes]
        else:
            hashes += column.astype(float, copy=False).view(np.uint64)
        hashes *= MULTIPLIER
        hashes ^= hashes >> 32
    return int(hashes.sum())
