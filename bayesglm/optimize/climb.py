"""One climb to a mode, under any prior, with `aux` held at infinity if that is where it heads."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective, Point
from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.root import Root
from bayesglm.optimize.jeffreys import maximize_penalized
from bayesglm.optimize.newton import Ascent, maximize
from bayesglm.optimize.problem import INFINITE_LOG, Problem
from bayesglm.optimize.secant import hessian_cost, secant_steps


@dataclass(frozen=True, eq=False)
class Mode:
    parameters: NDArray  # internal
    point: Point | None  # None for an exact fit
    objective: Objective
    limit: str = ""  # why `aux` is at zero or infinity, if it is

    def root(self, problem: Problem) -> Root | None:
        """The square root of the inverse curvature, unless that is too large to form."""
        if self.point is None:
            return Root.of(np.zeros((len(self.parameters), 0)))
        curvature = self.point.curvature
        if not isinstance(curvature, Cholesky) and problem.has_covariance:
            curvature = self.objective.with_explicit_hessian().evaluate(self.parameters).curvature
        if not isinstance(curvature, Cholesky):
            return None
        return curvature.root.scaled(self.objective.free) if problem.prior.fixed_aux else curvature.root


def climb(problem: Problem, objective: Objective, start: NDArray) -> tuple[Mode, Ascent]:
    family, layout, prior = problem.family, problem.layout, problem.prior
    flat_aux = not (prior.proper[prior.layout.aux].any() or objective.prior.slope.any())

    def limit(parameters: NDArray) -> str:
        return family.at_limit(layout.aux_values(parameters), problem.centre) if flat_aux else ""

    def solve(objective: Objective, start: NDArray, give_up: Callable[[NDArray], bool]) -> Ascent:
        if prior.jeffreys and not family.quadratic:
            return maximize_penalized(objective, start, give_up=give_up)
        if hessian_cost(objective) == 1:
            return maximize(objective, start, give_up=give_up)
        if start is problem.start and problem.pilot and not objective.fixed_aux:
            start = secant_steps(objective, start, problem.pilot)
        return maximize(
            objective, start, give_up=give_up, shortcut=lambda at: secant_steps(objective, at, at.curvature.solve)
        )

    ascent = solve(objective, start, lambda parameters: bool(limit(parameters)))
    if reason := limit(ascent.parameters):
        objective = replace(objective, fixed_aux=True)
        ascent = solve(
            objective, layout.pack(coef=layout.read("coef", ascent.parameters), aux=INFINITE_LOG), lambda _: False
        )
    return Mode(ascent.parameters, ascent.point, objective, reason), ascent


def not_converged(problem: Problem) -> BayesGLMError:
    family = problem.family
    other_link = f", or the {family.unbounded_link} link" if family.link.has_units or family.bounded else ""
    return BayesGLMError(
        f"the optimizer did not converge for the {family}, so there is no estimate; look for extreme values "
        f'and nearly collinear columns, or try priors="weak"{other_link}'
    )
