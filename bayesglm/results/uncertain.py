"""How a result carries its uncertainty, which is all that predictions and comparisons need to know of it."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.results.cases import Cases
from bayesglm.results.draws import Draws
from bayesglm.results.multiplicity import Adjustment
from bayesglm.results.population import Population
from bayesglm.results.summary import Estimate
from bayesglm.results.trained import Trained


class Uncertain(ABC):
    """A quantity is evaluated at *points*: a posterior's draws, or a fit's estimate and small steps from it."""

    model: Trained
    _why_no_likelihood = ""  # the first cell of a count that is not whole, which only a fit allows

    @property
    @abstractmethod
    def aux(self) -> dict[str, float | pd.Series | pd.DataFrame]: ...

    @property
    @abstractmethod
    def _centre(self) -> NDArray:
        """The parameter values (points, size) over which a prediction is averaged."""

    @abstractmethod
    def _combine(self, weights: NDArray) -> NDArray:
        """Linear combinations (points, count), from weights (coefficients, count) or one vector of them."""

    @abstractmethod
    def _average(self, population: Population) -> NDArray:
        """Each group's average target at the points (points, components, groups)."""

    @abstractmethod
    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        """The ends of the target's interval (2, components, rows), for each run of rows."""

    @abstractmethod
    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        """From values at the points, along the first axis. `scale` names the link on which they are nearly normal."""

    def _summarize_ratio(self, values: NDArray, prob: float) -> Estimate:
        return self._summarize(values, prob, "log")

    @abstractmethod
    def _test(self, values: NDArray, prob: float, scale: str, adjustment: Adjustment) -> dict[str, NDArray]:
        """The columns of a table of differences, or of ratios if `scale` is the log: an `Estimate`, and its test."""

    @abstractmethod
    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray: ...

    def _draws(self, count: int, rng: np.random.Generator) -> Draws:
        return Draws(self.model, self._draw_parameters(count, rng))

    @property
    def _without_uncertainty(self) -> str:
        """Why no interval can be given, if none can."""
        return ""

    @property
    def _why_no_interval(self) -> str:
        """Why a row's interval is NaN, if the cause lies in the uncertainty."""
        return self._without_uncertainty

    @property
    def _lacks_distribution(self) -> bool:
        """Whether the model states only the mean and the variance of an observation."""
        return False
