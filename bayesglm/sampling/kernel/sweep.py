"""The step that learned scales put before the driver's chain, and the same step backwards for the gradient.

    u ──warp──▶ z ──linear map──▶ aux ──▶ τ ─────┐
                             ├──▶ φ ──▶ each Λ ──┼──stages──▶ w ──▶ the density of the rows and the common priors
                             └──stretch──▶ noise ┘

τ is the rows' precision relative to the centre's, and w holds the changes from the centre. In a stage, each level has
the data's precision D, and a pull t that is linear in what earlier stages put into w. Its effects are Λ v, where

    τ Λᵀ D Λ + I = C Cᵀ,    v = C⁻ᵀ (τ C⁻¹ Λᵀ t + noise).

This is compiled apart, so that other models do not wait for it, and it reaches the driver by address. numba's cache
watches this file alone, so it takes nothing from the driver but the means to point and to call.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float64, int64

from bayesglm.sampling.kernel.driver import (
    NOTHING,
    TINY_SLOPE,
    Doubles,
    Indices,
    Integers,
    after,
    call,
    call_density,
    pointer_to,
    step,
)

KEPT_MATRICES, KEPT_VECTORS = 3, 4  # for each level, from the way forwards; see `Kept`
SPARE_MATRICES = 6


class Sparse(NamedTuple):
    rows: int
    starts: Integers
    indices: Indices
    entries: Doubles


class Stage(NamedTuple):
    """Levels of one factor that are independent, given the stages before. Arrays put the levels last."""

    k: int
    levels: int
    cell: int  # the first of its factor's
    stride: int  # from one level's cells to the next's: 0, or 1 where each has a scale of its own
    first: int  # of its noise
    prior: float  # the precision of v: 1, or 0 for the coefficients, whose prior is not this file's
    precision: Doubles  # D
    pull: Doubles  # t at the centre
    centre: Doubles  # the effects there
    coupling: Sparse  # from w to the change in t
    placement: Sparse  # its transpose takes the change in the effects to w


class Variances(NamedTuple):
    """Each factor's k × k cells, with log sd on the diagonal and the inverse tanh of partial correlations below."""

    factors: int
    sizes: Integers  # each k
    cells: int  # with padding
    centre: Doubles
    powers: Doubles  # in the log prior: of each sd, and of each 1 − z²
    loop: int  # the address of the rest of the sds' priors, with a row for each cell
    table: Doubles


class Horseshoe(NamedTuple):
    """The sds s of some coefficients, where 1/s² = 1/(g λ)² + 1/c²."""

    size: int
    sds: Integers  # the cell of each s
    common: int  # that of g
    slab: int  # that of 1/c
    local: Integers  # that of each λ


class Dispersion(NamedTuple):
    """1/τ = 1 + Σ share (exp(−power · change) − 1), over the changes in `aux`."""

    first: int  # in w
    size: int
    powers: Doubles
    shares: Doubles


class Warp(NamedTuple):
    """For the first coordinates, dz/du = 1 + growth (√(1 + u²) − 1) − skew u, with a growth of at least |skew|.

    On its long side z grows as u², which makes an exponential tail normal, as a log sd has where the sd may be zero.
    """

    size: int
    growths: Doubles
    skews: Doubles


class Stretch(NamedTuple):
    """The symmetric matrix I + Σ excess · q qᵀ, for a few orthonormal directions q of the noise."""

    rank: int = 0
    size: int = 0
    directions: Doubles = NOTHING
    excess: Doubles = NOTHING


class Sweep(NamedTuple):
    warp: Warp
    linear_map: Sparse  # from z to w, the cells and the noise
    stretch: Stretch
    variances: Variances
    horseshoe_count: int
    horseshoes: list[Horseshoe]
    dispersion: Dispersion
    stage_count: int
    stages: list[Stage]
    kept: int  # numbers, for all stages
    widest: int  # the most numbers in one stage's matrices
    inner_size: int  # that of w
    inner: int  # the address of a log density of w,
    inner_record: int  # and its last argument
    gradient_scale: float = 1.0  # for short trees


@step
def apply(matrix: Sparse, x: Doubles, out: Doubles) -> None:
    for i in range(matrix.rows):
        total, entry, end = 0.0, matrix.starts[i], matrix.starts[i + 1]
        while entry < end:  # LLVM would vectorize a `for`, which is slower for a few entries
            total += matrix.entries[entry] * x[matrix.indices[entry]]
            entry += 1
        out[i] += total


@step
def apply_transposed(matrix: Sparse, x: Doubles, out: Doubles) -> None:
    for i in range(matrix.rows):
        value = x[i]
        for entry in range(matrix.starts[i], matrix.starts[i + 1]):
            out[matrix.indices[entry]] += matrix.entries[entry] * value


@step
def apply_stretch(stretch: Stretch, x: Doubles) -> None:
    for i in range(stretch.rank):
        direction, along = after(stretch.directions, i * stretch.size), 0.0
        for j in range(stretch.size):
            along += direction[j] * x[j]
        along *= stretch.excess[i]
        for j in range(stretch.size):
            x[j] += along * direction[j]


class Batch(NamedTuple):
    """A small matrix for each level. Each entry is a run over the levels, so that arithmetic is vectorized."""

    data: Doubles
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    levels: int


@step
def batch(data: Doubles, stage: Stage, columns: int) -> Batch:
    return Batch(data, stage.k, columns, columns * stage.levels, stage.levels, stage.levels)


@step
def transposed(a: Batch) -> Batch:
    return Batch(a.data, a.columns, a.rows, a.column_stride, a.row_stride, a.levels)


@step
def entry(a: Batch, i: int, j: int) -> Doubles:
    return after(a.data, i * a.row_stride + j * a.column_stride)


@step
def multiply(out: Batch, scale: float, a: Batch, b: Batch, add: float) -> None:
    """out = scale · a b, plus `add` times what it held."""
    for i in range(out.rows):
        for j in range(out.columns):
            target = entry(out, i, j)
            for m in range(a.columns):
                left, right, kept = entry(a, i, m), entry(b, m, j), 1.0 if m else add
                for level in range(out.levels):
                    target[level] = kept * target[level] + scale * left[level] * right[level]


@step
def invert_cholesky(matrix: Batch, ridge: float, inverse: Batch) -> float:
    """Fill `inverse`, which is zero, with C⁻¹ for C Cᵀ = matrix + ridge · I, and return Σ log det C⁻¹."""
    k, levels, total = matrix.rows, matrix.levels, 0.0
    for j in range(k):
        pivot, scale = entry(matrix, j, j), entry(inverse, j, j)
        for level in range(levels):
            scale[level] = 1 / math.sqrt(pivot[level] + ridge)
        for level in range(0, levels, 2):  # a logarithm costs as much as all the rest
            total += math.log(scale[level] * (scale[level + 1] if level + 1 < levels else 1.0))
        for m in range(k):  # row j of [C⁻¹ | Cᵀ]
            own = entry(inverse if m < j else matrix, j, m)
            for level in range(levels):
                own[level] *= scale[level]
        for i in range(j + 1, k):
            for m in range(k):
                half = inverse if m <= j else matrix
                target, source, multiplier = entry(half, i, m), entry(half, j, m), entry(matrix, j, i)
                for level in range(levels):
                    target[level] -= multiplier[level] * source[level]
    return total


class Kept(NamedTuple):
    root: Batch  # Λ, repeated
    weighted: Batch  # D Λ
    inverse: Batch  # C⁻¹
    pull: Batch  # t
    mean: Batch  # τ C⁻¹ Λᵀ t
    z: Batch  # that, plus the noise
    v: Batch


class Workspace(NamedTuple):
    z: Doubles
    x: Doubles  # w, the cells and the noise
    dx: Doubles  # the gradient in those
    roots: Doubles  # by cell, as are the next two
    droots: Doubles
    sds: Doubles  # their prior's loop replaces them with its slopes
    spare: Doubles
    kept: Doubles


@step
def workspace(sweep: Sweep, address: int) -> Workspace:
    z, size, cells = pointer_to(float64, address), sweep.linear_map.rows, sweep.variances.cells  # z needs less
    x, roots = after(z, size), after(z, 3 * size)
    spare = after(roots, 3 * cells)
    kept = after(spare, SPARE_MATRICES * sweep.widest)
    return Workspace(z, x, after(x, size), roots, after(roots, cells), after(roots, 2 * cells), spare, kept)


@step
def workspace_size(sweep: Sweep) -> int:
    return 3 * sweep.linear_map.rows + 3 * sweep.variances.cells + SPARE_MATRICES * sweep.widest + sweep.kept


@step
def kept_size(stage: Stage) -> int:
    return (KEPT_MATRICES * stage.k + KEPT_VECTORS) * stage.k * stage.levels


@step
def kept_by(stage: Stage, memory: Doubles) -> Kept:
    k, one, size = stage.k, int64(1), stage.k * stage.levels
    vectors = after(memory, KEPT_MATRICES * k * size)
    return Kept(
        batch(memory, stage, k),
        batch(after(memory, k * size), stage, k),
        batch(after(memory, 2 * k * size), stage, k),
        batch(vectors, stage, one),
        batch(after(vectors, size), stage, one),
        batch(after(vectors, 2 * size), stage, one),
        batch(after(vectors, 3 * size), stage, one),
    )


@step
def stage_forward(stage: Stage, tau: float, noise: Doubles, kept: Kept, work: Workspace) -> tuple[float, float]:
    """Add the stage's effects to w, and return the log Jacobian from its noise to v, and v's log prior."""
    k, size = stage.k, stage.k * stage.levels
    matrix, vector = batch(work.spare, stage, k), batch(work.spare, stage, int64(1))
    for cell in range(k * k):
        for level in range(stage.levels):
            kept.root.data[cell * stage.levels + level] = work.roots[stage.cell + cell + stage.stride * level]
    multiply(kept.weighted, 1.0, batch(stage.precision, stage, k), kept.root, 0.0)
    multiply(matrix, tau, transposed(kept.root), kept.weighted, 0.0)
    log_jacobian = invert_cholesky(matrix, stage.prior, kept.inverse)
    for i in range(size):
        kept.pull.data[i] = stage.pull[i]
    apply(stage.coupling, work.x, kept.pull.data)
    multiply(vector, tau, transposed(kept.root), kept.pull, 0.0)
    multiply(kept.mean, 1.0, kept.inverse, vector, 0.0)
    for i in range(size):
        kept.z.data[i], vector.data[i] = kept.mean.data[i] + noise[stage.first + i], stage.centre[i]
    multiply(kept.v, 1.0, transposed(kept.inverse), kept.z, 0.0)
    multiply(vector, 1.0, kept.root, kept.v, -1.0)
    apply_transposed(stage.placement, vector.data, work.x)
    squares = 0.0
    for i in range(size):
        squares += kept.v.data[i] * kept.v.data[i]
    return log_jacobian, -0.5 * stage.prior * squares


@step
def stage_backward(stage: Stage, tau: float, dnoise: Doubles, kept: Kept, work: Workspace) -> float:
    """Carry the gradient in w back to the noise, Λ and earlier stages, and return the slope in log τ.

    For the Cholesky factor, see Murray (2016): the slope in C Cᵀ is C⁻ᵀ P C⁻¹, where P mirrors half of tril(Cᵀ dC).
    """
    k, one, size, room = stage.k, int64(1), stage.k * stage.levels, stage.k * stage.k * stage.levels
    direct, scaled = batch(work.spare, stage, k), batch(after(work.spare, room), stage, k)
    P, product = batch(after(work.spare, 2 * room), stage, k), batch(after(work.spare, 3 * room), stage, k)
    db, dv = batch(after(work.spare, 4 * room), stage, one), batch(after(work.spare, 5 * room), stage, one)
    dz = batch(after(dnoise, stage.first), stage, one)
    for i in range(size):
        db.data[i], dv.data[i] = 0.0, kept.v.data[i]
    apply(stage.placement, work.dx, db.data)
    multiply(direct, 1.0, db, transposed(kept.v), 0.0)
    multiply(dv, 1.0, transposed(kept.root), db, -stage.prior)
    multiply(dz, 1.0, kept.inverse, dv, 0.0)

    dright, dpull = dv, db  # the slopes in τ Λᵀ t, and in t
    multiply(dright, 1.0, transposed(kept.inverse), dz, 0.0)
    multiply(dpull, tau, kept.root, dright, 0.0)
    apply_transposed(stage.coupling, dpull.data, work.dx)
    on_tau = 0.0
    for i in range(size):
        on_tau += dpull.data[i] * kept.pull.data[i]
    multiply(direct, tau, kept.pull, transposed(dright), 1.0)

    multiply(P, -0.5, kept.z, transposed(dz), 0.0)
    multiply(P, -0.5, dz, transposed(kept.mean), 1.0)
    for i in range(k):
        for j in range(i + 1):
            lower, upper, from_determinant = entry(P, i, j), entry(P, j, i), 0.5 * (i == j)
            for level in range(stage.levels):
                upper[level] = lower[level] - from_determinant
    multiply(product, 1.0, P, kept.inverse, 0.0)
    multiply(P, 1.0, transposed(kept.inverse), product, 0.0)
    multiply(scaled, tau, kept.weighted, P, 0.0)
    for i in range(room):
        direct.data[i] += 2 * scaled.data[i]
        on_tau += scaled.data[i] * kept.root.data[i]
    sharing = 1 if stage.stride else stage.levels  # the levels that have the same cells
    for cell in range(room // sharing):
        total = 0.0
        for level in range(sharing):
            total += direct.data[cell * sharing + level]
        work.droots[stage.cell + cell] += total
    return on_tau


@step
def roots_forward(variances: Variances, cells: Doubles, work: Workspace) -> float:
    """Set each Λ, and return the log prior of φ."""
    total, row = 0.0, 0
    for f in range(variances.factors):
        for i in range(variances.sizes[f]):
            log_sd = cells[row + i] + variances.centre[row + i]
            total += variances.powers[row + i] * log_sd
            rest = work.sds[row + i] = math.exp(log_sd)
            for cell in range(row, row + i):
                angle = cells[cell] + variances.centre[cell]
                work.roots[cell], rest = rest * math.tanh(angle), rest / math.cosh(angle)
                total -= 2 * variances.powers[cell] * math.log(math.cosh(angle))
            work.roots[row + i] = rest
            row += variances.sizes[f]
    unit = work.spare
    unit[0] = 1.0
    return total + call(variances.loop, variances.cells, variances.cells, variances.table, work.sds, unit, unit)


@step
def roots_backward(variances: Variances, cells: Doubles, dcells: Doubles, work: Workspace) -> None:
    row = 0
    for f in range(variances.factors):
        for i in range(variances.sizes[f]):
            rest, on_rest = work.roots[row + i], work.roots[row + i] * work.droots[row + i]
            for cell in range(row + i - 1, row - 1, -1):
                angle = cells[cell] + variances.centre[cell]
                through_rest = math.tanh(angle) * (on_rest + 2 * variances.powers[cell])
                dcells[cell] = work.droots[cell] * rest / math.cosh(angle) - through_rest
                rest, on_rest = rest * math.cosh(angle), on_rest + work.droots[cell] * work.roots[cell]
            dcells[row + i] = on_rest + variances.powers[row + i] + rest * work.sds[row + i]
            row += variances.sizes[f]


@step
def horseshoe_forward(horseshoe: Horseshoe, roots: Doubles) -> None:
    for j in range(horseshoe.size):
        unbounded = roots[horseshoe.common] * roots[horseshoe.local[j]]
        roots[horseshoe.sds[j]] = unbounded / math.sqrt(1 + (unbounded * roots[horseshoe.slab]) ** 2)


@step
def horseshoe_backward(horseshoe: Horseshoe, roots: Doubles, droots: Doubles) -> None:
    """With a = (s/c)², log s has the slope 1 − a in log g and in log λ, and −a in log(1/c)."""
    on_common = on_slab = 0.0
    for j in range(horseshoe.size):
        sd, local = roots[horseshoe.sds[j]], horseshoe.local[j]
        slope, share = sd * droots[horseshoe.sds[j]], (sd * roots[horseshoe.slab]) ** 2
        on_common, on_slab = on_common + slope * (1 - share), on_slab - slope * share
        droots[local] = slope * (1 - share) / roots[local]
    droots[horseshoe.common] = on_common / roots[horseshoe.common]
    droots[horseshoe.slab] = on_slab / roots[horseshoe.slab]


@step
def warp_forward(warp: Warp, u: Doubles, z: Doubles) -> float:
    """Change z, which arrives as a copy of u, and return the log Jacobian."""
    log_jacobian = 0.0
    for j in range(warp.size):
        growth, skew, root = warp.growths[j], warp.skews[j], math.sqrt(1 + u[j] * u[j])
        z[j] += growth * ((u[j] * root + math.asinh(u[j])) / 2 - u[j]) - skew * u[j] * u[j] / 2
        log_jacobian += math.log1p(growth * (root - 1) - skew * u[j])
    return log_jacobian


@step
def warp_backward(warp: Warp, u: Doubles, gradient: Doubles) -> None:
    for j in range(warp.size):
        growth, skew, root = warp.growths[j], warp.skews[j], math.sqrt(1 + u[j] * u[j])
        slope = 1 + growth * (root - 1) - skew * u[j]
        gradient[j] = gradient[j] * slope + (growth * u[j] / root - skew) / slope


@step
def forward(sweep: Sweep, work: Workspace) -> tuple[float, float, float]:
    """Set w and each Λ. Return τ, the log Jacobian, and the log prior of φ and v."""
    apply(sweep.linear_map, work.z, work.x)
    cells, dispersion, variance = after(work.x, sweep.inner_size), sweep.dispersion, 1.0
    for i in range(dispersion.size):
        variance += dispersion.shares[i] * math.expm1(-dispersion.powers[i] * work.x[dispersion.first + i])
    log_jacobian, log_prior = 0.0, roots_forward(sweep.variances, cells, work)
    for h in range(sweep.horseshoe_count):
        horseshoe_forward(sweep.horseshoes[h], work.roots)
    noise, memory = after(cells, sweep.variances.cells), work.kept
    apply_stretch(sweep.stretch, noise)
    for s in range(sweep.stage_count):
        stage = sweep.stages[s]
        own_jacobian, own_prior = stage_forward(stage, 1 / variance, noise, kept_by(stage, memory), work)
        log_jacobian, log_prior = log_jacobian + own_jacobian, log_prior + own_prior
        memory = after(memory, kept_size(stage))
    return 1 / variance, log_jacobian, log_prior


@step
def backward(sweep: Sweep, tau: float, gradient: Doubles, work: Workspace) -> None:
    dcells, dispersion, on_tau = after(work.dx, sweep.inner_size), sweep.dispersion, 0.0
    dnoise, memory = after(dcells, sweep.variances.cells), after(work.kept, sweep.kept)
    for s in range(sweep.stage_count - 1, -1, -1):
        stage = sweep.stages[s]
        memory = after(memory, -kept_size(stage))
        on_tau += stage_backward(stage, tau, dnoise, kept_by(stage, memory), work)
    apply_stretch(sweep.stretch, dnoise)
    for h in range(sweep.horseshoe_count):
        horseshoe_backward(sweep.horseshoes[h], work.roots, work.droots)
    roots_backward(sweep.variances, after(work.x, sweep.inner_size), dcells, work)
    for i in range(dispersion.size):
        ratio = math.exp(-dispersion.powers[i] * work.x[dispersion.first + i])
        work.dx[dispersion.first + i] += on_tau * tau * dispersion.shares[i] * dispersion.powers[i] * ratio
    apply_transposed(sweep.linear_map, work.dx, gradient)


@step
def evaluate(sweep: Sweep, size: int, u: Doubles, out: Doubles, result: Doubles, scratch: np.ndarray) -> int:
    """`scratch` is an argument so that the caller keeps it alive."""
    work = workspace(sweep, int64(scratch.ctypes.data))
    for j in range(size):
        work.z[j] = u[j]
    of_warp = warp_forward(sweep.warp, u, work.z)
    tau, log_jacobian, log_prior = forward(sweep, work)
    log_jacobian += of_warp
    if not sweep.inner:
        for j in range(sweep.inner_size + sweep.variances.cells):
            out[j] = work.x[j] if j < sweep.inner_size else work.roots[j - sweep.inner_size]
        result[0] = log_jacobian
        return 0
    call_density(sweep.inner, sweep.inner_size, work.x, work.dx, result, sweep.inner_record)
    check = result[0] = result[0] + log_jacobian + log_prior
    for j in range(size):
        out[j] = 0.0
    backward(sweep, tau, out, work)
    warp_backward(sweep.warp, u, out)
    for j in range(size):
        out[j] = out[j] * sweep.gradient_scale or TINY_SLOPE
        check += 1e-100 * out[j]  # scaled so that only a slope that is not finite can spoil the sum
    return 0 if math.isfinite(check) else 1


def log_density(size: int, u: Doubles, out: Doubles, result: Doubles, record: list[Sweep]) -> int:
    """As the driver's. With no inner density, `out` takes w and each Λ instead, and `result` the log Jacobian."""
    return evaluate(record[0], size, u, out, result, np.zeros(workspace_size(record[0])))
