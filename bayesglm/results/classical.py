"""Residuals, influence and tests of terms, as R computes them for a glm."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.submodels import Refit, refit
from bayesglm.classical.uncertainty import Uncertainty, precision_power
from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.errors import BayesGLMError, listing, warn
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.linalg.cholesky import Factorization
from bayesglm.linalg.matrices import dense, gram, is_sparse
from bayesglm.linalg.root import Root
from bayesglm.optimize.mode import find_mode
from bayesglm.results.population import variables_of
from bayesglm.results.trained import Trained
from bayesglm.results.wald import located, row_covariances

RESIDUALS = ("deviance", "pearson", "response", "working")


def _own_weights(model: Trained, block: Block) -> Any:
    """A frequency weight stands for copies of a row, each with its own residual; a sampling weight scales it."""
    return block.weights if "sampling_weights" in model.spec.plan.roles else block.sizes


def residuals(model: Trained, parameters: NDArray, kind: str) -> NDArray:
    family = model.family
    model.table("residuals()")
    if kind == "working" and family.means and not family.quadratic:
        raise BayesGLMError(f"family={family.name!r} has no working residuals; use 'pearson', 'response' or 'deviance'")
    coef, aux = likelihood.split(family, parameters)

    def of_block(block: Block) -> NDArray:
        eta, weights = block.eta(coef), _own_weights(model, block)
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

    return np.hstack(list(model.observations("").rows.map(of_block)))


def influence(model: Trained, dispersion: float) -> NDArray:
    """Each row's leverage and Cook's distance (2, rows), by one scoring step from the estimate without that row."""
    model.table("influence()")
    family, problem = model.family, model.problem("influence()")
    if not problem.has_covariance:
        raise BayesGLMError("influence() needs the covariance matrix, for which the model has too many coefficients")
    rows, mode, m = model.observations("").rows, find_mode(problem), located(family)
    rows = rows if problem.basis.matrix is None else rows.transform(problem.basis.recode)
    coef, aux = likelihood.split(family, mode.parameters)
    covered = coef.size + m - family.width
    information = rows.reduce(partial(likelihood.information, family, mode.parameters))
    _, _, jacobian, bends, _ = mode.objective.prior.expand(mode.parameters)
    if jacobian is not None:  # a prior holds the estimate as further rows would
        added = gram(jacobian, abs(bends))
        information = information + added if is_sparse(information) else information + dense(added)
    root = Factorization(information[:covered, :covered], problem.diagonal).root
    # The information is at the joint maximum, where R has Pearson's dispersion.
    scale = covered * dispersion * (aux[0] ** precision_power(family) if family.has_dispersion else 1.0)

    def of_block(block: Block) -> NDArray:
        eta, weights = block.eta(coef), _own_weights(model, block) * np.ones(len(block))
        Q, curvature = row_covariances(family, block.X, root), family.information(block.y, eta, aux)
        W = np.array([[weights * curvature[max(i, j)][min(i, j)] for j in range(m)] for i in range(m)]).T
        score = np.array([weights * part for part in family.value_and_score(block.y, eta, aux)[1][:m]]).T
        leverage, rest = np.einsum("nij,nji->n", W, Q), np.eye(m) - W @ Q
        alone = abs(np.linalg.det(rest)) < 1e-12  # such a row alone determines a coefficient
        pull = np.linalg.solve(np.where(alone[:, None, None], np.eye(m), rest), score[..., None])[..., 0]
        distance = np.einsum("ni,nij,nj->n", pull, Q, pull) / scale
        # Responses fitted by least squares share one hat matrix.
        leverage = leverage / m if family.quadratic else leverage
        return np.stack([leverage, np.where(alone | problem.exact, np.nan, distance)])

    return np.hstack(list(rows.map(of_block)))


def likelihood_ratio(model: Trained, uncertainty: Uncertainty, small: Refit, large: Refit, dispersion: float) -> float:
    """The χ² statistic of nested fits. A quasi-likelihood's is scaled by the larger model's dispersion."""
    family = model.family
    if uncertainty.kind != "quasi" or family.quadratic:
        return max(2 * (large.loglik - small.loglik), 0.0)
    change = small.deviance - large.deviance if family.has_dispersion else 2 * (large.loglik - small.loglik)
    return max(change / dispersion, 0.0)


def _removable_terms(model: Trained) -> dict[str, list[int]]:
    """The columns of each term that no interaction contains, the intercept aside."""
    predictors = model.spec.predictors
    if isinstance(predictors, MatrixPredictors):
        variables = set(variables_of(model))
        return {name: [j] for j, name in enumerate(model.columns) if name in variables}
    factors = {name: set(term) for name, term in predictors.terms_by_name.items()}
    return {
        name: columns
        for name, columns in predictors.columns_of_term.items()
        if factors.get(name) and not any(factors[name] < other for other in factors.values())
    }


def _wald_statistic(root: Root, parameters: NDArray, chosen: NDArray, df: int) -> float:
    spread = root.panel[chosen]
    scale = np.linalg.norm(spread, axis=1)
    solution, _, rank, _ = np.linalg.lstsq(spread / scale[:, None], parameters[chosen] / scale, rcond=1e-6)
    return float(solution @ solution) if rank == df == len(chosen) else np.nan


def single_term_deletions(
    model: Trained, parameters: NDArray, uncertainty: Uncertainty, full: Refit, dispersion: float
) -> pd.DataFrame:
    family, data, everything = model.family, model.observations("anova()"), np.arange(len(model.columns))
    records = {}
    for name, columns in _removable_terms(model).items():
        chosen = np.flatnonzero(np.tile(np.isin(everything, columns), family.width) & model.estimated)
        rest = np.delete(everything, columns)
        # R holds theta at its estimate. A dispersion is not in the deviance, so it need not be found alone.
        held = family.tests_by_deviance and not (family.has_dispersion and len(rest))
        try:
            smaller = refit(data, rest, parameters[len(model.names) :] if held else None)
        except BayesGLMError:
            smaller = Refit(np.nan, np.nan, full.rank - len(chosen) // family.width)
        df = family.width * (full.rank - smaller.rank)
        if not df:
            statistic = 0.0
        elif uncertainty.kind == "robust" and uncertainty.root is not None:
            statistic = _wald_statistic(uncertainty.root, parameters, chosen, df)
        elif not np.isfinite(smaller.deviance):
            statistic = np.nan
        elif family.tests_by_deviance:
            statistic = max(np.float64(smaller.deviance - full.deviance) / dispersion, 0.0)
        else:
            statistic = likelihood_ratio(model, uncertainty, smaller, full, dispersion)
        records[name] = (df, smaller.deviance, statistic, special.chdtrc(df, statistic) if df else np.nan)
    table = pd.DataFrame.from_dict(records, "index", columns=["df", "deviance", "statistic", "p_value"])
    if len(untested := table.index[table["statistic"].isna()]):
        robust = "the robust covariance of the term is singular"
        cause = robust if uncertainty.kind == "robust" else "the model without the term has no maximum"
        warn(f"there is no test of {listing(untested)}: {cause}")
    return table
