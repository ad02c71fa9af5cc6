"""The Bernoulli and binomial families: T(y) = y and a(η) = log(1 + exp η) for each trial."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy import exp, expm1, log
from numpy.typing import NDArray
from scipy.special import gammaln, logit

from bayesglm.data.cells import Cells, rounded
from bayesglm.errors import ResponseError, listing, show
from bayesglm.families.base import Family
from bayesglm.families.canonical import Canonical
from bayesglm.families.links import TO_LOGIT
from bayesglm.families.special import Real, logistic
from bayesglm.families.tails import Tails, anywhere, beta_tails


def from_log(eta: Real) -> tuple[Real, Real, Real]:
    slope = -1 / expm1(eta)
    return eta + log(slope), slope, slope * slope * exp(eta)


def from_identity(eta: Real) -> tuple[Real, Real, Real]:
    slope = 1 / (eta * (1 - eta))
    return log(eta) - log(1 - eta), slope, slope * slope * (2 * eta - 1)


class Binomial(Canonical):
    """Successes in a known number of trials. A row's statistic is its share of successes."""

    name = "binomial"
    links: ClassVar = {**TO_LOGIT, "log": from_log, "identity": from_identity}
    size_keyword: ClassVar[str | None] = "trials"
    bounds = (0.0, 1.0)
    discrete = True
    overdispersion_remedy = 'use family="beta_binomial", or fit(se="quasi")'

    @classmethod
    def variant(cls, has_trials: bool) -> type[Family]:
        return cls if has_trials else Bernoulli

    @staticmethod
    def cumulants(eta: Real) -> tuple[Real, Real, Real]:
        return logistic(eta)

    @property
    def domain(self) -> tuple[float, float]:
        with np.errstate(divide="ignore"):
            return self.link.of_mean(np.float64(0)), self.link.of_mean(np.float64(1))

    def interior(self, y: NDArray) -> NDArray:
        """One observation in all is moved from each end of the range."""
        return np.clip(y, 1 / max(int((y == 0).sum()), 4), 1 - 1 / max(int((y == 1).sum()), 4))

    def parameter(self, mean: Real) -> Real:
        return logit(mean)

    def log_base_measure(self, y: Real, trials: Real = 1) -> Real:
        y, trials = np.asarray(y), np.asarray(trials)
        return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        # Successes that are not whole have a quasi-likelihood, so only the calls that need more refuse them.
        assert size is not None
        y, trials = response[0].require_amounts("for family='binomial'"), rounded(size.values)
        if y.values.max() <= 1 < trials.max():
            advice = f"give the successes and not their share, as in I(share * {size.name})"
            y.require(y.is_whole, "hold whole numbers for family='binomial'", advice)
        y.require(y.values <= trials, f"not exceed the trials in {show(size.name)}")
        return (y.values / np.maximum(trials, 1))[None], trials

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return rounded(y[0] * size)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return self.log_base_measure(self.recorded(y, size), size)

    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        return rng.binomial(np.rint(size).astype(np.int64), mean)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        return beta_tails(size - value, value + 1, -self.parameter_at(eta))

    def _probability(self, pm: Any, eta: Any) -> dict[str, Any]:
        return {"logit_p": eta} if self.link.name == "logit" else {"p": self.link.symbolic(pm.math, eta)}

    def symbolic_log_partition(self, math: Any, eta: Any) -> Any:
        return math.log1pexp(eta)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Binomial(name, n=np.asarray(size, np.int64), **self._probability(pm, eta), **options)


class Shares(Binomial):
    """Numbers from 0 to 1, with no trials. They have the binomial's quasi-likelihood."""

    name = "binomial_shares"
    size_keyword = None

    @classmethod
    def variant(cls, has_trials: bool) -> type[Family]:
        return cls

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        y = response[0].require_amounts("as a share")
        y.require(y.values <= 1, "not exceed 1 as a share")
        return y.values[None], None


class Bernoulli(Binomial):
    """One of two labels. The later is the success."""

    name = "bernoulli"
    response = "labels"
    size_keyword = None
    overdispersion_remedy = ""

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = (0, 1)) -> None:
        if len(outcomes) == 1 and outcomes[0] in (-1, 0, 1):
            outcomes = (-1, 1) if outcomes[0] == -1 else (type(outcomes[0])(0), type(outcomes[0])(1))
        if len(outcomes) != 2:
            advice = (
                "name both with levels="
                if len(outcomes) < 2
                else "for successes use family='binomial' with trials=, for shares 'beta', for classes 'categorical'"
            )
            raise ResponseError(
                f"must hold two labels for family='bernoulli', but holds {listing(outcomes, 6)}; {advice}"
            )
        super().__init__(link, outcomes)

    @property
    def note(self) -> str:
        return f"the success is {show(self.outcomes[1])}"

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return response[0].values[None], None

    def log_base(self, y: NDArray, size: Real) -> Real:
        return 0.0

    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        return (rng.random(mean.shape) < mean).astype(np.int64)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Bernoulli(name, **self._probability(pm, eta), **options)
