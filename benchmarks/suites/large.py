"""Time and memory on tall data, a factor with thousands of levels, and more columns than rows."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.answers import SOLVER_TOLERANCE
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load
from benchmarks.data import frame
from benchmarks.suites.fit import INTERFACES, warmed_fit
from benchmarks.suites.sample import nuts
from benchmarks.tables import Race, Races, Reading, Readings, Table
from benchmarks.timing import peak_memory, reset_peak_memory, timed
from benchmarks.worker import Record
from benchmarks.workloads import Workload

TALL = [
    Workload(f"tall-{name}", "bernoulli", "logit", rows, 19)
    for name, rows in {"100k": 100_000, "1m": 1_000_000, "10m": 10_000_000}.items()
]
FACTOR = Workload("factor", "poisson", "log", 1_000_000, 10, 5_000)
WIDE = Workload("wide", "bernoulli", "logit", 500, 4_999, priors="weak")
WORKLOADS = [*TALL, FACTOR, WIDE]

GB = 1e9


def fit_tall(contestant: str, workload: Workload, interface: str) -> Record:
    fit = warmed_fit(contestant, workload, interface)
    before = reset_peak_memory()
    seconds, _ = timed(fit)
    designs = (peak_memory() - before) / (8 * workload.rows * workload.columns)
    return {"seconds": seconds, "peak": peak_memory() / GB, "designs": designs}


def fit_many_columns(contestant: str, workload: Workload) -> Record:
    """Without standard errors: a dense inverse of this size would hide the solvers' difference."""
    fit = load(contestant).fit_formula
    small = replace(workload, rows=2_000, numeric=10, levels=min(workload.levels, 20))
    fit(small, frame(small), errors=False)
    data = frame(workload)
    reset_peak_memory()
    seconds, estimate = timed(lambda: fit(workload, data, errors=False))
    return {"seconds": seconds, "peak": peak_memory() / GB, **estimate.record()}


def tall(bench: Bench, interface: str) -> Iterator[Reading]:
    records = {}
    for workload in bench.select(TALL):
        record = records[workload.rows] = bench.measure(fit_tall, OURS, workload, interface=interface)
        yield Reading(f"{workload.title}: time", record, "seconds", " s")
        if base := records.get(workload.rows // 10):
            yield Reading(f"{workload.title}: time against a tenth of the rows", record, "seconds", "×", 12, base)
        yield Reading(f"{workload.title}: peak memory", record, "peak", " GB")
        ceiling = 1 if workload is TALL[-1] else None
        yield Reading(f"{workload.title}: memory beyond the input", record, "designs", " design matrices", ceiling)


def run(bench: Bench) -> Iterator[Table]:
    for interface in INTERFACES:
        yield Readings(f"Tall data: `fit()` by {interface}", list(tall(bench, interface)))
    for workload in bench.select([FACTOR]):
        ours = bench.measure(fit_many_columns, OURS, workload)
        peers = bench.measure_peers(fit_many_columns, ["glum"], workload)
        title = f"A factor of {workload.levels:,} levels"
        yield Races(f"{title}: time", [Race(workload.title, ours, peers, 1, SOLVER_TOLERANCE)])
        theirs = [Reading(peer, record, "peak", " GB") for peer, record in peers.items() if record["status"] == "ok"]
        yield Readings(f"{title}: peak memory", [Reading(OURS, ours, "peak", " GB", 3), *theirs])
    for workload in bench.select([WIDE]):
        fit, posterior = bench.measure(fit_many_columns, OURS, workload), bench.measure(nuts, OURS, workload)
        readings = [
            Reading("`fit()`: time", fit, "seconds", " s"),
            Reading("`fit()`: peak memory", fit, "peak", " GB"),
            Reading("`sample()`: time", posterior, "seconds", " s"),
            Reading("`sample()`: smallest ESS", posterior, "ess", ""),
        ]
        yield Readings(f"More columns than rows: {workload.title}", readings)
