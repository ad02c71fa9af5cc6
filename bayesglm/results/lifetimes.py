"""Censored responses: the Kaplan-Meier estimate, and replicates that are censored as the data was."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.table import as_series
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import Family
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.plan import CENSORING
from bayesglm.results.cases import Cases
from bayesglm.results.new_rows import limit_of


def has_survival(family: Family) -> bool:
    """Whether the response is a time, an amount or a count."""
    return family.response == "number" and family.size_keyword != "trials"


def read_times(times: Any) -> NDArray:
    found = np.atleast_1d(np.asarray(as_series(times), object).tolist())
    if found.ndim > 1 or not len(found) or found.dtype.kind not in "iuf" or not np.isfinite(found).all():
        raise BayesGLMError(f"times must be finite numbers in the response's units, as in [1, 5], not {show(times)}")
    return found.astype(float)


class Curve(NamedTuple):
    """A step function that falls from one at each of its times."""

    times: NDArray
    survival: NDArray  # just after each

    def at(self, times: NDArray) -> NDArray:
        return np.r_[1.0, self.survival][np.searchsorted(self.times, times, "right")]


def kaplan_meier(time: NDArray, event: NDArray, entry: NDArray, weights: NDArray | None = None) -> Curve:
    """A row is at risk after its entry, and up to and including its time, as in R's Surv(entry, time, event)."""
    weights = np.ones(len(time)) if weights is None else weights
    times, position = np.unique(time[event], return_inverse=True)

    def weight_from(ends: NDArray) -> NDArray:
        """Of the rows whose value is at least each of the times."""
        passed = np.bincount(np.searchsorted(times, ends, "right"), weights, len(times) + 1)
        return np.cumsum(passed[:0:-1])[::-1]

    at_risk = weight_from(time) - weight_from(np.minimum(entry, np.nextafter(time, -np.inf)))
    return Curve(times, np.cumprod(np.maximum(1 - np.bincount(position, weights[event]) / at_risk, 0)))


@dataclass(frozen=True, eq=False)
class Censoring:
    """How some training rows were censored."""

    cases: Cases
    low: NDArray
    high: NDArray
    event: NDArray | None

    @classmethod
    def of(cls, cases: Cases) -> "Censoring":
        low, high = (_limit(cases, role, end) for role, end in zip(CENSORING, (-np.inf, np.inf)))
        low, high = (np.floor(low), np.ceil(high)) if cases.model.family.discrete else (low, high)
        event = cases.spec.role("event", Evaluator(cases.table, cases.spec.state))
        return cls(cases, low, high, None if event is None else event.values != 0)

    @cached_property
    def _time(self) -> NDArray:
        return self.cases.spec.response(Evaluator(self.cases.table, self.cases.spec.state))[0].values

    @cached_property
    def _entry(self) -> NDArray:
        """A count can lie at its limit, so it is at risk there."""
        entry = _limit(self.cases, "truncated_low", -np.inf)
        return np.ceil(entry) - 1 if self.cases.model.family.discrete else entry

    @cached_property
    def _follow_up(self) -> Curve:
        """The distribution of how long a row would have been followed, from its entry if it has one."""
        assert self.event is not None
        return kaplan_meier(self._time - self._origin, ~self.event, np.full(len(self.event), -np.inf))

    @property
    def _origin(self) -> NDArray:
        return np.where(np.isfinite(self._entry), self._entry, 0.0)

    def ends(self, draws: int, rng: np.random.Generator) -> NDArray:
        """When each row would have stopped being followed (draws, rows).

        That is known where it did. Elsewhere it is drawn from the follow-up's distribution beyond the row's own event,
        as in the conditional bootstrap (Davison and Hinkley, 1997, section 3.5).
        """
        if self.event is None:
            return np.broadcast_to(np.inf, (draws, len(self.low)))
        curve, followed = self._follow_up, self._time - self._origin
        levels = curve.at(np.nextafter(followed, -np.inf)) * rng.random((draws, len(followed)))
        drawn = np.r_[curve.times, np.inf][np.searchsorted(-curve.survival, -levels)]
        return np.where(self.event, self._origin + drawn, self._time)

    def recorded(self, drawn: NDArray, rng: np.random.Generator) -> NDArray:
        """Responses (..., draws, rows), as the data would hold them."""
        followed = drawn if self.event is None else np.minimum(drawn, self.ends(drawn.shape[-2], rng))
        return followed.clip(self.low, self.high) if np.isfinite([self.low, self.high]).any() else followed

    def observed(self, rows: NDArray | slice = slice(None), weights: NDArray | None = None) -> Curve:
        """The data's Kaplan-Meier estimate, in some of the rows."""
        return self._curve(
            self._time, np.ones(len(self.low), bool) if self.event is None else self.event, rows, weights
        )

    def replicated(
        self,
        drawn: NDArray,
        rng: np.random.Generator,
        rows: NDArray | slice = slice(None),
        weights: NDArray | None = None,
    ) -> list[Curve]:
        """The same for uncensored responses (draws, rows), each censored alike."""
        return [
            self._curve(np.minimum(y, end), y <= end, rows, weights)
            for y, end in zip(drawn, self.ends(len(drawn), rng))
        ]

    def _curve(self, time: NDArray, event: NDArray, rows: NDArray | slice, weights: NDArray | None) -> Curve:
        """A response at a lower limit counts as seen there. A count at an upper one has only passed the one before."""
        passed = self.high - self.cases.model.family.discrete
        time, event = np.where(time < self.high, np.maximum(time, self.low), passed), event & (time < self.high)
        return kaplan_meier(time[rows], event[rows], self._entry[rows], None if weights is None else weights[rows])


def _limit(cases: Cases, role: str, default: float) -> NDArray:
    plan = cases.spec.plan
    if role in plan.roles:
        return limit_of(cases.table, plan.roles[role])
    return np.full(len(cases.table), plan.numbers.get(role, default))
