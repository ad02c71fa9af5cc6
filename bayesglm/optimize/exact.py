"""Models whose coefficients can leave no residual, so that only a prior can bound the dispersion."""

import numpy as np

from bayesglm.density.objective import Objective
from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.optimize.climb import Mode, not_converged
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.problem import Problem

SEARCHED, LOCATED = 12.0, 0.05  # how far to either side the logarithm of `aux` is sought, and how closely
ROUGH = 1e-6  # the Newton decrement that is enough during that search


def without_residuals(problem: Problem, objective: Objective, sampling: bool) -> Mode:
    aux, prior = problem.family.aux, problem.prior
    # With no residual, the likelihood grows as precision^(rows/2). Integrating the coefficients out takes `rank` rows.
    spare = problem.nobs - min(problem.rank, problem.rows.n) * sampling
    slope = objective.prior.expand(problem.start).gradient[problem.layout.logged] / aux.power
    stated = prior.proper[prior.layout.aux].all() and not (prior.entries[-1].weak and spare > 0)
    if stated and (spare / 2 + slope < 0).all() and aux.size == 1:
        return _search_aux(problem, objective, sampling)
    if sampling or not problem.determined or (prior.entries and problem.nobs <= problem.rank):
        crowded = problem.nobs <= problem.rank
        remedy = 'use priors="weak" and sample()' if crowded else "check that no predictor is computed from it"
        raise BayesGLMError(
            f"the response can be fitted exactly, with no residual, so nothing bounds {aux.name} and there "
            f"is no {'posterior' if sampling else 'joint mode'}; {remedy}"
        )
    reason = f"the fit is exact, with no residual, so {aux.name} is at its limit and there are no standard errors"
    return Mode(problem.start, None, objective, {aux.name: reason})


def _search_aux(problem: Problem, objective: Objective, sampling: bool) -> Mode:
    """Search over the one `aux`, with the coefficients at their mode or, for sampling, integrated out."""
    from scipy.optimize import minimize_scalar

    layout, fixed = problem.layout, objective.holding(problem.layout.aux)
    spread = problem.working.residual_products(np.zeros(layout.shapes["coef"]))
    typical = problem.family.start_aux(spread / problem.nobs + 1e-300, problem.centre)[0]
    latest = maximize(fixed, layout.pack(coef=layout.read("coef", problem.start), aux=typical))

    def loss(a: float) -> float:
        nonlocal latest
        ascent = maximize(fixed, layout.pack(coef=layout.read("coef", latest.parameters), aux=a), tolerance=ROUGH)
        if not ascent.converged:
            return 1e300
        latest, curvature = ascent, ascent.point.curvature
        volume = curvature.log_determinant if isinstance(curvature, Cholesky) else 0.0
        return sampling * volume / 2 - ascent.point.value

    bounds = typical - SEARCHED, typical + SEARCHED
    loss(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": LOCATED}).x)
    ascent = latest if sampling else maximize(objective, latest.parameters)
    if not ascent.converged:
        raise not_converged(problem)
    return Mode(ascent.parameters, ascent.point, objective)
