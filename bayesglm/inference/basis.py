"""Internal coordinates for the coefficients, in which the design has full rank and is well conditioned.

Most designs are that already, which their Gram matrix shows at no extra cost. The others are centred and multiplied by
the inverse of their QR factor. Rank is decided there, as in R's `glm`, and never from the Gram matrix.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from bayesglm.design.arrays import dense, is_sparse
from bayesglm.design.rows import Block, Rows
from bayesglm.families import Family
from bayesglm.inference.curvature import NOWHERE, Root, gram

RANK_TOLERANCE = 1e-11
DIAGONAL_FROM = 500  # columns; narrower designs gain nothing from eliminating a factor's dummies


class NullSpace(NamedTuple):
    """A vector for each aliased column, whose product with every training row is `level`.

    The level is zero unless cutpoints stand in for an intercept. `typical` is the size of the terms in that product.
    """

    vectors: NDArray
    level: NDArray
    typical: NDArray

    def excludes(self, X: Any) -> NDArray:
        """Which rows lie outside the span of the training rows."""
        return (abs(X @ self.vectors - self.level) > 1e-8 * (abs(X) @ abs(self.vectors) + self.typical)).any(1)


@dataclass(frozen=True, eq=False)
class Basis:
    """The internal design is (X − shift) `columns`, and the parameters are `matrix` times the internal ones."""

    columns: Any = None
    shift: NDArray | None = None
    matrix: Any = None
    aliased: NDArray = field(default_factory=NOWHERE.copy)
    null: NullSpace | None = None

    def recode(self, block: Block) -> Block:
        return replace(block, X=centred(block.X, self.shift) @ self.columns)

    def parameters(self, internal: NDArray) -> NDArray:
        return internal if self.matrix is None else (self.matrix @ internal.T).T

    def root(self, root: Root) -> Root:
        if self.matrix is None:
            return root
        singles = self.matrix[:, root.rows].tocsc() if len(root.rows) else None
        return Root(self.matrix @ root.panel, NOWHERE if singles is None else singles.indices, root.scales)


def centred(X: Any, shift: NDArray | None) -> Any:
    if shift is None or not is_sparse(X):
        return X if shift is None else X - shift
    return X - type(X)(np.ones((X.shape[0], 1))) @ type(X)(shift[None])


def disjoint_columns(rows: Rows, p: int) -> NDArray:
    """The longest run of columns of a sparse design that share no row, such as a large factor's dummies."""

    def next_sharing(block: Block) -> NDArray:
        X, nearest = block.X.sorted_indices(), np.full(p, p, block.X.indices.dtype)
        follower = np.append(X.indices[1:], p).astype(nearest.dtype)
        follower[X.indptr[1:] - 1] = p
        np.minimum.at(nearest, X.indices, follower[: X.nnz])
        return nearest

    if p <= DIAGONAL_FROM:
        return NOWHERE
    ends = np.minimum.accumulate(rows.reduce(next_sharing, np.minimum)[::-1])[::-1]
    start = int(np.argmax(ends - np.arange(p)))
    return np.arange(start, ends[start]) if ends[start] - start > DIAGONAL_FROM // 2 else NOWHERE


def triangle(rows: Rows, columns_of: Any) -> NDArray:
    """R of the weighted columns, from stacked factors of pieces."""

    def stacked(*factors: NDArray) -> NDArray:
        return np.linalg.qr(np.vstack(factors), mode="r")

    def of_block(block: Block) -> NDArray:
        pieces = [slice(i, i + 8192) for i in range(0, len(block), 8192)]
        return stacked(*(stacked(dense(columns_of(block.X[i])) * np.sqrt(block.weights[i, None])) for i in pieces))

    return rows.reduce(of_block, stacked)


def dependencies(R: NDArray, norms: NDArray) -> NDArray:
    """A null vector for each column that the columns before it span, to within the tolerance of its norm."""
    Q, T = np.zeros((len(R), len(R))), np.zeros((len(R), len(R)))
    kept: list[int] = []
    null = []
    for j, column in enumerate(R.T):
        rank, basis = len(kept), Q[: len(kept)]
        along = basis @ column
        along += basis @ (column - along @ basis)
        residual = column - along @ basis
        if (length := np.linalg.norm(residual)) > RANK_TOLERANCE * norms[j] and rank < len(R):
            Q[rank], T[:rank, rank], T[rank, rank] = residual / length, along, length
            kept.append(j)
        else:
            null.append(np.eye(1, R.shape[1], j)[0])
            null[-1][kept] = -solve_triangular(T[:rank, :rank], along) if rank else []
    return np.reshape(null, (-1, R.shape[1])).T


def _last_columns(null: NDArray, norms: NDArray) -> tuple[NDArray, NDArray]:
    """Reduce null vectors so that each ends in a column of its own, and return those columns and the vectors."""
    scale = np.where(norms > 0, norms, 1.0)[:, None]
    null, last = null * scale, []
    for k in range(null.shape[1]):
        size = abs(null[:, k])
        last.append(np.flatnonzero(size > 1e-7 * size.max())[-1])
        null[:, k] /= null[last[-1], k]
        others = np.setdiff1d(np.flatnonzero(null[last[-1]]), k)
        null[:, others] -= np.outer(null[:, k], null[last[-1], others])
    null[abs(null) < 1e-13 * abs(null).max(0, initial=0)] = 0
    return np.sort(np.array(last, int)), (null / scale)[:, np.argsort(last)]


def _column_sums(block: Block) -> tuple[float, NDArray, NDArray, NDArray]:
    X, w = block.X, block.weights
    filled = np.bincount(X.indices, minlength=X.shape[1]) if is_sparse(X) else np.full(X.shape[1], len(block))
    return w.sum(), w @ X, w @ (X * X), filled


def find_basis(
    rows: Rows,
    family: Family,
    constant: NDArray | None,
    flat: NDArray,
    prior_rows: NDArray,
    diagonal: NDArray,
    sparse: bool,
) -> Basis:
    """Only `flat` columns can be aliased. `prior_rows` stand for the proper priors, on the scale of the rows."""
    p, location = len(flat), family.aux.is_location
    total, sums, squares, filled = rows.reduce(_column_sums)
    norms = np.sqrt(squares)
    leads = constant is not None and constant[: np.count_nonzero(constant)].all() and not location
    centre = np.where(2 * filled > rows.n, sums / total, 0.0)
    centre[diagonal] = 0
    if constant is not None and leads:
        centre[constant != 0] = 0
    shift = centre if leads or location else None
    level_is_flat = location or (constant is not None and leads and bool(flat[constant != 0].all()))
    null = _null_space(rows, flat, diagonal, shift if level_is_flat else None, constant, location, norms, total)
    aliased, null = _last_columns(null, norms)

    kept = np.delete(np.arange(p), aliased)
    mixed = np.setdiff1d(kept, diagonal) if not sparse else kept[(2 * filled > rows.n)[kept] & ~np.isin(kept, diagonal)]
    level = np.zeros(p) if shift is None or location or constant is None else constant
    moved = np.zeros(p) if shift is None else shift
    inverse = np.eye(len(mixed))
    if len(mixed):
        R = triangle(rows, lambda X: centred(X, shift)[:, mixed])
        R = np.linalg.qr(
            np.vstack([R, (dense(prior_rows[:, mixed]) - np.outer(prior_rows @ level, moved[mixed]))]), mode="r"
        )
        inverse = solve_triangular(R, inverse) * np.sqrt(total)
    space = (
        NullSpace(null, location * sums / total @ null, norms / np.sqrt(total) @ abs(null)) if len(aliased) else None
    )
    return replace(_assemble(family, p, kept, mixed, inverse, level, shift, sparse), aliased=aliased, null=space)


def _null_space(
    rows: Rows,
    flat: NDArray,
    diagonal: NDArray,
    shift: NDArray | None,
    constant: NDArray | None,
    location: bool,
    norms: NDArray,
    total: float,
) -> NDArray:
    empty = np.flatnonzero(flat & (norms == 0))
    diagonal = diagonal[flat[diagonal] & (norms[diagonal] > 0)]
    rest = np.setdiff1d(np.flatnonzero(flat & (norms > 0)), diagonal)

    def others(X: Any) -> Any:
        chosen = dense(centred(X[:, rest], None if shift is None else shift[rest]))
        return np.c_[np.ones(X.shape[0]), chosen] if location else chosen

    # Disjoint columns are orthogonal, so the others are freed of them exactly by subtracting means.
    means = np.zeros((0, len(rest) + location))
    if len(diagonal):
        means = rows.reduce(partial(_cross_product, diagonal, others)) / norms[diagonal, None] ** 2
    null = np.zeros((len(rest) + location, 0))
    if len(null):
        R = triangle(rows, lambda X: others(X) - X[:, diagonal] @ means)
        null = dependencies(R, np.r_[[np.sqrt(total)] * location, norms[rest]])
    vectors = np.zeros((len(flat), null.shape[1] + len(empty)))
    vectors[rest, : null.shape[1]], vectors[diagonal, : null.shape[1]] = null[int(location) :], -means @ null
    vectors[empty, null.shape[1] + np.arange(len(empty))] = 1
    if shift is not None and constant is not None and not location:
        vectors -= np.outer(constant, shift @ vectors)
    return vectors


def _cross_product(diagonal: NDArray, others: Any, block: Block) -> NDArray:
    pieces = [slice(i, i + 8192) for i in range(0, len(block), 8192)]
    return np.sum([block.X[i][:, diagonal].T @ (others(block.X[i]) * block.weights[i, None]) for i in pieces], axis=0)


def _assemble(
    family: Family,
    p: int,
    kept: NDArray,
    mixed: NDArray,
    inverse: NDArray,
    level: NDArray,
    shift: NDArray | None,
    sparse: bool,
) -> Basis:
    from scipy import sparse as sp

    plain = np.setdiff1d(kept, mixed)
    i = np.r_[plain, np.repeat(mixed, len(mixed))]
    j = np.searchsorted(kept, np.r_[plain, np.tile(mixed, len(mixed))])
    columns = sp.csr_array((np.r_[np.ones(len(plain)), inverse.ravel()], (i, j)), (p, len(kept)))
    columns.eliminate_zeros()
    moved = sp.csr_array((np.zeros(p) if shift is None else shift)[None]) @ columns
    coefficients = columns - sp.csr_array(level[:, None]) @ moved
    matrix = sp.block_diag([*[coefficients] * family.width, sp.eye_array(family.aux.size)], format="lil")
    if family.aux.is_location:
        matrix[[p], : len(kept)] = moved.toarray()
    matrix = sp.csr_array(matrix)
    return Basis(columns if sparse else columns.toarray(), shift, matrix if sparse else matrix.toarray())


def with_level(block: Block, w: Any) -> Any:
    """The Gram matrix of the design with a column of ones after it."""
    X = block.X
    if is_sparse(X):
        from scipy import sparse

        return gram(sparse.hstack([X, type(X)(np.ones((len(block), 1)))], format="csr"), w)
    return gram(np.c_[X, np.ones(len(block))], w)
