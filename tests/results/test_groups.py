"""`result.groups`, and a posterior's summary, trace, LOO and checks with group effects."""

import functools
import pickle

import grouped
import numpy as np
import pandas as pd
import pytest
import samples
from arviz_stats.base import array_stats
from scipy import special, stats

import bayesglm as bg
from bayesglm.results.integrated import level_log_likelihoods

# Whether one outlying row passes the limit on Pareto k depends on the draws, which differ between machines.
pytestmark = pytest.mark.filterwarnings("ignore:LOO is unreliable for [12] of")
DATA = grouped.with_groups("normal")


@functools.cache
def posterior_of(family="normal", terms="x + (x | j)"):
    return grouped.model(family, terms).sample(250, seed=1)


def test_a_balanced_design_has_the_interval_of_its_levels_means():
    rng, g = np.random.default_rng(0), np.arange(6).repeat(5)
    data = pd.DataFrame({"g": g, "y": rng.normal(size=6)[g] + rng.normal(size=30)})
    group = bg.GLM("y ~ 1 + (1 | g)", data, priors={"sigma": bg.priors.Fixed(1)}).fit().groups["g"]
    means = data.groupby("g")["y"].mean()
    total = means.var() * np.array([1, *5 / stats.chi2.ppf([0.95, 0.05], 5)])
    np.testing.assert_allclose(group.summary(0.9)[["estimate", "lower", "upper"]].iloc[0], np.sqrt(total - 1 / 5), 1e-3)
    np.testing.assert_allclose(group.coef["Intercept"], (means - means.mean()) * (1 - 0.2 / total[0]), 1e-4)
    # One standard error up, the sd shrinks the means less. An interval adds that change, and takes its errors there.
    sd = np.sqrt(total[0] - 0.2)
    moved = sd + total[0] * np.sqrt(2 / 5) / (2 * sd)
    wide, shrunk = sd**2 + (moved - sd) ** 2, lambda variance: variance / (variance + 0.2)
    shift = (shrunk(moved**2) - shrunk(sd**2)) * (means - means.mean())
    errors = np.sqrt(0.2 * shrunk(wide) + shrunk(wide) ** 2 * total[0] / 6 + shift**2)
    np.testing.assert_allclose((group.interval()["upper"] - group.coef)["Intercept"], 1.959964 * errors, 1e-3)


def test_levels_without_noise_give_the_errors_of_a_sample_s_sds_and_correlation():
    rng, g, x = np.random.default_rng(0), np.arange(40).repeat(4), np.tile([-1.0, 0, 1, 2], 40)
    own = rng.multivariate_normal([0, 0], [[4, 1], [1, 1]], 40)
    data = {"g": g, "x": x, "y": own[g, 0] + own[g, 1] * x + rng.normal(0, 0.002, 160)}
    table, sd, r = (
        bg.GLM("y ~ x + (x | g)", data).fit().groups["g"].summary(),
        own.std(0, ddof=1),
        np.corrcoef(own.T)[0, 1],
    )
    assert table.index.tolist() == ["sd_g[Intercept]", "sd_g[x]", "corr_g[Intercept, x]"]
    np.testing.assert_allclose(table["estimate"], [*sd, r], 3e-3)
    np.testing.assert_allclose(table["se"], [*sd / np.sqrt(78), (1 - r * r) / np.sqrt(39)], 1e-2)
    np.testing.assert_allclose(table["lower"].iloc[2], np.tanh(np.arctanh(r) - 1.96 / np.sqrt(39)), 1e-2)


def test_the_trace_and_the_summary():
    posterior = posterior_of()
    trace, group = posterior.trace.posterior, posterior.groups["j"]
    assert {name: trace[name].dims[2:] for name in ("sd_j", "corr_j", "coef_j")} == {
        "sd_j": ("term_j",),
        "corr_j": ("term_j", "term_j_2"),
        "coef_j": ("level_j", "term_j"),
    }
    for name, means in (("sd_j", group.sd), ("corr_j", group.corr), ("coef_j", group.coef)):
        np.testing.assert_allclose(trace[name].mean(("chain", "draw")), means)
    np.testing.assert_allclose(trace["coef_j"].std(("chain", "draw"), ddof=1), group.se)
    rows = ["coef[Intercept]", "coef[x]", "sigma", "sd_j[Intercept]", "sd_j[x]", "corr_j[Intercept, x]"]
    assert posterior.summary().index.tolist() == rows
    np.testing.assert_allclose(posterior.summary().iloc[3:, :4], group.summary())
    assert "j: 24 levels" in repr(posterior) and "coef_j" not in repr(posterior)
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(posterior)).predict(), posterior.predict())


def test_names_in_a_trace_are_never_confused():
    data = DATA.assign(**{"j_2": DATA["k"], "a/b": DATA["s"], "a_over_b": DATA["g"]})
    model = bg.GLM("y ~ x + (x | j) + (1 | j_2) + (1 | `a/b`) + (1 | a_over_b)", data, priors="weak")
    trace = model.sample_prior(10, seed=1).trace.posterior
    shapes = {name: trace[name].shape[2:] for name in ("corr_j", "coef_j_2", "coef_a_over_b", "coef_a_over_b_")}
    assert shapes == {"corr_j": (2, 2), "coef_j_2": (5, 1), "coef_a_over_b": (3, 1), "coef_a_over_b_": (6, 1)}
    assert trace["corr_j"].dims[2:] == ("term_j", "term_j_2_")


def test_held_parameters_are_shown_as_held():
    priors = {"sigma": bg.priors.Fixed(0.7), "sd_j": bg.priors.Fixed(0.3)}
    posterior = grouped.model("normal", "x + (1 | j)", priors=priors).sample(250, seed=1)
    np.testing.assert_allclose(posterior.summary()[["mean", "sd"]][2:], [[0.7, 0], [0.3, 0]])
    assert repr(posterior).count("held") == 2 and "NaN" not in repr(posterior)
    assert np.isfinite(posterior.loo().elpd)


def test_the_pointwise_likelihood_and_the_checks_hold_the_effects():
    posterior = posterior_of()
    trace, sigma = posterior.full_trace(seed=1), posterior.trace.posterior["sigma"].to_numpy().reshape(-1, 1)
    own = (trace.posterior["coef"].to_numpy()[:, :, None] + trace.posterior["coef_j"].to_numpy()).reshape(-1, 24, 2)
    mean = own[:, DATA["j"], 0] + own[:, DATA["j"], 1] * DATA["x"].to_numpy()
    expected = stats.norm.logpdf(DATA["y"], mean, sigma)
    np.testing.assert_allclose(trace.log_likelihood["y"].to_numpy().reshape(-1, 240), expected)
    harmonic = -(special.logsumexp(-expected, axis=0) - np.log(1000)).sum()
    assert posterior.loo().elpd == pytest.approx(harmonic, abs=0.5)
    predicted = pd.Series(mean.mean(0)).groupby(DATA["j"]).mean()
    np.testing.assert_allclose(posterior.check("mean", by="j")["predicted"], predicted, atol=0.03)


def test_leaving_out_a_level_of_a_linear_model_has_a_closed_form():
    posterior = posterior_of()
    points, layout, expected = posterior._points, posterior.model.layout, []
    roots, sigma = layout.read("root_j", points), np.exp(points[:, 2, None, None])
    for _, rows in DATA.groupby("j"):
        Z = np.c_[np.ones(len(rows)), rows["x"]]
        cov = Z @ roots @ roots.swapaxes(1, 2) @ Z.T + sigma**2 * np.eye(len(rows))
        residual = (rows["y"].to_numpy() - points[:, :2] @ Z.T)[..., None]
        squares = (residual * np.linalg.solve(cov, residual)).sum((1, 2))
        expected.append(-(squares + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2)
    np.testing.assert_allclose(level_log_likelihoods(posterior.model, points).T, expected, 1e-8)
    found = posterior.loo(by="j")
    smoothed, _ = array_stats.psislw(np.array(expected), axis=-1)
    np.testing.assert_allclose(found.elpd_i, special.logsumexp(smoothed + expected, axis=1), atol=0.05)
    assert found.elpd_i.dims == ("level_j",) and found.n_data_points == 24 and posterior.loo().n_data_points == 240


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_the_levels_integrals_add_up_to_the_marginal_likelihood(family):
    fit = grouped.model(family, "x + (1 | j)", frequency_weights="w").fit(reml=False)
    totals = level_log_likelihoods(fit.model, fit._centre.repeat(3, axis=0)).sum(1)
    np.testing.assert_allclose(totals, fit.loglik, atol=0.03)


def test_levels_of_a_few_binary_rows_are_integrated_accurately():
    data = grouped.binary(60, 3, 3.0)
    fit = bg.GLM("y ~ x + (1 | g)", data, "bernoulli", priors={"sd_g": bg.priors.Fixed(4)}).fit()
    z = np.linspace(-8, 8, 801)
    eta = (fit.coef["Intercept"] + fit.coef["x"] * data["x"].to_numpy())[:, None] + 4 * z
    likelihood = special.expit((2 * data[["y"]].to_numpy() - 1) * eta).reshape(60, 3, -1).prod(1)
    expected = np.log(likelihood @ stats.norm.pdf(z) * 0.02)
    np.testing.assert_allclose(level_log_likelihoods(fit.model, fit._centre)[0], expected, atol=2e-3)


def test_leaving_out_a_level_needs_the_only_factor(result_of):
    with pytest.raises(bg.BayesGLMError, match="no term such as"):
        result_of("normal", "posterior").loo(by="g")
    with pytest.raises(bg.BayesGLMError, match="unknown grouping factor 'k'"):
        posterior_of().loo(by="k")
    with pytest.raises(bg.BayesGLMError, match="one grouping factor, not 'j', 'k'"):
        posterior_of("normal", "x + (1 | j) + (1 | k)").loo(by="j")
