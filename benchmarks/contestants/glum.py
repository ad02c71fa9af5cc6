"""glum, without a penalty."""

from pathlib import Path

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor

from benchmarks.answers import Record, estimates, timed
from benchmarks.data import design, terms
from benchmarks.workloads import Workload


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    # The default tolerance can stop a visible fraction of a standard error from the maximum.
    options = {"link": workload.link or "auto", "alpha": 0, "gradient_tol": 1e-6, "robust": False}
    if workload.call == "arrays":
        names, X = design(data, ones=False)
    else:
        names, X, options = None, data, options | {"formula": terms(workload, data)["y"], "drop_first": True}
    model = GeneralizedLinearRegressor(family=workload.family.replace("bernoulli", "binomial"), **options)
    seconds, _ = timed(lambda: model.fit(X, data["y"], store_covariance_matrix=True))
    answer = estimates(["Intercept", *(names or model.feature_names_)], np.append(model.intercept_, model.coef_))
    return {"seconds": seconds, "converged": bool(model.n_iter_ < model.max_iter), **answer}
