"""Climbs that hold an auxiliary parameter at its limit, if that is where it heads."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError
from bayesglm.marginal import search
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.laplace import MOST_MISSES
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.search import Summit
from bayesglm.optimize.limits import placed, reached, runaway
from bayesglm.optimize.members import Member

CLOSE = 1e-8  # the Newton decrement at the end of a climb
SAME_HEIGHT = 1e-4
NO_RESIDUALS = 0.01  # degrees of freedom
INTERPOLATES = "the likelihood is highest where the shrunk columns fit the response exactly, so {} is held near there"


def to_summit(problem: GroupedProblem, marginal: Marginal, start: Summit) -> tuple[Marginal, Summit]:
    while True:
        watch = _Watch(problem, marginal)
        summit = search.climb(marginal, start, CLOSE, watch)
        if not (found := watch.found(summit.x, stuck=not summit.converged)):
            return marginal, summit
        held = _holding(problem, marginal, summit.x, found)
        kept, x = held.free[marginal.free], held.base[held.free]
        marginal, start = held, Summit(x, np.nan, x, summit.curvature[np.ix_(kept, kept)], False)


def idle(problem: GroupedProblem, marginal: Marginal) -> NDArray:
    """The elements of φ that belong to a part at its limit, where they change nothing."""
    factors, rows, _ = marginal.coordinates.entries
    predictors = [problem.predictor_of(f, row) for f, row in zip(factors, rows)]
    return np.isin(predictors, [member.predictor for member in marginal.limits if member.predictor])


def interpolates(marginal: Marginal) -> bool:
    return any(not member.aux.levels_off for member in marginal.limits)


class _Watch:
    def __init__(self, problem: GroupedProblem, marginal: Marginal) -> None:
        self.problem, self.marginal, free = problem, marginal, marginal.free[: problem.plain.layout.size]
        members = [member for member in problem.plain.members if free[member.positions].all()]
        self.objective = problem.outer.objective().holding(~free) if any(m.aux.levels_off for m in members) else None
        may_vanish = problem.plain.interpolates and problem.penalties and not problem.outer.prior.proper[-1]
        self.scales = [m for m in members if may_vanish and m.aux.logged.all() and not m.aux.levels_off]
        if isinstance(marginal.integrator, Joint):
            marginal.integrator.missed.clear()

    def __call__(self, x: NDArray) -> bool:
        return bool(self.found(x))

    def found(self, x: NDArray, stuck: bool = False) -> dict[Member, str]:
        """The members at a limit, with the reasons. x is the last point that was evaluated."""
        problem, integrator, found = self.problem, self.marginal.integrator, {}
        if self.objective is not None:
            common = self.marginal.split(x)[0]
            if reason := runaway(problem.plain, self.objective, common, failed=stuck):
                raise BayesGLMError(reason)
            found = reached(problem.plain, self.objective, common)
            found = {member: reason for member, reason in found.items() if self._is_as_high(x, member)}
        if isinstance(integrator, Joint) and len(integrator.missed) >= (1 if stuck else MOST_MISSES):
            found |= integrator.missed[-1]
        if self.scales and isinstance(integrator, Linear | Joint) and (solution := integrator.solution):
            left = problem.rows.n - solution.precision.edf
            found |= {member: INTERPOLATES.format(member.aux.name) for member in self.scales if left < NO_RESIDUALS}
        return found

    def _is_as_high(self, x: NDArray, member: Member) -> bool:
        """A part's coefficients may be far out while its effects bring some levels back."""
        if not member.predictor or member.predictor not in map(self.problem.predictor_of, self.problem.pattern.shapes):
            return True
        held = _holding(self.problem, self.marginal, x, {member: ""})
        return bool(held.gradient(held.base[held.free])[0] > self.marginal.gradient(x)[0] - SAME_HEIGHT)


def _holding(problem: GroupedProblem, marginal: Marginal, x: NDArray, found: dict[Member, str]) -> Marginal:
    theta, free, integrator = marginal.theta(x), marginal.free.copy(), marginal.integrator
    theta = placed([member for member in found if member.aux.levels_off], theta)
    for member in found:
        free[member.positions] = False
        if member.predictor and isinstance(integrator, Joint):
            integrator = integrator.holding(member.positions)
    held = replace(marginal, integrator=integrator, base=theta, free=free, limits={**marginal.limits, **found})
    theta[problem.plain.layout.size :][idle(problem, held)] = 0
    return held
