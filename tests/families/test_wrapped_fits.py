"""Fits of wrapped families, against R's and against what must hold of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg


def table():
    """As in wrapped.R."""
    i = np.arange(1, 121)
    x, keep, u = 2 * (i * i * 2**0.5 % 1) - 1, i * i * 3**0.5 % 1 > 0.3, i * i * 5**0.5 % 1
    data = pd.DataFrame({"x": x, "m": 3 + i % 6, "f": 1 + i % 3, "keep": keep, "g": np.resize(list("abc"), len(i))})
    data["count"] = stats.nbinom.ppf(u, 2, 2 / (2 + np.exp(1 + 0.6 * x))) * keep
    data["wins"] = stats.binom.ppf(u, data.m, special.expit(0.3 + x)) * keep
    data["share"] = stats.beta.ppf(u, 2 + x, 3) * keep
    data["time"] = stats.weibull_min.ppf(u, 1.5, scale=np.exp(0.5 * x))
    return data.assign(amount=data.time * keep, positive=data["count"].where(data["count"] > 0))


DATA = table()
LAST = DATA.g == "c"
T4 = {"nu": bg.priors.Fixed(4)}
# The mean's coefficients, their errors and the log-likelihood
FROM_R = [
    ("count ~ x", "zero_inflated_poisson", {}, [1.26428, 0.75573, 0.06955, 0.1048, -260.1467]),
    (
        ["count ~ x", "zero ~ x", "theta ~ x"],
        "zero_inflated_negative_binomial",
        {"frequency_weights": "f"},
        [1.09022, 0.83141, 0.09993, 0.13204, -440.5185],
    ),
    (
        ["wins ~ x", "zero ~ x"],
        "zero_inflated_binomial",
        {"trials": "m"},
        [0.27785, 1.09962, 0.10463, 0.18034, -188.087],
    ),
    (["count ~ x", "zero ~ x"], "hurdle_negative_binomial", {}, [1.06701, 0.92983, 0.149, 0.20709, -231.7433]),
    (["amount ~ x", "shape ~ x"], "hurdle_gamma", {}, [-0.01662, 0.64026, 0.07448, 0.1184, -140.3863]),
    (["share ~ x", "precision ~ x"], "hurdle_beta", {}, [-0.35709, 0.68334, 0.09025, 0.14919, -47.87864]),
    ("positive ~ x", "poisson", {"truncated": (1, None)}, [1.25793, 0.77073, 0.07129, 0.10855, -178.8665]),
    (["time ~ x", "sigma ~ x"], "normal", {"variance_weights": "m"}, [0.94617, 0.4729, 0.06995, 0.10413, -116.3375]),
    ("time ~ x", "weibull", {"event": "keep"}, [0.27339, 0.62112, 0.06903, 0.10931, -94.40598]),
    ("time ~ x", "lognormal", {"event": "keep"}, [-0.0698, 0.53327, 0.08056, 0.1308, -95.1287]),
    ("time ~ x", "student_t", {"censored": (0.4, 1.5), "priors": T4}, [0.8252, 0.45325, 0.06606, 0.112, -115.7219]),
]


@pytest.mark.parametrize(("formula", "family", "options", "expected"), FROM_R, ids=[case[1] for case in FROM_R])
def test_fits_equal_rs(formula, family, options, expected):
    fit = bg.GLM(formula, DATA.dropna() if "truncated" in options else DATA, family=family, **options).fit()
    assert_allclose([*fit.coef.iloc[:2], *fit.se.iloc[:2], fit.loglik], expected, atol=1e-4)


def test_the_mean_of_a_hurdle_count():
    fit = bg.GLM("count ~ x", DATA, family="hurdle_poisson").fit()
    mean = np.exp(fit.coef["Intercept"] + fit.coef["x"] * DATA.x)
    assert fit.aux["zero"] == pytest.approx((DATA["count"] == 0).mean())
    assert_allclose(fit.predict(DATA), (1 - fit.aux["zero"]) * mean / (1 - np.exp(-mean)))


def test_counts_with_no_excess_of_zeros_give_the_plain_fit():
    data = DATA.dropna()
    with pytest.warns(bg.BayesGLMWarning, match="no excess of zeros"):
        fit = bg.GLM("count ~ x", data, family="zero_inflated_poisson").fit()
    plain = bg.GLM("count ~ x", data, family="poisson").fit()
    assert_allclose([*fit.coef, *fit.se, fit.loglik], [*plain.coef, *plain.se, plain.loglik], rtol=1e-6)


def test_censoring_forty_sds_out_and_its_mirror_image():
    data = pd.DataFrame({"y": np.r_[stats.norm.ppf(np.linspace(0.01, 0.99, 99)), 41.0]})
    held = {"sigma": bg.priors.Fixed(1)}
    fit = bg.GLM("y ~ 1", data, censored=(None, 41), priors=held).fit()
    mirrored = bg.GLM("y ~ 1", -data, censored=(-41, None), priors=held).fit()
    best = optimize.minimize_scalar(lambda mu: -stats.norm(mu).logpdf(data.y[:99]).sum() - stats.norm(mu).logsf(41))
    assert_allclose([fit.coef.item(), fit.loglik], [best.x, -best.fun], rtol=1e-6)
    assert_allclose([-mirrored.coef.item(), mirrored.se.item(), mirrored.loglik], [*fit.coef, *fit.se, fit.loglik])


def test_the_fit_the_mean_and_draws_share_the_support_that_a_column_gives():
    data = DATA.assign(entry=DATA.f / 8).query("time > entry")
    fit = bg.GLM("time ~ x", data, family="weibull", truncated=("entry", None)).fit()
    scale = np.exp(fit.coef["Intercept"] + fit.coef["x"] * data.x)
    whole = stats.weibull_min(fit.aux["shape"], scale=scale)
    first = stats.weibull_min(fit.aux["shape"], scale=scale.iloc[0])
    assert fit.loglik == pytest.approx((whole.logpdf(data.time) - whole.logsf(data.entry)).sum())
    assert fit.predict(data).iloc[0] == pytest.approx(first.expect(lb=data.entry.iloc[0], conditional=True))
    assert (fit.simulate(data, seed=0).min("draw").values > data.entry).all()


@pytest.mark.parametrize(
    ("formula", "family", "options", "change", "column"),
    [
        ("count ~ g", "zero_inflated_poisson", {}, {"count": DATA["count"] * ~LAST}, "g[T.c]"),
        (["count ~ x", "zero ~ g"], "hurdle_poisson", {}, {"count": DATA["count"] + LAST}, "zero_g[T.c]"),
        (["amount ~ x", "zero ~ g"], "hurdle_gamma", {}, {"amount": DATA.amount * ~LAST}, "zero_g[T.c]"),
        (["count ~ x", "theta ~ g"], "negative_binomial", {}, {"count": DATA["count"] * ~LAST}, "theta_g[T.c]"),
        ("count ~ g", "hurdle_poisson", {}, {"count": DATA["count"].mask(LAST, 1)}, "g[T.c]"),
        ("count ~ g", "poisson", {"truncated": (0, 30)}, {"count": DATA["count"].mask(LAST, 30)}, "g[T.c]"),
        ("time ~ g", "weibull", {"event": "keep"}, {"keep": DATA.keep & ~LAST}, "g[T.c]"),
        ("time ~ g", "gamma", {"censored": (0.2, None)}, {"time": DATA.time * ~LAST}, "g[T.c]"),
        (["time ~ g", "sigma ~ x"], "normal", {"censored": (0, None)}, {"time": DATA.time * ~LAST}, "g[T.c]"),
    ],
)
def test_separation_is_named_in_its_part(formula, family, options, change, column):
    with pytest.raises(bg.SeparationError) as caught:
        bg.GLM(formula, DATA.assign(**change), family=family, **options).fit()
    assert list(caught.value.columns) == [column]


def test_counts_that_tend_to_the_logarithmic_distribution_have_an_estimate_only_under_priors():
    data = pd.DataFrame({"y": np.r_[np.zeros(20), np.ones(60), 2, 2, 2, 3, 5, 20, 90]})
    with pytest.raises(bg.BayesGLMError, match="logarithmic"):
        bg.GLM("y ~ 1", data, family="hurdle_negative_binomial").fit()
    assert np.isfinite(bg.GLM("y ~ 1", data, family="hurdle_negative_binomial", priors="weak").fit().se).all()


@pytest.mark.parametrize(
    ("response", "family", "options", "message"),
    [
        ("x", "hurdle_gamma", {}, "'x' must not be negative for family='hurdle_gamma'"),
        ("amount", "zero_inflated_poisson", {}, "whole numbers.*hurdle_gamma"),
        ("amount", "hurdle_beta", {}, "be under 1"),
        ("keep", "zero_inflated_binomial", {}, "needs trials="),
        ("amount", "hurdle_gamma", {"censored": (None, 2)}, "censored= can be used with .* not 'hurdle_gamma'"),
        ("time", "weibull", {"event": "f"}, "'f' must be True or 1.*1 and 2 could mean either"),
        ("time", "normal", {"censored": (2, 1)}, "low < high"),
        ("time", "normal", {"truncated": ("x", -0.5)}, "'x' must keep the lower limit of truncated= under the upper"),
        ("time", "normal", {"truncated": (1, None)}, "'time' must lie within the limits of truncated="),
        ("time", "normal", {"censored": (1, None), "event": "keep"}, "where its event was not seen"),
        ("amount", "normal", {"censored": (0, None), "truncated": (0, None)}, "nothing is possible"),
        ("count", "poisson", {"truncated": (0, None)}, r"inclusive.*truncated=\(1, None\)"),
        ("time", "poisson", {"censored": (None, 3)}, "whole numbers"),
    ],
)
def test_refusals(response, family, options, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM(f"{response} ~ m", DATA, family=family, **options)
