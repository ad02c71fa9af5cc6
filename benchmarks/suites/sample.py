"""NUTS, from a data frame to diagnosed draws."""

from collections.abc import Iterator

from benchmarks.answers import PRIOR_TOLERANCE
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load, samplers
from benchmarks.data import frame
from benchmarks.tables import Race, Races, Table
from benchmarks.worker import Record
from benchmarks.workloads import WORKLOADS, Workload


def nuts(contestant: str, workload: Workload) -> Record:
    seconds, draws = load(contestant).sample(workload, frame(workload))
    return {"seconds": seconds, **draws.record()}


def race(bench: Bench, workload: Workload, target: float) -> Race:
    ours = bench.measure(nuts, OURS, workload)
    return Race(workload.title, ours, bench.measure_peers(nuts, samplers(workload), workload), target, PRIOR_TOLERANCE)


def run(bench: Bench) -> Iterator[Table]:
    chosen = bench.select(WORKLOADS)
    small = [race(bench, workload, 2) for workload in chosen if workload.rows < 1000]
    yield Races("`sample()` below 1,000 rows: effective draws per second", small)
    rest = [race(bench, workload, 10) for workload in chosen if workload.rows >= 1000]
    yield Races("`sample()` from 1,000 rows up: effective draws per second", rest, mean_target=30)
