"""Auxiliary parameters that head for a limit in every row: no extra zeros, or an infinite theta or nu."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective
from bayesglm.optimize.members import Member
from bayesglm.optimize.problem import INFINITE_LOG, Problem

ROUNDING = 1e-6  # of a row's η under `Member.ones`, and of what a prior feels of that direction


def reached(problem: Problem, objective: Objective, parameters: NDArray) -> dict[Member, str]:
    """The members that should be taken to lie at a limit, each with the reason."""
    movable = (member for member in problem.members if member.aux.levels_off and _is_flat(objective, member))
    return {member: reason for member in movable if (reason := _reason(problem, member, parameters))}


def placed(members: Iterable[Member], parameters: NDArray) -> NDArray:
    """With these members at their limits."""
    parameters = parameters.copy()
    for member in members:
        parameters[member.positions] = member.aux.end * INFINITE_LOG * member.ones
    return parameters


def runaway(problem: Problem, objective: Objective, parameters: NDArray, failed: bool = False) -> str:
    """Why there is no estimate, if a member heads for an end that has none. If the climb `failed`, no prior held it."""
    members = [own for own in problem.members if objective.free[own.positions].any() and own.aux.levels_off]
    members = [own for own in members if failed or _is_flat(objective, own)]
    return "; ".join(filter(None, (own.aux.runaway(_value(problem, own, parameters, -own.aux.end)) for own in members)))


def _value(problem: Problem, member: Member, parameters: NDArray, end: int) -> float:
    """As row functions get it, in the row that is farthest from this end."""
    return member.aux.values(np.array([member.extremes(problem.rows, parameters)[end < 0]])).item()


def _reason(problem: Problem, member: Member, parameters: NDArray) -> str:
    reason = member.aux.at_limit(_value(problem, member, parameters, member.aux.end), problem.centre)
    return reason if reason and _has_constant(problem, member) else ""


def _is_flat(objective: Objective, member: Member) -> bool:
    """Whether it is free, and no prior resists a shift of it."""
    prior, aux, shift = objective.prior, objective.layout.aux, objective.layout.pack()
    shift[member.positions] = member.ones
    felt = np.r_[prior.linear @ shift, prior.exponential @ shift[aux], prior.slope @ shift[aux]]
    return bool(shift.any() and objective.free[member.positions].all() and (abs(felt) < ROUNDING).all())


def _has_constant(problem: Problem, member: Member) -> bool:
    shift = problem.layout.pack()
    shift[member.positions] = member.ones
    return bool(np.allclose(member.extremes(problem.rows, shift), 1, ROUNDING))
