"""A grouping factor's effects in PyMC: b = Λ z, with z standard normal.

`pm.LKJCorr` is a vector of correlations in PyMC 5, most of whose box has no density, and a Cholesky factor in PyMC 6.
Beta variables for the partial correlations give the same prior under both.
"""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pytensor.tensor import TensorVariable

from bayesglm.data.rows import Membership
from bayesglm.density.group_names import GroupNames
from bayesglm.density.pymc_variables import STANDARD, Scaled, Selection, Translation, coordinate
from bayesglm.formula.groups import Grouping
from bayesglm.model.layout import GroupShape
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.noncentred import lkj_shapes


@dataclass(frozen=True)
class GroupBuilder:
    translation: Translation
    grouping: Grouping
    shape: GroupShape
    prior: GroupPrior
    names: GroupNames

    @property
    def name(self) -> str:
        """The factor's, as a trace spells it."""
        return self.names.sd.removeprefix("sd_")

    @property
    def cells(self) -> NDArray:
        """Where the log sds and the partial correlations lie among the coordinates."""
        return self.translation.layout.positions(self.shape.root)

    def shift(self, membership: Membership, training: Membership, room: float | None) -> TensorVariable:
        """Declare the factor's variables, and return what they add to the η of the rows with this `membership`.

        A unit in z moves the `training` rows' η by `room` at most.
        """
        translation, prior, family = self.translation, self.prior, self.translation.layout.family
        sd, corr, coef, level, term, term_2 = self.names
        translation.model.add_coords({level: coordinate(self.grouping.levels), term: prior.terms})
        stated = translation.unused(f"{sd}_centred") if prior.is_centred else sd
        sds = translation.scales(stated, term, prior.sds, Selection(np.diag(self.cells)))
        root = sds[:, None] * self._correlation_factor()
        if prior.is_centred:
            root = pt.dot(prior.centring, root)
            sds = pt.sqrt((root**2).sum(1))
        translation.named(sd, sds, term)
        if prior.is_correlated:
            translation.model.add_coord(term_2, prior.terms)
            unit_rows = root / sds[:, None]
            pm.Deterministic(corr, pt.dot(unit_rows, unit_rows.T), dims=(term, term_2))
        z = self._standardized((level, term), training, room)
        effects = pm.Deterministic(coef, pt.dot(z, root.T) if prior.is_correlated else z * sds, dims=(level, term))
        if (unseen := membership.codes.max() + 1 - self.shape.levels) > 0:
            dims = translation.dimension(f"{level}_new", range(unseen)), term
            new = pm.Normal(translation.unused(f"z_{self.name}_new"), dims=dims)
            effects = pt.concatenate([effects, pt.dot(new, root.T)])
        if not family.predictors:
            return (effects[membership.codes] * membership.columns.T).sum(1)
        by_outcome = effects.reshape((-1, self.shape.columns, family.mean_width))
        return (by_outcome[membership.codes] * membership.columns.T[:, :, None]).sum(1)

    def _correlation_factor(self) -> TensorVariable:
        """The Cholesky factor of the correlations, in which a cell is its partial correlation times ∏ √(1 − r²) over
        the cells to its left."""
        translation, terms, shapes = self.translation, self.prior.terms, lkj_shapes(self.prior)
        identity, pairs = np.eye(len(terms)), np.nonzero(shapes)
        if not self.prior.is_correlated:
            return pt.constant(identity)
        dims = translation.dimension(f"pair_{self.name}", [f"{terms[j]}, {terms[i]}" for i, j in zip(*pairs)])
        name, arguments = translation.unused(f"lkj_{self.name}"), {"alpha": shapes[pairs], "beta": shapes[pairs]}
        share = translation.declare(name, "Beta", arguments, Selection(self.cells[pairs]), transforms.logodds, dims)
        log_rest = pt.zeros(shapes.shape)[pairs].set(pt.log(2) + (pt.log(share) + pt.log1p(-share)) / 2)
        return pt.constant(identity)[pairs].set(2 * share - 1) * pt.exp(pt.dot(log_rest, np.triu(1 - identity)))

    def _standardized(self, dims: tuple[str, str], membership: Membership, room: float | None) -> TensorVariable:
        translation, layout = self.translation, self.translation.layout
        positions, unit = layout.positions(self.shape.effects).reshape(self.shape.levels, -1), 1.0
        if room is not None:  # `pm.sample` starts each sd up to e times too high
            sds = np.e * np.exp(translation.start[np.diag(self.cells)])
            reach = np.sqrt(len(sds)) * (abs(membership.columns.T @ self.prior.centring) @ sds).max()
            unit = room / max(reach, room)
        transform = Scaled(np.full(positions.shape, unit)) if unit < 1 else None
        name, selection = translation.unused(f"z_{self.name}"), Selection(positions, 1 / unit)
        return translation.declare(name, "Normal", STANDARD, selection, transform, dims)
