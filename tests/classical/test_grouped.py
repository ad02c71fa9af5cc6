"""Fits with group effects or a known dispersion, against lmerTest, lme4 and glmmTMB. grouped.R prints the figures."""

import pickle

import grouped
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg
from bayesglm.priors import Fixed


def uniform(i, salt):
    return ((salt * i * i + 101 * i + 7 * salt) % 1009 + 0.5) / 1009


def table():
    i, g = np.arange(1, 91), np.arange(1, 13).repeat([3, 4, 5, 6, 7, 7, 8, 8, 9, 10, 11, 12])
    x, f = special.ndtri(uniform(i, 37)), np.array(list("abc"))[g % 3]
    eta = special.ndtri(uniform(g, 211)) + (0.5 + 0.6 * special.ndtri(uniform(g, 307))) * x + 0.4 * (f == "b")
    data = pd.DataFrame({"g": g, "h": i % 5, "x": x, "f": f, "w": 1 + i % 3})
    return data.assign(
        e=np.array(list("pqr"))[(3 * uniform(i, 411)).astype(int)],
        y=eta + special.ndtri(uniform(i, 53)),
        b=1 * (uniform(i, 71) < special.expit(2 * eta)),
        k=stats.poisson.ppf(uniform(i, 89), np.exp(0.5 + eta / 2)),
    )


DATA = table()
LINEAR = {
    True: {
        "df": [10.6387, 11.09004, 8.173764, 7.924889, 74.86668, 72.63169],
        "p": [0.2157926, 0.2310518, 0.807032, 0.5053015, 0.4165864, 0.4443931],
        "figures": [-137.9405, 295.8811, 320.8792, 1.63583],
        "residuals": [-0.6667809, -1.154898],
        "anova": [1.605763, 0.2484013, 0.4207692, 11.09004, 8.152058, 74.23903, 0.2310518, 0.7857423, 0.6580974],
    },
    False: {
        "df": [14.94928, 12.04611, 10.6958, 10.29376, 78.50193, 75.84474],
        "p": [0.1558643, 0.2140312, 0.745848, 0.4454344, 0.4186694, 0.4644201],
        "figures": [-135.4296, 290.8593, 315.8574, 1.591221],
        "residuals": [-0.6726741, -1.165106],
        "anova": [1.720873, 0.3164483, 0.4027779, 12.04611, 10.64893, 77.64465, 0.2140312, 0.7353554, 0.6698491],
    },
}
BINARY = {25: np.array([-53.2084, -56.46394, -53.39586]), 1: np.array([-53.36155, -56.5972, -53.55545])}
F_TEST = ["statistic", "df_denominator", "p_value"]


def weighted(terms, data=DATA, **options):
    return bg.GLM(f"y ~ {terms} + (x | g)", data, variance_weights="w").fit(**options)


def binary(terms, **options):
    return bg.GLM(f"b ~ {terms}", DATA, "bernoulli").fit(**options)


def reloaded(fit, path):
    fit.save(path / "fit.nc")
    return bg.load(path / "fit.nc")


@pytest.mark.parametrize("reml", [True, False])
def test_a_linear_fit_equals_lmertest(reml):
    fit, r = weighted("x + f + e", reml=reml), LINEAR[reml]
    summary = fit.summary()
    assert_allclose(summary["df"], r["df"], rtol=2e-3)
    assert_allclose(summary["p_value"], r["p"], rtol=1e-3)
    assert_allclose(summary["upper"] - fit.coef, stats.t.ppf(0.975, r["df"]) * fit.se, rtol=1e-3)
    assert_allclose(np.diag(fit.cov), fit.se**2)
    assert_allclose([fit.loglik, fit.aic, fit.bic, fit.dispersion], r["figures"], rtol=1e-5)
    assert_allclose([fit.residuals(kind)[4] for kind in ("response", "pearson")], r["residuals"], rtol=1e-4)
    assert_allclose(fit.anova()[F_TEST].T.to_numpy().ravel(), r["anova"], rtol=2e-3)
    text = str(fit)
    assert ("(REML)" if reml else "(ML)") in text
    assert text.index("e[T.r]") < text.index("g: 12 levels") < text.index("correlation") < text.index("sigma")
    assert fit.notes == []


def test_a_balanced_design_has_the_f_test_of_its_level_means():
    data = DATA[:60].assign(g=np.arange(60) // 5, f=np.arange(60) // 20)
    fit, means = bg.GLM("y ~ C(f) + (1 | g)", data).fit(), data.groupby(["f", "g"])["y"].mean()
    exact = stats.f_oneway(*(means[f] for f in range(3)))
    assert_allclose(fit.anova()[F_TEST].iloc[0], [exact.statistic, 9, exact.pvalue], rtol=2e-3)
    assert fit.aux_se["sigma"] == pytest.approx(fit.aux["sigma"] / np.sqrt(2 * 48), rel=1e-3)


@pytest.mark.parametrize("smaller", ["x", "I(2 * x + 1)"])
def test_compare_has_satterthwaites_f_and_ml(smaller):
    row = bg.compare({"small": weighted(smaller), "large": weighted("x + f + e")}).loc["large"]
    assert_allclose(row[F_TEST].astype(float), [0.3536747, 13.50647, 0.8370812], rtol=2e-3)
    assert_allclose(row[["loglik", "aic", "bic"]].astype(float), LINEAR[False]["figures"][:3], rtol=1e-5)


def test_an_offset_is_tested_as_a_known_coefficient():
    large = weighted("x")
    row = bg.compare({"small": weighted("offset(x)"), "large": large}).loc["large"]
    assert row["statistic"] == pytest.approx(((large.coef["x"] - 1) / large.se["x"]) ** 2)


def test_a_term_is_tested_for_what_no_other_column_can_replace():
    with pytest.warns(bg.BayesGLMWarning, match="collinear"):
        fit = weighted("x + f + e + is_b", DATA.assign(is_b=1.0 * (DATA["f"] == "b")))
    tests, whole = fit.anova(), weighted("x + f + e").summary()
    assert tests["df"].tolist() == [1, 1, 2, 0]
    assert tests.loc["f", "p_value"] == pytest.approx(whole.loc["f[T.c]", "p_value"], rel=1e-3)
    assert fit.summary().loc["is_b"].isna().all()


def test_a_variance_is_tested_by_the_mixture_and_a_correlation_is_not():
    fits = {terms: bg.GLM(f"y ~ x + {terms}", DATA).fit() for terms in ("1", "(1 | g)", "(x || g)", "(x | g)")}
    loglik, found = np.array([-144.234, -141.14, -134.7201, -134.6832]), bg.compare(fits).loc[list(fits)]
    assert_allclose(found["loglik"], loglik, atol=1e-3)
    assert found["parameters"].tolist() == [3, 4, 5, 6]
    assert_allclose(found["p_value"][1:], stats.chi2.sf(2 * np.diff(loglik), 1) * [0.5, 0.5, 1], rtol=5e-3)
    del fits["(x || g)"]
    mixture = stats.chi2.sf(2 * (loglik[3] - loglik[1]), [1, 2]).mean()
    assert bg.compare(fits).loc["(x | g)", "p_value"] == pytest.approx(mixture, rel=1e-3)


@pytest.mark.parametrize(
    ("small", "large", "data", "nested"),
    [
        ("(1 | g)", "x + (1 | g) + (1 | h)", DATA, True),
        ("(1 | g:e)", "x + (1 | e:g)", DATA, True),
        ("(1 | g)", "x + (1 | h)", DATA, False),
        ("(1 | g)", "x + f", DATA, False),
        ("(x | g)", "x + f + (x || g)", DATA, False),
        ("(1 | g)", "x + (1 | g)", DATA.assign(g=np.roll(DATA["g"], 2)), False),
    ],
)
def test_nesting_accounts_for_the_group_terms(small, large, data, nested):
    fits = {"small": bg.GLM(f"y ~ {small}", DATA).fit(), "large": bg.GLM(f"y ~ {large}", data).fit()}
    assert bg.compare(fits)["p_value"].notna().any() == nested


@pytest.mark.parametrize(("nodes", "name"), [(25, "25 nodes"), (1, "Laplace")])
def test_likelihood_ratios_use_the_same_nodes_for_both_models(nodes, name):
    fit, changes = binary("x + f + (1 | g)", quadrature=nodes), 2 * (BINARY[nodes][0] - BINARY[nodes][1:])
    assert_allclose(fit.anova()[["statistic", "p_value"]].T, [changes, stats.chi2.sf(changes, [1, 2])], atol=1e-3)
    assert name in str(fit)
    assert "df" not in fit.summary()
    assert "under 20 levels of 'g'" in fit.notes[0]
    found = bg.compare({"large": fit, "small": binary("f + (1 | g)", quadrature=1)})
    assert_allclose(found.loc[["large", "small"], "loglik"], BINARY[nodes][:2], atol=1e-3)
    assert found.loc["large", "statistic"] == pytest.approx(changes[0], abs=1e-3)


def test_a_factor_is_integrated_alike_in_all_the_models_compared():
    found = bg.compare({"small": binary("x + (1 | g)"), "large": binary("x + (1 | g/e)")})
    assert found.loc["small", "loglik"] == pytest.approx(BINARY[1][2], abs=1e-3)
    assert found.loc["large", "loglik"] >= found.loc["small", "loglik"] - 1e-6


@pytest.mark.parametrize(("family", "terms"), [("ordinal", "x"), ("poisson", "0 + x"), ("categorical", "x")])
def test_a_term_is_tested_whatever_is_left(family, terms):
    data = grouped.with_groups(family)
    fit = grouped.model(family, f"{terms} + (1 | j)", data=data).fit(quadrature=1)
    wald = fit.coef.loc[["x"]].to_numpy().ravel()
    own = [name for name in fit.cov if name.endswith("x")]
    assert fit.anova().loc["x", "statistic"] == pytest.approx(wald @ np.linalg.solve(fit.cov.loc[own, own], wald), 0.2)


def test_a_fit_of_counts_equals_lme4():
    fit = bg.GLM("k ~ x + (1 | g)", DATA, "poisson").fit(quadrature=1)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [-162.0757, 330.1513, 337.6508], rtol=1e-5)
    residuals = [fit.residuals(kind)[4] for kind in ("deviance", "pearson", "response", "working")]
    assert_allclose(residuals, [-0.8920143, -0.7966087, -1.174766, -0.5401804], rtol=1e-3)


def test_over_dispersion_is_what_the_effects_leave():
    rng, g = np.random.default_rng(0), np.arange(300) // 15
    mean = np.exp(2 + rng.normal(size=20))[g]
    data = pd.DataFrame({"g": g, "plain": rng.poisson(mean), "wide": rng.poisson(mean * rng.gamma(2, 0.5, 300))})
    assert bg.GLM("plain ~ (1 | g)", data, "poisson").fit().notes == []
    (note,) = bg.GLM("wide ~ (1 | g)", data, "poisson").fit().notes
    assert "over-dispersed" in note
    assert "quasi" not in note


def test_a_variance_at_zero_is_a_note_and_leaves_the_plain_fit():
    data = DATA.assign(y=DATA["y"] - DATA.groupby("g")["y"].transform("mean"))
    fit, plain = bg.GLM("y ~ 1 + (1 | g)", data).fit(), bg.GLM("y ~ 1", data).fit()
    assert "at zero" in fit.notes[0]
    assert_allclose(fit.summary()[["se", "df"]].iloc[0], [plain.se.item(), 89], rtol=1e-3)
    assert bg.compare({"plain": plain, "grouped": fit}).loc["grouped", "p_value"] == 1


def test_a_perfect_correlation_is_a_note():
    x, g = np.tile([-1.0, 0.0, 1.0], 8), np.arange(24) // 3
    data = pd.DataFrame({"g": g, "x": x, "y": g * (1 + x / 2) + (3 * x**2 - 2) * (-1) ** g / 4})
    (note,) = bg.GLM("y ~ x + (x | g)", data).fit().notes
    assert "correlation of ±1" in note


def test_a_variance_that_is_not_determined_is_said_to_be():
    with pytest.warns(bg.BayesGLMWarning, match="does not determine"):
        fit = bg.GLM("y ~ x + C(g) + (1 | g)", DATA).fit()
    assert "does not determine" in fit.notes[0]
    assert fit.se["x"] == pytest.approx(bg.GLM("y ~ x + C(g)", DATA).fit().se["x"], rel=1e-4)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: weighted("x", se="robust"), "se='robust' is for models without group terms"),
        (lambda: weighted("x", se="quasi"), "se='quasi' is for"),
        (lambda: weighted("x", cluster="h"), "cluster= is for"),
        (lambda: bg.GLM("y ~ (1 | g)", DATA, sampling_weights="w").fit(), "sampling_weights"),
        (lambda: bg.GLM("I(k / 2) ~ (1 | g)", DATA, "poisson").fit(), "group effects need a likelihood"),
        (lambda: weighted("x", reml="no"), "True or False"),
        (lambda: binary("x", quadrature=0), "quadrature must be"),
        (lambda: binary("(1 | g)", quadrature=2.5), "quadrature must be"),
        (lambda: weighted("x").deviance, "no deviance"),
        (lambda: weighted("x").null_deviance, "no null deviance"),
        (lambda: weighted("x").influence(), "no influence"),
        (lambda: weighted("x").summary(interval="profile"), "no profile"),
    ],
)
def test_refusals_give_the_reason(call, words):
    with pytest.raises(bg.BayesGLMError, match=words):
        call()


def test_integration_changes_nothing_without_groups():
    assert str(binary("x", reml=False, quadrature=7)) == str(binary("x"))


def test_a_model_prints_the_priors_of_its_groups():
    text = str(
        bg.GLM("y ~ x + (x | g)", DATA, priors={"sd_g[x]": bg.priors.Exponential(2), "corr_g": bg.priors.LKJ(3)})
    )
    assert all(part in text for part in ("sd_g[Intercept]", "Exponential(rate=2)", "LKJ(eta=3)"))


def test_a_saved_fit_keeps_its_tests_and_its_ml(tmp_path):
    fits = {"small": weighted("x"), "large": weighted("x + f + e")}
    loaded = {name: reloaded(fit, tmp_path) for name, fit in fits.items()}
    pd.testing.assert_frame_equal(loaded["large"].summary(), fits["large"].summary())
    assert str(loaded["large"]) == str(pickle.loads(pickle.dumps(fits["large"]))) == str(fits["large"])
    pd.testing.assert_frame_equal(bg.compare(loaded), bg.compare(fits))


def test_saved_fits_compare_only_if_their_integrals_do(tmp_path):
    large, small = (reloaded(binary(f"{terms} + (1 | g)"), tmp_path) for terms in ("x + f", "f"))
    found = bg.compare({"large": large, "small": small}).loc["large", "statistic"]
    assert found == pytest.approx(2 * (BINARY[25][0] - BINARY[25][1]), abs=4e-3)
    with pytest.raises(bg.BayesGLMError, match="different ways"):
        bg.compare({"large": large, "small": reloaded(binary("f + (1 | g)", quadrature=1), tmp_path)})


# ---- a known dispersion

STUDIES = DATA[::5].assign(study=range(18), precision=lambda data: 3.0 * data["w"])


def meta_analysis(terms):
    return bg.GLM(f"y ~ {terms}", STUDIES, variance_weights="precision", priors={"sigma": Fixed(1)}).fit()


def least_squares(variances):
    """The estimate, its covariance, Cochran's Q and the restricted log-likelihood."""
    X, y = np.c_[np.ones(18), STUDIES["x"]], STUDIES["y"].to_numpy()
    cov = np.linalg.inv(X.T @ (X / variances[:, None]))
    coef = cov @ X.T @ (y / variances)
    q = ((y - X @ coef) ** 2 / variances).sum()
    return coef, cov, q, (np.linalg.slogdet(cov)[1] - np.log(variances).sum() - q - 16 * np.log(2 * np.pi)) / 2


@pytest.mark.parametrize("random", [False, True])
def test_a_meta_analysis_has_z_tests(random, tmp_path):
    known, between = 1 / STUDIES["precision"].to_numpy(), 0.0
    if random:
        between = optimize.minimize_scalar(lambda tau2: -least_squares(known + tau2)[3], bounds=(0, 10)).x
    coef, cov, q, restricted = least_squares(known + between)
    fit, se = meta_analysis("x + (1 | study)" if random else "x"), np.sqrt(np.diag(cov))
    expected = np.c_[coef, se, coef / se, 2 * stats.norm.sf(abs(coef / se)), coef - 1.959964 * se, coef + 1.959964 * se]
    assert_allclose(fit.summary(), expected, rtol=1e-3)
    assert_allclose(fit.anova().loc["x", ["statistic", "p_value"]], [expected[1, 2] ** 2, expected[1, 3]], rtol=1e-3)
    loglik = restricted if random else -(np.log(2 * np.pi * known).sum() + q) / 2
    assert_allclose([fit.loglik, fit.aic], [loglik, 2 * (2 + random) - 2 * loglik], rtol=1e-6)
    assert (fit.aux, fit.aux_se, fit.dispersion) == ({"sigma": 1}, {"sigma": 0}, 1)
    assert "sigma 1 (fixed)" in str(fit) == str(reloaded(fit, tmp_path))
    assert any(f"{q / 16:.2f} times" in note for note in fit.notes) != random


def test_a_known_sigma_carries_into_intervals_and_comparisons():
    fit = meta_analysis("x")
    assert_allclose(fit.summary(interval="profile"), fit.summary(), rtol=1e-5)
    mean, row = (np.diff(fit.interval(STUDIES, kind=kind))[:, 0] / 2 for kind in ("mean", "observation"))
    assert_allclose(row**2 - mean**2, stats.norm.ppf(0.975) ** 2 / STUDIES["precision"])
    found = bg.compare({"none": meta_analysis("1"), "x": fit, "random": meta_analysis("x + (1 | study)")})
    assert found["against"].dropna().to_dict() == {"random": "x", "x": "none"}
    assert found.loc["x", "p_value"] == pytest.approx(fit.summary().loc["x", "p_value"])
    free = bg.GLM("y ~ x + f", STUDIES, variance_weights="precision").fit()
    assert bg.compare({"known": fit, "free": free})["p_value"].isna().all()


def test_a_known_theta_equals_glm():
    fit = bg.GLM("k ~ x + e", DATA, "negative_binomial", priors={"theta": Fixed(3)}).fit()
    assert_allclose([fit.se["x"], fit.aic, fit.anova().loc["e", "statistic"]], [0.08631424, 335.8822, 0.2950437], 1e-5)
    assert fit.aux_se == {"theta": 0}


def test_a_known_precision_leaves_only_the_information_of_the_coefficients():
    data = DATA.assign(y=special.expit(DATA["y"] - 2))
    fit = bg.GLM("y ~ x", data, "beta", priors={"precision": Fixed(4)}).fit()
    X, mean = np.c_[np.ones(90), DATA["x"]], fit.predict().to_numpy()
    weights = (4 * mean * (1 - mean)) ** 2 * (special.polygamma(1, 4 * mean) + special.polygamma(1, 4 - 4 * mean))
    assert_allclose(fit.cov, np.linalg.inv(X.T * weights @ X), rtol=1e-6)


@pytest.mark.parametrize("se", ["robust", "quasi"])
def test_errors_from_the_residuals_do_not_depend_on_a_known_sigma(se):
    free, held = (bg.GLM("y ~ x", DATA, priors=priors).fit(se=se) for priors in ("flat", {"sigma": Fixed(3)}))
    assert_allclose(held.se, free.se)
