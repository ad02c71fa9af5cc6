"""The derivatives of what each row predicts in the parameters, for the delta method."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.formula.groups import UNSEEN
from bayesglm.formula.joined import side_by_side
from bayesglm.linalg.matrices import Matrix, scale_rows
from bayesglm.model.layout import Layout
from bayesglm.model.model import Model
from bayesglm.results.cases import Coded, linear_predictor
from bayesglm.results.levels import loadings, new_covariance, reached
from bayesglm.results.targets import Target

SLOPE_STEP = 1e-4  # in η, where the errors of truncation and of rounding are both under 1e-8


class Expanded(NamedTuple):
    values: NDArray  # (components, rows)
    slopes: NDArray  # (located, components, rows); for an average over new levels, width² second derivatives follow


def expand(target: Target, parameters: NDArray, coded: Coded) -> Expanded:
    """The target, and its derivatives in η and the unconstrained `aux`."""
    family, layout, width = target.family, target.model.layout, target.family.width
    eta, aux = linear_predictor(target.model, parameters[None], coded)[0][:, 0], layout.read("aux", parameters)
    is_linear = target.is_linked and target.link.name == "identity"
    covariance = None if is_linear else new_covariance(layout, parameters[None], coded.groups)
    covariance = None if covariance is None else covariance[:, :, 0]
    sizes = SLOPE_STEP * target.units(eta, family.aux.values(aux)[:, None])
    sizes = np.minimum(sizes, family.margin(eta) / 2) if family.bounded else sizes

    def difference(eta: NDArray, aux: NDArray, *along: int) -> NDArray:
        if not along:
            return target.averaged(eta, family.aux.values(aux)[:, None], coded.setting, covariance)
        k, *rest = along
        moved, size = np.arange(width + len(aux)) == k, sizes[k] if k < width else SLOPE_STEP
        on_eta, on_aux = size * moved[:width, None], SLOPE_STEP * moved[width:]
        up, down = difference(eta + on_eta, aux + on_aux, *rest), difference(eta - on_eta, aux - on_aux, *rest)
        return (up - down) / (2 * size)

    values = difference(eta, aux)
    slopes = [difference(eta, aux, k) for k in range(target.located)]
    if covariance is not None:  # the effects on two parameters are independent
        pairs = product(range(width), repeat=2)
        slopes += [0 * values if family.parts and j != k else difference(eta, aux, j, k) for j, k in pairs]
    return Expanded(values, np.stack(slopes))


def row_gradients(model: Model, parameters: NDArray, coded: Coded, slopes: NDArray, located: int) -> Matrix:
    """The gradients of one component (rows, parameters), from its `Expanded.slopes`, of which `located` come first.

    Without group effects, they end with the last parameter that has a slope.
    """
    layout, width, n = model.layout, model.family.width, len(coded)
    of_eta, of_aux, curvature = np.split(slopes, [width, located])
    common = side_by_side([*map(scale_rows, coded.designs(model), of_eta), of_aux.T])
    if not layout.groups:
        return common
    gradients, blocks = effect_gradients(layout, coded, of_eta), {0: common}
    # By Price's theorem, an average's derivative in the covariance of η is half of its second derivative in η.
    for f, A in loadings(layout, parameters[None], coded.groups if len(curvature) else ()):
        shape, columns = layout.groups[f], coded.groups[f].columns
        bends = curvature.reshape(width, width, n)[reached(layout, shape)]
        of_root = np.einsum("cn,abn,bjn->ncaj", columns, bends, A[:, :, 0])
        blocks[layout.slices[shape.root].start] = of_root.reshape(n, -1)
    for start, block in blocks.items():
        own = sparse.csr_array(block)
        gradients += sparse.csr_array((own.data, own.indices + start, own.indptr), gradients.shape)
    return gradients


def effect_gradients(layout: Layout, coded: Coded, of_eta: NDArray) -> sparse.csr_array:
    """The part of those in the effects of the levels that training had, from the slopes in η (width, rows)."""
    gradients = sparse.csr_array((len(coded), layout.size))
    for shape, own in zip(layout.groups, coded.groups):
        rows = np.flatnonzero(own.codes != UNSEEN)
        values = own.columns.T[rows, :, None] * of_eta[reached(layout, shape)].T[rows, None, :]
        places = np.broadcast_arrays(rows[:, None, None], layout.positions(shape.effects)[own.codes[rows]])
        gradients += sparse.csr_array((values.ravel(), tuple(map(np.ravel, places))), gradients.shape)
    return gradients
