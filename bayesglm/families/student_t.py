"""Student's t family: (y − η)/σ has the t distribution with ν degrees of freedom, so σ is a scale and not an sd."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import log, log1p
from numpy.typing import NDArray

from bayesglm.families.auxiliary import Distribution, Positive, Several
from bayesglm.families.base import Curvature
from bayesglm.families.jets import stirling_remainder
from bayesglm.families.location import Location
from bayesglm.families.special import HALF_LOG_2PI, Real
from bayesglm.families.tails import Tails, anywhere, student_tails

TYPICAL_NU = 8.0
HEAVY_STARTS = ((0.3, 2.0), (0.03, 1.0))  # σ as a share of the residuals' sd, which outliers inflate, and ν


@dataclass(frozen=True)
class Nu(Positive):
    levels_off = True
    proper_default = Distribution("Gamma", (2.0, 0.1))  # as in brms

    def at_limit(self, value: float, centre: NDArray) -> str:
        if value < 1e6:
            return ""
        return "the residuals have no heavier tails than a normal's, so nu is infinite and this is the normal fit"


class StudentT(Location):
    name = "student_t"
    aux = Several((Positive("sigma", power=-2.0), Nu("nu")))

    @property
    def note(self) -> str:
        return "sigma is a scale"

    @staticmethod
    def density(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        sigma, nu = aux
        half = 0.5 * nu
        # log Γ(h + ½) − log Γ(h) − ½ log h at h = ν/2, in a form that tends to zero with no cancellation
        excess = half * log1p(1 / nu) - 0.5 + stirling_remainder(half + 0.5) - stirling_remainder(half)
        return (excess - log(sigma) - HALF_LOG_2PI) - (half + 0.5) * log1p((y[0] - eta) ** 2 * (1 / sigma**2 / nu))

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        # An outlier's own curvature is negative. By symmetry η is orthogonal to `aux`.
        on_eta = (aux[1] + 1) / (aux[1] + 3) / aux[0] ** 2
        return [[on_eta], *([0.0, *line[1:]] for line in self.expand(y, eta, aux).curvature[1:])]

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return np.r_[super().start_aux(residual_cov, centre), np.log(TYPICAL_NU)]

    def starts(self, aux: NDArray) -> list[NDArray]:
        return [np.array([aux[0] + np.log(share), np.log(nu)]) for share, nu in HEAVY_STARTS]

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        return self.start_aux(spread, centre), np.array([3.0, 1.0])

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        """There is none up to ν = 2."""
        sigma, nu = aux
        return np.ones_like(eta) * sigma**2 * nu / np.where(nu > 2, nu - 2, np.nan)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return eta[0] + aux[0] * rng.standard_t(aux[1], eta[0].shape)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        return student_tails((value - eta[0]) / aux[0], aux[1])

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.StudentT(name, mu=eta, sigma=aux[0], nu=aux[1], **options)
