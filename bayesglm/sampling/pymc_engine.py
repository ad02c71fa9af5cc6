"""PyMC's NUTS on the translated model, from the mode, with the curvature there as its mass matrix."""

import logging
import multiprocessing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods.hmc.quadpotential import QuadPotentialFull

from bayesglm.density.pymc_model import translate
from bayesglm.errors import BayesGLMError, silenced
from bayesglm.model.layout import layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem
from bayesglm.sampling import probes
from bayesglm.sampling.nuts import Chains, Scheme, near_boundary
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import cores

# PyMC's names, and those that ArviZ expects
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "model_logp": "lp",
    "step_size": "step_size",
    "tree_size": "n_steps",
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
}


class LocatingNUTS(pm.NUTS):
    """NUTS that says where each divergence began and ended. PyMC's stops after the first hundred."""

    def astep(self, q0: Any) -> Any:
        self._num_divs_sample = 0
        return super().astep(q0)


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    with silenced():  # threads take turns inside it, so they cannot restore each other's level
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)


class PyMCEngine:
    def __init__(self, data: Observations, problem: Problem, mode: Mode) -> None:
        root = mode.root(problem)
        if root is None:
            raise BayesGLMError("the model has too many coefficients for engine='pymc'; use the native engine")
        whitening = Whitening(mode.parameters, root)
        points = whitening.parameters(probes.rounding_probes(root.size))
        self.noise = probes.require_precision(np.array([mode.objective.gradient(x)[0] for x in points]), whitening)
        self.data, self.centre = data, problem.basis.parameters(mode.parameters)
        self.model, maps = translate(data, problem.prior, problem.basis.aliased, self.centre)
        self.names = [variable.name for variable in self.model.value_vars]
        to_pymc = np.vstack([maps[name].reshape(-1, len(self.centre)) for name in self.names])
        factor = problem.basis.root(root).dense()
        self.covariance, estimated = (to_pymc @ factor) @ (to_pymc @ factor).T, factor.any(1)
        self.from_pymc = np.zeros(to_pymc.shape)
        self.from_pymc[:, estimated] = np.linalg.inv(to_pymc[:, estimated]).T

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        return ordinary

    def run(self, scheme: Scheme, chains: int, draws: int, seed: int) -> Chains:
        # PyMC runs chains in processes, which a pool's worker may not start.
        processes = 1 if multiprocessing.current_process().daemon else min(chains, cores())
        with self.model, _quiet():
            potential = QuadPotentialFull(self.covariance)
            trace = pm.sample(
                draws,
                tune=2 * scheme.tune,
                chains=chains,
                cores=processes,
                random_seed=seed,
                step=LocatingNUTS(self.model.value_vars, potential=potential, target_accept=scheme.target_accept),
                progressbar=False,
                compute_convergence_checks=False,
                return_inferencedata=False,
            )
        if trace.nchains < chains or len(trace) < draws:  # PyMC answers Ctrl-C with what it has
            raise KeyboardInterrupt
        parameters = self._parameters({name: trace.get_values(name) for name in self.names}, chains * draws)
        found = {name: trace.get_sampler_stats(own) for own, name in STATISTICS.items()}
        if self.data.family.bounded:
            found["at_boundary"] = np.array([*map(self._at_boundary, np.ravel(trace.get_sampler_stats("warning")))])
        statistics = {name: np.reshape(values, (chains, draws)) for name, values in found.items()}
        return Chains(parameters.reshape(chains, draws, -1), statistics)

    def _parameters(self, values: Mapping[str, NDArray], count: int) -> NDArray:
        return np.hstack([np.reshape(values[name], (count, -1)) for name in self.names]) @ self.from_pymc

    def _at_boundary(self, divergence: Any) -> bool:
        if divergence is None:
            return False
        ends = filter(None, [divergence.divergence_point_source, divergence.divergence_point_dest])
        layout = layout_of(self.data.family, len(self.data.spec.predictors.names))
        return near_boundary(layout, self.data.rows, self.centre, np.vstack([self._parameters(end, 1) for end in ends]))
