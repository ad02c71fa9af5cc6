"""The text that models and results print."""

import html
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import listing, printable
from bayesglm.families import Family
from bayesglm.families.parts import Distributional
from bayesglm.formula.spec import Selection, Spec
from bayesglm.marginal.estimate import Integration
from bayesglm.model.assembly import describe_missing
from bayesglm.results.trained import Trained

NO_SPREAD = 1e-90  # an sd under this stands for zero
MOST_PRIORS = 8  # that a result lists one by one; the model prints them all


def number(value: float, digits: int = 5) -> str:
    return f"{value:.{digits}g}" if not 10**digits <= abs(value) < 1e9 else f"{value:.0f}"


def percent(prob: float) -> str:
    return f"{100 * prob:.6g}%"


def describe_model(
    spec: Spec, family: Family, n: int, nobs: float, selection: Selection, separated: int = 0
) -> list[str]:
    formulas = [own.text for own in spec.plan.formulas] or [f"{spec.plan.response_name} ~ X"]
    given = {key: role.name for key, role in spec.plan.roles.items()} | {
        k: number(x) for k, x in spec.plan.numbers.items()
    }
    roles = "".join(f"; {keyword.replace('_', ' ')}: {value}" for keyword, value in given.items())
    rows = f"{n:,} rows" if nobs == n else f"{n:,} rows, standing for {nobs:,.0f} observations"
    lines = [*formulas, f"{family}; {family.note}" if family.note else str(family), rows + roles]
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
    if model.spec.plan.bounds and (model.data or "support" in model.known):
        lines.append(f"of the rows used, {model.support.describe() or 'none reaches a limit'}")
    references = {
        factor.expression.name: factor.levels[factor.contrast]
        for _, coding in getattr(model.spec.predictors, "codings", [])
        for factor, reduced in coding
        if factor.levels and reduced and isinstance(factor.contrast, int)
    }
    if references:
        lines.append("reference levels: " + ", ".join(f"{name} = {level!r}" for name, level in references.items()))
    if aliased := [
        model.columns[j]
        for j in model.aliased
        if not model.spec.is_basis[j] and model.columns[j] not in model.dropped.unbounded
    ]:
        lines.append(f"not estimated, being collinear with earlier columns: {listing(aliased)}")
    return [*lines, *describe_used_priors(model)]


def describe_used_priors(model: Trained) -> list[str]:
    if isinstance(model.priors, str):
        return [f"priors: {model.priors}"]
    return describe_priors(model.prior_lines, MOST_PRIORS)


def describe_ridges(model: Trained, parameters: NDArray) -> list[str]:
    names = [(scale.name, label) for scale in model.spec.scales for label in scale.labels]
    sds = np.exp(model.layout.read("scales", parameters))
    return [
        f"{name}[{label}] {number(sd * (sd > NO_SPREAD))}, on standardized columns"
        for (name, label), sd in zip(names, sds)
        if name == "sd_ridge"
    ]


def criterion_name(integration: Integration) -> str:
    if not integration.nodes:
        return "REML" if integration.reml else "ML"
    return (
        f"{'REML' if integration.reml else 'ML'}, Laplace"
        if integration.nodes == 1
        else f"ML, quadrature with {integration.nodes} nodes"
    )


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def cell(column: str, value: float) -> str:
        if np.isnan(value):
            return "NaN"
        if column == "p_value":
            return "<2e-16" if value < 2e-16 else f"{value:.3g}"
        fixed = {"statistic": 2, "F": 2, "chi2": 2, "edf": 2, "r_hat": 3, "ess_bulk": 0, "ess_tail": 0}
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


def table_lines(table: pd.DataFrame) -> list[str]:
    return as_text(table).rename(columns={"p_value": "p"}).to_string().splitlines()


def in_blocks(table: pd.DataFrame, model: Trained) -> pd.DataFrame:
    """Mark the rows of each parameter that has a formula, whether they are labelled "name" or "coef[name]"."""
    if not isinstance(family := model.family, Distributional):
        return table
    titles = [f"{model.spec.plan.response_name}, {family.link.name} link"]
    titles += [f"{part}, {'log' if logged else 'logit'} link" for part, logged in zip(family.parts, family.logged)]
    title_of = {name: title for title, span in zip(titles, model.spec.spans) for name in model.columns[span]}
    title_of |= {f"coef[{name}]": title for name, title in title_of.items()}
    table = table.copy()
    table.attrs["blocks"] = [title_of.get(label, "other parameters") for label in table.index]
    return table


def _blocks(table: pd.DataFrame) -> Iterator[tuple[str, slice]]:
    """Each block's title and rows. A table that `in_blocks` has not marked is one, with no title."""
    start = 0
    for title, rows in itertools.groupby(table.attrs.get("blocks", [""] * len(table))):
        yield title, slice(start, start := start + len(list(rows)))


def as_plain_text(above: list[str], table: pd.DataFrame, below: list[str]) -> str:
    lines = table.to_string().split("\n")
    start = len(lines) - len(table)  # the names of an index take a line of their own
    header, rows = lines[:start], lines[start:]
    body = [line for title, own in _blocks(table) for line in (title and f"\n{title}:", *header, *rows[own])]
    return printable("\n".join([*above, *(body or ["", "(no coefficients)"]), "", *below]))


def as_html(above: list[str], table: pd.DataFrame, below: list[str]) -> str:
    def text(*lines: str) -> str:
        return '<pre style="white-space: pre-wrap">' + html.escape("\n".join(lines)) + "</pre>"

    tables = "".join((text(f"{title}:") if title else "") + table[own].to_html() for title, own in _blocks(table))
    # Jupyter would typeset the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{text(*above)}{tables}{text(*below)}</div>'
