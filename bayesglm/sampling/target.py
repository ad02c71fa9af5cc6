"""The density that samplers see: the log posterior in whitened coordinates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows, add
from bayesglm.density.objective import Objective
from bayesglm.sampling.arrangement import arrange_rows
from bayesglm.sampling.kernel.kernel import Kernel, Native, row_loop
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import in_parallel, quietly

Density = Callable[[NDArray], tuple[float, NDArray]]

ENTRIES_PER_THREAD = 2_000_000  # of the design; a smaller share does not repay the hand-over through Python


def make_target(objective: Objective, whitening: Whitening, threads: int = 1) -> Density:
    """A `Kernel` if possible; a Python function where the rows are shared among `threads`, or cannot be compiled."""
    family = objective.family
    block = arrange_rows(family, objective.rows.gather())
    if row_loop(family, len(block.y)) is None:
        return _interpreted(replace(objective, rows=Rows.of(block)), whitening)
    threads = min(threads, block.X.size // ENTRIES_PER_THREAD)
    if threads < 2:
        return Kernel(family, block, whitening, objective.prior)
    kernels = [
        Kernel(family, _share(block, i, threads), whitening, None if i else objective.prior) for i in range(threads)
    ]

    def shared(u: NDArray) -> tuple[float, NDArray]:
        total, *rest = in_parallel(lambda kernel: kernel(u), kernels, blas=False)
        for part in rest:
            total = add(total, part)
        return total

    return shared


def _share(block: Block, i: int, shares: int) -> Block:
    return block.take(slice(len(block) * i // shares, len(block) * (i + 1) // shares), 1 / shares)


def _interpreted(objective: Objective, whitening: Whitening) -> Density:
    root = whitening.root.panel if whitening.root.is_dense else whitening.root.as_sparse()

    def density(u: NDArray) -> tuple[float, NDArray]:
        value, gradient = quietly(objective.gradient, whitening.parameters(u))
        return (value, gradient @ root) if np.isfinite(value + gradient.sum()) else (-np.inf, np.zeros_like(u))

    return density


def values_at(density: Density, points: NDArray) -> NDArray:
    values = density.values(points) if isinstance(density, Native) else np.array([density(u)[0] for u in points])
    return np.where(np.isfinite(values), values, -np.inf)
