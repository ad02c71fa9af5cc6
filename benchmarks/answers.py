"""Every contestant's answer in one form, and the test of whether two agree."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.worker import Record
from benchmarks.workloads import CLASSES

# In standard errors. Solvers differ only in when they stop, but each sampler has its own default priors.
SOLVER_TOLERANCE, PRIOR_TOLERANCE = 0.01, 0.5
MAX_RHAT = 1.05


def labels(terms: Sequence[str], outcomes: int = 1) -> list[str]:
    """Names as R writes them: formulaic's `g[T.b]` and Bambi's `g[b]` are both `gb`."""
    plain = [re.sub(r"\[T\.|[][()]", "", term) for term in terms]
    return plain if outcomes == 1 else [f"{term}/{outcome}" for term in plain for outcome in CLASSES[:outcomes]]


class Estimate(NamedTuple):
    """Coefficients and standard errors, with a row per term and, for a vector response, a column per outcome."""

    terms: Sequence[str]
    coef: ArrayLike
    se: ArrayLike | None = None
    converged: bool = True

    def record(self) -> Record:
        names = labels(self.terms, np.size(self.coef) // len(self.terms))
        errors = {} if self.se is None else dict(zip(names, np.ravel(self.se)))
        return {"estimates": dict(zip(names, np.ravel(self.coef))), "errors": errors, "converged": self.converged}


class Draws(NamedTuple):
    """Arrays that start with chain and draw; `coef` goes on with term and, for a vector response, outcome."""

    terms: Sequence[str]
    coef: NDArray
    aux: Sequence[NDArray] = ()

    def moments(self) -> Record:
        return Estimate(self.terms, self.coef.mean((0, 1)), self.coef.std((0, 1))).record()

    def record(self) -> Record:
        from arviz_stats.base import array_stats

        draws = np.concatenate([part.reshape(*part.shape[:2], -1) for part in (self.coef, *self.aux)], axis=2)
        axes = {"chain_axis": 0, "draw_axis": 1}
        bulk = array_stats.ess(draws, method="bulk", **axes)
        tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
        rhat = np.max(array_stats.rhat(draws, **axes))
        return self.moments() | {"ess": np.min([bulk, tail]), "rhat": rhat, "converged": rhat <= MAX_RHAT}


def agree(first: Record, second: Record, tolerance: float) -> bool:
    """Whether all estimates lie within `tolerance` standard errors, plus four Monte Carlo errors, of each other."""
    if first["estimates"].keys() != second["estimates"].keys():
        return False
    allowed = tolerance + 4 * np.sqrt(sum(1 / record["ess"] for record in (first, second) if "ess" in record))
    # Where neither has standard errors, a tenth stands in: the synthetic predictors have about unit scale.
    errors = first["errors"] or second["errors"] or dict.fromkeys(first["estimates"], 0.1)
    return all(
        abs(value - second["estimates"][name]) <= allowed * errors[name] for name, value in first["estimates"].items()
    )
