"""Directions along which the likelihood never falls, found by linear programs.

Such directions form a cone {d : Cd ≥ 0}, with a few rows of C for each row of data. A linear program sees only the
rows that its earlier solutions violated, so the data is visited in passes and C is never formed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block, Rows
from bayesglm.density import likelihood
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.linalg.matrices import NOWHERE, Matrix, gram, is_sparse, scale_rows, stack
from bayesglm.linalg.rank import random_null_vectors
from bayesglm.model.layout import layout_of
from bayesglm.optimize.problem import Problem

SLACK = 1e-9  # of a row of C, at unit length, times a direction in the unit cube
LOOSE = 100 * SLACK  # a row with more slack than this is predicted ever better
MAGNIFIED = 1e3  # HiGHS takes an entry under 1e-9 for zero, so the rows of C are multiplied by this
ROUNDS = 200  # of adding violated rows to the linear program; a handful is usual
MORE_STATISTICS = 32  # no family keeps more numbers for a row, beyond one for each η


def can_separate(problem: Problem) -> bool:
    return bool(_patterns(problem.family)) and not problem.prior.conjugate


class Separated(NamedTuple):
    columns: list[str]  # the coefficients that diverge
    rows: NDArray  # for each row used, whether its likelihood tends to 1
    complete: bool  # whether no other row's likelihood changes on the way, so that those rows alone give the limit


def diverging(problem: Problem, pinned: NDArray, held: NDArray = NOWHERE) -> list[str]:
    """The coefficients that move along a direction of separation that leaves the `pinned` priors' quantities alone.

    Nor does it move the internal parameters at the positions `held`.
    """
    cone, directions = _search(problem, pinned, held)
    return moving(problem, directions, cone.scale)


def separated(problem: Problem) -> Separated:
    """What diverges under the flat priors among the problem's, and which rows that predicts perfectly."""
    if can_separate(problem) and not problem.prior.jeffreys:
        cone, directions = _search(problem, np.array([bool(entry.linear) for entry in problem.prior.entries], bool))
        if directions.size:
            perfect, moved = np.hstack(list(problem.rows.map(partial(cone.constraints.fates, directions[:, 0]))))
            return Separated(moving(problem, directions, cone.scale), perfect, bool((perfect == moved).all()))
    return Separated([], np.zeros(problem.rows.n, bool), True)


def _search(problem: Problem, pinned: NDArray, held: NDArray = NOWHERE) -> tuple["Cone", NDArray]:
    cone, still = Cone(problem.family, problem.rows, 1 / column_sizes(problem)), _idle(problem) | problem.held
    still[held] = True
    fixed = sparse.eye_array(len(still), format="csr")[still]
    if pinned.any():
        priors = sparse.csr_array(sparse.csr_array(problem.prior_terms().linear[pinned]) * cone.scale)
        fixed = stack([fixed, scale_rows(priors, 1 / np.sqrt(np.maximum((priors * priors).sum(1), 1e-300)))])
    return cone, cone.typical_directions(fixed, problem.diagonal)


def _idle(problem: Problem) -> NDArray:
    """The parameters that no constraint involves, such as sigma's."""
    unused = ~np.any(_patterns(problem.family), axis=0)
    idle = problem.layout.pack(aux=unused[problem.family.width :]).astype(bool)
    for span, is_idle in zip(problem.spans, unused):
        idle[span] = is_idle
    return idle


def moving(problem: Problem, directions: NDArray, scale: NDArray, rounding: float = LOOSE) -> list[str]:
    """The coefficients that change along some internal `directions`, which are columns in multiples of `scale`."""
    # A coefficient moves if its motion is more than the rounding of the internal motions that make it up.
    moves, noise, matrix = directions * scale[:, None], rounding * scale, problem.basis.matrix
    if matrix is not None:
        moves, noise = matrix @ moves, abs(matrix) @ noise
    return list(compress(problem.prior.names, abs(moves).max(1, initial=0) > noise))


def _patterns(family: Family) -> list[NDArray]:
    return [c for _, c in family.recession(np.zeros((family.width + MORE_STATISTICS, 0)))]


def column_sizes(problem: Problem) -> NDArray:
    """The typical size of each column's entries other than zero.

    Beside a huge value, such as a code for "unknown", the mean square would make the others look equal. The geometric
    mean does not, but it would magnify the rounding errors that a change of basis leaves in place of zeros.
    """
    filled, squares, logs = problem.rows.reduce(_column_sums)
    filled, squares = np.maximum(filled, 1), np.where(squares > 0, squares, 1.0)
    if problem.basis.matrix is not None:
        return np.sqrt(squares / problem.rows.n)
    return np.maximum(np.exp(logs / filled), 1e-6 * np.sqrt(squares / filled))


def _column_sums(block: Block) -> tuple[NDArray, ...]:
    X = block.X
    size = abs(X.data if is_sparse(X) else X)
    terms = (size > 0, size**2, np.log(np.where(size > 0, size, 1.0)))
    return tuple(np.bincount(X.indices, term, X.shape[1]) if is_sparse(X) else term.sum(0) for term in terms)


def row_squares(family: Family, units: NDArray, block: Block) -> list[NDArray]:
    """For each η, the rows' squared lengths when the columns are multiplied by `units`."""
    if block.spans:
        return [(X * X) @ units[span] ** 2 for X, span in zip(block.parts, block.spans)]
    return [(block.X * block.X) @ units**2] * family.width


class Bound(NamedTuple):
    """The rows of C that one pattern c gives: each is (c ⊗ x, c's part for `aux`) divided by its length."""

    pattern: NDArray
    rows: NDArray
    lengths: NDArray
    slack: NDArray  # under the direction in hand

    def where(self, chosen: NDArray) -> "Bound":
        return Bound(self.pattern, self.rows[chosen], self.lengths[chosen], self.slack[chosen])


@dataclass(frozen=True, eq=False)
class Constraints:
    """C for one block at a time. Coefficients are measured in `units`, so that every column counts alike."""

    family: Family
    units: NDArray

    def bounds(self, direction: NDArray, block: Block) -> Iterator[Bound]:
        width, layout = self.family.width, layout_of(self.family, len(self.units))
        moves = likelihood.moves(self.family, block, direction * layout.pack(coef=self.units, aux=1.0))
        eta, squares = np.column_stack(moves[:width]), row_squares(self.family, self.units, block)
        for binds, c in self.family.recession(block.y):
            rows, on_eta, on_aux = np.flatnonzero(binds), c[:width], c[width:]
            involved = np.flatnonzero(on_eta)
            on_coef = sum((squares[k][rows] * on_eta[k] ** 2 for k in involved), np.zeros(len(rows)))
            lengths = np.sqrt(np.maximum(on_coef + on_aux @ on_aux, 1e-300))
            change = eta[rows[:, None], involved] @ on_eta[involved] + on_aux @ direction[layout.aux]
            yield Bound(c, rows, lengths, change / lengths)

    def matrix(self, bounds: list[Bound], block: Block) -> Matrix:
        width, sizes = self.family.width, [len(bound.rows) for bound in bounds]
        rows, lengths = (np.concatenate([getattr(bound, part) for bound in bounds]) for part in ("rows", "lengths"))
        patterns = sparse.csr_array(np.array([bound.pattern for bound in bounds]))[np.repeat(range(len(sizes)), sizes)]
        patterns, X = sparse.csc_array(scale_rows(patterns, 1 / lengths)), sparse.csr_array(block.X[rows] * self.units)
        own = [X[:, span] for span in block.spans] or [X] * width
        classes = [columns.multiply(patterns[:, [k]]) for k, columns in enumerate(own)]
        return sparse.hstack([*classes, patterns[:, width:]], format="csr")

    def sum_of_tight(self, direction: NDArray, block: Block) -> NDArray:
        width = self.family.width
        weights = np.zeros((width + self.family.aux.size, len(block)))
        for bound in self.bounds(direction, block):
            tight, involved = bound.where(bound.slack <= LOOSE), np.flatnonzero(bound.pattern)
            weights[involved[:, None], tight.rows] += bound.pattern[involved, None] / tight.lengths
        on_coef = np.concatenate([own @ X for own, X in zip(weights, likelihood.designs(self.family, block))])
        return np.r_[on_coef * np.tile(self.units, self.family.mean_width), weights[width:].sum(1)]

    def fates(self, direction: NDArray, block: Block) -> NDArray:
        """Whether each row comes to be predicted perfectly, and whether its likelihood changes at all (2, n)."""
        loose, tight = np.zeros((2, len(block)), bool)
        for bound in self.bounds(direction, block):
            loose[bound.rows[bound.slack > LOOSE]] = tight[bound.rows[bound.slack <= LOOSE]] = True
        return np.stack([loose & ~tight & self.family.masses(block.y), loose])

    def gram_of_tight(self, direction: NDArray, block: Block) -> Matrix:
        tight = [bound.where(bound.slack <= LOOSE) for bound in self.bounds(direction, block)]
        if is_sparse(block.X) or block.spans or len(direction) > len(self.units):
            return sparse.csr_array(gram(self.matrix(tight, block), 1.0))
        weights = np.sum([np.bincount(bound.rows, bound.lengths**-2, len(block)) for bound in tight], axis=0)
        return sparse.csr_array(gram(block.X * self.units, weights))

    def violated(self, direction: NDArray, most: int, block: Block) -> Matrix:
        every = list(self.bounds(direction, block))
        bounds = [bound.where(bound.slack < -SLACK) for bound in every]
        if any(len(bound.rows) for bound in bounds) and sum(len(bound.rows) for bound in every) <= 4 * most:
            return self.matrix(every, block)  # the solver's presolve does far better with all the rows than with half
        step = sum(len(bound.rows) for bound in bounds) // most + 1
        # The worst rows, and a spread of the others so that no column is left without one.
        chosen = (
            np.union1d(
                np.argsort(bound.slack)[: len(bound.rows) // (4 * step) + 1], np.arange(0, len(bound.rows), step)
            )
            for bound in bounds
        )
        return self.matrix(list(map(Bound.where, bounds, chosen)), block)


class Cone:
    """The directions, in multiples of `scale`, that lower no row's likelihood."""

    def __init__(self, family: Family, rows: Rows, units: NDArray) -> None:
        self.rows, self.constraints = rows, Constraints(family, units)
        self.scale = layout_of(family, len(units)).pack(coef=units, aux=1.0)
        self.working: list[Matrix] = []

    def typical_directions(self, fixed: Matrix, diagonal: NDArray) -> NDArray:
        """A few columns from the cone's span, in which each coordinate that can move does. `fixed` rows stay at zero.

        The first lies in the cone, and loosens every row that can be loosened.
        """
        direction = np.zeros(len(self.scale))
        gain = self.rows.reduce(partial(self.constraints.sum_of_tight, direction))
        # Each direction loosens some row that is still tight, so their sum loosens every row that can be loosened.
        while (found := self._loosen(gain, fixed)).any():
            before, gain = gain, self.rows.reduce(partial(self.constraints.sum_of_tight, direction + found))
            if np.array_equal(before, gain):
                break
            direction += found
        if not direction.any():
            return np.zeros((len(direction), 0))
        tight = self.rows.reduce(partial(self.constraints.gram_of_tight, direction)) + fixed.T @ fixed
        directions = np.c_[direction, random_null_vectors(tight, diagonal, SLACK)]
        return directions / np.maximum(abs(directions).max(0), 1e-300)

    def _loosen(self, gain: NDArray, fixed: Matrix) -> NDArray:
        """The direction of the cone with the largest `gain`, or zeros if none gains."""
        for _ in range(ROUNDS):
            direction = _linear_program(gain / max(abs(gain).max(), 1), stack([fixed[:0], *self.working]), fixed)
            if direction is None:
                break
            if gain @ direction <= 10 * LOOSE:
                return np.zeros(len(gain))
            violated = stack(list(self.rows.map(partial(self.constraints.violated, direction, 200 + 4 * len(gain)))))
            if not violated.shape[0]:
                return direction
            self.working.append(violated)
        raise BayesGLMError(
            "the data is so close to separation that rounding errors decide whether the likelihood has a maximum; "
            'use priors="weak"'
        )


def _linear_program(gain: NDArray, at_least_zero: Matrix, zero: Matrix) -> NDArray | None:
    from scipy.optimize import linprog

    options = {"primal_feasibility_tolerance": MAGNIFIED * SLACK / 10, "dual_feasibility_tolerance": SLACK}
    inequalities, equalities = ((MAGNIFIED * rows, np.zeros(rows.shape[0])) for rows in (-at_least_zero, zero))
    problem = (-gain, *inequalities, *equalities)
    results = (linprog(*problem, bounds=(-1, 1), method=method, options=options) for method in ("highs", "highs-ipm"))
    return next((result.x for result in results if result.success), None)
