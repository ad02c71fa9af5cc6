"""ArviZ's LOO, on the log-likelihood of the same draws."""

from pathlib import Path

import arviz as az
import pandas as pd

from benchmarks.answers import Record, timed
from benchmarks.contestants.bayesglm import sample, score
from benchmarks.workloads import Workload


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    trace = sample(workload, data).full_trace()
    seconds, loo = timed(lambda: az.loo(trace, pointwise=True))
    return {"seconds": seconds, **score(loo)}
