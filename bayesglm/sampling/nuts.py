"""Sampling by NUTS: the cheapest run that passes its diagnostics, and a careful one if none does."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.likelihood import split
from bayesglm.errors import ConvergenceWarning, warn
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem
from bayesglm.sampling.diagnostics import Diagnostics, chain_statistics
from bayesglm.sampling.whitening import tail_probes, whiten
from bayesglm.threads import cores


class Effort(NamedTuple):
    tune: int
    target_accept: float
    thin: int
    depth: int = 0  # if given, trees stop at this depth and make a quarter turn; see `nutpie_bridge`


QUICK, CAREFUL, AFTER_DIVERGENCE = Effort(100, 0.8, 1), Effort(300, 0.95, 5), Effort(300, 0.99, 5)
# The worst of this many parameters fails the diagnostics by chance, which more draws cure sooner than smaller steps.
MANY, THINNED = 1500, Effort(100, 0.8, 2)

# Short trees suit a posterior that is nearly normal. A depth is used if a few trial draws accept often enough.
SHORT = Effort(15, 0.85, 1, depth=1), Effort(15, 0.9, 1, depth=2), Effort(15, 0.93, 1, depth=3)
SHORT_FROM = 15_000  # rows times (parameters + 10); smaller models spend their time outside the gradient
SHORT_DROP = 8.5  # the least fall of the log density at a tail probe, which a Poisson rate reaches with 15 events
SHORT_ESS_SHARE = 0.45
NEAR_BOUNDARY = 0.05  # of η at the mode

# (effort, chains, draws, seed) ↦ the parameters (chains, draws, size) and the sampler's statistics (chains, draws)
Engine = Callable[[Effort, int, int, int], tuple[NDArray, dict[str, NDArray]]]


class Draws(NamedTuple):
    parameters: NDArray  # (chains, draws, size); an aliased coefficient is zero
    statistics: dict[str, NDArray]
    diagnostics: Diagnostics


class NativeEngine:
    """nutpie on the whitened kernel."""

    def __init__(self, problem: Problem, mode: Mode, chains: int) -> None:
        from bayesglm.sampling.target import make_target

        with np.errstate(all="ignore"):
            self.problem, self.whitening = problem, whiten(problem, mode)
            self.target = make_target(mode.objective, self.whitening, cores() // chains)

    def __call__(self, effort: Effort, chains: int, draws: int, seed: int) -> tuple[NDArray, dict[str, NDArray]]:
        from bayesglm.sampling.nutpie_bridge import run_nuts

        u, statistics = run_nuts(
            self.target,
            len(self.whitening.centre),
            chains=chains,
            tune=effort.tune * (3 if self.whitening.is_diagonal else 1),
            draws=draws,
            depth=effort.depth,
            near_boundary=self._near_boundary if self.problem.family.bounded else None,
            seed=seed,
            cores=min(chains, cores()),
            target_accept=effort.target_accept,
        )
        parameters = self.problem.basis.parameters(self.whitening.parameters(u.reshape(chains * draws, -1)))
        return parameters.reshape(chains, draws, -1), statistics

    def _near_boundary(self, u: NDArray) -> bool:
        """Whether some η is almost zero, where the density is so steep that steps diverge as if they had crossed."""
        family, whitening = self.problem.family, self.whitening
        here, centre = (split(family, point)[0] for point in (whitening.parameters(u), whitening.centre))
        return self.problem.rows.reduce(lambda block: (block.eta(here) / block.eta(centre)).min(), min) < NEAR_BOUNDARY

    def short_effort(self, rng: np.random.Generator) -> Effort | None:
        """The shortest trees that this posterior allows, if any are shorter than the sampler's own."""
        size, root = len(self.whitening.centre), self.whitening.root
        if self.problem.rows.n * (size + 10) < SHORT_FROM or self.whitening.is_diagonal:
            return None
        top = self.target(np.zeros(size))[0]
        if any(top - self.target(u)[0] < SHORT_DROP for u in tail_probes(self.problem, root)):
            return None
        for effort in SHORT:
            _, statistics = self(effort, 2, 20, int(rng.integers(2**31)))
            if statistics["acceptance_rate"].mean() >= effort.target_accept and not statistics["diverging"].any():
                return effort
        return None


def sample(engine: Engine, problem: Problem, chains: int, draws: int, rng: np.random.Generator) -> Draws:
    if isinstance(engine, NativeEngine) and (effort := engine.short_effort(rng)):
        result = _run(engine, effort, problem, chains, draws, rng)
        if not result.diagnostics.problems and result.diagnostics.ess >= SHORT_ESS_SHARE * chains * draws:
            return result
    result = _run(engine, THINNED if len(problem.start) > MANY else QUICK, problem, chains, draws, rng)
    if result.diagnostics.problems:
        effort = AFTER_DIVERGENCE if result.diagnostics.divergences else CAREFUL
        result = _run(engine, effort, problem, chains, draws, rng)
        if result.diagnostics.divergences and effort is CAREFUL:
            result = _run(engine, AFTER_DIVERGENCE, problem, chains, draws, rng)
        result = result._replace(diagnostics=replace(result.diagnostics, rerun=True))
    if problems := result.diagnostics.problems:
        warn(
            f"the draws may not represent the posterior: even a careful rerun had {' and '.join(problems)}; "
            + ('use priors="weak"' if problem.prior.is_flat else "use tighter priors")
            + ", fewer coefficients, or more draws",
            ConvergenceWarning,
        )
    return result


def _run(engine: Engine, effort: Effort, problem: Problem, chains: int, draws: int, rng: np.random.Generator) -> Draws:
    parameters, statistics = engine(effort, chains, draws * effort.thin, int(rng.integers(2**31)))
    at_boundary = statistics.pop("outside")
    flags = {"diverging": statistics["diverging"] & ~at_boundary}
    if problem.family.bounded:
        flags["at_boundary"] = at_boundary
    statistics = {name: values[:, :: effort.thin] for name, values in statistics.items()}
    # Thinning must not hide a divergence.
    statistics |= {name: values.reshape(chains, draws, -1).any(2) for name, values in flags.items()}
    parameters = np.ascontiguousarray(parameters[:, :: effort.thin])
    bulk, tail, rhat = chain_statistics(parameters[..., (parameters[0, 0] != 0) | (parameters[-1, -1] != 0)])
    ess, divergences = float(np.minimum(bulk, tail).min()), int(statistics["diverging"].sum())
    diagnostics = Diagnostics("nuts", chains * draws, ess, float(rhat.max()), divergences, int(at_boundary.sum()))
    return Draws(parameters, statistics, diagnostics)
