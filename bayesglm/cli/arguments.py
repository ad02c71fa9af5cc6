"""The command line's grammar and its help."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from bayesglm.errors import BayesGLMError
from bayesglm.version import __version__

AddArgument = Callable[..., argparse.Action]

ROLES = {
    "trials": "binomial trials",
    "offset": "a term added to the linear predictor",
    "exposure": "time or size at risk, whose logarithm is added to the linear predictor",
    "frequency_weights": "how often each row occurs",
    "variance_weights": "what divides each row's variance",
    "sampling_weights": "survey weights, which bring robust errors",
    "event": "true where the response was seen, and false where it is known only to be larger",
}
LIMITS = {
    "censored": "a response at or past a limit is known only to lie there or beyond",
    "truncated": "responses outside the limits never reach the data",
}
NEGATIVE = re.compile(r"-((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
DATA = "a CSV, TSV, Parquet or Excel file, a folder of Parquet files, or - for CSV on standard input"
EXAMPLES = """examples:
  bayesglm demo
  bayesglm fit trial.csv 'cured ~ dose + sex' --family bernoulli --sample --save model.nc
  bayesglm predict model.nc patients.csv --interval mean

'bayesglm COMMAND --help' lists a command's options."""
FIT_EXAMPLES = """examples:
  bayesglm fit trial.csv 'cured ~ dose + sex' --family bernoulli --exponentiate
  bayesglm fit claims.xlsx 'claims ~ age + C(zone)' --family poisson --exposure years --se quasi
  bayesglm fit pupils.csv 'score ~ hours + (hours | school)' --prior 'corr_school=LKJ(2)' --sample
  bayesglm fit birds.csv 'count ~ s(height)' 'zero ~ mined' --family zero_inflated_poisson --effects
  bayesglm fit spending.csv 'amount ~ income' --censored 0 none
  bayesglm fit survey.csv 'rating ~ .' --family ordinal --levels rating=low,medium,high
  bayesglm fit data.csv 'y ~ x + g' --priors weak --prior 'x=Normal(0, 1)' --sample --report fit.html
  cat data.csv | bayesglm fit - 'y ~ log(x)' --format json"""
PREDICT_EXAMPLES = """examples:
  bayesglm predict model.nc new.csv
  bayesglm predict model.nc new.csv --groups average
  bayesglm predict model.nc new.csv --keep id --interval observation --prob 0.9 --output predictions.csv"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise BayesGLMError(f"{message}; see '{self.prog} --help'")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(prog="bayesglm", description="Bayesian generalized linear models.", epilog=EXAMPLES)
    parser.add_argument("--version", action="version", version=f"bayesglm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, purpose: str, **more: Any) -> Parser:
        return commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", **more)

    command("demo", "fit and sample a model of the 1996 election, and plot its diagnostics")
    _fit(command("fit", "fit a model to a table", usage="%(prog)s DATA FORMULA... [options]", epilog=FIT_EXAMPLES))
    usage = "%(prog)s MODEL DATA [options]"
    _predict(command("predict", "predict from a saved model, as CSV", usage=usage, epilog=PREDICT_EXAMPLES))
    return parser.parse_args(_with_negative_numbers(sys.argv[1:] if argv is None else argv))


def _with_negative_numbers(argv: Sequence[str]) -> list[str]:
    """argparse takes -1e3 or -inf for an option, unless a space comes first, which `float` ignores."""
    signed = {f"--{name}" for name in (*LIMITS, "survival")}
    return [
        f" {word}" if NEGATIVE.fullmatch(word) and signed.intersection(argv[:i][-2:]) else word
        for i, word in enumerate(argv)
    ]


def _fit(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA)
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        nargs="+",
        help="in single quotes, such as 'y ~ s(x) + (1 | g)' or 'y ~ .'; then any for other parameters, as 'sigma ~ x'",
    )

    add = parser.add_argument_group("model").add_argument
    add(
        "--family",
        default="normal",
        help="normal (default), bernoulli, binomial, categorical, multinomial, poisson, negative_binomial, gamma, "
        "inverse_gaussian, beta, dirichlet, multivariate_normal, ordinal, student_t, lognormal, weibull, tweedie, "
        "beta_binomial, zero_inflated_poisson, zero_inflated_negative_binomial, zero_inflated_binomial, "
        "hurdle_poisson, hurdle_negative_binomial, hurdle_gamma, hurdle_lognormal or hurdle_beta",
    )
    add("--link", help="such as log or probit; by default the family's usual one")
    add(
        "--priors",
        "--prior",
        action="append",
        default=[],
        metavar="P",
        help="flat (default), weak, jeffreys or 'Conjugate(mean, weight)' for the whole model; or, as often as "
        "needed, one such as 'x=Normal(0, 1)' for a coefficient, a term or a parameter like sigma or sd_g",
    )
    add("--levels", action="append", default=[], metavar="COLUMN=A,B", help="the order of a column's labels")
    for role, meaning in ROLES.items():
        add(f"--{role.replace('_', '-')}", metavar="COLUMN", help=meaning)
    for keyword, meaning in LIMITS.items():
        add(f"--{keyword}", nargs=2, type=limit, metavar=("LOW", "HIGH"), help=f"numbers, columns or none: {meaning}")

    group = parser.add_argument_group("inference (by default the mode, which under flat priors is the MLE)")
    add, method = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--se", choices=("model", "robust", "quasi", "jackknife"), help="the mode's standard errors (default: model)")
    add("--cluster", action="append", metavar="COLUMN", help="groups of dependent rows; twice for crossed ones")
    add("--strata", metavar="COLUMN", help="the strata of a survey, within which clusters or rows were sampled")
    add("--separation", choices=("error", "drop"), help="what to do with rows that are predicted perfectly")
    add("--interval", choices=("wald", "profile"), help="the mode's intervals (default: wald)")
    add("--ml", action="store_true", default=None, help="maximum likelihood, where the default is REML")
    add("--quadrature", type=int, metavar="N", help="nodes for each group effect; 1 is Laplace (default: as needed)")
    method("--sample", action="store_true", help="draw from the posterior by NUTS")
    method("--approximate", action="store_true", help="draw by importance-corrected Laplace, for large data")
    add("--draws", type=int, metavar="N", help="1000 in each chain by default, or 4000 with --approximate")
    add("--chains", type=int, metavar="N", help="4 by default")
    add("--seed", type=int, metavar="N", help="makes the draws repeatable")

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=("table", "csv", "json"), default="table", help="of standard output (default: table)")
    add("--exponentiate", action="store_true", help="show odds or rate ratios")
    add("--anova", action="store_true", default=None, help="add a test of each term")
    add("--effects", nargs="?", const="", metavar="COLUMN", help="add standardized effects, of each column or of one")
    add("--contrast", choices=("reference", "pairwise", "consecutive"), help="which values --effects compares")
    add("--scale", choices=("difference", "ratio", "odds_ratio", "slope"), help="and how (default: difference)")
    add("--adjust", choices=("tukey", "holm"), help="allow for the number of those comparisons")
    add("--by", action="append", metavar="COLUMN", help="give the effects within each level of a column")
    add("--part", metavar="NAME", help="give the effects on a parameter such as sigma or zero, in place of the mean")
    add("--save", metavar="FILE", help="store the result as netCDF, for 'bayesglm predict' or bayesglm.load")
    add("--include-data", action="store_true", help="store the training rows too")
    add("--report", metavar="FILE.html", help="write a page with the estimates, diagnostics and plots")
    add = _shared(parser, add)
    add("--keep-totals", action="store_true", help="take rows that look like totals as data")


def _predict(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from 'bayesglm fit --save'")
    parser.add_argument("data", metavar="DATA", help=DATA)
    add = parser.add_argument_group("output").add_argument
    add("--scale", choices=("response", "link"), default="response", help="the mean (default), or the linear predictor")
    add("--interval", choices=("mean", "observation"), help="add bounds for the mean, or for a new observation")
    add(
        "--groups",
        choices=("fitted", "average", "zero"),
        default="fitted",
        help="group effects: each row's own level's (default), averaged over the population, or set to zero",
    )
    add("--part", metavar="NAME", help="predict a parameter such as sigma or zero, in place of the mean")
    add("--survival", action="append", type=float, metavar="T", help="add the probability of a response above T")
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy a column of DATA, such as an identifier")
    add("--output", metavar="FILE", help="write here, not to standard output")
    _shared(parser, add)


def _shared(parser: Parser, add_to_output: AddArgument) -> AddArgument:
    """Add the options of both commands, and return the way to add more about reading."""
    add_to_output("--prob", type=probability, default=0.95, metavar="P", help="of the intervals (default: 0.95)")
    add = parser.add_argument_group("reading DATA").add_argument
    add("--sep", type=separator, metavar="CHAR", help="between cells; by default comma, semicolon, tab or |")
    add("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark: . (default) or ,")
    add("--thousands", choices=(",", ".", " ", "'"), metavar="CHAR", help="the mark between groups of three digits")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--sheet", metavar="NAME", help="of a workbook, by name or from 1 (default: the first with the columns)")
    add("--missing", action="append", metavar="TEXT", help="what marks a missing value, in place of NA and its like")
    return add


def probability(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must lie strictly between 0 and 1, such as 0.95, not {text}")
    return float(text)


def limit(text: str) -> float | str | None:
    """A number, none, or else a column's name."""
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        return text


def separator(text: str) -> str:
    mark = "\t" if text in ("tab", r"\t") else text
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise argparse.ArgumentTypeError(f"must be one ASCII character, or 'tab', not {text!r}")
    return mark
