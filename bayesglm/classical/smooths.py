"""What a fit says of its smooths: how flexible each is, whether it is zero, and whether its basis is large enough."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.chi_square import upper_tail
from bayesglm.classical.nested import Test
from bayesglm.classical.residuals import conditional_rows
from bayesglm.data.rows import Block
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.smooths import Smooth
from bayesglm.marginal.estimate import GroupedEstimate
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations

NO_FREEDOM = 1e-7  # effective degrees of freedom that are zero but for rounding
BINS_PER_GAP = {1: 3, 2: 2}  # between neighbouring knots, in each column of a smooth of so many
MISFIT_LEVEL = 0.01  # of the test of the basis, which is cautious besides


class SmoothFit(NamedTuple):
    edf: float
    test: Test
    too_stiff: bool  # whether the residuals follow a curve that more knots could fit


class Smoothness(NamedTuple):
    """Of a fit with smooths or with another learned scale."""

    loglik: float  # given the coefficients and any group effects
    edf: float  # of all those together
    smooths: tuple[SmoothFit, ...]  # as in the specification


def smoothness(data: Observations, found: GroupedEstimate, df: float, aliased: NDArray) -> Smoothness:
    """`df` are those of the dispersion, and infinite if it is known."""
    assert found.smoothing is not None
    edf, edf1, information, loglik, total = found.smoothing
    fits, basis, stiff = [], np.flatnonzero(data.spec.is_basis), _too_stiff(data, found.parameters)
    for smooth, too_stiff in zip(data.spec.smooths, stiff):
        columns = np.setdiff1d(smooth.columns, aliased)
        coef, root, own = found.parameters[columns], found.root[columns], np.searchsorted(basis, columns)
        panel = root.dense() if root.scatter.nnz else root.panel
        if len(columns) > sum(map(len, smooth.penalized)):
            test = _curve_test(coef, panel, information[np.ix_(own, own)], edf1[columns].sum(), df)
        else:
            test = _variance_test(coef, panel @ panel.T, edf[columns], df)
        fits.append(SmoothFit(float(edf[columns].sum()), test, too_stiff))
    return Smoothness(loglik, total, tuple(fits))


def _as_test(chi_square: float, weights: NDArray, df: float) -> Test:
    rank = float(weights.sum())
    return Test.of(chi_square, rank, df)._replace(p_value=upper_tail(chi_square, weights, df))


def _curve_test(coef: NDArray, root: NDArray, information: NDArray, rank: float, df: float) -> Test:
    """Wood's (2013) Wald test of the curve at the rows, f, with a pseudoinverse of its covariance of fractional rank.

    Let z be f's principal components in units of their sds, and the rank k + ν. The statistic is the sum of the first
    k squares, plus ν z²ₖ₊₁ ± 2 ρ zₖ zₖ₊₁ with ρ² = ν (1 − ν) / 2, which has the mean and the variance of χ²(k + ν). The
    sign is arbitrary, so the two p values are averaged.
    """
    scale = np.sqrt(np.maximum(np.diag(information), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    at_rows = (vectors * np.sqrt(np.maximum(values, 0))).T * scale
    components, sds, _ = np.linalg.svd(at_rows @ root, full_matrices=False)
    z = (coef @ at_rows.T @ components / np.where(sds > 0, sds, 1.0))[sds > NO_FREEDOM * sds[0]]
    if not len(z):
        return Test.of(0.0, 0, df)
    whole, nu = divmod(float(np.clip(rank, 1, len(z))), 1)
    k, z = int(whole), np.append(z, 0.0)
    larger = (nu + 1 + np.sqrt(1 - nu**2)) / 2
    weights = np.r_[np.ones(k - 1), larger, nu + 1 - larger]
    squares, cross = z[:k] @ z[:k] + nu * z[k] ** 2, np.sqrt(2 * nu * (1 - nu)) * z[k - 1] * z[k]
    p_value = (upper_tail(squares + cross, weights, df) + upper_tail(squares - cross, weights, df)) / 2
    return Test.of(squares, k + nu, df)._replace(p_value=p_value)


def _variance_test(coef: NDArray, covariance: NDArray, edf: NDArray, df: float) -> Test:
    """For a curve that is all penalized, such as a cyclic one, which shrinks to nothing and takes its rank with it.

    With S the penalty and V the covariance, M = V⁻¹ − S is the information that the other terms leave. Where the curve
    is zero, coefᵀ M coef is a sum of χ²(1) whose weights are the squared eigenvalues of V M (Wood's test of a random
    effect, 2013).
    """
    if edf.sum() < NO_FREEDOM:
        return Test(0.0, 0.0, df, 1.0)
    unit = np.sqrt((1 - edf) / np.diag(covariance))  # the root of S, which is diagonal
    shrinkage, vectors = np.linalg.eigh(covariance * unit * unit[:, None])
    kept, z = np.maximum(1 - shrinkage, 0), (coef * unit) @ vectors / np.sqrt(shrinkage)
    factor = kept.sum() / (kept @ kept)  # which gives the statistic the edf as its mean
    return _as_test(factor * kept @ z**2, factor * kept**2, df)


def _too_stiff(data: Observations, parameters: NDArray) -> list[bool]:
    """For each smooth, a score test of a step function whose steps are finer than its knots."""
    if not data.spec.smooths:
        return []
    layout = Layout.of(data.family, data.spec)
    scores = np.concatenate(list(conditional_rows(data, parameters).map(partial(_scores, layout, parameters))), -1)
    evaluate = Evaluator(data.local_table("a smooth"), data.spec.state)
    return [_misfit(smooth, evaluate, scores[smooth.predictor]) for smooth in data.spec.smooths]


def _scores(layout: Layout, parameters: NDArray, block: Block) -> NDArray:
    """For each η, the rows' scores, and their variances by the model and by their squares (width, 3, rows)."""
    family, (coef, aux) = layout.family, layout.split(parameters)
    eta = block.eta(coef)
    score, information = family.value_and_score(block.y, eta, aux)[1], family.information(block.y, eta, aux)
    terms = [(score[k], information[k][k], score[k] ** 2 * block.sizes) for k in range(family.width)]
    return np.array([[block.weights * term for term in own] for own in terms])


def _misfit(smooth: Smooth, evaluate: Evaluator, scores: NDArray) -> bool:
    """A bin takes the larger of its two variances, so that neither extra scatter nor rare events raise an alarm."""
    term, bins, saturated = smooth.term, np.zeros(scores.shape[1], int), True
    for factor, margin in zip(term.inputs, term.basis.margins):
        x, knots, parts = factor.evaluate(evaluate)[:, 0], margin.knots, BINS_PER_GAP[len(term.inputs)]
        bins = bins * (len(knots) - 1) * parts + margin.intervals(x, parts)
        saturated &= bool(np.isin(x, knots).all())
    if term.by:
        by = term.by.evaluate(evaluate)
        by = by == smooth.level if term.levels else by[:, 0]
        scores = scores * np.stack([by, by * by, by * by])
    total, by_model, by_squares = (np.bincount(bins, own) for own in scores)
    filled = by_squares > 0
    statistic = (total[filled] ** 2 / np.maximum(by_model, by_squares)[filled]).sum()
    return not saturated and bool(special.chdtrc(max(filled.sum() - 1, 1), statistic) < MISFIT_LEVEL)
