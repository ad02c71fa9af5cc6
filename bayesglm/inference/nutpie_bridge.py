"""The one module that uses nutpie's private interface: it runs NUTS on a kernel given by address, or on a function."""

import time
from collections.abc import Callable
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
OUTSIDE_DOMAIN = "Logp function returned error code"


@dataclass(frozen=True)
class _Model(CompiledModel):
    density: Density
    size: int
    report: Callable[[str], None]

    @property
    def n_dim(self) -> int:
        return self.size

    def _start(self, seed: int) -> NDArray:
        """A draw from the Laplace approximation, pulled in until the density there is not far below the centre's."""
        u = np.random.default_rng(seed).standard_normal(self.size)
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


def run_nuts(
    density: Density, size: int, *, chains: int, tune: int, draws: int, seed: int, cores: int, **settings: Any
) -> tuple[NDArray, dict[str, NDArray]]:
    """The draws (chains, draws, size) and the sampler's statistics. `outside` marks steps to a density of zero."""
    finished = ["0"]
    model = _Model(dims={}, density=density, size=size, report=finished.append)  # type: ignore[call-arg]
    options = {"chains": chains, "tune": tune, "draws": draws, "seed": seed, "cores": cores, **settings}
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
        if raw is None and not sampler.is_finished:
            sampler.cancel()
    positions, statistics = raw.get_arrow_trace()

    def column(batches: Any, name: str) -> list[Any]:
        return [pyarrow.array(batch.column(name))[tune:] for batch in batches]

    u = np.stack([chain.flatten().to_numpy().reshape(draws, size) for chain in column(positions, "u")])
    found = {
        name: np.stack([chain.to_numpy(False) for chain in column(statistics, own)]) for own, name in STATISTICS.items()
    }
    found["outside"] = np.zeros_like(found["diverging"])
    if found["diverging"].any():
        messages = [chain.to_pylist() for chain in column(statistics, "divergence_message")]
        found["outside"] = np.array([[OUTSIDE_DOMAIN in (text or "") for text in chain] for chain in messages])
    return u, found
