"""Adaptive Gauss-Hermite quadrature over the largest factor's effects, and Laplace's method over the rest.

Given the other factors' effects u, the largest factor's levels are independent. Level j is integrated at the nodes
v = m + R t, where m is its mode and R Rᵀ the inverse of its curvature; π is each node's share of that integral. With
S the slope of a level's log-likelihood in u, the log of the product over levels, g(u), has the gradient Σ E[S] − u and
the curvature I + Σ (E[Zᵀ W Z] − Cov[S]), on which Laplace's method is used.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from bayesglm.data.rows import add
from bayesglm.density import likelihood
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.elimination import cross_product
from bayesglm.linalg.matrices import Matrix, dense, runs
from bayesglm.marginal.joining import Joining
from bayesglm.marginal.laplace import MODE_TOLERANCE, Conditional, Integral, Peak, near_pole
from bayesglm.marginal.node_passes import LARGEST, NodePasses
from bayesglm.marginal.nodes import Nodes
from bayesglm.marginal.pattern import Blocks, ByFactor, sandwiched, sum_by, trace_slopes
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import Slopes

MATRIX_ENTRIES = 1_000_000  # of the slopes in u, at a time
REFRESH = 1e-3  # the decrement above which u's curvature is formed anew; nearer the mode, the last one serves
ITERATIONS, HALVINGS = 50, 20
WIDEST = 1.5  # times the prior's sd: the spread of the nodes, where a level's density is not concave and has a flat top


@dataclass(frozen=True, eq=False)
class Levels:
    """The largest factor integrated out, at one u."""

    conditional: Conditional
    peak: Peak
    R: NDArray  # (levels, k, k)
    v: NDArray  # (k, nodes, levels)
    passes: NodePasses
    shares: NDArray  # π (nodes, levels)
    value: float  # g(u)
    mean_slopes: ByFactor  # Σ E[S], in each factor's b
    deviations: ByFactor  # S − E[S] (k, nodes, pairs)


class Quadrature:
    """It remembers the last modes, from which it finds the next in a step or two."""

    def __init__(self, problem: GroupedProblem, nodes: Nodes, v: NDArray) -> None:
        self.joining, self.nodes = Joining.of(problem.pattern), nodes
        self.problem, pattern, v = self.joining.problem(problem), self.joining.pattern, v[self.joining.places]
        self.largest, self.rest = pattern.of([LARGEST]), pattern.of(list(pattern.shapes)[1:])
        self.mode, self.u = v[: self.largest.size], v[self.largest.size :]
        self.factor: Cholesky | None = None
        self.poles = 0  # as in `Laplace`

    @property
    def v(self) -> NDArray:
        return np.r_[self.mode, self.u][np.argsort(self.joining.places)]

    def _pairs(self, f: int) -> NDArray:
        return self.problem.pattern.pairs[LARGEST, f]

    def integrate(self, common: NDArray, roots: ByFactor, u: NDArray) -> Levels | None:
        given = {f: roots[f] @ own for f, own in self.rest.split(u).items()}
        conditional = Conditional(self.problem, self.largest, common, roots, given)
        if (peak := conditional.peak(self.mode)) is None:
            return None
        self.mode, t = peak.parameters, self.nodes.points
        H = self.largest.precision(peak.G, roots)[LARGEST, LARGEST].transpose(2, 0, 1)
        if not self.problem.family.plain:
            H = H + np.maximum(WIDEST**-2 - np.linalg.eigvalsh(H)[:, :1, None], 0) * np.eye(len(t))
        R = H**-0.5 if len(t) == 1 else np.linalg.inv(np.linalg.cholesky(H)).swapaxes(1, 2)
        v = self.largest.split(self.mode)[LARGEST][:, None] + np.einsum("jab,bq->aqj", R, t)
        passes = NodePasses(conditional.at, given, np.tensordot(roots[LARGEST], v, 1))
        values, slopes, normalizer = self.problem.reduce(passes.values)
        logs = np.where(np.isnan(values), -np.inf, values) - (v * v).sum(0) / 2 + self.nodes.log_weights[:, None]
        totals = special.logsumexp(logs, axis=0)
        # Large logs would round exp(logs − totals) away from a sum of one, and the slopes that it weighs are as large.
        shares, means, deviations = special.softmax(logs, axis=0), {}, {}
        for f, S in slopes.items():
            level, other = self._pairs(f)
            S = np.where(shares[:, level] > 0, S, 0.0) if not shares.all() else S
            mean = np.einsum("kqe,qe->ke", S, shares[:, level])
            means[f], deviations[f] = sum_by(other, self.rest.shapes[f][1], mean), S - mean[:, None]
        value = totals.sum() + np.log(np.einsum("jaa->ja", R)).sum() + normalizer - u @ u / 2
        return Levels(conditional, peak, R, v, passes, shares, value, means, deviations)

    def __call__(self, common: NDArray, roots: ByFactor) -> Integral | None:
        found = self._mode_of_rest(common, roots := self.joining.roots(roots))
        family, factor = self.problem.family, self.factor
        if found is None or (factor and not family.plain and near_pole(family, self.rest.inverse(factor))):
            self.poles += bool(factor and not family.plain)
            return None
        (levels, G), volume = found, 0.0
        weights, moves, C, on_roots = levels.shares, ByFactor(), Blocks(), ByFactor()
        if self.factor is not None:
            volume = self.factor.log_determinant / 2
            weights, moves, C, on_roots = self._of_volume(levels, G, self.factor)
        slopes, at_nodes = self._node_slopes(levels, weights, moves, C)
        on_roots[LARGEST] = np.tensordot(at_nodes, levels.v, ((1, 2), (1, 2)))
        slopes, through = self._through_nodes(
            levels, slopes, np.tensordot(roots[LARGEST].T, at_nodes, 1) - weights * levels.v
        )
        on_roots[LARGEST] += through
        if self.factor is not None:
            slopes = self._through_rest(levels, self.factor, slopes, on_roots)
        aux = levels.passes.at.aux
        on_aux = self.problem.reduce(partial(likelihood.normalizer, family, aux))[1] if len(aux) else 0.0
        gradient = slopes.common + self.problem.plain.layout.pack(aux=on_aux)
        return Integral(levels.value - volume, gradient, self.joining.slopes(on_roots))

    def _node_slopes(self, levels: Levels, weights: NDArray, moves: ByFactor, C: Blocks) -> tuple[Slopes, NDArray]:
        slopes, at_nodes = self.problem.reduce(partial(levels.passes.slopes, weights, levels.shares, moves, C))
        return Slopes(*slopes), at_nodes

    def _through_nodes(self, levels: Levels, slopes: Slopes, on_v: NDArray) -> tuple[Slopes, NDArray]:
        """Add what follows from the nodes moving with m and R.

        R = C⁻ᵀ for H = C Cᵀ, so a slope R̄ in R is the slope −½ R (Φ + Φᵀ) Rᵀ in H, where Φ is the lower triangle of
        R̄ᵀ R with half its diagonal (Murray, 2016). The factor det R adds the identity to R̄ᵀ R.
        """
        R, k = levels.R, levels.R.shape[1]
        lower = np.tril(np.einsum("aqj,bq,jac->jbc", on_v, self.nodes.points, R, optimize=k > 1) + np.eye(k))
        K = R @ (lower + np.tril(lower, -1).swapaxes(1, 2)) @ R.swapaxes(1, 2)
        on_mode = self.largest.join({LARGEST: on_v.sum(1)})
        more, on_roots = levels.conditional.through_peak(
            levels.peak, {(LARGEST, LARGEST): K.transpose(1, 2, 0)}, on_mode, False
        )
        return Slopes(*add(slopes, more)), on_roots[LARGEST]

    # ---- the other factors

    def _gradient(self, levels: Levels, slopes: ByFactor, u: NDArray) -> NDArray:
        return self.rest.join({f: levels.conditional.roots[f].T @ slopes[f] for f in self.rest.shapes}) - u

    def _mode_of_rest(self, common: NDArray, roots: ByFactor) -> tuple[Levels, Blocks] | None:
        """Solve g′(u) = 0. The quadrature's g and g′ differ by its error, so steps are judged by the gradient."""
        u, levels = self.u, self.integrate(common, roots, self.u)
        if levels is None or not len(u):
            return None if levels is None else (levels, {})
        for _ in range(ITERATIONS):
            gradient = self._gradient(levels, levels.mean_slopes, u)
            decrement = np.inf if self.factor is None else gradient @ self.factor.solve(gradient)
            if self.factor is None or not MODE_TOLERANCE < decrement < REFRESH:
                G, self.factor = self._curvature(levels)
                if decrement <= MODE_TOLERANCE:
                    self.u = u
                    return (levels, G) if self.factor.definite else None
            step = self.factor.solve(gradient)
            for halving in range(HALVINGS + 1):
                trial = self.integrate(common, roots, u + step / 2**halving)
                left = gradient if trial is None else self._gradient(trial, trial.mean_slopes, u + step / 2**halving)
                if trial and left @ self.factor.solve(left) < max(gradient @ step, MODE_TOLERANCE):
                    break
            else:
                return None
            u, levels = u + step / 2**halving, trial
        return None

    @cached_property
    def _sources(self) -> sparse.csr_array:
        """One node's matrix of slopes (levels, u), holding each entry's position among the factors' own arrays."""
        grids = [
            np.broadcast_arrays(self._pairs(f)[0], own[:, self._pairs(f)[1]]) for f, own in self.rest.positions.items()
        ]
        levels, columns = (np.concatenate([grid[axis].ravel() for grid in grids]) for axis in (0, 1))
        shape = self.largest.shapes[LARGEST][1], self.rest.size
        return sparse.csr_array((np.arange(len(levels)), (levels.astype(np.int32), columns.astype(np.int32))), shape)

    def _standardized(self, levels: Levels) -> NDArray:
        """S − E[S] in u (nodes, entries), in the order of the matrix."""
        parts = [np.tensordot(levels.conditional.roots[f].T, S, 1) for f, S in levels.deviations.items()]
        return np.hstack([line for part in parts for line in part])[:, self._sources.data]

    def _as_matrices(self, entries: NDArray) -> Iterator[sparse.csr_array]:
        """The rows of several nodes at a time."""
        one = self._sources
        for part in np.array_split(entries, min(-(-entries.size // MATRIX_ENTRIES), len(entries))):
            starts = np.r_[
                (one.indptr[:-1] + one.nnz * np.arange(len(part), dtype=np.int32)[:, None]).ravel(), part.size
            ]
            yield sparse.csr_array(
                (part.ravel(), np.tile(one.indices, len(part)), starts), (len(starts) - 1, one.shape[1])
            )

    @cached_property
    def _stages(self) -> list[NDArray]:
        return [stage - self.largest.size for stage in self.problem.pattern.stages[1:]]

    def _curvature(self, levels: Levels) -> tuple[Blocks, Cholesky]:
        G = self.problem.reduce(partial(levels.passes.mean_gram, list(self.rest.pairs), levels.shares))
        H: Matrix = self.rest.matrix(self.rest.precision(G, levels.conditional.roots))
        weighted = self._standardized(levels) * np.sqrt(levels.shares).repeat(np.diff(self._sources.indptr), axis=1)
        for W in self._as_matrices(weighted):
            H = H - W.T @ W if self._stages else dense(H) - cross_product(W)
        return G, Cholesky(H, *self._stages)

    @cached_property
    def _reach(self) -> sparse.coo_array:
        """The entries of u's curvature: the effects that share a level of the largest factor."""
        one = self._sources
        ones = sparse.csr_array((np.ones(one.nnz), one.indices, one.indptr), one.shape)
        return sparse.coo_array(ones.T @ ones if self._stages else np.ones((self.rest.size,) * 2))

    def _of_volume(self, levels: Levels, G: Blocks, factor: Cholesky) -> tuple[NDArray, ByFactor, Blocks, ByFactor]:
        """What g − ½ log det of u's curvature asks of `NodePasses.slopes`, and its slopes in the other factors' Λ.

        With Σ the inverse curvature, tr(Σ × curvature) is E[τ] for τ = tr(Σ Zᵀ W Z) − (S − E S)ᵀ Σ (S − E S), and the
        derivative of an expectation over the nodes is E[dτ] + Cov[τ, d log-likelihood].
        """
        roots, shares, one, reach = levels.conditional.roots, levels.shares, self._sources, self._reach
        inverse = sparse.csr_array((factor.selected_inverse(*reach.coords), reach.coords), reach.shape)
        K = self.rest.blocks(inverse[self.rest.entries])
        C, covariance = sandwiched(roots, K), inverse if self._stages else dense(inverse)
        deviations = self._standardized(levels)
        solved = np.concatenate(
            [_on_pattern(run, covariance) for W in self._as_matrices(deviations) for _, run in runs(W)]
        )
        solved = solved.reshape(deviations.shape)
        tau = self.problem.reduce(partial(levels.passes.traces, C)) - np.add.reduceat(
            solved * deviations, one.indptr[:-1], axis=1
        )
        tau = np.where(shares > 0, tau, 0.0)
        by_factor, moves, on_roots = solved[:, np.argsort(one.data)], {}, trace_slopes(G, roots, K)
        for f, S in levels.deviations.items():
            own, by_factor = np.split(by_factor, [S[:, 0].size], axis=1)
            own = own.reshape(len(own), len(S), -1).swapaxes(0, 1)
            moves[f] = np.tensordot(roots[f], own, 1)
            on_roots[f] += np.tensordot(S * shares[:, self._pairs(f)[0]], own, ((1, 2), (1, 2)))
        return shares * (1 - (tau - (shares * tau).sum(0)) / 2), moves, C, on_roots

    def _through_rest(self, levels: Levels, factor: Cholesky, slopes: Slopes, on_roots: ByFactor) -> Slopes:
        """Add what follows from u moving, by the adjoint λ: the derivatives of λ · Σ E[S]."""
        roots, shares = levels.conditional.roots, levels.shares
        adjoint = self.rest.split(factor.solve(self._gradient(levels, slopes.effects, self.u)))
        moves = {f: (roots[f] @ own)[:, None, self._pairs(f)[1]] for f, own in adjoint.items()}
        along = sum(
            sum_by(self._pairs(f)[0], shares.shape[1], (S * moves[f]).sum(0)) for f, S in levels.deviations.items()
        )
        moves = {f: np.broadcast_to(own, levels.deviations[f].shape) for f, own in moves.items()}
        more, at_nodes = self._node_slopes(levels, shares * along, moves, {})
        slopes = Slopes(*add(slopes, more))
        on_roots[LARGEST] += np.tensordot(at_nodes, levels.v, ((1, 2), (1, 2)))
        for f, u in self.rest.split(self.u).items():
            on_roots[f] += slopes.effects[f] @ u.T + levels.mean_slopes[f] @ adjoint[f].T
        return slopes


def _on_pattern(W: Matrix, covariance: Matrix) -> NDArray:
    """The entries of W × covariance where W has entries."""
    assert isinstance(W, sparse.csr_array)
    return (W @ covariance)[np.arange(W.shape[0]).repeat(np.diff(W.indptr)), W.indices]
