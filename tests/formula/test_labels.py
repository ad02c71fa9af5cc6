import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesglm as bg

Y = np.array([1.0, 2, 4, 8, 16, 32])
CLEAN = {"g": ["yes", "no"] * 3, "y": Y}
MIXED = {"g": ["yes", "no", "Yes", "no", "yes", "no"], "h": ["yes"] * 6, "y": Y}


@pytest.mark.parametrize("term", ['I(g == "yes")', 'I("yes" != g)', 'I(g in ["yes", "a"])', "where(g == h, 1, 0)"])
def test_a_comparison_refuses_another_spelling(term):
    with pytest.raises(bg.BayesGLMError, match=r"row 2, .*'Yes'.* differ only in case or spaces"):
        bg.GLM(f"y ~ {term}", MIXED)


@pytest.mark.parametrize("column", [["Yes"], ["no", "yes "], pd.Categorical(["YES", "no"])])
def test_a_comparison_refuses_another_spelling_in_new_data(column):
    with pytest.raises(bg.BayesGLMError, match="differ only in case or spaces"):
        bg.GLM('y ~ I(g == "yes")', CLEAN).fit().predict({"g": column})


@pytest.mark.parametrize(("term", "rows"), [('I(C(g) == "yes")', [0, 4]), ('I(g in ["yes", "Yes"])', [0, 2, 4])])
def test_spellings_may_be_told_apart_or_joined(term, rows):
    assert bg.GLM(f"y ~ {term}", MIXED).fit().coef.iloc[1] == pytest.approx(Y[rows].mean() - np.delete(Y, rows).mean())


@pytest.mark.parametrize("labels", [["<=2.3", ">2.3"], ["< 5", "≥5"], ["<1", "1-5", ">5"]])
def test_bounds_are_labels(labels):
    g = pd.Series(labels * (6 // len(labels)))
    np.testing.assert_allclose(
        bg.GLM("y ~ g", {"g": g, "y": Y}).fit().predict(), pd.Series(Y).groupby(g).transform("mean")
    )


@pytest.mark.parametrize("cells", [["7", "<5", "8", "9.5", "7", "6"], ["<5"] * 4 + ["6", "7"]])
def test_numbers_with_a_detection_limit_are_refused(cells):
    with pytest.raises(bg.BayesGLMError, match=r"looks like numbers: row \d is '<5'"):
        bg.GLM("y ~ g", {"g": cells, "y": Y})


CODED = pa.array(CLEAN["g"]).dictionary_encode()


@pytest.mark.parametrize(
    "column",
    [
        *(CODED, pl.Series(CLEAN["g"], dtype=pl.Categorical)),
        pa.chunked_array([CODED[:2], pa.array(CLEAN["g"][2:]).dictionary_encode()]),
        pa.DictionaryArray.from_arrays(pa.array([0, 1] * 3, pa.uint8()), pa.array(["yes", "no"], pa.large_string())),
    ],
)
def test_an_unordered_dictionary_is_sorted(column):
    columns = {"g": column, "y": Y}
    table = pl.DataFrame(columns) if isinstance(column, pl.Series) else pa.table(columns)
    for data in (columns, table):
        assert bg.GLM("y ~ g", data).fit().coef.to_dict() == pytest.approx({"Intercept": 14, "g[T.yes]": -7})
    assert bg.GLM.from_arrays(np.ones((6, 1)), column, "bernoulli").family.outcomes == ("no", "yes")


def test_an_arrow_table_keeps_the_order_of_a_pandas_categorical():
    data = pa.Table.from_pandas(pd.DataFrame(CLEAN | {"g": pd.Categorical(CLEAN["g"], ["yes", "no"])}))
    assert bg.GLM("y ~ g", data).fit().coef.to_dict() == pytest.approx({"Intercept": 7, "g[T.no]": 7})


def test_a_final_minus_is_a_sign_beside_numbers_and_a_label_alone():
    with pytest.raises(bg.BayesGLMError, match="looks like numbers"):
        bg.GLM("y ~ g", {"y": [1, 2, 4, 3], "g": ["1.54-", "0.35-", "2.1-", "0.619"]})
    bands = bg.GLM("y ~ g", {"y": [1, 2, 4, 3], "g": ["15-", "15-", "20-", "20-"]}).fit()
    assert bands.coef.to_dict() == pytest.approx({"Intercept": 1.5, "g[T.20-]": 2})
