"""Columns that know their name and their rows' labels, so that a refusal can point at a cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show

# The rounding error of arithmetic on counts: relative as in share × n, and absolute as in n − share × n.
RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 1e-14, 1e-9


def rounded(values: NDArray) -> NDArray:
    """With each number that is whole to within rounding made exactly so."""
    nearest = np.rint(values)
    if (nearest == values).all():
        return values
    return np.where(np.isclose(values, nearest, RELATIVE_ROUNDING, ABSOLUTE_ROUNDING), nearest + 0.0, values)


@dataclass(frozen=True)
class Cells:
    name: str
    values: NDArray
    rows: Sequence[Any]

    def rounded(self) -> "Cells":
        return replace(self, values=rounded(self.values))

    @property
    def is_whole(self) -> NDArray:
        return rounded(self.values) == np.rint(self.values)

    def violation(self, holds: NDArray, demand: str) -> str:
        """Names the first cell for which `holds` is false, if there is one."""
        if holds.all():
            return ""
        i = int(np.argmin(holds))
        return f"column {show(self.name)} must {demand}, but row {show(self.rows[i])} is {show(self.values[i])}"

    def require(self, holds: NDArray, demand: str, advice: str = "") -> None:
        if violation := self.violation(holds, demand):
            raise BayesGLMError(f"{violation}; {advice}" if advice else violation)

    def require_amounts(self, purpose: str) -> "Cells":
        """The cells rounded, none of which may be negative."""
        cells = self.rounded()
        cells.require(cells.values >= 0, f"not be negative {purpose}")
        return cells

    def require_counts(self, purpose: str, advice: str = "") -> "Cells":
        """The cells rounded, all of which must be counts."""
        cells = self.require_amounts(purpose)
        cells.require(cells.is_whole, f"hold whole numbers {purpose}", advice)
        return cells
