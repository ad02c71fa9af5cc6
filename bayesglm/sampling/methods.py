"""The ways from a problem to its posterior. PyMC is slow to import, so it is imported where it is needed."""

from typing import TYPE_CHECKING

import numpy as np

from bayesglm.errors import BayesGLMError
from bayesglm.limits import require_within
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem
from bayesglm.sampling import importance, nuts
from bayesglm.sampling.propriety import require_proper, warn_of_heavy_tails

if TYPE_CHECKING:
    import pymc

MOST_VALUES = 500_000_000  # parameters and about ten statistics, in all draws


def require_room(draws: int, size: int) -> None:
    require_within(draws * (size + 10), MOST_VALUES, "the number of values to draw", "ask for fewer draws")


def sample(
    data: Observations, problem: Problem, chains: int, draws: int, rng: np.random.Generator, engine: str
) -> nuts.Draws:
    require_proper(problem, data)
    warn_of_heavy_tails(problem)
    mode = find_mode(problem, sampling=True)
    if engine == "pymc":
        from bayesglm.sampling.pymc_model import pymc_engine

        return nuts.sample(pymc_engine(data, problem, mode), problem, chains, draws, rng)
    return nuts.sample(nuts.NativeEngine(problem, mode, chains), problem, chains, draws, rng)


def approximate(data: Observations, problem: Problem, draws: int, rng: np.random.Generator) -> nuts.Draws:
    require_proper(problem, data)
    return importance.approximate(problem, find_mode(problem, sampling=True), draws, rng)


def to_pymc(data: Observations, problem: Problem) -> "pymc.Model":
    from bayesglm.sampling.pymc_model import translate

    try:
        start = problem.basis.parameters(find_mode(problem, sampling=True).parameters)
    except BayesGLMError:
        start = None
    return translate(data, problem, start).model
