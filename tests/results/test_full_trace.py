"""What `full_trace` adds for ArviZ, against PyMC and SciPy."""

import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg
from bayesglm.priors import LKJ, Beta, Conjugate, Fixed, Gamma, HalfNormal, Normal, Ridge

pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated", "ignore::bayesglm.ConvergenceWarning")


@pytest.fixture(scope="module")
def trace():
    priors = {"Intercept": Normal(4, 10), "x": Normal(0, 0.1), "sigma": HalfNormal(5)}
    return samples.model("normal", terms="x", n=40, priors=priors).sample(300, chains=2, seed=1).full_trace(seed=1)


@pytest.mark.parametrize(
    ("plot", "options"),
    [
        ("plot_psense_dist", {"var_names": ["sigma"]}),
        ("plot_prior_posterior", {}),
        ("plot_loo_pit", {}),
        ("plot_ppc_dist", {"num_samples": 5}),
        ("plot_ppc_dist", {"num_samples": 5, "group": "prior_predictive"}),
    ],
)
def test_arviz_plots_it(trace, plot, options):
    figure = getattr(arviz_plots, plot)(trace, backend="matplotlib", **options).viz["figure"].item()
    assert any(axes.lines for axes in figure.axes)
    plt.close(figure)


def test_arviz_finds_the_prior_that_conflicts_with_the_data(trace):
    sensitivity = arviz_stats.psense_summary(trace)["prior"]
    assert sensitivity["coef[Intercept]"] < 0.05 < sensitivity["coef[x]"]


def test_the_priors_groups_follow_the_prior(trace):
    assert stats.kstest(trace.prior["sigma"][0], stats.halfnorm(scale=5).cdf).pvalue > 0.001
    assert trace.prior_predictive["y"][0, :, 0].std() == pytest.approx(np.hypot(10, 5), rel=0.1)


def test_a_flat_prior_has_no_draws_and_a_constant_density(result_of):
    trace = result_of("poisson", "posterior").full_trace(seed=1)
    assert not hasattr(trace, "prior") and not hasattr(trace, "prior_predictive")
    assert not trace.log_prior["coef"].any()


def test_the_log_prior_is_on_the_stated_scales_and_leaves_out_the_effects():
    data = samples.simulate("negative_binomial", n=90).assign(h=np.arange(90) % 6)
    priors = {"Intercept (centred)": Normal(1, 2), "x": Normal(0, 1), "m": Ridge(), "zero": Beta(2, 5)}
    priors |= {"theta": Normal(1, 3), "sd_h[Intercept]": Gamma(2, 4), "sd_h[u]": Fixed(0.1), "corr_h": LKJ(3)}
    model = bg.GLM("y ~ x + m + (u | h)", data, "zero_inflated_negative_binomial", priors=priors)
    trace = model.sample(50, chains=1, seed=1).full_trace(seed=1)
    draws = {name: trace.posterior[name].to_numpy() for name in trace.posterior.data_vars}
    centred = draws["coef"] @ [1, *data[["x", "m"]].mean()]
    expected = {
        "coef": np.dstack([stats.norm.logpdf(centred, 1, 2), stats.norm.logpdf(draws["coef"][..., 1]), 0 * centred]),
        "theta": stats.truncnorm.logpdf(draws["theta"], -1 / 3, np.inf, 1, 3),
        "zero": stats.beta.logpdf(draws["zero"], 2, 5),
        "sd_ridge": stats.t.logpdf(draws["sd_ridge"], 3, 0, 2.5) + np.log(2),
        "sd_h": stats.gamma.logpdf(draws["sd_h"], 2, scale=1 / 4) * [1, 0],
        "corr_h": 2 * np.log(np.linalg.det(draws["corr_h"])),
    }
    assert set(trace.log_prior.data_vars) == set(expected)
    for name, values in expected.items():
        assert_allclose(trace.log_prior[name], values, atol=1e-9, err_msg=name)


def test_the_log_density_of_a_conjugate_prior():
    model = bg.GLM("k ~ 1", samples.small_table(), "poisson", priors=Conjugate(2.0, 3), frequency_weights="w")
    trace = model.sample(200, chains=1, seed=1).full_trace(seed=1)
    eta = trace.posterior["coef"].to_numpy()[..., 0]
    assert np.ptp(trace.log_prior["conjugate_prior"].to_numpy() - stats.loggamma.logpdf(eta + np.log(3), 6)) < 1e-9
    assert np.exp(trace.prior["coef"]).mean() == pytest.approx(2, rel=0.06)
