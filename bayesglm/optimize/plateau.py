"""Directions along which a likelihood in parts has levelled off, which no pattern in the responses gives away.

Whether a level has extra zeros, or over-dispersion, depends on the fit, so linear programs cannot tell. But at the end
of a climb the curvature H along such a direction is nothing beside G, the sum of the squared changes in the rows' η.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.objective import Objective
from bayesglm.linalg.matrices import Matrix
from bayesglm.optimize.problem import Problem
from bayesglm.optimize.separation import column_sizes, moving, row_squares

LEVEL = 1e-8  # H over G. A climb ends under 1e-12, and a row that tells anything gives far more.
FILTERS = 6  # each leaves LEVEL / (H/G + LEVEL) of a direction
SURVIVES = 1e-2  # of a random direction, if some of it is level
LEAK = 1e-4  # of a level direction into the coefficients that the data does bound


def levelled_off(problem: Problem, objective: Objective, at: NDArray) -> list[str]:
    """The names of the parameters that move along such directions."""
    if not problem.has_covariance:
        return []
    metric = problem.rows.reduce(partial(_metric, problem, 1 / column_sizes(problem)))
    hessian = problem.rows.reduce(partial(likelihood.expansion, problem.family, at))[2]
    factor = objective.factorize(hessian + LEVEL * metric, objective.prior.expand(at))
    free, scale = objective.free[:, None], np.maximum(metric.diagonal(), 1e-300) ** -0.5
    probes = free * scale[:, None] * np.random.default_rng(0).standard_normal((len(at), 3))
    for _ in range(FILTERS):
        probes = factor.solve(LEVEL * free * (metric @ probes))
    directions = probes / scale[:, None]
    if not (largest := abs(directions).max()) > SURVIVES:
        return []
    constants = (member for member in problem.members if not member.predictor)
    names = [member.aux.name for member in constants if abs(directions[member.positions]).max() > LEAK * largest]
    return moving(problem, directions / largest, scale, LEAK) + names


def _metric(problem: Problem, units: NDArray, block: Block) -> Matrix:
    """G. Each row's columns are cut to the usual length, or one with a huge value would hide all the others."""
    family = problem.family
    counted = [*family.informs(block.y)[: family.width], *[True] * family.aux.size]
    weights = [rows / block.sizes for rows in counted]
    weights[0] = family.working_response(block.y, block.sizes, problem.centre)[1] / problem.dispersion
    for k, (X, squares) in enumerate(zip(likelihood.designs(family, block), row_squares(family, units, block))):
        weights[k] = weights[k] / np.maximum(squares / max(X.shape[1], 1), 1)
    lower = [[0.0] * k + [weight] for k, weight in enumerate(weights)]
    return likelihood.assemble(family, block, lower, np.zeros(family.aux.size))
