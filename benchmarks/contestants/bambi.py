"""Bambi, sampled by nutpie with a diagonal or a low-rank mass matrix, under bayesglm's priors."""

import logging
import re
from pathlib import Path

import bambi as bmb
import pandas as pd
from scipy.special import logit

from benchmarks.answers import CHAINS, CORES, SEED, Record, posterior, timed
from benchmarks.data import formulas, terms
from benchmarks.workloads import Workload

logging.disable(logging.WARNING)
FAMILIES = {"normal": "gaussian", "negative_binomial": "negativebinomial"}
FLAT = {"Intercept": bmb.Prior("Flat"), "common": bmb.Prior("Flat")}


def weak(data: pd.DataFrame, right: str, scale: float, share: float) -> dict[str, bmb.Prior]:
    """The weak prior of a logit whose events have this share of the rows."""

    def change(column: pd.Series) -> float:
        if column.dtype == "category":
            return 1
        return column.max() - column.min() if column.nunique() == 2 else 2 * column.std()

    slopes = {name: bmb.Prior("StudentT", nu=7, mu=0, sigma=scale / change(data[name])) for name in right.split(" + ")}
    return slopes | {"Intercept": bmb.Prior("StudentT", nu=7, mu=logit(share), sigma=scale)}


def model(workload: Workload, data: pd.DataFrame) -> bmb.Model:
    right, y = terms(workload, data), data["y"]
    priors = weak(data, right["y"], 5, y.mean()) if workload.priors == "weak" else dict(FLAT)
    if "|" in right["y"]:
        sd = bmb.Prior("HalfStudentT", nu=3, sigma=2.5 * (y.std() if workload.family == "normal" else 1))
        priors["group_specific"] = bmb.Prior("Normal", mu=0, sigma=sd)
    if "sigma" in right:
        priors["sigma"] = dict(FLAT)
    if "zero" in right:
        priors["psi"] = weak(data, right["zero"], 2.5, (y > 0).mean())
    formula = bmb.Formula(*(formula.replace("zero ~", "psi ~") for formula in formulas(workload, data)))
    return bmb.Model(formula, data, FAMILIES.get(workload.family, workload.family), priors, workload.link)


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    options = {"chains": CHAINS, "cores": CORES, "random_seed": SEED, "progressbar": False}
    options |= {"nuts": {"adaptation": "low_rank"}} if contestant == "bambi-low-rank" else {}
    # Bambi would pass on PyMC's 1,000 tuning draws, where nutpie's own default is shorter.
    options |= {"tune": min(workload.draws, 400), "compute_convergence_checks": False}
    seconds, trace = timed(lambda: model(workload, data).fit(workload.draws, inference_method="nutpie", **options))
    variables, compared = trace.posterior.data_vars, {}
    for name, draws in variables.items():
        if sd := re.fullmatch(r"(\w+)\|(\w+)_sigma", name):
            compared[f"sd {sd[2]} {'Intercept' if sd[1] == '1' else sd[1]}"] = draws.values
        elif "|" not in name and name not in ("sigma", "alpha"):
            # psi is the chance of no zero.
            label, values = name.replace("psi_", "zero_"), draws.values * (-1 if name.startswith("psi_") else 1)
            if draws.ndim == 2:
                compared[label] = values
            else:
                compared |= {f"{label}{level}": values[..., k] for k, level in enumerate(draws[draws.dims[2]].values)}
    return {"seconds": seconds, **posterior(compared, [draws.values for draws in variables.values()])}
