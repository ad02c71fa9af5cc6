"""The fit of a model with latent terms: the maximum, with as many nodes as it needs, and its covariance."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing
from bayesglm.linalg.matrices import dense
from bayesglm.linalg.root import Root
from bayesglm.marginal import accuracy, mode, search
from bayesglm.marginal.accuracy import Progress
from bayesglm.marginal.covariance import conditional_sds, covariance_root
from bayesglm.marginal.determination import (
    not_converged,
    require_bounded,
    require_curved,
    require_parts_bounded,
    require_resolved,
    undetermined,
)
from bayesglm.marginal.effects import conditioner, effects_given
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.limits import interpolates, to_summit
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.search import Summit
from bayesglm.marginal.smoothing import Smoothing, shrunk
from bayesglm.threads import single_threaded_blas

AT_ZERO = 0.01  # standard errors; an entry of Λ that is nearer to zero is zero
THREADED_FROM = 2500  # crossed effects; for fewer, BLAS's threads cost more than they save


class Integration(NamedTuple):
    """How the effects were integrated out."""

    loglik: float  # of the criterion used
    reml: bool
    nodes: int  # for each effect of the largest factor; 1 is Laplace, and 0 says that the integral is exact
    variances: int  # how many variances and correlations of group effects were estimated
    doubt: str  # why the estimate may be off, if it may


@dataclass(frozen=True, eq=False)
class GroupedEstimate:
    parameters: NDArray  # in the result's layout, with each effect at its conditional mode
    root: Root  # of their covariance
    conditional_sds: NDArray  # of the effects, in the same layout, given all the other parameters
    integration: Integration
    # For Satterthwaite's degrees of freedom: the change in the coefficients' covariance for one standard error along
    # each independent direction of the variances (directions, coefficients, coefficients). Only a linear model has it.
    covariance_slopes: NDArray | None
    smoothing: Smoothing | None  # if some coefficients have a learned scale
    limits: dict[str, str]  # why these members of `aux` are at an end of their range

    @property
    def limit(self) -> str:
        return "; ".join(self.limits.values())


def estimate(problem: GroupedProblem, reml: bool = True, quadrature: int | None = None) -> GroupedEstimate:
    """`quadrature` is the number of nodes for each effect; by default, as many as the answer needs."""
    accuracy.require_affordable(problem, quadrature or 1)
    with (
        np.errstate(all="ignore"),
        single_threaded_blas() if problem.pattern.crossed < THREADED_FROM else nullcontext(),
    ):
        progress = Progress(*mode.fitting_mode(problem, reml))
        if interpolates(progress.marginal) and not reml:
            raise BayesGLMError(
                f"the columns of {listing(problem.penalties.names)} can fit the response exactly, where the likelihood "
                "has no bound; leave out reml=False"
            )
        is_inexact = bool(problem.order) and not problem.family.quadratic
        if is_inexact and not problem.penalties and quadrature is None:
            progress = accuracy.with_enough_nodes(problem, progress)
        elif is_inexact and quadrature is not None and quadrature > 1:
            progress = accuracy.with_nodes(problem, progress, quadrature)
        return _confirmed(problem, progress, checked=is_inexact and quadrature is None)


def _confirmed(problem: GroupedProblem, progress: Progress, checked: bool) -> GroupedEstimate:
    """Measure the curvature, and climb on until it shows a maximum."""
    marginal, summit, nodes, doubt = progress
    linear = marginal.integrator if isinstance(marginal.integrator, Linear) and not problem.penalties else None
    covariances: list[NDArray] = []  # a linear model's, of its coefficients, after the step along each parameter

    def observe() -> None:
        if linear and linear.solution:
            covariances.append(linear.solution.precision.covariance)

    for _ in range(mode.ROUNDS):
        require_bounded(problem, marginal, summit)
        require_resolved(problem, marginal, summit)
        require_curved(problem, marginal, summit)
        if not np.isfinite(summit.value):
            break
        covariances.clear()
        summit, known = mode.with_scale_curvature(problem, marginal, summit, clear_of_zero=1.0)
        before, summit = summit, search.measured(marginal, summit, ~known, observe)
        spread, higher = search.inverse_root(marginal, summit), search.escape(marginal, summit)
        decrement = ((summit.gradient @ spread) ** 2).sum()
        if higher is None and decrement < search.attainable(marginal, summit, mode.SETTLED):
            slopes = _covariance_slopes(problem, linear, marginal, before, covariances, spread) if linear else None
            progress = Progress(marginal, summit, nodes, undetermined(problem, marginal, summit) or doubt)
            return _result(problem, progress, spread, slopes, checked)
        marginal, summit = to_summit(problem, marginal, higher or summit)
    raise not_converged(problem)


def _covariance_slopes(
    problem: GroupedProblem,
    linear: Linear,
    marginal: Marginal,
    summit: Summit,
    moved: list[NDArray],
    directions: NDArray,
) -> NDArray:
    """From forward differences, whose steps the summit's curvature set."""
    directions = directions / np.diag(search.steps_of(marginal, summit))[:, None]
    solution = linear.solve(*marginal.arguments(summit.x))
    assert solution is not None
    covariance, matrix = solution.precision.covariance, problem.plain.basis.matrix
    slopes = np.tensordot(directions.T, np.reshape(moved, (-1, *covariance.shape)) - covariance, 1)
    raw = np.eye(len(covariance)) if matrix is None else dense(matrix)[problem.layout.coef, problem.plain.layout.coef]
    return raw @ slopes @ raw.T


def _result(
    problem: GroupedProblem, progress: Progress, spread: NDArray, slopes: NDArray | None, checked: bool
) -> GroupedEstimate:
    """`checked` says whether the user left the integral's accuracy to the fit."""
    marginal, summit, nodes, doubt = progress
    x = summit.x + spread @ (summit.gradient @ spread)
    x[marginal.is_phi & (abs(x) < AT_ZERO * search.scales_of(marginal, summit))] = 0
    marginal = mode.settled(problem, marginal, x)
    integrator, given, (common, roots) = marginal.integrator, conditioner(problem, marginal), marginal.arguments(x)
    at_summit, phi = marginal.split(summit.x)
    of_common, of_phi = marginal.prior.expand(at_summit).value, marginal.coordinates.roots(phi)[1]  # the log priors
    loglik = summit.value + problem.log_base - of_common - of_phi
    directions, smoothing = np.zeros((len(marginal.base), spread.shape[1])), None
    directions[marginal.free] = spread
    if isinstance(integrator, Linear | Joint) and (solution := integrator.solution):
        v, factor = solution.v, solution.precision.effects
        directions, smoothing = _with_coefficients(problem, integrator, marginal, x, directions)
    else:
        effects = effects_given(problem, given, common, roots)
        v, factor = effects.v, effects.factor
    require_parts_bounded(problem, directions)
    if checked and problem.penalties:
        doubt = doubt or accuracy.doubt_of_laplace(problem, marginal, x, directions)
    reml = isinstance(integrator, Linear | Joint) and integrator.restricted
    variances = int(marginal.is_phi.sum()) - len(problem.penalties)
    return GroupedEstimate(
        problem.parameters(common, roots, problem.pattern.effects(roots, v)),
        covariance_root(problem, given, marginal, x, directions, v),
        conditional_sds(problem, roots, factor),
        Integration(float(loglik), reml, 0 if problem.family.quadratic else nodes, variances, doubt),
        slopes,
        smoothing,
        {member.aux.name: reason for member, reason in marginal.limits.items()},
    )


def _with_coefficients(
    problem: GroupedProblem, integrator: Linear | Joint, marginal: Marginal, x: NDArray, directions: NDArray
) -> tuple[NDArray, Smoothing | None]:
    """The root for θ, with that of coefficients which were integrated out.

    As in lme4 and mgcv, theirs is at the estimated variances. They follow only the error that `aux` has given those.
    """
    assert integrator.solution is not None
    layout, smoothing, root = problem.plain.layout, None, integrator.solution.precision.coefficients.dense_root()
    if problem.penalties:
        smoothing, root, response = shrunk(problem, integrator, *marginal.arguments(x), marginal.free)
        if response.any():
            on_aux, on_phi = directions[layout.aux], directions[layout.size :]
            directions[layout.coef] = response @ (on_aux - on_aux @ np.linalg.pinv(on_phi) @ on_phi)
    own = np.zeros((len(directions), root.shape[1]))
    own[layout.coef] = root
    return np.hstack([own, directions]), smoothing
