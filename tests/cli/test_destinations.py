import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import bayesglm as bg
from bayesglm.cli import main

FIT = ("fit", "data.csv", "z ~ x")


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(bg.GLM, "fit", lambda *arguments, **options: pytest.fail("the work began"))


@pytest.mark.parametrize("option", ["--save", "--report"])
@pytest.mark.parametrize("name", ["data.csv", "folder/../data.csv", "soft", "hard", "here/data.csv", "~/data.csv"])
def test_no_name_of_the_input_is_written(run, no_fit, monkeypatch, tmp_path, option, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    os.mkdir("folder")
    os.symlink("data.csv", "soft")
    os.symlink(".", "here")
    os.link("data.csv", "hard")
    before = Path("data.csv").read_bytes()
    assert "would overwrite the input" in run(*FIT, option, name).refusal
    assert Path("data.csv").read_bytes() == before


def test_redirected_streams_are_protected_too(run, no_fit, monkeypatch, capsys):
    with open("data.csv") as source, open("out.txt", "w") as sink, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", source)
        patch.setattr(sys, "stdout", sink)
        assert main(["fit", "-", "z ~ x", "--save", "data.csv"]) == 2
        assert main([*FIT, "--report", "out.txt"]) == 2
    told = capsys.readouterr().err
    assert "overwrite the input" in told and "overwrite standard output" in told


def test_one_output_does_not_replace_another(run, no_fit):
    os.symlink("out", "link")
    assert "the file of --save" in run(*FIT, "--save", "out", "--report", "link").refusal


@pytest.mark.parametrize("name", ["model.nc", "data.csv"])
def test_predictions_replace_neither_input(run, name):
    run(*FIT, "--save", "model.nc")
    assert "would overwrite the input" in run("predict", "model.nc", "data.csv", "--output", name).refusal


@pytest.mark.parametrize("name", ["absent/model.nc", "data.csv/model.nc", ".", "new/", "", "-", "pipe", "n" * 300])
def test_a_place_that_cannot_be_written_is_refused_before_the_work(run, no_fit, name):
    os.mkfifo("pipe")
    assert name in run(*FIT, "--save", name).refusal
    assert sorted(os.listdir()) == ["data.csv", "pipe"]


def test_an_interrupted_write_leaves_the_old_file_and_says_nothing(run, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    run(*FIT, "--save", "model.nc")
    Path("out.csv").write_text("prediction\n1\n")
    monkeypatch.setattr(os, "fsync", interrupt)
    outcome = run("predict", "model.nc", "data.csv", "--output", "out.csv")
    assert (outcome.status, outcome.out, outcome.err) == (130, "", "")
    assert Path("out.csv").read_text() == "prediction\n1\n" and sorted(os.listdir()) == [
        "data.csv",
        "model.nc",
        "out.csv",
    ]


WRITES = [(*FIT, "--save"), (*FIT, "--report"), ("predict", "model.nc", "data.csv", "--keep", "g", "--output")]


@pytest.mark.parametrize("command", WRITES, ids=lambda command: command[-1])
def test_only_an_empty_file_or_one_of_the_outputs_kind_is_replaced(run, command):
    run(*FIT, "--save", "model.nc")
    Path("other.csv").write_text("id,predictions\n1,2\n")
    with h5py.File("other.nc", "w") as file:
        file["rain"] = [1, 2]
    for name in ("other.csv", "other.nc"):
        before = Path(name).read_bytes()
        assert f"{name} exists and is not" in run(*command, name).refusal
        assert Path(name).read_bytes() == before
    Path("mine").touch()
    assert [run(*command, "mine").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", WRITES[::2], ids=lambda command: command[-1])
def test_sigterm_during_a_write_leaves_no_draft(run, monkeypatch, command):
    run(*FIT, "--save", "model.nc")
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit) as stop:
        run(*command, "new")
    assert stop.value.code == 143 and sorted(os.listdir()) == ["data.csv", "model.nc"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_save_that_finds_no_room_is_a_refusal(run):
    limited = "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    program = f"{limited}; runpy.run_module('bayesglm', run_name='__main__')"
    done = subprocess.run([sys.executable, "-B", "-c", program, *FIT, "--save", "model.nc"], capture_output=True)
    assert done.returncode == 2 and b"cannot write 'model.nc'" in done.stderr
    assert os.listdir() == ["data.csv"]
