"""Predictions from models in parts, with limits, or with smooths. parts.R prints the figures quoted from R."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.results.averaging import by_predictor
from bayesglm.results.checks import observed_response, replicates
from bayesglm.results.lifetimes import Censoring, kaplan_meier
from bayesglm.results.smooths import partial_effect


def uniform(i, salt):
    return ((salt * i * i + 101 * i + 7 * salt) % 1009 + 0.5) / 1009


def table():
    i = np.arange(1, 301)
    g, x, z, noise = i % 15, special.ndtri(uniform(i, 37)), uniform(i, 61), special.ndtri(uniform(i, 53))
    f = np.array(list("abc"))[(3 * uniform(i, 411)).astype(int)]
    eta = 0.8 + 0.4 * x + 0.3 * (f == "b") + 0.5 * special.ndtri(uniform(g + 1, 211))
    present = uniform(i, 71) > special.expit(-1.5 + 1.5 * z + special.ndtri(uniform(g + 1, 307)))
    life, end = stats.weibull_min.ppf(uniform(i, 53), 1.5, scale=np.exp(eta)), 8 * uniform(i, 131)
    return pd.DataFrame({"g": g, "x": x, "z": z, "f": f, "life": life, "end": end}).assign(
        k=present * stats.nbinom.ppf(uniform(i, 89), 4, 4 / (4 + np.exp(eta))),
        y=eta + np.exp(z - 1) * noise,
        time=np.minimum(life, end),
        seen=life <= end,
        w=np.sin(6 * z) + 0.3 * (f == "b") + noise / 2,
        amount=present * life,
        share=present * special.expit(eta + noise - 1),
        hits=present * stats.binom.ppf(uniform(i, 89), 8, special.expit(eta - 1)),
        m=8,
        wild=eta + np.exp(z - 1) * stats.t.ppf(uniform(i, 53), 2),
    )


DATA = table()
NEW = pd.DataFrame({"x": [-1, 1], "z": [0.2, 0.9], "f": ["a", "b"], "g": [3, 8]})
Z = stats.norm.ppf(0.975)
NODES, WEIGHTS = special.roots_hermitenorm(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@cache
def fit_of(family, *formulas, **options):
    return bg.GLM(list(formulas), DATA, family, **options).fit()


def with_errors(fit, link=np.log, **options):
    """The predictions for `NEW`, and the standard errors that their intervals imply on the scale of `link`."""
    ends = link(fit.interval(NEW, **options))
    return fit.predict(NEW, **options).to_numpy(), (ends["upper"] - ends["lower"]).to_numpy() / (2 * Z)


GROUPED = ("zero_inflated_poisson", "k ~ x + f + (1 | g)", "zero ~ z + (1 | g)")


@pytest.mark.parametrize(
    ("model", "groups", "expected"),
    [
        (
            ("zero_inflated_negative_binomial", "k ~ x + f", "zero ~ z"),
            "fitted",
            [1.49454, 2.49344, 0.191391, 0.414385],
        ),
        (("hurdle_negative_binomial", "k ~ x + f", "zero ~ z"), "fitted", [1.70134, 2.23206, 0.16488, 0.344307]),
        (GROUPED, "zero", [1.4873, 1.95334, 0.229536, 0.39061]),
    ],
)
def test_the_mean_and_its_error_are_glmmtmbs(model, groups, expected):
    family, *formulas = model
    fit = bg.GLM(formulas, DATA, family).fit(quadrature=1) if model is GROUPED else fit_of(*model)
    mean, relative = with_errors(fit, groups=groups)
    assert_allclose([*mean, *(mean * relative)], expected, rtol=1e-3)
    one = fit.effects("x", values=[1], data=NEW[1:], groups=groups)
    assert_allclose(one.loc[0, ["estimate", "se"]].tolist(), expected[1::2], rtol=1e-3)


def test_a_part_and_its_error_are_glmmtmbs():
    fit, expected = fit_of("zero_inflated_negative_binomial", "k ~ x + f", "zero ~ z"), [-2.31648, 0.129125]
    zero, errors = with_errors(fit, special.logit, part="zero")
    assert_allclose([*special.logit(zero), *errors], [*expected, 0.43634, 0.262836], rtol=1e-3)
    assert_allclose(fit.predict(NEW, part="zero", scale="link"), expected, rtol=1e-3)


def test_a_levels_own_predictions_are_glmmtmbs():
    """The errors are a little wider, since an effect's is taken at its variance's expectation, not its estimate."""
    fit = bg.GLM(GROUPED[1:], DATA, GROUPED[0]).fit(quadrature=1)
    (mean, relative), (zero, errors) = with_errors(fit), with_errors(fit, special.logit, part="zero")
    assert_allclose([*mean, *special.logit(zero)], [1.27466, 1.30878, -1.80378, 0.23337], rtol=1e-4)
    widening = np.divide([*(mean * relative), *errors], [0.27374, 0.405955, 0.489787, 0.439097])
    assert ((widening > 1) & (widening < 1.1)).all()


def test_pairs_under_unequal_variances_are_those_of_emmeans():
    fit = fit_of("normal", "y ~ x + f", "sigma ~ z")
    found = fit.effects("f", contrast="pairwise", adjust="tukey").tail(3)[["estimate", "se", "p_value"]]
    expected = [0.340406, -0.163377, -0.503783, 0.101974, 0.104636, 0.0964621, 0.00243031, 0.262535, 5.28274e-07]
    assert_allclose(found.to_numpy().ravel("F"), expected, rtol=2e-3)


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_a_column_has_effects_only_on_what_its_formula_reaches(family):
    fit = fit_of(family, "wild ~ x", "sigma ~ z")
    assert fit.effects()["term"].tolist() == ["x"]
    found = fit.effects(part="sigma", scale="ratio")
    assert_allclose(found.iloc[:, 3:], fit.contrast("sigma_z", exponentiate=True), rtol=1e-5)
    with pytest.raises(bg.BayesGLMError, match="part='sigma'"):
        fit.effects("z")
    with pytest.raises(bg.BayesGLMError, match="leave out part="):
        fit.effects("x", part="sigma")
    with pytest.raises(bg.BayesGLMError, match="takes 'sigma'"):
        fit.interval(part="nu")
    with pytest.raises(bg.BayesGLMError, match="never observed"):
        fit.interval(part="sigma", kind="observation")


def test_an_offset_stays_in_its_formula():
    fit = fit_of("hurdle_poisson", "k ~ x", "zero ~ x + offset(z)", exposure="end")
    b, new = fit.coef, NEW.assign(end=[2, 3])
    zero = special.expit(b["zero_Intercept"] + b["zero_x"] * new["x"] + new["z"])
    for given, exposure in (({}, new["end"]), ({"exposure": 5}, 5)):
        mu = exposure * np.exp(b["Intercept"] + b["x"] * new["x"])
        assert_allclose(fit.predict(new, part="zero", **given), zero)
        assert_allclose(fit.predict(new, **given), (1 - zero) * mu / -np.expm1(-mu))
    assert fit.effects("x", part="zero")["quantity"].tolist() == ["slope"]


MODELS = [
    (("normal", "y ~ x", "sigma ~ x"), {}),
    (("normal", "life ~ x", "sigma ~ x"), {"truncated": (-1, None)}),
    (("normal", "y ~ x"), {"censored": (0, "end")}),
    (("gamma", "life ~ x", "shape ~ x"), {"link": "log"}),
    (("gamma", "life ~ z", "shape ~ x"), {"link": "inverse"}),
    (("poisson", "k ~ x"), {"truncated": (None, 40)}),
    (("student_t", "wild ~ x", "sigma ~ x"), {}),
    (("lognormal", "life ~ x", "sigma ~ x"), {}),
    (("weibull", "time ~ x", "shape ~ x"), {"event": "seen"}),
    (("tweedie", "amount ~ x", "dispersion ~ x"), {}),
    (("beta_binomial", "hits ~ x", "precision ~ x"), {"trials": "m"}),
    (("zero_inflated_binomial", "hits ~ x", "zero ~ x"), {"trials": "m"}),
    (("zero_inflated_poisson", "k ~ x"), {}),
    (("hurdle_negative_binomial", "k ~ x", "zero ~ x", "theta ~ x"), {}),
    (("hurdle_gamma", "amount ~ x", "zero ~ x"), {}),
    (("hurdle_lognormal", "amount ~ x", "sigma ~ x"), {}),
    (("hurdle_beta", "share ~ x", "zero ~ x"), {}),
]


@pytest.mark.parametrize(("model", "options"), MODELS, ids=[" | ".join(model) for model, _ in MODELS])
def test_simulations_means_slopes_and_survival_agree(model, options):
    fit, new = fit_of(*model, **options), pd.DataFrame({"x": [-0.5, 0.5, np.nan], "z": 0.5, "m": 8})
    drawn = fit.simulate(new, draws=20_000, seed=1).values / (8 if "trials" in options else 1)
    mean, ends = fit.predict(new), fit.interval(new)
    assert_allclose(mean, drawn.mean(0), rtol=0.05)
    assert ((ends["lower"] < mean) & (mean < ends["upper"])).tolist() == [True, True, False]
    term = "z" if "z" in model[1] else "x"
    step = fit.effects(term, values=[0.5 - 1e-3, 0.5 + 1e-3], data=new).iloc[-1]
    slope = fit.effects(term, values=[0.5], scale="slope", data=new).iloc[-1]
    assert_allclose([slope["estimate"], slope["se"]], [step["estimate"] / 2e-3, step["se"] / 2e-3], rtol=1e-4)
    if "trials" not in options:
        times = [-2, 0, 0.6, 1, 3.5, 100]
        found = fit.survival(new[:2], times)
        assert_allclose(found["estimate"], (drawn[:, :2, None] > times).mean(0).ravel(), atol=0.015)
        assert ((found["lower"] <= found["estimate"] + 1e-12) & (found["estimate"] <= found["upper"] + 1e-12)).all()


def test_a_posterior_predicts_from_each_draw():
    posterior = bg.GLM(["amount ~ x", "sigma ~ z"], DATA, "hurdle_lognormal").sample(250, seed=1)
    trace = posterior.trace.posterior
    b, zero = trace["coef"].values.reshape(-1, 4, 1), trace["zero"].values.reshape(-1, 1)
    mu, sigma = b[:, 0] + b[:, 1] * NEW["x"].values, np.exp(b[:, 2] + b[:, 3] * NEW["z"].values)
    assert_allclose(posterior.predict_draws(NEW), (1 - zero) * np.exp(mu + sigma**2 / 2))
    assert_allclose(posterior.predict_draws(NEW, part="sigma"), sigma)
    beyond = (1 - zero) * stats.norm.sf(np.log(2), mu, sigma)
    expected = [beyond.mean(0), *np.quantile(beyond, [0.05, 0.95], axis=0)]
    assert_allclose(posterior.survival(NEW, 2, prob=0.9)[["estimate", "lower", "upper"]].T, expected)


# ---- group effects in several predictors


@pytest.mark.parametrize("sd", [0.0, 0.3, 4.0])
def test_an_average_over_two_predictors_is_their_double_integral(sd):
    eta, variances = np.array([[-1.0, 2.0], [0.5, -3.0]]), {0: np.array([0.25, 1.0]), 1: np.full(2, sd**2)}
    found = by_predictor(lambda eta: (special.expit(-eta[1]) / -np.expm1(-np.exp(eta[0])))[None], eta, variances)
    for (a, b), v, own in zip(eta.T, variances[0], found[0]):
        first = stats.norm.expect(lambda u: 1 / -np.expm1(-np.exp(a + np.sqrt(v) * u)), lb=-12, ub=12)  # noqa: B023
        assert own == pytest.approx(first * stats.norm.expect(lambda u: special.expit(-b - sd * u)), rel=1e-6)  # noqa: B023


def test_new_levels_have_effects_in_every_predictor():
    fit = fit_of(*GROUPED)
    eta, logit = (fit.predict(NEW, part=part, scale="link", groups="zero").to_numpy() for part in (None, "zero"))
    sd, zero_sd = (fit.groups[name].sd.item() for name in ("g", "zero_g"))
    zero = special.expit(logit[:, None] + zero_sd * NODES) @ WEIGHTS
    mean = (1 - zero) * np.exp(eta + sd**2 / 2)
    assert_allclose(fit.predict(NEW.drop(columns="g"), groups="average"), mean, rtol=1e-6)
    assert_allclose(fit.predict(NEW, part="zero", groups="average"), zero, rtol=1e-6)
    assert_allclose(fit.simulate(NEW, groups="average", draws=20_000, seed=1).mean("draw"), mean, rtol=0.05)
    with pytest.warns(bg.BayesGLMWarning, match="new member"):
        unseen, ends = fit.predict(NEW.assign(g=99)), fit.interval(NEW.assign(g=99))
    assert_allclose(unseen, mean, rtol=1e-6)
    assert (np.log(ends["upper"] / ends["lower"]) > 2 * Z * sd).all()


def test_the_error_of_an_average_covers_the_sds_of_every_predictor():
    fit = fit_of("hurdle_poisson", *GROUPED[1:])
    steps = 1e-3 * fit._root.panel.T
    up, down = (
        [replace(fit, _parameters=fit._parameters + sign * step).predict(NEW, groups="average") for step in steps]
        for sign in (1, -1)
    )
    mean, relative = with_errors(fit, groups="average")
    assert_allclose(mean * relative, np.linalg.norm(np.subtract(up, down) / 2e-3, axis=0), rtol=1e-4)


def test_a_mean_that_has_no_average_is_refused():
    fit = fit_of("lognormal", "life ~ x", "sigma ~ 1 + (1 | g)")
    with pytest.raises(bg.BayesGLMError, match="grows too fast with their effects on sigma"):
        fit.predict(NEW, groups="average")
    assert fit.survival(NEW, 1, groups="average").notna().all(axis=None)


# ---- limits


@pytest.mark.parametrize(
    ("family", "times", "errors"),
    [("weibull", [0.88205, 2.14473], [0.103297, 0.237044]), ("lognormal", [0.800786, 1.90688], [0.0986575, 0.219319])],
)
def test_survival_at_survregs_quantile_has_its_error(family, times, errors):
    fit = fit_of(family, "time ~ x + f", event="seen")
    found = fit.survival(NEW.set_index(pd.Index(["p", "q"])), times)
    assert found.index.tolist() == list("ppqq") and found["time"].tolist() == times * 2
    found = found.iloc[[0, 3]]
    assert_allclose(found["estimate"], 0.7, rtol=1e-5)
    # The slope of the logarithm of the cumulative hazard in log t carries one error to the other.
    slope = fit.aux.get("shape") or stats.norm.pdf(stats.norm.ppf(0.3)) / (fit.aux["sigma"] * 0.7 * -np.log(0.7))
    width = np.log(np.log(found["lower"]) / np.log(found["upper"]))
    assert_allclose(width / (2 * Z), slope * np.divide(errors, times), rtol=1e-4)


def test_survival_does_not_depend_on_the_responses_units():
    found = [
        bg.GLM("y ~ x", DATA.assign(y=origin + unit * DATA["y"]))
        .fit()
        .survival(NEW, origin + unit * np.array([-6, 1, 9]))
        for origin, unit in ((0, 1), (1e3, 1e-3), (0, 1e8))
    ]
    for other in found[1:]:
        assert_allclose(other.iloc[:, 1:], found[0].iloc[:, 1:], rtol=1e-3)
    assert (found[0]["lower"].iloc[::3] > 1 - 1e-9).all()


@pytest.mark.parametrize("times", [None, [], ["a"], [1, np.nan], [[1, 2]], True])
def test_bad_times_are_refused(times):
    with pytest.raises(bg.BayesGLMError, match="times must be"):
        fit_of("weibull", "time ~ x + f", event="seen").survival(NEW, times)


def test_limits_of_truncation_are_read_from_the_new_rows():
    data = DATA.assign(low=DATA["z"] - 0.5).query("y > low")
    fit = bg.GLM("y ~ x + low", data, truncated=("low", None)).fit()
    new, sigma = NEW.assign(low=[0.3, 2.0]), fit.aux["sigma"]
    eta = fit.predict(new, scale="link")
    expected = stats.truncnorm((new["low"] - eta) / sigma, np.inf, eta, sigma)
    assert_allclose(fit.predict(new), expected.mean())
    assert_allclose(fit.survival(new, 2.5)["estimate"], expected.sf(2.5))
    assert (fit.simulate(new, seed=1).min("draw") > new["low"].to_numpy()).all()
    step = fit.effects("low", values=[0.499, 0.501]).iloc[-1]["estimate"] / 0.002
    assert fit.effects("low", values=[0.5], scale="slope")["estimate"].item() == pytest.approx(step, rel=1e-5)
    fit = bg.GLM("y ~ x", data, truncated=("low", 50)).fit()
    assert_allclose(fit.predict(NEW.assign(low=-np.inf)), fit.predict(new, scale="link"))
    with pytest.raises(bg.BayesGLMError, match="'low', a limit of truncated="):
        fit.predict(NEW)
    with pytest.raises(bg.BayesGLMError, match="'low' must leave room"):
        fit.predict(NEW.assign(low=60))


def test_a_truncated_mean_follows_the_variance_weight():
    data = DATA.assign(v=1 + DATA["g"] % 4).query("y > 0")
    fit = bg.GLM("y ~ x", data, truncated=(0, None), variance_weights="v").fit()
    eta = fit.predict(scale="link")
    for rows, weights in ((None, data["v"]), (data, data["v"]), (data[["x"]], 1)):
        sd = fit.aux["sigma"] / np.sqrt(weights)
        assert_allclose(fit.predict(rows), stats.truncnorm(-eta / sd, np.inf, eta, sd).mean())


def test_kaplan_meier_with_late_entry_is_survfits():
    late = DATA.assign(entry=DATA["z"].round(1), time=np.ceil(10 * DATA["time"]) / 10).query("time > entry")
    curve = kaplan_meier(*(late[name].to_numpy() for name in ("time", "seen", "entry")), 1.0 + late["g"].to_numpy() % 2)
    assert_allclose(curve.at(np.array([0, 0.5, 1, 2, 5])), [1, 0.93122, 0.78744, 0.486792, 0.199689], rtol=1e-5)


def test_replicates_are_censored_as_the_data_was():
    tobit = fit_of("normal", "y ~ x", censored=(0.5, 2))
    assert tobit.check("min").iloc[0][["observed", "lower", "upper"]].tolist() == [0.5] * 3
    assert 0.05 < tobit.check(lambda y: (y == 2).mean())["p_value"].item() < 0.95
    assert tobit.simulate(NEW, seed=1).min() < 0.5
    lives, rng = fit_of("weibull", "time ~ x + f", event="seen"), np.random.default_rng(0)
    assert 0.05 < lives.check("mean")["p_value"].item() < 0.95
    cases, _ = observed_response(lives.model, "")
    drawn = np.stack(list(replicates(cases, lives._draws(50, rng), rng)))
    assert (drawn <= DATA["time"].to_numpy())[:, ~DATA["seen"]].all()
    censoring, times = Censoring.of(cases), np.array([1.0, 2.0, 4.0])
    assert_allclose(np.mean(censoring.ends(200, rng)[..., None] > times, (0, 1)), 1 - times / 8, atol=0.06)
    curves = [curve.at(times) for curve in censoring.replicated(lives.simulate(draws=200, seed=1).values, rng)]
    assert_allclose(np.mean(curves, 0), lives.survival(times=times).groupby("time")["estimate"].mean(), atol=0.01)
    assert_allclose(
        censoring.observed().at(times),
        stats.ecdf(stats.CensoredData.right_censored(DATA["time"], ~DATA["seen"])).sf.evaluate(times),
    )


# ---- smooths


def test_predictions_and_effects_through_a_smooth_are_mgcvs():
    fit = fit_of("normal", "w ~ f + s(z)")
    assert_allclose(np.ravel(with_errors(fit, np.positive)), [0.877533, -0.357969, 0.0745487, 0.0819875], rtol=6e-3)
    ends = partial_effect(fit, "s(z)").iloc[[0, -1]]
    assert ends["z"].tolist() == [DATA["z"].min(), DATA["z"].max()]
    assert_allclose([*ends["estimate"], *ends["se"]], [0.279451, -0.45477, 0.133953, 0.119474], rtol=1e-3)
    along, slope = fit.effects("z", values=[0.25, 0.75]), fit.effects("z", values=[0.5], scale="slope")
    found = [table.iloc[-1][["estimate", "se"]].tolist() for table in (along, slope)]
    assert_allclose(found, [[-1.86663, 0.104847], [-7.12776, 1.12273]], rtol=1e-3)
    assert_allclose(np.log(along["p_value"].iloc[-1]), np.log(2 * stats.t.sf(1.86663 / 0.104847, 290.419)), rtol=1e-3)
    with pytest.raises(bg.BayesGLMError, match="a smooth has none"):
        fit.contrast("s(z)[1]")


def test_an_observation_about_a_smooth_has_the_noise_of_reml():
    fit = fit_of("normal", "w ~ f + s(z)")
    sd, ends = np.hypot(fit.aux["sigma"], [0.0745487, 0.0819875]), fit.interval(NEW, kind="observation")
    assert_allclose(ends["upper"] - ends["lower"], 2 * stats.t.ppf(0.975, 290.419) * sd, rtol=1e-3)
    assert_allclose(fit.simulate(NEW, draws=20_000, seed=1).std("draw"), sd, rtol=0.02)


@pytest.mark.parametrize("groups", ["zero", "average"])
def test_a_smooth_stays_whole_without_the_levels_effects(groups):
    fit = fit_of("poisson", "k ~ s(x, k=5) + (1 | g)")
    curve, shift = partial_effect(fit, "s(x)"), (groups == "average") * fit.groups["g"].sd.item() ** 2 / 2
    assert_allclose(np.log(fit.predict(curve, groups=groups)), fit.coef["Intercept"] + curve["estimate"] + shift)


@pytest.mark.parametrize(
    ("formulas", "name", "fixed"),
    [
        (["w ~ f + s(z, by=f, k=5)"], "s(z):f[b]", {"f": "b"}),
        (["w ~ s(x, z, k=3)"], "s(x, z)", {}),
        (["w ~ s(z, by=x, k=5)"], "s(z):x", {"x": 1}),
        (["y ~ 1", "sigma ~ s(z, k=5)"], "sigma_s(z)", {}),
    ],
)
def test_a_partial_effect_is_what_the_smooth_adds_to_its_predictor(formulas, name, fixed):
    fit = fit_of("normal", *formulas)
    found, part = partial_effect(fit, name), "sigma" if formulas[1:] else None
    rest = fit.predict(found.assign(**fixed), scale="link", part=part) - found["estimate"]
    assert np.ptp(rest) < 1e-10 < np.ptp(found["estimate"])


def test_a_parameter_with_no_formula_is_predicted_as_its_constant():
    model, new = bg.GLM("k ~ x", DATA, "hurdle_poisson"), pd.DataFrame({"x": [-1, np.nan, 1]}, list("abc"))
    fit, zeros = model.fit(), (DATA["k"] == 0).sum()
    share = pd.Series([1, np.nan, 1], new.index, name="zero") * zeros / len(DATA)
    pd.testing.assert_series_equal(fit.predict(new, part="zero"), share)
    posterior = model.approximate(seed=1)  # a uniform prior makes it a beta distribution
    assert_allclose(posterior.predict(part="zero"), np.full(len(DATA), (zeros + 1) / (len(DATA) + 2)), atol=0.003)
    with pytest.raises(bg.BayesGLMError, match="has no formula"):
        fit.interval(new, part="zero")
