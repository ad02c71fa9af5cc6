"""The marginal log posterior, as a function of θ: the coefficients, `aux` and then φ."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import LARGEST_LOG_STEP, PriorTerms
from bayesglm.linalg.matrices import dense, gram
from bayesglm.marginal.coordinates import Coordinates, Natural
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.quadrature import Quadrature
from bayesglm.optimize.members import Member

Integrator = Linear | Laplace | Quadrature | Joint

LARGEST_ROOT_STEP = 1.0  # in a log sd, or in an entry of Λ as a multiple of its row's size


@dataclass(frozen=True, eq=False)
class Marginal:
    """The search sees x, the elements of θ that are `free`. The others stay as in `base`."""

    integrator: Integrator
    prior: PriorTerms
    coordinates: Coordinates
    base: NDArray
    free: NDArray
    limits: Mapping[Member, str] = field(default_factory=dict)  # why each of these is held at an end of its range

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

    @property
    def poles(self) -> int:
        """How often Laplace's approximation has been asked for near one."""
        return 0 if isinstance(self.integrator, Linear) else self.integrator.poles

    def theta(self, x: NDArray) -> NDArray:
        theta = self.base.copy()
        theta[self.free] = x
        return theta

    def split(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The common parameters and φ."""
        theta, size = self.theta(x), self.prior.layout.size
        return theta[:size], theta[size:]

    def arguments(self, x: NDArray) -> tuple[NDArray, ByFactor]:
        common, phi = self.split(x)
        return common, self.coordinates.roots(phi)[0]

    def gradient(self, x: NDArray) -> tuple[float, NDArray]:
        """The value and the gradient, or NaN where the effects have no mode."""
        common, phi = self.split(x)
        at = self.coordinates.expand(phi)
        if not np.isfinite(at.log_prior) or (integral := self.integrator(common, at.roots)) is None:
            return np.nan, np.full(len(x), np.nan)
        # An integral over the coefficients under their priors has the whole prior in it.
        value, slopes = (0.0, 0.0) if isinstance(self.integrator, Joint) else self.prior.expand(common)[:2]
        gradient = np.concatenate([integral.common + slopes, at.gradient(integral.roots)])
        return integral.value + value + at.log_prior, gradient[self.free]

    def prior_curvature(self, common: NDArray) -> NDArray | float:
        """That of the fixed priors on the common parameters, with each one's made positive."""
        prior = self.prior.expand(common)
        return 0.0 if prior.jacobian is None else dense(gram(prior.jacobian, abs(prior.curvatures)))

    def settled(self, x: NDArray) -> "Marginal | None":
        """With the coefficients at their mode, if the integrator finds that. It then holds the solution at x."""
        if not isinstance(integrator := self.integrator, Linear | Joint):
            return self
        if (solution := integrator.solve(*self.arguments(x))) is None:
            return None
        base = self.base.copy()
        base[self.prior.layout.coef] = integrator.columns.widened(solution.coef)
        return replace(self, base=base)

    def rounding(self, x: NDArray, value: float) -> float:
        """The gradient's error, in standard errors. Quadrature's is that of the values by which it weighs its nodes."""
        if isinstance(self.integrator, Linear):
            return self.integrator.rounding(self.split(x)[0])
        return np.spacing(self.integrator.sharpest if isinstance(self.integrator, Laplace | Joint) else abs(value))

    def phi_scales(self, x: NDArray) -> NDArray:
        """A large change in each element of φ."""
        if not isinstance(self.coordinates, Natural):
            return np.ones(self.is_phi.sum())
        return np.maximum(self.coordinates.sizes(x[self.is_phi]), 1.0)

    def longest(self, x: NDArray, step: NDArray) -> float:
        of_aux = abs(step[self.is_logged] / LARGEST_LOG_STEP).max(initial=1.0)
        return 1 / abs(step[self.is_phi] / (LARGEST_ROOT_STEP * self.phi_scales(x))).max(initial=of_aux)
