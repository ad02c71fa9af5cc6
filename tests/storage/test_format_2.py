"""Files of format 2 must open for ever. The fixtures were written once, and are never written again.

Each test's docstring has the call that made its result. The figures of lme4 and mgcv come from format_2.R.
"""

from pathlib import Path

import numpy as np
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
import structured
import xarray
from scipy import stats

import bayesglm as bg

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE = samples.small_table()
FIRMS = bg.datasets.load("grunfeld").eval("decade = (year - 1945) / 10")
IBM = {"firm": "IBM", "period": 388, "value": 1000, "decade": 1}  # a period is year // 5


def test_a_robust_fit():
    """GLM("k ~ scale(x) + g", TABLE, "poisson", exposure="t").fit(se="robust")"""
    fit, data = bg.load(FIXTURES / "format-2-fit.nc"), TABLE.assign(u=stats.zscore(TABLE["x"], ddof=1))
    theirs = smf.glm("k ~ u + g", data, family=sm.families.Poisson(), exposure=data["t"]).fit(tol=1e-13, cov_type="HC0")
    np.testing.assert_allclose(fit.coef, theirs.params[["Intercept", "u", "g[T.b]", "g[T.c]"]], 1e-7)
    np.testing.assert_allclose(fit.se, theirs.bse[["Intercept", "u", "g[T.b]", "g[T.c]"]], 1e-6)
    np.testing.assert_allclose(fit.predict(TABLE[3:6]), theirs.fittedvalues[3:6], 1e-7)
    assert [fit.loglik, fit.deviance] == pytest.approx([theirs.llf, theirs.deviance])


def test_a_posterior():
    """GLM("z ~ x", TABLE).sample(300, chains=2, seed=1)"""
    posterior, theirs = bg.load(FIXTURES / "format-2-posterior.nc"), smf.ols("z ~ x", TABLE).fit()
    assert (posterior.diagnostics.method, posterior.diagnostics.draws) == ("nuts", 600)
    assert (abs(posterior.coef - theirs.params) < 0.25 * theirs.bse).all()
    # The residual sum of squares over sigma² is χ² with 10 degrees of freedom.
    assert float((theirs.ssr / posterior.trace.posterior["sigma"] ** 2).mean()) == pytest.approx(10, rel=0.1)


def test_a_nested_linear_fit_with_its_rows():
    """GLM("log(invest) ~ scale(value) + decade + (decade | firm) + (1 | firm:period)", FIRMS).fit()"""
    fit = bg.load(FIXTURES / "format-2-groups-linear-with-data.nc")
    summary, (firm, period) = fit.summary(), fit.groups.values()
    np.testing.assert_allclose(summary["estimate"], [3.9361326, 0.4255067, 0.5037462], 1e-4)
    np.testing.assert_allclose(summary["se"], [0.374324, 0.07131985, 0.05482131], 1e-4)
    np.testing.assert_allclose(summary["df"], [9.747701, 200.793959, 10.065753], 1e-3)
    spreads = [*firm.sd, firm.corr.iloc[0, 1], *period.sd, fit.aux["sigma"]]
    np.testing.assert_allclose(spreads, [1.23799855, 0.09603819, -0.13572, 0.1506211, 0.24213056], 1e-3)
    effects = [*firm.coef.loc["IBM"], *period.coef.loc["IBM:388"]]
    np.testing.assert_allclose(effects, [0.1251528, 0.08609814, -0.07681553], 1e-3)
    np.testing.assert_allclose(fit.residuals().iloc[[0, -1]], [0.3467182, -0.2347596], 1e-4)
    assert fit.predict(IBM).item() == pytest.approx(4.57809, 1e-5)
    table = bg.compare({"saved": fit, "plain": bg.GLM("log(invest) ~ decade", FIRMS).fit()})
    assert [fit.loglik, table.loc["saved", "loglik"]] == pytest.approx([-56.4672341, -52.6292115], abs=1e-5)


def test_a_binary_fit_by_quadrature():
    """GLM("I(invest > value / 10) ~ decade + (1 | firm)", FIRMS, "bernoulli").fit(quadrature=25)"""
    fit = bg.load(FIXTURES / "format-2-groups-binary.nc")
    assert "25 nodes" in repr(fit)
    np.testing.assert_allclose([*fit.coef, *fit.groups["firm"].sd], [1.254777, 3.253844, 5.956102], 1e-3)
    np.testing.assert_allclose(fit.se, [1.9364015, 0.6636805], 1e-2)
    assert fit.loglik == pytest.approx(-62.9976835, abs=1e-4)
    assert 1 - fit.predict(IBM).item() == pytest.approx(1 - 0.9965475, 1e-2)


def test_a_posterior_with_correlated_effects():
    """GLM("log(invest) ~ decade + (decade | firm)", FIRMS, priors=priors).sample(200, chains=2, seed=1)"""
    path, held = FIXTURES / "format-2-groups-posterior.nc", bg.priors.Fixed
    priors = {"sigma": held(0.3), "sd_firm[Intercept]": held(1.5), "sd_firm[decade]": held(0.25)}
    posterior = bg.load(path)
    assert posterior.model.priors == priors | {"corr_firm": bg.priors.LKJ(2)}
    # Every firm has the same years, so its own line is normal about the mean line, with the covariance Σ + σ² (XᵀX)⁻¹.
    X = np.vander(FIRMS["decade"].unique(), 2, increasing=True)
    lines = np.linalg.lstsq(X, np.log(FIRMS.pivot(index="year", columns="firm", values="invest")))[0].T
    deviations, r = lines - lines.mean(0), np.linspace(-1, 1, 401)
    covariances = np.outer([1.5, 0.25], [1.5, 0.25]) * (np.eye(2) + r[:, None, None] * (1 - np.eye(2)))
    inverses = np.linalg.inv(covariances + 0.3**2 * np.linalg.inv(X.T @ X))
    squares = np.einsum("ja,rab,jb->r", deviations, inverses, deviations)
    density = (1 - r**2) * np.linalg.det(inverses) ** ((len(lines) - 1) / 2) * np.exp(-squares / 2)
    effects = deviations @ np.average(inverses @ covariances, 0, density)
    group = posterior.groups["firm"]
    np.testing.assert_allclose(group.sd, [1.5, 0.25])
    assert group.corr.iloc[0, 1] == pytest.approx(np.average(r, weights=density), abs=0.06)
    assert (abs(group.coef - effects) < 0.25 * group.se).all(axis=None)
    assert (abs(posterior.coef - lines.mean(0)) < 0.25 * posterior.summary()["sd"].to_numpy()[:2]).all()
    with xarray.open_dataset(path, group="posterior") as stored:
        for name in ("sd_firm", "corr_firm", "coef_firm"):
            np.testing.assert_allclose(posterior.trace.posterior[name], stored[name], 1e-12)


def test_smooths():
    """GLM("y ~ f + s(x, by=f, k=6)", structured.table()).fit()"""
    fit = bg.load(FIXTURES / "format-2-smooths.nc")
    predicted = fit.predict({"x": [-1, 0.5, 3], "f": ["p", "q", "p"]})
    assert predicted.tolist() == pytest.approx([-1.2045156, 0.2580255, -0.7200623], abs=1e-4)
    assert fit.smooths["edf"].tolist() == pytest.approx([3.372111, 3.074615], abs=1e-3)


def test_lifetimes_with_their_rows():
    """GLM("time ~ x + f", structured.table(), "weibull", event="seen", truncated=("entry", None)).fit()"""
    fit, data = bg.load(FIXTURES / "format-2-lifetimes-with-data.nc"), structured.table()
    law = stats.weibull_min(fit.aux["shape"], scale=np.exp(fit.predict(scale="link")))
    rows = np.where(data.seen, law.logpdf(data.time), law.logsf(data.time)) - law.logsf(data.entry)
    assert fit.loglik == pytest.approx(rows.sum())
    assert fit.survival(data, [3])["estimate"].tolist() == pytest.approx(np.minimum(law.sf(3) / law.sf(data.entry), 1))


def test_a_posterior_in_parts():
    """GLM(["k ~ s(x, k=4)", "zero ~ z"], structured.table(), "hurdle_poisson").sample(300, chains=2, seed=1)"""
    posterior, data = bg.load(FIXTURES / "format-2-hurdle-posterior.nc"), structured.table()
    theirs = smf.logit("I(1 * (k == 0)) ~ z", data).fit(disp=False)
    assert (abs(posterior.coef[["zero_Intercept", "zero_z"]].to_numpy() - theirs.params) < 0.25 * theirs.bse).all()
    # The intercept's score is zero where the positive counts have their own mean.
    beyond = (posterior.predict(data) / (1 - posterior.predict(data, part="zero")))[data.k > 0]
    assert beyond.mean() == pytest.approx(data.k[data.k > 0].mean(), rel=0.01)
    assert posterior.smooths.index.tolist() == ["s(x)"]
