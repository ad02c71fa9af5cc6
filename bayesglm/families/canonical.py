"""Exponential families in their natural parameter: p(y | η) = b(y) exp(η T(y) − a(η))."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesglm.data.cells import Cells
from bayesglm.errors import BayesGLMError
from bayesglm.families.auxiliary import Positive
from bayesglm.families.base import Constraint, Curvature
from bayesglm.families.links import Link, Reparametrization, unchanged
from bayesglm.families.own_links import own_links
from bayesglm.families.scalar import Derivatives, Scalar, Terms
from bayesglm.families.special import Real

Cumulants = Callable[[Real], tuple[Real, Real, Real]]


@cache
def _terms(cumulants: Cumulants) -> Terms:
    def terms(y: Real, t: Real, aux: Real) -> Derivatives:
        a, mean, variance = cumulants(t)
        return Derivatives(y[0] * t - a, y[0] - mean, 0.0, variance, 0.0, 0.0)

    return terms


@cache
def _terms_with_precision(cumulants: Cumulants) -> Terms:
    def terms(y: Real, t: Real, aux: Real) -> Derivatives:
        a, mean, variance = cumulants(t)
        value, slope = aux[0] * (y[0] * t - a - y[1]), aux[0] * (y[0] - mean)
        return Derivatives(value, slope, value, aux[0] * variance, -slope, -value)

    return terms


class Canonical(Scalar):
    """A one-parameter exponential family. Subclass it to define a family of your own.

    A subclass sets `name`, `bounds` (the range of the mean of T) and `discrete`, and defines `cumulants`,
    `parameter`, `log_base_measure` and `draw`. It overrides `sufficient_statistic` unless T(y) = y, and
    `likelihood` if it wants `to_pymc()`. Its default link is ``"canonical"`` or, where the natural parameter is
    negative, ``"negative_canonical"``. A positive mean also has ``"log"``, and one between 0 and 1 has ``"logit"``.

    Examples
    --------
    >>> import bayesglm as bg
    >>> poisson = bg.families.get("poisson")
    >>> float(poisson.log_partition(0.0)), float(poisson.mean(0.0)), float(poisson.variance(0.0))
    (1.0, 1.0, 1.0)
    """

    links: ClassVar[Mapping[str, Reparametrization]] = {}  # a user's family leaves them to `own_links`

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = ()) -> None:
        self.terms = self._terms()
        super().__init__(link, outcomes)

    def _terms(self) -> Terms:
        return _terms(self.cumulants)

    def _links(self) -> dict[str, tuple[Link, Reparametrization]]:
        return super()._links() or own_links(self)

    @staticmethod
    @abstractmethod
    def cumulants(eta: Real) -> tuple[Real, Real, Real]:
        """The log-partition a(η), the mean a′(η) and the variance a″(η)."""

    @abstractmethod
    def log_base_measure(self, y: Real) -> Real:
        """log b(y)."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        """One response for each mean of T."""

    @property
    def canonical(self) -> bool:
        return self.reparametrize is unchanged and not self.aux.size

    @property
    def domain(self) -> tuple[float, float]:
        return super().domain if self.links else (0.0 if self.link.has_units else -np.inf, np.inf)

    def recession(self, y: NDArray) -> list[Constraint]:
        if self.links or not (self.discrete and self.bounded):
            return super().recession(y)
        # η can only grow without bound, which takes the mean to one end of its range.
        end = self.bounds[self.reparametrize is unchanged]
        return [(np.ones(y.shape[1], bool), np.ones(1)), (y[0] != end, -np.ones(1))]

    def sufficient_statistic(self, y: ArrayLike) -> NDArray:
        """T(y)."""
        return np.asarray(y, float)

    def log_partition(self, eta: ArrayLike) -> NDArray:
        """a(η), in the natural parameter."""
        return self._cumulant(0, eta)

    def mean(self, eta: ArrayLike) -> NDArray:
        """a′(η), the mean of T(y)."""
        return self._cumulant(1, eta)

    def variance(self, eta: ArrayLike) -> NDArray:
        """a″(η), the variance of T(y) at unit dispersion."""
        return self._cumulant(2, eta)

    def _cumulant(self, order: int, eta: ArrayLike) -> NDArray:
        eta = np.asarray(eta, float)
        return self.cumulants(eta)[order] + np.zeros_like(eta)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        (y,) = response
        if self.discrete:
            y = y.rounded()
            y.require(y.is_whole, f"hold whole numbers for family={self.name!r}")
        with np.errstate(all="ignore"):
            t, base = self.sufficient_statistic(y.values), self.log_base_measure(y.values)
        supported = (t >= self.bounds[0]) & (t <= self.bounds[1]) & np.isfinite(t + base)
        y.require(supported, f"lie in the support of family={self.name!r}")
        return np.stack([t, y.values]), None

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y[-1]

    def log_base(self, y: NDArray, size: Real) -> Real:
        return self.log_base_measure(self.recorded(y, size))

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        return self.variance(self.reparametrize(eta)[0])

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        t, dt, _ = self.reparametrize(eta[0])
        terms = self.terms(y, t, aux)
        curvature = terms.curvature if self.reparametrize is unchanged else terms.curvature * dt * dt
        return [[curvature], [0.0, terms.aux_curvature]] if self.aux.size else [[curvature]]

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self.draw(rng, self.expected(eta, aux)[0], aux, size)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        raise BayesGLMError(f"family {self.name!r} has no PyMC distribution; define its likelihood() method")


class Dispersed(Canonical):
    """An exponential family with a free dispersion φ: p(y | η, φ) = b(y, φ) exp((ηy − a(η)) / φ).

    y[1] is the largest value of ηy − a(η). Subtracting it makes `row` minus half the scaled deviance.
    """

    aux: Positive
    size_keyword = "variance_weights"
    has_dispersion = True
    profile_holds_aux: ClassVar[bool] = True
    resolution = 1e-7  # the deviance is a difference of terms of order one, and holds the residual's square

    def _terms(self) -> Terms:
        return _terms_with_precision(self.cumulants)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        (y,) = response
        advice = "leave out such rows, or use a family that allows them"
        y.require(y.values > 0, f"be positive for family={self.name!r}", advice)
        return self._statistics(y.values), size.values if size else None

    def _statistics(self, y: NDArray) -> NDArray:
        t = self.parameter(y)
        return np.stack([y, y * t - self.cumulants(t)[0]])

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y[0]

    @abstractmethod
    def log_base(self, y: NDArray, size: Real) -> Real: ...

    def log_base_measure(self, y: Real, dispersion: float = 1.0) -> Real:
        """log b(y, φ)."""
        y = np.asarray(y, float)
        t, statistics = self.parameter(y), self._statistics(y)
        normalizer = self.normalizer(1.0, dispersion ** (-1 / self.aux.power))[0]
        return normalizer + self.log_base(statistics, 1.0) - (y * t - self.cumulants(t)[0]) / dispersion

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return -np.log(residual_cov[0]) / self.aux.power
