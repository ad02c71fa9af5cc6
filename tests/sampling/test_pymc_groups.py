"""A model with group effects in PyMC: against the textbook's density, and as the definition that the kernel meets."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import samples
from scipy import stats
from translated import evaluator, log_volume

import bayesglm as bg
from bayesglm.density.pymc_model import translate
from bayesglm.marginal.problem import prepare_groups
from bayesglm.priors import LKJ, Cauchy, Exponential, Fixed, Flat, Gamma, HalfCauchy, HalfNormal, Normal, StudentT
from bayesglm.sampling.kernel.kernel import Kernel
from bayesglm.sampling.nuts import ORDINARY
from bayesglm.sampling.pymc_engine import PyMCEngine
from bayesglm.sampling.rescaling import Rescaling

ROWS = 72


@pytest.fixture(autouse=True)
def without_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def table(family="normal", link=None):
    """With four levels of h, which are crossed with the three of g, and two of k within each."""
    return samples.simulate(family, link, ROWS).assign(h=np.arange(ROWS) % 4, k=np.arange(ROWS) // 4 % 2)


def values_of(model, *names):
    return model.replace_rvs_by_values([model[name] for name in names])


@pytest.mark.parametrize("eta", [0.5, 1.0, 3.0])
def test_the_density_is_the_textbooks(eta):
    data = table().assign(x=lambda d: d["x"] + 3)
    sds = {"Intercept": Gamma(2, 3), "x": StudentT(4, 0, 2), "u": Normal(0.5, 1), "m": Fixed(0.1)}
    priors = {f"sd_h[{term}]": prior for term, prior in sds.items()} | {"corr_h": LKJ(eta), "sigma": Fixed(0.7)}
    model = bg.GLM("y ~ x + (x + u + m | h)", data, priors=priors, variance_weights="w").to_pymc()
    evaluate, start = evaluator(model, [model.logp(), *values_of(model, "coef", "sd_h", "corr_h", "coef_h")])
    Z, gaps = np.c_[np.ones(ROWS), data[["x", "u", "m"]]], []

    def stated(x):
        _, coef, sd, corr, effects = evaluate(x)
        return np.r_[coef, sd[:3], corr[np.tril_indices(4, -1)], effects.ravel()]

    for x in start + 0.5 * np.random.default_rng(1).standard_normal((4, len(start))):
        logp, coef, sd, corr, effects = evaluate(x)
        mean = Z[:, :2] @ coef + (Z * effects[data["h"]]).sum(1)
        expected = stats.norm.logpdf(data["y"], mean, 0.7 / np.sqrt(data["w"])).sum()
        expected += stats.multivariate_normal.logpdf(effects, cov=corr * sd * sd[:, None]).sum()
        expected += stats.gamma.logpdf(sd[0], 2, scale=1 / 3) + stats.t.logpdf(sd[1], 4, 0, 2)
        expected += stats.norm.logpdf(sd[2], 0.5, 1) + (eta - 1) * np.linalg.slogdet(corr)[1]
        assert sd[3] == 0.1
        gaps.append(logp - log_volume(stated, x) - expected)
    assert np.ptp(gaps) < 1e-6


def assert_same_density(family, link=None, **options):
    glm = samples.model(family, link, data=table(family, link), **options)
    problem, rescaling = glm._problem, Rescaling(prepare_groups(glm._data, glm._problem))
    assert isinstance(rescaling.inner, Kernel)
    translation = translate(glm._data, glm._prior, problem.basis.aliased, problem.basis.parameters(problem.start))
    evaluate, _ = evaluator(translation.model, translation.model.logp())

    def free(u):
        point = translation.point(rescaling.parameters(u[None])[0])
        return np.hstack([point[variable.name].ravel() for variable in translation.model.value_vars])

    def expected(u):
        return evaluate(free(u)) + log_volume(free, u)

    direction, *points = 0.5 * np.random.default_rng(1).standard_normal((30, rescaling.size))
    u, other, *_ = (u for u in points if not glm.family.bounded or np.isfinite(rescaling.target(u)[0]))
    (value, gradient), high, low = rescaling.target(u), expected(u + 3e-4 * direction), expected(u - 3e-4 * direction)
    # The kernel holds the design in single precision.
    assert value - rescaling.target(other)[0] == pytest.approx((high + low) / 2 - expected(other), abs=3e-5)
    assert gradient @ direction == pytest.approx((high - low) / 6e-4, abs=1e-4)


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_kernel_equals_pymc_for_every_link(family, link):
    assert_same_density(family, link, terms="x + (x | h) + (1 | g)", priors="weak")


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_kernel_equals_pymc_with_default_priors_nesting_and_frequency_weights(family):
    assert_same_density(family, terms="x + u + (1 | h/k)", frequency_weights="w")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("normal", {"terms": "x + (x + u || h)", "variance_weights": "m", "frequency_weights": "w", "offset": "u"}),
        ("normal", {"terms": "x + I(2 * x) + (I(x + 2000) + u | h)"}),
        ("gamma", {"terms": "x + (0 + g | h)", "link": "log", "variance_weights": "m"}),
        ("poisson", {"terms": "x + (1 | h) + (0 + x + u | h) + (x | k) + (1 | g)", "exposure": "m"}),
        ("bernoulli", {"terms": "x * g + (g || h) + (x | h:k)"}),
        ("ordinal", {"terms": "1 + (x | h)"}),
    ],
)
def test_kernel_equals_pymc_with_other_terms_and_weights(family, options):
    assert_same_density(family, **options)


@pytest.mark.parametrize(
    ("family", "priors"),
    [
        ("normal", {"sd_h": HalfNormal(2), "corr_h": LKJ(3), "sd_g": Flat(), "sigma": HalfCauchy(1)}),
        ("normal", {"sd_h[x]": Fixed(0.3), "sd_h[u]": Gamma(3, 4), "sd_g": Fixed(1), "sigma": Fixed(0.5)}),
        ("normal", {"sd_h": Fixed(0.3), "sd_g": Normal(0.5, 0.3), "*": Normal(1, 3), "sigma": Flat()}),
        ("binomial", {"sd_h[Intercept]": Exponential(2), "sd_h[x]": Cauchy(1, 1), "corr_h": LKJ(0.7)}),
        ("negative_binomial", {"sd_h": StudentT(4, 0.2, 1), "sd_g": HalfCauchy(1), "theta": Fixed(2), "*": "weak"}),
        ("categorical", {"sd_h[a:x]": HalfNormal(0.5), "corr_g": LKJ(2), "x": Normal(0, 1)}),
    ],
)
def test_kernel_equals_pymc_for_every_prior(family, priors):
    assert_same_density(family, terms="x + (x + u | h) + (1 | g)", priors=priors)


def test_both_engines_give_one_posterior():
    priors = {"sd_h": Gamma(20, 50), "corr_h": LKJ(4), "sigma": Fixed(1.5)}
    model = bg.GLM("y ~ 1 + (x | h)", table(), priors=priors)
    native = model.sample(seed=1).trace.posterior
    other = model.sample(500, chains=1, seed=1, engine="pymc").trace.posterior
    assert set(other) == set(native) == {"coef", "sigma", "sd_h", "corr_h", "coef_h"}
    for name in native:
        mean, sd = native[name].mean(("chain", "draw")), native[name].std(("chain", "draw"))
        assert (abs(other[name].mean(("chain", "draw")) - mean) < 0.3 * sd + 1e-12).all()
        np.testing.assert_allclose(other[name].std(("chain", "draw")), sd, rtol=0.25, atol=1e-12)


def test_the_pymc_engine_keeps_the_effects_inside_a_boundary():
    """Given sd = 1 and a mean known to be 1, the rate of a level with no counts is a truncated normal."""
    data = {"g": [0, 0, 1, 1], "y": [0, 0, 2, 3]}
    model = bg.GLM("y ~ (1 | g)", data, "poisson", "identity", {"Intercept": Normal(1, 1e-3), "sd_g": Fixed(1)})
    engine = PyMCEngine(model._data, model._problem)
    parameters, statistics = engine.run(ORDINARY, chains=1, draws=500, seed=1)
    assert statistics["diverging"].sum() > 100
    np.testing.assert_array_equal(statistics["at_boundary"], statistics["diverging"])
    rates = 1 + engine.translation.layout.read("coef_g", parameters)[..., 0, 0, 0]
    assert rates.mean() == pytest.approx(stats.truncnorm.mean(1, np.inf, -1), abs=0.2)


def test_the_default_prior_is_on_centred_columns_and_the_variables_are_on_raw_ones():
    data = table("poisson").assign(x=lambda d: d["x"] + 2000)
    model = bg.GLM("y ~ 1 + (x | h)", data, "poisson").to_pymc()
    assert model.coords["term_h"] == model.coords["term_h_2"] == ("Intercept", "x")
    assert model.coords["level_h"] == (0, 1, 2, 3)
    assert model.named_vars_to_dims["coef_h"] == ("level_h", "term_h")
    sd, corr, effects = pm.draw([model["sd_h"], model["corr_h"], model["coef_h"]], 400, random_seed=1)
    centring = np.array([[1, data["x"].mean()], [0, 1]])
    cov = centring @ (corr * sd[:, None] * sd[:, :, None]) @ centring.T
    centred = np.sqrt(np.einsum("dii->di", cov))
    for own, scale in zip(centred.T, [2.5, 2.5 / (2 * data["x"].std(ddof=0))]):
        assert stats.kstest(own, lambda s, scale=scale: 2 * stats.t.cdf(s, 3, 0, scale) - 1).pvalue > 0.001
    assert stats.kstest(cov[:, 0, 1] / centred.prod(1), stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.kstest(effects[:, 0] @ centring[0] / centred[:, 0], stats.norm.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("family", "terms", "priors"),
    [
        ("normal", "x + I(2 * x) + (x + u | h) + (1 | g)", "flat"),
        ("ordinal", "x + (1 | h) + (0 + x + u | h)", "weak"),
        ("categorical", "x + (x | h)", {"sd_h[a:x]": Fixed(0.2)}),
        ("gamma", "x + (x || h/k)", {"shape": Fixed(8)}),
    ],
)
def test_parameters_and_free_variables_say_the_same(family, terms, priors):
    glm = samples.model(family, data=table(family), terms=terms, priors=priors)
    problem = glm._problem
    translation = translate(glm._data, glm._prior, problem.basis.aliased, problem.basis.parameters(problem.start))
    model, layout, rng = translation.model, translation.layout, np.random.default_rng(1)
    evaluate, _ = evaluator(model, values_of(model, "sd_h", "coef_h"))
    point = {name: value + rng.uniform(-1, 1, value.shape) for name, value in model.initial_point().items()}
    (parameters,) = translation.parameters(point, 1)
    sd, effects = evaluate(np.hstack([point[variable.name].ravel() for variable in model.value_vars]))
    np.testing.assert_allclose(np.linalg.norm(layout.read("root_h", parameters), axis=1), sd)
    np.testing.assert_allclose(layout.read("coef_h", parameters).reshape(effects.shape), effects)
    for name, value in translation.point(parameters).items():
        np.testing.assert_allclose(value, point[name], atol=1e-9)


def test_the_model_reads_well():
    priors = {"*": Normal(0, 5), "Intercept": Normal(0, 5), "sd_h": HalfNormal(1)}
    text = bg.GLM("y ~ x + (x | h)", table("poisson"), "poisson", priors=priors).to_pymc().str_repr()
    lines = {" ".join(line.split()).split("(")[0].replace(" = ", " ~ ") for line in text.splitlines()}
    assert lines == {
        *("coef ~ Normal", "sd_h ~ HalfNormal", "lkj_h ~ Beta", "z_h ~ Normal"),
        *("corr_h ~ Deterministic", "coef_h ~ Deterministic", "y ~ Poisson"),
    }


def test_pymc_samples_predicts_and_scores_the_model():
    data = table()
    priors = {"*": "weak", "sigma": Fixed(0.6), "sd_h:k": Fixed(0.5)}
    with bg.GLM("y ~ 1 + (1 | h:k)", data, priors=priors).to_pymc():
        trace = pm.sample(100, tune=100, chains=1, random_seed=1, nuts_sampler="pymc", progressbar=False)
        pm.compute_log_likelihood(trace, progressbar=False)
        prior = pm.sample_prior_predictive(100, random_seed=1)
    assert prior.prior["coef_h:k"].std() == pytest.approx(0.5, rel=0.1)
    assert prior.prior_predictive["y"].shape == (1, 100, ROWS)
    labels = (data["h"].astype(str) + ":" + data["k"].astype(str)).tolist()
    mean = trace.posterior["coef"].to_numpy() + trace.posterior["coef_h:k"].sel({"level_h:k": labels})[..., 0]
    np.testing.assert_allclose(trace.log_likelihood["y"], stats.norm.logpdf(data["y"].to_numpy(), mean, 0.6))


@pytest.mark.parametrize(("family", "link"), [("gamma", "inverse"), ("binomial", "identity"), ("bernoulli", "probit")])
def test_pymc_can_start_its_chains_under_any_link(family, link):
    data = table(family, link).assign(x=lambda d: 1000 * d["x"] + 5000)
    model = samples.model(family, link, data=data, terms="x + (x | h) + (1 | g)").to_pymc()
    jittered = pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs))
    logp = model.compile_logp()
    assert np.isfinite([logp(jittered(seed)) for seed in range(20)]).all()


@pytest.mark.parametrize(
    ("response", "first", "second"),
    [
        ("y", "mg/l", "mg_over_l"),
        ("y", "a:b", "a::b"),
        ("y", "site", "site_2"),
        ("sd_site", "site", "site_centred"),
        ("z_centred", "centred", "centred_term"),
        ("level_row", "row", "größe"),
    ],
)
def test_odd_names_are_those_of_a_trace(response, first, second):
    data = table().rename(columns={"y": response, "h": first, "g": second})
    glm = bg.GLM(f"`{response}` ~ x + (x | `{first}`) + (u || `{second}`)", data, priors="weak")
    ours = glm.sample_prior(2, seed=1).trace.posterior
    theirs = pm.sample_prior_predictive(2, model=glm.to_pymc(), random_seed=1).prior
    assert len(ours.data_vars) == 7
    for name, variable in ours.data_vars.items():
        assert theirs[name].dims == variable.dims
        assert all(list(theirs[dim].to_numpy()) == list(variable[dim].to_numpy()) for dim in variable.dims)


@pytest.mark.parametrize("name", ["site:", "site__"])
def test_a_factors_name_may_end_as_no_variables_can(name):
    model = bg.GLM(f"y ~ (x | `{name}`)", table().rename(columns={"h": name}), priors="weak").to_pymc()
    prior = pm.sample_prior_predictive(2, model=model, random_seed=1).prior
    assert prior[f"coef_{name}_factor"].shape == (1, 2, 4, 2)
