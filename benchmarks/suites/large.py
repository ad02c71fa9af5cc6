"""Time and memory on tall data, a factor with thousands of levels, more columns than rows, and a cluster."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.answers import SOLVER_TOLERANCE
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load
from benchmarks.data import frame
from benchmarks.suites.fit import INTERFACES, warmed_fit
from benchmarks.suites.sample import nuts
from benchmarks.synthetic import INTERCEPT, simulate, slopes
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
PARQUET = Workload("parquet", "bernoulli", "logit", 16_000_000, 19)
WORKLOADS = [*TALL, FACTOR, WIDE, PARQUET]

GB = 1e9
WORKERS, WORKER_GB, FILES = 2, 1, 80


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


def fit_on_cluster(contestant: str, workload: Workload) -> Record:
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    fit, part = load(contestant).fit_formula, replace(workload, rows=workload.rows // FILES)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{seed}.parquet") for seed in range(1, FILES + 1)]
        for seed, path in enumerate(paths, 1):
            simulate(part, seed).to_parquet(path, compression=None, use_dictionary=False)
        size = sum(path.stat().st_size for path in paths) / GB
        with (
            LocalCluster(n_workers=WORKERS, threads_per_worker=1, memory_limit=WORKER_GB * GB, **loopback) as cluster,
            Client(cluster) as client,
        ):
            fit(workload, dd.read_parquet(paths[:WORKERS]))
            seconds, estimate = timed(lambda: fit(workload, dd.read_parquet(folder)))
            workers = max(client.run(peak_memory).values()) / GB
    # The rows are never in one place, so the check is against the coefficients that made them.
    error = (abs(estimate.coef - [INTERCEPT, *slopes(workload).ravel()]) / estimate.se).max()
    return {"seconds": seconds, "size": size, "workers": workers, "peak": peak_memory() / GB, "error": error}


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
    for workload in bench.select([PARQUET]):
        record = bench.measure(fit_on_cluster, OURS, workload)
        readings = [
            Reading("size of the files", record, "size", " GB"),
            Reading("`fit()`: time", record, "seconds", " s"),
            Reading("peak memory of a worker", record, "workers", " GB", WORKER_GB),
            Reading("peak memory of the client", record, "peak", " GB"),
            Reading("largest error of a coefficient", record, "error", " standard errors", 4),
        ]
        yield Readings(f"{WORKERS} worker processes of {WORKER_GB} GB each: {workload.title}", readings)
