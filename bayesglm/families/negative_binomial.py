"""The negative binomial family: counts with the mean μ and the variance μ + μ²/θ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import exp, log1p
from numpy.typing import NDArray
from scipy.special import gammaln

from bayesglm.data.cells import Cells
from bayesglm.families.auxiliary import Auxiliary, Distribution, Positive
from bayesglm.families.base import Freedom
from bayesglm.families.links import unchanged
from bayesglm.families.poisson import counts, draw_counts
from bayesglm.families.scalar import Derivatives, Scalar
from bayesglm.families.special import Real, stirling_remainder
from bayesglm.families.tails import Tails, anywhere, beta_tails, count_tails


@dataclass(frozen=True)
class Theta(Positive):
    levels_off = True

    def at_limit(self, value: float, centre: NDArray) -> str:
        if value < 1e6 * max(centre[0], 1.0):
            return ""
        return "the counts show no over-dispersion, so theta is infinite and this is the Poisson fit"

    @property
    def default_prior(self) -> tuple[str, NDArray]:
        return "flat on 1/sqrt(theta)", np.array([-0.5])

    def derived(self, natural: NDArray) -> dict[str, NDArray]:
        return {"overdispersion": natural**-0.5}


@dataclass(frozen=True)
class TruncatedTheta(Theta):
    """Without their zeros, counts tend to the logarithmic distribution as θ and μ vanish together."""

    proper_default = Distribution("HalfCauchy", (2.5,))

    def runaway(self, value: float) -> str:
        if value > 1e-5:
            return ""
        return (
            "the likelihood has no maximum: it rises as theta and the mean before truncation go to zero together, "
            'towards the logarithmic distribution; use priors="weak", or hold theta with Fixed'
        )


def terms(y: Real, log_mean: Real, aux: Real) -> Derivatives:
    theta = aux[0]
    mean = exp(log_mean)
    ratio = mean * (1 / theta)
    log_factor, kept = log1p(ratio), 1 / (1 + ratio)
    share = ratio * kept
    total = y[0] + theta
    slope = (y[0] - mean) * kept
    aux_slope = total * share - theta * log_factor
    aux_curvature = theta * (log_factor - 2 * share) + total * share * kept
    value = y[0] * log_mean - total * log_factor
    return Derivatives(value, slope, aux_slope, total * share * kept, -slope * share, aux_curvature)


class NegativeBinomial(Scalar):
    name = "negative_binomial"
    links: ClassVar = {"log": unchanged}
    aux = Theta("theta")
    bounds = (0.0, np.inf)
    discrete = True
    profile_holds_aux = True
    terms = staticmethod(terms)

    def parameter(self, mean: Real) -> Real:
        return np.log(mean)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return counts(response[0], self.name), None

    def normalizer_key(self, y: NDArray, size: Real) -> Real:
        return y[0]

    @staticmethod
    def normalizer(key: Real, value: Real) -> tuple[Real, Real, Real]:
        # log Γ(y + θ) − log Γ(θ) − y log θ, in a form that tends to zero with no cancellation as θ grows
        total = key + value
        upper, upper_slope, upper_second = stirling_remainder(total)
        lower, lower_slope, lower_second = stirling_remainder(value)
        log_factor, share = log1p(key / value), key / total
        change = value * (upper_slope - lower_slope)
        return (
            (total - 0.5) * log_factor - key + upper - lower,
            value * log_factor - key + 0.5 * share + change,
            value * (log_factor - share - 0.5 * share / total) + change + value * value * (upper_second - lower_second),
        )

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -gammaln(y[0] + 1)

    @property
    def errors_from_information(self) -> bool:
        return True

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return np.ones(1)

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        return np.ones(1), np.full(1, 3.0)

    def freedom(self, y: NDArray) -> list[Freedom]:
        return [Freedom(y[0] == 0, False)] * 2  # a zero grows more likely as μ falls, and as θ does

    def truncated_aux(self) -> Auxiliary:
        return TruncatedTheta("theta")

    def rows_for_propriety(self, y: NDArray) -> Real:
        # As θ falls, a positive count's likelihood is of order θ, and each coefficient's range of order 1/θ.
        return y[0] > 0

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        mean = np.exp(eta)
        return mean * (1 + mean / aux[0])

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return draw_counts(rng, np.exp(eta[0]) * (rng.gamma(aux[0], size=eta[0].shape) / aux[0]))

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        theta, logit = aux[0], np.log(aux[0]) - eta[0]
        return count_tails(value, -theta * log1p(exp(-logit)), lambda y, a, t: beta_tails(a, y + 1, t), [theta, logit])

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.NegativeBinomial(name, mu=pm.math.exp(eta), alpha=aux, **options)
