"""Internal coordinates for the coefficients, in which the design has full rank and is well conditioned.

Most designs are that already, which their Gram matrix shows at no extra cost. The others are centred and multiplied by
the inverse of their QR factor. Rank is decided there, as in R's `glm`, and never from the Gram matrix.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse as sp
from scipy.linalg import solve_triangular

from bayesglm.data.rows import Block, Rows
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.linalg.matrices import NOWHERE, Matrix, dense, is_sparse, triangle
from bayesglm.linalg.rank import NullSpace, dependencies, last_columns
from bayesglm.linalg.root import Root

SPARSE_INFLATION = 1e7  # of a variance; past this, normal equations keep too few digits
UNDERFLOW = 1e-290  # a sum of squares under this has lost digits
PIECE = 8192  # rows
DIAGONAL_FROM = 500  # columns; narrower designs gain nothing from eliminating a factor's dummies


@dataclass(frozen=True, eq=False)
class Basis:
    """The internal design is (X − shift) `columns`, and the parameters are `matrix` times the internal ones."""

    columns: Matrix | None = None
    shift: NDArray | None = None
    matrix: Matrix | None = None
    aliased: NDArray = field(default_factory=NOWHERE.copy)
    null: NullSpace | None = None

    def recode(self, block: Block) -> Block:
        assert self.columns is not None
        return replace(block, X=centred(block.X, self.shift) @ self.columns)

    def parameters(self, internal: NDArray) -> NDArray:
        if self.matrix is None:
            return internal
        return (self.matrix @ internal.reshape(-1, internal.shape[-1]).T).T.reshape(*internal.shape[:-1], -1)

    def root(self, root: Root) -> Root:
        return root if self.matrix is None else root.mapped(self.matrix)


def centred(X: Matrix, shift: NDArray | None) -> Matrix:
    if shift is None or not is_sparse(X):
        return X if shift is None else X - shift
    return X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(shift[None])


def disjoint_columns(rows: Rows, p: int) -> NDArray:
    """The longest run of columns of a sparse design that share no row, such as a large factor's dummies."""

    def next_sharing(block: Block) -> NDArray:
        X = block.X.sorted_indices()
        nearest = np.full(p, p, X.indices.dtype)
        follower = np.append(X.indices[1:], p).astype(nearest.dtype)
        follower[X.indptr[1:] - 1] = p
        np.minimum.at(nearest, X.indices, follower[: X.nnz])
        return nearest

    if p <= DIAGONAL_FROM:
        return NOWHERE
    ends = np.minimum.accumulate(rows.reduce(next_sharing, lambda a, b: np.minimum(a, b))[::-1])[::-1]
    start = int(np.argmax(ends - np.arange(p)))
    return np.arange(start, ends[start]) if ends[start] - start > DIAGONAL_FROM // 2 else NOWHERE


def weighted_triangle(rows: Rows, chosen: Callable[[Matrix], NDArray]) -> NDArray:
    """R of the chosen columns, with each row weighted."""

    def of_block(block: Block) -> NDArray:
        return reduce(triangle, (triangle(chosen(X) * np.sqrt(weights)) for X, weights in _pieces(block)))

    return rows.reduce(of_block, triangle)


def _pieces(block: Block) -> Iterator[tuple[Matrix, NDArray]]:
    """Runs of rows that are small enough to be made dense, with their weights."""
    return ((block.X[i : i + PIECE], block.weights[i : i + PIECE, None]) for i in range(0, len(block), PIECE))


class _Columns(NamedTuple):
    """The design's columns, with their weighted sums."""

    rows: Rows
    total: float  # of the weights
    means: NDArray
    norms: NDArray
    mostly_filled: NDArray  # true of every column of a dense design

    @classmethod
    def of(cls, rows: Rows, sparse: bool) -> "_Columns":
        total, sums, squares, filled = rows.reduce(_column_sums)
        if ((squares < UNDERFLOW) & (filled > 0)).any():
            raise BayesGLMError(
                "the data holds numbers whose squares underflow; change the units of the smallest columns"
            )
        return cls(rows, total, sums / total, np.sqrt(squares), (2 * filled > rows.n) | (not sparse))

    def within(self, diagonal: NDArray, chosen: Callable[[Matrix], NDArray], count: int) -> tuple[NDArray, NDArray]:
        """The regression of `count` dense columns on the disjoint ones, and the R factor of its residuals.

        Disjoint columns are orthogonal, so that regression is a mean within each.
        """
        if not count:
            return np.zeros((len(diagonal), 0)), np.zeros((0, 0))
        if not len(diagonal):
            return np.zeros((0, count)), weighted_triangle(self.rows, chosen)
        squares = np.where(self.norms[diagonal] > 0, self.norms[diagonal], 1.0) ** 2
        means = self.rows.reduce(partial(_cross_product, diagonal, chosen)) / squares[:, None]
        return means, weighted_triangle(self.rows, lambda X: chosen(X) - X[:, diagonal] @ means)


def _column_sums(block: Block) -> tuple[float, NDArray, NDArray, NDArray]:
    X, w = block.X, block.weights
    filled = np.bincount(X.indices, minlength=X.shape[1]) if is_sparse(X) else np.count_nonzero(X, axis=0)
    return w.sum(), w @ X, w @ (X * X), filled


def _dense_columns(chosen: NDArray, shift: NDArray | None, ones: bool, X: Matrix) -> NDArray:
    X = dense(X[:, chosen]) - (0.0 if shift is None else shift[chosen])
    return np.c_[np.ones(len(X)), X] if ones else X


def _cross_product(diagonal: NDArray, chosen: Callable[[Matrix], NDArray], block: Block) -> NDArray:
    return reduce(np.add, (X[:, diagonal].T @ (chosen(X) * weights) for X, weights in _pieces(block)))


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
    p, location, design = len(flat), family.aux.is_location, _Columns.of(rows, sparse)
    # Centring must not change which column counts as the later one, so it needs a constant before all the others.
    leads = constant is not None and constant[: np.count_nonzero(constant)].all() and not location
    level = constant if constant is not None and leads else np.zeros(p)
    centre = np.where(design.mostly_filled & (level == 0) & (leads or location), design.means, 0.0)
    centre[diagonal] = 0
    aliased, null, inflation = _null_space(design, flat, diagonal, centre * flat[level != 0].all(), level, location)

    kept = np.delete(np.arange(p), aliased)
    # Mixing fills a sparse column in, so that is done only to those that need it.
    mixed = np.setdiff1d(kept[(design.mostly_filled | (inflation > SPARSE_INFLATION))[kept]], diagonal)
    diagonal = np.intersect1d(diagonal, kept)
    means, R = design.within(diagonal, partial(_dense_columns, mixed, centre, False), len(mixed))
    priors = dense(prior_rows[:, mixed]) - np.outer(prior_rows @ level, centre[mixed]) - prior_rows[:, diagonal] @ means
    inverse = solve_triangular(triangle(R, priors), np.sqrt(design.total) * np.eye(len(mixed)))

    plain, sources = np.setdiff1d(kept, mixed), np.r_[mixed, diagonal]
    i = np.r_[plain, np.repeat(sources, len(mixed))]
    j = np.searchsorted(kept, np.r_[plain, np.tile(mixed, len(sources))])
    entries = np.r_[np.ones(len(plain)), inverse.ravel(), -(means @ inverse).ravel()]
    columns = sp.csr_array((entries, (i, j)), (p, len(kept)))
    columns.eliminate_zeros()
    matrix = _to_parameters(family, columns, centre, level)

    # The tolerance bounds the norm of a column's residual, all of which may lie in one row.
    typical = design.norms / np.sqrt(design.total) @ abs(null) * max(np.sqrt(rows.n) / 10, 1)
    space = NullSpace(null, location * design.means @ null, typical) if len(aliased) else None
    stored = sp.csr_array if sparse else dense
    return Basis(stored(columns), centre if centre.any() else None, stored(matrix), aliased, space)


def _null_space(
    design: _Columns, flat: NDArray, diagonal: NDArray, shift: NDArray, level: NDArray, location: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """The aliased columns, as many null vectors, and the variance inflation of the flat columns."""
    norms, first = design.norms, int(location)
    empty = np.flatnonzero(flat & (norms == 0))
    diagonal = diagonal[flat[diagonal] & (norms[diagonal] > 0)]
    rest = np.setdiff1d(np.flatnonzero(flat & (norms > 0)), diagonal)
    means, R = design.within(diagonal, partial(_dense_columns, rest, shift, location), first + len(rest))
    null, found = dependencies(R, np.r_[[np.sqrt(design.total)] * first, norms[rest]])
    count, inflation = null.shape[1], np.zeros(len(flat))
    aliased = np.r_[np.r_[np.full(first, -1), rest][np.isinf(found)], empty]
    vectors = np.zeros((len(flat), len(aliased)))
    vectors[rest, :count], vectors[diagonal, :count], inflation[rest] = null[first:], -means @ null, found[first:]
    vectors[empty, count + np.arange(len(empty))] = 1
    vectors -= np.outer(level, shift @ vectors)
    if len(diagonal) and len(early := np.flatnonzero(aliased[:count] < diagonal[0])):
        # The disjoint columns were taken first, but it is the later column that goes.
        shares = vectors[:, early] * norms[:, None]
        aliased[early] = last_columns(shares / abs(shares).sum(0))
    return np.sort(aliased), vectors, inflation


def _to_parameters(family: Family, columns: sp.csr_array, shift: NDArray, level: NDArray) -> sp.csr_array:
    """The map from internal parameters. What centring took returns through the constant or the first cutpoint."""
    moved = sp.csr_array(shift[None]) @ columns
    coefficients = columns - sp.csr_array(level[:, None]) @ moved
    matrix = sp.block_diag([*[coefficients] * family.width, sp.eye_array(family.aux.size)], format="lil")
    if family.aux.is_location:
        matrix[[len(shift)], : columns.shape[1]] = moved.toarray()
    return sp.csr_array(matrix)
