"""Families of one response and one linear predictor."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.families.base import Constraint, Curvature, Expansion, Family, RowFunction
from bayesglm.families.jets import lifted
from bayesglm.families.links import Reparametrization, unchanged
from bayesglm.families.special import Real


class Derivatives(NamedTuple):
    """A row's log density, its slopes in t and in log aux, and minus its second derivatives."""

    value: Real
    slope: Real
    aux_slope: Real
    curvature: Real
    cross: Real
    aux_curvature: Real


Terms = Callable[[Real, Real, Real], Derivatives]  # of (y, t, aux)


@cache
def compose(terms: Terms, reparametrize: Reparametrization, has_aux: bool) -> RowFunction:
    def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
        t, dt, _ = reparametrize(eta[0])
        value, slope, aux_slope, *_ = terms(y, t, aux)
        score[0] = slope * dt
        if has_aux:
            score[1] = aux_slope
        return value

    return row


class Scalar(Family):
    """A family written in a parameter t of its choosing. `links` maps each link to t(η), and y[0] is the response."""

    terms: Terms

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = ()) -> None:
        super().__init__(link, outcomes)
        self.row = compose(self.terms, self.reparametrize, bool(self.aux.size))

    @abstractmethod
    def parameter(self, mean: Real) -> Real:
        """t, from the mean."""

    @property
    def means(self) -> tuple[Any, ...]:
        return ()

    def observed(self, y: NDArray) -> NDArray:
        return y[:1]

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y[0]

    def parameter_at(self, eta: Real) -> Real:
        """t, from η as plain numbers or jets."""
        return lifted(self.reparametrize)(eta[0])

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        t, dt, ddt = self.reparametrize(eta[0])
        value, slope, aux_slope, curvature, cross, aux_curvature = self.terms(y, t, aux)
        if self.reparametrize is not unchanged:
            slope, curvature, cross = slope * dt, curvature * dt * dt - slope * ddt, cross * dt
        if self.aux.size:
            return Expansion(value, [slope, aux_slope], [[curvature], [cross, aux_curvature]])
        return Expansion(value, [slope], [[curvature]])

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        # The mean is orthogonal to `aux`, whose own curvature stays the observed one, as in MASS.
        t, dt, _ = self.reparametrize(eta[0])
        curvature = self.terms([self.expected(eta, aux)[0], *y[1:]], t, aux).curvature * dt * dt
        return [[curvature], [0.0, self.terms(y, t, aux).aux_curvature]] if self.aux.size else [[curvature]]

    @property
    def errors_from_information(self) -> bool:
        return self.reparametrize is not unchanged

    def start_mean(self, y: NDArray, size: Real, centre: float) -> NDArray:
        """Means near the data and strictly inside `bounds`."""
        return (size * y + 0.5 * self.inside(centre, 1e-3)) / (size + 0.5) if self.discrete else y

    def inside(self, mean: Real, margin: float) -> Real:
        """The nearest mean that is `margin` inside `bounds`, or as little more as rounding calls for."""
        low, high = self.bounds
        return np.clip(mean, low + max(margin, 1e-7 * (low != 0)), high - max(margin, 2e-16 * min(abs(high), 1e300)))

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        mean = self.start_mean(y[0], size, centre[0])
        eta = self.link.of_mean(mean)[None]
        return eta, self.information(y, eta, np.ones(self.aux.size))[0][0]

    def recession(self, y: NDArray) -> list[Constraint]:
        if not self.discrete or np.isfinite(self.domain[0]):
            return []
        up = np.eye(1 + self.aux.size)[0]
        return [(y[0] > self.bounds[0], up), ((y[0] < self.bounds[1]) | self.bounded, -up)]

    def unit_deviance(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        aux = np.ones(1) if self.has_dispersion else aux
        saturated = self.terms(y, self.parameter(self.inside(y[0], 1e-300)), aux).value
        return 2 * abs(saturated - self.terms(y, self.reparametrize(eta[0])[0], aux).value)
