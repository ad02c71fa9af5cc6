"""Sharing work among this process's cores."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
SHARED_FROM = 2_000_000  # entries; one thread reads fewer sooner than it can wake another


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by the process, since a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(cores(), "bayesglm")


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The limit belongs to the whole process, so the first thread to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._restore = threading.RLock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._restore.enter_context(_blas().limit(limits=1))
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore.close()


_limits: dict[int, _BlasLimit] = {}  # by process, since a forked child inherits the lock without its holder


def single_threaded_blas() -> _BlasLimit:
    return _limits.setdefault(os.getpid(), _BlasLimit())


def off_the_main_thread(function: Callable[[], T]) -> T:
    """Call a function that could swallow Ctrl-C, as finalizers and callbacks do. Signals reach only the main thread.

    A pool would refuse the work in an `atexit` handler.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="bayesglm").start()
    return future.result()


def quietly(function: Callable[[Any], T], item: Any) -> T:
    """Call without NumPy's floating-point warnings: trial steps may overflow, and callers check what they get."""
    with np.errstate(all="ignore"):
        return function(item)


def in_parallel(function: Callable[[Any], T], items: Sequence[Any], blas: bool = True) -> Iterator[T]:
    """The results in order. Threads share the items, so if they use `blas` it is kept from starting more."""
    call = functools.partial(quietly, function)
    if len(items) < 2:
        yield from map(call, items)
    else:
        with single_threaded_blas() if blas else nullcontext():
            yield from _pool(os.getpid()).map(call, items)


def shares(array: NDArray) -> list[NDArray]:
    """Views of a large array's rows, one for each core."""
    return np.array_split(array, min(cores(), len(array))) if array.size >= SHARED_FROM else [array]


def over_columns(function: Callable[[Any], T], columns: Sequence[Any], rows: int) -> list[T]:
    """The results in order, from threads if the columns are long. BLAS's own would keep spinning afterwards."""
    with single_threaded_blas():
        long = rows * len(columns) >= SHARED_FROM
        return list(in_parallel(function, columns) if long else (quietly(function, column) for column in columns))
