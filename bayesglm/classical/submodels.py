"""Refits with some coefficients left out or held: null models, single-term deletions and profiles."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density.objective import Objective, Point
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.formula.joined import JoinedPredictors, Predictor
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.parser import in_part
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.estimate import estimate
from bayesglm.marginal.problem import prepare_groups
from bayesglm.model.layout import layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.jeffreys import Penalized
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.problem import Problem, prepare
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.resolution import resolve

MOST_STEPS = 100  # of the search for one limit, which usually takes four
MOST_FAILURES = 25  # each halves the step, so that these come within 1e-7 of the boundary of a link's domain
ROOT_TOLERANCE = 1e-7  # in the profile's signed root, and so roughly in standard errors
BRACKET_TOLERANCE = 1e-9  # relative; it ends the search where the profile's own rounding exceeds that
GROWTH = 4  # the most that one step multiplies the distance by
UNBOUNDED = 1e6  # standard errors; a profile that has not fallen far enough by then has levelled off


def goodness(family: Family, parameters: NDArray, block: Block) -> tuple[float, float]:
    """The log-likelihood with its constants, and the deviance, which only a plain family has."""
    coef, aux = layout_of(family, block.X.shape[1]).split(parameters)
    eta = block.eta(coef)
    loglik = float(block.counts @ family.log_density(block.y, block.sizes, eta, aux))
    return loglik, block.total(family.unit_deviance(block.y, eta, aux)) if family.plain else np.nan


class Refit(NamedTuple):
    loglik: float
    deviance: float  # NaN with group effects, or if the family is not plain
    rank: int
    variances: int = 0  # and correlations, that were estimated for group effects
    effects: int = 0  # that one level of each factor has, in all


def _select(columns: NDArray | None, spans: tuple[slice, ...], block: Block) -> Block:
    if columns is not None and len(columns):
        return replace(block, X=block.X[:, columns], spans=spans)
    return replace(block, X=np.ones((len(block), int(columns is None))), spans=spans)


def _subset(own: Predictor, columns: NDArray, is_sparse: bool, row_bytes: int) -> Predictor:
    """Some of a predictor's columns, all as fixed ones."""
    constant, names = own.fixed.constant, [name.removeprefix(in_part(own.part, "")) for name in own.names]
    if constant is not None and np.isin(np.flatnonzero(constant), columns).all():
        constant = np.pad(constant, (0, len(names) - len(constant)))[columns]
    else:
        constant = None
    return Predictor(own.part, MatrixPredictors([names[j] for j in columns], False, constant, is_sparse, row_bytes))


def with_columns(data: Observations, columns: NDArray | None) -> Observations:
    """The same rows with only some columns of the design, none of them penalized, or with an intercept for None."""
    spec, full = data.spec, data.spec.predictors
    if columns is None:
        each = [Predictor("", MatrixPredictors(["Intercept"], False, np.ones(1), False, 8))]
    else:
        spans = spec.spans or (slice(0, len(full.names)),)
        chosen = (columns[(span.start <= columns) & (columns < span.stop)] - span.start for span in spans)
        storage = full.is_sparse and len(columns) > 0, full.bytes_per_row // len(spans)
        each = [_subset(own, kept, *storage) for own, kept in zip(spec.linear_predictors, chosen)]
    spec = replace(spec, predictors=JoinedPredictors(tuple(each)) if spec.spans else each[0].fixed, scales=())
    rows = data.rows.transform(partial(_select, columns, spec.spans)).held(spec.predictors.bytes_per_row)
    return replace(data, spec=spec, rows=rows)


def flat_problem(data: Observations, holding: JointPrior) -> Problem:
    """Under flat priors, but for what another model's prior holds."""
    flat = resolve("flat", replace(data, spec=replace(data.spec, groups=())))
    return prepare(data, replace(flat, held=holding.held, groups=holding.groups))


def maximum_loglik(data: Observations, problem: Problem, nodes: int) -> float:
    """With any group effects integrated out by ML, not REML."""
    if data.spec.groups:
        return estimate(prepare_groups(data, problem), False, nodes or None).integration.loglik
    return data.rows.reduce(partial(goodness, data.family, problem.basis.parameters(find_mode(problem).parameters)))[0]


def refit(data: Observations, columns: NDArray | None, aux: NDArray | None = None) -> Refit:
    """The maximum likelihood with only some columns (None for an intercept), and perhaps with `aux` held."""
    smaller, family = with_columns(data, columns), data.family
    predictors, rows = smaller.spec.predictors, smaller.rows
    parameters, rank = np.zeros(0) if aux is None else aux, 0
    if predictors.names or (family.aux.size and aux is None):
        problem = prepare(smaller, resolve("flat", smaller))
        if aux is None or problem.exact:
            internal = find_mode(problem).parameters
        else:
            start = problem.layout.pack(coef=problem.layout.read("coef", problem.start), aux=aux)
            ascent = maximize(problem.objective().holding(problem.layout.aux), start)
            if not ascent.converged:
                raise BayesGLMError("the optimizer did not converge for a smaller model")
            internal = ascent.parameters
        parameters, rank = problem.basis.parameters(internal), problem.rank
    return Refit(*rows.reduce(partial(goodness, family, parameters)), rank)


def profile_limits(problem: Problem, drop: float, hold_aux: bool) -> NDArray:
    """For each coefficient (2, coefficients), where its profile log posterior is `drop` below the maximum."""
    mode = find_mode(problem)
    objective = mode.objective.with_explicit_hessian()
    if hold_aux or (mode.limit and problem.family.plain):
        objective = objective.holding(problem.layout.aux)
    function: Objective | Penalized = objective
    if problem.prior.jeffreys and not problem.family.quadratic:
        function = Penalized(objective, problem.layout.read("aux", mode.parameters), exact=True)
    top = function.evaluate(mode.parameters)
    assert isinstance(top.curvature, Cholesky)
    estimates, limits = problem.basis.parameters(mode.parameters), np.full((2, len(problem.prior.names)), np.nan)
    for j in range(limits.shape[1]):
        row = np.eye(1, len(estimates), j)[0]
        row = row if problem.basis.matrix is None else row @ problem.basis.matrix
        if (row * objective.free).any():
            along = top.curvature.solve(row)
            sd = np.sqrt(row @ along)
            limits[:, j] = [
                estimates[j] + sign * sd * _distance(function, top, row, sign * along / sd, drop) for sign in (-1, 1)
            ]
    return limits


def _distance(function: Objective | Penalized, top: Point, row: NDArray, direction: NDArray, drop: float) -> float:
    """In how many standard errors the profile falls by `drop`. Its signed root is nearly linear, so secants suit."""
    target = np.sqrt(2 * drop)
    inner, outer, start = 0.0, np.inf, top.parameters  # the limit lies between the two, and `start` is at the inner
    distance, last_distance, last_root, failures = target, 0.0, 0.0, 0
    for _ in range(MOST_STEPS):
        ascent = maximize(function, start + (distance - inner) * direction, held=row)
        if not ascent.converged:
            if (failures := failures + 1) > MOST_FAILURES:  # the profile runs into the boundary of the link's domain
                return np.nan
            distance = (inner + distance) / 2
            continue
        root = np.sqrt(2 * max(top.value - ascent.point.value, 0))
        if abs(root - target) < ROOT_TOLERANCE or outer - inner < BRACKET_TOLERANCE * distance:
            return distance
        if root >= target:
            outer = distance
        elif distance > UNBOUNDED:
            return np.inf
        else:
            inner, start = distance, ascent.parameters
        secant = (distance - last_distance) / (root - last_root) if root != last_root else np.inf
        guess, ceiling = distance + (target - root) * secant, min(outer, GROWTH * distance)
        last_distance, last_root = distance, root
        distance = guess if inner < guess < ceiling else (inner + ceiling) / 2
    return np.nan
