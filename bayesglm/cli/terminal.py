"""Writing to the standard streams, in the command's own terms."""

import io
import re
import sys

from bayesglm.errors import printable

KEYWORDS = (
    "trials|offset|exposure|levels|(?:frequency|variance|sampling)_weights|family|link|priors|se|cluster|prob|interval"
    "|quadrature|groups|event|censored|truncated|strata|separation|part|contrast|scale|adjust|by"
)
# The library's advice names its own calls. A quoted name or cell matches first, and so is left as it is.
ADVICE = re.compile(
    rf"""(?<!\w)(?:'[^']*'|"[^"]*")|\b(?P<call>fit\()?(?P<keyword>{KEYWORDS})=(?!\[)"""
    r"""(?:['"](?P<value>\w+)['"]|(?P<number>[\d.]+)|\{'(?P<column>[^']*)': \[\.\.\.\]\})?(?(call)\))"""
    r"|(?<![.\w])(?P<method>sample|approximate)\(\)"
    r"|\b(?:fit\(reml=False\)|reml=False)(?P<ml>)"
)
PYTHON_ONLY = re.compile(r"; model\.rows_used shows which| and convert the column, as pd\.to_numeric does")


def in_command_terms(message: str) -> str:
    def option(match: re.Match[str]) -> str:
        if match["ml"] is not None:
            return "--ml"
        if not (name := match["keyword"] or match["method"]):
            return match[0]
        value = f"{match['column']}=FIRST,SECOND,..." if match["column"] else match["value"] or match["number"]
        return f"--{name.replace('_', '-')} {value or ''}".rstrip()

    return ADVICE.sub(option, PYTHON_ONLY.sub("", message))


def tell(message: str) -> None:
    """One line on standard error."""
    if sys.stderr is not None:  # print would otherwise put it among the results
        print(f"bayesglm: {printable(in_command_terms(message))}", file=sys.stderr)


def emit(text: str) -> None:
    """A result on standard output, in UTF-8 whatever the locale, so that a redirected file reads back."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(text.removesuffix("\n"), flush=True)
