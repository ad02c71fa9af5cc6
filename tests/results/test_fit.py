"""Tests of terms and diagnostics in the cases that no peer covers."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg

DATA = samples.small_table()


@pytest.mark.parametrize("family", ["categorical", "multinomial", "beta", "dirichlet", "negative_binomial", "ordinal"])
def test_anova_is_twice_the_loss_of_likelihood(result_of, family):
    fit, smaller = result_of(family), samples.model(family, n=120, terms="x + u").fit()
    statistic, df = 2 * (fit.loglik - smaller.loglik), fit.coef.size - smaller.coef.size
    found = fit.anova().loc["g", ["df", "statistic", "p_value"]]
    assert_allclose(found, [df, statistic, stats.chi2.sf(statistic, df)], rtol=1e-6)


def test_anova_leaves_the_terms_of_an_interaction_alone():
    assert bg.GLM("k ~ x * g + t", DATA, "poisson").fit().anova().index.tolist() == ["t", "x:g"]
    assert bg.GLM("k ~ 1", DATA, "poisson").fit().anova().empty


@pytest.mark.parametrize("terms", ["0 + g", "0 + g + I(x - 6)"])
def test_anova_says_when_the_smaller_model_has_no_maximum(terms):
    with pytest.warns(bg.BayesGLMWarning, match="no test of 'g'"):
        assert np.isnan(bg.GLM(f"z ~ {terms}", DATA, "gamma").fit().anova().loc["g", "p_value"])


def test_too_few_clusters_give_no_test():
    with pytest.warns(bg.BayesGLMWarning, match="no test of 'g'.*singular"):
        bg.GLM("k ~ x + g", DATA, "poisson").fit(cluster="b").anova()


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_leverages_add_up_to_the_parameters_of_the_mean(result_of, family):
    fit = result_of(family)
    size = {"multivariate_normal": 5, "ordinal": 4 + 3}.get(family, fit.coef.size)
    assert fit.influence()["leverage"].sum() == pytest.approx(size)
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(fit.deviance)


def test_leverage_under_a_prior_is_that_of_ridge_regression():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((8, 12)), rng.poisson(2, 8)
    fit = bg.GLM.from_arrays(X, y, "poisson", priors={"*": bg.priors.Normal(0, 0.5)}).fit()
    weighted = X * np.sqrt(fit.predict().to_numpy())[:, None]
    hat = weighted @ np.linalg.solve(weighted.T @ weighted + 4 * np.eye(12), weighted.T)
    assert_allclose(fit.influence()["leverage"], np.diag(hat), rtol=1e-6)


def test_a_row_that_alone_sets_a_coefficient_has_no_cooks_distance():
    row = bg.GLM("z ~ x + I(x == 3)", DATA).fit().influence().loc[2]
    assert_allclose(row, [1, np.nan])


def test_a_row_predicted_with_certainty_adds_nothing_to_the_dispersion():
    data = DATA.assign(x=[*range(11), 50_000])
    far, without = (bg.GLM("b ~ x", rows, "bernoulli").fit(se="quasi") for rows in (data, data[:-1]))
    assert far.dispersion * 10 == pytest.approx(without.dispersion * 9)
    assert far.residuals("pearson")[11] == 0


def test_summary_of_ratios():
    fit = bg.GLM("k ~ x", DATA, "poisson").fit()
    row, (b, se) = fit.summary(exponentiate=True, prob=0.9).loc["x"], (0.1873258, 0.0349673)
    expected = [np.exp(b), np.exp(b) * se, b / se, *np.exp(stats.norm.interval(0.9, b, se))]
    assert_allclose(row[["estimate", "se", "statistic", "lower", "upper"]], expected, rtol=1e-5)


def test_a_profile_that_meets_the_links_boundary_says_so():
    data = {"x": [0, 0, 1, 1, 2, 2, 3], "y": [0, 0, 4, 5, 1, 1, 1]}
    fit = bg.GLM("y ~ x", data, "poisson", "identity").fit()
    with pytest.warns(bg.BayesGLMWarning, match="boundary"):
        assert fit.summary(interval="profile")[["lower", "upper"]].isna().any(axis=None)


def test_intervals_of_many_classes_are_the_delta_method():
    rng, classes = np.random.default_rng(0), 30
    data = {"x": rng.standard_normal(900), "y": np.arange(900) % classes}
    fit = bg.GLM("y ~ x", data, "categorical").fit()
    share = fit.predict({"x": [0.7]}).to_numpy()[0]
    gradient = np.kron((np.eye(classes) - share)[:, :-1] / (1 - share[:, None]), [1, 0.7])  # of each logit
    margin = stats.norm.ppf(0.975) * np.sqrt(np.diag(gradient @ fit.cov.to_numpy() @ gradient.T))
    assert_allclose(fit.interval({"x": [0.7]})["upper"].iloc[0], special.expit(special.logit(share) + margin))


@pytest.mark.parametrize("unit", [1e-10, 1, 1e10])
def test_a_contrast_is_nan_unless_it_is_estimable(infer, unit):
    data = samples.simulate("normal", n=90).assign(h=np.resize(list("uv"), 90), x=lambda d: unit * d["x"])
    data = data.query("g != 'p' or h != 'u'")
    with pytest.warns(bg.BayesGLMWarning, match="collinear"):
        result = infer(bg.GLM("y ~ x + g * h", data))
    for contrast in ("g[T.q]", "Intercept", "g[T.r]:h[T.v]", "x + h[T.v]"):
        with pytest.warns(bg.BayesGLMWarning, match="not estimable"):
            assert result.contrast(contrast).isna().all(axis=None)
    cells = bg.GLM("y ~ 0 + x + cell", data.assign(cell=data["g"] + data["h"])).fit()
    for contrast, same in {"x": "x", "g[T.r] - g[T.q]": "cell[ru] - cell[qu]"}.items():
        found, expected = result.contrast(contrast).iloc[0], cells.contrast(same).iloc[0]
        assert found["estimate"] == pytest.approx(expected["estimate"], abs=0.15 * expected["se"])


def test_what_has_no_meaning_is_refused(result_of):
    weak, robust = bg.GLM("z ~ x", DATA, priors="weak").fit(), bg.GLM("z ~ x", DATA).fit(se="robust")
    assert "p_value" not in weak.summary()
    for call, message in [
        (weak.anova, "flat"),
        (lambda: robust.summary(interval="profile"), "wald"),
        (lambda: robust.summary(exponentiate=True), "not a ratio"),
        (lambda: robust.residuals("student"), "unknown"),
        (lambda: result_of("ordinal").residuals("working"), "no working residuals"),
        (lambda: bg.GLM("z ~ x", DATA).fit(cluster=np.ones(12)), "two clusters"),
    ]:
        with pytest.raises(bg.BayesGLMError, match=message):
            call()
