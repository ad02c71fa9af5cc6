"""The factorization of a matrix of nested blocks with a dense border, without sparse arithmetic.

Variables are eliminated in stages, each an array (blocks, k). A block meets one block of each later stage, which are
its ancestors, and the border. Its *front* is its k rows of the matrix, over itself, its ancestors and the border, so
the fronts of a stage make one array (Duff and Reid's multifrontal method).
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.elimination import BlockRoots
from bayesglm.linalg.matrices import NOWHERE
from bayesglm.linalg.root import Root


class Fronts:
    """Where each entry lies in one array that holds all the fronts and then the border's own square.

    `parents` gives, for each stage but the last, each block's ancestor in the next.
    """

    def __init__(self, size: int, stages: Sequence[NDArray], parents: Sequence[NDArray]) -> None:
        self.size, self.stages, self.parents = size, stages, parents
        self.first = np.concatenate([NOWHERE, *(stage.ravel() for stage in stages)])
        self.border = np.delete(np.arange(size), self.first)
        self.ancestors = [stage[:, :0] for stage in stages]  # their variables (blocks, depth)
        for s in reversed(range(len(parents))):
            self.ancestors[s] = np.hstack([stages[s + 1], self.ancestors[s + 1]])[parents[s]]
        # Row i's entry in column j is at _row[i] + _column[j], if j's stage is not the earlier.
        self._stage, self._row, self._column = np.zeros((3, size), int)
        self._parts: list[tuple[slice, tuple[int, int, int]]] = []
        self.length, before, widest = 0, 0, sum(stage.shape[1] for stage in stages) + len(self.border)
        for s, stage in enumerate([*stages, self.border[None]]):
            k, width = stage.shape[1], widest - before
            self._stage[stage], self._column[stage] = s, before + np.arange(k)
            self._row[stage.ravel()] = self.length - before + width * np.arange(stage.size)
            self._parts.append((slice(self.length, self.length + stage.size * width), (len(stage), k, width)))
            self.length, before = self.length + stage.size * width, before + k
        self.diagonal = self._row + self._column

    def slots(self, rows: NDArray, columns: NDArray) -> NDArray:
        stored = self._stage[rows] <= self._stage[columns]
        return np.where(stored, self._row[rows] + self._column[columns], self._row[columns] + self._column[rows])

    def split(self, entries: NDArray) -> list[NDArray]:
        return [entries[part].reshape(shape) for part, shape in self._parts]


class _Stage(NamedTuple):
    """R Rᵀ is the inverse of each block, and its multipliers are that inverse times the rest of its front."""

    R: NDArray
    inverse: NDArray
    up: NDArray  # the multipliers (blocks, k, depth) of the ancestors
    across: NDArray  # those (blocks × k, border) of the border


class Frontal(Cholesky):
    """From the matrix's `entries`, as `fronts` lays them out."""

    def __init__(self, fronts: Fronts, entries: NDArray) -> None:
        self.fronts, self.size, self.diagonal = fronts, fronts.size, entries[fronts.diagonal]
        self.definite, self.log_determinant = True, 0.0
        self._stages: list[_Stage] = []
        *parts, (corner,) = fronts.split(entries)
        carried = None  # what earlier stages take from the rows of a block and its ancestors
        for s, front in enumerate(parts):
            (count, k, _), depth = front.shape, fronts.ancestors[s].shape[1]
            front = front if carried is None else front - carried[:, :k]
            R, log_determinant, definite = BlockRoots.of(front[..., :k])
            self.definite, self.log_determinant = self.definite and definite, self.log_determinant + log_determinant
            W = _times(R.mT, front[..., k:])
            M, side = _times(R, W), W[..., depth:].reshape(count * k, len(corner))
            self._stages.append(_Stage(R, _times(R, R.mT), M[..., :depth], M[..., depth:].reshape(side.shape)))
            corner = corner - side.T @ side
            if depth:
                taken = _times(W[..., :depth].mT, W) + (0.0 if carried is None else carried[:, k:, k:])
                carried = _totals(fronts.parents[s], len(parts[s + 1]), taken)
        self._finish(corner)

    def solve(self, b: NDArray) -> NDArray:
        fronts, x = self.fronts, b[:, None].copy() if b.ndim == 1 else b.copy()
        for stage, places, ancestors in zip(self._stages, fronts.stages, fronts.ancestors):
            own = x[places]
            if ancestors.size:
                x -= _totals(ancestors.ravel(), self.size, _times(stage.up.mT, own).reshape(ancestors.size, x.shape[1]))
            if fronts.border.size:
                x[fronts.border] -= stage.across.T @ own.reshape(places.size, x.shape[1])
            x[places] = _times(stage.inverse, own)
        x[fronts.border] = self._solve_dense(x[fronts.border])
        return self._substitute(x).reshape(b.shape)

    def _substitute(self, x: NDArray) -> NDArray:
        """Let each block follow the later variables, in place."""
        fronts = self.fronts
        for stage, places, ancestors in reversed(list(zip(self._stages, fronts.stages, fronts.ancestors))):
            if ancestors.size:
                x[places] -= _times(stage.up, x[ancestors])
            if fronts.border.size:
                x[places.ravel()] -= stage.across @ x[fronts.border]
        return x

    @cached_property
    def root(self) -> Root:
        fronts = self.fronts
        panel = np.zeros((self.size, len(fronts.border)))
        panel[fronts.border] = self.dense_root()
        if not self._stages:
            return Root.of(panel)
        column, cells, later = np.zeros(self.size, int), [], np.zeros(0)
        column[fronts.first] = np.arange(len(fronts.first))
        for s in reversed(range(len(self._stages))):
            (R, _, up, _), places = self._stages[s], fronts.stages[s]
            above = later[fronts.parents[s]] if up.size else up[:, :0]  # the ancestors' own root
            own, sources = np.dstack([R, -up @ above]), column[np.hstack([places, fronts.ancestors[s]])]
            later = np.hstack([own, np.dstack([0 * up.mT, above])])
            cells.append([part.ravel() for part in np.broadcast_arrays(own, places[..., None], sources[:, None])])
        values, rows, columns = map(np.concatenate, zip(*cells))
        return Root(
            self._substitute(panel), sparse.csr_array((values, (rows, columns)), (self.size, len(fronts.first)))
        )

    def inverse_entries(self) -> NDArray:
        """The inverse where the fronts have entries, by Takahashi's recursion from the border back."""
        fronts, entries = self.fronts, np.empty(self.fronts.length)
        *parts, (corner,) = fronts.split(entries)
        corner[...], later = self.inverse(), np.zeros(0)
        for s in reversed(range(len(parts))):
            (_, inverse, up, across), front = self._stages[s], parts[s]
            _, k, depth = up.shape
            own, with_ancestors, with_border = front[..., :k], front[..., k : k + depth], front[..., k + depth :]
            own[...], with_border[...] = inverse, -(across @ corner).reshape(with_border.shape)
            across, above = across.reshape(with_border.shape), front[:, :0, k:]
            if depth:
                above = later[fronts.parents[s]]  # the ancestors' rows of the inverse
                with_ancestors[...] = -across @ above[..., depth:].mT
                front[..., k:] -= _times(up, above)
                own -= _times(with_ancestors, up.mT)
            if corner.size:
                own -= with_border @ across.mT
            if s:
                later = np.hstack([front, np.dstack([with_ancestors.mT, above])])
        return entries

    def selected_inverse(self, rows: NDArray, columns: NDArray) -> NDArray:
        return self.inverse_entries()[self.fronts.slots(rows, columns)]


def _times(a: NDArray, b: NDArray) -> NDArray:
    """a @ b for stacks of matrices. Where there is nothing to sum, a plain product is several times as fast."""
    return a * b if a.shape[-1] == 1 else a @ b


def _totals(index: NDArray, count: int, values: NDArray) -> NDArray:
    """The sums (count, ...) of values (n, ...)."""
    width = math.prod(values.shape[1:])
    cells = index if width == 1 else (index[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, values.ravel(), count * width).reshape(count, *values.shape[1:])
