"""Figures and the report of models in parts, with limits or with smooths."""

import re

import numpy as np
import pytest
import structured
from statsmodels.duration.survfunc import SurvfuncRight

import bayesglm as bg
from bayesglm.report import render

DATA = structured.table()


@pytest.mark.parametrize(("name", "method"), [*((name, "fit") for name in structured.MODELS), ("smooths", "sample")])
def test_the_report_lacks_nothing(name, method):
    result = structured.result(name, method)
    page = render(result)
    assert 'class="absent"' not in page
    assert ('<figure class="smooths"' in page) == bool(len(result.smooths))
    assert ('id="tests"' in page) == (method == "fit" and result.model.is_flat)
    assert 'id="effects"' in page


def test_a_smooths_curve_is_the_prediction_less_the_intercept():
    fit = bg.GLM("y ~ s(x)", DATA).fit()
    x, curve = fit.plot("smooths").axes[0].lines[0].get_data()
    assert np.array(curve) == pytest.approx(fit.predict({"x": x}).to_numpy() - fit.coef["Intercept"])


def test_the_steps_are_kaplan_and_meiers_and_the_curves_weibulls():
    fit = bg.GLM("time ~ x", DATA, "weibull", event="seen").fit()
    times, steps = fit.plot("predictive").axes[0].lines[0].get_data()
    theirs = SurvfuncRight(DATA.time, DATA.seen)
    assert steps == pytest.approx(np.r_[1, theirs.surv_prob][np.searchsorted(theirs.surv_times, times, "right")])
    times, curve = fit.plot("survival", new={"x": [0, 1]}).axes[0].lines[1].get_data()
    assert curve == pytest.approx(np.exp(-((times / np.exp(fit.coef.sum())) ** fit.aux["shape"])))


def test_a_large_factor_is_folded_away_and_left_out_of_the_forest():
    fit = bg.GLM("y ~ x + site", DATA.assign(site=[f"s{i % 40}" for i in range(len(DATA))])).fit()
    shown = re.sub(r"(?s)<details>.*?</details>", "", page := render(fit))
    assert "site[T.s7]" in page
    assert "site[T.s7]" not in shown
    assert [label.get_text() for axes in fit.plot("forest").axes for label in axes.get_yticklabels()] == [
        "Intercept",
        "x",
    ]
    assert len(fit.plot("forest", terms="site").axes[0].get_yticklabels()) == 39


def test_a_few_far_dots_do_not_squeeze_the_band():
    figure = bg.GLM("y ~ x", DATA.assign(y=DATA.y.mask(DATA.index == 0, 90.0))).fit().plot("effect")
    assert figure.axes[0].get_ylim()[1] < 10
    assert "The axis leaves out" in figure.get_supxlabel()


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [("smooths", {}, r"no term such as s\(x\)"), ("survival", {"new": DATA}, "240 rows")],
)
def test_refusals(kind, options, cause):
    with pytest.raises(bg.BayesGLMError, match=cause):
        structured.result("tobit").plot(kind, **options)


def test_each_block_has_its_own_kind_of_ratio():
    counts = DATA.assign(n=np.random.default_rng(0).poisson(1.5, len(DATA)))
    page = render(bg.GLM(["n ~ x", "zero ~ x"], counts, "hurdle_poisson").fit(), exponentiate=True)
    assert "In the first block, each slope is shown as the ratio" in page
    assert "For zero, each slope is shown as an odds ratio" in page
    assert "censored" not in page


@pytest.mark.parametrize("limits", [{}, {"censored": (0, None)}])
def test_only_censored_dots_are_called_so(limits):
    fit = bg.GLM(["y ~ x", "sigma ~ x"], DATA, **limits).fit()
    assert ("censored" in fit.plot("effect").get_supxlabel()) == ("before censoring" in render(fit)) == bool(limits)
