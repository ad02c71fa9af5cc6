"""Fit a folder of Parquet files on a cluster, without gathering the rows. It needs `bayesglm[dask]`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import bayesglm as bg


def write_claims(folder: Path) -> None:
    """Insurance policies, one file for each region, so that no file has all the levels."""
    rng = np.random.default_rng(1)
    for region, factor in {"east": 1.0, "north": 1.5, "south": 0.8, "west": 1.2}.items():
        age, years = rng.uniform(18, 80, 25_000), rng.uniform(0.1, 3, 25_000)
        claims = rng.poisson(0.2 * factor * np.exp(-0.01 * (age - 49)) * years)
        policies = pd.DataFrame({"claims": claims, "age": age, "years": years, "region": region})
        policies.to_parquet(folder / f"{region}.parquet")


def analyse(folder: Path) -> None:
    policies = dd.read_parquet(folder)
    model = bg.GLM("claims ~ center(age) + region", policies, "poisson", exposure="years")
    fit = model.fit()
    print("Rate ratios:", fit.summary(exponentiate=True).round(3), sep="\n")
    print(model.approximate(1000, seed=1).diagnostics)
    # A prediction is lazy too: only its sum leaves the workers.
    expected, observed = dd.compute(fit.predict(policies).sum(), policies["claims"].sum())
    print(f"Claims expected: {expected:.0f}, observed: {observed}")


# Worker processes import this file, so the cluster must start under this guard.
if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write_claims(Path(folder))
        # For a cluster that is already running, use Client(address) alone.
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster):
            analyse(Path(folder))
