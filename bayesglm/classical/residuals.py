"""Residuals and influence, as R computes them for a glm."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.jackknife import located_terms
from bayesglm.classical.sandwich import located_root
from bayesglm.classical.uncertainty import internal_rows, precision
from bayesglm.data.rows import Block, Rows
from bayesglm.density import likelihood
from bayesglm.density.rows import row_covariances
from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Penalty
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem

RESIDUALS = ("deviance", "pearson", "response", "working")
FULL_LEVERAGE = 1e-12  # one minus a leverage that is one but for rounding


def _own_weights(data: Observations, block: Block) -> NDArray:
    """A frequency weight stands for copies of a row, each with its own residual; a sampling weight scales it."""
    return block.weights if "sampling_weights" in data.spec.plan.roles else block.sizes * np.ones(len(block))


def conditional_rows(data: Observations, parameters: NDArray) -> Rows:
    """The rows with any group effects in their offset."""
    layout = Layout.of(data.family, data.spec)
    effects = [layout.read(group.effects, parameters) for group in layout.groups]
    return data.rows.transform(partial(_shifted, effects)) if effects else data.rows


def _shifted(effects: list[NDArray], block: Block) -> Block:
    shift = np.sum([membership.shift(own) for membership, own in zip(block.groups, effects)], axis=0)
    return replace(block, offset=shift if block.offset is None else block.offset + shift, groups=())


def residuals(data: Observations, parameters: NDArray, kind: str) -> NDArray:
    """(components, rows)."""
    family = data.family
    if kind == "working" and family.means and not family.quadratic:
        raise BayesGLMError(f"family={family.name!r} has no working residuals; use 'pearson', 'response' or 'deviance'")
    coef, aux = layout_of(family, len(data.spec.predictors.names)).split(parameters)

    def of_block(block: Block) -> NDArray:
        eta, weights = block.eta(coef), _own_weights(data, block)
        raw = family.observed(block.y) - family.expected(eta, aux)
        if kind == "deviance":
            size = np.sqrt(weights * family.unit_deviance(block.y, eta, aux))[None]
            return size if family.means else np.copysign(size, raw)
        if kind == "pearson":
            return np.where(raw == 0, 0.0, raw * np.sqrt(weights / family.unit_variance(eta, aux)))
        if kind == "response" or family.quadratic:
            return raw
        # The step of Fisher scoring, which in an exponential family is (y − μ) dη/dμ
        return (family.value_and_score(block.y, eta, aux)[1][0] / family.information(block.y, eta, aux)[0][0])[None]

    return np.hstack(list(conditional_rows(data, parameters).map(of_block)))


def influence(problem: Problem, data: Observations, dispersion: float) -> NDArray:
    """Each row's leverage and Cook's distance (2, rows), by one scoring step from the estimate without that row."""
    if not problem.has_covariance:
        raise BayesGLMError("influence() needs the covariance matrix, for which the model has too many coefficients")
    family, layout, rows, mode = problem.family, problem.layout, internal_rows(problem, data), find_mode(problem)
    information = rows.reduce(partial(likelihood.information, family, mode.parameters))
    prior = mode.objective.prior.expand(mode.parameters)  # which holds the estimate as further rows would
    penalty = None if prior.jacobian is None else Penalty(prior.jacobian, abs(prior.curvatures))
    root = located_root(problem, information, penalty)
    # The information is at the joint maximum, where R has Pearson's dispersion.
    scale = layout.located.sum() * dispersion * precision(layout, mode.parameters)

    def of_block(block: Block) -> NDArray:
        weights, Q = _own_weights(data, block), row_covariances(layout, block.X, root)
        W, score = located_terms(layout, mode.parameters, block)
        W, score, m = W * weights[:, None, None], score * weights[:, None], Q.shape[1]
        leverage, rest = np.einsum("nij,nji->n", W, Q), np.eye(m) - W @ Q
        alone = abs(np.linalg.det(rest)) < FULL_LEVERAGE  # such a row alone determines a coefficient
        step = np.linalg.solve(np.where(alone[:, None, None], np.eye(m), rest), score[..., None])[..., 0]
        distance = np.einsum("ni,nij,nj->n", step, Q, step) / scale
        # Responses fitted by least squares share one hat matrix.
        leverage = leverage / m if family.quadratic else leverage
        return np.stack([leverage, np.where(alone | problem.exact, np.nan, distance)])

    return np.hstack(list(rows.map(of_block)))
