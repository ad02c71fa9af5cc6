"""One model's data, laid out for the driver."""

import copy
import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block
from bayesglm.density import likelihood
from bayesglm.density.objective import PriorTerms
from bayesglm.families import Family
from bayesglm.families.base import RowFunction
from bayesglm.families.special import Real
from bayesglm.linalg.matrices import dense, is_sparse
from bayesglm.priors import distributions
from bayesglm.sampling.kernel import driver
from bayesglm.sampling.kernel.driver import BLOCK
from bayesglm.sampling.kernel.loop import Loop, compile_loop
from bayesglm.sampling.whitening import Whitening

PADDING = 32  # rows; the loops then have no remainder
SPARSE_DENSITY = 0.04  # above this, dense single-precision products are faster than sparse ones


def _prior_row(shape: Real, v: Real, aux: Real, score: Real) -> Real:
    value, score[0], _ = distributions.log_density(shape, v[0])
    return value


@cache
def _normalizer_row(normalizer: Callable[..., Any]) -> RowFunction:
    def row(key: Real, eta: Real, aux: Real, score: Real) -> Real:
        value, score[0], _ = normalizer(key[0], aux[0])
        return value

    return row


def row_loop(family: Family, statistics: int, scores: bool = True) -> Loop | None:
    """None for a user's family that does something which cannot be traced."""
    try:
        return compile_loop(family.row, statistics, family.width, family.aux.size, True, scores)
    except (TypeError, AttributeError):
        return None


class Kernel:
    """The log density of some rows in whitened coordinates. With a `prior`, also that and the whitening's Jacobian.

    η at the centre, each row's density and every sum are in double precision. Only the whitened design, which gives
    the small change in η from the centre, is in single precision.
    """

    def __init__(
        self, family: Family, block: Block, whitening: Whitening, prior: PriorTerms | None, scores: bool = True
    ) -> None:
        loop = row_loop(family, len(block.y), scores)
        assert loop is not None
        q, self.size = family.aux.size, len(whitening.centre)
        first = self.size - q
        eta = block.eta(likelihood.split(family, whitening.centre)[0])
        root = whitening.root.as_sparse()
        fields, to_design, unit = _design(block, family.width, whitening, root)
        maps = [to_design, root[first:]]
        fields |= {
            "blocks": -(-len(block) // BLOCK),
            "last_rows": _round_up((len(block) - 1) % BLOCK + 1),
            "columns": to_design.shape[0] // family.width,
            "width": family.width,
            "statistics": len(block.y),
            "aux_size": q,
            "scores": scores,
            "row_loop": loop.address,
            "row_data": _blocked(_padded(block.y, block.weights, eta, multiple=BLOCK), float),
            "aux_data": np.r_[
                whitening.centre[first:], family.aux.logged, np.zeros(q) if prior is None else prior.slope, unit
            ],
        }
        if family.aux.logged.any():
            fields["key_data"] = _padded(block.tally[0][None], block.tally[1], multiple=8)
            fields["keys"] = fields["key_data"].shape[1]
            fields["normalizer_loop"] = compile_loop(_normalizer_row(family.normalizer), 1, 0, 1, False).address
        if prior is not None and len(prior):
            fields["prior_data"] = _padded(
                prior.shapes, np.ones(len(prior)), (prior.linear @ whitening.centre)[None], multiple=8
            )
            fields["priors"] = count = fields["prior_data"].shape[1]
            fields["prior_loop"] = compile_loop(_prior_row, len(prior.shapes), 1, 0, False).address
            # The padding repeats the last prior at its centre, with no weight.
            maps += [sparse.csr_array(prior.linear) @ root, sparse.csr_array((count - len(prior), self.size))]
            if prior.exponential.any():
                fields["prior_exponential"] = np.pad(prior.exponential, ((0, count - len(prior)), (0, 0)))
        if funnel := whitening.funnel:
            fields["funnel"] = np.r_[funnel.rate, funnel.shares, funnel.pulls, prior is not None]
        fields["segment_table"], fields["segment_data"] = _segments(sparse.vstack(maps, format="csr"))
        fields["segments"] = len(fields["segment_table"])
        self._arrays, self.header = fields, _header(fields)
        self.address = driver.compiled()[0].address
        self._call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(self.address)

    def kicked(self, factor: float) -> "Kernel":
        """The same density, with its gradient multiplied by `factor`."""
        other = copy.copy(self)
        other._arrays = self._arrays | {"kick": np.array([factor])}
        other.header = _header(other._arrays)
        return other

    @property
    def bytes_per_pass(self) -> int:
        return sum(self._arrays[name].nbytes for name in ("design", "indices", "row_data") if name in self._arrays)

    def __call__(self, u: NDArray) -> tuple[float, NDArray]:
        """The value and the gradient. The call releases the interpreter's lock."""
        u, out = np.ascontiguousarray(u, float), np.empty(self.size + 1)
        address = out.ctypes.data
        failed = self._call(self.size, u.ctypes.data, address + 8, address, self.header.ctypes.data)
        return -np.inf if failed else out[0], out[1:]

    def values(self, points: NDArray) -> NDArray:
        points, values, gradient = np.ascontiguousarray(points, float), np.empty(len(points)), np.empty(self.size)
        point, value, rest, header = (array.ctypes.data for array in (points, values, gradient, self.header))
        for i in range(len(points)):
            self._call(self.size, point + 8 * self.size * i, rest, value + 8 * i, header)
        return values


def _header(fields: dict[str, Any]) -> NDArray:
    values = [fields.get(name, 0) for name in driver.FIELDS]
    return np.array([value.ctypes.data if isinstance(value, np.ndarray) else value for value in values], np.int64)


def _design(block: Block, width: int, whitening: Whitening, root: Any) -> tuple[dict[str, Any], Any, float]:
    """The design as the driver holds it, the map from u to its coefficients, and the unit of their product."""
    X, p = block.X, block.X.shape[1]
    coefficients = root[: width * p]
    typical = np.sqrt(whitening.root[:p].mapped(X[:: len(block) // 200 + 1]).variances.mean())
    unit = float(typical) if 0 < typical < np.inf else 1.0
    if is_sparse(X) and (X.nnz < SPARSE_DENSITY * len(block) * p or not whitening.root.is_dense):
        starts = np.pad(X.indptr.astype(np.int64), (0, BLOCK), mode="edge")
        return (
            {"design": X.data / unit, "row_starts": starts, "indices": X.indices.astype(np.int32)},
            coefficients,
            unit,
        )
    # Rounding to single precision is harmless only in columns that are nearly orthogonal under the posterior.
    if not whitening.root.is_dense:
        scales = np.sqrt(whitening.root.variances[:p])
        Z, to_design = X * (scales / unit), sparse.diags_array(np.tile(1 / scales, width)) @ coefficients
    elif width == 1:
        Z, to_design = X @ (whitening.root.panel[:p] / unit), sparse.eye_array(root.shape[1], format="csr")
    else:
        panels = whitening.root.panel[: width * p].reshape(width, p, -1)
        R = np.linalg.qr(np.hstack(list(panels / np.linalg.norm(panels, axis=(1, 2))[:, None, None])).T, mode="r").T
        R *= np.linalg.norm(panels[0])
        Z, to_design = X @ (R / unit), sparse.csr_array(np.linalg.solve(R, panels).reshape(width * p, -1))
    return (
        {"design": _blocked(np.pad(dense(Z).astype(np.float32).T, ((0, 0), (0, -len(block) % BLOCK))), np.float32)},
        to_design,
        unit,
    )


def _round_up(n: int) -> int:
    return n + -n % PADDING


def _padded(y: NDArray, weights: NDArray, *more: NDArray, multiple: int) -> NDArray:
    """The columns of a loop. Padding repeats the last row, so that it is valid, and gives it no weight."""
    columns = np.pad(np.vstack([y, weights, *more]), ((0, 0), (0, -len(weights) % multiple)), mode="edge")
    columns[len(y), len(weights) :] = 0
    return np.ascontiguousarray(columns)


def _blocked(columns: NDArray, dtype: Any) -> NDArray:
    """Rearranged block by block, on a cache line's boundary."""
    memory = np.empty(columns.size + 64, dtype)
    blocks = (
        memory[-memory.ctypes.data % 64 // memory.itemsize :][: columns.size].reshape(-1, len(columns), BLOCK)
        if len(columns)
        else memory[:0]
    )
    blocks[:] = columns.reshape(len(columns), -1, BLOCK).swapaxes(0, 1) if len(columns) else 0
    return blocks


def _segments(matrix: Any) -> tuple[NDArray, NDArray]:
    """A CSR matrix as runs of consecutive entries: (row, first column, length, first entry)."""
    matrix.sort_indices()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    starts = np.flatnonzero((np.diff(matrix.indices, prepend=-2) != 1) | (np.diff(rows, prepend=-1) != 0))
    table = np.column_stack([rows[starts], matrix.indices[starts], np.diff(starts, append=matrix.nnz), starts])
    return np.ascontiguousarray(table, np.int64), np.ascontiguousarray(matrix.data, float)
