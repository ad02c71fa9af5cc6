"""The log-likelihood of a block of rows, and its derivatives in the parameters, without the constants."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.base import Curvature
from bayesglm.families.special import Real
from bayesglm.linalg.matrices import Matrix, gram, is_sparse, product, scale_rows
from bayesglm.model.layout import layout_of


def _at(family: Family, parameters: NDArray, block: Block) -> tuple[NDArray, NDArray]:
    """η and the values of `aux`."""
    coef, aux = layout_of(family, block.X.shape[1]).split(parameters)
    return block.eta(coef), aux


def designs(family: Family, block: Block) -> list[Matrix]:
    """The columns of each linear predictor."""
    return block.parts if block.spans else [block.X] * family.width


def moves(family: Family, block: Block, direction: NDArray) -> list[Real]:
    """How far a step in the parameters moves each row's (η, aux)."""
    layout = layout_of(family, block.X.shape[1])
    coef = layout.read("coef", direction)
    own = [coef[0, span] for span in block.spans] or coef
    return [*(X @ part for X, part in zip(designs(family, block), own)), *direction[layout.aux]]


def normalizer(family: Family, aux: NDArray, block: Block) -> NDArray:
    """Its value, slope and second derivative (3, aux), summed over the rows."""
    keys, counts = block.tally
    sums = np.zeros((3, len(aux)))
    for k in family.aux.logged.nonzero()[0]:
        sums[:, k] = [np.sum(counts * part) for part in family.normalizer(keys[0] if len(keys) == 1 else keys, aux[k])]
    return sums


def pull_back(family: Family, block: Block, per_row: Sequence[Real], on_aux: Real = 0.0) -> NDArray:
    """Sum derivatives in (η, aux) over the rows, into derivatives in the parameters, and add `on_aux`."""
    on_eta = (np.broadcast_to(part, len(block)) if not np.ndim(part) else part for part in per_row[: family.width])
    coef = [product(block.weigh(part), X) for part, X in zip(on_eta, designs(family, block))]
    return np.concatenate([*coef, np.array([block.total(part) for part in per_row[family.width :]]) + on_aux])


def gradient(family: Family, parameters: NDArray, block: Block) -> tuple[float, NDArray]:
    """The value and the gradient."""
    eta, aux = _at(family, parameters, block)
    (value, score), shared = family.value_and_score(block.y, eta, aux), normalizer(family, aux, block)
    return block.total(value) + shared[0].sum(), pull_back(family, block, score, shared[1])


def expansion(family: Family, parameters: NDArray, block: Block, trial: bool = False) -> tuple[float, NDArray, Real]:
    """The value, the gradient and minus the Hessian. A `trial` that has left the link's domain needs only the first."""
    eta, aux = _at(family, parameters, block)
    (value, score, curvature), shared = family.expand(block.y, eta, aux), normalizer(family, aux, block)
    if np.isnan(total := block.total(value) + shared[0].sum()) and trial:
        return total, np.full(len(parameters), np.nan), np.float64(0)
    return total, pull_back(family, block, score, shared[1]), assemble(family, block, curvature, -shared[2])


def information(family: Family, parameters: NDArray, block: Block) -> Matrix:
    eta, aux = _at(family, parameters, block)
    return assemble(family, block, family.information(block.y, eta, aux), -normalizer(family, aux, block)[2])


def assemble(family: Family, block: Block, curvature: Curvature, aux_diagonal: NDArray) -> Matrix:
    """The matrix over the parameters, from each row's over (η, aux)."""
    width, X, own = family.width, block.X, designs(family, block)
    grams = [[_cross(own[k], own[j], block.weigh(curvature[k][j])) for j in range(k + 1)] for k in range(width)]
    if width == 1 and not len(aux_diagonal):
        return grams[0][0]
    layout = layout_of(family, X.shape[1])
    grid = [[grams[k][j] if j <= k else grams[j][k].T for j in range(width)] for k in range(width)]
    border = np.zeros((len(aux_diagonal), layout.size))
    for k, line in enumerate(border):
        line[: layout.aux.start + k + 1] = pull_back(family, block, curvature[width + k])
    side, corner = border[:, layout.coef], border[:, layout.aux]
    corner = corner + np.tril(corner, -1).T + np.diag(aux_diagonal)
    if is_sparse(X):
        side, corner = sparse.csr_array(side), sparse.csr_array(corner)
        return sparse.block_array([[sparse.block_array(grid), side.T], [side, corner]], format="csr")
    return np.vstack([np.hstack([np.block(grid), side.T]), np.hstack([side, corner])])


def _cross(left: Matrix, right: Matrix, w: Real) -> Matrix:
    """leftᵀ diag(w) right."""
    if left is right:
        return gram(left, w)
    if left.shape[1] < right.shape[1]:
        return product(scale_rows(left, w).T, right)
    return product(left.T, scale_rows(right, w))


def symmetric_row(lower: Curvature, i: int) -> list[Real]:
    """Row i of the symmetric matrix with this lower triangle."""
    return [lower[max(i, j)][min(i, j)] for j in range(len(lower))]


def curvature_times(curvature: Curvature, move: Real) -> list[Real]:
    """How much each row's score in (η, aux) falls when these move. A `move` that ends after η holds `aux`."""
    return [sum(map(np.multiply, symmetric_row(curvature, c), move)) for c in range(len(curvature))]


def hessian_diagonal(family: Family, parameters: NDArray, block: Block) -> NDArray:
    eta, aux = _at(family, parameters, block)
    diagonal = [line[-1] for line in family.expand(block.y, eta, aux).curvature]
    return pull_back(family, replace(block, X=block.X * block.X), diagonal, -normalizer(family, aux, block)[2])


def hessian_product(family: Family, parameters: NDArray, direction: NDArray, block: Block) -> NDArray:
    (eta, aux), layout = _at(family, parameters, block), layout_of(family, block.X.shape[1])
    per_row = curvature_times(family.expand(block.y, eta, aux).curvature, moves(family, block, direction))
    return pull_back(family, block, per_row, -normalizer(family, aux, block)[2] * direction[layout.aux])
