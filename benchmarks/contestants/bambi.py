"""Bambi, with its default sampler."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from pymc.distributions.transforms import ordered

from benchmarks.answers import Draws
from benchmarks.contestants.pymc import LOW_RANK, settings, time_sampler
from benchmarks.workloads import CLASSES, SOFTMAX, Workload

FAMILIES = {
    "normal": "gaussian",
    "negative_binomial": "negativebinomial",
    "inverse_gaussian": "wald",
    "ordinal": "cumulative",
}
# Bambi's reference class is the first, and bayesglm's the last.
REFERENCE_FIRST = [CLASSES[-1], *CLASSES[:-1]]
RESPONSES = {"binomial": "p(y, trials)", "multinomial": f"c({', '.join(REFERENCE_FIRST)})"}


def priors(workload: Workload, data: pd.DataFrame) -> dict[str, bmb.Prior]:
    """Bambi's defaults pull some estimates by several standard errors, which would hide a wrong answer."""
    wide = {"common": bmb.Prior("Normal", mu=0, sigma=10)}
    if workload.family != "ordinal":
        return wide
    centres = np.linspace(-2, 2, data["y"].nunique() - 1)
    return wide | {"threshold": bmb.Prior("Normal", mu=centres, sigma=10, transform=ordered)}


def model(workload: Workload, data: pd.DataFrame) -> bmb.Model:
    if workload.family == "categorical":
        data = data.assign(y=data["y"].cat.reorder_categories(REFERENCE_FIRST, ordered=True))
    family = FAMILIES.get(workload.family, workload.family)
    formula = workload.formula(RESPONSES.get(workload.family))
    built = bmb.Model(formula, data, family=family, link=workload.link, priors=priors(workload, data))
    if workload.family == "multinomial":
        # Dimensions are named after the response, and nutpie splits their names at commas.
        built.set_alias({RESPONSES["multinomial"]: "y"})
    return built


def sample(workload: Workload, data: pd.DataFrame, **options: Any) -> tuple[float, Draws]:
    seconds, trace = time_sampler(lambda draws: model(workload, data).fit(**settings(draws), **options))
    variables = dict(trace.posterior.data_vars)
    terms, blocks = [], []
    for name in ["Intercept"] * (workload.family != "ordinal") + workload.predictors:
        values = variables.pop(name)
        terms += [f"g[{level}]" for level in values[values.dims[2]].values] if name == "g" else [name]
        blocks.append(
            values.values.reshape(*values.shape[:2], -1, len(CLASSES) - 1 if workload.family in SOFTMAX else 1)
        )
    return seconds, Draws(terms, np.concatenate(blocks, axis=2), [values.values for values in variables.values()])


def operations(workload: Workload, data: pd.DataFrame, path: Path, draws: int) -> dict[str, Callable[[], Any]]:
    fitted = model(workload, data)
    trace = fitted.fit(**settings(draws), inference_method="nutpie", nuts=LOW_RANK)

    def expected() -> np.ndarray:
        predicted = fitted.predict(trace, data=data, inplace=False)
        group = predicted["predictions" if "predictions" in predicted else "posterior"]
        return group[fitted.family.likelihood.parent].values

    return {
        "predict": lambda: expected().mean((0, 1)),
        "interval": lambda: np.quantile(expected(), [0.025, 0.975], axis=(0, 1)).T,
        "effects": lambda: bmb.interpret.slopes(fitted, trace, "x0", average_by="all"),
        "loo": lambda: az.loo(fitted.compute_log_likelihood(trace, inplace=False)),
        "summary": lambda: az.summary(trace),
        "save": lambda: trace.to_netcdf(path, engine="h5netcdf"),
        "load": lambda: xr.load_datatree(path, engine="h5netcdf"),
    }
