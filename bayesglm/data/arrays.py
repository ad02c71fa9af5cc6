"""Reading the arrays of a model without a formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from bayesglm import limits
from bayesglm.data.cells import Cells
from bayesglm.data.columns import Column, as_numbers, read_column
from bayesglm.data.fill_values import GAP, refuse_fill_values
from bayesglm.data.table import as_frame, as_series, column_names, read
from bayesglm.errors import BayesGLMError, show
from bayesglm.linalg.matrices import Matrix, dense, is_sparse, row_products
from bayesglm.threads import in_parallel, shares


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") or (isinstance(X, dict) and not is_sparse(X))


def is_huge(X: NDArray) -> bool:
    return X.nbytes > limits.KEEP_BYTES


def read_matrix(X: Any, names: Sequence[str] | None = None) -> tuple[Matrix, list[str], pd.Index]:
    """X in floats (a copy, unless huge), its names and its index. From a frame, `names` picks the columns."""
    if is_frame(X):
        frame = as_frame(X)
        table = read(frame, names or column_names(frame))
        matrix = np.empty((len(frame), len(table.columns)), order="F")
        for j, (name, column) in enumerate(table.columns.items()):
            matrix[:, j] = as_numbers(name, column, frame.index)
        return matrix, list(table.columns), frame.index
    try:
        matrix = _floats(X)
    except (ValueError, TypeError, OverflowError) as error:
        raise BayesGLMError(f"X must be a matrix of real numbers ({error}); to code labels, use a formula") from None
    if matrix.ndim != 2:
        raise BayesGLMError(
            f"X must have two dimensions, but its shape is {matrix.shape}; for one column use X[:, None]"
        )
    return matrix, [f"x{j}" for j in range(matrix.shape[1])], pd.RangeIndex(matrix.shape[0])


def _floats(X: Any) -> Matrix:
    array = X if is_sparse(X) else _unmasked(X)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"its type is {array.dtype}")
    if not is_sparse(array):
        array = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
        if array.dtype == float and is_huge(array):
            return array
        copy = np.empty_like(array, float)
        pairs = list(zip(shares(copy), shares(array)))
        list(in_parallel(lambda pair: np.copyto(pair[0], pair[1], "unsafe"), pairs, blas=False))
        return copy
    matrix = sparse.csr_array(array, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _unmasked(values: Any) -> NDArray:
    if not isinstance(values, np.ma.MaskedArray):
        return np.asarray(values)
    return np.where(values.mask, np.nan, values.data if values.dtype.kind in "biuf" else values.data.astype(object))


def _large_columns(X: Matrix, bound: float) -> list[int]:
    """The columns whose sum of squares is NaN or reaches the bound. One fast pass shows that there are none."""
    entries = X.ravel("K") if isinstance(X, np.ndarray) else X.data
    with np.errstate(all="ignore"):
        if sum(in_parallel(lambda part: np.dot(part, part), shares(entries))) < bound:
            return []
        return np.flatnonzero(~(row_products(X.T, X.T) < bound)).tolist()


def refuse_fill_values_in_matrix(X: Matrix, names: Sequence[str], rows: Sequence[Any]) -> None:
    for j in _large_columns(X, GAP**2):
        refuse_fill_values(names[j], dense(X[:, j : j + 1])[:, 0], rows)


def missing_in_matrix(X: Matrix, names: Sequence[str], rows: Sequence[Any]) -> dict[str, NDArray]:
    """Where each incomplete column has no value. An infinite value is refused."""
    missing = {}
    for j in _large_columns(X, np.inf):
        column = dense(X[:, j : j + 1])[:, 0]
        Cells(names[j], column, rows).require(~np.isinf(column), "be finite", "correct it, or mark it as missing")
        if (gaps := np.isnan(column)).any():
            missing[names[j]] = gaps
    return missing


def read_vectors(name: str, values: Any, index: pd.Index, aligned: bool = False) -> dict[str, Column]:
    """The columns of an array that has a row for each row of X. If `aligned`, a pandas index must be X's."""
    given, values = values, as_series(values)
    if is_frame(values):
        frame = as_frame(values)
        columns = {column: frame.iloc[:, j] for j, column in enumerate(column_names(frame))}
        if len(columns) < frame.shape[1]:
            raise BayesGLMError(f"{name} has columns of the same name; rename them")
    elif isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        columns = {name: pd.Series(values)}
    else:
        parts = _parts(name, values, len(index))
        columns = {f"{name}{j}" if len(parts) > 1 else name: part for j, part in enumerate(parts)}
    if not columns:
        raise BayesGLMError(f"{name} has no column")
    for column in columns.values():
        if len(column) != len(index):
            raise BayesGLMError(f"{name} has {len(column):,} rows, but X has {len(index):,}")
        if aligned and isinstance(given, pd.Series | pd.DataFrame) and not column.index.equals(index):
            raise BayesGLMError(
                f"{name} and X have different indexes; align them, or pass {name}.to_numpy() to pair rows by position"
            )
    return {key: read_column(key, column.copy()) for key, column in columns.items()}


def _parts(name: str, values: Any, n: int) -> NDArray:
    """The columns of anything like an array, one in each row. A single number stands for n equal ones."""
    try:
        array = _unmasked(dense(values))
    except ValueError:
        raise BayesGLMError(f"the rows of {name} differ in length") from None
    if array.dtype.kind in "US":
        array = np.array(values, object)  # or else a NaN among text becomes the label "nan"
    if array.ndim == 0 and array.dtype.kind in "iuf":
        array = np.full(n, array)
    if array.ndim not in (1, 2):
        raise BayesGLMError(f"{name} must be an array with a row for each row of X, not {show(values)}")
    return array.T if array.ndim == 2 else array[None]
