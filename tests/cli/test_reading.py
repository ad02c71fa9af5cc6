import csv
import gzip
import importlib.util
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import samples

from bayesglm.cli.cells import Notation
from bayesglm.cli.delimited import read_delimited
from bayesglm.cli.wanted import Wanted

TABLE = samples.small_table()
CLEAN = TABLE[["x", "g", "z", "k"]].to_csv(index=False, lineterminator="\n")
HEADER, _, BODY = CLEAN.partition("\n")
# R: coef(glm(k ~ x + g, poisson)) and coef(lm(z ~ x))
POISSON = pytest.approx({"Intercept": 0.4729878, "x": 0.1616017, "g[T.b]": -0.0562412, "g[T.c]": 0.6782451}, abs=1e-6)
NORMAL = pytest.approx({"Intercept": 0.1696970, "x": 1.2251748}, abs=1e-6)
QUOTED = TABLE[["x", "g", "z", "k"]].to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_ALL)
MESSY = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + QUOTED,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n "),
    "spaces around quotes": QUOTED.replace(",", " , "),
    "letter case": HEADER.upper() + "\n" + BODY,
    "title": 'Counts of k, by x; 5" plots\n"draft\n\nx,,,\n' + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "commas in a semicolon header": CLEAN.replace(",", ";").replace("z", "z, in mm, rounded, dry, net"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "unused duplicates": CLEAN.replace("\n", ",note,note\n"),
    "lines in a cell": CLEAN.replace("\n", ',"one,\n""two"""\n'),
}
MESSY["all at once"] = "\ufeffExport\r\n;;;\r\n" + MESSY["letter case"].replace(",", " ; ").replace("\n", "\r\n\r\n")


@pytest.mark.parametrize("kind", MESSY)
def test_a_messy_file_gives_the_clean_result_in_silence(fit_text, kind):
    outcome = fit_text(MESSY[kind], "k ~ x + g", "--family", "poisson")
    assert outcome.json["coef"] == POISSON
    assert (outcome.json["n"], outcome.err) == (12, "")


@pytest.mark.parametrize(
    ("content", "formula", "words"),
    [
        (CLEAN + "13,a,1.0\n", "z ~ x", ["line 14", "3 cells"]),
        (CLEAN + "13,a,1.0,2,9\n", "z ~ x", ["line 14", "5 cells"]),
        (HEADER + "\n" + BODY.replace("\n", ",0\n"), "z ~ x", ["line 2", "5 cells"]),
        (CLEAN.replace(",5\n", ',"5\n'), "z ~ x", ["quote", "line 4"]),
        (CLEAN.replace(",5\n", ',"5\n').replace(",21", ',"21"'), "z ~ x", ["quote", "line 4"]),
        (HEADER + "\n" + BODY.replace("\n", ",\n"), "z ~ x", ["line 2", "end the header with it"]),
        ('"x","y"\n"1",3,4\n"2",5,7\n', "y ~ x", ["line 2", "row names", "col.names=NA"]),
        (CLEAN.replace("k", "x"), "z ~ x", ["2 columns named 'x'"]),
        (CLEAN.replace("k", "g"), "z ~ .", ["2 columns named 'g'"]),
        ("dose,DOSE,z\n1,2,3\n", "z ~ Dose", ["2 columns named 'Dose'"]),
        (CLEAN + CLEAN, "z ~ x", ["row 13 repeats the header"]),
        (CLEAN, "z ~ x + gg", ["no column 'gg'", "did you mean 'g'"]),
        (CLEAN.replace(",", ":"), "z ~ x", ["--sep"]),
        (CLEAN.replace("4.4", "about 4"), "k ~ z", ["'z'", "row 3", "about 4"]),
        (CLEAN.replace("4.4", "None"), "k ~ z", ["'z'", "row 3", "None"]),
        (CLEAN.replace(",", ";").replace(".", ","), "z ~ x", ["'z'", "'2,1'", "--decimal ','"]),
        ("z\n1,5\n2,5\n", "z ~ 1", ["line 2", "--decimal"]),
        ('z\n"1,500"\n"2,500"\n', "z ~ 1", ["--thousands ','", "or --decimal ','"]),
        (CLEAN.replace("a", "ä").encode("cp1252"), "z ~ x", ["line 2", "--encoding"]),
        (CLEAN.encode("utf-16"), "z ~ x", ["--encoding"]),
        (CLEAN.encode("utf-16-le"), "z ~ x", ["--encoding"]),
        ("", "z ~ x", ["empty"]),
        (HEADER, "z ~ x", ["no row"]),
        ("z\n1\n2\n", "z ~ .", ["no other column"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_doubtful_file_is_refused_with_its_cause(fit_text, content, formula, words):
    refusal = fit_text(content, formula).refusal
    assert all(word in refusal for word in words), refusal


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), ["--decimal", ","]),
        (QUOTED.replace(".", ","), ["--decimal", ","]),
        (CLEAN.replace(",", ":"), ["--sep", ":"]),
        (CLEAN.replace(",", " "), ["--sep", " "]),
        (CLEAN.replace(",", "\t").encode("utf-16"), ["--encoding", "utf-16", "--sep", "tab"]),
        (CLEAN.replace("a", "ä").encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN + "13,a,-999,1\n", ["--missing", "-999"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_the_option_that_a_message_names_gives_the_clean_result(fit_text, content, options):
    assert fit_text(content, "z ~ x", *options).json["coef"] == NORMAL


@pytest.mark.parametrize(
    ("content", "options", "mean"),
    [
        ("y\n1.5\n2.5\n\n5\n", [], 3),
        ("y\n1,5\n2,5\n5\n", ["--decimal", ","], 3),
        ("y\n1.000,5\n2.000\n2,5\n", ["--decimal", ",", "--thousands", "."], 1001),
        ("y\n1,000.5\n2,000\n2.5\n", ["--thousands", ","], 1001),
        ("y\n−1\n+2\n8e0\n", [], 3),
        ("y\n" + "1\n" * 999 + "2.5\n", [], 1.0015),
    ],
    ids=range(6),
)
def test_a_file_of_one_column(fit_text, content, options, mean):
    assert fit_text(content, "y ~ 1", *options).json["coef"] == pytest.approx({"Intercept": mean})


def test_points_that_may_group_thousands_need_an_option(fit_text):
    content = "y;x\n1.250;1\n980;2\n2.100;3\n"
    assert "row 1 is '1.250'; pass --decimal '.' or" in fit_text(content, "y ~ 1").refusal
    for options, total in [("--decimal .", 983.35), ("--decimal , --thousands .", 4330)]:
        assert fit_text(content, "y ~ 1", *options.split()).json["coef"]["Intercept"] == pytest.approx(total / 3)
    assert fit_text(content + "0.125;4\n", "y ~ 1").err == ""
    assert "'1.250'" in fit_text(content, "y ~ 1", "--decimal", ",").refusal


def groups(*labels):
    return "y,g\n" + "".join(f"{10 * i + j},{label}\n" for i, label in enumerate(labels) for j in (0, 2))


@pytest.mark.parametrize(
    ("labels", "options", "means", "warning"),
    [
        (["None", "Some"], [], {"None": 1, "Some": 11}, ""),
        (["EU", "NA"], [], {"EU": 1, "NA": 11}, "--missing NA"),
        (["no", "yes", "NA"], [], {"no": 1, "yes": 11}, "--missing ''"),
        (["EU", "US", "NA"], ["--missing", "NA"], {"EU": 1, "US": 11}, "2 of 6 rows"),
        (["no", "NA"], ["--missing", ""], {"no": 1, "NA": 11}, ""),
        (["no", "NA"], ["--levels", "g=no,NA"], {"no": 1, "NA": 11}, ""),
        (["007", "7"], [], {"007": 1, "7": 11}, ""),
        (["1.1", "1.10"], [], {"1.1": 1, "1.10": 11}, ""),
        ([2**53, 2**53 + 1], [], {2**53: 1, 2**53 + 1: 11}, ""),
        (["1", "1.0", "2"], [], {1.0: 6, 2.0: 21}, ""),
        (['"a, b"', '"say ""c"""'], [], {"a, b": 1, 'say "c"': 11}, ""),
    ],
)
def test_labels_stay_what_they_are(fit_text, labels, options, means, warning):
    outcome = fit_text(groups(*labels), "y ~ 0 + C(g)", *options)
    assert outcome.json["coef"] == pytest.approx({f"C(g)[{label}]": mean for label, mean in means.items()})
    assert warning in outcome.err if warning else not outcome.err


def test_codes_taken_as_a_number_bring_a_warning(fit_text):
    assert "C(g)" in fit_text(groups("007", "012"), "y ~ g").err


def test_digits_compared_with_text_are_text(fit_text):
    assert list(fit_text(groups("007", "7"), "y ~ I(g == '7')").json["coef"].values()) == pytest.approx([1, 10])


def test_missing_numbers_are_counted_in_one_line(fit_text):
    outcome = fit_text(CLEAN + "NA,a,1,1\n13,a,,1\n14,a,#N/A,1\n", "z ~ x")
    assert outcome.json["coef"] == NORMAL
    assert outcome.err.startswith("bayesglm: warning: 3 of 15 rows") and outcome.err.count("\n") == 1


def test_ditto_marks_that_swallow_rows_bring_a_warning(fit_text):
    assert "line 3" in fit_text('y,x,note\n1,1,a\n2,2,"\n2,3,"\n5,4,b\n4,5,c\n', "y ~ x").err


def test_the_dot_leaves_out_row_names_and_what_is_subtracted_in_any_case(fit_text):
    content = "Title\n" + TABLE[["k", "x", "g", "z"]].rename(columns={"z": "Z", "k": "K"}).to_csv()
    outcome = fit_text(content, "k ~ . - z", "--family", "poisson")
    assert outcome.json["coef"] == POISSON and "column 1 has no name" in outcome.err


def test_a_subtracted_column_must_exist_but_may_hold_anything(fit_text):
    content = TABLE[["z", "x"]].assign(id=[f"{i:03}" for i in range(12)], cost="1,5").to_csv(index=False)
    outcome = fit_text(content, "z ~ . - id - cost")
    assert outcome.json["coef"] == NORMAL and outcome.err == ""
    assert "did you mean 'cost'" in fit_text(content, "z ~ . - id - cost - costs").refusal


def test_a_column_named_like_a_constant_is_the_column(fit_text):
    coef = fit_text(CLEAN.replace("k", "pi"), "z ~ x + I(x * pi)").json["coef"]
    X = np.c_[np.ones(12), TABLE["x"], TABLE["x"] * TABLE["k"]]
    assert list(coef.values()) == pytest.approx(np.linalg.lstsq(X, TABLE["z"])[0])


def test_an_exact_name_wins_over_another_case(fit_text):
    assert fit_text(CLEAN.replace("k", "X"), "z ~ x").json["coef"] == NORMAL


@pytest.mark.parametrize("seed", range(20))
def test_whatever_a_csv_writer_writes_reads_back_exactly(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.standard_normal(30) * 10.0 ** rng.integers(-300, 300, 30)
    labels = ["a" + "".join(rng.choice(list(' ,;\t|"\né'), 4)) + "z" for _ in numbers]
    text = pd.DataFrame({"g": labels, "x": numbers, "other": labels[::-1]}).to_csv(
        index=False, sep=",;\t|"[seed % 4], quoting=[csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC][seed % 3]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayesglm.cli.delimited.warn", lambda message: None)  # some labels do look like rows
        frame = read_delimited(text.encode(), Wanted(["x", "g"]), Notation())
    assert frame.to_dict("list") == {"g": labels, "x": numbers.tolist()}


def fit_poisson(run, name, *options, **more):
    return run("fit", name, "k ~ x + g", "--family", "poisson", "--format", "json", *options, **more)


def test_standard_input_and_gzip(run):
    Path("data.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert fit_poisson(run, "data.csv.gz").json["coef"] == POISSON
    assert fit_poisson(run, "-", stdin=MESSY["all at once"].encode()).json["coef"] == POISSON


def test_parquet_keeps_a_declared_order_and_hides_its_index(run):
    table = TABLE[["k", "x", "g"]].rename(columns=str.upper).set_axis(list("ABCDEFGHIJKL"))
    table.to_parquet("a[1].parquet")
    assert fit_poisson(run, "a[1].parquet").json["coef"] == POISSON
    table.assign(G=pd.Categorical(table["G"], list("cab"))).to_parquet("ordered.parquet")
    coef = run("fit", "ordered.parquet", "k ~ .", "--family", "poisson", "--format", "json").json["coef"]
    assert list(coef) == ["Intercept", "X", "G[T.a]", "G[T.b]"]
    assert coef["G[T.a]"] == pytest.approx(-0.6782451, abs=1e-6)


def test_a_workbook_is_searched_for_the_table(run):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Read me": ["Counts"]}).to_excel(book, sheet_name="notes", index=False)
        TABLE.rename(columns=str.upper).to_excel(book, sheet_name="2024", index=False, startrow=3, startcol=2)
        TABLE.head(9).to_excel(book, sheet_name="2025", index=False)
    outcome = fit_poisson(run, "book.xlsx")
    assert outcome.json["coef"] == POISSON and "'2025', pass --sheet" in outcome.err
    assert [fit_poisson(run, "book.xlsx", "--sheet", sheet).json["n"] for sheet in ("2025", "2")] == [9, 12]
    assert run("fit", "book.xlsx", "z ~ x", "--format", "json", "--decimal", ",").json["coef"] == NORMAL
    assert "no sheet '2026'" in fit_poisson(run, "book.xlsx", "--sheet", "2026").refusal
    assert "workbook" in fit_poisson(run, "data.csv", "--sheet", "2").refusal


@pytest.mark.parametrize("name", ["bad.xlsx", "bad.parquet", "bad.csv.gz"])
def test_a_damaged_or_absent_file_is_named(run, name):
    assert name in fit_poisson(run, name).refusal
    Path(name).write_text(CLEAN)
    assert name in fit_poisson(run, name).refusal


def test_a_folder_of_parquet_files(run, monkeypatch):
    Path("parts/_temporary").mkdir(parents=True)
    TABLE.to_parquet("parts/_temporary/0.parquet")
    TABLE.to_parquet("parts/.old.parquet")
    assert "parts" in fit_poisson(run, "parts").refusal
    for i in range(3):
        TABLE[4 * i : 4 * i + 4].rename(columns={"x": "X"}).to_parquet(f"parts/{5 * i + 1}.parquet")
    assert fit_poisson(run, "parts", "--save", "model.nc").json["coef"] == POISSON
    options = ["--keep", "x", "--interval", "mean"]
    whole, parts = (run("predict", "model.nc", data, *options).csv for data in ("data.csv", "parts"))
    pd.testing.assert_frame_equal(parts, whole)
    assert "not a saved model" in fit_poisson(run, "parts", "--save", "parts/6.parquet").refusal
    assert "--approximate" in fit_poisson(run, "parts", "--sample").refusal
    TABLE[["k", "g"]].to_parquet("parts/6.parquet")
    assert "6.parquet has no column 'X'" in fit_poisson(run, "parts").refusal
    Path("parts/6.parquet").write_text(CLEAN)
    assert "6.parquet as Parquet" in fit_poisson(run, "parts").refusal
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "bayesglm[dask]" in fit_poisson(run, "parts").refusal


def test_a_folder_partitioned_by_a_column(run):
    TABLE.to_parquet("by[g]", partition_cols=["g"])
    assert fit_poisson(run, "by[g]").json["coef"] == POISSON


def test_a_null_partition_is_missing_and_numbered_partitions_are_labels(run):
    table = TABLE.assign(g=TABLE["g"].map({"a": 2, "b": 10, "c": 11}))
    pd.concat([table, table[:1].assign(g=None)]).astype({"g": "Int64"}).to_parquet("by", partition_cols=["g"])
    outcome = fit_poisson(run, "by")
    assert list(outcome.json["coef"])[2:] == ["g[T.10]", "g[T.11]"] and "1 of 13 rows" in outcome.err
    assert dict(zip(POISSON.expected, outcome.json["coef"].values())) == POISSON


@pytest.mark.parametrize("large", [0, 1 << 28])
def test_every_file_of_a_folder_is_read_or_refused_by_name(run, monkeypatch, large):
    monkeypatch.setattr("bayesglm.cli.parquet.LARGE_FILE", large)
    Path("parts").mkdir()
    Path("elsewhere").mkdir()
    Path("parts/linked").symlink_to("../elsewhere")
    for i, name in enumerate(["parts/a.parquet", "parts/b.PARQUET", "parts/000001_0", "elsewhere/c.parquet"]):
        TABLE[3 * i : 3 * i + 3].to_parquet(name, row_group_size=2)
    assert fit_poisson(run, "parts").json["coef"] == POISSON
    Path("parts/more.csv").write_text(CLEAN)
    assert "more.csv" in fit_poisson(run, "parts").refusal


@pytest.mark.parametrize("data", ["parts/0.parquet", "parts"])
def test_a_dictionary_has_an_order_only_if_it_says_so(run, data):
    Path("parts").mkdir()
    backwards = pl.DataFrame(TABLE[::-1].to_dict("list"))
    backwards.cast({"g": pl.Categorical}).write_parquet("parts/0.parquet")
    assert fit_poisson(run, data).json["coef"] == POISSON
    backwards.cast({"g": pl.Enum(list("cab"))}).write_parquet("parts/0.parquet")
    assert fit_poisson(run, data).json["coef"]["g[T.a]"] == pytest.approx(-0.6782451, abs=1e-6)


def test_a_pandas_categorical_of_integers_stays_a_factor(run):
    table = TABLE.assign(g=pd.Categorical(TABLE["g"].map({"a": 2, "b": 10, "c": 11})))
    table.to_parquet("whole.parquet")
    Path("parts").mkdir()
    for i, label in enumerate([11, 2, 10]):
        table[table["g"] == label].to_parquet(f"parts/{i}.parquet")
    for data in ("whole.parquet", "parts"):
        coef = fit_poisson(run, data).json["coef"]
        assert list(coef)[2:] == ["g[T.10]", "g[T.11]"] and dict(zip(POISSON.expected, coef.values())) == POISSON


def test_a_hidden_sheet_is_read_only_by_name(run):
    with pd.ExcelWriter("book.xlsx") as book:
        TABLE.head(9).to_excel(book, sheet_name="old", index=False)
        book.book.create_sheet("empty")
        TABLE.to_excel(book, sheet_name="new", index=False)
        book.sheets["old"].sheet_state = "hidden"
    outcome = fit_poisson(run, "book.xlsx")
    assert outcome.json["coef"] == POISSON and "--sheet" not in outcome.err
    assert [fit_poisson(run, "book.xlsx", "--sheet", sheet).json["n"] for sheet in ("old", "2")] == [9, 12]


@pytest.mark.parametrize(("days", "form"), [(-1e15, "yyyy-mm-dd"), (1e15, "[h]:mm:ss")])
def test_an_impossible_date_in_another_column_does_no_harm(run, days, form):
    TABLE.assign(when=pd.date_range("2020-01-01", periods=12)).to_excel(
        "book.xlsx", index=False, startrow=2, startcol=1
    )
    book = openpyxl.load_workbook("book.xlsx")
    cell = book.active.cell(7, book.active.max_column)
    cell.value, cell.number_format = days, form
    book.save("book.xlsx")
    assert fit_poisson(run, "book.xlsx").json["coef"] == POISSON
    assert "dates" in run("fit", "book.xlsx", "k ~ when").refusal


def test_labels_may_be_comparisons(fit_text):
    options = ["--levels", "g=>2.3,<=2.3", "--prior", "g[T.<=2.3]=Flat"]
    assert fit_text(groups("<=2.3", ">2.3"), "y ~ g", *options).json["coef"]["g[T.<=2.3]"] == pytest.approx(-10)
    assert fit_text(groups("<=2.3", ">2.3"), "y ~ g").json["coef"]["g[T.>2.3]"] == pytest.approx(10)
