"""The centred design, whose coefficients mean the same wherever each predictor has its origin.

A main effect loses its mean. An interaction whose lower-order columns are all present is the product of its centred
inputs. Any other column that shares its variables with earlier terms, such as `I(x**2)` after `x` or `g:x` after `g`,
loses its regression on those.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.special import Real
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.predictors import FormulaPredictors
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense, gram, is_sparse, triangle
from bayesglm.model.observations import Observations

LEVEL = -1  # stands for a column of ones
QR_COLUMNS = 200  # a regression on more columns of a sparse design uses their Gram matrix, and is never made dense
SPANNED = 1e-11  # the relative size of a residual, or of a slope's effect, that is only rounding error

Combination = dict[int, float]


@dataclass(frozen=True)
class CentredDesign:
    """Column j is the sum over `expansions[j]` of a factor times a centred column, or times the `LEVEL`."""

    expansions: list[Combination]
    changes: NDArray  # a typical change in each centred column: its range if it has two values, otherwise two sds
    variances: NDArray  # of each centred column; a product's is that of independent inputs
    rows: float  # counting frequencies and trials

    def coefficients(self) -> dict[int, Combination]:
        """The coefficient of each centred column and of the level, from the raw coefficients."""
        combinations: dict[int, Combination] = defaultdict(dict)
        for j, expansion in enumerate(self.expansions):
            for i, factor in expansion.items():
                if factor:
                    combinations[i][j] = factor
        return combinations


def row_weights(family: Family, block: Block) -> NDArray:
    """Trials count as rows, so that a binomial model and its Bernoulli rows get the same prior."""
    return block.weights if family.discrete else block.counts


def centre_design(data: Observations, has_level: bool) -> CentredDesign:
    """Nothing is centred unless the model `has_level`, an intercept or cutpoints, to take up the means."""
    predictors = data.spec.linear_predictors[0].fixed
    total, means, variances, changes, two_valued = measure_columns(data)
    if not has_level:
        return CentredDesign([{j: 1.0} for j in range(len(means))], changes, variances, total)
    constant = np.zeros(len(means)) if predictors.constant is None else predictors.constant
    expansions = [{j: 1.0} if constant[j] else {j: 1.0, LEVEL: mean} for j, mean in enumerate(means)]
    parts = predictors.parts
    column = {frozenset(names): j for j, names in enumerate(parts)} | {frozenset[str](): LEVEL}
    for columns, margins in _terms(predictors):
        others = []
        for j in columns:
            inputs = [column.get(frozenset([name]), LEVEL) for name in parts[j]]
            present = len(inputs) > 1 and LEVEL not in inputs
            if present and (product := _multiply([expansions[i] for i in inputs], parts, column)):
                expansions[j], changes[j], variances[j] = product, changes[inputs].prod(), variances[inputs].prod()
            elif not two_valued[j]:
                others.append(j)
        if not (others and margins):
            continue
        for j, slopes, squares in zip(others, *_regress(data, others, margins, means)):
            # A column that its margins span keeps its own spread.
            if (change := 2 * math.sqrt(squares / total)) > SPANNED * (changes[j] + abs(means[j])):
                changes[j], variances[j] = change, squares / total
                expansions[j] = {j: 1.0, LEVEL: means[j] - slopes @ means[margins]}
                for k in np.flatnonzero(abs(slopes) * changes[margins] > SPANNED * change):
                    for i, factor in expansions[margins[k]].items():
                        expansions[j][i] = expansions[j].get(i, 0.0) + slopes[k] * factor
    return CentredDesign(expansions, changes, variances, total)


def with_columns(data: Observations, predictors: FormulaPredictors | MatrixPredictors, start: int) -> Observations:
    """The same rows, with only those columns of the design that `predictors` give from `start` on."""
    if predictors is data.spec.predictors:
        return data
    rows = data.rows.transform(partial(_cut, slice(start, start + len(predictors.names))))
    return replace(data, spec=replace(data.spec, predictors=predictors), rows=rows)


def _cut(columns: slice, block: Block) -> Block:
    return replace(block, X=block.X[:, columns], spans=())


def _terms(predictors: FormulaPredictors | MatrixPredictors) -> list[tuple[list[int], list[int]]]:
    """Each term's columns, and its margins: the columns of the earlier terms that use none but its variables."""
    if isinstance(predictors, MatrixPredictors):
        return []
    variables = {key: {v for f in term for v in f.columns} for key, term in predictors.terms_by_name.items()}
    terms = [(variables[key], columns) for key, columns in predictors.columns_of_term.items() if variables[key]]
    return [
        (columns, [j for theirs, earlier in terms[:k] if theirs <= own for j in earlier])
        for k, (own, columns) in enumerate(terms)
    ]


def _multiply(
    inputs: list[Combination], parts: list[tuple[str, ...]], column: dict[frozenset[str], int]
) -> Combination:
    """The product of some expansions. It is empty if the design lacks a column that it needs."""
    product: Combination = defaultdict(float)
    for choice in itertools.product(*inputs):
        names = frozenset(name for i in choice if i != LEVEL for name in parts[i])
        if names not in column:
            return {}
        product[column[names]] += math.prod(expansion[i] for expansion, i in zip(inputs, choice))
    return product


def _regress(data: Observations, columns: list[int], margins: list[int], means: NDArray) -> tuple[NDArray, NDArray]:
    """Each column's slopes on the margins and its residual sum of squares, by QR, since powers are nearly collinear."""
    if data.spec.predictors.is_sparse and len(margins) + len(columns) > QR_COLUMNS:
        return _regress_sparse(data, columns, margins, means)
    R = data.rows.reduce(partial(_triangle, data.family, margins + columns, means), triangle)
    norms = np.maximum(np.linalg.norm(R[:, : len(margins)], axis=0), 1e-300)
    left, right = R[:, : len(margins)] / norms, R[:, len(margins) :]
    slopes = np.linalg.lstsq(left, right, rcond=SPANNED)[0]
    return slopes.T / norms, ((right - left @ slopes) ** 2).sum(0)


def _regress_sparse(
    data: Observations, columns: list[int], margins: list[int], means: NDArray
) -> tuple[NDArray, NDArray]:
    chosen, k = margins + columns, len(margins)

    def sums(block: Block) -> tuple[Real, ...]:
        w = row_weights(data.family, block)
        return gram(block.X[:, chosen], w), w.sum()

    products, total = data.rows.reduce(sums)
    on_margins = dense(products[:k]) - total * np.outer(means[margins], means[chosen])
    own, right = on_margins[:, :k], on_margins[:, k:]
    # A trace of a ridge settles collinear margins, and one refinement takes its bias out again.
    factor = Cholesky(own + SPANNED * np.diag(products.diagonal()[:k] + 1e-280))
    slopes = factor.solve(right)
    slopes += factor.solve(right - own @ slopes)
    squares = products.diagonal()[k:]
    residual = squares - total * means[columns] ** 2 - (slopes * right).sum(0)
    return slopes.T, np.where(residual > SPANNED * squares, residual, 0.0)


def _triangle(family: Family, columns: list[int], means: NDArray, block: Block) -> NDArray:
    return triangle((dense(block.X[:, columns]) - means[columns]) * np.sqrt(row_weights(family, block))[:, None])


class ColumnMoments(NamedTuple):
    total: float  # of the weights
    means: NDArray
    variances: NDArray
    changes: NDArray
    two_valued: NDArray


def measure_columns(data: Observations) -> ColumnMoments:
    total, sums, low, high = data.rows.reduce(partial(_sums_and_range, data.family), _combine)
    means = sums / total
    variances = data.rows.reduce(partial(_squares, data.family, means)) / total
    # Only a column with two values has a variance this large (the Bhatia–Davis inequality).
    two_valued = variances >= (1 - 1e-6) * (means - low) * (high - means)
    changes = np.where(two_valued, high - low, 2 * np.sqrt(variances))
    changes = np.where(high > low, changes, np.where(high != 0, abs(high), 1.0))
    return ColumnMoments(total, means, variances, changes, two_valued | (high == low))


def _sums_and_range(family: Family, block: Block) -> tuple[Real, ...]:
    w, X = row_weights(family, block), block.X
    return w.sum(), w @ X, dense(X.min(0)), dense(X.max(0))


def _combine(a: tuple[Real, ...], b: tuple[Real, ...]) -> tuple[Real, ...]:
    return (*map(np.add, a[:-2], b[:-2]), np.minimum(a[-2], b[-2]), np.maximum(a[-1], b[-1]))


def _squares(family: Family, means: NDArray, block: Block) -> NDArray:
    w, X = row_weights(family, block), block.X
    if not is_sparse(X):
        return w @ (X - means) ** 2
    entry_weights = np.repeat(w, np.diff(X.indptr))
    squares = np.bincount(X.indices, entry_weights * (X.data - means[X.indices]) ** 2, len(means))
    return squares + np.maximum(w.sum() - np.bincount(X.indices, entry_weights, len(means)), 0) * means**2
