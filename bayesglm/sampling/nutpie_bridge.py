"""The one module that uses nutpie's private interface: it runs NUTS on a kernel given by address, or on a function."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from bayesglm.sampling.kernel.driver import TINY_SLOPE
from bayesglm.sampling.kernel.kernel import Native
from bayesglm.sampling.kernel.native import compiled
from bayesglm.sampling.progress import ProgressBar
from bayesglm.sampling.target import Density
from bayesglm.threads import cores


def _extension() -> Any:
    """nutpie's compiled module alone. Its package imports ArviZ, which takes longer than most models take to sample."""
    if "nutpie._lib" not in sys.modules:
        package: Any = importlib.util.find_spec("nutpie")
        spec: Any = importlib.machinery.PathFinder.find_spec("nutpie._lib", package.submodule_search_locations)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules["nutpie._lib"]


_lib = _extension()
OLDEST = _lib.__version__ == "0.16.8"
NO_CALLBACK = () if OLDEST else (None, 1000)  # arguments that later releases added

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


def _launcher(density: Density, size: int, start: Callable[[int], NDArray]) -> tuple[Callable[..., Any], Any]:
    """The constructor of a sampler, and the model to give it."""
    sizes = {"size": size}
    layout: Any = _lib.PyVariable.new_variables(["u"], ["float64"], [(size,)], sizes, {"u": ("size",)}), size, sizes, {}
    if not isinstance(density, Native):

        def nonzero(u: NDArray) -> tuple[float, NDArray]:
            value, gradient = density(u)
            return value, np.where(gradient == 0, TINY_SLOPE, gradient)

        model = _lib.PyModel(lambda: nonzero, lambda *seeds: lambda u: {"u": u}, *layout, init_point_func=start)
        return _lib.PySampler.from_pyfunc, model
    log_density = _lib.LogpFunc(density.address, density.struct.address, density)
    expand = _lib.ExpandFunc(size, size, compiled().store_draw.address, 0, density)
    return _lib.PySampler.from_pymc, _lib.PyMcModel(log_density, expand, *layout, start, None)


def _run(launch: Callable[..., Any], model: Any, settings: Any, chains: int, iterations: int) -> tuple[Any, Any]:
    """Each chain's table of positions and of statistics."""
    finished, threads = ["0"], min(chains, cores())
    progress = _lib.ProgressType.template_callback(250, "{{ total_finished_draws }}", threads, finished.append)
    sampler = launch(settings, threads, model, progress, *NO_CALLBACK, _lib.PyStorage.arrow())
    try:
        with ProgressBar(chains * iterations) as bar:
            while True:
                try:
                    sampler.wait(0.1)
                    return sampler.take_results().get_arrow_trace()
                except TimeoutError:
                    bar.show(int(finished[-1]))
    finally:
        if not sampler.is_empty(ignore_error=True):  # after Ctrl-C
            sampler.abort()


def _log_jacobian(table: Any) -> float:
    """Later releases state the energy in coordinates scaled by the mass matrix, and store those scales."""
    if "transformation_update_id" not in table.column_names:
        return 0.0
    return np.log(pyarrow.array(table.column("mass_matrix_inv")).drop_null()[-1].as_py()).sum()


def run_nuts(
    density: Density,
    start: Callable[[int], NDArray],
    options: Mapping[str, float | str],
    size: int,
    chains: int,
    draws: int,
    seed: int,
    near_boundary: Callable[[NDArray], bool] | None,
) -> tuple[NDArray, dict[str, NDArray]]:
    """The last `draws` positions of each chain (chains, draws, size), and their statistics.

    `start` takes a chain's seed, and `options` are nutpie's settings. `near_boundary` takes a divergent step's ends.
    """
    settings = _lib.PyNutsSettings.Diag(seed)
    stored = {"store_divergences": near_boundary is not None, "store_mass_matrix": not OLDEST}
    for name, value in {**options, **stored, "num_chains": chains}.items():
        setattr(settings, name, value)
    iterations = int(options["num_tune"]) + int(options["num_draws"])
    positions, tables = _run(*_launcher(density, size, start), settings, chains, iterations)

    def column(batches: Any, name: str) -> list[Any]:
        return [pyarrow.array(batch.column(name))[-draws:] for batch in batches]

    u = np.stack([chain.flatten().to_numpy().reshape(draws, size) for chain in column(positions, "u")])
    found = {
        name: np.stack([chain.to_numpy(False) for chain in column(tables, own)]) for own, name in STATISTICS.items()
    }
    found["energy"] -= [[_log_jacobian(table)] for table in tables]
    if near_boundary:
        found["at_boundary"] = np.zeros_like(found["diverging"])
        starts, ends = column(tables, "divergence_start"), column(tables, "divergence_end")
        for chain, draw in np.argwhere(found["diverging"]):
            source, end = starts[chain][draw].as_py(), ends[chain][draw].as_py()  # a step to no density has no end
            found["at_boundary"][chain, draw] = end is None or near_boundary(np.array([source, end]))
    return u, found
