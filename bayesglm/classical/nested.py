"""Tests of a model against a smaller one that is nested in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.submodels import Refit, flat_problem, marginal_loglik, refit, with_columns
from bayesglm.classical.uncertainty import UNSEEN_SHARE, Uncertainty, holds_aux
from bayesglm.errors import BayesGLMError, listing, warn
from bayesglm.model.model import Model
from bayesglm.model.observations import Observations
from bayesglm.priors.joint import JointPrior

SINGULAR = 1e-6  # a singular value of a root with unit rows; its square is the rounding error of the covariance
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


class Restriction(NamedTuple):
    """The coefficients of a smaller model, in a larger one's terms: `origin` plus any combination of `directions`."""

    origin: NDArray
    directions: NDArray  # (columns, any number)

    @classmethod
    def to_columns(cls, size: int, columns: Sequence[int] | NDArray) -> "Restriction":
        return cls(np.zeros(size), np.eye(size)[:, columns])


def is_linear_mixed(model: Model) -> bool:
    return bool(model.spec.groups) and model.family.quadratic and model.family.width == 1


def satterthwaite_test(
    model: Model, parameters: NDArray, uncertainty: Uncertainty, restriction: Restriction, df: int
) -> Test:
    """Wald's F for `df` constraints, with lmerTest's degrees of freedom (Fai and Cornelius, 1996).

    The constraints are rotated until they are uncorrelated. The denominator is that of the F whose mean equals that of
    their mean t², in which each t has Satterthwaite's ν.
    """
    assert uncertainty.root is not None
    if not df:
        return Test.of(0.0, 0, np.nan)
    free = restriction.directions if model.null is None else np.c_[restriction.directions, model.null.vectors]
    constraints = np.linalg.svd(free / np.maximum(np.linalg.norm(free, axis=0), np.finfo(float).tiny))[0][:, -df:]
    rotation, sds, _ = np.linalg.svd(constraints.T @ uncertainty.root.panel[model.layout.coef], full_matrices=False)
    gradients = constraints @ rotation
    t, nu = (parameters[model.layout.coef] - restriction.origin) @ gradients / sds, uncertainty.df_of(gradients)
    if df == 1 or np.isinf(nu).all():
        return Test.of(t @ t, df, nu[0])
    return Test.of(t @ t, df, 2 + 1 / np.mean(1 / (nu - 2)) if (nu > 2).all() else 2.0)


def nested_test(model: Model, uncertainty: Uncertainty, dispersion: float, small: Refit, large: Refit) -> Test:
    """The likelihood-ratio test or, where the larger `model` estimates a dispersion, the F test."""
    family, columns = model.family, large.rank - small.rank
    if model.spec.groups:
        df = family.width * columns + large.variances - small.variances
        return _marginal_ratio(2 * (large.loglik - small.loglik), df, large.effects > small.effects)
    if family.quadratic and family.width > 1:
        return _wilks(2 * (large.loglik - small.loglik) / model.nobs, family.width, columns, uncertainty.df)
    # Where `aux` shapes the distribution, each model's deviance is at its own value, and the two do not compare.
    by_deviance = family.has_dispersion or not family.aux.size
    change = small.deviance - large.deviance if by_deviance else 2 * (large.loglik - small.loglik)
    return Test.of(np.maximum(change, 0) / dispersion, family.width * columns, uncertainty.df)


def _marginal_ratio(change: float, df: int, adds_variance: bool) -> Test:
    """A variance cannot fall below zero, so its test is the equal mixture of χ²(df − 1) and χ²(df).

    That is Stram and Lee's (1994) result for one new variance. For several it bounds the p value from above.
    """
    test = Test.of(0.0 if change < NO_GAIN else change, df, np.inf)
    if not (adds_variance and test.statistic):
        return test
    return test._replace(p_value=(test.p_value + (special.chdtrc(df - 1, change) if df > 1 else 0.0)) / 2)


def _wilks(log_ratio: float, responses: int, columns: int, spare: float) -> Test:
    """Rao's F for Wilks' Λ = exp(−`log_ratio`). It is exact for up to two responses or two columns."""
    df, squares = responses * columns, responses**2 + columns**2 - 5
    power = np.sqrt((df**2 - 4) / squares) if squares > 0 and df else 1.0
    denominator = (spare - (responses - columns + 1) / 2) * power - (df - 2) / 2
    return Test.of(np.expm1(np.maximum(log_ratio, 0) / power) * denominator, df, denominator)


def _wald(uncertainty: Uncertainty, parameters: NDArray, chosen: NDArray, df: int) -> float:
    """θᵀ V⁻¹ θ over the chosen parameters. Where there is none, the error says why."""
    if uncertainty.root is None:
        raise BayesGLMError("the fit has no standard errors")
    root, unseen = uncertainty.root[chosen], uncertainty.unseen and uncertainty.unseen[chosen]
    if unseen and (unseen.variances > UNSEEN_SHARE * root.variances).any():
        raise BayesGLMError(uncertainty.why_unseen)
    if len(chosen) * root.size > WALD_CELLS:
        raise BayesGLMError("the term has too many columns for a Wald test")
    scale = np.sqrt(np.maximum(root.variances, np.finfo(float).tiny))
    vectors, values, _ = np.linalg.svd(root.dense() / scale[:, None], full_matrices=False)
    if not (values > SINGULAR * values[0]).sum() == df == len(chosen):
        raise BayesGLMError("the robust covariance of the term is singular, as when it has more columns than clusters")
    whiten = (vectors / values).T / scale
    if unseen and np.linalg.norm(unseen.transposed(whiten.T), 2) ** 2 > UNSEEN_SHARE:
        raise BayesGLMError(uncertainty.why_unseen)
    return float(np.square(whiten @ parameters[chosen]).sum())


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

    def plain(self, dispersion: float, columns: list[int]) -> tuple[float, Test, str]:
        """The deviance without the columns, their test, and why there is none."""
        model, _, parameters, uncertainty, full = self
        family, layout = model.family, model.layout
        chosen = layout.positions("coef")[:, np.setdiff1d(columns, model.aliased)].ravel()
        rest = np.delete(np.arange(layout.columns), columns)
        # The deviance does not depend on a dispersion, which therefore need not be found alone.
        held = holds_aux(model) or (family.has_dispersion and not len(rest))
        try:
            small = refit(self.data, rest, layout.read("aux", parameters) if held else None)
        except BayesGLMError:
            small = Refit(np.nan, np.nan, full.rank - len(chosen) // family.width)
        df = family.width * (full.rank - small.rank)
        try:
            if df and uncertainty.kind == "robust":
                return small.deviance, Test.of(_wald(uncertainty, parameters, chosen, df), df, uncertainty.df), ""
            if df and not np.isfinite(small.deviance):
                raise BayesGLMError("the model without the term has no maximum")
        except BayesGLMError as cause:
            return small.deviance, Test.of(np.nan, df, uncertainty.df), str(cause)
        return small.deviance, nested_test(model, uncertainty, dispersion, small, full), ""

    def grouped(self, prior: JointPrior, nodes: int, columns: list[int]) -> tuple[float, Test, str]:
        """Likewise with group effects, which leave no deviance."""
        model, data, parameters, uncertainty, full = self
        rest = np.delete(np.arange(model.layout.columns), columns)
        rank = len(np.setdiff1d(rest, model.aliased))
        try:
            if len(model.aliased):  # one of which may take the place of a column that is left out
                rank = flat_problem(with_columns(data, rest), prior).rank
            if is_linear_mixed(model):
                restriction = Restriction.to_columns(model.layout.columns, rest)
                return np.nan, satterthwaite_test(model, parameters, uncertainty, restriction, full.rank - rank), ""
            smaller = with_columns(data, rest)
            small = full._replace(loglik=marginal_loglik(smaller, flat_problem(smaller, prior), nodes), rank=rank)
        except BayesGLMError as cause:
            df = model.family.width * (full.rank - rank)
            return np.nan, Test.of(np.nan, df, np.inf), f"without the term, {cause}"
        return np.nan, nested_test(model, uncertainty, 1.0, small, full), ""


def single_term_deletions(
    without: Callable[[list[int]], tuple[float, Test, str]], terms: Mapping[str, list[int]]
) -> pd.DataFrame:
    """Test each of the `terms`, given by their columns, by a method of `Deletion`."""
    records, untested = {}, dict[str, list[str]]()
    for name, columns in terms.items():
        deviance, test, why = without(columns)
        records[name] = {"deviance": deviance, **test._asdict()}
        if why:
            untested.setdefault(why, []).append(name)
    for why, names in untested.items():
        warn(f"there is no test of {listing(names)}: {why}")
    return tabulate(records, ["df", "deviance", "statistic", "df_denominator", "p_value"])
