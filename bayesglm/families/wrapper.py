"""What zero inflation, hurdles, censoring, truncation and formulas for `aux` share: each is built round a family."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bayesglm.families.base import Constraint, Family, Freedom
from bayesglm.families.special import Real

Normalizer = Callable[[Real, Real], tuple[Real, Real, Real]]

SIZE = -1  # the last statistic
NO_KEY = -1.0  # of the normalizer, in a row whose likelihood does not hold the base family's density
DESCRIBED = (
    *("response", "size_keyword", "bounds", "discrete", "resolution", "improper_links", "levels_off"),
    *("link", "reparametrize", "outcomes", "roles", "aux"),
)


class Wrapper(Family):
    """y holds the base family's statistics and then `added` more, which end with the row's size.

    A wrapper's log density is not proportional to that size, so its `row` is divided by it.
    """

    plain = False
    mergeable = False
    added = 1
    prefix = ""  # of the base family's name

    def __init__(self, base: Family, normalizer: Normalizer) -> None:
        self.base = base
        # Other families state these for their class, but a wrapper's depend on its base.
        self.__dict__ |= {name: getattr(base, name) for name in DESCRIBED}
        self.__dict__ |= {"name": self.prefix + base.name, "normalizer": normalizer}

    def inner(self, y: NDArray) -> NDArray:
        """The base family's statistics."""
        return y[: -self.added]

    @staticmethod
    def extended(y: NDArray, added: Sequence[Real], sizes: NDArray | None) -> tuple[NDArray, NDArray | None]:
        """What `statistics` returns. A row of no trials has no weight, so any divisor serves it."""
        divisor = 1.0 if sizes is None else np.where(sizes > 0, sizes, 1.0)
        return np.stack(np.broadcast_arrays(*y, *added, divisor)), sizes

    @property
    def note(self) -> str:
        return self.base.note

    @property
    def domain(self) -> tuple[float, float]:
        return self.base.domain

    def observed(self, y: NDArray) -> NDArray:
        return self.base.observed(self.inner(y))

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return self.base.recorded(self.inner(y), size)

    def normalizer_key(self, y: NDArray, size: Real) -> Real:
        return self.base.normalizer_key(self.inner(y), size)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return self.base.log_base(self.inner(y), size)

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        return self.base.working_response(self.inner(y), size, centre)

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return self.base.start_aux(residual_cov, centre)

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        return self.base.weak_aux(spread, centre)

    def rows_for_propriety(self, y: NDArray) -> Real:
        return self.base.rows_for_propriety(self.inner(y))

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        rows = self.given(self.limits_in(y))
        return (y[0] - rows.expected(eta, aux)[0]) ** 2 / (y[SIZE] * rows.response_variance(eta, aux, y[SIZE])[0])

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        """With any dispersion, which is not free to scale it."""
        return self.response_variance(eta, aux, 1.0)

    def constraints(self, y: NDArray, freedoms: Sequence[Freedom]) -> list[Constraint]:
        """`recession`, from how each linear predictor may move in each row."""
        every, axes = np.ones(y.shape[1], bool), np.eye(self.width + self.aux.size)
        return [
            (every & np.logical_not(free), sign * axis)
            for axis, freedom in zip(axes, freedoms)
            for free, sign in zip(freedom, (1, -1))
        ]


@cache
def where_keyed(normalizer: Normalizer) -> Normalizer:
    """The same normalizer, but zero for `NO_KEY`."""

    def masked(key: Real, value: Real) -> tuple[Real, Real, Real]:
        term, slope, second = normalizer(abs(key), value)
        counts = key != NO_KEY
        return np.where(counts, term, 0.0), np.where(counts, slope, 0.0), np.where(counts, second, 0.0)

    return masked
