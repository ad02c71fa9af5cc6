"""Rows that stay in the partitions of a Dask frame. Dask is imported only when such a frame is given."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from bayesglm.design.rows import Block, Rows, add, quietly

T = TypeVar("T")

FAN_IN = 8


def is_dask(data: Any) -> bool:
    return hasattr(data, "map_partitions") and hasattr(data, "to_delayed")


def map_rows(frame: Any, function: Callable[[Any], Any]) -> Any:
    """A lazy frame of `function` applied to each partition."""
    return frame.map_partitions(_Opaque(function), meta=function(frame._meta))


@dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from looking inside a function's arguments for collections, and from hashing them."""

    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __dask_tokenize__(self) -> str:
        import uuid

        return self.__dict__.setdefault("token", uuid.uuid4().hex)


def over_partitions(function: Callable[[Any], T], partitions: Iterable[Any]) -> list[T]:
    """On the active cluster if there is one, and otherwise on Dask's threads."""
    import dask

    task = dask.delayed(_Opaque(function), name="bayesglm")
    return list(dask.compute(*map(task, partitions)))


def _fold(combine: Callable[[Any, Any], Any], *parts: list[Any]) -> list[Any]:
    """Lists stand for optional values, since a partition may have no rows."""
    values = [value for part in parts for value in part]
    return [functools.reduce(combine, values)] if values else []


@dataclass(frozen=True)
class DaskRows(Rows):
    """`sources` are delayed partitions, and `split` cuts one into tables that `load` codes.

    No partition is kept between passes, so the data may exceed the cluster's memory, and a lost worker loses nothing.
    """

    split: Callable[[Any], Iterable[Any]] = list

    def _on_partition(self, function: Callable[[Block], T]) -> Callable[[Any], list[T]]:
        split, load = self.split, self.load
        return lambda partition: [quietly(lambda table: function(load(table)), table) for table in split(partition)]

    def map(self, function: Callable[[Block], T]) -> Iterable[T]:
        return [value for values in over_partitions(self._on_partition(function), self.sources) for value in values]

    def reduce(self, function: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        import dask

        on_partition = self._on_partition(function)
        first = dask.delayed(_Opaque(lambda partition: _fold(combine, on_partition(partition))), name="bayesglm-pass")
        fold = dask.delayed(_Opaque(functools.partial(_fold, combine)), name="bayesglm-sum")
        tasks = list(map(first, self.sources))
        while len(tasks) > 1:
            tasks = [fold(*tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        return tasks[0].compute()[0]

    def held(self, bytes_per_row: int) -> Rows:
        return replace(self)
