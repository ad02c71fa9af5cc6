"""The scores whose sandwich is the jackknife: HC3, and its analogue for clusters.

Without cluster g, one scoring step moves the estimate by (H − H_g)⁻¹ s_g, which is exact in a linear model. Let Z be
the cluster's design times a root of H⁻¹, W its rows' information and r their scores in η. That step is H⁻¹ times the
total of the scores (I − W Z Zᵀ)⁻¹ r.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.rows import row_covariances
from bayesglm.linalg.matrices import Matrix
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout

FULL_LEVERAGE = 1e-14  # the square of one minus a leverage, under which a direction rests on the cluster alone
DENSE_ROWS, SPARSE_ROWS = 4096, 256  # whitened at once; each row may bring a large factor's level of its own


def located_terms(layout: Layout, parameters: NDArray, block: Block) -> tuple[NDArray, NDArray]:
    """The information (rows, m, m) and the score (rows, m), per unit of weight, of the m numbers that set a mean."""
    family, (coef, aux) = layout.family, layout.split(parameters)
    eta, ones = block.eta(coef), np.ones(len(block))
    m, curvature = family.width + int(layout.located[layout.aux].sum()), family.information(block.y, eta, aux)
    W = np.array([[ones * part for part in likelihood.symmetric_row(curvature[:m], i)] for i in range(m)]).T
    return W, np.array([ones * part for part in family.value_and_score(block.y, eta, aux)[1][:m]]).T


def without_rows(layout: Layout, parameters: NDArray, root: Root, weights: NDArray, block: Block) -> NDArray:
    """The scores (rows, m) per unit of weight, when a row is left out with this weight."""
    W, score = located_terms(layout, parameters, block)
    leverage = weights[:, None, None] * W @ row_covariances(layout, block.X, root, block.spans)
    return _step(leverage, score[..., None])[..., 0]


def without_clusters(layout: Layout, parameters: NDArray, root: Root, codes: NDArray, block: Block) -> NDArray:
    """Likewise for whole clusters, all of whose rows are in the block."""
    W, score = located_terms(layout, parameters, block)
    W, score = W * block.weights[:, None, None], score * block.weights[:, None]
    for rows in _batches(codes, DENSE_ROWS if root.is_dense else SPARSE_ROWS):
        Z = _whitened(layout, block.X[rows.ravel()], block.spans, root)
        WZ, Z = ((own.reshape(len(rows), -1, Z.shape[-1])) for own in (W[rows.ravel()] @ Z, Z))
        r = score[rows].reshape(len(rows), -1, 1)
        # The smaller of two equal systems: (I − W Z Zᵀ)⁻¹ = I + W Z (I − Zᵀ W Z)⁻¹ Zᵀ
        r = _step(WZ @ Z.mT, r) if Z.shape[1] <= Z.shape[2] else r + WZ @ _step(Z.mT @ WZ, Z.mT @ r)
        score[rows] = r.reshape(*rows.shape, -1)
    return score / block.weights[:, None]


def _batches(codes: NDArray, most: int) -> Iterator[NDArray]:
    """The rows (clusters, size) of clusters of one size."""
    sizes = np.bincount(codes)
    order = np.lexsort((codes, sizes[codes]))
    for size in np.unique(sizes):
        rows = order[sizes[codes[order]] == size].reshape(-1, size)
        yield from np.array_split(rows, min(-(-rows.size // most), len(rows)))


def _whitened(layout: Layout, X: Matrix, spans: tuple[slice, ...], root: Root) -> NDArray:
    """Z (rows, m, columns), without the sparse columns that these rows do not reach."""
    ones, cutpoints = np.ones((X.shape[0], 1)), layout.positions("aux")[layout.located[layout.aux]]
    parts = [root[span].mapped(X[:, span]) for span in spans] or [
        root[own].mapped(X) for own in layout.positions("coef")
    ]
    parts += [root[own : own + 1].mapped(ones) for own in cutpoints]
    reached = np.unique(np.concatenate([part.scatter.indices for part in parts]))
    return np.stack([np.hstack([part.panel, part.scatter[:, reached].toarray()]) for part in parts], axis=1)


def _step(leverage: NDArray, score: NDArray) -> NDArray:
    """(I − leverage)⁻¹ score, and zero along a direction of full leverage, where the score is zero too."""
    identity = np.eye(leverage.shape[-1])
    rest = identity - leverage
    return np.linalg.solve(rest.mT @ rest + FULL_LEVERAGE * identity, rest.mT @ score)
