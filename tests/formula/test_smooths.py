"""The columns of s() and ns(). R's figures come from smooths.R."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import trapezoid

import bayesglm as bg
from bayesglm.data.table import read
from bayesglm.formula.derivative import design_slopes
from bayesglm.formula.evaluation import Evaluator

ROW = np.arange(1, 61)
DATA = pd.DataFrame({"x": ROW * 0.6180339887 % 1, "z": (ROW * 0.4142135624 % 1) ** 2, "g": list("abc") * 20})
DATA["y"] = np.sin(6 * DATA.x) + DATA.z * DATA.x + np.cos(ROW * ROW) / 3
NEW = pd.DataFrame({"x": [-0.2, 0.3, 0.75, 1.3], "z": [0.1, 0.5, 0.2, 0.9], "g": list("abca")})


def spec_of(formula, data=DATA, **options):
    return bg.GLM(formula, data, **options)._data.spec


def design(spec, frame):
    return spec.predictors.matrix(Evaluator(read(frame, spec.plan.columns(training=False)), spec.state))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("s(x, k=6)", [-1.2364038, 1.1176826, -0.6870173, 1.7497815]),
        ("s(x, k=6, cyclic=True)", [-0.7350633, 1.1362430, -0.6886507, 1.0838755]),
        ("s(x, k=6, cyclic=c(0, 1))", [-0.7270483, 1.1221355, -0.6713448, 1.1221355]),
        ("s(x, z, k=4)", [-0.6822678, 1.2569646, -0.6738764, -2.4604973]),
        ("s(x, k=6, by=z)", [-0.0612119, 0.9327150, -0.0493145, 1.5834352]),
    ],
)
def test_the_columns_span_mgcvs_within_the_range_and_beyond(term, expected):
    spec = spec_of(f"y ~ {term}")
    coef = np.linalg.lstsq(design(spec, DATA), DATA.y)[0]
    assert design(spec, NEW) @ coef == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("term", ["s(x)", "s(x, k=7, cyclic=True)"])
def test_the_sum_of_the_penalized_squares_is_the_integrated_squared_curvature(term):
    spec, x = spec_of(f"y ~ {term}"), np.linspace(DATA.x.min(), DATA.x.max(), 4001)
    (smooth,), X = spec.smooths, design(spec, pd.DataFrame({"x": x}))
    second = np.diff(X, 2, axis=0) / (x[1] - x[0]) ** 2
    penalty = trapezoid(second[:, :, None] * second[:, None], x[1:-1], axis=0)
    expected = np.diag(1.0 * np.isin(np.arange(len(penalty)), smooth.penalized[0]))
    assert penalty / penalty[-1, -1] == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_columns_are_centred_and_do_not_depend_on_units_or_on_how_rows_are_repeated(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.lognormal(size=40), "z": rng.normal(size=40), "y": 1.0, "w": rng.integers(1, 4, 40)})
    repeated = data.loc[data.index.repeat(data.w)]
    moved = repeated.assign(x=2000 + repeated.x * 10 ** rng.uniform(-2, 6))
    for term in ("s(x)", "s(x, z, k=[4, 3])"):
        X = design(spec_of(f"y ~ {term}", data, frequency_weights="w"), repeated)
        other = design(spec_of(f"y ~ {term}", moved), moved)
        assert X[:, 1:].mean(0) == pytest.approx(0, abs=1e-9)
        assert other @ other.T == pytest.approx(X @ X.T, abs=1e-6)


@pytest.mark.parametrize("column", ["x", "z"])
def test_slopes_are_the_columns_differences(column):
    formulas = ["y ~ g + s(exp(x), by=g, k=4) + s(x, z) + ns(z, 3)", "sigma ~ offset(x * z) + s(z, by=x, cyclic=True)"]
    spec, step = spec_of(formulas), 1e-6
    slopes, offsets = design_slopes(spec, read(NEW, ["x", "z", "g"]), column)
    up, down = (design(spec, NEW.assign(**{column: NEW[column] + h})) for h in (step, -step))
    assert slopes == pytest.approx((up - down) / (2 * step), abs=1e-5)
    assert offsets == pytest.approx(np.stack([np.zeros(4), NEW.z if column == "x" else NEW.x]))


def test_few_distinct_values_give_a_smaller_basis():
    (smooth,) = spec_of("y ~ s(x)", DATA.assign(x=ROW % 4)).smooths
    assert len(smooth.columns) == 3


def test_a_dot_leaves_out_what_is_smoothed():
    assert list(spec_of("y ~ s(x) + .").predictors.columns_of_term) == ["Intercept", "z", "g"]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ s(g)", "'g' must be one column of numbers"),
        ("y ~ s(I(x > 0.5))", "too few distinct values"),
        ("y ~ s(x, bs='re')", r"write \(1 \| g\)"),
        ("y ~ s(x, 5)", "one or two columns"),
        ("y ~ s(x, k=2)", "at least 3"),
        ("y ~ s(x, k=10**9)", "whole number"),
        ("y ~ s(x, z, k=100)", "past the limit"),
        ("y ~ s(x, by='g')", "no quotes"),
        ("y ~ s(x, I(2 * x))", "multiple of the other"),
        ("y ~ s(x, cyclic=[0, 0.5])", "past its cycle"),
        ("y ~ s(x):g", r"s\(x, by=g\)"),
        ("y ~ (s(x) | g)", "group term"),
        ("y ~ log(s(x))", "no meaning in this place"),
        ("y ~ s(x) + s(x, k=5)", "twice"),
        ("y ~ s(y)", "is the response"),
        ("y ~ ns(I(x > 0.1), 4)", "knots must differ"),
    ],
)
def test_refusals(formula, cause):
    with pytest.raises(bg.BayesGLMError, match=cause):
        bg.GLM(formula, DATA)


def test_ns_is_rs():
    fit = bg.GLM("y ~ ns(x, df=4)", DATA).fit()
    assert fit.coef.tolist() == pytest.approx([0.2222825, 0.3093161, -1.6946709, 0.4610877, -1.0592146], abs=1e-6)
    assert fit.predict(NEW).tolist() == pytest.approx([-0.9566880, 1.1399037, -0.6693439, 1.1650291], abs=1e-6)
    stated = bg.GLM("y ~ ns(x, knots=c(0.2, 0.6))", DATA).fit()
    assert stated.coef.tolist() == pytest.approx([0.0718635, -1.4854291, 1.0605972, -1.4963206], abs=1e-6)


def test_a_surface_is_mgcvs_t2():
    fit, errors = bg.GLM("y ~ s(x, z)", DATA).fit(), np.array([0.3369252, 0.0882465, 0.0817892, 0.9606650])
    assert fit.smooths["edf"].item() == pytest.approx(10.03244, abs=1e-3)
    assert fit.predict(NEW).tolist() == pytest.approx([-0.8458660, 1.0654740, -0.7388694, 1.8445817], abs=1e-4)
    widths = fit.interval(NEW).diff(axis=1)["upper"]
    assert widths.tolist() == pytest.approx(2 * stats.t.ppf(0.975, 60 - 11.03244) * errors, rel=1e-3)
