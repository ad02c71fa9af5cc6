"""The text that models and results print."""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesglm.errors import listing, printable
from bayesglm.families import Family
from bayesglm.formula.spec import Selection, Spec
from bayesglm.marginal.estimate import Integration
from bayesglm.model.assembly import describe_missing
from bayesglm.results.trained import Trained

MOST_PRIORS = 8  # that a result lists one by one; the model prints them all


def number(value: float, digits: int = 5) -> str:
    return f"{value:.{digits}g}" if not 10**digits <= abs(value) < 1e9 else f"{value:.0f}"


def percent(prob: float) -> str:
    return f"{100 * prob:.6g}%"


def describe_model(
    spec: Spec, family: Family, n: int, nobs: float, selection: Selection, separated: int = 0
) -> list[str]:
    formula = spec.plan.formula.text if spec.plan.formula else f"{spec.plan.response_name} ~ X"
    roles = "".join(f"; {keyword.replace('_', ' ')}: {role.name}" for keyword, role in spec.plan.roles.items())
    rows = f"{n:,} rows" if nobs == n else f"{n:,} rows, standing for {nobs:,.0f} observations"
    lines = [formula, f"{family}; {family.note}" if family.note else str(family), rows + roles]
    if selection.missing:
        lines.append(describe_missing(selection))
    if empty := selection.total - selection.incomplete - separated - n:
        lines.append(f"{empty:,} rows were left out for a weight or a total of zero")
    return lines


def describe_priors(lines: dict[str, str], most: int) -> list[str]:
    if len(lines) > most:
        kinds = dict.fromkeys(prior.split("(")[0] for prior in lines.values())
        return [f"priors: {', '.join(kinds)}; print the model for their numbers"]
    width = max(map(len, lines))
    return ["priors:", *(f"  {name:<{width}}  {prior}" for name, prior in lines.items())]


def heading(model: Trained) -> list[str]:
    lines = describe_model(model.spec, model.family, model.n, model.nobs, model.selection, model.dropped.rows)
    references = {
        factor.expression.name: factor.levels[factor.contrast]
        for _, coding in getattr(model.spec.predictors, "codings", [])
        for factor, reduced in coding
        if factor.levels and reduced and isinstance(factor.contrast, int)
    }
    if references:
        lines.append("reference levels: " + ", ".join(f"{name} = {level!r}" for name, level in references.items()))
    if aliased := [model.columns[j] for j in model.aliased if model.columns[j] not in model.dropped.unbounded]:
        lines.append(f"not estimated, being collinear with earlier columns: {listing(aliased)}")
    return [*lines, *describe_used_priors(model)]


def describe_used_priors(model: Trained) -> list[str]:
    if isinstance(model.priors, str):
        return [f"priors: {model.priors}"]
    return describe_priors(model.prior_lines, MOST_PRIORS)


def criterion_name(integration: Integration) -> str:
    if not integration.nodes:
        return "REML" if integration.reml else "ML"
    return "ML, Laplace" if integration.nodes == 1 else f"ML, quadrature with {integration.nodes} nodes"


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def cell(column: str, value: float) -> str:
        if np.isnan(value):
            return "NaN"
        if column == "p_value":
            return "<2e-16" if value < 2e-16 else f"{value:.3g}"
        fixed = {"statistic": 2, "r_hat": 3, "ess_bulk": 0, "ess_tail": 0}
        return f"{value:.{fixed[column]}f}" if column in fixed else number(value, 5)

    return pd.DataFrame({column: [cell(column, value) for value in table[column]] for column in table}, table.index)


def tails(prob: float) -> list[str]:
    """The headings of an interval's two ends."""
    return [percent((1 + sign * prob) / 2) for sign in (-1, 1)]


def captions(options: Mapping[str, Any]) -> list[str]:
    """How the options of a summary make it differ from the usual one."""
    holds = {
        "coefficients are exponentiated": options.get("exponentiate"),
        "intervals are from the profile likelihood": options.get("interval") == "profile",
    }
    return [caption for caption, chosen in holds.items() if chosen]


def as_plain_text(above: list[str], table: pd.DataFrame, below: list[str]) -> str:
    return printable("\n".join([*above, "", table.to_string() if len(table) else "(no coefficients)", "", *below]))


def as_html(above: list[str], table: pd.DataFrame, below: list[str]) -> str:
    head, foot = (html.escape("\n".join(lines)) for lines in (above, below))
    block = '<pre style="white-space: pre-wrap">{}</pre>'
    # Jupyter would typeset the text between two dollar signs.
    body = block.format(head) + (table.to_html() if len(table) else "") + block.format(foot)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
