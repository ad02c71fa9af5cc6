"""Auxiliary parameters that head for a limit in every row: no extra zeros, or an infinite theta or nu."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective
from bayesglm.optimize.members import Member
from bayesglm.optimize.problem import INFINITE_LOG, Problem

FAR_END = 16.0  # an unconstrained value this far from its limit's side is at the other end of its range
ROUNDING = 1e-6  # of a row's η under `Member.ones`, and of what a prior feels of that direction


def reached(problem: Problem, objective: Objective, parameters: NDArray) -> dict[Member, str]:
    """The members that should be taken to lie at a limit, each with the reason."""
    movable = (member for member in problem.members if member.aux.levels_off and _is_flat(objective, member))
    return {member: reason for member in movable if (reason := _reason(problem, member, parameters))}


def placed(members: Iterable[Member], parameters: NDArray) -> NDArray:
    """With these members at their limits. One at its other end stays, since the coefficients have followed it there."""
    parameters = parameters.copy()
    for member in members:
        if member.predictor or member.aux.end * parameters[member.positions].item() > -FAR_END:
            parameters[member.positions] = member.aux.end * INFINITE_LOG * member.ones
    return parameters


def _is_flat(objective: Objective, member: Member) -> bool:
    """Whether it is free, and no prior resists a shift of it."""
    prior, aux, shift = objective.prior, objective.layout.aux, objective.layout.pack()
    shift[member.positions] = member.ones
    felt = np.r_[prior.linear @ shift, prior.exponential @ shift[aux], prior.slope @ shift[aux]]
    return bool(shift.any() and objective.free[member.positions].all() and (abs(felt) < ROUNDING).all())


def _reason(problem: Problem, member: Member, parameters: NDArray) -> str:
    aux = member.aux
    nearest = min(member.extremes(problem.rows, parameters), key=lambda value: aux.end * value)
    reason = aux.at_limit(aux.values(np.array([nearest])).item(), problem.centre)
    if member.predictor:
        return reason if reason and _has_constant(problem, member) else ""
    if reason or problem.family.plain or aux.end * nearest > -FAR_END:
        return reason
    end = aux.natural(aux.values(np.array([-aux.end * np.inf])))
    return (
        f"the likelihood keeps rising as {aux.name} tends to {end:g}, so it is held near there; what follows it, such "
        "as an intercept, has no meaning alone"
    )


def _has_constant(problem: Problem, member: Member) -> bool:
    shift = problem.layout.pack()
    shift[member.positions] = member.ones
    return bool(np.allclose(member.extremes(problem.rows, shift), 1, ROUNDING))
