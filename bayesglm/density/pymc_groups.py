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
from bayesglm.density.pymc_variables import Scaled, Translation, coordinate, stacked_arguments
from bayesglm.formula.groups import Grouping
from bayesglm.model.layout import GroupShape
from bayesglm.priors.distributions import Fixed, Prior, StudentT
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.noncentred import lkj_shapes


def _kind(prior: Prior) -> str:
    """PyMC's distribution for a prior on an sd."""
    name = type(prior).__name__
    return f"Half{name}" if name == "Flat" or (isinstance(prior, StudentT) and prior.mu == 0) else name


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
        sds = self._sds(sd, term)
        root = sds[:, None] * self._correlation_factor()
        if prior.is_centred:
            root = pt.dot(prior.centring, root)
            sds = pt.sqrt((root**2).sum(1))
        if sd not in translation.model.named_vars:
            pm.Deterministic(sd, sds, dims=term)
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
        by_outcome = effects.reshape((-1, self.shape.columns, family.width))
        return (by_outcome[membership.codes] * membership.columns.T[:, :, None]).sum(1)

    def _sds(self, sd: str, term: str) -> TensorVariable:
        """The sds on which the prior is stated, with a free variable for each kind of prior."""
        translation, prior = self.translation, self.prior
        kinds = np.array([_kind(own) for own in prior.sds])
        sds = pt.constant(np.array([own.value if isinstance(own, Fixed) else 0.0 for own in prior.sds], float))
        for kind in dict.fromkeys(kinds[~prior.fixed].tolist()):
            chosen = np.flatnonzero(kinds == kind)
            name, dims = translation.unused(f"{sd}_centred") if prior.is_centred else sd, term
            if len(chosen) < len(kinds):
                name = translation.unused(f"{name}_{kind.lower()}")
                dims = translation.dimension(f"{name}_term", [prior.terms[i] for i in chosen])
            arguments = stacked_arguments([prior.sds[i] for i in chosen], chosen.shape)
            arguments = {key: value for key, value in arguments.items() if (kind, key) != ("HalfStudentT", "mu")}
            matrix = translation.selecting(np.diag(self.cells)[chosen])
            variable = translation.declare(name, kind, arguments, matrix, transforms.log, dims)
            sds = variable if dims == term else sds[chosen].set(variable)
        return sds

    def _correlation_factor(self) -> TensorVariable:
        """The Cholesky factor of the correlations, in which a cell is its partial correlation times ∏ √(1 − r²) over
        the cells to its left."""
        translation, terms, shapes = self.translation, self.prior.terms, lkj_shapes(self.prior)
        identity, pairs = np.eye(len(terms)), np.nonzero(shapes)
        if not self.prior.is_correlated:
            return pt.constant(identity)
        dims = translation.dimension(f"pair_{self.name}", [f"{terms[j]}, {terms[i]}" for i, j in zip(*pairs)])
        arguments, matrix = {"alpha": shapes[pairs], "beta": shapes[pairs]}, translation.selecting(self.cells[pairs])
        name = translation.unused(f"lkj_{self.name}")
        share = translation.declare(name, "Beta", arguments, matrix, transforms.logodds, dims)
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
        name, matrix = translation.unused(f"z_{self.name}"), translation.selecting(positions, 1 / unit)
        return translation.declare(name, "Normal", {"mu": 0.0, "sigma": 1.0}, matrix, transform, dims)
