"""The Dirichlet family, by its mean μ and precision φ: Dirichlet(φμ), with T(y) = log y."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import exp
from numpy.typing import NDArray
from scipy.special import digamma, gammaln

from bayesglm.data.cells import Cells
from bayesglm.families.auxiliary import Positive
from bayesglm.families.base import Curvature, Expansion
from bayesglm.families.softmax import Softmax, exponentiate
from bayesglm.families.special import Real, log_gamma


def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
    width, phi = len(eta), aux[0]
    top, reference, total = exponentiate(eta, score)
    scale = phi / total
    value, digamma_phi, _ = log_gamma(phi)
    alpha = reference * scale
    gamma, digamma_alpha, _ = log_gamma(alpha)
    value = value + alpha * y[width] - gamma
    aux_score = alpha * (y[width] - digamma_alpha + digamma_phi)
    for k in range(width):
        alpha = score[k] * scale
        gamma, digamma_alpha, _ = log_gamma(alpha)
        value = value + alpha * y[k] - gamma
        score[k] = alpha * (y[k] - digamma_alpha + digamma_phi)
        aux_score = aux_score + score[k]
    for k in range(width):
        score[k] = score[k] - aux_score / total * exp(eta[k] - top)
    score[width] = aux_score
    return value


class Dirichlet(Softmax):
    name = "dirichlet"
    response = "columns"
    aux = Positive("precision")
    resolution = 1e-6
    row = staticmethod(row)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        for y in response:
            advice = "divide by the row's total, and model counts with family='multinomial'"
            y.require((y.values > 0) & (y.values < 1), "lie strictly between 0 and 1 for family='dirichlet'", advice)
        shares = np.stack([y.values for y in response])
        total = Cells(" + ".join(y.name for y in response), shares.sum(0), response[0].rows)
        # Shares printed with two decimals miss one by up to half a hundredth each.
        rounded = abs(total.values - 1) <= 0.005 * len(response) + 1e-12
        total.require(rounded, "sum to 1 for family='dirichlet'", "add the remainder as a column, or divide by the sum")
        return np.log(shares / total.values), None

    def observed(self, y: NDArray) -> NDArray:
        return np.exp(y)

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return np.moveaxis(np.exp(y), 0, -1)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -y.sum(0)

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        value, score = self.value_and_score(y, eta, aux)
        share, aux_score = self.expected(eta, aux), score[-1]
        # In log α, the curvature is diagonal but for a term in the precision alone.
        weight = (aux[0] * share) ** 2 * log_gamma(aux[0] * share)[2]
        total = weight.sum(0)
        curvature = [
            [
                (j == k) * (weight[k] - score[k])
                + share[j] * (score[k] - weight[k])
                + share[k] * (score[j] - weight[j] + share[j] * total)
                for j in range(k + 1)
            ]
            for k in range(self.width)
        ]
        cross = [weight[k] - share[k] * total - score[k] for k in range(self.width)]
        return Expansion(value, score, [*curvature, [*cross, total - aux[0] ** 2 * log_gamma(aux[0])[2] - aux_score]])

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        return self.expand(digamma(aux[0] * self.expected(eta, aux)) - digamma(aux[0]), eta, aux).curvature

    @property
    def errors_from_information(self) -> bool:
        return True

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        # A log ratio has a variance of about (1/μ + 1/μ_reference)/φ.
        return y[:-1] - y[-1], 1 / (np.exp(-y[:-1]).mean(0) + np.exp(-y[-1]))

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return -np.log([np.diag(residual_cov).mean()])

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return super().unit_variance(eta, aux) / (1 + aux[0])

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return super().pearson(y, eta, aux) * (1 + aux[0])

    def unit_deviance(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        alpha = aux[0] * np.exp(y)
        saturated = gammaln(aux[0]) + (alpha * y - gammaln(alpha)).sum(0)
        return 2 * abs(saturated - self.value_and_score(y, eta, aux)[0])

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        # Gamma(α) is Gamma(α + 1) U^(1/α). In logarithms, a tiny α does not underflow.
        alpha = np.maximum(aux[0] * self.expected(eta, aux), 1e-300)
        logs = np.log(rng.gamma(alpha + 1)) - rng.standard_exponential(alpha.shape) / alpha
        return np.moveaxis(np.clip(np.exp(logs - np.logaddexp.reduce(logs)), 1e-300, 1 - 2e-16), 0, -1)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Dirichlet(name, a=aux * self.link.symbolic(pm.math, eta), **options)
