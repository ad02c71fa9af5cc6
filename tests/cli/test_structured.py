"""The command gives what the library does for further formulas, limits, tests and effects."""

import io

import pandas as pd
import pytest
import structured

import bayesglm as bg

DATA = structured.table()


@pytest.fixture
def command(run):
    DATA.to_csv("data.csv", index=False)
    return run


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("inflated", ["--family", "zero_inflated_negative_binomial"]),
        ("lifetimes", ["--family", "weibull", "--event", "seen", "--truncated", "entry", "none"]),
        ("tobit", ["--censored", "0", "None"]),
        ("smooths", []),
        ("ridge", ["--prior", "Ridge()"]),
    ],
)
def test_a_fit_and_its_predictions(command, name, options):
    formula, fit = structured.MODELS[name][0], structured.result(name)
    formulas = [formula] if isinstance(formula, str) else formula
    found = command("fit", "data.csv", *formulas, *options, "--format", "json", "--save", "model.nc").json
    assert found["formula"] == formula
    assert found["coef"] == pytest.approx(fit.coef.to_dict(), rel=1e-5)
    assert list(found.get("smooths", [])) == fit.smooths.index.tolist()
    predicted = pd.read_csv(io.StringIO(command("predict", "model.nc", "data.csv").out))
    assert predicted["prediction"].tolist() == pytest.approx(fit.predict(DATA).tolist(), rel=1e-4, abs=1e-5)


def test_a_part_and_survival_are_predicted(command):
    command("fit", "data.csv", "time ~ x", "shape ~ z", "--family", "weibull", "--event", "seen", "--save", "model.nc")
    fit = bg.load("model.nc")
    shapes = pd.read_csv(io.StringIO(command("predict", "model.nc", "data.csv", "--part", "shape").out))
    assert shapes["prediction"].tolist() == pytest.approx(fit.predict(DATA, part="shape").tolist())
    curves = pd.read_csv(io.StringIO(command("predict", "model.nc", "data.csv", "--survival", "1.5").out))
    assert curves.columns.tolist() == ["prediction", "survival[1.5]", "survival_lower[1.5]", "survival_upper[1.5]"]
    assert curves.iloc[:, 1:].to_numpy() == pytest.approx(fit.survival(DATA, [1.5]).iloc[:, 1:].to_numpy())


def test_tests_and_effects_in_each_format(command):
    fit, model = bg.GLM("y ~ x + g", DATA).fit(), ("fit", "data.csv", "y ~ x + g")
    found = command(*model, "--anova", "--effects", "g", "--contrast", "pairwise", "--format", "json").json
    assert [row["p_value"] for row in found["anova"]] == pytest.approx(fit.anova()["p_value"].tolist())
    expected = fit.effects("g", contrast="pairwise")["estimate"].tolist()
    assert [row["estimate"] for row in found["effects"]] == pytest.approx(expected)
    table = pd.read_csv(io.StringIO(command(*model, "--effects", "--format", "csv").out))
    assert table["estimate"].tolist() == pytest.approx(fit.effects()["estimate"].tolist())
    printed = command(*model, "--anova", "--effects").out
    assert printed.index("tests of terms") < printed.index("effects") < printed.index("b - a")


def test_crossed_clusters(command):
    found = command("fit", "data.csv", "y ~ x", "--cluster", "g", "--cluster", "k", "--format", "json").json
    assert found["se"] == pytest.approx(bg.GLM("y ~ x", DATA).fit(cluster=["g", "k"]).se.to_dict())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["y", "~", "x"], "single quotes"),
        (["y ~ x", "--contrast", "pairwise"], "needs --effects"),
        (["y ~ x", "--anova", "--sample"], "--anova is for the mode"),
        (["y ~ x", "--anova", "--effects", "--format", "csv"], "one table"),
        (["y ~ x", "--censored", "lowest", "none"], "'lowest'"),
    ],
)
def test_refusals(command, arguments, cause):
    assert cause in command("fit", "data.csv", *arguments).refusal


def test_printed_tables_have_every_row(command):
    fit = bg.GLM("y ~ x + g", DATA).fit()
    printed = command("fit", "data.csv", "y ~ x + g", "--anova", "--effects", "g", "--contrast", "pairwise").out
    tests, effects = printed.partition("tests of terms")[2].split("effects")
    assert [line.split()[0] for line in tests.strip().splitlines()[2:]] == ["x", "g"]
    assert len(effects.strip().splitlines()[2:]) == len(fit.effects("g", contrast="pairwise"))


def test_adjusted_effects_on_a_part_within_groups(command):
    formulas, asked = ["y ~ x", "sigma ~ g + x"], {"contrast": "pairwise", "adjust": "tukey", "part": "sigma"}
    options = [word for key, value in asked.items() for word in (f"--{key}", value)]
    found = command("fit", "data.csv", *formulas, "--effects", "g", "--by", "seen", *options, "--format", "csv").csv
    expected = bg.GLM(formulas, DATA).fit().effects("g", by="seen", **asked)
    assert found["upper"].tolist() == pytest.approx(expected["upper"].tolist())


@pytest.mark.parametrize(
    ("formula", "family", "added"),
    [
        ("y ~ x", "normal", []),
        ("y ~ s(x)", "normal", ["s(x)", "sigma"]),
        ("time ~ x", "weibull", ["shape"]),
        ("I(1.0 * (y > 0) + (y > 1)) ~ s(x)", "ordinal", ["s(x)", "cutpoints[0.0|1.0]", "cutpoints[1.0|2.0]"]),
    ],
)
def test_csv_holds_smooths_and_constant_parameters(command, formula, family, added):
    model = ("fit", "data.csv", formula, "--family", family, "--format")
    table, found = command(*model, "csv").csv.set_index("term"), command(*model, "json").json
    assert table.index.tolist() == [*found["summary"], *added]
    for name, smooth in found.get("smooths", {}).items():
        assert table.loc[name, list(smooth)].to_dict() == pytest.approx(smooth)
    for name in found["aux"].keys() & added:
        assert table.loc[name, ["estimate", "se"]].tolist() == pytest.approx(
            [found["aux"][name], found["aux_se"][name]]
        )


@pytest.mark.parametrize(("written", "low"), [("-1e-1", -0.1), ("-Inf", None)])
def test_a_negative_limit_is_no_option(command, written, low):
    found = command("fit", "data.csv", "y ~ x", "--censored", written, "2", "--format", "json").json
    assert found["loglik"] == pytest.approx(bg.GLM("y ~ x", DATA, censored=(low, 2)).fit().loglik)


def test_a_column_named_as_a_parameter_keeps_its_own_row(run):
    DATA.assign(shape=DATA["x"]).to_csv("named.csv", index=False)
    table = run("fit", "named.csv", "time ~ shape", "--family", "weibull", "--format", "csv").csv
    assert table["term"].tolist() == ["Intercept", "shape", "aux[shape]"]


def test_a_warning_that_is_a_note_too_is_told_once(run):
    pd.DataFrame({"k": [1, 2, 3, 2, 4, 3]}).to_csv("counts.csv", index=False)
    told = run("fit", "counts.csv", "k ~ 1", "--family", "zero_inflated_poisson", "--format", "csv").err
    assert told.count("no excess of zeros") == 1
