"""Gaussian elimination of the effects and coefficients at the centre, into the stages that the kernel sweeps.

Factors go from the largest to the smallest, and the sweep runs the other way. Whatever is approximated here, the sweep
is a change of variables whose Jacobian is counted, so the posterior stays exact and only the speed can suffer.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.elimination import block_diagonal
from bayesglm.linalg.matrices import Matrix, dense
from bayesglm.sampling.kernel.sweep import Sparse, Stage

MILD_FILL = 2.0  # the condition number that dropping a factor's fill may leave
STAGE_ENTRIES = 256  # of one matrix for all of a stage's levels, which then stays in the first-level cache


class Form(Enum):
    """How the levels of some unknowns are made independent."""

    NESTED = auto()  # they are so already, once the larger factors are eliminated
    CROSSED = auto()  # by the best of the following three that the budget allows
    ROTATED = auto()  # by a rotation, which the design takes over
    IN_TURN = auto()  # each given those after it
    APART = auto()  # by dropping the fill
    WHITENED = auto()  # by the root of their covariance, which the design takes over


class Unknowns(NamedTuple):
    """A factor's effects, or coefficients, which are as many levels of one effect."""

    positions: NDArray  # (levels, k), in w
    centre: NDArray  # (levels, k)
    prior: NDArray  # (levels, k, k), the precision; zero for coefficients whose scale is not learned
    cell: int
    form: Form
    stride: int = 0  # from one level's cell to the next's

    @property
    def score(self) -> NDArray:
        """The likelihood's slope at the centre, which balances the prior's."""
        return np.einsum("jab,jb->ja", self.prior, self.centre)


class Eliminated(NamedTuple):
    """The rows of the triangular factor, for some unknowns in a basis of their own."""

    unknowns: Unknowns
    basis: sparse.csr_array  # from theirs to the original one
    pivots: NDArray  # (levels, k, k), prior included
    coupling: sparse.csr_array  # to all the original variables
    has_fill: bool  # whether the coupling joins its own levels


def eliminate(
    precision: sparse.csr_array, order: list[Unknowns], followed: NDArray, common: int, budget: int
) -> tuple[list[Stage], NDArray]:
    """The stages, and the root that takes the first `common` elements of w to the changes in the common parameters.

    `precision` leaves out the priors of the unknowns, whose means follow those of `aux` at the positions `followed`.
    A crossed factor may add about `budget` products to a sweep.
    """
    size, done, root = precision.shape[0], [], np.eye(common)
    left = np.concatenate([*(unknowns.positions.ravel() for unknowns in order), followed])
    schur: Matrix = precision[left][:, left]
    for unknowns in order:
        k, count = unknowns.positions.shape[1], unknowns.positions.size
        own, beside, left = schur[:count, :count], schur[:count, count:], left[count:]
        later, square = _selection(left, size), np.ix_(unknowns.positions[:, 0], unknowns.positions[:, 0])
        if unknowns.form is Form.NESTED:
            pivots = _diagonal_blocks(own, k) + unknowns.prior
            gain = block_diagonal(np.linalg.inv(pivots)) @ beside
            done.append(Eliminated(unknowns, _identity(count), pivots, sparse.csr_array(beside) @ later, False))
        else:
            own, beside = dense(own + block_diagonal(unknowns.prior)), dense(beside)
            factor = Cholesky(own)
            gain = factor.solve(beside) if beside.size else beside
            if unknowns.form is Form.WHITENED:
                root[square], coupling = factor.root.panel, sparse.csr_array(factor.upper @ gain) @ later
                done.append(Eliminated(unknowns, _identity(count), np.ones((count, 1, 1)), coupling, False))
            else:
                strong = _strongest(gain, np.diag(own), schur.diagonal()[count:], left >= common, budget)
                done.append(_joined(unknowns, own, sparse.csr_array(strong) @ later, budget))
            if unknowns.form is Form.ROTATED:
                root[square] = dense(done[-1].basis)
        schur = schur[count:, count:] - beside.T @ gain
    to_original = sparse.block_diag([sparse.csr_array(root), _identity(size - common)], format="csr")
    stages = [stage for rows in reversed(done) for stage in _stages(rows, to_original)]
    firsts = np.cumsum([0, *(stage.k * stage.levels for stage in stages)])
    return [stage._replace(first=first) for stage, first in zip(stages, firsts)], root


def _strongest(gain: NDArray, own: NDArray, later: NDArray, is_effect: NDArray, budget: int) -> NDArray:
    """The regression on later unknowns, without its weakest entries towards effects if those are too many."""
    strength = gain[:, is_effect] ** 2 * own[:, None] / np.maximum(later[is_effect], 1e-300)
    if strength.size <= budget:
        return gain
    gain = gain.copy()
    gain[:, is_effect] *= strength > np.quantile(strength, 1 - budget / strength.size)
    return gain


def _joined(unknowns: Unknowns, own: NDArray, gain: sparse.csr_array, budget: int) -> Eliminated:
    """Unknowns whose levels the data or the elimination has joined.

    Rotating the levels leaves their prior alone, and removes the fill of a single effect at every value of its sd.
    """
    (levels, k), size = unknowns.positions.shape, gain.shape[1]
    basis, is_free = _identity(len(own)), unknowns.form is Form.CROSSED and own.size <= budget
    if is_free or unknowns.form is Form.ROTATED:
        rotation = np.kron(
            np.linalg.eigh(np.einsum("iaja->ij", own.reshape(levels, k, levels, k)))[1][:, ::-1], np.eye(k)
        )
        basis, own = sparse.csr_array(rotation), rotation.T @ own @ rotation
        gain = basis.T @ gain
    pivots = _diagonal_blocks(own, k)
    if not (unknowns.form is Form.IN_TURN or (is_free and _condition_without_fill(own, pivots) >= MILD_FILL)):
        return Eliminated(unknowns, basis, pivots, block_diagonal(pivots) @ gain, False)
    upper = Cholesky(own).upper
    blocks = _diagonal_blocks(upper, k)
    fill = sparse.csr_array(upper - block_diagonal(blocks)) @ basis.T @ _selection(unknowns.positions.ravel(), size)
    coupling = block_diagonal(blocks).T @ (fill + sparse.csr_array(upper) @ gain)
    return Eliminated(unknowns, basis, blocks.swapaxes(1, 2) @ blocks, sparse.csr_array(coupling), True)


def _condition_without_fill(matrix: NDArray, pivots: NDArray) -> float:
    values, vectors = np.linalg.eigh(pivots)
    whitener = block_diagonal(vectors / np.sqrt(abs(values))[:, None])
    return float(np.linalg.cond(whitener.T @ matrix @ whitener))


def _stages(rows: Eliminated, to_original: sparse.csr_array) -> Iterator[Stage]:
    unknowns = rows.unknowns
    levels, k = unknowns.positions.shape
    centre = (rows.basis.T @ unknowns.centre.ravel()).reshape(levels, k)
    pull = np.einsum("jab,jb->ja", rows.pivots, centre)
    # A likelihood that is not concave can give a level a negative precision, which a larger Λ would not survive.
    values, vectors = np.linalg.eigh(rows.pivots - unknowns.prior)
    precision = (vectors * np.maximum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
    coupling = sparse.csr_array(-rows.coupling @ to_original)
    placement = _selection(unknowns.positions.ravel(), to_original.shape[0])
    placement = placement if unknowns.form is Form.ROTATED else sparse.csr_array(rows.basis.T @ placement)
    step = 1 if rows.has_fill else max(STAGE_ENTRIES // k**2, 16)
    for start in reversed(range(0, levels, step)):
        chosen = np.arange(start, min(start + step, levels))
        lines = (chosen * k + np.arange(k)[:, None]).ravel()
        arrays = precision[chosen].transpose(1, 2, 0), pull[chosen].T, centre[chosen].T
        maps = as_record(coupling[lines]), as_record(placement[lines])
        cells = unknowns.cell + unknowns.stride * start, unknowns.stride
        yield Stage(k, len(chosen), *cells, 0, float(unknowns.prior.any()), *arrays, *maps)


def as_record(matrix: Matrix) -> Sparse:
    rows = sparse.csr_array(matrix).sorted_indices()
    return Sparse(rows.shape[0], rows.indptr, rows.indices, rows.data)


def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")


def _selection(positions: NDArray, size: int) -> sparse.csr_array:
    return _identity(size)[positions]


def _diagonal_blocks(matrix: Matrix, k: int) -> NDArray:
    """(levels, k, k), of a matrix whose unknowns run level by level."""
    return np.array([[matrix.diagonal(b - a)[min(a, b) :: k] for b in range(k)] for a in range(k)]).transpose(2, 0, 1)
