"""The part of the kernel that every model shares: a chain of steps, and the same chain backwards for the gradient.

    u ──funnel──▶ w ──linear map──▶ x ──terms──▶ η ──row loop──▶ log-likelihood
                                    ├──▶ aux
                                    └──▶ the priors' arguments ──▶ log prior

u holds the sampler's coordinates, and x is a change from the centre. Each step reads its own record. In compiled code
an array in a record is a bare pointer, so records also state their lengths, and a step of length zero does nothing.

This file imports nothing from the package, so numba's cache, which watches this file alone, cannot go stale.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import float32, float64, int64
from numba.extending import intrinsic, register_jitable
from numba.types import CPointer
from numpy.typing import NDArray

BLOCK = 256  # rows; a block of the design stays in the first-level cache between its two products
CACHE_LINE = 64  # bytes
TINY_SLOPE = 1e-100  # stands for zero, which rounding can give, and at which nutpie's warm-up panics
KNOT_SPACING = 0.5  # of a warp's splines, in standard deviations
DENSE, CSR, INDEXED = range(3)  # the forms of a term; the last has one entry in each row, as a group's effect does
OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}

Doubles: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]
Indices: TypeAlias = NDArray[np.int32]
NOTHING: NDArray = np.zeros(0)


class Funnel(NamedTuple):
    """`whitening.Funnel`, for the first `size` coordinates."""

    size: int = 0
    dispersion: int = 0
    rate: float = 0.0
    shares: Doubles = NOTHING
    scores: Doubles = NOTHING
    jacobian_weight: float = 0.0  # where threads share the rows, only one counts the Jacobian


class LinearMap(NamedTuple):
    """A matrix as runs of consecutive entries within a row, which suits triangles and diagonals alike."""

    size: int  # its rows
    runs: int
    rows: Integers
    columns: Integers  # where each run begins
    starts: Integers  # of each run in `entries`, and then their end
    entries: Doubles


class Term(NamedTuple):
    """A design, whose product with some of x is added to one linear predictor."""

    predictor: int
    first: int  # of its coefficients in x
    columns: int
    form: int
    dense: Singles = NOTHING  # (blocks, columns, BLOCK)
    starts: Integers = NOTHING
    indices: Indices = NOTHING
    entries: Doubles = NOTHING


class Table(NamedTuple):
    """The address of a compiled loop, with its rows."""

    loop: int = 0
    rows: int = 0
    data: Doubles = NOTHING


class Likelihood(NamedTuple):
    table: Table  # (blocks, table_columns, BLOCK)
    table_columns: int
    predictors: int
    unit: float  # of the terms' products, which keeps them within the range of single precision
    term_count: int
    terms: list[Term]


class Aux(NamedTuple):
    first: int  # in x
    size: int
    centre: Doubles
    logged: Integers
    slope: Doubles  # of the prior's linear part
    normalizer: Table


class Prior(NamedTuple):
    first: int = 0  # of its arguments in x
    table: Table = Table()
    exponentials: int = 0  # how many `aux` values enter the arguments: all or none
    exponential: Doubles = NOTHING  # (rows, exponentials)


class Posterior(NamedTuple):
    funnel: Funnel
    linear_map: LinearMap
    aux: Aux
    likelihood: Likelihood
    prior: Prior
    with_gradient: int
    gradient_scale: float = 1.0  # for short trees


step = register_jitable(**OPTIONS, _nrt=False)


@intrinsic
def after(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""
    return pointer(pointer, int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def pointer_to(typing: Any, element: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(signature.return_type))

    return CPointer(element.dtype)(element, int64), generate


@intrinsic
def call(typing: Any, loop: Any, rows: Any, stride: Any, columns: Any, work: Any, aux: Any, aux_score: Any) -> Any:
    """Run a compiled loop. `loop.py` states its arguments."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return float64(int64, int64, int64, columns, work, aux, aux_score), generate


@intrinsic
def call_density(typing: Any, address: Any, size: Any, u: Any, gradient: Any, result: Any, record: Any) -> Any:
    """Run a function that has the contract of `log_density`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return int64(int64, int64, u, gradient, result, int64), generate


@step
def funnel_forward(funnel: Funnel, u: Doubles, w: Doubles) -> float:
    """Rescale w, which arrives as a copy of u, and return the log Jacobian."""
    excess, log_jacobian = math.expm1(funnel.rate * u[funnel.dispersion]), 0.0
    for j in range(funnel.size):
        variance = 1 / (1 + funnel.shares[j] * excess)
        w[j] = funnel.scores[j] * excess * variance + u[j] * math.sqrt(variance)
        log_jacobian += 0.5 * math.log(variance)
    return funnel.jacobian_weight * log_jacobian


@step
def funnel_backward(funnel: Funnel, u: Doubles, gradient: Doubles) -> None:
    """Turn the gradient in w into that in u. With V the variance, ∂V/∂τ = −share V²."""
    excess = math.expm1(funnel.rate * u[funnel.dispersion])
    for j in range(funnel.size):
        share = funnel.shares[j]
        variance = 1 / (1 + share * excess)
        sd = math.sqrt(variance)
        through_w = gradient[j] * (funnel.scores[j] * variance - 0.5 * share * u[j] * sd)
        through_jacobian = -0.5 * share * funnel.jacobian_weight
        gradient[funnel.dispersion] += funnel.rate * (1 + excess) * variance * (through_w + through_jacobian)
        gradient[j] *= sd


@step
def map_forward(matrix: LinearMap, w: Doubles, x: Doubles) -> None:
    for run in range(matrix.runs):
        entries, part, total = after(matrix.entries, matrix.starts[run]), after(w, matrix.columns[run]), 0.0
        for j in range(matrix.starts[run + 1] - matrix.starts[run]):
            total += entries[j] * part[j]
        x[matrix.rows[run]] += total


@step
def map_backward(matrix: LinearMap, dx: Doubles, dw: Doubles) -> None:
    for run in range(matrix.runs):
        entries, part = after(matrix.entries, matrix.starts[run]), after(dw, matrix.columns[run])
        slope = dx[matrix.rows[run]]
        for j in range(matrix.starts[run + 1] - matrix.starts[run]):
            part[j] += entries[j] * slope


@step
def term_forward(term: Term, block: int, rows: int, coef: Doubles, eta: Singles) -> None:
    """η += X coef in one block. Four columns at a time spare loads and stores of η."""
    if term.form == INDEXED:
        indices, values = after(term.indices, block * BLOCK), after(term.dense, block * BLOCK)
        for i in range(rows):
            eta[i] += values[i] * float32(coef[indices[i]])
        return
    if term.form == CSR:
        starts = after(term.starts, block * BLOCK)
        for i in range(rows):
            change, entry = 0.0, starts[i]
            while entry < starts[i + 1]:  # LLVM would vectorize a `for`, which is slower for a few entries
                change += term.entries[entry] * coef[term.indices[entry]]
                entry += 1
            eta[i] += change
        return
    p, X = term.columns, after(term.dense, block * term.columns * BLOCK)
    for j in range(0, p - 3, 4):
        a, b, c, d = float32(coef[j]), float32(coef[j + 1]), float32(coef[j + 2]), float32(coef[j + 3])
        for i in range(rows):
            k = j * BLOCK + i
            eta[i] += X[k] * a + X[k + BLOCK] * b + X[k + 2 * BLOCK] * c + X[k + 3 * BLOCK] * d
    for j in range(p - p % 4, p):
        a = float32(coef[j])
        for i in range(rows):
            eta[i] += X[j * BLOCK + i] * a


@step
def term_backward(term: Term, block: int, rows: int, score: Singles, gradient: Doubles) -> None:
    """gradient += Xᵀ score in one block."""
    if term.form == INDEXED:
        indices, values = after(term.indices, block * BLOCK), after(term.dense, block * BLOCK)
        for i in range(rows):
            gradient[indices[i]] += values[i] * score[i]
        return
    if term.form == CSR:
        starts = after(term.starts, block * BLOCK)
        for i in range(rows):
            for entry in range(starts[i], starts[i + 1]):
                gradient[term.indices[entry]] += term.entries[entry] * score[i]
        return
    p, X = term.columns, after(term.dense, block * term.columns * BLOCK)
    for j in range(0, p - 3, 4):
        a = b = c = d = float32(0)
        for i in range(rows):
            k = j * BLOCK + i
            a += X[k] * score[i]
            b += X[k + BLOCK] * score[i]
            c += X[k + 2 * BLOCK] * score[i]
            d += X[k + 3 * BLOCK] * score[i]
        gradient[j] += a
        gradient[j + 1] += b
        gradient[j + 2] += c
        gradient[j + 3] += d
    for j in range(p - p % 4, p):
        a = float32(0)
        for i in range(rows):
            a += X[j * BLOCK + i] * score[i]
        gradient[j] += a


class Workspace(NamedTuple):
    w: Doubles
    x: Doubles
    dx: Doubles  # the gradient in x
    aux: Doubles  # the values of `aux`, and then the unit of η
    arguments: Doubles  # the `aux` of a loop other than the rows': at most one value, and then a unit of 1
    eta: Singles  # (predictors, BLOCK); the row loop replaces it with the score


@step
def add_aux(aux: Aux, work: Workspace) -> float:
    """Set the values of `aux`, and sum what depends on them alone: the normalizer, and the prior's linear part."""
    table, total = aux.normalizer, 0.0
    for k in range(aux.size):
        unconstrained, slope = aux.centre[k] + work.x[aux.first + k], after(work.dx, aux.first + k)
        work.aux[k] = math.exp(unconstrained) if aux.logged[k] else unconstrained
        total += aux.slope[k] * unconstrained
        slope[0] += aux.slope[k]
        if aux.logged[k]:
            work.arguments[0], work.arguments[1] = work.aux[k], 1.0
            total += call(table.loop, table.rows, table.rows, table.data, work.arguments, work.arguments, slope)
    return total


@step
def add_rows(likelihood: Likelihood, aux: Aux, with_gradient: int, work: Workspace) -> float:
    """Block by block: from the terms to η, through the family's loop, and back from its scores to the terms."""
    table, total = likelihood.table, 0.0
    work.aux[aux.size] = likelihood.unit
    for block in range((table.rows + BLOCK - 1) // BLOCK):
        rows = min(BLOCK, table.rows - block * BLOCK)
        for i in range(likelihood.predictors * BLOCK):
            work.eta[i] = 0
        for t in range(likelihood.term_count):
            term = likelihood.terms[t]
            term_forward(term, block, rows, after(work.x, term.first), after(work.eta, term.predictor * BLOCK))
        data = after(table.data, block * likelihood.table_columns * BLOCK)
        total += call(table.loop, rows, BLOCK, data, work.eta, work.aux, after(work.dx, aux.first))
        for t in range(likelihood.term_count if with_gradient else 0):
            term = likelihood.terms[t]
            term_backward(term, block, rows, after(work.eta, term.predictor * BLOCK), after(work.dx, term.first))
    return total


@step
def add_prior(prior: Prior, aux: Aux, work: Workspace) -> float:
    """Sum the priors, whose arguments are x plus multiples of the values of `aux`."""
    table, q = prior.table, prior.exponentials
    if not table.rows:
        return 0.0
    slopes = after(work.dx, prior.first)  # the loop replaces the arguments with their slopes
    for i in range(table.rows):
        slopes[i] = work.x[prior.first + i]
    for cell in range(table.rows * q):
        slopes[cell // q] += prior.exponential[cell] * work.aux[cell % q]
    work.arguments[0] = 1.0
    total = call(table.loop, table.rows, table.rows, table.data, slopes, work.arguments, work.arguments)
    for cell in range(table.rows * q):
        work.dx[aux.first + cell % q] += prior.exponential[cell] * work.aux[cell % q] * slopes[cell // q]
    return total


@step
def evaluate(posterior: Posterior, size: int, u: Doubles, gradient: Doubles, scratch: NDArray) -> float:
    """The whole chain. `scratch` is an argument so that the caller keeps it alive."""
    w = pointer_to(float64, int64(scratch.ctypes.data))
    x = after(w, size)
    dx = after(x, posterior.linear_map.size)
    aux = after(dx, posterior.linear_map.size)
    eta_address = int64(scratch.ctypes.data) + scratch.nbytes - posterior.likelihood.predictors * BLOCK * 4
    work = Workspace(w, x, dx, aux, after(aux, posterior.aux.size + 1), pointer_to(float32, eta_address & -CACHE_LINE))
    for j in range(size):
        w[j], gradient[j] = u[j], 0.0

    total = funnel_forward(posterior.funnel, u, w)
    map_forward(posterior.linear_map, w, x)
    total += add_aux(posterior.aux, work)
    total += add_rows(posterior.likelihood, posterior.aux, posterior.with_gradient, work)
    total += add_prior(posterior.prior, posterior.aux, work)
    if posterior.with_gradient:
        map_backward(posterior.linear_map, dx, gradient)
        funnel_backward(posterior.funnel, u, gradient)
    return total


def log_density(size: int, u: Doubles, gradient: Doubles, result: Doubles, record: list[Posterior]) -> int:
    """nutpie's contract: fill `gradient` and `result`, and return 0, or 1 where the density is not finite."""
    posterior = record[0]
    doubles = size + 2 * posterior.linear_map.size + (posterior.aux.size + 1) + 2  # `Workspace`, up to η
    scratch = np.zeros(doubles + (posterior.likelihood.predictors * BLOCK * 4 + CACHE_LINE) // 8)
    result[0] = evaluate(posterior, size, u, gradient, scratch)
    return hand_over(size, gradient, result[0], posterior.gradient_scale)


@step
def hand_over(size: int, gradient: Doubles, check: float, gradient_scale: float) -> int:
    for j in range(size):
        gradient[j] = gradient[j] * gradient_scale or TINY_SLOPE
        check += 1e-100 * gradient[j]  # scaled so that only a slope that is not finite can spoil the sum
    return 0 if math.isfinite(check) else 1


class Warped(NamedTuple):
    """`warping.Warp`, in front of another density."""

    density: int  # its address
    record: int
    splines: int
    directions: Doubles  # (splines, size)
    duals: Doubles
    pieces: int
    cubics: Doubles  # (splines, pieces, 4), in the share of its piece that z has covered
    gradient_scale: float = 1.0


@step
def dot(size: int, a: Doubles, b: Doubles) -> float:
    total = 0.0
    for j in range(size):
        total += a[j] * b[j]
    return total


@step
def add_multiple(size: int, factor: float, a: Doubles, total: Doubles) -> None:
    for j in range(size):
        total[j] += factor * a[j]


@step
def evaluate_warped(warp: Warped, size: int, v: Doubles, gradient: Doubles, result: Doubles, scratch: NDArray) -> float:
    u = pointer_to(float64, int64(scratch.ctypes.data))
    slopes, bends, log_jacobian = after(u, size), after(u, size + warp.splines), 0.0
    for j in range(size):
        u[j] = v[j]
    for k in range(warp.splines):
        z = dot(size, after(warp.directions, k * size), v)
        place = z / KNOT_SPACING + warp.pieces / 2
        piece = int(min(place, warp.pieces - 1)) if place > 0 else 0
        c, t = after(warp.cubics, 4 * (k * warp.pieces + piece)), place - piece
        add_multiple(size, c[0] + t * (c[1] + t * (c[2] + t * c[3])) - z, after(warp.duals, k * size), u)
        slopes[k] = (c[1] + t * (2 * c[2] + 3 * t * c[3])) / KNOT_SPACING
        bends[k] = (2 * c[2] + 6 * t * c[3]) / KNOT_SPACING**2
        log_jacobian += math.log(slopes[k])
    if call_density(warp.density, size, u, gradient, result, warp.record):
        return -math.inf
    for k in range(warp.splines):  # each dual is orthogonal to the other directions, so these updates do not interact
        along = dot(size, after(warp.duals, k * size), gradient)
        add_multiple(size, along * (slopes[k] - 1) + bends[k] / slopes[k], after(warp.directions, k * size), gradient)
    return result[0] + log_jacobian


def warped_density(size: int, v: Doubles, gradient: Doubles, result: Doubles, record: list[Warped]) -> int:
    warp = record[0]
    result[0] = evaluate_warped(warp, size, v, gradient, result, np.empty(size + 2 * warp.splines))
    return hand_over(size, gradient, result[0], warp.gradient_scale)


def store_draw(size: int, expanded: int, u: Doubles, out: Doubles, unused: Doubles) -> int:
    """nutpie's hook for what to store of a draw: the point itself."""
    for j in range(size):
        out[j] = u[j]
    return 0
