"""The multivariate normal family: several responses, each with its own coefficients, and correlated errors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.errors import ResponseError
from bayesglm.families.auxiliary import Covariance
from bayesglm.families.base import Curvature, Expansion, Family
from bayesglm.families.links import unchanged
from bayesglm.families.normal import Normal
from bayesglm.families.special import HALF_LOG_2PI, Real


def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
    # The density factors into a regression of each residual on those before it.
    width, value = len(eta), 0.0
    for k in range(width):
        slopes = width + k * (k - 1) // 2
        innovation = y[k] - eta[k]
        for j in range(k):
            innovation = innovation - aux[slopes + j] * (y[j] - eta[j])
        slope = innovation * (1 / (aux[k] * aux[k]))
        score[k] = slope
        score[width + k] = slope * innovation
        value = value - 0.5 * slope * innovation
        for j in range(k):
            score[j] = score[j] - aux[slopes + j] * slope
            score[width + slopes + j] = slope * (y[j] - eta[j])
    return value


class MultivariateNormal(Family):
    name = "multivariate_normal"
    links: ClassVar = {"identity": unchanged}
    response = "columns"
    mergeable = False
    resolution = Normal.resolution
    row = staticmethod(row)
    normalizer = staticmethod(Normal.normalizer)
    aux: Covariance

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = ("y1", "y2")) -> None:
        if len(outcomes) < 2:
            raise ResponseError("must name several columns, as in 'y1 + y2 ~ x'; for one, use family='normal'")
        super().__init__(link, outcomes)
        self.aux = Covariance(self.outcomes)

    @property
    def predictors(self) -> tuple[Any, ...]:
        return self.outcomes

    @property
    def quadratic(self) -> bool:
        return True

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return np.stack([y.values for y in response]), None

    def observed(self, y: NDArray) -> NDArray:
        return y

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return np.moveaxis(y, 0, -1)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -self.width * HALF_LOG_2PI

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        value, score = self.value_and_score(y, eta, aux)
        width, residual = self.width, y - eta
        whiten = np.linalg.inv(self.aux.factor(aux))
        hessian = np.zeros((len(score), len(score), y.shape[1]))
        for k, z in enumerate(whiten @ residual):
            # The row is −z²/2 for each whitened innovation z, so its curvature is ∇z ∇zᵀ + z ∇²z.
            slopes = 2 * width + np.flatnonzero(self.aux.pairs[0] == k)
            gradient = np.zeros((len(score), y.shape[1]))
            gradient[:width], gradient[slopes] = -whiten[k, :, None], -residual[:k] / aux[k]
            hessian += gradient[:, None] * gradient
            hessian[width + k] -= 2 * z * gradient
            hessian[:, width + k] -= 2 * z * gradient
            hessian[width + k, width + k] += 2 * z * z
            hessian[slopes, np.arange(k)] += z / aux[k]
        curvature: Curvature = [list(line[: i + 1]) for i, line in enumerate(hessian)]
        return Expansion(value, score, curvature)

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        return y, 1.0

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return self.aux.unconstrained(residual_cov)

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        sd, (own, other) = np.sqrt(np.diag(spread)), self.aux.pairs
        return np.r_[np.log(sd), np.zeros(len(own))], np.r_[np.full(self.width, 3.0), 2.5 * sd[own] / sd[other]]

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return np.diag(self.aux.natural(aux))[:, None] + np.zeros_like(eta)

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return -2 * self.value_and_score(y, eta, aux)[0]

    def unit_deviance(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return ((y - eta) ** 2).sum(0)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        mean = np.moveaxis(eta, 0, -1)
        return mean + np.einsum("...ij,...j->...i", self.aux.factor(aux), rng.standard_normal(mean.shape))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.MvNormal(name, mu=eta, cov=aux, **options)
