"""Residuals and influence, as R computes them for a glm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.jackknife import located_terms
from bayesglm.classical.sandwich import located_root
from bayesglm.classical.support import censored_rows
from bayesglm.classical.uncertainty import internal_rows, precision
from bayesglm.data.rows import Block, Rows
from bayesglm.density import likelihood
from bayesglm.density.rows import row_covariances
from bayesglm.errors import BayesGLMError, require_choice
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Penalty
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem

T = TypeVar("T")

RESIDUALS = ("deviance", "pearson", "quantile", "response", "working")
FULL_LEVERAGE = 1e-12  # one minus a leverage that is one but for rounding


def _own_weights(data: Observations, block: Block) -> NDArray:
    """A frequency weight stands for copies of a row, each with its own residual; a sampling weight scales it."""
    return block.weights if "sampling_weights" in data.spec.plan.roles else block.sizes * np.ones(len(block))


def conditional_rows(data: Observations, parameters: NDArray) -> Rows:
    """The rows with any group effects in their offset."""
    layout = Layout.of(data.family, data.spec)
    return data.rows.transform(partial(_shifted, layout, parameters)) if layout.groups else data.rows


def conditional_total(term: Callable[[Family, NDArray, Block], T], data: Observations, parameters: NDArray) -> T:
    """The sum of `term` over those rows."""
    return conditional_rows(data, parameters).reduce(partial(term, data.family, parameters))


def _shifted(layout: Layout, parameters: NDArray, block: Block) -> Block:
    offset = np.zeros((layout.family.width, len(block))) + (0.0 if block.offset is None else block.offset)
    for group, membership in zip(layout.groups, block.groups):
        shift = membership.shift(layout.read(group.effects, parameters))
        offset[group.predictor : group.predictor + len(shift)] += shift
    return replace(block, offset=offset, groups=())


def default_kind(family: Family) -> str:
    return "deviance" if family.plain else "quantile"


def residuals(data: Observations, parameters: NDArray, kind: str | None) -> NDArray:
    """(components, rows)."""
    family, kind = data.family, default_kind(data.family) if kind is None else kind
    require_choice("kind of residual", kind, RESIDUALS)
    if kind == "working" and family.means and not family.quadratic:
        raise BayesGLMError(f"family={family.name!r} has no working residuals; use 'pearson', 'response' or 'deviance'")
    if kind in ("deviance", "working") and not family.plain:
        raise BayesGLMError(f"only a plain GLM has {kind} residuals; use 'quantile', 'pearson' or 'response'")
    coef, aux = layout_of(family, len(data.spec.predictors.names)).split(parameters)
    rows = conditional_rows(data, parameters)
    if kind == "quantile":
        return _quantile(np.hstack(list(rows.map(partial(_probabilities, data, coef, aux)))))[None]

    def of_block(block: Block) -> NDArray:
        eta, weights, own = block.eta(coef), _own_weights(data, block), family.given(family.limits_in(block.y))
        raw = family.observed(block.y) - own.expected(eta, aux)
        if kind == "deviance":
            size = np.sqrt(weights * family.unit_deviance(block.y, eta, aux))[None]
            return size if family.means else np.copysign(size, raw)
        if kind == "pearson":
            unit = (
                own.unit_variance(eta, aux)
                if family.plain
                else own.response_variance(eta, aux, block.sizes) * block.sizes
            )
            return np.where(raw == 0, 0.0, raw * np.sqrt(weights / unit))
        if kind == "response" or family.quadratic:
            return raw
        # The step of Fisher scoring, which in an exponential family is (y − μ) dη/dμ
        return (family.value_and_score(block.y, eta, aux)[1][0] / family.information(block.y, eta, aux)[0][0])[None]

    return np.hstack(list(rows.map(of_block)))


@np.errstate(all="ignore")
def _probabilities(data: Observations, coef: NDArray, aux: NDArray, block: Block) -> NDArray:
    """The logarithms of the probabilities (3, rows) below what a row records, within it, and above it."""
    family, eta = data.family, block.eta(coef)
    y, own = family.recorded(block.y, block.sizes), family.given(family.limits_in(block.y))
    at_most, above = own.log_tails(y, eta, aux, block.sizes)
    within = np.where(family.masses(block.y), family.log_density(block.y, block.sizes, eta, aux), -np.inf)
    low, high = censored_rows(data.spec.plan, family, block)
    rest = np.log(-np.expm1(np.minimum(within, 0)))
    below = at_most + np.log(-np.expm1(np.minimum(within - at_most, 0)))
    return np.stack(
        [np.select([low, high], [-np.inf, rest], below), within, np.select([low, high], [rest, -np.inf], above)]
    )


def _quantile(probabilities: NDArray) -> NDArray:
    """Φ⁻¹ of a uniform draw from the probability within each row (Dunn and Smyth, 1996), from the nearer tail."""
    below, within, above = probabilities
    share = np.random.default_rng(0).random(len(within))
    lower, upper = np.logaddexp(below, within + np.log(share)), np.logaddexp(above, within + np.log1p(-share))
    return np.where(lower < upper, 1, -1) * special.ndtri_exp(np.minimum(lower, upper))


def influence(problem: Problem, data: Observations, dispersion: float) -> NDArray:
    """Each row's leverage and Cook's distance (2, rows), by one scoring step from the estimate without that row."""
    if not problem.has_covariance:
        raise BayesGLMError("influence() needs the covariance matrix, for which the model has too many coefficients")
    layout, rows, mode = problem.layout, internal_rows(problem, data), find_mode(problem)
    information = rows.reduce(partial(likelihood.information, problem.family, mode.parameters))
    prior = mode.objective.prior.expand(mode.parameters)  # which holds the estimate as further rows would
    penalty = None if prior.jacobian is None else Penalty(prior.jacobian, abs(prior.curvatures))
    # The information is at the joint maximum, where R has Pearson's dispersion.
    scale = np.nan if problem.exact else layout.located.sum() * dispersion * precision(layout, mode.parameters)
    root = located_root(problem, information, mode.objective.free, penalty)
    return leverages(replace(data, rows=rows), layout, mode.parameters, root, scale)


def leverages(data: Observations, layout: Layout, parameters: NDArray, root: Root, scale: float) -> NDArray:
    """The same, from the root of the inverse information. `scale` divides the squared distance."""

    def of_block(block: Block) -> NDArray:
        weights, Q = _own_weights(data, block), row_covariances(layout, block.X, root, block.spans)
        W, score = located_terms(layout, parameters, block)
        W, score, m = W * weights[:, None, None], score * weights[:, None], Q.shape[1]
        leverage, rest = np.einsum("nij,nji->n", W, Q), np.eye(m) - W @ Q
        alone = abs(np.linalg.det(rest)) < FULL_LEVERAGE  # such a row alone determines a coefficient
        step = np.linalg.solve(np.where(alone[:, None, None], np.eye(m), rest), score[..., None])[..., 0]
        distance = np.einsum("ni,nij,nj->n", step, Q, step) / scale
        # Responses fitted by least squares share one hat matrix.
        return np.stack([leverage / m if layout.family.quadratic else leverage, np.where(alone, np.nan, distance)])

    return np.hstack(list(data.rows.map(of_block)))
