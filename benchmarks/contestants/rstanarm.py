"""rstanarm, which is timed inside R and hands its draws back in a file."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.answers import Draws
from benchmarks.timing import CHAINS, CORES, DRAWS, SEED
from benchmarks.workloads import Workload


def sample(workload: Workload, data: pd.DataFrame) -> tuple[float, Draws]:
    formula = workload.formula("cbind(y, trials - y)" if workload.family == "binomial" else None)
    with TemporaryDirectory() as name:
        folder = Path(name)
        data.to_csv(folder / "data.csv", index=False)
        options = [folder, formula, workload.family, workload.link, CHAINS, DRAWS, min(CORES, CHAINS), SEED]
        options.append(workload.few_rows)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), *map(str, options)], check=True)
        seconds, table = float((folder / "seconds").read_text()), pd.read_csv(folder / "draws.csv")
    # The coefficients come first, and each chain's draws are together.
    draws, p = table.to_numpy().reshape(CHAINS, DRAWS, -1), workload.columns
    return seconds, Draws(list(table.columns[:p]), draws[..., :p], [draws[..., k] for k in range(p, table.shape[1])])
