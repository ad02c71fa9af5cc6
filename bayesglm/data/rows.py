"""Data as a sequence of row blocks. Every quantity is a reduction over them, wherever they live."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.linalg.matrices import Matrix, is_sparse, stack
from bayesglm.threads import in_parallel

T = TypeVar("T")

BLOCK_BYTES = 5 << 20  # large enough that threads seldom wait for the interpreter, small enough for the cache


class Membership(NamedTuple):
    """Some rows' part in one grouping factor. Row i adds columns[:, i] · effects[codes[i]] to its η."""

    codes: NDArray  # (n,)
    columns: NDArray  # (k, n)

    def take(self, rows: Any) -> "Membership":
        return Membership(self.codes[rows], self.columns[:, rows])

    def shift(self, effects: NDArray) -> NDArray:
        """What effects (..., levels, k, width) add to η (..., width, n)."""
        return np.einsum("kn,...nkw->...wn", self.columns, effects[..., self.codes, :, :])


@dataclass(frozen=True, eq=False)
class Block:
    X: Any  # (n, p), dense or CSR
    y: NDArray  # (statistics, n)
    size: NDArray | None  # trials, or variance weights
    count: NDArray | None  # frequency or sampling weights
    offset: NDArray | None  # (n,), or (width, n)
    tally: tuple[NDArray, NDArray]  # the distinct keys of the family's normalizer, and the rows that each stands for
    groups: tuple[Membership, ...] = ()
    spans: tuple[slice, ...] = ()  # the columns of each linear predictor, unless all have the same

    def __len__(self) -> int:
        return self.y.shape[1]

    @functools.cached_property
    def weight(self) -> NDArray | None:
        return self.size if self.count is None else self.count if self.size is None else self.size * self.count

    @property
    def sizes(self) -> Any:
        return 1.0 if self.size is None else self.size

    @property
    def counts(self) -> NDArray:
        return np.ones(len(self)) if self.count is None else self.count

    @property
    def weights(self) -> NDArray:
        return np.ones(len(self)) if self.weight is None else self.weight

    def weigh(self, values: Any) -> Any:
        return values if self.weight is None else values * self.weight

    def total(self, values: Any) -> Any:
        """The weighted sum of per-row values, along their last axis."""
        return self.weigh(values if np.ndim(values) else np.full(len(self), values)).sum(-1)

    @functools.cached_property
    def parts(self) -> list[Matrix]:
        """X, cut into the `spans`."""
        return [self.X[:, span] for span in self.spans]

    def eta(self, coef: NDArray) -> NDArray:
        """The linear predictors (width, n), from coefficients (outcomes, p)."""
        if self.spans:
            eta = np.stack([X @ coef[0, span] for X, span in zip(self.parts, self.spans)])
        else:
            eta = (self.X @ coef.T).T if is_sparse(self.X) else coef @ self.X.T
        return eta if self.offset is None else eta + self.offset

    def detached(self) -> "Block":
        """With copies of the vectors that may be views of a table's columns."""
        size, count = (None if part is None else part.copy() for part in (self.size, self.count))
        return replace(self, y=self.y.copy(), size=size, count=count)

    def take(self, rows: Any, share: float | None = None) -> "Block":
        """Some of the rows, with the tally scaled to their share."""
        size, count, offset = (
            None if part is None else part[..., rows] for part in (self.size, self.count, self.offset)
        )
        groups = tuple(own.take(rows) for own in self.groups)
        block = Block(self.X[rows], self.y[:, rows], size, count, offset, self.tally, groups, self.spans)
        return replace(
            block, tally=(self.tally[0], self.tally[1] * (share or block.counts.sum() / self.tally[1].sum()))
        )


def tally(keys: Any, counts: NDArray | None, n: int) -> tuple[NDArray, NDArray]:
    if not np.ndim(keys):
        return np.array([keys]), np.array([n if counts is None else counts.sum()], float)
    distinct, position = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(position, counts).astype(float)


def concatenate(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    size, count, offset = (
        None if getattr(blocks[0], name) is None else np.hstack([getattr(block, name) for block in blocks])
        for name in ("size", "count", "offset")
    )
    keys, counts = (np.concatenate(parts) for parts in zip(*(block.tally for block in blocks)))
    X, y = stack([block.X for block in blocks]), np.hstack([block.y for block in blocks])
    factors = zip(*(block.groups for block in blocks))
    groups = tuple(Membership(*map(np.hstack, zip(*parts))) for parts in factors)
    return Block(X, y, size, count, offset, tally(keys, counts, len(keys)), groups, blocks[0].spans)


def slices(n: int, bytes_per_row: int, sparse: bool = False) -> list[slice]:
    """Equal runs of rows, in a number that divides evenly among two or four threads."""
    rows = 1 << 18 if sparse else min(max(BLOCK_BYTES // max(bytes_per_row, 1), 2048), 32768)
    count = -(-n // rows)
    count += -count % (4 if count > 2 else count or 1)
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def add(a: Any, b: Any) -> Any:
    if isinstance(a, dict):
        return {key: add(a[key], b[key]) for key in a}
    return tuple(map(add, a, b)) if isinstance(a, tuple) else a + b


def _same(block: Block) -> Block:
    return block


def _then(load: Callable[[Any], Block], function: Callable[[Block], Block], source: Any) -> Block:
    return function(load(source))


@dataclass(frozen=True)
class Rows:
    """Blocks in this process. `load` turns each source into a block when a pass needs it."""

    sources: Sequence[Any]
    n: int
    load: Callable[[Any], Block] = _same

    @classmethod
    def of(cls, *blocks: Block) -> "Rows":
        return cls(blocks, sum(map(len, blocks)))

    def __deepcopy__(self, memo: object) -> "Rows":
        return self

    @property
    def is_held(self) -> bool:
        return self.load is _same and isinstance(self.sources[0], Block)

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        return in_parallel(lambda source: function(self.load(source)), self.sources)

    def reduce(self, function: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        return functools.reduce(combine, self.map(function))

    def transform(self, function: Callable[[Block], Block]) -> "Rows":
        """Rows that apply `function` to each block in each pass."""
        return replace(self, load=functools.partial(_then, self.load, function))

    def held(self, bytes_per_row: int) -> "Rows":
        """The same rows, computed once, unless they would take too much memory."""
        return self if self.n * bytes_per_row > limits.KEEP_BYTES else Rows.of(*self.map(_same))

    def gather(self) -> Block:
        return concatenate(list(self.map(_same)))

    def thinned(self, step: int) -> "Rows":
        return Rows.of(self.transform(lambda block: block.take(np.arange(0, len(block), step))).gather())
