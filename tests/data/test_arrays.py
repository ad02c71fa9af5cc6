import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import samples
from scipy import sparse

import bayesglm as bg

DATA = samples.small_table()
X, K = np.c_[np.ones(12), DATA["x"]], DATA["k"].to_numpy()
FRAME = pd.DataFrame(X, columns=["one", "x"])
BASE = [0.5625155, 0.1873258]  # glm(k ~ x, poisson)
SPARSE = [sparse.csr_array, sparse.csc_array, sparse.coo_array, sparse.lil_array, sparse.dok_array, sparse.csr_matrix]


def poisson(X, y=K, **options):
    return bg.GLM.from_arrays(X, y, "poisson", **options)


@pytest.mark.parametrize(
    "matrix",
    [
        *(X, X.tolist(), np.asfortranarray(X), X.astype("int8"), X.astype(object), X.astype(">f4"), np.ma.array(X)),
        *(X.view(np.matrix), np.repeat(X, 2, axis=1)[:, ::2], *(kind(X.astype(int)) for kind in SPARSE)),
    ],
    ids=lambda matrix: type(matrix).__name__,
)
def test_every_kind_of_matrix(matrix):
    fit = poisson(matrix).fit()
    assert fit.coef.to_dict() == pytest.approx({"x0": BASE[0], "x1": BASE[1]}, 1e-6)
    for new in (matrix, X, sparse.csr_array(X)):
        np.testing.assert_allclose(fit.predict(new), np.exp(X @ BASE), rtol=1e-6)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, lambda f: f.to_dict("list")])
def test_a_frame_gives_names_and_new_frames_are_matched_by_them(kind):
    fit = poisson(kind(FRAME.astype({"one": bool, "x": "Int64"}))).fit()
    assert fit.coef.to_dict() == pytest.approx({"one": BASE[0], "x": BASE[1]}, 1e-6)
    np.testing.assert_allclose(fit.predict(kind(FRAME[["x", "one"]].assign(more="a"))), np.exp(X @ BASE), rtol=1e-6)


@pytest.mark.parametrize(
    "y",
    [
        *(list(K), K[:, None], K.astype(object), DATA["k"], DATA[["k"]], pd.Index(K), pd.array(K), pd.Categorical(K)),
        *(pl.Series("k", K), pl.DataFrame({"k": K}), pa.array(K), pa.chunked_array([K]), sparse.csr_array(K[:, None])),
    ],
    ids=lambda y: type(y).__name__,
)
def test_every_kind_of_response(y):
    np.testing.assert_allclose(poisson(X, y).fit().coef, BASE, rtol=1e-6)


@pytest.mark.parametrize(
    "kind", [list, np.array, pd.Series, pd.Categorical, lambda y: pl.Series(y, dtype=pl.Categorical)]
)
def test_labels(kind):
    y = kind(["yes" if b else "no" for b in DATA["b"][::-1]])
    for levels, sign in ((None, 1), (["yes", "no"], -1), ({"y": ["yes", "no"]}, -1)):
        fit = bg.GLM.from_arrays(X[::-1], y, "bernoulli", levels=levels).fit()
        assert fit.coef["x1"] == pytest.approx(sign * 0.3299074, 1e-6)


@pytest.mark.parametrize("family", samples.FAMILIES)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_arrays_fit_as_the_formula_does(family, storage):
    data = samples.simulate(family)
    matrix = np.c_[np.ones(len(data)), data[["x", "u"]]][:, int(family == "ordinal") :]
    y = data[samples.RESPONSES.get(family, "y").split(" + ")].to_numpy()
    trials = data["m"] if family == "binomial" else None
    fit = bg.GLM.from_arrays(storage(matrix), y, family, trials=trials, frequency_weights=data["w"]).fit()
    expected = samples.model(family, data=data, terms="x + u", frequency_weights="w").fit()
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-6)
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-5)


def test_one_number_stands_for_a_column():
    assert poisson(X, exposure=10).fit().coef["x0"] == pytest.approx(BASE[0] - np.log(10))


GAPPED = np.where(X == 3, np.nan, X)


@pytest.mark.parametrize(
    "matrix",
    [GAPPED, sparse.csc_array(GAPPED), np.ma.masked_equal(X, 3), np.where(X == 3, pd.NA, X), pd.DataFrame(GAPPED)],
)
def test_missing_values(matrix):
    with pytest.warns(bg.BayesGLMWarning, match="3 of 12"):
        fit = poisson(matrix, np.ma.masked_equal(K, 21), frequency_weights=[None] + [1] * 11).fit()
    kept = [1, *range(3, 11)]
    np.testing.assert_allclose(fit.coef, poisson(X[kept], K[kept]).fit().coef)
    assert np.flatnonzero(fit.predict(matrix).isna()).tolist() == [2]


@pytest.mark.parametrize(
    ("matrix", "y", "message"),
    [
        (X[:, 1], K, r"X\[:, None\]"),
        (X[None], K, "two dimensions"),
        (X[:, :0], K, "no coefficient"),
        (X[:0], K[:0], "no row"),
        (X * 1j, K, "real numbers"),
        (sparse.csr_array(X * 1j), K, "real numbers"),
        ([[1, 2], [3]], [1, 2], "real numbers"),
        (DATA[["x", "g"]].to_numpy(), K, "use a formula"),
        (DATA[["x", "g"]], K, "'g' must hold numbers"),
        (DATA[["x", "x"]], K, "2 columns named 'x'"),
        (np.where(X == 3, np.inf, X), K, "'x1' must be finite, but row 2"),
        (sparse.csr_array(np.where(X == 3, np.inf, X)), K, "'x1' must be finite, but row 2"),
        (0 * X, K, "every column of the design is zero"),
        (X * 1e200, K, "units"),
        (X * 1e-200, K, "units"),
        (X, K[1:], "y has 11 rows, but X has 12"),
        (X, None, "must be an array"),
        (X, [[1], [2, 3]] * 6, "differ in length"),
        (X, np.c_[K, K], "takes one response"),
        (X, DATA[["k", "k"]], "same name"),
        (FRAME, DATA["k"][::-1], "different indexes"),
    ],
)
def test_refusals(matrix, y, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        poisson(matrix, y).fit()


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X, copy=False)])
def test_later_changes_do_not_reach_the_model(kind):
    values, y, weights = X.copy(), K.astype(float), np.ones(12)
    matrix = kind(values)
    model = poisson(matrix, pd.Series(y, copy=False), frequency_weights=weights)
    for array in (matrix.data if sparse.issparse(matrix) else values, y, weights):
        array[:5] = 7
    np.testing.assert_allclose(model.fit().predict(), np.exp(X @ BASE), rtol=1e-6)
