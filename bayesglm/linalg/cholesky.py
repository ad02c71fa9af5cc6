"""Symmetric positive matrices: forming them from rows, solving with them, and their inverse square roots."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from bayesglm.linalg.matrices import NOWHERE, dense
from bayesglm.linalg.root import Root


class Factorization:
    """A symmetric matrix, ready to solve with. Its block on `diagonal` is diagonal, and is eliminated first.

    A matrix that is not positive definite has its eigenvalues replaced by their sizes, so that a Newton step still
    climbs; `definite` says whether that was needed.
    """

    def __init__(self, matrix: Any, diagonal: NDArray = NOWHERE) -> None:
        self.diagonal, self.size = diagonal, matrix.shape[0]
        self.definite = True
        if len(diagonal):
            self.rest = np.delete(np.arange(self.size), diagonal)
            pivots, matrix = matrix.diagonal()[diagonal], matrix.tocsr()[:, self.rest]
            self.definite = bool((pivots > 0).all())
            self.pivots = np.maximum(abs(pivots), 1e-150)
            coupling = matrix[diagonal].toarray()
            self.multipliers = coupling / self.pivots[:, None]
            matrix = matrix[self.rest].toarray() - coupling.T @ self.multipliers
        matrix = dense(matrix)
        self.upper, failed = lapack.dpotrf(matrix) if len(matrix) else (matrix, 0)
        if failed:
            self.definite = False
            scale = np.sqrt(np.maximum(abs(np.diag(matrix)), 1e-150))
            values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
            self.upper = np.linalg.qr((vectors * np.sqrt(np.maximum(abs(values), 1e-12))).T * scale, mode="r")

    def _solve_rest(self, b: NDArray) -> NDArray:
        return lapack.dpotrs(self.upper, b)[0] if len(b) else b

    def solve(self, b: NDArray) -> NDArray:
        if not len(self.diagonal):
            return self._solve_rest(b)
        x = np.empty_like(b)
        x[self.rest] = self._solve_rest(b[self.rest] - self.multipliers.T @ b[self.diagonal])
        x[self.diagonal] = (b[self.diagonal].T / self.pivots).T - self.multipliers @ x[self.rest]
        return x

    @cached_property
    def root(self) -> Root:
        """The square root of the inverse."""
        inverse = lapack.dtrtri(self.upper)[0] if len(self.upper) else self.upper
        if not len(self.diagonal):
            return Root.of(inverse)
        panel = np.empty((self.size, len(self.rest)))
        panel[self.rest], panel[self.diagonal] = inverse, -self.multipliers @ inverse
        own = (self.pivots**-0.5, (self.diagonal, np.arange(len(self.diagonal))))
        return Root(panel, sparse.csr_array(own, (self.size, len(self.diagonal))))

    @property
    def log_determinant(self) -> float:
        return 2 * np.log(abs(np.diag(self.upper))).sum() + (np.log(self.pivots).sum() if len(self.diagonal) else 0.0)
