import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import bayesglm as bg


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_risk_outside_its_bounds_is_nan(infer, link):
    result = infer(samples.model("binomial", link, terms="x"))
    new = {"x": [0.0, 500.0], "m": [50, 50]}
    with pytest.warns(bg.BayesGLMWarning, match=f"1 of the rows.*domain of the {link} link"):
        risk, drawn = result.predict(new), result.simulate(new, draws=2000, seed=1).values
    assert np.isnan(risk[1]) and np.isnan(drawn[:, 1]).all()
    assert drawn[:, 0].mean() == pytest.approx(50 * risk[0], rel=0.02)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_fit_near_the_boundary_simulates_and_plots(link):
    data = {"x": [0, 1, 2, 3], "y": [1, 3, 7, 9], "m": [10] * 4}
    fit = bg.GLM("y ~ x", data, "binomial", link, trials="m").fit()
    drawn = fit.simulate(seed=1).values
    assert ((drawn >= 0) & (drawn <= 10)).all()
    for kind in ("effect", "predictive", "residuals"):
        assert all(np.isfinite(axes.dataLim.bounds).all() for axes in fit.plot(kind).axes)


def test_a_row_outside_a_spline_spoils_itself_alone(infer):
    data = samples.simulate("poisson", "identity")
    result = infer(bg.GLM("y ~ bs(x, df=4) + u", data, "poisson", "identity"))
    new = data[:6].assign(x=[0, 0.1, 7, 0.2, 0.3, 0.4])
    for call in (result.predict, result.interval, lambda new: result.simulate(new, draws=3).T):
        with pytest.warns(bg.BayesGLMWarning, match="'x' is outside .* the range of the spline"):
            assert np.isnan(np.reshape(np.asarray(call(new)), (6, -1))).all(1).tolist() == (new["x"] == 7).tolist()
    with pytest.warns(bg.BayesGLMWarning, match="range of the spline"):
        table = result.effects("x", data=new, by="g")[["estimate", "se"]]
    assert_allclose(table[:2], result.effects("x", data=new[new["g"] != "r"], by="g")[["estimate", "se"]])
    assert table[2:].isna().all(axis=None)
