"""Where a posterior with group effects lies, and its shape in θ: the variances' φ, and any dispersion."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.laplace import RowsAt
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.mode import sampling_mode
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.search import Summit

WIDEST = 1.5  # the largest sd that is assumed for an element of θ that is a logarithm
SKEW_DISTANCE, MOST_SKEW = 2.0, 0.6  # the logarithm of a half-normal needs a skew of 0.5
ON_BOUNDARY, INWARDS = 0.01, 0.2  # shares: of the rows' mean margin, and of the way from a response to the mean


class Centre(NamedTuple):
    """The mode of θ's marginal, and that of the rest given θ."""

    marginal: Marginal
    common: NDArray
    phi: NDArray
    roots: ByFactor
    effects: ByFactor  # b
    is_theta: NDArray  # for the common parameters and φ
    theta_root: NDArray
    skews: NDArray  # of the marginal, along the columns of that root

    @classmethod
    def of(cls, problem: GroupedProblem) -> "Centre":
        marginal, summit, given = sampling_mode(problem)
        layout, (common, phi) = problem.plain.layout, marginal.split(summit.x)
        if isinstance(marginal.integrator, Linear) and marginal.integrator.solution:
            common[layout.coef] = marginal.integrator.solution.coef
        roots = marginal.coordinates.roots(phi)[0]
        effects = {f: roots[f] @ v for f, v in problem.pattern.split(given.v).items()}
        is_theta = np.r_[~layout.located, np.ones(len(phi), bool)] & marginal.free
        own, logged = is_theta[marginal.free], np.r_[layout.logged, np.ones(len(phi), bool)][marginal.free]
        curvature = summit.curvature + np.diag(logged * np.maximum(WIDEST**-2 - np.diag(summit.curvature), 0))
        root = Cholesky(curvature).root.panel
        covariance = root @ root[own].T
        theta_root = np.linalg.cholesky(covariance[own])
        skews = [_skew(marginal, summit, axis) for axis in np.linalg.solve(theta_root, covariance.T)]
        return cls(marginal, common, phi, roots, effects, is_theta, theta_root, np.array(skews))


def find_centre(problem: GroupedProblem) -> tuple[GroupedProblem, Centre]:
    """The centre, with the problem that it is of. Where a link's boundary holds the mode, that has nearby data.

    Any point in the posterior's bulk will do, but the curvature on the boundary says nothing of the scale.
    """
    family, mean = problem.family, problem.plain.centre[:, None]
    if not (family.bounded and family.discrete):
        return problem, Centre.of(problem)
    with suppress(BayesGLMError):
        centre = Centre.of(problem)
        at = RowsAt(family, *problem.plain.layout.split(centre.common))
        margins = np.hstack(problem.reduce(lambda block: [family.margin(at.eta(centre.effects, block))]))
        if margins.min() > ON_BOUNDARY * margins.mean():
            return problem, centre
    nearby = replace(
        problem, rows=problem.rows.transform(lambda block: replace(block, y=block.y + INWARDS * (mean - block.y)))
    )
    return nearby, Centre.of(nearby)


def _skew(marginal: Marginal, summit: Summit, axis: NDArray) -> float:
    """The `sweep.Warp` that evens out the marginal's falls on the two sides of its mode."""
    up, down = (summit.value - marginal.gradient(summit.x + sign * SKEW_DISTANCE * axis)[0] for sign in (1, -1))
    return float(np.clip(np.nan_to_num(np.log(up / down) / (2 * SKEW_DISTANCE)), -MOST_SKEW, MOST_SKEW))
