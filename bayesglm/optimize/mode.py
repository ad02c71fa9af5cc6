"""The posterior's mode, or the reason why there is none."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.objective import Objective, Point
from bayesglm.errors import BayesGLMError, SeparationError, listing, warn
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Factorization
from bayesglm.linalg.matrices import dense
from bayesglm.linalg.root import Root
from bayesglm.optimize.jeffreys import maximize_penalized
from bayesglm.optimize.newton import Ascent, glide, maximize
from bayesglm.optimize.problem import INFINITE_LOG, Problem, cold_start, level_start
from bayesglm.optimize.separation import can_separate, diverging
from bayesglm.optimize.start import WorkingData

SUSPECT_INFLATION = 1e7  # a variance this many times what the design alone explains is a symptom of separation


@dataclass(frozen=True, eq=False)
class Mode:
    parameters: NDArray  # internal
    point: Point | None  # None for an exact fit
    objective: Objective
    limit: str = ""  # why `aux` is at zero or infinity, if it is

    def root(self, problem: Problem) -> Root | None:
        """The square root of the inverse curvature, unless that is too large to form."""
        if self.point is None:
            return Root.of(np.zeros((len(self.parameters), 0)))
        if isinstance(self.point.curvature, Factorization):
            return self.point.curvature.root
        if not problem.has_covariance:
            return None
        return self.objective.with_explicit_hessian().evaluate(self.parameters).curvature.root  # type: ignore[union-attr]


def find_mode(problem: Problem, sampling: bool = False) -> Mode:
    """The mode on the scale of the priors or, for `sampling`, that of the sampled density."""
    with np.errstate(all="ignore"):
        objective = problem.objective(sampling)
        if problem.exact:
            return _without_residuals(problem, objective, sampling)
        if problem.family.quadratic and problem.warm and not (problem.prior.entries or sampling):
            return Mode(problem.start, objective.evaluate(problem.start), objective)
        start = problem.start
        if problem.pilot and objective.hessian_cost > 1:
            curvature, share = problem.pilot
            start = glide(objective, start, lambda gradient: share * curvature.solve(gradient))
        mode, ascent = _climb(problem, objective, start)
        if problem.family.link.name in problem.family.improper_links:
            # Such a likelihood levels off, and can have a lower maximum that gives up on some rows.
            other = _climb(problem, objective, level_start(problem))
            if other[1].point.finite and not ascent.point.value + 1e-6 > other[1].point.value:
                mode, ascent = other
        if not ascent.converged or _has_symptoms(problem, ascent):
            _refuse_separation(problem, sampling)
            if not ascent.converged and problem.warm and not problem.family.quadratic:
                mode, ascent = _climb(problem, objective, cold_start(problem))
            if ascent.converged and _has_symptoms(problem, ascent):
                mode, ascent = _past_plateaus(problem, mode, ascent)
        if problem.family.bounded and _on_boundary(problem, ascent):
            return _near_boundary(problem, objective, sampling)
        if not ascent.converged or _mean_vanishes(problem, ascent):
            raise _not_converged(problem)
        return _better_of_two(problem, mode) if _may_have_two_modes(problem) else mode


def _climb(problem: Problem, objective: Objective, start: NDArray) -> tuple[Mode, Ascent]:
    family = problem.family
    first = len(start) - family.aux.size
    free_aux = not (problem.prior.proper[first:].any() or objective.prior.slope.any())

    def limit(parameters: NDArray) -> str:
        return family.at_limit(family.aux.values(parameters[first:]), problem.centre) if free_aux else ""

    def solve(objective: Objective, start: NDArray, **options: Any) -> Ascent:
        penalized = problem.prior.jeffreys and not family.quadratic
        return maximize_penalized(objective, start, **options) if penalized else maximize(objective, start, **options)

    ascent = solve(objective, start, give_up=lambda parameters: bool(limit(parameters)))
    if reason := limit(ascent.parameters):
        objective = replace(objective, fixed_aux=True)
        ascent = solve(objective, np.r_[ascent.parameters[:first], INFINITE_LOG])
    return Mode(ascent.parameters, ascent.point, objective, reason), ascent


def _mean_vanishes(problem: Problem, ascent: Ascent) -> bool:
    """Under an improper link a mean can sink towards zero for ever: the gain dies out, but the steps do not."""
    family, link = problem.family, problem.family.link
    if link.name not in family.improper_links:
        return False
    coef, further = (likelihood.split(family, x)[0] for x in (ascent.parameters, ascent.parameters + ascent.step))

    def change(block: Block) -> float:
        return np.nanmax(abs(link.inverse(block.eta(further)) / link.inverse(block.eta(coef)) - 1), initial=0)

    return problem.rows.reduce(change, max) > 0.01


def _not_converged(problem: Problem) -> BayesGLMError:
    other_link = ", or the log link" if problem.family.link.has_units else ""
    return BayesGLMError(
        f"the optimizer did not converge for the {problem.family}, so there is no estimate; look for extreme values "
        f'and nearly collinear columns, or try priors="weak"{other_link}'
    )


# ---- separation


def _has_symptoms(problem: Problem, ascent: Ascent) -> bool:
    """Whether the climb ended as it does where the curvature of some rows vanishes."""
    if problem.prior.jeffreys or not can_separate(problem):
        return False
    curvature, squares = ascent.point.curvature, np.tile(problem.squares, problem.family.width)
    variances = curvature.root.variances if isinstance(curvature, Factorization) else 1 / curvature.diagonal
    return bool(_still_moving(problem, ascent).any() or (variances[: len(squares)] * squares > SUSPECT_INFLATION).any())


def _still_moving(problem: Problem, ascent: Ascent) -> NDArray:
    """The coefficients whose last step would change some row's η visibly."""
    squares = np.concatenate([*[problem.squares] * problem.family.width, np.zeros(problem.family.aux.size)])
    return ascent.step**2 * squares > 1e-6


def _past_plateaus(problem: Problem, mode: Mode, ascent: Ascent) -> tuple[Mode, Ascent]:
    """One huge value that is fitted perfectly hides the other rows behind its curvature, until its η is far larger."""
    for _ in range(20):
        # Only what is still moving is magnified, or the rounding errors in the rest would spoil the gain.
        point, step = ascent.point, np.where(_still_moving(problem, ascent), ascent.step, 0.0)
        if not step.any():
            return mode, ascent
        for _ in range(100):
            step = 1000 * step
            gain = mode.objective.gradient(point.parameters + step)[0] - point.value
            if not abs(gain) < 1e-7 + 1e-12 * abs(point.value):
                break
        if not gain > 0:
            return mode, ascent
        mode, ascent = _climb(problem, replace(mode.objective, fixed_aux=False), point.parameters + step)
    return mode, replace(ascent, converged=False)


def _refuse_separation(problem: Problem, sampling: bool) -> None:
    prior = problem.prior
    if prior.jeffreys or prior.proper[: len(prior.names)].all() or not can_separate(problem):
        return
    if columns := diverging(problem, np.array([bool(entry.linear) for entry in prior.entries], bool)):
        firth = "" if sampling else ', or priors="jeffreys" for Firth\'s estimate'
        huge = "; first check that no value over 1e15 is a code for missing" * bool(problem.squares.max() > 1e30)
        raise SeparationError(
            f"separation: the data does not bound {listing(columns)}, so the likelihood has no maximum and flat priors "
            f"give no posterior (some outcome is predicted perfectly, or never occurs in a group); "
            f'use priors="weak"{firth}{huge}',
            columns,
        )


# ---- the boundary of a link's domain


def _on_boundary(problem: Problem, ascent: Ascent) -> bool:
    coef, _ = likelihood.split(problem.family, ascent.parameters)
    low, high = problem.rows.reduce(
        partial(_margins, problem.family, coef), lambda a, b: (min(a[0], b[0]), max(a[1], b[1]))
    )
    return not low > 0 or (problem.family.discrete and (low < 1e-8 * high or not ascent.converged))


def _margins(family: Family, coef: NDArray, block: Block) -> tuple[float, float]:
    margin = family.margin(block.eta(coef))
    return margin.min(), margin.max()


def _near_boundary(problem: Problem, objective: Objective, sampling: bool) -> Mode:
    family = problem.family
    if not sampling:
        raise BayesGLMError(
            f"the optimizer did not converge: the maximum lies where a mean is zero, on the boundary of the "
            f"{family.link.name} link, and has no standard errors; use link='log', or sample()"
        )
    # Any point near the posterior's bulk will do for whitening.
    nearby = replace(objective, rows=problem.rows.transform(lambda block: replace(block, y=family.interior(block.y))))
    ascent = maximize(nearby, problem.start)
    if not ascent.converged:
        raise _not_converged(problem)
    return Mode(ascent.parameters, ascent.point, objective)


# ---- exact fits


def _without_residuals(problem: Problem, objective: Objective, sampling: bool) -> Mode:
    family, prior = problem.family, problem.prior
    first, power = len(problem.start) - family.aux.size, getattr(family.aux, "power", -2.0)
    # With no residual, the likelihood grows as precision^(rows/2). Integrating the coefficients out takes `rank` rows.
    spare = problem.nobs - min(problem.rank, problem.rows.n) * sampling
    far = problem.start.copy()
    slope = objective.prior.expand(far)[1][first:][family.aux.logged] / power
    stated = prior.proper[first:].all() and not (prior.entries[-1].weak and spare > 0)
    if stated and (spare / 2 + slope < 0).all() and family.aux.size == 1:
        return _marginal_mode(problem, objective, sampling)
    if sampling or not problem.determined or (prior.entries and problem.nobs <= problem.rank):
        remedy = (
            'use priors="weak" and sample()'
            if problem.nobs <= problem.rank
            else "check that no predictor is computed from it"
        )
        raise BayesGLMError(
            f"the response can be fitted exactly, with no residual, so nothing bounds {family.aux.name} and there "
            f"is no {'posterior' if sampling else 'joint mode'}; {remedy}"
        )
    reason = (
        f"the fit is exact, with no residual, so {family.aux.name} is at its limit and there are no standard errors"
    )
    return Mode(problem.start, None, objective, reason)


def _marginal_mode(problem: Problem, objective: Objective, sampling: bool) -> Mode:
    """Search over the one `aux`, with the coefficients at their mode or, for sampling, integrated out."""
    from scipy.optimize import minimize_scalar

    family, fixed = problem.family, replace(objective, fixed_aux=True)
    data = WorkingData(family, problem.rows, problem.centre)
    spread = problem.rows.reduce(partial(data.residual_sums, np.zeros((family.width, problem.rank))))[0]
    typical = family.start_aux(spread / problem.nobs + 1e-300, problem.centre)[0]
    latest = [maximize(fixed, np.r_[problem.start[:-1], typical])]

    def loss(a: float) -> float:
        ascent = maximize(fixed, np.r_[latest[0].parameters[:-1], a], tolerance=1e-6)
        if not ascent.converged:
            return 1e300
        latest[0], curvature = ascent, ascent.point.curvature
        volume = curvature.log_determinant if isinstance(curvature, Factorization) else 0.0
        return sampling * volume / 2 - ascent.point.value

    loss(minimize_scalar(loss, bounds=(typical - 12, typical + 12), method="bounded", options={"xatol": 0.05}).x)
    ascent = latest[0] if sampling else maximize(objective, latest[0].parameters)
    if not ascent.converged:
        raise _not_converged(problem)
    return Mode(ascent.parameters, ascent.point, objective)


# ---- priors in conflict with the data


def _may_have_two_modes(problem: Problem) -> bool:
    stated = [entry for entry in problem.prior.entries if not entry.weak and entry.parameter < len(problem.prior.names)]
    concave = problem.family.canonical and not problem.prior.shapes[2].any()
    return bool(stated) and not concave and problem.dense_size <= 500


def _better_of_two(problem: Problem, mode: Mode) -> Mode:
    other, ascent = _climb(problem, replace(mode.objective, fixed_aux=False), _prior_centre(problem, mode))
    assert mode.point is not None
    if not ascent.converged or other.limit != mode.limit:
        return mode
    points: list[Any] = [mode.point, ascent.point]
    apart = abs(other.parameters - mode.parameters) / np.sqrt(points[0].curvature.root.variances)
    if apart.max() < 0.1:
        return mode
    masses = [point.value - point.curvature.log_determinant / 2 for point in points]
    share = 1 / (1 + np.exp(-abs(masses[0] - masses[1])))
    warn(
        f"the priors conflict with the data: the posterior has two modes, one near each; this result describes the one "
        f"with about {share:.0%} of the mass, so check the priors' centres and units"
    )
    return mode if masses[0] >= masses[1] else other


def _prior_centre(problem: Problem, mode: Mode) -> NDArray:
    """The nearest point to the mode at which each coefficient with a prior is at its centre, with `aux` to match."""
    family, terms = problem.family, mode.objective.prior
    first = len(mode.parameters) - family.aux.size
    chosen = [i for i, entry in enumerate(problem.prior.entries) if entry.parameter < len(problem.prior.names)]
    scale = np.tile(1 / np.sqrt(np.where(problem.squares > 0, problem.squares, 1.0)), family.width)
    system = dense(terms.linear[chosen])[:, :first] * scale
    norms = np.maximum(np.linalg.norm(system, axis=1), 1e-300)
    gap = terms.shapes[0, chosen] - terms.linear[chosen] @ mode.parameters
    coef = mode.parameters[:first] + scale * np.linalg.lstsq(system / norms[:, None], gap / norms)[0]
    if not family.resolution:
        return np.r_[coef, problem.start[first:]]
    data = WorkingData(family, problem.rows, problem.centre)
    products = problem.rows.reduce(partial(data.residual_sums, coef.reshape(family.width, -1)))[0]
    return np.r_[coef, family.start_aux(products / problem.nobs, problem.centre)]
