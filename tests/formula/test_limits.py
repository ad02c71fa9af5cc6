import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayesglm as bg

ROWS = 2000
WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 41)), columns=["y", *(f"x{j}" for j in range(40))])
LABELS = pd.DataFrame({f"g{j}": np.resize(list("abc"), ROWS) for j in range(12)}).assign(y=WIDE["y"])


def joined(symbol, pattern, count):
    return symbol.join(pattern.format(j) for j in range(count))


@pytest.mark.parametrize(
    ("terms", "data", "message"),
    [
        ("x0 + " * 30_000 + "x1", WIDE, "formula's length"),
        ("I(" + "x0 + " * 500 + "x1)", WIDE, "length of an expression"),
        ("I(" + "-" * 1900 + "x0)", WIDE, "nesting of operations"),
        ("I(" + "'\\" * 45_000, WIDE, "length of an expression"),
        ("(" * 5000 + "x0" + ")" * 5000, WIDE, "nesting"),
        ("abs(" * 100 + "x0" + ")" * 100, WIDE, "nesting"),
        (joined("*", "x{}", 40), WIDE, "order of an interaction"),
        (".^30", WIDE, "expansion"),
        (".^3 * abs(x0)", WIDE, "number of terms"),
        (" + ".join([".^2 - .^2"] * 2000), WIDE, "expansion"),
        (joined("*", "g{}", 10), LABELS, "number of coefficients"),
        (joined(":", "g{}", 10), LABELS, "number of coefficients"),
        (f"({joined(' + ', 'g{}', 12)})^9", LABELS, "expansion|number of coefficients"),
        ("bs(x0, df=1000000000)", WIDE, "size"),
        ("cr(x0, df=10**9)", WIDE, "size"),
        ("bs(x0, degree=100000)", WIDE, "size"),
        (joined(" + ", "poly(x0 + {}, 200)", 1000), WIDE, "number of coefficients"),
        (joined(":", "bs(x{}, df=100)", 3), WIDE, "number of coefficients"),
        ("C(x0)", WIDE, "looks like an identifier"),
        ("C(round(x0, 2)):C(round(x1, 2))", WIDE, "number of coefficients"),
        ("C(round(x0, 2), Helmert)", WIDE, "levels under a contrast"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_comes_before_the_allocation(terms, data, message):
    bg.GLM("y ~ bs(x0, df=4)", WIDE)
    tracemalloc.start()
    try:
        with pytest.raises(bg.BayesGLMError, match=message):
            bg.GLM(f"y ~ {terms}", data)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_a_design_too_large_for_memory():
    x = np.linspace(0, 1, 200_000)
    with pytest.raises(bg.BayesGLMError, match="design matrix in bytes"):
        bg.GLM("y ~ bs(x, df=150):bs(u, df=150)", {"y": x, "x": x, "u": x})


def test_a_long_column_of_text_is_diagnosed():
    numbers = pd.Series(np.arange(210_000)).astype(str)
    data = pd.DataFrame({"y": 1.0, "id": "row " + numbers, "x": numbers.mask(numbers == "1234", "n/a")})
    with pytest.raises(bg.BayesGLMError, match=r"'id' has 210,000 levels.*identifier"):
        bg.GLM("y ~ id", data)
    with pytest.raises(bg.BayesGLMError, match="row 1234 is 'n/a'"):
        bg.GLM("y ~ x", data)


def test_a_measurement_is_not_taken_for_classes():
    with pytest.raises(bg.BayesGLMError, match="number of outcomes in 'y' is 2,000"):
        bg.GLM("y ~ x0", WIDE, "categorical")


def test_real_use_is_within_the_limits():
    names = [f"feature_{j}" for j in range(3000)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 3001)), columns=["y", *names])
    assert len(bg.GLM("y ~ " + " + ".join(names), data)._data.spec.predictors.names) == 3001
    assert len(bg.GLM("y ~ .^3", WIDE[:5])._data.spec.predictors.names) == 1 + 40 + 780 + 9880
    assert len(bg.GLM("y ~ " + joined("*", "g{}", 6), LABELS[:9])._data.spec.predictors.names) == 3**6
