"""bayesglm, through its public interface."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesglm as bg
from benchmarks.answers import (
    CHAINS,
    CHECKED_ROWS,
    HORSESHOE_EFFECTS,
    SEED,
    Record,
    estimates,
    posterior,
    printed,
    timed,
)
from benchmarks.data import design, formulas, groupings
from benchmarks.workloads import OWN_FIT, Workload

WIDTH = 3.92  # of a 95% interval, in standard errors
ROWS = [f"row{k}" for k in range(1, CHECKED_ROWS + 1)]


def model(workload: Workload, data: pd.DataFrame) -> bg.GLM:
    priors = {"*": bg.priors.Horseshoe(HORSESHOE_EFFECTS)} if workload.priors == "horseshoe" else workload.priors
    return bg.GLM(formulas(workload, data), data, workload.family, workload.link, priors, event=workload.event)


def fit(workload: Workload, data: pd.DataFrame) -> bg.Fit:
    options = {"reml": False, "quadrature": workload.quadrature} if groupings(workload) else {}
    return model(workload, data).fit(**options)


def sample(workload: Workload, data: pd.DataFrame) -> bg.Posterior:
    return model(workload, data).sample(workload.draws, chains=CHAINS, seed=SEED)


def fitted(result: bg.Fit | bg.Posterior, data: pd.DataFrame) -> Record:
    """The mean of the first rows, and the ends of its interval."""
    rows = data.head(CHECKED_ROWS)
    lower, upper = np.asarray(result.interval(rows)[["lower", "upper"]]).T
    names = [row + end for end in ("", "lower", "upper") for row in ROWS]
    return estimates(names, np.r_[result.predict(rows), lower, upper], np.tile((upper - lower) / WIDTH, 3))


def joined(*records: Record) -> Record:
    return {key: {k: v for record in records for k, v in record[key].items()} for key in ("estimates", "errors")}


def run_fit(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    seconds, (result, se) = timed(lambda: (result := fit(workload, data), result.se))
    answers = [estimates(result.coef.index, result.coef, se)]
    for name, group in result.groups.items():
        sds = group.summary()[: len(group.sd)]
        answers.append(estimates(f"sd {name} " + group.sd.index, group.sd, (sds["upper"] - sds["lower"]) / WIDTH))
    if "s(" in workload.formula:
        answers.append(fitted(result, data))
    return {"seconds": seconds, **joined(*answers)}


def run_arrays(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    (names, X), y = design(data, ones=True), data["y"].to_numpy()
    build = bg.GLM.from_arrays
    seconds, (result, se) = timed(lambda: (result := build(X, y, workload.family, workload.link).fit(), result.se))
    return {"seconds": seconds, **estimates(names, result.coef, se)}


def run_sample(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    seconds, result = timed(lambda: sample(workload, data))
    trace = result.trace.posterior
    compared = {term: trace["coef"].sel(term=term).values for term in trace["term"].values}
    for name in result.groups:
        sds = trace[f"sd_{name}"]
        compared |= {f"sd {name} {term}": sds.values[..., k] for k, term in enumerate(sds[sds.dims[2]].values)}
    record = posterior(compared, [variable.values for variable in trace.data_vars.values()])
    return {"seconds": seconds, **record, **(joined(record, fitted(result, data)) if "s(" in workload.formula else {})}


def run_approximate(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    seconds, result = timed(lambda: model(workload, data).approximate(seed=SEED))
    coef = result.trace.posterior["coef"]
    return {"seconds": seconds, **estimates(coef["term"].values, coef.mean(coef.dims[:2]), coef.std(coef.dims[:2]))}


def score(loo: object) -> Record:
    return estimates(["elpd", "p", "se"], [loo.elpd, loo.p, loo.se], [loo.se] * 3)


def run_loo(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    seconds, loo = timed(sample(workload, data).loo)
    return {"seconds": seconds, **score(loo)}


def run_command(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    data.to_csv(path := folder / "data.csv", index=False)
    options = ["--family", workload.family, *["--ml"] * bool(groupings(workload))]
    command = [sys.executable, "-m", "bayesglm", "fit", path, *formulas(workload, data), *options]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, check=True))
    if done.stderr:
        warnings.warn(done.stderr, stacklevel=1)
    return {"seconds": seconds, **printed(done.stdout, workload.focus)}


def run_use(workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    result, path = fit(workload, data), folder / "model.nc"
    calls = {
        "predict": lambda: result.predict(data),
        "interval": lambda: result.interval(data),
        "effects": lambda: result.effects(workload.focus),
        "save": lambda: result.save(path),
        "load": lambda: bg.load(path),
    }
    if workload.call == "load":
        result.save(path)
    seconds, value = timed(calls[workload.call])
    if workload.call == "effects":
        last = value.iloc[-1]
        return {"seconds": seconds, **estimates(["effect"], last["estimate"], (last["upper"] - last["lower"]) / WIDTH)}
    return {"seconds": seconds, **fitted(value if workload.call == "load" else result, data)}


RUNS = {
    "fit": run_fit,
    "arrays": run_arrays,
    "sample": run_sample,
    "approximate": run_approximate,
    "loo": run_loo,
    "command": run_command,
}


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    return RUNS.get("fit" if contestant == OWN_FIT else workload.call, run_use)(workload, data, folder)
