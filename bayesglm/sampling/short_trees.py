"""NUTS with trees of a fixed small depth, which carry a nearly normal posterior a quarter of the way round its orbit.

That is as far as an independent draw. Leapfrog steps of length ε conserve a standard normal's energy exactly if the
gradient is multiplied by 1/(1 − ε²/4), and then each turns by 2 asin(ε/2). They stay reversible and keep volume
whatever the factor, and draws are still weighed by the true density, so the posterior is unchanged.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.sampling.kernel.kernel import Native
from bayesglm.sampling.nuts import Engine, Scheme
from bayesglm.sampling.target import Density

TUNE, TRIAL_CHAINS, TRIAL_DRAWS = 15, 2, 40


class Requirement(NamedTuple):
    """The longer the steps, the sooner a chain sticks in a tail that is heavier than a normal's."""

    acceptance: float  # of the trial draws
    drop: float  # of the log density, at every tail probe


# By depth. The logarithm of a Poisson rate reaches these drops with 70, 25 and 15 events.
REQUIREMENTS = {1: Requirement(0.82, 10.3), 2: Requirement(0.9, 9.2), 3: Requirement(0.93, 8.5)}
# Below this many rows times (parameters + 10), a draw costs mostly what lies outside its gradients, and the ESS that
# longer trees add is worth more than the gradients.
COSTLY_FROM, WHERE_CHEAP = 30_000, Requirement(0.92, 10.3)
# Among many effects NUTS's own trees are deep, and the energy's error is spread over them all, so less acceptance
# hides no one direction's. The tail of a log sd keeps its share of the draws even at a drop of 4.
AMONG_EFFECTS = {2: Requirement(0.8, 5.0), 3: Requirement(0.9, 5.0)}
MANY_EFFECTS = 200
# With fewer, NUTS's own trees are shallow enough that a poor fit at depth 3 saves nothing.
AMONG_FEW_EFFECTS = {1: Requirement(0.88, 10.3), 2: Requirement(0.9, 7.0), 3: Requirement(0.96, 7.0)}


def choose(
    engine: Engine, requirements: dict[int, Requirement], drop: float, rng: np.random.Generator
) -> Scheme | None:
    """The shortest trees that a posterior allows, given its least `drop` at a tail probe."""
    for depth, required in requirements.items():
        if drop >= required.drop:
            scheme = Scheme("short trees", TUNE, required.acceptance, depth=depth)
            trial = engine.run(scheme, TRIAL_CHAINS, TRIAL_DRAWS, int(rng.integers(2**31))).statistics
            if trial["acceptance_rate"].mean() >= required.acceptance and not trial["diverging"].any():
                return scheme
    return None


class QuarterTurn:
    def __init__(self, density: Density, depth: int) -> None:
        self.depth, self.step = depth, 2 * math.sin(math.pi / 2 ** (depth + 1))
        self.factor, self.true_density = 1 / (1 - self.step**2 / 4), density
        self.density: Density = (
            density.changed(gradient_scale=self.factor) if isinstance(density, Native) else self._scaled
        )

    def _scaled(self, u: NDArray) -> tuple[float, NDArray]:
        value, gradient = self.true_density(u)
        return value, self.factor * gradient

    def settings(self, iterations: int) -> dict[str, float | str]:
        """nutpie's, with nothing adapted. It does not take a warm-up of zero."""
        return {
            "maxdepth": self.depth,
            "num_tune": 1,
            "num_draws": iterations - 1,
            "step_size_adapt_method": str(self.step),
            "step_size_jitter": 0.0,
        }

    def start(self, u: NDArray) -> NDArray:
        """The point in the orthant of u where every slope is ±1.

        nutpie takes its mass matrix from the size of the first gradient, which then is the factor in every direction.
        """
        u = corner = np.sign(u)
        for _ in range(4):  # damped Newton steps, with the identity as the curvature
            value, gradient = self.true_density(u)
            u = u + 0.8 * np.clip(gradient + corner, -1, 1) if np.isfinite(value) else u / 2
        return u
