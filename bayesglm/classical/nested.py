"""Tests of a model against a smaller one that is nested in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, sparse, special

from bayesglm.classical.submodels import Refit, flat_problem, maximum_loglik, refit, with_columns
from bayesglm.classical.uncertainty import UNSEEN_SHARE, Uncertainty, holds_aux
from bayesglm.errors import BayesGLMError, listing, warn
from bayesglm.linalg.matrices import Matrix
from bayesglm.linalg.root import Root
from bayesglm.model.model import Model
from bayesglm.model.observations import Observations
from bayesglm.priors.joint import JointPrior

SINGULAR = 1e-6  # a singular value of a root with unit rows; its square is the rounding error of the covariance
ROUNDING = 1e-13  # likewise for a root that was never a covariance
WALD_CELLS = 10_000_000  # in the dense root of one term, whose decomposition then takes some seconds
NO_GAIN = 1e-5  # twice a gain in log-likelihood that is only the tolerance of two climbs


class Test(NamedTuple):
    """An F test or, if the denominator's degrees of freedom are infinite, a χ² test."""

    statistic: float
    df: float
    df_denominator: float
    p_value: float

    @classmethod
    def of(cls, chi_square: float, df: float, df_denominator: float) -> "Test":
        """From the statistic that would be χ² if its scale were known."""
        if not df:
            return cls(0.0, 0, df_denominator, np.nan)
        if df_denominator == np.inf:
            return cls(chi_square, df, df_denominator, special.chdtrc(df, chi_square))
        return cls(chi_square / df, df, df_denominator, special.fdtrc(df, df_denominator, chi_square / df))


class TermTest(NamedTuple):
    test: Test
    why_none: str = ""  # if the test is NaN
    deviance: float = np.nan  # without the term, where that model is fitted and has one


class Restriction(NamedTuple):
    """The coefficients of a smaller model, in a larger one's terms: `origin` plus any combination of `directions`."""

    origin: NDArray
    directions: NDArray  # (columns, any number)

    @classmethod
    def to_columns(cls, size: int, columns: Sequence[int] | NDArray) -> "Restriction":
        return cls(np.zeros(size), np.eye(size)[:, columns])


def is_linear_mixed(model: Model) -> bool:
    return bool(model.spec.groups) and not model.spec.scales and model.family.quadratic and model.family.width == 1


def satterthwaite_test(
    model: Model, parameters: NDArray, uncertainty: Uncertainty, restriction: Restriction, df: int
) -> Test:
    """Of the `df` constraints that the restriction makes."""
    if not df:
        return Test.of(0.0, 0, np.nan)
    free = restriction.directions if model.null is None else np.c_[restriction.directions, model.null.vectors]
    constraints = np.linalg.svd(free / np.maximum(np.linalg.norm(free, axis=0), np.finfo(float).tiny))[0][:, -df:]
    return wald_test(uncertainty, parameters[model.layout.coef] - restriction.origin, constraints.T)


def wald_test(uncertainty: Uncertainty, coef: NDArray, constraints: Matrix) -> Test:
    """That independent combinations (constraints, coefficients) are all zero. Where there is none, the error says why.

    A linear mixed model has lmerTest's degrees of freedom (Fai and Cornelius, 1996). The constraints are rotated until
    they are uncorrelated, and the denominator is that of the F whose mean equals that of their mean t², in which each t
    has Satterthwaite's ν.
    """
    if uncertainty.root is None:
        raise BayesGLMError("the fit has no standard errors")
    df, own = constraints.shape[0], slice(0, len(coef))
    root = uncertainty.root[own]
    if df * root.panel.shape[1] > WALD_CELLS or (root.scatter.nnz and df * root.size > WALD_CELLS):
        raise BayesGLMError("the term has too many columns for a Wald test")
    root = (root if root.scatter.nnz else Root.of(root.panel)).mapped(constraints)
    unseen = uncertainty.unseen and uncertainty.unseen[own].mapped(constraints)
    if unseen and (unseen.variances > UNSEEN_SHARE * root.variances).any():
        raise BayesGLMError(uncertainty.why_unseen)
    if not root.variances.any():
        raise BayesGLMError("the term has no standard error, as when its parameter is at a limit")
    scale = np.sqrt(np.maximum(root.variances, np.finfo(float).tiny))
    vectors, values, _ = np.linalg.svd(root.dense() / scale[:, None], full_matrices=False)
    if (values > (SINGULAR if uncertainty.kind == "robust" else ROUNDING) * values[:1]).sum() < df:
        raise BayesGLMError("the covariance of the term is singular, as when it has more columns than clusters")
    whiten = (vectors / values).T / scale
    if unseen and np.linalg.norm(unseen.transposed(whiten.T), 2) ** 2 > UNSEEN_SHARE:
        raise BayesGLMError(uncertainty.why_unseen)
    chi_square = float(np.square(whiten @ (constraints @ coef)).sum())
    if uncertainty.covariance_slopes is None:
        return Test.of(chi_square, df, uncertainty.df)
    nu = uncertainty.df_of(constraints.T @ np.linalg.svd(root.panel, full_matrices=False)[0])
    if df == 1 or np.isinf(nu).all():
        return Test.of(chi_square, df, nu[0])
    return Test.of(chi_square, df, 2 + 1 / np.mean(1 / (nu - 2)) if (nu > 2).all() else 2.0)


def independent(constraints: NDArray, se: NDArray) -> NDArray:
    """Those of the combinations that the others do not imply. `se` gives the coefficients a common unit."""
    scaled = constraints * se
    scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), np.finfo(float).tiny)
    upper, order = linalg.qr(scaled.T, mode="r", pivoting=True)
    return constraints[np.sort(order[: (abs(np.diag(upper)) > ROUNDING).sum()])]


def nested_test(model: Model, uncertainty: Uncertainty, dispersion: float, small: Refit, large: Refit) -> Test:
    """The likelihood-ratio test or, where the larger `model` estimates a dispersion, the F test."""
    family, columns = model.family, large.rank - small.rank
    if model.spec.groups or not family.plain:
        df = family.mean_width * columns + large.variances - small.variances
        return ratio_test(2 * (large.loglik - small.loglik), df, large.effects > small.effects)
    if family.quadratic and family.mean_width > 1:
        return _wilks(2 * (large.loglik - small.loglik) / model.nobs, family.mean_width, columns, uncertainty.df)
    # Where `aux` shapes the distribution, each model's deviance is at its own value, and the two do not compare.
    by_deviance = family.has_dispersion or not family.aux.size
    change = small.deviance - large.deviance if by_deviance else 2 * (large.loglik - small.loglik)
    return Test.of(np.maximum(change, 0) / dispersion, family.mean_width * columns, uncertainty.df)


def ratio_test(change: float, df: int, on_boundary: bool) -> Test:
    """Where a variance, or another parameter, is tested at its limit, the test is the mixture of χ²(df − 1) and χ²(df).

    That is the result of Self and Liang (1987) for one such parameter. For several it bounds the p value from above.
    """
    test = Test.of(0.0 if change < NO_GAIN else change, df, np.inf)
    if not (on_boundary and test.statistic):
        return test
    return test._replace(p_value=(test.p_value + (special.chdtrc(df - 1, change) if df > 1 else 0.0)) / 2)


def _wilks(log_ratio: float, responses: int, columns: int, spare: float) -> Test:
    """Rao's F for Wilks' Λ = exp(−`log_ratio`). It is exact for up to two responses or two columns."""
    df, squares = responses * columns, responses**2 + columns**2 - 5
    power = np.sqrt((df**2 - 4) / squares) if squares > 0 and df else 1.0
    denominator = (spare - (responses - columns + 1) / 2) * power - (df - 2) / 2
    return Test.of(np.expm1(np.maximum(log_ratio, 0) / power) * denominator, df, denominator)


def tabulate(records: Mapping[str, Mapping[str, object]], columns: list[str]) -> pd.DataFrame:
    """A row for each record. Only a table with an F test keeps the denominator's degrees of freedom."""
    table = pd.DataFrame(list(records.values()), list(records), columns)
    return table if np.isfinite(table["df_denominator"].to_numpy(float)).any() else table.drop(columns="df_denominator")


class Deletion(NamedTuple):
    """A fit, from which terms are left out one at a time."""

    model: Model
    data: Observations
    parameters: NDArray
    uncertainty: Uncertainty
    full: Refit

    def plain(self, dispersion: float, columns: list[int]) -> TermTest:
        """By the deviance, or by Wald's test if the errors are robust."""
        model, _, parameters, uncertainty, full = self
        family, layout = model.family, model.layout
        chosen = layout.positions("coef")[:, np.setdiff1d(columns, model.aliased)].ravel()
        rest = np.delete(np.arange(layout.columns), columns)
        # The deviance does not depend on a dispersion, which therefore need not be found alone.
        held = holds_aux(model) or (family.has_dispersion and not len(rest))
        try:
            small = refit(self.data, rest, layout.read("aux", parameters) if held else None)
        except BayesGLMError:
            small = Refit(np.nan, np.nan, full.rank - len(chosen) // family.mean_width)
        df = family.mean_width * (full.rank - small.rank)
        try:
            if df and uncertainty.kind == "robust":
                if df < len(chosen):
                    raise BayesGLMError("the term is collinear with later columns")
                return term_test(model, parameters, uncertainty, columns)._replace(deviance=small.deviance)
            if df and not np.isfinite(small.deviance):
                raise BayesGLMError("the model without the term has no maximum")
        except BayesGLMError as cause:
            return TermTest(Test.of(np.nan, df, uncertainty.df), str(cause), small.deviance)
        return TermTest(nested_test(model, uncertainty, dispersion, small, full), deviance=small.deviance)

    def by_likelihood(self, prior: JointPrior, nodes: int, columns: list[int]) -> TermTest:
        """With group effects, or a family that is not plain, which leave no deviance."""
        model, data, parameters, uncertainty, full = self
        rest = np.delete(np.arange(model.layout.columns), columns)
        rank = len(np.setdiff1d(rest, model.aliased))
        try:
            if len(model.aliased):  # one of which may take the place of a column that is left out
                rank = flat_problem(with_columns(data, rest), prior).rank
            if is_linear_mixed(model):
                restriction = Restriction.to_columns(model.layout.columns, rest)
                return TermTest(satterthwaite_test(model, parameters, uncertainty, restriction, full.rank - rank))
            smaller = with_columns(data, rest)
            small = full._replace(loglik=maximum_loglik(smaller, flat_problem(smaller, prior), nodes), rank=rank)
        except BayesGLMError as cause:
            df = model.family.mean_width * (full.rank - rank)
            return TermTest(Test.of(np.nan, df, np.inf), f"without the term, {cause}")
        return TermTest(nested_test(model, uncertainty, 1.0, small, full))


def term_test(model: Model, parameters: NDArray, uncertainty: Uncertainty, columns: list[int]) -> TermTest:
    """Wald's, which needs no refit."""
    chosen = model.layout.positions("coef")[:, np.setdiff1d(columns, model.aliased)].ravel()
    if not len(chosen):
        return TermTest(Test.of(0.0, 0, uncertainty.df))
    constraints = sparse.eye_array(model.layout.coef.stop, format="csr")[chosen]
    try:
        return TermTest(wald_test(uncertainty, parameters[model.layout.coef], constraints))
    except BayesGLMError as cause:
        return TermTest(Test.of(np.nan, len(chosen), uncertainty.df), str(cause))


def single_term_deletions(
    without: Callable[[list[int]], TermTest],
    terms: Mapping[str, list[int]],
    others: Mapping[str, Test] | None = None,
) -> pd.DataFrame:
    """Test each of the `terms`, given by their columns, by a method of `Deletion`. The `others` have their tests."""
    records, untested = {}, dict[str, list[str]]()
    for name, columns in terms.items():
        test, why, deviance = without(columns)
        records[name] = {"deviance": deviance, **test._asdict()}
        if why:
            untested.setdefault(why, []).append(name)
    records |= {name: test._asdict() for name, test in (others or {}).items()}
    for why, names in untested.items():
        warn(f"there is no test of {listing(names)}: {why}")
    return tabulate(records, ["df", "deviance", "statistic", "df_denominator", "p_value"])
