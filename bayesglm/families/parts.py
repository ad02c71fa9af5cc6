"""A family in which some auxiliary parameters have a linear predictor, as in `sigma ~ x`."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.families.auxiliary import Positive, joined
from bayesglm.families.base import Constraint, Curvature, Expansion, Family, RowFunction
from bayesglm.families.special import Real
from bayesglm.families.symbolic import as_argument, as_tuple
from bayesglm.families.wrapper import SIZE, Normalizer, Wrapper

KEY = -2  # the statistic that holds the key of the normalizer


def _base_values(order: Sequence[int], logged: Sequence[bool], eta: Real, aux: Real) -> list[Real]:
    """The values of the base family's `aux`, which are ours in this `order`."""
    ours = [*(np.exp(eta[1 + k]) if is_log else eta[1 + k] for k, is_log in enumerate(logged)), *aux]
    return [ours[order.index(k)] for k in range(len(order))]


def _own_normalizer(normalizer: Normalizer, y: Real, value: Real, sized: bool) -> Sequence[Real]:
    """A part's, per unit of size."""
    terms = normalizer(y[KEY], value)
    return [term * (1 / y[SIZE]) for term in terms] if sized else terms


@cache
def _compose(
    base_row: RowFunction, normalizer: Normalizer, order: tuple[int, ...], logged: tuple[bool, ...], sized: bool
) -> RowFunction:
    def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
        values, own = _base_values(order, logged, eta, aux), [0.0] * (1 + len(order))
        value = base_row(y[:KEY], eta[:1], values, own)
        score[:] = [own[0], *(own[1 + k] for k in order)]
        for k in np.flatnonzero(logged).tolist():
            level, slope, _ = _own_normalizer(normalizer, y, values[order[k]], sized)
            value, score[1 + k] = value + level, score[1 + k] + slope
        return value

    return row


class Distributional(Wrapper):
    """η[0] is the base family's, and η[1:] are the unconstrained `parts`.

    A part's normalizer differs between rows, so it joins `row`.
    """

    added = 2

    def __init__(self, base: Family, parts: Sequence[str]) -> None:
        members = [member for member, _ in base.aux.each()]
        able = [member.name for member in members if isinstance(member, Positive) or member.name == "zero"]
        able = [] if base.predictors else able
        for part in parts:
            if part not in able:
                rest = f"only {listing(able)} can have one" if able else "only its mean can have one"
                raise BayesGLMError(f"family={base.name!r} takes no formula for {show(part)}; {rest}")
        names = [member.name for member in members]
        super().__init__(base, base.normalizer)
        self.parts = tuple(parts)
        self.members = tuple(members[names.index(part)] for part in parts)
        self.aux = joined(*(member for member in members if member.name not in parts))
        self.order = tuple(map(names.index, [*parts, *self.aux.components]))  # the place of ours in the base's `aux`
        self.logged = tuple(bool(member.logged[0]) for member in self.members)
        self.overdispersion_remedy = base.overdispersion_remedy
        self.row = _compose(base.row, base.normalizer, self.order, self.logged, bool(base.size_keyword))

    def __reduce__(self) -> tuple[Any, ...]:
        return Distributional, (self.base, self.parts)

    def split(self, eta: NDArray, aux: NDArray) -> tuple[NDArray, NDArray]:
        """The base family's η, and the values of its `aux` for each row."""
        return eta[:1], np.stack(np.broadcast_arrays(*_base_values(self.order, self.logged, eta, aux)))

    def _ours(self, unconstrained: NDArray) -> NDArray:
        return unconstrained[list(self.order[len(self.parts) :])]

    def unit_step(self, eta: NDArray) -> Real:
        steps = np.ones_like(eta)
        steps[:1] = self.base.unit_step(eta[:1])
        return steps

    def margin(self, eta: NDArray) -> NDArray:
        """Only the mean's η has a boundary."""
        return np.concatenate([self.base.margin(eta[:1]), np.full_like(eta[1:], np.inf)])

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        y, sizes = self.base.statistics(response, size)
        return self.extended(y, [self.base.normalizer_key(y, 1.0 if sizes is None else sizes)], sizes)

    def masses(self, y: NDArray) -> Real:
        return self.base.masses(y[:KEY])

    def kinds(self, y: NDArray) -> Real:
        return self.base.kinds(y[:KEY])

    @property
    def uncensored(self) -> Family:
        return Distributional(self.base.uncensored, self.parts)

    def given(self, limits: Mapping[str, NDArray]) -> Family:
        return Distributional(self.base.given(limits), self.parts) if limits else self

    def limits_in(self, y: NDArray) -> dict[str, NDArray]:
        return self.base.limits_in(y[:KEY])

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        values: Real = _base_values(self.order, self.logged, eta, aux)
        return self._completed(self.base.expand(y[:KEY], eta[:1], values), y, values)

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        values: Real = _base_values(self.order, self.logged, eta, aux)
        lower = self.base.information(y[:KEY], eta[:1], values)
        return self._completed(Expansion(np.zeros(()), [np.zeros(())] * len(lower), lower), y, values).curvature

    def _completed(self, expansion: Expansion, y: NDArray, values: Sequence[Real]) -> Expansion:
        """The base family's expansion in our order, with the parts' normalizers."""
        (value, own, lower), places = expansion, [0, *(1 + k for k in self.order)]
        score = [own[i] for i in places]
        curvature = [[lower[max(i, j)][min(i, j)] for j in places[: row + 1]] for row, i in enumerate(places)]
        for k in np.flatnonzero(self.logged).tolist():
            level, slope, second = _own_normalizer(self.normalizer, y, values[self.order[k]], bool(self.size_keyword))
            value, score[1 + k] = value + level, score[1 + k] + slope
            curvature[1 + k][-1] = curvature[1 + k][-1] - second
        return Expansion(value, score, curvature)

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return self._ours(self.base.start_aux(residual_cov, centre))

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        locations, scales = self.base.weak_aux(spread, centre)
        return self._ours(locations), self._ours(scales)

    def recession(self, y: NDArray) -> list[Constraint]:
        if not self.base.recession(y[:KEY]):
            return []
        mean, *others = self.base.freedom(y[:KEY])
        return self.constraints(y, [mean, *(others[k] for k in self.order[: len(self.parts)])])

    def informs(self, y: NDArray) -> list[Real]:
        mean, *others = self.base.informs(y[:KEY])
        return [mean, *(others[k] for k in self.order)]

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        return self.base.expected(*self.split(eta, aux))

    def response_variance(self, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self.base.response_variance(*self.split(eta, aux), size)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return self.base.simulate(rng, *self.split(eta, aux), size)

    def log_tails(self, value: NDArray, eta: NDArray, aux: NDArray, size: Real) -> tuple[NDArray, NDArray]:
        return self.base.log_tails(value, *self.split(eta, aux), size)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        parts = [(pm.math.exp if is_log else pm.math.sigmoid)(eta[:, 1 + k]) for k, is_log in enumerate(self.logged)]
        ours = [*parts, *as_tuple(self, aux)]
        natural = as_argument([ours[self.order.index(k)] for k in range(len(ours))])
        return self.base.likelihood(pm, name, eta[:, 0], natural, size, **options)


def without_parts(family: Family) -> Family:
    """The family in which every auxiliary parameter is a constant."""
    return family.base if isinstance(family, Distributional) else family
