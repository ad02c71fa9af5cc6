"""Types, names, indexes and missing values."""

import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import samples

import bayesglm as bg

DATA = samples.small_table()
BASE = [0.4729878, 0.1616017, -0.0562412, 0.6782451]  # glm(k ~ x + g, poisson)
NAMES = ["Intercept", "x", "g[T.b]", "g[T.c]"]
DAYS = pd.date_range("2024-01-01", periods=3).repeat(4)


def arrow(kind):
    return pd.ArrowDtype(kind)


def assert_base(data, formula="k ~ x + g", names=NAMES):
    fit = bg.GLM(formula, data, "poisson").fit()
    np.testing.assert_allclose(fit.coef, BASE, atol=1e-6)
    assert fit.coef.index.tolist() == names
    np.testing.assert_allclose(fit.predict(data), fit.predict())
    return fit


def with_gap(column, row=4):
    return column.mask(np.arange(len(column)) == row)


NUMBERS = [
    *("int8", "uint8", "int16", "uint64", "float16", "float32", "longdouble", "object", "Int8", "UInt64", "Float32"),
    *("int8[pyarrow]", "uint64[pyarrow]", "float[pyarrow]", "Sparse[int]", "Sparse[float]"),
]
TEXT = ["str", "string[python]", "string[pyarrow]", "object", "category", arrow(pa.string()), arrow(pa.large_string())]
TEXT += [arrow(pa.dictionary(pa.int8(), pa.string())), arrow(pa.string_view())]


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_type_of_number(dtype):
    assert_base(DATA.astype({"x": dtype, "k": dtype}))


@pytest.mark.parametrize("kind", [Decimal, Fraction, np.float32, float])
def test_an_object_column_of_real_numbers_is_numeric(kind):
    assert_base(DATA.assign(x=pd.Series([kind(x) if x % 2 else x for x in range(1, 13)], dtype=object)))


@pytest.mark.parametrize("dtype", TEXT, ids=str)
def test_every_type_of_text(dtype):
    backwards = DATA[::-1].astype({"g": dtype})
    assert_base(backwards)


@pytest.mark.parametrize(
    "dtype", [pl.Int8, pl.UInt32, pl.Int128, pl.Float32, pl.Decimal(9, 2)], ids=lambda dtype: str(dtype)
)
@pytest.mark.parametrize("text", [pl.String, pl.Categorical, pl.Enum(list("abcd")), pl.Binary], ids=str)
def test_polars(dtype, text):
    frame = pl.from_pandas(DATA[::-1]).cast({"x": dtype, "g": text}).with_columns(unused=pl.lit([1, 2]))
    assert_base(frame)
    assert_base(frame.to_dict())


def test_an_enum_declares_an_order_but_a_polars_categorical_does_not():
    frame = pl.from_pandas(DATA)
    ordered = frame.cast({"g": pl.Enum(list("cab"))})
    assert bg.GLM("k ~ g", ordered).fit().coef.index[1:].tolist() == ["g[T.a]", "g[T.b]"]
    assert bg.GLM("g ~ x", ordered, "ordinal").family.outcomes == tuple("cab")
    for unordered in (frame[::-1].cast({"g": pl.Categorical}), DATA.astype({"g": "category"})):
        with pytest.raises(bg.BayesGLMError, match="levels="):
            bg.GLM("g ~ x", unordered, "ordinal")


def test_other_containers():
    assert_base(pa.Table.from_pandas(DATA))
    assert_base(DATA.to_dict("list"))
    assert_base({"k": DATA["k"].set_axis(range(5, 17)), "x": range(1, 13), "g": pa.array(DATA["g"]), "one": 1})
    assert_base({"k": tuple(DATA["k"]), "x": DATA["x"].to_numpy(), "g": np.array(DATA["g"].tolist(), "S1")})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA.to_numpy(), "from_arrays"),
        ("~/table.csv", "read the file first"),
        ("k ~ x", "the formula comes first"),
        (DATA.to_dict("records"), "pd.DataFrame"),
        (pl.from_pandas(DATA).lazy(), "collect"),
        ({"k": [1, 2, 3], "x": [1, 2]}, "'x' has 2 rows and 'k' has 3"),
        ({"k": [1, 2], "x": np.eye(2)}, "must be columns"),
        ({"k": [1, 2], "x": iter([1, 2])}, "must be columns"),
        ({"k": pd.Series([1, 2]), "x": pd.Series([1, 2], [5, 6])}, "no row is left"),
        (DATA[:0], "no row is left"),
        (DATA.assign(x=None), "no row is left.*'x': 12"),
        (DATA[["k", "x", "x"]], "2 columns named 'x'"),
        (DATA.set_index("x"), "reset_index"),
        (DATA.rename(columns={"x": "X "}), "did you mean 'X '"),
        (DATA.assign(x=DATA["x"] * 1j), "complex"),
        (DATA.assign(x=[[1, 2]] * 12), "not lists"),
        (pl.from_pandas(DATA).with_columns(x=pl.struct("x")), "not lists"),
        (pl.from_pandas(DATA).with_columns(x=pl.lit(None)), "no row is left"),
        (DATA.assign(x=pd.Series([10**400] * 12, dtype=object)), "change its units"),
        (DATA.assign(x="a"), "single level 'a'"),
    ],
)
def test_data_that_cannot_be_read(data, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM("k ~ x", data, "poisson")


def test_small_integers_do_not_overflow():
    data = DATA.assign(x=(10 * DATA["x"]).astype("int8"), t=(20 * DATA["t"]).astype("uint8"))
    formula = "z ~ x:t + I(x*x) + I(t - 50)"
    pd.testing.assert_series_equal(
        bg.GLM(formula, data).fit().coef, bg.GLM(formula, data.astype({"x": float, "t": float})).fit().coef
    )


@pytest.mark.parametrize(
    "index",
    [
        [0] * 12,
        list("lkjihgfedcba"),
        [np.nan] * 12,
        pd.date_range("2024", periods=12, tz="UTC"),
        pd.MultiIndex.from_product([[1, 2, 3], list("abcd")]),
        pd.CategoricalIndex(list("ab") * 6),
        pd.interval_range(0, 12),
        pd.Index(range(12), name="x"),
    ],
)
def test_any_index(index):
    data = DATA.set_axis(index)
    assert assert_base(data).predict().index.equals(data.index)
    data = DATA.assign(x=with_gap(DATA["x"])).set_axis(index)
    with pytest.warns(bg.BayesGLMWarning, match="1 of 12"):
        model = bg.GLM("k ~ x", data, "poisson")
    pd.testing.assert_series_equal(model.rows_used, data["x"].notna(), check_names=False)
    pd.testing.assert_series_equal(model.fit().predict(data).isna(), data["x"].isna(), check_names=False)


@pytest.mark.parametrize(
    "name",
    ["class", "in", "None", "pi", "T", "I", "log", "np", "_0", "a~b", "a|b", "a:b", "it's", "(", " ", "", ".", "1", 3],
)
def test_any_name_in_backticks(name):
    data = DATA.rename(columns={"x": name})
    assert_base(data, f"k ~ `{name}` + g", ["Intercept", str(name), *NAMES[2:]])
    assert_base(data, f"k ~ I(`{name}`) + g", ["Intercept", f"I(`{name}`)", *NAMES[2:]])


@pytest.mark.parametrize("name", ["class", "lambda", "pi", "T", "TRUE", "log", "x.1", ".x", "größe", "年齢", "आयु", "µ"])
def test_names_that_need_no_backticks(name):
    assert_base(DATA.rename(columns={"x": name}), f"k ~ abs({name}) + g", ["Intercept", f"abs({name})", *NAMES[2:]])


@pytest.mark.parametrize("name", ["a`b", ("x", 1), None, 2.5, True])
def test_any_name_through_a_dot(name):
    data = DATA[["k", "x", "g"]].set_axis(pd.Index(["k", name, "g"], dtype=object, tupleize_cols=False), axis=1)
    assert_base(data, "k ~ .", ["Intercept", str(name), *NAMES[2:]])


def test_two_coefficients_never_share_a_name():
    with pytest.raises(bg.BayesGLMError, match="two coefficients would be named 'Intercept'"):
        bg.GLM("k ~ Intercept", DATA.rename(columns={"x": "Intercept"}))


@pytest.mark.parametrize("cell", ["n/a", "1,5", "12%", "$3", "<0.1", "1 200", "-", "3..5"])
@pytest.mark.parametrize("others", [str, int])
def test_numbers_as_text_are_refused_with_the_cell(cell, others):
    data = DATA.assign(x=pd.Series([cell if x == 6 else others(x) for x in range(1, 13)], dtype=object))
    for formula in ("k ~ x", "k ~ log(x)", "x ~ k"):
        with pytest.raises(bg.BayesGLMError, match="to_numeric") as caught:
            bg.GLM(formula, data)
        assert "column 'x'" in str(caught.value) and f"row 5 is {cell!r}" in str(caught.value)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "2", "3"], r"looks like numbers.*C\(`my g`\)"),
        (["1,5", "2,5", "3,5"], "row 0 is '1,5'"),
        (["male", "Male", "female"], "differ only by a final period, or in case or spaces: row . is '[mM]ale' and"),
        (["a", "b", "a\xa0"], "differ only"),
        (["New York", "NewYork", "Paris"], "differ only"),
        (["é", "e\u0301", "e"], "differ only"),
        (["2024-01-31", "2024-02-29", "unknown"], "dates or times"),
        (["1/31/24", "2/29/24", "3/1/24"], "dates or times"),
    ],
)
def test_doubtful_labels_must_be_declared(labels, message):
    data = DATA.assign(**{"my g": labels * 4})
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM("k ~ `my g`", data, "poisson")
    declared = [
        bg.GLM("k ~ C(`my g`)", data, "poisson"),
        bg.GLM("k ~ `my g`", data.astype({"my g": "category"}), "poisson"),
        bg.GLM("k ~ `my g`", data, "poisson", levels={"my g": labels}),
    ]
    for model in declared:
        np.testing.assert_allclose(model.fit().predict(), DATA.groupby("g")["k"].transform("mean"))


@pytest.mark.parametrize(
    "labels", [["18-24", "25-34", "65+"], ["NA", "None", "EU"], ["0", "low", "high"], ["A1", "A2", "B1"]]
)
def test_ordinary_labels_are_taken_as_they_are(labels):
    assert bg.GLM("k ~ g", DATA.assign(g=labels * 4)).fit().n == 12


@pytest.mark.parametrize(
    "days",
    [
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        DAYS.date,
        [datetime.time(day) for day in DAYS.day],
        pd.array(DAYS.date, arrow(pa.date32())),
        pd.array(DAYS, arrow(pa.timestamp("us"))),
        pd.Series(list((DAYS - DAYS[0]).to_numpy()), dtype=object),
    ],
)
def test_dates_get_advice(days):
    data = DATA.assign(day=days)
    for term in ("day", "center(day)", "I(day > '2024-01-02')"):
        with pytest.raises(bg.BayesGLMError, match=r"'day' holds dates.*dt.days.*C\(day\)"):
            bg.GLM(f"z ~ {term}", data)
    predicted = bg.GLM("z ~ C(day)", data).fit().predict(data[8:])
    np.testing.assert_allclose(predicted, DATA["z"][8:].mean())


@pytest.mark.parametrize("plain", [False, True])
def test_bins_keep_their_order(plain):
    bins = pd.cut(DATA["x"], [0, 5, 10, 15])
    fit = bg.GLM("z ~ x", DATA.assign(x=pd.arrays.IntervalArray(list(bins)) if plain else bins)).fit()
    assert fit.coef.index[1:].tolist() == ["x[T.(5, 10]]", "x[T.(10, 15]]"]


@pytest.mark.parametrize("term", ["t", "C(t)", "factor(t)", "I(t)", "C(Q('t'))"])
def test_levels_set_the_reference_however_the_column_is_written(term):
    fit = bg.GLM(f"z ~ {term}", DATA, levels={"t": [4, 9, 1, 2, 3, 5]}).fit()
    assert fit.coef.index[1:].tolist() == [f"{term}[T.{level}]" for level in (1, 2, 3, 5)]
    assert fit.coef["Intercept"] == pytest.approx((7.9 + 17.0) / 2)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["a", "b"], "takes a dict"),
        ({"G": list("abc")}, "did you mean 'g'"),
        ({"g": {"a", "b", "c"}}, "once, in order"),
        ({"g": list("abca")}, "once, in order"),
        ({"g": list("ab")}, "row 2 is 'c'; add it"),
        ({"z": [1, 2]}, "takes 'z' as numbers"),
    ],
)
def test_bad_levels(levels, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM("z ~ g", DATA, levels=levels)
