"""nutpie's NUTS on the whitened kernel."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem
from bayesglm.sampling import probes, short_trees
from bayesglm.sampling.kernel.driver import TINY_SLOPE
from bayesglm.sampling.margins import near_boundary
from bayesglm.sampling.nutpie_bridge import run_nuts
from bayesglm.sampling.nuts import AMONG_WALLS, Chains, Scheme
from bayesglm.sampling.target import Density, make_target, values_at
from bayesglm.sampling.warping import Warp, fit_warp
from bayesglm.sampling.whitening import whiten
from bayesglm.threads import cores

START_DROP = 10.0  # of the log density from the centre, for each parameter; a normal's is 0.5
START_ATTEMPTS, START_HALVINGS = 100, 40
DIAGONAL_TUNING = 3  # times the warm-up, where the sampler has to find the scales itself


class NativeEngine:
    warp: Warp | None = None

    def __init__(self, problem: Problem, mode: Mode, chains: int) -> None:
        with np.errstate(all="ignore"):
            self.problem, self.whitening = problem, whiten(problem, mode)
            self.size = self.whitening.root.size
            self.target = make_target(mode.objective, self.whitening, cores() // chains)
        values = values_at(self.target, probes.rounding_probes(self.size))
        self.noise = probes.require_precision(values, self.whitening)

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        if self.whitening.is_diagonal:
            return ordinary
        with np.errstate(all="ignore"):
            tails = probes.Tails.of(self.problem, self.whitening, partial(values_at, self.target))
            self.warp = None if self.problem.family.bounded else fit_warp(self.target, tails)
            if tails.walls.any():
                ordinary = ordinary._replace(target_accept=AMONG_WALLS)
            if self.warp:  # further probes stand for the directions that it leaves as they were
                warped = partial(values_at, self.warp.before(self.target))
                tails = probes.Tails.of(self.problem, self.whitening, warped, more=len(self.warp.directions))
        requirements = short_trees.REQUIREMENTS
        if self.problem.rows.n * (self.size + 10) < short_trees.COSTLY_FROM:
            requirements = requirements | {1: short_trees.WHERE_CHEAP}
        return short_trees.choose(self, requirements, tails.drops.min(), rng) or ordinary

    def run(self, scheme: Scheme, chains: int, draws: int, seed: int) -> Chains:
        warp = self.warp if scheme.warped else None
        target = warp.before(self.target) if warp else self.target
        tune = scheme.tune * (DIAGONAL_TUNING if self.whitening.is_diagonal else 1)
        if scheme.depth:
            turn = short_trees.QuarterTurn(target, scheme.depth)
            density, start = turn.density, partial(self._start, target, turn.start)
            settings = turn.settings(tune + draws)
        else:
            density, start = target, partial(self._start, target, np.asarray)
            settings = {"num_tune": tune, "num_draws": draws, "target_accept": scheme.target_accept}
        start(seed)  # a refusal that is raised inside nutpie loses its type
        at_boundary = self._near_boundary if self.problem.family.bounded else None
        u, statistics = run_nuts(density, start, settings, self.size, chains, draws, seed, at_boundary)
        u = u.reshape(chains * draws, -1)
        parameters = self._parameters(warp(u) if warp else u)
        return Chains(parameters.reshape(chains, draws, -1), statistics)

    def _parameters(self, u: NDArray) -> NDArray:
        return self.problem.basis.parameters(self.whitening.parameters(u))

    def _start(self, target: Density, adjust: Callable[[NDArray], NDArray], seed: int) -> NDArray:
        """A draw from the Laplace approximation, pulled in until the density there is not far below the centre's."""
        rng, top = np.random.default_rng(seed), target(np.zeros(self.size))[0]
        for _ in range(START_ATTEMPTS):
            u = adjust(rng.standard_normal(self.size))
            for _ in range(START_HALVINGS):
                value, gradient = target(u)
                # nutpie's first mass matrix is the size of the gradient, so no slope may be zero.
                if value >= top - START_DROP * self.size and abs(gradient).min() > TINY_SLOPE:
                    return u
                u = u / 2
        raise probes.beyond_precision()

    def _near_boundary(self, u: NDArray) -> bool:
        problem, whitening = self.problem, self.whitening
        return near_boundary(problem.layout, problem.rows, whitening.centre, whitening.parameters(u))
