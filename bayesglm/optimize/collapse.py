"""Likelihoods that grow without bound, as a scale shrinks to zero on rows that the mean can fit exactly."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block, Rows
from bayesglm.errors import BayesGLMError, listing
from bayesglm.linalg.cholesky import Cholesky, Penalty
from bayesglm.linalg.matrices import Matrix, gram, runs
from bayesglm.linalg.rank import random_null_vectors
from bayesglm.linalg.root import Root
from bayesglm.optimize.members import Member
from bayesglm.optimize.newton import Ascent
from bayesglm.optimize.problem import NEWTON_LIMIT, Problem
from bayesglm.optimize.separation import SLACK, column_sizes, moving

RUNAWAY = np.log(1e8)  # the growth in a row's precision that explains a failed climb
UNRESOLVED = np.log(1e12)  # a precision without units past which the residuals are rounding errors
HOPELESS, PATIENCE = np.log(1e24), 20  # the growth that ends a climb, once it has taken so many steps
ALONE = 1 - 1e-8  # the leverage of a row that has a coefficient to itself

Chosen = Callable[[Block], NDArray]  # some of a block's rows


def refuse_lone_rows(problem: Problem) -> None:
    """The mean can pass through any one row, so its own scale is unbounded even where a local maximum exists."""
    for member in scales(problem):
        if not member.predictor or len(member.ones) - len(_diagonal(problem, member)) > NEWTON_LIMIT:
            continue
        # A row that is alone among all is alone in a sample, and a pilot has some row for each coefficient.
        if problem.pilot and _lone_rows(problem, member, problem.pilot.rows) is None:
            continue
        if lone := _lone_rows(problem, member, problem.rows):
            raise _unbounded(problem, member, lone)


def watch(problem: Problem, start: NDArray) -> Callable[[NDArray], bool]:
    """Tells a long climb from `start` when it has collapsed beyond doubt."""
    steps = itertools.count()

    def has_collapsed(parameters: NDArray) -> bool:
        if next(steps) < PATIENCE:
            return False
        return any(_sharpest(problem, own, parameters - start) > HOPELESS for own in scales(problem))

    return has_collapsed


def _sharpest(problem: Problem, member: Member, parameters: NDArray) -> float:
    """The greatest log precision of any row."""
    return max(member.aux.power * end for end in member.extremes(problem.rows, parameters))


def refuse_collapse(problem: Problem, ascent: Ascent) -> None:
    for member, bound in collapsed(problem, ascent).items():
        raise _unbounded(problem, member, partial(_beyond, member, ascent.parameters[member.positions], bound))


def collapsed(problem: Problem, ascent: Ascent) -> dict[Member, float]:
    """The scales that ran away in some rows, each with a log precision that those rows have passed."""
    found = {}
    for member in scales(problem):
        bound = np.inf if problem.family.link.has_units else UNRESOLVED
        bound = bound if ascent.converged else min(bound, member.aux.power * member.start + RUNAWAY)
        if _sharpest(problem, member, ascent.parameters) > bound:
            found[member] = bound
    return found


def scales(problem: Problem) -> list[Member]:
    """The free members that set the spread of a density."""
    members = () if problem.family.discrete else problem.members
    return [own for own in members if not (own.aux.levels_off or problem.held[own.positions].any())]


def _beyond(member: Member, coef: NDArray, bound: float, block: Block) -> NDArray:
    return member.aux.power * (block.parts[member.predictor] @ coef) > bound


def _diagonal(problem: Problem, member: Member) -> NDArray:
    return np.flatnonzero(np.isin(np.arange(problem.rank)[member.positions], problem.diagonal))


def _weights(problem: Problem, member: Member, block: Block) -> NDArray:
    return np.ones(len(block)) * problem.family.informs(block.y)[member.predictor]


def _gram(problem: Problem, member: Member, rows: Rows, without: Chosen | None = None) -> Matrix:
    def of_block(block: Block) -> Matrix:
        weights = _weights(problem, member, block)
        return gram(block.parts[member.predictor], weights if without is None else weights * ~without(block))

    return rows.reduce(of_block)


def _lone_rows(problem: Problem, member: Member, rows: Rows) -> Chosen | None:
    """The rows of leverage 1 in a part's design, where each prior counts as one more row. None if there are none."""
    priors = problem.prior_terms().linear[:, member.positions]
    penalty = Penalty(priors, np.ones(priors.shape[0]))
    factor = Cholesky(_gram(problem, member, rows), _diagonal(problem, member), penalty=penalty)
    lone = partial(_is_alone, partial(_weights, problem, member), member.predictor, factor.root)
    return lone if rows.reduce(lambda block: lone(block).sum()) else None


def _is_alone(weights: Chosen, predictor: int, root: Root, block: Block) -> NDArray:
    leverage = np.concatenate([np.zeros(0), *(root.mapped(X).variances for _, X in runs(block.parts[predictor]))])
    return leverage * weights(block) > ALONE


def _unbounded(problem: Problem, member: Member, chosen: Chosen) -> BayesGLMError:
    name = member.aux.name
    opening = f"the likelihood has no maximum: it grows without bound as {name} tends to "
    opening += "zero" if member.aux.power < 0 else "infinity"
    count = problem.rows.n
    if member.predictor:
        count = int(problem.rows.reduce(lambda block: chosen(block) @ _weights(problem, member, block)))
    if 2 * count > problem.rows.n:
        return BayesGLMError(
            f"{opening}, since the coefficients fit so many rows exactly, as happens with tied responses or too few "
            f"rows; use fewer terms, or hold {' or '.join(own.aux.name for own in problem.members)} with a Fixed prior"
        )
    # The coefficients at fault are those that the other rows leave free.
    scale = problem.layout.pack(coef=1 / column_sizes(problem))
    units, directions = scale[member.positions], np.zeros((len(scale), 3))
    others = sparse.csr_array(_gram(problem, member, problem.rows, chosen) * units * units[:, None])
    null = random_null_vectors(others, _diagonal(problem, member), SLACK)
    directions[member.positions] = null / abs(null).max() if null.any() else 1.0
    return BayesGLMError(
        f"{opening} in {count:,} row{'' if count == 1 else 's'} that the mean can fit exactly, through "
        f"{listing(moving(problem, directions, scale))}; a level with one row, or with equal responses, has no spread "
        f"of its own, so merge such levels, or leave the term out of the formula for {name}"
    )
