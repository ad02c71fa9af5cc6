"""Files of format 1 must open for ever. The fixtures were written once, and are never written again.

Each is a model of `samples.small_table()`. The expected figures are statsmodels', computed here from the same table.
"""

from pathlib import Path

import numpy as np
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesglm as bg

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE = samples.small_table()


def test_a_fit_with_transforms_levels_an_exposure_and_a_collinear_column():
    fit, data = bg.load(FIXTURES / "format-1-fit.nc"), TABLE.eval("u = 2 * x + 1")
    # These span what poly(x, 2) + u + scale(z) + g does.
    formula = "k ~ x + I(x**2) + z + g"
    theirs = smf.glm(formula, data, family=sm.families.Poisson(), exposure=data["t"]).fit(tol=1e-13)
    assert "k ~ poly(x, 2) + u + scale(z) + g" in repr(fit)
    assert np.isnan(fit.coef["u"])
    assert fit.coef["scale(z)"] == pytest.approx(theirs.params["z"] * data["z"].std())
    assert fit.se["g[T.c]"] == pytest.approx(theirs.bse["g[T.c]"], rel=1e-5)
    ours = [fit.loglik, fit.deviance, fit.null_deviance, fit.aic]
    assert ours == pytest.approx([theirs.llf, theirs.deviance, theirs.null_deviance, theirs.aic])
    np.testing.assert_allclose(fit.predict(data[3:6]), theirs.fittedvalues[3:6], rtol=1e-7)
    np.testing.assert_allclose(
        fit.interval(data), theirs.get_prediction().conf_int() * data[["t"]].to_numpy(), rtol=1e-5
    )


def test_a_saved_signature_still_matches_the_same_rows():
    smaller = bg.GLM("k ~ g", TABLE, "poisson", exposure="t").fit()
    table = bg.compare({"saved": bg.load(FIXTURES / "format-1-fit.nc"), "smaller": smaller})
    assert table.loc["saved", "df"] == 3


def test_a_fit_with_a_spline_and_its_rows():
    fit = bg.load(FIXTURES / "format-1-fit-with-data.nc")
    data = TABLE.set_axis([f"row {i}" for i in range(12)]).drop("row 4")
    theirs = smf.wls("z ~ bs(x, df=4) + g", data, weights=data["w"]).fit()
    assert fit.rows_used.index[~fit.rows_used].tolist() == ["row 4"]
    assert fit.residuals("response").to_dict() == pytest.approx(theirs.resid.to_dict())
    np.testing.assert_allclose(fit.se.sort_values(), theirs.bse.sort_values())


def test_a_sparse_ordinal_fit_from_arrays():
    fit, X = bg.load(FIXTURES / "format-1-arrays.nc"), TABLE[["x", "b"]].to_numpy(float)
    theirs = OrderedModel(TABLE["w"], X, distr="logit").fit(method="newton", disp=False)
    np.testing.assert_allclose(fit.coef, theirs.params[:2], rtol=1e-5)
    np.testing.assert_allclose(fit.aux["cutpoints"], theirs.model.transform_threshold_params(theirs.params)[1:-1], 1e-5)
    np.testing.assert_allclose(fit.predict(), theirs.predict(), rtol=1e-5)


def test_a_posterior_with_two_responses():
    posterior = bg.load(FIXTURES / "format-1-posterior.nc")
    assert "Normal(mu=0, sigma=1000)" in repr(posterior)
    assert (posterior.diagnostics.method, posterior.diagnostics.draws) == ("nuts", 400)
    assert posterior.trace.sample_stats["diverging"].shape == (2, 200)
    for response in ("z", "k"):
        theirs = smf.ols(f"{response} ~ x", TABLE).fit()
        assert (abs(posterior.coef[response] - theirs.params) < 0.25 * theirs.bse).all()
        np.testing.assert_allclose(
            posterior.predict(TABLE)[response], theirs.fittedvalues, atol=0.25 * theirs.bse.max()
        )
        # Under Jeffreys' prior the covariance is inverse Wishart with 10 degrees of freedom, whose mean is this.
        variance = posterior.trace.posterior["cov"].sel(outcome=response, outcome_2=response).mean()
        assert float(variance) == pytest.approx(theirs.ssr / 7, rel=0.15)
