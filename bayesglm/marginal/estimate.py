"""The fit of a model with group effects: the maximum, with as many nodes as it needs, and its covariance."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.matrices import dense
from bayesglm.linalg.root import Root
from bayesglm.marginal import accuracy, mode, search
from bayesglm.marginal.accuracy import Progress
from bayesglm.marginal.covariance import conditional_sds, covariance_root
from bayesglm.marginal.determination import require_bounded, require_resolved, undetermined
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.search import Summit
from bayesglm.threads import single_threaded_blas

AT_ZERO = 0.01  # standard errors; an entry of Λ that is nearer to zero is zero
THREADED_FROM = 2500  # crossed effects; for fewer, BLAS's threads cost more than they save


class Integration(NamedTuple):
    """How the effects were integrated out."""

    loglik: float  # of the criterion used
    reml: bool
    nodes: int  # for each effect of the largest factor; 1 is Laplace, and 0 says that the integral is exact
    variances: int  # how many variances and correlations were estimated
    doubt: str  # why the estimate may be off, if it may


@dataclass(frozen=True, eq=False)
class GroupedEstimate:
    parameters: NDArray  # in the result's layout, with each effect at its conditional mode
    root: Root  # of their covariance
    conditional_sds: NDArray  # of the effects, in the same layout, given all the other parameters
    integration: Integration
    limit: str  # why `aux` is infinite, if it is
    # For Satterthwaite's degrees of freedom: the change in the coefficients' covariance for one standard error along
    # each independent direction of the variances (directions, coefficients, coefficients). Only a linear model has it.
    covariance_slopes: NDArray | None


def estimate(problem: GroupedProblem, reml: bool = True, quadrature: int | None = None) -> GroupedEstimate:
    """`quadrature` is the number of nodes for each effect; by default, as many as the answer needs."""
    accuracy.require_affordable(problem, quadrature or 1)
    with (
        np.errstate(all="ignore"),
        single_threaded_blas() if problem.pattern.crossed < THREADED_FROM else nullcontext(),
    ):
        integrator = mode.integrator_for(problem, reml)
        progress = Progress(*mode.to_summit(problem, *mode.natural(problem, integrator)))
        if not problem.family.quadratic and quadrature is None:
            progress = accuracy.with_enough_nodes(problem, progress)
        elif not problem.family.quadratic and quadrature not in (None, 1):
            progress = accuracy.with_nodes(problem, progress, int(quadrature))
        return _confirmed(problem, integrator, progress)


def _confirmed(problem: GroupedProblem, integrator: Linear | Laplace, progress: Progress) -> GroupedEstimate:
    """Measure the curvature, and climb on until it shows a maximum."""
    marginal, summit, nodes, doubt = progress
    covariances: list[NDArray] = []  # a linear model's, of its coefficients, after the step along each parameter

    def observe() -> None:
        if isinstance(integrator, Linear) and integrator.solution:
            covariances.append(integrator.solution.covariance)

    for _ in range(mode.ROUNDS):
        require_bounded(problem, marginal, summit)
        require_resolved(problem, marginal, summit)
        if not np.isfinite(summit.value):
            break
        covariances.clear()
        steps = np.diag(search.steps_of(marginal, summit))
        summit = search.measured(marginal, summit, np.ones(len(steps), bool), observe)
        spread, higher = search.inverse_root(marginal, summit), search.escape(marginal, summit)
        decrement = ((summit.gradient @ spread) ** 2).sum()
        if higher is None and decrement < search.attainable(marginal, summit, mode.SETTLED):
            slopes = None
            if isinstance(integrator, Linear):
                slopes = _covariance_slopes(problem, integrator, marginal, summit, covariances, spread / steps[:, None])
            progress = Progress(marginal, summit, nodes, undetermined(problem, marginal, summit) or doubt)
            return _result(problem, integrator, progress, spread, slopes)
        marginal, summit = mode.to_summit(problem, marginal, higher or summit)
    raise mode.not_converged(problem)


def _covariance_slopes(
    problem: GroupedProblem,
    linear: Linear,
    marginal: Marginal,
    summit: Summit,
    moved: list[NDArray],
    directions: NDArray,
) -> NDArray:
    """From forward differences. `directions` are in multiples of their steps."""
    solution = linear.solve(*marginal.arguments(summit.x))
    assert solution is not None
    covariance, matrix = solution.covariance, problem.plain.basis.matrix
    slopes = np.tensordot(directions.T, np.reshape(moved, (-1, *covariance.shape)) - covariance, 1)
    raw = np.eye(len(covariance)) if matrix is None else dense(matrix)[problem.layout.coef, problem.plain.layout.coef]
    return raw @ slopes @ raw.T


def _result(
    problem: GroupedProblem, integrator: Linear | Laplace, progress: Progress, spread: NDArray, slopes: NDArray | None
) -> GroupedEstimate:
    marginal, summit, nodes, doubt = progress
    layout, (common, phi) = problem.plain.layout, marginal.split(summit.x)
    log_prior = marginal.prior.expand(common).value + marginal.coordinates.roots(phi)[1]
    loglik = float(summit.value + problem.log_base - log_prior)
    x = summit.x + spread @ (summit.gradient @ spread)
    x[marginal.is_phi & (abs(x) < AT_ZERO * search.scales_of(marginal, summit))] = 0
    common, roots = marginal.arguments(x)
    effects = mode.effects_given(problem, integrator, common, roots)
    directions = np.zeros((len(marginal.base), spread.shape[1]))
    directions[marginal.free] = spread
    if isinstance(integrator, Linear) and (solution := integrator.solution):
        # As in lme4, the coefficients' covariance is that at the estimated variances.
        common[layout.coef], own = solution.coef, np.zeros((len(directions), layout.columns))
        own[layout.coef] = solution.information.root.panel
        directions = np.hstack([own, directions])
    b = {f: roots[f] @ v for f, v in problem.pattern.split(effects.v).items()}
    reml = isinstance(integrator, Linear) and integrator.restricted
    sds, v = conditional_sds(problem, roots, effects), effects.v
    return GroupedEstimate(
        problem.parameters(common, roots, b),
        covariance_root(problem, integrator, marginal, x, directions, v),
        sds,
        Integration(loglik, reml, 0 if problem.family.quadratic else nodes, int(marginal.is_phi.sum()), doubt),
        mode.limit_of(problem, marginal)(x),
        slopes,
    )
