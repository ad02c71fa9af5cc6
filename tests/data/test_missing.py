"""Missing values, new data, and a model's independence of the caller's data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples

import bayesglm as bg
from bayesglm.data.table import read

DATA = samples.small_table()


def without(data, **rows):
    return data.assign(**{name: data[name].mask(data.index.isin(chosen)) for name, chosen in rows.items()})


def test_incomplete_rows_go_with_their_weights_and_offsets():
    formula, options = "k ~ scale(x) + g + offset(z / 10)", {"exposure": "t", "frequency_weights": "w"}
    data = without(DATA, k=[0], x=[1, 3], g=[3], z=[5], t=[6], w=[7], b=[8])
    with pytest.warns(bg.BayesGLMWarning, match="6 of 12 rows") as caught:
        model = bg.GLM(formula, data, "poisson", **options)
        fit = model.fit()
    assert len(caught) == 1 and caught[0].filename == __file__
    assert np.flatnonzero(model.rows_used).tolist() == [2, 4, 8, 9, 10, 11]
    pd.testing.assert_series_equal(fit.coef, bg.GLM(formula, DATA[model.rows_used], "poisson", **options).fit().coef)
    assert "'k': 1, 'x': 2, 'g': 1, 'z': 1," in " ".join(str(fit).split())
    assert np.flatnonzero(fit.predict(data).isna()).tolist() == [1, 3, 5, 6]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT, "", "  "])
def test_every_spelling_of_a_missing_label(gap):
    data = DATA.assign(g=pd.Series([gap, *DATA["g"][1:]], dtype=object))
    with pytest.warns(bg.BayesGLMWarning, match="'g': 1"):
        fit = bg.GLM("z ~ g", data).fit()
    np.testing.assert_allclose(fit.predict(data), [np.nan, *DATA[1:].groupby("g")["z"].transform("mean")])


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", "polars"])
def test_a_gap_leaves_integers_exact(dtype):
    data = {"z": [1.0, 2, 3, 5, 9], "id": [2**60, 2**60 + 1, 2**60, 2**60 + 1, None]}
    data = pl.DataFrame(data) if dtype == "polars" else data | {"id": pd.array(data["id"], dtype)}
    with pytest.warns(bg.BayesGLMWarning):
        fit = bg.GLM("z ~ C(id)", data).fit()
    assert fit.coef.to_dict() == pytest.approx({"Intercept": 2, f"C(id)[T.{2**60 + 1}]": 1.5})
    np.testing.assert_allclose(fit.predict(data), [2, 3.5, 2, 3.5, np.nan])


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", "object"])
def test_booleans_with_a_gap(dtype):
    data = without(DATA.assign(b=DATA["b"].astype(bool).astype(dtype)), b=[0])
    with pytest.warns(bg.BayesGLMWarning):
        found = [bg.GLM("b ~ x", data, "bernoulli").fit(), bg.GLM("z ~ b", data).fit()]
    expected = [bg.GLM("b ~ x", DATA[1:], "bernoulli").fit(), bg.GLM("z ~ b", DATA[1:]).fit()]
    for ours, theirs in zip(found, expected):
        pd.testing.assert_series_equal(ours.coef, theirs.coef)


def test_polars_nan_and_null_are_both_missing():
    with pytest.warns(bg.BayesGLMWarning, match="'x': 2"):
        assert (
            bg.GLM("z ~ x", pl.DataFrame({"z": DATA["z"], "x": [None, np.nan, *map(float, range(10))]})).fit().n == 10
        )


def test_a_level_seen_only_in_dropped_rows_is_no_level():
    data = without(DATA.assign(g=["0 odd", *DATA["g"][1:]]), z=[0])
    with pytest.warns(bg.BayesGLMWarning):
        assert bg.GLM("z ~ g", data).fit().coef.index.tolist() == ["Intercept", "g[T.b]", "g[T.c]"]


@pytest.mark.parametrize(
    "formula",
    [
        *("z ~ log(x - 1)", "log(x - 1) ~ z", "z ~ offset(log(x - 1))", "z ~ sqrt(x - 2)", "z ~ I(1 / (x - 1))"),
        *("z ~ scale(log(x - 1))", "z ~ I(sqrt(x - 2) > 1)", "z ~ C(sqrt(x - 2))", "z ~ I(sqrt(x - 2) & b)"),
        *("z ~ where(sqrt(x - 2), 1, 0)", "z ~ bs(log(x - 1), df=4)"),
    ],
)
def test_a_transform_that_is_not_finite_is_an_error(formula):
    with pytest.raises(bg.BayesGLMError, match="not finite in row 100, where 'x' is 1"):
        bg.GLM(formula, DATA.set_axis(range(100, 112)))


def test_a_transform_may_guard_itself():
    fit = bg.GLM("z ~ where(x > 1, log(x - 1), 0)", DATA).fit()
    np.testing.assert_allclose(fit.coef, np.polyfit(np.log([1, *range(1, 12)]), DATA["z"], 1)[::-1])


@pytest.mark.parametrize(
    ("keyword", "value", "message"),
    [
        ("frequency_weights", 1.5, "whole numbers.*sampling_weights"),
        ("frequency_weights", -1, "not be negative"),
        ("sampling_weights", -1, "not be negative"),
        ("exposure", 0, "be positive"),
        ("offset", np.inf, "be finite"),
    ],
)
def test_bad_weights_and_offsets(keyword, value, message):
    with pytest.raises(bg.BayesGLMError, match=f"'w' must .*{message}") as caught:
        bg.GLM("k ~ x", DATA.assign(w=[1, 1, value] * 4), "poisson", **{keyword: "w"})
    assert "row 2" in str(caught.value)


def test_new_data_is_matched_by_name_and_by_label():
    fit = bg.GLM("k ~ scale(x) + g + C(t)", DATA.assign(t=[1, 4] * 6), "poisson").fit()
    expected = fit.predict()[[5]].to_numpy()
    row = {"t": 4, "other": None, "g": "c", "x": 6}
    for new in (
        row,
        DATA.iloc[5],
        pl.DataFrame([row]),
        row | {"t": [4.0], "g": pd.Categorical(["c"], ["z", "c", "a"])},
        row | {"t": ["4"], "x": pd.Categorical([6])},
    ):
        np.testing.assert_allclose(fit.predict(new), expected)
    assert fit.predict(DATA[:0]).empty
    assert fit.predict(row | {"g": [None], "x": [None]}).isna().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "d"}, "column 'g'.*is 'd'"),
        ({"g": 1}, "column 'g'.*is 1"),
        ({"t": 7}, "column 't'.*is 7"),
        ({"x": "6"}, "'x' must hold numbers"),
        ({"x": np.inf}, "'x' must be finite"),
        ({"x": 0}, "not finite"),
    ],
)
def test_new_data_that_cannot_be_coded(change, message):
    fit = bg.GLM("k ~ log(x) + g + C(t) + bs(z, df=3)", DATA.assign(t=[1, 4] * 6)).fit()
    with pytest.raises(bg.BayesGLMError, match=message):
        fit.predict({"x": 6, "g": "c", "t": 4, "z": 5} | change)


@pytest.mark.parametrize("terms", ["bs(x, df=4)", "0 + bs(x, df=3):g", "I(bs(log(x), df=4))", "bs(x, df=3) + I(2 * x)"])
@pytest.mark.filterwarnings("ignore:not estimated")
def test_a_row_beyond_a_spline_is_nan_and_spares_the_others(terms):
    fit, new = bg.GLM(f"z ~ {terms}", DATA).fit(), DATA.assign(x=[0.5, *range(2, 12), 13])
    with pytest.warns(bg.BayesGLMWarning, match="2 of the rows give NaN"):
        np.testing.assert_allclose(fit.predict(new), [np.nan, *fit.predict()[1:-1], np.nan])
    spec = fit.model.spec
    assert "range of the spline" in spec.beyond_range(read(new, ["x"])) and not spec.beyond_range(read(DATA, ["x"]))


@pytest.mark.parametrize("container", [dict, pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)])
def test_later_changes_to_the_arrays_do_not_reach_the_model(container):
    columns = {name: np.array(DATA[name], float) for name in "xkwt"}
    levels, options = {"t": [2, 1, 3, 4, 5]}, {"frequency_weights": "w", "offset": "x"}
    model = bg.GLM("k ~ x + t", container(columns), levels=levels, **options)
    expected = bg.GLM("k ~ x + t", DATA, levels=levels, **options).fit()
    levels["t"].reverse()
    for column in columns.values():
        column[:5] = 1
    pd.testing.assert_series_equal(model.fit().coef, expected.coef)
    pd.testing.assert_series_equal(model.fit().predict(), expected.predict())


def test_the_frame_and_the_model_leave_each_other_alone():
    data = DATA.astype({"g": "category", "t": "Float64"})
    before = data.copy()
    model = bg.GLM("z ~ x + g + t", data)
    expected = bg.GLM("z ~ x + g + t", before).fit(cluster="w")
    pd.testing.assert_frame_equal(data, before)
    data.loc[0, ["z", "x", "g", "t", "w"]] = [99.0, 99, "c", 99.0, 99]
    data.index.name = "changed"
    del data["w"]
    if pd.__version__ < "3":  # with no copy-on-write, a column that the model does not read is not kept
        with pytest.raises(bg.BayesGLMError, match="'w' was changed in place"):
            model.fit(cluster="w")
    fit = model.fit(cluster=before["w"] if pd.__version__ < "3" else "w")
    pd.testing.assert_series_equal(fit.se, expected.se)
    pd.testing.assert_series_equal(fit.predict(), expected.predict())
