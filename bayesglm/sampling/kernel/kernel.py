"""One model's data, laid out for the driver."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block
from bayesglm.density.objective import PriorTerms
from bayesglm.families import Family
from bayesglm.families.base import RowFunction
from bayesglm.families.special import Real
from bayesglm.linalg.matrices import Matrix, dense, triangle
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout, layout_of
from bayesglm.priors import distributions
from bayesglm.sampling.kernel import driver
from bayesglm.sampling.kernel.driver import BLOCK, CACHE_LINE
from bayesglm.sampling.kernel.lanes import WIDTH
from bayesglm.sampling.kernel.loop import Loop, compile_loop
from bayesglm.sampling.kernel.native import Struct, compiled
from bayesglm.sampling.whitening import Whitening

PADDING = 32  # rows; the products' vectorized loops then have no remainder
SPARSE_DENSITY = 0.04  # above this, dense single-precision products are faster than sparse ones
UNIT_ROWS = 200  # the unit of η need only be right to a few orders of magnitude
PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 4)


def _prior_row(shape: Real, v: Real, aux: Real, score: Real) -> Real:
    value, score[0], _ = distributions.log_density(shape, v[0])
    return value


@cache
def _normalizer_row(normalizer: Callable[[Real, Real], tuple[Real, Real, Real]]) -> RowFunction:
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


class Native:
    """A compiled log density with its record. It holds `needed`, to which the record refers by address alone."""

    def __init__(self, address: int, record: Any, size: int, needed: object = None) -> None:
        self.address, self.record, self.size, self._needed = address, record, size, needed
        self.struct, self._call = Struct(record), PROTOTYPE(address)

    @property
    def record_address(self) -> int:
        return self.struct.address

    def changed(self, **fields: object) -> "Native":
        return Native(self.address, self.record._replace(**fields), self.size, self._needed)

    def __call__(self, u: NDArray) -> tuple[float, NDArray]:
        """The value and the gradient. The call releases the interpreter's lock."""
        u, out = np.ascontiguousarray(u, float), np.empty(1 + self.size)
        value = out.ctypes.data
        failed = self._call(self.size, u.ctypes.data, value + out.itemsize, value, self.struct.address)
        return -np.inf if failed else out[0], out[1:]

    def values(self, points: NDArray) -> NDArray:
        return self.fill(points, np.broadcast_to(np.empty(self.size), (len(points), self.size)))

    def fill(self, points: NDArray, out: NDArray) -> NDArray:
        """The value at each point. What else the function writes goes to the rows of `out`."""
        points, values = np.ascontiguousarray(points, float), np.empty(len(points))
        point, value, rest = (array.ctypes.data for array in (points, values, out))
        for i in range(len(points)):
            offset = i * values.itemsize
            self._call(
                self.size, point + offset * self.size, rest + i * out.strides[0], value + offset, self.struct.address
            )
        return values


class Callback:
    """A Python function that compiled code can call as it would the driver."""

    record_address = 0

    def __init__(self, density: Callable[[NDArray], tuple[float, NDArray]], size: int) -> None:
        def view(address: int, count: int) -> NDArray:
            return np.frombuffer((ctypes.c_double * count).from_address(address))

        def call(size: int, u: int, gradient: int, value: int, record: None) -> int:
            view(value, 1)[0] = np.nan  # which stays if the function raises
            view(value, 1)[0], view(gradient, size)[:] = density(view(u, size))
            return 0

        self.size, self._function = size, PROTOTYPE(call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0


class Indexed(NamedTuple):
    """One effect of a grouping factor. Row i adds values[i] · effects[indices[i]] to one of its predictors."""

    predictor: int
    indices: NDArray
    values: NDArray


class Kernel(Native):
    """The log density of some rows in whitened coordinates. With a `prior`, also that and the whitening's Jacobian.

    A number of `effects` may follow those coordinates, which enter η through `columns` and have no prior here.

    η at the centre, each row's density and every sum are in double precision. Only the whitened design, which gives
    the small change in η from the centre, is in single precision.
    """

    def __init__(
        self,
        family: Family,
        block: Block,
        whitening: Whitening,
        prior: PriorTerms | None,
        scores: bool = True,
        effects: int = 0,
        columns: Sequence[Indexed] = (),
    ) -> None:
        layout, outputs = layout_of(family, block.X.shape[1]), _Outputs(whitening.root.size + effects)
        likelihood = _likelihood(layout, block, whitening, scores, columns, outputs)
        aux = _aux(layout, block, whitening, prior, outputs)
        priors = _prior(prior, whitening, outputs) if prior else driver.Prior()
        funnel = driver.Funnel()
        if whitening.funnel:
            funnel = driver.Funnel(len(whitening.funnel.shares), *whitening.funnel, float(prior is not None))
        record = driver.Posterior(funnel, outputs.linear_map(), aux, likelihood, priors, scores)
        super().__init__(compiled().log_density.address, record, outputs.columns)


class _Outputs:
    """The linear map from w to x, to which each step adds the rows that it reads."""

    def __init__(self, columns: int) -> None:
        self.columns, self.size = columns, 0
        self.parts: list[tuple[NDArray, NDArray, NDArray]] = []  # rows, columns and entries, in the order of the rows

    def add(self, matrix: Matrix) -> int:
        """Where these rows begin in x. The matrix may leave out the last columns."""
        if isinstance(matrix, np.ndarray):  # for a small model, SciPy's checks would outlast the rest of the set-up
            rows, columns = matrix.nonzero()
            entries = matrix[rows, columns]
        else:
            cells = sparse.csr_array(matrix).sorted_indices().tocoo()
            rows, columns, entries = cells.row, cells.col, cells.data
        first, self.size = self.size, self.size + matrix.shape[0]
        self.parts.append((first + rows, columns, entries))
        return first

    def add_identity(self, start: int, stop: int) -> int:
        """Rows that copy that stretch of w."""
        first, self.size = self.size, self.size + stop - start
        self.parts.append((np.arange(first, self.size), np.arange(start, stop), np.ones(stop - start)))
        return first

    def linear_map(self) -> driver.LinearMap:
        rows, columns, entries = map(np.concatenate, zip(*self.parts))
        starts = np.flatnonzero((np.diff(columns, prepend=-2) != 1) | (np.diff(rows, prepend=-1) != 0))
        return driver.LinearMap(
            self.size, len(starts), rows[starts], columns[starts], np.r_[starts, len(rows)], entries
        )


def _matrix(root: Root) -> Matrix:
    return root.panel if root.is_dense else root.as_sparse()


def _likelihood(
    layout: Layout, block: Block, whitening: Whitening, scores: bool, indexed: Sequence[Indexed], outputs: _Outputs
) -> driver.Likelihood:
    loop = row_loop(layout.family, len(block.y), scores)
    assert loop is not None
    # Each design, with the whitening of the coefficients of each predictor that has it.
    designs = [(X, [whitening.root[span]]) for X, span in zip(block.parts, block.spans)]
    designs = designs or [(block.X, [whitening.root[positions] for positions in layout.positions("coef")])]
    unit, terms = _unit(designs), list[driver.Term]()
    for X, roots in designs:
        term, maps = _design(X, roots, unit, is_whole=len(designs) == len(roots) == 1)
        terms += [term._replace(predictor=len(terms) + k, first=outputs.add(own)) for k, own in enumerate(maps)]
    known, padding = whitening.root.size, (0, -len(block) % BLOCK)
    first = outputs.add_identity(known, outputs.columns)
    for predictor, indices, values in indexed:
        entries = np.pad(values / unit, padding)
        terms.append(
            driver.Term(predictor, first, 1, driver.INDEXED, entries, indices=np.pad(indices, padding, "edge"))
        )
    columns = _padded(block.y, block.weights, block.eta(layout.read("coef", whitening.centre)), multiple=BLOCK)
    table = driver.Table(loop.address, len(block) + -len(block) % PADDING, _blocked(columns))
    return driver.Likelihood(table, len(columns), layout.family.width, unit, len(terms), terms)


def _unit(designs: list[tuple[Matrix, list[Root]]]) -> float:
    """The geometric mean of the predictors' typical changes."""
    variances = [roots[0].mapped(X[:: X.shape[0] // UNIT_ROWS + 1]).variances.mean() for X, roots in designs]
    return float(np.exp(np.mean([np.log(own) / 2 if 0 < own < np.inf else 0.0 for own in variances])))


def _aux(layout: Layout, block: Block, whitening: Whitening, prior: PriorTerms | None, outputs: _Outputs) -> driver.Aux:
    family, normalizer = layout.family, driver.Table()
    if family.aux.logged.any():
        keys, counts = block.tally
        columns = _padded(keys[None], counts, multiple=WIDTH)
        loop = compile_loop(_normalizer_row(family.normalizer), 1, 0, 1, False)
        normalizer = driver.Table(loop.address, columns.shape[1], columns)
    first = outputs.add(_matrix(whitening.root[layout.aux]))
    slope = np.zeros(family.aux.size) if prior is None else prior.slope
    return driver.Aux(first, family.aux.size, whitening.centre[layout.aux], family.aux.logged, slope, normalizer)


def prior_table(shapes: NDArray, centres: NDArray) -> driver.Table:
    """A row for each prior, whose argument is its centre plus what the loop is given."""
    columns = _padded(shapes, np.ones(len(centres)), centres, multiple=WIDTH)
    return driver.Table(compile_loop(_prior_row, len(shapes), 1, 0, False).address, columns.shape[1], columns)


def _prior(prior: PriorTerms, whitening: Whitening, outputs: _Outputs) -> driver.Prior:
    table = prior_table(prior.shapes, prior.linear @ whitening.centre)
    first, padding = outputs.add(_matrix(whitening.root.mapped(prior.linear))), table.rows - len(prior)
    outputs.add(np.zeros((padding, 0)))
    exponentials = prior.exponential.shape[1] if prior.exponential.any() else 0
    return driver.Prior(first, table, exponentials, np.pad(prior.exponential, ((0, padding), (0, 0))))


class _Design(NamedTuple):
    term: driver.Term
    maps: list[Matrix]  # for each predictor, from w to the term's coefficients


def _design(X: Matrix, roots: list[Root], unit: float, is_whole: bool) -> _Design:
    """X as the driver holds it. `is_whole` says that the one root covers all the model's coefficients."""
    (n, p), root = X.shape, roots[0]
    if not isinstance(X, np.ndarray) and (X.nnz < SPARSE_DENSITY * n * p or not root.is_dense):
        starts, indices = np.pad(X.indptr.astype(np.int64), (0, BLOCK), mode="edge"), X.indices.astype(np.int32)
        term = driver.Term(0, 0, p, driver.CSR, starts=starts, indices=indices, entries=X.data / unit)
        return _Design(term, [each.as_sparse() for each in roots])
    # Rounding to single precision is harmless only in columns that are nearly orthogonal under the posterior.
    if not root.is_dense:
        scales = np.sqrt(root.variances)
        Z, maps = X * (scales / unit), [each.scaled(1 / scales).as_sparse() for each in roots]
    elif is_whole:
        Z, maps = X @ (root.panel / unit), [np.eye(root.size)]
    else:  # the predictors that share the design whiten it by the sum of their normalized covariances
        R = triangle(*(each.panel.T / np.linalg.norm(each.panel) for each in roots)).T * np.linalg.norm(root.panel)
        Z, maps = X @ (R / unit), [np.linalg.solve(R, each.panel) for each in roots]
    columns = np.pad(dense(Z).astype(np.float32).T, ((0, 0), (0, -n % BLOCK)))
    return _Design(driver.Term(0, 0, len(columns), driver.DENSE, _blocked(columns)), maps)


def _padded(y: NDArray, weights: NDArray, *more: NDArray, multiple: int) -> NDArray:
    """The columns of a loop. Padding repeats the last row, so that it is valid, and gives it no weight."""
    columns = np.pad(np.vstack([y, weights, *more]), ((0, 0), (0, -len(weights) % multiple)), mode="edge")
    columns[len(y), len(weights) :] = 0
    return columns


def _blocked(columns: NDArray) -> NDArray:
    """Rearranged to (blocks, columns, BLOCK), from the start of a cache line."""
    count, blocks = len(columns), columns.shape[1] // BLOCK
    memory = np.empty(columns.size + CACHE_LINE, columns.dtype)
    aligned = memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :][: columns.size]
    aligned.reshape(blocks, count, BLOCK)[:] = columns.reshape(count, blocks, BLOCK).swapaxes(0, 1)
    return aligned
