import copy
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_array_equal

import bayesglm as bg

DATA = samples.small_table()


@pytest.mark.parametrize("kind", ["fit", "posterior"])
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_a_result_prints_and_survives_pickling(result_of, family, kind):
    result = result_of(family, kind)
    text = repr(result)
    assert all(part in text for part in (f"{family} family", "g[T.q]", "g = 'p'", "120 rows", "97.5%"))
    assert all(name in text for name in result.summary().index)
    assert "<table" in result._repr_html_()
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert repr(twin) == text
        assert_array_equal(twin.predict(), result.predict())


def test_the_summary_names_the_success_and_the_reference_class(infer):
    data = DATA.assign(b=DATA["b"].map({0: "no", 1: "yes"}))
    assert "the success is 'yes'" in repr(infer(bg.GLM("b ~ x", data, "bernoulli")))
    assert "the reference class is 'c'" in repr(infer(bg.GLM("g ~ x", data, "categorical")))


def test_over_dispersion_is_noted_with_its_remedy(result_of):
    data = samples.simulate("negative_binomial")
    poisson = samples.model("poisson", data=data)
    assert "over-dispersed" in repr(poisson.fit())
    assert "negative_binomial" in repr(poisson.fit())
    assert 'se="quasi"' in repr(samples.model("binomial", data=data.assign(m=40)).fit())
    for fit in (poisson.fit(se="quasi"), poisson.fit(se="robust"), result_of("poisson"), result_of("binomial")):
        assert "over-dispersed" not in repr(fit)


def test_users_text_stays_text(infer):
    data = DATA.assign(g=DATA["g"].map({"a": "<b>", "b": "<script>", "c": "\x1b[2J"}))
    result = infer(bg.GLM("z ~ g + I(x<5)", data, levels={"g": ["<b>", "<script>", "\x1b[2J"]}))
    page = result._repr_html_()
    assert "&lt;script&gt;" in page
    assert not any(raw in page for raw in ("<script>", "<b>", "x<5"))
    assert "\x1b" not in repr(result)


def test_a_fit_prints_without_heavy_imports():
    script = """
import sys, bayesglm as bg
fit = bg.GLM("mdvis ~ idp + disea", bg.datasets.load("randhie"), "poisson").fit()
repr(fit), fit.interval(), fit.effects(), fit.anova()
print(*{"arviz", "arviz_stats", "xarray", "pymc", "numba", "matplotlib", "scipy.stats", "dask"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_posterior_notes_over_dispersion(result_of):
    data = samples.simulate("negative_binomial")
    expected = smf.glm("y ~ x + u + g", data, family=sm.families.Poisson()).fit()
    posterior = samples.model("poisson", data=data).approximate(seed=1)
    (note,) = posterior.notes
    assert float(re.search(r"is ([\d.]+) times", note)[1]) == pytest.approx(expected.pearson_chi2 / 195, abs=0.02)
    assert repr(posterior).endswith(f"note: {note}")
    assert samples.model("poisson", data=data, priors="weak").sample_prior(seed=1).notes == []
    assert [family for family in samples.FAMILIES if result_of(family, "posterior").notes] == []


def test_a_gamma_posterior_notes_when_it_is_far_narrower_than_the_fit():
    data = samples.simulate("gamma", n=2000).assign(y=np.random.default_rng(0).lognormal(0, 1.3, 2000))
    model = samples.model("gamma", "log", data=data)
    fit, posterior = model.fit(), model.approximate(seed=1)
    inflation = (fit.se["x"] / posterior.summary()["sd"]["coef[x]"]) ** 2
    assert float(re.search(r"is ([\d.]+) times", posterior.notes[0])[1]) == pytest.approx(inflation, rel=0.1)
    assert fit.notes == []
