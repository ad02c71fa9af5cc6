"""The log posterior in internal coordinates, as a reduction over the rows plus the prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Rows
from bayesglm.density import likelihood
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Factorization
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import dense, gram, is_sparse
from bayesglm.priors.distributions import log_density


@dataclass(frozen=True, eq=False)
class PriorTerms:
    """Independent priors on v = `linear` θ + `exponential` exp(aux), and the term `slope`·aux."""

    shapes: NDArray
    linear: Any
    exponential: NDArray
    slope: NDArray

    @classmethod
    def flat(cls, slope: NDArray) -> "PriorTerms":
        return cls(np.zeros((6, 0)), None, np.zeros((0, len(slope))), slope)

    def __len__(self) -> int:
        return self.shapes.shape[1]

    def values(self, points: NDArray) -> NDArray:
        """The log density at each row of `points`."""
        aux = points[:, points.shape[1] - len(self.slope) :]
        if not len(self):
            return aux @ self.slope
        v = self.linear @ points.T + self.exponential @ np.exp(np.where(self.exponential.any(0), aux, 0.0)).T
        return aux @ self.slope + log_density(self.shapes[..., None], v)[0].sum(0)

    def expand(self, parameters: NDArray) -> tuple[float, NDArray, Any, NDArray, NDArray]:
        """The value and the gradient, then J, c and d of the curvature Jᵀ diag(c) J + diag(d)."""
        first = len(parameters) - len(self.slope)
        gradient, diagonal = np.zeros((2, len(parameters)))
        gradient[first:] = self.slope
        value = self.slope @ parameters[first:]
        if not len(self):
            return value, gradient, None, diagonal[:0], diagonal
        jacobian, v, powers = self.linear, self.linear @ parameters, None
        if self.exponential.any():
            powers = self.exponential * np.exp(np.where(self.exponential.any(0), parameters[first:], 0.0))
            v, padded = v + powers.sum(1), np.pad(powers, ((0, 0), (first, 0)))
            jacobian = jacobian + (type(jacobian)(padded) if is_sparse(jacobian) else padded)
        values, slopes, bends = log_density(self.shapes, v)
        if powers is not None:
            diagonal[first:] = -slopes @ powers
        return value + values.sum(), gradient + slopes @ jacobian, jacobian, bends, diagonal


@dataclass(frozen=True, eq=False)
class Point:
    parameters: NDArray
    value: float
    gradient: NDArray
    factorize: Callable[[], Factorization | Operator]

    @cached_property
    def curvature(self) -> Factorization | Operator:
        return self.factorize()

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum()))


@dataclass(frozen=True, eq=False)
class Objective:
    family: Family
    rows: Rows
    prior: PriorTerms
    diagonal: NDArray  # the parameters on which the Hessian is diagonal
    explicit: bool = True  # whether to form the Hessian
    fixed_aux: bool = False
    hessian_cost: float = 1.0  # roughly, in gradients

    def gradient(self, parameters: NDArray) -> tuple[float, NDArray]:
        value, gradient = self.rows.reduce(partial(likelihood.gradient, self.family, parameters))
        prior_value, prior_gradient, *_ = self.prior.expand(parameters)
        return value + prior_value, self._free(gradient + prior_gradient)

    def evaluate(self, parameters: NDArray) -> Point:
        if not self.explicit:
            return Point(parameters, *self.gradient(parameters), partial(self._operator, parameters))
        value, gradient, hessian = self.rows.reduce(partial(likelihood.expansion, self.family, parameters))
        prior_value, prior_gradient, *prior_curvature = self.prior.expand(parameters)
        if not np.isfinite(hessian.sum()):
            value = np.nan
        factorize = partial(self.factorize, hessian, *prior_curvature)
        return Point(parameters, value + prior_value, self._free(gradient + prior_gradient), factorize)

    def information(self, parameters: NDArray) -> Factorization:
        """The expected curvature of the likelihood alone."""
        return self.factorize(self.rows.reduce(partial(likelihood.information, self.family, parameters)))

    def with_explicit_hessian(self) -> "Objective":
        return replace(self, explicit=True)

    def _free(self, vector: NDArray) -> NDArray:
        if self.fixed_aux:
            vector[len(vector) - self.family.aux.size :] = 0
        return vector

    def factorize(self, hessian: Any, jacobian: Any = None, bends: Any = None, diagonal: Any = None) -> Factorization:
        if jacobian is not None:
            added = gram(jacobian, bends)
            hessian = hessian + (added if is_sparse(hessian) else dense(added)) + _diagonal_like(hessian, diagonal)
        if self.fixed_aux:
            free = self._free(np.ones(hessian.shape[0]))
            hessian = hessian * free * free[:, None] + _diagonal_like(hessian, 1 - free)
        return Factorization(hessian, self.diagonal)

    def _operator(self, parameters: NDArray) -> Operator:
        _, _, jacobian, bends, own = self.prior.expand(parameters)
        # Conjugate gradients need a positive matrix, which the tails of a Student t prior would spoil.
        bends, fixed = abs(bends), 1 - self._free(np.ones(len(parameters)))

        def product(direction: NDArray) -> NDArray:
            free = self._free(direction.copy())
            result = self.rows.reduce(partial(likelihood.hessian_product, self.family, parameters, free)) + own * free
            return (
                self._free(result if jacobian is None else result + (bends * (jacobian @ free)) @ jacobian)
                + fixed * direction
            )

        diagonal = self.rows.reduce(partial(likelihood.hessian_diagonal, self.family, parameters)) + own
        return Operator(
            product, self._free(diagonal if jacobian is None else diagonal + bends @ (jacobian * jacobian)) + fixed
        )


def _diagonal_like(matrix: Any, values: NDArray) -> Any:
    if not is_sparse(matrix):
        return np.diag(values)
    from scipy import sparse

    return sparse.diags_array(values)
