"""The lognormal family: log y is normal, with the mean η and the standard deviation σ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import log
from numpy.typing import NDArray

from bayesglm.families.auxiliary import Positive
from bayesglm.families.location import LogLocation
from bayesglm.families.special import HALF_LOG_2PI, Real
from bayesglm.families.tails import Tails, anywhere, normal_tails


class Lognormal(LogLocation):
    name = "lognormal"
    aux = Positive("sigma", power=-2.0)

    @staticmethod
    def density(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        return -0.5 * ((y[1] - eta) / aux[0]) ** 2 - log(aux[0]) - HALF_LOG_2PI

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        return np.exp(eta + aux[0] ** 2 / 2)

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return self.expected(eta, aux) ** 2 * np.expm1(aux[0] ** 2)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self._drawn(eta[0] + aux[0] * rng.standard_normal(eta[0].shape))

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        return normal_tails((log(value) - eta[0]) / aux[0])

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.LogNormal(name, mu=eta, sigma=aux, **options)
