"""The covariance of an estimate: model-based, quasi-likelihood, or the sandwich."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.errors import BayesGLMError, warn
from bayesglm.families import Family
from bayesglm.linalg.matrices import dense, is_sparse, scale_rows, stack
from bayesglm.linalg.root import Root
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem


@dataclass(frozen=True, eq=False)
class Uncertainty:
    root: Root | None  # of the covariance of the parameters; None if there is none
    kind: str
    df: float  # of Student's t; infinite for the normal
    inflation: float = 1.0  # of the coefficients' variances, over those at the joint maximum
    clusters: int = 0


def residual_df(family: Family, nobs: float, rank: int) -> float:
    if family.aux.is_location:
        return nobs * family.aux.size - rank - family.aux.size
    return (nobs - rank) * family.width


def precision_power(family: Family) -> float:
    """The power of a positive `aux` that is an observation's precision. A covariance holds standard deviations."""
    return getattr(family.aux, "power", -2.0)


def pearson(family: Family, parameters: NDArray, block: Block) -> float:
    coef, aux = likelihood.split(family, parameters)
    terms = family.pearson(block.y, block.eta(coef), aux)
    # A row predicted with certainty has neither a residual nor a variance.
    return block.total(np.where(np.isnan(terms), 0.0, terms))


def estimate_uncertainty(problem: Problem, mode: Mode, data: Observations, kind: str, groups: Any) -> Uncertainty:
    """`groups` gives each row's cluster, if there are clusters."""
    family, flat = problem.family, problem.prior.is_flat
    spare = residual_df(family, problem.nobs, problem.rank)
    estimated = flat and (family.has_dispersion or family.quadratic or kind == "quasi")
    df = problem.nobs - problem.rank if estimated else np.inf
    if mode.point is None:
        return Uncertainty(None, kind, df)
    if not problem.has_covariance:
        warn("the model is too wide for a covariance matrix, so its standard errors are NaN; sample() gives them")
        return Uncertainty(None, kind, df)
    root = mode.root(problem)
    if flat and family.errors_from_information:
        root = mode.objective.information(mode.parameters).root
    assert root is not None
    first = len(mode.parameters) - family.aux.size
    if mode.limit:
        root = root.scaled(np.arange(len(mode.parameters)) < first)
    if kind == "robust":
        root, clusters = _sandwich(problem, mode, data, root, groups)
        return Uncertainty(problem.basis.root(root), kind, df, clusters=clusters)
    inflation = 1.0
    if estimated:
        if spare <= 0:
            raise BayesGLMError("no row is left over to estimate the dispersion; use se='model', or fewer coefficients")
        if family.quadratic:
            inflation = problem.nobs / df
        else:
            precision = np.exp(mode.parameters[-1] * precision_power(family)) if family.has_dispersion else 1.0
            inflation = precision * problem.rows.reduce(partial(pearson, family, mode.parameters)) / spare
        scaled = (np.arange(len(mode.parameters)) < first) | family.aux.is_location
        root = root.scaled(np.where(scaled, np.sqrt(inflation), 1.0))
    return Uncertainty(problem.basis.root(root), kind, df, inflation)


def row_scores(family: Family, parameters: NDArray, block: Block) -> Any:
    """The gradient of one copy of each row (rows, parameters)."""
    coef, aux = likelihood.split(family, parameters)
    score = [
        part * block.sizes * np.ones(len(block)) for part in family.value_and_score(block.y, block.eta(coef), aux)[1]
    ]
    for k in np.flatnonzero(family.aux.logged):
        score[family.width + k] += family.normalizer(family.normalizer_key(block.y, block.sizes), aux[k])[1]
    parts = [scale_rows(block.X, part) for part in score[: family.width]] + [
        part[:, None] for part in score[family.width :]
    ]
    return stack([part.T for part in parts]).T


def _sandwich(problem: Problem, mode: Mode, data: Observations, root: Root, groups: Any) -> tuple[Root, int]:
    """As R's sandwich(), and for clusters as its vcovCL() on a glm: HC0, times G/(G − 1)."""
    family, bread = problem.family, root.dense()
    rows = data.rows if problem.basis.matrix is None else data.rows.transform(problem.basis.recode)
    scores_of, clusters = partial(row_scores, family, mode.parameters), 0
    if groups is None:
        power = 2 if "sampling_weights" in data.spec.plan.roles else 1
        meat = dense(rows.reduce(partial(_outer_products, scores_of, power)))
    else:
        from scipy import sparse

        clusters = int(groups.max()) + 1
        if clusters < 2:
            raise BayesGLMError("clustered standard errors need at least two clusters")
        totals: Any = 0.0
        start = 0
        for scores in rows.map(lambda block: scale_rows(_by_rows(scores_of(block)), block.counts)):
            n = scores.shape[0]
            membership = sparse.csr_array((np.ones(n), (groups[start : start + n], np.arange(n))), (clusters, n))
            totals, start = totals + membership @ scores, start + n
        meat = dense(totals.T @ totals) * clusters / (clusters - 1)
    values, vectors = np.linalg.eigh(bread.T @ meat @ bread)
    return Root.of(bread @ (vectors * np.sqrt(np.maximum(values, 0)))), clusters


def _by_rows(matrix: Any) -> Any:
    return matrix.tocsr() if is_sparse(matrix) else matrix


def _outer_products(scores_of: Any, power: int, block: Block) -> Any:
    scores = _by_rows(scores_of(block))
    return scores.T @ scale_rows(scores, block.counts**power)
