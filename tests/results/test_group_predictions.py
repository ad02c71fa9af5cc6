"""Predictions, intervals, simulations and effects with group effects."""

import functools
import tracemalloc

import dask.dataframe as dd
import grouped
import numpy as np
import pandas as pd
import pytest
import samples
from scipy import integrate, special, stats

import bayesglm as bg
from bayesglm.results import cases
from bayesglm.results.averaging import averaged
from bayesglm.results.levels import keyed_normals

unseen = pytest.mark.filterwarnings("ignore:.*levels that training did not")
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS /= WEIGHTS.sum()


def linear(levels=12, rows=8, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.arange(levels).repeat(rows), np.tile(np.linspace(-1, 1, rows), levels)
    y = 1 + 2 * rng.normal(size=levels)[g] + (0.5 + rng.normal(size=levels)[g]) * x + rng.normal(0, 0.5, len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y})


BINARY = grouped.binary(30, 20, 1.5, slope_sd=0.8)


@functools.cache
def slopes(kind="fit"):
    model = bg.GLM("y ~ x + (x | g)", BINARY, "bernoulli")
    return model.fit() if kind == "fit" else model.sample(250, seed=1)


def covariance(group):
    return group.corr.to_numpy() * np.outer(group.sd, group.sd)


def delta_method(fit, function):
    """The standard error of a function of all the parameters, by brute force."""
    steps = 1e-4 * fit._root.dense().T
    changes = [function(fit._parameters + step) - function(fit._parameters - step) for step in steps]
    return np.linalg.norm(changes, axis=0) / 2e-4


def mean_of_slopes(parameters, x, g=None):
    """The mean under y ~ x + (x | g), in levels g or else on average."""
    z, root, effects = np.c_[np.ones(len(x)), x], parameters[2:6].reshape(2, 2), parameters[6:].reshape(-1, 2)
    if g is not None:
        return special.expit((z * (parameters[:2] + effects[g])).sum(1))
    return WEIGHTS @ special.expit(z @ parameters[:2] + np.outer(NODES, np.linalg.norm(z @ root, axis=1)))


def test_the_three_choices_of_groups():
    fit, new = slopes(), pd.DataFrame({"x": [-1.0, 0.5, 2.0], "g": [3, 0, 29]})
    z, own = np.c_[np.ones(3), new["x"]], fit.groups["g"].coef.loc[new["g"]].to_numpy()
    np.testing.assert_allclose(fit.predict(new, scale="link"), (z * (fit.coef.to_numpy() + own)).sum(1))
    np.testing.assert_allclose(fit.predict(new[["x"]], groups="zero"), special.expit(z @ fit.coef))
    np.testing.assert_allclose(fit.predict(new[["x"]], groups="average", scale="link"), z @ fit.coef)
    np.testing.assert_allclose(
        fit.predict(new[["x"]], groups="average"), mean_of_slopes(fit._parameters, new["x"]), 1e-6
    )
    with pytest.raises(bg.BayesGLMError, match=r"no column 'g'.*groups='average'"):
        fit.predict(new[["x"]])
    with pytest.raises(bg.BayesGLMError, match="did you mean 'average'"):
        fit.predict(new, groups="averaged")


def test_groups_is_harmless_in_a_plain_model(result_of):
    fit = result_of("gamma")
    pd.testing.assert_frame_equal(fit.interval(groups="average"), fit.interval())
    assert fit.groups == {}


@pytest.mark.parametrize("kind", ["fit", "posterior"])
def test_an_unseen_level_is_a_new_member_of_the_population(kind):
    result, new = slopes(kind), pd.DataFrame({"x": 0.7, "g": [2, 77, None, 99]})
    with pytest.warns(bg.BayesGLMWarning, match="'g' has levels that training did not, in 2 of the rows: 77, 99"):
        found, bounds = result.predict(new), result.interval(new)
    np.testing.assert_allclose(found[[1, 3]], result.predict(new, groups="average")[[1, 3]])
    assert found.isna().tolist() == [False, False, True, False]
    width, average = bounds["upper"] - bounds["lower"], result.interval(new, groups="average")
    assert width[1] > 2.5 * (average["upper"] - average["lower"])[1] and width[1] > width[0]


@unseen
@pytest.mark.parametrize("kind", ["fit", "posterior"])
def test_a_row_gives_the_same_numbers_alone(kind):
    result, new = slopes(kind), pd.DataFrame({"x": [9.0, -3.0, 0.2, 0.2], "g": [50, 1, 60, 4]})
    for call in (result.predict, result.interval, functools.partial(result.interval, groups="average")):
        np.testing.assert_allclose(pd.concat([call(new[i : i + 1]) for i in range(4)]), call(new), 1e-6)


@unseen
def test_only_the_unseen_factor_is_averaged_over():
    fit = grouped.model(
        "poisson", "x + (1 | s/j) + (1 | k)", priors={f"sd_{g}": bg.priors.Fixed(0.4) for g in "sk"}
    ).fit()
    groups = fit.groups
    eta = fit.coef["Intercept"] + groups["s"].coef.iloc[0, 0] + groups["k"].coef.iloc[2, 0]
    with pytest.warns(bg.BayesGLMWarning, match="'s:j' has .* '0:23'"):
        found = fit.predict({"x": [0.0], "s": [0], "j": [23], "k": [2]})
    assert found[0] == pytest.approx(np.exp(eta + groups["s:j"].sd.iloc[0] ** 2 / 2))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("sd", [0.01, 0.9, 3.0, 25.0])
def test_the_average_of_a_probability_is_accurate(link, sd):
    family, eta = samples.model("bernoulli", link).family, np.array([-12.0, -2.0, 0.3, 5.0])

    def exact(eta):
        def integrand(z):
            return samples.INVERSE_LINKS[link](min(eta + sd * z, 50)) * stats.norm.pdf(z)

        return integrate.quad(integrand, -14, 14, points=[np.clip(-eta / sd, -9, 9), 0], epsabs=1e-40, limit=200)[0]

    with np.errstate(over="ignore"):
        found = averaged(family, eta[None], np.zeros((0, 1)), np.full((1, 1, 4), sd**2))[0]
    np.testing.assert_allclose(found, [exact(own) for own in eta], 2e-6)


@pytest.mark.parametrize(("width", "scale", "error"), [(2, 1.0, 1e-6), (2, 2.5, 1e-5), (3, 0.6, 1e-6), (3, 2.0, 1e-3)])
def test_the_average_of_shares_is_accurate(width, scale, error):
    rng, family = np.random.default_rng(0), bg.families.FAMILIES["categorical"](None, range(width + 1))
    eta, root = rng.normal(size=width), scale * (0.7 * np.eye(width) + 0.3 * rng.normal(size=(width, width)))
    grid = np.indices((60,) * width).reshape(width, -1)
    shares = special.softmax(np.vstack([eta[:, None] + root @ NODES[grid], 0 * grid[0]]), axis=0)
    found = averaged(family, eta[:, None], np.zeros((0, 1)), (root @ root.T)[..., None])
    np.testing.assert_allclose(found[:, 0], shares @ WEIGHTS[grid].prod(0), atol=error)


@unseen
@pytest.mark.parametrize(
    ("family", "link"),
    [
        *((family, None) for family in samples.FAMILIES if family not in ("gamma", "inverse_gaussian")),
        *[("ordinal", "probit"), ("poisson", "sqrt"), ("gamma", "log"), ("gamma", "identity"), ("beta", "cloglog")],
    ],
)
def test_every_family_agrees_with_brute_force(family, link):
    fit = grouped.model(family, "x + (1 | j)", link).fit()
    layout, own = fit.model.layout, fit.model.family
    new, x = pd.DataFrame({"x": [0.4, -0.6], "j": [3, 20]}), np.array([0.4, -0.6])
    grid = np.indices((60,) * own.width).reshape(own.width, -1)

    def mean(parameters, groups):
        coef, aux = layout.split(parameters)
        eta = coef @ (np.array([np.ones(2), x]) if family != "ordinal" else x[None])
        if groups == "fitted":
            return own.expected(eta + layout.read("coef_j", parameters)[[3, 20], 0].T, aux[:, None])
        moved = eta[..., None] + (layout.read("root_j", parameters) @ NODES[grid])[:, None]
        return (own.link.inverse(moved) if own.bounded else own.expected(moved, aux)) @ WEIGHTS[grid].prod(0)

    for groups in ("fitted", "average"):
        found = np.reshape(fit.predict(new, groups=groups), (2, -1))
        np.testing.assert_allclose(found, mean(fit._parameters, groups).T, 1e-5)
        se = delta_method(fit, functools.partial(mean, groups=groups)).T
        bounds = fit.interval(new, groups=groups, prob=0.001)
        if family != "normal":  # whose interval has Student's t
            width = np.reshape(bounds["upper"] - bounds["lower"], (2, -1))
            np.testing.assert_allclose(width / (2 * stats.norm.ppf(0.5005)), se, 1e-3)
        table = fit.effects("x", values=[0.4], data=new[:1], groups=groups)
        np.testing.assert_allclose(table["se"], se[0], 1e-3)
    stranger, average = fit.interval(new.assign(j=99)), fit.interval(new, groups="average")
    assert (stranger["lower"] < average["lower"]).to_numpy().all()
    trials = {"trials": 5} if own.size_keyword == "trials" else {}
    assert fit.simulate(new.assign(j=[3, 99]), draws=5, seed=1, **trials).notnull().all()


def test_the_inverse_link_has_no_average():
    fit, new = grouped.model("gamma", "x + (1 | j)").fit(), {"x": [0.0, 0.0], "j": [1, 99]}
    for call in (fit.predict, fit.interval, fit.effects):
        with pytest.raises(bg.BayesGLMError, match="no average over new levels under the inverse link"):
            call(groups="average")
    with pytest.warns(bg.BayesGLMWarning) as caught:
        assert fit.predict(new).isna().tolist() == [False, True]
    assert "no average over new levels" in str(caught[-1].message)
    assert fit.predict(new, groups="zero")[0] == pytest.approx(1 / fit.coef["Intercept"])


@unseen
def test_a_balanced_linear_model_has_the_intervals_of_its_levels_own_lines():
    data = linear()
    fit = bg.GLM("y ~ x + (x | g)", data).fit()
    lines = np.array([np.polyfit(own["x"], own["y"], 1) for _, own in data.groupby("g")])
    at_half = stats.ttest_1samp(lines @ [0.5, 1], 0).confidence_interval()
    np.testing.assert_allclose(fit.interval({"x": [0.5]}, groups="average").iloc[0], at_half, atol=1e-3)
    np.testing.assert_allclose(fit.contrast("Intercept + x / 2")[["lower", "upper"]].iloc[0], at_half, atol=1e-3)
    slope = stats.ttest_1samp(lines[:, 0], 0).confidence_interval()
    np.testing.assert_allclose(fit.effects("x", groups="zero")[["lower", "upper"]].iloc[0], slope, atol=1e-3)

    z = np.array([1, 0.5])
    of_level = stats.t.ppf(0.975, 11) ** 2 * (z @ (fit.cov.to_numpy() + covariance(fit.groups["g"])) @ z)
    of_noise = (stats.t.ppf(0.975, 96 - 24) * fit.aux["sigma"]) ** 2
    for kind, square in (("mean", of_level), ("observation", of_level + of_noise)):
        bounds = fit.interval({"x": [0.5], "g": ["new"]}, kind=kind).iloc[0]
        np.testing.assert_allclose(bounds, z @ fit.coef + np.sqrt(square) * np.array([-1, 1]), atol=1e-3)


def test_a_level_s_interval_is_henderson_s_with_the_degrees_of_freedom_of_its_rows():
    data = linear(4, 50)
    fit = bg.GLM("y ~ 1 + (1 | g)", data).fit()
    design, sigma = np.c_[np.ones(200), pd.get_dummies(data["g"])], fit.aux["sigma"]
    precision = design.T @ design / sigma**2 + np.diag([0, 1, 1, 1, 1]) / fit.groups["g"].sd.iloc[0] ** 2
    se = np.sqrt(design[0] @ np.linalg.solve(precision, design[0]))
    lower, upper = fit.interval({"g": [0]}).iloc[0]
    assert (upper - lower) / 2 == pytest.approx(stats.t.ppf(0.975, 196) * se, 0.01)
    np.testing.assert_allclose(fit.groups["g"].se["Intercept"], np.diag(precision)[1:] ** -0.5, 1e-4)


@unseen
def test_rows_of_a_level_share_its_effect_across_runs(monkeypatch):
    monkeypatch.setattr(cases, "CELLS", 1000)
    fit = bg.GLM("y ~ x + (1 | g) + (1 | h)", linear().assign(h=np.arange(96) % 8)).fit()
    new = pd.DataFrame({"x": 0.0, "g": ["a", "b", "a", "3", "3", "4"], "h": 0})
    drawn = fit.simulate(new, draws=20_000, seed=1).to_numpy()
    level, noise = fit.groups["g"].sd.iloc[0] ** 2, fit.aux["sigma"] ** 2
    differences = (drawn[:, [0, 0, 3]] - drawn[:, [2, 1, 4]]).var(0) / 2
    np.testing.assert_allclose(differences, [noise, noise + level, noise], 0.05)
    lower, upper = fit.interval(new[3:4], kind="observation").iloc[0]
    np.testing.assert_allclose(np.quantile(drawn[:, 3], [0.025, 0.975]), [lower, upper], atol=0.03 * (upper - lower))
    np.testing.assert_array_equal(fit.simulate(new, draws=20_000, seed=1), drawn)
    apart = fit.simulate(new, draws=20_000, seed=1, groups="average").to_numpy()
    assert (apart[:, 0] - apart[:, 2]).var() / 2 > 0.95 * (noise + level)
    still = fit.simulate(new, draws=20_000, seed=1, groups="zero").to_numpy()
    assert still[:, 0].var() == pytest.approx(noise + fit.se["Intercept"] ** 2, 0.05)


@unseen
def test_draws_of_a_new_level_follow_its_label_and_the_seed():
    posterior, new = slopes("posterior"), pd.DataFrame({"x": 0.0, "g": ["a", "b", "a"]})
    drawn = posterior.predict_draws(new, seed=1).to_numpy()
    np.testing.assert_array_equal(drawn[:, 0], drawn[:, 2])
    np.testing.assert_allclose(posterior.predict_draws(new[1:2], seed=1)[:, 0], drawn[:, 1])
    assert not np.allclose(posterior.predict_draws(new, seed=2), drawn)
    trace = posterior.trace.posterior
    intercept, sd = (trace[name][..., 0].to_numpy().reshape(-1, 1) for name in ("coef", "sd_g"))
    assert stats.kstest(((special.logit(drawn[:, :2]) - intercept) / sd).ravel(), "norm").pvalue > 0.001
    average = special.expit(intercept + sd * NODES) @ WEIGHTS
    np.testing.assert_allclose(posterior.predict_draws(new, groups="average")[:, 0], average, 1e-5)


def test_a_mean_that_rests_on_a_few_draws_is_reported():
    rng, g = np.random.default_rng(0), np.arange(3).repeat(10)
    data = {"g": g, "y": rng.poisson(np.array([1, 8, 60])[g])}
    posterior = bg.GLM("y ~ 1 + (1 | g)", data, "poisson").sample(250, seed=1)
    with pytest.warns(bg.BayesGLMWarning, match="rests on a few draws"):
        posterior.predict(groups="average")
    np.testing.assert_allclose(posterior.predict()[10::10], data["y"].reshape(3, 10).mean(1)[1:], 0.05)


def test_keyed_normals_are_independent():
    drawn = keyed_normals(np.random.default_rng(0), (2000,), pd.util.hash_array(np.arange(50)))
    assert stats.kstest(drawn.ravel(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(drawn.T) - np.eye(50)).max() < 4.5 / np.sqrt(2000)


def test_a_variance_that_is_barely_positive_is_not_drawn_absurdly():
    noise = np.random.default_rng(0).normal(size=(6, 10))
    noise -= noise.mean(1, keepdims=True)
    means = stats.zscore(np.arange(6), ddof=1) * np.sqrt(1.001 * noise.var(1, ddof=1).mean() / 10)
    fit = bg.GLM("y ~ 1 + (1 | g)", {"y": (noise + means[:, None]).ravel(), "g": np.arange(6).repeat(10)}).fit()
    assert fit.simulate(groups="average", seed=1).std() < 1.15 * fit.aux["sigma"]
    assert fit.groups["g"].summary()["upper"].iloc[0] < fit.aux["sigma"]


@pytest.mark.parametrize("groups", ["fitted", "average"])
@pytest.mark.filterwarnings("ignore:.*holds only for the levels")
def test_slopes_see_through_varying_slopes(groups):
    fit, x, g = slopes(), BINARY["x"].to_numpy(), BINARY["g"].to_numpy() if groups == "fitted" else None

    def slope(parameters):
        return (mean_of_slopes(parameters, x + 1e-3, g) - mean_of_slopes(parameters, x - 1e-3, g)).mean() / 2e-3

    found = fit.effects("x", groups=groups).iloc[0]
    assert found["estimate"] == pytest.approx(slope(fit._parameters), 1e-4)
    assert found["se"] == pytest.approx(delta_method(fit, slope), 1e-3)
    posterior = slopes("posterior")
    expected = np.mean([slope(point) for point in posterior._points[::10]])
    assert posterior.effects("x", groups=groups)["estimate"][0] == pytest.approx(expected, abs=0.4 * found["se"])


def test_a_variable_that_is_only_in_a_group_term_has_effects():
    data = linear().assign(x=lambda data: data["x"] + 2, f=np.resize(["u", "v"], 96))
    fit = bg.GLM("y ~ 1 + (log(x) | g)", data).fit()
    own = fit.groups["g"].coef["log(x)"]
    np.testing.assert_allclose(fit.effects("x", by="g")["estimate"], own * (1 / data["x"]).mean(), 1e-6)
    assert fit.effects(groups="zero")[["term", "estimate"]].to_numpy().tolist() == [["x", 0.0]]
    with pytest.raises(bg.BayesGLMError, match="'g' only groups the rows"):
        fit.effects("g")
    labelled = bg.GLM("y ~ x + (f || g)", data, priors={"sd_g": bg.priors.Fixed(1)}).fit()
    differences = labelled.effects("f", by="g").query("quantity == 'difference'")
    np.testing.assert_allclose(differences["estimate"], labelled.groups["g"].coef.iloc[:, 1])


def test_dask_rows_are_predicted_lazily():
    frame = dd.from_pandas(BINARY, npartitions=3)
    for groups, rows in (("fitted", frame), ("average", frame[["x"]])):
        lazy, bounds = slopes().predict(rows, groups=groups), slopes().interval(rows, groups=groups)
        np.testing.assert_allclose(lazy.compute(scheduler="sync"), slopes().predict(groups=groups))
        np.testing.assert_allclose(bounds.compute(scheduler="sync"), slopes().interval(groups=groups))


def test_memory_does_not_grow_with_levels_times_rows_or_draws():
    data = grouped.binary(10_000, 3, 1.0)
    fit = bg.GLM("y ~ x + (1 | g)", data, "bernoulli").fit(quadrature=1)
    tracemalloc.start()
    fit.interval(), fit.interval(data[:9], kind="observation"), fit.effects("x"), fit.contrast("x"), fit.groups["g"].se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # the draws of all levels would take 320 MB


@unseen
@pytest.mark.parametrize("family", ["normal", "poisson", "ordinal"])
def test_a_new_level_is_known_no_better_than_a_fitted_one_when_the_sd_is_zero(family):
    # Every level holds the same responses.
    data = pd.DataFrame({"g": np.arange(6).repeat(8), "y": np.tile([0, 1, 1, 2, 2, 2, 3, 3], 6)})
    fit = bg.GLM("y ~ x + (1 | g)", data.assign(x=np.tile([-1.0, 1.0], 24)), family).fit()
    assert fit.groups["g"].sd.item() == 0
    bounds = fit.interval({"x": [0, 0], "g": [0, 99]})
    known, new = np.reshape(bounds["upper"] - bounds["lower"], (2, -1))[:, 0]  # of an ordinal's lowest class
    assert new > known


@pytest.mark.parametrize(("formula", "term"), [("y ~ x + (x | g)", "x"), ("y ~ f + (1 | g/f)", "f")])
def test_an_effect_that_pools_levels_own_says_that_it_is_not_the_populations(formula, term):
    data = linear().assign(f=lambda data: np.where(data["x"] > 0, "u", "v"))
    fit = bg.GLM(formula, data).fit()
    with pytest.warns(bg.BayesGLMWarning, match=f"'{term}' varies by 'g.*groups='average'"):
        own = fit.effects(term).iloc[-1]
    population = fit.effects(term, groups="average").iloc[-1]
    assert own["se"] < population["se"] == pytest.approx(fit.se.iloc[1])
    assert len(fit.effects(term, by="g")) % 12 == 0  # which pools nothing, and so has no warning
