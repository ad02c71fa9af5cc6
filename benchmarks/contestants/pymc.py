"""Plain PyMC, for the families that neither Bambi nor rstanarm has."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from benchmarks.answers import Draws
from benchmarks.data import Arrays, arrays
from benchmarks.timing import CHAINS, CORES, DRAWS, SEED, WARM_UP_DRAWS, timed
from benchmarks.workloads import Workload

LOW_RANK = {"adaptation": "low_rank"}


def settings(draws: int) -> dict[str, Any]:
    # The full run keeps the sampler's own length of tuning.
    length = {"chains": CHAINS} if draws == DRAWS else {"chains": 2, "tune": draws}
    return {"draws": draws, "cores": min(CORES, CHAINS), "random_seed": SEED, "progressbar": False, **length}


def time_sampler(run: Callable[[int], Any]) -> tuple[float, Any]:
    # PyTensor's cache is keyed by shapes too, so this warm-up takes few draws in place of few rows.
    run(WARM_UP_DRAWS)
    return timed(lambda: run(DRAWS))


def model(family: str, data: Arrays) -> pm.Model:
    width = data.y.shape[1]
    with pm.Model() as built:
        eta = data.X @ pm.Normal("coef", 0, 2.5, shape=(len(data.terms), width - (family == "dirichlet")))
        if family == "dirichlet":
            shares = pm.math.softmax(pm.math.concatenate([eta, np.zeros((len(data.y), 1))], axis=1), axis=1)
            pm.Dirichlet("y", pm.HalfCauchy("aux", 10) * shares, observed=data.y)
        else:
            factor, _, _ = pm.LKJCholeskyCov(
                "factor", n=width, eta=1, sd_dist=pm.HalfNormal.dist(2.5), store_in_trace=False
            )
            pm.Deterministic("aux", factor @ factor.T)
            pm.MvNormal("y", eta, chol=factor, observed=data.y)
    return built


def sample(workload: Workload, data: pd.DataFrame) -> tuple[float, Draws]:
    design = arrays(workload, data, ones=True)
    seconds, trace = time_sampler(
        lambda draws: pm.sample(
            model=model(workload.family, design), nuts_sampler="nutpie", nuts=dict(LOW_RANK), **settings(draws)
        )
    )
    return seconds, Draws(design.terms, trace.posterior["coef"].values, [trace.posterior["aux"].values])
