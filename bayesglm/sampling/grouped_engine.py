"""nutpie's NUTS on the rescaled kernel of a model with group effects."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.marginal.problem import GroupedProblem
from bayesglm.sampling import probes
from bayesglm.sampling.native_engine import NativeEngine
from bayesglm.sampling.nuts import NEAR_BOUNDARY, Scheme
from bayesglm.sampling.rescaling import Rescaling


class GroupedEngine(NativeEngine):
    def __init__(self, problem: GroupedProblem) -> None:
        with np.errstate(all="ignore"):
            self.problem, self.rescaling = problem.plain, Rescaling(problem)
        self.whitening, self.target, self.size = self.rescaling.whitening, self.rescaling.target, self.rescaling.size
        values = self._values(probes.rounding_probes(self.size))
        self.top, self.noise = values[0], probes.require_precision(values, self.whitening)

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        return ordinary

    def _parameters(self, u: NDArray) -> NDArray:
        return self.rescaling.parameters(u)

    def _near_boundary(self, u: NDArray) -> bool:
        rescaling, margin = self.rescaling, self.problem.family.margin
        usual = margin(rescaling.eta(np.zeros(rescaling.inner.size)))
        return any((margin(rescaling.eta(w)) / usual).min() < NEAR_BOUNDARY for w in rescaling.point(u).w)
