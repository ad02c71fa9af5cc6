"""The highest of several maxima, where the likelihood is not concave."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Rows
from bayesglm.density.objective import Objective
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.optimize.climb import Mode, climb
from bayesglm.optimize.collapse import collapsed
from bayesglm.optimize.limits import runaway
from bayesglm.optimize.newton import Ascent, maximize
from bayesglm.optimize.problem import NEWTON_LIMIT, Problem, sample_of
from bayesglm.optimize.resistant import resistant_fit
from bayesglm.optimize.start import without_parts

SAME_HEIGHT = 1e-6  # of two maxima of the log density
NEAR = 1.0  # standard errors; a climb that comes so close to a known maximum would end there
APART = 4.0  # standard errors, which a resistant fit to half the rows can stray by chance
HOPELESS = 5.0  # a maximum of a sample's log density that is so far below another is not the highest for all rows
FEW_ROWS = 30  # for each parameter; with more, the slopes of a part leave no choice of which rows to fit


class Summit(NamedTuple):
    mode: Mode
    ascent: Ascent

    @property
    def height(self) -> float:
        return self.ascent.point.value

    def is_within(self, errors: float, parameters: NDArray, chosen: slice = slice(None)) -> bool:
        """An error counts as at most 1 in `aux`, beyond which the curvature tells nothing."""
        curvature, aux = self.ascent.point.curvature, self.mode.objective.layout.aux
        if not (self.ascent.converged and isinstance(curvature, Cholesky)):
            return False
        sds = np.sqrt(curvature.root.variances)
        sds[aux] = np.minimum(sds[aux], 1.0)
        return bool((abs(parameters - self.mode.parameters) < errors * sds)[chosen].all())


def highest(problem: Problem, objective: Objective) -> Summit:
    """The best of the climbs that come to rest, or else the first."""
    first, sample = Summit(*climb(problem, objective, problem.start)), None
    found = [first] if _at_rest(problem, first) else []
    if found and problem.rows.n >= FEW_ROWS * len(problem.start) and not _other_values(problem):
        return first
    sample = problem.pilot.rows if problem.pilot else sample_of(problem.rows, problem.layout)
    starts = list(_starts(problem, objective, first, sample or problem.rows))
    if sample and found:
        starts = _promising(replace(problem, rows=sample, pilot=None), replace(objective, rows=sample), first, starts)
    for start in starts:
        if other := _new_summit(problem, objective, start, found):
            found.append(other)
    best = max((summit.height for summit in found), default=0.0)
    return next((summit for summit in found if summit.height > best - SAME_HEIGHT), first)


def _new_summit(problem: Problem, objective: Objective, start: NDArray, known: list[Summit]) -> Summit | None:
    def is_known(parameters: NDArray) -> bool:
        return any(summit.is_within(NEAR, parameters) for summit in known)

    summit = Summit(*climb(problem, objective, start, is_known))
    return summit if _at_rest(problem, summit) and not is_known(summit.mode.parameters) else None


def _at_rest(problem: Problem, summit: Summit) -> bool:
    """Whether the climb ended at a maximum or on a plateau."""
    ascent, point = summit.ascent, summit.ascent.point
    if not point.finite or collapsed(problem, ascent):
        return False
    level = ascent.converged or point.gradient @ ascent.step < SAME_HEIGHT
    return level or bool(runaway(problem, summit.mode.objective, point.parameters))


def _promising(sample: Problem, objective: Objective, first: Summit, starts: list[NDArray]) -> list[NDArray]:
    """The starts that, on a sample of the rows, lead to a rival of the first maximum."""
    known = Summit(*climb(sample, objective.holding(first.mode.objective.held), first.mode.parameters))
    others = [(start, _new_summit(sample, objective, start, [known])) for start in starts]
    gains = [(start, other.height - known.height) for start, other in others if other]
    return [start for start, gain in gains if gain > -HOPELESS and abs(gain) > SAME_HEIGHT]


def _other_values(problem: Problem) -> list[NDArray]:
    return without_parts(problem.family).starts(np.array([member.start for member in problem.members]))


def _starts(problem: Problem, objective: Objective, first: Summit, rows: Rows) -> Iterator[NDArray]:
    def with_values(start: NDArray, values: NDArray) -> NDArray:
        start = start.copy()
        for member, value in zip(problem.members, values):
            start[member.positions] = member.at(value)
        return np.where(objective.held, problem.start, start)

    others = _other_values(problem)
    yield from (with_values(problem.start, values) for values in others)
    if others and not problem.family.discrete and problem.dense_size <= NEWTON_LIMIT:
        start, values = _resistant(problem, rows)
        if not first.is_within(APART, start, problem.spans[0] if problem.spans else problem.layout.coef):
            yield with_values(start, values)
    if problem.spans and (problem.rows.n < FEW_ROWS * len(problem.start) or not _at_rest(problem, first)):
        yield _mirrored(problem, objective, first)


def _resistant(problem: Problem, rows: Rows) -> tuple[NDArray, NDArray]:
    """The mean's coefficients among the parameters, and the members' values, for the bulk of the rows."""
    block, whole, start = rows.gather(), without_parts(problem.family), problem.start.copy()
    X, z, weights = problem.working.regressions(block)[0]
    diagonal = problem.diagonal[problem.diagonal < X.shape[1]]
    start[: X.shape[1]], variance = resistant_fit(X, z[0], weights * np.ones(len(block)), diagonal)
    return start, whole.starts(whole.start_aux(np.array([[variance]]), problem.centre))[0]


def _mirrored(problem: Problem, objective: Objective, first: Summit) -> NDArray:
    """With the parts' slopes reversed, and the mean fitted to the rows that this favours."""
    start, parts = problem.start.copy(), slice(problem.spans[1].start, problem.rank)
    for member in problem.members:
        if member.predictor:
            low, high = member.extremes(problem.rows, first.mode.parameters)
            slopes = first.ascent.point.parameters[member.positions] - (low + high) / 2 * member.ones
            start[member.positions] = member.at(member.start) - slopes * min(1, 6 / (high - low + 1e-300))
    return maximize(objective.holding(parts), start, tolerance=1.0).parameters
