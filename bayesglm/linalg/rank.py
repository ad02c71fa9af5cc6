"""Which columns of a matrix the others span."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, qr_delete, solve_triangular

from bayesglm.linalg.elimination import Elimination
from bayesglm.linalg.matrices import NOWHERE, Matrix, dense, scale_rows

RANK_TOLERANCE = 1e-11  # of a column's residual, relative to its norm, as in R's glm
ROUNDING = 4e-15  # of a sum of products, relative to its terms
PAST_DOUBT = 1e-3  # a relatively longer residual is no rounding error, which spares most columns a solve


class NullSpace(NamedTuple):
    """A vector for each aliased column, whose product with every training row is `level`.

    The level is zero unless cutpoints stand in for an intercept. `typical` is the size of the terms in that product.
    """

    vectors: NDArray
    level: NDArray
    typical: NDArray

    def excludes(self, X: Matrix) -> NDArray:
        """Which rows lie outside the span of the training rows."""
        return (
            abs(X @ self.vectors - self.level) > 10 * RANK_TOLERANCE * (abs(X) @ abs(self.vectors) + self.typical)
        ).any(1)


def dependencies(R: NDArray, norms: NDArray) -> tuple[NDArray, NDArray]:
    """A null vector for each column that those before it span, and each column's variance inflation.

    A column is spanned if its residual is within the tolerance of its norm, or is only the rounding error of the
    columns that explain it, as when a duration follows two large time stamps. Its inflation is then infinite.
    """
    R, null, inflation = R.copy(), np.eye(R.shape[1]), np.full(R.shape[1], np.inf)
    kept: list[int] = []
    for j, norm in enumerate(norms):
        rank = len(kept)
        length, weights = abs(R[rank, j]) if rank < len(R) else 0.0, np.zeros(rank)
        if length < PAST_DOUBT * norm:
            weights = solve_triangular(R[:rank, kept], R[:rank, j])
        if length > max(RANK_TOLERANCE * norm, ROUNDING * abs(weights) @ norms[kept]):
            kept.append(j)
            continue
        null[kept, j] = -weights
        if rank + 1 < len(R) and j + 1 < len(norms):  # the later columns must be triangular without this one
            R[rank:, j + 1 :] = qr_delete(np.eye(len(R) - rank), R[rank:, j:], 0, which="col")[1]
    inverse = solve_triangular(R[: len(kept), kept] / norms[kept], np.eye(len(kept)))
    inflation[kept] = (inverse**2).sum(1)
    return np.delete(null, kept, axis=1), inflation


def last_columns(null: NDArray) -> NDArray:
    """The columns in which null vectors of unit size end, once they are combined so that no two end in the same one."""
    last = []
    while null.shape[1]:
        sizes = abs(null).max(1)
        last.append(j := np.flatnonzero(sizes > min(10 * RANK_TOLERANCE, sizes.max() / 2))[-1])
        k = np.argmax(abs(null[j]))
        null = np.delete(null[:j] - np.outer(null[:j, k], null[j] / null[j, k]), k, axis=1)
    return np.array(last)


def random_null_vectors(gram: Matrix, diagonal: NDArray, negligible: float) -> NDArray:
    """Three vectors from the null space of a sparse Gram matrix, in which a column under `negligible` is empty."""
    squares = gram.diagonal()
    norms = np.sqrt(np.where(filled := squares > negligible**2, squares, 1.0))
    rng, bound = np.random.default_rng(0), np.flatnonzero(filled)
    null = rng.uniform(1, 2, (len(squares), 3)) * rng.choice([-1, 1], (len(squares), 3))
    gram = scale_rows(gram / norms, 1 / norms)[bound][:, bound]
    diagonal = np.flatnonzero(np.isin(bound, diagonal))
    if (gram[diagonal][:, diagonal] != 0).sum() > len(diagonal):  # a prior ties the dummies together
        diagonal = NOWHERE
    blocks = Elimination(gram, [diagonal]) if len(diagonal) else None
    schur, rest = (blocks.schur, bound[blocks.rest]) if blocks else (dense(gram), bound)
    if schur.max(initial=0) > RANK_TOLERANCE:
        upper, order, rank, _ = lapack.dpstrf(schur, tol=RANK_TOLERANCE)
        pivots, free = rest[order[:rank] - 1], rest[order[rank:] - 1]
        null[pivots] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:] @ null[free])
    if blocks:
        null[bound[blocks.first]] = -blocks.root @ (blocks.coupling @ null[rest])
    return null / norms[:, None]
