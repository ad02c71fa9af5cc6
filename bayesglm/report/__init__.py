"""One HTML page about a result. It holds no script and asks the network for nothing."""

import base64
import io
import os
import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from bayesglm.errors import BayesGLMError, listing, silenced
from bayesglm.plots import draw
from bayesglm.report.findings import Finding, findings, has_rows
from bayesglm.results.base import Result
from bayesglm.results.figures import is_reml, printed
from bayesglm.results.population import variables_of
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.wording import describe_used_priors, percent, tails
from bayesglm.storage.atomic import replacing
from bayesglm.version import __version__

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
MOST_EFFECTS = 4
METHODS = {
    "nuts": "Posterior, by NUTS",
    "importance": "Posterior, by importance-corrected Laplace",
    "prior": "Draws from the prior",
}
MARKS = {"good": "OK", "note": "Note", "poor": "Check"}


def render(result: Result, *, prob: float = 0.95, exponentiate: bool = False, **options: Any) -> str:
    """The page, with the model, the estimates, the diagnostics in plain words and the plots."""
    model = result.model
    (formula, *heading), table, figures = printed(result, prob=prob, exponentiate=exponentiate, **options)
    with silenced(), np.errstate(all="ignore"):
        found = findings(result)
    table = table.rename(index=lambda name: re.sub(r"(?s)\Acoef\[(.*)\]\Z", r"\1", name))
    method = "Maximum likelihood" if model.is_flat else "Posterior mode"
    if isinstance(result, BasePosterior):
        method = METHODS[result.diagnostics.method]
    elif model.is_flat and is_reml(result):
        method = "Restricted maximum likelihood"
    priors = describe_used_priors(model)  # which have a table of their own here
    facts, below = [line for line in heading if line not in priors], "\n".join(figures)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(formula)}</title>
<link rel="icon" href="data:,">
<style>
{files(__name__).joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header>
<p class="method">{method}</p>
<h1>{escape(formula)}</h1>
{_verdict(found)}
</header>
<main>
<section id="model">
<h2>Model</h2>
<ul class="facts">{"".join(f"<li>{escape(line)}</li>" for line in facts)}</ul>
{_table(_priors(model.prior_lines), "Priors", "words")}
</section>
<section id="estimates">
<h2>Estimates</h2>
<p>{escape(_reading(result, prob, exponentiate))}</p>
{_table(table, "Estimates", "numbers")}
<pre>{escape(below)}</pre>
</section>
<section id="diagnostics">
<h2>Diagnostics</h2>
<ul class="findings">{"".join(map(_finding, found))}</ul>
</section>
<section id="plots">
<h2>Plots</h2>
{"".join(_plots(result, prob, exponentiate))}
</section>
</main>
<footer>Made by bayesglm {__version__}.</footer>
</body>
</html>
"""


def write(result: Result, path: str | os.PathLike[str], **options: Any) -> None:
    with replacing(path) as file:
        file.write(render(result, **options).encode(errors="replace"))


def _verdict(found: list[Finding]) -> str:
    if count := sum(finding.grade == "poor" for finding in found):
        text = "1 diagnostic needs" if count == 1 else f"{count} diagnostics need"
        return f'<p class="verdict poor"><a href="#diagnostics">{text} a look</a> before you rely on the estimates.</p>'
    return ""


def _finding(finding: Finding) -> str:
    return f'<li class="{finding.grade}"><b>{MARKS[finding.grade]}</b> <span>{escape(finding.text)}</span></li>'


def _reading(result: Result, prob: float, exponentiate: bool) -> str:
    link, ratio = result.model.family.link.name, result.model.ratio_name
    sentences = []
    if exponentiate:
        sentences.append(f"Each slope is shown as the {ratio} for one unit more of its column.")
    elif link != "identity":
        sentences.append(f"Coefficients are on the scale of the {link} link.")
    if ratio and not exponentiate:
        sentences.append(f"A slope's exponential is the {ratio} for one unit more of its column.")
    return " ".join([*sentences, f"The columns {' and '.join(tails(prob))} bound the {percent(prob)} interval."])


def _priors(lines: dict[str, str]) -> pd.DataFrame:
    """Parameters with the same prior share a row."""
    names: dict[str, list[str]] = {}
    for name, prior in lines.items():
        names.setdefault(prior, []).append(name)
    return pd.DataFrame({"prior": list(names)}, [", ".join(group) for group in names.values()])


def _table(table: pd.DataFrame, name: str, style: str) -> str:
    head = "".join(f'<th scope="col">{escape(str(column))}</th>' for column in ("parameter", *table.columns))
    rows = "\n".join(
        f'<tr><th scope="row">{escape(str(label))}</th>{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
        for label, *cells in table.itertuples(name=None)
    )
    return (
        f'<div class="scroll" role="region" aria-label="{name}" tabindex="0"><table class="{style}">\n'
        f"<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}\n</tbody></table></div>"
    )


def _plot(result: Result, kind: str, **options: Any) -> str:
    """The figure's notes become a caption, which stays readable when the picture is scaled down."""
    try:
        figure = draw(result, kind, **options)
    except BayesGLMError as refusal:
        return _absent(f"No {kind} plot: {refusal}.")
    caption, image = " ".join(figure.get_supxlabel().split()), io.BytesIO()
    figure.supxlabel("")
    figure.savefig(image, format="png", dpi=150, facecolor="white")
    alt, source = f"{kind.capitalize()} plot: {figure.get_suptitle()}", base64.b64encode(image.getvalue()).decode()
    return (
        f'<figure class="{kind}"><img alt="{escape(alt)}" src="data:image/png;base64,{source}">\n'
        f"<figcaption>{escape(caption)}</figcaption></figure>\n"
    )


def _absent(reason: str) -> str:
    return f'<p class="absent">{escape(reason)}</p>\n'


def _plots(result: Result, prob: float, exponentiate: bool) -> Iterator[str]:
    yield _plot(result, "forest", prob=prob, exponentiate=exponentiate)
    yield from (_plot(result, "groups", term=name, prob=prob) for name in result.groups)
    if has_rows(result):
        terms = variables_of(result.model)
        yield from (_plot(result, "effect", term=term, prob=prob) for term in terms[:MOST_EFFECTS])
        if rest := terms[MOST_EFFECTS:]:
            yield _absent(f"The effects of {listing(rest)} are not shown; plot('effect', term=...) draws each.")
        yield from (_plot(result, kind) for kind in ("predictive", "residuals"))
    else:
        yield _absent("The plots of the data are left out, as the rows are not at hand.")
    if isinstance(result, BasePosterior) and result.diagnostics.method == "nuts":
        yield from (_plot(result, kind) for kind in ("trace", "energy"))
