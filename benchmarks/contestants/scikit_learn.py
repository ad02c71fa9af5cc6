"""scikit-learn, without a penalty. It has neither formulas nor standard errors."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, Ridge

from benchmarks.answers import Record, estimates, timed
from benchmarks.data import design
from benchmarks.workloads import Workload

# The default tolerance can stop a visible fraction of a standard error from the maximum.
NEWTON = {"solver": "newton-cholesky", "tol": 1e-7}
MODELS = {
    # LinearRegression solves the same problem by a slower SVD.
    "normal": partial(Ridge, alpha=0, solver="cholesky"),
    "bernoulli": partial(LogisticRegression, C=np.inf, **NEWTON),
    "poisson": partial(PoissonRegressor, alpha=0, **NEWTON),
    "gamma": partial(GammaRegressor, alpha=0, **NEWTON),
}


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    (names, X), y = design(data, ones=False), data["y"].to_numpy()
    seconds, model = timed(lambda: MODELS[workload.family]().fit(X, y))
    converged = workload.family == "normal" or bool(np.max(model.n_iter_) < model.max_iter)
    answer = estimates(["Intercept", *names], np.append(model.intercept_, model.coef_))
    return {"seconds": seconds, "converged": converged, **answer}
