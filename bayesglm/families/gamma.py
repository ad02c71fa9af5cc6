"""The gamma family: T(y) = y and a(η) = −log(−η), with η = −1/μ and the dispersion 1/shape."""

from typing import Any, ClassVar

import numpy as np
from numpy import exp, log
from numpy.typing import NDArray

from bayesglm.families.auxiliary import Positive
from bayesglm.families.canonical import Dispersed
from bayesglm.families.links import negated
from bayesglm.families.special import HALF_LOG_2PI, Real, stirling_remainder
from bayesglm.families.tails import Tails, anywhere, gamma_tails


def from_log(eta: Real) -> tuple[Real, Real, Real]:
    rate = exp(-eta)
    return -rate, rate, -rate


def from_identity(eta: Real) -> tuple[Real, Real, Real]:
    rate = 1 / eta
    return -rate, rate * rate, -2 * rate * rate * rate


class Gamma(Dispersed):
    name = "gamma"
    links: ClassVar = {"inverse": negated, "log": from_log, "identity": from_identity}
    aux = Positive("shape")
    bounds = (0.0, np.inf)

    @staticmethod
    def cumulants(eta: Real) -> tuple[Real, Real, Real]:
        mean = -1 / eta
        return -log(-eta), mean, mean * mean

    def parameter(self, mean: Real) -> Real:
        return -1 / mean

    def normalizer_key(self, y: NDArray, size: Real) -> Real:
        return size

    @staticmethod
    def normalizer(key: Real, value: Real) -> tuple[Real, Real, Real]:
        # k log k − k − log Γ(k), for the row's shape k
        k = key * value
        remainder, slope, second = stirling_remainder(k)
        return 0.5 * log(k) - HALF_LOG_2PI - remainder, 0.5 - k * slope, -k * (slope + k * second)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -np.log(y[0])

    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        shape = aux[0] * size
        return rng.gamma(shape, mean / shape)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        shape = aux[0] * size
        return gamma_tails(shape, log(shape) + log(-value * self.parameter_at(eta)))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Gamma(name, alpha=aux * size, beta=aux * size / self.link.symbolic(pm.math, eta), **options)
