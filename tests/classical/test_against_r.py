"""Fits against figures from R 4.2, with MASS, sandwich and brglm2. figures.R prints them."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg

DATA = samples.small_table().assign(
    n=[0, 5, 1, 9, 2, 14, 3, 25, 6, 4, 41, 12], m=lambda d: d["k"] + 3 * d["t"], o=[1, 1, 2, 1, 3, 2, 1, 2, 3, 3, 2, 3]
)
MODELS = {
    # glm(z ~ x + g, gaussian, weights = w)
    "normal": ("z", {"variance_weights": "w"}),
    # glm(z ~ x + g, gaussian("log"))
    "normal_log": ("z", {"link": "log"}),
    # glm(b ~ x + g, binomial("probit"))
    "probit": ("b", {"family": "bernoulli", "link": "probit"}),
    # glm(cbind(k, m - k) ~ x + g, binomial)
    "binomial": ("k", {"family": "binomial", "trials": "m"}),
    # glm(k ~ x + g + offset(log(t)), poisson)
    "poisson": ("k", {"family": "poisson", "exposure": "t"}),
    # glm(n ~ x + g, quasipoisson)
    "quasi": ("n", {"family": "poisson"}),
    # glm.nb(n ~ x + g)
    "negative_binomial": ("n", {"family": "negative_binomial"}),
    # glm(z ~ x + g, Gamma("log"), weights = w)
    "gamma": ("z", {"family": "gamma", "link": "log", "variance_weights": "w"}),
    # glm(z ~ x + g, inverse.gaussian("log"))
    "inverse_gaussian": ("z", {"family": "inverse_gaussian", "link": "log"}),
}
# figures: deviance, null.deviance and summary(m)$dispersion. residuals: each kind, of row 5.
# influence: hatvalues(m)[5] and cooks.distance(m)[5]. anova: the deviances without x and g, then the p values.
# confint: the profile of x. sandwich: sandwich(m). clustered: vcovCL(m, t, type = "HC0").
R = {
    "normal": {
        "se": [0.48562708, 0.063551095, 0.51866081, 0.5431136],
        "figures": [6.4735258, 361.33789, 0.80919073],
        "residuals": [-0.062566845, -0.062566845, -0.062566845, -0.062566845],
        "influence": [0.1657754, 0.00028809235],
        "anova": [284.25524, 16.98034, 7.4230556e-08, 0.021124088],
        "confint": [1.0529109, 1.3020267],
        "sandwich": [0.4330356, 0.051416377, 0.29972479, 0.41742962],
        "clustered": [0.36248256, 0.057679187, 0.24814882, 0.30382767],
    },
    "normal_log": {
        "se": [0.082727477, 0.0081050915, 0.06241202, 0.059739623],
        "figures": [3.5311666, 228.92667, 0.44139582],
        "residuals": [0.40460214, 0.40460214, 0.40460214, 0.068630167],
        "influence": [0.19839299, 0.028626712],
        "anova": [189.745, 11.649746, 3.3045193e-08, 0.008441254],
        "confint": [0.12650193, 0.157487],
        "sandwich": [0.063240213, 0.0066974823, 0.032788526, 0.032605944],
        "clustered": [0.059918979, 0.0073775763, 0.0078195116, 0.027349998],
    },
    "probit": {
        "se": [1.0491965, 0.14275806, 1.1002308, 1.0260395],
        "figures": [11.400264, 16.635532, 1],
        "residuals": [-0.46138964, -0.33512894, -0.10097119, -0.57129699],
        "influence": [0.26936284, 0.014167657],
        "anova": [14.54254, 13.547876, 0.076287306, 0.34170554],
        "confint": [-0.022519469, 0.5613471],
        "sandwich": [0.83757877, 0.12904266, 0.70485071, 1.1621697],
        "clustered": [0.86874585, 0.13576425, 0.33793065, 1.1206803],
    },
    "binomial": {
        "se": [0.4713765, 0.050593968, 0.44163532, 0.39345439],
        "figures": [5.3281785, 11.617967, 1],
        "residuals": [0.047609861, 0.047661463, 0.0073601675, 0.030863632],
        "influence": [0.26126071, 0.00027187324],
        "anova": [9.9056022, 5.7378541, 0.032395886, 0.81477947],
        "confint": [0.0088865174, 0.20793615],
        "sandwich": [0.34123782, 0.036648487, 0.22666724, 0.23088163],
        "clustered": [0.5404778, 0.049276029, 0.22340799, 0.18479642],
    },
    "poisson": {
        "se": [0.36460255, 0.037729147, 0.32512445, 0.28556809],
        "figures": [9.1850818, 21.422617, 1],
        "residuals": [0.016203081, 0.016225033, 0.032318708, 0.0081454898],
        "influence": [0.23949214, 2.7251792e-05],
        "anova": [18.066397, 9.7845233, 0.002881039, 0.74102515],
        "confint": [0.037042682, 0.18534149],
        "sandwich": [0.33590837, 0.035597768, 0.19565208, 0.20481711],
        "clustered": [0.53687524, 0.047965895, 0.21005818, 0.16916638],
    },
    "quasi": {
        "se": [0.85272932, 0.077270956, 0.6956416, 0.77844631],
        "figures": [44.031333, 130.72431, 6.2723756],
        "residuals": [-3.3843378, -2.7431026, -9.1663943, -0.82089115],
        "influence": [0.2825667, 0.16464554],
        "anova": [88.944626, 82.266473, 0.028103614, 0.10375312],
        "confint": [0.049824497, 0.35688161],
        "sandwich": [0.71739009, 0.053832496, 0.50947636, 0.59288681],
        "clustered": [0.78104905, 0.081415403, 0.24102519, 0.32989495],
    },
    "negative_binomial": {
        "se": [0.5847961, 0.066168941, 0.54396034, 0.56750945],
        "figures": [13.773264, 28.640803, 1],
        "residuals": [-1.6420126, -1.1172919, -7.9884455, -0.79976864],
        "influence": [0.27173247, 0.15989428],
        "anova": [13.510048, 13.205454, 0.025858672, 0.20527504],
        "confint": [0.041432889, 0.32782101],
        "sandwich": [0.75746462, 0.055310652, 0.58150318, 0.65862],
        "clustered": [0.94826021, 0.088335141, 0.41466253, 0.44138758],
    },
    "gamma": {
        "se": [0.071655429, 0.0093771149, 0.076529635, 0.080137701],
        "figures": [0.14075215, 6.3252269, 0.01761746],
        "residuals": [0.18628897, 0.19803201, 1.0413759, 0.19803201],
        "influence": [0.1657754, 0.13256277],
        "anova": [5.0109204, 0.36047233, 1.7306191e-07, 0.023320717],
        "confint": [0.14484231, 0.18275885],
        "sandwich": [0.057902079, 0.0075770554, 0.063020773, 0.045625382],
        "clustered": [0.050988985, 0.0070437255, 0.015494975, 0.0167895],
    },
    "inverse_gaussian": {
        "se": [0.061056539, 0.010651319, 0.074266512, 0.083850274],
        "figures": [0.017325662, 0.65231903, 0.0021253708],
        "residuals": [0.065988302, 0.071243818, 0.89519431, 0.16562932],
        "influence": [0.2761835, 0.31473165],
        "anova": [0.57456175, 0.045737387, 2.1271374e-07, 0.019647774],
        "confint": [0.15928384, 0.20461815],
        "sandwich": [0.052772127, 0.0078610268, 0.072502106, 0.048011583],
        "clustered": [0.049908071, 0.0072733473, 0.021566736, 0.025364525],
    },
}


def model_of(name):
    response, options = MODELS[name]
    return bg.GLM(f"{response} ~ x + g", DATA, **options)


def fit_of(name):
    return model_of(name).fit(se="quasi" if name == "quasi" else "model")


@pytest.mark.parametrize("name", MODELS)
def test_errors_and_deviances(name):
    fit = fit_of(name)
    assert_allclose(fit.se, R[name]["se"], rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.cov)), R[name]["se"], rtol=1e-6)
    assert_allclose([fit.deviance, fit.null_deviance, fit.dispersion], R[name]["figures"], rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_residuals_and_influence(name):
    fit = fit_of(name)
    found = [fit.residuals(kind)[4] for kind in ("deviance", "pearson", "response", "working")]
    assert_allclose(found, R[name]["residuals"], rtol=1e-5)
    assert_allclose(fit.influence().loc[4, ["leverage", "cooks_distance"]], R[name]["influence"], rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_anova(name):
    table = fit_of(name).anova()
    assert table["df"].to_dict() == {"x": 1, "g": 2}
    assert_allclose([*table["deviance"], *table["p_value"]], R[name]["anova"], rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_profile_interval(name):
    assert_allclose(
        fit_of(name).summary(interval="profile").loc["x", ["lower", "upper"]], R[name]["confint"], atol=2e-6
    )


@pytest.mark.parametrize("name", MODELS)
def test_robust_and_clustered_errors(name):
    assert_allclose(model_of(name).fit(se="robust").se, R[name]["sandwich"], rtol=1e-5)
    # All the rows of group b lie in one cluster, so R's error for it leaves out that group's own variance.
    with pytest.warns(bg.BayesGLMWarning, match=r"no standard error for 'g\[T.b\]':"):
        clustered = model_of(name).fit(cluster="t")
    assert_allclose(clustered.se, R[name]["clustered"] * np.array([1, 1, np.nan, 1]), rtol=1e-5)


def test_negative_binomial_counts_theta_in_its_criteria():
    fit = fit_of("negative_binomial")
    assert_allclose([fit.loglik, fit.aic, fit.bic], [-35.72344, 81.44688, 83.871413], rtol=1e-7)


def test_null_model_has_no_intercept_if_the_formula_has_none():
    # glm(k ~ 0 + g, poisson)$null.deviance
    assert bg.GLM("k ~ 0 + g", DATA, "poisson").fit().null_deviance == pytest.approx(239.0167905)


def test_exposure_model():
    fit = bg.GLM("k ~ x", DATA, "poisson", exposure="t").fit()
    assert_allclose(
        [*fit.coef, fit.deviance, fit.null_deviance], [0.1173633, 0.1184406, 9.784523, 21.422617], rtol=1e-6
    )


def test_linear_intervals():
    # predict(lm(z ~ x), data.frame(x = c(2, 20)), interval = "prediction"), and "confidence"
    fit, new = bg.GLM("z ~ x", DATA).fit(), {"x": [2, 20]}
    assert_allclose(
        fit.interval(new, kind="observation"), [[-0.32643545, 5.5665287], [20.585292, 28.761095]], rtol=1e-7
    )
    assert_allclose(fit.interval(new), [[1.3574021, 3.8826911], [21.571025, 27.775362]], rtol=1e-7)
    # predict(lm(z ~ x, weights = w), data.frame(x = 2), interval = "prediction", weights = 3)
    weighted = bg.GLM("z ~ x", DATA, variance_weights="w").fit()
    assert_allclose(weighted.interval({"x": [2], "w": [3]}, kind="observation"), [[0.50387324, 4.5276161]], rtol=1e-7)


@pytest.mark.parametrize("scale", [1, 1000])
def test_sampling_weights(scale):
    # m = glm(k ~ x, quasipoisson, weights = w / mean(w)), with sandwich(m) and vcovCL(m, t, type = "HC0")
    model = bg.GLM("k ~ x", DATA.assign(w=scale * DATA["w"]), "poisson", sampling_weights="w")
    fit = model.fit()
    assert_allclose([*fit.coef, *fit.se], [0.64155307, 0.17256585, 0.32282111, 0.041389725], rtol=1e-6)
    assert_allclose(model.fit(cluster="t").se, [0.15577251, 0.014126675], rtol=1e-6)
    found = [fit.deviance, fit.residuals("pearson")[1], fit.influence()["leverage"][1]]
    assert_allclose(found, [14.254339, -1.154472, 0.2175042], rtol=1e-6)
    assert np.isnan(fit.aic)


@pytest.mark.parametrize("name", MODELS)
def test_compare_has_the_test_of_anova(name):
    (response, options), large = MODELS[name], fit_of(name)
    small = bg.GLM(f"{response} ~ x", DATA, **options).fit()
    found, expected = bg.compare({"x": small, "x + g": large}).loc["x + g"], large.anova().loc["g"].drop("deviance")
    assert found["p_value"] == pytest.approx(R[name]["anova"][3], rel=1e-4)
    assert found[expected.index].tolist() == pytest.approx(expected.tolist())


def test_several_responses_have_wilks_test():
    data = DATA.assign(unit=(DATA["x"] - 1) // 3)
    table = bg.GLM("z + k + n ~ x + C(o) + C(unit)", data, "multivariate_normal").fit().anova()
    assert_allclose(table.loc["C(unit)"].drop("deviance"), [9, 0.94163037, 7.4518176, 0.54207853], rtol=1e-6)


def test_risk_ratios():
    rng, age = np.random.RandomState(1), np.arange(45, 90)
    n = rng.randint(200, 900, 45)
    data = {"age": age, "n": n, "dead": rng.binomial(n, np.exp(-9 + 0.085 * age))}
    fit = bg.GLM("dead ~ age", data, "binomial", "log", trials="n").fit()
    expected = [-8.9623667, 0.084105722, 0.20058695, 0.002495074, 52.010472]
    assert_allclose([*fit.coef, *fit.se, fit.deviance], expected, rtol=1e-6)
    assert fit.interval({"age": [106]})["upper"][0] == 1
    with pytest.warns(bg.BayesGLMWarning, match="domain"):
        assert fit.interval({"age": [110]}).isna().all(axis=None)
    edge = {"age": [(-1e-5 - fit.coef["Intercept"]) / fit.coef["age"]], "n": [1]}  # where the risk is 0.99999
    assert fit.effects("age", values=edge["age"], data=edge)["se"][0] == pytest.approx(
        np.sqrt([1, *edge["age"]] @ fit.cov.to_numpy() @ [1, *edge["age"]]), rel=1e-3
    )


def test_risk_differences():
    fit = bg.GLM("k ~ x", DATA, "binomial", "identity", trials="m").fit()
    expected = [0.26775957, 0.02812117, 0.096290794, 0.011261267, 5.7480038]
    assert_allclose([*fit.coef, *fit.se, fit.deviance], expected, rtol=1e-6)
    ends = fit.interval({"x": [-8, 25]})
    assert (ends["lower"][0], ends["upper"][1]) == (0, 1)


def test_ordinal():
    # m = polr(o ~ x), with confint(m), drop1(m, test = "Chisq"), and the deviances of m and of polr(o ~ 1)
    fit = bg.GLM("o ~ x", DATA, "ordinal").fit()
    assert_allclose(fit.summary(interval="profile").loc["x", ["lower", "upper"]], [0.084718023, 0.94000027], atol=1e-4)
    found = [fit.anova().loc["x", "statistic"], fit.deviance, fit.null_deviance]
    assert_allclose(found, [6.0562061, 20.310489, 26.366695], rtol=1e-5)
    assert "on 9 degrees of freedom" in repr(fit)


def test_firth():
    # m = glm(b ~ x, binomial, method = "brglmFit", type = "AS_mean"), with hatvalues(m)[5]
    fit = bg.GLM("b ~ x", DATA, "bernoulli", priors="jeffreys").fit()
    assert_allclose([*fit.coef, fit.influence()["leverage"][4]], [-1.6702788, 0.25696597, 0.11642858], rtol=1e-6)


def test_firths_profile_interval_inverts_the_penalized_test():
    X, y = np.c_[np.ones(8), np.repeat([0, 1], 4)], np.array([0, 1, 0, 1, 1, 1, 1, 1])

    def penalized(intercept, slope):
        p = special.expit(X @ [intercept, slope])
        return stats.bernoulli.logpmf(y, p).sum() + np.linalg.slogdet(X.T * p * (1 - p) @ X)[1] / 2

    row = bg.GLM.from_arrays(X, y, "bernoulli", priors="jeffreys").fit().summary(interval="profile").loc["x1"]
    assert row["lower"] < np.log(9) < row["upper"]
    for end in row[["lower", "upper"]]:
        best = -optimize.minimize_scalar(lambda a, end=end: -penalized(a, end), bounds=(-8, 8)).fun
        assert 2 * (penalized(0, np.log(9)) - best) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
