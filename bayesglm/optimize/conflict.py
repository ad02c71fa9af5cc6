"""Further modes, which arise where priors conflict with the data.

Either the dispersion grows until the data gives way, or a heavy-tailed prior does. With correlated columns, any one
of several coefficients may be the one whose prior gives way.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.errors import warn
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense
from bayesglm.optimize.climb import Mode, climb
from bayesglm.optimize.problem import Problem
from bayesglm.priors.distributions import Shape

MOST_DOUBTFUL = 10  # coefficients that are tried one at a time, the farthest from their priors first
RELAXED = 1e-3  # the weight that a prior keeps while its coefficient is free to follow the data
HOPELESS = 50.0  # a start whose log density is this far below the mode's is not climbed from
APART = 0.1  # standard errors between two modes


def weightiest_mode(problem: Problem, mode: Mode) -> Mode:
    """Of the modes that can be found, the one with the most mass. If there are several, it warns."""
    stated = np.array(
        [not (entry.weak or entry.latent) and problem.prior.is_coefficient(entry) for entry in problem.prior.entries]
    )
    concave = problem.family.canonical and not Shape(*problem.prior.shapes).tail.any()
    if concave or not stated.any() or mode.point is None or not isinstance(mode.point.curvature, Cholesky):
        return mode
    objective = replace(problem.objective(), prior=mode.objective.prior)
    sd = np.sqrt(mode.point.curvature.root.variances)
    modes, masses = [mode], [mode.point.value - mode.point.curvature.log_determinant / 2]
    for start in _starts(problem, mode, stated):
        other, ascent = climb(problem, objective, start)
        is_new = all((abs(other.parameters - known.parameters) / sd).max() > APART for known in modes)
        if ascent.converged and other.limit == mode.limit and is_new and isinstance(ascent.point.curvature, Cholesky):
            modes.append(other)
            masses.append(ascent.point.value - ascent.point.curvature.log_determinant / 2)
    if len(modes) > 1:
        warn(
            f"the priors conflict with the data: the posterior has {'two' if len(modes) == 2 else 'several'} modes, "
            f"and this result describes the one with about {special.softmax(masses).max():.0%} of the mass; check the "
            "priors' centres and units, or widen them"
        )
    return modes[int(np.argmax(masses))]


def _starts(problem: Problem, mode: Mode, stated: NDArray) -> Iterator[NDArray]:
    """Every prior at its centre; each doubtful one alone at its centre; and each alone away from it."""
    assert mode.point is not None
    terms, shape = mode.objective.prior, Shape(*problem.prior.shapes)
    yield _at_centres(problem, mode, stated)
    # Beyond one scale from its centre, a heavy-tailed log density is convex.
    distances = abs(terms.quantities(np.stack([mode.parameters, problem.start])).T - shape.centre).max(0) / shape.scale
    distances = np.where(stated & (shape.tail > 0), distances, 0.0)
    for i in np.argsort(-distances)[: min((distances > 1).sum(), MOST_DOUBTFUL) if stated.sum() > 1 else 0]:
        alone = np.arange(len(stated)) == i
        for chosen in (alone, stated & ~alone):
            start = _at_centres(problem, mode, chosen)
            if mode.objective.gradient(start)[0] > mode.point.value - HOPELESS:
                yield start


def _at_centres(problem: Problem, mode: Mode, chosen: NDArray) -> NDArray:
    """The `chosen` priors at their centres, the other coefficients following the data, and `aux` to match."""
    family, layout, terms = problem.family, problem.layout, mode.objective.prior
    shape = Shape(*terms.shapes)
    relaxed = np.array(shape._replace(tail=0 * shape.tail, normal=RELAXED + (shape.tail == 0) * shape.normal))
    point = replace(mode.objective, prior=replace(terms, shapes=relaxed)).holding(layout.aux).evaluate(mode.parameters)
    # The maximum of the quadratic approximation, subject to linear constraints
    rows, free = dense(terms.linear[chosen]), mode.parameters + point.curvature.solve(point.gradient)
    along = point.curvature.solve(np.ascontiguousarray(rows.T))
    coef = layout.read("coef", free + along @ Cholesky(rows @ along).solve(shape.centre[chosen] - rows @ free))
    if not family.resolution or problem.held.any():
        return layout.pack(coef=coef, aux=problem.start[layout.aux])
    spread = problem.working.residual_products(coef) / problem.nobs
    return layout.pack(coef=coef, aux=family.start_aux(spread, problem.centre))
