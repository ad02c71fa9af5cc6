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
from bayesglm.density import conditioning
from bayesglm.formula import predictors
from bayesglm.model import assembly
from bayesglm.optimize import conditioned, newton, problem, secant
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
    monkeypatch.setattr(assembly, "COPIED_CELLS", 0)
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
        monkeypatch.setattr(problem, "_is_explicit", lambda *_: False)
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


@pytest.mark.parametrize("priors", ["flat", "weak"])
@pytest.mark.parametrize("family", ["normal", "poisson", "negative_binomial", "categorical", "ordinal"])
def test_every_strategy_gives_the_same_answer(family, priors, monkeypatch):
    data = samples.simulate(family, n=4000).assign(g=np.arange(4000) % 70)
    strategies = {
        "dense": [(predictors, "SPARSE_FROM", 10**9)],
        "sparse": [],
        "with every Hessian anew": [(secant, "COSTLY", np.inf)],
        "eliminated": [(conditioning, "DIAGONAL_FROM", 10)],
        "from a pilot": [(problem, "PILOT_ROWS", 1000), (problem, "PILOT_ROWS_PER_PARAMETER", 1)],
        "in a new basis": [(conditioned, "WELL_CONDITIONED", 0)],
        "by conjugate gradients": [(problem, "NEWTON_LIMIT", 0), (problem, "_is_explicit", lambda *_: False)],
        "never held": [(limits, "KEEP_BYTES", 0)],
    }
    fits = {}
    for name, changes in strategies.items():
        with monkeypatch.context() as patch:
            for change in changes:
                patch.setattr(*change)
            fits[name] = samples.model(family, data=data, terms="x + u + C(g)", priors=priors).fit()
    for name, fit in fits.items():
        np.testing.assert_allclose(fit.coef, fits["dense"].coef, atol=1e-6, err_msg=name)
        np.testing.assert_allclose(fit.se, fits["dense"].se, rtol=1e-5, err_msg=name)


def test_two_large_factors_joined_in_a_chain():
    """The cells form a tree, so each has its own mean, and the slope is that within the cells."""
    rng, levels = np.random.default_rng(0), 2000
    cell = np.arange(3 * 2 * levels) // 3
    data = pd.DataFrame({"w": cell // 2, "f": (cell + 1) // 2, "x": rng.normal(size=len(cell))})
    data["y"] = data["x"] + np.sin(data["w"]) + np.cos(data["f"]) + rng.normal(size=len(cell))
    within = data[["x", "y"]] - data[["x", "y"]].groupby(cell).transform("mean")
    expected = sm.OLS(within["y"], within["x"]).fit()
    fit = bg.GLM("y ~ x + C(w) + C(f)", data).fit()
    assert fit.coef["x"] == pytest.approx(expected.params["x"])
    assert fit.se["x"] == pytest.approx(expected.bse["x"] * np.sqrt((len(cell) - 1) / (len(cell) - 2 * levels - 1)))
