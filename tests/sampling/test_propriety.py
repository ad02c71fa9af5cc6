"""Draws from proper priors, and refusals where a prior or a posterior is improper."""

import numpy as np
import pytest
import samples
from scipy import stats

import bayesglm as bg
from bayesglm.priors import Cauchy, Exponential, Flat, Gamma, HalfCauchy, HalfNormal, Normal, StudentT

DATA = samples.small_table()


def prior_draws(model):
    return model.sample_prior(3000, seed=1).trace.posterior.isel(chain=0)


def assert_follows(draws, distribution):
    assert stats.kstest(np.asarray(draws), distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (HalfNormal(2), stats.halfnorm(scale=2)),
        (HalfCauchy(2), stats.halfcauchy(scale=2)),
        (Exponential(4), stats.expon(scale=0.25)),
        (Gamma(3, 2), stats.gamma(3, scale=0.5)),
        (Normal(1, 2), stats.truncnorm(-0.5, np.inf, 1, 2)),
    ],
)
def test_draws_follow_explicit_priors(prior, distribution):
    draws = prior_draws(
        bg.GLM("z ~ x", DATA, priors={"x": Cauchy(1, 2), "Intercept": StudentT(4, -1, 3), "sigma": prior})
    )
    assert_follows(draws["coef"].sel(term="Intercept"), stats.t(4, -1, 3))
    assert_follows(draws["coef"].sel(term="x"), stats.cauchy(1, 2))
    assert_follows(draws["sigma"], distribution)


def test_the_weak_intercept_is_drawn_at_the_predictors_means():
    data = DATA.assign(x=DATA["x"] + 2000)
    coef = prior_draws(bg.GLM("b ~ x + I(x**2)", data, "bernoulli", priors="weak"))["coef"].to_numpy()
    assert_follows(coef @ [1, data["x"].mean(), (data["x"] ** 2).mean()], stats.t(7, 0, 5))


def test_cutpoints_are_drawn_in_order():
    cutpoints = prior_draws(bg.GLM("w ~ x", DATA, "ordinal", priors={"x": "weak", "cutpoints": Normal(1, 2)}))[
        "cutpoints"
    ]
    assert_follows(stats.norm.cdf(cutpoints[:, 0], 1, 2), stats.beta(1, 2))
    assert_follows(stats.norm.cdf(cutpoints[:, 1], 1, 2), stats.beta(2, 1))


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_weak_priors_give_a_prior_predictive_distribution(family, link):
    model = samples.model(family, link, n=20, terms="x + g", priors="weak")
    mean = np.asarray(model.sample_prior(100, seed=1).predict_draws())
    low, high = model.family.bounds
    assert ((mean >= low) & (mean <= high) & np.isfinite(mean)).all()
    assert np.array_equal(mean, model.sample_prior(100, seed=1).predict_draws())


@pytest.mark.parametrize(
    ("priors", "named"),
    [("flat", "'Intercept', 'x', 'sigma'"), ("jeffreys", "'Intercept'"), ({"*": Normal(0, 1)}, "'sigma'")],
)
def test_an_improper_prior_has_no_draws(priors, named):
    with pytest.raises(bg.BayesGLMError, match=f'improper for {named}.*"weak"'):
        bg.GLM("z ~ x", DATA, priors=priors).sample_prior()


def test_a_prior_with_no_mass_on_a_positive_parameter_has_no_draws():
    with pytest.raises(bg.BayesGLMError, match="no mass above zero"):
        bg.GLM("z ~ x", DATA, priors={"*": "weak", "sigma": Normal(-50, 1)}).sample_prior()


@pytest.mark.parametrize(("family", "link"), [("normal", "log"), ("normal", "inverse"), ("inverse_gaussian", "log")])
def test_links_under_which_flat_priors_give_an_estimate_but_no_posterior(family, link):
    flat = samples.model(family, link, terms="x")
    for model in (flat, samples.model(family, link, terms="x", priors={"x": "weak"})):
        for call in (model.sample, model.approximate):
            with pytest.raises(bg.BayesGLMError, match=r'improper.*"weak"'):
                call()
    fit, weak = flat.fit(), samples.model(family, link, terms="x", priors="weak").sample(seed=1)
    assert (abs(weak.trace.posterior["coef"].mean(("chain", "draw")).to_numpy() - fit.coef) < 0.2 * fit.se).all()


@pytest.mark.parametrize(
    ("formula", "family", "priors", "data"),
    [
        ("z ~ x", "normal", "flat", DATA[:2]),
        ("z ~ x", "normal", {"sigma": Flat()}, DATA[:3]),
        ("z ~ x", "gamma", "flat", DATA[:2]),
        ("z + k ~ x", "multivariate_normal", {"cov": Flat()}, DATA[:6]),
        ("k ~ x", "negative_binomial", {"theta": Flat()}, DATA),
        ("k ~ x", "negative_binomial", "flat", DATA.assign(k=[0] * 5 + [3, 9] + [0] * 5)),
    ],
)
def test_too_little_information_for_a_flat_auxiliary_prior(formula, family, priors, data):
    with pytest.raises(bg.BayesGLMError, match=r'improper.*"weak"'):
        bg.GLM(formula, data, family, priors=priors).sample()


@pytest.mark.filterwarnings("ignore::bayesglm.ConvergenceWarning")
def test_cauchy_priors_under_separation_warn():
    model = bg.GLM("I(x > 6) ~ x", DATA, "bernoulli", priors={"*": Cauchy(0, 2.5)})
    with pytest.warns(bg.BayesGLMWarning, match=r"no variance.*StudentT\(7"):
        model.sample(100, chains=1, seed=1)
