"""What `Fit` and `Posterior` share. They differ only in how they carry uncertainty."""

from abc import abstractmethod
from typing import Any

import pandas as pd

from bayesglm.classical.residuals import residuals
from bayesglm.results.comparing import Comparing
from bayesglm.results.groups import GroupEffects
from bayesglm.results.labelling import as_prediction
from bayesglm.results.predicting import Predicting
from bayesglm.results.wording import as_html, as_plain_text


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

    def residuals(self, kind: str | None = None) -> pd.Series | pd.DataFrame:
        """The residuals of the rows used, as R defines them. Each level's effects are at their estimate, as in lme4.

        A posterior's are those at the posterior mean of the parameters.

        Parameters
        ----------
        kind : {"deviance", "pearson", "quantile", "response", "working"}
            By default ``"deviance"`` for a plain GLM, and otherwise ``"quantile"``. Those are standard normal if the
            model is right; within a count or a censored range they are drawn at random, with a fixed seed.
            With several outcomes, deviance residuals have no sign, and the others have a column for each outcome.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.residuals("response")[:2].round(1).tolist()
        [-95.5, -99.2]
        """
        model, index = self.model, self.model.table("residuals()").index
        values = residuals(model.observations(""), self._centre.mean(0), kind)
        return as_prediction(model, values, () if kind in (None, "deviance") else model.family.means, index)
