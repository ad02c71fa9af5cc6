"""Several formulas, and the keywords for limits."""

import numpy as np
import pandas as pd
import pytest

import bayesglm as bg

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=80), "z": RNG.normal(size=80), "t": RNG.uniform(1, 3, 80)})
DATA = DATA.assign(g=list("abcd") * 20, y=DATA.x + np.exp(DATA.z / 2) * RNG.normal(size=80))
DATA["k"] = RNG.poisson(3 * DATA.t) * (RNG.random(80) < 0.7)


def test_an_offset_stays_in_its_formula():
    """sigma ~ offset(log(t)) is a variance weight of 1/t²."""
    fit = bg.GLM(["y ~ x + offset(z)", "sigma ~ offset(log(t))"], DATA).fit()
    X, weights = np.c_[np.ones(80), DATA.x], 1 / DATA.t.to_numpy()
    coef, (squares,), *_ = np.linalg.lstsq(X * weights[:, None], (DATA.y - DATA.z) * weights)
    assert fit.coef.tolist() == pytest.approx([*coef, np.log(squares / 80) / 2])


def test_an_exposure_belongs_to_the_mean():
    with_keyword = bg.GLM(["k ~ x", "zero ~ z"], DATA, "zero_inflated_poisson", exposure="t").fit()
    written = bg.GLM(["k ~ x + offset(log(t))", "zero ~ z"], DATA, "zero_inflated_poisson").fit()
    pd.testing.assert_series_equal(with_keyword.coef, written.coef)


def test_a_row_that_one_formula_misses_leaves_all():
    formulas = ["y ~ x", "sigma ~ z"]
    with pytest.warns(bg.BayesGLMWarning, match="1 of 80 rows"):
        fit = bg.GLM(formulas, DATA.assign(z=DATA.z.mask(DATA.index == 0))).fit()
    pd.testing.assert_series_equal(fit.coef, bg.GLM(formulas, DATA[1:]).fit().coef)


def test_a_dot_in_a_further_formula_leaves_out_the_response():
    names = bg.GLM(["y ~ x", "sigma ~ ."], DATA[["y", "x", "z"]]).fit().coef.index
    assert names.tolist() == ["Intercept", "x", "sigma_Intercept", "sigma_x", "sigma_z"]


def test_a_column_may_have_its_parameters_name():
    data = DATA[["y", "x"]].assign(sigma=DATA.z)
    expected = bg.GLM(["y ~ x", "sigma ~ x + z"], DATA).fit().coef.tolist()
    for formula in ("sigma ~ .", "sigma ~ x + sigma"):
        assert bg.GLM(["y ~ x", formula], data).fit().coef.tolist() == pytest.approx(expected)


def test_a_column_of_limits_may_be_infinite_where_there_is_none():
    data = DATA.assign(top=np.where(DATA.g == "a", 1.0, np.inf))
    data["y"] = np.minimum(data.y, data.top)
    fit = bg.GLM("y ~ x", data, censored=(-np.inf, "top")).fit()
    assert fit.loglik == pytest.approx(bg.GLM("y ~ x", data.assign(seen=data.y < data.top), event="seen").fit().loglik)
    arrays = bg.GLM.from_arrays(np.c_[np.ones(80), data.x], data.y, censored=(None, data.top)).fit()
    assert arrays.loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        (["y ~ x", "sd ~ x"], {}, "only 'sigma' can have one"),
        (["k ~ x", "zero ~ x"], {"family": "poisson"}, "no formula for 'zero'"),
        (["y ~ x", "sigma ~ x", "sigma ~ z"], {}, "two formulas"),
        (["y ~ x", "sigma ~ y"], {}, "'y' is the response"),
        (["y ~ x", "sigma ~ 0"], {}, "'sigma' has no coefficient"),
        (["y ~ sigma_x", "sigma ~ x"], {}, "two coefficients would be named 'sigma_x'"),
        (["y ~ (1 | sigma_g)", "sigma ~ (1 | g)"], {}, "two grouping factors would be named 'sigma_g'"),
        (["y ~ x", "sigma ~ x"], {"priors": {"sigma": bg.priors.HalfNormal(1)}}, "'sigma_Intercept'"),
        (["y ~ x", "sigma ~ x"], {"priors": "jeffreys"}, "several formulas"),
        (["sigma ~ x", "y ~ x"], {}, "comes first"),
        ([], {}, "must be text"),
        ("y ~ x", {"censored": 0}, "a lower and an upper limit"),
        ("y ~ x", {"censored": (np.nan, None)}, "a number, a column or None"),
        ("y ~ x", {"truncated": (np.inf, None)}, "a number, a column or None"),
        ("y ~ x", {"censored": (DATA.z, None)}, "censored= names a column"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(bg.BayesGLMError, match=cause):
        bg.GLM(formula, DATA.assign(sigma_x=DATA.z, sigma_g=DATA.g), **options)
