"""Internal coordinates for the coefficients, in which the design has full rank and is well conditioned.

Most designs are that already, which their Gram matrix shows at no extra cost. The others are centred and multiplied by
the inverse of their QR factor. Rank is decided there, as in R's `glm`, and never from the Gram matrix. Each linear
predictor of a model in parts is treated alone, on the rows that tell something of it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse as sp
from scipy.linalg import block_diag, solve_triangular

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
    spans: tuple[slice, ...] = ()  # of the internal columns

    def recode(self, block: Block) -> Block:
        assert self.columns is not None
        return replace(block, X=centred(block.X, self.shift) @ self.columns, spans=self.spans)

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
        return cls(rows, total, sums / (total or 1.0), np.sqrt(squares), (2 * filled > rows.n) | (not sparse))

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
    used = X if w.all() else X[w > 0]
    filled = np.bincount(used.indices, minlength=X.shape[1]) if is_sparse(X) else np.count_nonzero(used, axis=0)
    return w.sum(), w @ X, w @ (X * X), filled


def _dense_columns(chosen: NDArray, shift: NDArray | None, ones: bool, X: Matrix) -> NDArray:
    X = dense(X[:, chosen]) - (0.0 if shift is None else shift[chosen])
    return np.c_[np.ones(len(X)), X] if ones else X


def _cross_product(diagonal: NDArray, chosen: Callable[[Matrix], NDArray], block: Block) -> NDArray:
    return reduce(np.add, (X[:, diagonal].T @ (chosen(X) * weights) for X, weights in _pieces(block)))


class Design(NamedTuple):
    """What is known of the columns without reading them."""

    constant: NDArray  # c with X c = 1 within each predictor, or zeros where it has none
    flat: NDArray  # only these can be aliased
    latent: NDArray  # these keep their own coefficients, since their prior is diagonal with a scale to be learned
    prior_rows: Matrix  # they stand for the proper priors, on the scale of the rows
    diagonal: NDArray
    sparse: bool

    def within(self, span: slice) -> "Design":
        diagonal = self.diagonal[(self.diagonal >= span.start) & (self.diagonal < span.stop)] - span.start
        masks = self.constant[span], self.flat[span], self.latent[span]
        return Design(*masks, self.prior_rows[:, span], diagonal, self.sparse)


class _Recoding(NamedTuple):
    """One predictor's share of a `Basis`."""

    columns: sp.csr_array
    shift: NDArray
    coefficients: sp.csr_array  # the map from the internal ones
    aliased: NDArray
    null: NullSpace


def find_basis(rows: Rows, family: Family, design: Design, spans: Sequence[slice]) -> Basis:
    every, location = spans or [slice(0, len(design.flat))], family.aux.is_location
    each = [
        _recode(rows.transform(partial(_of_predictor, family, k)), design.within(span), location)
        for k, span in enumerate(every)
    ]
    columns = sp.block_diag([own.columns for own in each], format="csr")
    shift = np.concatenate([own.shift for own in each])
    coefficients = [own.coefficients for own in each] * family.mean_width
    matrix = sp.block_diag([*coefficients, sp.eye_array(family.aux.size)], format="lil")
    if location:  # what centring took returns through the first cutpoint
        matrix[[len(shift)], : columns.shape[1]] = (shift @ columns)[None]
    aliased = np.concatenate([span.start + own.aliased for span, own in zip(every, each)])
    vectors, levels, typical = zip(*(own.null for own in each))
    null = NullSpace(block_diag(*vectors), np.concatenate(levels), np.concatenate(typical)) if len(aliased) else None
    internal = tuple(slice(*(end - int((aliased < end).sum()) for end in (span.start, span.stop))) for span in spans)
    stored = sp.csr_array if design.sparse else dense
    return Basis(stored(columns), shift if shift.any() else None, stored(matrix), aliased, null, internal)


def _of_predictor(family: Family, k: int, block: Block) -> Block:
    """With predictor k's columns, and no weight on the rows that tell nothing of it."""
    X, informs = block.parts[k] if block.spans else block.X, family.informs(block.y)[k]
    count = block.count if np.all(informs) else block.counts * informs
    return replace(block, X=X, size=None if k else block.size, count=count, offset=None, spans=())


def _recode(rows: Rows, design: Design, location: bool) -> _Recoding:
    constant, flat, latent, prior_rows, diagonal, sparse = design
    p, sums = len(flat), _Columns.of(rows, sparse)
    # Centring must not change which column counts as the later one, so it needs a constant before all the others.
    leads = constant.any() and constant[: np.count_nonzero(constant)].all() and not location
    level = constant if leads and not latent[constant != 0].any() else np.zeros(p)
    centre = np.where(sums.mostly_filled & (level == 0) & (level.any() or location), sums.means, 0.0)
    centre[diagonal] = 0
    aliased, null, inflation = _null_space(sums, flat, diagonal, centre * flat[level != 0].all(), level, location)

    kept = np.delete(np.arange(p), aliased)
    # Mixing fills a sparse column in, so that is done only to those that need it.
    mixed = np.setdiff1d(kept[((sums.mostly_filled | (inflation > SPARSE_INFLATION)) & ~latent)[kept]], diagonal)
    diagonal = np.intersect1d(diagonal, kept[~latent[kept]])
    means, R = sums.within(diagonal, partial(_dense_columns, mixed, centre, False), len(mixed))
    priors = dense(prior_rows[:, mixed]) - np.outer(prior_rows @ level, centre[mixed]) - prior_rows[:, diagonal] @ means
    inverse = solve_triangular(triangle(R, priors), np.sqrt(sums.total or 1.0) * np.eye(len(mixed)))

    plain, sources = np.setdiff1d(kept, mixed), np.r_[mixed, diagonal]
    i = np.r_[plain, np.repeat(sources, len(mixed))]
    j = np.searchsorted(kept, np.r_[plain, np.tile(mixed, len(sources))])
    entries = np.r_[np.ones(len(plain)), inverse.ravel(), -(means @ inverse).ravel()]
    columns = sp.csr_array((entries, (i, j)), (p, len(kept)))
    columns.eliminate_zeros()
    # What centring took returns through the constant.
    coefficients = columns - sp.csr_array(level[:, None]) @ (sp.csr_array(centre[None]) @ columns)

    # The tolerance bounds the norm of a column's residual, all of which may lie in one row.
    typical = sums.norms / np.sqrt(sums.total or 1.0) @ abs(null) * max(np.sqrt(rows.n) / 10, 1)
    return _Recoding(columns, centre, coefficients, aliased, NullSpace(null, location * sums.means @ null, typical))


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
