"""The normal equations of the effects and coefficients at the centre, and the order in which they are eliminated."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.marginal.passes import RowsAt
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.optimize.problem import Problem
from bayesglm.priors.latent import Shrinkage
from bayesglm.sampling.rescaling.cells import Cells
from bayesglm.sampling.rescaling.stages import Form, Unknowns

FEW_LEVELS = 30  # so few leave a variance loose enough to make a funnel with the intercept, unless they come after it


@dataclass(frozen=True, eq=False)
class System:
    """The variables are the common parameters, in `units`, and then the effects b."""

    cells: Cells

    @property
    def plain(self) -> Problem:
        return self.cells.problem.plain

    @cached_property
    def units(self) -> NDArray:
        """Those in which a coefficient with a learned scale has its cell as its sd."""
        units = np.ones(self.plain.layout.size)
        for term in self.plain.prior.latent:
            units[self.plain.internal(term.positions)] = term.typical * term.units
        return units

    @cached_property
    def unpenalized(self) -> NDArray:
        """The other coefficients, with any cutpoints."""
        is_left = self.plain.layout.located.copy()
        for term in self.plain.prior.latent:
            is_left[self.plain.internal(term.positions)] = False
        return np.flatnonzero(is_left)

    @property
    def followed(self) -> NDArray:
        """The `aux` that the means must follow. In a GLM it is orthogonal to them, unlike `zero` to a count's mean."""
        return np.flatnonzero(~(self.plain.layout.located | self.plain.held) & (not self.plain.family.plain))

    @cached_property
    def order(self) -> list[Unknowns]:
        factors, where = self._factors(), self.unpenalized[:, None]
        many = [factor for factor in factors if len(factor.positions) > FEW_LEVELS]
        few = [factor._replace(form=Form.CROSSED) for factor in factors[len(many) :]]
        flat = Unknowns(where, np.zeros(where.shape), np.zeros((len(where), 1, 1)), self.cells.constant, Form.WHITENED)
        return [own for own in (*many, flat, *few, *self._penalized()) if len(own.positions)]

    def _factors(self) -> list[Unknowns]:
        pattern, centre, factors = self.cells.problem.pattern, self.cells.centre, []
        for f, (_, levels) in pattern.shapes.items():
            inverse, pairs = np.linalg.inv(centre.roots[f]), combinations(range(f + 1), 2)
            is_nested = all(pattern.meetings[pair].shape[1] == pattern.shapes[pair[0]][1] for pair in pairs)
            positions, prior = len(self.units) + pattern.positions[f].T, np.tile(inverse.T @ inverse, (levels, 1, 1))
            form = Form.NESTED if is_nested else Form.CROSSED
            factors.append(Unknowns(positions, centre.effects[f].T, prior, self.cells.starts[f], form))
        return factors

    def _penalized(self) -> list[Unknowns]:
        """A rotation leaves one scale's prior alone. A horseshoe's large coefficients follow its small ones."""
        cells, centre, found = self.cells, self.cells.centre, []

        def add(positions: NDArray, variances: NDArray, cell: int, form: Form, stride: int) -> None:
            where = self.plain.internal(positions.ravel()).reshape(positions.shape)
            prior = np.eye(positions.shape[1]) / variances[..., None]
            found.append(Unknowns(where, (centre.common / self.units)[where], prior, cell, form, stride))

        for term in self.plain.prior.latent:
            if isinstance(term, Shrinkage):
                variances = np.full((len(term.positions), 1), np.exp(2 * centre.log_scale(term)))
                add(term.positions[:, None], variances, cells.scales[term.scale], Form.ROTATED, 0)
        for own, firsts in zip(centre.horseshoes, cells.derived[0]):
            for (members, form), first in zip(own.sets, firsts):
                add(own.term.positions[members], own.variances[members], first, form, int(members.shape[1] == 1))
        return found

    def precision(self, nearby: GroupedProblem, rates: NDArray) -> sparse.csr_array:
        """Minus the Hessian, without the priors whose scale is learned.

        `rates` are the slopes of log τ in `aux`. Through τ the sweep already follows that much of their cross terms.
        """
        layout, pattern, centre = self.plain.layout, nearby.pattern, self.cells.centre
        at = RowsAt.of(layout, centre.common)
        G = nearby.reduce(partial(at.expansion, list(pattern.pairs), centre.effects))[2]
        own, crosses = nearby.reduce(partial(at.cross, centre.effects))
        own = own + centre.marginal.prior_curvature(centre.common)
        columns = np.vstack([own * self.units[:, None], pattern.stacked(crosses, layout.size)]) * self.units
        for unknowns in self.order:
            columns[unknowns.positions, layout.aux] += unknowns.score[..., None] * rates
        own, cross = (sparse.csr_array(part) for part in np.split(columns, [layout.size]))
        return sparse.block_array([[own, cross.T], [cross, pattern.matrix(G)]], format="csr") if G else own
