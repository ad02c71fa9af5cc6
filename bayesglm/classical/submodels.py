"""Refits with some coefficients left out or held: null models, single-term deletions and profiles."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.linalg.cholesky import Factorization
from bayesglm.model.observations import Observations
from bayesglm.optimize.jeffreys import Penalized
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.problem import Problem, prepare
from bayesglm.priors.joint import resolve

MOST_FAILURES = 25
UNBOUNDED = 1e6  # standard errors; a profile that has not fallen far enough by then has levelled off


def goodness(family: Family, parameters: NDArray, block: Block) -> tuple[float, float]:
    """The log-likelihood with its constants, and the deviance."""
    coef, aux = likelihood.split(family, parameters)
    eta = block.eta(coef)
    loglik = float(block.counts @ family.log_density(block.y, block.sizes, eta, aux))
    return loglik, block.total(family.unit_deviance(block.y, eta, aux))


class Refit(NamedTuple):
    loglik: float
    deviance: float
    rank: int


def _select(columns: NDArray | None, block: Block) -> Block:
    if columns is not None and len(columns):
        return replace(block, X=block.X[:, columns])
    return replace(block, X=np.ones((len(block), int(columns is None))))


def refit(data: Observations, columns: NDArray | None, aux: NDArray | None = None) -> Refit:
    """The maximum likelihood with only some columns (None for an intercept), and perhaps with `aux` held."""
    family, full = data.family, data.spec.predictors
    if columns is None:
        predictors = MatrixPredictors(["Intercept"], False, np.ones(1), False, 8)
    else:
        whole = full.constant is not None and np.isin(np.flatnonzero(full.constant), columns).all()
        constant = full.constant[columns] if full.constant is not None and whole else None
        predictors = MatrixPredictors(
            [full.names[j] for j in columns], False, constant, full.is_sparse and len(columns) > 0, full.bytes_per_row
        )
    rows = data.rows.transform(partial(_select, columns)).held(predictors.bytes_per_row)
    smaller = replace(data, spec=replace(data.spec, predictors=predictors), rows=rows)
    parameters, rank = np.zeros(0) if aux is None else aux, 0
    if predictors.names or (family.aux.size and aux is None):
        problem = prepare(smaller, resolve("flat", smaller))
        if aux is None or problem.exact:
            internal = find_mode(problem).parameters
        else:
            ascent = maximize(replace(problem.objective(), fixed_aux=True), np.r_[problem.start[: -len(aux)], aux])
            if not ascent.converged:
                raise BayesGLMError("the optimizer did not converge for a smaller model")
            internal = ascent.parameters
        parameters, rank = problem.basis.parameters(internal), problem.rank
    return Refit(*rows.reduce(partial(goodness, family, parameters)), rank)


def profile_limits(problem: Problem, drop: float, hold_aux: bool) -> NDArray:
    """For each coefficient (2, coefficients), where its profile log posterior is `drop` below the maximum."""
    mode = find_mode(problem)
    first = len(problem.prior.names)
    function: Any = replace(mode.objective, fixed_aux=hold_aux or bool(mode.limit)).with_explicit_hessian()
    if problem.prior.jeffreys and not problem.family.quadratic:
        function = Penalized(function, mode.parameters[len(mode.parameters) - problem.family.aux.size :], exact=True)
    top = function.evaluate(mode.parameters)
    assert isinstance(top.curvature, Factorization)
    estimates, limits = problem.basis.parameters(mode.parameters), np.full((2, first), np.nan)
    for j in range(first):
        row = np.eye(1, len(estimates), j)[0]
        row = row if problem.basis.matrix is None else row @ problem.basis.matrix
        if row.any():
            along = top.curvature.solve(row)
            sd = np.sqrt(row @ along)
            limits[:, j] = [
                estimates[j] + sign * sd * _distance(function, top, row, sign * along / sd, drop) for sign in (-1, 1)
            ]
    return limits


def _distance(function: Any, top: Any, row: NDArray, direction: NDArray, drop: float) -> float:
    """In how many standard errors the profile falls by `drop`. Its signed root is nearly linear, so secants suit."""
    target = np.sqrt(2 * drop)
    inner, outer, last = (0.0, top.parameters), np.inf, (0.0, 0.0)
    distance, failures = target, 0
    for _ in range(100):
        ascent = maximize(function, inner[1] + (distance - inner[0]) * direction, held=row)
        if not ascent.converged:
            if (failures := failures + 1) > MOST_FAILURES:  # the profile runs into the boundary of the link's domain
                return np.nan
            distance = (inner[0] + distance) / 2
            continue
        root = np.sqrt(2 * max(top.value - ascent.point.value, 0))
        if abs(root - target) < 1e-7 or outer - inner[0] < 1e-9 * distance:
            return distance
        if root < target and distance > UNBOUNDED:
            return np.inf
        if root < target:
            inner = (distance, ascent.parameters)
        else:
            outer = distance
        guess = distance + (target - root) * (distance - last[0]) / (root - last[1]) if root != last[1] else np.inf
        last, ceiling = (distance, root), min(outer, 4 * distance)
        distance = guess if inner[0] < guess < ceiling else (inner[0] + ceiling) / 2
    return np.nan
