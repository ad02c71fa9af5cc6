"""The highest of several maxima, where the likelihood is not concave."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.optimize.climb import Mode, climb
from bayesglm.optimize.collapse import collapsed
from bayesglm.optimize.newton import Ascent
from bayesglm.optimize.problem import Problem
from bayesglm.optimize.start import without_parts

SAME_HEIGHT = 1e-6  # of two maxima of the log density
NEAR = 0.5  # standard errors; a climb that comes so close to a known maximum would end there

Summit = tuple[Mode, Ascent]


def highest(problem: Problem, objective: Objective) -> Summit:
    """The best of the climbs that come to rest, or else the first."""
    first = climb(problem, objective, problem.start)
    found = [first] if _at_rest(problem, first[1]) else []
    for start in _starts(problem, objective):
        other = climb(problem, objective, start, lambda x: any(_is_near(x, known) for known in found))
        if _at_rest(problem, other[1]) and not any(_is_near(other[0].parameters, known) for known in found):
            found.append(other)
    best = max((ascent.point.value for _, ascent in found), default=0.0)
    return next((own for own in found if own[1].point.value > best - SAME_HEIGHT), first)


def _at_rest(problem: Problem, ascent: Ascent) -> bool:
    """Whether it ended at a maximum or on a plateau."""
    level = ascent.converged or (ascent.point.finite and ascent.point.gradient @ ascent.step < SAME_HEIGHT)
    return level and not collapsed(problem, ascent)


def _is_near(parameters: NDArray, known: Summit) -> bool:
    (mode, ascent), curvature = known, known[1].point.curvature
    if not (ascent.converged and isinstance(curvature, Cholesky)):
        return False
    distances = abs(parameters - mode.parameters) / np.sqrt(curvature.root.variances)
    return bool((distances < NEAR).all() and (abs(parameters - mode.parameters) < 1)[mode.objective.layout.aux].all())


def _starts(problem: Problem, objective: Objective) -> Iterator[NDArray]:
    members = problem.members
    for values in without_parts(problem.family).starts(np.array([member.start for member in members])):
        start = problem.start.copy()
        for member, value in zip(members, values):
            start[member.positions] += (value - member.start) * member.ones * objective.free[member.positions]
        yield start
