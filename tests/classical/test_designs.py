"""Crossed clusters, strata, the jackknife, joint tests and dropped rows. designs.R gives the figures from R."""

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import bayesglm as bg
from bayesglm.errors import silenced


def firms():
    i = np.arange(1, 121)
    firm, year = np.divmod(i - 1, 8)
    x, z = np.sin(i) + np.cos(3 * firm), np.cos(i**2)
    y = x + np.sin(5 * firm) * (1 + x) + np.cos(2 * year) * (1 + z) + np.sin(i**2 / 3)
    data = pd.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "y": y, "count": np.floor(np.exp(1 + y / 3))})
    gappy = np.where((firm == 4) | (i % 11 == 0), np.nan, z)
    return data.assign(w=1 + i % 5, region=firm // 3, unit=firm % 3, gappy=gappy)


DATA, BOTH = firms(), ["firm", "year"]
LINEAR, COUNTS = bg.GLM("y ~ x + z", DATA), bg.GLM("count ~ x + z", DATA, "poisson")


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (LINEAR, {"cluster": BOTH}, [0.355716916, 0.204277963, 0.348586596]),
        (COUNTS, {"cluster": BOTH}, [0.1234324477, 0.0858538258, 0.1014775966]),
        (COUNTS, {"cluster": DATA[BOTH]}, [0.1234324477, 0.0858538258, 0.1014775966]),
        (LINEAR, {"se": "jackknife"}, [0.135158789, 0.157816337, 0.208591375]),
        (COUNTS, {"se": "jackknife"}, [0.0480715304, 0.0641438297, 0.0872231382]),
        (LINEAR, {"se": "jackknife", "cluster": "firm"}, [0.239679097, 0.249751608, 0.196083218]),
        (LINEAR, {"se": "jackknife", "cluster": BOTH}, [0.389465380, 0.236543382, 0.393918490]),
    ],
)
def test_errors_equal_those_of_sandwich(model, options, expected):
    assert_allclose(model.fit(**options).se, expected, rtol=1e-6)


def test_crossed_clusters_take_the_fewer_degrees_of_freedom():
    fit = LINEAR.fit(cluster=BOTH)
    assert fit.test("x")["df_denominator"].item() == 7
    assert "robust, in 15 by 8 clusters" in repr(fit)


def test_the_dummies_of_crossed_clusters_leave_the_others_their_errors():
    with pytest.warns(bg.BayesGLMWarning, match="single cluster"):
        se = bg.GLM("y ~ x + z + C(firm) + C(year)", DATA).fit(cluster=BOTH).se
    assert se.dropna().to_dict() == pytest.approx({"x": 0.196132040, "z": 0.256134255})


@pytest.mark.parametrize("se", ["robust", "jackknife"])
def test_a_large_factor_within_crossed_clusters_equals_the_demeaned_model(se):
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(3600), 6)
    x = rng.normal(size=3600) + rng.normal(size=6)[year]
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=3600) + rng.normal(size=6)[year], "firm": firm, "year": year})
    within = data.assign(**(data[["x", "y"]] - data.groupby("firm")[["x", "y"]].transform("mean")))
    cluster = BOTH if se == "robust" else "firm"
    with pytest.warns(bg.BayesGLMWarning, match="single cluster"):
        fit = bg.GLM("y ~ x + C(firm)", data).fit(se=se, cluster=cluster)
    assert fit.se["x"] == pytest.approx(bg.GLM("y ~ 0 + x", within).fit(se=se, cluster=cluster).se["x"])


def test_a_negative_variance_gives_no_error():
    a, b = np.divmod(np.arange(16), 4)  # on a chessboard every row and column sums to zero
    data = pd.DataFrame({"a": a, "b": b, "y": (-1.0) ** (a + b) + a / 100})
    with pytest.warns(bg.BayesGLMWarning, match="negative"):
        assert bg.GLM("y ~ 1", data).fit(cluster=["a", "b"]).se.isna().all()


def test_a_list_of_labels_is_not_read_as_names():
    labels = [f"firm {k}" for k in DATA["firm"]]
    assert_allclose(LINEAR.fit(cluster=labels).se, LINEAR.fit(cluster=["firm"]).se)
    assert_allclose(
        LINEAR.fit(cluster=np.where(DATA["x"] > 0, "x", "z").tolist()).se, LINEAR.fit(cluster=DATA["x"] > 0).se
    )


@pytest.mark.parametrize(
    ("term", "cluster", "df", "expected"),
    [
        ("z", "unit", 10, [0.0762083539, 0.0925962514, 0.0748273550]),
        ("gappy", "unit", 9, [0.0827497313, 0.0728569469, 0.0771578561]),
        ("z", None, 115, [0.0534055959, 0.0680558057, 0.0870497293]),
        ("gappy", None, 98, [0.0580851611, 0.0600157972, 0.0897527479]),
    ],
)
def test_strata_equal_svyglm(term, cluster, df, expected):
    with silenced():
        model = bg.GLM(f"count ~ x + {term}", DATA, "poisson", sampling_weights="w")
    for strata in ("region", DATA["region"]):
        fit = model.fit(strata=strata, cluster=cluster)
        assert_allclose(fit.se, expected, rtol=1e-6)
        assert fit.test("x")["df_denominator"].item() == df


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_the_jackknife_is_near_that_of_whole_refits(family):
    data = samples.simulate(family, n=240).assign(unit=np.arange(240) % 11)
    fit = samples.model(family, data=data, terms="x").fit(se="jackknife", cluster="unit")
    refits = [samples.model(family, data=data[data["unit"] != k], terms="x").fit().coef for k in range(11)]
    assert_allclose(fit.se, np.sqrt(sum((coef - fit.coef) ** 2 for coef in refits)), rtol=0.04)


def test_the_jackknife_leaves_out_one_copy_of_a_row():
    repeated = bg.GLM("count ~ x", DATA.loc[DATA.index.repeat(DATA["w"])], "poisson")
    weighted = bg.GLM("count ~ x", DATA, "poisson", frequency_weights="w")
    for cluster in (None, "firm"):
        assert_allclose(*(model.fit(se="jackknife", cluster=cluster).se for model in (repeated, weighted)))


def test_joint_tests_equal_those_of_r():
    columns = ["statistic", "df", "df_denominator", "p_value"]
    survey = bg.GLM("count ~ x + z", DATA, "poisson", sampling_weights="w").fit(strata="region", cluster="unit")
    assert_allclose(survey.test(["x", "z"])[columns], [[24.3025049, 2, 10, 1.44652614e-4]], rtol=1e-5)
    for redundant in ([], ["2 * z - 2 * x + Intercept"]):
        test = LINEAR.fit().test(["Intercept", {"x": 1, "z": -1}, *redundant])
        assert_allclose(test[columns], [[8.4655, 2, 117, 0.00036841]], rtol=1e-4)
    mixed = bg.GLM("y ~ x + z + (1 | firm)", DATA).fit().test(["Intercept", "x - z"])
    assert_allclose(mixed[columns], [[8.29968679, 2, 26.1458375, 0.00161856125]], rtol=2e-3)
    assert COUNTS.fit().test("x")["p_value"].item() == pytest.approx(COUNTS.fit().summary()["p_value"]["x"])


@pytest.mark.parametrize("empty", [0, 3])
def test_dropping_separated_rows_gives_the_fit_to_the_others(empty):
    data = DATA.assign(count=DATA["count"] * (DATA["region"] != empty))
    model, kept = bg.GLM("count ~ x + C(region)", data, "poisson"), data["region"] != empty
    with pytest.warns(bg.BayesGLMWarning, match="24 rows are predicted perfectly"):
        fit = model.fit(separation="drop", cluster="year")
    rest = data[kept]
    peer = smf.glm("count ~ x + C(region)", rest, family=sm.families.Poisson())
    peer = peer.fit(cov_type="cluster", cov_kwds={"groups": rest["year"], "use_correction": False})
    assert (fit.coef["x"], fit.se["x"]) == pytest.approx((peer.params["x"], peer.bse["x"] * np.sqrt(8 / 7)))
    assert (fit.loglik, fit.aic, fit.n) == pytest.approx((peer.llf, peer.aic, 96))
    # Without the reference level, no other has a difference from it.
    assert fit.coef.isna().tolist() == [not empty, False, not empty, not empty, True, not empty]
    assert fit.contrast("C(region)[T.2] - C(region)[T.1]").notna().all(axis=None)
    assert_allclose(fit.predict(), peer.predict())
    assert fit.rows_used.tolist() == kept.tolist()
    assert model.rows_used.all()
    with pytest.warns(bg.BayesGLMWarning, match="no test of 'C.region"):
        assert fit.anova().index.tolist() == ["x"]
    assert "collinear" not in repr(fit)
    assert "weight" not in repr(fit)
    with pytest.warns(bg.BayesGLMWarning):
        assert fit.predict(data[~kept]).isna().all()


def test_what_separation_hides_is_not_blamed_on_collinearity():
    data = DATA.assign(count=DATA["count"] * (DATA["region"] != 3))
    with silenced():
        fit = bg.GLM("count ~ x + C(region)", data, "poisson").fit(separation="drop")
    with pytest.warns(bg.BayesGLMWarning, match="24 of the rows give NaN.*left out for separation"):
        assert fit.predict(data).isna().tolist() == (data["region"] == 3).tolist()
    with pytest.warns(bg.BayesGLMWarning, match="not estimable.*predicted perfectly"):
        assert fit.contrast("C(region)[T.3]")["estimate"].isna().all()


def test_separated_rows_may_take_whole_groups_with_them():
    data = DATA.assign(count=DATA["count"] * (DATA["region"] != 3), empty=DATA["region"] == 3)
    with pytest.warns(bg.BayesGLMWarning, match="predicted perfectly"):
        fit = bg.GLM("count ~ x + empty + (1 | firm)", data, "poisson").fit(separation="drop")
    rest = bg.GLM("count ~ x + (1 | firm)", data[~data["empty"]], "poisson").fit()
    assert_allclose([fit.coef[:2], fit.se[:2]], [rest.coef, rest.se], rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINEAR.fit(cluster=["firm", "yaer"]), "yaer"),
        (lambda: LINEAR.fit(strata="firm", cluster="region"), "one sampling unit in 0"),
        (lambda: LINEAR.fit(strata="region", cluster=BOTH), "one column each"),
        (lambda: LINEAR.fit(strata="gappy"), "each row's stratum"),
        (lambda: LINEAR.fit(strata="region", se="jackknife"), "no regard to strata"),
        (lambda: LINEAR.fit(separation="ignore"), "drop"),
        (lambda: LINEAR.fit().test([]), "takes a list"),
        (lambda: LINEAR.fit().test(["x - x"]), "nothing to test"),
        (lambda: bg.GLM("y ~ x", DATA, priors="weak").fit().test(["x"]), "flat"),
        (lambda: bg.GLM("y ~ x + (1 | firm)", DATA).fit(strata="region"), "without group terms"),
        (lambda: bg.GLM("I(x > 0) ~ x", DATA, "bernoulli").fit(separation="drop"), "every row"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        call()
