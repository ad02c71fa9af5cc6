"""The sampler's kernel on one core, beside the speed at which that core can read the same number of bytes."""

from collections.abc import Iterator

import numpy as np

from benchmarks import workloads
from benchmarks.bench import Bench
from benchmarks.contestants import OURS, load
from benchmarks.data import frame
from benchmarks.tables import Reading, Readings, Table
from benchmarks.timing import timed
from benchmarks.worker import Record
from benchmarks.workloads import Workload

NAMES = ("logistic-50k", "poisson-wide", "negative-binomial-50k", "categorical-50k", "logistic-1m")
WORKLOADS = [workload for workload in workloads.WORKLOADS if workload.name in NAMES]


def gradient(contestant: str, workload: Workload) -> Record:
    from llvmlite import binding

    from bayesglm.optimize.mode import find_mode
    from bayesglm.sampling.kernel.kernel import row_loop
    from bayesglm.sampling.kernel.loop import target_machine
    from bayesglm.sampling.target import make_target
    from bayesglm.sampling.whitening import whiten
    from bayesglm.threads import single_threaded_blas

    problem = load(contestant).model(workload, frame(workload))._problem
    mode = find_mode(problem, sampling=True)
    kernel = make_target(mode.objective, whiten(problem, mode))
    point = np.random.default_rng(0).standard_normal(kernel.size)
    seconds, _ = timed(lambda: kernel(point), budget=1)
    likelihood = kernel.record.likelihood
    design = likelihood.terms[0]  # the predictors share it
    size = sum(array.nbytes for array in (likelihood.table.data, design.dense, design.entries, design.indices))
    same_size = np.ones(size // 8)
    with single_threaded_blas():
        reading, _ = timed(lambda: same_size @ same_size, budget=1)
    loop = row_loop(problem.family, problem.rows.reduce(lambda block: len(block.y), max))
    instructions = target_machine().emit_assembly(binding.parse_assembly(loop.source)).split()
    # On x86, arithmetic on doubles ends in "pd" if it is packed, and in "sd" if it is scalar.
    arithmetic = [word for word in instructions if "broadcast" not in word and "mov" not in word]
    packed, scalar = (sum(word.endswith(ending) for word in arithmetic) for ending in ("pd", "sd"))
    return {
        "rows": workload.rows / seconds / 1e6,
        "bytes": size / seconds / 1e9,
        "bandwidth": size / reading / 1e9,
        "packed": 100 * packed / max(packed + scalar, 1),
    }


def run(bench: Bench) -> Iterator[Table]:
    fields = {
        "rows": ("rows", " million/s"),
        "bytes": ("bytes", " GB/s"),
        "bandwidth": ("a plain read of as many bytes", " GB/s"),
        "packed": ("vector arithmetic in the row loop", "%"),
    }
    readings = []
    for workload in bench.select(WORKLOADS, long=True):
        record = bench.measure(gradient, OURS, workload)
        readings += [Reading(f"{workload.title}: {name}", record, key, unit) for key, (name, unit) in fields.items()]
    yield Readings("One gradient on one core", readings)
