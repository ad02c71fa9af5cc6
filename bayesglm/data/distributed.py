"""Rows that stay in the partitions of a Dask frame. Dask is imported only when such a frame is given."""

import functools
import io
import operator
import pickle
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bayesglm.data.fingerprints import sum_of_row_hashes
from bayesglm.data.rows import Block, Rows, add
from bayesglm.data.table import Table
from bayesglm.errors import BayesGLMError
from bayesglm.threads import quietly, single_threaded_blas

T = TypeVar("T")

FAN_IN = 8


def is_dask(data: Any) -> bool:
    return hasattr(data, "map_partitions") and hasattr(data, "to_delayed")


def map_rows(frame: Any, function: Callable[[Any], Any]) -> Any:
    """A lazy frame of `function` applied to each partition."""
    return frame.map_partitions(_Task(function), meta=function(frame._meta))


@dataclass(frozen=True, repr=False)
class _Task:
    """A function for the workers. Dask neither hashes it nor searches it for collections."""

    function: Callable[..., Any]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    __name__ = "bayesglm"  # on the dashboard

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        """A method of a block often belongs to an object that also holds the rows, which must not travel with it."""
        import cloudpickle

        class WithoutRows(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                return (Rows, ((), value.n)) if isinstance(value, Rows) else super().reducer_override(value)

        WithoutRows(buffer := io.BytesIO()).dump(self.function)
        return _unpack, (buffer.getvalue(), self.token)


def _unpack(function: bytes, token: str) -> _Task:
    return _Task(pickle.loads(function), token)


@dataclass(frozen=True)
class Partition:
    delayed: Any
    place: str  # for a refusal, where the index alone does not find a row


def partitions_of(frame: Any) -> list[Partition]:
    note = "" if frame.known_divisions or frame.npartitions == 1 else " (in partition {} of the Dask frame)"
    return [Partition(delayed, note.format(i)) for i, delayed in enumerate(frame.to_delayed())]


def reduce_partitions(function: Callable[[Any], T], combine: Callable[[T, T], T], partitions: Sequence[Partition]) -> T:
    """One pass, on the active cluster if there is one and otherwise on Dask's threads. Results combine in order."""
    import dask

    # As nodes of their own, the functions are sent to each worker once, and not with each partition.
    function, combine = (dask.delayed(_Task(part), traverse=False) for part in (function, combine))
    tasks = [dask.delayed(_attempt)(function, partition.delayed, partition.place) for partition in partitions]
    while len(tasks) > 1:
        tasks = [dask.delayed(_fold)(combine, *tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
    with single_threaded_blas():
        result = tasks[0].compute()
    if isinstance(result, BayesGLMError):
        raise result
    return result


def _attempt(function: Callable[[Any], T], partition: Any, place: str) -> T | BayesGLMError:
    """A refusal is returned, so that the first row's is the one raised and no worker logs a traceback."""
    try:
        return quietly(function, partition)
    except BayesGLMError as error:
        return BayesGLMError(f"{error}{place}")


def _fold(combine: Callable[[Any, Any], Any], *parts: Any) -> Any:
    refusals = [part for part in parts if isinstance(part, BayesGLMError)]
    return refusals[0] if refusals else quietly(functools.partial(functools.reduce, combine), parts)


@dataclass(frozen=True)
class DaskRows(Rows):
    """`sources` are the partitions that have rows, and `split` cuts one into tables that `load` codes.

    No partition is kept between passes, so the data may exceed the cluster's memory, and a lost worker loses nothing.
    """

    split: Callable[[Any], Sequence[Table]] = list
    digest: int = 0  # the sum of the rows' hashes when the model was built

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        return self.reduce(lambda block: [function(block)], operator.add)

    def reduce(self, function: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        if not self.sources:
            raise BayesGLMError(
                "this needs the rows of the Dask frame, which a pickle does not hold; build the model again"
            )
        split, load = self.split, self.load

        def of_partition(partition: Any) -> tuple[int, T]:
            if not (tables := split(partition)):
                raise _changed()
            digest = sum(map(sum_of_row_hashes, tables))
            return digest, functools.reduce(combine, (function(load(table)) for table in tables))

        digest, result = reduce_partitions(of_partition, lambda a, b: (a[0] + b[0], combine(a[1], b[1])), self.sources)
        if (digest - self.digest) % 2**64:
            raise _changed()
        return result

    def held(self, bytes_per_row: int) -> Rows:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A frame's graph may hold every column and row that it was made from, so a pickle leaves it out."""
        return DaskRows, ((), self.n)


def _changed() -> BayesGLMError:
    return BayesGLMError(
        "the Dask frame gives other rows than when the model was built; build the model again, and if the frame is "
        "random or its files are still being written, persist() it first"
    )
