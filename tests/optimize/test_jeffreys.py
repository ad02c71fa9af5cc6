"""Jeffreys' prior, against R's brglm2 and against its definition."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special

import bayesglm as bg

DATA = samples.small_table().assign(s=lambda d: 1 * (d.x > 6), m=lambda d: d.k + d.t, k0=lambda d: d.k * (d.g != "b"))


# glm(formula, family, method = "brglmFit", type = "MPL_Jeffreys"); x separates s, and k0 is zero in group b
@pytest.mark.parametrize(
    ("formula", "family", "link", "options", "expected"),
    [
        ("b ~ x + g", "bernoulli", "logit", {}, [-1.36908229, 0.248924053, -1.21884838, 0.472076222]),
        ("b ~ x + g", "bernoulli", "probit", {}, [-0.925713823, 0.168311604, -0.83639284, 0.262537878]),
        ("b ~ x + g", "bernoulli", "cloglog", {}, [-1.13381247, 0.181145957, -0.940209192, -0.0420613558]),
        ("s ~ x", "bernoulli", "logit", {}, [-6.03083609, 0.927820937]),
        ("s ~ x", "bernoulli", "probit", {}, [-3.40722698, 0.524188765]),
        ("s ~ x", "bernoulli", "cloglog", {}, [-4.46018625, 0.627656299]),
        ("k ~ x", "binomial", "logit", {"trials": "m"}, [0.145294278, 0.11245856]),
        ("k0 ~ x + g", "poisson", "log", {"exposure": "t"}, [0.281540783, 0.0845605169, -3.63360152, 0.236792328]),
        ("k ~ x", "poisson", "sqrt", {}, [1.0138806, 0.238433036]),
        ("k ~ x", "poisson", "identity", {}, [-0.0435332055, 1.10926152]),
        ("z ~ x", "gamma", "log", {}, [0.822575176, 0.171609568]),
        ("z ~ x", "normal", "identity", {}, [0.16969697, 1.22517483]),
        # brmultinom(g ~ x + s, ref = 3, type = "AS_mean")
        (
            "g ~ x + s",
            "categorical",
            None,
            {},
            [[1.94062388, 1.09111313], [-0.554463966, -0.277231983], [3.32678379, 1.6633919]],
        ),
    ],
)
def test_equals_brglm2(formula, family, link, options, expected):
    assert_allclose(bg.GLM(formula, DATA, family, link, "jeffreys", **options).fit().coef, expected, atol=1e-6)


def test_a_saturated_model_adds_a_half_to_each_cell():
    data = {"g": list("aaaabbbb"), "y": [0, 1, 0, 1, 1, 1, 1, 1]}
    fit = bg.GLM("y ~ g", data, "bernoulli", priors="jeffreys").fit()
    assert_allclose(fit.coef, [0, np.log(4.5 / 0.5)], atol=1e-8)
    assert_allclose(fit.se**2, np.cumsum([2 / 2.5, 1 / 4.5 + 1 / 0.5]), rtol=1e-4)


def test_frequency_weights_equal_repeated_rows():
    weighted = bg.GLM("s ~ x", DATA, "bernoulli", priors="jeffreys", frequency_weights="w").fit()
    repeated = bg.GLM("s ~ x", DATA.loc[DATA.index.repeat(DATA["w"])], "bernoulli", priors="jeffreys").fit()
    assert_allclose([weighted.coef, weighted.se], [repeated.coef, repeated.se], rtol=1e-5)


def test_separated_ordinal_data_equals_the_definition():
    x, y = np.arange(6.0), np.array([0, 0, 1, 1, 2, 2])

    def probabilities(parameters):
        below = 1 / (1 + np.exp(parameters[0] * x[:, None] - parameters[1:]))
        return np.diff(below, prepend=0, append=1)

    def loss(parameters):
        p = probabilities(parameters)
        slopes = np.array([probabilities(parameters + 1e-50j * step).imag.ravel() * 1e50 for step in np.eye(3)])
        return -np.log(p[range(6), y]).sum() - np.linalg.slogdet(slopes / p.ravel() @ slopes.T)[1] / 2

    fit = bg.GLM("y ~ x", {"x": x, "y": y}, "ordinal", priors="jeffreys").fit()
    expected = optimize.minimize(loss, [1.0, 2.0, 4.0], method="Nelder-Mead", options={"xatol": 1e-7}).x
    assert_allclose([*fit.coef, *fit.aux["cutpoints"]], expected, rtol=1e-5)


def test_wide_separated_data_solves_firths_equations():
    X = np.c_[np.ones(80), np.random.default_rng(0).standard_normal((80, 20))]
    y = X[:, 1] > 0
    p = special.expit(X @ bg.GLM.from_arrays(X, y, "bernoulli", priors="jeffreys").fit().coef.to_numpy())
    leverage = (np.linalg.qr(X * np.sqrt(p * (1 - p))[:, None])[0] ** 2).sum(1)
    assert_allclose((y - p + leverage * (0.5 - p)) @ X, 0, atol=1e-6)


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_with_plenty_of_data_it_is_near_the_maximum_likelihood(family, link):
    flat, penalized = (samples.model(family, link, terms="x", priors=p).fit() for p in ("flat", "jeffreys"))
    assert np.max(abs(penalized.coef - flat.coef) / flat.se) < 0.15


@pytest.mark.parametrize("call", ["sample", "approximate"])
def test_it_has_no_posterior_here(call):
    with pytest.raises(bg.BayesGLMError, match=r'for fit\(\).*"weak"'):
        getattr(bg.GLM("s ~ x", DATA, "bernoulli", priors="jeffreys"), call)()
