"""The distributions that can be a prior."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesglm.errors import BayesGLMError, show
from bayesglm.families.special import Real, logistic


class Shape(NamedTuple):
    """Every prior is −tail·log(1 + z²) − normal·z²/2 − rate·v − odds·log(1 + eᵛ) + power·log v in v.

    Here z = (v − centre)/scale. The fields are numbers for one prior, and arrays for several.
    """

    centre: Real = 0.0
    scale: Real = 1.0
    tail: Real = 0.0
    normal: Real = 0.0
    rate: Real = 0.0
    odds: Real = 0.0
    power: Real = 0.0


def log_density(shape: Real, v: Real) -> tuple[Real, Real, Real]:
    """A prior's log density but for its `power`, its slope, and minus its second derivative."""
    centre, scale, tail, normal, rate, odds = (shape[i] for i in range(6))
    softplus, share, spread = logistic(v)
    per_unit = 1 / scale
    z = (v - centre) * per_unit
    weight = 1 / (1 + z * z)
    return (
        tail * np.log(weight) - 0.5 * normal * z * z - rate * v - odds * softplus,
        -(2 * tail * weight + normal) * z * per_unit - rate - odds * share,
        (2 * tail * weight * (2 * weight - 1) + normal) * per_unit * per_unit + odds * spread,
    )


@dataclass(frozen=True, repr=False)
class Prior:
    """The base of the priors on one number."""

    positive: ClassVar[bool] = False  # whether it is only for positive parameters

    def __post_init__(self) -> None:
        for field in fields(self):
            value, any_sign = getattr(self, field.name), field.name == "mu"
            if not isinstance(value, numbers.Real) or not math.isfinite(value) or not (any_sign or float(value) > 0):
                kind = "a finite" if any_sign else "a positive, finite"
                raise BayesGLMError(f"{type(self).__name__}'s {field.name} must be {kind} number, not {show(value)}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name):.4g}' for f in fields(self))})"

    def _shape(self) -> Shape:
        return Shape()

    def _scipy(self, stats: Any) -> Any:
        """SciPy's distribution, before any truncation at zero."""
        raise NotImplementedError

    def _pymc(self) -> dict[str, float]:
        """The arguments of PyMC's distribution of the same name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """An improper flat prior. On an auxiliary parameter it is flat on the natural scale."""


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """A normal prior with the mean `mu` and the standard deviation `sigma`."""

    mu: float
    sigma: float

    def _shape(self) -> Shape:
        return Shape(self.mu, self.sigma, normal=1)

    def _scipy(self, stats: Any) -> Any:
        return stats.norm(self.mu, self.sigma)


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """A Student t prior with `nu` degrees of freedom, the centre `mu` and the scale `sigma`."""

    nu: float
    mu: float
    sigma: float

    def _shape(self) -> Shape:
        return Shape(self.mu, self.sigma * math.sqrt(self.nu), tail=(self.nu + 1) / 2)

    def _scipy(self, stats: Any) -> Any:
        return stats.t(self.nu, self.mu, self.sigma)


@dataclass(frozen=True, repr=False)
class Cauchy(Prior):
    """A Cauchy prior. Under separation it leaves the posterior with no mean, so prefer `StudentT` with nu=7."""

    mu: float
    scale: float

    def _shape(self) -> Shape:
        return Shape(self.mu, self.scale, tail=1)

    def _scipy(self, stats: Any) -> Any:
        return stats.cauchy(self.mu, self.scale)

    def _pymc(self) -> dict[str, float]:
        return {"alpha": self.mu, "beta": self.scale}


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """A half-normal prior, for a positive parameter."""

    sigma: float
    positive = True

    def _shape(self) -> Shape:
        return Shape(scale=self.sigma, normal=1)

    def _scipy(self, stats: Any) -> Any:
        return stats.halfnorm(scale=self.sigma)


@dataclass(frozen=True, repr=False)
class HalfCauchy(Prior):
    """A half-Cauchy prior, for a positive parameter."""

    scale: float
    positive = True

    def _shape(self) -> Shape:
        return Shape(scale=self.scale, tail=1)

    def _scipy(self, stats: Any) -> Any:
        return stats.halfcauchy(scale=self.scale)

    def _pymc(self) -> dict[str, float]:
        return {"beta": self.scale}


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """An exponential prior with the mean 1/`rate`, for a positive parameter."""

    rate: float
    positive = True

    def _shape(self) -> Shape:
        return Shape(scale=1 / self.rate, rate=self.rate)

    def _scipy(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.rate)

    def _pymc(self) -> dict[str, float]:
        return {"lam": self.rate}


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """A gamma prior with the mean `shape`/`rate`, for a positive parameter."""

    shape: float
    rate: float
    positive = True

    def _shape(self) -> Shape:
        return Shape(scale=1 / self.rate, rate=self.rate, power=self.shape - 1)

    def _scipy(self, stats: Any) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)

    def _pymc(self) -> dict[str, float]:
        return {"alpha": self.shape, "beta": self.rate}


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """A beta prior for a probability such as ``zero``, or for Tweedie's ``power`` less one.

    `fit` takes its mode on the logit scale.
    """

    alpha: float
    beta: float

    def _shape(self) -> Shape:
        return Shape(rate=-self.alpha, odds=self.alpha + self.beta)

    def _scipy(self, stats: Any) -> Any:
        return stats.beta(self.alpha, self.beta)


@dataclass(frozen=True, repr=False)
class Ridge(Prior):
    """A normal prior with one learned scale, for the coefficients under its key, on standardized columns."""


@dataclass(frozen=True, repr=False)
class Horseshoe(Prior):
    """The regularized horseshoe, for the coefficients under its key, on standardized columns.

    It pulls most to zero and leaves about `expected` alone. It has no mode, so `fit` refuses it.
    """

    expected: float


@dataclass(frozen=True, repr=False)
class Fixed(Prior):
    """Holds a group's standard deviation, or an auxiliary parameter such as sigma, at `value`."""

    value: float
    positive = True


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """A prior on a group's correlation matrix R, proportional to det(R)^(`eta` − 1). LKJ(1) is uniform."""

    eta: float


@dataclass(frozen=True)
class Conjugate:
    """The conjugate prior of a canonical family: imagined observations, spread evenly over the rows.

    Parameters
    ----------
    mean : float or sequence of float
        Their mean response; for a softmax, a probability for each class.
    weight : float
        How many observations they are worth in all.
    """

    mean: float | Sequence[float]
    weight: float

    def __post_init__(self) -> None:
        if not isinstance(self.weight, numbers.Real) or not 0 < self.weight < math.inf:
            raise BayesGLMError(f"Conjugate's weight must be a positive, finite number, not {show(self.weight)}")
