"""Fit Parquet files that are larger than the memory of a local cluster's workers.

python -m benchmarks.larger_than_memory [--rows N] [--files N] [--workers N] [--worker-gb GB] [--folder DIR]
"""

import argparse
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import cloudpickle
import dask
import dask.dataframe as dd
from distributed import Client, LocalCluster

import bayesglm as bg
from benchmarks.synthetic import INTERCEPT, simulate, slopes
from benchmarks.timing import peak_memory, reset_peak_memory
from benchmarks.workloads import Workload

GB = 1e9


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


def measure(client: Client, workload: Workload, paths: list[Path], draws: int) -> None:
    formula, meter = f"y ~ {' + '.join(workload.predictors)}", Meter(client)
    # The workers import and compile before the clock starts.
    bg.GLM(formula, dd.read_parquet(paths[: 2 * len(client.nthreads())]), workload.family).approximate(draws, seed=1)
    print("\n| Step | Seconds | Passes | kB sent | kB received |\n| --- | --- | --- | --- | --- |")
    model = meter.report("`GLM()`", lambda: bg.GLM(formula, dd.read_parquet(paths), workload.family))
    fit = meter.report("`fit()`", model.fit)
    meter.report("`print(fit)`", lambda: repr(fit))
    posterior = meter.report(f"`approximate({draws})`", lambda: model.approximate(draws, seed=1))
    workers = max(client.run(peak_memory).values())
    print(f"\nPeak memory: {workers / GB:.2f} GB in a worker, {peak_memory() / GB:.2f} GB in the client")
    # The rows are never in one place, so the check is against the coefficients that made them.
    error = (abs(fit.coef - [INTERCEPT, *slopes(workload).ravel()]) / fit.se).max()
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
    part = Workload("parquet", "bernoulli", "logit", options.rows // options.files, 19)
    workload = replace(part, rows=part.rows * options.files)
    with TemporaryDirectory(dir=options.folder) as folder:
        paths = [Path(folder, f"{seed}.parquet") for seed in range(1, options.files + 1)]
        for seed, path in enumerate(paths, 1):
            simulate(part, seed).to_parquet(path, compression=None, use_dictionary=False)
        size = sum(path.stat().st_size for path in paths) / GB
        print(f"{workload.title}: {size:.2f} GB, read once in each pass", end=" ")
        print(f"by {options.workers} workers of {options.worker_gb:g} GB each")
        reset_peak_memory()
        workers = {"n_workers": options.workers, "threads_per_worker": 1, "memory_limit": options.worker_gb * GB}
        with LocalCluster(**workers, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
            measure(client, workload, paths, options.draws)


if __name__ == "__main__":
    main()
