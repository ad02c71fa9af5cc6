"""The kernel's layouts against the NumPy objective, and its cache. `test_pymc` ties both to PyMC."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
from scipy import sparse

import bayesglm as bg
from bayesglm.optimize.mode import find_mode
from bayesglm.sampling import target
from bayesglm.sampling.kernel.native import Struct
from bayesglm.sampling.whitening import whiten


def assert_kernel_equals_objective(model, threads=1):
    problem = model._problem
    mode = find_mode(problem, sampling=True)
    whitening = whiten(problem, mode)
    assert whitening.funnel is None
    density = target.make_target(mode.objective, whitening, threads)
    points = np.random.default_rng(0).standard_normal((4, len(mode.parameters)))
    values, gradients = zip(*map(density, points))
    expected, slopes = zip(*(mode.objective.gradient(whitening.parameters(u)) for u in points))
    np.testing.assert_allclose(np.diff(values), np.diff(expected), atol=1e-4)
    np.testing.assert_allclose(gradients, np.array(slopes) @ whitening.root.dense(), atol=1e-4)
    return density


@pytest.mark.parametrize("n", [255, 256, 257, 40_000])
@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial", "categorical", "ordinal"])
def test_any_number_of_rows(family, n):
    assert_kernel_equals_objective(samples.model(family, n=n, priors="weak"))


@pytest.mark.parametrize("levels", [80, 600])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "categorical"])
def test_large_factor(family, levels):
    data = samples.simulate(family, n=4000).assign(g=np.arange(4000) % levels)
    assert_kernel_equals_objective(samples.model(family, data=data, terms="x + C(g)", priors="weak"))


def test_sparse_arrays():
    rng = np.random.default_rng(1)
    X = sparse.random_array((3000, 120), density=0.02, rng=rng)
    assert_kernel_equals_objective(bg.GLM.from_arrays(X, rng.poisson(np.exp(X @ np.full(120, 0.3))), "poisson"))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_single_precision_survives_any_units(scale):
    data = samples.simulate("gamma", "identity", n=1000)
    data = data.assign(y=data["y"] * scale, x=1e7 + data["x"], u=data["u"] / scale)
    assert_kernel_equals_objective(samples.model("gamma", "identity", data=data))


def test_threads_share_the_rows(monkeypatch):
    monkeypatch.setattr(target, "ENTRIES_PER_THREAD", 1000)
    density = assert_kernel_equals_objective(samples.model("gamma", n=3001, priors="weak"), threads=3)
    assert not isinstance(density, target.Kernel)


def test_terms_of_one_predictor_add_up():
    rng = np.random.default_rng(1)
    X = sparse.random_array((3000, 120), density=0.02, rng=rng)
    kernel = assert_kernel_equals_objective(bg.GLM.from_arrays(X, rng.poisson(1, 3000), "poisson"))
    u, likelihood = rng.standard_normal(120), kernel.record.likelihood
    value, gradient = kernel(u)
    (whole,) = likelihood.terms
    terms = [whole._replace(entries=whole.entries * part) for part in (whole.indices < 50, whole.indices >= 50)]
    kernel.struct = Struct(kernel.record._replace(likelihood=likelihood._replace(term_count=2, terms=terms)))
    assert kernel(u)[0] == pytest.approx(value, abs=1e-4)
    np.testing.assert_allclose(kernel(u)[1], gradient, atol=1e-4)


SCRIPT = """
import bayesglm as bg
from bayesglm.sampling.kernel import native
posterior = bg.GLM("y ~ 1", {"y": [95, 105] * 50}, "poisson").sample(seed=1)
print(posterior.coef.iloc[0], native.compiled().log_density.cache_hits)
"""


def start(folder, **environment):
    variables = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | environment
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT], cwd=folder, env=variables, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    mean, hits = process.communicate()[0].split()
    return float(mean), int(hits)


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(Path(bg.__file__).parent, tmp_path / "bayesglm", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_cache_serves_two_first_runs_at_once_and_is_never_stale(installed):
    for process in [start(installed), start(installed)]:
        assert finish(process)[0] == pytest.approx(np.log(100), abs=0.002)
    family = installed / "bayesglm/families/poisson.py"
    family.write_text(family.read_text("utf-8").replace("mean = exp(eta)", "mean = 2 * exp(eta)"), "utf-8")
    assert finish(start(installed)) == (pytest.approx(np.log(50), abs=0.002), 1)
    with (installed / "bayesglm/sampling/kernel/driver.py").open("a") as driver:
        driver.write("# an upgrade\n")
    assert finish(start(installed)) == (pytest.approx(np.log(50), abs=0.002), 0)


def test_a_damaged_cache_is_renewed(installed):
    finish(start(installed))
    for file in (installed / "bayesglm/sampling/kernel/__pycache__").glob("*.nb?"):
        # One function's index is emptied, and the other's code is cut short.
        if ("log_density" in file.name) == (file.suffix == ".nbi"):
            file.write_bytes(file.read_bytes()[: 0 if file.suffix == ".nbi" else 100])
    mean = pytest.approx(np.log(100), abs=0.002)
    assert [finish(start(installed)) for _ in range(3)] == [(mean, 0), (mean, 0), (mean, 1)]


def test_nowhere_to_write_a_cache(installed):
    # A file in the way stops even a superuser, whom permissions do not.
    blocked = installed / "bayesglm/sampling/kernel/__pycache__"
    blocked.touch()
    process = start(installed, HOME=str(blocked), XDG_CACHE_HOME=str(blocked), MPLCONFIGDIR=str(installed))
    assert finish(process) == (pytest.approx(np.log(100), abs=0.002), 0)
