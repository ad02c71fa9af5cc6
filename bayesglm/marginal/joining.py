"""The largest factor as quadrature sees it: joined with any that have the same levels, as in a part's formula.

A level's effects in the mean and in `zero` may explain the same rows, so that they have two modes. Laplace's method
then fails for either given the other, while one grid over both does not. Their joined Λ is block diagonal.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bayesglm.marginal.node_passes import LARGEST
from bayesglm.marginal.pattern import ByFactor, Pattern
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import GroupedBlock

MOST_JOINED = 4  # effects in a level; no grid over more is affordable


@dataclass(frozen=True, eq=False)
class Joining:
    pattern: Pattern  # in which the other factors keep their numbers
    rows: dict[int, slice]  # of the joined Λ, for each of its factors
    places: NDArray  # of each effect, in the problem's own vector

    @classmethod
    def of(cls, apart: Pattern) -> "Joining":
        rows, k, levels = {}, 0, apart.shapes[LARGEST][1]
        for f, (own, count) in apart.shapes.items():
            if f == LARGEST or (
                count == levels and k + own <= MOST_JOINED and np.equal(*apart.pairs[LARGEST, f]).all()
            ):
                rows[f] = slice(k, k := k + own)
        if len(rows) == 1:
            return cls(apart, rows, np.arange(apart.size))
        shapes = {LARGEST: (k, levels)} | {f: shape for f, shape in apart.shapes.items() if f not in rows}
        pattern, positions = Pattern(shapes, apart.meetings), np.vstack([apart.positions[f] for f in rows])
        return cls(pattern, rows, pattern.join(apart.positions | {LARGEST: positions}).astype(int))

    def problem(self, apart: GroupedProblem) -> GroupedProblem:
        """For its rows and its pattern alone."""
        if len(self.rows) == 1:
            return apart
        return replace(apart, pattern=self.pattern, rows=apart.rows.transform(partial(_joined, list(self.rows))))

    def roots(self, apart: ByFactor) -> ByFactor:
        return apart if len(self.rows) == 1 else apart | {LARGEST: block_diag(*(apart[f] for f in self.rows))}

    def slopes(self, joined: ByFactor) -> ByFactor:
        """In each factor's own Λ."""
        return joined | {f: joined[LARGEST][own, own] for f, own in self.rows.items()}


def _joined(factors: list[int], block: GroupedBlock) -> GroupedBlock:
    return replace(block, designs=[np.concatenate([block.designs[f] for f in factors], axis=1), *block.designs[1:]])
