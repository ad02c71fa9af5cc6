"""Comparisons and their tests, against emmeans. comparisons.R prints the figures."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.results.multiplicity import Adjustment


def uniform(i, salt):
    return ((salt * i * i + 101 * i + 7 * salt) % 1009 + 0.5) / 1009


def table():
    i = np.arange(1, 121)
    g, x = 1 + (15 * uniform(i, 97)).astype(int), special.ndtri(uniform(i, 37))
    e = np.array(list("pqr"))[(3 * uniform(i, 411)).astype(int)]
    eta = 0.5 * special.ndtri(uniform(g, 211)) + (0.3 + 0.4 * (e == "r")) * x + 0.3 * (g % 4) + 0.5 * (e == "q")
    y, b = eta + special.ndtri(uniform(i, 53)), 1 * (uniform(i, 71) < special.expit(eta - 0.5))
    return pd.DataFrame({"g": g, "x": x, "f": np.array(list("abcd"))[g % 4], "e": e, "y": y, "b": b})


DATA = table()
FIGURES = ["estimate", "se", "lower", "upper", "p_value"]
TUKEY, HOLM = ({"contrast": "pairwise", "adjust": adjust} for adjust in ("tukey", "holm"))
CELLS, MIXED = "y ~ f * e", "y ~ x + f + e + (1 | g)"
EMMEANS = {  # the last two rows
    "tukey": (
        CELLS,
        {"term": "f", "by": "e", **TUKEY},
        [1.16119, 0.225032, 0.53973, 0.549456, -0.247228, -1.20876, 2.56961, 1.65883, 0.143705, 0.976699],
    ),
    "holm": (
        CELLS,
        {"term": "f", "by": "e", **HOLM},
        [1.16119, 0.225032, 0.53973, 0.549456, -0.289456, -1.25175, 2.61183, 1.70182, 0.202026, 1],
    ),
    "consecutive": (
        CELLS,
        {"term": "f", "by": "e", "contrast": "consecutive"},
        [0.936157, 0.225032, 0.493599, 0.549456, -0.0422413, -0.864085, 1.91456, 1.31415, 0.0605531, 0.682944],
    ),
    "across": (
        CELLS,
        {"term": "f", "by": "e", "across": True},
        [-0.874672, -0.704212, 0.828875, 0.801566, -2.51765, -2.29306, 0.768303, 0.884631, 0.293665, 0.381599],
    ),
    "slopes": (
        "y ~ x * e",
        {"term": "x", "by": "e", "across": True, **TUKEY},
        [0.331056, 0.525446, 0.217514, 0.282217, -0.185478, -0.144738, 0.84759, 1.19563, 0.284468, 0.154574],
    ),
    "between": (
        MIXED,
        {"term": "f", **TUKEY},
        [1.17136, 0.0271026, 0.420274, 0.436236, -0.109971, -1.28213, 2.4527, 1.33633, 0.0759285, 0.999908],
    ),
    "within": (
        MIXED,
        {"term": "e", **HOLM},
        [-0.0610114, -0.397154, 0.23829, 0.240512, -0.640396, -0.981841, 0.518373, 0.187533, 0.798403, 0.304567],
    ),
}


@pytest.mark.parametrize("name", EMMEANS)
def test_comparisons_are_those_of_emmeans(name):
    formula, options, expected = EMMEANS[name]
    found = bg.GLM(formula, DATA).fit().effects(**options)
    assert_allclose(found[FIGURES].tail(2).to_numpy().ravel("F"), expected, atol=1e-4)
    assert found["p_value"].isna().tolist() == (found["quantity"] == "mean").tolist()


@pytest.mark.parametrize("groups", ["fitted", "average", "zero"])
def test_a_mixed_models_comparisons_have_satterthwaites_df(groups):
    fit = bg.GLM(MIXED, DATA).fit()
    found = [fit.effects(term, contrast="pairwise", groups=groups)["df"].tail(2) for term in "fe"]
    assert_allclose(np.ravel(found), [10.1946, 11.1901, 109.179, 110.387], rtol=1e-3)
    assert_allclose(fit.contrast("f[T.d] - f[T.c]")["df"], 11.1901, rtol=1e-3)


def test_marginal_odds_ratios_are_those_of_emmeans():
    found = bg.GLM("b ~ e + f", DATA, "bernoulli").fit().effects("e", scale="odds_ratio", **TUKEY).tail(2)
    assert found["value"].tolist() == ["r / p", "r / q"]
    expected = [0.0676083, -0.540686, -0.948862, -1.56862, 1.08408, 0.487251]
    assert_allclose(np.log(found[["estimate", "lower", "upper"]]).to_numpy().ravel("F"), expected, atol=2e-5)
    assert_allclose(found["p_value"], [0.986692, 0.433778], atol=2e-6)


def test_a_ratio_of_odds_ratios_in_a_saturated_model_is_the_interaction():
    fit = bg.GLM("b ~ high * e", DATA.assign(high=1 * (DATA["x"] > 0)), "bernoulli").fit()
    found = fit.effects("high", by="e", scale="odds_ratio", across=True)
    assert found["e"].tolist() == ["q / p", "r / p"]
    assert_allclose(found[FIGURES], fit.summary(exponentiate=True)[FIGURES].tail(2), rtol=1e-5)


def test_consecutive_levels_keep_their_order_under_another_reference():
    fit = bg.GLM("y ~ C(f, Treatment('c'))", DATA).fit()
    assert fit.effects("f", contrast="consecutive")["value"].tolist() == [*"abcd", "b - a", "c - b", "d - c"]


def test_a_list_of_contrasts_is_a_family():
    fit = bg.GLM("y ~ x + e", DATA).fit()
    pairs = ["e[T.q]", "e[T.r]", {"e[T.r]": 1, "e[T.q]": -1}]
    for options in (TUKEY, HOLM):
        found = fit.contrast(pairs, adjust=options["adjust"])
        assert_allclose(found[FIGURES], fit.effects("e", **options)[FIGURES].tail(3), rtol=1e-6)
    assert_allclose(fit.contrast(list(fit.coef.index))[FIGURES], fit.summary()[FIGURES], rtol=1e-6)
    for others in (["x", *pairs[:2]], pairs[:2], [*pairs[:2], "e[T.q]"]):
        with pytest.raises(bg.BayesGLMError, match="all the pairs"):
            fit.contrast(others, adjust="tukey")


@pytest.mark.parametrize(("means", "df"), [(3, 1), (3, 7.5), (10, 2), (40, 30), (100, np.inf)])
def test_the_studentized_range_is_scipys(means, df):
    t = np.resize([1.0, 3.0, 5.0], means * (means - 1) // 2)
    found = Adjustment("tukey").p_values(t, np.full(len(t), df))
    assert_allclose(found[:3], stats.studentized_range.sf(np.sqrt(2) * t[:3], means, df), rtol=1e-6)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_a_posteriors_table_summarizes_its_effect_draws(scale):
    posterior = bg.GLM("b ~ x * e", DATA, "bernoulli").sample(250, seed=1)
    options = {"by": "f", "scale": scale, "contrast": "pairwise"}
    found, draws = posterior.effects(**options), posterior.effect_draws(**options)
    assert_allclose(found["lower"], np.quantile(draws, 0.025, axis=0))
    assert draws["value"].values.tolist() == found["value"].tolist()
    above = (draws > (0 if scale == "difference" else 1)).mean("draw").where(draws["quantity"] != "mean")
    assert_allclose(found["p_positive"], above)
    q, r = (posterior.predict_draws(DATA[DATA["f"] == "d"].assign(e=e)).mean("row").values for e in "qr")
    assert_allclose(draws[:, -1], {"difference": r - q, "ratio": r / q, "odds_ratio": r * (1 - q) / q / (1 - r)}[scale])
    assert_allclose(posterior.contrast("x")["p_positive"], (posterior.trace.posterior["coef"][..., 1] > 0).mean())
    with pytest.raises(bg.BayesGLMError, match="effect_draws"):
        posterior.effects("e", adjust="holm")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "e", "adjust": "tukey"}, "contrast='pairwise'"),
        ({"term": "e", "adjust": "sidak"}, "holm"),
        ({"term": "e", "contrast": "all"}, "pairwise"),
        ({"term": "e", "across": True}, "groups of by="),
        ({"term": "e", "across": "f"}, "True or False"),
        ({"term": "e", "values": ["p"], "by": "f", "across": True}, "two values"),
        ({"term": "x", "by": "e", "contrast": "pairwise"}, "across=True"),
        ({"term": "e", "scale": "odds_ratio"}, "no odds"),
    ],
)
def test_a_comparison_that_has_no_meaning_is_refused(options, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM("y ~ x * e", DATA).fit().effects(**options)


def test_an_adjustment_that_would_do_nothing_says_so():
    with pytest.warns(bg.BayesGLMWarning, match="changes nothing"):
        bg.GLM("y ~ x * e", DATA).fit().effects("x", by="e", adjust="holm")
    weak = bg.GLM("y ~ e", DATA, priors="weak").fit()
    assert "p_value" not in weak.effects("e")
    with pytest.raises(bg.BayesGLMError, match="flat"):
        weak.effects("e", adjust="holm")


def test_a_fits_check_of_the_mean_has_students_distribution():
    """The mean of a replicate differs from the observed one by s √(2 / n) times t."""
    fit = bg.GLM("y ~ 1", DATA).fit()
    found = fit.check("mean", draws=4000).iloc[0]
    margin = stats.t.ppf(0.975, 119) * DATA["y"].std() * np.sqrt(2 / 120)
    assert_allclose([found["lower"], found["upper"]], DATA["y"].mean() + margin * np.array([-1, 1]), atol=0.08 * margin)
    assert bg.GLM("y ~ 1 + (1 | g)", DATA).fit().check("mean", by="g")["p_value"].between(0.05, 0.95).all()
    assert not fit.check("mean", by="g")["p_value"].between(0.05, 0.95).all()
    with pytest.raises(bg.BayesGLMError, match="quasi"):
        bg.GLM("b ~ x", DATA, "poisson").fit(se="quasi").check("zeros")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_new_rows_may_be_polars_or_arrow(convert, infer):
    data = DATA.assign(t=1 + DATA["g"] % 3, m=2, k=DATA["b"] * 2)
    counts = infer(bg.GLM("b ~ x + e + (1 | g)", data, "poisson", exposure="t", frequency_weights="m"))
    shares = infer(bg.GLM("k ~ x + e", data, "binomial", trials="m"))
    arrays = infer(bg.GLM.from_arrays(data[["x", "t"]], data["y"]))
    calls = [
        lambda new: counts.predict(new, exposure=new["m"]),
        lambda new: counts.interval(new),
        lambda new: counts.effects("e", data=new, by="f")["estimate"],
        lambda new: shares.interval(new, kind="observation"),
        lambda new: shares.simulate(new, draws=5, seed=1, trials=new["t"]),
        lambda new: arrays.predict(new),
        lambda new: arrays.effects("x", data=new, by="e")["estimate"],
    ]
    for call in calls:
        assert_allclose(call(convert(data.head(20))), call(data.head(20)))
