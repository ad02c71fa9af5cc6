"""The log-likelihood of a block of rows, and its derivatives in the parameters, without the constants."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.base import Curvature
from bayesglm.linalg.matrices import gram, is_sparse, product


def split(family: Family, parameters: NDArray) -> tuple[NDArray, NDArray]:
    """The coefficients (width, p), and the values of `aux`."""
    first = len(parameters) - family.aux.size
    return parameters[:first].reshape(family.width, -1), family.aux.values(parameters[first:])


def _normalizer(family: Family, aux: NDArray, block: Block) -> NDArray:
    """Its value, slope and second derivative (3, aux), summed over the rows."""
    keys, counts = block.tally
    sums = np.zeros((3, len(aux)))
    for k in family.aux.logged.nonzero()[0]:
        sums[:, k] = [np.sum(counts * part) for part in family.normalizer(keys[0] if len(keys) == 1 else keys, aux[k])]
    return sums


def _pull_back(family: Family, block: Block, per_row: list[Any]) -> NDArray:
    """Sum derivatives in (η, aux) over the rows, into derivatives in the parameters."""
    rows = np.ones(len(block)) if not all(np.ndim(part) for part in per_row[: family.width]) else None
    coef = [product(block.weigh(part if rows is None else part * rows), block.X) for part in per_row[: family.width]]
    return np.concatenate([*coef, [block.total(part) for part in per_row[family.width :]]])


def gradient(family: Family, parameters: NDArray, block: Block) -> tuple[float, NDArray]:
    coef, aux = split(family, parameters)
    value, score = family.value_and_score(block.y, block.eta(coef), aux)
    return _value_and_gradient(family, block, value, score, _normalizer(family, aux, block))


def _value_and_gradient(
    family: Family, block: Block, value: NDArray, score: list[Any], normalizer: NDArray
) -> tuple[float, NDArray]:
    total = _pull_back(family, block, score)
    total[len(total) - normalizer.shape[1] :] += normalizer[1]
    return block.total(value) + normalizer[0].sum(), total


def expansion(family: Family, parameters: NDArray, block: Block) -> tuple[float, NDArray, Any]:
    """The value, the gradient and minus the Hessian."""
    coef, aux = split(family, parameters)
    value, score, curvature = family.expand(block.y, block.eta(coef), aux)
    normalizer = _normalizer(family, aux, block)
    return *_value_and_gradient(family, block, value, score, normalizer), assemble(
        family, block, curvature, -normalizer[2]
    )


def information(family: Family, parameters: NDArray, block: Block) -> Any:
    coef, aux = split(family, parameters)
    curvature = family.information(block.y, block.eta(coef), aux)
    return assemble(family, block, curvature, -_normalizer(family, aux, block)[2])


def assemble(family: Family, block: Block, curvature: Curvature, aux_diagonal: NDArray) -> Any:
    width, X, q = family.width, block.X, len(aux_diagonal)
    if width == 1 and not q:
        return gram(X, block.weigh(curvature[0][0]))
    first = width * X.shape[1]
    grams = [[gram(X, block.weigh(curvature[k][j])) for j in range(k + 1)] for k in range(width)]
    grid = [[grams[max(j, k)][min(j, k)] for j in range(width)] for k in range(width)]
    border = np.zeros((q, first + q))
    for k in range(q):
        border[k, : first + k + 1] = _pull_back(family, block, curvature[width + k])
    border[:, first:] += np.tril(border[:, first:], -1).T + np.diag(aux_diagonal)
    if is_sparse(X):
        from scipy import sparse

        side = sparse.csr_array(border[:, :first].T)
        return sparse.vstack([sparse.hstack([sparse.block_array(grid), side]), sparse.csr_array(border)], format="csr")
    matrix = np.empty((first + q, first + q))
    matrix[:first, :first] = grid[0][0] if width == 1 else np.block(grid)
    matrix[first:], matrix[:, first:] = border, border.T
    return matrix


def row_curvature(family: Family, parameters: NDArray, block: Block) -> tuple[Curvature, NDArray]:
    coef, aux = split(family, parameters)
    return family.expand(block.y, block.eta(coef), aux).curvature, -_normalizer(family, aux, block)[2]


def hessian_diagonal(family: Family, parameters: NDArray, block: Block) -> NDArray:
    curvature, aux_diagonal = row_curvature(family, parameters, block)
    squared = Block(block.X * block.X, block.y, block.size, block.count, None, block.tally)
    diagonal = _pull_back(family, squared, [line[-1] for line in curvature])
    diagonal[len(diagonal) - len(aux_diagonal) :] += aux_diagonal
    return diagonal


def hessian_product(family: Family, parameters: NDArray, direction: NDArray, block: Block) -> NDArray:
    curvature, aux_diagonal = row_curvature(family, parameters, block)
    first = len(direction) - len(aux_diagonal)
    moves = [*(block.X @ coef for coef in direction[:first].reshape(family.width, -1)), *direction[first:]]
    pulls = [sum(curvature[max(i, j)][min(i, j)] * move for j, move in enumerate(moves)) for i in range(len(moves))]
    total = _pull_back(family, block, pulls)
    total[first:] += aux_diagonal * direction[first:]
    return total
