"""The posterior's mode, or the reason why there is none."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density.objective import Objective
from bayesglm.errors import BayesGLMError, SeparationError, listing
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import NOWHERE
from bayesglm.optimize.climb import Mode, climb, not_converged
from bayesglm.optimize.collapse import refuse_collapse, refuse_lone_rows
from bayesglm.optimize.conflict import weightiest_mode
from bayesglm.optimize.exact import without_residuals
from bayesglm.optimize.limits import runaway
from bayesglm.optimize.maxima import SAME_HEIGHT, highest
from bayesglm.optimize.members import holding_shapes
from bayesglm.optimize.newton import Ascent, maximize
from bayesglm.optimize.plateau import levelled_off
from bayesglm.optimize.problem import Problem
from bayesglm.optimize.separation import can_separate, diverging
from bayesglm.optimize.start import NormalEquations

__all__ = ["Mode", "find_mode", "nearest_mode", "refuse_separation"]

SUSPECT_INFLATION = 1e7  # a variance this many times what the design alone explains is a symptom of separation
VISIBLE_STEP = 1e-6  # the weighted sum of the squares by which a last step would still move the rows' η
SETTLED = 1e-10  # a step this small beside its coefficient is rounding error
FURTHER_STEPS = 100
SINKING = 0.01  # the relative change in a mean that a last step would still make
ON_BOUNDARY = 1e-8  # the smallest margin of η inside its domain, over the largest


def find_mode(problem: Problem, sampling: bool = False) -> Mode:
    """The mode on the scale of the priors or, for `sampling`, that of the sampled density."""
    with np.errstate(all="ignore"):
        return weightiest_mode(problem, nearest_mode(problem, sampling))


def nearest_mode(problem: Problem, sampling: bool) -> Mode:
    """The one that is reached from the data's side."""
    with np.errstate(all="ignore"):
        family, objective = problem.family, problem.objective(sampling)
        if problem.exact:
            return without_residuals(problem, objective, sampling)
        if problem.interpolates and problem.prior.latent:
            # Only once those coefficients are integrated out does anything bound the spread.
            mean = problem.spans[0] if problem.spans else problem.layout.coef
            objective = objective.holding(slice(mean.stop, None))
        mode, ascent = climb(problem, objective, problem.start) if family.plain else _highest(problem, objective)
        if not ascent.converged or _has_symptoms(problem, mode, ascent):
            refuse_separation(problem, sampling, np.flatnonzero(mode.objective.held))
            _refuse_plateau(problem, mode, ascent)
        if _is_moving(problem, ascent):
            mode, ascent = _until_still(problem, mode, ascent)
            _refuse_plateau(problem, mode, ascent)
        # Under an improper link the likelihood levels off, and can have a lower maximum that gives up on some rows.
        if not ascent.converged or family.link.name in family.improper_links:
            other, again = climb(problem, objective, _level_start(problem, objective))
            if again.point.finite and not ascent.point.value + SAME_HEIGHT * ascent.converged > again.point.value:
                mode, ascent = other, again
        if family.bounded and _on_boundary(problem, ascent):
            return _near_boundary(problem, objective, sampling)
        if not ascent.converged or _mean_vanishes(problem, ascent):
            raise not_converged(problem)
        return mode


def _highest(problem: Problem, objective: Objective) -> tuple[Mode, Ascent]:
    """Of a likelihood that is not concave, and may be unbounded."""
    refuse_lone_rows(problem)
    mode, ascent = highest(problem, objective)
    if reason := runaway(problem, mode.objective, ascent.point.parameters, failed=not ascent.converged):
        if not problem.prior.groups:
            raise BayesGLMError(reason)
        # Group effects may take up the spread that drove it there, and this mode is only their start.
        mode, ascent = climb(problem, holding_shapes(objective, problem.members), problem.start)
    refuse_collapse(problem, ascent)
    return mode, ascent


def _squares(problem: Problem) -> NDArray:
    """The information that the design alone would give each parameter."""
    if problem.family.plain:
        return problem.layout.pack(coef=problem.squares) * can_separate(problem)
    squares = problem.squares.copy()
    squares[problem.working.of_mean] /= problem.dispersion
    return problem.layout.pack(coef=squares, aux=problem.nobs)


def _is_moving(problem: Problem, ascent: Ascent) -> bool:
    """Whether the last step, however little it gains, still changes some row's η visibly."""
    visible = ascent.step**2 * _squares(problem) > VISIBLE_STEP
    return bool((visible & (abs(ascent.step) > SETTLED * abs(ascent.parameters))).any())


def _until_still(problem: Problem, mode: Mode, ascent: Ascent) -> tuple[Mode, Ascent]:
    """A row far from the others and fitted perfectly hides them behind its curvature, which each step divides by e."""
    for _ in range(FURTHER_STEPS):
        if not (ascent.converged and _is_moving(problem, ascent)):
            return mode, ascent
        further, again = climb(problem, mode.objective, ascent.parameters)
        if not again.converged and again.point.value < ascent.point.value + SAME_HEIGHT:  # only rounding moves it
            return mode, ascent
        mode, ascent = replace(further, limits={**mode.limits, **further.limits}), again
    return mode, replace(ascent, converged=False)


def _level_start(problem: Problem, objective: Objective) -> NDArray:
    """A start at which every mean is about the mean response."""
    typical, ones = NormalEquations(problem.working, problem.diagonal, objective.explicit).level()
    start, own = problem.start.copy(), problem.working.of_mean
    problem.layout.read("coef", start)[:, own] = (typical * ones)[:, own]
    return start


def _mean_vanishes(problem: Problem, ascent: Ascent) -> bool:
    """Under an improper link a mean can sink towards zero for ever: the gain dies out, but the steps do not."""
    link = problem.family.link
    if link.name not in problem.family.improper_links:
        return False
    coef, further = (problem.layout.read("coef", x) for x in (ascent.parameters, ascent.parameters + ascent.step))

    def change(block: Block) -> float:
        return np.nanmax(abs(link.inverse(block.eta(further)[0]) / link.inverse(block.eta(coef)[0]) - 1), initial=0)

    return problem.rows.reduce(change, max) > SINKING


def _has_symptoms(problem: Problem, mode: Mode, ascent: Ascent) -> bool:
    """Whether the climb ended as it does where the curvature of some rows vanishes."""
    curvature, squares = ascent.point.curvature, _squares(problem) * mode.objective.free
    if problem.prior.jeffreys or not squares.any():
        return False
    variances = curvature.root.variances if isinstance(curvature, Cholesky) else 1 / curvature.diagonal
    return _is_moving(problem, ascent) or bool((variances * squares > SUSPECT_INFLATION).any())


def refuse_separation(problem: Problem, sampling: bool, held: NDArray = NOWHERE) -> None:
    prior = problem.prior
    if prior.jeffreys or prior.proper[prior.layout.coef].all() or not can_separate(problem):
        return
    if columns := diverging(problem, np.array([bool(entry.linear) for entry in prior.entries], bool), held):
        firth = "" if sampling or not problem.family.plain else ', or priors="jeffreys" for Firth\'s estimate'
        cause = "some outcome is predicted perfectly, or never occurs in a group"
        if not problem.family.plain:
            cause = "in a group of rows, or in all, the responses are all zero, never zero, or all censored"
        raise SeparationError(
            f"separation: the data does not bound {listing(columns)}, so the likelihood has no maximum and flat priors "
            f'give no posterior ({cause}); use priors="weak"{firth}',
            columns,
        )


def _refuse_plateau(problem: Problem, mode: Mode, ascent: Ascent) -> None:
    if problem.family.plain or problem.prior.proper.all() or not ascent.point.finite:
        return
    if names := levelled_off(problem, mode.objective, ascent.point.parameters):
        raise SeparationError(
            f"separation: the data does not bound {listing(names)}, so the likelihood has no single maximum and flat "
            "priors give no posterior (it levels off, as where one level has no extra zeros or no over-dispersion, or "
            'where truncation leaves only a tail); simplify the model, or use priors="weak"',
            names,
        )


def _on_boundary(problem: Problem, ascent: Ascent) -> bool:
    family, coef = problem.family, problem.layout.read("coef", ascent.parameters)
    low, high = problem.working.margin(coef), problem.rows.reduce(lambda block: abs(block.eta(coef)[0]).max(), max)
    return not low > 0 or (family.discrete and (low < ON_BOUNDARY * high or not ascent.converged))


def _near_boundary(problem: Problem, objective: Objective, sampling: bool) -> Mode:
    family = problem.family
    if not sampling:
        end = "a probability is zero or one" if family.bounds == (0, 1) else "a mean is zero"
        raise BayesGLMError(
            f"the optimizer did not converge: the maximum lies where {end}, on the boundary of the "
            f"{family.link.name} link, and has no standard errors; use link={family.unbounded_link!r}, or sample()"
        )
    # Any point near the posterior's bulk will do for whitening.
    nearby = replace(objective, rows=problem.rows.transform(lambda block: replace(block, y=family.interior(block.y))))
    ascent = maximize(nearby, problem.start)
    if not ascent.converged:
        raise not_converged(problem)
    return Mode(ascent.parameters, ascent.point, objective)
