"""Two ways to write the factors' Λ as a vector φ, each with the log density of the priors on it.

Both are cheap functions of a few numbers, so their derivatives are central differences.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesglm.marginal.pattern import ByFactor
from bayesglm.priors.distributions import Fixed, log_density
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.noncentred import correlation_factor, lkj_shapes

STEP = 1e-5
ROUNDED = 1e-4  # a prior sees √(sd² + ROUNDED²), so that an exponential one has no corner at zero


class Coordinates(ABC):
    """φ has an element for each entry of Λ's lower triangle within a correlated block. A held sd has none."""

    def __init__(self, priors: Sequence[GroupPrior]) -> None:
        self.priors = priors
        self.free, self.held = [], []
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
        return (
            np.array([(f, *cell) for f, free in enumerate(self.free) for cell in np.argwhere(free)], int)
            .reshape(-1, 3)
            .T
        )

    @abstractmethod
    def _root(self, f: int, cells: NDArray) -> tuple[NDArray, float]:
        """A factor's Λ and its log prior, from its elements of φ in their cells."""

    def _cells(self, f: int, phi: NDArray) -> NDArray:
        cells = np.zeros(self.free[f].shape)
        cells[self.free[f]] = phi[self.entries[0] == f]
        return cells

    def roots(self, phi: NDArray) -> tuple[ByFactor, float]:
        """Each Λ, and the log prior."""
        roots, priors = zip(*(self._root(f, self._cells(f, phi)) for f in range(len(self.priors))))
        return dict(enumerate(roots)), sum(priors)

    def derivatives(self, phi: NDArray) -> tuple[list[NDArray], NDArray]:
        """For each element of φ, the derivative of its factor's Λ, and that of the log prior."""
        on_roots, on_prior = [], []
        for f, row, column in self.entries.T:
            cells, move = self._cells(f, phi), np.zeros(self.free[f].shape)
            move[row, column] = STEP
            (up, high), (down, low) = self._root(f, cells + move), self._root(f, cells - move)
            on_roots.append((up - down) / (2 * STEP))
            on_prior.append((high - low) / (2 * STEP))
        return on_roots, np.array(on_prior)

    def _sd_prior(self, f: int, sds: NDArray, counted: NDArray) -> float:
        prior, total = self.priors[f], 0.0
        for i in np.flatnonzero(counted & ~prior.fixed):
            shape, sd = prior.sds[i]._shape(), prior.units[i] * sds[i]
            total += log_density(shape, sd)[0] + shape.power * np.log(sd)
        return total


class Natural(Coordinates):
    """Λ's own entries, with no Jacobian, so that an sd of zero and a correlation of one can be reached.

    The row of a held sd is that sd times a unit vector, which leans from its own axis by the elements of φ, as angles.
    """

    def _root(self, f: int, cells: NDArray) -> tuple[NDArray, float]:
        prior, root = self.priors[f], cells.copy()
        for i in np.flatnonzero(prior.fixed):
            angle = np.linalg.norm(cells[i])
            root[i] *= self.held[f][i] * np.sinc(angle / np.pi)
            root[i, i] = self.held[f][i] * np.cos(angle)
        if prior.is_flat:
            return root, 0.0
        sds, diagonal = np.hypot(np.linalg.norm(root, axis=1), ROUNDED), np.hypot(np.diag(root), ROUNDED)
        return root, self._sd_prior(f, sds, prior.stated) + 2 * (prior.corr.eta - 1) * np.log(diagonal / sds).sum()

    def of(self, roots: ByFactor) -> NDArray:
        """φ, from lower triangular Λ."""
        parts = []
        for f, root in roots.items():
            cells = root.copy()
            for i in np.flatnonzero(self.priors[f].fixed):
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

    def _root(self, f: int, cells: NDArray) -> tuple[NDArray, float]:
        fixed = self.priors[f].fixed
        sds = np.where(fixed, self.held[f], np.exp(np.diag(cells)))
        correlation, log_rest = correlation_factor(np.tril(cells, -1))
        density = self._sd_prior(f, sds, ~fixed) + np.trace(cells) + 2 * (self.powers[f] * log_rest).sum()
        return sds[:, None] * correlation, density
