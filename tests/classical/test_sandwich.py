"""Robust and clustered errors: their degrees of freedom, what they cannot measure, and large factors."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg


def panel(levels, rows_each, seed=0):
    rng, n = np.random.default_rng(seed), levels * rows_each
    x, noise = rng.standard_normal((2, n))
    firm, year = np.divmod(np.arange(n), rows_each)
    y = x + rng.standard_normal(levels)[firm] + noise * (1 + abs(x))
    return pd.DataFrame({"x": x, "y": y, "firm": firm, "year": year, "area": rng.integers(0, n // 4, n)})


def unseen(match="single cluster"):
    return pytest.warns(bg.BayesGLMWarning, match=match)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_clusters_set_the_degrees_of_freedom(family):
    data = samples.simulate(family, n=80).assign(unit=np.arange(80) // 10)
    fit, t = samples.model(family, data=data).fit(cluster="unit"), stats.t(7)
    table = fit.summary()
    assert_allclose(table["p_value"], 2 * t.sf(abs(fit.coef / fit.se)))
    origin = fit.interval({"x": [0], "u": [0], "g": ["p"]})
    assert_allclose(fit.model.family.link.of_mean(origin), table.loc[["Intercept"], ["lower", "upper"]])
    for found in (table, fit.contrast("x - u"), fit.effects("x")):
        assert_allclose(found["upper"] - found["estimate"], t.ppf(0.975) * found["se"], rtol=1e-6)
    b, V = fit.coef.to_numpy()[3:], fit.cov.to_numpy()[3:, 3:]
    F = b @ np.linalg.solve(V, b) / 2
    assert_allclose(fit.anova().loc["g", ["statistic", "df_denominator", "p_value"]], [F, 7, stats.f.sf(F, 2, 7)])


def test_few_clusters_do_not_inflate_the_noise_of_an_observation():
    model, new = bg.GLM("y ~ x", panel(100, 4)), {"x": [0.0]}
    plain, clustered = model.fit(), model.fit(cluster="year")
    assert_allclose(*(fit.interval(new, kind="observation") for fit in (plain, clustered)), rtol=0.05)
    assert clustered.simulate(new, draws=4000, seed=1).std() == pytest.approx(plain.dispersion**0.5, rel=0.05)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_a_factor_has_no_errors_when_clustered_by_itself(family):
    with unseen():
        fit = samples.model(family, terms="g").fit(cluster="g")
    assert fit.summary().drop(columns="estimate").isna().all(axis=None)
    with unseen():
        assert fit.anova()["p_value"].isna().all()
    # An ordinal model's middle classes rest on the gaps of the cutpoints, which all the clusters share.
    with unseen():
        assert fit.effects("g").loc[0, ["se", "lower", "upper"]].isna().all()
    with unseen():
        assert fit.interval().iloc[:, 0].isna().all()


def test_the_other_coefficients_keep_their_errors(tmp_path):
    data = panel(12, 6)
    with unseen(r"'Intercept', 'C\(firm\)\[T\.1\]'.*single cluster"):
        fit = bg.GLM("y ~ x + C(firm)", data).fit(cluster="firm")
    options = {"groups": data["firm"], "use_correction": False}
    peer = smf.ols("y ~ x + C(firm)", data).fit(cov_type="cluster", cov_kwds=options)
    expected = peer.bse["x"] * np.sqrt(12 / 11)
    fit.save(tmp_path / "fit.nc")
    for result in (fit, bg.load(tmp_path / "fit.nc")):
        assert result.se.dropna().to_dict() == {"x": pytest.approx(expected)}
        assert result.cov.notna().to_numpy().sum() == 1
        assert result.effects("x", data=data)["se"][0] == pytest.approx(expected, rel=1e-5)
        assert np.isfinite(result.interval(data, kind="observation")).all(axis=None)
        assert "note: no standard error" in repr(result)
        with unseen():
            assert result.contrast("C(firm)[T.1] - C(firm)[T.2]")["se"].isna().all()


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_one_treated_cluster_has_no_error_in_any_units(unit):
    data = panel(10, 6).assign(treated=lambda d: d["firm"] == 3, y=lambda d: unit * np.exp(d["y"] / 4))
    with unseen():
        fit = bg.GLM("y ~ x + treated", data, "poisson").fit(cluster="firm")
    assert fit.se.isna().tolist() == [False, False, True]


def test_fewer_clusters_than_coefficients_still_give_each_its_error():
    assert bg.GLM("y ~ poly(x, 5)", panel(30, 4)).fit(cluster="year").se.notna().all()


def test_a_level_with_one_row_has_no_robust_error():
    data = panel(40, 5).assign(rare=lambda d: d.index == 7, copies=2)
    with unseen("'rare.*single row"):
        fit = bg.GLM("y ~ x + rare", data).fit(se="robust")
    assert fit.se.isna().tolist() == [False, False, True]
    assert fit.effects("x", values=[0])["se"].notna().all()  # the row adds little to an average of them all


@pytest.mark.parametrize("cluster", [None, "area", "year", "firm"])
def test_a_large_factor_equals_the_dense_sandwich(cluster, tmp_path):
    data, rows = panel(600, 5), slice(0, 12)
    model = bg.GLM("y ~ x + C(firm)", data)
    if cluster == "firm":
        with unseen():
            fit = model.fit(cluster=cluster)
    else:
        fit = model.fit(se="robust", cluster=cluster)
    X = np.c_[np.ones(3000), data["x"], np.eye(600)[data["firm"], 1:]]
    moves = X @ np.linalg.inv(X.T @ X) * fit.residuals("response").to_numpy()[:, None]
    if cluster:
        moves = pd.DataFrame(moves).groupby(data[cluster]).sum().to_numpy()
        moves = moves * np.sqrt(len(moves) / (len(moves) - 1))
    V = moves.T @ moves
    fit.save(tmp_path / "fit.nc")
    for result in (fit, bg.load(tmp_path / "fit.nc")):
        assert result.contrast("x")["se"].item() == pytest.approx(V[1, 1] ** 0.5)
        if cluster == "firm":
            assert result.se.dropna().index.tolist() == ["x"]
            continue
        assert_allclose(result.se, np.sqrt(np.diag(V)), rtol=1e-7)
        assert_allclose(result.cov, V, atol=1e-8)
        t = stats.t.ppf(0.975, len(moves) - (1 if cluster else 601))
        margin = result.interval(data[rows])["upper"] - result.predict(data[rows])
        assert_allclose(margin, t * np.linalg.norm(X[rows] @ moves.T, axis=1), rtol=1e-7)


@pytest.mark.parametrize("firms", [40, 600])
def test_the_dummies_of_the_clusters_have_no_errors_beside_another_factor(firms):
    data = panel(firms, 6).sample(frac=0.9, random_state=0)
    with unseen():
        se = bg.GLM("y ~ x + C(year) + C(firm)", data).fit(cluster="year").se
    assert se.filter(like="year").isna().all()
    assert se.filter(regex="x|firm").notna().mean() > 0.95


@pytest.mark.parametrize("cluster", [None, "area"])
def test_memory_grows_with_the_levels(cluster):
    data = panel(20_000, 4)
    model = bg.GLM("y ~ x + C(firm)", data)
    tracemalloc.start()
    try:
        fit = model.fit(se="robust", cluster=cluster)
        se, peak = fit.se["x"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6  # the levels' square is 3.2 GB
    within = data["x"] - data.groupby("firm")["x"].transform("mean")
    moves = within * fit.residuals("response") / (within @ within)
    if cluster:
        moves = moves.groupby(data[cluster]).sum()
        moves *= np.sqrt(len(moves) / (len(moves) - 1))
    assert se == pytest.approx(np.linalg.norm(moves))
