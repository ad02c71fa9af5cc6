"""What a fit says of its smooths. smooths.R gives the figures from mgcv."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg
from bayesglm.classical.chi_square import upper_tail


def table():
    i = np.arange(1, 301)
    x, z, u, g = i * 0.7548776662 % 1, i * 0.5698402910 % 1, i**2 * 0.6180339887 % 1, np.array(list("abc"))[i % 3]
    eta = 0.5 * np.sin(6 * x) + 0.2 * (g == "b")
    data = pd.DataFrame({"x": x, "z": z, "g": g, "y": eta + stats.norm.ppf(u), "site": i % 25})
    return data.assign(count=stats.poisson.ppf(u, np.exp(eta)), shifted=data["y"] + np.sin(data["site"]))


DATA = table()


def fit_of(formula, family="normal", data=DATA, **options):
    return bg.GLM(formula, data, family, **options).fit()


@pytest.mark.parametrize("df", [1, 2.5, 20, 1e7, np.inf])
@pytest.mark.parametrize("terms", [1, 2, 30, 199])
def test_equal_weights_give_chi_square_and_f(terms, df):
    law = stats.chi2(terms, scale=1 / terms) if df == np.inf else stats.f(terms, df)
    for value in law.isf([1 - 1e-6, 0.5, 0.05, 1e-12]):
        assert upper_tail(3 * value * terms, np.full(terms, 3.0), df) == pytest.approx(law.sf(value), rel=1e-6, abs=0)


@pytest.mark.parametrize("value", [0.01, 3, 400])
def test_unequal_weights_in_pairs_give_a_sum_of_exponentials(value):
    expected = (2 * np.exp(-value / 4) - 0.1 * np.exp(-value / 0.2)) / 1.9
    assert upper_tail(value, np.array([2, 2, 0.1, 0.1])) == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("formula", "family", "p_values", "g", "loglik", "edf"),
    [
        ("y ~ g + s(x) + s(z)", "normal", [0, 0.3806424], 0.6171635, -419.103402, 7.962491),
        ("count ~ g + s(x) + s(z)", "poisson", [0, 0.4283851], 0.4087883, -404.808880, 8.923836),
        ("y ~ g + s(x, by=g)", "normal", [0, 0.01331066, 0.05544703], 0.6301664, -410.094572, 7.824343),
        ("y ~ g + s(x, cyclic=True)", "normal", [0], 0.7076729, -421.175379, 6.519140),
        ("shifted ~ g + s(x) + (1 | site)", "normal", [0], 0.6153914, -406.450568, 26.581362),
    ],
)
def test_the_tests_and_the_likelihood_equal_those_of_mgcv(formula, family, p_values, g, loglik, edf):
    fit = fit_of(formula, family)
    assert_allclose(fit.smooths["p_value"], p_values, rtol=0.02, atol=1e-6)
    assert fit.anova()["p_value"].to_dict() == pytest.approx({"g": g, **fit.smooths["p_value"]}, abs=1e-3)
    assert (fit.loglik, fit.aic) == pytest.approx((loglik, 2 * (edf + len(fit.aux) - loglik)), abs=0.03)
    assert not fit.notes


def test_the_basis_stays_out_of_the_tables():
    fit, names = fit_of("y ~ g + s(x) + s(z)"), ["Intercept", "g[T.b]", "g[T.c]"]
    for shown in (fit.coef, fit.se, fit.cov, fit.cov.T, fit.summary()):
        assert shown.index.tolist() == names
    assert "[1]" not in repr(fit)
    assert "s(z)" in repr(fit).partition("edf")[2]
    t = stats.t(300 - 7.962491)
    assert_allclose(fit.summary()["upper"] - fit.coef, t.ppf(0.975) * fit.se, rtol=1e-6)
    assert fit.test(names[1:])["p_value"].item() == pytest.approx(0.6171635, 1e-3)
    found = (fit.se["Intercept"], fit.deviance, fit.influence()["leverage"][0])
    assert found == pytest.approx((0.09919431, 287.127995, 0.02074106), 1e-3)


@pytest.mark.parametrize("term", ["s(z)", "s(x, cyclic=True)", "s(x, z)"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_test_does_not_depend_on_the_units(term, unit):
    scaled = DATA.assign(y=unit * DATA["y"], z=DATA["z"] / unit + 5 / unit)
    assert_allclose(fit_of(f"y ~ {term}", data=scaled).smooths, fit_of(f"y ~ {term}").smooths, rtol=5e-3)


def test_p_values_are_uniform_on_noise():
    rng = np.random.default_rng(0)
    fits = [fit_of("y ~ s(x)", data=DATA[:80].assign(y=rng.normal(size=80))) for _ in range(100)]
    assert stats.kstest([fit.smooths["p_value"].item() for fit in fits], "uniform").pvalue > 0.01
    assert sum(bool(fit.notes) for fit in fits) <= 2


def test_a_straight_smooth_compares_as_the_line():
    rows = DATA[DATA["g"] == "b"]
    fits = {"line": fit_of("y ~ x", data=rows), "smooth": fit_of("y ~ s(x)", data=rows)}
    table = bg.compare(fits)
    assert_allclose(*table[["parameters", "loglik", "aic", "bic"]].to_numpy(float), atol=1e-3)
    assert table["against"].isna().all()
    assert fits["smooth"].smooths["p_value"].item() == pytest.approx(fits["line"].summary()["p_value"]["x"], 1e-3)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_a_basis_that_is_too_small_gets_a_note(family):
    rng, eta = np.random.default_rng(0), np.sin(40 * DATA["x"])
    data = DATA.assign(y=rng.normal(eta, 0.5) if family == "normal" else rng.poisson(np.exp(1 + eta)))
    (note,) = (note for note in fit_of("y ~ s(x) + s(z)", family, data).notes if "k=" in note)
    assert "s(x)" in note
    assert not fit_of("y ~ s(x, k=30) + s(z)", family, data).notes


def test_a_smooth_in_a_part_is_named_after_it():
    fit = fit_of(["I(y * exp(sin(5 * z))) ~ s(x)", "sigma ~ s(z)"])
    assert fit.coef.index.tolist() == ["Intercept", "sigma_Intercept"]
    assert fit.smooths["p_value"]["sigma_s(z)"] < 1e-6
    assert "df_denominator" not in fit.anova()


def test_a_ridge_has_an_aic_and_no_tests():
    fit = fit_of("y ~ x + z + g", priors={"*": bg.priors.Ridge()})
    assert "p_value" not in fit.summary()
    assert 2 < fit.aic / 2 + fit.loglik < 6
    assert "sd_ridge[*]" in repr(fit).partition("Intercept  ")[2]


def test_a_ridge_that_interpolates_has_normal_intervals_and_no_aic():
    X = np.random.default_rng(0).normal(size=(30, 80))
    with pytest.warns(bg.BayesGLMWarning, match="exactly"):
        fit = bg.GLM.from_arrays(X, X[:, :40].sum(1), priors={"*": bg.priors.Ridge()}).fit()
    assert_allclose(fit.summary()["upper"], fit.coef + stats.norm.ppf(0.975) * fit.se)
    assert np.isnan(fit.aic)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_of("y ~ x + z + g", priors={"*": bg.priors.Horseshoe(1)}), "no mode.*sample"),
        (lambda: bg.GLM("y ~ s(x)", DATA).fit(cluster="site"), r"ns\(x"),
        (lambda: fit_of("y ~ s(x)").summary(interval="profile"), "wald"),
        (lambda: bg.compare({f: fit_of(f"shifted ~ {f} + (1 | site)") for f in ("x", "s(x)")}), "conditional"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        call()
