"""The code of the README, the manual and the docstrings runs, and prints what is shown."""

import doctest
import io
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from decimal import Decimal
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

from bayesglm.cli import main
from bayesglm.cli.arguments import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "bayesglm").rglob("*.py"))
}
# A text block straight after a block of code is that code's output.
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
SAMPLES = re.compile(r"\.(sample|sample_prior|approximate|simulate)\(|--sample|--approximate")


def agrees(shown, printed, sampled):
    """Words must be equal, and numbers equal to the last digit or so. Draws differ between machines, so get 5% more."""
    shown, printed = NUMBER.split(shown), NUMBER.split(printed)
    if [part.split() for part in shown[::2]] != [part.split() for part in printed[::2]]:
        return False
    for pair in zip(shown[1::2], printed[1::2]):
        a, b = (Decimal(number.replace(",", "")) for number in pair)
        exponent = min(a.as_tuple().exponent, b.as_tuple().exponent)
        if abs(a - b) > (exponent < 0) * Decimal(10) ** exponent + sampled * abs(a) / 20:
            return False
    return True


def run_shell(script):
    """Run a script's `bayesglm` commands. One whose input the page has not made is only parsed."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] != ["bayesglm"] or "--help" in words or "--version" in words:
            continue
        arguments = list(takewhile(lambda word: word not in ("|", ">", "<", "&&"), words[1:]))
        options = vars(parse(arguments))
        if all(Path(options[key]).exists() for key in ("data", "model") if key in options):
            assert main(arguments) == 0, line


def run_page(page, namespace):
    """Run each block in turn, and yield the code, the output shown and the output printed."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        language, code, shown = block[1], dedent(block[2]), block[3]
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as output:
            if language == "python":
                padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback names the page's line
                exec(compile(padding + code, str(page), "exec"), namespace)
            elif language in ("sh", "shell", "bash"):
                run_shell(code)
        yield code, shown, output.buffer.getvalue().decode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, but for the embedded data where a clone has it."""
    shutil.copytree(ROOT / "bayesglm" / "datasets", tmp_path / "bayesglm" / "datasets")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, folder, monkeypatch):
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    sampled = False
    for code, shown, printed in run_page(page, vars(module)):
        sampled = sampled or bool(SAMPLES.search(code))
        if shown is not None and (printed or page.name == "README.md"):
            assert agrees(shown, printed, sampled), f"{code}\nprints\n\n{printed}\nbut the page shows\n\n{shown}"


@pytest.mark.parametrize(
    ("printed", "sampled", "expected"),
    [
        ("slope   1.21 of 944", False, True),
        ("slope 1.25 of 944", False, False),
        ("slope 1.25 of 944", True, True),
        ("slope 1.35 of 944", True, False),
        ("slope -1.20 of 944", True, False),
        ("slope 1.20 of 945", False, False),
        ("mean 1.20 of 944", False, False),
        ("slope 1.20", False, False),
    ],
)
def test_shown_output_is_compared_by_words_and_numbers(printed, sampled, expected):
    assert agrees("slope 1.20 of 944", printed, sampled) == expected


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "examples" / "README.md", ROOT / "benchmarks" / "CALIBRATION.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", [name for name, path in MODULES.items() if ">>>" in path.read_text(encoding="utf-8")])
def test_docstring_examples(name, folder):
    failed, attempted = doctest.testmod(import_module(name), verbose=False)
    assert attempted
    assert not failed
