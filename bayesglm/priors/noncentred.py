"""Coordinates in which a grouping factor's prior is a product of independent, unbounded variables.

They have the parameters' layout. In the place of a factor's Λ, the diagonal holds the log sds on which its prior is
stated, and each cell below it the log odds of (1 + r)/2, for a partial correlation r. In the place of the effects b is
the standard normal z, with b = Λ z. The coefficients and `aux` stay as they are.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesglm.model.layout import Layout
from bayesglm.priors.groups import GroupPrior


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


def to_parameters(layout: Layout, priors: Sequence[GroupPrior], coordinates: NDArray) -> NDArray:
    """From one vector, or from an array whose last axis is one."""
    parameters = coordinates.copy()
    for group, prior in zip(layout.groups, priors):
        cells, k = layout.read(group.root, coordinates), len(prior.terms)
        factor, _ = correlation_factor(np.tril(cells, -1) / 2)
        root = prior.centring @ (np.exp(np.einsum("...ii->...i", cells))[..., None] * factor)
        z = coordinates[..., layout.slices[group.effects]].reshape(*cells.shape[:-2], group.levels, k)
        parameters[..., layout.slices[group.root]] = root.reshape(*cells.shape[:-2], -1)
        parameters[..., layout.slices[group.effects]] = (z @ root.mT).reshape(*cells.shape[:-2], -1)
    return parameters


def to_coordinates(layout: Layout, priors: Sequence[GroupPrior], parameters: NDArray) -> NDArray:
    """From one vector, in which each Λ has full rank."""
    coordinates = parameters.copy()
    for group, prior in zip(layout.groups, priors):
        upper = np.linalg.qr(np.linalg.solve(prior.centring, layout.read(group.root, parameters)).T, mode="r")
        lower = upper.T * np.sign(np.diag(upper))
        rest = np.sqrt(np.cumsum(lower[:, ::-1] ** 2, axis=1))[:, ::-1]  # each row's length from each cell on
        cells, below = np.diag(np.log(rest[:, 0])), np.tril_indices(len(lower), -1)
        cells[below] = 2 * np.arctanh(lower[below] / rest[below])
        effects = parameters[layout.slices[group.effects]].reshape(group.levels, -1)
        coordinates[layout.slices[group.root]] = cells.ravel()
        coordinates[layout.slices[group.effects]] = np.linalg.solve(prior.centring @ lower, effects.T).T.ravel()
    return coordinates
