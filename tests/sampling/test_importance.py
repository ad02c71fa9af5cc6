import warnings
from dataclasses import replace

import numpy as np
import pytest
import samples
from scipy import special, stats

import bayesglm as bg
from bayesglm.data.rows import Rows
from bayesglm.optimize.mode import find_mode
from bayesglm.sampling import importance


def flat_draws(posterior):
    draws = posterior.trace.posterior
    return np.hstack([draws[name].values.reshape(posterior.diagnostics.draws, -1) for name in draws.data_vars])


@pytest.mark.parametrize("priors", ["flat", "weak"])
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_agrees_with_nuts_on_many_rows(family, priors):
    model = samples.model(family, n=1500, terms="x + g", priors=priors)
    approximate, exact = model.approximate(2000, seed=1), model.sample(500, seed=2)
    ours, theirs = flat_draws(approximate), flat_draws(exact)
    error = np.sqrt(1 / approximate.diagnostics.ess + 1 / exact.diagnostics.ess)
    assert (abs(ours.mean(0) - theirs.mean(0)) < 4.5 * error * theirs.std(0)).all()
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=4.5 * error)


def test_corrects_the_skew_that_laplace_misses():
    # Under a flat prior on its logarithm, a Poisson rate is Gamma(total, rows).
    draws = flat_draws(bg.GLM("y ~ 1", {"y": [4, 9, 5, 7, 5]}, "poisson").approximate(40_000, seed=0))[:, 0]
    mean, mode = special.digamma(30) - np.log(5), np.log(30 / 5)
    assert abs(draws.mean() - mean) < abs(mode - mean) / 4
    quantiles = [0.025, 0.5, 0.975]
    np.testing.assert_allclose(np.quantile(draws, quantiles), np.log(stats.gamma(30).ppf(quantiles) / 5), atol=0.012)


def test_reported_ess_matches_the_scatter_over_seeds():
    model = bg.GLM("foodexp ~ income", bg.datasets.load("engel"))
    runs = [model.approximate(seed=seed) for seed in range(150)]
    scatter = np.var([run.coef for run in runs], axis=0, ddof=1)
    # Each coefficient's posterior is Student's t with 233 degrees of freedom, scaled by lm()'s standard errors.
    variance = np.array([15.95708, 0.01436638]) ** 2 * 233 / 231
    reported = np.mean([run.diagnostics.ess for run in runs])
    assert 2500 < reported < 4000
    np.testing.assert_allclose(variance / scatter, reported, rtol=0.4)


def test_reports_k_hat_and_ess_in_place_of_chain_diagnostics():
    posterior = samples.model("poisson", n=1000).approximate(seed=1)
    diagnostics, table = posterior.diagnostics, posterior.summary()
    assert diagnostics.k_hat < 0.7
    assert diagnostics.rhat is None
    assert (table["k_hat"] == diagnostics.k_hat).all()
    assert (table["ess"] == diagnostics.ess).all()
    assert "r_hat" not in table
    assert f"k-hat {diagnostics.k_hat:.2f}" in repr(posterior)
    _, copies = np.unique(flat_draws(posterior), axis=0, return_counts=True)
    assert diagnostics.ess == pytest.approx(4000**2 / (copies**2).sum())


def test_few_draws_bring_no_refusal_by_chance():
    model = bg.GLM("foodexp ~ income", bg.datasets.load("engel"))
    assert all(model.approximate(100, seed=seed).diagnostics.draws == 100 for seed in range(100))


def test_the_seed_decides_the_draws():
    model = samples.model("bernoulli", n=1000)
    first, again, other = (flat_draws(model.approximate(500, seed=seed)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("n", [1000, 70_000])
def test_one_pass_finds_the_probes_and_one_scores_all_draws(n):
    problem = samples.model("bernoulli", n=n)._problem
    mode, visited = find_mode(problem, sampling=True), []

    def visit(block):
        visited.append(len(block))
        return block

    watched = Rows(list(problem.rows.map(lambda block: block)), n, visit)
    mode = replace(mode, objective=replace(mode.objective, rows=watched))
    importance.approximate(replace(problem, rows=watched), mode, 200, np.random.default_rng(0))
    assert sum(visited) == 2 * n


@pytest.mark.parametrize("shape", [0.3, 0.9])
def test_smoothing_finds_the_shape_of_a_pareto_tail(shape):
    ratios = stats.genpareto(shape).ppf((np.arange(4000) + 0.5) / 4000)
    weights, k_hat = importance.smooth(np.log(ratios))
    assert k_hat == pytest.approx(shape, abs=0.04)
    np.testing.assert_allclose(weights[:3000] / weights[0], ratios[:3000] / ratios[0])


def test_draws_outside_the_support_get_no_weight():
    log_weights = np.r_[np.full(100, -np.inf), np.random.default_rng(0).normal(0, 0.1, 900)]
    weights, _ = importance.smooth(log_weights)
    assert not importance.resample(weights, 1000, np.random.default_rng(0))[:100].any()
    assert not importance.smooth(np.r_[0.0, np.full(999, -np.inf)])[1] <= 0.7


@pytest.mark.parametrize("seed", range(5))
def test_resampling_keeps_each_draw_as_often_as_its_weight_says(seed):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(500, 0.5))
    counts = importance.resample(weights, 300, rng)
    assert counts.sum() == 300
    assert abs(counts - 300 * weights).max() < 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("prior", [bg.priors.Cauchy(0, 2.5), bg.priors.StudentT(3, 0, 2.5), "weak"], ids=str)
def test_refuses_a_small_separated_model(prior, seed):
    model = bg.GLM("y ~ g", {"g": list("aaaabbbb"), "y": [0, 1, 0, 1, 1, 1, 1, 1]}, "bernoulli", priors={"*": prior})
    with pytest.raises(bg.BayesGLMError, match=r"sample\(\)"):
        model.approximate(seed=seed)


@pytest.mark.parametrize("terms", ["C(g)", "0 + C(g)", "x + C(g)"])
@pytest.mark.parametrize("level", [0, 30])
@pytest.mark.parametrize("rows", [1, 200])
def test_refuses_a_level_with_one_event(rows, level, terms):
    # The rate's logarithm is that of an exponential variable, whose left tail no normal covers.
    rng = np.random.default_rng(0)
    g = np.r_[np.full(rows, level), np.delete(np.arange(31), level).repeat(40)]
    data = {"g": g, "y": np.r_[1, np.zeros(rows - 1), rng.poisson(3, 1200)], "x": rng.standard_normal(len(g))}
    with pytest.raises(bg.BayesGLMError, match="tails are far heavier"):
        bg.GLM(f"y ~ {terms}", data, "poisson").approximate(seed=1)


@pytest.mark.parametrize(("family", "flip"), [("poisson", False), ("bernoulli", False), ("bernoulli", True)])
def test_refuses_a_group_with_one_event_under_the_identity_link(family, flip):
    y = np.r_[np.arange(500) % 2, 1, np.zeros(49, int)]
    model = bg.GLM("y ~ g", {"g": ["a"] * 500 + ["b"] * 50, "y": 1 - y if flip else y}, family, "identity")
    with pytest.raises(bg.BayesGLMError, match="tails are far heavier"):
        model.approximate(seed=1)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_a_probability_near_one_equals_beta(link):
    posterior = bg.GLM("y ~ 1", {"y": [960], "n": [1000]}, "binomial", link, trials="n").approximate(40_000, seed=1)
    p, exact = samples.INVERSE_LINKS[link](flat_draws(posterior)), stats.beta(960 + (link == "identity"), 41)
    assert p.mean() == pytest.approx(exact.mean(), abs=0.03 * exact.std())
    assert p.std() == pytest.approx(exact.std(), rel=0.03)


def test_refuses_separation_under_flat_priors():
    with pytest.raises(bg.SeparationError):
        bg.GLM("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "bernoulli").approximate()


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("anes96", "vote ~ selfLR + age + income", "bernoulli"),
        ("anes96", "PID ~ selfLR + age + income", "ordinal"),
        ("engel", "foodexp ~ income", "normal"),
        ("engel", "foodexp ~ income", "gamma"),
        ("randhie", "mdvis ~ idp + disea + lncoins + physlm", "poisson"),
    ],
)
@pytest.mark.parametrize("priors", ["flat", "weak"])
def test_accepts_ordinary_models(name, formula, family, priors):
    model = bg.GLM(formula, bg.datasets.load(name), family, priors=priors)
    with warnings.catch_warnings(action="error"):
        assert all(model.approximate(seed=seed).diagnostics.ess > 2000 for seed in range(3))


def test_a_collinear_column_changes_nothing_else():
    data = samples.simulate("poisson", n=1000).eval("v = 2 * x + 1")
    with pytest.warns(bg.BayesGLMWarning, match="'v'"):
        posterior = bg.GLM("y ~ x + v", data, "poisson").approximate(seed=1)
    fit = bg.GLM("y ~ x", data, "poisson").fit()
    assert np.isnan(posterior.coef["v"])
    assert (abs(posterior.coef[:2] - fit.coef) < 0.1 * fit.se).all()


@pytest.mark.parametrize(("events", "is_spared"), [(30, False), (200, False), (1500, True), (100_000, True)])
def test_draws_go_unscored_only_where_the_posterior_is_nearly_normal(events, is_spared, monkeypatch):
    scored, log_posterior = [], importance._log_posterior
    monkeypatch.setattr(importance, "CHEAP_SCORES", 0)
    monkeypatch.setattr(importance, "_log_posterior", lambda *own: scored.append(len(own[2])) or log_posterior(*own))
    draws = flat_draws(bg.GLM("y ~ 1", {"y": [events]}, "poisson").approximate(seed=0))[:, 0]
    assert (sum(scored) < 500) == is_spared
    assert stats.kstest(np.exp(draws), stats.gamma(events).cdf).statistic < 1.95 / np.sqrt(4000)


def test_unscored_draws_move_to_the_posteriors_mean():
    """The logarithm of a Gamma(n) variable, in standard errors from its mode."""
    u, n = np.random.default_rng(0).standard_normal((4000, 1)), 1500
    change = u[: importance.PILOT_DRAWS, 0] / np.sqrt(n)
    moved, _ = importance._unweighted(u, n * (change - np.expm1(change)), [])
    assert moved - u == pytest.approx((special.digamma(n) - np.log(n)) * np.sqrt(n), rel=0.5)
