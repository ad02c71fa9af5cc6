"""The normal family: T(y) = y and a(η) = η²/2, with the dispersion σ²."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy import exp, log
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.families.auxiliary import Positive
from bayesglm.families.base import Constraint
from bayesglm.families.canonical import Dispersed
from bayesglm.families.links import unchanged
from bayesglm.families.scalar import Derivatives, Terms
from bayesglm.families.special import HALF_LOG_2PI, Real
from bayesglm.families.tails import Tails, anywhere, normal_tails


def from_log(eta: Real) -> tuple[Real, Real, Real]:
    mean = exp(eta)
    return mean, mean, mean


def from_inverse(eta: Real) -> tuple[Real, Real, Real]:
    mean = 1 / eta
    return mean, -mean * mean, 2 * mean * mean * mean


def terms(y: Real, mean: Real, aux: Real) -> Derivatives:
    # Written in the residual, since ηy − η²/2 − y²/2 cancels when the mean is large beside σ.
    precision = 1 / (aux[0] * aux[0])
    residual = y[0] - mean
    slope = precision * residual
    square = slope * residual
    return Derivatives(-0.5 * square, slope, square, precision, 2 * slope, 2 * square)


class Normal(Dispersed):
    name = "normal"
    links: ClassVar = {"identity": unchanged, "log": from_log, "inverse": from_inverse}
    aux = Positive("sigma", power=-2.0)
    mergeable = False
    profile_holds_aux = False
    resolution = 4e-15
    improper_links = ("log", "inverse")

    @staticmethod
    def cumulants(eta: Real) -> tuple[Real, Real, Real]:
        return eta * eta / 2, eta, 1.0

    def _terms(self) -> Terms:
        return terms

    def parameter(self, mean: Real) -> Real:
        return mean

    @property
    def quadratic(self) -> bool:
        return self.reparametrize is unchanged

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return self._statistics(response[0].values), size.values if size else None

    def _statistics(self, y: NDArray) -> NDArray:
        return y[None]

    @staticmethod
    def normalizer(key: Real, value: Real) -> tuple[Real, Real, Real]:
        return -log(value), -1.0, 0.0

    def log_base(self, y: NDArray, size: Real) -> Real:
        return 0.5 * np.log(size) - HALF_LOG_2PI

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        return (y, 1.0) if self.quadratic else super().working_response(y, size, centre)

    def start_mean(self, y: NDArray, size: Real, centre: float) -> NDArray:
        usable = y > 0 if self.link.name == "log" else y != 0
        return np.where(usable, y, 0.01 * abs(centre) or 1.0)

    def recession(self, y: NDArray) -> list[Constraint]:
        # A response that is not positive is fitted ever better as log μ falls.
        up = np.array([1.0, 0.0])
        return [(y[0] > 0, up), (np.ones(y.shape[1], bool), -up)] if self.link.name == "log" else []

    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        return mean + aux[0] / np.sqrt(size) * rng.standard_normal(mean.shape)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        return normal_tails((value - self.parameter_at(eta)) * (np.sqrt(size) / aux[0]))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Normal(name, mu=self.link.symbolic(pm.math, eta), sigma=aux / size**0.5, **options)
