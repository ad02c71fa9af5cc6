"""One HTML page about a result. It holds no script and asks the network for nothing."""

import base64
import io
import os
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np

from bayesglm.errors import BayesGLMError, listing, silenced
from bayesglm.families.parts import Distributional
from bayesglm.plots import draw
from bayesglm.report.findings import Finding, findings, has_rows
from bayesglm.report.tables import absent, effects_tables, estimates_table, priors_table, tests_table
from bayesglm.results.base import Result
from bayesglm.results.figures import is_reml, printed
from bayesglm.results.fit import BaseFit
from bayesglm.results.further import part_showing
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
TESTS = "Each row tests that a term has no effect, given the others. Terms that an interaction contains are left out."
EFFECTS = (
    "A mean is the average prediction over the rows, with the column set to one value in all of them. A slope is the "
    "average change for one unit more. They are in the units of the response, unless a parameter is named."
)
MARKS = {"good": "OK", "note": "Note", "poor": "Check"}


def render(result: Result, *, prob: float = 0.95, exponentiate: bool = False, **options: Any) -> str:
    """The page, with the model, the estimates, the diagnostics in plain words and the plots."""
    model = result.model
    heading, table, figures = printed(result, prob=prob, exponentiate=exponentiate, **options)
    formulas, heading = heading[: 1 + len(model.family.parts)], heading[1 + len(model.family.parts) :]
    with silenced(), np.errstate(all="ignore"):
        found, further = findings(result), "".join(_further_sections(result, prob))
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
<title>{escape(formulas[0])}</title>
<link rel="icon" href="data:,">
<style>
{files(__name__).joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header>
<p class="method">{method}</p>
<h1>{"<br>".join(map(escape, formulas))}</h1>
{_verdict(found)}
</header>
<main>
<section id="model">
<h2>Model</h2>
<ul class="facts">{"".join(f"<li>{escape(line)}</li>" for line in facts)}</ul>
{priors_table(model)}
</section>
<section id="estimates">
<h2>Estimates</h2>
<p>{escape(_reading(result, prob, exponentiate))}</p>
{estimates_table(model, table)}
<pre>{escape(below)}</pre>
</section>
{further}<section id="diagnostics">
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


def _further_sections(result: Result, prob: float) -> Iterator[str]:
    """Those that need the rows."""
    if not has_rows(result) or not variables_of(result.model):
        return
    if isinstance(result, BaseFit) and result.model.is_flat:
        yield f'<section id="tests">\n<h2>Tests of terms</h2>\n<p>{TESTS}</p>\n{tests_table(result)}\n</section>\n'
    tables = "".join(effects_tables(result, prob))
    is_censored = result.model.spec.plan.is_censored
    text = f"{EFFECTS} They describe the response before censoring." if is_censored else EFFECTS
    yield f'<section id="effects">\n<h2>Effects</h2>\n<p>{text}</p>\n{tables}\n</section>\n'


def _verdict(found: list[Finding]) -> str:
    if count := sum(finding.grade == "poor" for finding in found):
        text = "1 diagnostic needs" if count == 1 else f"{count} diagnostics need"
        return f'<p class="verdict poor"><a href="#diagnostics">{text} a look</a> before you rely on the estimates.</p>'
    return ""


def _finding(finding: Finding) -> str:
    return f'<li class="{finding.grade}"><b>{MARKS[finding.grade]}</b> <span>{escape(finding.text)}</span></li>'


def _reading(result: Result, prob: float, exponentiate: bool) -> str:
    family, ratio = result.model.family, result.model.ratio_name
    slope = "Each slope is shown as" if exponentiate else "A slope's exponential is"
    sentences = []
    if family.parts:
        sentences.append("Each block names its parameter and its link.")
    elif family.link.name != "identity" and not exponentiate:
        sentences.append(f"Coefficients are on the scale of the {family.link.name} link.")
    if ratio:
        own = f"In the first block, {slope.lower()}" if family.parts else slope
        sentences.append(f"{own} the {ratio} for one unit more of its column.")
        if "zero" in (*family.parts, *family.aux.components) or result.model.spec.plan.is_truncated:
            sentences.append("That is before zeros or truncation change the mean; the effects allow for them.")
    if isinstance(family, Distributional):
        sentences += [
            f"For {part}, {slope.lower()} {'a ratio' if logged else 'an odds ratio'}."
            for part, logged in zip(family.parts, family.logged)
        ]
    return " ".join([*sentences, f"The columns {' and '.join(tails(prob))} bound the {percent(prob)} interval."])


def _plot(result: Result, kind: str, **options: Any) -> str:
    """The figure's notes become a caption, which stays readable when the picture is scaled down."""
    try:
        figure = draw(result, kind, **options)
    except BayesGLMError as refusal:
        return absent(f"No {kind} plot: {refusal}.")
    caption, image = " ".join(figure.get_supxlabel().split()), io.BytesIO()
    figure.supxlabel("")
    figure.savefig(image, format="png", dpi=150, facecolor="white")
    alt, source = f"{kind.capitalize()} plot: {figure.get_suptitle()}", base64.b64encode(image.getvalue()).decode()
    return (
        f'<figure class="{kind}"><img alt="{escape(alt)}" src="data:image/png;base64,{source}">\n'
        f"<figcaption>{escape(caption)}</figcaption></figure>\n"
    )


def _plots(result: Result, prob: float, exponentiate: bool) -> Iterator[str]:
    yield _plot(result, "forest", prob=prob, exponentiate=exponentiate)
    yield from (_plot(result, "groups", term=name, prob=prob) for name in result.groups)
    if result.model.spec.smooths:
        yield _plot(result, "smooths", prob=prob)
    if has_rows(result):
        terms = variables_of(result.model)
        yield from (
            _plot(result, "effect", term=term, prob=prob, part=part_showing(result.model, term))
            for term in terms[:MOST_EFFECTS]
        )
        if rest := terms[MOST_EFFECTS:]:
            yield absent(f"The effects of {listing(rest)} are not shown; plot('effect', term=...) draws each.")
        yield from (_plot(result, kind) for kind in ("predictive", "residuals"))
    else:
        yield absent("The plots of the data are left out, as the rows are not at hand.")
    if isinstance(result, BasePosterior) and result.diagnostics.method == "nuts":
        yield from (_plot(result, kind) for kind in ("trace", "energy"))
