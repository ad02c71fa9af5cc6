"""What a fit says of its penalized coefficients, given their scales: mgcv's Vp, and the degrees of freedom."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.matrices import dense
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.passes import RowsAt
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.precision import Precision
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import THIRD_STEP, GroupedBlock

LEAST_SKEW = -0.9  # of Fletcher's correction, which divides by one more than it


class Smoothing(NamedTuple):
    """F = (Xᵀ W X + S)⁻¹ Xᵀ W X takes the unpenalized estimate to the penalized one, group effects included."""

    edf: NDArray  # diag F, for each coefficient
    edf1: NDArray  # diag (2F − F F)
    information: NDArray  # Xᵀ W X, for the columns of the smooths
    loglik: float  # given the coefficients and the effects
    total_edf: float  # tr F


class Shrunk(NamedTuple):
    """With the rows of the internal coefficients."""

    smoothing: Smoothing
    root: NDArray  # of Vp
    response: NDArray  # to `aux`, where that is not orthogonal to them


def shrunk(
    problem: GroupedProblem, integrator: Linear | Joint, common: NDArray, roots: ByFactor, free: NDArray
) -> Shrunk:
    """The integrator was last called at these arguments. `free` says which of the common parameters are estimated."""
    solution, columns, family, layout = integrator.solution, problem.columns, problem.family, problem.plain.layout
    assert solution is not None
    precision, p, orthogonal = solution.precision, len(solution.coef), family.plain and not family.aux.is_location
    if isinstance(integrator, Joint) and integrator.peak and orthogonal and not family.canonical:
        precision = integrator.integrand(common, roots).evaluate(integrator.peak.parameters, expected=True).precision
    (edf, edf1), total = _degrees_of_freedom(problem, precision), precision.edf
    root, inflation = columns.widened(precision.sds[:, None] * precision.coefficients.dense_root()), 1.0
    root = np.hstack([root, columns.unseen(problem.penalties.sds(roots))])
    if orthogonal and family.has_dispersion and not family.quadratic and free[layout.aux].all():
        inflation = _fletcher(problem, RowsAt.of(layout, common), problem.pattern.effects(roots, solution.v), total)
    response = np.zeros((p, family.aux.size)) if orthogonal else -precision.covariance @ precision.products[:p, p:]
    information = _information(problem, precision) / inflation
    smoothing = Smoothing(edf, edf1, information, solution.loglik + problem.log_base, total)
    return Shrunk(smoothing, root * np.sqrt(inflation), columns.widened(response))


def _degrees_of_freedom(problem: GroupedProblem, precision: Precision) -> NDArray:
    """diag F and diag (2F − F F). In [v, w], S is the identity where it is not zero, so I − F is their covariance K."""
    standard, edfs = precision.roles.standard, np.zeros((2, problem.layout.coef.stop))
    K, with_effects = precision.coefficients.inverse() * standard * standard[:, None], precision.with_effects * standard
    for line, lost in zip(edfs, (K, K @ K + with_effects.T @ with_effects)):
        line[problem.kept] = problem.columns.diagonal(np.eye(len(K)) - lost)
    return edfs


def _information(problem: GroupedProblem, precision: Precision) -> NDArray:
    """For the raw columns, which are combinations of the internal ones and any cutpoints. Aliased ones are zero."""
    plain, chosen = problem.plain, np.flatnonzero(problem.plain.prior.is_basis)
    p, size = plain.layout.coef.stop, len(precision.sds) + plain.family.aux.size * plain.family.aux.is_location
    kept = np.append(problem.kept, np.arange(problem.layout.aux.start, problem.layout.aux.stop))
    combinations = (kept[:, None] == chosen).astype(float)
    if plain.basis.matrix is not None and len(chosen):
        combinations = np.linalg.solve(dense(plain.basis.matrix)[kept], combinations)
    combinations = np.vstack([problem.columns.narrowed(combinations[:p]), combinations[p:]])[:size]
    return combinations.T @ precision.sums.own[:size, :size] @ combinations


def _fletcher(problem: GroupedProblem, at: RowsAt, effects: ByFactor, edf: float) -> float:
    """The dispersion that mgcv's errors have, over that of the criterion: Pearson's, as Fletcher (2012) corrects it."""
    pearson, skew = problem.reduce(partial(_pearson, at, effects))
    nobs, precision = problem.plain.nobs, at.aux[0] ** at.family.aux.power
    return precision * pearson / (nobs - edf) / (1 + max(skew / nobs, LEAST_SKEW))


def _pearson(at: RowsAt, effects: ByFactor, block: GroupedBlock) -> tuple[float, float]:
    """Pearson's statistic, and the sum of (y − μ) V′(μ) / V(μ)."""
    family, eta = at.family, at.eta(effects, block)
    sides = [eta + sign * THIRD_STEP * family.unit_step(eta) for sign in (1, -1)]
    means, variances = ([moment(side, at.aux) for side in sides] for moment in (family.expected, family.unit_variance))
    slope = np.log(variances[0] / variances[1]) / (means[0] - means[1])
    skew = slope * (family.observed(block.y) - family.expected(eta, at.aux))
    return block.total(family.pearson(block.y, eta, at.aux)), (block.counts * skew).sum()
