"""Whitened points at which the density tells what draws cannot: how heavy its tails are, and how rough it is."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.density.rows import row_covariances
from bayesglm.errors import BayesGLMError
from bayesglm.linalg.matrices import dense
from bayesglm.model.layout import Layout
from bayesglm.optimize.problem import Problem
from bayesglm.sampling.whitening import Whitening

DISTANCE = 5.0  # standard deviations, past where any draw falls; a normal's log density drops by 12.5
PROBED = 20  # coefficients, and rows by each criterion
WALL = 2.5  # an sd of η from which one row's likelihood, which turns within a unit or so, is a wall
LOPSIDED = 2.0  # the least ratio of the falls on the two sides of a wall
WALLS = 100  # the most rows that are probed for being walls
PIECE = 2_000_000  # entries of a design's product with the root that are held at once
ROUNDING_POINTS, ROUNDING_STEP = 9, 1e-5  # so close that a smooth density's fourth differences vanish
LARGEST_NOISE = 0.1  # in the log density; with more, no step size reaches the usual acceptance


class TailProbes(NamedTuple):
    of_parameters: NDArray
    of_rows: NDArray


def tail_probes(problem: Problem, whitening: Whitening) -> TailProbes:
    """Points far out on both sides of `aux`, and of the coefficients and the rows' η that the data determines least.

    The rows find what no single coefficient shows, such as a reference level with one event.
    """
    of_parameters, of_rows, _ = _loosest(problem, whitening)
    return TailProbes(far_along(of_parameters), far_along(of_rows))


class Tails(NamedTuple):
    """The same probes, as lines through the centre."""

    directions: NDArray  # of unit length
    nearness: NDArray  # one over the distance at which a row's likelihood becomes a wall, or zero
    drops: NDArray  # (2, directions): the log density's fall on each side

    @classmethod
    def of(cls, problem: Problem, whitening: Whitening, values: Callable[[NDArray], NDArray], more: int = 0) -> "Tails":
        """`values` gives the log density at points, and `more` adds to the number that each criterion chooses."""
        of_parameters, of_rows, curvatures = _loosest(problem, whitening, more)
        directions = np.vstack([of_parameters, of_rows])
        sds = np.linalg.norm(directions, axis=1)
        # A row that is fitted well has a curvature that grows as exp(η), and it bites where that reaches one.
        margins = np.r_[np.full(len(of_parameters), np.inf), np.maximum(-np.log(curvatures), 1)]
        nearness, varies = np.where(sds > WALL, sds / margins, 0), directions.any(1)
        found = values(np.vstack([np.zeros(whitening.root.size), far_along(directions)]))
        return cls(directions[varies] / sds[varies, None], nearness[varies], found[0] - found[1:].reshape(2, -1))

    @property
    def walls(self) -> NDArray:
        return (self.nearness > 0) & (self.drops.max(0) > LOPSIDED * self.drops.min(0))


def _loosest(problem: Problem, whitening: Whitening, more: int = 0) -> tuple[NDArray, NDArray, NDArray]:
    """The whitened loadings of the chosen parameters and of the chosen rows' η, and those rows' curvatures."""
    layout, root = problem.layout, whitening.root
    inflation = (layout.read("coef", root.variances) * problem.squares).ravel()
    chosen = np.r_[layout.positions("coef").ravel()[np.argsort(-inflation)[: PROBED + more]], layout.positions("aux")]
    rows = problem.rows.reduce(partial(_loose_rows, layout, whitening, more), partial(_loosest_of, more))
    return root[chosen].dense(), root.mapped(rows.loadings).dense(), np.divide(*rows.criteria)


def far_along(directions: NDArray) -> NDArray:
    directions = directions[directions.any(1)]  # a held parameter has none
    directions = directions * (DISTANCE / np.linalg.norm(directions, axis=1, keepdims=True))
    return np.vstack([directions, -directions])


class _Candidates(NamedTuple):
    """Leverage finds a row that stands alone, and the variance of η finds many rows that share few events."""

    criteria: NDArray  # (2, candidates): leverage, and the variance of η
    loadings: NDArray  # (candidates, parameters), whose product with the parameters is η


def _largest(criteria: NDArray, more: int) -> NDArray:
    """The candidates with the largest distinct positive values of each criterion, since equal rows need one probe."""
    chosen = []
    for line, count in zip(np.nan_to_num(criteria), (PROBED, np.clip(np.sum(criteria[1] > WALL**2), PROBED, WALLS))):
        high = np.flatnonzero((line >= np.unique(line)[-count - more :].min(initial=np.inf)) & (line > 0))
        chosen.append(high[np.unique(line[high], return_index=True)[1]])
    return np.unique(np.concatenate(chosen))


def _loosest_of(more: int, *parts: _Candidates) -> _Candidates:
    criteria = np.hstack([part.criteria for part in parts])
    kept = _largest(criteria, more)
    return _Candidates(criteria[:, kept], np.vstack([part.loadings for part in parts])[kept])


def _loose_rows(layout: Layout, whitening: Whitening, more: int, block: Block) -> _Candidates:
    family, (coef, aux) = layout.family, layout.split(whitening.centre)

    def of_piece(piece: Block) -> _Candidates:
        variances = np.einsum("nkk->kn", row_covariances(layout, piece.X, whitening.root, piece.spans))[: family.width]
        curvature = family.expand(piece.y, piece.eta(coef), aux).curvature
        leverage = [abs(piece.weigh(curvature[k][k])) * variance for k, variance in enumerate(variances)]
        criteria = np.stack([np.ravel(leverage), variances.ravel()])
        kept = _largest(criteria, more)
        predictors, rows = np.divmod(kept, len(piece))
        loadings, lines = np.zeros((len(kept), layout.size)), dense(piece.X[rows])
        for k, columns in enumerate(piece.spans or [slice(None)] * family.width):
            positions = layout.positions("coef")[0 if piece.spans else k, columns]
            loadings[np.ix_(predictors == k, positions)] = lines[predictors == k, columns]
        return _Candidates(criteria[:, kept], loadings)

    step = PIECE // (whitening.root.panel.shape[1] + family.width**2) + 1
    return reduce(
        partial(_loosest_of, more), (of_piece(block.take(slice(i, i + step))) for i in range(0, len(block), step))
    )


def rounding_probes(size: int) -> NDArray:
    """The centre, and then evenly spaced points very near it."""
    return ROUNDING_STEP * np.outer(np.arange(ROUNDING_POINTS), np.ones(size))


def require_precision(values: NDArray, whitening: Whitening) -> float:
    """The rounding error of the log density, from its `values` at the rounding probes. Too much is refused."""
    with np.errstate(all="ignore"):
        # A fourth difference has 70 times the variance of its terms, and a rounded number 1/12 of its spacing squared.
        in_rows = np.median(abs(np.diff(values, 4))) / np.sqrt(70)
        variances = whitening.root.variances
        in_parameters = np.max(
            abs(np.spacing(whitening.centre)) / np.sqrt(12 * variances), where=variances != 0, initial=0
        )
        noise = np.max([in_rows, in_parameters, abs(np.spacing(values[0]))])
    if not noise <= LARGEST_NOISE:
        raise beyond_precision()
    return float(noise)


def beyond_precision() -> BayesGLMError:
    return BayesGLMError(
        "rounding error hides the posterior's shape, because the counts are huge or the residuals are tiny beside the "
        "response; use fit(), subtract a constant from a normal response, or give huge counts family='gamma'"
    )
