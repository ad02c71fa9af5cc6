import io
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse, stats

import bayesglm as bg

CHAINS = ("trace", "rank", "energy")
ROWS = ("predictive", "residuals", "effect")
KINDS = ("forest", "posterior", *CHAINS, *ROWS)


@pytest.fixture(scope="module")
def posterior():
    return samples.model("normal").sample(400, seed=1)


@pytest.fixture(scope="module")
def fit():
    return samples.model("poisson").fit()


def texts(figure):
    """Everything written on the figure, which is first drawn with warnings as errors."""
    with warnings.catch_warnings(action="error"):
        figure.savefig(io.BytesIO(), dpi=30, bbox_inches="tight")
    return [text.get_text() for text in figure.findobj(Text)]


def row_names(figure):
    return [tick.get_text() for axes in figure.axes for tick in axes.get_yticklabels()]


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


def bars(axes):
    return np.array([bar.get_height() for bar in axes.patches])


def band(axes, x):
    """The lower and upper edges of the first filled area, at values of x."""
    outline = pd.DataFrame(axes.collections[0].get_paths()[0].vertices).groupby(0)[1]
    return outline.min()[x].to_numpy(), outline.max()[x].to_numpy()


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_every_family_has_its_plots(family):
    model = samples.model(family, n=150)
    response = samples.RESPONSES.get(family, "y")
    fit, posterior = model.fit(), model.approximate(200, seed=1)
    for figure in (*(fit.plot(kind) for kind in ("forest", *ROWS)), *(posterior.plot(kind) for kind in ROWS)):
        assert isinstance(figure, Figure) and response in figure.get_suptitle()
        assert all(np.isfinite(axes.dataLim.bounds).all() for axes in figure.axes)
    assert any(name.endswith("g[T.q]") for name in titles(posterior.plot("posterior", terms="g")))


@pytest.mark.parametrize("kind", KINDS)
def test_a_plot_leaves_matplotlib_as_it_was(posterior, kind):
    before = dict(matplotlib.rcParams), pyplot.get_fignums(), list(warnings.filters)
    with warnings.catch_warnings(action="error"):
        figure = posterior.plot(kind)
    # A notebook shows pyplot's figures after each cell, so one that it also gets as a value would appear twice.
    assert (dict(matplotlib.rcParams), pyplot.get_fignums(), warnings.filters) == before
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_plots_choose_no_backend_and_print_nothing():
    code = (
        "import os; os.environ.pop('MPLBACKEND', None); import bayesglm as bg, matplotlib\n"
        "result = bg.GLM('foodexp ~ income', bg.datasets.load('engel')).approximate(seed=1)\n"
        "[result.plot(kind)._repr_png_() for kind in ('forest', 'posterior')]\n"
        "print(matplotlib.get_backend(auto_select=False))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("None\n", "")


def test_a_figure_can_be_pickled_and_shown(fit):
    figure = pickle.loads(pickle.dumps(fit.plot("forest")))
    with warnings.catch_warnings(action="ignore"):  # the tests' backend has no window
        figure.show()
    assert pyplot.gcf() is figure
    pyplot.close(figure)


@pytest.mark.parametrize("name", ["plot_trace", "plot_forest", "plot_rank", "plot_pair", "plot_energy"])
def test_arviz_plots_the_trace_as_it_is(posterior, name):
    import arviz

    with warnings.catch_warnings(action="ignore"):
        getattr(arviz, name)(posterior.trace)
    assert any(axes.has_data() for axes in pyplot.gcf().axes)
    pyplot.close("all")


@pytest.mark.parametrize("exponentiate", [False, True])
def test_a_fits_forest_has_the_intervals_of_statsmodels(fit, exponentiate):
    expected = smf.glm("y ~ x + u + g", samples.simulate("poisson"), family=sm.families.Poisson()).fit().conf_int(0.1)
    figure = fit.plot("forest", prob=0.9, exponentiate=exponentiate)
    drawn = np.concatenate([axes.collections[0].get_segments() for axes in figure.axes])[..., 0]
    np.testing.assert_allclose(np.log(drawn) if exponentiate else drawn, expected.loc[row_names(figure)], atol=1e-6)


def test_a_posteriors_forest_has_each_interval_beside_its_name(posterior):
    axes = posterior.plot("forest", terms=["u", "x"]).axes[0]
    for row, name in zip(axes.get_yticks(), ["u", "x"]):
        lines = [line[:, 0] for part in axes.collections for line in part.get_segments() if (line[:, 1] == row).all()]
        draws = posterior.trace.posterior["coef"].sel(term=name)
        np.testing.assert_allclose(np.sort(np.ravel(lines)), np.quantile(draws, [0.025, 0.25, 0.75, 0.975]))
    assert row_names(axes.figure) == ["u", "x"]


def test_a_trace_shows_each_chain_under_its_name(posterior):
    figure = posterior.plot("trace", terms=["sigma", "x"])
    draws = posterior.trace.posterior
    assert titles(figure) == ["sigma", "x"]
    for axes, expected in zip(figure.axes, (draws["sigma"], draws["coef"].sel(term="x"))):
        np.testing.assert_array_equal([line.get_ydata() for line in axes.lines], expected)


def test_a_trace_marks_divergences(posterior):
    diverging = np.zeros((4, 400), bool)
    diverging[2, [17, 300]] = True
    result = replace(posterior, _statistics=posterior._statistics | {"diverging": diverging})
    marks = np.concatenate([part.get_offsets() for part in result.plot("trace", terms="x").axes[0].collections])
    assert marks[:, 0].tolist() == [17, 300]


def test_a_fits_density_is_students_t():
    data = samples.small_table()
    expected = smf.ols("z ~ x", data).fit()
    x, height = bg.GLM("z ~ x", data).fit().plot("posterior", terms="x").axes[0].lines[0].get_data()
    density = stats.t.pdf(x, 10, expected.params["x"], expected.bse["x"])
    np.testing.assert_allclose(height, density / density.max(), rtol=1e-6)


def test_terms_take_terms_coefficients_and_vectors():
    classes = samples.model("categorical").fit()
    assert row_names(classes.plot("forest", terms=["x", "b:u"])) == ["a:x", "b:x", "b:u"]
    ordinal = samples.model("ordinal").approximate(seed=1)
    expected = ["g[T.q]", "g[T.r]", "cutpoints[0|1]", "cutpoints[1|2]", "cutpoints[2|3]"]
    assert row_names(ordinal.plot("forest", terms=["g", "cutpoints"])) == expected
    joint = samples.model("multivariate_normal").approximate(seed=1)
    assert titles(joint.plot("posterior", terms="cov")) == ["cov[a, a]", "cov[a, b]", "cov[b, b]"]


def test_a_hundred_coefficients_stay_readable():
    rng = np.random.default_rng(0)
    result = bg.GLM.from_arrays(rng.standard_normal((400, 100)), rng.standard_normal(400)).fit()
    forest = result.plot("forest")
    forest.draw_without_rendering()
    boxes = [tick.get_window_extent() for tick in forest.axes[0].get_yticklabels()]
    assert len(boxes) == 100 and not any(map(lambda a, b: a.overlaps(b), boxes, boxes[1:]))
    assert "21 of 100" in result.plot("posterior").get_supxlabel()


def test_a_crowded_trace_keeps_the_chain_that_is_stuck():
    rng = np.random.default_rng(0)
    result = bg.GLM.from_arrays(rng.standard_normal((200, 25)), rng.standard_normal(200)).sample(400, seed=1)
    result._parameters[0, :, 24] += 1
    assert "x24" in titles(result.plot("trace")) and len(titles(result.plot("trace"))) == 21


def test_a_rootogram_counts_the_data_and_exposes_overdispersion():
    data = samples.simulate("negative_binomial", n=2000)
    axes = bg.GLM("y ~ 1", data, "poisson").fit().plot("ppc").axes[0]
    counts, predicted = axes.lines[0].get_data()
    np.testing.assert_array_equal(bars(axes), [(data["y"] == count).sum() for count in counts])
    np.testing.assert_allclose(predicted, 2000 * stats.poisson.pmf(counts, data["y"].mean()), atol=6)
    assert bars(axes)[0] > 2 * predicted[0]


@pytest.mark.parametrize("family", ["poisson", "gamma", "categorical"])
def test_frequency_weights_count_as_repeated_rows(family):
    data = samples.simulate(family)
    weighted = samples.model(family, frequency_weights="w").fit()
    repeated = samples.model(family, data=data.loc[data.index.repeat(data["w"])]).fit()
    np.testing.assert_array_equal(*(bars(result.plot("predictive").axes[0]) for result in (weighted, repeated)))
    curves = (result.plot("effect").axes[0].lines[-1].get_ydata() for result in (weighted, repeated))
    np.testing.assert_allclose(*curves, rtol=1e-6)


def test_sampling_weights_weigh_the_bars():
    data = samples.simulate("bernoulli")
    axes = samples.model("bernoulli", sampling_weights="w").fit().plot("predictive").axes[0]
    assert bars(axes)[1] / 200 == pytest.approx(np.average(data["y"], weights=data["w"]))


@pytest.mark.parametrize("seed", range(8))
def test_counts_of_any_size_get_few_bars_that_hold_the_data(seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(10 ** rng.uniform(-1, 8) * rng.lognormal(0, rng.choice([0.01, 2]), 150))
    heights = bars(bg.GLM("y ~ 1", {"y": y}, "poisson").fit().plot("predictive").axes[0])
    assert len(heights) <= 50 and heights.sum() == 150


def test_residuals_are_those_of_statsmodels(fit):
    expected = smf.glm("y ~ x + u + g", samples.simulate("poisson"), family=sm.families.Poisson()).fit()
    drawn = fit.plot("residuals").axes[0].lines[0].get_data()
    np.testing.assert_allclose(drawn, [expected.fittedvalues, expected.resid_pearson], atol=1e-6)


@pytest.mark.parametrize(("family", "is_right"), [("negative_binomial", True), ("poisson", False)])
def test_quantile_residuals_leave_their_band_under_the_wrong_family(family, is_right):
    data = samples.simulate("negative_binomial", n=1000)
    uniform, found = samples.model(family, data=data).fit().plot("residuals").axes[1].lines[1].get_data()
    assert (abs(found - uniform).max() < stats.kstwo.ppf(0.95, 1000)) == is_right


def test_an_effect_has_the_band_of_statsmodels():
    data = samples.simulate("poisson")
    axes = bg.GLM("y ~ x + I(x ** 2)", data, "poisson").fit().plot("effect").axes[0]
    x, curve = axes.lines[-1].get_data()
    other = smf.glm("y ~ x + I(x ** 2)", data, family=sm.families.Poisson()).fit()
    expected = other.get_prediction(pd.DataFrame({"x": x})).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose([curve, *band(axes, x)], expected.T, rtol=1e-5)
    assert sorted(axes.lines[0].get_xdata()) == sorted(data["x"])


def test_an_effect_with_an_exposure_is_a_rate():
    data = samples.small_table()
    axes = bg.GLM("k ~ g", data, "poisson", exposure="t").fit().plot("effect").axes[0]
    totals = data.groupby("g").sum()
    np.testing.assert_allclose(axes.lines[-1].get_ydata(), totals["k"] / totals["t"], rtol=1e-6)
    assert axes.get_ylabel() == "k per unit of t"


def test_an_effect_on_many_rows_averages_over_all_of_each_group():
    data = samples.simulate("poisson", n=40_000)
    result = samples.model("poisson", data=data, terms="x * u + g").fit()
    other = smf.glm("y ~ x * u + g", data, family=sm.families.Poisson()).fit()
    for curve, (_, rows) in zip(result.plot("effect", by="g").axes[0].lines[1::2], data.groupby("g"), strict=True):
        x, mean = curve.get_xydata()[-1]
        assert mean == pytest.approx(other.predict(rows.assign(x=x)).mean(), rel=1e-6)
    check = result.plot("predictive")
    assert bars(check.axes[0]).sum() == pytest.approx(30_000, abs=100) and "of 40,000" in check.get_supxlabel()


def test_the_default_effect_is_a_number_that_can_change_alone():
    with pytest.warns(bg.BayesGLMWarning, match="collinear"):
        result = bg.GLM("z ~ g + x + twice + t", samples.small_table().eval("twice = 2 * x")).fit()
    assert result.plot("effect").axes[0].get_xlabel() == "t"
    assert row_names(result.plot("forest")) == ["Intercept", "g[T.b]", "g[T.c]", "x", "t"]
    with pytest.raises(bg.BayesGLMError, match="collinear"):
        result.plot("effect", term="x")


def test_a_number_as_by_is_cut_into_thirds():
    figure = bg.GLM("z ~ t + x", samples.small_table()).fit().plot("effect", by="x")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["1 to 4", "5 to 8", "9 to 12"]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_model_from_arrays(container):
    data = samples.small_table()
    result = bg.GLM.from_arrays(container(np.c_[np.ones(12), data["x"]]), data["z"]).fit()
    x, curve = result.plot("effect").axes[0].lines[-1].get_data()
    np.testing.assert_allclose(curve, np.polyval(np.polyfit(data["x"], data["z"], 1), x))
    assert bars(result.plot("predictive").axes[0]).sum() == 12


def test_names_stay_text():
    labels = ["_low", r"$\bad{$", r"a\$b", "日本語"]
    rng = np.random.default_rng(0)
    data = {"$x^$": rng.standard_normal(200), "_g": rng.choice(labels, 200), "_y $^$": rng.choice(labels[:2], 200)}
    result = bg.GLM("`_y $^$` ~ `$x^$` + _g", data, "bernoulli").approximate(seed=1)
    assert {*labels, "$x^$", "_g"} <= set(texts(result.plot("effect", by="_g")))
    assert set(labels) <= set(texts(result.plot("effect", term="_g")))
    assert {*labels[:2], "_y $^$"} <= set(texts(result.plot("predictive")))
    for kind in ("forest", "posterior"):
        assert set(result.coef.index) <= set(texts(result.plot(kind)))


def test_prior_draws():
    prior = samples.model("poisson", priors="weak").sample_prior(seed=1)
    assert prior.plot("predictive").get_suptitle() == "Prior predictive check of y"
    assert prior.plot("posterior").get_suptitle() == "Prior distributions"
    axes = prior.plot("effect").axes[0]
    x, curve = axes.lines[-1].get_data()
    assert (band(axes, x)[0] < curve).all() and (curve < band(axes, x)[1]).all()
    for kind in ("residuals", *CHAINS):
        with pytest.raises(bg.BayesGLMError, match="predictive"):
            prior.plot(kind)


def test_one_chain_has_a_trace_and_no_ranks():
    result = samples.model("normal").sample(chains=1, seed=1)
    assert len(result.plot("trace", terms="x").axes[0].lines) == 1
    with pytest.raises(bg.BayesGLMError, match="chains=4"):
        result.plot("rank")


def test_a_loaded_result_plots_what_it_holds(posterior, tmp_path):
    posterior.save(tmp_path / "light.nc")
    posterior.save(tmp_path / "full.nc", include_data=True)
    light, full = bg.load(tmp_path / "light.nc"), bg.load(tmp_path / "full.nc")
    for kind in ("forest", "energy"):
        assert light.plot(kind)._repr_png_() == posterior.plot(kind)._repr_png_()
    for kind in ROWS:
        assert full.plot(kind)._repr_png_() == posterior.plot(kind)._repr_png_()
        with pytest.raises(bg.BayesGLMError, match="include_data=True"):
            light.plot(kind)


def test_a_quasi_likelihood_has_residuals_but_no_predictive_check():
    result = samples.model("poisson").fit(se="quasi")
    assert len(result.plot("residuals").axes) == 1
    with pytest.raises(bg.BayesGLMError, match="no distribution"):
        result.plot("predictive")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("forrest", {}, "did you mean 'forest'"),
        *((kind, {}, r"only sample\(\)") for kind in CHAINS),
        ("forest", {"term": "x"}, "no option 'term'; it takes 'terms'"),
        ("forest", {"terms": ["x", "gg"]}, "did you mean 'g'"),
        ("forest", {"terms": []}, "nothing to plot"),
        ("posterior", {"terms": 3}, "terms= names 3"),
        ("predictive", {"prob": 95}, "between 0 and 1"),
        ("effect", {"term": "w"}, "a column that the model uses"),
        ("effect", {"term": "x", "by": "x"}, "both 'x'"),
        ("effect", {"by": "m"}, "makes 9 groups"),
        ("effect", {"by": ["g", "w"]}, "one column"),
        ("effect", {"by": "absent"}, "no column 'absent'"),
    ],
)
def test_refusals(fit, kind, options, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        fit.plot(kind, **options)


def test_arviz_plots_loo_and_a_comparison(posterior):
    import arviz_plots

    other = samples.model("normal", terms="x").approximate(400, seed=1)
    with warnings.catch_warnings(action="ignore"):
        arviz_plots.plot_khat(posterior.loo())
        drawn = pyplot.gcf().axes[0].collections[0].get_offsets()[:, 1]
        arviz_plots.plot_compare(bg.compare({"large": posterior, "small": other}))
    np.testing.assert_allclose(drawn, posterior.loo().pareto_k)
    assert set(row_names(pyplot.gcf())) == {"large", "small"}
    pyplot.close("all")
