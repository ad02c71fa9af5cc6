"""The highest of several maxima, where the likelihood is not concave."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density.objective import Objective
from bayesglm.families.parts import without_parts
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense
from bayesglm.optimize.climb import Mode, climb
from bayesglm.optimize.collapse import collapsed, scales, watch
from bayesglm.optimize.limits import runaway
from bayesglm.optimize.members import SETTLED, settled
from bayesglm.optimize.newton import Ascent, maximize
from bayesglm.optimize.plateau import levelled_off
from bayesglm.optimize.problem import NEWTON_LIMIT, Problem, sample_of
from bayesglm.optimize.resistant import resistant_fit

SAME_HEIGHT = 1e-6  # of two maxima of the log density
BY_CHANCE = 2.0  # a gain in the log density that one spare coefficient often brings
NEAR = 1.0  # standard errors; a climb that comes so close to a known maximum would end there
HOPELESS = 5.0  # a maximum of a sample's log density that is so far below another is not the highest for all rows
FEW_ROWS = 15  # for each parameter; with fewer, a scale can shrink on a handful that happen to fit well
VARIES = 1e-8  # the least sd of a column, relative to its mean, that is not rounding
MOST_TILTS = 8  # columns in a scale's formula, each of which then costs two climbs


class Summit(NamedTuple):
    mode: Mode
    ascent: Ascent

    @property
    def height(self) -> float:
        return self.ascent.point.value

    def is_near(self, parameters: NDArray) -> bool:
        """An error counts as at most 1 in `aux`, beyond which the curvature tells nothing."""
        curvature, aux = self.ascent.point.curvature, self.mode.objective.layout.aux
        if not (self.ascent.converged and isinstance(curvature, Cholesky)):
            return False
        sds = np.sqrt(curvature.root.variances)
        sds[aux] = np.minimum(sds[aux], 1.0)
        return bool((abs(parameters - self.mode.parameters) < NEAR * sds).all())


def highest(problem: Problem, objective: Objective) -> Summit:
    """The best of the climbs that come to rest, or else the first."""
    start = problem.start if problem.pilot else settled(objective, problem.members, problem.start)
    first = Summit(*climb(problem, objective, start, watch(problem, start)))
    found = [first] if _at_rest(problem, first) else []
    for start in _further_starts(problem, objective, first, bool(found)):
        if other := _new_summit(problem, objective, start, found):
            found.append(other)
    return _best(problem, found) if len(found) > 1 else (found or [first])[0]


def _best(problem: Problem, found: list[Summit]) -> Summit:
    """A plateau is no maximum, and one that only cuts off a zero or two at the data's edge must not displace one."""
    top = max(summit.height for summit in found)
    close = [summit for summit in found if summit.height > top - BY_CHANCE]
    close.sort(key=lambda summit: -min(summit.height, top - SAME_HEIGHT))
    # A part that is held at its limit in all rows may yet gain from leaving it in some.
    maxima = (own for own in close if own is close[0] or not own.mode.limits.keys() & problem.family.parts)
    bounded = (own for own in maxima if not levelled_off(problem, own.mode.objective, own.ascent.point.parameters))
    return next(bounded, close[0])


def _new_summit(problem: Problem, objective: Objective, start: NDArray, known: list[Summit]) -> Summit | None:
    def is_known(parameters: NDArray) -> bool:
        return any(summit.is_near(parameters) for summit in known)

    start, is_lost = settled(objective, problem.members, start), watch(problem, start)
    summit = Summit(*climb(problem, objective, start, lambda at: is_known(at) or is_lost(at)))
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


def _further_starts(problem: Problem, objective: Objective, first: Summit, at_rest: bool) -> list[NDArray]:
    is_small = problem.nobs < FEW_ROWS * len(problem.start)
    starts = list(_tilted(problem, objective)) if at_rest and is_small else []
    others = without_parts(problem.family).starts(np.array([member.start for member in problem.members]))
    if not others:
        return starts
    sample = problem.pilot.rows if problem.pilot else sample_of(problem.rows, problem.layout)
    if not problem.family.discrete and problem.dense_size <= NEWTON_LIMIT:
        starts.append(_with_values(problem, objective, *_resistant(problem, (sample or problem.rows).gather())))
        # A density's maxima differ in the rows that they take for outliers, so with enough rows that start suffices.
        others = others if is_small or not at_rest else []
    starts += [_with_values(problem, objective, problem.start, values) for values in others]
    if sample and at_rest:
        return _promising(replace(problem, rows=sample, pilot=None), replace(objective, rows=sample), first, starts)
    return starts


def _with_values(problem: Problem, objective: Objective, start: NDArray, values: NDArray) -> NDArray:
    start = start.copy()
    for member, value in zip(problem.members, values):
        start[member.positions] = member.at(value)
    return np.where(objective.held, problem.start, start)


def _resistant(problem: Problem, block: Block) -> tuple[NDArray, NDArray]:
    """The mean's coefficients among the parameters, and the members' values, for the bulk of the rows."""
    whole, start = without_parts(problem.family), problem.start.copy()
    X, z, weights = problem.working.regressions(block)[0]
    diagonal = problem.diagonal[problem.diagonal < X.shape[1]]
    start[: X.shape[1]], variance = resistant_fit(X, z[0], weights * np.ones(len(block)), diagonal)
    return start, whole.starts(whole.start_aux(np.array([[variance]]), problem.centre))[0]


def _tilted(problem: Problem, objective: Objective) -> Iterator[NDArray]:
    """With a scale rising, and then falling, along each of its columns, and the mean fitted to the rows so favoured."""
    for member in (own for own in scales(problem) if own.predictor and len(own.ones) <= MOST_TILTS):
        X = dense(problem.rows.gather().parts[member.predictor])
        slopes = (np.eye(X.shape[1]) - np.outer(X.mean(0), member.ones)) / X.std(0)[:, None]
        for tilt in np.r_[slopes, -slopes][np.tile(X.std(0) > VARIES * abs(X.mean(0)), 2)]:
            start = problem.start.copy()
            start[member.positions] += tilt
            yield maximize(objective.holding(member.positions), start, tolerance=SETTLED).parameters
