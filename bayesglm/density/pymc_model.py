"""The model in PyMC's own distributions. This defines what the fast path must compute."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor import sparse
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_matrix

from bayesglm.data.rows import Block
from bayesglm.density.group_names import BASIS, SCALE_DIMS, group_names
from bayesglm.density.pymc_groups import GroupBuilder
from bayesglm.density.pymc_parameters import ParameterBuilder
from bayesglm.density.pymc_rows import ModelRows
from bayesglm.density.pymc_variables import Translation, coordinate
from bayesglm.families import Family
from bayesglm.formula.spec import Spec
from bayesglm.linalg.matrices import Matrix, dense, is_sparse
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.priors.distributions import Conjugate, Fixed
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.noncentred import scale_priors, to_coordinates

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
    family, spec, block = data.family, data.spec, data.rows.gather()
    layout, kept = Layout.of(family, spec), np.delete(np.arange(len(spec.predictors.names)), aliased)
    rows = rows or ModelRows.of(family, block, data.local_table("to_pymc()").index, np.arange(len(block)))
    factors = [f"{name}_factor" if name.endswith(RESERVED_ENDINGS) else name for name, *_ in layout.groups]
    traced, room = group_names(factors, spec.scales), _room(layout, block, start)
    reserved = {*(name for own in traced for name in own), *(scale.name for scale in spec.scales)}
    with pm.Model(coords={"row": coordinate(rows.labels), **_coords(family, spec, kept)}) as model:
        translation = Translation(model, layout, prior, _initial_coordinates(layout, prior, start), reserved)
        builder = ParameterBuilder(translation, kept, _sampling_units(family, block, room))
        coef = builder.coefficients(spec.is_basis[kept])
        aux = builder.auxiliary(coef)
        eta = _linear_predictor(rows.X, rows.offset, spec.spans, kept, coef)
        for i, factor in enumerate(zip(spec.groups, layout.groups, prior.groups, traced)):
            shift = GroupBuilder(translation, *factor).shift(rows.groups[i], block.groups[i], room)
            eta = eta[:, spec.groups[i].predictor].inc(shift) if spec.spans else eta + shift
        if prior.conjugate:
            _imagine(prior.conjugate, family, _linear_predictor(block.X, block.offset, (), kept, coef), block.counts)
        if extend:
            eta = extend(pt.specify_shape(eta, (len(rows.positions), family.width)[: eta.ndim]))
        _observe(spec.plan.response_name, rows, eta, aux)
    return translation


def _coords(family: Family, spec: Spec, kept: NDArray) -> dict[str, Sequence[object]]:
    names, is_basis = np.array(spec.predictors.names, object)[kept], spec.is_basis[kept]
    coords: dict[str, Sequence[object]] = {"term": names[~is_basis].tolist(), **family.aux.coords}
    if family.predictors:
        coords["outcome"] = coordinate(family.predictors)
    if spec.smooths:
        coords[BASIS] = names[is_basis].tolist()
    return coords | {SCALE_DIMS[name]: labels for name, labels in spec.scales}


def _initial_coordinates(layout: Layout, prior: JointPrior, start: NDArray) -> NDArray:
    """The group effects and their correlations start at zero."""
    common, scales = replace(layout, groups=()), np.log([own.typical for own in scale_priors(prior.latent)])
    coordinates = layout.pack()
    coordinates[: common.size] = to_coordinates(common, prior, np.r_[start[layout.common], scales])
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
    return np.tile((room or 1.0) / len(largest) / np.where(largest > 0, largest, 1.0), family.mean_width)


def _linear_predictor(
    X: Matrix, offset: NDArray | None, spans: Sequence[slice], kept: NDArray, coef: TensorVariable
) -> TensorVariable:
    """With the rows first, and a column for each outcome or formula if there are several."""
    if spans:
        runs = [slice(*np.searchsorted(kept, [span.start, span.stop]).tolist()) for span in spans]
        eta = pt.stack([_product(X[:, kept[run]], coef[run]) for run in runs], axis=1)
    else:
        eta = _product(X[:, kept], coef)
    return eta if offset is None else eta + offset.T


def _product(X: Matrix, coef: TensorVariable) -> TensorVariable:
    if not is_sparse(X):
        return pt.dot(pt.constant(X, name="X"), coef) if X.shape[1] else pt.zeros(X.shape[0])
    product = sparse.structured_dot(sparse.as_sparse_variable(csr_matrix(X)), coef.reshape((X.shape[1], -1)))
    return product if coef.ndim > 1 else product[:, 0]


def _imagine(prior: Conjugate, family: Family, eta: TensorVariable, counts: NDArray) -> None:
    mean = np.atleast_1d(prior.mean)[: family.width]
    linear = pt.dot(eta, mean) if family.predictors else eta * mean[0]
    imagined = linear - family.symbolic_log_partition(pm.math, eta)
    pm.Potential("conjugate_prior", prior.weight * pt.dot(imagined, counts / counts.sum()))


def _observe(response: str, rows: ModelRows, eta: TensorVariable, aux: object) -> None:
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
