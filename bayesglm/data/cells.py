"""Columns that know their name and their rows' labels, so that a refusal can point at a cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show


@dataclass(frozen=True)
class Cells:
    name: str
    values: NDArray
    rows: Sequence[Any]

    def require(self, holds: NDArray, demand: str, advice: str = "") -> None:
        """Refuse the first cell for which `holds` is false."""
        if not holds.all():
            i = int(np.argmin(holds))
            found = f"row {show(self.rows[i])} is {show(self.values[i])}"
            raise BayesGLMError(f"column {show(self.name)} must {demand}, but {found}" + (advice and f"; {advice}"))

    def require_counts(self, purpose: str, advice: str = "") -> None:
        self.require(self.values >= 0, f"not be negative {purpose}")
        self.require(self.values == np.floor(self.values), f"hold whole numbers {purpose}", advice)
