"""PyMC's distributions for the wrappers, made from their base family's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesglm.families.base import Family
from bayesglm.families.special import Real
from bayesglm.families.tails import CERTAINLY_ABOVE, CERTAINLY_BELOW, FAR, Tails

Tensor = Any  # PyMC is imported only when a model is translated
LARGEST = 2.0**62  # in place of an infinite limit, which is no integer, and at which some of PyMC's tails are NaN


@dataclass(frozen=True)
class Unregistered:
    """Stands for the `pymc` module, but its distributions join no model."""

    pm: Any

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.pm, name)
        return (lambda _, *args, **options: found.dist(*args, **options)) if hasattr(found, "dist") else found


def as_tuple(family: Family, aux: Tensor) -> tuple[Tensor, ...]:
    """The tensors in the `aux` that a family's `likelihood` gets."""
    return tuple(aux) if family.aux.size > 1 else (aux,) * family.aux.size


def as_argument(aux: Sequence[Tensor]) -> Tensor:
    """The `aux` that a family's `likelihood` takes."""
    return tuple(aux) if len(aux) > 1 else aux[0] if aux else None


def wrapped(
    pm: Any,
    name: str,
    base: Family,
    parameters: Sequence[Tensor],
    size: Tensor,
    draw: Callable[..., Tensor],
    log_density: Callable[..., Tensor],
    **options: Any,
) -> Tensor:
    """A variable of the model. `parameters` are η, the base family's `aux`, and then the wrapper's own.

    `draw(distribution, *own)` and `log_density(value, distribution, *own)` get the base family's distribution.
    """

    def parted(eta: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        aux, own = rest[: base.aux.size], rest[base.aux.size :]
        return base.likelihood(Unregistered(pm), name, eta, as_argument(aux), size), *own

    return pm.CustomDist(
        name,
        *parameters,
        dist=lambda *given: draw(*parted(*given[:-1])),  # the last is the shape, which η has too
        logp=lambda value, *given: log_density(value, *parted(*given)),
        **options,
    )


@dataclass(frozen=True)
class SymbolicLimits:
    """Censoring at `left` and `right` and truncation at `low` and `high`, which are infinite where there is none."""

    pm: Any
    family: Family
    event: Real
    left: Real
    right: Real
    low: Real
    high: Real

    def draw(self, distribution: Tensor) -> Tensor:
        if np.any(np.isfinite(self.low) | np.isfinite(self.high)):
            limits = (np.clip(limit, -LARGEST, LARGEST) for limit in (self.low, self.high))
            distribution = self.pm.Truncated.dist(distribution, *(limit.astype(distribution.dtype) for limit in limits))
        return self.pm.math.clip(distribution, self.left, self.right).astype(distribution.dtype)

    def log_density(self, value: Tensor, distribution: Tensor) -> Tensor:
        math, step, density = self.pm.math, int(self.family.discrete), self.pm.logp(distribution, value)
        start = self._tails(distribution, self.low - step) if np.isfinite(self.low).any() else CERTAINLY_ABOVE
        end = self._tails(distribution, self.high) if np.isfinite(self.high).any() else CERTAINLY_BELOW
        if np.any(np.isfinite(self.left) | np.isfinite(self.right) | (self.event == 0)):
            is_above = (value >= self.right) | np.equal(self.event, 0)
            is_seen = (value > self.left) & ~is_above
            # A row that is seen gets the whole window, so that the branch it does not use has a finite gradient.
            at = self._tails(distribution, math.switch(is_seen, self.high, value - step * is_above))
            ends = [[math.switch(is_above, a, b) for a, b in zip(*pair)] for pair in ((at, start), (end, at))]
            density = math.switch(is_seen, density, self._between(*ends))
        return density - self._between(start, end)

    def _between(self, start: Sequence[Tensor], end: Sequence[Tensor]) -> Tensor:
        math = self.pm.math
        is_left = math.lt(end[0], start[1])
        larger, smaller = math.switch(is_left, end[0], start[1]), math.switch(is_left, start[0], end[1])
        return larger + math.log1mexp(math.maximum(smaller - larger, -FAR))

    def _tails(self, distribution: Tensor, value: Tensor) -> Tails:
        math = self.pm.math
        is_past = math.gt(value, self.family.bounds[0] - self.family.discrete)
        inside = is_past & math.lt(value, np.inf)
        lower, upper = self._inner_tails(distribution, math.switch(inside, value, 1.0))
        return (
            math.switch(inside, lower, math.switch(is_past, 0.0, -np.inf)),
            math.switch(inside, upper, math.switch(is_past, -np.inf, 0.0)),
        )

    def _inner_tails(self, distribution: Tensor, value: Tensor) -> Tails:
        """For most families PyMC's upper tail is one less the lower, which is nothing from 1e-16 on."""
        import pytensor.tensor as pt

        def log(x: Tensor) -> Tensor:  # with a finite gradient at a limit so far away that its tail underflows
            return pt.switch(x > 1 / FAR, pt.log(pt.maximum(x, 1 / FAR)), -np.inf)

        match self.family.name, distribution.owner.op.dist_params(distribution.owner):
            case "gamma", [shape, scale]:
                return log(pt.gammainc(shape, value / scale)), log(pt.gammaincc(shape, value / scale))
            case "poisson", [mean]:
                return log(pt.gammaincc(value + 1, mean)), log(pt.gammainc(value + 1, mean))
            case "negative_binomial", [theta, share]:
                return log(pt.betainc(theta, value + 1, share)), log(pt.betainc(value + 1, theta, 1 - share))
            case "weibull", [shape, scale]:
                return log(-pt.expm1(-((value / scale) ** shape))), -((value / scale) ** shape)
            case "student_t", [_, location, _]:
                return self.pm.logcdf(distribution, value), self.pm.logcdf(distribution, 2 * location - value)
        return self.pm.logcdf(distribution, value), self.pm.logccdf(distribution, value)
