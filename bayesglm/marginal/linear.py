"""The linear model's marginal likelihood, which is exact and needs one pass over the rows.

With A = [X r] for the residuals r of some starting coefficients, all that it needs is Aᵀ V⁻¹ A, where V is the
covariance of y: that is Aᵀ W A less what the effects explain.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense, gram
from bayesglm.marginal.laplace import Integral
from bayesglm.marginal.pattern import Blocks, ByFactor, Pair, trace_slopes
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import GroupedBlock


class Solution(NamedTuple):
    """The generalized least squares at one set of variances."""

    coef: NDArray
    information: Cholesky  # Xᵀ V⁻¹ X
    factor: Cholesky  # of v's precision
    explained: NDArray  # the conditional mean of v for each column of A (effects, p + 1)
    to_residual: NDArray  # the combination of A's columns that is y − X coef
    squares: float  # that residual's r V⁻¹ r

    @property
    def v(self) -> NDArray:
        return self.explained @ self.to_residual

    @property
    def covariance(self) -> NDArray:
        return self.information.solve(np.eye(len(self.coef)))


def _sums(pairs: list[Pair], coef: NDArray, block: GroupedBlock) -> tuple[NDArray, ByFactor, Blocks]:
    w, r = block.weights, (block.y - block.eta(coef))[0]
    side = (w * r) @ block.X
    products = np.block([[dense(gram(block.X, w)), side[:, None]], [side, w @ r**2]])
    crosses = {f: block.cross(f, [w[None]], [(w * r)[None]]) for f, g in pairs if f == g}
    return products, crosses, block.gram(pairs, w[None, None])


class Linear:
    """The coefficients are profiled out or, if `restricted`, integrated out, which is REML."""

    def __init__(self, problem: GroupedProblem, restricted: bool) -> None:
        self.problem, self.restricted, pattern = problem, restricted, problem.pattern
        self.origin = problem.plain.layout.read("coef", problem.plain.start)
        self.products, crosses, self.G = problem.reduce(partial(_sums, list(pattern.pairs), self.origin))
        self.cross = np.concatenate([crosses[f].transpose(2, 0, 1).reshape(-1, len(self.products)) for f in crosses])
        self.matrix = pattern.matrix(self.G)
        self.solution: Solution | None = None  # of the last call
        basis, kept = problem.plain.basis, np.delete(np.arange(problem.layout.columns), problem.plain.basis.aliased)
        # REML's flat prior is on the raw coefficients.
        self.volume = 0.0 if basis.matrix is None else np.linalg.slogdet(dense(basis.matrix)[kept, : len(kept)])[1]

    def _scaled(self, roots: ByFactor, values: NDArray) -> NDArray:
        """Each level's rows of `values`, multiplied by its factor's matrix."""
        parts = self.problem.pattern.positions.items()
        return np.concatenate([(roots[f] @ values[own.T]).reshape(-1, values.shape[1]) for f, own in parts])

    def rounding(self, common: NDArray) -> float:
        """The gradient's error, in standard errors, from taking what the effects explain out of the sum of squares."""
        (log_sigma,), levels = common[self.problem.plain.layout.aux], self.problem.pattern.shapes[0][1]
        return np.spacing(self.products[-1, -1] * np.exp(-2 * log_sigma)) / min(self.problem.plain.nobs**0.5, levels)

    def solve(self, common: NDArray, roots: ByFactor) -> Solution | None:
        """None where the variances are too far apart for the arithmetic."""
        layout = self.problem.plain.layout
        (log_sigma,), p = common[layout.aux], layout.columns
        # All depends on Λ/σ alone, but for the scale of the residuals.
        precision, relative = np.exp(-2 * log_sigma), {f: root * np.exp(-log_sigma) for f, root in roots.items()}
        if not all(np.isfinite(root * precision).all() for root in relative.values()):
            return None
        factor = self.problem.pattern.factor(self.G, relative)
        right = self._scaled({f: root.T for f, root in relative.items()}, self.cross)
        explained = factor.solve(right)
        products = precision * (self.products - right.T @ explained)
        information = Cholesky(products[:p, :p])
        to_residual = np.r_[-information.solve(products[:p, p]), 1.0]
        squares = to_residual @ products @ to_residual
        if not (factor.definite and information.definite and squares >= 0):
            return None
        explained *= np.exp(-log_sigma)
        self.solution = Solution(self.origin[0] - to_residual[:p], information, factor, explained, to_residual, squares)
        return self.solution

    def __call__(self, common: NDArray, roots: ByFactor) -> Integral | None:
        if (solution := self.solve(common, roots)) is None:
            return None
        problem, pattern, layout = self.problem, self.problem.pattern, self.problem.plain.layout
        (log_sigma,), p, nobs = common[layout.aux], layout.columns, problem.plain.nobs
        value = -nobs * log_sigma - (solution.squares + solution.factor.log_determinant) / 2
        on_sigma, weights = solution.squares - nobs, np.outer(solution.to_residual, solution.to_residual)
        if self.restricted:
            value += (p * np.log(2 * np.pi) - solution.information.log_determinant) / 2 + self.volume
            on_sigma += p
            weights[:p, :p] += solution.covariance
        # −½ tr(weights × Aᵀ V⁻¹ A) has the slope (Zᵀ W residuals) weights explainedᵀ / σ in Λ/σ.
        sigma, explained = np.exp(log_sigma), solution.explained
        unexplained = (self.cross - self.matrix @ self._scaled(roots, explained)) @ weights / sigma
        relative = {f: root / sigma for f, root in roots.items()}
        slopes = trace_slopes(self.G, relative, pattern.inverse(solution.factor))
        for f, own in pattern.positions.items():
            slopes[f] += np.tensordot(unexplained[own], explained[own], ((1, 2), (1, 2)))
        on_sigma -= sum((slopes[f] * relative[f]).sum() for f in slopes)
        return Integral(value, layout.pack(aux=on_sigma), {f: slope / sigma for f, slope in slopes.items()})
