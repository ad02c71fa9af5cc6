"""The one factorization of symmetric matrices: dense, or with its large factors eliminated in sparse blocks."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from bayesglm.linalg.elimination import SMALLEST_PIVOT, Elimination
from bayesglm.linalg.matrices import NOWHERE, Matrix, dense, gram, is_sparse, row_products, runs
from bayesglm.linalg.root import Root

SMALLEST_EIGENVALUE = 1e-12  # of a matrix with a unit diagonal that is not positive definite


class Penalty(NamedTuple):
    """The matrix Jᵀ diag(weights) J, such as a prior's curvature."""

    J: Matrix
    weights: NDArray


class Cholesky:
    """A symmetric matrix plus a `penalty`, ready to solve with. `stages` are eliminated first; see `Elimination`.

    A matrix that is not positive definite has its eigenvalues replaced by their sizes, so that a Newton step still
    climbs; `definite` says whether that was needed.
    """

    def __init__(self, matrix: Matrix, *stages: NDArray, penalty: Penalty | None = None) -> None:
        stages, ties = tuple(stage for stage in stages if stage.size), None
        if penalty is not None:
            penalty, ties = _without_ties(penalty, stages)
            matrix = matrix + (gram(*penalty) if is_sparse(matrix) else dense(gram(*penalty)))
        self.size, self.diagonal = matrix.shape[0], matrix.diagonal()
        self.definite, self.log_determinant = True, 0.0
        self._blocks = Elimination(matrix, stages) if stages else None
        if self._blocks is not None:
            self.definite, self.log_determinant = self._blocks.definite, self._blocks.log_determinant
            self._coupling: Matrix = self._blocks.coupling
            self._tied: tuple[NDArray, NDArray] | None = None
            matrix = self._blocks.schur if ties is None else self._tie(self._blocks, ties)
        self._finish(dense(matrix))

    def _finish(self, matrix: NDArray) -> None:
        """Factor the dense part."""
        self.upper = self._factor(matrix)
        self.log_determinant += 2 * np.log(abs(self.upper.diagonal())).sum()

    def _factor(self, matrix: NDArray) -> NDArray:
        upper, failed = lapack.dpotrf(matrix) if len(matrix) else (matrix, 0)
        if not failed:
            return upper
        self.definite = False
        scale = np.sqrt(np.maximum(abs(np.diag(matrix)), SMALLEST_PIVOT))
        values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
        return np.linalg.qr((vectors * np.sqrt(np.maximum(abs(values), SMALLEST_EIGENVALUE))).T * scale, mode="r")

    def _tie(self, blocks: Elimination, ties: Penalty) -> NDArray:
        """Add rows that would fill the blocks in, by Woodbury's identity, and return the new Schur complement.

        With x_first = S (y − W x_rest), the ties are J x = Kᵀ y + B x_rest. Eliminating y leaves Bᵀ E B, where
        E = (1/weights + Kᵀ K)⁻¹.
        """
        K = dense(ties.J[:, blocks.first] @ blocks.root).T
        B = dense(ties.J[:, blocks.rest]) - K.T @ blocks.coupling
        inner = np.eye(len(B)) + ties.weights[:, None] * (K.T @ K)
        E = np.linalg.solve(inner, np.diag(ties.weights))
        self._tied, self._coupling = (K, E), dense(blocks.coupling) + K @ (E @ B)
        self.log_determinant += np.linalg.slogdet(inner)[1]
        return blocks.schur + B.T @ E @ B

    def _solve_dense(self, b: NDArray) -> NDArray:
        return lapack.dpotrs(self.upper, b)[0] if len(b) else b

    def dense_root(self) -> NDArray:
        """Of the inverse, for the variables that no stage holds."""
        return lapack.dtrtri(self.upper)[0] if len(self.upper) else self.upper

    def inverse(self) -> NDArray:
        """For the same variables."""
        half = lapack.dpotri(self.upper)[0] if len(self.upper) else self.upper  # its lower triangle is zero
        inverse = np.add(half, half.T, order="C")
        inverse.flat[:: len(half) + 1] /= 2
        return inverse

    def solve(self, b: NDArray) -> NDArray:
        if (blocks := self._blocks) is None:
            return self._solve_dense(b)
        x, y = np.empty_like(b), blocks.root.T @ b[blocks.first]
        x[blocks.rest] = self._solve_dense(b[blocks.rest] - self._coupling.T @ y)
        if self._tied:
            K, E = self._tied
            y = y - K @ (E @ (K.T @ y))
        x[blocks.first] = blocks.root @ (y - self._coupling @ x[blocks.rest])
        return x

    @cached_property
    def root(self) -> Root:
        """The square root of the inverse.

        Ties enter through the dense columns alone. The sparse ones cannot hold the rest of their effect, a variance
        smaller by (the prior's information / all the rows') along one average of the levels for each tie.
        """
        inverse = self.dense_root()
        if (blocks := self._blocks) is None:
            return Root.of(inverse)
        panel, inverse = np.empty((self.size, len(blocks.rest))), np.ascontiguousarray(inverse)
        panel[blocks.rest] = inverse
        for rows, multipliers in runs(blocks.root @ self._coupling):
            panel[blocks.first[rows]] = -(multipliers @ inverse)
        own = blocks.root.tocoo()
        scatter = sparse.csr_array((own.data, (blocks.first[own.row], own.col)), (self.size, len(blocks.first)))
        return Root(panel, scatter)

    def selected_inverse(self, rows: NDArray, columns: NDArray) -> NDArray:
        """Some entries of the inverse, without forming the rest (Takahashi, Fagan and Chen, 1973).

        With M = S W and Σ the inverse of the Schur complement, the inverse is [[S Sᵀ + M Σ Mᵀ, −M Σ], [−Σ Mᵀ, Σ]].
        """
        covariance = self.inverse()
        if (blocks := self._blocks) is None:
            return covariance[rows, columns]
        position, size = np.argsort(np.r_[blocks.first, blocks.rest]), len(blocks.first)
        low, high = np.minimum(position[rows], position[columns]), np.maximum(position[rows], position[columns])
        entries, M = np.empty(len(rows)), blocks.root @ self._coupling
        entries[low >= size] = covariance[low[low >= size] - size, high[low >= size] - size]
        for run, multipliers in runs(M):
            spread, here = multipliers @ covariance, (low >= run.start) & (low < run.stop)
            mixed, inner = np.flatnonzero(here & (high >= size)), np.flatnonzero(here & (high < size))
            entries[mixed] = -spread[low[mixed] - run.start, high[mixed] - size]
            i, j = low[inner], high[inner]
            entries[inner] = row_products(blocks.root[i], blocks.root[j]) + row_products(M[j], spread[i - run.start])
        return entries


def _without_ties(penalty: Penalty, stages: tuple[NDArray, ...]) -> tuple[Penalty, Penalty | None]:
    """The penalty's rows that touch one eliminated variable at most, and the others, as a centred intercept's does."""
    eliminated = np.concatenate([NOWHERE, *(stage.ravel() for stage in stages)])
    tied = (penalty.J[:, eliminated] != 0).sum(1) > 1
    if not tied.any():
        return penalty, None
    return Penalty(penalty.J[~tied], penalty.weights[~tied]), Penalty(penalty.J[tied], penalty.weights[tied])
