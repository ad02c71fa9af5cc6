"""Writes that fail or are interrupted, and files that are damaged, foreign or newer."""

import hashlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import samples
import xarray

import bayesglm as bg
from bayesglm.storage import atomic, netcdf

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARK = b"\nbayesglm sha256 "
SAVE = "import sys, bayesglm as bg; fit = bg.GLM('y ~ 1', {'y': [1, 2, 4]}).fit()\n{}\nfit.save(sys.argv[1])"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs unnamed files and resource limits")


@pytest.fixture(scope="module")
def fit():
    return bg.GLM("k ~ x + g", samples.small_table(), "poisson").fit()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.nc"


@pytest.fixture
def old(path):
    """A file that must still be there, and alone, when the test ends."""
    path.write_bytes(b"old")
    yield path
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def save_in_a_process(path, preparation):
    code = SAVE.replace("{}", preparation)
    return subprocess.run([sys.executable, "-B", "-c", code, path], capture_output=True, text=True, check=False)


def rewrite(path, change):
    """Change a file and sign it, as the manual says that a writer does."""
    path.write_bytes(path.read_bytes().rpartition(MARK)[0])
    with h5py.File(path, "r+") as file:
        document = json.loads(file.attrs["specification"])
        change(file, document)
        file.attrs["specification"] = json.dumps(document)
    body = path.read_bytes()
    path.write_bytes(body + MARK + hashlib.sha256(body).hexdigest().encode() + b"\n")


def flipped(content, position, bit):
    return content[:position] + bytes([content[position] ^ 1 << bit]) + content[position + 1 :]


@pytest.mark.parametrize("descriptors", [atomic.DESCRIPTORS, ""], ids=["unnamed", "named"])
@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt(), SystemExit()], ids=repr)
def test_a_failed_save_leaves_the_old_file(fit, old, step, error, descriptors, monkeypatch):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(atomic, "DESCRIPTORS", descriptors)
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(bg.BayesGLMError if isinstance(error, OSError) else type(error)):
        fit.save(old)


def test_an_interrupt_that_arrives_in_a_finalizer_is_not_lost(fit, old, monkeypatch, request):
    """h5py runs finalizers all the time, and Python ignores what they raise."""
    write_group, done = netcdf._write_group, threading.Event()
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupted(group, variables):
        weakref.finalize(set(), signal.pthread_kill, threading.main_thread().ident, signal.SIGINT)
        write_group(group, variables)
        done.set()

    monkeypatch.setattr(netcdf, "_write_group", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.save(old)
    assert done.wait(60)


@on_linux
def test_a_limit_on_the_size_of_files(old):
    run = save_in_a_process(old, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))")
    assert run.returncode == 1 and re.search("BayesGLMError: cannot write .*File too large", run.stderr)


@on_linux
def test_a_process_that_is_killed_leaves_no_draft(old):
    run = save_in_a_process(old, "import os, signal; os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)")
    assert run.returncode == -signal.SIGTERM


def test_threads_save_and_load_at_once(fit, path):
    def round_trip(_):
        fit.save(path, include_data=True)
        return bg.load(path).residuals().tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(round_trip, range(6))) == [fit.residuals().tolist()] * 6


def test_permissions_and_links(fit, path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    fit.save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.write_bytes(b"old")
    path.chmod(0o600)
    link.symlink_to(path)
    fit.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert repr(bg.load(path)) == repr(fit)


def test_paths_that_cannot_be_used(fit, tmp_path):
    for call in (fit.save, bg.load):
        with pytest.raises(bg.BayesGLMError, match="No such file"):
            call(tmp_path / "absent" / "fit.nc")
        with pytest.raises(bg.BayesGLMError, match=r"directory|not a regular file"):
            call(tmp_path)


def test_foreign_files(path):
    for content in (b"", b"x,y\n1,2\n", pickle.dumps({"coef": 1})):
        path.write_bytes(content)
        with pytest.raises(bg.BayesGLMError, match="not a file that bayesglm saved"):
            bg.load(path)
    xarray.Dataset({"a": ("b", [1])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bg.BayesGLMError, match="not one that bayesglm saved"):
        bg.load(path)


def test_a_newer_format(fit, path):
    fit.save(path)
    rewrite(path, lambda file, _: file.attrs.update(bayesglm_format=3))
    with pytest.raises(bg.BayesGLMError, match=r"version 3.*upgrade"):
        bg.load(path)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda _, document: document.update(more={}), "more"),
        (lambda _, document: document["model"]["design"].update(more=[1]), "model.design.more"),
        (lambda _, document: document["model"]["design"]["keywords"].update(more="x"), "model.design.keywords.more"),
        (lambda _, document: document["data"]["columns"][1].update(more=1), "data.columns.1.more"),
        (lambda file, _: file.create_dataset("more/values", data=[1.0]), "more/values"),
        (lambda file, _: file.create_dataset("fit/more", data=[1.0]), "fit/more"),
    ],
)
def test_a_part_that_this_release_does_not_know_is_refused(fit, path, change, name):
    fit.save(path, include_data=True)
    rewrite(path, change)
    with pytest.raises(bg.BayesGLMError, match=f"it holds '{name}'.*upgrade"):
        bg.load(path)


def test_notes_are_ignored(fit, path):
    fit.save(path)
    rewrite(path, lambda file, document: (document.update(notes="a"), file.create_dataset("notes/b", data=[1.0])))
    assert repr(bg.load(path)) == repr(fit)


def test_a_formula_in_a_file_is_checked_like_any_other(fit, path):
    fit.save(path)
    rewrite(path, lambda _, document: document["model"]["design"].update(formula="k ~ print(x) + g"))
    with pytest.raises(bg.BayesGLMError, match="not a function that formulas allow"):
        bg.load(path)


def test_any_damage_is_refused_before_hdf5_reads_the_file(fit, path, monkeypatch):
    fit.save(path)
    whole = path.read_bytes()
    monkeypatch.setattr(h5py, "File", lambda *_: pytest.fail("HDF5 was given a damaged file"))
    positions = [*range(4, len(whole), 97), *range(len(whole) - 90, len(whole))]
    damaged = [flipped(whole, position, position % 8) for position in positions]
    damaged += [whole[:size] for size in np.linspace(5, len(whole) - 1, 20, dtype=int)]
    for content in [*damaged, whole.rpartition(MARK)[0], whole + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(bg.BayesGLMError, match="truncated or damaged"):
            bg.load(path)


def test_a_file_cannot_pass_for_format_1(fit, path):
    fit.save(path)
    rewrite(path, lambda file, _: file.attrs.update(bayesglm_format=1))
    path.write_bytes(path.read_bytes().rpartition(MARK)[0])
    with pytest.raises(bg.BayesGLMError, match="truncated or damaged"):
        bg.load(path)


@pytest.mark.parametrize(("structure", "offsets"), [(b"TREE", [6, 24, 28, 32, 40, 48, 49]), (b"GCOL", [9, 16, 24, 25])])
def test_damage_that_format_1_has_no_checksum_for(structure, offsets, path):
    whole = (FIXTURES / "format-1-fit.nc").read_bytes()
    path.write_bytes(whole)
    expected, refusals = repr(bg.load(path)), 0
    for found in re.finditer(structure, whole):
        for offset in offsets:
            path.write_bytes(flipped(whole, found.start() + offset, 0))
            try:
                assert repr(bg.load(path)) == expected
            except bg.BayesGLMError:
                refusals += 1
    assert refusals
