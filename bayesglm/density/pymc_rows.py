"""The rows whose response a PyMC model describes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Membership
from bayesglm.families import Family
from bayesglm.families.special import Real
from bayesglm.linalg.matrices import Matrix


class ModelRows(NamedTuple):
    X: Matrix
    offset: NDArray | None
    size: Real
    groups: tuple[Membership, ...]  # the codes of levels that training did not have follow those that it had
    family: Family  # with these rows' limits
    observed: NDArray | None  # as the family records it
    index: pd.Index  # of the rows given
    positions: NDArray  # among those

    @classmethod
    def of(cls, family: Family, block: Block, index: pd.Index, positions: NDArray) -> "ModelRows":
        """Rows with a response. Frequency weights repeat them, since a potential would defeat predictive sampling."""
        if block.count is not None:
            repeated = np.arange(len(block)).repeat(np.rint(block.count).astype(int))
            block, positions = block.take(repeated), positions[repeated]
        limited, observed = family.given(family.limits_in(block.y)), family.recorded(block.y, block.sizes)
        return cls(block.X, block.offset, block.sizes, block.groups, limited, observed, index, positions)

    @property
    def labels(self) -> pd.Index:
        """Their own, if those tell them apart."""
        own = self.index[self.positions]
        return own if own.is_unique and own.nlevels == 1 else pd.RangeIndex(len(own))
