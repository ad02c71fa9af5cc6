"""A new process that reads a small file and prints a table. Here, imports count."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.answers import PRIOR_TOLERANCE, Estimate
from benchmarks.bench import Bench
from benchmarks.contestants import OURS
from benchmarks.data import frame
from benchmarks.tables import Race, Races, Table
from benchmarks.timing import CHAINS, CORES, DRAWS, SEED, timed
from benchmarks.worker import Record
from benchmarks.workloads import ANES96, Workload

WORKLOADS = [ANES96]
# Printed estimates are rounded.
PRINTED_TOLERANCE = 0.05

READ = "import sys, pandas; data, formula = pandas.read_csv(sys.argv[1]), sys.argv[2]\n"
GLM = "import bayesglm; model = bayesglm.GLM(formula, data, 'bernoulli')\n"
BAMBI = (
    "import arviz, bambi; model = bambi.Model(formula, data, family='bernoulli')\n"
    f"trace = model.fit({DRAWS}, chains={CHAINS}, cores={min(CORES, CHAINS)}, random_seed={SEED}, "
    "progressbar=False, %s)\n"
    "print(arviz.summary(trace))"
)
SCRIPTS = {
    (OURS, "map"): READ + GLM + "print(model.fit())",
    # This is what the installed entry point does, and it works in a checkout too.
    (OURS, "command"): "import sys; from bayesglm.cli import main\n"
    "sys.argv[1:] = ['fit', *sys.argv[1:], '--family', 'bernoulli']; sys.exit(main())",
    (OURS, "posterior"): READ + GLM + f"print(model.sample({DRAWS}, chains={CHAINS}, seed={SEED}).summary())",
    ("statsmodels", "map"): READ
    + "from statsmodels.formula.api import logit; print(logit(formula, data).fit().summary())",
    ("bambi", "posterior"): READ + BAMBI % "",
    ("bambi-low-rank", "posterior"): READ + BAMBI % "inference_method='nutpie', nuts={'adaptation': 'low_rank'}",
}


def launch(contestant: str, workload: Workload, script: str, cache: str = "warm") -> Record:
    with TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        frame(workload).to_csv(path, index=False)
        empty = {"NUMBA_CACHE_DIR": f"{folder}/numba", "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor"}
        command = [sys.executable, "-c", SCRIPTS[contestant, script], path, workload.formula()]
        environment = os.environ | (empty if cache == "cold" else {})
        start = partial(subprocess.check_output, command, env=environment, text=True)
        if cache == "warm":
            start()
        seconds, printed = timed(start, budget=4 if cache == "warm" else 0)
    # In every contestant's table, a term's name is followed by its estimate and its standard error.
    term = workload.predictors[0]
    coef, se = re.search(rf"\b{term}\]?\s+(-?\d\S*)\s+(\d\S*)", printed).groups()
    return {"seconds": seconds, **Estimate([term], [float(coef)], [float(se)]).record()}


def run(bench: Bench) -> Iterator[Table]:
    for workload in bench.select(WORKLOADS):
        races = []
        for name, script in {"MAP, by script": "map", "MAP, by the command": "command"}.items():
            ours = bench.measure(launch, OURS, workload, script=script)
            peers = bench.measure_peers(launch, ["statsmodels"], workload, script="map")
            races.append(Race(name, ours, peers, 1, PRINTED_TOLERANCE))
        for cache in ("warm", "cold"):
            ours = bench.measure(launch, OURS, workload, script="posterior", cache=cache)
            peers = bench.measure_peers(launch, ["bambi", "bambi-low-rank"], workload, script="posterior", cache=cache)
            races.append(Race(f"posterior summary, {cache} caches", ours, peers, 3, PRIOR_TOLERANCE))
        yield Races(f"A new process, on {workload.title}", races)
