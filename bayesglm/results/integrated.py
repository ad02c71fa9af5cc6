"""Each level's log-likelihood with its effects integrated out, at many values of the other parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block, Membership
from bayesglm.density.likelihood import curvature_times
from bayesglm.errors import BayesGLMError, show, warn
from bayesglm.families.base import Curvature
from bayesglm.formula.groups import UNSEEN
from bayesglm.marginal.nodes import Nodes
from bayesglm.results.cases import Coded, linear_predictor
from bayesglm.results.levels import loadings
from bayesglm.results.trained import Trained
from bayesglm.threads import in_parallel, quietly

COUNTS, MOST_NODES = (1, 3, 5, 9, 15, 25, 41, 65, 101), 2500  # along each axis, and in all
ACCURACY, DOUBTFUL = 1e-3, 0.02  # of a level's log-likelihood: what is sought, and what is worth a warning
PILOT_DRAWS = 16  # that choose the number of nodes
NEAR, ITERATIONS = 1e-4, 50  # Newton's decrement at which a mode is near enough to centre the nodes
CELLS = 100_000  # draws × rows × effects at a time


def level_log_likelihoods(model: Trained, points: NDArray) -> NDArray:
    """(points, levels), for a model with one factor, by adaptive Gauss-Hermite quadrature."""
    block, (shape,) = model.observations("loo()").rows.gather(), model.layout.groups
    k = shape.columns * model.family.mean_width
    indicator = sparse.csr_array((block.counts, (block.groups[0].codes, np.arange(len(block)))))
    step = max(CELLS // (len(block) * k), 1)

    def integrals(points: NDArray, count: int) -> NDArray:
        nodes, runs = Nodes.gauss_hermite(count, k), [points[i : i + step] for i in range(0, len(points), step)]
        return np.vstack(list(in_parallel(lambda run: Integrand(model, block, indicator, run).integral(nodes), runs)))

    if model.family.quadratic:  # the integrand is normal
        return integrals(points, 1)
    count, *more = (count for count in COUNTS if count**k <= MOST_NODES)
    if not more:
        raise BayesGLMError(f"a level of {show(shape.name)} has too many effects, {k}, to integrate out; use loo()")
    pilot = points[:: len(points) // PILOT_DRAWS + 1]
    values = integrals(pilot, count)
    for larger in more:
        previous, values = values, integrals(pilot, larger)
        if (error := quietly(np.max, abs(values - previous))) < ACCURACY:
            break
        count = larger
    if error > DOUBTFUL:
        warn(f"the effects of {show(shape.name)} are hard to integrate out: a level's elpd may be off by {error:.2g}")
    return integrals(points, count)


class Peak(NamedTuple):
    v: NDArray  # (points, levels, k)
    root: NDArray  # of the inverse curvature there (points, levels, k, k)


@dataclass(frozen=True, eq=False)
class Integrand:
    """A level's likelihood times the standard normal density of v, for the effects Λ v."""

    model: Trained
    block: Block
    indicator: sparse.csr_array  # how often each row counts in each level (levels, rows)
    points: NDArray

    @cached_property
    def _predictor(self) -> tuple[NDArray, NDArray]:
        return linear_predictor(self.model, self.points, Coded.of(self.block, groups=False))

    @cached_property
    def _loadings(self) -> NDArray:
        unseen = Membership(np.full(len(self.block), UNSEEN), self.block.groups[0].columns)
        return next(loadings(self.model.layout, self.points, [unseen]))[1]

    def _at(self, v: NDArray) -> tuple[NDArray, NDArray]:
        eta, aux = self._predictor
        return eta + np.einsum("akpn,pnk->apn", self._loadings, v[:, self.block.groups[0].codes]), aux

    def _by_level(self, values: NDArray) -> NDArray:
        """From (points, rows, ...) to (points, levels, ...)."""
        totals = self.indicator @ values.swapaxes(0, 1).reshape(len(self.block), -1)
        return totals.reshape(-1, len(values), *values.shape[2:]).swapaxes(0, 1)

    def _log(self, v: NDArray) -> NDArray:
        """Without the terms that η does not change."""
        values = self._by_level(self.block.sizes * self.model.family.value_and_score(self.block.y, *self._at(v))[0])
        return np.where(np.isnan(values), -np.inf, values) - (v * v).sum(-1) / 2

    def _derivatives(self, v: NDArray) -> tuple[NDArray, Curvature]:
        """Each row's score and curvature in η."""
        family, y, (eta, aux) = self.model.family, self.block.y, self._at(v)
        if not family.quadratic:
            _, score, curvature = family.expand(y, eta, aux)
            return np.array(score[: family.width]), curvature
        # The score is linear, so differences over one sd are exact, and they serve many values of `aux` at once.
        steps = np.eye(1 + family.width, family.width, -1)[..., None, None] * aux[: family.width]
        here, *moved = (np.array(family.value_and_score(y, eta + step, aux)[1][: family.width]) for step in steps)
        return here, [list((here - own) / sd) for own, sd in zip(moved, aux)]

    def _peak(self) -> Peak:
        """Newton's method from each draw's own effects. A step that does not rise is shortened for the next try."""
        layout, family, A = self.model.layout, self.model.family, self._loadings
        (shape,), width = layout.groups, family.width
        effects = layout.read(shape.effects, self.points).reshape(len(self.points), shape.levels, -1)
        v = effects @ np.linalg.pinv(layout.read(shape.root, self.points)).swapaxes(1, 2)
        height, length, weighted = self._log(v), np.ones(v.shape[:2]), A * self.block.sizes
        for _ in range(ITERATIONS):
            score, curvature = self._derivatives(v)
            gradient = self._by_level(np.einsum("akpn,apn->pnk", weighted, score)) - v
            pulled = curvature_times(curvature[:width], A)
            values, vectors = np.linalg.eigh(self._by_level(np.einsum("aipn,ajpn->pnij", weighted, np.array(pulled))))
            root = vectors / np.sqrt(1 + np.maximum(values, 0))[..., None, :]
            whitened = np.einsum("plij,pli->plj", root, gradient)
            if (length * (whitened**2).sum(-1) < NEAR).all():
                break
            trial = v + length[..., None] * np.einsum("plij,plj->pli", root, whitened)
            rises = (found := self._log(trial)) >= height
            v, height = np.where(rises[..., None], trial, v), np.maximum(found, height)
            length = np.where(rises, np.minimum(2 * length, 1), length / 4)
        return Peak(v, root)

    def integral(self, nodes: Nodes) -> NDArray:
        (v, root), block = self._peak(), self.block
        top = self._log(v)
        terms = (np.exp(self._log(v + root @ t) - top + weight) for t, weight in zip(nodes.points.T, nodes.log_weights))
        at_peak = (
            self._by_level(self.model.family.log_density(block.y, block.sizes, *self._at(v))) - (v * v).sum(-1) / 2
        )
        return at_peak + np.log(sum(terms)) + np.linalg.slogdet(root)[1]
