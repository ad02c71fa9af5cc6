"""statsmodels. Its classes for one family are faster than its general GLM, so they are used where they exist."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.multivariate.multivariate_ols import MultivariateLS
from statsmodels.othermod.betareg import BetaModel

from benchmarks.answers import Estimate
from benchmarks.data import Arrays
from benchmarks.workloads import Workload

ADDS_INTERCEPT = False
NEWTON = {"method": "newton", "disp": False}
# Their Hessians are numerical or their Newton steps undamped, so these keep BFGS, with room to finish.
BFGS = {"method": "bfgs", "maxiter": 500, "gtol": 1e-6, "disp": False}


def recipe(workload: Workload) -> tuple[type, dict[str, Any], dict[str, Any]]:
    """The model's class, its options and those of its `fit`."""
    log, unchecked = sm.families.links.Log(), {"check_rank": False}
    return {
        "normal": lambda: (sm.OLS, {}, {}),
        "bernoulli": lambda: (sm.Probit if workload.link == "probit" else sm.Logit, unchecked, NEWTON),
        "binomial": lambda: (sm.GLM, {"family": sm.families.Binomial()}, {}),
        "categorical": lambda: (sm.MNLogit, unchecked, NEWTON),
        "poisson": lambda: (sm.Poisson, unchecked, NEWTON),
        "negative_binomial": lambda: (sm.NegativeBinomial, unchecked, BFGS),
        "gamma": lambda: (sm.GLM, {"family": sm.families.Gamma(log)}, {}),
        "inverse_gaussian": lambda: (sm.GLM, {"family": sm.families.InverseGaussian(log)}, {}),
        "beta": lambda: (BetaModel, {}, BFGS),
        "multivariate_normal": lambda: (MultivariateLS, {}, {}),
        "ordinal": lambda: (OrderedModel, {"distr": workload.link}, BFGS),
    }[workload.family]()


def reference_first(codes: Any) -> Any:
    # statsmodels' reference class is the first, and bayesglm's the last.
    return (codes + 1) % (codes.max() + 1)


def from_formula(workload: Workload, data: pd.DataFrame) -> Any:
    kind, options, fitting = recipe(workload)
    if workload.family == "categorical":
        data = data.assign(y=reference_first(data["y"].cat.codes))
    formula = workload.formula("y + I(trials - y)" if workload.family == "binomial" else None)
    return kind.from_formula(formula, data, **options).fit(**fitting)


def estimate(terms: Sequence[str], fit: Any) -> Estimate:
    converged = fit.mle_retvals["converged"] if hasattr(fit, "mle_retvals") else getattr(fit, "converged", True)
    # Auxiliary parameters follow the coefficients.
    return Estimate(terms, np.asarray(fit.params)[: len(terms)], np.asarray(fit.bse)[: len(terms)], converged)


def fit_formula(workload: Workload, data: pd.DataFrame) -> Estimate:
    fit = from_formula(workload, data)
    return estimate(fit.model.exog_names[: workload.columns], fit)


def fit_arrays(workload: Workload, data: Arrays) -> Estimate:
    kind, options, fitting = recipe(workload)
    y = reference_first(data.y) if workload.family == "categorical" else data.y
    if data.trials is not None:
        y = np.column_stack([y, data.trials - y])
    return estimate(data.terms, kind(y, data.X, **options).fit(**fitting))


def operations(workload: Workload, data: pd.DataFrame, path: Path, draws: None) -> dict[str, Callable[[], Any]]:
    fit = from_formula(workload, data)
    return {
        "predict": lambda: fit.predict(data),
        "interval": lambda: fit.get_prediction(data).conf_int(),
        "effects": lambda: fit.get_margeff().conf_int(),
        "summary": fit.summary,
        # Like bayesglm's, this file is meant to go without the rows. It empties the fit, so it must come last.
        "save": lambda: fit.save(path, remove_data=True),
        "load": lambda: sm.load(path),
    }
