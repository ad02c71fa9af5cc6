"""Smooths and ridges against mgcv, whose figures smooths.R prints, and against the normal distribution's algebra."""

import itertools

import curves
import numpy as np
import pandas as pd
import pytest
from curves import DATA
from numpy.testing import assert_allclose
from scipy import optimize

import bayesglm as bg
from bayesglm.marginal.estimate import estimate
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.mode import sampling_mode
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import prepare_groups

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MODELS = {
    "normal": ("y ~ s(x) + s(z) + s(noise)", "normal", None),
    "ml": ("y ~ s(x) + year", "normal", None),
    "binary": ("binary ~ s(x) + year", "bernoulli", None),
    "binary_ml": ("binary ~ s(x) + z", "bernoulli", None),
    "probit": ("binary ~ s(x) + s(z)", "bernoulli", "probit"),
    "poisson": ("count ~ s(x) + s(z)", "poisson", None),
    "negative_binomial": ("overdispersed ~ s(x) + z", "negative_binomial", None),
    "gamma": ("positive ~ s(x) + z", "gamma", "log"),
    "beta": ("share ~ s(x) + z", "beta", None),
    "by": ("by_level ~ f + s(x, by=f)", "normal", None),
    "cyclic": ("y ~ s(x, cyclic=True) + z", "normal", None),
    "surface": ("surface ~ s(x, z)", "normal", None),
    "spread": (["spread ~ s(x) + z", "sigma ~ s(z)"], "normal", None),
    "grouped": ("grouped ~ s(x) + z + (1 | g)", "normal", None),
    "grouped_count": ("grouped_count ~ s(x) + z + (1 | g)", "poisson", None),
}
# η and its standard error in three rows, each smooth's edf and edf1, and the total edf.
MGCV = {
    "normal": ([-0.58659, 1.4906, 0.24735], [0.079263, 0.087159, 0.098773], [6.4947, 1, 1], [7.6139, 1, 1], 9.4947),
    "ml": ([-0.57881, 1.4936, 0.24052], [0.073387, 0.086281, 0.095077], [6.4957], [7.6147], 8.4957),
    "binary": ([-1.2249, 2.2197, 0.88468], [0.26516, 0.35668, 0.39686], [4.4166], [5.4131], 6.4166),
    "binary_ml": ([-1.2226, 2.2172, 0.88676], [0.26462, 0.35581, 0.39671], [4.395], [5.3881], 6.395),
    "probit": ([-0.75209, 1.3159, 0.4949], [0.15925, 0.21169, 0.23783], [4.4581, 1.3478], [5.4588, 1.6169], 6.8059),
    "poisson": ([-0.50972, 1.493, 0.23425], [0.13543, 0.092962, 0.13909], [5.6219, 1], [6.7049, 1], 7.6219),
    "negative_binomial": ([0.47492, 2.4883, 1.2931], [0.12218, 0.119, 0.14436], [5.583], [6.6933], 7.583),
    "gamma": ([-0.55682, 1.5031, 0.26061], [0.082806, 0.097211, 0.10842], [6.252], [7.3838], 8.252),
    "beta": ([-0.56277, 1.4558, 0.23537], [0.08149, 0.10289, 0.10632], [6.2104], [7.3462], 8.2104),
    "by": (
        [0.99116, 0.80781, 0.21076],
        [0.047931, 0.064206, 0.073786],
        [2.9234, 4.7423, 6.3927],
        [3.625, 5.7864, 7.4902],
        17.058,
    ),
    "cyclic": ([-0.57874, 1.4925, 0.25252], [0.073263, 0.086327, 0.0765], [5.439], [6.5462], 7.439),
    "surface": ([0.50487, 0.75116, 0.13758], [0.046516, 0.078605, 0.10381], [13.4], [15.421], 14.4),
    "spread": ([-0.60949, 1.5445, 0.28147], [0.04438, 0.042318, 0.050647], [7.9511, 5.4474], [8.687, 6.5466], 16.399),
    "grouped": ([0.42412, 0.48657, 1.0737], [0.13899, 0.14216, 0.15056], [6.4966], [7.6125], 26.844),
    "grouped_count": ([1.5772, 1.4699, 2.0606], [0.10172, 0.15599, 0.10788], [6.7524], [7.7889], 27.199),
}
# ML depends on how the basis is split into penalized and free parts, which mgcv does a little differently.
TOLERANCES = {"ml": 0.01, "binary_ml": 0.01, "grouped": 0.005, "grouped_count": 0.005}


def prepared(model):
    return prepare_groups(model._data, model._problem)


def ridge(X, y):
    data, priors = pd.DataFrame(X).add_prefix("x"), {"*": bg.priors.Ridge(), "Intercept": bg.priors.Flat()}
    return bg.GLM("y ~ " + " + ".join(data), data.assign(y=y), priors=priors)


def normal_criterion(y, X, V, reml=True):
    information = X.T @ np.linalg.solve(V, X)
    r = y - X @ np.linalg.solve(information, X.T @ np.linalg.solve(V, y))
    volume = np.linalg.slogdet(2 * np.pi * V)[1] + reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    return -(volume + r @ np.linalg.solve(V, r)) / 2


@pytest.mark.parametrize("name", MODELS)
def test_curves_errors_and_degrees_of_freedom_equal_mgcvs(name):
    (formula, family, link), (eta, se, edf, edf1, total) = MODELS[name], MGCV[name]
    model, reml, tolerance = bg.GLM(formula, DATA, family, link=link), "ml" not in name, TOLERANCES.get(name, 0.002)
    fit, smoothing = model.fit(reml=reml), estimate(prepared(model), reml).smoothing
    bounds = model._data.family.link.of_mean(fit.interval(DATA[:3])[["lower", "upper"]].to_numpy())
    assert_allclose((fit.predict(DATA[:3], scale="link") - eta) / se, 0, atol=tolerance)
    assert_allclose((bounds[:, 1] - bounds[:, 0]) / (2 * 1.96), se, rtol=0.01 + tolerance)
    found = [[own[smooth.columns].sum() for smooth in model._data.spec.smooths] for own in smoothing[:2]]
    assert_allclose([*found[0], *found[1], smoothing.total_edf], [*edf, *edf1, total], atol=2 * tolerance)


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ s(x) + s(z) + (x | g) + (1 | f)", "normal", {}),
        ("binary ~ s(x) + year + (1 | g)", "bernoulli", {"link": "cloglog"}),
        ("overdispersed ~ s(x) + z", "negative_binomial", {"priors": {"z": bg.priors.StudentT(3, 0, 0.2)}}),
        ("count ~ s(x) + z", "ordinal", {"priors": "weak"}),
        ("f ~ x + z", "categorical", {"priors": {"*": bg.priors.Ridge()}}),
        ("heavy ~ s(x) + (1 | g)", "student_t", {}),
        (["inflated ~ s(x) + (1 | g)", "zero ~ s(z) + (1 | f)"], "zero_inflated_poisson", {}),
        (["grouped ~ s(x)", "sigma ~ s(z) + (z || g)"], "normal", {"censored": (0, None)}),
    ],
)
def test_the_gradient_is_exact(formula, family, options, restricted):
    problem, rng, step = prepared(bg.GLM(formula, DATA, family, **options)), np.random.default_rng(0), 1e-4
    is_linear, common = problem.family.quadratic, problem.plain.start
    integrator = Linear(problem, restricted) if is_linear else Joint(problem, restricted, problem.outer.prior_terms())
    sizes = [len(prior.terms) for prior in problem.variances]
    roots, turns = ({f: np.diag(rng.uniform(0.2, 0.5, k)) for f, k in enumerate(sizes)} for _ in range(2))
    along, found = problem.plain.layout.pack(aux=rng.normal(size=problem.family.aux.size)), integrator(common, roots)
    up, down = (integrator(common + h * along, {f: roots[f] + h * turns[f] for f in roots}) for h in (step, -step))
    terms = [*(found.common * along), *((found.roots[f] * turns[f]).sum() for f in roots)]
    assert (up.value - down.value) / (2 * step) == pytest.approx(sum(terms), abs=1e-5 * np.abs(terms).sum())


@pytest.mark.parametrize(("p", "reml"), [(8, True), (8, False), (150, True)])
def test_a_ridge_equals_the_multivariate_normal(p, reml):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, p)) * rng.uniform(0.5, 2, p) + 3
    y = X @ rng.normal(0, 0.7 / p**0.5, p) + rng.normal(size=60)
    found, ones, Z = estimate(prepared(ridge(X, y)), reml), np.ones((60, 1)), (X - X.mean(0)) / X.std(0)

    def loss(logs):
        return -normal_criterion(y, ones, np.exp(2 * logs[0]) * np.eye(60) + np.exp(2 * logs[1]) * Z @ Z.T, reml)

    best = optimize.minimize(loss, [0, -2], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-10})
    assert found.integration.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert_allclose(found.parameters[-2:], best.x, atol=1e-3)
    (sigma, sd), A = np.exp(found.parameters[-2:]), np.c_[ones, X]
    covariance = np.linalg.inv(A.T @ A / sigma**2 + np.diag(np.r_[0, X.var(0) / sd**2]))
    root, F = found.root[: p + 1].dense(), covariance @ A.T @ A / sigma**2
    assert_allclose(found.parameters[: p + 1], covariance @ A.T @ y / sigma**2, atol=1e-8)
    assert_allclose(root @ root.T, covariance, atol=1e-8)
    assert_allclose(found.smoothing[:2], [np.diag(F), np.diag(2 * F - F @ F)], atol=1e-8)


def test_a_wide_ridge_may_fit_exactly():
    """The response lies along the columns' widest direction, so any noise makes it less likely."""
    X = np.random.default_rng(0).normal(size=(30, 100))
    Z, ones = (X - X.mean(0)) / X.std(0), np.ones((30, 1))
    y = 50 * np.linalg.svd(Z)[0][:, 0]
    found = estimate(prepared(model := ridge(X, y)))
    scales = np.exp(2 * found.parameters[-1]) * Z @ Z.T
    heights = [normal_criterion(y, ones, scales * share + np.eye(30) * v) for share in (0.8, 1) for v in (1e-4, 1, 30)]
    assert list(found.limits) == ["sigma"]
    assert found.integration.loglik > max(heights) - 0.01
    with pytest.raises(bg.BayesGLMError, match="leave out reml=False"):
        model.fit(reml=False)


def test_a_straight_line_is_reached_and_is_the_linear_model():
    fit, line = (bg.GLM(f"y ~ s(x) + {term}", DATA).fit() for term in ("s(z)", "z"))
    assert fit.smooths["edf"]["s(z)"] == 1
    assert_allclose(fit.predict(DATA), line.predict(DATA), atol=1e-5)


def test_the_information_and_the_conditional_likelihood():
    model = bg.GLM("binary ~ year + s(x)", DATA, "bernoulli")
    found, X, chosen = estimate(prepared(model)), model._data.rows.gather().X, model._data.spec.is_basis
    mean = 1 / (1 + np.exp(-X @ found.parameters[: X.shape[1]]))
    assert_allclose(found.smoothing.information, X[:, chosen].T * mean * (1 - mean) @ X[:, chosen], atol=1e-6)
    assert found.smoothing.loglik == pytest.approx(np.log(np.where(DATA["binary"], mean, 1 - mean)).sum())


@pytest.mark.parametrize("seed", range(12))
def test_no_scale_has_a_higher_criterion(seed):
    """A slow wave and a quick one, each near the noise, often give two maxima."""
    rng = np.random.default_rng(seed)
    x = rng.random(60)
    y = 0.5 * np.sin(5 * x) + rng.uniform(0.7, 1.5) * np.sin(35 * x) + rng.normal(size=60)
    model = bg.GLM("y ~ s(x, k=25)", pd.DataFrame({"x": x, "y": y}))
    X, (own,) = model._data.rows.gather().X, model._data.spec.smooths[0].penalized

    def profile(ratio):
        V, free = np.eye(60) + ratio**2 * X[:, own] @ X[:, own].T, np.delete(X, own, 1)
        return -optimize.minimize_scalar(lambda t: -normal_criterion(y, free, np.exp(t) * V)).fun

    assert model.fit().loglik > max(map(profile, [0, *np.geomspace(0.03, 300, 25)])) - 1e-6


@pytest.mark.parametrize("seed", range(8))
def test_units_do_not_matter(seed):
    data, (of_y, of_x) = curves.simulate(100, seed), np.random.default_rng(seed).integers(-6, 7, 2)
    other = data.assign(y=(data["y"] + 50) * 10.0**of_y, x=(data["x"] + 20) * 10.0**of_x)
    first, second = (bg.GLM("y ~ s(x) + s(z)", own).fit() for own in (data, other))
    assert_allclose(second.predict(other) / 10.0**of_y - 50, first.predict(data), atol=2e-3)


def test_frequency_weights_repeat_rows():
    data = DATA.assign(w=1 + DATA.index % 3)
    weighted = bg.GLM("positive ~ s(x)", data, "gamma", link="log", frequency_weights="w").fit()
    repeated = bg.GLM("positive ~ s(x)", data.loc[data.index.repeat(data["w"])], "gamma", link="log").fit()
    assert_allclose(weighted.interval(DATA[:5]), repeated.interval(DATA[:5]), rtol=1e-4)


def test_the_mode_for_sampling_counts_the_prior_and_the_jacobian():
    model = bg.GLM("y ~ s(x)", DATA[:80], priors={"sd_s(x)": bg.priors.HalfNormal(0.5)})
    X, (own,), problem = model._data.rows.gather().X, model._data.spec.smooths[0].penalized, prepared(model)

    def loss(logs):
        V = np.exp(2 * logs[0]) * np.eye(80) + np.exp(2 * logs[1]) * X[:, own] @ X[:, own].T
        return 2 * np.exp(2 * logs[1]) - logs[1] - normal_criterion(DATA["y"][:80], np.delete(X, own, 1), V)

    summit, best = sampling_mode(problem)[1], optimize.minimize(loss, [0, 0])
    found, steps = summit.x + np.log([1, problem.penalties.prior.units[0]]), 1e-3 * np.eye(2)
    assert_allclose(found, best.x, atol=0.01)
    falls = [(loss(found + step) - 2 * loss(found) + loss(found - step)) / 1e-6 for step in steps]
    assert_allclose(np.diag(summit.curvature), falls, rtol=0.01)


def test_a_curve_that_separates_is_refused():
    data = DATA.assign(inside=1 * (abs(DATA["x"] - 0.5) < 0.2))[:100]
    with pytest.raises(bg.BayesGLMError, match=r"does not bound the scale of 's\(x\)'"):
        bg.GLM("inside ~ s(x)", data, "bernoulli").fit()


def test_laplace_warns_beside_small_binary_levels_and_nodes_are_refused():
    rng, g = np.random.default_rng(0), np.arange(800) // 2
    x = rng.random(800)
    y = 1 * (np.sin(6 * x) + 2.5 * rng.normal(size=400)[g] + rng.logistic(size=800) > 0)
    model = bg.GLM("y ~ s(x) + (1 | g)", pd.DataFrame({"x": x, "g": g, "y": y}), "bernoulli")
    with pytest.warns(bg.BayesGLMWarning, match="Laplace's approximation is not accurate"):
        model.fit()
    with pytest.raises(bg.BayesGLMError, match="fitted by Laplace's method"):
        model.fit(quadrature=9)


def test_a_curve_without_noise_is_followed_and_gives_no_warning():
    data = DATA.assign(y=np.sin(3 * DATA["x"]))
    assert_allclose(bg.GLM("y ~ s(x, k=30)", data).fit().predict(data), data["y"], atol=1e-4)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(("family", "reason"), [("normal", "residuals are so small"), ("student_t", "no estimate")])
def test_repeated_rows_that_a_ridge_fits_exactly_are_refused_in_a_few_steps(family, reason, reml, monkeypatch):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(30, 45))).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    data = data.assign(y=data.sum(axis=1) / 10 + rng.normal(size=30), copies=rng.integers(1, 4, 30))
    steps, gradient = itertools.count(), Marginal.gradient

    def counted(marginal, x):
        assert next(steps) < 30
        return gradient(marginal, x)

    monkeypatch.setattr(Marginal, "gradient", counted)
    model = bg.GLM(formula, data, family, priors={"*": bg.priors.Ridge()}, frequency_weights="copies")
    with pytest.raises(bg.BayesGLMError, match=reason):
        model.fit(reml=reml)
