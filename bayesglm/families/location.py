"""Families in which η shifts the response, or its logarithm, and the first `aux` sets the spread."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.families.differentiated import Differentiated
from bayesglm.families.links import unchanged
from bayesglm.families.special import Real


class Location(Differentiated):
    """The last statistic is on the scale of η."""

    links: ClassVar = {"identity": unchanged}
    resolution = 4e-15

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return response[0].values[None], None

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        return y[-1:], 1.0

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        return -np.log(residual_cov[0]) / self.aux.power


class LogLocation(Location):
    """The statistics are y and log y, and `density` is that of log y."""

    links: ClassVar = {"log": unchanged}
    bounds = (0.0, np.inf)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        (y,) = response
        advice = "leave out such rows, or for zeros use family='hurdle_lognormal' or 'tweedie'"
        y.require(y.values > 0, f"be positive for family={self.name!r}", advice)
        return np.stack([y.values, np.log(y.values)]), None

    def log_base(self, y: NDArray, size: Real) -> Real:
        return -y[1]

    @staticmethod
    def _drawn(logarithm: NDArray) -> NDArray:
        # Only prior draws pass the range of doubles, and they too must be positive and finite.
        return np.exp(np.clip(logarithm, -700, 700))
