"""The marginal log posterior, as a function of θ: the coefficients, `aux` and then φ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import LARGEST_LOG_STEP, PriorTerms
from bayesglm.marginal.coordinates import Coordinates, Logarithmic
from bayesglm.marginal.laplace import Integral, Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.pattern import ByFactor

Integrator = Callable[[NDArray, ByFactor], Integral | None]

LARGEST_ROOT_STEP = 1.0  # in a log sd, or in an entry of Λ as a multiple of its row's size


@dataclass(frozen=True, eq=False)
class Marginal:
    """The search sees x, the elements of θ that are `free`. The others stay as in `base`."""

    integrator: Integrator
    prior: PriorTerms
    coordinates: Coordinates
    base: NDArray
    free: NDArray

    @cached_property
    def is_phi(self) -> NDArray:
        """For each element of x."""
        return (np.arange(len(self.base)) >= self.prior.layout.size)[self.free]

    @cached_property
    def is_coef(self) -> NDArray:
        return (np.arange(len(self.base)) < self.prior.layout.coef.stop)[self.free]

    @cached_property
    def is_logged(self) -> NDArray:
        """The logarithms of positive `aux`."""
        return np.r_[self.prior.layout.logged, np.zeros(self.is_phi.sum(), bool)][self.free]

    def theta(self, x: NDArray) -> NDArray:
        theta = self.base.copy()
        theta[self.free] = x
        return theta

    def split(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The common parameters and φ."""
        common, phi = np.split(self.theta(x), [self.prior.layout.size])
        return common, phi

    def arguments(self, x: NDArray) -> tuple[NDArray, ByFactor]:
        common, phi = self.split(x)
        return common, self.coordinates.roots(phi)[0]

    def gradient(self, x: NDArray) -> tuple[float, NDArray]:
        """The value and the gradient, or NaN where the effects have no mode."""
        common, phi = self.split(x)
        roots, log_prior = self.coordinates.roots(phi)
        if not np.isfinite(log_prior) or (integral := self.integrator(common, roots)) is None:
            return np.nan, np.full(len(x), np.nan)
        prior, (on_roots, on_prior) = self.prior.expand(common), self.coordinates.derivatives(phi)
        on_phi = [(integral.roots[f] * own).sum() for f, own in zip(self.coordinates.entries[0], on_roots)]
        gradient = np.r_[integral.common + prior.gradient, on_prior + on_phi]
        return integral.value + prior.value + log_prior, gradient[self.free]

    def rounding(self, x: NDArray, value: float) -> float:
        """The gradient's error, in standard errors. Quadrature's is that of the values by which it weighs its nodes."""
        if isinstance(self.integrator, Linear):
            return self.integrator.rounding(self.split(x)[0])
        return np.spacing(self.integrator.sharpest if isinstance(self.integrator, Laplace) else abs(value))

    def phi_scales(self, x: NDArray) -> NDArray:
        """A large change in each element of φ."""
        if isinstance(self.coordinates, Logarithmic):
            return np.ones(self.is_phi.sum())
        roots = self.arguments(x)[1]
        return np.array([max(np.linalg.norm(roots[f][row]), 1.0) for f, row, _ in self.coordinates.entries.T])

    def longest(self, x: NDArray, step: NDArray) -> float:
        shares = np.r_[
            step[self.is_logged] / LARGEST_LOG_STEP, step[self.is_phi] / (LARGEST_ROOT_STEP * self.phi_scales(x))
        ]
        return 1 / abs(shares).max(initial=1.0)
