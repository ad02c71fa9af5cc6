"""A branch and a loop for row functions, which run alike on arrays, on jets and in the sampler's kernel.

On arrays they work on the rows concerned alone, so the function that they call must get all that varies by row as
arguments, and nothing from an enclosing scope.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from bayesglm.families.jets import Jet, order_of, partials_of, value_of
from bayesglm.families.special import Real

MOST_STEPS = 100_000  # a row that needs more gets NaN
Step = Callable[[list[Real]], tuple[list[Real], Real]]  # a state ↦ the next, and which rows must go on


class Traced(ABC):
    """A vector of rows whose operations are being compiled."""

    @abstractmethod
    def branch(self, function: Callable[[], list[Real]]) -> list[Real]:
        """The function's results, which mean nothing where this condition is false."""

    @abstractmethod
    def loop(self, step: Step, state: list[Real]) -> list[Real]:
        """Each row's state after its last step."""


def _leaves(numbers: Sequence[Real], like: Sequence[Real] | None = None) -> list[Real]:
    """The values and partials in one list, with zeros for the partials that only `like` has."""
    return [
        leaf
        for x, model in zip(numbers, numbers if like is None else like, strict=True)
        for leaf in (value_of(x), *(partials_of(x).get(key, 0.0) for key in partials_of(model)))
    ]


def _rebuilt(leaves: Sequence[Real], like: Sequence[Real]) -> list[Real]:
    rest = iter(leaves)
    return [
        Jet(next(rest), {key: next(rest) for key in x.partials}, x.order) if isinstance(x, Jet) else next(rest)
        for x in like
    ]


def _blank(*numbers: Real) -> Real:
    """NaN, with every partial that any of these has."""
    nan, order = np.float64(np.nan), order_of(*numbers)
    return Jet(nan, {key: nan for x in numbers for key in partials_of(x)}, order) if order else nan


def _select(leaves: Sequence[Real], rows: NDArray, shape: tuple[int, ...]) -> list[Real]:
    """`rows` are flat positions in that shape. A mask would be several times slower, and read again for each leaf."""
    return [
        (leaf if leaf.shape == shape else np.broadcast_to(leaf, shape)).take(rows) if getattr(leaf, "ndim", 0) else leaf
        for leaf in leaves
    ]


def _shape(*leaves: Real) -> tuple[int, ...]:
    return np.broadcast_shapes(*{getattr(leaf, "shape", ()) for leaf in leaves})


def _placed(found: Real, rows: NDArray, shape: tuple[int, ...], otherwise: Real) -> Real:
    """What was found in some rows, among the others' values."""
    like = [_blank(found, otherwise)]
    leaves = [np.full(shape, leaf, float) for leaf in _leaves([otherwise], like)]
    for leaf, own in zip(leaves, _leaves([found], like)):
        leaf.reshape(-1)[rows] = own
    return _rebuilt(leaves, like)[0]


def when(condition: Real, function: Callable[..., Real], arguments: Sequence[Real], otherwise: Real) -> Real:
    """`where(condition, function(*arguments), otherwise)`, at no cost if no row needs the function.

    The function may return a tuple, if `otherwise` is one.
    """
    if not isinstance(otherwise, tuple):
        return when(condition, lambda *given: (function(*given),), arguments, (otherwise,))[0]
    results: list[Real] = []
    if isinstance(condition, Traced):

        def traced() -> list[Real]:
            results.extend(function(*arguments))
            return _leaves(results)

        results = _rebuilt(condition.branch(traced), results)
    elif np.ndim(condition) == 0 or condition.all():
        with np.errstate(**({} if np.any(condition) else {"all": "ignore"})):  # type: ignore[arg-type]
            results.extend(function(*arguments))
        if np.ndim(condition) and {_shape(value_of(x)) for x in results} == {_shape(condition, *_leaves(otherwise))}:
            return tuple(results)
    elif condition.any():
        shape = _shape(condition, *(leaves := _leaves(arguments)), *_leaves(otherwise))
        rows = np.flatnonzero(np.broadcast_to(condition, shape))
        results.extend(function(*_rebuilt(_select(leaves, rows, shape), arguments)))
        return tuple(_placed(yes, rows, shape, no) for yes, no in zip(results, otherwise, strict=True))
    else:
        return otherwise
    return tuple(np.where(condition, yes, no) for yes, no in zip(results, otherwise, strict=True))


def iterate(step: Callable[..., Sequence[Real]], state: Sequence[Real], given: Sequence[Real] = ()) -> list[Real]:
    """Repeat `*state, unfinished = step(*state, *given)`, for each row until it is finished, and return the state.

    Write `unfinished` so that NaN ends the loop, as `abs(change) > tolerance` does. It sees values alone, so leave
    a margin for the derivatives, which converge a little later.
    """
    like, size = [_blank(x) for x in state], 0
    while size < (size := len(_leaves(like))):  # dry runs, until they show no further partial
        with np.errstate(all="ignore"):
            like = [_blank(*pair) for pair in zip(like, step(*like, *map(_blank, given)))]

    def advance(leaves: list[Real], constants: Sequence[Real] = given) -> tuple[list[Real], Real]:
        *following, unfinished = step(*_rebuilt(leaves, like), *constants)
        return _leaves(following, like), unfinished

    leaves, constants = _leaves(state, like), _leaves(given)
    if traced := [leaf for leaf in (*leaves, *constants) if isinstance(leaf, Traced)]:
        return _rebuilt(traced[0].loop(advance, leaves), like)
    shape = _shape(*leaves, *constants)
    final = np.full((size, int(np.prod(shape))), np.nan)
    rows = np.arange(final.shape[1])
    leaves, constants = (_select(each, rows, shape) for each in (leaves, constants))
    for _ in range(MOST_STEPS):
        leaves, unfinished = advance(leaves, _rebuilt(constants, given))
        unfinished = np.broadcast_to(unfinished, rows.shape)
        if not unfinished.all():
            done, kept = np.flatnonzero(~unfinished), np.flatnonzero(unfinished)
            places, *finished = _select([rows, *leaves], done, rows.shape)
            for whole, leaf in zip(final, finished):
                whole[places] = leaf
            (rows, *leaves), constants = (_select(each, kept, rows.shape) for each in ([rows, *leaves], constants))
        if not len(rows):
            break
    return _rebuilt(list(final.reshape(size, *shape)), like)
