"""The one module that uses nutpie's private interface: it runs NUTS on a kernel given by address, or on a function."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray
from nutpie import _lib, sample
from nutpie.sample import CompiledModel

from bayesglm.inference.kernel import driver
from bayesglm.inference.kernel.kernel import Kernel
from bayesglm.inference.progress import ProgressBar
from bayesglm.inference.target import Density

# nutpie's names, and those that ArviZ expects
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
}


@dataclass(frozen=True)
class _Model(CompiledModel):
    density: Density
    size: int
    report: Callable[[str], None]
    slope: float = 0.0  # if given, the size of each component of the gradient at the start

    @property
    def n_dim(self) -> int:
        return self.size

    def _start(self, seed: int) -> NDArray:
        """A draw from the Laplace approximation, pulled in until the density there is not far below the centre's."""
        u = np.random.default_rng(seed).standard_normal(self.size)
        if self.slope:  # nutpie takes its first mass matrix from the sizes of the gradient
            u = corner = np.sign(u)
            for _ in range(4):
                value, gradient = self.density(u)
                u = u + 0.8 * np.clip(gradient / self.slope + corner, -1, 1) if np.isfinite(value) else u / 2
        lowest = self.density(0 * u)[0] - 10 * self.size
        while not self.density(u)[0] >= lowest and abs(u).max() > 1e-12:
            u /= 2
        return u

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, progress: Any, *rest: Any) -> Any:
        n, density = self.size, self.density
        variables = _lib.PyVariable.new_variables(["u"], ["float64"], [(n,)], {"size": n}, {"u": ("size",)})
        progress = _lib.ProgressType.template_callback(250, "{{ total_finished_draws }}", cores, self.report)
        if not isinstance(density, Kernel):
            model = _lib.PyModel(
                lambda: density,
                lambda *seeds: lambda u: {"u": u},
                variables,
                n,
                {"size": n},
                {},
                init_point_func=self._start,
            )
            return _lib.PySampler.from_pyfunc(settings, cores, model, progress, *rest)
        log_density = _lib.LogpFunc(density.address, density.header.ctypes.data, density)
        expand = _lib.ExpandFunc(n, n, driver.compiled()[1].address, 0, density)
        model = _lib.PyMcModel(log_density, expand, variables, n, {"size": n}, {}, self._start, None)
        return _lib.PySampler.from_pymc(settings, cores, model, progress, *rest)


def _quarter_turn(density: Density, depth: int) -> tuple[Density, float, dict[str, Any]]:
    """A density and settings under which a tree of this depth carries a standard normal a quarter of the way round.

    That is as far as an independent draw. Leapfrog steps of length ε conserve a standard normal's energy exactly if
    the gradient is multiplied by 1/(1 − ε²/4), and then each turns by 2 asin(ε/2). They stay reversible and keep
    volume whatever the factor, and draws are still weighed by the true density, so the posterior is unchanged.
    """
    step = 2 * math.sin(math.pi / 2 ** (depth + 1))
    factor = 1 / (1 - step**2 / 4)

    def kicked(u: NDArray) -> tuple[float, NDArray]:
        value, gradient = density(u)
        return value, factor * gradient

    settings = {"maxdepth": depth, "step_size_adapt_method": str(step), "step_size_jitter": 0.0}
    return density.kicked(factor) if isinstance(density, Kernel) else kicked, factor, settings


def run_nuts(
    density: Density,
    size: int,
    *,
    chains: int,
    tune: int,
    draws: int,
    depth: int,
    near_boundary: Callable[[NDArray], bool] | None,
    **settings: Any,
) -> tuple[NDArray, dict[str, NDArray]]:
    """The draws (chains, draws, size) and the sampler's statistics.

    With a `depth`, trees make a quarter turn and the warm-up adapts nothing. If the density has a boundary,
    the statistic `outside` marks the divergent steps that crossed it, or began or ended `near_boundary`.
    """
    finished, slope, adapting = ["0"], 0.0, tune
    if depth:
        density, slope, fixed = _quarter_turn(density, depth)
        settings, adapting = settings | fixed, 1  # nutpie does not take zero
    model = _Model(dims={}, density=density, size=size, report=finished.append, slope=slope)  # type: ignore[call-arg]
    options = {"chains": chains, "tune": adapting, "draws": draws + tune - adapting, **settings}
    options["store_divergences"] = near_boundary is not None
    sampler = sample(model, progress_bar=False, blocking=False, return_raw_trace=True, **options)
    raw = None
    try:
        with ProgressBar(chains * (tune + draws), time.monotonic()) as bar:
            while raw is None:
                try:
                    raw = sampler.wait(timeout=0.1)
                except TimeoutError:
                    bar.show(int(finished[-1]))
    finally:
        # nutpie would answer Ctrl-C with a partial trace, so the waiting is done here, and nothing is left running.
        if raw is None:
            with suppress(ValueError, RuntimeError):  # a sampler that failed has already stopped
                sampler.cancel()
    positions, statistics = raw.get_arrow_trace()

    def column(batches: Any, name: str) -> list[Any]:
        return [pyarrow.array(batch.column(name))[tune:] for batch in batches]

    u = np.stack([chain.flatten().to_numpy().reshape(draws, size) for chain in column(positions, "u")])
    found = {
        name: np.stack([chain.to_numpy(False) for chain in column(statistics, own)]) for own, name in STATISTICS.items()
    }
    found["outside"] = np.zeros_like(found["diverging"])
    if near_boundary:
        starts, ends = column(statistics, "divergence_start"), column(statistics, "divergence_end")
        for chain, draw in np.argwhere(found["diverging"]):
            start, end = starts[chain][draw].as_py(), ends[chain][draw].as_py()  # a step to no density has no end
            found["outside"][chain, draw] = end is None or any(map(near_boundary, np.array([start, end])))
    return u, found
