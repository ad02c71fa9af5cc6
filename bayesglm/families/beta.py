"""The beta family, by its mean μ and precision φ: Beta(μφ, (1 − μ)φ), with T(y) = (log y, log(1 − y))."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy import exp, where
from numpy.typing import NDArray
from scipy.special import digamma, expit, logit

from bayesglm.data.cells import Cells
from bayesglm.families.auxiliary import Positive
from bayesglm.families.base import Curvature
from bayesglm.families.links import TO_LOGIT
from bayesglm.families.scalar import Derivatives, Scalar
from bayesglm.families.special import Real, log_gamma
from bayesglm.families.tails import Tails, anywhere, beta_tails


def terms(y: Real, t: Real, aux: Real) -> Derivatives:
    phi = aux[0]
    odds = exp(-abs(t))
    larger = 1 / (1 + odds)
    mean, rest = where(t > 0, 1.0, odds) * larger, where(t > 0, odds, 1.0) * larger
    a, b = phi * mean, phi * rest
    gamma_a, digamma_a, trigamma_a = log_gamma(a)
    gamma_b, digamma_b, trigamma_b = log_gamma(b)
    gamma_phi, digamma_phi, trigamma_phi = log_gamma(phi)
    residual_a, residual_b = y[1] - digamma_a + digamma_phi, y[2] - digamma_b + digamma_phi
    da = a * rest
    slope = da * (residual_a - residual_b)
    aux_slope = a * residual_a + b * residual_b
    return Derivatives(
        gamma_phi - gamma_a - gamma_b + a * y[1] + b * y[2],
        slope,
        aux_slope,
        da * da * (trigamma_a + trigamma_b) - slope * (rest - mean),
        da * (a * trigamma_a - b * trigamma_b) - slope,
        a * a * trigamma_a + b * b * trigamma_b - phi * phi * trigamma_phi - aux_slope,
    )


class Beta(Scalar):
    name = "beta"
    links: ClassVar = TO_LOGIT
    aux = Positive("precision")
    bounds = (0.0, 1.0)
    resolution = 1e-6
    terms = staticmethod(terms)

    def parameter(self, mean: Real) -> Real:
        return logit(mean)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        (y,) = response
        advice = "divide percentages by 100, and model counts out of a total with family='binomial'"
        y.require((y.values > 0) & (y.values < 1), "lie strictly between 0 and 1 for family='beta'", advice)
        return np.stack([y.values, np.log(y.values), np.log1p(-y.values)]), None

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -y[1] - y[2]

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        mean = self.expected(eta, aux)[0]
        logs = digamma(aux[0] * np.stack([mean, 1 - mean])) - digamma(aux[0])
        return self.expand(np.stack([mean, *logs]), eta, aux).curvature

    @property
    def errors_from_information(self) -> bool:
        return True

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        eta = self.link.of_mean(y[:1])
        return eta, self.reparametrize(eta[0])[1] ** 2 * y[0] * (1 - y[0])

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return -np.log(residual_cov[0])

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        mean = self.expected(eta, aux)
        return mean * (1 - mean) / (1 + aux[0])

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        mean = self.inside(self.expected(eta, aux)[0], 1e-300)
        return self.inside(rng.beta(aux[0] * mean, aux[0] * (1 - mean)), 1e-300)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        t = self.parameter_at(eta)
        return beta_tails(aux[0] * expit(t), aux[0] * expit(-t), logit(value))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        mean = self.link.symbolic(pm.math, eta)
        return pm.Beta(name, alpha=aux * mean, beta=aux * (1 - mean), **options)
