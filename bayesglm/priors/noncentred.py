"""Coordinates in which the prior is a product of independent, unbounded variables.

They have the parameters' layout. In the place of a factor's Λ, the diagonal holds the log sds on which its prior is
stated, and each cell below it the log odds of (1 + r)/2, for a partial correlation r. In the place of the effects b is
the standard normal z, with b = Λ z. A coefficient with a learned scale gives way to its own z, and any other to the
combination on which its prior is stated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Gamma, HalfCauchy, Prior
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.latent import Latent, Shrinkage


class ScalePrior(NamedTuple):
    prior: Prior  # truncated at zero
    typical: float  # of the scale
    power: float = 1.0  # of the scale, on which the prior is stated


def scale_priors(latent: Sequence[Latent]) -> list[ScalePrior]:
    """One for each of the layout's `scales`."""
    found: dict[int, ScalePrior] = {}
    for term in latent:
        if isinstance(term, Shrinkage):
            found[term.scale] = ScalePrior(term.sd, term.typical)
        else:
            found[term.scale] = ScalePrior(HalfCauchy(term.typical), term.typical)
            found[term.slab_scale] = ScalePrior(Gamma(term.slab_df / 2, term.slab_df * term.slab**2 / 2), term.slab, -2)
            found |= dict.fromkeys(term.local_scales.tolist(), ScalePrior(HalfCauchy(1.0), 1.0))
    return [found[i] for i in range(len(found))]


def latent_sds(term: Latent, scales: NDArray) -> NDArray:
    """The prior sds of a term's coefficients, from the logarithms of the scales along the last axis."""
    return term.units * (np.exp(scales[..., [term.scale]]) if isinstance(term, Shrinkage) else term.sds(scales))


def combinations(prior: JointPrior) -> sparse.csc_array:
    """The map from the coefficients and `aux` to what their priors are stated on, such as a centred intercept."""
    matrix = sparse.eye_array(prior.size, format="lil")
    for entry in prior.entries:
        if len(entry.linear) > 1 and (entry.weak or prior.is_coefficient(entry)):
            matrix[entry.parameter, list(entry.linear)] = list(entry.linear.values())
    return matrix.tocsc()


def lkj_shapes(prior: GroupPrior) -> NDArray:
    """In the cell of each partial correlation r, the a for which (1 + r)/2 is Beta(a, a). The other cells are zero.

    In column j of a block of k, LKJ(η) makes it η + (k − 2 − j)/2 (Lewandowski, Kurowicka and Joe, 2009).
    """
    shapes = np.zeros((len(prior.terms),) * 2)
    for block in prior.blocks:
        shapes[np.ix_(block, block)] = prior.corr.eta + (len(block) - 2 - np.arange(len(block))) / 2
    return np.tril(shapes, -1)


def correlation_factor(below: NDArray) -> tuple[NDArray, NDArray]:
    """The Cholesky factor of a correlation matrix whose partial correlations are r = tanh(`below`), and log √(1 − r²).

    That root is the share of a row that a cell leaves to the later ones.
    """
    log_rest = np.log(2) - np.logaddexp(below, -below)
    return (np.tanh(below) + np.eye(below.shape[-1])) * np.exp(np.cumsum(log_rest, axis=-1) - log_rest), log_rest


def to_parameters(layout: Layout, joint: JointPrior, coordinates: NDArray) -> NDArray:
    """From one vector, or from one in each row."""
    from scipy.sparse.linalg import splu

    parameters = coordinates.copy()
    for term in joint.latent:
        parameters[..., term.positions] *= latent_sds(term, layout.read("scales", coordinates))
    # Pivots on the diagonal leave a parameter that is its own combination as it is, whatever the others' sizes.
    factor = splu(combinations(joint), permc_spec="NATURAL", diag_pivot_thresh=0.0)
    parameters[..., layout.common] = factor.solve(parameters[..., layout.common].T).T
    for group, prior in zip(layout.groups, joint.groups):
        cells, k = layout.read(group.root, coordinates), len(prior.terms)
        factor, _ = correlation_factor(np.tril(cells, -1) / 2)
        root = prior.centring @ (np.exp(np.einsum("...ii->...i", cells))[..., None] * factor)
        z = coordinates[..., layout.slices[group.effects]].reshape(*cells.shape[:-2], group.levels, k)
        parameters[..., layout.slices[group.root]] = root.reshape(*cells.shape[:-2], -1)
        parameters[..., layout.slices[group.effects]] = (z @ root.mT).reshape(*cells.shape[:-2], -1)
    return parameters


def to_coordinates(layout: Layout, joint: JointPrior, parameters: NDArray) -> NDArray:
    """From one vector, in which each Λ has full rank."""
    coordinates = parameters.copy()
    coordinates[layout.common] = combinations(joint) @ parameters[layout.common]
    for term in joint.latent:
        coordinates[term.positions] /= latent_sds(term, layout.read("scales", parameters))
    for group, prior in zip(layout.groups, joint.groups):
        upper = np.linalg.qr(np.linalg.solve(prior.centring, layout.read(group.root, parameters)).T, mode="r")
        lower = upper.T * np.sign(np.diag(upper))
        rest = np.sqrt(np.cumsum(lower[:, ::-1] ** 2, axis=1))[:, ::-1]  # each row's length from each cell on
        cells, below = np.diag(np.log(rest[:, 0])), np.tril_indices(len(lower), -1)
        cells[below] = 2 * np.arctanh(lower[below] / rest[below])
        effects = parameters[layout.slices[group.effects]].reshape(group.levels, -1)
        coordinates[layout.slices[group.root]] = cells.ravel()
        coordinates[layout.slices[group.effects]] = np.linalg.solve(prior.centring @ lower, effects.T).T.ravel()
    return coordinates
