"""Residuals, influence and tests of terms, as R computes them for a glm."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.design.arrays import dense
from bayesglm.design.rows import Block
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.inference import likelihood
from bayesglm.inference.curvature import Factorization
from bayesglm.inference.submodels import refit
from bayesglm.inference.uncertainty import Uncertainty
from bayesglm.results.context import Context

RESIDUALS = ("deviance", "pearson", "response", "working")


def _own_weights(context: Context, block: Block) -> Any:
    """A frequency weight stands for copies of a row, each with the row's own residual; a sampling weight scales it."""
    return block.weights if "sampling_weights" in context.spec.plan.roles else block.sizes


def residuals(context: Context, parameters: NDArray, kind: str) -> NDArray:
    family = context.family
    context.table("residuals()")
    if kind == "working" and family.means and not family.quadratic:
        raise BayesGLMError(f"family={family.name!r} has no working residuals; use 'pearson', 'response' or 'deviance'")
    coef, aux = likelihood.split(family, parameters)

    def of_block(block: Block) -> NDArray:
        eta, weights = block.eta(coef), _own_weights(context, block)
        raw = family.observed(block.y) - family.expected(eta, aux)
        if kind == "deviance":
            return np.sqrt(weights * family.unit_deviance(block.y, eta, aux))[None] * (
                1 if family.means else np.sign(raw)
            )
        if kind == "pearson":
            return raw * np.sqrt(weights / family.unit_variance(eta, aux))
        if kind == "response" or family.quadratic:
            return raw
        step = 1e-3 * (abs(eta) if family.link.has_units else 1.0)
        near, far = (family.link.inverse(eta + h) - family.link.inverse(eta - h) for h in (step, 2 * step))
        return raw * 12 * step / (8 * near - far)

    return np.hstack(list(context.observations("").rows.map(of_block)))


def influence(context: Context, parameters: NDArray, inflation: float) -> NDArray:
    """Each row's leverage and Cook's distance (2, rows), by one scoring step from the estimate without that row."""
    family, problem = context.family, context.problem("leverage")
    context.table("leverage")
    original = context.observations("").rows
    rows = original if problem.basis.matrix is None else original.transform(problem.basis.recode)
    matrix = problem.basis.matrix
    internal = parameters if matrix is None else _internal(dense(matrix), parameters)
    covered = len(internal) - (0 if family.aux.is_location else family.aux.size)
    information = rows.reduce(partial(likelihood.information, family, internal))
    root = Factorization(information[:covered, :covered], problem.diagonal).root

    def of_block(block: Block) -> NDArray:
        coef, aux = likelihood.split(family, internal)
        eta, weights = block.eta(coef), _own_weights(context, block) * np.ones(len(block))
        Q = _row_covariances(family, block, root, covered)
        m, curvature = Q.shape[-1], family.information(block.y, eta, aux)
        W = np.array([[weights * curvature[max(i, j)][min(i, j)] for j in range(m)] for i in range(m)]).T
        score = np.array([weights * part for part in family.value_and_score(block.y, eta, aux)[1][:m]]).T
        leverage, rest = np.einsum("nij,nji->n", W, Q), np.eye(m) - W @ Q
        alone = abs(np.linalg.det(rest)) < 1e-12  # such a row alone determines a coefficient
        pull = np.linalg.solve(np.where(alone[:, None, None], np.eye(m), rest), score[..., None])[..., 0]
        return np.stack(
            [leverage, np.where(alone, np.nan, np.einsum("ni,nij,nj->n", pull, Q, pull) / (covered * inflation))]
        )

    return np.hstack(list(rows.map(of_block)))


def _internal(matrix: NDArray, parameters: NDArray) -> NDArray:
    used = matrix.any(1)
    return np.linalg.solve(matrix[used], parameters[used])


def _row_covariances(family: Family, block: Block, root: Any, covered: int) -> NDArray:
    p = block.X.shape[1]
    if covered == p:
        return root.variances_of(block.X)[:, None, None]
    panel = root.dense()
    spread = [*(block.X @ panel[k * p : (k + 1) * p] for k in range(family.width)), *panel[family.width * p :]]
    return np.array([[(a * b).sum(-1) * np.ones(len(block)) for a in spread] for b in spread]).T


def single_term_deletions(
    context: Context, parameters: NDArray, uncertainty: Uncertainty, loglik: float, deviance: float, dispersion: float
) -> pd.DataFrame:
    family, predictors, data = context.family, context.spec.predictors, context.observations("anova()")
    terms = {
        name: columns
        for name, columns in predictors.columns_of_term.items()
        if name != "Intercept" or not context.spec.plan.formula
    }
    factors = {name: set(term) for name, term in getattr(predictors, "terms_by_name", {}).items()}
    everything, first = np.arange(len(context.columns)), len(context.names)
    records = {}
    for name, columns in terms.items():
        if any(factors.get(name, {name}) < other for other in factors.values()):
            continue  # an interaction contains it
        by_deviance = family.tests_by_deviance or uncertainty.kind == "quasi"
        held = parameters[first:] if family.tests_by_deviance and not family.has_dispersion else None
        smaller = refit(data, np.delete(everything, columns), held)
        df = int(context.estimated.sum()) - family.width * smaller[2]
        statistic = (smaller[1] - deviance) / dispersion if by_deviance else 2 * (loglik - smaller[0])
        if uncertainty.kind == "robust" and uncertainty.root is not None and df:
            chosen = np.flatnonzero(np.tile(np.isin(everything, columns), family.width) & context.estimated)
            spread = uncertainty.root.dense()[chosen]
            scale = np.linalg.norm(spread, axis=1)
            solution, _, rank, _ = np.linalg.lstsq(spread / scale[:, None], parameters[chosen] / scale, rcond=1e-7)
            statistic = solution @ solution if rank == df == len(chosen) else np.nan
        p_value = special.chdtrc(df, max(statistic, 0)) if df else np.nan
        records[name] = {"df": df, "deviance": smaller[1], "statistic": statistic if df else 0.0, "p_value": p_value}
    return pd.DataFrame.from_dict(records, "index", columns=["df", "deviance", "statistic", "p_value"])
