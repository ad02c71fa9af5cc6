"""The passes over the rows that Laplace's method needs, each for one block."""

from typing import NamedTuple

from numpy.typing import NDArray

from bayesglm.density import likelihood
from bayesglm.density.likelihood import curvature_times
from bayesglm.families import Family
from bayesglm.families.base import Curvature
from bayesglm.linalg.matrices import dense
from bayesglm.marginal.pattern import Blocks, ByFactor, Pair
from bayesglm.marginal.rows import GroupedBlock, Slopes, trace_derivatives
from bayesglm.model.layout import Layout


class RowsAt(NamedTuple):
    """At given coefficients and `aux`."""

    family: Family
    coef: NDArray
    aux: NDArray

    @classmethod
    def of(cls, layout: Layout, common: NDArray) -> "RowsAt":
        return cls(layout.family, *layout.split(common))

    def eta(self, effects: ByFactor, block: GroupedBlock) -> NDArray:
        return block.eta(self.coef) + block.shift(effects)

    def expansion(self, pairs: list[Pair], effects: ByFactor, block: GroupedBlock) -> tuple[float, ByFactor, Blocks]:
        family = self.family
        value, score, curvature = family.expand(block.y, self.eta(effects, block), self.aux)
        on_eta = block.weigh(block.stacked(score[: family.width]))
        slopes = {f: block.collect((f, g), on_eta) for f, g in pairs if f == g}
        total = block.total(value) + likelihood.normalizer(family, self.aux, block)[0].sum()
        return total, slopes, block.gram(pairs, block.on_eta(curvature, family.width))

    def joint_expansion(
        self, pairs: list[Pair], effects: ByFactor, expected: bool, block: GroupedBlock
    ) -> tuple[float, Slopes, Blocks, tuple[NDArray, ByFactor]]:
        """In the common parameters too, as `cross` has them; with the observed curvature or its expectation."""
        family, eta = self.family, self.eta(effects, block)
        value, score, curvature = family.expand(block.y, eta, self.aux)
        shared = likelihood.normalizer(family, self.aux, block)
        curvature = family.information(block.y, eta, self.aux) if expected else curvature
        G = block.gram(pairs, block.on_eta(curvature, family.width)) if pairs else {}
        slopes = block.slopes(family, score, effects, shared[1])
        return block.total(value) + shared[0].sum(), slopes, G, self._cross(effects, curvature, shared[2], block)

    def cross(self, effects: ByFactor, block: GroupedBlock) -> tuple[NDArray, ByFactor]:
        """Minus the Hessian in the common parameters, and between those and each factor's b (k, common, levels)."""
        curvature = self.family.expand(block.y, self.eta(effects, block), self.aux).curvature
        return self._cross(effects, curvature, likelihood.normalizer(self.family, self.aux, block)[2], block)

    def _cross(
        self, factors: ByFactor, curvature: Curvature, of_aux: NDArray, block: GroupedBlock
    ) -> tuple[NDArray, ByFactor]:
        width, own = self.family.width, dense(likelihood.assemble(self.family, block, curvature, -of_aux))
        lines = (likelihood.symmetric_row(curvature, c)[:width] for c in range(len(curvature)) if factors)
        columns = [block.weigh(block.stacked(line)) for line in lines]
        return own, {f: block.cross(f, columns[:width], columns[width:]) for f in factors}

    def joint_trace(
        self, effects: ByFactor, C: Blocks, root: NDArray, following: ByFactor, block: GroupedBlock
    ) -> Slopes:
        """With the coefficients' covariance too, as a `root` whose columns the effects follow."""
        covariances = block.spanned(self.family, root, following) + block.covariances(C)
        per_row = trace_derivatives(self.family, block.y, self.eta(effects, block), self.aux, covariances)
        return block.slopes(self.family, per_row, effects)

    def trace(self, effects: ByFactor, C: Blocks, block: GroupedBlock) -> Slopes:
        per_row = trace_derivatives(self.family, block.y, self.eta(effects, block), self.aux, block.covariances(C))
        return block.slopes(self.family, per_row, effects)

    def moved_scores(self, effects: ByFactor, moves: ByFactor, direct: bool, block: GroupedBlock) -> Slopes:
        """The change in the scores when the effects move, added to the scores themselves if `direct`."""
        _, score, curvature = self.family.expand(block.y, self.eta(effects, block), self.aux)
        per_row = [direct * own - fall for own, fall in zip(score, curvature_times(curvature, block.shift(moves)))]
        on_aux = direct * likelihood.normalizer(self.family, self.aux, block)[1]
        return block.slopes(self.family, per_row, effects, on_aux)
