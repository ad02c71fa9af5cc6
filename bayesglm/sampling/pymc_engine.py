"""PyMC's NUTS on the translated model, from the mode, with the curvature there as its mass matrix."""

import logging
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods.hmc.quadpotential import QuadPotentialFull

from bayesglm.density.pymc_model import translate
from bayesglm.errors import BayesGLMError, silenced
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal import search
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.mode import Effects, effects_given, sampling_mode
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem, prepare_groups
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import Mode, find_mode
from bayesglm.optimize.problem import ROOT_LIMIT, Problem
from bayesglm.sampling import probes
from bayesglm.sampling.nuts import Chains, Scheme, near_boundary
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import cores

MARGINAL_STEP = 0.1  # standard errors; small enough for a slope, and large beside the error of the effects' mode
LEAST_CURVATURE = 0.1  # of the marginal, in its own scales, so that a flat direction gets a finite mass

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
    """A normal approximation to the posterior: the parameters at any point u, which is standard normal under it."""

    parameters: Callable[[NDArray], NDArray]
    size: int  # of u
    step: float  # in u, over which the free variables follow it linearly
    noise: float  # the rounding error of the log density


def _too_large() -> BayesGLMError:
    return BayesGLMError("the model has too many coefficients or effects for engine='pymc'; use the native engine")


def _at_mode(problem: Problem, mode: Mode) -> _Approximation:
    if (root := mode.root(problem)) is None:
        raise _too_large()
    whitening, free = Whitening(mode.parameters, root), root.variances > 0
    points = whitening.parameters(probes.rounding_probes(root.size))
    values = np.array([mode.objective.gradient(x)[0] for x in points])
    noise = probes.require_precision(values, Whitening(mode.parameters[free], root[free]))
    return _Approximation(lambda u: problem.basis.parameters(whitening.parameters(u)), root.size, 1.0, noise)


def _at_marginal_mode(problem: GroupedProblem) -> _Approximation:
    """u moves the marginal's parameters, then any coefficients that it integrates out, and then the effects."""
    if problem.layout.size**2 > ROOT_LIMIT:
        raise _too_large()
    marginal, summit, _ = sampling_mode(problem)
    integrator, coef = marginal.integrator, problem.plain.layout.coef
    assert isinstance(integrator, Linear | Laplace)
    values, vectors, scales = search.spectrum(marginal, summit)
    spread = scales[:, None] * vectors / np.sqrt(np.maximum(values, LEAST_CURVATURE))
    ends = len(spread) + np.array([0, coef.stop * isinstance(integrator, Linear)])

    @lru_cache(maxsize=1)
    def given(u: tuple[float, ...]) -> tuple[NDArray, ByFactor, Effects]:
        common, roots = marginal.arguments(summit.x + spread @ u)
        effects = effects_given(problem, integrator, common, roots)
        if isinstance(integrator, Linear) and integrator.solution:
            common[coef] = integrator.solution.coef
        return common, roots, effects

    def parameters(u: NDArray) -> NDArray:
        on_marginal, on_coef, on_effects = np.split(u, ends)
        (common, roots, effects), move = given(tuple(on_marginal)), problem.plain.layout.pack()
        if on_coef.any():
            move[coef] = Cholesky(effects.information[coef, coef]).root.apply(on_coef)
        v = problem.pattern.split(effects.v + effects.response @ move + effects.factor.root.apply(on_effects))
        return problem.parameters(common + move, roots, {f: roots[f] @ v[f] for f in roots})

    return _Approximation(parameters, ends[-1] + problem.pattern.size, MARGINAL_STEP, 0.0)


class PyMCEngine:
    """A model with group effects has no joint `mode`, and starts from that of its marginal."""

    def __init__(self, data: Observations, problem: Problem, mode: Mode | None = None) -> None:
        if problem.prior.groups:
            near = _at_marginal_mode(prepare_groups(data, problem))
        else:
            near = _at_mode(problem, mode or find_mode(problem, sampling=True))
        self.data, self.noise, self.centre = data, near.noise, near.parameters(np.zeros(near.size))
        self.translation = translate(data, problem.prior, problem.basis.aliased, self.centre)
        self.model, self.start = self.translation.model, self.translation.point(self.centre)
        self.names = [variable.name for variable in self.model.value_vars]
        points = (self.translation.point(near.parameters(u)) for u in near.step * np.eye(near.size))
        moves = np.array([np.hstack([(own[name] - self.start[name]).ravel() for name in self.names]) for own in points])
        self.covariance = moves.T @ moves / near.step**2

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
