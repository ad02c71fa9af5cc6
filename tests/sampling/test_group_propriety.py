"""Prior draws of group effects, and the grouped models that have no posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesglm as bg
from bayesglm.priors import LKJ, Exponential, Fixed, Flat, Gamma, HalfCauchy, HalfNormal, Normal
from bayesglm.sampling.propriety import require_proper


def table(levels=6, size=5):
    """`between` and `constant` vary between the levels of g alone."""
    rng, g = np.random.default_rng(0), np.arange(levels).repeat(size)
    x, u, noise = rng.standard_normal((3, len(g)))
    between, constant = rng.standard_normal((2, levels))[:, g]
    columns = {"g": g, "h": np.arange(len(g)) % size, "x": x, "u": u, "between": between, "constant": constant}
    return pd.DataFrame(columns).assign(y=constant + noise, k=rng.poisson(3, len(g)), odd=g % 2, third=g % 3)


def check(formula, data, family="normal", link=None, **options):
    model = bg.GLM(formula, data, family, link, **options)
    require_proper(model._problem, model._data)


def prior_draws(model):
    return model.sample_prior(3000, seed=1).trace.posterior.isel(chain=0)


def assert_follows(draws, cdf):
    assert stats.kstest(np.asarray(draws), cdf).pvalue > 0.001


@pytest.mark.parametrize("eta", [0.5, 1, 4])
def test_draws_follow_explicit_priors(eta):
    priors = {"*": "weak", "sd_g": HalfNormal(2), "sd_g[x]": Fixed(0.3), "corr_g": LKJ(eta), "sigma": Fixed(2)}
    draws = prior_draws(bg.GLM("y ~ x + (x + u + h | g)", table(), priors=priors))
    np.testing.assert_allclose(draws["sigma"], 2)
    np.testing.assert_allclose(draws["sd_g"].sel(term_g="x"), 0.3)
    assert_follows(draws["sd_g"].sel(term_g="u"), stats.halfnorm(scale=2).cdf)
    # Under LKJ every correlation of k terms is Beta(η − 1 + k/2, the same) on (−1, 1).
    for i, j in zip(*np.tril_indices(4, -1)):
        assert_follows(draws["corr_g"][:, i, j], stats.beta(eta + 1, eta + 1, -1, 2).cdf)
    z = (draws["coef_g"].sel(level_g=2) / draws["sd_g"]).to_numpy()
    distances = np.einsum("di,dij,dj->d", z, np.linalg.inv(draws["corr_g"]), z)
    assert_follows(distances, stats.chi2(4).cdf)


def test_the_default_prior_is_drawn_at_the_predictors_means():
    data = table().assign(x=lambda d: d["x"] + 2000)
    draws = prior_draws(bg.GLM("k ~ 1 + (x | g) + (x || h)", data, "poisson", priors="weak"))
    sd, at_mean = draws["sd_g"].to_numpy(), np.array([1, data["x"].mean()])
    centred = np.sqrt(np.einsum("di,dij,dj->d", sd * at_mean, draws["corr_g"], sd * at_mean))
    for own in (centred, draws["sd_h"].sel(term_h="Intercept"), sd[:, 1] * 2 * data["x"].std(ddof=0)):
        assert_follows(own, lambda s: 2 * stats.t.cdf(s, 3, 0, 2.5) - 1)


def test_a_bounded_link_truncates_the_effects_too():
    priors = {"Intercept": Normal(1, 0.1), "sd_g": Fixed(1)}
    draws = prior_draws(bg.GLM("k ~ 1 + (1 | g)", table(levels=2), "poisson", "identity", priors))
    eta = draws["coef"].to_numpy() + draws["coef_g"].to_numpy()[..., 0]
    assert_follows(eta[:, 0], stats.truncnorm(-1 / np.hypot(1, 0.1), np.inf, 1, np.hypot(1, 0.1)).cdf)


def test_a_flat_sd_has_no_draws():
    with pytest.raises(bg.BayesGLMError, match="improper for 'sd_g'"):
        bg.GLM("y ~ (1 | g)", table(), priors={"*": "weak", "sd_g": Flat()}).sample_prior()


@pytest.mark.parametrize(
    ("formula", "priors", "needed"),
    [
        ("y ~ 1 + (1 | g)", {}, 3),  # Gelman (2006)
        ("y ~ x + u + (1 | g)", {}, 3),
        ("y ~ between + (1 | g)", {}, 4),
        ("y ~ 1 + (1 | g)", {"Intercept": Normal(0, 1)}, 2),
        ("y ~ x + (x | g)", {}, 5),
    ],
)
def test_a_flat_sd_needs_enough_levels(formula, priors, needed):
    priors = priors | {"sd_g": Flat()}
    check(formula, table(needed), priors=priors)
    with pytest.raises(bg.BayesGLMError, match=f"Flat.. on 'sd_g' needs .* has {needed - 1}; .*HalfCauchy"):
        check(formula, table(needed - 1), priors=priors)


def test_a_flat_sd_is_refused_where_it_cannot_be_checked():
    with pytest.raises(bg.BayesGLMError, match=r"Flat.. on 'sd_g' can leave the posterior improper.*HalfCauchy"):
        bg.GLM("k ~ (1 | g)", table(), "poisson", priors={"sd_g": Flat()}).sample()


def test_a_flat_sd_and_a_flat_sigma_need_a_row_each():
    data, priors = table(3, 2).iloc[:5], {"sd_g": Flat(), "sigma": Flat()}
    check("y ~ x + (1 | g)", data, priors=priors)
    with pytest.raises(bg.BayesGLMError, match="posterior of sigma improper"):
        check("y ~ x + u + (1 | g)", data, priors=priors)


@pytest.mark.parametrize("priors", ["flat", "weak", {"sigma": HalfNormal(1)}])
@pytest.mark.parametrize(
    "formula",
    [
        "constant ~ x + (1 | g)",
        "I(constant + 3 * x + h**2) ~ x + (1 | g) + (1 | h)",
        "I(between + constant * x) ~ (I(x + 2000) | g)",
    ],
)
def test_effects_that_leave_no_residual(formula, priors):
    with pytest.raises(bg.BayesGLMError, match=r"effects of 'g'.* exactly.*nothing bounds sigma.*one row for each"):
        bg.GLM(formula, table(), priors=priors).sample()
    check(formula, table(), priors={"sigma": Fixed(1)})


def test_small_residuals_are_residuals():
    check("I(1000 + constant + 1e-6 * y) ~ x + (1 | g) + (1 | h)", table())


def test_no_residual_in_other_families():
    with pytest.raises(bg.BayesGLMError, match="nothing bounds shape"):
        check("exp(constant + x) ~ x + (1 | g)", table(), "gamma", "log")
    check("exp(constant + x) ~ x + (1 | g)", table(), "gamma", "log", priors={"shape": Exponential(1)})
    check("exp(constant + x) ~ 1 + (1 | g)", table(), "gamma", "log")
    with pytest.raises(bg.BayesGLMError, match="nothing bounds cov"):
        check("y + other ~ x + (1 | g)", table().assign(other=lambda d: d.y + d.between), "multivariate_normal")


def test_effects_that_can_fit_any_response_need_a_proper_prior_on_sigma():
    chain = table(4, 2).assign(h=(np.arange(8) + 1) // 2)  # 4 + 5 levels of rank 8, in 8 rows
    with pytest.raises(bg.BayesGLMError, match=r"nothing bounds sigma.*proper prior"):
        check("y ~ (1 | g) + (1 | h)", chain)
    for prior in ("weak", Gamma(0.5, 1), Fixed(1)):
        check("y ~ (1 | g) + (1 | h)", chain, priors={"sigma": prior})


def test_repeated_rows_leave_no_residual():
    data = table(8, 1).assign(w=2)
    with pytest.raises(bg.BayesGLMError, match="nothing bounds sigma"):
        check("y ~ (1 | g)", data, priors="weak", frequency_weights="w")


def test_a_held_sigma_needs_no_spare_rows():
    check("y ~ x + (1 | g)", table(2, 1), priors={"sigma": Fixed(1)})
    check("k ~ x", table(2, 1), "negative_binomial", priors={"theta": Fixed(1)})


@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        ("odd ~ x + u + (1 | g)", "bernoulli", {}),
        ("odd ~ 1 + (1 | g)", "bernoulli", {"sd_g": HalfCauchy(1)}),
        ("third ~ x + (1 | g)", "ordinal", {}),
    ],
)
def test_one_outcome_in_each_level_outweighs_a_heavy_tail(formula, family, priors):
    with pytest.raises(bg.BayesGLMError, match=r"same throughout each level of 'g'.*'sd_g' improper.*\"weak\""):
        bg.GLM(formula, table(), family, priors=priors).sample()
    check(formula, table(), family, priors="weak")
    check(formula, table(), family, priors={"sd_g": HalfNormal(1)})
    check(formula.replace("| g", "| h"), table(), family)
