"""Who can fit what. Each contestant's module is imported only by the process that measures it."""

from importlib import import_module
from types import ModuleType

from benchmarks.workloads import Workload

OURS = "bayesglm"
PEERS = ["bambi", "bambi-low-rank", "rstanarm", "pymc", "statsmodels", "glum", "scikit-learn"]

_CLASSIC = {"normal", "bernoulli", "poisson", "gamma", "inverse_gaussian"}
_RSTANARM = _CLASSIC | {"binomial", "negative_binomial", "beta", "ordinal"}
_BAMBI = _RSTANARM | {"categorical", "multinomial"}
_SAMPLERS = {
    "bambi": _BAMBI,
    "bambi-low-rank": _BAMBI,
    "rstanarm": _RSTANARM,
    "pymc": {"dirichlet", "multivariate_normal"},
}
# glum's negative binomial takes theta as known, which is another problem.
_SOLVERS = {
    "statsmodels": _RSTANARM | {"categorical", "multivariate_normal"},
    "glum": _CLASSIC | {"binomial"},
    "scikit-learn": _CLASSIC | {"categorical"},
}


def load(contestant: str) -> ModuleType:
    return import_module(f"{__name__}.{contestant.replace('-', '_')}")


def samplers(workload: Workload) -> list[str]:
    return [peer for peer, families in _SAMPLERS.items() if workload.family in families]


def solvers(workload: Workload, interface: str) -> list[str]:
    return [
        peer
        for peer, families in _SOLVERS.items()
        if workload.family in families
        and (workload.link != "probit" or peer == "statsmodels")
        and (interface == "arrays" or peer != "scikit-learn")
    ]
