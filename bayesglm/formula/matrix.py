"""A design matrix given as it is."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.formula.evaluation import Evaluator
from bayesglm.linalg.matrices import Matrix, dense, is_sparse
from bayesglm.threads import in_parallel, shares


@dataclass(frozen=True, eq=False)
class MatrixPredictors:
    names: list[str]
    named: bool  # whether the names came from a frame, so that new frames are matched by them
    constant: NDArray | None
    is_sparse: bool
    bytes_per_row: int

    @classmethod
    def learn(cls, X: Matrix, names: list[str], named: bool) -> "MatrixPredictors":
        first, last = dense(X[:1])[0], dense(X[-1:])[0]
        constant = None
        for j in np.flatnonzero((first == last) & (first != 0)).tolist():
            parts = [X] if is_sparse(X) else shares(X)
            if all(list(in_parallel(partial(_holds_only, j, first[j]), parts, blas=False))):
                constant = np.where(np.arange(len(names)) == j, 1 / first[j], 0.0)
                break
        row_bytes = 8 * len(names) if isinstance(X, np.ndarray) else 12 * X.nnz // X.shape[0] + 1
        return cls(names, named, constant, is_sparse(X), row_bytes)

    @property
    def parts(self) -> list[tuple[str, ...]]:
        return [(name,) for name in self.names]

    @property
    def columns_of_term(self) -> dict[str, list[int]]:
        return {name: [j] for j, name in enumerate(self.names)}

    @property
    def variables(self) -> list[str]:
        return []

    def matrix(self, evaluate: Evaluator) -> Matrix:
        return evaluate.table.matrix


def _holds_only(column: int, value: float, X: Matrix) -> bool:
    return bool((dense(X[:, column : column + 1]) == value).all())
