"""PyMC's NUTS on the translated model, from the mode, with the curvature there as its mass matrix."""

import logging
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods.hmc.quadpotential import QuadPotentialFull

from bayesglm.density.pymc_model import translate
from bayesglm.errors import BayesGLMError, silenced
from bayesglm.marginal.problem import prepare_groups
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import ROOT_LIMIT, Problem
from bayesglm.sampling import probes
from bayesglm.sampling.grouped_engine import GroupedEngine
from bayesglm.sampling.margins import near_boundary
from bayesglm.sampling.nuts import Chains, Scheme
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import cores

STEP = 0.5  # standard deviations, over which the free variables' slopes in u are taken
NONCENTRED_ACCEPT = 0.95  # non-centred effects make a funnel with their sd, which longer steps diverge in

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


class _Approximation(NamedTuple):
    """Coordinates u in which the posterior is nearly a standard normal. They give only a start and a mass matrix."""

    parameters: Callable[[NDArray], NDArray]  # for each row of u
    size: int
    noise: float  # the rounding error of the log density


def _approximate(data: Observations, problem: Problem) -> _Approximation:
    too_large = BayesGLMError("the model has too many coefficients or effects for engine='pymc'; use the native engine")
    if data.spec.groups or problem.prior.latent:
        if Layout.of(data.family, data.spec).size ** 2 > ROOT_LIMIT:
            raise too_large
        if data.family.bounded:  # the data's own mode may lie on the boundary
            data = replace(data, rows=data.rows.transform(lambda own: replace(own, y=problem.family.interior(own.y))))
        native = GroupedEngine(prepare_groups(data, problem))
        return _Approximation(native.rescaling.parameters, native.size, native.noise)
    mode = find_mode(problem, sampling=True)
    if (root := mode.root(problem)) is None:
        raise too_large
    whitening = Whitening(mode.parameters, root)
    points = whitening.parameters(probes.rounding_probes(root.size))
    noise = probes.require_precision(np.array([mode.objective.gradient(x)[0] for x in points]), whitening)
    return _Approximation(lambda u: problem.basis.parameters(whitening.parameters(u)), root.size, noise)


class PyMCEngine:
    def __init__(self, data: Observations, problem: Problem) -> None:
        near = _approximate(data, problem)
        self.data, self.noise, self.centre = data, near.noise, near.parameters(np.zeros((1, near.size)))[0]
        self.translation = translate(data, problem.prior, problem.basis.aliased, self.centre)
        self.model, self.start = self.translation.model, self.translation.point(self.centre)
        self.names = [variable.name for variable in self.model.value_vars]
        points = map(self.translation.point, near.parameters(STEP * np.eye(near.size)))
        moves = np.array([np.hstack([(own[name] - self.start[name]).ravel() for name in self.names]) for own in points])
        self.covariance = moves.T @ moves / STEP**2

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        has_funnel = self.data.spec.groups or self.translation.prior.latent
        return ordinary._replace(target_accept=NONCENTRED_ACCEPT) if has_funnel else ordinary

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
                initvals=self.start,
                step=LocatingNUTS(self.model.value_vars, potential=potential, target_accept=scheme.target_accept),
                progressbar=False,
                compute_convergence_checks=False,
                return_inferencedata=False,
            )
        if trace.nchains < chains or len(trace) < draws:  # PyMC answers Ctrl-C with what it has
            raise KeyboardInterrupt
        parameters = self.translation.parameters({name: trace.get_values(name) for name in self.names}, chains * draws)
        found = {name: trace.get_sampler_stats(own) for own, name in STATISTICS.items()}
        if self.data.family.bounded:
            found["at_boundary"] = np.array([*map(self._at_boundary, np.ravel(trace.get_sampler_stats("warning")))])
        statistics = {name: np.reshape(values, (chains, draws)) for name, values in found.items()}
        return Chains(parameters.reshape(chains, draws, -1), statistics)

    def _at_boundary(self, divergence: Any) -> bool:
        if divergence is None:
            return False
        ends = filter(None, [divergence.divergence_point_source, divergence.divergence_point_dest])
        points = np.vstack([self.translation.parameters(end, 1) for end in ends])
        return near_boundary(self.translation.layout, self.data.rows, self.centre, points)
