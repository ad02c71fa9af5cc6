"""Two ways to write the factors' Λ as a vector φ, each with the log density of the priors on it.

Both are cheap functions of a few numbers, so their derivatives are central differences.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.marginal.pattern import ByFactor
from bayesglm.priors.distributions import Fixed, Shape, log_density
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.noncentred import correlation_factor, lkj_shapes

STEP = 1e-5
ROUNDED = 1e-4  # a prior sees √(sd² + ROUNDED²), so that an exponential one has no corner at zero


class Expanded(NamedTuple):
    roots: ByFactor
    log_prior: float
    on_roots: ByFactor  # the derivatives (elements, k, k) of each Λ in its own elements of φ
    on_prior: NDArray

    def gradient(self, slopes: ByFactor) -> NDArray:
        """In φ, of the log prior plus a function with these slopes in each Λ."""
        return self.on_prior + np.concatenate(
            [(own * slopes.get(f, 0.0)).sum((1, 2)) for f, own in self.on_roots.items()]
        )


class Coordinates(ABC):
    """φ has an element for each entry of Λ's lower triangle within a correlated block. A held sd has none."""

    def __init__(self, priors: Sequence[GroupPrior]) -> None:
        self.priors = priors
        self.free, self.held = [], []
        self.fixed = [np.flatnonzero(prior.fixed).tolist() for prior in priors]
        for prior in priors:
            within = np.zeros((len(prior.terms),) * 2, bool)
            for block in prior.blocks:
                within[np.ix_(block, block)] = True
            self.free.append(np.tril(within) & ~np.diag(prior.fixed))
            self.held.append(
                np.array([sd.value if isinstance(sd, Fixed) else np.nan for sd in prior.sds]) / prior.units
            )

    @cached_property
    def entries(self) -> NDArray:
        """The factor, the row and the column (3, size) of each element."""
        cells = [(f, *cell) for f, free in enumerate(self.free) for cell in np.argwhere(free)]
        return np.array(cells, int).reshape(-1, 3).T

    @cached_property
    def _parts(self) -> list[slice]:
        """Each factor's elements."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *(free.sum() for free in self.free)]))]

    @cached_property
    def _shapes(self) -> list[Shape]:
        """Of the priors on each factor's sds. One that does not count is flat."""
        chosen = [zip(prior.sds, self._counted(prior) & ~prior.fixed) for prior in self.priors]
        return [Shape(*np.array([sd._shape() if counts else Shape() for sd, counts in own]).T) for own in chosen]

    @cached_property
    def _moves(self) -> list[NDArray]:
        """For each factor, no change in its elements, then a step up in each, then a step down in each."""
        steps = (STEP * np.eye(free.sum()) for free in self.free)
        return [np.vstack([np.zeros(len(own)), own, -own]) for own in steps]

    @abstractmethod
    def _counted(self, prior: GroupPrior) -> NDArray:
        """The sds whose priors apply."""

    @abstractmethod
    def _root(self, f: int, cells: NDArray) -> tuple[NDArray, NDArray]:
        """A factor's Λ and its log prior, from its elements of φ in their cells (points, k, k)."""

    def _at(self, f: int, points: NDArray) -> tuple[NDArray, NDArray]:
        cells = np.zeros((len(points), *self.free[f].shape))
        cells[:, self.free[f]] = points
        return self._root(f, cells)

    def roots(self, phi: NDArray) -> tuple[ByFactor, float]:
        """Each Λ, and the log prior."""
        found = [self._at(f, phi[None, part]) for f, part in enumerate(self._parts)]
        return {f: root[0] for f, (root, _) in enumerate(found)}, sum(prior[0] for _, prior in found)

    def expand(self, phi: NDArray) -> Expanded:
        roots, log_prior, on_roots, on_prior = {}, 0.0, {}, np.empty(len(phi))
        for f, (part, moves) in enumerate(zip(self._parts, self._moves)):
            (root, prior), down = self._at(f, phi[part] + moves), 1 + moves.shape[1]
            roots[f], log_prior = root[0], log_prior + prior[0]
            on_roots[f] = (root[1:down] - root[down:]) / (2 * STEP)
            on_prior[part] = (prior[1:down] - prior[down:]) / (2 * STEP)
        return Expanded(roots, log_prior, on_roots, on_prior)

    def _sd_prior(self, f: int, sds: NDArray) -> NDArray:
        shape, sds = self._shapes[f], self.priors[f].units * sds
        return (log_density(shape, sds)[0] + shape.power * np.log(sds)).sum(-1)


class Natural(Coordinates):
    """Λ's own entries, with no Jacobian, so that an sd of zero and a correlation of one can be reached.

    The row of a held sd is that sd times a unit vector, which leans from its own axis by the elements of φ, as angles.
    """

    @cached_property
    def _flat(self) -> list[bool]:
        return [prior.is_flat for prior in self.priors]

    def _counted(self, prior: GroupPrior) -> NDArray:
        return prior.stated

    def _root(self, f: int, cells: NDArray) -> tuple[NDArray, NDArray]:
        for i in self.fixed[f]:
            angle = np.linalg.norm(cells[:, i], axis=1)
            cells[:, i] *= self.held[f][i] * np.sinc(angle / np.pi)[:, None]
            cells[:, i, i] = self.held[f][i] * np.cos(angle)
        if self._flat[f]:
            return cells, np.zeros(len(cells))
        sds, diagonal = np.hypot(np.linalg.norm(cells, axis=2), ROUNDED), np.hypot(cells.diagonal(0, 1, 2), ROUNDED)
        return cells, self._sd_prior(f, sds) + 2 * (self.priors[f].corr.eta - 1) * np.log(diagonal / sds).sum(1)

    @cached_property
    def _rows(self) -> tuple[NDArray, NDArray]:
        """For each element, a number for its row of Λ, and that row's sd if it is held."""
        factors, rows, _ = self.entries
        place = np.cumsum([0, *map(len, self.held)])[factors] + rows
        return place, np.concatenate(self.held)[place]

    def sizes(self, phi: NDArray) -> NDArray:
        """For each element, the sd of its row of Λ."""
        place, held = self._rows
        return np.where(np.isnan(held), np.sqrt(np.bincount(place, phi**2))[place], held)

    def of(self, roots: ByFactor) -> NDArray:
        """φ, from lower triangular Λ."""
        parts = []
        for f, root in roots.items():
            cells = root.copy()
            for i in self.fixed[f]:
                angle = np.arctan2(np.linalg.norm(root[i, :i]), root[i, i])
                cells[i] /= self.held[f][i] * np.sinc(angle / np.pi)
            parts.append(cells[self.free[f]])
        return np.concatenate(parts)


class Logarithmic(Coordinates):
    """log sd on the diagonal, and below it the inverse tanh of the partial correlations, with their Jacobians.

    Every prior applies, so the mode lies inside. Under LKJ(η), a partial correlation z in column j of a block of k has
    the density (1 − z²)^(η − 1 + (k − 2 − j)/2) (Lewandowski, Kurowicka and Joe, 2009).
    """

    @cached_property
    def powers(self) -> list[NDArray]:
        """The power of each 1 − z² in the density of φ, which is one more than in that of z."""
        return [lkj_shapes(prior) for prior in self.priors]

    def _counted(self, prior: GroupPrior) -> NDArray:
        return np.ones(len(prior.terms), bool)

    def _root(self, f: int, cells: NDArray) -> tuple[NDArray, NDArray]:
        logs, eye = cells.diagonal(0, 1, 2), np.eye(cells.shape[1])
        sds = np.where(np.isnan(self.held[f]), np.exp(logs), self.held[f])
        density = self._sd_prior(f, sds) + logs.sum(1)
        if not self.priors[f].is_correlated:
            return sds[..., None] * eye, density
        correlation, log_rest = correlation_factor(cells * (1 - eye))
        return sds[..., None] * correlation, density + 2 * (self.powers[f] * log_rest).sum((1, 2))
