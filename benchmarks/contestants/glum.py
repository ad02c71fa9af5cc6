"""glum, without a penalty."""

from typing import Any

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor

from benchmarks.answers import Estimate
from benchmarks.data import Arrays
from benchmarks.workloads import Workload

ADDS_INTERCEPT = True
FAMILIES = {"bernoulli": "binomial", "inverse_gaussian": "inverse.gaussian"}


def fit(workload: Workload, X: Any, y: Any, trials: Any, errors: bool, **options: Any) -> Estimate:
    family = FAMILIES.get(workload.family, workload.family)
    # The default tolerance can stop a visible fraction of a standard error from the maximum.
    model = GeneralizedLinearRegressor(
        family=family, link=workload.link, alpha=0, gradient_tol=1e-6, robust=False, **options
    )
    model.fit(X, y if trials is None else y / trials, sample_weight=trials, store_covariance_matrix=errors)
    se = np.sqrt(np.diag(model.covariance_matrix_)) if errors else None
    coef = np.append(model.intercept_, model.coef_)
    return Estimate(["Intercept", *model.feature_names_], coef, se, model.n_iter_ < model.max_iter)


def fit_formula(workload: Workload, data: pd.DataFrame, *, errors: bool = True) -> Estimate:
    formula = " + ".join(workload.predictors)
    return fit(workload, data, data["y"], data.get("trials"), errors, formula=formula, drop_first=True)


def fit_arrays(workload: Workload, data: Arrays) -> Estimate:
    return fit(workload, data.X, data.y, data.trials, True)._replace(terms=["Intercept", *data.terms])
