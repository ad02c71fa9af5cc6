"""Forward-mode differentiation of row functions.

A `Jet` is a value with its partial derivatives, each a number, an array or the kernel's traced vector. NumPy's
operators and functions take jets, so one formula gives a density, its score and its curvature.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from bayesglm.families import special
from bayesglm.families.special import Real

Key = tuple[int, ...]  # the variables of a partial derivative: (i,), or (i, j) with i ≥ j


class Jet(NDArrayOperatorsMixin):
    """`partials` leaves out those that are always zero, and all beyond `order`, which is 1 or 2."""

    def __init__(self, value: Real, partials: dict[Key, Real], order: int) -> None:
        self.value, self.partials, self.order = value, partials, order
        self.logarithm: Jet | None = None  # where it is known without rounding

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Real, **options: Any) -> Real:
        if ufunc in STEPS:
            return ufunc(*map(value_of, inputs))
        return RULES[ufunc](*inputs) if ufunc in RULES and method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Real:
        return _where(*args) if function is np.where else NotImplemented


def value_of(x: Real) -> Real:
    return x.value if isinstance(x, Jet) else x


def partials_of(x: Real) -> dict[Key, Real]:
    return x.partials if isinstance(x, Jet) else {}


def order_of(*numbers: Real) -> int:
    """How many derivatives these carry: 0 if none is a jet."""
    return max((x.order for x in numbers if isinstance(x, Jet)), default=0)


def variables(values: Sequence[Real], logged: Sequence[bool], order: int) -> list[Jet]:
    """Independent variables. Derivatives are with respect to the logarithms of those that are `logged`."""
    seeds = [Jet(np.log(value) if logged[k] else value, {(k,): 1.0}, order) for k, value in enumerate(values)]
    return [_exp(seed, values[k]) if logged[k] else seed for k, seed in enumerate(seeds)]


def _is(x: Real, constant: float) -> bool:
    """Whether x is this constant in the source. A computed number never is, so a jet's keys follow from its formula."""
    return type(x) in (float, int) and x == constant


def _product(a: Real, b: Real) -> Real:
    return b if _is(a, 1) else a if _is(b, 1) else a * b


def _summed(terms: Iterable[tuple[Key, Real]]) -> dict[Key, Real]:
    grouped: dict[Key, list[Real]] = {}
    for key, term in terms:
        grouped.setdefault(key, []).append(term)
    return {key: reduce(add, group) for key, group in grouped.items()}


def lift(arguments: Sequence[Real], value: Real, slopes: Sequence[Real], second: Sequence[Sequence[Real]] = ()) -> Real:
    """A function of jets, from its value, slopes and the lower triangle of its second derivatives at their values."""
    order = order_of(*arguments)
    if not order:
        return value
    terms = [
        (key, _product(slope, partial))
        for x, slope in zip(arguments, slopes)
        if not _is(slope, 0)
        for key, partial in partials_of(x).items()
    ]
    if order == 2:
        first = [{key[0]: d for key, d in partials_of(x).items() if len(key) == 1} for x in arguments]
        for a, b, entry in ((a, b, entry) for a, line in enumerate(second) for b, entry in enumerate(line)):
            for i, left in () if _is(entry, 0) else first[a].items():
                scaled = _product(entry, left)
                for j, right in first[b].items():
                    if a != b or i >= j:
                        term = _product(scaled, right)
                        terms.append(((max(i, j), min(i, j)), 2 * term if a != b and i == j else term))
    return Jet(value, _summed(terms), order)


def lifted(function: Callable[[Real], tuple[Real, Real, Real]]) -> Callable[[Real], Real]:
    """The function of a jet or a plain number, from one that returns its value and two derivatives."""

    def of_jet(x: Real) -> Real:
        value, slope, second = function(value_of(x))
        return lift([x], value, [slope], [[second]])

    return of_jet


log_gamma = lifted(special.log_gamma)
stirling_remainder = lifted(special.stirling_remainder)
softplus = lifted(special.logistic)  # log(1 + eˣ), to an absolute error of 1e-16


def _where(condition: Real, yes: Real, no: Real) -> Jet:
    a, b = partials_of(yes), partials_of(no)
    partials = {key: np.where(condition, a.get(key, 0.0), b.get(key, 0.0)) for key in a | b}
    return Jet(np.where(condition, value_of(yes), value_of(no)), partials, order_of(yes, no))


def _subtract(a: Real, b: Real) -> Jet:
    partials = dict(partials_of(a))
    for key, partial in partials_of(b).items():
        partials[key] = partials[key] - partial if key in partials else -partial
    return Jet(value_of(a) - value_of(b), partials, order_of(a, b))


def _multiply(a: Real, b: Real) -> Jet:
    return lift([a, b], value_of(a) * value_of(b), [value_of(b), value_of(a)], [[0.0], [1.0, 0.0]])


def _relative(x: Jet, inverse: Real) -> Jet:
    """x's partials times `inverse`. Rules that are written in these hold no power of x, which could overflow."""
    return lift([x], 1.0, [inverse])


def _divide(a: Real, b: Real) -> Jet:
    inverse = 1 / value_of(b)
    ratio = value_of(a) * inverse
    if not isinstance(b, Jet):
        return lift([a], ratio, [inverse])
    second = [[0.0], [-inverse, 2 * ratio]] if b.order == 2 else []
    return lift([a, _relative(b, inverse)], ratio, [inverse, -ratio], second)


def _exp(x: Jet, value: Real) -> Jet:
    result = lift([x], value, [value], [[value]])
    result.logarithm = x
    return result


def _expm1(x: Jet) -> Jet:
    slope = np.exp(x.value)
    return lift([x], np.expm1(x.value), [slope], [[slope]])


def _log(x: Jet) -> Jet:
    if x.logarithm is not None:
        return x.logarithm
    return lift([_relative(x, 1 / x.value)], np.log(x.value), [1.0], [[-1.0]])


def _sqrt(x: Jet) -> Jet:
    root = np.sqrt(x.value)
    return lift([_relative(x, 1 / x.value)], root, [0.5 * root], [[-0.25 * root]])


def _power(x: Real, exponent: Real) -> Real:
    return math.prod([x] * (exponent - 1), start=x) if exponent in (2, 3, 4) else NotImplemented


STEPS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.floor}  # have no slope
RULES: dict[np.ufunc, Callable[..., Real]] = {
    np.add: lambda a, b: lift([a, b], value_of(a) + value_of(b), [1.0, 1.0]),
    np.subtract: _subtract,
    np.negative: lambda x: _subtract(0.0, x),
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.sqrt: _sqrt,
    np.exp: lambda x: _exp(x, np.exp(x.value)),
    np.expm1: _expm1,
    np.log: _log,
    np.log1p: lambda x: lift([_relative(x, 1 / (1 + x.value))], np.log1p(x.value), [1.0], [[-1.0]]),
    np.absolute: lambda x: _where(x < 0, -x, x),
    np.maximum: lambda a, b: _where(a < b, b, a),
    np.minimum: lambda a, b: _where(a > b, b, a),
}
