"""Models in parts, with limits and with latent terms in PyMC, whose density the objective must equal."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from scipy import stats

import bayesglm as bg
from bayesglm.density.pymc_model import translate
from bayesglm.optimize.mode import find_mode
from bayesglm.priors import Beta, Fixed, Gamma, HalfNormal, Horseshoe, Normal, Ridge
from bayesglm.sampling.pymc_engine import PyMCEngine

INTERPRETED = Mode(linker="py", optimizer=None)
ROWS = 60


@pytest.fixture(autouse=True)
def without_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def table(family="normal"):
    """A response within the family's support, with some zeros if it can have them."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.uniform(-1, 1, (ROWS, 3)) + np.arange(3), columns=list("xuv"))
    data = data.assign(g=np.arange(ROWS) % 5, m=rng.integers(12, 20, ROWS), w=rng.integers(1, 4, ROWS))
    y = rng.gamma(2, np.exp(0.4 + 0.5 * data["x"]))
    if "poisson" in family or "binomial" in family:
        y = np.ceil(y).clip(max=12)
    y = y / (2 + y) if family.endswith("beta") else y
    has_zeros = family.startswith(("zero", "hurdle", "tweedie"))
    return data.assign(y=y * (rng.random(ROWS) > 0.3 * has_zeros), seen=rng.random(ROWS) < 0.7, low=0.3 * y, high=y + 3)


def build(family, *formulas, **options):
    options |= {"trials": "m"} if family in ("zero_inflated_binomial", "beta_binomial") else {}
    link = "log" if family == "gamma" else None
    return bg.GLM(list(formulas or ["y ~ x"]), table(family), family, link, **options)


def evaluator(translation, outputs):
    """The outputs as a function of the parameters."""
    variables = translation.model.value_vars
    function = pytensor.function(variables, outputs, mode=INTERPRETED, on_unused_input="ignore")
    return lambda parameters: function(*map(translation.point(parameters).get, (own.name for own in variables)))


def assert_same_density(glm):
    problem = glm._posterior_problem
    mode = find_mode(problem, sampling=True)
    translation = translate(glm._data, problem.prior, problem.basis.aliased, problem.basis.parameters(mode.parameters))
    model = translation.model
    evaluate = evaluator(translation, [model.logp(), model.logp(model.observed_RVs, sum=False)[0]])
    block, gaps = glm._data.rows.gather(), []
    for step in 0.2 * np.random.default_rng(1).standard_normal((3, problem.layout.size)):
        point = mode.parameters + step * ~problem.held
        logp, pointwise = evaluate(parameters := problem.basis.parameters(point))
        coef, aux = translation.layout.split(parameters)
        rows = glm.family.log_density(block.y, block.sizes, block.eta(coef), aux)
        assert_allclose(pointwise, rows.repeat(block.counts.astype(int)), rtol=1e-7, atol=1e-7)
        gaps.append(logp - mode.objective.gradient(point)[0])
    assert np.ptp(gaps) < 1e-6


NEW = [name for name, kind in bg.families.FAMILIES.items() if not kind.plain]
LIMITED = ["normal", "student_t", "lognormal", "weibull", "gamma", "poisson", "negative_binomial"]


@pytest.mark.parametrize("family", NEW)
def test_each_family(family):
    assert_same_density(build(family, frequency_weights="w"))


@pytest.mark.parametrize("family", LIMITED)
@pytest.mark.parametrize("limits", [{"event": "seen"}, {"censored": (2, 5), "truncated": ("low", "high")}])
def test_each_limit(family, limits):
    assert_same_density(build(family, priors="weak", **limits))


@pytest.mark.parametrize(
    ("family", "formulas", "options"),
    [
        ("normal", ["y ~ x", "sigma ~ u + offset(x)"], {"variance_weights": "w", "offset": "v"}),
        ("normal", ["y ~ x + I(2 * x)", "sigma ~ u + I(3 * u) + v"], {"censored": (None, 5)}),
        ("negative_binomial", ["y ~ x", "theta ~ u"], {"exposure": "w"}),
        ("student_t", ["y ~ x", "nu ~ v", "sigma ~ u"], {"priors": "weak"}),
        ("student_t", ["y ~ x"], {"priors": {"nu": Fixed(4), "sigma": HalfNormal(2)}}),
        ("tweedie", ["y ~ x", "dispersion ~ u"], {"priors": {"power": Beta(3, 2)}}),
        ("tweedie", ["y ~ x"], {"priors": {"power": Fixed(1.3)}, "variance_weights": "w"}),
        ("zero_inflated_negative_binomial", ["y ~ x", "zero ~ u"], {"priors": {"theta": Gamma(2, 1)}}),
        ("hurdle_gamma", ["y ~ x", "shape ~ u"], {"priors": {"zero": Fixed(0.2), "shape_u": Normal(0, 1)}}),
    ],
)
def test_parts_and_priors(family, formulas, options):
    assert_same_density(build(family, *formulas, **options))


def test_latent_terms_have_the_textbooks_density():
    priors = {"x": Ridge(), "C(w)": Horseshoe(1), "sd_s(u)": HalfNormal(2), "sd_sigma_s(v)": Gamma(2, 3)}
    priors |= {"sd_sigma_g": HalfNormal(1), "Intercept (centred)": Normal(3, 2)}
    glm = build("normal", "y ~ x + C(w) + s(u, k=4)", "sigma ~ s(v, k=4) + (1 | g)", priors=priors)
    data, X, horseshoe = table(), glm._data.rows.gather().X, glm._prior.latent[-1]
    translation = translate(glm._data, glm._prior, np.zeros(0, int), np.zeros(X.shape[1]))
    evaluate, layout, gaps = evaluator(translation, translation.model.logp()), translation.layout, []
    ridge_scale, spread = 2.5 * data["y"].std(ddof=0), X.std(0)
    for parameters in np.random.default_rng(2).uniform(0.1, 0.6, (4, layout.size)):
        coef, scales, (sd,), effects = np.split(parameters, [11, 18, 19])
        of_u, of_v, ridge, tau, c, *local = np.exp(scales)
        sds = np.r_[ridge, (c**-2 + (tau * np.array(local)) ** -2) ** -0.5] / spread[1:4]
        sds = np.r_[sds, of_u, of_u, of_v, of_v, [sd] * 5]
        # PyMC samples each of these over its sd, and the logarithms of the scales.
        expected = (
            stats.norm.logpdf(np.r_[coef[[1, 2, 3, 5, 6, 9, 10]], effects] / sds).sum() + scales.sum() + np.log(sd)
        )
        expected += stats.norm.logpdf(
            data["y"], X[:, :7] @ coef[:7], np.exp(X[:, 7:] @ coef[7:] + effects[data["g"]])
        ).sum()
        expected += stats.norm.logpdf([X[:, :4].mean(0) @ coef[:4], of_u, sd], [3, 0, 0], [2, 2, 1]).sum()
        expected += stats.gamma.logpdf(of_v, 2, scale=1 / 3) + stats.t.logpdf(ridge, 3, 0, ridge_scale)
        expected += stats.cauchy.logpdf([tau / horseshoe.typical, *local]).sum()
        expected += stats.invgamma.logpdf(c**2, 2, scale=2 * horseshoe.slab**2) + np.log(c)
        gaps.append(evaluate(parameters) - expected)
        assert_allclose(translation.parameters(translation.point(parameters), 1)[0], parameters)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize(
    ("family", "formulas", "priors"),
    [
        ("zero_inflated_poisson", ["y ~ x + s(u, k=4)", "zero ~ v + (1 | g)"], "weak"),
        (
            "hurdle_negative_binomial",
            ["y ~ x + u + v + (1 | ridge)"],
            {"*": Ridge(), "theta": "weak", "zero": Beta(2, 5)},
        ),
        ("student_t", ["y ~ x + u + v"], {"*": Horseshoe(1), "sigma": HalfNormal(1), "nu": Fixed(3)}),
    ],
)
def test_prior_draws_are_pymcs(family, formulas, priors):
    glm = bg.GLM(formulas, table(family).assign(ridge=lambda d: d["g"]), family, priors=priors)
    ours, model = glm.sample_prior(2000, seed=1).trace.prior, glm.to_pymc()
    names = [name for name in ours.data_vars if name != "overdispersion"]
    for name, theirs in zip(names, pm.draw([model[name] for name in names], 500, random_seed=1)):
        dims = model.named_vars_to_dims.get(name, ())
        assert ours[name].dims[2:] == dims
        assert [tuple(ours[dim].to_numpy()) for dim in dims] == [model.coords[dim] for dim in dims]
        assert np.min(stats.ks_2samp(ours[name][0], theirs).pvalue) > 1e-4, name


@pytest.mark.parametrize(
    ("family", "formulas", "options"),
    [
        *((family, ["y ~ x"], {}) for family in NEW),
        ("normal", ["y ~ x", "sigma ~ u + offset(x)"], {"censored": (None, "high")}),
        ("weibull", ["y ~ x"], {"event": "seen", "truncated": ("low", None)}),
    ],
)
def test_new_rows_are_drawn_as_simulate_draws_them(family, formulas, options):
    glm, new = build(family, *formulas, **options), table(family).drop(columns=["y", "seen"])[:2]
    model, problem = glm.to_pymc(new), glm._posterior_problem
    values = model.compile_fn(model.replace_rvs_by_values(model.free_RVs), inputs=model.value_vars)(
        model.initial_point()
    )
    (response,) = pm.do(model, dict(zip(model.free_RVs, values))).observed_RVs
    mode = problem.basis.parameters(find_mode(problem, sampling=True).parameters)
    ours = bg.Posterior(glm._trained(problem), mode[None, None], {}, None).simulate(new, draws=3000, seed=1)
    assert stats.ks_2samp(pm.draw(response, 300, random_seed=1), ours).pvalue.min() > 1e-4


def test_the_pymc_engine_starts_with_the_posteriors_centre_and_spread():
    glm = build("normal", "y ~ s(x, k=4)", "sigma ~ x", priors={"sd_s(x)": Gamma(8, 16)})
    engine = PyMCEngine(glm._data, glm._posterior_problem)
    points = [engine.start, *map(engine.translation.point, glm.sample(seed=1)._points[::10])]
    start, *draws = (np.hstack([point[name] for name in engine.names]) for point in points)
    assert (abs(start - np.mean(draws, axis=0)) < np.std(draws, axis=0)).all()
    assert_allclose(np.sqrt(np.diag(engine.covariance)), np.std(draws, axis=0), rtol=0.3)
