"""A result as a table, as CSV or as JSON."""

import json
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from bayesglm.api.results import Fit, Posterior
from bayesglm.cli.terminal import in_command_terms
from bayesglm.errors import BayesGLMError
from bayesglm.results.further import labelled_text
from bayesglm.results.groups import GroupEffects
from bayesglm.results.wording import as_plain_text

# What a spreadsheet would run: a cell that starts like a formula, unless all of it is a number.
FORMULA = re.compile(r"(?![-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\Z)(\s*[-+=@－＋＝＠]|[\t\r\n])")
FIGURES = ("loglik", "deviance", "null_deviance", "dispersion", "aic", "bic")
HEADINGS = {"anova": "tests of terms", "effects": "effects"}


def as_table(result: Fit | Posterior, **options: Any) -> str:
    """The result as Python prints it, with the options of its summary."""
    above, table, below = result._sections(**options)
    return as_plain_text(above, table, list(map(in_command_terms, below)))


def as_section(name: str, table: pd.DataFrame) -> str:
    """The tests of terms, or the effects."""
    return as_plain_text([HEADINGS[name]], labelled_text(table), []).rstrip()


def as_csv(table: pd.DataFrame) -> str:
    """CSV with every digit, in which text that a spreadsheet would take for a formula follows an apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    safe = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.astype(object).map(inert))
    return safe.to_csv(index=False, header=[inert(str(name)) for name in table.columns], lineterminator="\n")


def with_groups(result: Fit | Posterior, summary: pd.DataFrame, prob: float) -> pd.DataFrame:
    """The summary, in which each factor's sds and correlations have rows that give its number of levels."""
    if not result.groups:
        return summary
    spreads = pd.concat(group.summary(prob).assign(levels=len(group.coef)) for group in result.groups.values())
    table = pd.concat([summary, spreads]) if isinstance(result, Fit) else summary.join(spreads["levels"])
    return table.astype({"levels": "Int64"})


def with_parameters(result: Fit | Posterior, table: pd.DataFrame) -> pd.DataFrame:
    """The table with a row for each smooth and, unless the model is a plain GLM, for a fit's constant parameters."""
    model, pieces = result.model, [table]
    if model.spec.smooths:
        pieces.append(result.smooths)
    if isinstance(result, Fit) and (model.spec.smooths or not model.family.plain):
        errors = result.aux_se
        for name, value in result.aux.items():
            labels = [f"{name}[{label}]" for label in value.index] if isinstance(value, pd.Series) else [name]
            labels = [f"aux[{label}]" if label in table.index else label for label in labels]
            pieces.append(pd.DataFrame({"estimate": np.ravel(value), "se": np.ravel(errors[name])}, labels))
    return pd.concat(pieces)


def as_json(
    result: Fit | Posterior, summary: pd.DataFrame, prob: float, exponentiated: bool, further: dict[str, pd.DataFrame]
) -> str:
    model = result.model

    def by_name(values: Any) -> dict[str, float]:
        return values.to_dict() if values.ndim == 1 else dict(zip(model.names, np.ravel(values, "F")))

    record: dict[str, Any] = {
        "formula": model.spec.plan.text,
        "family": model.family.name,
        "link": model.family.link.name,
        "note": model.family.note or None,
        "n": result.n,
        "coef": by_name(result.coef),
    }
    if isinstance(result, Fit):
        record |= {"se": by_name(result.se), "aux": result.aux, "aux_se": result.aux_se}
        record |= {name: _figure(result, name) for name in FIGURES}
    else:
        record["diagnostics"] = vars(result.diagnostics)
    if result.groups:
        record["groups"] = {name: _group(group, prob) for name, group in result.groups.items()}
    if model.spec.smooths:
        record["smooths"] = result.smooths
    record |= {name: table.to_dict("records") for name, table in further.items()}
    record |= {"prob": prob, "exponentiated": exponentiated, "summary": summary}
    return json.dumps(_plain(record), indent=2, allow_nan=False)


def _group(group: GroupEffects, prob: float) -> dict[str, Any]:
    return {"levels": len(group.coef), "sd": group.sd, "corr": group.corr, "summary": group.summary(prob)}


def _figure(fit: Fit, name: str) -> float | None:
    try:
        return getattr(fit, name)
    except BayesGLMError:  # a quasi-likelihood fit has no likelihood, and one with group effects no deviance
        return None


def _plain(value: Any) -> Any:
    """The value in JSON's own types, which have no NaN or infinity."""
    if isinstance(value, pd.DataFrame | pd.Series):
        value = value.T.to_dict()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
