"""One climb to a mode, under any prior, with each auxiliary parameter held at its limit if that is where it heads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Rows
from bayesglm.density.merging import merge_roughly
from bayesglm.density.objective import Objective, Point
from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.root import Root
from bayesglm.optimize import limits
from bayesglm.optimize.jeffreys import maximize_penalized
from bayesglm.optimize.newton import Ascent, maximize
from bayesglm.optimize.problem import Pilot, Problem
from bayesglm.optimize.secant import hessian_cost, secant_steps

REPEATING = 0.25  # the share of distinct rows in a sample, under which merging all the rows pays


@dataclass(frozen=True, eq=False)
class Mode:
    parameters: NDArray  # internal
    point: Point | None  # None for an exact fit
    objective: Objective
    limits: Mapping[str, str] = field(default_factory=dict)  # why each of these members is held at an end of its range

    @property
    def limit(self) -> str:
        return "; ".join(self.limits.values())

    def root(self, problem: Problem) -> Root | None:
        """The square root of the inverse curvature, unless that is too large to form."""
        if self.point is None:
            return Root.of(np.zeros((len(self.parameters), 0)))
        curvature = self.point.curvature
        if not isinstance(curvature, Cholesky) and problem.has_covariance:
            curvature = self.objective.with_explicit_hessian().evaluate(self.parameters).curvature
        if not isinstance(curvature, Cholesky):
            return None
        return curvature.root.scaled(self.objective.free) if self.objective.held.any() else curvature.root


def climb(
    problem: Problem, objective: Objective, start: NDArray, abandon: Callable[[NDArray], bool] = lambda _: False
) -> tuple[Mode, Ascent]:
    reasons: dict[str, str] = {}

    def give_up(parameters: NDArray) -> bool:
        return abandon(parameters) or bool(limits.reached(problem, objective, parameters))

    while True:
        ascent = _ascend(problem, objective, start, give_up)
        if not (found := limits.reached(problem, objective, ascent.parameters)):
            return Mode(ascent.parameters, ascent.point, objective, reasons), ascent
        start = limits.placed(found, ascent.parameters)
        for member, reason in found.items():
            objective, reasons[member.aux.name] = objective.holding(member.positions), reason


def _ascend(problem: Problem, objective: Objective, start: NDArray, give_up: Callable[[NDArray], bool]) -> Ascent:
    if problem.prior.jeffreys and not problem.family.quadratic:
        return maximize_penalized(objective, start, give_up=give_up)
    if hessian_cost(objective) == 1:
        return maximize(objective, start, give_up=give_up)
    if start is problem.start and problem.pilot and not objective.held.any():
        start = _from_sample_to_all(problem, problem.pilot, objective, give_up)
    return maximize(
        objective, start, give_up=give_up, shortcut=lambda at: secant_steps(objective, at, at.curvature.solve)
    )


def _from_sample_to_all(
    problem: Problem, pilot: Pilot, objective: Objective, give_up: Callable[[NDArray], bool]
) -> NDArray:
    """Where the rows mostly repeat, as with factors alone, one pass merges them, and their mode costs no more."""
    merge = partial(merge_roughly, problem.family, problem.squares / problem.rows.n)
    if len(merge(pilot.rows.gather())) > REPEATING * pilot.rows.n:
        return secant_steps(objective, problem.start, pilot.solve)
    merged = Rows.of(problem.rows.transform(merge).gather())
    return maximize(replace(objective, rows=merged), problem.start, give_up=give_up).parameters


def not_converged(problem: Problem) -> BayesGLMError:
    family = problem.family
    other_link = f", or the {family.unbounded_link} link" if family.link.has_units or family.bounded else ""
    return BayesGLMError(
        f"the optimizer did not converge for the {family}, so there is no estimate; look for extreme values "
        f'and nearly collinear columns, or try priors="weak"{other_link}'
    )
