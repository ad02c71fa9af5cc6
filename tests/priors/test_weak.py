"""The promises of priors="weak"."""

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import sparse, special

import bayesglm as bg

every_link = pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)


def small_sample(family, link):
    """A risk ratio or difference needs more rows, or its mode has a probability of one, on the link's boundary."""
    return samples.simulate(family, link, 1000 if family == "bernoulli" and link in ("log", "identity") else 40)


def predictions(family, link, data, **options):
    return samples.model(family, link, data=data, priors="weak", **options).fit().predict().to_numpy()


@every_link
def test_the_units_and_origins_of_predictors_do_not_matter(family, link):
    data = small_sample(family, link)
    moved = data.assign(x=(data["x"] + 2000) * 1e6, u=(data["u"] - 5) * -1e-7)
    assert_allclose(predictions(family, link, moved), predictions(family, link, data), rtol=1e-6)


@pytest.mark.parametrize("family", ["normal", "bernoulli", "categorical", "ordinal"])
@pytest.mark.parametrize(
    "terms",
    [
        "x * g + x * u",
        "g + g:x",
        "x + I(x**2) + I(x**3)",
        "(x + I(x**2)) * g",
        "x + u + I(x * u)",
        "0 + x + g",
        "0 + g * x",
    ],
)
def test_the_origin_does_not_matter_in_products_and_powers(family, terms):
    terms = terms.removeprefix("0 + ") if family == "ordinal" else terms
    data = samples.simulate(family, n=60)
    years = data.assign(x=2000 + 30 * data["x"])
    assert_allclose(*(predictions(family, None, d, terms=terms) for d in (years, data)), rtol=1e-5)


@pytest.mark.parametrize(("family", "link"), [pair for pair in samples.FAMILY_LINKS if pair[1] in ("log", "cloglog")])
def test_the_units_of_an_exposure_do_not_matter(family, link):
    data = small_sample(family, link)
    seconds = data.assign(w=data["w"] * 86400)
    assert_allclose(*(predictions(family, link, d, exposure="w") for d in (seconds, data)), rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "link"), [pair for pair in samples.FAMILY_LINKS if pair[0] in ("normal", "gamma", "inverse_gaussian")]
)
def test_the_units_of_the_response_and_of_variance_weights_do_not_matter(family, link):
    data = small_sample(family, link)
    other = predictions(family, link, data.assign(y=data["y"] * 1e5, w=data["w"] * 1e-3), variance_weights="w")
    assert_allclose(other / 1e5, predictions(family, link, data, variance_weights="w"), rtol=1e-6)


def test_each_of_several_responses_has_its_own_units_and_origin():
    data = samples.simulate("multivariate_normal", n=40)
    other = predictions("multivariate_normal", None, data.assign(a=data["a"] * 1e5 + 1e8))
    assert_allclose((other - [1e8, 0]) / [1e5, 1], predictions("multivariate_normal", None, data), atol=1e-7)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_frequency_weights_equal_repeated_rows(family):
    data = samples.simulate(family, n=30)
    rows = data.index.repeat(data["w"])
    weighted = predictions(family, None, data, frequency_weights="w")
    assert_allclose(weighted[rows], predictions(family, None, data.loc[rows]), rtol=1e-6)


def test_trials_equal_their_bernoulli_rows():
    grouped = bg.GLM("k ~ x", {"x": [0, 1, 3], "k": [0, 1, 4], "n": [2, 3, 4]}, "binomial", priors="weak", trials="n")
    single = bg.GLM("y ~ x", {"x": np.repeat([0, 1, 3], [2, 3, 4]), "y": [0] * 4 + [1] * 5}, "bernoulli", priors="weak")
    assert_allclose(grouped.fit().coef, single.fit().coef)


def test_a_sparse_design_gets_the_dense_ones_prior():
    data = samples.simulate("poisson", n=40)
    X = np.c_[np.ones(40), data["g"] == "q", data["x"].clip(lower=0)]
    assert_allclose(
        *(bg.GLM.from_arrays(A, data["y"], "poisson", priors="weak").fit().coef for A in (X, sparse.csr_array(X)))
    )


def test_the_posterior_under_separation_equals_its_integral():
    x = np.array([0.0, 0, 0, 0, 1, 1, 1, 1])
    level, slope = np.meshgrid(np.linspace(-60, 60, 601), np.linspace(-20, 200, 1101))
    prior = ((1 + (level / 5) ** 2 / 7) * (1 + (slope / 5) ** 2 / 7)) ** -4
    density = prior * (special.expit(slope / 2 - level) * special.expit(slope / 2 + level)) ** 4
    mean = np.average(slope, weights=density)
    sd = np.sqrt(np.average((slope - mean) ** 2, weights=density))
    summary = bg.GLM("y ~ x", {"x": x, "y": x}, "bernoulli", priors="weak").sample(3000, seed=1).summary()
    assert_allclose(summary.loc["coef[x]", ["mean", "sd"]].astype(float), [mean, sd], rtol=0.12)


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "ordinal", "poisson", "negative_binomial"])
def test_separation_leaves_a_finite_spread(family):
    data = samples.simulate(family, n=45)
    data.loc[data["g"] == "q", "y"] = data["y"].min()
    with pytest.raises(bg.SeparationError):
        samples.model(family, data=data, terms="g").fit()
    coef = samples.model(family, data=data, terms="g", priors="weak").sample(seed=1).trace.posterior["coef"]
    assert 1 < coef.sel(term="g[T.q]").std(("chain", "draw")).max() < 6  # the prior's own is 5.9


def test_a_strong_effect_keeps_its_size():
    data = {"treated": [0, 1], "k": [5, 95], "n": [100, 100]}
    fit = bg.GLM("k ~ treated", data, "binomial", priors="weak", trials="n").fit()
    assert 0.95 < fit.coef["treated"] / np.log(19**2) < 1


def test_a_strong_ordinal_effect_keeps_its_size():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(300)
    data = {"x": x, "y": pd.qcut(8 * x + rng.logistic(size=300), 8, labels=False)}
    weak, flat = (bg.GLM("y ~ x", data, "ordinal", priors=priors).fit().coef["x"] for priors in ("weak", "flat"))
    assert 0.95 < weak / flat < 1


@pytest.mark.parametrize(("family", "keyword", "expected"), [("binomial", "trials", 1e-4), ("poisson", "exposure", 10)])
def test_a_rare_event_keeps_its_rate(family, keyword, expected):
    model = bg.GLM("k ~ 1", {"k": [10], "n": [100_000]}, family, priors="weak", **{keyword: "n"})
    assert_allclose([model.fit().predict(), model.sample(seed=1).predict()], expected, rtol=0.05)


def test_a_rare_dummy_has_the_prior_of_a_common_one():
    rows = np.arange(5000)
    model = bg.GLM(
        "y ~ rare + common",
        {"y": rows % 3 == 0, "rare": 1 * (rows < 2), "common": rows % 2},
        "bernoulli",
        priors="weak",
    )
    assert [line.split(maxsplit=1)[1] for line in str(model).splitlines()[-2:]] == ["StudentT(nu=7, mu=0, sigma=5)"] * 2


@pytest.mark.parametrize(("rows", "joint"), [(20, 5), (202, 10), (2000, 25)])
def test_many_columns_do_not_add_up_to_a_belief_in_separation(rows, joint):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(rows), rng.standard_normal((rows, 100)) * rng.lognormal(size=100)]
    prior = bg.GLM.from_arrays(X, rng.random(rows) < 0.5, "bernoulli", priors="weak").sample_prior(300, seed=1)
    eta = prior.trace.posterior["coef"].to_numpy()[0] @ (X - X.mean(0)).T
    assert eta.std() == pytest.approx(joint * np.sqrt(7 / 5), rel=0.03)


def test_a_large_gamma_shape_keeps_its_size():
    # MASS::gamma.shape(glm(y ~ log(u), Gamma)) is 538.13
    clotting = {"u": [5, 10, 15, 20, 30, 40, 60, 80, 100], "y": [118, 58, 42, 35, 27, 25, 21, 19, 18]}
    model = bg.GLM("y ~ log(u)", clotting, "gamma", priors="weak")
    assert 400 < model.fit().aux["shape"] < 538.13
    assert 250 < model.sample(seed=1).summary().loc["shape", "mean"] < 538.13


def test_collinear_columns_share_their_effect():
    data = samples.small_table().assign(u=lambda d: 2 * d.x + 1)
    fit = bg.GLM("k ~ x + u + I(3 * x)", data, "poisson", priors="weak").fit()
    assert_allclose(fit.coef.iloc[1:] * [1, 2, 3], 0.1873258 / 3, rtol=1e-2)  # glm(k ~ x, poisson)


@pytest.mark.parametrize("terms", ["x + g", "g + g:x", "g * x"])
def test_the_origin_does_not_matter_in_a_wide_design(terms):
    rng, n, levels = np.random.default_rng(0), 2000, 520
    data = pd.DataFrame({"g": pd.Categorical(np.arange(n) % levels), "x": rng.normal(size=n), "y": rng.poisson(3, n)})
    models = [bg.GLM(f"y ~ {terms}", rows, "poisson", priors="weak") for rows in (data, data.assign(x=data["x"] + 50))]
    assert_allclose(*(model.fit().predict() for model in models), rtol=1e-5)


def test_a_wide_design_has_the_intercepts_prior_at_the_means():
    rng, n, levels = np.random.default_rng(1), 1200, 600
    g, y = np.arange(n) % levels, rng.poisson(2, n)
    priors = {"*": bg.priors.Normal(0, 1), "Intercept (centred)": bg.priors.Normal(3, 0.01)}
    fit = bg.GLM("y ~ C(g)", {"g": g, "y": y}, "poisson", priors=priors).fit()
    X, coef = np.c_[np.ones(n), np.eye(levels)[g][:, 1:]], fit.coef.to_numpy()
    means = X.mean(0)
    slope = (y - np.exp(X @ coef)) @ X - np.r_[0, coef[1:]] - means * (means @ coef - 3) / 0.01**2
    assert_allclose(slope, 0, atol=1e-6)
