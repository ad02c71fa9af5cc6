"""Symmetric positive matrices: forming them from rows, solving with them, and their inverse square roots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from bayesglm.design.arrays import dense, is_sparse, product

NOWHERE = np.zeros(0, int)


def scale_rows(X: Any, w: Any) -> Any:
    if not is_sparse(X):
        return X * np.reshape(w, (-1, 1))
    data = X.data * (np.repeat(w, np.diff(X.indptr)) if np.ndim(w) else w)
    return type(X)((data, X.indices, X.indptr), X.shape)


def gram(X: Any, w: Any) -> Any:
    """Xᵀ diag(w) X. Weights of one sign allow the symmetric product, which is twice as fast."""
    if not np.ndim(w):
        return product(X.T, X) * w
    if is_sparse(X):
        return X.T @ scale_rows(X, w)
    sign = 1.0 if w.min() >= 0 else -1.0 if w.max() <= 0 else 0.0
    if not sign:
        return product(X.T, X * w[:, None])
    root = X * np.sqrt(w if sign > 0 else -w)[:, None]
    return sign * product(root.T, root)


@dataclass(frozen=True, eq=False)
class Root:
    """A square root A of a covariance A Aᵀ: dense columns, then one column with a single entry for each of `rows`."""

    panel: NDArray
    rows: NDArray
    scales: NDArray

    @classmethod
    def of(cls, panel: NDArray) -> "Root":
        return cls(panel, NOWHERE, np.zeros(0))

    @property
    def size(self) -> int:
        return self.panel.shape[1] + len(self.rows)

    def apply(self, u: NDArray) -> NDArray:
        """A u, for vectors along the last axis."""
        result = u[..., : self.panel.shape[1]] @ self.panel.T
        result[..., self.rows] += u[..., self.panel.shape[1] :] * self.scales
        return result

    @cached_property
    def variances(self) -> NDArray:
        variances = np.einsum("ij,ij->i", self.panel, self.panel)
        variances[self.rows] += self.scales**2
        return variances

    def variances_of(self, X: Any, first: int = 0) -> NDArray:
        """The variance of each row of X times the parameters from `first` on."""
        spread = X @ self.panel[first : first + X.shape[1]]
        variances = np.einsum("ij,ij->i", spread, spread)
        if not len(self.rows):
            return variances
        own = np.bincount(self.rows, self.scales**2, len(self.panel))
        return variances + (X * X) @ own[first : first + X.shape[1]]

    def scaled(self, factors: NDArray) -> "Root":
        return Root(self.panel * factors[:, None], self.rows, self.scales * factors[self.rows])

    def sparse(self) -> Any:
        from scipy import sparse

        singles = sparse.csr_array(
            (self.scales, (self.rows, np.arange(len(self.rows)))), (len(self.panel), len(self.rows))
        )
        return sparse.hstack([sparse.csr_array(self.panel), singles], format="csr")

    def dense(self) -> NDArray:
        return self.sparse().toarray() if len(self.rows) else self.panel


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
        return Root(panel, self.diagonal, self.pivots**-0.5)

    @property
    def log_determinant(self) -> float:
        return 2 * np.log(abs(np.diag(self.upper))).sum() + (np.log(self.pivots).sum() if len(self.diagonal) else 0.0)


@dataclass(frozen=True, eq=False)
class Operator:
    """A symmetric matrix too large to form, known by its diagonal and products. It solves by conjugate gradients."""

    product: Any
    diagonal: NDArray
    definite: bool = True

    def solve(self, b: NDArray, tolerance: float = 1e-5) -> NDArray:
        from scipy.sparse.linalg import LinearOperator, cg

        if b.ndim > 1:
            return np.column_stack([self.solve(column, tolerance) for column in b.T])
        scale = 1 / np.sqrt(np.maximum(abs(self.diagonal), 1e-150))
        scaled = LinearOperator((len(b), len(b)), lambda x: scale * self.product(scale * x), dtype=float)
        x = scale * cg(scaled, scale * b, rtol=tolerance, maxiter=2000)[0]
        return x if x @ b > 0 else scale**2 * b
