"""The sampler against posteriors that are known exactly, and its behaviour as a long-running call."""

import io
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.formula.api as smf
from scipy import special, stats

import bayesglm as bg
from bayesglm.priors import Cauchy, HalfNormal, Normal
from bayesglm.sampling import diagnostics, native_engine, progress, short_trees
from bayesglm.sampling.native_engine import NativeEngine

PROBS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])


def draws(posterior, name):
    found = posterior.trace.posterior
    return np.ravel(found[name] if name in found else found["coef"].sel(term=name))


def assert_uniform(shares, posterior):
    """`shares` are the draws' exact distribution function. The bound is four Monte Carlo errors."""
    errors = np.sqrt(PROBS * (1 - PROBS) / posterior.diagnostics.ess)
    np.testing.assert_array_less(abs((shares[:, None] < PROBS).mean(0) - PROBS), 4 * errors)


def grid_cdf(grid, log_density):
    weights = special.softmax(log_density)
    return lambda x: np.interp(x, grid, np.cumsum(weights) - weights / 2)


@pytest.mark.parametrize("n", [8, 30, 3000])
def test_linear_model_equals_student_t(n):
    data = samples.simulate("normal", n=n)
    exact, posterior = smf.ols("y ~ x + u", data).fit(), bg.GLM("y ~ x + u", data).sample(5000, seed=1)
    for name in exact.params.index:
        assert_uniform(stats.t.cdf(draws(posterior, name), n - 3, exact.params[name], exact.bse[name]), posterior)
    assert_uniform(stats.chi2.sf(exact.ssr / draws(posterior, "sigma") ** 2, n - 3), posterior)


@pytest.mark.parametrize(("events", "short"), [(1, False), (1, True), (5, True), (60, True), (2000, True)])
def test_poisson_rates_equal_gamma_with_trees_of_either_kind(events, short, monkeypatch):
    if not short:
        monkeypatch.setattr(short_trees, "choose", lambda *_: None)
    y = np.r_[events, np.random.default_rng(0).poisson(3, 2000)]
    rare = np.arange(len(y)) == 0
    posterior = bg.GLM.from_arrays(np.c_[rare, ~rare], y, "poisson").sample(10_000, seed=1)
    statistics = posterior.trace.sample_stats
    assert (np.ptp(statistics["step_size"].values) == 0) == short == ("short trees" in str(posterior.diagnostics))
    # The kinetic energy is half a χ² on two degrees of freedom.
    kinetic = (statistics["energy"] + statistics["lp"]).values
    np.testing.assert_allclose(kinetic.mean(1), 1, atol=0.06)
    assert kinetic.min() > -1e-9
    assert_uniform(stats.gamma.cdf(np.exp(draws(posterior, "x0")), events), posterior)
    assert_uniform(stats.gamma.cdf(2000 * np.exp(draws(posterior, "x1")), y[1:].sum()), posterior)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_short_trees_keep_a_skewed_posterior_exact(depth, monkeypatch):
    monkeypatch.setattr(native_engine, "fit_warp", lambda *_: None)
    monkeypatch.setattr(short_trees, "COSTLY_FROM", 0)
    monkeypatch.setattr(short_trees, "REQUIREMENTS", {depth: short_trees.Requirement(0, 0)})
    monkeypatch.setattr(diagnostics, "SMALLEST_ESS_SHARE", 0)
    posterior = bg.GLM("y ~ 1", {"y": [1] * 12 + [0] * 200}, "bernoulli").sample(20_000, seed=1)
    assert posterior.trace.sample_stats["tree_depth"].max() == depth
    assert_uniform(stats.beta.cdf(special.expit(draws(posterior, "Intercept")), 12, 200), posterior)


def test_the_far_tail_has_its_share_over_many_runs():
    y, rare = np.r_[16, np.random.default_rng(0).poisson(3, 2999)], np.arange(3000) == 0
    model, quantile = bg.GLM.from_arrays(np.c_[rare, ~rare], y, "poisson"), np.log(stats.gamma.ppf(0.001, 16))
    runs = [model.sample(seed=seed) for seed in range(100)]
    assert not any(run.diagnostics.rerun for run in runs)
    assert np.mean([draws(run, "x0") < quantile for run in runs]) == pytest.approx(0.001, rel=0.25)


def test_a_rare_reference_level_rules_out_short_trees_unless_it_is_warped(monkeypatch):
    g = np.r_[0, 1 + np.arange(3000) % 30]
    y = np.r_[3, np.random.default_rng(0).poisson(3, 3000)]
    data = {"g": g, "y": y, "x": np.random.default_rng(1).standard_normal(3001)}
    model = bg.GLM("y ~ x + C(g)", data, "poisson")
    assert model.sample(seed=1).diagnostics.scheme == "short trees"
    monkeypatch.setattr(native_engine, "fit_warp", lambda *_: None)
    assert model.sample(seed=1).diagnostics.scheme == "ordinary"


def test_more_rare_levels_than_are_warped_rule_out_short_trees():
    g = np.arange(1000) % 100
    y = 1 * (np.arange(1000) < 600)  # six events in each level
    X = 1.0 * (g[:, None] == np.arange(100))
    assert bg.GLM.from_arrays(X, y, "poisson").sample(seed=1).diagnostics.scheme == "ordinary"


@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_sigma_equals_student_t(seed):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(50_000)
    y = 100 + x + 1e-11 * rng.standard_normal(50_000)
    exact = smf.ols("r ~ x", pd.DataFrame({"x": x, "r": y - 100 - x})).fit()
    posterior = bg.GLM("y ~ x", {"x": x, "y": y}).sample(seed=seed)
    assert draws(posterior, "x").std() == pytest.approx(exact.bse["x"], rel=0.08)
    assert draws(posterior, "sigma").mean() == pytest.approx(np.sqrt(exact.scale), rel=0.002)


@pytest.mark.parametrize("infer", [bg.GLM.sample, bg.GLM.approximate, lambda model: model.sample(engine="pymc")])
def test_a_posterior_that_rounding_hides_is_refused(infer):
    y = np.random.default_rng(0).poisson(1e12, 200)
    with pytest.raises(bg.BayesGLMError, match="rounding error"):
        infer(bg.GLM("y ~ 1", {"y": y}, "poisson"))


def test_large_counts_equal_gamma():
    y = np.random.default_rng(0).poisson(1e10, 200)
    posterior = bg.GLM("y ~ 1", {"y": y}, "poisson").sample(seed=1)
    assert_uniform(stats.gamma.cdf(200 * np.exp(draws(posterior, "Intercept")), y.sum()), posterior)


@pytest.mark.parametrize("n", [50, 3000])
def test_seed_fixes_the_draws(n):
    model = samples.model("negative_binomial", n=n, priors="weak")
    first, again, other = (draws(model.sample(seed=seed), "x") for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.1
    assert abs(np.corrcoef(first.reshape(4, -1))[np.triu_indices(4, 1)]).max() < 0.2


def test_an_ill_conditioned_design_equals_student_t():
    data = samples.simulate("normal", n=40).assign(year=np.arange(1980, 2020))
    exact = smf.ols("y ~ I(year - 2000) + I((year - 2000) ** 2)", data).fit()
    posterior = bg.GLM("y ~ year + I(year ** 2)", data).sample(seed=1)
    square = np.ravel(posterior.trace.posterior["coef"][..., 2])
    assert_uniform(stats.t.cdf(square, 37, exact.params.iloc[2], exact.bse.iloc[2]), posterior)


def test_the_mode_with_more_mass_wins():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(50)
    y = 20 * x + rng.standard_normal(50)
    slope = np.linspace(-5, 25, 30_001)
    # Under a flat prior on log sigma, integrating sigma out leaves the residual sum of squares to the power −n/2.
    exact = grid_cdf(slope, -25 * np.log(((y - slope[:, None] * x) ** 2).sum(1)) - slope**2 / 2)
    assert exact(10) > 0.999
    with pytest.warns(bg.BayesGLMWarning, match="two modes"):
        posterior = bg.GLM("y ~ 0 + x", {"x": x, "y": y}, priors={"x": Normal(0, 1)}).sample(seed=1)
    assert_uniform(exact(draws(posterior, "x")), posterior)


def test_underdispersed_counts():
    y = np.random.default_rng(0).binomial(10, 0.5, 100)
    posterior = bg.GLM("y ~ 1", {"y": y}, "negative_binomial").sample(seed=1)
    spread, mean = np.linspace(1e-4, 0.6, 600)[:, None, None], np.exp(np.linspace(1.3, 1.9, 100))[:, None]
    theta = spread**-2
    density = special.logsumexp(stats.nbinom.logpmf(y, theta, theta / (theta + mean)).sum(-1), axis=1)
    assert_uniform(grid_cdf(spread.ravel(), density)(draws(posterior, "overdispersion")), posterior)


def test_more_columns_than_rows_in_a_linear_model():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((15, 40))
    y = X[:, :3].sum(1) + rng.standard_normal(15)
    model = bg.GLM.from_arrays(X, y, priors={"*": Normal(0, 0.3), "sigma": HalfNormal(2)})
    with pytest.raises(bg.BayesGLMError, match="no joint mode"):
        model.fit()
    posterior, sigma = model.sample(seed=1), np.linspace(1e-3, 8, 2000)
    marginal = [stats.multivariate_normal.logpdf(y, cov=0.09 * X @ X.T + s**2 * np.eye(15)) for s in sigma]
    assert_uniform(grid_cdf(sigma, marginal - sigma**2 / 8)(draws(posterior, "sigma")), posterior)


@pytest.mark.parametrize("y", [[0, 0, 0, 0], [0, 1, 0, 0]])
def test_steps_past_a_boundary_are_counted_apart(y):
    posterior = bg.GLM("y ~ 1", {"y": y}, "poisson", "identity").sample(seed=1)
    assert posterior.diagnostics.boundary_hits > 0 == posterior.diagnostics.divergences
    assert_uniform(stats.gamma.cdf(4 * draws(posterior, "Intercept"), sum(y) + 1), posterior)


@pytest.mark.parametrize(("link", "successes"), [("identity", 0), ("identity", 9), ("identity", 10), ("log", 10)])
def test_a_probability_at_its_boundary_equals_beta(link, successes):
    posterior = bg.GLM("y ~ 1", {"y": [successes], "n": [10]}, "binomial", link, trials="n").sample(seed=1)
    assert posterior.diagnostics.boundary_hits > 0 == posterior.diagnostics.divergences
    p = samples.INVERSE_LINKS[link](draws(posterior, "Intercept"))
    assert_uniform(stats.beta.cdf(p, successes + (link == "identity"), 11 - successes), posterior)


@pytest.mark.parametrize(("link", "low", "high"), [("identity", 0, 1), ("log", -np.inf, 0)])
def test_a_prior_is_truncated_to_the_domain_of_the_link(link, low, high):
    prior = bg.GLM("y ~ 1", {"y": [0, 1]}, "bernoulli", link, {"Intercept": Normal(0.3, 1)}).sample_prior(4000, seed=1)
    assert_uniform(stats.truncnorm.cdf(draws(prior, "Intercept"), low - 0.3, high - 0.3, 0.3), prior)


def test_separation_under_cauchy_priors_warns():
    data = {"x": np.arange(10.0) - 4.5, "y": [0] * 5 + [1] * 5}
    with pytest.warns(bg.BayesGLMWarning) as caught:
        bg.GLM("y ~ x", data, "bernoulli", priors={"*": Cauchy(0, 2.5)}).sample(seed=1)
    assert any("StudentT(7" in str(warning.message) for warning in caught)


def spoil(monkeypatch, schemes):
    run = NativeEngine.run

    def spoiled(engine, scheme, *sizes):
        chains = run(engine, scheme, *sizes)
        chains.statistics["diverging"][0, 1] |= scheme.name in schemes
        return chains

    monkeypatch.setattr(short_trees, "choose", lambda *_: None)
    monkeypatch.setattr(NativeEngine, "run", spoiled)


def test_a_divergent_run_is_repeated_with_care(monkeypatch):
    spoil(monkeypatch, ["ordinary"])
    found = samples.model("poisson").sample(seed=1).diagnostics
    assert (found.scheme, found.rerun, found.draws, found.divergences) == ("careful", True, 4000, 0)


@pytest.mark.parametrize(("share", "thin", "warped"), [(0.25, 1, True), (2, 5, False)])
@pytest.mark.filterwarnings("ignore::bayesglm.ConvergenceWarning")
def test_only_a_slow_run_is_repeated_thinned_and_without_its_warp(share, thin, warped, monkeypatch):
    spoil(monkeypatch, ["ordinary"])
    run, schemes = NativeEngine.run, []
    monkeypatch.setattr(NativeEngine, "run", lambda engine, *rest: schemes.append(rest[0]) or run(engine, *rest))
    monkeypatch.setattr(diagnostics, "SMALLEST_ESS_SHARE", share)
    samples.model("poisson").sample(seed=1)
    assert [scheme[2:] for scheme in schemes[1:]] == [(0.99, thin, 0, warped)]


def test_a_slow_run_is_lengthened_and_keeps_its_draws(monkeypatch, tmp_path):
    run, runs = NativeEngine.run, []

    def slow(engine, scheme, chains, length, seed):
        runs.append(run(engine, scheme, chains, length, seed))
        runs[-1].parameters[:] = runs[-1].parameters[:, ::5].repeat(5, axis=1)
        return runs[-1]

    monkeypatch.setattr(short_trees, "choose", lambda *_: None)
    monkeypatch.setattr(NativeEngine, "run", slow)
    posterior = samples.model("poisson", terms="1").sample(seed=1)
    found = posterior.diagnostics
    assert (found.scheme, found.lengthened, found.rerun, found.draws) == ("ordinary", True, False, 4000)
    np.testing.assert_array_equal(draws(posterior, "Intercept").reshape(4, -1)[:, :200], runs[0].parameters[:, ::5, 0])
    posterior.save(tmp_path / "posterior.nc")
    assert bg.load(tmp_path / "posterior.nc").diagnostics == found


def test_a_run_that_stays_poor_warns_even_of_a_thinned_draw(monkeypatch):
    spoil(monkeypatch, ["ordinary", "careful"])
    monkeypatch.setattr(diagnostics, "SMALLEST_ESS_SHARE", 2)  # a slow first run makes the careful one thin its draws
    with pytest.warns(bg.ConvergenceWarning, match="1 divergent"):
        samples.model("poisson").sample(seed=1)


def test_progress_shows_only_on_long_runs(monkeypatch, capfd):
    model = samples.model("beta", n=3000)
    monkeypatch.setattr(progress, "PATIENCE", np.inf)
    model.sample(seed=1)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(progress, "PATIENCE", 0)
    model.sample(10_000, seed=1)
    out, err = capfd.readouterr()
    assert (out, "100%" in err) == ("", True)


@pytest.mark.parametrize("stream", [None, io.StringIO()])
def test_standard_error_may_be_missing_or_closed(stream, monkeypatch):
    if stream:
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    assert samples.model("beta", n=3000).sample(5000, seed=1).diagnostics.draws == 20_000


@pytest.mark.skipif(sys.platform == "win32", reason="a signal cannot be sent to one process")
def test_ctrl_c_raises_and_leaves_nothing_running():
    script = """
import signal, numpy as np, bayesglm as bg
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
model = bg.GLM.from_arrays(rng.standard_normal((300_000, 3)), rng.random(300_000), "beta")
try:
    model.sample(2_000_000)
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.read(9) == b"\rSampling"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0] == b"interrupted\n"  # the whole run would take hours
        finally:
            process.kill()
