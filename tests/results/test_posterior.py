"""Summaries, LOO and predictive checks, against ArviZ and PyMC."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import arviz as az
import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import samples
import xarray
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg


def as_tree(**groups):
    return xarray.DataTree.from_dict(groups)


def draws_of(posterior):
    return xarray.Dataset(dict(posterior.trace.posterior.data_vars))


@pytest.mark.parametrize("family", ["normal", "categorical", "multivariate_normal", "ordinal"])
def test_summary_is_arvizs(result_of, family):
    posterior = result_of(family, "posterior")
    draws, found = draws_of(posterior), posterior.summary()
    # At this setting ArviZ's tail is the 5% one, as in Vehtari et al. (2021).
    with arviz_base.rc_context({"stats.ci_prob": 0.95}):
        expected = arviz_stats.summary(as_tree(posterior=draws), ci_kind="eti", round_to="none").astype(float)
    assert found.columns.tolist() == expected.columns.tolist()
    assert sorted(found.index) == sorted(expected.index)
    exact = found.columns.difference(["sd", "mcse_sd"])  # which differ between the versions of ArviZ
    assert_allclose(found[exact], expected.loc[found.index, exact], rtol=1e-4)
    assert_allclose(found["sd"], expected.loc[found.index, "sd"], rtol=1e-3)
    squares = (draws["coef"] - draws["coef"].mean(("chain", "draw"))) ** 2
    error = arviz_stats.mcse(squares, method="mean") / (2 * draws["coef"].std(("chain", "draw")))
    assert_allclose(found["mcse_sd"][: error.size], np.ravel(error), rtol=1e-3)


def test_summary_of_ratios(result_of):
    posterior = result_of("negative_binomial", "posterior")
    table, ratios = posterior.summary(exponentiate=True, prob=0.975), np.exp(draws_of(posterior)["coef"].sel(term="x"))
    found = table.loc["coef[x]", ["median", "eti97.5_lb", "eti97.5_ub"]]
    assert_allclose(found, [np.median(ratios), *np.quantile(ratios, [0.0125, 0.9875])])
    assert table.index[-1] == "overdispersion"
    assert "theta" not in table.index
    with pytest.raises(bg.BayesGLMError, match="not a ratio"):
        result_of("normal", "posterior").summary(exponentiate=True)


def pymc_log_likelihood(model, posterior):
    """PyMC's own distribution, evaluated at each draw of the coefficients and of `aux`."""
    graph, draws = model.to_pymc(), draws_of(posterior).stack(sample=("chain", "draw"))
    names = [name for name in draws.data_vars if name != "overdispersion"]
    (observed,) = graph.observed_RVs
    density = pm.logp(observed, graph.rvs_to_values[observed])
    function = pm.pytensorf.compile([graph[name] for name in names], density, mode="FAST_COMPILE")
    values = [np.moveaxis(draws[name].values, -1, 0) for name in names]
    return np.reshape(
        [function(*point) for point in zip(*values)], (posterior.trace.posterior.sizes["chain"], -1, posterior.n)
    )


def assert_same_loo(found, expected):
    assert_allclose([found.elpd, found.se, found.p], [expected.elpd, expected.se, expected.p], rtol=1e-5)
    assert_allclose(found.elpd_i, expected.elpd_i, rtol=1e-5)
    assert_allclose(found.pareto_k, expected.pareto_k, atol=1e-4)
    assert (found.n_samples, found.n_data_points) == (expected.n_samples, expected.n_data_points)


@pytest.mark.filterwarnings("ignore:LOO is unreliable", "ignore:Estimated shape", "ignore::bayesglm.ConvergenceWarning")
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in samples.FAMILIES),
        ("poisson", {"exposure": "m"}),
        ("gamma", {"variance_weights": "w"}),
    ],
)
def test_loo_is_arvizs_on_pymcs_log_likelihood(family, options):
    model = samples.model(family, n=40, terms="x", **options)
    posterior = model.sample(75, chains=2, seed=1)
    values = xarray.Dataset({"y": (("chain", "draw", "row"), pymc_log_likelihood(model, posterior))})
    reported = draws_of(posterior).drop_vars("theta", errors="ignore")
    expected = arviz_stats.loo(as_tree(posterior=reported, log_likelihood=values), pointwise=True)
    assert_same_loo(posterior.loo(), expected)
    assert type(posterior.loo()) is type(expected)


def test_loo_and_checks_repeat_rows_by_their_frequency_weights():
    data = samples.simulate("poisson", n=60)
    weighted = samples.model("poisson", data=data, frequency_weights="w").sample(500, seed=1)
    repeated = samples.model("poisson", data=data.loc[data.index.repeat(data["w"])]).sample(500, seed=1)
    repeated = replace(repeated, _parameters=weighted._parameters)
    assert_same_loo(weighted.loo(), repeated.loo())
    pd.testing.assert_frame_equal(weighted.check("sd", by="g"), repeated.check("sd", by="g"))


def test_loo_of_a_linear_model_is_the_exact_one():
    data = samples.simulate("normal", n=60)
    X, y = np.c_[np.ones(60), data["x"]], data["y"].to_numpy()
    hat = X @ np.linalg.pinv(X)
    residual, rest = y - hat @ y, 1 - np.diag(hat)
    variance = (residual @ residual - residual**2 / rest) / 57
    exact = stats.t.logpdf(residual / rest, 57, scale=np.sqrt(variance / rest))
    model = bg.GLM("y ~ x", data.set_axis(range(100, 160)))
    for posterior in (model.sample(seed=1), model.approximate(seed=1)):
        assert_allclose(posterior.loo().elpd_i.sel(row=range(100, 160)), exact, atol=0.08)


def test_loo_warns_of_a_row_that_it_cannot_leave_out():
    data = samples.simulate("normal", n=30)
    data.loc[7, "y"] = 100
    with pytest.warns(bg.BayesGLMWarning, match="LOO is unreliable for 1 of 30"):
        assert bg.GLM("y ~ x", data).sample(seed=1).loo().pareto_k.idxmax() == 7


def test_loo_of_perfectly_predicted_rows():
    data = samples.simulate("bernoulli", n=100)
    data.loc[0, ["x", "y"]] = 1e4, 1
    loo = bg.GLM("y ~ x", data, "bernoulli", priors={"x": bg.priors.Normal(1, 0.1)}).sample(500, seed=1).loo()
    assert loo.elpd_i[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.filterwarnings("ignore::bayesglm.ConvergenceWarning")
def test_loo_needs_enough_posterior_draws():
    model = samples.model("poisson", priors="weak")
    with pytest.raises(bg.BayesGLMError, match="not from the prior"):
        model.sample_prior(seed=1).loo()
    with pytest.raises(bg.BayesGLMError, match="100 draws"):
        model.sample(10, chains=2, seed=1).loo()


@pytest.mark.parametrize("family", ["negative_binomial", "multinomial", "ordinal"])
def test_arviz_takes_the_full_trace(result_of, family):
    posterior = result_of(family, "posterior")
    trace = posterior.full_trace(seed=0)
    loo = az.loo(trace)
    assert (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) == pytest.approx(posterior.loo().elpd, abs=0.05)
    assert "coef" in az.summary(trace).index[0]
    ((name, observed),) = trace.observed_data.data_vars.items()
    assert_allclose(observed, samples.simulate(family, n=120)[name.split(" + ")].squeeze())
    assert_allclose(trace.posterior_predictive[name].mean(), observed.mean(), rtol=0.05)


def test_check_finds_the_zeros_that_a_poisson_model_misses(result_of):
    data = samples.simulate("negative_binomial", n=120)
    wrong = samples.model("poisson", data=data).sample(500, seed=1).check("zeros").loc[0]
    assert wrong["observed"] == (data["y"] == 0).mean()
    assert wrong["p_value"] < 0.025
    assert 0.1 < result_of("negative_binomial", "posterior").check("zeros").loc[0, "p_value"] < 0.9


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_a_true_model_passes_its_check_in_each_group(result_of, family):
    data = samples.simulate(family, n=120)
    if family == "categorical":
        statistic, y = (lambda y: (y == "a").mean()), (data["y"] == "a")
    else:
        statistic, y = "mean", data[samples.RESPONSES.get(family, "y").split(" + ")]
    table = result_of(family, "posterior").check(statistic, by="g", draws=300)
    assert_allclose(table["observed"], np.ravel(y.groupby(data["g"]).mean()))
    assert table["observed"].between(table["lower"], table["upper"]).all()


def test_a_statistic_gets_counts_as_whole_numbers(result_of):
    table = result_of("poisson", "posterior").check(lambda y: np.bincount(y, minlength=3)[:3], draws=50)
    assert table["observed"].tolist() == np.bincount(samples.simulate("poisson", n=120)["y"])[:3].tolist()


def test_prior_predictive_check():
    priors = {"Intercept": bg.priors.Normal(3, 2), "sigma": bg.priors.HalfNormal(1e-6)}
    prior = bg.GLM("z ~ 1", samples.small_table(), priors=priors).sample_prior(20_000, seed=1)
    row = prior.check("mean", draws=20_000).loc[0]
    assert_allclose(row[["lower", "upper"]].astype(float), stats.norm.interval(0.95, 3, 2), atol=0.12)
    assert row["p_value"] == pytest.approx(stats.norm.sf(row["observed"], 3, 2), abs=0.003)
    assert prior.full_trace().prior_predictive["z"].shape == (1, 20_000, 12)


@pytest.mark.parametrize(
    ("family", "statistic", "message"),
    [("poisson", "average", "unknown"), ("poisson", np.unique, "same count"), ("categorical", "mean", "function")],
)
def test_bad_statistics_are_refused(result_of, family, statistic, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        result_of(family, "posterior").check(statistic, draws=50)


def test_loo_on_threads_leaves_the_warning_filters_as_they_were(result_of):
    posterior = result_of("poisson", "posterior")
    expected, before = posterior.loo().elpd, list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda twin: twin.loo().elpd, [replace(posterior) for _ in range(8)]))
    assert found == [expected] * 8
    assert warnings.filters == before
