import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import samples

from bayesglm.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def csv(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def refusal(self):
        assert (self.status, self.out) == (2, "")
        last = self.err.splitlines()[-1]
        assert last.startswith("bayesglm: error: ")
        return last


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command, in a new folder that holds the twelve-row table as data.csv."""
    monkeypatch.chdir(tmp_path)
    samples.small_table().to_csv("data.csv", index=False)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return Outcome(main(arguments), *capsys.readouterr())

    return run


@pytest.fixture
def fit_text(run):
    """Fit to a file with this content, and ask for JSON."""

    def fit_text(content, formula, *options):
        Path("given.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return run("fit", "given.csv", formula, "--format", "json", *options)

    return fit_text
