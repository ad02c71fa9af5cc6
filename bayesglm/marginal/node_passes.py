"""Passes over the rows at every quadrature node of the largest factor."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.density import likelihood
from bayesglm.density.likelihood import curvature_times
from bayesglm.marginal.passes import RowsAt
from bayesglm.marginal.pattern import Blocks, ByFactor, Pair, sum_by
from bayesglm.marginal.rows import GroupedBlock, Slopes, trace_derivatives

LARGEST = 0
CELLS = 100_000  # rows × nodes at a time


class NodePasses(NamedTuple):
    """The passes over the rows at every node. Arrays for the largest factor are (..., nodes, levels)."""

    at: RowsAt
    given: ByFactor
    effects: NDArray  # b of the largest factor (k, nodes, levels)

    def _runs(self, block: GroupedBlock) -> Iterator[tuple[slice, NDArray]]:
        base, step = self.at.eta(self.given, block)[:, None], max(CELLS // len(block), 1)
        for start in range(0, self.effects.shape[1], step):
            run = slice(start, start + step)
            yield run, base + block.spread((LARGEST, LARGEST), self.effects[:, run])

    def _by_level(self, block: GroupedBlock, values: NDArray) -> NDArray:
        return sum_by(block.index[LARGEST, LARGEST], self.effects.shape[2], values)

    @staticmethod
    def _weighted(block: GroupedBlock, weights: NDArray, values: NDArray) -> NDArray:
        """A node outside the link's domain has no weight, and its values, which are NaN, do not count."""
        own = np.take(weights, block.index[LARGEST, LARGEST], axis=-1)
        return own * values if weights.all() else np.where(own == 0, 0.0, own * values)

    def values(self, block: GroupedBlock) -> tuple[NDArray, ByFactor, float]:
        """Each level's log-likelihood, its slopes in the other factors' b (k, nodes, pairs), and the normalizer."""
        family, values, slopes = self.at.family, [], []
        for _, eta in self._runs(block):
            value, score = family.value_and_score(block.y, eta, self.at.aux)
            on_eta = block.weigh(block.stacked(score[: family.width]))
            values.append(self._by_level(block, block.weigh(value)))
            slopes.append({f: block.collect((LARGEST, f), on_eta) for f in self.given})
        joined = {f: np.concatenate([part[f] for part in slopes], axis=1) for f in self.given}
        return np.concatenate(values), joined, likelihood.normalizer(family, self.at.aux, block)[0].sum()

    def _curvatures(self, block: GroupedBlock) -> Iterator[tuple[slice, NDArray]]:
        for run, eta in self._runs(block):
            curvature = block.on_eta(self.at.family.expand(block.y, eta, self.at.aux).curvature, len(eta))
            yield run, np.broadcast_to(curvature.reshape(len(eta), len(eta), -1, len(block)), (len(eta), *eta.shape))

    def mean_gram(self, pairs: list[Pair], shares: NDArray, block: GroupedBlock) -> Blocks:
        """E[Zᵀ W Z] of the other factors."""
        parts = [self._weighted(block, shares[run], W).sum(2) for run, W in self._curvatures(block)]
        return block.gram(pairs, np.sum(parts, axis=0))

    def traces(self, C: Blocks, block: GroupedBlock) -> NDArray:
        """Each level's tr(C Zᵀ W Z)."""
        h = block.covariances(C)
        parts = [np.einsum("abn,abqn->qn", h, W) for _, W in self._curvatures(block)]
        return np.concatenate([self._by_level(block, part) for part in parts])

    def slopes(
        self, weights: NDArray, shares: NDArray, moves: ByFactor, C: Blocks, block: GroupedBlock
    ) -> tuple[Slopes, NDArray]:
        """The derivatives of Σ weights × log-likelihood + Σ shares × (moves · S − ½ tr(C Zᵀ W Z)) over the nodes.

        They are in the common parameters and the other factors' b, and in the largest's b at each node.
        """
        family, aux, totals, own = self.at.family, self.at.aux, [], []
        h = block.covariances(C) if C else None
        for run, eta in self._runs(block):
            _, score, curvature = family.expand(block.y, eta, aux)
            per_row = self._weighted(block, weights[run], block.stacked(score))
            if moves:
                move = sum(block.spread((LARGEST, f), values[:, run]) for f, values in moves.items())
                rest = -block.stacked(curvature_times(curvature, move))
                if h is not None:
                    rest = rest + block.stacked(trace_derivatives(family, block.y, eta, aux, h))
                per_row = per_row + self._weighted(block, shares[run], rest)
            totals.append(per_row.sum(1))
            own.append(block.collect((LARGEST, LARGEST), block.weigh(per_row[: family.width])))
        return block.slopes(family, list(np.sum(totals, axis=0)), self.given), np.concatenate(own, axis=1)
