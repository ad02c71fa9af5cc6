"""The effects' mode and precision given all the other parameters, and how that mode follows them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.determination import not_converged
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.quadrature import Quadrature

Conditioner = Linear | Laplace  # what finds that mode


@dataclass(frozen=True, eq=False)
class Effects:
    """The normal approximation to the effects, given the other parameters."""

    v: NDArray  # its mode
    factor: Cholesky  # its precision
    response: NDArray  # dv/d(common parameters)
    information: NDArray  # the curvature in the common parameters, with v free to follow


def effects_given(problem: GroupedProblem, integrator: Conditioner, common: NDArray, roots: ByFactor) -> Effects:
    layout, pattern = problem.plain.layout, problem.pattern
    if isinstance(integrator, Linear):
        if (solution := integrator.solve(common, roots)) is None:
            raise not_converged(problem)
        precision, information = solution.precision, np.diag(layout.pack(aux=2 * problem.plain.nobs))
        information[layout.coef, layout.coef] = precision.products[layout.coef, layout.coef]
        return Effects(solution.v, precision.effects, -precision.explained * layout.located, information)
    conditional, peak = integrator.conditional(common, roots)
    if peak is None:
        raise not_converged(problem)
    own, crosses = problem.reduce(partial(conditional.at.cross, conditional.effects(peak.parameters)))
    cross = pattern.scaled(roots, pattern.stacked(crosses, layout.size), transposed=True)
    response = -peak.factor.solve(cross)
    return Effects(peak.parameters, peak.factor, response, own + cross.T @ response)


def conditioner(problem: GroupedProblem, marginal: Marginal) -> Conditioner:
    """One that starts where the marginal's integrator last was."""
    integrator = marginal.integrator
    if isinstance(integrator, Joint) or (isinstance(integrator, Linear) and problem.penalties):
        return Laplace(problem, integrator.solution and integrator.solution.v)
    return Laplace(problem, integrator.v) if isinstance(integrator, Quadrature) else integrator
