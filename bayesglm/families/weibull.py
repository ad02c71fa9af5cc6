"""The Weibull family: P(Y > y) = exp(−(y/λ)ᵏ), with the scale λ = exp η and the shape k."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import exp, log, maximum, where
from numpy.typing import NDArray
from scipy.special import gammaln

from bayesglm.families.auxiliary import Positive
from bayesglm.families.location import LogLocation
from bayesglm.families.special import Real
from bayesglm.families.tails import Tails, anywhere, log1mexp

RARE = -40.0  # the log of a cumulative hazard that equals the distribution function, to rounding


class Weibull(LogLocation):
    name = "weibull"
    aux = Positive("shape", power=2.0)

    @staticmethod
    def density(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        log_hazard = aux[0] * (y[1] - eta)
        return log_hazard - exp(log_hazard) + log(aux[0])

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        return exp(eta + gammaln(1 + 1 / aux[0]))

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return self.expected(eta, aux) ** 2 * np.expm1(gammaln(1 + 2 / aux[0]) - 2 * gammaln(1 + 1 / aux[0]))

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self._drawn(eta[0] - rng.gumbel(size=eta[0].shape) / aux[0])

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        log_hazard = aux[0] * (log(value) - eta[0])
        return where(log_hazard < RARE, log_hazard, log1mexp(-exp(maximum(log_hazard, RARE)))), -exp(log_hazard)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Weibull(name, alpha=aux, beta=pm.math.exp(eta), **options)
