"""The joint precision of the effects v and the standardized coefficients w.

The effects are eliminated first, which leaves Xᵀ V⁻¹ X: what the rows say of the coefficients, beyond what the effects
explain. Further columns may follow the coefficients', such as the residuals or `aux`, and are reduced with them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.pattern import Blocks, ByFactor, Pattern, trace_slopes


class Products(NamedTuple):
    """Zᵀ W Z, Zᵀ W A (effects, columns) and Aᵀ W A, for some columns A that begin with X."""

    G: Blocks
    cross: NDArray
    own: NDArray

    def times(self, pattern: Pattern, effects: NDArray, columns: NDArray) -> tuple[NDArray, NDArray]:
        """The whole matrix times a vector that is in these two parts."""
        return pattern.times(self.G, effects) + self.cross @ columns, effects @ self.cross + self.own @ columns


class Roles(NamedTuple):
    """For each coefficient."""

    standard: NDArray  # whether its w has a standard normal prior
    integrated: NDArray  # or else the likelihood is maximized in it


class Precision(Cholesky):
    """For vectors [v, w], where the effects are Λ v and the coefficients `sds` × w."""

    def __init__(self, pattern: Pattern, sums: Products, roots: ByFactor, sds: NDArray, roles: Roles) -> None:
        self.pattern, self.sums, self.roots, self.sds, self.roles = pattern, sums, roots, sds, roles
        self.effects, p = pattern.factor(sums.G, roots), len(sds)
        right = pattern.scaled(roots, sums.cross, transposed=True)
        self.explained = self.effects.solve(right)  # the mode of v for each column, as if that were the response
        self.products = sums.own - right.T @ self.explained if pattern.size else sums.own
        self._matrix = self.products[:p, :p] * sds * sds[:, None]
        self._matrix.flat[:: p + 1] += roles.standard
        self.coefficients = Cholesky(self._matrix)
        self.definite = self.effects.definite and self.coefficients.definite
        self.diagonal = np.concatenate([self.effects.diagonal, self.coefficients.diagonal])

    def solve(self, b: NDArray) -> NDArray:
        if not self.pattern.size:
            return self.coefficients.solve(b)
        on_v, on_w, explained = b[: self.pattern.size], b[self.pattern.size :], self.explained[:, : len(self.sds)]
        w = self.coefficients.solve(on_w - self.sds * (on_v @ explained))
        return np.concatenate([self.effects.solve(on_v) - explained @ (self.sds * w), w])

    @cached_property
    def _integrated(self) -> Cholesky:
        chosen = self.roles.integrated
        return self.coefficients if chosen.all() else Cholesky(self._matrix[chosen][:, chosen])

    @property
    def log_volume(self) -> float:
        """Of the integral of exp(−½ xᵀ H x), over v and the integrated w. A standard normal's constant cancels."""
        flat = np.count_nonzero(self.roles.integrated & ~self.roles.standard)
        return (flat * np.log(2 * np.pi) - self.effects.log_determinant - self._integrated.log_determinant) / 2

    @cached_property
    def integrated_inverse(self) -> NDArray:
        """The covariance of the integrated w, given the others, whose rows are zero."""
        if (chosen := self.roles.integrated).all():
            return self.coefficients.inverse()
        inverse = np.zeros(self._matrix.shape)
        inverse[np.ix_(chosen, chosen)] = self._integrated.inverse()
        return inverse

    @property
    def integrated_root(self) -> NDArray:
        """The root of the same, for the coefficients."""
        root = np.zeros((len(self.sds), self._integrated.size))
        root[self.roles.integrated] = self._integrated.dense_root()
        return self.sds[:, None] * root

    @property
    def covariance(self) -> NDArray:
        """Of all the coefficients."""
        return self.coefficients.inverse() * self.sds * self.sds[:, None]

    @cached_property
    def effects_inverse(self) -> Blocks:
        """The covariance of v, given the coefficients."""
        return self.pattern.inverse(self.effects)

    @cached_property
    def with_effects(self) -> NDArray:
        """The covariance of v and w."""
        return -self.explained[:, : len(self.sds)] * self.sds @ self.coefficients.inverse()

    @property
    def edf(self) -> float:
        """The effective degrees of freedom. A variable with a standard normal prior has 1 less its variance."""
        given = sum(np.einsum("aaj->", block) for (f, g), block in self.effects_inverse.items() if f == g)
        of_effects = given - (self.with_effects * self.explained[:, : len(self.sds)] * self.sds).sum()
        return float(len(self.diagonal) - of_effects - self.coefficients.inverse().diagonal() @ self.roles.standard)

    def slopes(self, residual: NDArray | None = None) -> tuple[ByFactor, NDArray]:
        """Of `log_volume` in each Λ, less those of half the square of the `residual` combination; and in `sds`.

        −½ tr(weights × Aᵀ V⁻¹ A) has the slope (Zᵀ W A − G Λ explained) weights explainedᵀ in Λ.
        """
        pattern, p, half = self.pattern, len(self.sds), self.integrated_inverse * self.sds
        on_roots = trace_slopes(self.sums.G, self.roots, self.effects_inverse)
        if pattern.size:
            weights = np.zeros(self.products.shape) if residual is None else residual * residual[:, None]
            weights[:p, :p] += half * self.sds[:, None]
            left = (self.sums.cross - pattern.times(self.sums.G, pattern.scaled(self.roots, self.explained))) @ weights
            for f, own in pattern.positions.items():
                on_roots[f] += left[own].reshape(len(own), -1) @ self.explained[own].reshape(len(own), -1).T
        return on_roots, -np.einsum("ij,ij->i", self.products[:p, :p], half)


class Solution(NamedTuple):
    """The joint mode of the effects and the coefficients, at one set of variances."""

    coef: NDArray
    v: NDArray
    precision: Precision
    score: NDArray  # the log density's slopes in the coefficients, without their penalties
    loglik: float  # given the effects and the coefficients, without `log_base`
    squares: float  # r V⁻¹ r; for other than a linear model, its expectation
