"""The auxiliary parameters by name, whether each is a constant or has a formula."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.density.objective import Objective
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.families.parts import without_parts
from bayesglm.model.layout import Layout
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.start import NormalEquations

SETTLED, SETTLING_STEPS = 3.0, 12  # the Newton decrement that is near enough for a start, and the most steps to it


@dataclass(frozen=True, eq=False)
class Member:
    aux: Auxiliary
    positions: slice  # among the internal parameters
    predictor: int  # its η; 0 for a constant
    ones: NDArray  # the values there that make it 1 in every row, unconstrained, or as nearly as they can
    start: float
    origin: NDArray  # the values that make it 0, against any offset

    def at(self, value: float) -> NDArray:
        return self.origin + value * self.ones

    def extremes(self, rows: Rows, parameters: NDArray) -> tuple[float, float]:
        """Its least and its greatest unconstrained value in any row, without an offset."""
        if not self.predictor:
            return (parameters[self.positions].item(),) * 2
        of_block = partial(_extremes, self.predictor, parameters[self.positions])
        return rows.reduce(of_block, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))


def _extremes(predictor: int, coef: NDArray, block: Block) -> tuple[float, float]:
    eta = block.parts[predictor] @ coef
    return eta.min(initial=np.inf), eta.max(initial=-np.inf)


def starting_point(
    layout: Layout, equations: NormalEquations, coef: NDArray, aux: NDArray
) -> tuple[NDArray, tuple[Member, ...]]:
    """The parameters at which each of `aux`, in the order of the family without parts, is the same in all rows.

    The members follow, in that order. They leave out a vector such as the cutpoints.
    """
    family, start, members = layout.family, layout.pack(coef=coef), []
    constants = {member.name: own for member, own in family.aux.each()}
    for member, own in without_parts(family).aux.each():
        if member.name in constants:
            place, first = constants[member.name], layout.aux.start
            positions, predictor, ones = slice(first + place.start, first + place.stop), 0, np.ones(member.size)
        else:
            predictor = 1 + family.parts.index(member.name)
            ones = equations.ones[positions := equations.data.spans[predictor]]
        if member.size == 1:
            members.append(Member(member, positions, predictor, ones, aux[own].item(), start[positions].copy()))
        start[positions] += aux[own] * ones
    return start, tuple(members)


def holding_shapes(objective: Objective, members: Sequence[Member]) -> Objective:
    """With the members held along which the likelihood levels off."""
    return reduce(Objective.holding, (member.positions for member in members if member.aux.levels_off), objective)


def settled(objective: Objective, members: Sequence[Member], start: NDArray) -> NDArray:
    """With the rest roughly fitted to the shape at `start`, which would otherwise leap to make up for a poor scale."""
    if len({member.aux.levels_off for member in members}) < 2:
        return start
    given_shape = holding_shapes(objective, members)
    return maximize(given_shape, start, tolerance=SETTLED, iterations=SETTLING_STEPS).point.parameters
