"""The ways from a problem to its posterior. PyMC and numba are slow to import, so they are imported late."""

import numpy as np

from bayesglm.errors import BayesGLMError
from bayesglm.limits import require_within
from bayesglm.marginal.problem import prepare_groups
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem
from bayesglm.priors.latent import Regularized
from bayesglm.sampling import importance, nuts
from bayesglm.sampling.diagnostics import Draws
from bayesglm.sampling.propriety import require_proper, warn_of_heavy_tails

MOST_VALUES = 500_000_000  # parameters and about ten statistics, in all draws


def require_room(draws: int, size: int) -> None:
    require_within(draws * (size + 10), MOST_VALUES, "the number of values to draw", "ask for fewer draws")


def sample(
    data: Observations, problem: Problem, chains: int, draws: int, rng: np.random.Generator, engine: str
) -> Draws:
    layout = Layout.of(data.family, data.spec)
    require_proper(problem, data)
    warn_of_heavy_tails(problem)
    return nuts.sample(_engine(data, problem, chains, engine), problem, chains, draws, rng, layout)


def _engine(data: Observations, problem: Problem, chains: int, name: str) -> nuts.Engine:
    if name == "pymc":
        from bayesglm.sampling.pymc_engine import PyMCEngine

        return PyMCEngine(data, problem)
    from bayesglm.sampling.grouped_engine import GroupedEngine
    from bayesglm.sampling.native_engine import NativeEngine

    if data.spec.groups or problem.prior.latent:
        return GroupedEngine(prepare_groups(data, problem))
    return NativeEngine(problem, find_mode(problem, sampling=True), chains)


def approximate(data: Observations, problem: Problem, draws: int, rng: np.random.Generator) -> Draws:
    has_scales = bool(data.spec.groups or problem.prior.latent)
    if any(isinstance(term, Regularized) for term in problem.prior.latent):
        raise BayesGLMError("a horseshoe's posterior is far from normal, so it cannot be approximated; use sample()")
    if has_scales and data.table is None:
        raise BayesGLMError(
            "a posterior with group effects, smooths or Ridge() needs the rows in one process, "
            "and a Dask frame is never gathered; use fit(), or build the model on frame.compute()"
        )
    require_proper(problem, data)
    if has_scales:
        return importance.approximate_grouped(prepare_groups(data, problem), draws, rng)
    return importance.approximate(problem, find_mode(problem, sampling=True), draws, rng)
