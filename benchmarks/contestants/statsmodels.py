"""statsmodels. Its classes for one family are faster than its general GLM, so they are used where they exist."""

from pathlib import Path

import pandas as pd
import statsmodels.api as sm

from benchmarks.answers import Record, estimates, timed
from benchmarks.data import design, formulas, terms
from benchmarks.workloads import Workload

NEWTON = {"method": "newton", "disp": False}
# The model's class, its options and those of its `fit`.
RECIPES = {
    "normal": (sm.OLS, {}, {}),
    "bernoulli": (sm.Logit, {"check_rank": False}, NEWTON),
    "poisson": (sm.Poisson, {"check_rank": False}, NEWTON),
    "gamma": (sm.GLM, {"family": sm.families.Gamma(sm.families.links.Log())}, {}),
    "zero_inflated_poisson": (sm.ZeroInflatedPoisson, {}, {"method": "bfgs", "maxiter": 500, "disp": False}),
}


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    kind, options, fitting = RECIPES[workload.family]
    if zero := terms(workload, data).get("zero"):
        options = {"exog_infl": data[zero.split(" + ")].assign(Intercept=1.0)}
    if workload.call == "arrays":
        names, X = design(data, ones=True)
        build, inputs = kind, (data["y"].to_numpy(), X)
    else:
        names, build, inputs = None, kind.from_formula, (formulas(workload, data)[0], data)
    seconds, (fit, _) = timed(lambda: (fit := build(*inputs, **options).fit(**fitting), fit.bse))
    converged = fit.mle_retvals["converged"] if hasattr(fit, "mle_retvals") else getattr(fit, "converged", True)
    answer = estimates(names or fit.params.index.str.replace("inflate_", "zero_"), fit.params)
    return {"seconds": seconds, "converged": bool(converged), **answer}
