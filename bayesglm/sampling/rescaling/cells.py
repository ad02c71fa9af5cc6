"""The sweep's cells, which hold every learned scale, and their priors.

They are each factor's Λ; the layout's `scales`; the constant 1, which is the Λ of coefficients with no learned scale;
and the diagonal Λ that each horseshoe derives. A scale is in the unit of its term's `typical`, and a slab is inverted.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.priors.distributions import HalfCauchy, Prior, Shape
from bayesglm.priors.latent import Regularized, Shrinkage
from bayesglm.priors.noncentred import lkj_shapes
from bayesglm.sampling.kernel import sweep
from bayesglm.sampling.kernel.kernel import prior_table
from bayesglm.sampling.rescaling.centre import Centre


@dataclass(frozen=True, eq=False)
class Cells:
    problem: GroupedProblem
    centre: Centre

    @cached_property
    def sizes(self) -> list[int]:
        """The k of each factor, and then a 1 for each scale and for the constant."""
        return [*(k for k, _ in self.problem.pattern.shapes.values()), *[1] * (self.problem.layout.scales + 1)]

    @cached_property
    def starts(self) -> NDArray:
        return np.cumsum([0, *np.square(self.sizes)])

    @property
    def scales(self) -> NDArray:
        return self.starts[len(self.problem.order) : -2]

    @property
    def constant(self) -> int:
        return self.starts[-2]

    @cached_property
    def derived(self) -> tuple[list[list[int]], int]:
        """The first cell of each set of each horseshoe, and the end of all."""
        firsts, end = list[list[int]](), self.starts[-1]
        for own in self.centre.horseshoes:
            *starts, end = np.cumsum([end, *(members.size * members.shape[1] for members, _ in own.sets)])
            firsts.append(starts)
        return firsts, end

    @property
    def horseshoes(self) -> list[sweep.Horseshoe]:
        records = []
        for (term, _, sets), firsts in zip(self.centre.horseshoes, self.derived[0]):
            sds = np.zeros(len(term.positions), int)
            for (members, _), first in zip(sets, firsts):
                levels, k = members.shape
                sds[members] = first + np.arange(levels)[:, None] + (k + 1) * np.arange(k)
            given = self.scales[term.scale], self.scales[term.slab_scale], self.scales[term.local_scales]
            records.append(sweep.Horseshoe(len(sds), sds, *given))
        return records

    @cached_property
    def of_phi(self) -> NDArray:
        """The cell of each element of the centre's φ."""
        factors, rows, columns = self.centre.entries
        return np.r_[self.starts[factors] + rows * np.take(self.sizes, factors) + columns, self.scales]

    def variances(self) -> sweep.Variances:
        count = self.derived[1]
        values, powers, shapes = np.zeros(count), np.zeros(count), np.tile(np.array(Shape()), (count, 1))

        def state(cells: NDArray | int, sd: Prior | Shape, unit: float = 1.0) -> None:
            shape = sd if isinstance(sd, Shape) else sd._shape()
            shapes[cells] = shape._replace(centre=shape.centre / unit, scale=shape.scale / unit, rate=shape.rate * unit)
            powers[cells] = shape.power + 1  # with the logarithm's Jacobian

        for f, prior in enumerate(self.problem.priors):
            powers[self.starts[f] : self.starts[f + 1]] = lkj_shapes(prior).ravel()
            for i, (sd, unit) in enumerate(zip(prior.sds, prior.units)):
                cell = self.starts[f] + i * (self.sizes[f] + 1)
                if prior.fixed[i]:
                    values[cell] = np.log(self.centre.marginal.coordinates.held[f][i])
                else:
                    state(cell, sd, unit)
        for term in self.problem.plain.prior.latent:
            if isinstance(term, Shrinkage):
                state(self.scales[term.scale], term.sd, term.typical)
            else:
                state(self.scales[np.r_[term.scale, term.local_scales]], HalfCauchy(1.0))
                # If c² is inverse gamma, 1/c has a χ distribution.
                inverse = Shape(scale=1 / (term.slab * term.slab_df**0.5), normal=1, power=term.slab_df - 1)
                state(self.scales[term.slab_scale], inverse, 1 / term.typical)
        values[self.of_phi] = self.centre.phi
        table = prior_table(shapes.T, np.zeros(count))
        return sweep.Variances(
            len(self.sizes), np.array(self.sizes), table.rows, values, powers, table.loop, table.data
        )

    def roots(self, values: NDArray) -> ByFactor:
        """Each Λ, from the cells' values (points, cells)."""
        shapes = self.problem.pattern.shapes.items()
        return {f: values[:, self.starts[f] : self.starts[f + 1]].reshape(-1, k, k) for f, (k, _) in shapes}

    def log_scales(self, values: NDArray) -> NDArray:
        """The layout's `scales`."""
        scales = np.log(values[:, self.scales])
        for term in self.problem.plain.prior.latent:
            scales[:, term.scale] += np.log(term.typical)
            if isinstance(term, Regularized):
                scales[:, term.slab_scale] = np.log(term.typical) - scales[:, term.slab_scale]
        return scales
