"""Responses with more zeros than a family allows.

Under zero inflation a row is an extra zero with the probability `zero`, and otherwise comes from the family, which may
give a zero too. Under a hurdle `zero` is the probability of any zero, and the family is truncated to positive values.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
from numpy import where
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from bayesglm.data.cells import Cells
from bayesglm.errors import BayesGLMError
from bayesglm.families.auxiliary import Auxiliary, Proportion, joined
from bayesglm.families.base import Constraint, Family, Freedom
from bayesglm.families.beta import Beta
from bayesglm.families.binomial import Binomial
from bayesglm.families.control import when
from bayesglm.families.differentiated import Density, Differentiated, row_jet, row_of
from bayesglm.families.gamma import Gamma
from bayesglm.families.jets import softplus
from bayesglm.families.lognormal import Lognormal
from bayesglm.families.negative_binomial import NegativeBinomial
from bayesglm.families.poisson import Poisson
from bayesglm.families.special import Real
from bayesglm.families.symbolic import Tensor, as_tuple, wrapped
from bayesglm.families.tails import Tails, log1mexp
from bayesglm.families.truncation import Window
from bayesglm.families.wrapper import NO_KEY, SIZE, Wrapper, where_keyed

NEGLIGIBLE = 1e-8  # a probability of a zero that is taken to be none
STAND_IN = 0.5  # for a zero, among the statistics of a family that has none
START, OTHER_STARTS = -1.0, (-4.0, 1.5)  # logits of `zero`


@dataclass(frozen=True)
class Zero(Proportion):
    absence: str = ""  # the note on a fit that has none
    end = -1

    def at_limit(self, value: float, centre: NDArray) -> str:
        return self.absence if expit(value) < NEGLIGIBLE else ""


@cache
def _density(kind: type["Zeros"], link: str) -> Density:
    return partial(kind.log_probability, kind.kind(link))


class Zeros(Wrapper, Differentiated):
    """`aux` is the base family's, and then the logit of `zero`."""

    kind: ClassVar[type[Family]]  # of the base family
    zero: ClassVar[Zero]
    start_weight: ClassVar[float]  # of a zero, in the least squares that start a fit

    def __init_subclass__(cls, of: type[Family] | None = None) -> None:
        if of is None:
            return
        cls.kind, cls.name, cls.aux = of, cls.prefix + of.name, joined(of.aux, cls.zero)
        cls.size_keyword, cls.bounds, cls.discrete = of.size_keyword, of.bounds, of.discrete
        # Zeros would not keep η inside the domain of a bounded link.
        cls.links = {link: of.links[link] for link in of.links if not of(link).bounded}

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = ()) -> None:
        Family.__init__(self, link, outcomes)
        base = self.kind(self.link.name)
        super().__init__(base, base.normalizer if base.discrete else where_keyed(base.normalizer))
        self.aux = joined(self._base_aux(), self.zero)
        self.density = _density(type(self), self.link.name)
        self.row = row_of(self.density, tuple(self.aux.logged))

    @classmethod
    def variant(cls, has_trials: bool) -> type[Family]:
        if cls.size_keyword == "trials" and not has_trials:
            raise BayesGLMError(
                f"family={cls.name!r} needs trials=, since in a single trial an extra zero is like any other"
            )
        return cls

    def _base_aux(self) -> Auxiliary:
        return self.base.aux

    @staticmethod
    @abstractmethod
    def log_probability(base: Family, y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        """The `density`."""

    @abstractmethod
    def share(self, eta: NDArray, aux: NDArray) -> Real:
        """A positive value's probability, over its probability in the base family."""

    # ---- data

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        (cells,), purpose = response, f"for family={self.name!r}"
        if self.discrete:
            advice = "give the successes and not their share" if size else "for amounts use family='hurdle_gamma'"
            y, sizes = self.base.statistics([cells.require_counts(purpose, advice)], size)
            return self.extended(y, [], sizes)
        cells.require(cells.values >= 0, f"not be negative {purpose}")
        cells.require(cells.values < self.bounds[1], f"be under 1 {purpose}", "divide percentages by 100")
        y, sizes = self._filled(cells, STAND_IN, size)
        return self.extended(np.vstack([cells.values, y[1:]]), [], sizes)

    def _filled(self, cells: Cells, filler: float, size: Cells | None = None) -> tuple[NDArray, NDArray | None]:
        return self.base.statistics([replace(cells, values=where(cells.values == 0, filler, cells.values))], size)

    def masses(self, y: NDArray) -> Real:
        return self.discrete or y[0] == 0

    def kinds(self, y: NDArray) -> Real:
        return y[0] == 0

    def normalizer_key(self, y: NDArray, size: Real) -> Real:
        key = super().normalizer_key(y, size)  # at a count of zero, the constants of a density vanish anyway
        return key if self.discrete else where(y[0] == 0, NO_KEY, key)

    def log_base(self, y: NDArray, size: Real) -> Real:
        with np.errstate(divide="ignore", invalid="ignore"):
            return where(y[0] == 0, 0.0, super().log_base(y, size))

    # ---- fitting

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        inner = self.inner(y) if self.discrete else self._filled(Cells("", y[0], ()), centre[0] or STAND_IN)[0]
        z, weight = self.base.working_response(inner, size, centre)
        return z, weight * where(y[0] == 0, self.start_weight, 1.0)

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return np.r_[super().start_aux(residual_cov, centre), START]

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        locations, scales = super().weak_aux(spread, centre)
        return np.r_[locations, 0.0], np.r_[scales, 2.5]

    def rows_for_propriety(self, y: NDArray) -> Real:
        return y[0] > 0

    def freedom(self, y: NDArray) -> list[Freedom]:
        is_zero = y[0] == 0
        mean, *others = self.base.freedom(self.inner(y))
        return [Freedom(is_zero, mean.up), *others, Freedom(~is_zero, is_zero)]

    def recession(self, y: NDArray) -> list[Constraint]:
        return self.constraints(y, self.freedom(y)[:1])

    # ---- moments and draws

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        return self.share(eta, aux) * self.base.expected(eta, aux[:-1])

    def response_variance(self, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        share, mean = self.share(eta, aux), self.base.expected(eta, aux[:-1])
        variance = share * self.base.response_variance(eta, aux[:-1], size) + (share * mean) * (mean - share * mean)
        return np.maximum(variance, 0.0)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        drawn = self._draw(rng, eta, aux[:-1], size)
        return drawn * (rng.random(drawn.shape) >= expit(aux[-1]))

    def _draw(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self.base.simulate(rng, eta, aux, size)

    def log_tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> Tails:
        lower, upper = self._tails(value, eta, aux[:-1], size)
        zero, rest = log_expit(aux[-1]), log_expit(-aux[-1])
        return where(value < 0, -np.inf, np.logaddexp(zero, rest + lower)), where(value < 0, 0.0, rest + upper)

    def _tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> Tails:
        return self.base.log_tails(value, eta, aux, size)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        def draw(distribution: Tensor, zero: Tensor) -> Tensor:
            drawn = self._symbolic_draw(pm, distribution)
            return drawn * pm.Bernoulli.dist(1 - zero, shape=drawn.shape)

        parameters = [eta, *as_tuple(self, aux)]
        return wrapped(pm, name, self.base, parameters, size, draw, partial(self._symbolic_density, pm), **options)

    def _symbolic_draw(self, pm: Any, distribution: Tensor) -> Tensor:
        return distribution

    @abstractmethod
    def _symbolic_density(self, pm: Any, value: Tensor, distribution: Tensor, zero: Tensor) -> Tensor: ...


class Inflated(Zeros):
    """P(0) = zero + (1 − zero) f(0), and P(y) = (1 − zero) f(y)."""

    prefix = "zero_inflated_"
    note = "zero is the probability of an extra zero"
    start_weight = 0.1
    zero = Zero("zero", absence="the counts show no excess of zeros, so zero is 0 and this is the fit without them")

    @staticmethod
    def log_probability(base: Family, y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        def log_sum(a: Real, b: Real) -> Real:
            return where(a < b, b, a) + softplus(where(a < b, a - b, b - a))

        *values, logit = aux
        size = y[SIZE] if base.size_keyword else 1
        count = size * row_jet(base, y[:SIZE], eta, values)
        value = when(y[0] == 0, log_sum, [logit, count], count) - softplus(logit)
        return value / size if base.size_keyword else value

    def share(self, eta: NDArray, aux: NDArray) -> Real:
        return expit(-aux[-1])

    def starts(self, aux: NDArray) -> list[NDArray]:
        return [np.r_[aux[:-1], logit] for logit in OTHER_STARTS]

    def _symbolic_density(self, pm: Any, value: Tensor, distribution: Tensor, zero: Tensor) -> Tensor:
        count = pm.math.log(1 - zero) + pm.logp(distribution, value)
        return pm.math.switch(pm.math.eq(value, 0), pm.math.logaddexp(pm.math.log(zero), count), count)


class Hurdle(Zeros):
    """P(0) = zero, and P(y) = (1 − zero) f(y) / (1 − f(0))."""

    prefix = "hurdle_"
    note = "zero is the probability of a zero"
    start_weight = 0.0
    zero = Zero("zero", absence="the response is never zero, so zero is 0")

    @staticmethod
    def log_probability(base: Family, y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        *values, logit = aux
        count = len(values)

        def positive(eta: Real, *rest: Real) -> Real:
            value = row_jet(base, rest[count:], eta, rest[:count])
            return value - log1mexp(row_jet(base, [0.0], eta, rest[:count])) if base.discrete else value

        hurdle = -softplus(where(y[0] == 0, -logit, logit))
        hurdle = hurdle / y[SIZE] if base.size_keyword else hurdle
        return hurdle + when(y[0] > 0, positive, [eta, *values, *y[:SIZE]], 0.0)

    def _base_aux(self) -> Auxiliary:
        return self.base.truncated_aux() if self.discrete else self.base.aux

    @property
    def _positive(self) -> Window:
        return Window(self.base, 0.0, np.inf)

    def share(self, eta: NDArray, aux: NDArray) -> Real:
        if not self.discrete:
            return expit(-aux[-1])
        return expit(-aux[-1]) / -np.expm1(row_jet(self.base, [0.0], eta[0], list(aux[:-1])))

    def freedom(self, y: NDArray) -> list[Freedom]:
        is_zero = y[0] == 0
        mean = Freedom(y[0] <= 1 if self.discrete else is_zero, is_zero)
        return [mean, *[Freedom(is_zero, is_zero)] * self.base.aux.size, Freedom(~is_zero, is_zero)]

    def informs(self, y: NDArray) -> list[Real]:
        return [*[y[0] > 0] * (1 + self.base.aux.size), True]

    def _draw(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self._positive.draw(rng, eta, aux, size)

    def _tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> Tails:
        return self._positive.log_tails(value, eta, aux, size)

    def _symbolic_draw(self, pm: Any, distribution: Tensor) -> Tensor:
        return pm.Truncated.dist(distribution, lower=1) if self.discrete else distribution

    def _symbolic_density(self, pm: Any, value: Tensor, distribution: Tensor, zero: Tensor) -> Tensor:
        is_zero = pm.math.eq(value, 0)
        positive = pm.logp(distribution, pm.math.switch(is_zero, 1 if self.discrete else STAND_IN, value))
        if self.discrete:
            positive = positive - pm.math.log1mexp(pm.logp(distribution, 0))
        return pm.math.switch(is_zero, pm.math.log(zero), pm.math.log(1 - zero) + positive)


class ZeroInflatedPoisson(Inflated, of=Poisson):
    overdispersion_remedy = 'use family="zero_inflated_negative_binomial"'


class ZeroInflatedNegativeBinomial(Inflated, of=NegativeBinomial): ...


class ZeroInflatedBinomial(Inflated, of=Binomial): ...


class HurdlePoisson(Hurdle, of=Poisson):
    overdispersion_remedy = 'use family="hurdle_negative_binomial"'


class HurdleNegativeBinomial(Hurdle, of=NegativeBinomial): ...


class HurdleGamma(Hurdle, of=Gamma): ...


class HurdleLognormal(Hurdle, of=Lognormal): ...


class HurdleBeta(Hurdle, of=Beta): ...


ZERO_FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (*Inflated.__subclasses__(), *Hurdle.__subclasses__())
}
