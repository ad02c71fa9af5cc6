"""The inverse Gaussian family: T(y) = y and a(η) = −√(−2η), with η = −1/(2μ²) and the dispersion 1/λ."""

from typing import Any, ClassVar

import numpy as np
from numpy import exp, log
from numpy.typing import NDArray

from bayesglm.families.auxiliary import Positive
from bayesglm.families.canonical import Dispersed
from bayesglm.families.special import HALF_LOG_2PI, Real
from bayesglm.families.tails import Tails, anywhere, log1mexp, normal_tails


def from_inverse_squared(eta: Real) -> tuple[Real, Real, Real]:
    return -0.5 * eta, -0.5, 0.0


def from_log(eta: Real) -> tuple[Real, Real, Real]:
    slope = exp(-2 * eta)
    return -0.5 * slope, slope, -2 * slope


class InverseGaussian(Dispersed):
    name = "inverse_gaussian"
    links: ClassVar = {"inverse_squared": from_inverse_squared, "log": from_log}
    aux = Positive("lambda")
    bounds = (0.0, np.inf)
    improper_links = ("log",)

    @staticmethod
    def cumulants(eta: Real) -> tuple[Real, Real, Real]:
        root = np.sqrt(-2 * eta)
        mean = 1 / root
        return -root, mean, mean * mean * mean

    def parameter(self, mean: Real) -> Real:
        return -0.5 / mean**2

    @staticmethod
    def normalizer(key: Real, value: Real) -> tuple[Real, Real, Real]:
        return 0.5 * log(value), 0.5, 0.0

    def log_base(self, y: NDArray, size: Real) -> Real:
        return 0.5 * np.log(size) - 1.5 * np.log(y[0]) - HALF_LOG_2PI

    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        # Michael, Schucany and Haas (1976). NumPy 2.0's own cancels to a negative draw where μ is far above λ.
        half = mean * rng.standard_normal(mean.shape) ** 2 / (2 * aux[0] * size)
        ratio = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
        return np.where(rng.random(mean.shape) * (1 + ratio) < ratio, mean / ratio, mean * ratio)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        ratio, precision = np.sqrt(-2 * self.parameter_at(eta)), aux[0] * size  # 1/μ and λ
        root = np.sqrt(precision / value)
        lower, upper = normal_tails(root * (value * ratio - 1))
        reflected = 2 * precision * ratio + normal_tails(root * (value * ratio + 1))[1]
        return np.logaddexp(lower, reflected), upper + log1mexp(reflected - upper)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Wald(name, mu=self.link.symbolic(pm.math, eta), lam=aux * size, **options)
