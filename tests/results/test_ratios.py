import numpy as np
import pytest
import samples
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg
from bayesglm.report import render

DATA = samples.small_table()
ESTIMATE = ["estimate", "se", "lower", "upper"]


def test_a_ratio_with_no_mean_is_given_by_its_median():
    data = {"treated": [0, 1], "cured": [10, 20], "n": [20, 20]}
    posterior = bg.GLM("cured ~ treated", data, "binomial", priors="weak", trials="n").sample(seed=1)
    draws = np.exp(posterior.trace.posterior["coef"].sel(term="treated").values.ravel())
    expected = [
        np.median(draws),
        stats.median_abs_deviation(draws, scale="normal"),
        *np.quantile(draws, [0.025, 0.975]),
    ]
    table = posterior.summary(exponentiate=True)
    assert_allclose(table.loc["coef[treated]", ["median", "mad_sd", "eti95_lb", "eti95_ub"]], expected)
    assert_allclose(posterior.contrast("treated", exponentiate=True).drop(columns="p_positive"), [expected])
    forest = posterior.plot("forest", exponentiate=True)
    assert_allclose(forest.axes[1].lines[0].get_xdata(), expected[0])
    assert "medians" in forest.get_supxlabel()


def test_a_logged_response_gives_ratios_of_geometric_means(infer):
    expected = smf.ols("np.log(z) ~ x", DATA).fit()
    table = bg.GLM("log(z) ~ x", DATA).fit().summary(exponentiate=True)
    assert_allclose(table[["estimate", "lower", "upper"]], np.exp(np.c_[expected.params, expected.conf_int()]))
    result = infer(bg.GLM("log(z) ~ x", DATA))
    assert_allclose(result.contrast("x", exponentiate=True)["estimate"], np.exp(expected.params["x"]), rtol=0.01)
    with pytest.raises(bg.BayesGLMError, match=r"no natural zero.*exponentiate=True.*geometric means of z"):
        result.effects("x", scale="ratio")


def test_the_report_names_the_shifted_response():
    assert "ratio of geometric means of k + 1" in render(bg.GLM("log1p(k) ~ 1", DATA).fit(), exponentiate=True)


@pytest.mark.parametrize("response", ["log10(z)", "log2(z)", "log(z, 3)", "scale(z)", "asinh(z)", "I(2 * log(z))"])
def test_a_response_with_no_natural_zero_has_no_ratios(response):
    fit = bg.GLM(f"{response} ~ x", DATA).fit()
    with pytest.raises(bg.BayesGLMError, match="natural logarithm"):
        fit.summary(exponentiate=True)
    with pytest.raises(bg.BayesGLMError, match="no natural zero"):
        fit.effects(scale="ratio")


@pytest.mark.parametrize(
    ("offset", "exposure"),
    [("offset(log(t))", "t"), ("offset(np.log(t / 10))", "t / 10"), ("offset(log(t)) + offset(log(w))", "t * w")],
)
def test_a_logged_offset_is_an_exposure(offset, exposure):
    data = DATA.eval(f"e = {exposure}")
    written = bg.GLM(f"k ~ x + g + {offset}", data, "poisson").fit()
    named = bg.GLM("k ~ x + g", data, "poisson", exposure="e").fit()
    assert "rate difference" in written.effects()["quantity"].tolist()
    assert_allclose(written.effects()[ESTIMATE], named.effects()[ESTIMATE], rtol=1e-6)
    for new in (None, data[["x", "g"]]):
        assert_allclose(written.interval(new, exposure=2), named.interval(new, exposure=2), rtol=1e-7)
    for line in (0, -1):  # the dots and the curve
        assert_allclose(*(fit.plot("effect").axes[0].lines[line].get_ydata() for fit in (written, named)), rtol=1e-6)
    with pytest.raises(bg.BayesGLMError, match="no column 't', the model's exposure"):
        written.predict(data[["x", "g"]])


def test_any_other_offset_in_the_formula_can_be_given():
    fit = bg.GLM("z ~ x + offset(log(t))", DATA).fit()
    intercept, slope = np.polyfit(DATA["x"], DATA["z"] - np.log(DATA["t"]), 1)[::-1]
    assert_allclose(fit.predict({"x": [3]}, offset=1), intercept + 3 * slope + 1)
    assert fit.effects()["quantity"].tolist() == ["slope"]
