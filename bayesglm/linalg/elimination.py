"""The sparse half of a factorization: the part of a symmetric matrix that falls into small independent blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.matrices import Matrix, dense, runs

SMALLEST_PIVOT = 1e-150  # its reciprocal's square is still a number
SPARSE_COST = 40  # of a multiplication in a sparse product, in those of BLAS


def block_diagonal(blocks: NDArray) -> sparse.csr_array:
    """From an array (count, k, k)."""
    count, k, _ = blocks.shape
    columns = np.arange(count * k, dtype=np.int32).reshape(count, 1, k).repeat(k, axis=1)
    starts = np.arange(0, blocks.size + 1, k, dtype=np.int32)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), starts), (count * k, count * k))


def diagonal_blocks(matrix: sparse.csr_array, count: int, k: int) -> NDArray:
    """The leading blocks (count, k, k) of a symmetric matrix."""
    blocks = np.empty((count, k, k))
    for offset in range(k):
        band = matrix.diagonal(offset)
        for i in range(k - offset):
            blocks[:, i, i + offset] = blocks[:, i + offset, i] = band[i : count * k : k]
    return blocks


def _diagonalized(blocks: NDArray) -> tuple[NDArray, NDArray]:
    """d and V with Vᵀ B V = diag(d). Eliminating in all blocks at once is far faster than LAPACK is in each."""
    k = blocks.shape[1]
    rest, V = blocks.transpose(1, 2, 0).copy(), np.eye(k)[..., None].repeat(len(blocks), 2)
    for j in range(k):
        if not (rest[j, j] > 0).all():
            return np.linalg.eigh(blocks)
        ratios = rest[j, j + 1 :] / rest[j, j]
        V[: j + 1, j + 1 :] -= V[: j + 1, j, None] * ratios
        rest[j + 1 :, j + 1 :] -= rest[j + 1 :, j, None] * ratios
    return rest.diagonal(), np.ascontiguousarray(V.transpose(2, 0, 1))


class BlockRoots(NamedTuple):
    roots: NDArray  # R for each block B, with R Rᵀ = B⁻¹
    log_determinant: float
    definite: bool

    @classmethod
    def of(cls, blocks: NDArray) -> "BlockRoots":
        """An eigenvalue that is not positive is replaced by its size."""
        values, vectors = (blocks[:, 0], 1.0) if blocks.shape[1] == 1 else _diagonalized(blocks)
        sizes = np.maximum(abs(values), SMALLEST_PIVOT)
        return cls(vectors / np.sqrt(sizes)[:, None], np.log(sizes).sum(), bool((values > 0).all()))


def cross_product(W: Matrix) -> NDArray:
    """Wᵀ W as a dense matrix, by sparse or by dense arithmetic, whichever is less work."""
    if not isinstance(W, np.ndarray) and SPARSE_COST * (np.diff(W.indptr) ** 2.0).sum() < W.shape[0] * W.shape[1] ** 2:
        return dense(W.T @ W)
    pieces = (dense(piece) for _, piece in runs(W))
    return sum((piece.T @ piece for piece in pieces), np.zeros((W.shape[1], W.shape[1])))


class Elimination:
    """H = [[A, B], [Bᵀ, C]] with A eliminated: `root` S has S Sᵀ = A⁻¹, `coupling` W is Sᵀ B, and `schur` is C − Wᵀ W.

    A's variables are named by `stages`, each an array (blocks, k). A stage must be block diagonal once the earlier
    ones are eliminated, as the largest factor is, and then any factor in which it is nested.
    """

    def __init__(self, matrix: Matrix, stages: Sequence[NDArray]) -> None:
        self.first = np.concatenate([stage.ravel() for stage in stages])
        self.rest = np.delete(np.arange(matrix.shape[0]), self.first)
        order, matrix = np.r_[self.first, self.rest], sparse.csr_array(matrix)
        if (np.diff(order) != 1).any():
            matrix = matrix[order][:, order]
        self.definite, self.log_determinant = True, 0.0
        for i, stage in enumerate(stages):
            own = BlockRoots.of(diagonal_blocks(matrix, len(stage), stage.size // len(stage)))
            self.definite &= own.definite
            self.log_determinant += own.log_determinant
            root, size = block_diagonal(own.roots), stage.size
            coupling, matrix = block_diagonal(own.roots.swapaxes(1, 2)) @ matrix[:size, size:], matrix[size:, size:]
            matrix = matrix - coupling.T @ coupling if i + 1 < len(stages) else dense(matrix) - cross_product(coupling)
            self._extend(root, coupling) if i else self._begin(root, coupling)
        self.schur: NDArray = dense(matrix)

    def _begin(self, root: sparse.csr_array, coupling: sparse.csr_array) -> None:
        self.root, self.coupling = root, coupling

    def _extend(self, root: sparse.csr_array, coupling: sparse.csr_array) -> None:
        """The inverse of [[S⁻¹, W], [0, R⁻¹]] is [[S, −S W R], [0, R]]."""
        size = root.shape[0]
        corner = -self.root @ self.coupling[:, :size] @ root
        self.root = sparse.block_array([[self.root, corner], [None, root]], format="csr")
        self.coupling = sparse.vstack([self.coupling[:, size:], coupling], format="csr")
