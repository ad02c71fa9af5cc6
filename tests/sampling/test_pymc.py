"""PyMC's distributions define each model, and the compiled kernel must agree with them."""

import multiprocessing
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import samples
from pytensor.compile.mode import Mode
from scipy import sparse, stats

import bayesglm as bg
from bayesglm.density.pymc_model import translate
from bayesglm.optimize.mode import find_mode
from bayesglm.priors import Cauchy, Conjugate, Exponential, Fixed, Flat, Gamma, HalfCauchy, HalfNormal, Normal, StudentT
from bayesglm.sampling import pymc_engine
from bayesglm.sampling.kernel.kernel import Kernel
from bayesglm.sampling.nutpie_bridge import _lib
from bayesglm.sampling.target import make_target
from bayesglm.sampling.whitening import whiten

INTERPRETED = Mode(linker="py", optimizer=None)


@pytest.fixture(autouse=True)
def without_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def assert_same_density(model):
    problem = model._problem
    mode = find_mode(problem, sampling=True)
    whitening = whiten(problem, mode)
    kernel = make_target(mode.objective, whitening)
    assert isinstance(kernel, Kernel)
    start = problem.basis.parameters(mode.parameters)
    translation = translate(model._data, problem.prior, problem.basis.aliased, start)
    variables, logp = translation.model.value_vars, translation.model.logp()
    evaluate = pytensor.function(variables, [logp, *pytensor.grad(logp, variables)], mode=INTERPRETED)

    def sampled(u):
        point = translation.point(problem.basis.parameters(whitening.parameters(u)))
        return [point[variable.name] for variable in variables]

    def flat(arrays):
        return np.concatenate([np.ravel(array) for array in arrays])

    def jacobian(u):
        return np.array([flat(sampled(u + step)) - flat(sampled(u - step)) for step in steps]) / 2e-4

    def log_volume(u):
        return np.linalg.slogdet(jacobian(u))[1]

    steps, gaps = 1e-4 * np.eye(whitening.root.size), []
    for u in 0.7 * np.random.default_rng(1).standard_normal((4, len(steps))):
        value, gradient = kernel(u)
        expected, *slopes = evaluate(*sampled(u))
        # The whitening is linear but for a funnel, whose volume changes with the last coordinate.
        pull = jacobian(u) @ flat(slopes)
        pull[-1] += (log_volume(u + 10 * steps[-1]) - log_volume(u - 10 * steps[-1])) / 2e-3
        np.testing.assert_allclose(gradient, pull, atol=1e-4)
        gaps.append(value - expected - log_volume(u))
    assert np.ptp(gaps) < 2e-5


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_kernel_equals_pymc_for_every_link(family, link):
    assert_same_density(samples.model(family, link, n=90, priors="weak"))


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_kernel_equals_pymc_with_flat_priors_and_frequency_weights(family):
    assert_same_density(samples.model(family, n=90, frequency_weights="w"))


@pytest.mark.parametrize(
    ("family", "link", "options"),
    [
        ("normal", None, {"variance_weights": "m", "frequency_weights": "w", "offset": "u"}),
        ("normal", "log", {"variance_weights": "m", "exposure": "w", "priors": "weak"}),
        ("gamma", "log", {"variance_weights": "m", "frequency_weights": "w", "terms": "g"}),
        ("inverse_gaussian", None, {"variance_weights": "m"}),
        ("poisson", None, {"exposure": "m", "terms": "x * g", "priors": "weak"}),
        ("negative_binomial", None, {"terms": "g", "offset": "x"}),
        ("beta", None, {"terms": "g"}),
        ("ordinal", None, {"terms": "x * g", "offset": "u", "priors": "weak"}),
        ("ordinal", None, {"terms": "1"}),
        ("ordinal", None, {"terms": "1", "priors": "weak"}),
        ("poisson", "log", {"terms": "I(1000 * x) + u + I(2 * u)"}),
    ],
)
def test_kernel_equals_pymc_with_other_weights_and_designs(family, link, options):
    assert_same_density(samples.model(family, link, n=90, **options))


MIXED = {"x": Normal(0.2, 0.5), "g": StudentT(4, 0, 1), "u": Cauchy(0, 2)}


@pytest.mark.parametrize(
    ("family", "priors"),
    [
        ("normal", {**MIXED, "sigma": HalfNormal(2)}),
        ("normal", {"*": Normal(1, 3), "sigma": HalfCauchy(1)}),
        ("normal", {"x": Normal(0, 1), "*": "weak", "sigma": Normal(0.5, 0.3)}),
        ("normal", {"sigma": Flat()}),
        ("normal", {"sigma": Fixed(2)}),
        ("negative_binomial", {"*": "weak", "theta": Fixed(3)}),
        ("gamma", {**MIXED, "shape": Gamma(3, 0.5)}),
        ("inverse_gaussian", {"lambda": StudentT(5, 8, 4)}),
        ("beta", {"Intercept": "weak", "precision": Exponential(0.1)}),
        ("negative_binomial", {"theta": Cauchy(2, 1)}),
        ("dirichlet", {"a:x": Normal(0, 0.3), "*": "weak", "precision": Gamma(0.5, 0.1)}),
        ("categorical", MIXED),
        ("ordinal", {"*": "weak", "cutpoints": Normal(0, 2)}),
        ("ordinal", {"x": Normal(0, 1), "cutpoints": "weak"}),
        ("multivariate_normal", {"*": Normal(0, 2), "cov": Flat()}),
        ("multivariate_normal", {"conditional_sd": Exponential(1), "conditional_slope": Normal(0, 1)}),
        ("bernoulli", Conjugate(0.3, 5)),
        ("binomial", Conjugate(0.6, 20)),
        ("poisson", Conjugate(2.0, 3)),
        ("multinomial", Conjugate([0.2, 0.3, 0.5], 10)),
    ],
)
def test_kernel_equals_pymc_for_every_prior(family, priors):
    assert_same_density(samples.model(family, n=90, priors=priors, frequency_weights="w"))


@pytest.mark.parametrize("family", ["poisson", "categorical"])
def test_kernel_equals_pymc_on_a_sparse_design(family):
    data = samples.simulate(family, n=90)
    X = sparse.csr_array(np.c_[pd.get_dummies(data["g"]).to_numpy(float), data["x"].clip(lower=0)])
    assert_same_density(bg.GLM.from_arrays(X, data["y"], family, priors="weak"))


def test_three_responses():
    data = samples.simulate("multivariate_normal", n=60)
    assert_same_density(bg.GLM("a + b + u ~ x", data, "multivariate_normal"))


@pytest.mark.filterwarnings("ignore:`find_MAP` will:FutureWarning")
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_find_map_gives_the_fit(family):
    model = samples.model(family, terms="x", n=80)
    fit, translated = model.fit(), model.to_pymc()
    found = pm.find_MAP(model=translated, progressbar=False)
    assert translated.coords["term"] == tuple(fit.coef.index)
    assert translated.named_vars_to_dims["coef"] == ("term", "outcome")[: fit.coef.ndim]
    np.testing.assert_allclose(found["coef"], fit.coef, atol=2e-3)
    for name, value in fit.aux.items():
        np.testing.assert_allclose(found[name], value, rtol=5e-3, atol=1e-3)


def test_the_model_reads_well():
    priors = {"Intercept": Normal(0, 5), "*": Normal(0, 5), "sigma": HalfNormal(2)}
    text = samples.model("normal", priors=priors).to_pymc().str_repr()
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert [line.split("(")[0] for line in lines] == ["coef ~ Normal", "sigma ~ HalfNormal", "y ~ Normal"]


@pytest.mark.parametrize(("family", "link"), [("gamma", "inverse"), ("gamma", "log"), ("bernoulli", "probit")])
def test_pymc_can_start_its_chains_whatever_the_units(family, link):
    data = bg.datasets.load("engel").assign(large=lambda d: d["foodexp"] > 600)
    model = bg.GLM(f"{'large' if family == 'bernoulli' else 'foodexp'} ~ income", data, family, link).to_pymc()
    jittered = pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs))
    logp = model.compile_logp()
    assert np.isfinite([logp(jittered(seed)) for seed in range(20)]).all()


@pytest.mark.parametrize("link", ["log", "identity"])
def test_pymc_has_the_boundary_of_a_probability(link):
    data = {"x": [0, 1000, 2000], "y": [50, 75, 99], "n": [100] * 3}
    model = bg.GLM("y ~ x", data, "binomial", link, trials="n")
    translated = model.to_pymc()
    jittered = pm.initial_point.make_initial_point_fn(model=translated, jitter_rvs=set(translated.free_RVs))
    logp, (name,) = translated.compile_logp(jacobian=False), translated.initial_point()
    assert np.isfinite([logp(jittered(seed)) for seed in range(20)]).all()
    assert logp(translated.initial_point()) == pytest.approx(model.fit().loglik)
    assert logp({name: translated.initial_point()[name] * [1, 1.2]}) == -np.inf


DAYS = pd.date_range("2020-01-01", periods=12)


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (DAYS, DAYS[0]),
        (DAYS.to_period("D"), "2020-01-01"),
        (pd.Index(DAYS.date), "2020-01-01"),
        (pd.interval_range(0, 12), "(0, 1]"),
        (pd.Index(np.arange(5, 17, dtype="uint8")), 5),
        (pd.Index([None, *"bcdefghijk", 3], dtype=object), "None"),
        (pd.Index([1, "1", *range(2, 12)]), 0),
    ],
)
def test_nutpie_takes_the_labels_of_the_rows(index, first):
    rows = bg.GLM("k ~ x", samples.small_table().set_axis(index), "poisson").to_pymc().coords["row"]
    assert rows[0] == first
    sizes = {"row": len(rows)}
    variables = _lib.PyVariable.new_variables(["u"], ["float64"], [(12,)], sizes, {"u": ("row",)})
    _lib.PyModel(dict, dict, variables, 12, sizes, {"row": pd.Index(rows)}, init_point_func=None)


def test_a_user_extends_samples_and_checks_the_model():
    data = samples.small_table().set_axis(list("ABCDEFGHIJKL"))
    model = bg.GLM("k ~ center(x)", data, "poisson")
    with model.to_pymc() as extended:
        pm.Deterministic("rate_ratio", pm.math.exp(extended["coef"][1]))
        pm.Normal("earlier_study", extended["coef"][1], 1.0, observed=0.2)
        trace = pm.sample(150, tune=100, chains=1, random_seed=1, nuts_sampler="pymc", progressbar=False)
        predicted = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False).posterior_predictive["k"]
        pm.compute_log_likelihood(trace, progressbar=False)
    fit = model.fit()
    assert trace.posterior["rate_ratio"].mean() == pytest.approx(np.exp(fit.coef.iloc[1]), abs=0.015)
    assert list(predicted["row"]) == list(data.index)
    assert predicted.mean() == pytest.approx(data["k"].mean(), rel=0.1)
    assert fit.loglik - 0.2 < trace.log_likelihood["k"].sum("row").max() <= fit.loglik


def test_prior_predictive_draws():
    model = samples.model(
        "normal", n=20, terms="x", priors={"Intercept": Normal(3, 0.1), "x": Normal(3, 0.1), "sigma": Normal(-1, 1)}
    )
    prior = pm.sample_prior_predictive(200, model=model.to_pymc(), random_seed=1).prior
    assert prior["coef"].mean() == pytest.approx(3, abs=0.03)
    assert prior["sigma"].min() > 0


@pytest.mark.parametrize("name", ["coef", "sigma", "row", "draw", "mg/l", "a::b", "dose mg", "y__", "y:", "größe"])
def test_odd_column_names(name):
    data = samples.small_table().rename(columns={"z": name, "x": "x/t"})
    model = bg.GLM(f"`{name}` ~ `x/t`", data)
    translated = model.to_pymc()
    assert translated.coords["term"] == tuple(model.fit().coef.index)
    (observed,) = translated.observed_RVs
    loglik = translated.compile_logp(observed)(translated.initial_point())
    assert loglik == pytest.approx(model.fit().loglik)


def test_a_model_with_no_mode_can_still_be_inspected():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 1, 1, 2, 2]}
    translated = bg.GLM("y ~ x", data, "ordinal").to_pymc()
    assert np.isfinite(translated.compile_logp()(translated.initial_point()))


@pytest.mark.parametrize("options", [{"priors": "jeffreys"}, {"sampling_weights": "w"}])
def test_models_with_no_posterior_are_refused(options):
    with pytest.raises(bg.BayesGLMError, match=r"for fit\(\)"):
        samples.model("poisson", **options).to_pymc()


@pytest.mark.parametrize(("family", "priors"), [("gamma", "flat"), ("normal", "weak")])
def test_both_engines_give_one_posterior(family, priors):
    model = samples.model(family, terms="x", n=40, priors=priors)
    native = model.sample(seed=1).summary()
    other = model.sample(400, chains=1, seed=1, engine="pymc").summary()
    assert (abs(other["mean"] - native["mean"]) < 0.25 * native["sd"]).all()
    np.testing.assert_allclose(other["sd"], native["sd"], rtol=0.2)


def test_the_pymc_engine_holds_a_fixed_sigma():
    data = samples.small_table()
    draws = (
        bg.GLM("z ~ 1", data, priors={"sigma": Fixed(2)}).sample(600, chains=1, seed=1, engine="pymc").trace.posterior
    )
    np.testing.assert_allclose(draws["sigma"], 2)
    assert draws["coef"].mean() == pytest.approx(data["z"].mean(), abs=0.15)
    assert draws["coef"].std() == pytest.approx(2 / np.sqrt(len(data)), rel=0.15)


def test_the_pymc_engine_in_a_worker_reports_as_the_native_one(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    model = bg.GLM("y ~ 1", {"y": [0, 0, 0, 0]}, "poisson", "identity")
    posterior = model.sample(600, chains=2, seed=1, engine="pymc")
    assert set(posterior.trace.sample_stats) == set(model.sample(seed=1).trace.sample_stats)
    assert posterior.diagnostics.boundary_hits > 200
    assert posterior.diagnostics.divergences == 0
    assert posterior.coef.iloc[0] == pytest.approx(stats.gamma.mean(1, scale=1 / 4), rel=0.2)


def test_the_pymc_engine_counts_divergences_far_from_the_boundary(monkeypatch):
    monkeypatch.setattr(pymc_engine, "LocatingNUTS", partial(pymc_engine.LocatingNUTS, Emax=0.01))
    with pytest.warns(bg.ConvergenceWarning, match="divergent"):
        posterior = bg.GLM("y ~ 1", {"y": [95, 105]}, "poisson", "identity").sample(20, chains=1, seed=1, engine="pymc")
    assert posterior.diagnostics.boundary_hits == 0
