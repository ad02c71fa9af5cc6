"""The beta-binomial family: successes in trials that share a probability drawn from Beta(μφ, (1 − μ)φ)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import exp, log
from numpy.typing import NDArray
from scipy.special import expit, gammaln, logit, logsumexp

from bayesglm.data.cells import Cells, rounded
from bayesglm.errors import BayesGLMError, show
from bayesglm.families.auxiliary import Distribution, Positive
from bayesglm.families.base import Constraint, Family, Freedom
from bayesglm.families.differentiated import Differentiated
from bayesglm.families.jets import lift, softplus, value_of
from bayesglm.families.links import unchanged
from bayesglm.families.negative_binomial import NegativeBinomial
from bayesglm.families.special import Real

SUCCESSES, TRIALS = 1, 2  # the statistics that follow the share of successes
TYPICAL_PRECISION = 10.0
CELLS = 2**18  # probabilities that `log_tails` holds at a time


@dataclass(frozen=True)
class Precision(Positive):
    levels_off = True
    proper_default = Distribution("HalfCauchy", (TYPICAL_PRECISION,))

    def runaway(self, value: float) -> str:
        if value > 1e-6:
            return ""
        return (
            "in every row all trials succeed or all fail, so precision tends to zero and a row is one observation; "
            "use family='bernoulli'"
        )

    def at_limit(self, value: float, centre: NDArray) -> str:
        if value < 1e9:
            return ""
        return "the successes show no over-dispersion, so precision is infinite and this is the binomial fit"


def _rising(k: Real, log_a: Real) -> Real:
    """log a(a + 1)…(a + k − 1) − k log a, which tends to zero as a grows."""
    value, slope, second = NegativeBinomial.normalizer(k, exp(value_of(log_a)))
    return lift([log_a], value, [slope], [[second]])


def _log_sequence(successes: Real, trials: Real, eta: Real, precision: Real) -> Real:
    """The log probability of these successes in one given order."""
    failures, log_precision, log_rest = trials - successes, log(precision), -softplus(eta)
    log_mean = eta + log_rest
    binomial = successes * log_mean + failures * log_rest
    urn = _rising(successes, log_precision + log_mean) + _rising(failures, log_precision + log_rest)
    return binomial + urn - _rising(trials, log_precision)


def _log_orders(successes: NDArray, trials: NDArray) -> NDArray:
    return gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)


class BetaBinomial(Differentiated):
    name = "beta_binomial"
    links: ClassVar = {"logit": unchanged}
    aux = Precision("precision")
    size_keyword = "trials"
    bounds = (0.0, 1.0)
    discrete = True

    @classmethod
    def variant(cls, has_trials: bool) -> type[Family]:
        if not has_trials:
            raise BayesGLMError(f"family={cls.name!r} needs trials=; for single trials use family='bernoulli'")
        return cls

    @staticmethod
    def density(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        return _log_sequence(y[SUCCESSES], y[TRIALS], eta, aux[0]) / np.maximum(y[TRIALS], 1.0)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        assert size is not None
        advice = f"give the successes and not their share, as in I(share * {size.name})"
        y, trials = response[0].require_counts(f"for family={self.name!r}", advice), rounded(size.values)
        y.require(y.values <= trials, f"not exceed the trials in {show(size.name)}")
        return np.stack([y.values / np.maximum(trials, 1), y.values, trials]), trials

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y[SUCCESSES]

    def log_base(self, y: NDArray, size: Real) -> Real:
        return _log_orders(y[SUCCESSES], y[TRIALS])

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        share = (y[SUCCESSES] + 0.5) / (y[TRIALS] + 1)
        return logit(share)[None], share * (1 - share) / (1 + y[TRIALS] / TYPICAL_PRECISION)

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return np.log([TYPICAL_PRECISION])

    def starts(self, aux: NDArray) -> list[NDArray]:
        # Rows with many trials and rows with few may each have a maximum of their own.
        return [np.log([1.0]), np.log([1e4])]

    def recession(self, y: NDArray) -> list[Constraint]:
        up = np.eye(2)[0]
        return [(y[0] > 0, up), (y[0] < 1, -up)]

    def freedom(self, y: NDArray) -> list[Freedom]:
        # Where all trials agree, the likelihood rises as the precision falls.
        return [super().freedom(y)[0], Freedom((y[0] == 0) | (y[0] == 1), y[TRIALS] <= 1)]

    def informs(self, y: NDArray) -> list[Real]:
        return [True, y[TRIALS] > 1]

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return expit(eta) * expit(-eta)

    def response_variance(self, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self.unit_variance(eta, aux) * (aux[0] + size) / ((aux[0] + 1) * size)

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return (y[0] - expit(eta[0])) ** 2 / (y[TRIALS] * self.response_variance(eta, aux, y[TRIALS])[0])

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        a, b = (np.maximum(aux[0] * expit(sign * eta[0]), 1e-300) for sign in (1, -1))
        return rng.binomial(np.rint(size).astype(np.int64), rng.beta(a, b))

    def log_tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> tuple[NDArray, NDArray]:
        """By summing every probability, each from the one before it."""
        columns = np.broadcast_arrays(value, eta[0], aux[0], size)
        value, eta, precision, trials = (column.reshape(-1, 1) for column in columns)
        a, b, latest = precision * expit(eta), precision * expit(-eta), _log_sequence(0.0, trials, eta, precision)
        tails, first = np.where([value >= 0, value < 0], latest, -np.inf)[..., 0], 1
        while len(rows := np.flatnonzero(trials >= first)):
            n = trials[rows]
            k = np.arange(first, min(first + CELLS // len(rows), n.max()) + 1)
            left = np.maximum(n - k, 0)
            ratios = (left + 1) * (a[rows] + (k - 1)) / (k * (b[rows] + left))
            logs = latest[rows] + np.cumsum(log(ratios), axis=1)
            sides = np.array([k <= value[rows], k > value[rows]]) & (k <= n)
            tails[:, rows] = np.logaddexp(tails[:, rows], logsumexp(np.where(sides, logs, -np.inf), axis=-1))
            latest[rows], first = logs[:, -1:], k[-1] + 1
        lower, upper = (tails - np.logaddexp(*tails)).reshape(2, *columns[0].shape)
        return lower, upper

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        a, b = aux * pm.math.sigmoid(eta), aux * pm.math.sigmoid(-eta)
        return pm.BetaBinomial(name, n=np.asarray(size, np.int64), alpha=a, beta=b, **options)
