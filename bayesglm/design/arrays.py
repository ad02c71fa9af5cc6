"""A design matrix given as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.design.cells import Cells
from bayesglm.design.evaluation import Evaluator
from bayesglm.design.table import Column, Labels, as_frame, as_numbers, column_names, read, read_column
from bayesglm.errors import BayesGLMError, show


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


@dataclass(frozen=True, eq=False)
class MatrixPredictors:
    names: list[str]
    named: bool  # whether the names came from a frame, so that new frames are matched by them
    constant: NDArray | None
    is_sparse: bool
    bytes_per_row: int

    @classmethod
    def learn(cls, X: Any, names: list[str], named: bool) -> "MatrixPredictors":
        first, last = (dense(X[[row]])[0] for row in (0, X.shape[0] - 1))
        constant = None
        for j in np.flatnonzero((first == last) & (first != 0)):
            if (dense(X[:, j : j + 1]) == first[j]).all():
                constant = np.where(np.arange(len(names)) == j, 1 / first[j], 0.0)
                break
        return cls(
            names, named, constant, is_sparse(X), 12 * X.nnz // X.shape[0] + 1 if is_sparse(X) else 8 * len(names)
        )

    @property
    def parts(self) -> list[tuple[str, ...]]:
        return [(name,) for name in self.names]

    @property
    def columns_of_term(self) -> dict[str, list[int]]:
        return {name: [j] for j, name in enumerate(self.names)}

    @property
    def variables(self) -> list[str]:
        return []

    def matrix(self, evaluate: Evaluator) -> Any:
        return evaluate.table.matrix


def dense(X: Any) -> NDArray:
    return X.toarray() if is_sparse(X) else X


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") or isinstance(X, dict)


def read_matrix(X: Any, names: Sequence[str] | None = None) -> tuple[Any, list[str], Any]:
    """A private copy of X in floats, its columns' names and its index. From a frame, `names` picks the columns."""
    if is_frame(X):
        frame = as_frame(X)
        table = read(frame, names or column_names(frame))
        matrix = np.empty((len(frame), len(table.columns)), order="F")
        for j, (name, column) in enumerate(table.columns.items()):
            absent = column.codes < 0 if isinstance(column, Labels) else False
            matrix[:, j] = as_numbers(name, column, frame.index)
            matrix[absent, j] = np.nan
        return matrix, list(table.columns), frame.index
    if is_sparse(X):
        from scipy import sparse

        matrix = sparse.csr_array(X, dtype=float, copy=True)
        matrix.sum_duplicates()
    else:
        try:
            if np.iscomplexobj(X) or np.asarray(X).dtype.kind in "mM":
                raise TypeError("it holds complex numbers or dates")
            matrix = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.array(X, float)
        except (ValueError, TypeError) as error:
            raise BayesGLMError(
                f"X must be a matrix of real numbers ({error}); to code labels, use a formula"
            ) from None
    if matrix.ndim != 2:
        raise BayesGLMError(
            f"X must have two dimensions, but its shape is {matrix.shape}; for one column use X[:, None]"
        )
    index = X.index if isinstance(X, pd.Series) else pd.RangeIndex(matrix.shape[0])
    return matrix, [f"x{j}" for j in range(matrix.shape[1])], index


def missing_in_matrix(X: Any, names: Sequence[str], rows: Sequence[Any]) -> dict[str, NDArray]:
    """Where each incomplete column has no value. An infinite value is refused."""
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(~np.isfinite(np.ones(X.shape[0]) @ X))
    missing = {}
    for j in suspects:
        column = dense(X[:, j : j + 1])[:, 0]
        Cells(names[j], column, rows).require(~np.isinf(column), "be finite", "correct it, or mark it as missing")
        missing[names[j]] = np.isnan(column)
    return missing


def read_vectors(name: str, values: Any, index: Any, aligned: bool = False) -> dict[str, Column]:
    """The columns of an array that has a row for each row of X. If `aligned`, a pandas index must be X's."""
    if is_frame(values):
        frame = as_frame(values)
        columns = {column: frame.iloc[:, j] for j, column in enumerate(column_names(frame))}
    elif isinstance(values, pd.Series | pd.Categorical):
        columns = {name: pd.Series(values)}
    elif hasattr(values, "to_pandas"):
        columns = {name: values.to_pandas()}
    else:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        if array.dtype.kind in "US":
            array = np.array(values, object)  # or else a NaN among text becomes the label "nan"
        array = np.full(len(index), array) if array.ndim == 0 and array.dtype.kind in "iuf" else array
        if array.ndim not in (1, 2):
            raise BayesGLMError(f"{name} must be an array with a row for each row of X, not {show(values)}")
        parts = array.T if array.ndim == 2 else [array]
        columns = {name + str(j) * (len(parts) > 1): part for j, part in enumerate(parts)}
    for column in columns.values():
        if len(column) != len(index):
            raise BayesGLMError(f"{name} has {len(column):,} rows, but X has {len(index):,}")
        if aligned and isinstance(values, pd.Series | pd.DataFrame) and not column.index.equals(index):
            raise BayesGLMError(
                f"{name} and X have different indexes; align them, or pass {name}.to_numpy() to pair rows by position"
            )
    return {key: read_column(key, column.copy()) for key, column in columns.items()}
