"""The Tweedie family: a Poisson number of gamma amounts, with the mean μ and the variance φμᵖ, for 1 < p < 2.

The number has the mean μ²⁻ᵖ/(φ(2 − p)), and each amount the shape α = (2 − p)/(p − 1). `aux` holds −log α.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import exp, expm1, log, where
from numpy.typing import NDArray
from scipy.special import expit

from bayesglm.data.cells import Cells
from bayesglm.families.auxiliary import Positive, Proportion, Several
from bayesglm.families.base import Constraint, Freedom
from bayesglm.families.control import iterate, when
from bayesglm.families.differentiated import Differentiated, remembered
from bayesglm.families.jets import softplus, stirling_remainder
from bayesglm.families.links import unchanged
from bayesglm.families.special import HALF_LOG_2PI, Real
from bayesglm.families.tails import gamma_tails, log1mexp, with_complement
from bayesglm.families.tweedie_series import log_series

LOG_Y, SIZE = 1, 2  # the statistics that follow y; the first is zero where y is
COUNTLESS = 1e15  # a Poisson mean beyond which the number of amounts adds nothing to the variance
GAMMA_LIKE = 28.0  # a logit of p − 1 past which the tails no longer change
SYMBOLIC_TERMS = 64


@dataclass(frozen=True)
class Power(Proportion):
    def runaway(self, value: float) -> str:
        if value > log(1e-4):
            return ""
        return (
            "the likelihood has no maximum: it grows without bound as power tends to 1, since the responses are "
            "multiples of one amount; for counts use family='negative_binomial', or hold power with Fixed"
        )

    def at_limit(self, value: float, centre: NDArray) -> str:
        if value < log(1e6):
            return ""
        return "the response has no zeros and a gamma suits it best, so power is 2 and this is the gamma fit"


def _log_count(log_mean: Real, log_dispersion: Real, t: Real) -> Real:
    """The log of the expected number of amounts. t is the logit of p − 1."""
    log_rest = -softplus(t)
    return exp(log_rest) * log_mean - (log_dispersion + log_rest)


@remembered
def _at_own_mean(y: Real, dispersion: Real, t: Real) -> tuple[Real, Real]:
    """The expected number of amounts where μ = y, and the series."""
    count = exp(_log_count(y[LOG_Y], log(dispersion) - log(y[SIZE]), t))
    return count, log_series(count, exp(-t), y[0] > 0)


def _draw(rng: np.random.Generator, mean: NDArray, dispersion: Real, t: Real) -> NDArray:
    expected = mean ** expit(-t) / (dispersion * expit(-t))
    count = where(expected < COUNTLESS, rng.poisson(np.fmin(expected, COUNTLESS)), expected)
    return rng.standard_gamma(count * exp(-t)) * (dispersion * expit(t) * mean ** expit(t))


def _tail(log_y: NDArray, eta: NDArray, log_dispersion: NDArray, t: NDArray) -> tuple[NDArray, NDArray]:
    """`log_tails` at y > 0. That on y's side of the mean is summed over the numbers of amounts that could make y."""

    def add_term(total: Real, j: Real, stride: Real, last: Real, upper: Real, *given: Real) -> tuple[Real, ...]:
        log_count, alpha, log_x = given
        (below, above), gap = gamma_tails(j * alpha, log_x), log_count - log(j)
        log_poisson = j * (gap - expm1(gap)) - 0.5 * log(j) - HALF_LOG_2PI - stirling_remainder(j)
        return np.logaddexp(total, log(stride) + log_poisson + where(upper, above, below)), j + stride, j < last

    t = np.minimum(t, GAMMA_LIKE)
    log_count, upper = _log_count(eta, log_dispersion, t), log_y > eta
    peak = exp(_log_count(log_y, log_dispersion, t))
    stride = np.maximum(np.floor(np.sqrt(peak * expit(t)) / 2), 1)
    first, last = np.maximum(np.floor(peak - 9 * np.sqrt(peak)), 1), peak + 9 * np.sqrt(peak) + 15
    log_x = log_y - log_dispersion + softplus(-t) - expit(t) * eta
    given = [stride, last, upper, log_count, exp(-t), log_x]
    near = np.minimum(iterate(add_term, [where(upper, -np.inf, -exp(log_count)), first], given)[0], 0.0)
    return with_complement(near, ~upper)


class Tweedie(Differentiated):
    name = "tweedie"
    links: ClassVar = {"log": unchanged}
    aux = Several((Positive("dispersion", power=-1.0), Power("power", 1.0, 2.0)))
    size_keyword = "variance_weights"
    bounds = (0.0, np.inf)
    resolution = 1e-7

    @staticmethod
    def density(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        (dispersion, t), positive, ratio = aux, y[0] > 0, eta - y[LOG_Y]
        (count, series), alpha, rest = _at_own_mean(y, dispersion, t), exp(-t), exp(-softplus(t))
        # Half the deviance for each amount that is expected at μ = y, in a form that stays exact as p tends to 2
        fall = expm1(rest * ratio) + alpha * expm1(-exp(-softplus(-t)) * where(positive, ratio, 0.0))
        fall = where(positive, fall, exp(rest * ratio))
        return (series - count * fall) / y[SIZE]

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        (y,) = response
        y.require(y.values >= 0, f"not be negative for family={self.name!r}")
        sizes = size.values if size else np.ones(len(y.values))
        return np.stack([y.values, log(where(y.values > 0, y.values, 1.0)), sizes]), sizes if size else None

    def masses(self, y: NDArray) -> Real:
        return y[0] == 0

    def kinds(self, y: NDArray) -> Real:
        # Rows of a like size need a like number of terms.
        return y[0] * y[SIZE] ** 2

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -y[LOG_Y]

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        mean = where(y[0] > 0, y[0], 0.1 * centre[0] or 1.0)
        return log(mean)[None], np.sqrt(mean)  # the weights of p = 1.5, where the search begins

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return np.r_[log(residual_cov[0]), 0.0]

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        # φ has the units of y²⁻ᵖ, so the less is known of it the farther y is from one.
        return self.start_aux(spread, centre), np.array([np.hypot(3.0, log(centre[0] or 1.0) / 4), 1.5])

    def recession(self, y: NDArray) -> list[Constraint]:
        up = np.eye(3)[0]
        return [(y[0] > 0, up), (y[0] >= 0, -up)]

    def freedom(self, y: NDArray) -> list[Freedom]:
        # A zero is fitted ever better as the dispersion grows, too.
        mean, _, power = super().freedom(y)
        return [mean, Freedom(False, y[0] == 0), power]

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return aux[0] * exp(eta * (1 + expit(aux[1])))

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return _draw(rng, exp(eta[0]), aux[0] / size, aux[1])

    def log_tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> tuple[NDArray, NDArray]:
        value, *parameters = np.broadcast_arrays(value, eta[0], log(aux[0] / size), aux[1])
        at_zero = where(value < 0, -np.inf, -exp(_log_count(*parameters)))
        return when(
            value > 0, lambda y, *rest: _tail(log(y), *rest), [value, *parameters], (at_zero, log1mexp(at_zero))
        )

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        import pytensor.tensor as pt

        def logp(y: Any, mean: Any, dispersion: Any, power: Any) -> Any:
            # A fixed number of terms, spaced at up to half the standard deviation of their bell
            positive, rest = pt.where(y > 0, y, 1.0), 2 - power
            alpha, peak = rest / (power - 1), positive**rest / (dispersion * rest)
            count, x = mean**rest / (dispersion * rest), positive / (dispersion * (power - 1) * mean ** (power - 1))
            sd = pt.sqrt(peak * (power - 1))
            stride = pt.maximum(pt.floor(sd / 2), 1)
            j = pt.maximum(pt.floor(peak - 9 * sd), 1)[..., None] + stride[..., None] * np.arange(SYMBOLIC_TERMS)
            terms = j * (pt.log(count) + alpha * pt.log(x))[..., None] - pt.gammaln(j + 1)
            series = pm.math.logsumexp(terms - pt.gammaln(j * alpha[..., None]), axis=-1, keepdims=False)
            return pt.where(y > 0, series + pt.log(stride / positive) - x, pt.where(y < 0, -np.inf, 0.0)) - count

        def random(mean: NDArray, dispersion: NDArray, power: NDArray, rng: np.random.Generator, size: Any) -> NDArray:
            mean = mean if size is None else np.broadcast_to(mean, size)
            return _draw(rng, mean, dispersion, log((power - 1) / (2 - power)))

        return pm.CustomDist(name, pt.exp(eta), aux[0] / size, aux[1], logp=logp, random=random, **options)
