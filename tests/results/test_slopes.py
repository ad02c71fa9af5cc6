import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import sparse, special

import bayesglm as bg
from bayesglm.formula.derivative import PARTIALS
from bayesglm.formula.functions import ELEMENTWISE
from bayesglm.results.effects import STEPPED

ESTIMATE = ["estimate", "se", "lower", "upper"]
DATA = samples.simulate("poisson", n=150).eval("x = 0.5 + 0.4 * x").assign(many=np.arange(150) % 70)
OF_ONE = ("log", "log2", "log10", "log1p", "exp", "exp2", "exp10", "expm1", "sqrt", "cbrt", "square", "sin", "cos")
OF_ONE += ("tan", "tanh", "asin", "np.arcsinh", "qlogis", "center", "scale")
TERMS = [
    *(f"{name}(x / 2 + 0.1)" for name in OF_ONE),
    *("abs(x - 0.5)", "I(-x / (1 + x))", "I(x**x + 2**x)", "I((x - 0.5)**3)", "power(w, y=x)", "log(w + 1, base=x)"),
    *("pmin(x, 0.4) + pmax(0.6, x)", "clip(x, upper=0.7, lower=0.3)", "I(Q('x') * u)", "scale(x, scale=3)"),
    *("x * g + log(x):sqrt(x):u", "x + C(many)", "log(x):C(many)", "x + offset(x**2) + offset(log(x + w))"),
    *("poly(log(x), 4)", "poly(x, 3, raw=True):g", "bs(x, df=6)", "bs(x, df=4, degree=1)", "I(bs(sqrt(x), df=4))"),
    *("0 + bs(x, df=5, include_intercept=True)", "cr(x, df=4, constraints='center')", "0 + cc(x, df=4)"),
    *(f"bs(x, df=4, lower_bound=0.3, upper_bound=0.8, extrapolation='{way}')" for way in ("extend", "clip")),
    "0 + cr(x, df=4, lower_bound=0.3, upper_bound=0.8)",
]


def differences(result, data, step=1e-6):
    up, down = (np.asarray(result.predict(data.assign(x=data["x"] + h))) for h in (step, -step))
    return (up - down).mean(0) / (2 * step)


def test_every_function_has_a_derivative_or_moves_in_steps():
    assert set(ELEMENTWISE) <= {*PARTIALS, *STEPPED}


@pytest.mark.parametrize("terms", TERMS)
def test_slopes_are_the_limits_of_differences(terms):
    fit = bg.GLM(f"y ~ {terms}", DATA, "poisson", priors="weak" if "many" in terms else "flat").fit()
    inner = DATA[DATA["x"].between(0.12, 0.88)].assign(x=lambda data: data["x"] + 1e-3)
    assert fit.effects("x", data=inner)["estimate"][0] == pytest.approx(differences(fit, inner), rel=1e-6)


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_slopes_pass_through_every_link(family, link):
    data = samples.simulate(family, link).assign(m=20) if family == "binomial" else samples.simulate(family, link)
    fit = samples.model(family, link, data=data).fit()
    rows = data[["x", "u", "g"]]
    assert_allclose(fit.effects("x", data=rows)["estimate"], differences(fit, rows), rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "slope"), [("asinh(wealth)", lambda x: 1 / np.hypot(1, x)), ("log(wealth + 1)", lambda x: 1 / (x + 1))]
)
def test_a_skewed_column_with_zeros(infer, term, slope):
    r = np.random.RandomState(5)
    wealth = np.where(r.rand(400) < 0.2, 0, np.round(30000 * np.exp(1.5 * r.normal(size=400))))
    result = infer(bg.GLM(f"y ~ {term}", {"wealth": wealth, "y": 0.5 * np.arcsinh(wealth) + r.normal(size=400)}))
    assert_allclose(
        result.effects("wealth")[ESTIMATE], result.contrast({term: slope(wealth).mean()})[ESTIMATE], rtol=1e-7
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_matrix_with_an_outlier(container):
    data = samples.simulate("bernoulli")
    X = np.c_[np.ones(201), np.r_[data["x"], 1e7]]
    fit = bg.GLM.from_arrays(container(X), np.r_[data["y"], 1], "bernoulli").fit()
    coef = fit.coef.to_numpy()
    p = special.expit(X @ coef)
    gradient = (p * (1 - p) * (1 - 2 * p) * coef[1]) @ X / 201 + [0, np.mean(p * (1 - p))]
    expected = [coef[1] * np.mean(p * (1 - p)), np.sqrt(gradient @ fit.cov @ gradient)]
    assert_allclose(fit.effects()[["estimate", "se"]].iloc[0], expected, rtol=1e-6)


def test_a_slope_of_zero_keeps_its_error():
    fit = bg.GLM("y ~ x", pd.DataFrame({"x": [-2, -1, 0, 1, 2], "y": [1, -1, 0, -1, 1]})).fit()
    assert_allclose(fit.effects()[[*ESTIMATE, "p_value"]], fit.contrast("x"), atol=1e-7)


def test_a_spline_whose_knots_pile_up_at_its_ends():
    data = DATA.assign(x=DATA["x"].clip(0.4, 0.7))
    fit = bg.GLM("y ~ bs(x, knots=[0.4, 0.55, 0.7])", data, "poisson", priors="weak").fit()
    found = fit.effects("x", values=[0.4, 0.55], scale="slope")["estimate"]
    assert_allclose(found, [differences(fit, data.assign(x=x), 1e-9) for x in (0.4 + 2e-9, 0.55)], rtol=1e-4)
