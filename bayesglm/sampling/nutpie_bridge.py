"""The one module that uses nutpie's private interface: it runs NUTS on a kernel given by address, or on a function."""

import importlib.machinery
import importlib.util
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from bayesglm.sampling.kernel.kernel import Kernel
from bayesglm.sampling.kernel.native import compiled
from bayesglm.sampling.progress import ProgressBar
from bayesglm.sampling.target import Density


def _extension() -> Any:
    """nutpie's compiled module alone. Its package imports ArviZ, which takes longer than most models take to sample."""
    if "nutpie._lib" not in sys.modules:
        package: Any = importlib.util.find_spec("nutpie")
        spec: Any = importlib.machinery.PathFinder.find_spec("nutpie._lib", package.submodule_search_locations)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules["nutpie._lib"]


_lib = _extension()
NO_CALLBACK = () if _lib.__version__ == "0.16.8" else (None, 1000)  # arguments that later releases added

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


def _start(density: Density, size: int, slope: float, seed: int) -> NDArray:
    """A draw from the Laplace approximation, pulled in until the density there is not far below the centre's.

    nutpie takes its first mass matrix from the gradient there. With a `slope`, every component has that size.
    """
    u = np.random.default_rng(seed).standard_normal(size)
    if slope:
        u = corner = np.sign(u)
        for _ in range(4):
            value, gradient = density(u)
            u = u + 0.8 * np.clip(gradient / slope + corner, -1, 1) if np.isfinite(value) else u / 2
    lowest = density(0 * u)[0] - 10 * size
    while not density(u)[0] >= lowest and abs(u).max() > 1e-12:
        u = u / 2
    return u


def _launcher(density: Density, size: int, start: Callable[[int], NDArray]) -> tuple[Callable[..., Any], Any]:
    """The constructor of a sampler, and the model to give it."""
    sizes = {"size": size}
    layout: Any = _lib.PyVariable.new_variables(["u"], ["float64"], [(size,)], sizes, {"u": ("size",)}), size, sizes, {}
    if not isinstance(density, Kernel):
        model = _lib.PyModel(lambda: density, lambda *seeds: lambda u: {"u": u}, *layout, init_point_func=start)
        return _lib.PySampler.from_pyfunc, model
    log_density = _lib.LogpFunc(density.address, density.struct.address, density)
    expand = _lib.ExpandFunc(size, size, compiled().store_draw.address, 0, density)
    return _lib.PySampler.from_pymc, _lib.PyMcModel(log_density, expand, *layout, start, None)


def _run(launch: Callable[..., Any], model: Any, settings: Any, cores: int, total: int) -> tuple[Any, Any]:
    """Each chain's table of positions and of statistics."""
    finished = ["0"]
    progress = _lib.ProgressType.template_callback(250, "{{ total_finished_draws }}", cores, finished.append)
    sampler = launch(settings, cores, model, progress, *NO_CALLBACK, _lib.PyStorage.arrow())
    try:
        with ProgressBar(total, time.monotonic()) as bar:
            while True:
                try:
                    sampler.wait(0.1)
                    return sampler.take_results().get_arrow_trace()
                except TimeoutError:
                    bar.show(int(finished[-1]))
    finally:
        if not sampler.is_empty(ignore_error=True):  # after Ctrl-C
            sampler.abort()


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
    return density.with_gradient_scale(factor) if isinstance(density, Kernel) else kicked, factor, settings


def run_nuts(
    density: Density,
    size: int,
    *,
    chains: int,
    tune: int,
    draws: int,
    depth: int,
    seed: int,
    cores: int,
    target_accept: float,
    near_boundary: Callable[[NDArray], bool] | None,
) -> tuple[NDArray, dict[str, NDArray]]:
    """The draws (chains, draws, size) and the sampler's statistics.

    With a `depth`, trees make a quarter turn and the warm-up adapts nothing. If the density has a boundary,
    the statistic `outside` marks the divergent steps that crossed it, or began or ended `near_boundary`.
    """
    slope, options = 0.0, {"num_tune": tune, "num_draws": draws, "target_accept": target_accept}
    if depth:
        density, slope, options = _quarter_turn(density, depth)
        options |= {"num_tune": 1, "num_draws": draws + tune - 1}  # nutpie does not take zero
    settings = _lib.PyNutsSettings.Diag(seed)
    for name, value in (options | {"num_chains": chains, "store_divergences": near_boundary is not None}).items():
        setattr(settings, name, value)
    launch, model = _launcher(density, size, partial(_start, density, size, slope))
    positions, statistics = _run(launch, model, settings, cores, chains * (tune + draws))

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
