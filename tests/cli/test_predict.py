from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.formula.api as smf

import bayesglm as bg

TABLE = samples.small_table()


@pytest.fixture
def predict(run):
    """Fit to data.csv, then predict rows given as text."""

    def predict(formula, rows, *options, model="--family poisson"):
        assert run("fit", "data.csv", formula, *model.split(), "--save", "model.nc").status == 0
        return run("predict", "model.nc", "-", *options, stdin=rows.encode())

    return predict


@pytest.mark.parametrize("rows", ["x\n2\n\n4\n\n", 'x\n2\n""\n4', "id,x\n1,2\n\n2,NA\n3,4\n", "T\nX;id\n2;1\n;\n4;3\n"])
def test_a_row_with_a_gap_stays_in_place(predict, rows):
    outcome = predict("k ~ x", rows)
    # R: predict(glm(k ~ x, poisson), data.frame(x = c(2, NA, 4)), type = "response")
    np.testing.assert_allclose(outcome.csv["prediction"], [2.552740, np.nan, 3.712921], 1e-6)
    assert "1 of 3 rows" in outcome.err


def test_the_link_scale(predict):
    assert predict("k ~ x", "x\n2\n", "--scale", "link").csv["prediction"][0] == pytest.approx(np.log(2.552740))
    assert "--scale link" in predict("k ~ x", "x\n2\n", "--scale", "link", "--interval", "mean").refusal


@pytest.mark.parametrize(("kind", "prefix"), [("mean", "mean"), ("observation", "obs")])
def test_intervals_equal_statsmodels(predict, kind, prefix):
    expected = smf.ols("z ~ x", TABLE).fit().get_prediction(pd.DataFrame({"x": [-3, 5]})).summary_frame(alpha=0.2)
    found = predict("z ~ x", "x\n-3\n5\n", "--interval", kind, "--prob", "0.8", model="").csv
    assert found.columns.tolist() == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(found, expected[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]])


def test_a_variance_weight_is_used_if_the_rows_have_one(predict):
    def width(rows):
        found = predict("z ~ x", rows, "--interval", "observation", model="--variance-weights w").csv
        return (found["upper"] - found["lower"])[0]

    assert width("x\n5\n") == width("x,w\n5,1\n") > width("x,w\n5,4\n")


def test_an_exposure_is_needed_and_used(predict):
    model = "--family poisson --exposure t"
    found = predict("k ~ x", "x,t\n5,1\n5,10\n", model=model).csv
    assert found["prediction"].tolist() == pytest.approx([2.03311, 20.3311], 1e-5)
    assert "no column 't'" in predict("k ~ x", "x\n5\n", model=model).refusal


@pytest.mark.parametrize(
    ("formula", "labels", "asked"),
    [
        ("k ~ C(g)", ["007", "7", "07"], "07"),
        ("k ~ C(g)", ["01", "02", "10"], "10"),
        ("k ~ C(g)", [1, 2, 3], "3.0"),
        ("k ~ C(g)", [1.5, 2.5, 3.0], "3"),
        ("k ~ g", ["one", "two", "3"], "3"),
        ("k ~ g", ["EU", "US", "NA"], "NA"),
        ("k ~ g", ["maybe", "false", "true"], "true"),
        ("k ~ g", [False, False, True], "TRUE"),
        ("k ~ I(g == '3')", ["a", "b", "3"], "3"),
    ],
)
def test_labels_are_coded_as_in_training(predict, formula, labels, asked):
    TABLE.assign(g=labels * 4).to_csv("data.csv", index=False)
    assert predict(formula, f"g\n{asked}\n").csv["prediction"].tolist() == pytest.approx([(5 + 9 + 14 + 21) / 4])


def test_an_unknown_level_is_named(predict):
    refusal = predict("k ~ g", "g\na\nq\n").refusal
    assert "'g'" in refusal and "row 2 is 'q'" in refusal


def test_a_model_with_no_predictor_answers_every_row(predict):
    assert predict("k ~ 1", "id\n1\n2\n").csv["prediction"].tolist() == pytest.approx([87 / 12] * 2)


def test_a_file_with_no_rows_gives_only_the_header(predict):
    assert predict("k ~ x + g", "x,g\n", "--interval", "mean").out == "prediction,lower,upper\n"


def test_each_class_has_its_columns(predict):
    found = predict("g ~ 1", "id\n1\n", "--interval", "mean", model="--family categorical").csv
    assert found.columns.tolist() == [f"{part}[{g}]" for part in ("prediction", "lower", "upper") for g in "abc"]
    assert found.iloc[0, :3].tolist() == pytest.approx([1 / 3] * 3)


def test_kept_cells_are_copied_as_text_that_a_spreadsheet_will_not_run(predict):
    cells = ["007", "-1.50", "NA", "=1+1", "@SUM(A1)", "-2+3", "+A1"]
    rows = "@id,x\n" + "".join(f"{cell},2.0\n" for cell in cells)
    lines = predict("k ~ x", rows, "--keep", "@id", "--keep", "x").out.splitlines()
    expected = ["'@id", "007", "-1.50", "NA", "'=1+1", "'@SUM(A1)", "'-2+3", "'+A1"]
    assert [line.split(",")[0] for line in lines] == expected
    assert lines[1].startswith("007,2.0,2.5527")


def test_parquet_identifiers_keep_their_digits(run):
    run("fit", "data.csv", "z ~ x", "--save", "model.nc")
    pd.DataFrame({"id": pd.array([2**53 + 1, None]), "x": [1, 2]}).to_parquet("new.parquet")
    assert run("predict", "model.nc", "new.parquet", "--keep", "id").out.splitlines()[1].startswith(f"{2**53 + 1},")


def test_output_goes_to_the_file_alone(predict):
    printed = predict("k ~ x", "x\n2\n").out
    assert predict("k ~ x", "x\n2\n", "--output", "out.csv").out == ""
    assert Path("out.csv").read_text() == printed


def test_a_model_that_cannot_serve_is_refused(run):
    assert "data.csv" in run("predict", "data.csv", "data.csv").refusal
    bg.GLM.from_arrays(TABLE[["x"]], TABLE["z"]).fit().save("arrays.nc")
    assert "arrays" in run("predict", "arrays.nc", "data.csv").refusal
