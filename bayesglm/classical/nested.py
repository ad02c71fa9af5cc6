"""Tests of a model against a smaller one that is nested in it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.submodels import Refit, refit
from bayesglm.classical.uncertainty import UNSEEN_SHARE, Uncertainty
from bayesglm.errors import BayesGLMError, listing, warn
from bayesglm.model.model import Model
from bayesglm.model.observations import Observations

SINGULAR = 1e-6  # a singular value of a root with unit rows; its square is the rounding error of the covariance
WALD_CELLS = 10_000_000  # in the dense root of one term, whose decomposition then takes some seconds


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


def nested_test(model: Model, uncertainty: Uncertainty, dispersion: float, small: Refit, large: Refit) -> Test:
    """The likelihood-ratio test or, where the larger `model` estimates a dispersion, the F test."""
    family, columns = model.family, large.rank - small.rank
    if family.quadratic and family.width > 1:
        return _wilks(2 * (large.loglik - small.loglik) / model.nobs, family.width, columns, uncertainty.df)
    # Where `aux` shapes the distribution, each model's deviance is at its own value, and the two do not compare.
    by_deviance = family.has_dispersion or not family.aux.size
    change = small.deviance - large.deviance if by_deviance else 2 * (large.loglik - small.loglik)
    return Test.of(np.maximum(change, 0) / dispersion, family.width * columns, uncertainty.df)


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


def single_term_deletions(
    model: Model,
    data: Observations,
    parameters: NDArray,
    uncertainty: Uncertainty,
    dispersion: float,
    full: Refit,
    terms: Mapping[str, list[int]],
) -> pd.DataFrame:
    """Test each of the `terms`, given by their columns, by leaving it out."""
    family, layout = model.family, model.layout
    records, untested = {}, dict[str, list[str]]()
    for name, columns in terms.items():
        chosen = layout.positions("coef")[:, np.setdiff1d(columns, model.aliased)].ravel()
        rest = np.delete(np.arange(layout.columns), columns)
        # The deviance does not depend on a dispersion, which therefore need not be found alone.
        held = layout.read("aux", parameters) if family.has_dispersion and not len(rest) else None
        try:
            small = refit(data, rest, held)
        except BayesGLMError:
            small = Refit(np.nan, np.nan, full.rank - len(chosen) // family.width)
        df = family.width * (full.rank - small.rank)
        try:
            if df and uncertainty.kind == "robust":
                test = Test.of(_wald(uncertainty, parameters, chosen, df), df, uncertainty.df)
            elif df and not np.isfinite(small.deviance):
                raise BayesGLMError("the model without the term has no maximum")
            else:
                test = nested_test(model, uncertainty, dispersion, small, full)
        except BayesGLMError as cause:
            test = Test.of(np.nan, df, uncertainty.df)
            untested.setdefault(str(cause), []).append(name)
        records[name] = {"deviance": small.deviance, **test._asdict()}
    for why, names in untested.items():
        warn(f"there is no test of {listing(names)}: {why}")
    return tabulate(records, ["df", "deviance", "statistic", "df_denominator", "p_value"])
