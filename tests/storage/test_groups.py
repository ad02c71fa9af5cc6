"""A result with group effects comes back from a file or a pickle with every digit."""

import pickle
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

import bayesglm as bg
from bayesglm.priors import LKJ, Fixed, HalfNormal


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 240
    g, h, x = np.arange(n) % 12, rng.integers(0, 5, n), rng.standard_normal(n)
    eta = (0.5 + 0.4 * rng.standard_normal(12)[g]) * x + rng.standard_normal(12)[g] + 0.7 * rng.standard_normal(5)[h]
    columns = {"g": np.array(["007", "7", *"abcdefghij"])[g], "h": h / 2, "x": x, "f": rng.choice(list("pqr"), n)}
    noisy = {"y": eta + rng.standard_normal(n), "k": rng.poisson(np.exp(eta / 2))}
    noisy["c"] = np.digitize(eta + rng.logistic(size=n), [-1, 1])
    return pd.DataFrame(columns | noisy | {"a/b": h, "day": pd.Timestamp("2024-02-28") + pd.to_timedelta(g, "D")})


def reloaded(result, folder, include_data=False):
    result.save(folder / "result.nc", include_data=include_data)
    return bg.load(folder / "result.nc")


def assert_alike(loaded, result, data):
    new = pd.concat([data[:5], data[:1].assign(g="unseen")], ignore_index=True)
    assert repr(loaded) == repr(result)
    calls = [lambda r: r.summary(), lambda r: r.simulate(new, draws=3, seed=1)]
    for groups in ("fitted", "average", "zero"):
        calls += [lambda r, g=groups: r.predict(new, groups=g), lambda r, g=groups: r.interval(new, groups=g)]
    for name in result.groups:
        calls += [lambda r, n=name, part=part: getattr(r.groups[n], part) for part in ("sd", "corr", "coef", "se")]
    with warnings.catch_warnings(action="ignore", category=bg.BayesGLMWarning):  # of the unseen level
        for call in calls:
            assert call(loaded).equals(call(result))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (x | g) + (1 | h)", "normal"),
        ("y ~ 1 + (scale(x) + f || g)", "normal"),
        ("y ~ . - k - c - day - `a/b` + (1 | h/g)", "normal"),
        ("k ~ x + (1 | day) + (1 | `a/b`)", "poisson"),
        ("c ~ x + (1 | g)", "ordinal"),
        ("c ~ x + (1 | g)", "categorical"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*holds only for the levels")
def test_fits(formula, family, data, tmp_path):
    fit = bg.GLM(formula, data, family).fit()
    loaded = reloaded(fit, tmp_path)
    assert_alike(loaded, fit, data)
    assert (loaded.loglik, loaded.aic) == (fit.loglik, fit.aic)
    assert loaded.model.spec.predictors.variables == fit.model.spec.predictors.variables
    for whole in (reloaded(fit, tmp_path, True), pickle.loads(pickle.dumps(fit))):
        assert whole.predict().equals(fit.predict())
        assert whole.effects("x").equals(fit.effects("x"))


def test_a_fit_with_its_rows_is_tested_and_compared_as_before(data, tmp_path):
    fit, smaller = (bg.GLM(f"y ~ x + f + ({terms} | g)", data).fit() for terms in ("x", "1"))
    loaded = reloaded(fit, tmp_path, True)
    assert loaded.anova().equals(fit.anova())
    assert loaded.residuals().equals(fit.residuals())
    assert bg.compare({"a": reloaded(fit, tmp_path), "b": smaller}).equals(bg.compare({"a": fit, "b": smaller}))


def test_priors_on_the_groups_and_a_held_sigma(data, tmp_path):
    priors = {"sd_g[x]": Fixed(0.5), "sd_g": HalfNormal(2), "corr_g": LKJ(3), "sigma": Fixed(1)}
    fit = bg.GLM("y ~ x + (x | g)", data, priors=priors).fit()
    loaded = reloaded(fit, tmp_path)
    assert loaded.model.priors == priors
    assert loaded.groups["g"].sd["x"] == pytest.approx(0.5)
    assert_alike(loaded, fit, data)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (x | g) + (1 | h:f)", "normal"),
        ("k ~ x + (1 | `a/b`)", "poisson"),
        ("y + k ~ x + (1 | g)", "multivariate_normal"),
    ],
)
def test_posteriors(formula, family, data, tmp_path):
    with warnings.catch_warnings(action="ignore", category=bg.ConvergenceWarning):  # the run is short
        posterior = bg.GLM(formula, data, family).sample(100, chains=2, seed=1)
    loaded = reloaded(posterior, tmp_path)
    assert_alike(loaded, posterior, data)
    assert loaded.trace.posterior.identical(posterior.trace.posterior)
    assert loaded.diagnostics == posterior.diagnostics
    for whole in (reloaded(posterior, tmp_path, True), pickle.loads(pickle.dumps(posterior))):
        assert whole.check("sd", draws=10).equals(posterior.check("sd", draws=10))


def test_draws_from_the_prior(data, tmp_path):
    prior = bg.GLM("k ~ x + (x | g)", data, "poisson", priors="weak").sample_prior(50, seed=1)
    loaded = reloaded(prior, tmp_path)
    assert loaded.trace.prior.identical(prior.trace.prior) and loaded.diagnostics == prior.diagnostics


def test_other_readers_see_the_effects_which_are_stored_once(data, tmp_path):
    with warnings.catch_warnings(action="ignore", category=bg.ConvergenceWarning):
        posterior = bg.GLM("y ~ x + (x | g)", data).sample(100, chains=2, seed=1)
    posterior.save(tmp_path / "result.nc")
    with xarray.open_dataset(tmp_path / "result.nc", group="posterior") as draws:
        assert draws["sd_g"].dims[2:] == ("term_g",) and draws["corr_g"].dims[2:] == ("term_g", "term_g_2")
        assert draws["level_g"].values.tolist() == sorted(data["g"].unique())
        np.testing.assert_allclose(draws["coef_g"].mean(["chain", "draw"]), posterior.groups["g"].coef)
    with h5py.File(tmp_path / "result.nc") as file:
        assert [name for group in file.values() for name, array in group.items() if array.size >= 200 * 12] == [
            "coef_g"
        ]
