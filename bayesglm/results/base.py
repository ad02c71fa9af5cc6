"""What `Fit` and `Posterior` share. They differ only in how they carry uncertainty."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesglm.results.comparing import Comparing
from bayesglm.results.groups import GroupEffects
from bayesglm.results.predicting import Predicting
from bayesglm.results.summary import require_probability as require_probability
from bayesglm.results.wording import as_html, as_plain_text

if TYPE_CHECKING:
    pass


class Result(Predicting, Comparing):
    """The methods of both `Fit` and `Posterior`."""

    @abstractmethod
    def _group(self, position: int) -> GroupEffects: ...

    @abstractmethod
    def _sections(self, *, prob: float = 0.95, **options: Any) -> tuple[list[str], pd.DataFrame, list[str]]:
        """What is printed: lines, a table of text, and more lines. The options are those of `summary`."""

    @property
    def notes(self) -> list[str]:
        """What the printed result says under ``note:``, such as that the data is over-dispersed."""
        return []

    @property
    def _alerts(self) -> list[str]:
        """The last lines of `_sections`."""
        return [f"note: {note}" for note in self.notes]

    def __repr__(self) -> str:
        return as_plain_text(*self._sections())

    def _repr_html_(self) -> str:
        return as_html(*self._sections())

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.model.n

    @property
    def rows_used(self) -> pd.Series:
        """For each row of the data, whether the model used it."""
        return self.model.observations("rows_used").rows_used()

    @property
    def groups(self) -> dict[str, GroupEffects]:
        """For each grouping factor, its ``sd`` and ``corr``, its levels' ``coef`` and ``se``, and a ``summary()``."""
        return {grouping.name: self._group(position) for position, grouping in enumerate(self.model.spec.groups)}
