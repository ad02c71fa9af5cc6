"""nutpie's NUTS on the rescaled kernel of a model with group effects, smooths or shrinkage."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.marginal.problem import GroupedProblem
from bayesglm.sampling import short_trees
from bayesglm.sampling.margins import NEAR_BOUNDARY
from bayesglm.sampling.native_engine import NativeEngine
from bayesglm.sampling.nuts import AMONG_WALLS, Scheme
from bayesglm.sampling.rescaling import Rescaling


class GroupedEngine(NativeEngine):
    def __init__(self, problem: GroupedProblem) -> None:
        with np.errstate(all="ignore"):
            self.problem, self.rescaling = problem.plain, Rescaling(problem)
        self.whitening, self.target, self.size = self.rescaling.whitening, self.rescaling.target, self.rescaling.size
        self.noise = self.rescaling.require_precision()

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        ordinary = ordinary._replace(target_accept=AMONG_WALLS)
        if self.rescaling.centre.horseshoes:
            return ordinary
        with np.errstate(all="ignore"):
            drop = np.concatenate(self.rescaling.tail_drops()).min()
        are_many = self.size >= short_trees.MANY_EFFECTS
        requirements = short_trees.AMONG_EFFECTS if are_many else short_trees.AMONG_FEW_EFFECTS
        return short_trees.choose(self, requirements, drop, rng) or ordinary

    def _parameters(self, u: NDArray) -> NDArray:
        return self.rescaling.parameters(u)

    def _near_boundary(self, u: NDArray) -> bool:
        rescaling, margin = self.rescaling, self.problem.family.margin
        usual = margin(rescaling.eta(np.zeros(rescaling.inner.size))[:1])
        return any((margin(rescaling.eta(w)[:1]) / usual).min() < NEAR_BOUNDARY for w in rescaling.point(u).w)
