"""The log posterior in internal coordinates, as a reduction over the rows plus the prior."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block, Rows
from bayesglm.density import likelihood
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Cholesky, Penalty
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import NOWHERE, Matrix, is_sparse
from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import log_density

LARGEST_LOG_STEP = 3.0  # a longer step in the logarithm of a positive parameter overshoots where the density is linear


class PriorExpansion(NamedTuple):
    """The curvature is Jᵀ diag(curvatures) J + diag(diagonal), with J the `jacobian`."""

    value: float
    gradient: NDArray
    jacobian: Matrix | None
    curvatures: NDArray
    diagonal: NDArray


@dataclass(frozen=True, eq=False)
class PriorTerms:
    """Independent priors on v = `linear` θ + `exponential` exp(aux), and the term `slope`·aux."""

    layout: Layout
    shapes: NDArray
    linear: Matrix
    exponential: NDArray
    slope: NDArray

    @classmethod
    def flat(cls, layout: Layout, slope: NDArray) -> "PriorTerms":
        return cls(layout, np.zeros((6, 0)), np.zeros((0, layout.size)), np.zeros((0, len(slope))), slope)

    def __len__(self) -> int:
        return self.shapes.shape[1]

    def _exponentials(self, parameters: NDArray) -> NDArray:
        return np.exp(np.where(self.exponential.any(0), parameters[..., self.layout.aux], 0.0))

    def quantities(self, parameters: NDArray) -> NDArray:
        """v, with the priors along the first axis."""
        return self.linear @ parameters.T + self.exponential @ self._exponentials(parameters).T

    def values(self, points: NDArray) -> NDArray:
        """The log density at each row of `points`."""
        densities = log_density(self.shapes[..., None], self.quantities(points))[0]
        return points[:, self.layout.aux] @ self.slope + densities.sum(0)

    def expand(self, parameters: NDArray) -> PriorExpansion:
        layout, jacobian = self.layout, self.linear
        value, gradient = self.slope @ parameters[layout.aux], layout.pack(aux=self.slope)
        if not len(self):
            return PriorExpansion(value, gradient, None, np.zeros(0), layout.pack())
        values, slopes, curvatures = log_density(self.shapes, self.quantities(parameters))
        powers = self.exponential * self._exponentials(parameters)
        if powers.any():
            placed = sparse.csr_array(powers) @ sparse.eye_array(len(self.slope), layout.size, k=layout.aux.start)
            jacobian = jacobian + placed
        diagonal = layout.pack(aux=-slopes @ powers)
        return PriorExpansion(value + values.sum(), gradient + slopes @ jacobian, jacobian, curvatures, diagonal)


@dataclass(frozen=True, eq=False)
class Point:
    parameters: NDArray
    value: float
    gradient: NDArray
    factorize: Callable[[], Cholesky | Operator]
    reach: Callable[[NDArray], float] | None = field(default=None, kw_only=True)  # the share of a step worth trying

    @cached_property
    def curvature(self) -> Cholesky | Operator:
        """Minus the Hessian."""
        return self.factorize()

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum()))


@dataclass(frozen=True, eq=False)
class Objective:
    rows: Rows
    prior: PriorTerms
    diagonal: NDArray  # the columns that share no row, such as a large factor's dummies
    explicit: bool = True  # whether to form the Hessian
    pinned: NDArray = field(default_factory=NOWHERE.copy)  # the positions of the parameters that are held

    @property
    def layout(self) -> Layout:
        return self.prior.layout

    @property
    def family(self) -> Family:
        return self.layout.family

    @cached_property
    def free(self) -> NDArray:
        """1 for the parameters that vary, and 0 for those that are held."""
        free = self.layout.pack(coef=1.0, aux=1.0)
        free[self.pinned] = 0
        return free

    @property
    def held(self) -> NDArray:
        return self.free == 0

    def holding(self, chosen: NDArray | slice) -> "Objective":
        """With these parameters held too."""
        held = self.held
        held[chosen] = True
        return replace(self, pinned=np.flatnonzero(held))

    def longest(self, step: NDArray) -> float:
        """The share of a step that changes no positive `aux`, and no odds, by more than a moderate factor."""
        logarithms = self.layout.logged if self.family.plain else self.layout.aux
        return LARGEST_LOG_STEP / abs(step[logarithms]).max(initial=LARGEST_LOG_STEP)

    def reach(self, parameters: NDArray, step: NDArray) -> float:
        """The same for the rows' values of the parts."""
        if not self.family.parts:
            return 1.0
        return 1 / self.rows.reduce(partial(_overshoot, self.family, parameters, step), max)

    def gradient(self, parameters: NDArray) -> tuple[float, NDArray]:
        """The value and the gradient."""
        value, gradient = self.rows.reduce(partial(likelihood.gradient, self.family, parameters))
        prior = self.prior.expand(parameters)
        return value + prior.value, (gradient + prior.gradient) * self.free

    def evaluate(self, parameters: NDArray) -> Point:
        reach = partial(self.reach, parameters)
        if not self.explicit:
            return Point(parameters, *self.gradient(parameters), partial(self._operator, parameters), reach=reach)
        value, gradient, hessian = self.rows.reduce(partial(likelihood.expansion, self.family, parameters, trial=True))
        prior = self.prior.expand(parameters)
        value = value + prior.value if np.isfinite(hessian.sum()) else np.nan
        gradient = (gradient + prior.gradient) * self.free
        return Point(parameters, value, gradient, partial(self.factorize, hessian, prior), reach=reach)

    def information(self, parameters: NDArray) -> Cholesky:
        """The expected curvature of the likelihood alone."""
        return self.factorize(self.rows.reduce(partial(likelihood.information, self.family, parameters)))

    def with_explicit_hessian(self) -> "Objective":
        return replace(self, explicit=True)

    def factorize(self, hessian: Matrix, prior: PriorExpansion | None = None) -> Cholesky:
        """A held parameter gets a row of the identity, so that no step moves it."""
        free, diagonal, penalty = self.free, 1 - self.free, None
        if prior is not None and prior.jacobian is not None:
            diagonal, penalty = diagonal + free * prior.diagonal, Penalty(prior.jacobian * free, prior.curvatures)
        if not free.all():
            hessian = hessian * free * free[:, None]
        if diagonal.any():
            hessian = hessian + (sparse.diags_array(diagonal) if is_sparse(hessian) else np.diag(diagonal))
        if penalty is not None and is_sparse(penalty.J):
            penalty = penalty._replace(J=sparse.csr_array(penalty.J))
        return Cholesky(hessian, self.layout.positions("coef")[:, self.diagonal].T, penalty=penalty)

    def _operator(self, parameters: NDArray) -> Operator:
        prior, free = self.prior.expand(parameters), self.free
        # Conjugate gradients need a positive matrix, which the tails of a Student t prior would spoil.
        J, weights = self.prior.linear if prior.jacobian is None else prior.jacobian, abs(prior.curvatures)

        def product(direction: NDArray) -> NDArray:
            move = free * direction
            rows = self.rows.reduce(partial(likelihood.hessian_product, self.family, parameters, move))
            return np.where(free, rows + prior.diagonal * move + (weights * (J @ move)) @ J, direction)

        rows = self.rows.reduce(partial(likelihood.hessian_diagonal, self.family, parameters))
        return Operator(product, np.where(free, rows + prior.diagonal + weights @ (J * J), 1.0))


def _overshoot(family: Family, parameters: NDArray, step: NDArray, block: Block) -> float:
    """By what factor a step is too long for some part. A row that is far out already may go half as far again."""
    ratios = (
        abs(X @ step[span]) / np.maximum(abs(X @ parameters[span]) / 2, LARGEST_LOG_STEP)
        for X, span in zip(block.parts[1:], block.spans[1:])
    )
    return max(ratio.max(initial=1.0) for ratio in ratios)
