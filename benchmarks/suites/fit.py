"""Maximum likelihood with standard errors: formula against formula, and arrays against arrays."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.answers import SOLVER_TOLERANCE, Estimate
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load, solvers
from benchmarks.data import arrays, few_rows, frame
from benchmarks.tables import Race, Races, Table
from benchmarks.timing import timed
from benchmarks.worker import Record
from benchmarks.workloads import WORKLOADS, Workload

INTERFACES = ("formula", "arrays")


def warmed_fit(contestant: str, workload: Workload, interface: str) -> Callable[[], Estimate]:
    module, data = load(contestant), frame(workload)
    inputs = [few_rows(workload, data), data]
    if interface == "arrays":
        inputs = [arrays(workload, rows, ones=not module.ADDS_INTERCEPT) for rows in inputs]
    fit = getattr(module, f"fit_{interface}")
    fit(workload, inputs[0])
    return partial(fit, workload, inputs[1])


def maximize(contestant: str, workload: Workload, interface: str) -> Record:
    seconds, estimate = timed(warmed_fit(contestant, workload, interface))
    return {"seconds": seconds, **estimate.record()}


def race(bench: Bench, workload: Workload, interface: str) -> Race:
    # The peers maximize the likelihood alone.
    workload = replace(workload, priors="flat")
    ours = bench.measure(maximize, OURS, workload, interface=interface)
    peers = bench.measure_peers(maximize, solvers(workload, interface), workload, interface=interface)
    return Race(workload.title, ours, peers, 2 if workload.rows >= 50_000 else 1, SOLVER_TOLERANCE)


def run(bench: Bench) -> Iterator[Table]:
    for interface in INTERFACES:
        races = [race(bench, workload, interface) for workload in bench.select(WORKLOADS, long=True)]
        yield Races(f"`fit()` by {interface}", races)
