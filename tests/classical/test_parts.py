"""What a fit says of a model in parts, or of a wrapped family. parts.R gives the figures from R."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.errors import silenced


def table():
    i = np.arange(1, 241)
    x, z, u, v = np.sin(i), np.cos(i**2), i * 0.6180339887 % 1, i * 0.4142135624 % 1
    data = pd.DataFrame({"x": x, "z": z, "g": np.array(list("abc"))[i % 3], "firm": i % 20, "w": 1 + i % 4})
    y, count = 1 + x + np.exp(0.5 * z) * stats.norm.ppf(u), stats.nbinom.ppf(u, 4, 4 / (4 + np.exp(1.2 + 0.5 * x)))
    data = data.assign(y=y, count=count * (v > special.expit(z - 1)), floored=y.clip(0.5), region=data["firm"] // 4)
    return data.assign(few=stats.binom.ppf(u, 6, special.expit(x)), even=x + u)


DATA = table()
SPREAD = bg.GLM(["y ~ x + g", "sigma ~ z"], DATA)
TOBIT = bg.GLM("floored ~ x + z", DATA, censored=(0.5, None))
HURDLE = bg.GLM(["count ~ x", "zero ~ z"], DATA, "hurdle_poisson")


def counts(family, formula="count ~ x", **options):
    with silenced():
        return bg.GLM(formula, DATA, family, **options).fit()


def test_a_formula_for_sigma_has_the_tests_of_glmmtmb():
    fit = SPREAD.fit()
    assert (fit.loglik, fit.aic, fit.bic) == pytest.approx((-338.565925, 689.131851, 710.015684))
    assert fit.anova()["statistic"].to_dict() == pytest.approx({"x": 107.0372333, "g": 3.0377717, "sigma_z": 72.09897})
    assert_allclose(fit.summary(interval="profile").loc["x", ["lower", "upper"]], [0.77177, 1.07299], atol=2e-5)
    assert_allclose(fit.summary()["p_value"], 2 * stats.norm.sf(abs(fit.coef / fit.se)))
    row = bg.compare({"one": bg.GLM("y ~ x + g", DATA).fit(), "two": fit}).loc["two"]
    assert (row["against"], row["df"], row["p_value"]) == ("one", 1, pytest.approx(stats.chi2.sf(72.09897, 1), 1e-4))


def test_groups_and_parts_are_tested_together():
    u = np.arange(1, 241) * 0.6180339887 % 1
    data = DATA.assign(
        y=1 + DATA["x"] + np.exp(0.5 * np.sin(DATA["firm"])) * stats.norm.ppf(u) + np.cos(2 * DATA["firm"])
    )
    fit, fixed = (bg.GLM([mean, "sigma ~ z"], data).fit() for mean in ("y ~ x + (1 | firm)", "y ~ x"))
    assert fit.anova().loc["sigma_z", "statistic"] == pytest.approx(2 * (389.399675 - 388.41597), abs=1e-3)
    p_value = bg.compare({"grouped": fit, "fixed": fixed}).loc["grouped", "p_value"]
    assert p_value == pytest.approx(stats.chi2.sf(2 * (408.630789 - 388.41597), 1) / 2, 1e-2)
    assert_allclose(fit.residuals(), fit.residuals("response") / fit.predict(part="sigma"), atol=1e-9)


def test_a_term_can_leave_a_formula_empty():
    fit = bg.GLM(["y ~ x", "sigma ~ 0 + z"], DATA).fit()
    known = bg.GLM("y ~ x", DATA, priors={"sigma": bg.priors.Fixed(1)}).fit()
    assert fit.anova().loc["sigma_z", "statistic"] == pytest.approx(2 * (fit.loglik - known.loglik))


def test_each_auxiliary_parameter_has_its_error():
    fit, theta, zero = counts("zero_inflated_negative_binomial"), np.exp(1.690319725), special.expit(-0.80674299)
    assert fit.aux == pytest.approx({"theta": theta, "zero": zero}, 1e-4)
    assert fit.aux_se == pytest.approx({"theta": theta * 0.35720927, "zero": zero * (1 - zero) * 0.17003215}, 1e-3)
    assert_allclose(fit.se, [0.0619662864, 0.0830465924], rtol=1e-4)


def test_a_held_member_is_not_counted():
    fit = counts("zero_inflated_negative_binomial", priors={"theta": bg.priors.Fixed(4)})
    assert fit.aic == pytest.approx(6 - 2 * fit.loglik)
    assert fit.aux_se["theta"] == 0 < fit.aux_se["zero"]
    assert "theta 4 (fixed)" in repr(fit)


@pytest.mark.parametrize(
    ("family", "plain", "formula", "limits"),
    [
        ("zero_inflated_negative_binomial", "poisson", "few ~ x", {"theta": np.inf, "zero": 0}),
        ("student_t", "normal", "even ~ x", {"nu": np.inf}),
    ],
)
def test_a_fit_at_its_limits_is_the_plain_one(family, plain, formula, limits):
    fit, limit = counts(family, formula), counts(plain, formula)
    assert fit.aux.items() >= limits.items()
    assert [name for name, se in fit.aux_se.items() if np.isnan(se)] == list(limits)
    assert (fit.loglik, *fit.coef) == pytest.approx((limit.loglik, *limit.coef))
    assert bg.compare({"plain": limit, "wide": fit}).loc["wide", "p_value"] == 1


def test_a_part_at_its_limit_has_no_coefficients():
    with pytest.warns(bg.BayesGLMWarning, match="no excess of zeros"):
        fit = bg.GLM(["few ~ x", "zero ~ z"], DATA, "zero_inflated_poisson").fit(cluster="firm")
    assert_allclose(fit.coef[2:], [-np.inf, np.nan])
    assert_allclose(fit.se, [*bg.GLM("few ~ x", DATA, "poisson").fit(cluster="firm").se, np.nan, np.nan])


def test_robust_errors_equal_those_of_sandwich_and_survey():
    def errors(fit):
        return [*fit.se, fit.aux_se["sigma"] / fit.aux["sigma"]]

    survey = bg.GLM("floored ~ x + z", DATA, censored=(0.5, None), sampling_weights="w")
    assert_allclose(errors(TOBIT.fit()), [0.0797540179, 0.1116398413, 0.1081165197, 0.0604898341], rtol=1e-5)
    assert_allclose(errors(TOBIT.fit(se="robust")), [0.0794701244, 0.114571219, 0.1080027902, 0.0654791829], rtol=1e-5)
    assert_allclose(
        errors(TOBIT.fit(cluster="firm")), [0.0400771709, 0.0905471432, 0.1013801530, 0.0349997743], rtol=1e-5
    )
    expected = [0.046765787, 0.0887847103, 0.115767647, 0.0329364453]
    assert_allclose(errors(survey.fit(cluster="firm", strata="region")), expected, rtol=1e-5)
    assert_allclose(HURDLE.fit(cluster="firm").se[2:], [0.132077243, 0.217514853], rtol=1e-6)
    assert_allclose(HURDLE.fit(se="jackknife").se[2:], [0.146962521, 0.21480293], rtol=1e-6)
    robust = HURDLE.fit(se="robust")
    assert_allclose(robust.anova()["p_value"], robust.summary()["p_value"][["x", "zero_z"]])


def test_a_family_is_tested_against_its_limit_on_the_boundary():
    names = ("poisson", "negative_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial")
    fits = {name: counts(name) for name in (*names, "hurdle_poisson")}
    for small, loglik in ((names[2], -489.752834), (names[1], -497.121416)):
        row = bg.compare({name: fits[name] for name in (small, names[3])}).loc[names[3]]
        assert row["p_value"] == pytest.approx(stats.chi2.sf(2 * (-480.0377 - loglik), 1) / 2, 1e-4)
    against = bg.compare(fits)["against"].dropna().to_dict()
    assert against.keys() == set(names[1:])
    # With no extra zeros, the slope of `zero` means nothing.
    sloped = counts(names[2], ["count ~ x", "zero ~ z"])
    assert bg.compare({"plain": fits["poisson"], "sloped": sloped})["against"].isna().all()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"family": "tweedie"}, {}, "probability where the other gives a density"),
        ({"family": "zero_inflated_poisson"}, {}, "probability where"),
        ({"censored": (0, None)}, {}, "censored differently"),
        ({"family": "poisson", "censored": (None, 6)}, {"family": "poisson"}, "censored differently"),
        ({"family": "poisson", "truncated": (None, 30)}, {"family": "poisson", "truncated": (None, 40)}, "truncated"),
    ],
)
def test_likelihoods_of_different_events_do_not_compare(first, second, message):
    fits = {name: counts(**{"family": "normal"} | options) for name, options in {"a": first, "b": second}.items()}
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.compare(fits)


def test_likelihoods_with_the_same_masses_compare():
    fits = {name: counts(name) for name in ("tweedie", "hurdle_gamma", "hurdle_lognormal")}
    assert bg.compare(pickle.loads(pickle.dumps(fits)))["loglik"].to_dict() == {k: f.loglik for k, f in fits.items()}


def simulated(n=1500):
    rng = np.random.default_rng(1)
    x, kept, m = rng.uniform(-1, 1, n), rng.random(n) > 0.3, rng.integers(2, 12, n)
    mu, p = np.exp(1 + x / 2), special.expit(x)
    poisson, shares = rng.poisson(mu), rng.beta(6 * p, 6 * (1 - p))
    life, end, claims = mu * rng.weibull(2, n), rng.uniform(1, 6, n), rng.poisson(np.sqrt(mu))
    positive = stats.poisson.isf(rng.random(n) * stats.poisson.sf(0, mu), mu)
    cases = {
        "spread": (x + np.exp(x) * rng.normal(size=n), {"formula": ["y ~ x", "sigma ~ x"]}),
        "student_t": (x + rng.standard_t(3, n), {}),
        "lognormal": (rng.lognormal(x), {}),
        "weibull": (np.minimum(life, end), {"event": "seen"}),
        "tweedie": (rng.gamma(2 * claims, np.sqrt(mu) / 2), {}),
        "beta_binomial": (rng.binomial(m, shares), {"trials": "m"}),
        "zero_inflated_poisson": (kept * poisson, {}),
        "zero_inflated_binomial": (kept * rng.binomial(m, p), {"trials": "m"}),
        "hurdle_poisson": (kept * positive, {}),
        "hurdle_gamma": (kept * rng.gamma(3, mu / 3), {"link": "log"}),
        "hurdle_beta": (kept * shares, {}),
        "normal": (rng.normal(x).clip(-0.5, 1), {"censored": (-0.5, 1)}),
        "poisson": (np.minimum(positive, 5), {"truncated": (1, None), "censored": (None, 5)}),
        "negative_binomial": (rng.negative_binomial(3, 3 / (3 + mu)), {}),
    }
    return pd.DataFrame({"x": x, "m": m, "seen": life < end}), cases


ROWS, CASES = simulated()


@pytest.mark.parametrize("case", CASES)
def test_a_true_model_has_normal_quantile_residuals_and_no_note(case):
    y, options = CASES[case]
    options = {"formula": "y ~ x", "family": case.replace("spread", "normal")} | options
    fit = bg.GLM(data=ROWS.assign(y=y), **options).fit()
    residuals = fit.residuals("quantile")
    assert stats.kstest(residuals, "norm").pvalue > 0.001
    assert abs(np.corrcoef(residuals, ROWS["x"])[0, 1]) < 0.08
    assert not fit.notes
    assert fit.influence()["leverage"].sum() == pytest.approx(len(fit.coef))
    if not (options.keys() & {"censored", "event"} or case in ("student_t", "lognormal")):  # whose tails are heavy
        assert fit.residuals("pearson").std() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("far", [-40, 0, 12, 40])
def test_a_normal_quantile_residual_is_the_standardized_one_however_far_out(far):
    data = DATA[:30].assign(y=np.r_[far, DATA["y"][1:30]])
    fit = bg.GLM("y ~ x", data, priors={"sigma": bg.priors.Fixed(1)}).fit()
    assert_allclose(fit.residuals("quantile"), fit.residuals("response"), atol=1e-9)


def test_the_summary_names_each_part_and_counts_censored_rows():
    text = repr(HURDLE.fit())
    assert text.index("count, log link:") < text.index("\nx ") < text.index("zero, logit link:") < text.index("zero_z")
    assert "probability of a zero" in text
    assert "zero, logit link:" in HURDLE.fit()._repr_html_()
    assert f"{(DATA['y'] <= 0.5).sum()} censored from below" in repr(TOBIT.fit())
    assert "sigma is a scale" in repr(counts("student_t", "y ~ x"))


def test_notes_name_the_family_that_mends_them():
    scatter, zeros = counts("poisson").notes[0].split("; also, ")
    assert 'family="negative_binomial"' in scatter
    assert zeros.startswith(f"{(DATA['count'] == 0).sum()} responses are zero")
    assert 'family="zero_inflated_poisson"' in zeros
    assert 'family="hurdle_negative_binomial"' in HURDLE.fit().notes[0]
    shares = bg.GLM("y ~ x", ROWS.assign(y=CASES["beta_binomial"][0]), "binomial", trials="m").fit()
    assert 'family="beta_binomial"' in shares.notes[0]


def test_dropping_a_level_of_zeros_from_a_hurdle():
    data = DATA.assign(count=DATA["count"] * (DATA["g"] != "c"))
    with pytest.warns(bg.BayesGLMWarning, match="80 rows are predicted perfectly"):
        fit = bg.GLM(["count ~ x", "zero ~ g"], data, "hurdle_poisson").fit(separation="drop")
    rest = bg.GLM(["count ~ x", "zero ~ g"], data[data["g"] != "c"], "hurdle_poisson").fit()
    assert_allclose(fit.se, [*rest.se, np.nan])
    with pytest.raises(bg.SeparationError, match="inform other parameters"):
        bg.GLM(["I(count + (g == 'c')) ~ x", "zero ~ g"], DATA, "hurdle_poisson").fit(separation="drop")


@pytest.mark.parametrize(
    "call", [lambda: TOBIT.fit().deviance, lambda: SPREAD.fit().residuals("deviance"), lambda: HURDLE.fit(se="quasi")]
)
def test_what_only_a_plain_glm_has_is_refused(call):
    with pytest.raises(bg.BayesGLMError, match="plain GLM"):
        call()


def test_nothing_is_inferred_of_a_part_at_its_limit():
    rng = np.random.default_rng(0)
    data = {"y": rng.binomial(4, 0.6, 100), "x": rng.normal(size=100), "g": np.arange(100) % 10}
    model = bg.GLM(["y ~ x", "zero ~ x"], data, "zero_inflated_poisson")
    with pytest.warns(bg.BayesGLMWarning, match="no excess of zeros"):
        fit, clustered = model.fit(), model.fit(cluster="g")
    with pytest.warns(bg.BayesGLMWarning, match="at its limit"):
        table, test = fit.contrast(["x", "zero_x", "x + zero_x"]), fit.test(["x", "zero_x"])
    assert table["estimate"].tolist() == pytest.approx([fit.coef["x"], np.nan, np.nan], nan_ok=True)
    assert test["p_value"].isna().all()
    for method in (fit.effects, fit.interval):
        with pytest.raises(bg.BayesGLMError, match="'zero' is at its limit"):
            method(part="zero")
    with pytest.warns(bg.BayesGLMWarning, match="no test of 'zero_x'.*at a limit"):
        clustered.anova()


def test_new_rows_are_told_that_they_need_the_columns_of_every_formula():
    fit = bg.GLM(["count ~ x", "zero ~ g"], DATA, "hurdle_poisson").fit()
    with pytest.raises(bg.BayesGLMError, match=r"no column 'x'.*every formula"):
        fit.predict(DATA[["g"]], part="zero")
    assert_allclose(fit.predict(DATA[["g"]].assign(x=0), part="zero"), fit.predict(part="zero"))
