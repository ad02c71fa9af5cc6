"""Fits of Student's t, lognormal, Weibull, Tweedie and beta-binomial, against SciPy and the simpler families."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg

DISTRIBUTIONS = {
    "student_t": lambda eta, m, sigma, nu: stats.t(nu, eta, sigma),
    "lognormal": lambda eta, m, sigma: stats.lognorm(sigma, scale=np.exp(eta)),
    "weibull": lambda eta, m, shape: stats.weibull_min(shape, scale=np.exp(eta)),
    "beta_binomial": lambda eta, m, phi: stats.betabinom(m, phi * special.expit(eta), phi * special.expit(-eta)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_fit_maximizes_scipys_likelihood(name):
    data = samples.simulate(name)
    fit = samples.model(name, data=data, terms="x").fit()

    def loss(parameters):
        rows = DISTRIBUTIONS[name](parameters[0] + parameters[1] * data["x"], data["m"], *np.exp(parameters[2:]))
        return -(rows.logpmf if name == "beta_binomial" else rows.logpdf)(data["y"]).sum()

    best = optimize.minimize(loss, np.ones(size := 2 + len(fit.aux)), bounds=[(-5, 5)] * size, tol=1e-13)
    assert_allclose([*fit.coef, *np.log([*fit.aux.values()])], best.x, atol=1e-4)
    assert_allclose(fit.loglik, -best.fun, atol=1e-7)


def test_a_gross_outlier_does_not_move_students_fit():
    data = samples.simulate("student_t")
    clean = samples.model("student_t", data=data).fit()
    data.loc[0, "y"] = 1e12
    assert_allclose(samples.model("student_t", data=data).fit().coef, clean.coef, atol=0.1)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_tweedie_in_other_units(unit):
    data = samples.simulate("tweedie")
    fit, other = (samples.model("tweedie", data=data.assign(y=data["y"] * each)).fit() for each in (1, unit))
    assert_allclose(other.coef - fit.coef, [np.log(unit), 0, 0, 0, 0], atol=1e-7)
    power = fit.aux["power"]
    assert other.aux == pytest.approx({"dispersion": fit.aux["dispersion"] * unit ** (2 - power), "power": power})


def test_tweedie_amounts_for_each_unit_of_exposure_are_the_totals():
    # A total over the exposure w has the mean wμ and the dispersion φw¹⁻ᵖ.
    data, held = samples.simulate("tweedie"), {"power": bg.priors.Fixed(1.4)}
    rates = bg.GLM("I(y / w) ~ x", data, "tweedie", priors=held, variance_weights="w").fit()
    totals = bg.GLM(["y ~ x", "dispersion ~ offset(-0.4 * log(w))"], data, "tweedie", priors=held, exposure="w").fit()
    assert_allclose([*rates.coef, np.log(rates.aux["dispersion"])], totals.coef, rtol=1e-6)
    assert rates.loglik == pytest.approx(totals.loglik + np.log(data["w"][data["y"] > 0]).sum())


@pytest.mark.parametrize(
    ("name", "simpler", "link", "limit", "response"),
    [
        ("student_t", "normal", None, {"nu": np.inf}, "x + w"),
        ("tweedie", "gamma", "log", {"power": 2}, "exp(2 * x + u * (w + x))"),
        ("beta_binomial", "binomial", None, {"precision": np.inf}, "m // 2"),
    ],
)
def test_a_limit_is_the_simpler_fit(name, simpler, link, limit, response):
    data = samples.simulate(name).eval(f"y = {response}", engine="python")
    with pytest.warns(bg.BayesGLMWarning, match=f"this is the {simpler} fit"):
        fit = samples.model(name, data=data, terms="x").fit()
    expected = samples.model(simpler, link, data=data, terms="x").fit()
    assert limit.items() <= fit.aux.items()
    assert_allclose([*fit.coef, fit.loglik], [*expected.coef, expected.loglik], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "formula", "term"),
    [
        ("tweedie", "y ~ g", "'g"),
        ("tweedie", ["y ~ x", "dispersion ~ g"], "'dispersion_g"),
        ("beta_binomial", "y ~ g", "'g"),
        ("beta_binomial", ["y ~ x", "precision ~ g"], "'precision_g"),
    ],
)
def test_a_level_of_zeros_is_separation_in_either_part(name, formula, term):
    data, trials = samples.simulate(name), "m" if name == "beta_binomial" else None
    with pytest.raises(bg.SeparationError, match=term):
        bg.GLM(formula, data.assign(y=data["y"] * (data["g"] != "q")), name, trials=trials).fit()


def test_the_beta_binomial_needs_trials():
    with pytest.raises(bg.BayesGLMError, match="needs trials="):
        bg.GLM("y ~ x", samples.simulate("bernoulli"), "beta_binomial")


@pytest.mark.parametrize(
    ("name", "response", "advice"),
    [("tweedie", "y", "for counts use family='negative_binomial'"), ("beta_binomial", "m * (y > 2)", "'bernoulli'")],
)
def test_a_response_that_drives_aux_to_its_other_end_is_refused(name, response, advice):
    data = samples.simulate("poisson").eval(f"y = {response}", engine="python")
    with pytest.raises(bg.BayesGLMError, match=advice):
        samples.model(name, data=data).fit()
