"""The report's tables."""

import itertools
import re
from collections.abc import Iterator
from html import escape

import pandas as pd

from bayesglm.errors import BayesGLMError, listing
from bayesglm.results.base import Result
from bayesglm.results.fit import BaseFit
from bayesglm.results.further import MANY_LEVELS, labelled_text, large_factors, part_showing
from bayesglm.results.population import variables_of
from bayesglm.results.trained import Trained

MOST_TESTED, MOST_STANDARDIZED = 40, 12  # terms, each of which costs a fit; and columns


def absent(reason: str) -> str:
    return f'<p class="absent">{escape(reason)}</p>\n'


def as_table(table: pd.DataFrame, name: str, style: str, titles: list[str] | None = None) -> str:
    """Rows that have the same title form a block under it."""
    names = [level or "parameter" for level in table.index.names]
    head = "".join(f'<th scope="col">{escape(str(column))}</th>' for column in (" / ".join(names), *table.columns))
    body = []
    for title, rows in itertools.groupby(zip(titles or [""] * len(table), table.itertuples(name=None)), lambda x: x[0]):
        if title:
            body.append(f'<tr class="block"><th colspan="{table.shape[1] + 1}">{escape(title)}</th></tr>')
        for _, (label, *cells) in rows:
            label = " / ".join(label) if isinstance(label, tuple) else str(label)
            body.append(
                f'<tr><th scope="row">{escape(label)}</th>{"".join(f"<td>{escape(x)}</td>" for x in cells)}</tr>'
            )
    return (
        f'<div class="scroll" role="region" aria-label="{escape(name)}" tabindex="0"><table class="{style}">\n'
        f"<thead><tr>{head}</tr></thead>\n<tbody>\n" + "\n".join(body) + "\n</tbody></table></div>"
    )


def _folded(summary: str, table: pd.DataFrame) -> str:
    return f"<details><summary>{escape(summary)}</summary>{as_table(table, summary, 'numbers')}</details>"


def priors_table(model: Trained) -> str:
    """Parameters with the same prior share a row."""
    names: dict[str, list[str]] = {}
    for name, prior in model.prior_lines.items():
        names.setdefault(prior, []).append(name)
    labels = [
        ", ".join(own) if len(own) < MANY_LEVELS else f"{', '.join(own[:3])} and {len(own) - 3:,} more"
        for own in names.values()
    ]
    return as_table(pd.DataFrame({"prior": list(names)}, labels), "Priors", "words")


def estimates_table(model: Trained, table: pd.DataFrame) -> str:
    """From the printed table. A factor with very many levels is folded away beneath the rest."""
    titles = pd.Series(table.attrs.get("blocks", ""), range(len(table)))
    table = table.rename(index=lambda name: re.sub(r"(?s)\Acoef\[(.*)\]\Z", r"\1", name))
    large = {term: table.index.isin(names) for term, names in large_factors(model).items()}
    shown = ~pd.DataFrame(large, titles.index).any(axis=1).to_numpy()
    folded = (
        _folded(f"The {rows.sum():,} coefficients of {term}", table[rows]) for term, rows in large.items() if rows.any()
    )
    return as_table(table[shown], "Estimates", "numbers", titles[shown].tolist()) + "".join(folded)


def tests_table(fit: BaseFit) -> str:
    if len(fit.model.spec.predictors.columns_of_term) > MOST_TESTED:
        return absent("The model has too many terms to test each here; anova() does.")
    try:
        table = fit.anova().reset_index(names="term")
    except BayesGLMError as refusal:
        return absent(f"No tests: {refusal}.")
    return (
        as_table(labelled_text(table), "Tests of terms", "numbers")
        if len(table)
        else absent("There is no term to test.")
    )


def effects_tables(result: Result, prob: float) -> Iterator[str]:
    variables, tables, folded = variables_of(result.model), [], []
    for term in variables[:MOST_STANDARDIZED]:
        try:
            found = result.effects(term, prob=prob, part=(part := part_showing(result.model, term)))
            table = labelled_text(found.assign(term=f"{term}, on {part}") if part else found)
        except BayesGLMError as refusal:
            folded.append(absent(f"No effects of {term}: {refusal}."))
            continue
        if len(table) >= 2 * MANY_LEVELS:
            folded.append(_folded(f"The effects of {term}", table))
        else:
            tables.append(table)
    if tables:
        joined = pd.concat(tables)
        yield as_table(joined.droplevel("term"), "Effects", "numbers", joined.index.get_level_values("term").tolist())
    yield from folded
    if rest := variables[MOST_STANDARDIZED:]:
        yield absent(f"The effects of {listing(rest)} are not shown; effects() gives them.")
