import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import bayesglm as bg
from bayesglm.cli import arguments

COMMAND = [sys.executable, "-m", "bayesglm"]
MANUAL = Path(__file__).parents[2] / "docs" / "command.md"


def shown(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        arguments.parse(words)
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_version(capsys):
    assert shown(capsys, "--version") == f"bayesglm {bg.__version__}\n"


def test_no_command_points_to_the_help(run):
    assert "--help" in run().refusal


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"]])
def test_the_helps_examples_parse_and_the_manual_has_its_options(capsys, command):
    text = shown(capsys, *command, "--help")
    examples = re.findall(r"(?m)^  (?:cat .*\| )?bayesglm (.*)$", text)
    assert len(examples) > 1
    for example in examples:
        assert arguments.parse(shlex.split(example)).command == example.split()[0]
    assert set(re.findall(r"--[a-z-]+", text)) <= set(re.findall(r"--[a-z-]+", MANUAL.read_text(encoding="utf-8")))


def test_the_help_names_every_family(capsys):
    assert set(bg.families.FAMILIES) - {"gaussian"} <= set(re.findall(r"\w+", shown(capsys, "fit", "--help")))


def test_demo(run, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outcome = run("demo")
    assert (outcome.status, outcome.err) == (0, "")
    mode, se, mean, sd = map(float, re.search(r"(?m)^selfLR +(.*)", outcome.out)[1].split()[:4])
    # statsmodels: logit("vote ~ selfLR + age + income", anes96).fit()
    assert (mode, se) == pytest.approx((1.2048, 0.07901), abs=1e-4)
    assert (mean, sd) == pytest.approx((mode, se), abs=0.03)
    plots = re.findall(r"(?m)^  (.*\.png)$", outcome.out)
    assert len(plots) > 2 and all(Path(plot).read_bytes().startswith(b"\x89PNG") for plot in plots)


def test_a_fit_imports_nothing_heavy_and_prints_utf8_in_any_locale(run):
    Path("in.csv").write_text("y,g\n1,a\n2,a\n4,ü\n6,ü\n", encoding="utf-8")
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "in.csv", "y ~ g"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr.decode()))
    heavy = {"pymc", "arviz", "arviz_stats", "numba", "nutpie", "matplotlib", "xarray", "dask"}
    assert "pandas" in imported and not imported & heavy
    assert "g[T.ü]" in done.stdout.decode()


def test_a_closed_pipe_is_quiet(run):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "fit", "data.csv", "z ~ x"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_without_standard_error_no_message_joins_the_results(run, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert run("fit", "data.csv", "z ~ x + I(2 * x)", "--format", "json").json["n"] == 12
    refused = run("fit", "data.csv", "z ~ absent")
    assert (refused.status, refused.out) == (2, "")


def test_without_standard_output_the_files_are_still_written(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert run("fit", "data.csv", "z ~ x", "--save", "model.nc").status == 0
    assert bg.load("model.nc").n == 12
