"""The tests of terms and the effects, as the command and the report show them."""

import pandas as pd

from bayesglm.results.wording import as_text


def labelled_text(table: pd.DataFrame) -> pd.DataFrame:
    """The numbers as text, indexed by the columns before them. A mean has no test, so that cell is empty."""
    labels = list(table.columns[: table.columns.get_loc("estimate" if "estimate" in table else "df")])
    text = as_text(table.drop(columns=labels)).set_axis(pd.MultiIndex.from_frame(table[labels].astype(str)))
    return text.replace({"p_value": {"NaN": ""}, "p_positive": {"NaN": ""}}) if "estimate" in table else text
