"""What the covariance of the parameters implies for each row."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.matrices import Matrix, dense
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout


def row_covariances(layout: Layout, X: Matrix, root: Root, spans: Sequence[slice] = ()) -> NDArray:
    """Each row's covariance matrix (rows, k, k) of the k numbers that set its mean: its η, and any cutpoints.

    `root` needs to cover only the parameters in `layout.located`. A model in parts has an η for each of `spans`.
    """
    outcomes, cutpoints = layout.positions("coef"), layout.positions("aux")[layout.located[layout.aux]]
    if len(outcomes) > 1 and root.is_dense and not len(cutpoints):
        return _quadratic_forms(dense(X), root.panel[layout.coef], len(outcomes))
    ones = np.ones((X.shape[0], 1))
    parts = [root[span].mapped(X[:, span]) for span in spans] or [root[own].mapped(X) for own in outcomes]
    parts += [root[own : own + 1].mapped(ones) for own in cutpoints]
    covariances = np.empty((X.shape[0], len(parts), len(parts)))
    for i, j in itertools.combinations_with_replacement(range(len(parts)), 2):
        covariances[:, i, j] = covariances[:, j, i] = parts[i].covariances(parts[j])
    return covariances


def _quadratic_forms(X: NDArray, panel: NDArray, width: int) -> NDArray:
    """xᵀ Σᵢⱼ x for each pair of outcomes. A row costs the size of Σ, where products of roots cost `width` / p more."""
    n, p = X.shape
    bands = (panel @ panel.T).reshape(width, p, width * p)
    return np.stack([np.einsum("njp,np->nj", (X @ band).reshape(n, width, p), X) for band in bands], axis=1)
