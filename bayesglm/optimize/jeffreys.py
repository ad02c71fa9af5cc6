"""Jeffreys' prior, half the log determinant of the information: Firth's penalty under a canonical link.

It covers the coefficients and any cutpoints. A scale parameter such as sigma keeps its default prior, and enters the
penalty at its current estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.objective import Objective, Point
from bayesglm.density.rows import row_covariances
from bayesglm.families.special import Real
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import NOWHERE, dense
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout
from bayesglm.optimize.newton import Ascent, maximize

ROW_STEP = 1e-3  # of η, in a five-point difference, whose error is of its fourth power
HESSIAN_STEP = 1e-6  # standard errors, in a forward difference of the penalty's gradient
ROUGH_ITERATIONS = 30  # with the likelihood's curvature alone, which is cheap but converges only linearly
ROUNDS, SETTLED = 20, 1e-8  # of updating the scale parameter in the penalty, and the change that ends them


@dataclass(frozen=True, eq=False)
class Penalized:
    objective: Objective
    aux: NDArray  # at which a scale parameter enters the penalty
    exact: bool = False  # whether the curvature includes the penalty's

    def longest(self, step: NDArray) -> float:
        return self.objective.longest(step)

    def _penalty(self, parameters: NDArray) -> tuple[float, NDArray, NDArray]:
        """Its value and gradient, and the information."""
        layout, rows, covered = self.objective.layout, self.objective.rows, self.objective.layout.located
        at = np.where(covered, parameters, layout.pack(aux=self.aux))
        information = dense(rows.reduce(partial(likelihood.information, layout.family, at)))
        gradient = np.zeros(layout.size)
        factor = Cholesky(information[covered][:, covered]) if np.isfinite(information).all() else None
        if factor is None or not factor.definite:
            return np.nan, gradient, information
        gradient[covered] = rows.reduce(partial(_penalty_gradient, layout, at, factor.root))
        # The prior is stated on the cutpoints themselves, not on the logarithms of their gaps.
        gaps = covered & layout.logged
        return factor.log_determinant / 2 - parameters[gaps].sum(), gradient - gaps, information

    def evaluate(self, parameters: NDArray) -> Point:
        value, gradient = self.objective.gradient(parameters)
        penalty, slope, information = self._penalty(parameters)
        factorize = partial(self._curvature, parameters, slope, information)
        return Point(parameters, value + penalty, gradient + slope, factorize)

    def _curvature(self, parameters: NDArray, slope: NDArray, information: NDArray) -> Cholesky:
        objective = replace(self.objective, diagonal=NOWHERE)
        hessian = objective.rows.reduce(partial(likelihood.expansion, objective.family, parameters))[2]
        if not self.exact:
            return objective.factorize(hessian)
        # The penalty's Hessian, by differences along directions in which the information is the identity.
        factor = objective.factorize(information)
        differences = [slope - self._penalty(parameters + HESSIAN_STEP * step)[1] for step in factor.root.panel.T]
        own = factor.upper.T @ np.array(differences) / HESSIAN_STEP
        return objective.factorize(hessian + (own + own.T) / 2)


def _penalty_gradient(layout: Layout, parameters: NDArray, root: Root, block: Block) -> NDArray:
    """½ tr(I⁻¹ ∂I), from each row's covariance of (η, cutpoints) and central differences of its information."""
    family, eta, aux = layout.family, block.eta(layout.read("coef", parameters)), parameters[layout.aux]
    covariances = row_covariances(layout, block.X, root)
    width, size = family.width, covariances.shape[1]

    def trace(component: int, step: Real) -> Real:
        moved = np.arange(width + len(aux)) == component
        values = family.aux.values(aux + step * moved[width:] if component >= width else aux)
        curvature = family.information(block.y, eta + step * moved[:width, None], values)
        return sum((2 - (i == j)) * covariances[:, i, j] * curvature[i][j] for i in range(size) for j in range(i + 1))

    slopes = []
    for component in range(size):
        step = ROW_STEP * family.unit_step(eta[component]) if component < width else ROW_STEP
        near, far = (trace(component, h) - trace(component, -h) for h in (step, 2 * step))
        slopes.append((8 * near - far) / (24 * step))
    return likelihood.pull_back(family, block, slopes)


def maximize_penalized(objective: Objective, start: NDArray, *, give_up: Callable[[NDArray], bool]) -> Ascent:
    family, aux = objective.family, objective.layout.aux
    for _ in range(ROUNDS):
        penalized = Penalized(objective.with_explicit_hessian(), start[aux])
        rough = maximize(penalized, start, iterations=ROUGH_ITERATIONS, give_up=give_up)
        ascent = maximize(replace(penalized, exact=True), rough.parameters, give_up=give_up)
        settled = np.allclose(ascent.parameters[aux], start[aux], 0, SETTLED)
        if settled or family.has_dispersion or family.aux.is_location or not ascent.converged:
            return ascent
        start = ascent.parameters
    return replace(ascent, converged=False)
