"""Symmetric matrices over the effects, which have a small dense block wherever two levels share a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.frontal import Frontal, Fronts
from bayesglm.linalg.matrices import NOWHERE

Pair = tuple[int, int]  # of factors, the larger first
Blocks = dict[Pair, NDArray]  # (k of the first, k of the second, pairs of levels)
ByFactor = dict[int, NDArray]

# The crossed effects are a dense border if that takes so few products, or has so many cells for each entry, at most.
CHEAP_BORDER, FILLED_BORDER = 50_000_000, 8
NO_EFFECTS = Cholesky(np.zeros((0, 0)))


def sum_by(index: NDArray, count: int, values: NDArray) -> NDArray:
    """Totals (..., count) of values (..., n)."""
    if values.size == len(index):
        return np.bincount(index, values.ravel(), count).reshape(*values.shape[:-1], count)
    lines = values.reshape(-1, values.shape[-1])
    return np.array([np.bincount(index, line, count) for line in lines]).reshape(*values.shape[:-1], count)


def along_first(matrix: NDArray, values: NDArray) -> NDArray:
    """The matrix times values (k, ...)."""
    return (matrix @ values.reshape(len(values), -1)).reshape(values.shape)


def sandwiched(left: Mapping[int, NDArray], blocks: Blocks) -> Blocks:
    """L B Lᵀ, for the block-diagonal L that repeats each factor's matrix."""
    return {(f, g): left[g] @ along_first(left[f], block) for (f, g), block in blocks.items()}


def trace_slopes(G: Blocks, roots: ByFactor, K: Blocks) -> ByFactor:
    """The derivative of −½ tr(K Λᵀ G Λ) in each factor's Λ."""
    slopes = {f: np.zeros(roots[f].shape) for f, g in K if f == g}
    for (f, g), block in K.items():
        count = block.shape[2]
        products = (G[f, g].reshape(-1, count) @ block.reshape(-1, count).T).reshape(block.shape[:2] * 2)
        slopes[f] -= np.einsum("ajbl,jl->ab", products, roots[g])
        if f != g:
            slopes[g] -= np.einsum("jalb,jl->ab", products, roots[f])
    return slopes


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the blocks lie, for some of a model's factors. In a vector, the effects run level by level."""

    shapes: Mapping[int, tuple[int, int]]  # (k, levels)
    meetings: Mapping[Pair, NDArray]  # for two factors, the levels (2, pairs) that share a row, sorted

    def of(self, factors: Sequence[int]) -> "Pattern":
        return Pattern({f: self.shapes[f] for f in factors}, self.meetings)

    @cached_property
    def pairs(self) -> dict[Pair, NDArray]:
        """The levels (2, count) of each block, those of a factor with itself included."""
        return {
            (f, g): np.tile(np.arange(self.shapes[f][1]), (2, 1)) if f == g else self.meetings[f, g]
            for f, g in combinations_with_replacement(self.shapes, 2)
        }

    @cached_property
    def positions(self) -> ByFactor:
        """Where each factor's effects (k, levels) lie in a vector."""
        ends = np.cumsum([k * levels for k, levels in self.shapes.values()])
        return {
            f: np.arange(end - k * levels, end).reshape(levels, k).T
            for end, (f, (k, levels)) in zip(ends, self.shapes.items())
        }

    @cached_property
    def size(self) -> int:
        return sum(k * levels for k, levels in self.shapes.values())

    def split(self, vector: NDArray) -> ByFactor:
        return {f: vector[own] for f, own in self.positions.items()}

    def effects(self, roots: ByFactor, v: NDArray) -> ByFactor:
        """b = Λ v."""
        return {f: roots[f] @ own for f, own in self.split(v).items()}

    def join(self, effects: ByFactor) -> NDArray:
        return np.concatenate([np.zeros(0), *(effects[f].T.ravel() for f in self.shapes)])

    def stacked(self, columns: ByFactor, count: int) -> NDArray:
        """A matrix (effects, count), from each factor's (k, count, levels)."""
        parts = (columns[f].transpose(2, 0, 1).reshape(own.size, count) for f, own in self.positions.items())
        return np.concatenate([np.zeros((0, count)), *parts])

    def scaled(self, roots: ByFactor, values: NDArray, transposed: bool = False) -> NDArray:
        """Each level's rows of a vector or a matrix, multiplied by its factor's matrix."""
        scaled, end = np.empty(values.shape), 0
        for f, (k, levels) in self.shapes.items():
            rows, root = slice(end, end := end + k * levels), roots[f].T if transposed else roots[f]
            own = values[rows].reshape(levels, k, -1)
            np.copyto(scaled[rows].reshape(own.shape), root * own if k == 1 else root @ own)
        return scaled

    def times(self, blocks: Blocks, values: NDArray) -> NDArray:
        """The matrix times a vector or a matrix. That of one factor is block diagonal."""
        if len(self.shapes) > 1:
            return self.matrix(blocks) @ values
        return self.scaled({f: blocks[f, f].T for f in self.shapes}, values)

    @cached_property
    def _nested(self) -> list[int]:
        """The largest factor, then each next one in which all before it are nested."""
        nested: list[int] = []
        for g in self.shapes:
            if all(self.meetings[f, g].shape[1] == self.shapes[f][1] for f in nested):
                nested.append(g)
        return nested

    @cached_property
    def stages(self) -> list[NDArray]:
        return [self.positions[f].T for f in self._nested]

    @property
    def crossed(self) -> int:
        """How many effects are left to the dense part of a factorization."""
        return self.size - sum(stage.size for stage in self.stages)

    @cached_property
    def entries(self) -> tuple[NDArray, NDArray]:
        """The row and the column of each entry of the blocks, one block after another."""
        grids = [
            np.broadcast_arrays(self.positions[f][:, None, first], self.positions[g][None, :, second])
            for (f, g), (first, second) in self.pairs.items()
        ]
        rows, columns = (np.concatenate([NOWHERE, *(grid[axis].ravel() for grid in grids)]) for axis in (0, 1))
        return rows, columns

    @cached_property
    def _sources(self) -> sparse.csr_array:
        """The whole matrix, holding each entry's position in `entries`."""
        rows, columns = (part.astype(np.int32) for part in self.entries)
        sizes = [self.shapes[f][0] * self.shapes[g][0] * own.shape[1] for (f, g), own in self.pairs.items()]
        mirrored = np.flatnonzero(np.repeat([f != g for f, g in self.pairs], sizes))
        where = np.r_[rows, columns[mirrored]], np.r_[columns, rows[mirrored]]
        return sparse.csr_array((np.r_[np.arange(len(rows)), mirrored], where), (self.size, self.size))

    def _values(self, blocks: Blocks) -> NDArray:
        return np.concatenate([np.zeros(0), *(blocks[pair].ravel() for pair in self.pairs)])

    def matrix(self, blocks: Blocks) -> sparse.csr_array:
        values, sources = self._values(blocks), self._sources
        return sparse.csr_array((values[sources.data], sources.indices, sources.indptr), sources.shape)

    def blocks(self, values: NDArray) -> Blocks:
        """From a value for each of `entries`."""
        blocks, end = {}, 0
        for (f, g), own in self.pairs.items():
            shape = self.shapes[f][0], self.shapes[g][0], own.shape[1]
            blocks[f, g] = values[end : (end := end + math.prod(shape))].reshape(shape)
        return blocks

    def precision(self, G: Blocks, roots: ByFactor) -> Blocks:
        """Λᵀ G Λ + I: that of v, from the data's G for b."""
        blocks = sandwiched({f: root.T for f, root in roots.items()}, G)
        return blocks | {(f, f): blocks[f, f] + np.eye(k)[..., None] for f, (k, _) in self.shapes.items()}

    @cached_property
    def _fronts(self) -> Fronts | None:
        """None where the crossed effects are many and meet few levels each, which calls for sparse products."""
        cells = (self.size - self.crossed) * self.crossed
        if cells * self.crossed > CHEAP_BORDER and cells > FILLED_BORDER * len(self.entries[0]):
            return None
        return Fronts(self.size, self.stages, [self.meetings[pair][1] for pair in pairwise(self._nested)])

    @cached_property
    def _slots(self) -> tuple[NDArray, NDArray]:
        """Where the fronts hold each of `entries`, and its mirror image."""
        assert self._fronts is not None
        return self._fronts.slots(*self.entries), self._fronts.slots(*self.entries[::-1])

    def factor(self, G: Blocks, roots: ByFactor) -> Cholesky:
        if not self.size:
            return NO_EFFECTS
        if (fronts := self._fronts) is None:
            return Cholesky(self.matrix(self.precision(G, roots)), *self.stages)
        entries, (slots, mirrored) = np.zeros(fronts.length), self._slots
        entries[mirrored] = entries[slots] = self._values(sandwiched({f: roots[f].T for f in self.shapes}, G))
        entries[fronts.diagonal] += 1
        return Frontal(fronts, entries)

    def inverse(self, factor: Cholesky) -> Blocks:
        if not self.size:
            return {}
        if isinstance(factor, Frontal):
            return self.blocks(factor.inverse_entries()[self._slots[0]])
        return self.blocks(factor.selected_inverse(*self.entries))
