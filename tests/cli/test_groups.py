"""Group terms in the command. The figures are those of lme4 and lmerTest, from groups.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesglm as bg
from bayesglm.cli.priors import parse_priors
from bayesglm.cli.terminal import in_command_terms

SLOPES = "log(invest) ~ log(value) + decade + (decade | firm)"


@pytest.fixture
def firms(run):
    bg.datasets.load("grunfeld").eval("decade = (year - 1945) / 10").to_csv("firms.csv", index=False)
    return lambda *options, formula=SLOPES: run("fit", "firms.csv", formula, *options)


def test_every_format_has_the_sds_the_correlation_and_the_number_of_levels(firms):
    assert all(part in firms().out for part in ("firm: 11 levels", "0.826", "0.1789", "-0.338", "REML"))
    table = firms("--format", "csv").csv.set_index("term")
    assert table.index[3:].tolist() == ["sd_firm[Intercept]", "sd_firm[decade]", "corr_firm[Intercept, decade]"]
    np.testing.assert_allclose(table["estimate"][1:], [0.6476245, 0.4385195, 0.8260587, 0.1789599, -0.33762], 1e-4)
    np.testing.assert_allclose(table["df"][:3], [56.8535, 124.4592, 10.6106], 1e-3)
    np.testing.assert_array_equal(table["levels"], [np.nan] * 3 + [11] * 3)
    group = firms("--format", "json").json["groups"]["firm"]
    assert group["levels"] == 11
    assert group["sd"] == pytest.approx({"Intercept": 0.8260587, "decade": 0.1789599}, 1e-4)
    assert group["corr"]["decade"]["Intercept"] == pytest.approx(-0.33762, 1e-4)


def test_a_posterior_lists_each_sd_once_and_no_level(firms):
    table = firms("--format", "csv", "--sample", "--seed", "1", "--exponentiate").csv.set_index("term")
    assert table["levels"].dropna().to_dict() == dict.fromkeys(table.index[-3:], 11)
    assert table.index[-4:-1].tolist() == ["sigma", "sd_firm[Intercept]", "sd_firm[decade]"] and len(table) == 7


def test_the_criterion_and_the_nodes(firms):
    found = [firms("--format", "json", *options).json["loglik"] for options in ([], ["--ml"])]
    assert found == pytest.approx([-49.3306962, -45.1893627], abs=1e-5)
    formula, options = "I(invest > value / 10) ~ decade + (1 | firm)", ("--format", "json", "--family", "bernoulli")
    found = [firms(*options, "--quadrature", nodes, formula=formula).json["loglik"] for nodes in ("1", "15")]
    assert found == pytest.approx([-63.6503534, -62.9908116], abs=2e-3)
    assert "--ml is for the mode" in firms("--ml", "--sample").refusal
    assert "--quadrature is for the mode" in firms("--quadrature", "5", "--sample").refusal


def test_priors(firms):
    typed = parse_priors(["sd_a:b[I(x == 1)]=Fixed(0.5)", "corr_g = LKJ(eta=2)"])
    assert typed == {"sd_a:b[I(x == 1)]": bg.priors.Fixed(0.5), "corr_g": bg.priors.LKJ(2)}
    found = firms("--format", "json", "--prior", "sd_firm[decade]=Fixed(0.5)", "--prior", "sigma=Fixed(0.3)").json
    assert (found["groups"]["firm"]["sd"]["decade"], found["aux"]["sigma"]) == pytest.approx((0.5, 0.3))


def test_predictions_for_known_and_new_levels(firms, run):
    firms("--save", "model.nc")
    Path("new.csv").write_text("firm,value,decade\nIBM,1000,1\nAcme,1000,1\n,1000,1\n")
    outcome = run("predict", "model.nc", "new.csv", "--interval", "mean")
    np.testing.assert_allclose(outcome.csv["prediction"], [4.940989, 4.911825, np.nan], 1e-5)
    assert "'Acme'" in outcome.err and "1 of 3 rows miss a value" in outcome.err
    known, new, _ = outcome.csv.eval("upper - lower")
    assert new > 2 * 1.96 * 0.7 > 4 * known
    Path("bare.csv").write_text("value,decade\n1000,1\n")
    assert "--groups average" in run("predict", "model.nc", "bare.csv").refusal
    for groups in ("average", "zero"):
        for name in ("bare.csv", "new.csv"):
            outcome = run("predict", "model.nc", name, "--groups", groups, "--interval", "observation")
            np.testing.assert_allclose(outcome.csv["prediction"], 4.911825, 1e-5)
            assert not outcome.err


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "7", "8"],
        ["01", "02", "03"],
        ["1.1", "1.10", "2"],
        ["1", "2", "3"],
        ["0.5", "1.5", "2"],
        ["9007199254740992", "9007199254740993", "1"],
        ["2024-02-28", "2024-02-29", "2024-03-01"],
    ],
)
def test_labels_survive_a_file_and_match_one_at_a_time(labels, run):
    """In a balanced design, a level's prediction is its mean shrunk by 1 − MSW / MSB. Here these are 2 and 200."""
    rows = [f"{label},{10 * i + error}" for i, label in enumerate(labels) for error in (-1, 1)]
    Path("given.csv").write_text("\n".join(["g,y", *rows, ",5"]))
    assert "g: 3 levels" in run("fit", "given.csv", "y ~ (1 | g)", "--save", "model.nc").out
    for i, label in enumerate(labels):
        Path("new.csv").write_text(f"g\n{label}\n")
        outcome = run("predict", "model.nc", "new.csv")
        assert outcome.csv["prediction"][0] == pytest.approx(10 + 0.99 * 10 * (i - 1), abs=1e-4) and not outcome.err


@pytest.mark.parametrize(("fitted", "new"), [("parquet", "csv"), ("csv", "parquet")])
@pytest.mark.parametrize(
    ("labels", "text"),
    [([1.0, 2.0, 3.0], ["3", "new"]), (pd.date_range("2024-02-28", periods=3), ["2024-03-01", "2025-01-01"])],
)
def test_numbers_and_dates_match_between_kinds_of_file(labels, text, fitted, new, run):
    data = pd.DataFrame({"g": np.repeat(labels, 2), "y": [-1, 1, 9, 11, 19, 21]})
    data.to_parquet("given.parquet")
    data.to_csv("given.csv", index=False)
    data[-1:].to_parquet("new.parquet")
    Path("new.csv").write_text("\n".join(["g", *text]))
    run("fit", f"given.{fitted}", "y ~ (1 | g)", "--save", "model.nc")
    assert run("predict", "model.nc", f"new.{new}").csv["prediction"][0] == pytest.approx(19.9, abs=1e-4)


def test_a_column_that_is_a_number_and_a_factor_and_labels_before_a_bar(run):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"month": np.arange(96) % 12 + 1, "f": rng.choice(["01", "1"], 96), "y": rng.normal(size=96)})
    data.assign(month=data["month"].map("{:02}".format)).to_csv("given.csv", index=False)
    formula = "y ~ month + (C(f) || month)"
    assert run("fit", "given.csv", formula, "--save", "model.nc").status == 0
    Path("new.csv").write_text("month,f\n3,01\n")
    expected = bg.GLM(formula, data).fit().predict({"month": 3, "f": "01"})
    np.testing.assert_allclose(run("predict", "model.nc", "new.csv").csv["prediction"], expected)


def test_advice_names_the_options():
    advice = "lower quadrature=, pass groups='zero', or use fit(reml=False)"
    assert in_command_terms(advice) == "lower --quadrature, pass --groups zero, or use --ml"
