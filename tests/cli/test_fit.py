from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf

import bayesglm as bg
from bayesglm.cli.priors import parse_priors

TABLE = samples.small_table()
POISSON = ("fit", "data.csv", "k ~ x", "--family", "poisson")
JSON = ("--format", "json")


@pytest.mark.parametrize(
    ("formula", "options", "coef", "se"),
    [
        # R: glm(k ~ x, poisson), and with offset = log(t)
        ("k ~ x", "--family poisson", [0.5625155, 0.1873258], [0.3180473, 0.0349673]),
        ("k ~ x", "--family poisson --exposure t", [0.1173633, 0.1184406], None),
        # R: lm(z ~ x, weights = w), and lm on the repeated rows
        ("z ~ x", "--variance-weights w", [0.0283688, 1.2436879], [0.6476810, 0.0873333]),
        ("z ~ x", "--frequency-weights w", [0.0283688, 1.2436879], [0.4967487, 0.0669816]),
        ("z ~ x", "--sampling-weights w", [0.0283688, 1.2436879], None),
        # R: lm(z ~ x) has the slope 1.2251748
        ("z ~ x", "--offset x", [0.1696970, 0.2251748], [0.7353632, 0.0999162]),
        # R: glm(z ~ x, Gamma("log")) and glm(b ~ x, binomial)
        ("z ~ x", "--family gamma --link log", [0.8225752, 0.1716096], None),
        ("b ~ x", "--family bernoulli --levels b=1,0", [2.1443982, -0.3299074], None),
    ],
)
def test_model_options_give_rs_numbers(run, formula, options, coef, se):
    outcome = run("fit", "data.csv", formula, *options.split(), *JSON)
    assert outcome.json["coef"] == pytest.approx(dict(zip(["Intercept", "x"], coef)), abs=1e-5)
    assert se is None or list(outcome.json["se"].values()) == pytest.approx(se, abs=1e-6)
    assert outcome.err == ""


def test_trials(run):
    expected = smf.glm("b + I(t - b) ~ x", TABLE, family=sm.families.Binomial()).fit()
    found = run("fit", "data.csv", "b ~ x", "--family", "binomial", "--trials", "t", *JSON).json
    assert found["coef"] == pytest.approx(expected.params.to_dict())


def test_kinds_of_standard_error(run):
    model = smf.glm("k ~ x", TABLE, family=sm.families.Poisson())
    assert run(*POISSON, "--se", "quasi", *JSON).json["se"] == pytest.approx(model.fit(scale="X2").bse.to_dict(), 1e-5)
    library = bg.GLM("k ~ x", TABLE, "poisson")
    assert run(*POISSON, "--se", "robust", *JSON).json["se"] == pytest.approx(library.fit(se="robust").se.to_dict())
    assert run(*POISSON, "--cluster", "g", *JSON).json["se"] == pytest.approx(library.fit(cluster="g").se.to_dict())


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_every_family_fits_and_predicts_as_the_library_does(run, family):
    data, fit = samples.simulate(family), samples.model(family).fit()
    data.to_csv("sample.csv", index=False)
    trials = ["--trials", "m"] * (family == "binomial")
    command = ("fit", "sample.csv", f"{samples.RESPONSES.get(family, 'y')} ~ x + u + g", "--family", family, *trials)
    assert run(*command, *JSON).json["coef"] == pytest.approx(fit.summary()["estimate"].to_dict())
    assert run(*command, "--format", "csv").csv["term"].tolist() == fit.summary().index.tolist()
    assert run(*command, "--save", "model.nc").out == f"{fit}\n"
    kind = "mean" if family == "categorical" else "observation"
    expected = np.column_stack([fit.predict(data), fit.interval(data, kind=kind)])
    np.testing.assert_allclose(run("predict", "model.nc", "sample.csv", "--interval", kind).csv, expected, 1e-9)


def test_exponentiate_changes_the_summary_but_not_coef(run):
    found = run(*POISSON, "--exponentiate", "--prob", "0.9", *JSON).json
    ratio = found["summary"]["x"]
    assert found["coef"]["x"] == pytest.approx(0.1873258)
    assert [ratio["estimate"], ratio["upper"]] == pytest.approx(np.exp([0.1873258, 0.1873258 + 1.644854 * 0.0349673]))
    table = run(*POISSON, "--exponentiate", "--prob", "0.9").out
    assert "1.206" in table and " 95%" in table and "97.5%" not in table and "exponentiated" in table


def test_profile_intervals(run):
    expected = bg.GLM("k ~ x", TABLE, "poisson").fit().summary(interval="profile")
    np.testing.assert_allclose(
        run(*POISSON, "--interval", "profile", "--format", "csv").csv["lower"], expected["lower"]
    )


def test_json_has_null_for_a_collinear_column(run):
    outcome = run("fit", "data.csv", "k ~ x + I(2 * x)", "--family", "poisson", *JSON)
    assert list(outcome.json["coef"].values()) == [pytest.approx(0.5625155), pytest.approx(0.1873258), None]
    assert outcome.err.count("\n") == 1 and "I(2 * x)" in outcome.err


def test_overdispersion_is_told_in_every_format_with_the_option(run):
    bg.datasets.load("randhie").head(300).to_csv("visits.csv", index=False)
    command = ("fit", "visits.csv", "mdvis ~ disea", "--family", "poisson")
    assert "--se quasi" in run(*command).out
    assert "--se quasi" in run(*command, "--format", "csv").err
    assert "over-dispersed" in run(*command, "--approximate", "--seed", "1", *JSON).err


def test_sampling_finds_the_exact_posterior_and_repeats_with_a_seed(run):
    # A count's mean under a flat prior on its logarithm is Gamma(87, 12), so E log = digamma(87) - log 12.
    command = ("fit", "data.csv", "k ~ 1", "--family", "poisson", "--seed", "3")
    sampled = (*command, "--sample", "--draws", "1500", "--chains", "2")
    found = run(*sampled, *JSON).json
    assert found["coef"]["Intercept"] == pytest.approx(1.97524, abs=0.015)
    assert found["diagnostics"]["draws"] == 3000 and found == run(*sampled, *JSON).json
    assert "2.5%" not in run(*sampled, "--exponentiate", "--prob", "0.8").out
    found = run(*command, "--approximate", "--draws", "2000", *JSON).json
    assert found["coef"]["Intercept"] == pytest.approx(1.97524, abs=0.015)
    assert (found["diagnostics"]["method"], found["diagnostics"]["draws"]) == ("importance", 2000)


def test_priors_reach_the_model(run, fit_text):
    assert run(*POISSON, "--prior", "x=Normal(-1, 1e-6)", *JSON).json["coef"]["x"] == pytest.approx(-1)
    separated = "g,y\n" + "".join(f"{g},{y}\n" for g, y in zip("aaaabbbb", "01011111"))
    assert "--priors weak" in fit_text(separated, "y ~ g", "--family", "bernoulli").refusal
    firth = fit_text(separated, "y ~ g", "--family", "bernoulli", "--priors", "jeffreys")
    assert firth.json["coef"]["g[T.b]"] == pytest.approx(np.log(4.5 / 0.5))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], "flat"),
        (["weak"], "weak"),
        (["Normal(0, 2.5)"], {"*": bg.priors.Normal(0, 2.5)}),
        (["Conjugate(0.25, weight=2)"], bg.priors.Conjugate(0.25, 2)),
        (["weak", "sigma = HalfNormal(2)"], {"*": "weak", "sigma": bg.priors.HalfNormal(2)}),
        (["flat", "x=weak", "g[T.b]=Flat"], {"x": "weak", "g[T.b]": bg.priors.Flat()}),
        (["bs(x, df=4)=StudentT(7, mu=-1, sigma=2)"], {"bs(x, df=4)": bg.priors.StudentT(7, -1, 2)}),
    ],
)
def test_priors_are_parsed(texts, expected):
    assert parse_priors(texts) == expected


def test_a_prior_is_never_evaluated(run):
    for text in ("x=Normal(open('ran', 'w'), 1)", "x=open('ran', 'w')", "x=Normal(0, 1 + 1)", "x=Normal(*[0, 1])"):
        assert "prior" in run(*POISSON, "--prior", text).refusal
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--family poison", "did you mean 'poisson'"),
        ("--link logit", "logit"),
        ("--priors strong", "strong"),
        ("--prior x=Norml(0,1)", "did you mean 'Normal'"),
        ("--prior x=Normal(0)", "Normal(mu, sigma)"),
        ("--prior x=Normal(0,-1)", "sigma"),
        ("--prior q=Normal(0,1)", "'q'"),
        ("--prior x=weak --prior x=Flat", "two priors"),
        ("--levels g", "--levels g=low,mid,high"),
        ("--levels q=a,b", "'q'"),
        ("--exposure years", "no column 'years'"),
        ("--trials t", "--trials is for"),
        ("--draws 10", "--sample"),
        ("--approximate --chains 2", "--chains needs --sample"),
        ("--sample --approximate", "not allowed"),
        ("--sample --se robust", "--se"),
        ("--sample --draws 0", "draws"),
        ("--sample --seed -1", "seed"),
        ("--include-data", "--save"),
        ("--link identity --exponentiate", "identity link"),
        ("--prob 95", "0.95"),
        ("--family quasipoisson", "use --family poisson and --se quasi"),
        ("--sep ab", "one ASCII character"),
        ("--encoding base64", "unknown encoding"),
        ("--thousands .", "--decimal"),
        ("--colour", "--colour"),
    ],
)
def test_a_bad_option_is_refused_in_one_line(run, options, words):
    outcome = run(*POISSON, *options.split())
    assert words in outcome.refusal and outcome.err.count("\n") == 1


def test_an_ordinal_response_asks_for_levels_and_takes_them(run):
    data = samples.simulate("ordinal")
    data.assign(y=np.array(["none", "low, really", "mid", "high"])[data["y"]]).to_csv("rated.csv", index=False)
    command = ("fit", "rated.csv", "y ~ x", "--family", "ordinal", *JSON)
    assert "--levels y=" in run(*command).refusal
    found = run(*command, "--levels", 'y=none, "low, really", mid, high').json
    assert found["coef"] == pytest.approx(bg.GLM("y ~ x", data, "ordinal").fit().coef.to_dict())


def test_a_cell_in_a_message_is_not_rewritten_as_an_option(fit_text):
    assert "'link=x'" in fit_text("y\n1\n2\nlink=x\n", "y ~ 1").refusal


def test_names_cannot_become_formulas_or_drive_the_terminal(run):
    pd.DataFrame({"z": -TABLE["z"], "=1+1": TABLE["x"], "g": TABLE["g"] + "\x1b[2J"}).to_csv("odd.csv", index=False)
    table = run("fit", "odd.csv", "z ~ `=1+1`", "--format", "csv").csv
    assert table["term"].tolist() == ["Intercept", "'=1+1"]
    assert table["estimate"].tolist() == pytest.approx([-0.1696970, -1.2251748], abs=1e-6)
    printed = run("fit", "odd.csv", "z ~ g").out
    assert "\x1b" not in printed and r"g[T.b\x1b[2J]" in printed


def test_save_holds_the_rows_only_when_asked(run):
    run(*POISSON, "--save", "bare.nc")
    run(*POISSON, "--save", "full.nc", "--include-data")
    assert len(bg.load("full.nc").residuals()) == 12
    with pytest.raises(bg.BayesGLMError):
        bg.load("bare.nc").residuals()


def test_report(run):
    outcome = run(*POISSON, "--report", "fit.html")
    page = Path("fit.html").read_text(encoding="utf-8")
    assert (outcome.status, outcome.err) == (0, "") and "0.18733" in outcome.out
    assert "0.18733" in page and page.rstrip().endswith("</html>")


def test_the_report_follows_the_options_of_the_table(run):
    run(*POISSON, "--exponentiate", "--prob", "0.9", "--report", "fit.html")
    page = Path("fit.html").read_text(encoding="utf-8")
    ratio, upper = np.exp([0.1873258, 0.1873258 + 1.644854 * 0.0349673])
    assert f"<td>{ratio:.5g}</td>" in page and f"<td>{upper:.5g}</td>" in page
    assert "5% and 95% bound the 90% interval" in page and "97.5%" not in page


def test_a_logged_response_has_ratios(run):
    summary = run("fit", "data.csv", "log(z) ~ x", "--exponentiate", *JSON).json["summary"]
    assert summary["x"]["estimate"] == pytest.approx(np.exp(np.polyfit(TABLE["x"], np.log(TABLE["z"]), 1)[0]))


def test_amounts_that_are_not_whole_fit_by_quasi_likelihood(run):
    command = ("fit", "data.csv", "z ~ x", "--family", "poisson", *JSON)
    assert "--se" in run(*command).refusal
    expected = smf.glm("z ~ x", TABLE, family=sm.families.Poisson()).fit(scale="X2")
    found = run(*command, "--se", "quasi").json
    assert found["se"] == pytest.approx(expected.bse.to_dict(), 1e-5) and found["aic"] is None
