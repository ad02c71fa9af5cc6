"""Importance-corrected Laplace draws against the peers' NUTS."""

from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.answers import PRIOR_TOLERANCE
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load, samplers
from benchmarks.data import frame
from benchmarks.suites.sample import nuts
from benchmarks.tables import Race, Races, Table
from benchmarks.timing import CHAINS, DRAWS, SEED, timed
from benchmarks.worker import Record
from benchmarks.workloads import Workload

WORKLOADS = [workload for workload in workloads.WORKLOADS if workload.rows >= 50_000]


def importance(contestant: str, workload: Workload) -> Record:
    module, data = load(contestant), frame(workload)
    # On the usual few rows the approximation could be poor, and would be refused.
    rows = data.head(10 * workload.few_rows)
    module.model(workload, rows).approximate(DRAWS, seed=SEED)
    seconds, posterior = timed(lambda: module.model(workload, data).approximate(CHAINS * DRAWS, seed=SEED))
    return {"seconds": seconds, "ess": posterior.diagnostics.ess, **module.draws_of(posterior).moments()}


def race(bench: Bench, workload: Workload) -> Race:
    ours = bench.measure(importance, OURS, workload)
    return Race(workload.title, ours, bench.measure_peers(nuts, samplers(workload), workload), 50, PRIOR_TOLERANCE)


def run(bench: Bench) -> Iterator[Table]:
    races = [race(bench, workload) for workload in bench.select(WORKLOADS)]
    yield Races("`approximate()` against NUTS: effective draws per second", races)
