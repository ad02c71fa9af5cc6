"""Laplace's approximation to the integral over the effects, and its exact gradient.

With f(v) = log p(y | Λv) − ½|v|², its mode v̂ and H = −f″(v̂), the log of the integral is f(v̂) − ½ log det H.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import add
from bayesglm.density.objective import Point
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.passes import RowsAt
from bayesglm.marginal.pattern import Blocks, ByFactor, Pattern, sandwiched, trace_slopes
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import Slopes
from bayesglm.optimize.newton import maximize

# log det H is not stationary at v̂, and its gradient is differenced, so v̂ is needed to about eight digits.
MODE_TOLERANCE = 1e-15
WIDEST = 10.0  # the variance of some v, past which a pole is near; its prior's is 1
MOST_MISSES = 3  # trial points without a usable mode, after which a climb is taken to head for them


def near_pole(family: Family, K: Blocks) -> bool:
    """Unless the log-likelihood is concave, the mode can merge with a saddle, where log det H draws a search to −∞."""
    return not family.plain and any(np.einsum("aaj->aj", K[f, f]).max() > WIDEST for f, g in K if f == g)


class Integral(NamedTuple):
    """A log marginal likelihood, and its derivatives in the coefficients and `aux`, and in each Λ.

    The value leaves out `GroupedProblem.log_base`, which would hide how large the sum and its rounding error are.
    """

    value: float
    common: NDArray
    roots: ByFactor


@dataclass(frozen=True, eq=False)
class Peak(Point):
    """f at some v, with the log-likelihood's slopes in b and minus its Hessian."""

    slopes: ByFactor
    G: Blocks

    @property
    def factor(self) -> Cholesky:
        assert isinstance(self.curvature, Cholesky)
        return self.curvature


@dataclass(frozen=True, eq=False)
class Conditional:
    """f for the factors of `pattern`, given all the other parameters and the other factors' effects."""

    problem: GroupedProblem
    pattern: Pattern
    common: NDArray
    roots: ByFactor
    given: ByFactor

    @property
    def family(self) -> Family:
        return self.problem.family

    def effects(self, v: NDArray) -> ByFactor:
        return self.given | self.pattern.effects(self.roots, v)

    def standardized(self, slopes: ByFactor) -> NDArray:
        """Slopes in v, from those in b."""
        return self.pattern.join({f: self.roots[f].T @ slopes[f] for f in self.pattern.shapes})

    @property
    def at(self) -> RowsAt:
        return RowsAt.of(self.problem.plain.layout, self.common)

    def longest(self, step: NDArray) -> float:
        return 1.0

    def evaluate(self, parameters: NDArray) -> Peak:
        v, pattern = parameters, self.pattern
        value, slopes, G = self.problem.reduce(partial(self.at.expansion, list(pattern.pairs), self.effects(v)))
        return Peak(
            v, value - v @ v / 2, self.standardized(slopes) - v, partial(pattern.factor, G, self.roots), slopes, G
        )

    def peak(self, start: NDArray) -> Peak | None:
        """The mode, from `start` or else from zero."""
        for v in (start, 0 * start):
            if (ascent := maximize(self, v, tolerance=MODE_TOLERANCE)).converged:
                assert isinstance(ascent.point, Peak)
                return ascent.point
        return None

    def through_peak(self, peak: Peak, K: Blocks, on_mode: NDArray, direct: bool) -> tuple[Slopes, ByFactor]:
        """The derivatives of −½ tr(K H) + `on_mode`·v̂, and of f(v̂) too if `direct`, with v̂ free to follow.

        They are in the common parameters and every factor's b, and in Λ. Since f′(v̂) = 0, dv̂ = H⁻¹ df′, so one
        solve for the adjoint λ carries every derivative through the mode.
        """
        pattern, effects, reduce = self.pattern, self.effects(peak.parameters), self.problem.reduce
        trace = Slopes(*reduce(partial(self.at.trace, effects, sandwiched(self.roots, K))))
        adjoint = pattern.split(peak.factor.solve(self.standardized(trace.effects) + on_mode))
        moves = {f: self.roots[f] @ own for f, own in adjoint.items()}
        total = Slopes(*add(trace, reduce(partial(self.at.moved_scores, effects, moves, direct))))
        v, roots = pattern.split(peak.parameters), trace_slopes(peak.G, self.roots, K)
        return total, {f: roots[f] + total.effects[f] @ v[f].T + peak.slopes[f] @ adjoint[f].T for f in roots}


class Laplace:
    """It remembers the last mode, from which it finds the next in a step or two."""

    def __init__(self, problem: GroupedProblem, v: NDArray | None = None) -> None:
        self.problem, self.v, self.effects = problem, np.zeros(problem.pattern.size) if v is None else v, ByFactor()
        self.poles = 0  # how many calls were refused as too near one
        self.sharpest = 1.0  # v's largest curvature there; it multiplies the rounding of η in the gradient

    def conditional(self, common: NDArray, roots: ByFactor) -> tuple[Conditional, Peak | None]:
        conditional = Conditional(self.problem, self.problem.pattern, common, roots, {})
        peak = conditional.peak(self.v)
        if peak is None and self.effects and self.problem.family.bounded:
            # Under another Λ the last v may leave the link's domain, and so may zero. The last b does not.
            same = {f: np.linalg.pinv(roots[f]) @ b for f, b in self.effects.items()}
            peak = conditional.peak(conditional.pattern.join(same))
        if peak is not None:
            self.v, self.effects = peak.parameters, conditional.effects(peak.parameters)
            self.sharpest = peak.factor.diagonal.max(initial=1.0)
        return conditional, peak

    def __call__(self, common: NDArray, roots: ByFactor) -> Integral | None:
        conditional, peak = self.conditional(common, roots)
        if peak is None:
            return None
        if near_pole(self.problem.family, K := conditional.pattern.inverse(peak.factor)):
            self.poles += 1
            return None
        # f′ at the mode is only nearly zero, and a sharp level magnifies what is left, so it goes through the mode too.
        slopes, on_roots = conditional.through_peak(peak, K, peak.gradient, True)
        return Integral(peak.value - peak.factor.log_determinant / 2, slopes.common, on_roots)
