"""Jeffreys' prior, half the log determinant of the information: Firth's penalty under a canonical link.

It covers the coefficients and any cutpoints. A scale parameter such as sigma keeps its default prior, and enters the
penalty at its current estimate.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.objective import Objective, Point
from bayesglm.families import Family
from bayesglm.families.special import Real
from bayesglm.linalg.cholesky import Factorization
from bayesglm.linalg.matrices import dense
from bayesglm.optimize.newton import Ascent, maximize


@dataclass(frozen=True, eq=False)
class Penalized:
    objective: Objective
    aux: NDArray  # at which a scale parameter enters the penalty
    exact: bool = False  # whether the curvature includes the penalty's

    @property
    def family(self) -> Family:
        return self.objective.family

    def _penalty(self, parameters: NDArray) -> tuple[float, NDArray, NDArray]:
        family, rows = self.family, self.objective.rows
        covered = len(parameters) - (0 if family.aux.is_location else family.aux.size)
        at = np.r_[parameters[:covered], self.aux[: len(parameters) - covered]]
        information = dense(rows.reduce(partial(likelihood.information, family, at)))
        gradient = np.zeros(len(parameters))
        solver = Factorization(information[:covered, :covered]) if np.isfinite(information).all() else None
        if solver is None or not solver.definite:
            return np.nan, gradient, information
        gradient[:covered] = rows.reduce(partial(_penalty_gradient, family, at, solver.root.panel))
        # The prior is stated on the cutpoints themselves, not on the logarithms of their gaps.
        logged = np.flatnonzero(family.aux.logged & family.aux.is_location) + len(parameters) - family.aux.size
        gradient[logged] -= 1
        return solver.log_determinant / 2 - parameters[logged].sum(), gradient, information

    def evaluate(self, parameters: NDArray) -> Point:
        value, gradient = self.objective.gradient(parameters)
        penalty, pull, information = self._penalty(parameters)
        factorize = partial(self._curvature, parameters, pull, information)
        return Point(parameters, value + penalty, gradient + pull, factorize)

    def _curvature(self, parameters: NDArray, pull: NDArray, information: NDArray) -> Factorization:
        objective = replace(self.objective, diagonal=self.objective.diagonal[:0])
        hessian = objective.rows.reduce(partial(likelihood.expansion, self.family, parameters))[2]
        if not self.exact:
            return objective.factorize(hessian)
        # The penalty's Hessian, by differences along directions in which the information is the identity.
        solver = objective.factorize(information)
        steps = 1e-6 * solver.root.panel.T
        differences = np.array([pull - self._penalty(parameters + step)[1] for step in steps])
        bend = 1e6 * solver.upper.T @ differences
        return objective.factorize(hessian + (bend + bend.T) / 2)


def _penalty_gradient(family: Family, parameters: NDArray, root: NDArray, block: Block) -> NDArray:
    """½ tr(I⁻¹ ∂I), from each row's covariance of (η, aux) and central differences of its information."""
    coef, aux = likelihood.split(family, parameters)
    eta, width, p = block.eta(coef), family.width, coef.shape[1]
    spread = [*(block.X @ root[k * p : (k + 1) * p] for k in range(width)), *root[width * p :]]
    pairs = [(i, j) for i in range(len(spread)) for j in range(i + 1)]
    covariances = [(2 - (i == j)) * (spread[i] * spread[j]).sum(-1) for i, j in pairs]

    def trace(component: int, step: Real) -> NDArray:
        moved = np.arange(width + len(aux)) == component
        shifted = (
            np.where(family.aux.logged, aux * np.exp(step * moved[width:]), aux + step * moved[width:])
            if component >= width
            else aux
        )
        curvature = family.information(block.y, eta + step * moved[:width, None], shifted)
        return block.weigh(sum(covariance * curvature[i][j] for (i, j), covariance in zip(pairs, covariances)))

    slopes = []
    for component in range(len(spread)):
        step = 1e-3 * (np.maximum(abs(eta[component]), 1e-100) if family.link.has_units else 1.0)
        near, far = (trace(component, h) - trace(component, -h) for h in (step, 2 * step))
        slope = (8 * near - far) / (24 * step)
        slopes.append(slope @ block.X if component < width else [slope.sum()])
    return np.concatenate(slopes)


def maximize_penalized(objective: Objective, start: NDArray, **options: Any) -> Ascent:
    family = objective.family
    first = len(start) - family.aux.size
    for _ in range(20):
        penalized = Penalized(objective.with_explicit_hessian(), start[first:])
        rough = maximize(penalized, start, iterations=30, **options)
        ascent = maximize(replace(penalized, exact=True), rough.parameters, **options)
        settled = (
            family.has_dispersion
            or family.aux.is_location
            or np.allclose(ascent.parameters[first:], start[first:], 0, 1e-8)
        )
        if settled or not ascent.converged:
            return ascent
        start = ascent.parameters
    return replace(ascent, converged=False)
