"""A family's distribution given that the response lies within limits."""

from typing import NamedTuple

import numpy as np
from numpy import where
from numpy.typing import NDArray

from bayesglm.families.base import Family
from bayesglm.families.control import iterate
from bayesglm.families.special import Real
from bayesglm.families.tails import FAR, Tails, log_between

REJECTIONS = 12  # rounds of drawing again, before the distribution function is inverted for the rows that are left
CROWDED = 18.0  # the log of the ratio of a Poisson mean to the upper limit, at which all but 1e-8 lies at that limit
WIDEST = 1e100  # of the search for a quantile


class Window(NamedTuple):
    """The `family` on low < Y ≤ high. Limits are numbers, or arrays over the rows."""

    family: Family
    low: Real
    high: Real

    def capped(self, eta: Real) -> Real:
        """η, but no larger than makes a difference. Past that, a Poisson's log probabilities are lost in rounding."""
        return np.minimum(eta, np.log1p(np.minimum(self.high, FAR)) + CROWDED) if self.family.crowds else eta

    def ends(self, eta: Real, aux: Real, size: Real) -> tuple[Tails, Tails]:
        return self.family.log_tails(self.low, eta, aux, size), self.family.log_tails(self.high, eta, aux, size)

    def log_tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> Tails:
        value, eta = np.floor(value) if self.family.discrete else value, self.capped(eta)
        (low, high), at = self.ends(eta, aux, size), self.family.log_tails(value, eta, aux, size)
        with np.errstate(all="ignore"):
            mass = log_between(low, high)
            # Between two values outside the family's support the difference is NaN, and the probability zero.
            parts = (np.fmax(log_between(*ends), -np.inf) for ends in ((low, at), (at, high)))
            lower, upper = (np.minimum(part - mass, 0.0) for part in parts)
        outside = [value <= self.low, value >= self.high]
        return np.select(outside, [-np.inf, 0.0], lower), np.select(outside, [0.0, -np.inf], upper)

    def draw(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        eta = self.capped(eta)
        drawn = self.family.simulate(rng, eta, aux, size)
        shape, drawn = drawn.shape, drawn.ravel()
        rows, by_row = np.arange(len(drawn)), [self.low, self.high, size, eta[0], *aux]
        given = np.array([np.broadcast_to(each, shape).ravel() for each in by_row], float)
        for attempt in range(REJECTIONS + 1):
            outside = (drawn[rows] <= given[0]) | (drawn[rows] > given[1])
            rows, given = rows[outside], given[:, outside]
            if not len(rows):
                break
            low, high, size = given[:3]
            if attempt < REJECTIONS:
                drawn[rows] = self.family.simulate(rng, given[3:4], given[4:], size)
            else:
                drawn[rows] = Window(self.family, low, high).quantile(
                    rng.random(len(rows)), given[3:4], given[4:], size
                )
        return drawn.reshape(shape)

    def quantile(self, level: NDArray, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        """By bisection, on whichever tail of the family is the smaller there."""
        family, (below, above) = self.family, self.ends(eta, aux, size)

        def halve(low: Real, high: Real, first: Real, lower: Real, upper: Real, size: Real, *at: Real) -> list[Real]:
            middle = _between_counts(first, low, high) if family.discrete else _between_floats(low, high)
            tails = family.log_tails(middle, at[:1], at[1:], size)
            is_short = where(lower < upper, tails[0] < lower, tails[1] > upper)
            is_inside = (low < middle) & (middle < high)
            return [where(is_inside & is_short, middle, low), where(is_inside & ~is_short, middle, high), is_inside]

        with np.errstate(all="ignore"):
            mass = log_between(below, above)
            targets = np.logaddexp(below[0], np.log(level) + mass), np.logaddexp(above[1], np.log1p(-level) + mass)
            first = np.maximum(self.low, max(family.bounds[0] - family.discrete, -WIDEST))
            return iterate(halve, [first, np.minimum(self.high, WIDEST)], [first, *targets, size, eta[0], *aux])[1]


def _between_counts(first: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """The middle, but at most twice as far from `first` as `low` is, since most counts are small."""
    return np.minimum(np.floor((low + high) / 2), 2 * low - first + 1)


def _between_floats(low: NDArray, high: NDArray) -> NDArray:
    """The middle one of the floating-point numbers between, which suits any units and ends a search in 64 steps."""
    ranks = [where(x < 0, -1, 1) * np.abs(x, dtype=float).view(np.int64) for x in (low, high)]
    middle = ranks[0] // 2 + ranks[1] // 2
    return np.sign(middle) * np.abs(middle).view(float)
