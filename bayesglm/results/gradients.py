"""The derivatives of each row's mean in the parameters, for the delta method."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.families import Family
from bayesglm.formula.groups import UNSEEN
from bayesglm.linalg.matrices import scale_rows
from bayesglm.model.layout import Layout
from bayesglm.results.averaging import averaged
from bayesglm.results.cases import Coded
from bayesglm.results.levels import loadings


def located(family: Family) -> int:
    """How many numbers set a row's mean: its η, and any cutpoints."""
    return family.width + family.aux.size * family.aux.is_location


def mean_slopes(family: Family, eta: NDArray, aux: NDArray, covariance: NDArray | None, step: float) -> NDArray:
    """The derivatives of the expected response (located, components, rows), at η and the unconstrained `aux`.

    For an average over new levels that give η a `covariance`, the width² second derivatives in η follow.
    """
    width = family.width

    def size_of(k: int) -> NDArray | float:
        size = step * (np.where(eta[k] == 0, 1.0, abs(eta[k])) if family.link.has_units else 1.0)
        return np.minimum(size, family.margin(eta[k]) / 2) if family.bounded else size

    def difference(eta: NDArray, aux: NDArray, *along: int) -> NDArray:
        if not along:
            return averaged(family, eta, family.aux.values(aux)[:, None], covariance)
        k, *rest = along
        moved, size = np.arange(width + len(aux)) == k, size_of(k)
        on_eta, on_aux = size * moved[:width, None], size * moved[width:] if k >= width else 0.0
        up, down = difference(eta + on_eta, aux + on_aux, *rest), difference(eta - on_eta, aux - on_aux, *rest)
        return (up - down) / (2 * size)

    pairs = [] if covariance is None else product(range(width), repeat=2)
    slopes = [difference(eta, aux, k) for k in range(located(family))]
    return np.stack([*slopes, *(difference(eta, aux, *pair) for pair in pairs)])


def row_gradients(layout: Layout, parameters: NDArray, coded: Coded, slopes: NDArray) -> sparse.csr_array:
    """The gradients (rows, parameters) of one component of the mean, from its `mean_slopes` or only those in η."""
    width, n = layout.family.width, len(coded.offset)
    of_eta, of_cutpoints, curvature = np.split(slopes, [width, located(layout.family)])
    gradients = effect_gradients(layout, coded, of_eta)
    blocks = {int(own[0]): scale_rows(coded.X, by) for own, by in zip(layout.positions("coef"), of_eta) if len(own)}
    blocks[layout.aux.start] = of_cutpoints.T
    # By Price's theorem, an average's derivative in the covariance of η is half of its second derivative in η.
    for f, A in loadings(layout, parameters[None], coded.groups if len(curvature) else ()):
        in_root = np.einsum("cn,abn,bjn->ncaj", coded.groups[f].columns, curvature.reshape(width, width, n), A[:, :, 0])
        blocks[layout.slices[layout.groups[f].root].start] = in_root.reshape(n, -1)
    for start, block in blocks.items():
        own = sparse.csr_array(block)
        gradients += sparse.csr_array((own.data, own.indices + start, own.indptr), gradients.shape)
    return gradients


def effect_gradients(layout: Layout, coded: Coded, of_eta: NDArray) -> sparse.csr_array:
    """The part of those in the effects of the levels that training had, from the slopes in η (width, rows)."""
    gradients = sparse.csr_array((len(coded.offset), layout.size))
    for shape, own in zip(layout.groups, coded.groups):
        rows = np.flatnonzero(own.codes != UNSEEN)
        values = own.columns.T[rows, :, None] * of_eta.T[rows, None, :]
        places = np.broadcast_arrays(rows[:, None, None], layout.positions(shape.effects)[own.codes[rows]])
        gradients += sparse.csr_array((values.ravel(), tuple(map(np.ravel, places))), gradients.shape)
    return gradients
