"""A workload's rows, as a frame or as arrays."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.synthetic import simulate
from benchmarks.workloads import Workload


class Arrays(NamedTuple):
    X: NDArray
    y: NDArray
    trials: NDArray | None
    terms: list[str]


def frame(workload: Workload) -> pd.DataFrame:
    if workload.dataset is None:
        return simulate(workload)
    import bayesglm as bg

    data = bg.datasets.load(workload.dataset).rename(columns={workload.variables[0]: "y"})
    if "log_income" in workload.predictors:
        # In thousands, because Bambi's chains start too far out to converge on a predictor in the hundreds.
        data = data.assign(income=data["income"] / 1000, log_income=np.log(data["income"]))
    if workload.family == "ordinal":
        data["y"] = pd.Categorical(data["y"].astype(int), ordered=True)
    return data[["y", *workload.predictors]]


def few_rows(workload: Workload, data: pd.DataFrame) -> pd.DataFrame:
    # Real data may be sorted, so that its first rows hold a constant column.
    rows = data.sample(workload.few_rows, random_state=0) if workload.dataset else data.head(workload.few_rows)
    return rows.reset_index(drop=True)


def arrays(workload: Workload, data: pd.DataFrame, *, ones: bool) -> Arrays:
    X = pd.get_dummies(data[workload.predictors], prefix_sep="", drop_first=True, dtype=float)
    if ones and workload.family != "ordinal":
        X.insert(0, "Intercept", 1.0)
    y = data[workload.responses].squeeze(axis="columns")
    if workload.family in ("categorical", "ordinal"):
        y = y.cat.codes
    trials = data["trials"].to_numpy() if "trials" in data else None
    return Arrays(np.ascontiguousarray(X, dtype=float), y.to_numpy(copy=True), trials, list(X))
