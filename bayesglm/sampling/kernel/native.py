"""The driver as machine code, and its records as C structs. Both follow from the driver's annotations."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from bayesglm.sampling.kernel import driver

# Kernels hold only addresses, so code that two threads compiled at once, and one of them dropped, would be freed.
COMPILING = global_compiler_lock
SCALARS: dict[object, type] = {int: np.int64, float: np.float64}
ARRAYS: dict[object, type] = {
    driver.Doubles: np.float64,
    driver.Singles: np.float32,
    driver.Integers: np.int64,
    driver.Indices: np.int32,
}


def _numba_type(kind: Any) -> types.Type:
    if kind in SCALARS:
        return numba.from_dtype(np.dtype(SCALARS[kind]))
    if kind in ARRAYS:
        return types.CPointer(numba.from_dtype(np.dtype(ARRAYS[kind])))
    if get_origin(kind) is list:
        return types.CPointer(_numba_type(*get_args(kind)))
    return types.NamedTuple([_numba_type(field) for field in kind.__annotations__.values()], kind)


class Struct:
    """A record in memory, with the arrays that it points to. Every field takes eight bytes, so none is padded."""

    def __init__(self, record: tuple) -> None:
        self._arrays: list[NDArray] = []
        self.address = self._hold(np.frombuffer(self._bytes(type(record), record), np.int64))

    def _hold(self, array: NDArray) -> int:
        self._arrays.append(array)
        return array.ctypes.data

    def _bytes(self, kind: Any, value: Any) -> bytes:
        if kind in SCALARS:
            return SCALARS[kind](value).tobytes()
        if kind in ARRAYS:
            return self._bytes(int, self._hold(np.ascontiguousarray(value, ARRAYS[kind])))
        if get_origin(kind) is list:
            items = b"".join(self._bytes(type(item), item) for item in value)
            return self._bytes(driver.Integers, np.frombuffer(items, np.int64))
        return b"".join(map(self._bytes, kind.__annotations__.values(), value))


class Compiled(NamedTuple):
    log_density: CFunc
    warped_density: CFunc
    store_draw: CFunc


def compiled() -> Compiled:
    return Compiled(*(compile_function(getattr(driver, name)) for name in Compiled._fields))


def compile_function(function: Callable[..., int]) -> CFunc:
    with COMPILING:
        return _compile(function)


@cache
def _compile(function: Callable[..., int]) -> CFunc:
    *arguments, result = map(_numba_type, function.__annotations__.values())
    try:
        return numba.cfunc(result(*arguments), cache=True, **driver.OPTIONS)(function)
    except Exception:  # the cache is unwritable or damaged, and a damaged pickle can raise anything
        with suppress(RuntimeError, OSError):
            FunctionCache(function).flush()  # so that the next process can write it anew
        return numba.cfunc(result(*arguments), **driver.OPTIONS)(function)
