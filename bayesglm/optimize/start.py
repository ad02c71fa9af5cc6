"""Start values: weighted least squares on the link scale, moved inside the link's domain if need be."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.density.conditioning import with_level
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Factorization
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import dense, gram, product

WELL_CONDITIONED = 1e6  # the largest variance inflation at which normal equations keep ten digits


def mean_response(family: Family, rows: Rows) -> NDArray:
    total, weight = rows.reduce(lambda block: (block.total(family.observed(block.y)), block.total(1.0)))
    return total / weight


@dataclass(frozen=True, eq=False)
class WorkingData:
    """The least-squares problem that stands in for a model before any coefficient is known."""

    family: Family
    rows: Rows
    centre: NDArray

    def response(self, block: Block) -> tuple[NDArray, Any]:
        z, weight = self.family.working_response(block.y, block.sizes, self.centre)
        return z if block.offset is None else z - block.offset, block.weigh(weight)

    def sums(self, block: Block) -> tuple[Any, NDArray, float, NDArray]:
        z, w = self.response(block)
        matrix = with_level(block, w) if self.family.aux.is_location else gram(block.X, w)
        weighted = z * w
        return matrix, product(weighted, block.X), np.sum(w) if np.ndim(w) else w * len(block), product(weighted, z.T)

    def residual_sums(self, coef: NDArray, block: Block) -> tuple[NDArray, NDArray, NDArray]:
        z, w = self.response(block)
        residual = z - (block.X @ coef.T).T
        weighted = residual * w
        # Rounding errors follow the size of η where it has units, and are absolute on a log scale.
        size = abs(z) + (0 if block.offset is None else abs(block.offset)) + (not self.family.link.has_units)
        return weighted @ residual.T, product(weighted, block.X), np.einsum("kn,kn->k", size * w, size)

    def product(self, direction: NDArray, block: Block) -> NDArray:
        return (self.response(block)[1] * (block.X @ direction)) @ block.X


@dataclass(frozen=True, eq=False)
class Regression:
    coef: NDArray  # (width, p)
    residual_products: NDArray  # (width, width)
    exact: NDArray  # for each outcome, whether nothing but rounding is left


class NormalEquations:
    """`ridge` stands for the proper priors. It is used only if the rows alone do not determine the coefficients."""

    def __init__(self, data: WorkingData, diagonal: NDArray, explicit: bool, ridge: Any = None) -> None:
        self.data, self.solver = data, None
        self.solve: Callable[..., NDArray]
        if not explicit:
            self.right, squares, self.weight = data.rows.reduce(self._without_gram)
            self.squares, self.well_conditioned, self.determined = squares, True, False
            shrink = 1e-3 * squares + 1e-300
            self.solve = Operator(
                lambda x: data.rows.reduce(partial(data.product, x)) + shrink * x, squares + shrink
            ).solve
            return
        self.gram, self.right, self.weight, self.totals = data.rows.reduce(data.sums)
        p = self.right.shape[1]
        self.squares = self.gram.diagonal()
        if not np.isfinite(self.squares).all() or not np.isfinite(self.right).all():
            raise BayesGLMError(
                "the data holds numbers whose squares overflow; change the units of the largest columns"
            )
        self.solver = Factorization(self.gram, diagonal)
        self.well_conditioned = self.determined = self._is_sound(self.solver, self.squares, WELL_CONDITIONED)
        self.squares, self.solve = self.squares[:p], self.solver.solve
        if data.family.aux.is_location:
            self.solve = np.zeros_like
        elif not self.determined and ridge is not None:
            self.determined = self._is_sound(self.solver, self.squares, 1e13)
            if not self.determined:
                self.solve = Factorization(self.gram + ridge(self), diagonal).solve

    @staticmethod
    def _is_sound(solver: Factorization, squares: NDArray, inflation: float) -> bool:
        return solver.definite and bool((solver.root.variances * squares).max(initial=0) < inflation)

    def _without_gram(self, block: Block) -> tuple[NDArray, NDArray, float]:
        z, w = self.data.response(block)
        w = w * np.ones(len(block))
        return (z * w) @ block.X, w @ (block.X * block.X), w.sum()

    def regress(self) -> Regression:
        """Solve and, unless that has kept twelve digits, refine from the true residuals."""
        coef, family = self.solve(self.right.T).T, self.data.family
        if not family.resolution:
            return Regression(coef, np.eye(family.width), np.zeros(family.width, bool))
        if family.quadratic and self.solver and self._is_sound(self.solver, self.squares, 1e3):
            remainder = self.totals - coef @ self.right.T
            if np.linalg.eigvalsh(remainder - 1e-3 * np.diag(np.diag(self.totals)))[0] > 0:
                return Regression(coef, (remainder + remainder.T) / 2, np.zeros(family.width, bool))
        for _ in range(2):
            products, right, size = self.data.rows.reduce(partial(self.data.residual_sums, coef))
            correction = self.solve(right.T).T if self.determined else np.zeros_like(coef)
            explained = correction @ right.T
            coef = coef + correction
            if (np.diag(explained) <= 0.01 * np.diag(products)).all():
                break
        products = products - explained
        return Regression(coef, products, np.diag(products) <= family.resolution**2 * size)


def constant_fit(data: WorkingData, equations: NormalEquations) -> tuple[float, NDArray]:
    """η at the mean response, and the coefficients that come nearest to η = 1, exactly so with an intercept."""
    typical = data.family.link.of_mean(np.clip(data.centre, *np.add(data.family.bounds, [1e-300, 0])))
    sums = data.rows.reduce(lambda block: (data.response(block)[1] * np.ones(len(block))) @ block.X)
    return float(typical[0]), equations.solve(sums)[None]


def inside_domain(data: WorkingData, equations: NormalEquations, coef: NDArray) -> NDArray:
    """Coefficients near `coef` under which η is positive in every row."""
    rows, link = data.rows, data.family.link

    def lowest(coef: NDArray) -> float:
        return rows.reduce(lambda block: data.family.margin(block.eta(coef)).min(), min)

    if lowest(coef) > 0:
        return coef
    typical, level = constant_fit(data, equations)
    inside = level * (typical - np.sign(typical) * min(lowest(0 * level), 0))
    if not lowest(inside) > 0:
        inside = _feasible(rows, typical, equations.squares, link.name)
    while not lowest(coef) > 0:
        coef = (coef + inside) / 2
    return (coef + inside) / 2


def _feasible(rows: Rows, typical: float, squares: NDArray, link: str) -> NDArray:
    from scipy.optimize import linprog

    block = rows.thinned(1 + rows.n // 50_000).gather()
    scale = np.sqrt(squares.max() / np.maximum(squares, 1e-300)) / abs(dense(block.X)).max()
    offset = np.zeros(len(block)) if block.offset is None else block.offset / typical
    # Maximize the smallest η, up to the typical one.
    bounds = [(None, None)] * len(scale) + [(None, 1)]
    result = linprog(
        -np.eye(len(scale) + 1)[-1], np.c_[-dense(block.X) * scale, np.ones(len(block))], offset, bounds=bounds
    )
    coef = (result.x[:-1] * scale * typical)[None] if result.success else np.zeros((1, len(scale)))
    if not rows.reduce(lambda block: block.eta(coef).min(), min) > 0:
        raise BayesGLMError(
            f"no coefficients make every mean positive under the {link} link; add an intercept, or use link='log'"
        )
    return coef
