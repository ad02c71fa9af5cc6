"""Fit Parquet files that are larger than the memory of a local cluster's workers.

python -m benchmarks.larger_than_memory [--rows N] [--files N] [--workers N] [--worker-gb GB] [--folder DIR]
"""

import argparse
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import cloudpickle
import dask
import dask.dataframe as dd
from distributed import Client, LocalCluster

import bayesglm as bg
from benchmarks.data import INTERCEPT, PREDICTORS, SLOPES, simulate

GB = 1e9


def peak_memory() -> int:
    """This process's largest resident size, in bytes. Linux only, because getrusage's peak cannot be reset."""
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


@dataclass
class Meter:
    """A Dask scheduler that hands each pass to the cluster, and notes the bytes that go there and come back."""

    client: Client
    passes: list[tuple[int, int]] = field(default_factory=list)

    def get(self, graph: Any, keys: Any, **options: Any) -> Any:
        result = self.client.get(graph, keys, **options)
        self.passes.append((len(cloudpickle.dumps(graph)), len(pickle.dumps(result))))
        return result

    def report(self, step: str, call: Callable[[], Any]) -> Any:
        self.passes.clear()
        start = perf_counter()
        with dask.config.set(scheduler=self.get):
            result = call()
        seconds, (sent, received) = perf_counter() - start, (sum(sizes) / 1e3 for sizes in zip(*self.passes))
        print(f"| {step} | {seconds:.1f} | {len(self.passes)} | {sent:,.0f} | {received:,.0f} |", flush=True)
        return result


def measure(client: Client, paths: list[Path], draws: int) -> None:
    formula, meter = f"success ~ {' + '.join(PREDICTORS)}", Meter(client)
    # The workers import and compile before the clock starts.
    bg.GLM(formula, dd.read_parquet(paths[: 2 * len(client.nthreads())]), "bernoulli").approximate(draws, seed=1)
    print("\n| Step | Seconds | Passes | kB sent | kB received |\n| --- | --- | --- | --- | --- |")
    model = meter.report("`GLM()`", lambda: bg.GLM(formula, dd.read_parquet(paths), "bernoulli"))
    fit = meter.report("`fit()`", model.fit)
    meter.report("`print(fit)`", lambda: repr(fit))
    posterior = meter.report(f"`approximate({draws})`", lambda: model.approximate(draws, seed=1))
    workers = max(client.run(peak_memory).values())
    print(f"\nPeak memory: {workers / GB:.2f} GB in a worker, {peak_memory() / GB:.2f} GB in the client")
    # The rows are never in one place, so the check is against the coefficients that made them.
    error = (abs(fit.coef - [INTERCEPT, *SLOPES]) / fit.se).max()
    print(f"Largest error of a coefficient: {error:.1f} standard errors\n{posterior.diagnostics}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--files", type=int, default=80)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--worker-gb", type=float, default=1.0)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--folder", help="where to put the files for the length of the run")
    options = parser.parse_args()
    rows = options.rows // options.files
    with TemporaryDirectory(dir=options.folder) as folder:
        paths = [Path(folder, f"{seed}.parquet") for seed in range(1, options.files + 1)]
        for seed, path in enumerate(paths, 1):
            part = simulate(rows, seed)[["success", *PREDICTORS]]
            part.to_parquet(path, compression=None, use_dictionary=False)
        size = sum(path.stat().st_size for path in paths) / GB
        print(f"{rows * options.files:,} rows: {size:.2f} GB, read once in each pass", end=" ")
        print(f"by {options.workers} workers of {options.worker_gb:g} GB each")
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak that making the data caused
        workers = {"n_workers": options.workers, "threads_per_worker": 1, "memory_limit": options.worker_gb * GB}
        with LocalCluster(**workers, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
            measure(client, paths, options.draws)


if __name__ == "__main__":
    main()
