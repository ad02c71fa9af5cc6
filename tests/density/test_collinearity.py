from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import samples
from scipy import sparse

import bayesglm as bg


def fit_with_warning(model):
    with pytest.warns(bg.BayesGLMWarning, match="collinear") as caught:
        fit = model.fit()
    assert len(caught) == 1
    return fit


def aliased(fit):
    return fit.coef.index[pd.DataFrame(fit.coef).isna().all(axis=1)].tolist()


def later_columns(X):
    """The columns of an integer matrix that those before them span, by elimination modulo a large prime."""
    prime, found = 2**31 - 1, []
    reduced = (X.T @ X).astype(np.int64) % prime
    for j in range(X.shape[1]):
        if not len(rows := np.flatnonzero(reduced[:, j])):
            found.append(j)
            continue
        pivot = reduced[rows[0]] * pow(int(reduced[rows[0], j]), -1, prime) % prime
        reduced[rows, j:] = (reduced[rows, j:] - reduced[rows, j, None] * pivot[j:]) % prime
    return found


def exact_least_squares(X, y):
    """Gauss-Jordan elimination of the normal equations in rational numbers."""
    A = np.array([[Fraction(value) for value in row] for row in np.c_[X, y].tolist()], object)
    system = A[:, :-1].T @ A
    for j in range(len(system)):
        row = system[j] / system[j, j]
        system -= np.outer(system[:, j], row)
        system[j] = row
    return system[:, -1].astype(float)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_the_later_column_is_nan_and_the_rest_is_the_smaller_model(family):
    data = samples.simulate(family).assign(v=lambda d: 2 * d["x"] - d["u"] + 1, zero=0.0, five=5)
    base = samples.model(family, data=data).fit()
    fit = fit_with_warning(samples.model(family, data=data, terms="zero + x + u + v + five + g"))
    assert aliased(fit) == ["zero", "v", "five"]
    np.testing.assert_allclose(fit.coef.dropna(), base.coef, rtol=1e-6)
    np.testing.assert_allclose(fit.se.dropna(), base.se, rtol=1e-5)
    assert (fit.aic, fit.bic) == pytest.approx((base.aic, base.bic))
    new = data.head(4).assign(v=lambda d: d["v"] + [0, 1e-4, 0, 0], zero=[0, 0, 1, 0], five=[5, 5, 5, 6])
    with pytest.warns(bg.BayesGLMWarning, match="not estimable"):
        predicted = pd.DataFrame(fit.predict(new))
    assert predicted.isna().all(axis=1).tolist() == [False, True, True, True]
    np.testing.assert_allclose(predicted.iloc[0], pd.DataFrame(base.predict(new)).iloc[0], rtol=1e-6)


def test_an_empty_cell_of_an_interaction():
    data = {"a": list("pppqqqqp"), "b": list("rsrrrrrs"), "y": [1, 4, 3, 6, 8, 7, 7, 6]}
    fit = fit_with_warning(bg.GLM("y ~ a * b", data))
    np.testing.assert_allclose(fit.coef, [2, 5, 3, np.nan])
    with pytest.warns(bg.BayesGLMWarning, match="1 of the rows"):
        np.testing.assert_allclose(fit.predict({"a": list("pqq"), "b": list("srs")}), [5, 7, np.nan])


def test_a_column_far_from_zero_goes_only_if_it_comes_later():
    data = samples.small_table().assign(stamp=lambda d: d["x"] + 1_700_000_000)
    for first, second in (("x", "stamp"), ("stamp", "x")):
        fit = fit_with_warning(bg.GLM(f"k ~ {first} + {second}", data, "poisson"))
        assert aliased(fit) == [second]
        assert fit.coef[first] == pytest.approx(0.1873258, 1e-6)  # glm(k ~ x, poisson)
        with pytest.warns(bg.BayesGLMWarning, match="1 of the rows"):
            assert fit.predict({"x": [20, 20], "stamp": [1_700_000_020, 1_700_000_030]}).isna().tolist() == [0, 1]


def test_a_difference_of_large_columns_is_collinear_despite_rounding():
    data = samples.simulate("poisson").assign(start=lambda d: 1.7e9 + 1e7 * d["u"], end=lambda d: d["start"] + d["x"])
    fit = fit_with_warning(bg.GLM("y ~ start + end + x", data, "poisson"))
    assert aliased(fit) == ["x"]
    np.testing.assert_allclose(fit.predict(), bg.GLM("y ~ u + x", data, "poisson").fit().predict(), rtol=1e-5)


@pytest.mark.parametrize(("gap", "expected"), [(1e-9, False), (1e-13, True)])
def test_the_tolerance_is_that_of_glm(gap, expected):
    data = samples.small_table().assign(u=lambda d: d["x"] * (1 + gap * (-1) ** d["x"]))
    model = bg.GLM("z ~ x + u", data)
    assert aliased(fit_with_warning(model) if expected else model.fit()) == ["u"] * expected


def check_random_design(seed, levels=0):
    rng = np.random.default_rng(seed)
    family = ["normal", "poisson", "ordinal", "multivariate_normal"][seed % 4]
    n = 3 * levels + int(rng.integers(60, 100))
    g = np.arange(n) % max(levels, 1)
    pool = [np.ones(n), *rng.integers(-3, 4, (3, n)), *(rng.random((2, n)) < 0.3)]
    pool += [rng.integers(0, 3, levels)[g], g < 7, g == 2] if levels else []
    mixes = rng.integers(-2, 3, (8, len(pool))) * (rng.random((8, len(pool))) < 0.25)
    columns = list(mixes @ np.array(pool, float))
    if levels:
        columns.insert(rng.integers(9), np.eye(levels)[g][:, rng.integers(2) :])
    X = np.column_stack([np.ones(n)] * int(rng.integers(2)) + columns + [pool[1], pool[1]])
    level = np.ones((n, int(family == "ordinal")))
    expected = [f"x{j - level.shape[1]}" for j in later_columns(np.c_[level, X])]
    y = {
        "normal": rng.normal(size=n),
        "poisson": 1 + rng.poisson(2, n),
        "ordinal": (np.arange(n) // max(levels, 1) + g) % 3,
        "multivariate_normal": rng.normal(size=(n, 2)),
    }[family]
    kept = X[:, [f"x{j}" not in expected for j in range(X.shape[1])]]
    X = X * 10.0 ** (rng.integers(-9, 10, X.shape[1]) * rng.integers(2))
    X = sparse.csr_array(X) if levels or rng.integers(2) else X
    fit = fit_with_warning(bg.GLM.from_arrays(X, y, family))
    assert aliased(fit) == expected
    smaller = bg.GLM.from_arrays(sparse.csr_array(kept), y, family).fit()
    np.testing.assert_allclose(fit.predict(X), smaller.predict(), atol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_random_designs_agree_with_exact_elimination(seed):
    check_random_design(seed)


@pytest.mark.parametrize("seed", range(4))
def test_random_designs_with_a_large_factor(seed):
    check_random_design(seed, levels=520)


def test_a_property_of_the_groups_beside_a_large_factor():
    rng = np.random.default_rng(1)
    g = np.arange(3000) % 600
    data = {"g": g, "size": rng.normal(size=600)[g], "x": rng.normal(size=3000), "y": rng.normal(size=3000)}
    within = pd.DataFrame(data)[["x", "y"]].groupby(g).transform(lambda column: column - column.mean())
    for terms, expected in (("C(g) + size", "size"), ("size + C(g)", "C(g)[T.599]")):
        fit = fit_with_warning(bg.GLM(f"y ~ x + {terms}", data))
        assert aliased(fit) == [expected]
        assert fit.coef["x"] == pytest.approx(within["x"] @ within["y"] / (within["x"] @ within["x"]))
        with pytest.warns(bg.BayesGLMWarning, match="1 of the rows"):
            assert fit.predict({"g": [4, 4], "x": 0, "size": data["size"][4:6]}).isna().tolist() == [False, True]


@pytest.mark.parametrize("shape", [(30, 5), (10, 25)])
def test_proper_priors_drop_nothing(shape):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=shape), rng.poisson(2, shape[0])
    X[:, 3], X[:, 4] = X[:, 0] + X[:, 1], 0
    coef = bg.GLM.from_arrays(X, y, "poisson", priors={"*": bg.priors.Normal(0, 2)}).fit().coef.to_numpy()
    np.testing.assert_allclose(X.T @ (y - np.exp(X @ coef)), coef / 4, atol=1e-6)


def test_only_flat_columns_are_dropped():
    data = samples.small_table().assign(u=lambda d: 2 * d["x"], v=lambda d: 3 * d["x"])
    fit = fit_with_warning(bg.GLM("k ~ x + u + v", data, "poisson", priors={"x": bg.priors.Normal(1, 1)}))
    np.testing.assert_allclose(fit.coef, [0.5625155, 1, (0.1873258 - 1) / 2, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("low", "high", "degree", "digits"),
    [(0, 20, 5, 10), (0, 1, 10, 7), (-9, -3, 10, 6), (1990, 2020, 3, 7), (1e6, 1e6 + 100, 2, 6), (0, 1e-6, 6, 9)],
)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_ill_conditioned_polynomials_agree_with_rational_arithmetic(low, high, degree, digits, storage):
    X = np.vander(np.linspace(low, high, 60), degree + 1, increasing=True)
    y = np.sin(np.linspace(0, 5, 60)) + np.random.default_rng(3).normal(0, 0.05, 60)
    fit = bg.GLM.from_arrays(storage(X), y).fit()
    np.testing.assert_allclose(fit.coef, exact_least_squares(X, y), rtol=10.0**-digits)


def test_a_raw_cubic_in_years_fits_as_the_centred_one():
    data = samples.simulate("bernoulli").assign(year=lambda d: (2005 + 15 * d["x"]).round())
    raw = bg.GLM("y ~ year + I(year^2) + I(year^3)", data, "bernoulli").fit()
    centred = bg.GLM("y ~ poly(year, 3)", data, "bernoulli").fit()
    np.testing.assert_allclose(raw.interval(), centred.interval(), rtol=1e-6)


@pytest.mark.parametrize("groups", [30, 260])
def test_raw_polynomials_within_the_groups_of_a_sparse_design(groups):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"g": np.repeat(np.arange(groups), 8), "year": np.tile(np.arange(2000, 2016, 2), groups)})
    data["y"], degree = rng.normal(size=len(data)), 3 if groups < 100 else 2
    fit = bg.GLM(f"y ~ 0 + C(g) + C(g):poly(year, {degree}, raw=True)", data).fit()
    Q = np.linalg.qr(np.vander(np.arange(8.0), degree + 1))[0]
    np.testing.assert_allclose(fit.predict(), (data["y"].to_numpy().reshape(-1, 8) @ Q @ Q.T).ravel(), atol=1e-5)
    np.testing.assert_allclose(fit.se.iloc[-groups:], fit.se.iloc[-1], rtol=1e-5)
