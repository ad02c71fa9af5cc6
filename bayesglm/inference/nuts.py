"""Sampling by NUTS: a quick run, diagnosed, and a careful one if that is poor."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.design.rows import cores
from bayesglm.errors import ConvergenceWarning, warn
from bayesglm.inference.diagnostics import Diagnostics, chain_statistics
from bayesglm.inference.mode import Mode
from bayesglm.inference.problem import Problem
from bayesglm.inference.whitening import whiten


class Effort(NamedTuple):
    tune: int
    target_accept: float
    thin: int


QUICK, CAREFUL = Effort(100, 0.8, 1), Effort(300, 0.95, 5)

# (effort, chains, draws, seed) ↦ the parameters (chains, draws, size) and the sampler's statistics (chains, draws)
Engine = Callable[[Effort, int, int, int], tuple[NDArray, dict[str, NDArray]]]


class Draws(NamedTuple):
    parameters: NDArray  # (chains, draws, size); an aliased coefficient is zero
    statistics: dict[str, NDArray]
    diagnostics: Diagnostics


def native_engine(problem: Problem, mode: Mode, chains: int) -> Engine:
    from bayesglm.inference.nutpie_bridge import run_nuts
    from bayesglm.inference.target import make_target

    with np.errstate(all="ignore"):
        whitening = whiten(problem, mode)
        target = make_target(mode.objective, whitening, cores() // chains)

    def engine(effort: Effort, chains: int, draws: int, seed: int) -> tuple[NDArray, dict[str, NDArray]]:
        tune = effort.tune * (3 if whitening.is_diagonal else 1)
        options = {"chains": chains, "tune": tune, "draws": draws, "seed": seed, "cores": min(chains, cores())}
        u, statistics = run_nuts(target, len(mode.parameters), target_accept=effort.target_accept, **options)
        return problem.basis.parameters(whitening.parameters(u)), statistics

    return engine


def sample(engine: Engine, problem: Problem, chains: int, draws: int, rng: np.random.Generator) -> Draws:
    result = _run(engine, QUICK, problem, chains, draws, rng)
    if result.diagnostics.problems:
        result = _run(engine, CAREFUL, problem, chains, draws, rng)
        result = result._replace(diagnostics=replace(result.diagnostics, rerun=True))
    if problems := result.diagnostics.problems:
        warn(
            f"the draws may not represent the posterior: even a careful rerun had {' and '.join(problems)}; "
            'ask for more draws, or use priors="weak" or tighter ones',
            ConvergenceWarning,
        )
    return result


def _run(engine: Engine, effort: Effort, problem: Problem, chains: int, draws: int, rng: np.random.Generator) -> Draws:
    parameters, statistics = engine(effort, chains, draws * effort.thin, int(rng.integers(2**31)))
    at_boundary = statistics.pop("outside") & problem.family.positive_eta
    flags = {"diverging": statistics["diverging"] & ~at_boundary}
    if problem.family.positive_eta:
        flags["at_boundary"] = at_boundary
    statistics = {name: values[:, :: effort.thin] for name, values in statistics.items()}
    # Thinning must not hide a divergence.
    statistics |= {name: values.reshape(chains, draws, -1).any(2) for name, values in flags.items()}
    parameters = np.ascontiguousarray(parameters[:, :: effort.thin])
    bulk, tail, rhat = chain_statistics(parameters[..., (parameters[0, 0] != 0) | (parameters[-1, -1] != 0)])
    ess, divergences = float(np.minimum(bulk, tail).min()), int(statistics["diverging"].sum())
    diagnostics = Diagnostics("nuts", chains * draws, ess, float(rhat.max()), divergences, int(at_boundary.sum()))
    return Draws(parameters, statistics, diagnostics)
