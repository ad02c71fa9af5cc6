"""The mode of a model with latent terms, for a fit or as the centre of a sampler."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import PriorTerms
from bayesglm.errors import BayesGLMError
from bayesglm.marginal import search
from bayesglm.marginal.coordinates import Logarithmic, Natural
from bayesglm.marginal.determination import MOST_ROUNDING, is_perfect, not_converged, require_resolved
from bayesglm.marginal.effects import Effects, conditioner, effects_given
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.limits import interpolates, to_summit
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.profiles import Profiles, scale_curvature
from bayesglm.marginal.search import Summit
from bayesglm.optimize.limits import runaway
from bayesglm.optimize.mode import nearest_mode

START_SD = 0.5  # units of η
ROUGH, SETTLED = 0.3, 1e-6  # Newton decrements: of a start, and of an accepted mode
ROUNDS = 10
HIGHER = 1e-6  # the gain for which another maximum is preferred


def _integrator(problem: GroupedProblem, reml: bool, prior: PriorTerms) -> Linear | Laplace | Joint:
    outer = problem.outer
    if outer.family.quadratic and outer.family.width == 1 and not outer.prior.proper[outer.prior.layout.coef].any():
        return Linear(problem, reml)
    return Joint(problem, reml, prior) if problem.penalties else Laplace(problem)


def settled(problem: GroupedProblem, marginal: Marginal, x: NDArray) -> Marginal:
    if (found := marginal.settled(x)) is None:
        raise not_converged(problem)
    return found


def _approach(problem: GroupedProblem, reml: bool, sampling: bool) -> tuple[Marginal, Summit]:
    """Climb in logarithms, under the priors of a posterior, to within about a standard error of their mode."""
    marginal, start = _start(problem, reml, sampling)
    may_vanish = problem.plain.interpolates and bool(problem.penalties)

    def has_vanished(x: NDArray) -> bool:
        """Where repeated rows are fitted exactly, the criterion rises without end as their sd falls."""
        return may_vanish and marginal.rounding(x, np.nan) > MOST_ROUNDING

    summit = search.climb(marginal, start, ROUGH, has_vanished)
    if not summit.converged and has_vanished(summit.x):
        require_resolved(problem, marginal, summit)
        raise not_converged(problem)
    if not summit.converged and not marginal.poles:
        # While a dispersion falls by many powers of ten, the sds can drift to where rounding leaves no way back.
        again = search.climb(marginal, start._replace(x=np.where(marginal.is_phi, start.x, summit.x)), ROUGH)
        summit = again if again.converged else summit
    if not np.isfinite(summit.value):
        raise not_converged(problem)
    return marginal, summit


def _start(problem: GroupedProblem, reml: bool, sampling: bool) -> tuple[Marginal, Summit]:
    plain, layout, coordinates = problem.plain, problem.plain.layout, Logarithmic(problem.variances)
    if plain.exact and not problem.outer.prior.entries:
        raise BayesGLMError(
            f"the coefficients alone fit the response exactly, so no variance is left for {problem.names}; check that "
            "no predictor is computed from it"
        )
    outer = problem.outer
    if problem.penalties and plain.family.parts:
        # A part's coefficients are integrated out, so a posterior's priors keep them from its limit for now.
        outer = replace(plain, prior=plain.prior.of_posterior.outer)
    common, prior = plain.start, outer.prior_terms(sampling)
    integrator = _integrator(problem, reml, prior)
    if not isinstance(integrator, Linear):
        # A direction that separates the rows without the effects does so with them.
        mode = nearest_mode(plain, sampling or plain.family.bounded)
        common = np.where(mode.objective.held, plain.start, mode.parameters)
    factors, rows, columns = coordinates.entries
    # Under a bounded link, wide effects could take η out of its domain.
    sd = min(START_SD, START_SD * _room(problem, common)) if plain.family.bounded and problem.order else START_SD
    theta = np.concatenate([common, np.where(rows == columns, np.log(sd), 0.0)])
    is_searched = layout.pack(coef=isinstance(integrator, Laplace), aux=True) > 0
    free = np.concatenate([is_searched & ~plain.held, factors >= 0])
    marginal = Marginal(integrator, prior, coordinates, theta, free)
    # Each level that the data determines well gives a log sd a curvature of 2.
    of_phi = np.array([*(levels / 2 for _, levels in problem.pattern.shapes.values()), 0.0])[factors]
    if penalties := problem.penalties:
        own = factors == penalties.factor
        (scales, stretch), of_phi[own] = _profiles(problem, marginal, theta[free]).sweep(penalties)
        theta[layout.size :][own] = np.log(scales * stretch)
        theta[layout.aux] += _stretched_aux(problem, stretch)
    curvature = np.diag(np.concatenate([layout.pack(), of_phi + 1]))
    curvature[: layout.size, : layout.size] = _information(problem, marginal, theta[free])
    return marginal, Summit(theta[free], np.nan, theta[free], curvature[np.ix_(free, free)], False)


def _room(problem: GroupedProblem, common: NDArray) -> float:
    """The least distance of η from the boundary of its domain, in the units of the effects."""
    margin = problem.plain.working.margin(problem.plain.layout.read("coef", common))
    return margin / max(prior.units[0] for prior in problem.priors)


def _information(problem: GroupedProblem, marginal: Marginal, x: NDArray) -> NDArray:
    """Roughly the curvature in those of the common parameters that the search sees."""
    integrator, layout = marginal.integrator, problem.plain.layout
    if isinstance(integrator, Linear):
        return np.diag(layout.pack(aux=2 * problem.plain.nobs))
    if isinstance(integrator, Joint):
        assert integrator.solution is not None
        precision, p = integrator.solution.precision, len(integrator.solution.coef)
        information, side = np.zeros((layout.size,) * 2), precision.products[:p, p:]
        information[layout.aux, layout.aux] = precision.products[p:, p:] - side.T @ precision.covariance @ side
        return information
    common, roots = marginal.arguments(x)
    information = effects_given(problem, conditioner(problem, marginal), common, roots).information
    return information + marginal.prior_curvature(common)


def refreshed(problem: GroupedProblem, marginal: Marginal, summit: Summit) -> Summit:
    """With the curvature of the coefficients from the Laplace approximation, and the rest from differences."""
    curvature, coef = summit.curvature.copy(), marginal.is_coef
    if coef.any():
        own = np.flatnonzero(marginal.free)[coef]
        curvature[np.ix_(coef, coef)] = _information(problem, marginal, summit.x)[np.ix_(own, own)]
    summit, known = with_scale_curvature(problem, marginal, summit._replace(curvature=curvature))
    return search.measured(marginal, summit, ~coef & ~known)


def with_scale_curvature(
    problem: GroupedProblem, marginal: Marginal, summit: Summit, clear_of_zero: float = 0.0
) -> tuple[Summit, NDArray]:
    """With a formula for the scales that are so many standard errors from zero, which saves a gradient for each.

    Also says which those are. The summit must be the last point that was evaluated, unless its value is NaN.
    """
    integrator, penalties, known = marginal.integrator, problem.penalties, np.zeros(len(summit.x), bool)
    if not (penalties and penalties.prior.is_flat and isinstance(marginal.coordinates, Natural)):
        return summit, known
    assert isinstance(integrator, Linear | Joint)
    summit, own = search.evaluated(marginal, summit), np.arange(len(known))[-len(penalties) :]
    if integrator.solution is None or np.isnan(summit.value):
        return summit, known
    block = scale_curvature(integrator.solution, integrator.columns.penalties, summit.x[own])
    known[own] = is_clear = block.diagonal() * summit.x[own] ** 2 > clear_of_zero**2
    curvature = summit.curvature.copy()
    curvature[np.ix_(known, known)] = block[np.ix_(is_clear, is_clear)]
    return summit._replace(curvature=curvature), known


def sampling_mode(problem: GroupedProblem) -> tuple[Marginal, Summit, Effects]:
    """The mode of θ in logarithms, with every prior and Jacobian, its curvature, and the effects there.

    Coefficients that were integrated out are at their mode in the marginal's `base`.
    """
    with np.errstate(all="ignore"):
        marginal, summit = _approach(problem, reml=True, sampling=True)
        summit = search.climb(marginal, refreshed(problem, marginal, summit), ROUGH**2 / 100)
        if not summit.converged and not marginal.poles:  # any point in the posterior's bulk will do
            require_resolved(problem, marginal, summit)
            reason = runaway(problem.plain, problem.outer.objective(True), marginal.split(summit.x)[0], failed=True)
            raise BayesGLMError(reason) if reason else not_converged(problem)
        summit = refreshed(problem, marginal, summit)
        marginal = settled(problem, marginal, summit.x)
        return marginal, summit, effects_given(problem, conditioner(problem, marginal), *marginal.arguments(summit.x))


def fitting_mode(problem: GroupedProblem, reml: bool) -> tuple[Marginal, Summit]:
    """The maximum in Λ's own entries, under the priors of a fit."""
    logarithmic, summit = _approach(problem, reml, sampling=False)
    penalties = problem.penalties
    # A climb takes many steps to near a straight line. If that is a saddle after all, the curvature will show it.
    peaks = _profiles(problem, logarithmic, summit.x).nearest_peaks() if penalties else np.zeros(0)
    if penalties and problem.family.parts:
        prior, logarithmic = problem.outer.prior_terms(), settled(problem, logarithmic, summit.x)
        logarithmic = replace(logarithmic, integrator=Joint(problem, reml, prior), prior=prior)
    (common, roots), coordinates = logarithmic.arguments(summit.x), Natural(problem.variances)
    marginal = replace(logarithmic, coordinates=coordinates, base=np.concatenate([common, coordinates.of(roots)]))
    x, stretch = marginal.base[marginal.free], np.ones(len(summit.x))
    stretch[marginal.is_phi] = coordinates.sizes(x[marginal.is_phi])
    np.copyto(x[len(x) - len(peaks) :], peaks, where=~penalties.prior.stated)
    start = refreshed(problem, marginal, Summit(x, np.nan, x, summit.curvature / stretch / stretch[:, None], False))
    best = to_summit(problem, marginal, start)
    for _ in range(ROUNDS if penalties and best[1].converged else 0):
        if (higher := _higher(problem, (marginal, start) if interpolates(best[0]) else best, best, reml)) is None:
            break
        best = higher
    return best


def _higher(
    problem: GroupedProblem, unheld: tuple[Marginal, Summit], best: tuple[Marginal, Summit], reml: bool
) -> tuple[Marginal, Summit] | None:
    """Another maximum in the scales. Their criterion often has one at a straight line and one at a curve."""
    (marginal, near), size = unheld, problem.plain.layout.size
    for scales, stretch in _profiles(problem, best[0], best[1].x).rivals():
        theta = best[0].theta(best[1].x)
        theta[len(theta) - len(scales) :] = scales
        theta[size:] *= stretch
        theta[problem.plain.layout.aux] += _stretched_aux(problem, stretch)
        start = near._replace(x=theta[marginal.free], value=np.nan)
        held, summit = to_summit(problem, marginal, refreshed(problem, marginal, start))
        is_degenerate = is_perfect(problem, held) or (interpolates(held) and not reml)  # the criterion has no bound
        if summit.converged and summit.value > best[1].value + HIGHER and not is_degenerate:
            return held, summit
        best[0].settled(best[1].x)  # the integrator goes back
    return None


def _profiles(problem: GroupedProblem, marginal: Marginal, x: NDArray) -> Profiles:
    integrator, plain, (common, roots) = marginal.integrator, problem.plain, marginal.arguments(x)
    assert isinstance(integrator, Linear | Joint)
    if (solution := integrator.solve(common, roots)) is None:
        raise not_converged(problem)
    has_scale = plain.family.has_dispersion and plain.family.aux.size == 1 and not plain.prior.held
    scales, degrees = roots[problem.penalties.factor].diagonal(), problem.residual_df(True) if has_scale else None
    return Profiles(solution, integrator.columns.penalties, scales, degrees)


def _stretched_aux(problem: GroupedProblem, stretch: float) -> float:
    """The change in the log of a dispersion that multiplies the response's sd by `stretch`."""
    return -2 * np.log(stretch) / problem.family.aux.power
