import numpy as np
import pandas as pd
import pytest
import samples
from scipy import stats

import bayesglm as bg
from bayesglm.report import render
from bayesglm.report.findings import findings

SPREADS = ["sd_firm[Intercept]", "sd_firm[decade]", "corr_firm[Intercept, decade]"]


@pytest.fixture(scope="module")
def model():
    data = bg.datasets.load("grunfeld").eval("decade = (year - 1945) / 10")
    return bg.GLM("log(invest) ~ log(value) + decade + (decade | firm)", data)


@pytest.fixture(scope="module")
def fit(model):
    return model.fit()


@pytest.fixture(scope="module")
def posterior(model):
    return model.sample(seed=1)


@pytest.fixture(scope="module")
def pairs():
    """A true model with two rows in each level, where effects bend far to their own rows."""
    rng, g = np.random.default_rng(0), np.arange(4000) // 2
    return bg.GLM("y ~ (1 | g)", {"g": g, "y": rng.standard_normal(2000)[g] + rng.standard_normal(4000)}).fit()


def names(axes):
    return [tick.get_text() for tick in axes.get_yticklabels()]


def ends(axes):
    return np.array(axes.collections[0].get_segments())[..., 0]


def test_levels_stand_in_order_with_their_names_and_intervals(fit):
    figure, group = fit.plot("groups", term="firm", prob=0.9), fit.groups["firm"]
    order = names(figure.axes[0])
    assert order == group.coef.sort_values("Intercept").index.tolist()
    for axes, term in zip(figure.axes, ["Intercept", "decade"], strict=True):
        coef, se = group.coef.loc[order, term], group.se.loc[order, term]
        assert axes.get_title() == term
        np.testing.assert_allclose(axes.lines[-1].get_xdata(), coef)
        np.testing.assert_allclose(ends(axes), group.interval(0.9).xs(term, axis=1, level=1).loc[order])
        assert (np.diff(ends(axes))[:, 0] > 2 * stats.norm.ppf(0.95) * se).all()


def test_thousands_of_levels_are_thinned_and_keep_their_extremes(pairs):
    figure, coef = pairs.plot("groups"), pairs.groups["g"].coef["Intercept"]
    shown = figure.axes[0].lines[-1].get_xdata()
    assert (np.diff(shown) >= 0).all() and (shown[0], shown[-1]) == (coef.min(), coef.max())
    assert "500 of 2,000 levels" in " ".join(figure.get_supxlabel().split()) and figure.get_figheight() < 6


def test_refusals(fit):
    with pytest.raises(bg.BayesGLMError, match="did you mean 'firm'"):
        fit.plot("groups", term="frim")
    with pytest.raises(bg.BayesGLMError, match="no term such as"):
        samples.model("normal").fit().plot("groups")


def test_parameters_include_sds_and_correlations_and_no_level(fit, posterior):
    for result in (fit, posterior):
        assert [name for axes in result.plot("forest").axes[2:] for name in names(axes)] == SPREADS
    for kind in ("posterior", "trace", "rank"):
        titles = [axes.get_title().replace("\n", " ") for axes in posterior.plot(kind).axes]
        assert titles == ["Intercept", "log(value)", "decade", "sigma", *SPREADS]
    assert names(posterior.plot("forest", terms="sd_firm").axes[0]) == SPREADS[:2]


def test_a_fit_is_drawn_with_satterthwaites_t(fit):
    """lmerTest gives this slope 10.6106 degrees of freedom; see tests/cli/groups.R."""
    t = stats.t(10.6106, 0.4385195, 0.06299764)
    np.testing.assert_allclose(ends(fit.plot("forest", terms="decade").axes[0])[0], t.interval(0.95), 1e-4)
    x, height = fit.plot("posterior", terms="decade").axes[0].lines[0].get_data()
    np.testing.assert_allclose(height, t.pdf(x) / t.pdf(t.mean()), 1e-2)


def test_an_effect_follows_the_choice_of_groups():
    """Under the log link, the population's mean is exp(sd² / 2) times that of a level with no effect."""
    rng, g = np.random.default_rng(0), np.arange(300) % 20
    data = pd.DataFrame({"g": g, "x": rng.uniform(size=300), "k": rng.poisson(np.exp(1 + rng.standard_normal(20)[g]))})
    fit = bg.GLM("k ~ x + (1 | g)", data, "poisson").fit()
    curves = {own: fit.plot("effect", groups=own).axes[0].lines[-1].get_data() for own in ("fitted", "average", "zero")}
    x, group = curves["zero"][0], fit.groups["g"]
    typical = np.exp(fit.coef["Intercept"] + fit.coef["x"] * x)
    factors = {"zero": 1, "average": np.exp(group.sd.item() ** 2 / 2), "fitted": np.exp(group.coef).mean().item()}
    for own, factor in factors.items():
        np.testing.assert_allclose(curves[own][1], factor * typical, 1e-6)


def test_a_true_model_passes_its_checks_however_small_its_levels(pairs):
    scatter, quantiles = pairs.plot("residuals").axes
    fitted, residual = scatter.lines[0].get_data()
    assert abs(np.corrcoef(fitted, residual)[0, 1]) < 0.06  # about 0.5 at the estimated effects
    assert residual.std() == pytest.approx(1, abs=0.06)
    grid, found = quantiles.lines[-1].get_data()
    assert abs(found - grid).max() < stats.kstwobign.isf(0.001) / np.sqrt(4000)
    assert {finding.grade for finding in findings(pairs)} == {"good"}


def test_a_fit_does_not_blame_a_true_model_for_its_own_approximation():
    rng = np.random.default_rng(0)
    data = {"row": np.arange(3000), "k": rng.poisson(np.exp(rng.standard_normal(3000)))}
    fit = bg.GLM("k ~ (1 | row)", data, "poisson").fit()
    assert "poor" not in {finding.grade for finding in findings(fit)}
    assert all("sample()" in fit.plot(kind).get_supxlabel() for kind in ("predictive", "residuals"))


@pytest.mark.parametrize("family", ["binomial", "gamma", "ordinal", "categorical", "multivariate_normal"])
def test_other_families(family):
    data = samples.simulate(family, n=120).assign(h=np.arange(120) % 8)
    page = render(samples.model(family, data=data, terms="x + (1 | h)").fit())
    assert page.count("<figure") == 5 and 'class="absent"' not in page


def test_the_report(fit, posterior, tmp_path):
    page = render(fit)
    assert all(part in page for part in ("Restricted maximum likelihood", "firm: 11 levels", '<figure class="groups"'))
    posterior.save(tmp_path / "result.nc")
    page = render(bg.load(tmp_path / "result.nc"))
    assert all(part in page for part in (*SPREADS, "agree on the group effects", '<figure class="groups"'))
    assert "IBM" not in page.partition("<figure")[0]


def test_a_variance_at_zero_is_no_fault():
    fit = bg.GLM("y ~ (1 | g)", {"g": list("aabbccdd"), "y": [1, 3, 3, 1.1, 0.9, 3, 1, 3.1]}).fit()
    assert [finding.grade for finding in findings(fit) if "at zero" in finding.text] == ["note"]
    assert fit.plot("groups").axes and fit.plot("forest").axes
