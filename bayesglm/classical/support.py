"""What each row's likelihood is the probability or the density of, where responses are censored or truncated."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.special import Real
from bayesglm.formula.plan import TRUNCATION, Plan
from bayesglm.model.observations import Observations


class Support(NamedTuple):
    """Sums over the rows. Two likelihoods of the same rows compare only if these agree."""

    masses: float  # the rows whose likelihood is a probability
    low: float = 0.0  # those censored from below
    high: float = 0.0
    truncated: float = 0.0  # those with a finite limit
    censored_at: float = 0.0  # the sum of the censored rows' limits
    truncated_at: float = 0.0

    @classmethod
    def of(cls, data: Observations) -> "Support":
        return cls(*data.rows.reduce(partial(_sums, data.spec.plan, data.family)).tolist())

    def describe(self) -> str:
        counts = {"censored from below": self.low, "censored from above": self.high, "truncated": self.truncated}
        return "; ".join(f"{count:,.0f} {kind}" for kind, count in counts.items() if count)


def censored_rows(plan: Plan, family: Family, block: Block) -> tuple[NDArray, NDArray]:
    """The rows known only to lie at or below their record, and those known only to lie at or above it."""
    side = np.broadcast_to(family.kinds(block.y) if plan.bounds else 0, len(block))
    return side < 0, side > 0


def _sums(plan: Plan, family: Family, block: Block) -> NDArray:
    (low, high), y = censored_rows(plan, family, block), family.recorded(block.y, block.sizes)
    limits: dict[str, Real] = {**plan.numbers, **family.limits_in(block.y)}
    ends = np.stack([np.broadcast_to(limits.get(role, np.inf), len(block)) for role in TRUNCATION])
    finite, masses = np.isfinite(ends), np.broadcast_to(family.masses(block.y), len(block))
    return np.sum([masses, low, high, finite.any(0), y * (low | high), [1, 2] @ np.where(finite, ends, 0)], axis=1)
