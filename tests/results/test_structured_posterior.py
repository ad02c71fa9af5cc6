"""Posteriors of models with parts, limits and latent terms."""

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.priors import Fixed, HalfNormal, Horseshoe, Normal

pytestmark = pytest.mark.filterwarnings("ignore:LOO is unreliable")


def draws_of(posterior, name):
    return np.concatenate(posterior.trace.posterior[name].to_numpy())


@pytest.fixture(scope="module")
def curved():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, 150), "u": rng.uniform(-1, 1, 150), "h": np.arange(150) % 10})
    return data.assign(y=rng.normal(np.sin(4 * data["x"]), 0.5))


def test_each_parameter_has_its_name_and_its_block():
    data = samples.simulate("negative_binomial", n=150)
    posterior = bg.GLM(["y ~ x", "zero ~ u"], data, "hurdle_negative_binomial").sample(500, seed=1)
    rows = ["coef[Intercept]", "coef[x]", "coef[zero_Intercept]", "coef[zero_u]", "theta", "overdispersion"]
    assert posterior.summary().index.tolist() == rows
    assert posterior.aux == {"theta": pytest.approx(draws_of(posterior, "theta").mean())}
    text = str(posterior)
    places = [
        text.index(part) for part in ("probability of a zero", "y, log link:", "zero, logit link", "coef[zero_u]")
    ]
    assert places == sorted(places)


def test_aux_is_laid_out_as_a_fits(result_of):
    for family in ("poisson", "normal", "ordinal", "multivariate_normal", "negative_binomial"):
        found, fit = result_of(family, "posterior").aux, result_of(family)
        assert [(name, type(value)) for name, value in found.items()] == [(n, type(v)) for n, v in fit.aux.items()]
        assert all(np.all(abs(found[name] - fit.aux[name]) < fit.aux_se[name]) for name in found)


def test_residuals_are_at_the_posterior_mean(result_of):
    posterior, data = result_of("poisson", "posterior"), samples.simulate("poisson", n=120)
    mean = np.exp(np.log(posterior.predict_draws()).mean("draw").to_numpy())
    assert_allclose(posterior.residuals("pearson"), (data["y"] - mean) / np.sqrt(mean))
    assert_allclose(posterior.residuals(), result_of("poisson").residuals(), atol=0.05)


def test_loo_of_censored_rows_with_a_formula_for_sigma(curved):
    posterior = bg.GLM(["y ~ x", "sigma ~ u"], curved, censored=(None, 0.8)).sample(250, seed=1)
    a, b, c, d = draws_of(posterior, "coef").T[..., None]
    normal = stats.norm(a + b * curved["x"].to_numpy(), np.exp(c + d * curved["u"].to_numpy()))
    expected = np.where(curved["y"] < 0.8, normal.logpdf(curved["y"]), normal.logsf(0.8))
    assert_allclose(np.concatenate(posterior.full_trace(seed=1).log_likelihood["y"].to_numpy()), expected)
    assert_allclose(posterior.loo().elpd_i, np.log(1000) - special.logsumexp(-expected, axis=0), atol=0.01)


@pytest.mark.parametrize("formulas", [["y ~ (1 | h)", "sigma ~ u"], ["y ~ 1", "sigma ~ u + (1 | h)"]])
def test_loo_by_level_integrates_out_the_effects_of_either_part(curved, formulas):
    posterior = bg.GLM(formulas, curved[:60]).sample(250, seed=1)
    (name,), (nodes, weights) = posterior.groups, np.polynomial.hermite_e.hermegauss(100)
    a, c, d = draws_of(posterior, "coef").T[..., None, None]
    effect, rows = draws_of(posterior, f"sd_{name}")[..., None] * nodes[:, None], curved[:60].query("h == 3")
    mean, log_sd = a + effect * (name == "h"), c + d * rows["u"].to_numpy() + effect * (name != "h")
    likelihood = stats.norm.pdf(rows["y"], mean, np.exp(log_sd)).prod(-1) @ weights / weights.sum()
    assert posterior.loo(by=name).elpd_i[3] == pytest.approx(-np.log((1 / likelihood).mean()), abs=0.02)


def test_edf_is_the_mean_trace_of_the_smoother(curved):
    model = bg.GLM("y ~ s(x) + s(u) + (1 | h)", curved, priors={"sigma": Fixed(0.5), "sd_h": Fixed(0.3)})
    posterior = model.sample(seed=1)
    X = np.c_[model._data.rows.gather().X, np.eye(10)[curved["h"]]]
    information, traces = X.T @ X / 0.25, []
    for of_x, of_u in draws_of(posterior, "sd_smooth")[::4]:
        penalty = np.diag([0, 0, *[of_x**-2] * 8, 0, *[of_u**-2] * 8, *[0.3**-2] * 10])
        traces.append(np.diag(np.linalg.solve(information + penalty, information))[1:19].reshape(2, 9).sum(1))
    assert_allclose(posterior.smooths.loc[["s(x)", "s(u)"], "edf"], np.mean(traces, axis=0), atol=0.3)
    assert "s(u): " in str(posterior)


def test_what_a_column_has_to_itself_stays_out_of_the_summary(curved):
    priors = {"Intercept": Normal(0, 1), "C(h)": Horseshoe(2), "sigma": HalfNormal(1), "*": "weak"}
    prior = bg.GLM("y ~ C(h) + s(x, k=5) + (1 | smooth)", curved.assign(smooth=curved["u"] > 0), priors=priors)
    prior = prior.sample_prior(100, seed=1)
    scales = ["sd_smooth[s(x)]", "horseshoe_global[C(h)]", "horseshoe_slab[C(h)]", "sd_smooth[Intercept]"]
    assert prior.summary().index.tolist() == [*(f"coef[{name}]" for name in prior.coef.index), "sigma", *scales]
    sizes = {name: values.shape[2:] for name, values in prior.trace.prior.data_vars.items()}
    assert (sizes["coef"], sizes["coef_smooth"], sizes["horseshoe_local"]) == ((10,), (4,), (9,))
    assert (sizes["sd_smooth_"], sizes["coef_smooth_"]) == ((1,), (2, 1))


@pytest.mark.parametrize(("term", "message"), [("s(x)", "smooths"), ("s(x)[2]", "no term or coefficient")])
def test_a_forest_has_no_basis_columns(curved, term, message):
    prior = bg.GLM("y ~ s(x)", curved, priors="weak").sample_prior(100, seed=1)
    with pytest.raises(bg.BayesGLMError, match=message):
        prior.plot("forest", terms=term)
