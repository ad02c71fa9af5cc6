"""What is done with a result: against the peer's counterpart, and with ten times the rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.answers import PRIOR_TOLERANCE, SOLVER_TOLERANCE, Estimate
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load
from benchmarks.data import few_rows, frame
from benchmarks.tables import Race, Races, Reading, Readings, Table
from benchmarks.timing import DRAWS, timed
from benchmarks.worker import Record
from benchmarks.workloads import Workload

FIT = Workload("results-fit", "bernoulli", "logit", 20_000, 8, 4)
POSTERIOR = Workload("results-posterior", "bernoulli", "logit", 2_000, 8, 4)
WORKLOADS = [FIT, POSTERIOR]
OPERATIONS = ["predict", "interval", "effects", "loo", "summary", "save", "load"]
CHECKED_ROWS = 20


def operate(contestant: str, workload: Workload, draws: int | None) -> Record:
    operations, data = load(contestant).operations, frame(workload)
    record, values = {}, {}
    with TemporaryDirectory() as folder:
        for call in operations(workload, few_rows(workload, data), Path(folder, "warm"), draws and 100).values():
            call()
        # A result may remember what it has computed, so each repeat needs a new one, which only a fit makes cheaply.
        for repeat in range(1 if draws else 5):
            for name, call in operations(workload, data, Path(folder, str(repeat)), draws).items():
                seconds, values[name] = timed(call, budget=0)
                record[name] = min(seconds, record.get(name, seconds))
    predicted, (lower, upper) = np.asarray(values["predict"])[:CHECKED_ROWS], values["interval"][:CHECKED_ROWS].T
    terms = [f"{part} {row}" for part in ("mean", "lower", "upper") for row in range(CHECKED_ROWS)]
    return record | Estimate(terms, np.r_[predicted, lower, upper], np.tile((upper - lower) / 4, 3)).record()


def run(bench: Bench) -> Iterator[Table]:
    for workload in bench.select(WORKLOADS):
        peer, draws, tolerance = (
            ("bambi", DRAWS, PRIOR_TOLERANCE) if workload is POSTERIOR else ("statsmodels", None, SOLVER_TOLERANCE)
        )
        names = [name for name in OPERATIONS if draws or name != "loo"]
        ours = bench.measure(operate, OURS, workload, draws=draws)
        peers = bench.measure_peers(operate, [peer], workload, draws=draws)
        yield Races(
            f"Using {workload.title}; predictions and intervals are compared",
            [Race(name, ours, peers, 1, tolerance, name) for name in names],
        )
        taller = bench.measure(operate, OURS, replace(workload, rows=10 * workload.rows), draws=draws)
        growth = [Reading(name, taller, name, "×", 12, base=ours) for name in names]
        yield Readings(f"The cost of ten times the rows of {workload.title}", growth)
