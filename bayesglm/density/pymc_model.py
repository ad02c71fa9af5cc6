"""The model in PyMC's own distributions. This defines what the fast path must compute."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pytensor import sparse
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_matrix

from bayesglm.data.rows import Block
from bayesglm.density.group_names import group_names
from bayesglm.density.pymc_groups import GroupBuilder
from bayesglm.density.pymc_rows import ModelRows
from bayesglm.density.pymc_variables import Dims, Scaled, Transform, Translation, coordinate, stacked_arguments
from bayesglm.families import Family
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.linalg.matrices import dense, is_sparse
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.priors.distributions import Conjugate, Fixed, Flat, Prior
from bayesglm.priors.joint import JointPrior

SAFE_JITTER = 20.0  # how far PyMC's random start may move η before its densities underflow
RESERVED_ENDINGS = ("__", ":")  # PyMC takes such a name for a transformed value's, or for a nested model's
START_SD = 0.5  # units of η


def translate(
    data: Observations,
    prior: JointPrior,
    aliased: NDArray,
    start: NDArray,
    rows: ModelRows | None = None,
    extend: Callable[[TensorVariable], TensorVariable] | None = None,
) -> Translation:
    """The `aliased` columns are left out, and the coefficients and `aux` in `start` become the initial point.

    The training data decides the free variables, whatever `rows` the likelihood has.
    """
    family, names = data.family, data.spec.predictors.names
    layout, kept = Layout.of(family, data.spec), np.delete(np.arange(len(names)), aliased)
    block = data.rows.gather()
    rows = rows or ModelRows.of(family, block, data.local_table("to_pymc()").index, np.arange(len(block)))
    coords = {
        "row": coordinate(rows.labels),
        "term": [names[j] for j in kept],
        **family.aux.coords,
    }
    if family.predictors:
        coords["outcome"] = coordinate(family.predictors)
    factors = [f"{name}_factor" if name.endswith(RESERVED_ENDINGS) else name for name, *_ in layout.groups]
    traced, room = group_names(factors), _room(layout, block, start)
    reserved = {name for own in traced for name in own}
    with pm.Model(coords=coords) as model:
        translation = Translation(model, layout, prior, kept, _initial_coordinates(layout, prior, start), reserved)
        builder = _Builder(translation, _sampling_units(family, block, room))
        coef = builder.coefficients(kept)
        aux = builder.auxiliary(coef, kept)
        eta = _linear_predictor(rows, kept, coef)
        for i, factor in enumerate(zip(data.spec.groups, layout.groups, prior.groups, traced)):
            eta = eta + GroupBuilder(translation, *factor).shift(rows.groups[i], block.groups[i], room)
        if prior.conjugate:
            training = rows._replace(X=block.X, offset=block.offset)
            _imagine(prior.conjugate, family, _linear_predictor(training, kept, coef), block.counts)
        if extend:
            eta = extend(pt.specify_shape(eta, (len(rows.positions), family.width)[: eta.ndim]))
        _observe(data.spec.plan.response_name, rows, eta, aux)
    return translation


def _initial_coordinates(layout: Layout, prior: JointPrior, start: NDArray) -> NDArray:
    """The effects and their correlations start at zero."""
    coordinates = layout.pack()
    coordinates[layout.common] = start[layout.common]
    for group, own in zip(layout.groups, prior.groups):
        sds = [sd.value if isinstance(sd, Fixed) else START_SD * unit for sd, unit in zip(own.sds, own.units)]
        coordinates[np.diag(layout.positions(group.root))] = np.log(sds)
    return coordinates


def _room(layout: Layout, block: Block, start: NDArray) -> float | None:
    """How far the coefficients, and each factor's effects, may move η from the start under a link with a boundary."""
    if not layout.family.bounded:
        return None
    return layout.family.margin(block.eta(layout.read("coef", start))).min() / (2 + len(layout.groups))


def _sampling_units(family: Family, block: Block, room: float | None) -> NDArray | None:
    """A unit for each coefficient, where its own is too coarse for `pm.sample`.

    That adds up to ±1 to each, which with an inverse link or a predictor in thousands starts at a density of zero.
    """
    largest = dense(abs(block.X).max(0)).ravel()
    never_underflows = family.quadratic or (family.canonical and family.link.name == "logit")
    if room is None and (never_underflows or largest.sum() < SAFE_JITTER):
        return None
    return np.tile((room or 1.0) / len(largest) / np.where(largest > 0, largest, 1.0), family.width)


def _linear_predictor(rows: ModelRows, kept: NDArray, coef: TensorVariable) -> TensorVariable:
    X, family = rows.X[:, kept], rows.family
    if is_sparse(X):
        eta = sparse.structured_dot(sparse.as_sparse_variable(csr_matrix(X)), coef.reshape((len(kept), family.width)))
        eta = eta if family.predictors else eta[:, 0]
    else:
        eta = pt.dot(pt.constant(X, name="X"), coef) if len(kept) else pt.zeros(len(X))
    return eta if rows.offset is None else eta + rows.offset


def _imagine(prior: Conjugate, family: Family, eta: TensorVariable, counts: NDArray) -> None:
    mean = np.atleast_1d(prior.mean)[: family.width]
    linear = pt.dot(eta, mean) if family.predictors else eta * mean[0]
    imagined = linear - family.symbolic_log_partition(pm.math, eta)
    pm.Potential("conjugate_prior", prior.weight * pt.dot(imagined, counts / counts.sum()))


def _observe(response: str, rows: ModelRows, eta: TensorVariable, aux: TensorVariable | None) -> None:
    family, model, dims = rows.family, pm.modelcontext(None), ["row"]
    if family.response == "columns":
        model.add_coord("response", coordinate(family.outcomes))
        dims.append("response")
    # A slash would nest the trace's groups, and PyMC reserves double colons.
    name = response.replace("/", "_over_").replace("::", "_")
    taken = name in model.named_vars or name in model.coords or name in ("chain", "draw")
    taken = taken or name.endswith(RESERVED_ENDINGS)
    if rows.observed is None:  # PyMC predicts only what is observed; these have no density, so cannot pass for data
        observed = pt.constant(np.full([len(model.coords[dim]) for dim in dims], -1 if family.discrete else np.nan))
    else:
        observed = rows.observed.astype(np.int64) if family.discrete else rows.observed
    family.likelihood(pm, f"{name}_observed" if taken else name, eta, aux, rows.size, observed=observed, dims=dims)


@dataclass
class _Builder:
    """Declares the coefficients and `aux`."""

    translation: Translation
    units: NDArray | None

    def __post_init__(self) -> None:
        self.layout, self.prior = self.translation.layout, self.translation.prior
        self.entries = {entry.parameter: entry for entry in self.prior.entries}

    def _prior(self, j: int) -> Prior:
        return self.entries[j].prior if j in self.entries else Flat()

    def _row(self, j: int) -> NDArray:
        """The combination of the parameters on which parameter j's prior is stated."""
        row, entry = np.zeros(self.prior.size), self.entries.get(j)
        linear = entry.linear if entry and (entry.weak or self.prior.is_coefficient(entry)) else {j: 1.0}
        row[list(linear)] = list(linear.values())
        return row

    def _prior_variable(
        self, name: str, indices: NDArray, dims: Dims = None, transform: Transform = None
    ) -> TensorVariable:
        """One variable for parameters whose priors are of one kind."""
        priors = [self._prior(j) for j in indices.ravel()]
        matrix = np.array([self._row(j) for j in indices.ravel()])
        if self.units is not None and (indices < self.layout.coef.stop).all():
            transform, matrix = Scaled(self.units[indices]), matrix / self.units[indices.ravel(), None]
        kind, arguments = type(priors[0]).__name__, stacked_arguments(priors, indices.shape)
        return self.translation.declare(name, kind, arguments, matrix, transform, dims)

    def coefficients(self, kept: NDArray) -> TensorVariable:
        indices, by_outcome = self.layout.positions("coef").T[kept], self.layout.family.predictors
        indices, dims = (indices, ("term", "outcome")) if by_outcome else (indices[:, 0], ("term",))
        flat = indices.ravel()
        kinds = np.array([type(self._prior(j)).__name__ for j in flat])
        centred = any(len(self.entries[j].linear) > 1 for j in flat if j in self.entries)
        if not len(flat):
            return pm.Deterministic("coef", pt.zeros(0), dims=dims)
        if len(set(kinds)) == 1 and not centred:
            return self._prior_variable("coef", indices, dims)
        values = pt.zeros(len(flat))
        for kind in dict.fromkeys(kinds):
            chosen = np.flatnonzero(kinds == kind)
            name = "coef_centred" if centred else "coef"
            name = self.translation.unused(f"{name}_{kind.lower()}" if len(set(kinds)) > 1 else name)
            term = self.translation.dimension(f"{name}_term", [self.prior.names[j] for j in flat[chosen]])
            values = values[chosen].set(self._prior_variable(name, flat[chosen], term))
        if centred:
            values = pt.dot(np.linalg.inv(np.array([self._row(j)[flat] for j in flat])), values)
        return pm.Deterministic("coef", values.reshape(indices.shape), dims=dims)

    def auxiliary(self, coef: TensorVariable, kept: NDArray) -> TensorVariable | None:
        aux, positions = self.layout.family.aux, self.layout.positions("aux")
        if not aux.size:
            return None
        if self.prior.fixed_aux:
            return pm.Deterministic(aux.name, pt.constant(self.prior.fixed_aux.value, dtype="float64"))
        entry = self.entries.get(positions[0])
        if aux.is_location and not (entry and entry.weak):
            return self._prior_variable(aux.name, positions, aux.dims, transforms.ordered)
        values = [self._component(aux, k, j) for k, j in enumerate(positions)]
        if aux.is_location:
            values[0] = values[0] - (self._row(positions[0])[kept] * coef).sum()
        if aux.name in self.translation.model.named_vars:
            return values[0]
        return pm.Deterministic(aux.name, aux.symbolic(pt, values), dims=aux.dims or None)

    def _component(self, aux: Auxiliary, k: int, j: int) -> TensorVariable:
        """The value of component k of `aux`, which is parameter j."""
        entry, name, declare = self.entries.get(j), aux.components[k], self.translation.declare
        if not aux.logged[k]:
            return self._prior_variable(f"{name}_centred" if aux.is_location else name, np.array(j))
        if entry and not entry.weak:
            return declare(name, type(entry.prior).__name__, entry.prior._pymc(), self._row(j)[None], transforms.log)
        power = self.prior.draw_slope[k]
        if not power:
            return pt.exp(self._prior_variable(f"log_{name}", np.array(j)))
        # A density of exp(power · log value) is flat in value^power. Stated so, it leaves find_MAP's answer alone.
        flat_name = name if power == 1 else next(iter(aux.derived(np.ones(1))), f"{name}_power")
        variable = declare(flat_name, "HalfFlat", {}, power * self._row(j)[None], transforms.log)
        return variable if power == 1 else variable ** (1 / power)
