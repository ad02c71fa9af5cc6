"""Censoring and truncation.

A censored row's likelihood is the probability of lying at or past its value. Under truncation every row's is divided by
the probability of lying within the limits. The limits of counts are inclusive.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy import where
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.errors import BayesGLMError, show
from bayesglm.families.base import Constraint, Family, Freedom
from bayesglm.families.control import when
from bayesglm.families.differentiated import Density, Differentiated, row_jet, row_of
from bayesglm.families.special import Real
from bayesglm.families.symbolic import SymbolicLimits, as_tuple, wrapped
from bayesglm.families.tails import CERTAINLY_ABOVE, CERTAINLY_BELOW, FAR, Tails, log_between
from bayesglm.families.truncated_moments import MOMENTS, moments
from bayesglm.families.truncation import Window
from bayesglm.families.wrapper import NO_KEY, SIZE, Wrapper, where_keyed

# Each kind of limit, with the value that restricts nothing.
ABSENT = {
    "event": 1.0,
    "censored_low": -np.inf,
    "censored_high": np.inf,
    "truncated_low": -np.inf,
    "truncated_high": np.inf,
}
TRUNCATING = {"truncated_low", "truncated_high"}  # the others censor
SIDE = -2  # the statistic that is −1 in a row censored from the left, 1 from the right, and otherwise 0


def restrict(family: Family, bounds: Mapping[str, float | None]) -> Family:
    """`bounds` holds each limit that is a number, and None for one that is a column."""
    if not bounds:
        return family
    if family.name not in MOMENTS:
        keywords = " and ".join(dict.fromkeys(role.partition("_")[0] + "=" for role in bounds))
        raise BayesGLMError(f"{keywords} can be used with the families {', '.join(MOMENTS)}, not {family.name!r}")
    for keyword in ("censored", "truncated"):
        low, high = (bounds.get(role, ABSENT[role]) for role in (f"{keyword}_low", f"{keyword}_high"))
        if low is not None and high is not None and not low < high:
            raise BayesGLMError(f"{keyword}=(low, high) needs low < high, but has {show(low)} and {show(high)}")
    if family.discrete and bounds.get("truncated_low") == 0 and "truncated_high" not in bounds:
        raise BayesGLMError(
            "the limits of counts are inclusive, so truncated=(0, None) leaves nothing out; "
            "for counts that are never zero use truncated=(1, None)"
        )
    return Limited(family, bounds)


@cache
def _density(kind: type[Family], link: str, held: tuple[str, ...]) -> Density:
    """For statistics that end with the limits in `held`, the side and the size."""
    base, first = kind(link), SIDE - len(held)
    count, step = base.aux.size, float(base.discrete)

    def tails(value: Real, size: Real, eta: Real, *aux: Real) -> Tails:
        return base.log_tails(value, [eta], aux, size)

    def seen(eta: Real, *rest: Real) -> Real:
        return row_jet(base, rest[count:], eta, rest[:count])

    def censored(value: Real, side: Real, *rest: Real) -> Real:
        """`rest` holds the tails at the two limits of truncation, and then what `tails` takes."""
        at = tails(where(side > 0, value - step, value), *rest[4:])
        if TRUNCATING.isdisjoint(held):
            is_one_sided = "censored_low" not in held or len(held) == 1
            return at["censored_low" not in held] if is_one_sided else where(side > 0, at[1], at[0])
        ends = [where(side > 0, above, below) for above, below in zip([*at, *rest[2:4]], [*rest[:2], *at])]
        return log_between((ends[0], ends[1]), (ends[2], ends[3]))

    def with_capped_mean(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        # Past the cap, a count that is k short of the limit loses k for each unit of η.
        high = y[first + held.index("truncated_high")]
        capped = Window(base, -np.inf, high).capped(eta)
        return density(y, capped, aux) + where(y[SIDE] > 0, 0.0, y[0] - high) * (eta - capped)

    def density(y: Real, eta: Real, aux: Sequence[Real]) -> Real:
        limits, given = dict(zip(held, y[first:])), [y[SIZE] if base.size_keyword else 1.0, eta, *aux]
        low = tails(limits["truncated_low"] - step, *given) if "truncated_low" in held else CERTAINLY_ABOVE
        high = tails(limits["truncated_high"], *given) if "truncated_high" in held else CERTAINLY_BELOW
        value = -high[0] if low is CERTAINLY_ABOVE else -low[1] if high is CERTAINLY_BELOW else -log_between(low, high)
        if not TRUNCATING.issuperset(held):
            value = value + when(y[SIDE] != 0, censored, [y[0], y[SIDE], *low, *high, *given], 0.0)
        value = value / y[SIZE] if base.size_keyword else value
        return value + when(y[SIDE] == 0, seen, [eta, *aux, *y[:first]], 0.0)

    return with_capped_mean if base.crowds and "truncated_high" in held else density


class Limited(Wrapper, Differentiated):
    """`limits` holds a number or an array for each limit, or None until `given` has its column."""

    def __init__(self, base: Family, limits: Mapping[str, Real]) -> None:
        super().__init__(base, where_keyed(base.normalizer))
        self.limits = {role: limits[role] for role in ABSENT if role in limits}
        self.roles = tuple(role for role, limit in self.limits.items() if limit is None)
        self.weights = limits.get("variance_weights", 1.0)  # on which a truncated mean depends
        self.added = len(self.limits) + 2
        self.is_truncated, self.is_censored = bool(TRUNCATING & set(limits)), bool(set(self.limits) - TRUNCATING)
        if self.is_truncated:
            # As the bulk of a distribution leaves the window, its tail there can keep one shape, such as Pareto's.
            is_thin = base.discrete and not (base.aux.size and "truncated_high" in limits)
            self.aux, self.levels_off = base.truncated_aux(), not is_thin
        self.overdispersion_remedy = "" if self.is_censored else base.truncated_remedy
        self.density = _density(type(base), base.link.name, tuple(self.limits))
        self.row = row_of(self.density, tuple(self.aux.logged))

    def __reduce__(self) -> tuple[Any, ...]:
        return Limited, (self.base, {**self.limits, "variance_weights": self.weights})

    @property
    def uncensored(self) -> Family:
        kept = {role: limit for role, limit in self.limits.items() if role in TRUNCATING}
        return Limited(self.base, {**kept, "variance_weights": self.weights}) if kept else self.base

    def given(self, limits: Mapping[str, NDArray]) -> "Limited":
        return Limited(self.base, {**self.limits, "variance_weights": self.weights, **limits})

    def limits_in(self, y: NDArray) -> dict[str, NDArray]:
        held = {role: line for role, line in zip(self.limits, y[-self.added :]) if role in self.roles}
        held = {role: where(abs(line) < FAR, line, np.copysign(np.inf, line)) for role, line in held.items()}
        return {**held, "variance_weights": y[SIZE]} if self.is_truncated and self.size_keyword else held

    def _limit(self, role: str) -> Real:
        limit = self.limits.get(role, ABSENT[role])
        if limit is None:
            raise BayesGLMError(f"the rows need the column of limits that {role.partition('_')[0]}= names")
        if not self.discrete:
            return limit
        return np.ceil(limit) if role in ("truncated_low", "censored_high") else np.floor(limit)

    @property
    def window(self) -> Window:
        return Window(self.base, self._limit("truncated_low") - self.discrete, self._limit("truncated_high"))

    # ---- data

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        cells, columns = response[0], dict(zip(self.roles, response[1:], strict=True))
        cells = cells.require_counts(f"for family={self.name!r} with limits") if self.discrete else cells
        rows = self.given({role: column.values for role, column in columns.items()})
        rows._check(cells, columns)
        side, limits = rows._side(cells.values), [np.clip(rows._limit(role), -FAR, FAR) for role in self.limits]
        y, sizes = self.base.statistics([replace(cells, values=rows.censor(cells.values))], size)
        return self.extended(y, [*limits, side], sizes)

    def _check(self, cells: Cells, columns: Mapping[str, Cells]) -> None:
        """Of a family that is `given` these columns."""
        y, (event, left, right, low, high) = cells.values, map(self._limit, ABSENT)
        if "event" in columns:
            advice = f"codes such as 1 and 2 could mean either, so make a column like {columns['event'].name} == 2"
            demand = "be True or 1 where the response was seen, and False or 0 where it was censored"
            columns["event"].require((event == 0) | (event == 1), demand, advice)
        for keyword, is_ordered in (("censored", left < right), ("truncated", low - self.discrete < high)):
            if column := columns.get(f"{keyword}_low") or columns.get(f"{keyword}_high"):
                column.require(is_ordered, f"keep the lower limit of {keyword}= under the upper")
        advice = "truncated= is for limits past which no row reaches the data, and censored= for rows that do"
        cells.require((y >= low) & (y <= high), "lie within the limits of truncated=", advice)
        cells.require((y > left) | (event == 1), "lie above the lower limit of censored= where its event was not seen")
        if not self.discrete:
            side, y = self._side(y), self.censor(y)
            is_possible = where(side > 0, y < high, (side == 0) | (y > low))
            cells.require(is_possible, "not be censored at a limit of truncated=, past which nothing is possible")

    def _side(self, y: NDArray) -> NDArray:
        is_above = (y >= self._limit("censored_high")) | (self._limit("event") == 0)
        return where(y <= self._limit("censored_low"), -1.0, 1.0 * is_above)

    def censor(self, responses: NDArray) -> NDArray:
        """Responses as `censored=` has them recorded."""
        limits = (self._limit("censored_low"), self._limit("censored_high"))
        return np.clip(responses, *limits).astype(responses.dtype if self.discrete else float)

    def kinds(self, y: NDArray) -> Real:
        return y[SIDE]

    def masses(self, y: NDArray) -> Real:
        return self.discrete or y[SIDE] != 0

    def normalizer_key(self, y: NDArray, size: Real) -> Real:
        return where(y[SIDE] == 0, super().normalizer_key(y, size), NO_KEY)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return where(y[SIDE] == 0, super().log_base(y, size), 0.0)

    # ---- fitting

    def starts(self, aux: NDArray) -> list[NDArray]:
        return self.base.starts(aux)

    def rows_for_propriety(self, y: NDArray) -> Real:
        return super().rows_for_propriety(y) * (y[SIDE] == 0)

    def freedom(self, y: NDArray) -> list[Freedom]:
        mean, *others = self.base.freedom(self.inner(y))
        is_seen, down, up = y[SIDE] == 0, y[SIDE] < 0, y[SIDE] > 0
        if self.discrete:
            window = self.given(self.limits_in(y)).window
            down, up = down | (y[0] == np.maximum(window.low + 1, 0)), up | (y[0] == window.high)
        if self.link.name == "inverse":  # as η grows the mean falls, but only to zero
            down, up = False, down & self.bounded
        mean = Freedom((down | (is_seen & mean.down)) & (not self.bounded), up)
        return [mean, *(Freedom(is_seen & own.down, is_seen & own.up) for own in others)]

    def recession(self, y: NDArray) -> list[Constraint]:
        return self.constraints(y, self.freedom(y)[:1]) if self.is_censored or self.discrete else []

    # ---- moments and draws, which are those before censoring

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        return moments(self.window, eta, aux, self.weights)[0] if self.is_truncated else self.base.expected(eta, aux)

    def response_variance(self, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        if self.is_truncated:
            return moments(self.window, eta, aux, size)[1]
        return self.base.response_variance(eta, aux, size)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self.window.draw(rng, eta, aux, size) if self.is_truncated else self.base.simulate(rng, eta, aux, size)

    def log_tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> Tails:
        return (self.window if self.is_truncated else self.base).log_tails(value, eta, aux, size)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        """It draws responses as `censor` would record them. Columns that were not given censor nothing."""
        known = {role: limit for role, limit in self.limits.items() if limit is not None or role in TRUNCATING}
        limits = SymbolicLimits(pm, self.base, *map(Limited(self.base, known)._limit, ABSENT))
        parameters = [eta, *as_tuple(self, aux)]
        return wrapped(pm, name, self.base, parameters, size, limits.draw, limits.log_density, **options)
