"""Posteriors with group effects, against those that a grid gives exactly."""

import numpy as np
import pandas as pd
import pytest
import samples
from scipy import special, stats

import bayesglm as bg
from bayesglm.priors import Fixed, HalfCauchy, HalfNormal, Normal
from bayesglm.sampling import methods

PROBS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
LOG_SD = np.linspace(-12, 8, 2001)


def draws(posterior, name):
    return np.ravel(posterior.trace.posterior[name])


def assert_uniform(shares, posterior):
    """`shares` are the draws' exact distribution function. The bound is four Monte Carlo errors."""
    errors = np.sqrt(PROBS * (1 - PROBS) / posterior.diagnostics.ess)
    np.testing.assert_array_less(abs((shares[:, None] < PROBS).mean(0) - PROBS), 4 * errors)


def grid_cdf(grid, weights):
    return lambda x: np.interp(x, grid, np.cumsum(weights) - weights / 2)


def one_way(levels, sd, rows=6):
    rng, g = np.random.default_rng(levels), np.arange(levels).repeat(rows)
    return pd.DataFrame({"g": g, "y": 10 + sd * rng.standard_normal(levels)[g] + rng.standard_normal(len(g))})


def assert_one_way(posterior, data, prior, sigma):
    """Under flat priors on the mean and on log σ, a balanced layout's likelihood is that of its two sums of squares."""
    means, sd = data.groupby("g")["y"].mean().to_numpy(), np.exp(LOG_SD)[:, None]
    levels, rows, within = len(means), len(data) / len(means), ((data["y"] - means[data["g"]]) ** 2).sum()
    variance = sd**2 + sigma**2 / rows
    between = -(levels - 1) / 2 * np.log(variance) - levels * means.var() / (2 * variance)
    log_density = between - (len(data) - levels) * np.log(sigma) - within / (2 * sigma**2)
    weights = special.softmax(log_density + prior.logpdf(sd) + np.log(sd))
    assert_uniform(grid_cdf(LOG_SD, weights.sum(1))(np.log(draws(posterior, "sd_g"))), posterior)
    # Given the variances, the mean is normal, and so is a level's effect given that.
    sd, mean = draws(posterior, "sd_g"), draws(posterior, "coef")
    noise = (draws(posterior, "sigma") if np.ndim(sigma) else sigma) ** 2 / rows
    assert_uniform(stats.norm.cdf(mean, means.mean(), np.sqrt((sd**2 + noise) / levels)), posterior)
    pooling, first = sd**2 / (sd**2 + noise), draws(posterior, "coef_g")[::levels]
    assert_uniform(stats.norm.cdf(first, pooling * (means[0] - mean), np.sqrt(pooling * noise)), posterior)


@pytest.mark.parametrize(("levels", "sd"), [(2, 1), (5, 0), (5, 30), (60, 0), (60, 2)])
def test_a_one_way_layout_needs_no_second_run(levels, sd):
    data = one_way(levels, sd)
    posterior = bg.GLM("y ~ (1 | g)", data, priors={"sd_g": HalfCauchy(2)}).sample(2000, seed=1)
    assert not posterior.diagnostics.rerun
    assert_one_way(posterior, data, stats.halfcauchy(0, 2), np.geomspace(0.2, 5, 400))


def test_short_trees_among_many_effects():
    data = one_way(300, 1)
    posterior = bg.GLM("y ~ (1 | g)", data, priors={"sd_g": HalfCauchy(2), "sigma": Fixed(1)}).sample(seed=1)
    assert posterior.diagnostics.scheme == "short trees"
    assert_one_way(posterior, data, stats.halfcauchy(0, 2), 1.0)


def test_approximate_corrects_its_draws():
    data = one_way(100, 1)
    posterior = bg.GLM("y ~ (1 | g)", data, priors={"sd_g": HalfCauchy(2)}).approximate(seed=1)
    assert_one_way(posterior, data, stats.halfcauchy(0, 2), np.geomspace(0.7, 1.4, 200))


def test_approximate_refuses_the_long_tail_of_a_variance():
    with pytest.raises(bg.BayesGLMError, match=r"heavier than a normal's.*use sample\(\)"):
        bg.GLM("y ~ (1 | g)", one_way(5, 0)).approximate(seed=1)


def test_approximate_refuses_a_dask_frame():
    frame = pytest.importorskip("dask.dataframe").from_pandas(one_way(50, 1), npartitions=2)
    with pytest.raises(bg.BayesGLMError, match=r"group effects.*frame.compute\(\)"):
        bg.GLM("y ~ (1 | g)", frame).approximate(seed=1)


def test_five_groups_of_which_two_are_all_zeros():
    successes = np.array([0, 0, 3, 7, 10])
    data = {"y": successes, "n": [10] * 5, "g": list("abcde")}
    priors = {"sd_g": HalfNormal(2), "Intercept": Normal(0, 2)}
    posterior = bg.GLM("y ~ (1 | g)", data, "binomial", trials="n", priors=priors).sample(3000, seed=1)
    mean, log_sd, v = np.linspace(-8, 8, 81), np.linspace(-3, 2.5, 111), np.linspace(-6, 6, 241)
    p = special.expit(mean[:, None, None] + np.exp(log_sd)[:, None] * v)
    likelihood = sum(np.log((p**y * (1 - p) ** (10 - y)) @ stats.norm.pdf(v)) for y in successes)
    weights = special.softmax(likelihood - mean[:, None] ** 2 / 8 - np.exp(2 * log_sd) / 8 + log_sd)
    assert_uniform(grid_cdf(log_sd, weights.sum(0))(np.log(draws(posterior, "sd_g"))), posterior)
    assert_uniform(grid_cdf(mean, weights.sum(1))(draws(posterior, "coef")), posterior)


def test_steps_past_a_boundary_are_counted_apart():
    data = {"y": [1, 0, 2, 1, 0, 2, 3, 1, 2, 4, 2, 5], "g": np.arange(4).repeat(3)}
    found = bg.GLM("y ~ (1 | g)", data, "poisson", "identity", {"sd_g": HalfNormal(1)}).sample(seed=1).diagnostics
    assert found.boundary_hits > 0 == found.divergences


@pytest.mark.parametrize("key", ["sd_k", "sd_k[x]"])
def test_held_sds_are_not_diagnosed(key):
    data = samples.simulate("normal").assign(k=np.arange(200) % 8)
    posterior = bg.GLM("y ~ x + (x + u | k)", data, priors={key: Fixed(0.3)}).sample(seed=1)
    assert not posterior.diagnostics.rerun
    np.testing.assert_allclose(posterior.trace.posterior["sd_k"].sel(term_k="x"), 0.3)


def test_the_seed_fixes_the_draws():
    model = bg.GLM("y ~ (1 | g)", one_way(8, 1))
    first, again, other = (draws(model.sample(seed=seed), "coef_g") for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert (first != other).all()


@pytest.mark.parametrize("infer", [bg.GLM.sample, bg.GLM.approximate])
def test_the_effects_count_towards_the_limit_on_draws(infer, monkeypatch):
    monkeypatch.setattr(methods, "MOST_VALUES", 100_000)
    with pytest.raises(bg.BayesGLMError, match="fewer draws"):
        infer(bg.GLM("y ~ (1 | g)", one_way(60, 1)))


def test_many_effects_are_judged_by_their_own_limits():
    sound = {"method": "nuts", "draws": 4000, "ess": 450.0, "rhat": 1.004, "effects_rhat": 1.02}
    assert bg.Diagnostics(**sound).problems == []
    for change in ({"ess": 390.0}, {"rhat": 1.02}, {"effects_rhat": 1.06}, {"effects_rhat": None}):
        assert len(bg.Diagnostics(**sound | change).problems) == 1


@pytest.mark.parametrize("infer", [bg.GLM.sample, bg.GLM.approximate])
@pytest.mark.parametrize("n", [12, 3000])
def test_a_held_sigma_without_groups_gives_a_normal_posterior(infer, n):
    data = samples.simulate("normal", n=n)
    posterior, X = infer(bg.GLM("y ~ x", data, priors={"sigma": Fixed(2)}), seed=1), np.c_[np.ones(n), data["x"]]
    mean, sds = np.linalg.lstsq(X, data["y"])[0], 2 * np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    for shares in stats.norm.cdf(draws(posterior, "coef").reshape(-1, 2), mean, sds).T:
        assert_uniform(shares, posterior)
    assert not posterior.diagnostics.rerun
    np.testing.assert_allclose(draws(posterior, "sigma"), 2)
