"""Families that state a row's log density alone, and get its derivatives from jets."""

import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.families.base import Expansion, Family, RowFunction
from bayesglm.families.jets import Jet, lift, order_of, partials_of, value_of, variables
from bayesglm.families.special import Real

Density = Callable[[Real, Real, Sequence[Real]], Real]  # (y, η, aux) ↦ `row`'s value, for plain numbers or jets


def _differentiate(density: Density, logged: Sequence[bool], y: Real, eta: Real, aux: Real, order: int) -> Real:
    predictor, *values = variables([eta[0], *aux], [False, *logged], order)
    return density(y, predictor, values)


@cache
def row_of(density: Density, logged: tuple[bool, ...]) -> RowFunction:
    def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
        jet = _differentiate(density, logged, y, eta, aux, 1)
        for k in range(1 + len(logged)):
            score[k] = partials_of(jet).get((k,), 0.0)
        return value_of(jet)

    return row


def remembered(term: Callable[..., Real]) -> Callable[..., Real]:
    """For a costly `term(y, *aux)` that η does not enter. A search for the effects' mode moves η alone, many times.

    The last result for each block of statistics is kept for as long as that block lives.
    """
    last: dict[int, tuple[list[Real], Real]] = {}

    def of_rows(y: Real, *aux: Real) -> Real:
        if not isinstance(y, np.ndarray) or not all(isinstance(x, Jet) and np.isscalar(x.value) for x in aux):
            return term(y, *aux)
        given, known = [(x.value, x.partials, x.order) for x in aux], last.get(id(y))
        if known is None:
            weakref.finalize(y, last.pop, id(y), None)
        if known is None or known[0] != given:
            known = last[id(y)] = given, term(y, *aux)
        return known[1]

    return of_rows


def row_jet(family: Family, y: Real, eta: Real, aux: Sequence[Real]) -> Real:
    """The `row` of any family with a scalar η, as a function of jets."""
    if isinstance(family, Differentiated):
        return family.density(y, eta, aux)
    arguments = [eta, *(np.log(value) if logged else value for value, logged in zip(aux, family.aux.logged))]
    at: Any = (y, [value_of(eta)], [value_of(value) for value in aux])
    if order_of(*arguments) < 2:
        return lift(arguments, *family.value_and_score(*at))
    value, score, curvature = family.expand(*at)
    return lift(arguments, value, score, [[-entry for entry in line] for line in curvature])


class Differentiated(Family):
    """A family of one response, y[0], and one linear predictor.

    Compiled code is cached by `density`, so equal families should share that function.
    """

    plain = False
    mergeable = False
    density: Density

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = ()) -> None:
        super().__init__(link, outcomes)
        self.row = row_of(self.density, tuple(self.aux.logged))

    def observed(self, y: NDArray) -> NDArray:
        return y[:1]

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y[0]

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        jet = _differentiate(self.density, tuple(self.aux.logged), y, eta, aux, 2)
        partials, each = partials_of(jet), range(1 + self.aux.size)
        curvature = [[-partials.get((i, j), 0.0) for j in range(i + 1)] for i in each]
        return Expansion(value_of(jet), [partials.get((i,), 0.0) for i in each], curvature)
