"""Robust and clustered covariances, as R's sandwich() and vcovCL() give them for a glm, and what they cannot see.

With A the root of the model's covariance and T the scores of the clusters, the sandwich is A Cᵀ C Aᵀ for C = T A.
Without clusters, each observation is one.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from bayesglm import limits
from bayesglm.classical.clusters import Clusters, intersections
from bayesglm.classical.jackknife import without_clusters, without_rows
from bayesglm.data.rows import Block, Rows, add
from bayesglm.density import likelihood
from bayesglm.linalg.cholesky import Cholesky, Penalty
from bayesglm.linalg.matrices import Matrix, dense, row_products, scale_rows, stack
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout
from bayesglm.optimize.problem import Problem

T = TypeVar("T")

RIDGE = 1e-12  # relative; lets a singular matrix be factorized, and is far below the digits that anyone reads
FULL_RANK = 1e-6  # of the whitened meat, whose eigenvalues are about one if the model is right
CONFINED = 1e-8  # a variance of the probes below this is the rounding error of a Gram matrix
PROBES = 2  # with one, two clusters would draw the same number to within that error once in 3,000 times
MOST_CROSSING = 4000  # coefficients under clusters in several ways, whose meat is dense and is decomposed
MENDED = 0.01  # the share of a variance that setting negative eigenvalues to zero may add without a note


class Robust(NamedTuple):
    root: Root
    unseen: Root | None  # of the covariance that the sandwich misses, as the model has it
    negative: Root | None = None  # of what setting negative eigenvalues to zero has added, if that matters


@dataclass(frozen=True, eq=False)
class SandwichRoot(Root):
    """A = `panel` `directions`ᵀ + `scatter`, where `directions` has orthonormal columns.

    A large factor's sandwich has this form: the score of a level moves that level and, through the panel, all others.
    """

    directions: NDArray

    @classmethod
    def around(cls, bread: Root, meat: Root) -> "SandwichRoot":
        """A Cᵀ, from A and C."""
        directions, upper = np.linalg.qr(meat.panel)
        return cls(bread.panel @ upper.T, sparse.csr_array(bread.scatter @ meat.scatter.T), directions)

    @property
    def size(self) -> int:
        return len(self.directions)

    def __getitem__(self, rows: slice | NDArray) -> "SandwichRoot":
        return replace(self, panel=self.panel[rows], scatter=self.scatter[rows])

    def mapped(self, matrix: Matrix) -> "SandwichRoot":
        return replace(self, panel=matrix @ self.panel, scatter=sparse.csr_array(matrix) @ self.scatter)

    def apply(self, u: NDArray) -> NDArray:
        return u @ self.directions @ self.panel.T + (self.scatter @ u.T).T

    def transposed(self, gradients: NDArray) -> NDArray:
        return self.directions @ (self.panel.T @ gradients) + self.scatter.T @ gradients

    def covariances(self, other: Root) -> NDArray:
        own, others = (root.scatter @ self.directions for root in (self, other))
        return super().covariances(other) + row_products(self.panel, others) + row_products(own, other.panel)

    def dense(self) -> NDArray:
        return self.panel @ self.directions.T + self.scatter.toarray()


@dataclass(frozen=True, eq=False)
class Sandwich:
    problem: Problem
    parameters: NDArray  # internal
    free: NDArray  # 1 for those that vary, and 0 for those that are held
    rows: Rows  # in the same coordinates, and not reduced to sufficient statistics
    ways: tuple[Clusters, ...]
    sampled: bool  # whether the rows' counts are sampling weights, and not numbers of copies
    jackknife: bool

    def covariance(self, bread: Root) -> Robust:
        """HC0, times G/(G − 1) for G clusters; or the jackknife, which has no such factor."""
        if len(self.ways) > 1:
            return self._in_several_ways(bread)
        clusters = self.ways[0] if self.ways else None
        totals = None if clusters is None else self._totals(clusters)
        if totals is not None and not bread.is_dense:
            return Robust(SandwichRoot.around(bread, bread.mapped(totals)), self._unseen(clusters))
        if totals is None:
            left_out = self._located if self.jackknife else None
            meat = self.rows.reduce(
                partial(_outer_products, self.problem.layout, self.parameters, self.sampled, left_out)
            )
        else:
            meat = totals.T @ totals
        if not bread.is_dense:
            return Robust(SandwichRoot.around(bread, _whitened_root(bread, meat)), self._unseen(clusters))
        factor = _square_root(bread.panel.T @ dense(meat) @ bread.panel)
        values = (factor**2).sum(0)
        full_rank = values.min() > FULL_RANK * max(values.max(), 1)
        return Robust(Root.of(bread.panel @ factor), None if full_rank else self._unseen(clusters))

    def _in_several_ways(self, bread: Root) -> Robust:
        """A difference of sandwiches can have negative eigenvalues, which are set to zero in the bread's coordinates.

        It has some wherever a way's own dummies are in the model. Such directions have no error in any case, and are
        taken out first, so that the others keep theirs. Nor may a dispersion, which is orthogonal to them, spoil them.
        """
        terms = [(sign, self._totals(clusters)) for sign, clusters in intersections(self.ways)]
        unseen = sum_of(*map(self._unseen, self.ways))
        # The levels of a large factor that lie within clusters have unseen columns of their own.
        confined = np.diff(unseen.scatter.indptr) > 0 if unseen else np.zeros(len(bread.panel), bool)
        levels = bread.scatter[:, abs(bread.scatter[confined]).sum(0) == 0]
        what, advice = "the number of coefficients that cross the clusters", "cluster in one way"
        limits.require_within(bread.panel.shape[1] + levels.shape[1], MOST_CROSSING, what, advice)
        A = np.hstack([bread.panel, levels.toarray()])
        meat = np.sum([sign * A.T @ (totals.T @ totals @ A) for sign, totals in terms], axis=0)
        if np.linalg.eigvalsh(meat)[0] >= 0:
            return Robust(Root.of(A @ _square_root(meat)), unseen)
        shown = self.problem.layout.located & ~confined
        apart = (A[shown] ** 2 <= CONFINED * (A[shown] ** 2).sum(1, keepdims=True)).all(0)
        meat = meat * (apart == apart[:, None])
        if unseen and unseen.panel.size:
            seen = linalg.null_space(np.linalg.lstsq(A[~confined], unseen.panel[~confined])[0].T, CONFINED**0.5)
            A, meat = A @ seen, seen.T @ meat @ seen
        root, added = (Root.of(A @ _square_root(sign * meat)) for sign in (1, -1))
        material = added.variances > MENDED * root.variances + CONFINED * bread.variances
        return Robust(root, unseen, added if material[shown].any() else None)

    @cached_property
    def _located(self) -> Root:
        information = self.rows.reduce(partial(likelihood.information, self.problem.family, self.parameters))
        return located_root(self.problem, information, self.free)

    def _totals(self, clusters: Clusters) -> Matrix:
        """A row for each cluster, whose outer products sum to the meat."""
        layout, codes = self.problem.layout, clusters.codes
        if not self.jackknife:
            totals = self._sum(partial(_cluster_scores, layout, self.parameters, clusters.size), codes)
            return clusters.deviations(totals)
        block = self.rows.gather()
        located = without_clusters(layout, self.parameters, self._located, codes, block)
        return _cluster_scores(layout, self.parameters, clusters.size, codes, block, located)

    def _unseen(self, clusters: Clusters | None) -> Root | None:
        """The root of the model's covariance along the directions that move the rows of one cluster only.

        The fit makes every cluster's score zero along such a direction, so the sandwich misses that variance. To find
        them, give each cluster a random number w, and let B(w) be the whitened information with the rows weighted by
        it. B(w²) − B(w)² is the variance of w over the rows that a direction moves, and vanishes just on their span.
        """
        probed = partial(_probed_information, self.problem.layout, self.parameters, not self.sampled)
        plain, squared, *probes = self._sum(probed, None if clusters is None else clusters.codes)
        root = located_root(self.problem, plain, self.free)
        levels = root.scatter.T.tocsr()
        second, *first = (row_products(levels @ sparse.csr_array(matrix), levels) for matrix in (squared, *probes))
        confined = abs(second - np.square(first).sum(0)) < CONFINED
        # The panel holds the other columns less their means within the levels. With those means it spans them whole.
        others = root.panel * (np.diff(root.scatter.indptr) == 0)[:, None]
        means = linalg.orth(levels[~confined] @ (plain @ others)) if not confined.all() else np.zeros((0, 0))
        basis = np.hstack([root.panel, root.scatter[:, ~confined] @ means])
        across = [root.transposed(probe @ basis) for probe in probes]
        values, vectors = np.linalg.eigh(basis.T @ (squared @ basis) - sum(part.T @ part for part in across))
        unseen = Root(basis @ vectors[:, abs(values) < CONFINED], root.scatter[:, confined])
        return unseen if unseen.size else None

    def _sum(self, function: Callable[[NDArray | None, Block], T], codes: NDArray | None) -> T:
        """Over the blocks, each with the clusters of its rows."""

        def terms(codes: NDArray) -> Iterator[T]:
            start = 0
            for block in self.rows.map(lambda block: block):
                yield function(codes[start : (start := start + len(block))], block)

        return self.rows.reduce(partial(function, None)) if codes is None else reduce(add, terms(codes))


def sum_of(*roots: Root | None) -> Root | None:
    """The root of the sum of the covariances that there are."""
    if len(given := [root for root in roots if root]) < 2:
        return given[0] if given else None
    return Root(np.hstack([root.panel for root in given]), sparse.hstack([root.scatter for root in given], "csr"))


def located_root(problem: Problem, information: Matrix, free: NDArray, penalty: Penalty | None = None) -> Root:
    """The root of the inverse information of the parameters that set the mean and are `free`, and zero elsewhere."""
    layout, located = problem.layout, np.flatnonzero(problem.layout.located)
    penalty = penalty and Penalty(penalty.J[:, located], penalty.weights)
    if not free[located].all():
        information = information + sparse.diags_array(1 - free)
    levels = layout.positions("coef")[:, problem.diagonal].T
    root = Cholesky(information[located][:, located], levels, penalty=penalty).root
    return root.mapped(sparse.eye_array(layout.size, format="csr")[:, located]).scaled(free)


def _row_scores(layout: Layout, parameters: NDArray, block: Block, located: NDArray | None) -> Matrix:
    """The gradient of one copy of each row (rows, parameters). `located` replaces its scores in what sets the mean."""
    family, (coef, aux) = layout.family, layout.split(parameters)
    score = family.value_and_score(block.y, block.eta(coef), aux)[1]
    if located is not None:
        score[: located.shape[1]] = located.T
    score = [part * block.sizes * np.ones(len(block)) for part in score]
    by_eta, by_aux = score[: family.width], score[family.width :]
    for k in np.flatnonzero(family.aux.logged):
        by_aux[k] += family.normalizer(family.normalizer_key(block.y, block.sizes), aux[k])[1]
    designs = likelihood.designs(family, block)
    return stack([*(scale_rows(X, part).T for X, part in zip(designs, by_eta)), *(part[None] for part in by_aux)]).T


def _outer_products(layout: Layout, parameters: NDArray, sampled: bool, left_out: Root | None, block: Block) -> Matrix:
    """The jackknife, which needs the located root, leaves out one copy of a row, but all of a sampling weight."""
    weights = block.weights if sampled else block.sizes * np.ones(len(block))
    located = None if left_out is None else without_rows(layout, parameters, left_out, weights, block)
    scores = _row_scores(layout, parameters, block, located)
    return scores.T @ scale_rows(scores, block.counts ** (2 if sampled else 1))


def _cluster_scores(
    layout: Layout, parameters: NDArray, count: int, codes: NDArray | None, block: Block, located: NDArray | None = None
) -> Matrix:
    membership = sparse.csr_array((block.counts, (codes, np.arange(len(block)))), (count, len(block)))
    return membership @ _row_scores(layout, parameters, block, located)


def _probed_information(
    layout: Layout, parameters: NDArray, copied: bool, clusters: NDArray | None, block: Block
) -> tuple[Matrix, ...]:
    """The information with the rows weighted by one, by the sum of the probes' squares, and by each probe."""
    if clusters is None:
        # Blocks must not share their numbers, and have nothing but their content to tell them apart.
        content = np.append(block.X @ np.ones(layout.columns), block.y)
        probes = np.random.default_rng(zlib.crc32(content.data)).random((len(block), PROBES))
        squares = (probes**2).sum(1) + (copied & (block.counts > 1))  # a row's copies differ among themselves
    else:
        probes = np.random.default_rng(0).random((clusters.max() + 1, PROBES))[clusters]
        squares = (probes**2).sum(1)
    weighted = (replace(block, count=block.counts * weights) for weights in (1.0, squares, *probes.T))
    return tuple(likelihood.information(layout.family, parameters, rows) for rows in weighted)


def _square_root(matrix: NDArray) -> NDArray:
    """F with orthogonal columns such that F Fᵀ is the matrix, which may be singular."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def _whitened_root(bread: Root, meat: Matrix) -> Root:
    """A square C with Cᵀ C = Aᵀ `meat` A, by a Cholesky factorization that takes the sparse columns first."""
    from scipy.sparse.linalg import splu

    inner, across = np.split(bread.transposed(meat @ bread.panel), [bread.panel.shape[1]])
    levels = bread.scatter.T @ meat @ bread.scatter
    levels = levels + sparse.diags_array(RIDGE * levels.diagonal() + np.finfo(float).tiny)
    factors = splu(levels.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    upper = scale_rows(factors.L.T, np.sqrt(abs(factors.U.diagonal())))[:, factors.perm_r]
    solved = factors.solve(across)
    panel = np.vstack([upper @ solved, _square_root(inner - across.T @ solved).T])
    return Root(panel, stack([upper, sparse.csr_array((len(inner), len(across)))]))
