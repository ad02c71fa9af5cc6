"""What the command, the report and the figures show beside a summary, or leave out of it."""

import pandas as pd

from bayesglm.model.model import Model, coefficient_names
from bayesglm.results.population import variables_reaching
from bayesglm.results.targets import target_of
from bayesglm.results.trained import Trained
from bayesglm.results.wording import as_text

MANY_LEVELS = 24  # a term with so many columns would crowd out the others


def large_factors(model: Model) -> dict[str, list[str]]:
    """The coefficients of each term that has very many."""
    return {
        term: coefficient_names([model.columns[j] for j in columns], model.family.predictors)
        for term, columns in model.spec.predictors.columns_of_term.items()
        if len(columns) >= MANY_LEVELS
    }


def labelled_text(table: pd.DataFrame) -> pd.DataFrame:
    """The numbers as text, indexed by the columns before them. A mean has no test, so that cell is empty."""
    labels = list(table.columns[: table.columns.get_loc("estimate" if "estimate" in table else "df")])
    text = as_text(table.drop(columns=labels)).set_axis(pd.MultiIndex.from_frame(table[labels].astype(str)))
    return text.replace({"p_value": {"NaN": ""}, "p_positive": {"NaN": ""}}) if "estimate" in table else text


def part_showing(model: Trained, column: str) -> str | None:
    """The parameter on which to show a column's effect; None for the mean, if that depends on it."""
    if not (parts := model.family.parts):
        return None
    return next((part for part in (None, *parts) if column in variables_reaching(target_of(model, part))), None)
