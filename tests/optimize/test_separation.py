import numpy as np
import pandas as pd
import pytest
import samples
from scipy import optimize, sparse, special

import bayesglm as bg
from bayesglm.optimize.separation import separated

CELLS = pd.DataFrame({"g": list("aaaabbbbcccc"), "x": [1.0, 2, 3, 4] * 3, "m": 5})
BINARY_LINKS = ["logit", "probit", "cloglog"]


def diverging(model):
    try:
        model.fit()
    except bg.SeparationError as error:
        return error.columns
    return []


def cone_of(family, X, y):
    """The rows of C in Cd ≥ 0, written from the definition. For ordinal, the cutpoints follow the coefficients."""
    if family in ("bernoulli", "poisson"):
        return np.r_[X[y > 0], -X[y < (1 if family == "bernoulli" else np.inf)]]
    classes = y.max() + 1
    if family == "categorical":
        unit = np.eye(classes)[:, :-1]
        return np.array([np.kron(unit[k] - unit[j], x) for x, k in zip(X, y) for j in range(classes) if j != k])
    cut = np.eye(classes - 1)
    upper = [np.r_[-x, cut[k]] for x, k in zip(X, y) if k < classes - 1]
    return np.array(upper + [np.r_[x, -cut[k - 1]] for x, k in zip(X, y) if k > 0])


def movable(C, count):
    """Which of the first coordinates can leave zero in the cone, by two linear programs for each."""
    axes = np.eye(C.shape[1])[:count]
    reach = [[optimize.linprog(s * axis, -C, np.zeros(len(C)), bounds=(-1, 1)).fun for s in (1, -1)] for axis in axes]
    return np.min(reach, axis=1) < -1e-7


def check_random_table(seed):
    rng = np.random.default_rng(seed)
    family = ["bernoulli", "poisson", "categorical", "ordinal"][seed % 4]
    n, p = rng.integers(8, 40), rng.integers(1, 5)
    kinds = [lambda: rng.random(n) < 0.25, lambda: rng.integers(-2, 3, n), lambda: rng.normal(size=n).round(2)]
    X = np.column_stack([np.ones(n), *(kinds[rng.integers(3)]() for _ in range(p))])
    eta = X @ rng.normal(0, rng.choice([1, 3]), p + 1)
    if family == "poisson":
        y = rng.poisson(np.exp(np.minimum(eta - 1, 3)))
    else:
        y = np.searchsorted([0] if family == "bernoulli" else [-1, 1], eta + rng.logistic(size=n))
        y = y if family == "bernoulli" else np.unique(y, return_inverse=True)[1]
    if np.linalg.matrix_rank(X) <= p or (family in ("categorical", "ordinal") and not y.any()):
        return None
    X = X[:, 1:] if family == "ordinal" else X
    names = [f"x{j}" for j in range(X.shape[1])]
    names = [f"{k}:{name}" for k in range(y.max()) for name in names] if family == "categorical" else names
    expected = [name for name, moves in zip(names, movable(cone_of(family, X, y), len(names))) if moves]
    X = X * 10.0 ** (rng.integers(-9, 10, X.shape[1]) * rng.integers(2))
    link = rng.choice(BINARY_LINKS if family == "bernoulli" else samples.LINKS[family]) if family != "poisson" else None
    model = bg.GLM.from_arrays(sparse.csr_array(X) if rng.integers(2) else X, y, family, link and str(link))
    assert diverging(model) == expected
    return bool(expected)


def test_random_tables_agree_with_a_linear_program_for_each_coefficient():
    outcomes = [check_random_table(seed) for seed in range(80)]
    assert outcomes.count(True) > 20 and outcomes.count(False) > 20


@pytest.mark.parametrize("link", BINARY_LINKS)
@pytest.mark.parametrize("units", [1e-9, 1.0, 1e9])
def test_complete_separation_names_every_coefficient(link, units):
    data = {"x": np.arange(1, 11) * units, "y": np.arange(1, 11) > 4}
    assert diverging(bg.GLM("y ~ x", data, "bernoulli", link)) == ["Intercept", "x"]


@pytest.mark.parametrize("link", BINARY_LINKS)
def test_a_tie_at_zero_holds_the_intercept(link):
    data = {"x": [-2, -1, 0, 0, 1, 2], "y": [0, 0, 0, 1, 1, 1]}
    assert diverging(bg.GLM("y ~ x", data, "bernoulli", link)) == ["x"]


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        *(("bernoulli", link, [0, 1, 0, 1, 1, 1, 1, 1, 1, 0, 0, 1]) for link in BINARY_LINKS),
        *(("binomial", link, [1, 3, 2, 4, 5, 5, 5, 5, 2, 0, 3, 1]) for link in BINARY_LINKS),
        ("poisson", "log", [1, 3, 2, 4, 0, 0, 0, 0, 2, 0, 3, 1]),
        ("negative_binomial", "log", [1, 30, 0, 4, 0, 0, 0, 0, 20, 0, 3, 1]),
        ("negative_binomial", "log", [2, 3, 2, 3, 0, 0, 0, 0, 2, 2, 3, 3]),
        ("normal", "log", [1, 3, 2, 4, 0, 0, 0, 0, 2, 1, 3, 1]),
        *(("ordinal", link, [0, 2, 1, 0, 2, 2, 2, 2, 1, 0, 2, 1]) for link in ("logit", "probit")),
    ],
)
def test_a_pure_group_is_named_alone(family, link, y):
    data = CELLS.assign(y=y)
    assert diverging(samples.model(family, link, data=data, terms="x + g")) == ["g[T.b]"]
    first = samples.model(family, link, data=data, terms="x + g", levels={"g": list("bac")})
    assert diverging(first) == ["Intercept"] * (family != "ordinal") + ["g[T.a]", "g[T.c]"]


def test_a_class_that_never_occurs_in_a_group():
    assert diverging(bg.GLM("y ~ g", CELLS.assign(y=list("pqrpqrqrpqrr")), "categorical")) == ["p:g[T.b]"]
    without_reference = CELLS.assign(y=list("pqrppqpqpqrr"))
    assert diverging(bg.GLM("y ~ g", without_reference, "categorical")) == ["p:g[T.b]", "q:g[T.b]"]
    counts = CELLS.assign(p=[1, 2, 0, 1] * 3, q=[1] * 8 + [0] * 4, r=[0, 2, 1, 1] * 3)
    assert diverging(bg.GLM("p + q + r ~ x + g", counts, "multinomial")) == ["q:g[T.c]"]
    assert diverging(bg.GLM("p + q + r ~ x", counts.assign(q=0), "multinomial")) == ["q:Intercept", "q:x"]


@pytest.mark.parametrize(
    ("family", "y"), [("bernoulli", 0), ("bernoulli", 1), ("poisson", 0), ("negative_binomial", 0)]
)
def test_a_constant_response(family, y):
    assert diverging(bg.GLM("y ~ 1", CELLS.assign(y=y), family)) == ["Intercept"]
    assert diverging(bg.GLM("y ~ x", CELLS.assign(y=y), family)) == ["Intercept", "x"]


def test_the_refusal_points_to_priors_that_work():
    data = {"g": list("aaaabbbb"), "y": [0, 1, 0, 1, 1, 1, 1, 1]}
    model = bg.GLM("y ~ g", data, "bernoulli")
    with pytest.raises(bg.SeparationError, match=r"'g\[T.b\]'.*weak.*jeffreys"):
        model.fit()
    for call in (model.sample, model.approximate):
        with pytest.raises(bg.SeparationError, match="weak") as caught:
            call()
        assert caught.value.columns == ["g[T.b]"] and "jeffreys" not in str(caught.value)
    assert np.isfinite(bg.GLM("y ~ g", data, "bernoulli", priors="weak").fit().coef).all()


def test_a_proper_prior_holds_only_its_own_coefficient():
    data = CELLS.assign(y=[0, 1, 0, 1] + [1] * 4 + [0] * 4)
    normal = bg.priors.Normal(0, 3)
    assert diverging(bg.GLM("y ~ g", data, "bernoulli", priors={"g[T.b]": normal})) == ["g[T.c]"]
    assert diverging(bg.GLM("y ~ g", data, "bernoulli", priors={"g": normal})) == []


def test_rows_without_weight_do_not_hide_separation():
    data = {"x": [1, 2, 3, 4, 5], "y": [0, 0, 1, 1, 0], "w": [1, 2, 1, 3, 0]}
    assert diverging(bg.GLM("y ~ x", data, "bernoulli", frequency_weights="w")) == ["Intercept", "x"]


def test_an_aliased_column_is_not_named():
    data = CELLS.assign(y=[1, 3, 2, 4, 0, 0, 0, 0, 2, 0, 3, 1], u=2 * CELLS["x"] + 1, stamp=1.7e9 + np.arange(12) ** 2)
    assert diverging(bg.GLM("y ~ x + u + stamp + g", data, "poisson")) == ["g[T.b]"]


def test_a_saturated_table_has_its_observed_log_odds():
    data = {"g": list("abc"), "s": [1, 500_000, 999_999], "m": [10**6] * 3}
    fit = bg.GLM("s ~ 0 + g", data, "binomial", trials="m").fit()
    np.testing.assert_allclose(fit.coef, special.logit([1e-6, 0.5, 1 - 1e-6]), atol=1e-7)
    fit = bg.GLM("s ~ 0 + g", data | {"s": [1, 10**9, 7]}, "poisson").fit()
    np.testing.assert_allclose(fit.coef, np.log([1, 1e9, 7]), atol=1e-7)


@pytest.mark.parametrize("link", BINARY_LINKS)
@pytest.mark.parametrize("n", [20, 2000, 40_000])
def test_one_swapped_pair_is_a_strong_effect_and_no_separation(n, link):
    x, y = np.arange(n), np.arange(n) >= n // 2
    assert diverging(bg.GLM("y ~ x", {"x": x, "y": y}, "bernoulli", link)) == ["Intercept", "x"]
    y[n // 2 - 1 : n // 2 + 1] = True, False
    # Rows far from the swap add nothing to the likelihood, so those near it have the same maximum.
    near = slice(max(n // 2 - 40, 0), n // 2 + 40)
    local = bg.GLM("y ~ x", {"x": x[near] - n // 2, "y": y[near]}, "bernoulli", link).fit()
    assert bg.GLM("y ~ x", {"x": x, "y": y}, "bernoulli", link).fit().coef["x"] == pytest.approx(local.coef["x"], 1e-5)


@pytest.mark.parametrize("code", [999_999, 999_999_999, 1e12, 1e13])
def test_one_huge_value_is_no_separation(code):
    table = samples.small_table()
    data = {"x": [*table["x"], code], "b": [*table["b"], 1]}
    # glm(b ~ x, binomial) on the twelve rows; the thirteenth is fitted perfectly.
    np.testing.assert_allclose(bg.GLM("b ~ x", data, "bernoulli").fit().coef, [-2.1443982, 0.3299074], rtol=1e-6)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "categorical"])
def test_three_rows_among_many_separate(family):
    data = samples.simulate(family, n=40_000).assign(rare=np.arange(40_000) % 15_001 == 7)
    data.loc[data["rare"], "y"] = ["a", "c", "c"] if family == "categorical" else 0
    expected = ["b:rare"] if family == "categorical" else ["rare"]
    assert diverging(samples.model(family, data=data, terms="x + g + rare")) == expected


@pytest.mark.parametrize("empty", [[], [3, 700, 1999], [0, 5]])
def test_empty_cells_of_a_large_factor(empty):
    rng = np.random.default_rng(0)
    g = np.arange(10_000) % 2000
    y = np.where(np.isin(g, empty), 0, 1 + rng.poisson(2, len(g)))
    found = diverging(bg.GLM("y ~ x + C(g)", {"y": y, "g": g, "x": rng.normal(size=len(g))}, "poisson"))
    moved = range(1, 2000) if 0 in empty else empty
    assert found == ["Intercept"] * (0 in empty) + [f"C(g)[T.{level}]" for level in moved]


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial", "categorical", "ordinal"])
def test_an_ordinary_fit_solves_no_linear_program(family, monkeypatch):
    monkeypatch.delattr(optimize, "linprog")
    assert np.isfinite(samples.model(family).fit().coef).all(axis=None)


@pytest.mark.parametrize(("link", "group"), [("log", [1, -3, 1, 0.5]), ("inverse", [0, 0, 0, 0])])
@pytest.mark.parametrize("units", [1e-9, 1.0])
def test_a_mean_that_sinks_to_zero_is_no_estimate(link, group, units):
    data = CELLS.assign(y=np.array([1, 3, 2, 4, *group, 2, 5, 3, 1]) * units)
    with pytest.raises(bg.BayesGLMError, match="weak"):
        bg.GLM("y ~ g", data, "normal", link).fit()


@pytest.mark.parametrize("fill", [1e20, 9.969e36])  # climate models' and netCDF's codes for a missing value
def test_a_fill_value_is_named_and_not_taken_for_separation(fill):
    table = samples.small_table()
    with pytest.raises(bg.BayesGLMError, match=r"row 12.*code for missing"):
        bg.GLM("b ~ x", {"x": [*table["x"], fill], "b": [*table["b"], 1]}, "bernoulli").fit()


def test_under_the_log_link_a_group_without_events_separates():
    data = {"g": list("aaaabbbb"), "y": [0, 1, 0, 1, 0, 0, 0, 0]}
    assert diverging(bg.GLM("y ~ g", data, "bernoulli", "log")) == ["g[T.b]"]


@pytest.mark.parametrize(
    ("family", "y", "perfect", "complete"),
    [
        ("poisson", [1, 0, 2, 3, 0, 0, 0, 0, 1, 2, 0, 4], "b", True),
        ("bernoulli", [1, 0, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1], "bc", True),
        ("bernoulli", [1, 0, 1, 0, 0, 1, 0, 0, 1, 1, 0, 1], "", True),
        ("categorical", list("uvwuuvuvuvww"), "", False),
    ],
)
def test_the_rows_that_are_predicted_perfectly(family, y, perfect, complete):
    model = bg.GLM("y ~ g", CELLS.assign(y=y), family)
    found = separated(model._problem)
    np.testing.assert_array_equal(found.rows, CELLS["g"].isin(list(perfect)))
    assert (found.columns, found.complete) == (diverging(model), complete)
