"""The optimizer on tall, sparse and wide data, against independent solvers."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, sparse, special

import bayesglm as bg
from bayesglm import limits, threads
from bayesglm.model import observations
from bayesglm.optimize import newton, problem
from bayesglm.priors import Normal


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_many_blocks_and_a_pilot_equal_frequency_weights(family, link):
    data = samples.simulate(family, link, n=400)
    tall = samples.model(family, link, data=pd.concat([data] * 100).sample(frac=1, random_state=0)).fit()
    weighted = samples.model(family, link, data=data.assign(w=100), frequency_weights="w").fit()
    np.testing.assert_allclose(tall.coef, weighted.coef, rtol=1e-8)
    np.testing.assert_allclose(tall.se, weighted.se, rtol=1e-7)


def test_tall_data_with_a_rare_group_equals_statsmodels():
    data = samples.simulate("bernoulli", n=60_000)
    data["rare"] = data.index.isin([1, 2, 3, 5, 7, 11, 13, 17, 19, 23]).astype(float)
    expected = smf.logit("y ~ x + u + rare", data).fit(disp=False, tol=1e-12)
    fit = bg.GLM("y ~ x + u + rare", data, "bernoulli").fit()
    np.testing.assert_allclose(fit.coef, expected.params, rtol=1e-8)
    np.testing.assert_allclose(fit.se, expected.bse, rtol=1e-6)


def test_a_design_too_large_to_hold_is_coded_in_each_pass(monkeypatch):
    rng, n = np.random.default_rng(0), 400_000
    data = pd.DataFrame(rng.standard_normal((n, 19))).add_prefix("x").assign(y=rng.poisson(2, n))
    held = bg.GLM("y ~ .", data, "poisson").fit()
    monkeypatch.setattr(limits, "KEEP_BYTES", 0)
    monkeypatch.setattr(observations, "COPIED_CELLS", 0)
    pool = threads.ThreadPoolExecutor(2)  # each thread holds a block
    monkeypatch.setattr(threads, "_pool", lambda _: pool)
    tracemalloc.start()
    fit = bg.GLM("y ~ .", data, "poisson").fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * n * 20
    np.testing.assert_allclose(fit.coef, held.coef, rtol=1e-9)


def test_thousands_of_levels_stay_sparse_and_equal_the_group_means():
    rng, n, levels = np.random.default_rng(0), 60_000, 3000
    data = pd.DataFrame({"g": pd.Categorical(np.arange(n) % levels), "y": rng.poisson(20, n)})
    bg.GLM("y ~ g", data[data["g"].cat.codes < 600], "poisson").fit()  # imports are not counted
    tracemalloc.start()
    fit = bg.GLM("y ~ g", data, "poisson").fit()
    predicted = fit.predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * n * levels
    groups = data.groupby("g")["y"]
    np.testing.assert_allclose(predicted, groups.transform("mean"), rtol=1e-9)
    np.testing.assert_allclose(
        fit.se.iloc[1:], np.sqrt(1 / groups.sum().iloc[0] + 1 / groups.sum().iloc[1:]), rtol=1e-6
    )


@pytest.mark.parametrize("gradient_method", [False, True])
@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson", "gamma"])
def test_sparse_input_equals_statsmodels(family, gradient_method, monkeypatch):
    if gradient_method:
        monkeypatch.setattr(problem, "NEWTON_LIMIT", 0)
    X = sparse.hstack([np.ones((3000, 1)), sparse.random_array((3000, 60), density=0.05, rng=0)])
    link = "log" if family == "gamma" else None
    y = samples.simulate(family, link, n=3000)["y"].to_numpy()
    peers = {"normal": "Gaussian", "bernoulli": "Binomial", "poisson": "Poisson", "gamma": "Gamma"}
    peer = getattr(sm.families, peers[family])(*[sm.families.links.Log()] * bool(link))
    expected = sm.GLM(y, X.toarray(), peer).fit(tol=1e-14)
    fit = bg.GLM.from_arrays(X, y, family, link).fit()
    np.testing.assert_allclose(fit.coef, expected.params, atol=1e-7)
    np.testing.assert_allclose(fit.se, expected.bse, rtol=1e-6)


def test_wide_logistic_mode_equals_scipy():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 2000))
    y = rng.random(100) < special.expit(X[:, :5].sum(1))

    def loss(coef):
        eta = X @ coef
        return np.logaddexp(0, eta).sum() - y @ eta + coef @ coef / 0.02, (special.expit(eta) - y) @ X + coef / 0.01

    expected = optimize.minimize(loss, np.zeros(2000), jac=True, method="L-BFGS-B", tol=1e-15).x
    fit = bg.GLM.from_arrays(X, y, "bernoulli", priors={"*": Normal(0, 0.1)}).fit()
    np.testing.assert_allclose(fit.coef, expected, atol=1e-7)


def test_an_optimizer_that_has_not_converged_raises(monkeypatch):
    monkeypatch.setitem(newton.maximize.__kwdefaults__, "iterations", 1)
    with pytest.raises(bg.BayesGLMError, match="did not converge"):
        samples.model("negative_binomial").fit()


def test_a_maximum_on_the_boundary_raises():
    with pytest.raises(bg.BayesGLMError, match="boundary"):
        bg.GLM("y ~ x", {"x": range(6), "y": [0, 0, 0, 1, 4, 9]}, "poisson", "identity").fit()


def test_an_exact_fit_has_coefficients_but_no_posterior():
    model = bg.GLM("y ~ x", {"x": range(6), "y": 3.0 + 2 * np.arange(6)})
    with pytest.warns(bg.BayesGLMWarning, match="exact"):
        np.testing.assert_allclose(model.fit().coef, [3, 2])
    with pytest.raises(bg.BayesGLMError, match="no posterior"):
        model.sample()


def test_a_second_start_escapes_a_lower_maximum():
    rng = np.random.default_rng(267)
    X = np.c_[np.ones(40), rng.standard_normal((40, 2))]
    y = rng.gamma(1.5, np.exp(X @ rng.normal(0, 1, 3)))

    def deviance(coef):
        return ((y * np.exp(-X @ coef) - 1) ** 2 / y).sum()

    local = optimize.minimize(deviance, np.linalg.lstsq(X, np.log(y))[0], method="Nelder-Mead")
    assert local.success
    assert deviance(bg.GLM.from_arrays(X, y, "inverse_gaussian", "log").fit().coef) < local.fun - 100
