import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesglm as bg

X, Y = np.random.default_rng(0).normal(size=(2, 40))


def with_cells(*values):
    return pd.DataFrame({"x": np.r_[X[:7], values, X[7 + len(values) :]], "y": Y})


BUILDERS = {
    "formula": lambda data: bg.GLM("y ~ x", data),
    "transformed": lambda data: bg.GLM("y ~ scale(x)", data),
    "offset": lambda data: bg.GLM("y ~ 1", data, offset="x"),
    "arrays": lambda data: bg.GLM.from_arrays(data[["x"]], data["y"]),
    "sparse": lambda data: bg.GLM.from_arrays(sparse.csr_array(data[["x"]].to_numpy()), Y),
    "dask": lambda data: bg.GLM("y ~ x", dd.from_pandas(data, chunksize=7)),
}


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize("fills", [[1e20], [-1e30], [1e15, 1e15], [9.97e36, 1e20], [1.79e308], [1e20] * 7])
def test_a_fill_value_is_refused_with_its_row(build, fills):
    with pytest.raises(bg.BayesGLMError, match=r"column 'x0?' must hold no fill value, but row 7 is .*NaN"):
        BUILDERS[build](with_cells(*fills))


def test_the_extreme_integer_is_a_fill_value():
    with pytest.raises(bg.BayesGLMError, match="fill value, but row 3"):
        bg.GLM("y ~ x", {"x": [1, 2, 3, np.iinfo(np.int64).min], "y": Y[:4]})


@pytest.mark.parametrize("build", ["formula", "dask"])
@pytest.mark.parametrize(
    "x",
    [X * 1e20, (X > 0) * 1e20, np.geomspace(1, 1e30, 40), np.where(X > 0, 1, 1e-17), np.where(X > 0, X * 1e20, X)],
    ids=["large units", "a dummy", "skewed", "rounding noise", "many large values"],
)
def test_large_measurements_are_fitted(x, build):
    slope = np.cov(x, Y)[0, 1] / x.var(ddof=1)
    assert BUILDERS[build](pd.DataFrame({"x": x, "y": Y})).fit().coef["x"] == pytest.approx(slope, rel=1e-8, abs=0)


def test_a_formula_may_deal_with_the_fill_value_itself():
    fit = bg.GLM("y ~ where(x > 1e19, 0, x)", with_cells(1e20)).fit()
    np.testing.assert_allclose(fit.coef, np.polyfit(with_cells(0)["x"], Y, 1)[::-1])
