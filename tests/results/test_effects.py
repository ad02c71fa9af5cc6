import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg

DATA = samples.small_table()
ESTIMATE = ["estimate", "se", "lower", "upper"]
Z = stats.norm.ppf(0.975)


def by_medians(draws):
    return np.median(draws), stats.median_abs_deviation(draws, scale="normal")


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.uniform(30, 70, 300), "sex": rng.choice(["f", "m"], 300)})
    data["treated"] = rng.binomial(1, special.expit((data["age"] - 50) / 15))
    data["died"] = rng.binomial(1, special.expit((data["age"] - 50) / 10 - data["treated"] * (data["sex"] == "m")))
    return data


def test_a_fits_table_of_risks_follows_the_delta_method(cohort):
    fit = bg.GLM("died ~ age + treated * sex", cohort, "bernoulli").fit()
    men = cohort[cohort["sex"] == "m"]

    def risk(coef, t):
        b = dict(zip(fit.coef.index, coef))
        eta = b["Intercept"] + b["sex[T.m]"] + b["age"] * men["age"] + t * (b["treated"] + b["treated:sex[T.m]"])
        return special.expit(eta).mean()

    def wald(function):
        gradient = optimize.approx_fprime(fit.coef.to_numpy(), function, 1e-8)
        return function(fit.coef.to_numpy()) + Z * np.sqrt(gradient @ fit.cov @ gradient) * np.array([0, -1, 1])

    def found(scale):
        table = fit.effects("treated", by="sex", scale=scale)
        assert table["quantity"].tolist() == ["mean", "mean", scale] * 2
        return table.loc[table["sex"] == "m", ["estimate", "lower", "upper"]].to_numpy()

    assert_allclose(found("ratio")[1], special.expit(wald(lambda b: special.logit(risk(b, 1)))), rtol=1e-5)
    assert_allclose(found("difference")[2], wald(lambda b: risk(b, 1) - risk(b, 0)), atol=1e-6)
    assert_allclose(found("ratio")[2], np.exp(wald(lambda b: np.log(risk(b, 1) / risk(b, 0)))), rtol=1e-5)


def test_a_posteriors_table_summarizes_each_draws_average(cohort):
    posterior = bg.GLM("died ~ bs(age, df=4) + treated * sex", cohort, "bernoulli").sample(500, seed=1)
    untreated, treated = (posterior.predict_draws(cohort.assign(treated=t)).values.mean(1) for t in (0, 1))
    for scale, draws in {"difference": treated - untreated, "ratio": treated / untreated}.items():
        moments = by_medians(draws) if scale == "ratio" else [draws.mean(), draws.std(ddof=1)]
        expected = [*moments, *np.quantile(draws, [0.05, 0.95])]
        assert_allclose(posterior.effects("treated", scale=scale, prob=0.9)[ESTIMATE].iloc[2], expected)


@pytest.mark.parametrize("kind", ["fit", "posterior"])
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_means_are_averages_of_predictions(result_of, family, kind):
    result, data = result_of(family, kind), samples.simulate(family, n=120)
    weights = data["m"] if family in ("binomial", "multinomial") else None
    table = result.effects("g")
    for level in "pqr":
        expected = np.average(result.predict(data.assign(g=level)), axis=0, weights=weights)
        assert_allclose(table.loc[table["value"] == level, "estimate"], expected, atol=1e-12)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_the_delta_method_agrees_with_the_posterior(result_of, family):
    fit, posterior = (result_of(family, kind).effects() for kind in ("fit", "posterior"))
    assert_allclose(fit["se"], posterior["se"], rtol=0.2)
    assert (abs(fit["estimate"] - posterior["estimate"]) < 0.5 * fit["se"]).all()


def test_the_effect_on_a_count_and_on_its_rate():
    fit = bg.GLM("k ~ x", DATA, "poisson", exposure="t").fit()
    slopes = fit.effects("x").set_index("quantity")["estimate"]
    assert slopes.to_dict() == pytest.approx({"slope": 0.8586946, "rate slope": 0.1184406 * 87 / 30}, rel=1e-6)
    rates = fit.effects("x", values=[5]).set_index("quantity")["estimate"]
    assert rates.to_dict() == pytest.approx({"mean": 2.03311 * 2.5, "rate": 2.03311}, rel=1e-5)
    assert_allclose(
        fit.effects("x", scale="ratio")[ESTIMATE], fit.contrast("x", exponentiate=True)[ESTIMATE], rtol=1e-6
    )


def test_slopes_see_through_transforms_and_interactions():
    fit = bg.GLM("z ~ x + I(x**2) + log(x):t", DATA).fit()
    x, t = DATA["x"], DATA["t"]
    weights = dict(zip(fit.coef.index[1:], [1, 2 * x.mean(), (t / x).mean()]))
    assert_allclose(fit.effects("x")[ESTIMATE], fit.contrast(weights)[ESTIMATE], rtol=1e-6)
    weights = dict(zip(fit.coef.index[1:], [1, 8, t.mean() / 4]))
    assert_allclose(fit.effects("x", values=[4], scale="slope")[ESTIMATE], fit.contrast(weights)[ESTIMATE], rtol=1e-6)


def test_a_spline_has_a_slope_up_to_its_ends():
    data = DATA.assign(x=[1, 1 + 1e-7, *range(3, 11), 12 - 1e-7, 12])
    spline, cubic = (bg.GLM(f"z ~ {terms}", data).fit() for terms in ("bs(x, df=3)", "x + I(x**2) + I(x**3)"))
    for options in ({}, {"data": data[-1:]}, {"values": [1, 6, 12], "scale": "slope"}):
        assert_allclose(spline.effects("x", **options)[ESTIMATE], cubic.effects("x", **options)[ESTIMATE], rtol=1e-3)
    with pytest.raises(bg.BayesGLMError, match="values="):
        spline.effects("x", scale="ratio")


def test_the_slope_of_a_root_at_zero_is_not_passed_off_as_a_number():
    with pytest.warns(bg.BayesGLMWarning, match="infinite"):
        table = bg.GLM("z ~ sqrt(x)", DATA.assign(x=DATA["x"] - 1)).fit().effects()
    assert not np.isfinite(table[ESTIMATE]).any(axis=None)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6), (1, -6)])
def test_slopes_do_not_depend_on_units(unit, origin):
    moved = bg.GLM("b ~ x", DATA.assign(x=DATA["x"] * unit + origin), "bernoulli").fit().effects()
    assert_allclose(moved[ESTIMATE] * unit, bg.GLM("b ~ x", DATA, "bernoulli").fit().effects()[ESTIMATE], rtol=1e-4)


def test_the_training_rows_decide_what_is_compared(cohort):
    fit = bg.GLM("died ~ age + treated", cohort, "bernoulli").fit()
    among_treated = fit.effects("treated", data=cohort[cohort["treated"] == 1])
    assert among_treated["value"].tolist() == [0, 1, "1 - 0"]
    assert_allclose(among_treated[ESTIMATE], fit.effects("treated", by="treated")[ESTIMATE][3:])
    assert fit.effects("age", data=cohort[:2])["quantity"].tolist() == ["slope"]


@pytest.mark.parametrize(
    ("terms", "values"),
    [("C(g, Treatment('b'))", ["b", "a", "c"]), ("C(w)", [1, 2, 3]), ("I(w > 1)", [1, 2, 3]), ("flag", [False, True])],
)
def test_default_values(terms, values):
    table = bg.GLM(f"z ~ {terms}", DATA.assign(flag=DATA["b"] == 1)).fit().effects()
    assert table.loc[table["quantity"] == "mean", "value"].tolist() == values


def test_groups_may_be_any_columns_and_keep_missing_labels():
    data = DATA.assign(value=["u", None, "v"] * 4)
    fit = bg.GLM("k ~ x", data, "poisson").fit()
    table = fit.effects("x", by=["value", "b"])
    expected = (fit.predict() * fit.coef["x"]).groupby([data["value"], data["b"]], dropna=False).mean()
    assert_allclose(table["estimate"], expected, rtol=1e-6)
    assert table["by_value"].fillna("").tolist() == expected.index.get_level_values(0).fillna("").tolist()


def test_groups_follow_the_declared_order():
    plain, ordered = (bg.GLM("z ~ x * g", DATA, levels=levels).fit() for levels in (None, {"g": list("cab")}))
    table = ordered.effects("x", by="g")
    assert table["g"].tolist() == list("cab")
    assert_allclose(table["estimate"], plain.effects("x", by="g")["estimate"][[2, 0, 1]], rtol=1e-6)


def test_an_interaction_in_another_order_is_suggested():
    with pytest.raises(bg.BayesGLMError, match=r"did you mean 'g\[T.b\]:x'"):
        bg.GLM("z ~ g * x", DATA).fit().contrast("x + x:g[T.b]")


def test_an_empty_cell_spoils_only_its_own_group(infer):
    data = DATA[(DATA["g"] != "c") | (DATA["b"] == 1)]
    with pytest.warns(bg.BayesGLMWarning, match="collinear"):
        result = infer(bg.GLM("z ~ g * b", data))
    with pytest.warns(bg.BayesGLMWarning, match="not estimable"):
        table = result.effects("b", by="g")
    assert table.loc[table["quantity"] == "difference", "estimate"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "X"}, "did you mean 'x'"),
        ({"term": ["x"]}, "takes a column"),
        ({"values": [1, 2]}, "needs a term"),
        ({"term": "x", "values": 3}, "must list"),
        ({"term": "x", "values": iter([1, 2])}, "must list"),
        ({"term": "x", "values": [1, None]}, "must list"),
        ({"term": "x", "values": [1, np.inf]}, "must list"),
        ({"term": "x", "values": ["a"]}, "numbers"),
        ({"term": "g", "values": ["a", "d"]}, "'d'"),
        ({"term": "g", "scale": "slope"}, "no slope"),
        ({"by": "sex"}, "no column 'sex'"),
        ({"by": DATA["b"]}, "name of a column"),
        ({"data": DATA[:0]}, "no complete row"),
        ({"term": "x", "values": [-50, 5], "scale": "ratio"}, "differ in sign"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM("z ~ x + g", DATA).fit().effects(**options)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("x + x:g[T.b]", {"x": 1, "x:g[T.b]": 1}),
        ("-2.5e1*x-g[T.b]/2", {"x": -25, "g[T.b]": -0.5}),
        ("(g[T.b] + g[T.c]) / 2 - x * 3 + x", {"g[T.b]": 0.5, "g[T.c]": 0.5, "x": -2}),
        ("x-t - `2nd` + 2 * 2nd", {"x-t": 1, "2nd": 1}),
    ],
)
def test_contrast(text, weights):
    fit = bg.GLM("z ~ x * g + `x-t` + `2nd`", DATA.rename(columns={"t": "x-t", "w": "2nd"})).fit()
    w = pd.Series(weights).reindex(fit.coef.index, fill_value=0)
    estimate, se = w @ fit.coef, np.sqrt(w @ fit.cov @ w)
    expected = [[estimate, se, *stats.t.interval(0.95, 4, estimate, se)]]
    assert_allclose([fit.contrast(text)[ESTIMATE], fit.contrast(weights)[ESTIMATE]], [expected] * 2, rtol=1e-8)


def test_a_posteriors_contrast_across_outcomes(result_of):
    posterior = result_of("categorical", "posterior")
    coef = posterior.trace.posterior["coef"].sel(term="x")
    draws = np.exp(coef.sel(outcome="a") - coef.sel(outcome="b")).values.ravel()
    expected = [*by_medians(draws), *np.quantile(draws, [0.025, 0.975])]
    assert_allclose(posterior.contrast("a:x - b:x", exponentiate=True)[ESTIMATE], [expected])


@pytest.mark.parametrize(
    "bad", ["", "y", "x + 1", "x * x", "1 / x", "x / 0", "x +", "(x", "2", "()", {"x": "a"}, [], [["x"]]]
)
def test_bad_contrasts_are_refused(bad):
    with pytest.raises(bg.BayesGLMError, match=r"contrast|coefficient"):
        bg.GLM("z ~ x", DATA).fit().contrast(bad)


def test_a_contrast_of_a_collinear_column_must_be_estimable():
    with pytest.warns(bg.BayesGLMWarning, match="'u'"):
        fit = bg.GLM("k ~ x + u", DATA.assign(u=2 * DATA["x"] + 1), "poisson").fit()
    assert fit.contrast("x + 2 * u")["estimate"].item() == pytest.approx(0.1873258)
    with pytest.warns(bg.BayesGLMWarning, match="not estimable"):
        assert fit.contrast("u").isna().all(axis=None)
