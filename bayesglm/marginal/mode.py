"""The mode of a model with group effects, for a fit or as the centre of a sampler."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense, gram
from bayesglm.marginal import search
from bayesglm.marginal.coordinates import Logarithmic, Natural
from bayesglm.marginal.determination import require_resolved
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.search import Summit
from bayesglm.optimize.mode import nearest_mode
from bayesglm.optimize.problem import INFINITE_LOG

START_SD = 0.5  # units of η
ROUGH, CLOSE, SETTLED = 0.3, 1e-8, 1e-6  # Newton decrements: of a start, of a climb's end, and of an accepted mode
ROUNDS = 10


@dataclass(frozen=True, eq=False)
class Effects:
    """The normal approximation to the effects, given the other parameters."""

    v: NDArray  # its mode
    factor: Cholesky  # its precision
    response: NDArray  # dv/d(common parameters)
    information: NDArray  # the curvature in the common parameters, with v free to follow


def effects_given(problem: GroupedProblem, integrator: Linear | Laplace, common: NDArray, roots: ByFactor) -> Effects:
    layout, pattern = problem.plain.layout, problem.pattern
    if isinstance(integrator, Linear):
        if (solution := integrator.solve(common, roots)) is None:
            raise not_converged(problem)
        response = np.c_[-solution.explained[:, layout.coef], np.zeros(pattern.size)]
        information = np.diag(layout.pack(aux=2 * problem.plain.nobs))
        information[layout.coef, layout.coef] = solution.information.upper.T @ solution.information.upper
        return Effects(solution.v, solution.factor, response, information)
    conditional, peak = integrator.conditional(common, roots)
    if peak is None:
        raise not_converged(problem)
    at, effects = conditional.at, conditional.effects(peak.parameters)
    own, crosses = problem.reduce(lambda block: at.cross(effects, block))
    cross = np.concatenate(
        [
            np.einsum("ka,kcj->cja", roots[f], crosses[f]).reshape(layout.size, places.size).T
            for f, places in pattern.positions.items()
        ]
    )
    response = -peak.factor.solve(cross)
    return Effects(peak.parameters, peak.factor, response, own + cross.T @ response)


def not_converged(problem: GroupedProblem) -> BayesGLMError:
    family, names = problem.family, listing(prior.name for prior in problem.priors)
    link = f", or the {family.unbounded_link} link, under which normal effects cannot leave the domain"
    return BayesGLMError(
        f"the optimizer did not converge for the {family} with effects of {names}, so there is no estimate; check "
        f'that the response varies within the levels, or try fewer group terms, priors="weak"'
        + (link if family.bounded else "")
    )


def integrator_for(problem: GroupedProblem, reml: bool) -> Linear | Laplace:
    plain = problem.plain
    is_linear = plain.family.quadratic and plain.family.width == 1
    flat = not plain.prior.proper[plain.prior.layout.coef].any()
    return Linear(problem, reml) if is_linear and flat else Laplace(problem)


def approach(problem: GroupedProblem, integrator: Linear | Laplace, sampling: bool) -> tuple[Marginal, Summit]:
    """Climb in logarithms, under the priors of a posterior, to within about a standard error of their mode."""
    plain, layout, coordinates = problem.plain, problem.plain.layout, Logarithmic(problem.priors)
    if plain.exact and not plain.prior.entries:
        raise BayesGLMError(
            "the coefficients alone fit the response exactly, so no variance is left for group effects; check that no "
            "predictor is computed from it"
        )
    common = plain.start
    if not isinstance(integrator, Linear):
        # A direction that separates the rows without the effects does so with them.
        mode = nearest_mode(plain, sampling or plain.family.bounded)
        common = np.where(layout.logged & bool(mode.limit), plain.start, mode.parameters)
    factors, rows, columns = coordinates.entries
    # Under a bounded link, wide effects could take η out of its domain.
    sd = min(START_SD, START_SD * _room(problem, common)) if plain.family.bounded else START_SD
    theta = np.r_[common, np.where(rows == columns, np.log(sd), 0.0)]
    free = np.r_[layout.pack(coef=not isinstance(integrator, Linear), aux=not plain.prior.fixed_aux), factors + 1] > 0
    marginal = Marginal(integrator, plain.prior_terms(sampling), coordinates, theta, free)
    # Each level that the data determines well gives a log sd a curvature of 2.
    curvature = np.diag(np.r_[layout.pack(), [problem.pattern.shapes[f][1] / 2 + 1.0 for f in factors]])
    curvature[: layout.size, : layout.size] = _information(problem, marginal, integrator, theta[free])
    start = Summit(theta[free], np.nan, theta[free], curvature[np.ix_(free, free)], False)
    summit = search.climb(marginal, start, ROUGH)
    if not summit.converged:
        # While a dispersion falls by many powers of ten, the sds can drift to where rounding leaves no way back.
        again = search.climb(marginal, start._replace(x=np.where(marginal.is_phi, start.x, summit.x)), ROUGH)
        summit = again if again.converged else summit
    if not np.isfinite(summit.value):
        raise not_converged(problem)
    return marginal, summit


def _room(problem: GroupedProblem, common: NDArray) -> float:
    """The least distance of η from the boundary of its domain, in the units of the effects."""
    margin = problem.plain.working.margin(problem.plain.layout.read("coef", common))
    return margin / max(prior.units[0] for prior in problem.priors)


def _information(problem: GroupedProblem, marginal: Marginal, integrator: Linear | Laplace, x: NDArray) -> NDArray:
    """Roughly the curvature in the common parameters."""
    common, roots = marginal.arguments(x)
    information, prior = effects_given(problem, integrator, common, roots).information, marginal.prior.expand(common)
    return information if prior.jacobian is None else information + dense(gram(prior.jacobian, abs(prior.curvatures)))


def refreshed(problem: GroupedProblem, marginal: Marginal, integrator: Linear | Laplace, summit: Summit) -> Summit:
    """With the curvature of the coefficients from the Laplace approximation, and the rest from differences."""
    curvature, coef, own = summit.curvature.copy(), marginal.is_coef, problem.plain.layout.coef
    if coef.any():
        curvature[np.ix_(coef, coef)] = _information(problem, marginal, integrator, summit.x)[own, own]
    return search.measured(marginal, summit._replace(curvature=curvature), ~coef)


def sampling_mode(problem: GroupedProblem) -> tuple[Marginal, Summit, Effects]:
    """The mode of θ in logarithms, with every prior and Jacobian, its curvature, and the effects there."""
    with np.errstate(all="ignore"):
        integrator = integrator_for(problem, reml=True)
        marginal, summit = approach(problem, integrator, sampling=True)
        summit = search.climb(marginal, refreshed(problem, marginal, integrator, summit), ROUGH**2 / 100)
        if not summit.converged:
            require_resolved(problem, marginal, summit)
            raise not_converged(problem)
        summit = refreshed(problem, marginal, integrator, summit)
        return marginal, summit, effects_given(problem, integrator, *marginal.arguments(summit.x))


def natural(problem: GroupedProblem, integrator: Linear | Laplace) -> tuple[Marginal, Summit]:
    """A start in Λ's own entries, under the priors of a fit."""
    logarithmic, summit = approach(problem, integrator, sampling=False)
    (common, roots), coordinates = logarithmic.arguments(summit.x), Natural(problem.priors)
    marginal = replace(logarithmic, coordinates=coordinates, base=np.r_[common, coordinates.of(roots)])
    x, stretch = marginal.base[marginal.free], np.ones(len(summit.x))
    stretch[marginal.is_phi] = coordinates.row_sizes(roots)
    start = Summit(x, np.nan, x, summit.curvature / stretch / stretch[:, None], False)
    return marginal, refreshed(problem, marginal, integrator, start)


def limit_of(problem: GroupedProblem, marginal: Marginal) -> Callable[[NDArray], str]:
    """Why `aux` is taken to be infinite at some x, if it is."""
    plain, layout = problem.plain, problem.plain.layout
    flat = not plain.prior.proper[plain.prior.layout.aux].any()
    return lambda x: plain.family.at_limit(layout.aux_values(marginal.split(x)[0]), plain.centre) if flat else ""


def to_summit(problem: GroupedProblem, marginal: Marginal, start: Summit) -> tuple[Marginal, Summit]:
    """Climb, and hold `aux` at infinity if that is where it heads."""
    limit, layout = limit_of(problem, marginal), problem.plain.layout
    is_aux = np.r_[layout.pack(aux=True) > 0, np.zeros(marginal.is_phi.sum(), bool)]
    may_leave = bool((marginal.free & is_aux).any())
    summit = search.climb(marginal, start, CLOSE, lambda x: may_leave and bool(limit(x)))
    if not (may_leave and limit(summit.x)):
        return marginal, summit
    kept = ~is_aux[marginal.free]
    held = replace(marginal, base=np.where(is_aux, INFINITE_LOG, marginal.base), free=marginal.free & ~is_aux)
    x = summit.x[kept]
    return held, search.climb(held, Summit(x, np.nan, x, summit.curvature[np.ix_(kept, kept)], False), CLOSE)
