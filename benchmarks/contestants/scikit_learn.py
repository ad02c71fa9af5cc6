"""scikit-learn, without a penalty. It has neither formulas nor standard errors."""

from functools import partial

import numpy as np
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, Ridge, TweedieRegressor

from benchmarks.answers import Estimate
from benchmarks.data import Arrays
from benchmarks.workloads import Workload

ADDS_INTERCEPT = True
# The default tolerance can stop a visible fraction of a standard error from the maximum.
NEWTON = {"solver": "newton-cholesky", "tol": 1e-6}
MODELS = {
    # LinearRegression solves the same problem by a slower SVD.
    "normal": partial(Ridge, alpha=0, solver="cholesky"),
    "bernoulli": partial(LogisticRegression, C=np.inf, **NEWTON),
    "categorical": partial(LogisticRegression, C=np.inf, **NEWTON),
    "poisson": partial(PoissonRegressor, alpha=0, **NEWTON),
    "gamma": partial(GammaRegressor, alpha=0, **NEWTON),
    "inverse_gaussian": partial(TweedieRegressor, power=3, link="log", alpha=0, **NEWTON),
}


def fit_arrays(workload: Workload, data: Arrays) -> Estimate:
    model = MODELS[workload.family]().fit(data.X, data.y)
    coef = np.vstack([model.intercept_, np.atleast_2d(model.coef_).T])
    if workload.family == "categorical":
        coef = coef[:, :-1] - coef[:, -1:]
    converged = workload.family == "normal" or np.max(model.n_iter_) < model.max_iter
    return Estimate(["Intercept", *data.terms], coef, converged=converged)
