"""A model without its rows: what every result holds, and what a file stores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.formula.spec import Selection, Spec
from bayesglm.linalg.rank import NullSpace
from bayesglm.model.layout import Layout


def coefficient_names(columns: list[str], outcomes: tuple[Any, ...]) -> list[str]:
    return [f"{outcome}:{column}" for outcome in outcomes for column in columns] if outcomes else columns


@dataclass(frozen=True, eq=False)
class Model:
    spec: Spec
    family: Family
    priors: Any  # as the user gave them
    prior_lines: dict[str, str]  # each prior with its resolved numbers
    is_flat: bool
    n: int  # the rows used
    nobs: float  # the same, each counted as often as its frequency weight says
    selection: Selection
    aliased: NDArray  # the positions of the collinear columns
    null: NullSpace | None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.family, len(self.columns))

    @property
    def columns(self) -> list[str]:
        return self.spec.predictors.names

    @cached_property
    def names(self) -> list[str]:
        """A name for each coefficient, in the order of the parameters."""
        return coefficient_names(self.columns, self.family.predictors)

    @cached_property
    def estimated(self) -> NDArray:
        """Which coefficients are not aliased."""
        estimated = np.ones((self.family.width, len(self.columns)), bool)
        estimated[:, self.aliased] = False
        return estimated.ravel()

    def labelled(self, values: NDArray, name: str) -> Any:
        """A number for each coefficient, as a Series or a frame with a column for each outcome."""
        values, index = np.where(self.estimated, values[self.layout.coef], np.nan), pd.Index(self.columns)
        if not self.family.predictors:
            return pd.Series(values, index, name=name, copy=False)
        return pd.DataFrame(values.reshape(self.family.width, -1).T, index, list(self.family.predictors))

    def require_ratios(self) -> None:
        if not self.family.link.ratio:
            raise BayesGLMError(
                f"under the {self.family.link.name} link exp(coefficient) is not a ratio; "
                "for ratios use effects(scale='ratio')"
            )
