"""What families with a softmax link share. The last class is the reference, with η = 0."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy import exp, maximum
from numpy.typing import NDArray

from bayesglm.errors import ResponseError, listing, show
from bayesglm.families.base import Family
from bayesglm.families.links import unchanged
from bayesglm.families.special import Real


def exponentiate(eta: Real, out: Real) -> tuple[Real, Real, Real]:
    """Put exp(η − top) in `out`, and return top, the reference's exp(−top), and the total of all classes."""
    top = maximum(eta[0], 0.0)
    for k in range(1, len(eta)):
        top = maximum(top, eta[k])
    reference = exp(-top)
    total = reference
    for k in range(len(eta)):
        term = exp(eta[k] - top)
        out[k] = term
        total = total + term
    return top, reference, total


class Softmax(Family):
    links: ClassVar = {"softmax": unchanged}
    bounds = (0.0, 1.0)

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = (0, 1)) -> None:
        if len(outcomes) < 2:
            form = (
                "name several columns, as in 'a + b + c ~ x',"
                if self.response == "columns"
                else "hold two labels or more"
            )
            raise ResponseError(f"must {form} for family={self.name!r}, but has only {listing(outcomes)}")
        super().__init__(link, outcomes)

    @property
    def predictors(self) -> tuple[Any, ...]:
        return self.outcomes[:-1]

    @property
    def note(self) -> str:
        return f"the reference class is {show(self.outcomes[-1])}"

    def observed(self, y: NDArray) -> NDArray:
        return y[: len(self.outcomes)]

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        share = self.expected(eta, aux)
        return share * (1 - share)

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        share = self.expected(eta, aux)
        return ((self.observed(y) - share) ** 2 / np.maximum(share, 1e-300)).sum(0)
