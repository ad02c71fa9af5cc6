"""Symmetric matrices over the effects, which have a small dense block wherever two levels share a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.cholesky import Cholesky

Pair = tuple[int, int]  # of factors, the larger first
Blocks = dict[Pair, NDArray]  # (k of the first, k of the second, pairs of levels)
ByFactor = dict[int, NDArray]


def sum_by(index: NDArray, count: int, values: NDArray) -> NDArray:
    """Totals (..., count) of values (..., n)."""
    lines = values.reshape(-1, values.shape[-1])
    return np.array([np.bincount(index, line, count) for line in lines]).reshape(*values.shape[:-1], count)


def sandwiched(left: Mapping[int, NDArray], blocks: Blocks) -> Blocks:
    """L B Lᵀ, for the block-diagonal L that repeats each factor's matrix."""
    return {(f, g): left[g] @ np.tensordot(left[f], block, 1) for (f, g), block in blocks.items()}


def trace_slopes(G: Blocks, roots: ByFactor, K: Blocks) -> ByFactor:
    """The derivative of −½ tr(K Λᵀ G Λ) in each factor's Λ."""
    slopes = {f: np.zeros_like(roots[f]) for f, g in K if f == g}
    for f, g in K:
        products = np.tensordot(G[f, g], K[f, g], (2, 2))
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

    def join(self, effects: ByFactor) -> NDArray:
        return np.concatenate([effects[f].T.ravel() for f in self.shapes])

    @cached_property
    def stages(self) -> list[NDArray]:
        """The largest factor's effects, then those of each next one in which all before it are nested."""
        nested: list[int] = []
        for g in self.shapes:
            if all(self.meetings[f, g].shape[1] == self.shapes[f][1] for f in nested):
                nested.append(g)
        return [self.positions[f].T for f in nested]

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
        rows, columns = (np.concatenate([grid[axis].ravel() for grid in grids]) for axis in (0, 1))
        return rows, columns

    @cached_property
    def _sources(self) -> sparse.csr_array:
        """The whole matrix, holding each entry's position in `entries`."""
        rows, columns = (part.astype(np.int32) for part in self.entries)
        sizes = [self.shapes[f][0] * self.shapes[g][0] * own.shape[1] for (f, g), own in self.pairs.items()]
        mirrored = np.flatnonzero(np.repeat([f != g for f, g in self.pairs], sizes))
        where = np.r_[rows, columns[mirrored]], np.r_[columns, rows[mirrored]]
        return sparse.csr_array((np.r_[np.arange(len(rows)), mirrored], where), (self.size, self.size))

    def matrix(self, blocks: Blocks) -> sparse.csr_array:
        values, sources = np.concatenate([blocks[pair].ravel() for pair in self.pairs]), self._sources
        return sparse.csr_array((values[sources.data], sources.indices, sources.indptr), sources.shape)

    def blocks(self, values: NDArray) -> Blocks:
        """From a value for each of `entries`."""
        shapes = [(self.shapes[f][0], self.shapes[g][0], own.shape[1]) for (f, g), own in self.pairs.items()]
        parts = np.split(values, np.cumsum(np.prod(shapes, axis=1))[:-1])
        return {pair: part.reshape(shape) for pair, part, shape in zip(self.pairs, parts, shapes)}

    def precision(self, G: Blocks, roots: ByFactor) -> Blocks:
        """Λᵀ G Λ + I: that of v, from the data's G for b."""
        blocks = sandwiched({f: root.T for f, root in roots.items()}, G)
        return blocks | {(f, f): blocks[f, f] + np.eye(k)[..., None] for f, (k, _) in self.shapes.items()}

    def factor(self, G: Blocks, roots: ByFactor) -> Cholesky:
        return Cholesky(self.matrix(self.precision(G, roots)), *self.stages)

    def inverse(self, factor: Cholesky) -> Blocks:
        return self.blocks(factor.selected_inverse(*self.entries))
