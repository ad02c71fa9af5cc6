"""bayesglm, through its public interface and with its defaults."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesglm as bg
from benchmarks.answers import Draws, Estimate
from benchmarks.data import Arrays, few_rows
from benchmarks.timing import CHAINS, DRAWS, SEED, timed
from benchmarks.workloads import Workload

ADDS_INTERCEPT = False


def model(workload: Workload, data: pd.DataFrame) -> Any:
    trials = "trials" if workload.family == "binomial" else None
    return bg.GLM(workload.formula(), data, workload.family, workload.link, workload.priors, trials=trials)


def fit_formula(workload: Workload, data: pd.DataFrame, *, errors: bool = True) -> Estimate:
    fit = model(workload, data).fit()
    return Estimate(fit.coef.index, fit.coef, fit.se if errors else None)


def fit_arrays(workload: Workload, data: Arrays) -> Estimate:
    fit = bg.GLM.from_arrays(data.X, data.y, workload.family, workload.link, workload.priors, trials=data.trials).fit()
    return Estimate(data.terms, fit.coef, fit.se)


def draws_of(posterior: Any) -> Draws:
    variables = posterior.trace.posterior
    aux = [variables[name].values for name in variables.data_vars if name != "coef"]
    return Draws(list(variables["term"].values), variables["coef"].values, aux)


def sample(workload: Workload, data: pd.DataFrame) -> tuple[float, Draws]:
    warm_up = few_rows(workload, data)
    # With more columns than rows, no subset of the rows is cheap to sample.
    if workload.columns > workload.rows:
        bg.GLM("y ~ x0", warm_up, workload.family, workload.link, workload.priors).sample(seed=SEED)
    else:
        model(workload, warm_up).sample(DRAWS // 4, chains=CHAINS, seed=SEED)
    seconds, posterior = timed(lambda: model(workload, data).sample(DRAWS, chains=CHAINS, seed=SEED))
    return seconds, draws_of(posterior)


def operations(workload: Workload, data: pd.DataFrame, path: Path, draws: int | None) -> dict[str, Callable[[], Any]]:
    result = model(workload, data).sample(draws, chains=CHAINS, seed=SEED) if draws else model(workload, data).fit()
    return {
        "predict": lambda: result.predict(data),
        "interval": lambda: np.asarray(result.interval(data)[["lower", "upper"]]),
        "effects": lambda: result.effects("x0", scale="slope"),
        **({"loo": result.loo} if draws else {}),
        "summary": result.summary,
        "save": lambda: result.save(path),
        "load": lambda: bg.load(path),
    }
