"""The linear model's marginal likelihood, which is exact and needs one pass over the rows.

With A = [X r] for the residuals r of some starting coefficients, all that it needs is Aᵀ V⁻¹ A, where V is the
covariance of y: that is Aᵀ W A less what the effects explain.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.matrices import dense, gram
from bayesglm.marginal.laplace import Integral
from bayesglm.marginal.pattern import Blocks, ByFactor, Pair
from bayesglm.marginal.precision import Precision, Products, Roles, Solution
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import GroupedBlock


def _sums(pairs: list[Pair], coef: NDArray, block: GroupedBlock) -> tuple[Blocks, ByFactor, NDArray]:
    w, r = block.weights, (block.y - block.eta(coef[None]))[0]
    own = np.empty((len(coef) + 1,) * 2)
    own[:-1, :-1] = dense(gram(block.X, block.weigh(1.0)))
    own[-1] = own[:, -1] = np.append((w * r) @ block.X, w @ r**2)
    crosses = {f: block.cross(f, [w[None]], [(w * r)[None]]) for f, g in pairs if f == g}
    return block.gram(pairs, w[None, None]), crosses, own


class Linear:
    """The unpenalized coefficients are profiled out or, if `restricted`, integrated out, which is REML."""

    def __init__(self, problem: GroupedProblem, restricted: bool) -> None:
        self.problem, self.restricted, self.columns, pattern = problem, restricted, problem.columns, problem.pattern
        self.origin = self.columns.narrowed(problem.plain.start[problem.plain.layout.coef])
        G, crosses, own = problem.reduce(partial(_sums, list(pattern.pairs), self.origin), self.columns.rows)
        self.sums = Products(G, pattern.stacked(crosses, len(own)), own)
        penalized = self.columns.penalties.penalized
        self.roles, self.degrees = Roles(penalized, penalized | restricted), problem.residual_df(restricted)
        self.solution: Solution | None = None  # of the last call

    def rounding(self, common: NDArray) -> float:
        """The gradient's error, in standard errors, from taking what the effects explain out of the sum of squares."""
        nobs, shapes = self.problem.plain.nobs, self.problem.pattern.shapes
        squares = self.sums.own[-1, -1] * np.exp(-2 * common[-1])
        return np.spacing(squares) / min(nobs**0.5, shapes[0][1] if shapes else nobs)

    def solve(self, common: NDArray, roots: ByFactor) -> Solution | None:
        """None where the variances are too far apart for the arithmetic."""
        log_sigma, (G, cross, own), penalized = common[-1], self.sums, self.roles.standard
        weight, sds = np.exp(-2 * log_sigma), self.columns.penalties.sds(roots)
        if not all(np.isfinite((root * weight).sum() ** 2) for root in roots.values()):
            return None
        sums = Products({pair: weight * block for pair, block in G.items()}, weight * cross, weight * own)
        precision = Precision(self.problem.pattern, sums, roots, sds, self.roles)
        # The unpenalized coefficients are solved for as changes from the origin, which may be large.
        residual, products = np.append(self.origin * penalized, 1.0), precision.products
        w = precision.coefficients.solve(sds * (products[:-1] @ residual))
        residual[:-1] -= sds * w
        score, v, penalty = products @ residual, precision.explained @ residual, w**2 @ penalized
        squares = residual @ score + penalty
        if not (precision.definite and squares >= 0):
            return None
        # At the mode a penalized w is its sd times its score, and has more digits where the residuals are tiny.
        np.divide(w, sds, out=score[:-1], where=penalized & (sds != 0))
        loglik = -self.problem.plain.nobs * log_sigma - (squares - penalty - v @ v) / 2
        self.solution = Solution(self.origin * ~penalized + sds * w, v, precision, score[:-1], loglik, squares)
        return self.solution

    def __call__(self, common: NDArray, roots: ByFactor) -> Integral | None:
        if (solution := self.solve(common, roots)) is None:
            return None
        problem, precision = self.problem, solution.precision
        value = precision.log_volume - problem.plain.nobs * common[-1] - solution.squares / 2
        slopes, on_sds = precision.slopes(np.append(self.origin - solution.coef, 1.0))
        slopes |= self.columns.penalties.slopes(on_sds + precision.sds * solution.score**2)
        # Were σ and every sd multiplied by t, the value would be a constant less (squares / 2t² + degrees × log t).
        on_common = np.zeros(len(common))
        on_common[-1] = solution.squares - self.degrees - sum((slopes[f] * roots[f]).sum() for f in slopes)
        return Integral(value + self.restricted * problem.log_volume, on_common, slopes)
