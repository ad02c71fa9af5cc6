"""A block of rows with its place in the pattern of the effects, and the sums that run between the two."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.likelihood import curvature_times
from bayesglm.families import Family
from bayesglm.families.auxiliary import Positive
from bayesglm.families.base import Curvature
from bayesglm.families.parts import Distributional
from bayesglm.families.special import Real
from bayesglm.linalg.matrices import dense
from bayesglm.marginal.pattern import Blocks, ByFactor, Pair, sum_by

THIRD_STEP = 1e-4  # of η; the central difference is then off by about 1e-9, and rounding by 1e-12


class Slopes(NamedTuple):
    """Derivatives in the coefficients and `aux`, and in each factor's effects b."""

    common: NDArray
    effects: ByFactor


@dataclass(frozen=True, eq=False)
class GroupedBlock(Block):
    """Effects may have axes between their first and their last, as for quadrature nodes; η then has them too."""

    designs: Sequence[NDArray] = ()  # for each factor (width, k, rows)
    index: Mapping[Pair, NDArray] = field(default_factory=dict)  # each row's block
    counts_of: Mapping[Pair, int] = field(default_factory=dict)  # the number of blocks

    def spread(self, pair: Pair, values: NDArray) -> NDArray:
        """What values (k, ..., blocks) of the second factor's effects add to η (width, ..., rows)."""
        return np.einsum("akn,k...n->a...n", self.designs[pair[1]], values.take(self.index[pair], axis=-1))

    def shift(self, effects: ByFactor) -> Real:
        return sum(self.spread((f, f), own) for f, own in effects.items())

    def collect(self, pair: Pair, slopes: NDArray) -> NDArray:
        """The transpose of `spread`, for slopes in η that are already weighted."""
        per_row = np.einsum("akn,a...n->k...n", self.designs[pair[1]], slopes)
        return sum_by(self.index[pair], self.counts_of[pair], per_row)

    def slopes(self, family: Family, per_row: Sequence[Real], factors: Iterable[int], on_aux: Real = 0.0) -> Slopes:
        """From each row's derivatives in (η, aux)."""
        on_eta = self.weigh(self.stacked(per_row[: family.width]))
        effects = {f: self.collect((f, f), on_eta) for f in factors}
        return Slopes(likelihood.pull_back(family, self, per_row, on_aux), effects)

    def stacked(self, parts: Sequence[Real]) -> NDArray:
        if len(parts) == 1 and np.ndim(parts[0]) and np.shape(parts[0])[-1] == len(self):
            return np.asarray(parts[0])[None]
        return np.stack(np.broadcast_arrays(*parts, np.empty(len(self)))[:-1])

    def on_eta(self, curvature: Curvature, width: int) -> NDArray:
        """The weighted curvature in η (width, width, ..., rows)."""
        flat = self.stacked([part for a in range(width) for part in likelihood.symmetric_row(curvature, a)[:width]])
        return self.weigh(flat).reshape(width, width, *flat.shape[1:])

    def gram(self, pairs: Iterable[Pair], weights: NDArray) -> Blocks:
        """Zᵀ W Z."""
        blocks = {}
        for f, g in pairs:
            per_row = np.einsum("ain,ajn->ijn", self.designs[f], np.einsum("abn,bjn->ajn", weights, self.designs[g]))
            blocks[f, g] = sum_by(self.index[f, g], self.counts_of[f, g], per_row)
        return blocks

    def cross(self, f: int, with_coef: Sequence[NDArray], others: Sequence[NDArray]) -> NDArray:
        """Zᵀ W X for each predictor's W `with_coef` (width, rows), then Zᵀ w for the `others`: (k, columns, levels)."""
        codes, levels, n = self.index[f, f], self.counts_of[f, f], len(self)
        parts = []
        for weights, X in zip(with_coef, self.parts if self.spans else repeat(self.X)):
            lines = np.einsum("akn,an->kn", self.designs[f], weights)
            sums = (sparse.csc_array((line, codes, np.arange(n + 1)), (levels, n)) @ X for line in lines)
            parts.append(np.stack([dense(own).T for own in sums]))
        return np.concatenate([*parts, *(self.collect((f, f), weights)[:, None] for weights in others)], axis=1)

    def spanned(self, family: Family, coef: NDArray, effects: ByFactor) -> NDArray:
        """The covariance of each row's η (width, width, rows), from a root's columns: (p, r) and (k, r, levels)."""
        designs = likelihood.designs(family, self)
        own = np.split(coef, np.cumsum([X.shape[1] for X in designs[:-1]]))
        moves = [part.T @ X.T for X, part in zip(designs, own)]
        if effects:
            moves = list(np.add(moves, self.shift(effects)))
        return np.array([[np.einsum("rn,rn->n", a, b) for b in moves] for a in moves])

    def covariances(self, blocks: Blocks) -> NDArray:
        """Each row's z C zᵀ (width, width, rows): the covariance of its η, if C is that of the effects."""
        total: Real = 0.0
        for (f, g), block in blocks.items():
            own = np.einsum("ain,bin->abn", self.designs[f], self.spread((f, g), block.swapaxes(0, 1)))
            total = total + (own if f == g else own + own.swapaxes(0, 1))
        return total


def trace_derivatives(family: Family, y: NDArray, eta: NDArray, aux: NDArray, covariances: NDArray) -> list[Real]:
    """Each row's derivatives of −½ tr(covariances × its curvature in η), in (η, aux).

    Third derivatives are symmetric, so moving η alone gives those in `aux` too.
    """
    slopes: list[Real] = [np.zeros(eta.shape[1:])] * (family.width + family.aux.size)
    for b, unit in enumerate(_unit_steps(family, eta, aux)):
        if not covariances[b].any():  # this η has no effects
            continue
        step = unit if family.quadratic else THIRD_STEP * unit  # no step errs on a quadratic
        move = np.eye(family.width)[b].reshape(-1, *[1] * (eta.ndim - 1)) * step
        up, down = (curvature_times(family.expand(y, eta + s * move, aux).curvature, covariances[b]) for s in (1, -1))
        slopes = [total - (high - low) / (4 * step) for total, high, low in zip(slopes, up, down)]
    return slopes


def _unit_steps(family: Family, eta: NDArray, aux: NDArray) -> list[Real]:
    """For each η, the distance over which a row's curvature changes much. That of a location is its scale."""
    if isinstance(family, Distributional):
        return [*_unit_steps(family.base, *family.split(eta, aux)), *[1.0] * len(family.parts)]
    if family.quadratic:
        return list(aux[: family.width])
    sds = [aux[own.start] for member, own in family.aux.each() if isinstance(member, Positive) and member.power == -2]
    return sds if sds and family.link.name == "identity" and not family.bounded else [*map(family.unit_step, eta)]
