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
from bayesglm.sampling.nuts import Chains, Scheme
from bayesglm.sampling.target import make_target
from bayesglm.sampling.whitening import whiten
from bayesglm.threads import cores

START_DROP = 10.0  # of the log density from the centre, for each parameter; a normal's is 0.5
START_ATTEMPTS, START_HALVINGS = 100, 40
DIAGONAL_TUNING = 3  # times the warm-up, where the sampler has to find the scales itself


class NativeEngine:
    def __init__(self, problem: Problem, mode: Mode, chains: int) -> None:
        with np.errstate(all="ignore"):
            self.problem, self.whitening = problem, whiten(problem, mode)
            self.size = self.whitening.root.size
            self.target = make_target(mode.objective, self.whitening, cores() // chains)
        values = self._values(probes.rounding_probes(self.size))
        self.top, self.noise = values[0], probes.require_precision(values, self.whitening)

    def _values(self, points: NDArray) -> NDArray:
        return np.array([self.target(u)[0] for u in points])

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        if self.problem.rows.n * (self.size + 10) < short_trees.WORTHWHILE_FROM or self.whitening.is_diagonal:
            return ordinary
        drop = self.top - self._values(np.vstack(probes.tail_probes(self.problem, self.whitening))).max()
        return short_trees.choose(self, short_trees.REQUIREMENTS, drop, rng) or ordinary

    def run(self, scheme: Scheme, chains: int, draws: int, seed: int) -> Chains:
        tune = scheme.tune * (DIAGONAL_TUNING if self.whitening.is_diagonal else 1)
        if scheme.depth:
            turn = short_trees.QuarterTurn(self.target, scheme.depth)
            density, settings, start = turn.density, turn.settings(tune + draws), partial(self._start, turn.start)
        else:
            density, start = self.target, partial(self._start, np.asarray)
            settings = {"num_tune": tune, "num_draws": draws, "target_accept": scheme.target_accept}
        start(seed)  # a refusal that is raised inside nutpie loses its type
        at_boundary = self._near_boundary if self.problem.family.bounded else None
        u, statistics = run_nuts(density, start, settings, self.size, chains, draws, seed, at_boundary)
        parameters = self._parameters(u.reshape(chains * draws, -1))
        return Chains(parameters.reshape(chains, draws, -1), statistics)

    def _parameters(self, u: NDArray) -> NDArray:
        return self.problem.basis.parameters(self.whitening.parameters(u))

    def _start(self, adjust: Callable[[NDArray], NDArray], seed: int) -> NDArray:
        """A draw from the Laplace approximation, pulled in until the density there is not far below the centre's."""
        rng = np.random.default_rng(seed)
        for _ in range(START_ATTEMPTS):
            u = adjust(rng.standard_normal(self.size))
            for _ in range(START_HALVINGS):
                value, gradient = self.target(u)
                # nutpie's first mass matrix is the size of the gradient, so no slope may be zero.
                if value >= self.top - START_DROP * self.size and abs(gradient).min() > TINY_SLOPE:
                    return u
                u = u / 2
        raise probes.beyond_precision()

    def _near_boundary(self, u: NDArray) -> bool:
        problem, whitening = self.problem, self.whitening
        return near_boundary(problem.layout, problem.rows, whitening.centre, whitening.parameters(u))
