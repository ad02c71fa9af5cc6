"""The coefficients, their learned scales and `aux` in PyMC."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pytensor.tensor import TensorVariable
from scipy.sparse.linalg import splu

from bayesglm.density.group_names import BASIS, SCALE_DIMS, SMOOTH_COEF
from bayesglm.density.pymc_variables import STANDARD, Dims, Scaled, Selection, Transform, Translation, stacked_arguments
from bayesglm.families.auxiliary import Auxiliary, Proportion
from bayesglm.priors.distributions import Flat, Prior
from bayesglm.priors.latent import Shrinkage
from bayesglm.priors.noncentred import combinations, scale_priors


@dataclass
class ParameterBuilder:
    translation: Translation
    kept: NDArray  # the columns that are not aliased
    units: NDArray | None  # in which PyMC samples each coefficient

    def __post_init__(self) -> None:
        self.layout, self.prior = self.translation.layout, self.translation.prior
        self.entries = {entry.parameter: entry for entry in self.prior.outer.entries}
        self.combinations = combinations(self.prior).tocsr()

    def _prior(self, j: int) -> Prior:
        return self.entries[j].prior if j in self.entries else Flat()

    def _stated(self, name: str, positions: NDArray, dims: Dims = None, transform: Transform = None) -> TensorVariable:
        """One variable for parameters whose priors are of one kind."""
        priors, selection = [self._prior(j) for j in positions.ravel()], Selection(positions)
        if self.units is not None and (positions < self.layout.coef.stop).all():
            transform, selection = Scaled(self.units[positions]), Selection(positions, 1 / self.units[positions])
        kind, arguments = type(priors[0]).__name__, stacked_arguments(priors, positions.shape)
        return self.translation.declare(name, kind, arguments, selection, transform, dims)

    def _dimension(self, name: str, positions: NDArray) -> str:
        return self.translation.dimension(f"{name}_term", [self.prior.names[j] for j in positions])

    def coefficients(self, is_basis: NDArray) -> TensorVariable:
        """Those of the kept columns, with any outcomes last. `is_basis` marks the smooths' among these columns."""
        positions, by_outcome = self.layout.positions("coef").T[self.kept], self.layout.family.predictors
        positions, dims = (positions, ("term", "outcome")) if by_outcome else (positions[:, 0], ("term",))
        if not positions.size:
            return pm.Deterministic("coef", pt.zeros(0), dims=dims)
        pieces = list(self._latent())
        outer = positions.ravel()[~np.isin(positions.ravel(), [j for own, _ in pieces for j in own])]
        kinds = np.array([type(self._prior(j)).__name__ for j in outer])
        centred = outer[np.diff(self.combinations.indptr)[outer] > 1]
        if len(set(kinds)) == 1 and not len(centred) and not pieces:
            return self._stated("coef", positions, dims)
        for kind in dict.fromkeys(kinds):
            name, own = "coef_centred" if len(centred) else "coef", outer[kinds == kind]
            name = self.translation.unused(name if len(set(kinds)) == 1 and len(centred) else f"{name}_{kind.lower()}")
            pieces.append((own, self._stated(name, own, self._dimension(name, own))))
        values = pt.zeros(self.prior.size)
        for own, piece in pieces:
            values = values[own].set(piece)
        if len(centred):
            picked = (np.arange(self.prior.size)[:, None] == centred).astype(float)
            values = values[centred].set(pt.dot(splu(self.combinations.T).solve(picked).T, values))
        coef = pm.Deterministic("coef", values[positions[~is_basis]], dims=dims)
        if not is_basis.any():
            return coef
        basis = pm.Deterministic(SMOOTH_COEF, values[positions[is_basis]], dims=BASIS)
        return pt.concatenate([coef, basis])[np.argsort(np.argsort(is_basis, stable=True))]

    def _latent(self) -> Iterator[tuple[NDArray, TensorVariable]]:
        """The positions and the values of the coefficients whose scale is learned, which are sd × unit × z."""
        if not self.prior.latent:
            return
        scales, sds = pt.concatenate(list(self._scales())), []
        for term in self.prior.latent:
            sd = scales[term.scale]
            if not isinstance(term, Shrinkage):
                sd = ((sd * scales[term.local_scales]) ** -2 + scales[term.slab_scale] ** -2) ** -0.5
            sds.append(sd * term.units)
        positions = np.concatenate([term.positions for term in self.prior.latent])
        name = self.translation.unused("coef_z")
        z = self.translation.declare(
            name, "Normal", STANDARD, Selection(positions), None, self._dimension(name, positions)
        )
        yield positions, pt.concatenate(sds) * z

    def _scales(self) -> Iterator[TensorVariable]:
        translation, priors, start = self.translation, scale_priors(self.prior.latent), 0
        for name, labels in self.prior.scales:
            own = slice(start, start := start + len(labels))
            power, dim = priors[own][0].power, SCALE_DIMS[name]
            logs = Selection(self.layout.positions("scales")[own], power)
            free = name if power == 1 else translation.unused(f"{name}_precision")
            values = translation.scales(free, dim, [each.prior for each in priors[own]], logs)
            yield translation.named(name, values if power == 1 else values ** (1 / power), dim)

    def auxiliary(self, coef: TensorVariable) -> TensorVariable | tuple[TensorVariable, ...] | None:
        """On the natural scale, as a family's `likelihood` takes it."""
        members = [self._member(member, place, coef) for member, place in self.layout.family.aux.each()]
        return tuple(members) if len(members) > 1 else next(iter(members), None)

    def _member(self, aux: Auxiliary, place: slice, coef: TensorVariable) -> TensorVariable:
        positions = self.layout.positions("aux")[place]
        entry = self.entries.get(positions[0])
        if place.start in self.prior.held:
            value = aux.natural(aux.values(np.array([self.prior.held[place.start]])))
            return pm.Deterministic(aux.name, pt.constant(value, dtype="float64"))
        if isinstance(aux, Proportion) and entry:
            name, logit = aux.name if (aux.low, aux.high) == (0, 1) else f"{aux.name}_share", Selection(positions[0])
            share = self.translation.declare(name, "Beta", entry.prior._pymc(), logit, transforms.logodds)
            return share if name == aux.name else pm.Deterministic(aux.name, aux.low + (aux.high - aux.low) * share)
        if aux.is_location and not (entry and entry.weak):
            return self._stated(aux.name, positions, aux.dims, transforms.ordered)
        values = [self._component(aux, k, j) for k, j in enumerate(positions)]
        if aux.is_location:
            values[0] = values[0] - (self.combinations[[positions[0]]].toarray()[0, self.kept] * coef).sum()
        return self.translation.named(aux.name, aux.symbolic(pt, values), aux.dims or None)

    def _component(self, aux: Auxiliary, k: int, j: NDArray) -> TensorVariable:
        """The value of component k of `aux`, which is parameter j."""
        entry, name, declare = self.entries.get(int(j)), aux.components[k], self.translation.declare
        if not aux.logged[k]:
            return self._stated(f"{name}_centred" if aux.is_location else name if aux.dims else f"logit_{name}", j)
        if entry and not entry.weak:
            return declare(name, type(entry.prior).__name__, entry.prior._pymc(), Selection(j), transforms.log)
        power = self.prior.draw_slope[j - self.layout.aux.start]
        if not power:
            return pt.exp(self._stated(f"log_{name}", j))
        # A density of exp(power · log value) is flat in value^power. Stated so, it leaves find_MAP's answer alone.
        flat_name = name if power == 1 else next(iter(aux.derived(np.ones(1))), f"{name}_power")
        variable = declare(flat_name, "HalfFlat", {}, Selection(j, power), transforms.log)
        return variable if power == 1 else variable ** (1 / power)
