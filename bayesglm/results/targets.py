"""What is predicted from a row's linear predictors: its mean, one of its parameters, or its chance of survival.

Methods take η (width, ..., rows) and values of `aux` that broadcast against it, and put the components first.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.families import Family
from bayesglm.families.auxiliary import Positive
from bayesglm.families.links import LINKS, Link
from bayesglm.families.parts import Distributional
from bayesglm.families.special import Real
from bayesglm.formula.plan import TRUNCATION
from bayesglm.model.model import Model
from bayesglm.results.averaging import averaged, by_predictor, why_no_average

TIME = "time"  # the limit at which a row's survival is wanted
FAR = 20.0  # in a part's η, where a mean that grows faster than exp(η) has overflowed
TINY = np.finfo(float).tiny


class Setting(NamedTuple):
    """What the rows' distribution depends on, besides the parameters."""

    size: Real
    limits: Mapping[str, NDArray]


@dataclass(frozen=True, eq=False)
class Target(ABC):
    model: Model

    @cached_property
    def family(self) -> Family:
        return self.model.family.uncensored

    @cached_property
    def is_truncated(self) -> bool:
        return self.model.spec.plan.is_truncated

    def family_given(self, rows: Setting) -> Family:
        """A truncated mean depends on a row's limits, and on its spread between them."""
        if not self.is_truncated:
            return self.family
        given: dict[str, Real] = {role: rows.limits[role] for role in self.family.roles}
        return self.family.given(given | {"variance_weights": rows.size})

    @property
    def name(self) -> str:
        return self.model.spec.plan.response_name

    @property
    def labels(self) -> tuple[Any, ...]:
        """Of the components; empty when there is one."""
        return ()

    @property
    def own(self) -> slice:
        """The linear predictors that are on the scale of `link`."""
        return slice(0, self.family.mean_width)

    @property
    def link(self) -> Link:
        return self.family.link

    @cached_property
    def is_linked(self) -> bool:
        """Whether it is the inverse link of its `own` predictors."""
        return False

    @cached_property
    def predictors(self) -> list[int]:
        """Those on which it depends."""
        return list(range(self.family.width))

    @property
    def located(self) -> int:
        """How many numbers set it: the linear predictors, and `aux` if that counts."""
        return self.family.width + self.family.aux.size * (not self.is_linked)

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def scale(self) -> str:
        """The link that keeps the interval of an average within the `bounds`."""
        return "logit" if self.bounds == (0, 1) else "log" if self.bounds[0] == 0 else "identity"

    @property
    def why_no_average(self) -> str:
        """Over new levels, if it has none."""
        return ""

    @abstractmethod
    def at(self, eta: NDArray, aux: NDArray, rows: Setting) -> NDArray: ...

    def averaged(self, eta: NDArray, aux: NDArray, rows: Setting, covariance: NDArray | None) -> NDArray:
        """Over the normal effects of new levels, which give η this `covariance` (width, width, ..., rows)."""
        variances = {} if covariance is None else {k: covariance[k, k] for k in self.predictors}
        return by_predictor(lambda eta: self.at(eta, aux, rows), eta, variances)

    def units(self, eta: NDArray, aux: NDArray) -> NDArray:
        """The distance in each η over which it bends, which sizes finite differences."""
        units, family, mean = np.ones_like(eta), self.family, slice(0, self.family.mean_width)
        if family.link.has_units:
            sd = None if self.is_linked or family.bounded else _scale_of(family, eta, aux)
            units[mean] = np.where(eta[mean] == 0, 1.0, abs(eta[mean])) if sd is None else sd
        return units

    def linked(self, values: NDArray, slopes: NDArray) -> tuple[NDArray, NDArray]:
        """The values and their slopes (located, components, rows), on a scale on which they are nearly normal."""
        if self.scale != "logit":
            return (np.log(values), slopes / np.maximum(values, TINY)) if self.scale == "log" else (values, slopes)
        rest = 1 - values
        if self.labels:  # a probability near one has lost its last digits, so it is taken through the other classes
            small = values <= 0.5
            rest = np.where(small, rest, (values * small).sum(0))
            slopes = np.where(small, slopes, (slopes * small).sum(1, keepdims=True))
        return np.log(values / rest), slopes / np.maximum(values * rest, TINY)

    def unlinked(self, linked: NDArray) -> NDArray:
        return LINKS[self.scale].inverse(linked)


class Mean(Target):
    """Of the whole response, before any censoring."""

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.family.means

    @property
    def bounds(self) -> tuple[float, float]:
        return self.family.bounds

    def _probe(self, k: int = 0, value: float = 0.5) -> float:
        """The mean where all parameters are ordinary numbers, and one η has this value."""
        eta = np.where(np.arange(self.family.width) == k, value, 0.5)[:, None]
        family = self.family_given(Setting(1.0, dict(zip(TRUNCATION, np.array([[-np.inf], [np.inf]])))))
        with np.errstate(all="ignore"):
            return family.expected(eta, np.full((family.aux.size, 1), 2.0)).item()

    @cached_property
    def is_linked(self) -> bool:
        if self.family.plain or self.is_truncated:
            return self.family.plain and not self.family.aux.is_location
        return self._probe() == self.link.inverse(np.full(1, 0.5)).item()

    @cached_property
    def predictors(self) -> list[int]:
        every, own = range(self.family.width), self.family.mean_width
        return [k for k in every if k < own or self.is_truncated or self._probe(k, 1.0) != self._probe()]

    @property
    def why_no_average(self) -> str:
        for k in sorted({grouping.predictor for grouping in self.model.spec.groups}.intersection(self.predictors)):
            if not k and (why := why_no_average(self.family)):
                return why
            if k and np.inf in (self._probe(k, FAR), self._probe(k, -FAR)):
                return (
                    f"the mean has no average over new levels, since it grows too fast with their effects on "
                    f"{self.family.parts[k - 1]}; use groups='zero'"
                )
        return ""

    def at(self, eta: NDArray, aux: NDArray, rows: Setting) -> NDArray:
        return self.family_given(rows).expected(eta, aux)

    def averaged(self, eta: NDArray, aux: NDArray, rows: Setting, covariance: NDArray | None) -> NDArray:
        if covariance is None:
            return self.at(eta, aux, rows)
        if self.is_linked or self.family.plain:
            return averaged(self.family, eta, aux, covariance[self.own, self.own])
        if self.why_no_average:
            return np.where(np.trace(covariance) > 0, np.nan, self.at(eta, aux, rows))
        return super().averaged(eta, aux, rows, covariance)


@dataclass(frozen=True, eq=False)
class Part(Target):
    """A parameter that has a formula."""

    predictor: int

    @property
    def name(self) -> str:
        return self.family.parts[self.predictor - 1]

    @property
    def own(self) -> slice:
        return slice(self.predictor, self.predictor + 1)

    @property
    def link(self) -> Link:
        assert isinstance(self.family, Distributional)
        return LINKS["log" if self.family.logged[self.predictor - 1] else "logit"]

    @cached_property
    def is_linked(self) -> bool:
        return True

    @cached_property
    def predictors(self) -> list[int]:
        return [self.predictor]

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, float(self.link.inverse(np.inf))

    def at(self, eta: NDArray, aux: NDArray, rows: Setting) -> NDArray:
        return self.link.inverse(eta[self.own])


class Survival(Target):
    """P(y > t), and P(y ≤ t), which keeps the digits that the first loses near one."""

    @property
    def labels(self) -> tuple[Any, ...]:
        return "beyond", "within"

    def at(self, eta: NDArray, aux: NDArray, rows: Setting) -> NDArray:
        family = self.family_given(rows)
        within, beyond = (
            np.reshape(tail, eta.shape[1:]) for tail in family.log_tails(rows.limits[TIME], eta, aux, rows.size)
        )
        is_defined = family.margin(eta)[0] > 0 if family.bounded else ~np.isnan(eta[0])
        return np.where(is_defined, np.exp([beyond, within]), np.nan)

    def linked(self, values: NDArray, slopes: NDArray) -> tuple[NDArray, NDArray]:
        """Minus the logarithm of the cumulative hazard, which a Weibull model has linear in η."""
        (beyond, within), is_late = values, values[0] < 0.5
        hazard = np.where(is_late, -np.log(beyond), -np.log1p(-within))
        slopes = np.where(is_late, slopes[:, :1], slopes[:, 1:]) / np.fmax(beyond * hazard, TINY)
        return -np.log([hazard, hazard]), slopes.repeat(2, 1)

    def unlinked(self, linked: NDArray) -> NDArray:
        return np.exp(-np.exp(-linked))


def target_of(model: Model, part: str | None) -> Target:
    if part is None:
        return Mean(model)
    if part not in (parts := model.family.parts):
        is_constant = part in model.family.aux.components
        cause = "which has no formula, so aux gives its one value" if is_constant else "which is no part of the model"
        others = f"part= takes {listing(parts)}, and without it" if parts else "without part="
        raise BayesGLMError(f"part= names {show(part)}, {cause}; {others} the mean is predicted")
    return Part(model, 1 + parts.index(part))


def _scale_of(family: Family, eta: NDArray, aux: NDArray) -> NDArray | None:
    """σ, if the family has a parameter in the units of its η."""
    if isinstance(family, Distributional):
        return _scale_of(family.base, *family.split(eta, aux))
    return next((aux[own] for one, own in family.aux.each() if isinstance(one, Positive) and one.power == -2), None)
