"""Start values: weighted least squares on the link scale, moved inside the link's domain if need be."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import block_diag

from bayesglm.data.rows import Block, Rows
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.families.special import Real
from bayesglm.linalg.cholesky import Cholesky, Penalty
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import Matrix, dense, gram, is_sparse, product

# The largest variance inflations at which normal equations keep 13, 10 and 3 digits.
ORTHOGONAL, WELL_CONDITIONED, DETERMINED = 1e3, 1e6, 1e13
CANCELLATION = 1e-3  # a residual sum of squares under this share of the total is recomputed from the residuals
SETTLED = 0.01  # of the residual sum of squares, that a refinement may still explain
SHRINKAGE = 1e-3  # a ridge that lets conjugate gradients finish soon; a start needs no more
FEASIBILITY_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class WorkingData:
    """The least-squares problem that stands in for a model before any coefficient is known.

    Each part has a regression of its own, whose response is zero, so that its coefficients make up for its offset.
    """

    family: Family
    rows: Rows
    centre: NDArray  # the mean response
    spans: tuple[slice, ...] = ()

    @classmethod
    def of(cls, family: Family, rows: Rows, spans: tuple[slice, ...]) -> "WorkingData":
        total, weight = rows.reduce(lambda block: (block.total(family.observed(block.y)), block.total(1.0)))
        return cls(family, rows, total / weight, spans)

    @property
    def of_mean(self) -> slice:
        """The mean's columns."""
        return self.spans[0] if self.spans else slice(None)

    def regressions(self, block: Block) -> list[tuple[Matrix, NDArray, Real]]:
        """For the mean and then each part: its columns, its working response less the offset, and the weights."""
        z, weight = self.family.working_response(block.y, block.sizes, self.centre)
        if not self.spans:
            return [(block.X, z if block.offset is None else z - block.offset, block.weigh(weight))]
        z = np.vstack([z, np.zeros((len(self.family.parts), len(block)))])
        z = z if block.offset is None else z - block.offset
        weights = [block.weigh(weight), *(block.counts * rows for rows in self.family.informs(block.y)[1:])]
        return list(zip(block.parts, z[:, None], weights))

    def sums(self, explicit: bool, block: Block) -> tuple[Matrix, NDArray, float, NDArray]:
        """XᵀWX or its diagonal, ZWX, and the mean's total weight and ZWZᵀ. Cutpoints add ones to X in the first."""
        each, ones = self.regressions(block), np.ones((len(block), 1))
        X, z, w = each[0]
        if not explicit:
            matrix = np.concatenate([(w * ones[:, 0]) @ (X * X) for X, _, w in each])
        elif self.spans:
            grams = [gram(X, w) for X, _, w in each]
            matrix = sparse.block_diag(grams, format="csr") if is_sparse(X) else block_diag(*grams)
        elif self.family.aux.is_location:
            wider = sparse.hstack([X, sparse.csr_array(ones)], format="csr") if is_sparse(X) else np.hstack([X, ones])
            matrix = gram(wider, w)
        else:
            matrix = gram(X, w)
        weighted = z * w
        right = np.hstack([product(weighted, X), *(product(z * w, X) for X, z, w in each[1:])])
        return matrix, right, np.sum(w) if np.ndim(w) else w * len(block), product(weighted, z.T)

    def residual_sums(self, coef: NDArray, block: Block) -> tuple[NDArray, NDArray, NDArray]:
        """The mean's residuals' products with themselves and with X, and the size of the terms that make them."""
        (X, z, w), right = self.regressions(block)[0], np.zeros_like(coef)
        residual = z - (X @ coef[:, self.of_mean].T).T
        weighted = residual * w
        right[:, self.of_mean] = product(weighted, X)
        # Rounding errors follow the size of η where it has units, and are absolute on a log scale.
        offset = 0 if block.offset is None else block.offset[0] if self.spans else block.offset
        size = abs(z) + abs(offset) + (not self.family.link.has_units)
        return weighted @ residual.T, right, np.einsum("kn,kn->k", size * w, size)

    def product(self, direction: NDArray) -> NDArray:
        def of_block(block: Block) -> NDArray:
            each = zip(self.regressions(block), self.spans or [self.of_mean])
            return np.concatenate([(w * (X @ direction[span])) @ X for (X, _, w), span in each])

        return self.rows.reduce(of_block)

    def column_sums(self, block: Block) -> NDArray:
        return np.concatenate([(w * np.ones(len(block))) @ X for X, _, w in self.regressions(block)])

    def residual_products(self, coef: NDArray) -> NDArray:
        return self.rows.reduce(partial(self.residual_sums, coef))[0]

    def margin(self, coef: NDArray) -> float:
        """How far inside the link's domain every η lies."""
        return self.rows.reduce(lambda block: self.family.margin(block.eta(coef)).min(), min)


class Regression(NamedTuple):
    coef: NDArray  # (width, p)
    residual_products: NDArray  # (width, width)
    exact: NDArray  # for each outcome, whether nothing but rounding is left


class NormalEquations:
    """`ridge` stands for the proper priors. It is used only if the rows alone do not determine the coefficients."""

    def __init__(self, data: WorkingData, diagonal: NDArray, explicit: bool, ridge: Penalty | None = None) -> None:
        matrix, self.right, self.weight, self.totals = data.rows.reduce(partial(data.sums, explicit))
        squares = matrix.diagonal() if explicit else matrix
        if not np.isfinite(squares).all() or not np.isfinite(self.right).all():
            raise BayesGLMError(
                "the data holds numbers whose squares overflow; change the units of the largest columns"
            )
        self.data, self.squares, self.inflation = data, squares[: self.right.shape[1]], np.inf
        self.factor = Cholesky(matrix, diagonal) if explicit else None
        if self.factor is not None and self.factor.definite:
            self.inflation = (self.factor.root.variances * squares).max(initial=0)
        self.determined = self.inflation < (WELL_CONDITIONED if ridge is None else DETERMINED)
        self.solve: Callable[[NDArray], NDArray]
        if data.family.aux.is_location:
            self.solve = np.zeros_like
        elif self.factor is None:
            shrink = SHRINKAGE * squares + 1e-300
            self.solve = Operator(lambda x: data.product(x) + shrink * x, squares + shrink).solve
        else:
            self.solve = (
                self.factor if self.determined or not ridge else Cholesky(matrix, diagonal, penalty=ridge)
            ).solve

    def regress(self) -> Regression:
        """Solve and, unless that has kept twelve digits, refine from the true residuals."""
        coef, family = self.solve(self.right.T).T, self.data.family
        if not family.resolution:
            return Regression(coef, np.eye(len(coef)), np.zeros(len(coef), bool))
        if family.quadratic and self.inflation < ORTHOGONAL:
            remainder = self.totals - coef @ self.right.T
            if np.linalg.eigvalsh(remainder - CANCELLATION * np.diag(np.diag(self.totals)))[0] > 0:
                return Regression(coef, (remainder + remainder.T) / 2, np.zeros(len(coef), bool))
        for _ in range(2):
            products, right, size = self.data.rows.reduce(partial(self.data.residual_sums, coef))
            correction = self.solve(right.T).T if self.determined else np.zeros_like(coef)
            explained = correction @ right.T
            coef = coef + correction
            if (np.diag(explained) <= SETTLED * np.diag(products)).all():
                break
        products = products - explained
        return Regression(coef, products, np.diag(products) <= family.resolution**2 * size)

    @cached_property
    def ones(self) -> NDArray:
        """The coefficients that come nearest to η = 1 in each predictor, exactly so with an intercept."""
        return self.solve(self.data.rows.reduce(self.data.column_sums))

    def coefficients(self, regression: Regression) -> NDArray:
        """The regression's, moved inside the link's domain."""
        coef, own = regression.coef.copy(), self.data.of_mean
        if self.data.family.bounded:
            coef[:, own] = self._inside_domain(coef)[:, own]
        return coef

    def level(self) -> tuple[NDArray, NDArray]:
        """The mean's η at the mean response, and `ones`."""
        family, (low, high) = self.data.family, self.data.family.bounds
        centre = np.clip(self.data.centre, low + 1e-300, np.nextafter(high, low))
        return family.link.of_mean(centre)[: family.mean_width, None], self.ones[None]

    def _inside_domain(self, coef: NDArray) -> NDArray:
        """Coefficients near `coef` under which every η lies inside the link's domain."""
        data = self.data
        if data.margin(coef) > 0:
            return coef
        typical, ones = self.level()
        inside = ones * (typical - np.sign(typical) * min(data.margin(0 * ones), 0))
        if not data.margin(inside) > 0:
            inside = self._feasible(abs(typical.item()))
        while not data.margin(coef) > 0:
            coef = (coef + inside) / 2
        return (coef + inside) / 2

    def _feasible(self, unit: float) -> NDArray:
        """Maximize the smallest margin, up to one `unit`, by a linear program on a sample of the rows."""
        from scipy.optimize import linprog

        family, rows, squares = self.data.family, self.data.rows, self.squares
        block = rows.thinned(1 + rows.n // FEASIBILITY_ROWS).gather()
        scale = np.sqrt(squares.max() / np.maximum(squares, 1e-300)) / abs(dense(block.X)).max()
        X, offset = np.zeros(block.X.shape), block.eta(np.zeros((1, len(scale))))[0]
        X[:, self.data.of_mean] = (dense(block.X) * scale)[:, self.data.of_mean]
        ends = [(sign, end) for sign, end in zip((-1, 1), family.domain) if np.isfinite(end)]
        result = linprog(
            -np.eye(len(scale) + 1)[-1],
            np.vstack([np.c_[sign * X, np.ones(len(X))] for sign, _ in ends]),
            np.concatenate([sign * (end - offset) / unit for sign, end in ends]),
            bounds=[(None, None)] * len(scale) + [(None, 1)],
        )
        if not result.success or not self.data.margin(coef := (result.x[:-1] * scale * unit)[None]) > 0:
            means = "make every mean positive" if np.isinf(family.bounds[1]) else "keep every mean between 0 and 1"
            raise BayesGLMError(
                f"no coefficients {means} under the {family.link.name} link; add an intercept, or use another link, "
                f"such as link={family.unbounded_link!r}"
            )
        return coef
