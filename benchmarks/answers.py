"""The clock, every contestant's answer in one form, and the test of whether two agree."""

import gc
import os
import re
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")
Record = dict[str, Any]

CHAINS, SEED = 4, 1
CORES = min(CHAINS, os.cpu_count())
CHECKED_ROWS = 10
HORSESHOE_EFFECTS = 5
MAX_RHAT = 1.05
SD_TOLERANCE, MONTE_CARLO_ERRORS = 0.1, 4


def timed(call: Callable[[], T]) -> tuple[float, T]:
    gc.collect()
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def estimates(names: Iterable[str], values: ArrayLike, errors: ArrayLike | None = None) -> Record:
    """Under names that all share: `g[T.b]`, `g[b]` and `g_b` are all `gb`, as in R."""
    names = [re.sub(r"\[T\.|[\W_]", "", name) for name in names]
    columns = {"estimates": values} | ({} if errors is None else {"errors": errors})
    return {key: dict(zip(names, map(float, np.ravel(column)), strict=True)) for key, column in columns.items()}


def posterior(compared: Mapping[str, NDArray], variables: Iterable[NDArray]) -> Record:
    """The moments of some draws, and the worst diagnostics of all. Every array starts with chain and draw."""
    from arviz_stats.base import array_stats

    draws = np.concatenate([values.reshape(*values.shape[:2], -1) for values in variables], axis=2)
    draws, axes = draws[..., np.ptp(draws, axis=(0, 1)) > 1e-12], {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(draws, method="bulk", **axes)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    rhat = float(np.max(array_stats.rhat(draws, **axes)))
    moments = estimates(compared, [x.mean() for x in compared.values()], [x.std() for x in compared.values()])
    return moments | {"ess": float(np.min([bulk, tail])), "rhat": rhat, "converged": rhat <= MAX_RHAT}


def printed(text: str, term: str) -> Record:
    """In every contestant's table, a term's name is followed by its estimate and its standard error."""
    coef, se = re.search(rf"^{term}\s+(-?\d\S*)\s+(\d\S*)", text, re.MULTILINE).groups()
    return estimates([term], float(coef), float(se))


def difference(ours: Record, peer: Record, tolerance: float) -> str:
    """Where a peer's estimates, or its posterior sds, differ from ours by more than chance and the tolerance allow."""
    noise = MONTE_CARLO_ERRORS * np.sqrt(sum(1 / record["ess"] for record in (ours, peer) if "ess" in record))
    for name, value in peer["estimates"].items():
        if name not in ours["estimates"]:
            return f"{name} is unmatched"
        error = ours["errors"][name]
        if not (gap := abs(value - ours["estimates"][name]) / error) <= tolerance + noise:
            return f"{name} differs by {gap:.2g} errors"
        if "ess" in peer and not abs(np.log(ratio := peer["errors"][name] / error)) <= SD_TOLERANCE + noise:
            return f"the sd of {name} is {ratio:.2f} times ours"
    return ""
