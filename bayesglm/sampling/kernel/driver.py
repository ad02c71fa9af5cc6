"""The part of the kernel that every model shares: whitening, the products with the design, and the sums.

It imports nothing from this package, so numba's cache, which watches this file alone, cannot go stale.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32, float64, int32, int64
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable
from numba.types import CPointer

BLOCK = 256  # rows; a block of the design stays in the first-level cache between its two products

# A model is a header of integers: sizes, then addresses of code, then addresses of arrays.
FIELDS = (
    *("blocks", "last_rows", "columns", "width", "statistics", "aux_size", "keys", "priors", "segments", "scores"),
    *("row_loop", "normalizer_loop", "prior_loop"),
    *("design", "row_starts", "indices", "row_data", "key_data", "prior_data", "segment_table", "segment_data"),
    *("aux_data", "prior_exponential", "funnel", "kick"),
)
BLOCKS, LAST_ROWS, COLUMNS, WIDTH, STATISTICS, AUX_SIZE, KEYS, PRIORS, SEGMENTS, SCORES = range(10)
ROW_LOOP, NORMALIZER_LOOP, PRIOR_LOOP = range(10, 13)
DESIGN, ROW_STARTS, INDICES, ROW_DATA, KEY_DATA, PRIOR_DATA, SEGMENT_TABLE, SEGMENT_DATA = range(13, 21)
AUX_DATA, PRIOR_EXPONENTIAL, FUNNEL, KICK = range(21, 25)

# Kernels hold only addresses, so code that two threads compiled at once, and one of them dropped, would be freed.
COMPILING = global_compiler_lock
OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
inlined = register_jitable(**OPTIONS, _nrt=False)


@intrinsic
def at(typing: Any, address: Any, element: Any, offset: Any) -> Any:
    """A pointer to the `offset`-th `element` after an address. Pointers index with no checks and no counting."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(builder.inttoptr(args[0], context.get_value_type(signature.return_type)), [args[2]])

    return CPointer(element.dtype)(int64, element, int64), generate


@intrinsic
def call(typing: Any, loop: Any, rows: Any, stride: Any, columns: Any, work: Any, aux: Any, aux_score: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return float64(int64, int64, int64, columns, work, aux, aux_score), generate


@inlined
def dense_forward(X: Any, p: int, rows: int, coef: Any, out: Any) -> None:
    for i in range(rows):
        out[i] = 0
    for j in range(0, p - 3, 4):
        a, b, c, d = float32(coef[j]), float32(coef[j + 1]), float32(coef[j + 2]), float32(coef[j + 3])
        for i in range(rows):
            k = j * BLOCK + i
            out[i] += X[k] * a + X[k + BLOCK] * b + X[k + 2 * BLOCK] * c + X[k + 3 * BLOCK] * d
    for j in range(p & ~3, p):
        a = float32(coef[j])
        for i in range(rows):
            out[i] += X[j * BLOCK + i] * a


@inlined
def dense_backward(X: Any, p: int, rows: int, score: Any, out: Any) -> None:
    for j in range(0, p - 3, 4):
        a = b = c = d = float32(0)
        for i in range(rows):
            k = j * BLOCK + i
            a += X[k] * score[i]
            b += X[k + BLOCK] * score[i]
            c += X[k + 2 * BLOCK] * score[i]
            d += X[k + 3 * BLOCK] * score[i]
        out[j] += a
        out[j + 1] += b
        out[j + 2] += c
        out[j + 3] += d
    for j in range(p & ~3, p):
        a = float32(0)
        for i in range(rows):
            a += X[j * BLOCK + i] * score[i]
        out[j] += a


@inlined
def likelihood(h: Any, x: int, dx: int, aux: Any, aux_score: Any, work: int) -> float:
    """Sum the rows. `x` and `dx` are the addresses of the coefficients' change and of its gradient."""
    p, width, total = h[COLUMNS], h[WIDTH], 0.0
    entries, indices = at(h[DESIGN], float64, 0), at(h[INDICES], int32, 0)
    for block in range(h[BLOCKS]):
        rows = BLOCK if block + 1 < h[BLOCKS] else h[LAST_ROWS]
        X, starts = at(h[DESIGN], float32, block * p * BLOCK), at(h[ROW_STARTS], int64, block * BLOCK)
        for k in range(width):
            coef, out = at(x, float64, k * p), at(work, float32, k * BLOCK)
            if not h[ROW_STARTS]:
                dense_forward(X, p, rows, coef, out)
                continue
            for i in range(rows):
                change, entry = 0.0, starts[i]
                while entry < starts[i + 1]:
                    change += entries[entry] * coef[indices[entry]]
                    entry += 1
                out[i] = change
        data = at(h[ROW_DATA], float64, block * (h[STATISTICS] + 1 + width) * BLOCK)
        total += call(h[ROW_LOOP], rows, BLOCK, data, at(work, float32, 0), aux, aux_score)
        for k in range(width * h[SCORES]):
            slope, score = at(dx, float64, k * p), at(work, float32, k * BLOCK)
            if not h[ROW_STARTS]:
                dense_backward(X, p, rows, score, slope)
                continue
            for i in range(rows):
                for entry in range(starts[i], starts[i + 1]):
                    slope[indices[entry]] += entries[entry] * score[i]
    return total


@inlined
def linear_map(h: Any, u: int, x: Any, transposed: bool) -> None:
    """x += L u, or u += Lᵀ x. L is stored as runs of consecutive entries, which suits triangles and diagonals alike."""
    table = at(h[SEGMENT_TABLE], int64, 0)
    for s in range(h[SEGMENTS]):
        row, run, length = table[4 * s], at(u, float64, table[4 * s + 1]), table[4 * s + 2]
        entries = at(h[SEGMENT_DATA], float64, table[4 * s + 3])
        if transposed:
            factor = x[row]
            for j in range(length):
                run[j] += entries[j] * factor
        else:
            total = 0.0
            for j in range(length):
                total += entries[j] * run[j]
            x[row] += total


@inlined
def prior(h: Any, v: Any, aux: Any, aux_score: Any, unit: Any) -> float:
    """The priors at `v` plus their share of the `aux` values. Their slopes replace `v`."""
    q, exponential = h[AUX_SIZE], at(h[PRIOR_EXPONENTIAL], float64, 0)
    for cell in range(h[PRIORS] * q if h[PRIOR_EXPONENTIAL] else 0):
        v[cell // q] += exponential[cell] * aux[cell % q]
    total = call(h[PRIOR_LOOP], h[PRIORS], h[PRIORS], at(h[PRIOR_DATA], float64, 0), v, unit, aux_score)
    for cell in range(h[PRIORS] * q if h[PRIOR_EXPONENTIAL] else 0):
        aux_score[cell % q] += exponential[cell] * aux[cell % q] * v[cell // q]
    return total


def log_density(size: int, u: Any, gradient: Any, result: Any, h: Any) -> int:
    """nutpie's contract: fill `gradient` and `result`, and return 0, or 1 where the density is not finite."""
    n, q, first = int64(size), h[AUX_SIZE], h[WIDTH] * h[COLUMNS]
    outputs = first + q + h[PRIORS]
    scratch = np.empty(2 * n + 2 * outputs + q + 3 + h[WIDTH] * BLOCK + 8)
    w_at = int64(scratch.ctypes.data)
    dw_at, x_at = w_at + 8 * n, w_at + 16 * n
    dx_at = x_at + 8 * outputs
    aux_at = dx_at + 8 * outputs
    w, dw, x, dx = at(w_at, float64, 0), at(dw_at, float64, 0), at(x_at, float64, 0), at(dx_at, float64, 0)
    aux, one, aux_score = at(aux_at, float64, 0), at(aux_at, float64, q + 1), at(dx_at, float64, first)
    for j in range(2 * n + 2 * outputs):
        w[j] = u[j] if j < n else 0.0

    # The funnel: see `Whitening`. Its data is the rate of the precision in the last coordinate, then shares and pulls.
    funnel, total, precision = at(h[FUNNEL], float64, 0), 0.0, 1.0
    if h[FUNNEL]:
        precision = math.exp(funnel[0] * u[n - 1])
        for j in range(n - 1):
            variance = 1 / (1 + funnel[1 + j] * (precision - 1))
            w[j] = funnel[n + j] * (precision - 1) * variance + u[j] * math.sqrt(variance)
            total += 0.5 * funnel[2 * n - 1] * math.log(variance)

    linear_map(h, w_at, x, False)
    about = at(h[AUX_DATA], float64, 0)  # the centres, which are logarithms, the prior's slopes, and η's unit
    for k in range(q):
        a = about[k] + x[first + k]
        aux[k], aux_score[k] = math.exp(a) if about[q + k] else a, about[2 * q + k]
        total += about[2 * q + k] * a
        if about[q + k] and h[KEYS]:
            one[0], one[1] = aux[k], 1.0
            keys, slot = at(h[KEY_DATA], float64, 0), at(dx_at, float64, first + k)
            total += call(h[NORMALIZER_LOOP], h[KEYS], h[KEYS], keys, one, one, slot)
    aux[q], one[0] = about[3 * q], 1.0
    total += likelihood(h, x_at, dx_at, aux, aux_score, (aux_at + 8 * (q + 3) + 63) & ~63)
    if h[PRIORS]:
        total += prior(h, at(x_at, float64, first + q), aux, aux_score, one)
        for j in range(first + q, outputs):
            dx[j] = x[j]
    if h[SCORES]:
        linear_map(h, dw_at, dx, True)

    for j in range(n - 1 if h[FUNNEL] else 0):
        share = funnel[1 + j]
        variance = 1 / (1 + share * (precision - 1))
        sd = math.sqrt(variance)
        moved = dw[j] * (funnel[n + j] * variance - 0.5 * share * u[j] * sd) - 0.5 * share * funnel[2 * n - 1]
        dw[n - 1] += funnel[0] * precision * variance * moved
        dw[j] *= sd
    check, kick = total, at(h[KICK], float64, 0)[0] if h[KICK] else 1.0
    for j in range(n):
        gradient[j] = kick * scratch[n + j]
        check += 1e-100 * gradient[j]
    result[0] = total
    return 0 if math.isfinite(check) else 1


def copy(size: int, expanded: int, u: Any, out: Any, h: Any) -> int:
    """nutpie's hook for what to store of a draw: the point itself."""
    for j in range(int64(size)):
        out[j] = u[j]
    return 0


def _compile(function: Callable[..., int], signature: Any) -> Any:
    try:
        return numba.cfunc(signature, cache=True, **OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.cfunc(signature, **OPTIONS)(function)


def compiled() -> tuple[Any, Any]:
    with COMPILING:
        return _compiled()


@cache
def _compiled() -> tuple[Any, Any]:
    reals, header = CPointer(float64), CPointer(int64)
    return (
        _compile(log_density, int64(numba.uint64, reals, reals, reals, header)),
        _compile(copy, int64(numba.uint64, numba.uint64, reals, reals, header)),
    )
