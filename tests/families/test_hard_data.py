"""Fits that must start, and end, with no help."""

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg

CLOTTING = pd.DataFrame({"u": [5, 10, 15, 20, 30, 40, 60, 80, 100], "y": [118, 58, 42, 35, 27, 25, 21, 19, 18]})
POWERS = {"normal": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}  # of the mean in the variance


def distance_from_the_maximum(family, link, X, y, coef):
    """The scoring step that is left, in standard errors, from the textbook's estimating equations."""
    eta, inverse = X @ coef, samples.INVERSE_LINKS[link]
    mean, slope = inverse(eta), inverse(eta + 1e-100j).imag * 1e100
    sd = mean ** (POWERS[family] / 2)
    residual = (y - mean) / sd
    return np.linalg.norm(np.linalg.qr(X * (slope / sd)[:, None])[0].T @ residual) / residual.std()


@pytest.mark.parametrize(("family", "link"), [pair for pair in samples.FAMILY_LINKS if pair[0] in POWERS])
def test_clotting_times_under_every_link(family, link):
    fit = bg.GLM("y ~ log(u)", CLOTTING, family, link).fit()
    X = np.c_[np.ones(9), np.log(CLOTTING["u"])]
    assert distance_from_the_maximum(family, link, X, CLOTTING["y"].to_numpy(), fit.coef.to_numpy()) < 1e-5


@pytest.mark.parametrize(
    ("family", "link"), [pair for pair in samples.FAMILY_LINKS if "gamma" in pair or "inverse_gaussian" in pair]
)
@pytest.mark.parametrize("seed", range(6))
def test_skewed_predictors_and_responses_in_any_units(family, link, seed):
    rng = np.random.default_rng(seed)
    n, unit = rng.choice([20, 300]), 10.0 ** rng.integers(-8, 9)
    X = np.c_[np.ones(n), rng.lognormal(0, 1.5, n), rng.standard_normal(n)]
    y = unit * rng.gamma(3, np.sqrt(X[:, 1]) * np.exp(X[:, 2]))
    coef = bg.GLM.from_arrays(X, y, family, link).fit().coef.to_numpy()
    assert distance_from_the_maximum(family, link, X, y, coef) < 1e-5


def test_counts_that_span_twelve_orders_of_magnitude():
    X = np.c_[np.ones(60), np.linspace(-3, 25, 60)]
    y = np.random.default_rng(0).poisson(np.exp(X[:, 1]))
    assert distance_from_the_maximum("poisson", "log", X, y, bg.GLM.from_arrays(X, y, "poisson").fit().coef) < 1e-4


@pytest.mark.parametrize("precision", [0.5, 1e5])
def test_shares_at_the_edges_or_with_almost_no_noise(precision):
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 100)

    def distribution(parameters):
        mean = special.expit(parameters[0] + parameters[1] * x)
        return stats.beta(mean * np.exp(parameters[2]), (1 - mean) * np.exp(parameters[2]))

    truth = [-1, 1.5, np.log(precision)]
    y = distribution(truth).rvs(random_state=rng).clip(1e-100, 1 - 1e-12)
    best = optimize.minimize(lambda parameters: -distribution(parameters).logpdf(y).sum(), truth, method="Nelder-Mead")
    assert bg.GLM("y ~ x", {"x": x, "y": y}, "beta").fit().loglik == pytest.approx(-best.fun, abs=1e-3)


def test_negative_binomial_equals_mass():
    # MASS::glm.nb(y ~ x)
    data = {"x": range(1, 13), "y": [0, 5, 1, 9, 2, 14, 3, 25, 6, 4, 41, 12]}
    fit = bg.GLM("y ~ x", data, "negative_binomial").fit()
    assert_allclose([*fit.coef, fit.aux["theta"], fit.loglik], [0.6251857, 0.2226828, 1.589976, -37.30684], rtol=1e-6)


@pytest.mark.parametrize("level", [1, 1e3, 1e8])
def test_negative_binomial_without_overdispersion_is_the_poisson_fit_and_says_so(level):
    x = np.linspace(0, 1, 80)
    data = {"x": x, "y": np.random.default_rng(0).binomial(int(10 * level), 0.3 * np.exp(x))}
    with pytest.warns(bg.BayesGLMWarning, match="no over-dispersion.*Poisson"):
        fit = bg.GLM("y ~ x", data, "negative_binomial").fit()
    poisson = bg.GLM("y ~ x", data, "poisson").fit()
    assert fit.aux["theta"] == np.inf
    assert_allclose([*fit.coef, *fit.se, fit.loglik], [*poisson.coef, *poisson.se, poisson.loglik], rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "value", "complaint"),
    [
        ("poisson", 2.5, "whole numbers"),
        ("negative_binomial", -1, "not be negative"),
        ("binomial", 99, "not exceed the trials"),
        ("multinomial", 0.5, "whole numbers"),
        ("gamma", 0, "be positive"),
        ("inverse_gaussian", -1, "be positive"),
        ("beta", 1, "strictly between"),
        ("dirichlet", 0, "strictly between"),
        ("dirichlet", 0.999, "sum to 1"),
    ],
)
def test_a_response_outside_the_support_is_refused_by_row(family, value, complaint):
    data = samples.simulate(family, n=20)
    column = "y" if "y" in data else "a"
    with pytest.raises(bg.BayesGLMError, match=f"column '{column}.*{complaint}.*row 7"):
        samples.model(family, data=data.assign(**{column: np.where(data.index == 7, value, data[column])})).fit()
