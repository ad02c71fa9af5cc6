"""GPBoost, for random intercepts."""

from pathlib import Path

import gpboost as gpb
import numpy as np
import pandas as pd

from benchmarks.answers import Record, estimates, timed
from benchmarks.data import design, groupings
from benchmarks.workloads import Workload

LIKELIHOODS = {"normal": "gaussian", "bernoulli": "bernoulli_logit"}


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    factors = groupings(workload)

    def fit() -> tuple[list[str], gpb.GPModel, pd.DataFrame]:
        names, X = design(data.drop(columns=factors), ones=True)
        codes = np.column_stack([data[name].cat.codes for name in factors])
        model = gpb.GPModel(group_data=codes, likelihood=LIKELIHOODS[workload.family])
        model.fit(data["y"].to_numpy(float), X)
        return names, model, model.get_coef(std_err=True)

    seconds, (names, model, coef) = timed(fit)
    sds = np.sqrt(np.ravel(model.get_cov_pars())[-len(factors) :])
    names += [f"sd {name} Intercept" for name in factors]
    return {"seconds": seconds, **estimates(names, np.r_[np.asarray(coef)[0], sds])}
