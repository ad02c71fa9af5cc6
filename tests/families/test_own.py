"""Families that users define."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.sampling.kernel.kernel import row_loop

Geometric = runpy.run_path(Path(__file__).parents[2] / "examples" / "own_family.py")["Geometric"]


class Untraceable(Geometric):
    @staticmethod
    def cumulants(eta):
        q = np.exp(np.asarray(eta))
        return -special.log1p(-q), q / (1 - q), q / (1 - q) ** 2


class Rayleigh(bg.families.Canonical):
    name = "rayleigh"
    bounds = (0, np.inf)

    @staticmethod
    def cumulants(eta):
        return -np.log(-2 * eta), -1 / eta, eta**-2

    def parameter(self, mean):
        return -1 / mean

    def sufficient_statistic(self, y):
        return np.square(y)

    def log_base_measure(self, y):
        return np.log(y)

    def draw(self, rng, mean, aux, size):
        return rng.rayleigh(np.sqrt(mean / 2))


class Coin(bg.families.Canonical):
    name = "coin"
    bounds = (0, 1)
    discrete = True

    def cumulants(self, eta):
        return np.logaddexp(0, eta), special.expit(eta), special.expit(eta) * special.expit(-eta)

    def parameter(self, mean):
        return special.logit(mean)

    def log_base_measure(self, y):
        return 0 * y

    def draw(self, rng, mean, aux, size):
        return rng.binomial(1, mean)


class PositivePoisson(bg.families.Canonical):
    name = "positive_poisson"
    bounds = (1, np.inf)
    discrete = True

    @staticmethod
    def cumulants(eta):
        rate = np.exp(eta)
        mean = rate / -np.expm1(-rate)
        return rate + np.log(-np.expm1(-rate)), mean, mean * (1 + rate - mean)

    def parameter(self, mean):
        return np.log(mean + special.lambertw(-mean * np.exp(-mean)).real)

    def log_base_measure(self, y):
        return -special.gammaln(y + 1)

    def draw(self, rng, mean, aux, size):
        rate = np.exp(self.parameter(mean))
        return stats.poisson.ppf(rng.uniform(np.exp(-rate), 1), rate)


DATA = samples.simulate("negative_binomial", n=300)


@pytest.mark.parametrize(
    ("family", "traced", "link"), [(Geometric, True, None), (Geometric, True, "log"), (Untraceable, False, "log")]
)
@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
def test_geometric_fits_samples_and_predicts(family, traced, link):
    # statsmodels' NegativeBinomial link is the natural parameter, which the default link negates.
    peer, sign = (sm.families.links.Log(), 1) if link else (sm.families.links.NegativeBinomial(), -1)
    expected = sm.GLM(DATA["y"], sm.add_constant(DATA["x"]), sm.families.NegativeBinomial(peer, 1.0)).fit(tol=1e-13)
    model = bg.GLM("y ~ x", DATA, family, link)
    fit, posterior = model.fit(), model.sample(400, chains=2, seed=1)
    assert (row_loop(model.family, 2) is not None) == traced
    assert_allclose([sign * fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose([fit.loglik, fit.deviance], [expected.llf, expected.deviance])
    assert_allclose(posterior.summary()["sd"], expected.bse, rtol=0.15)
    assert_allclose(posterior.predict(), expected.fittedvalues, rtol=0.03)
    assert np.mean(posterior.simulate(draws=100, seed=1)) == pytest.approx(DATA["y"].mean(), rel=0.05)


def test_no_mean_outside_the_natural_parameters_range():
    fit = bg.GLM("y ~ x", DATA, Geometric).fit()
    with pytest.warns(bg.BayesGLMWarning, match="outside the domain"):
        assert fit.predict({"x": [0, 100]}).isna().tolist() == [False, True]


@pytest.mark.parametrize("link", [None, "log"])
def test_separation_is_found(link):
    data = DATA.assign(y=DATA["y"] * (DATA["g"] != "q"))
    with pytest.raises(bg.SeparationError) as caught:
        bg.GLM("y ~ g", data, Geometric, link).fit()
    assert caught.value.columns == ["g[T.q]"]


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_statistic_other_than_the_response(unit):
    y = stats.rayleigh.rvs(scale=3 * unit, size=50, random_state=0)
    fit = bg.GLM("y ~ 1", {"y": y}, Rayleigh).fit()
    scale = stats.rayleigh.fit(y, floc=0)[1]
    assert fit.coef["Intercept"] == pytest.approx(1 / (2 * scale**2))
    assert fit.loglik == pytest.approx(stats.rayleigh.logpdf(y, scale=scale).sum())
    prior = bg.GLM("y ~ 1", {"y": y}, Rayleigh, priors="weak").sample_prior(200, seed=1)
    assert prior.simulate(draws=50, seed=1).min() > 0


@pytest.mark.parametrize("priors", ["flat", "weak", "jeffreys", bg.priors.Conjugate(0.3, 4)])
def test_a_restated_bernoulli_equals_the_built_in(priors):
    own, built_in = (bg.GLM("b ~ x", samples.small_table(), f, priors=priors).fit() for f in (Coin, "bernoulli"))
    assert_allclose([own.coef, own.se], [built_in.coef, built_in.se], rtol=1e-5)


def test_a_mean_that_is_bounded_away_from_zero():
    data = samples.small_table()
    fit = bg.GLM("k ~ x", data, PositivePoisson).fit()
    expected = sm.TruncatedLFPoisson(data["k"], sm.add_constant(data["x"])).fit(method="newton", disp=False)
    assert_allclose([*fit.coef, fit.loglik], [*expected.params, expected.llf], rtol=1e-6)
    assert 0 < fit.deviance < fit.null_deviance


def test_a_response_outside_the_support_is_refused():
    with pytest.raises(bg.BayesGLMError, match=r"'b' must lie in the support.*row 0"):
        bg.GLM("b ~ x", samples.small_table(), PositivePoisson)


@pytest.mark.parametrize(("order", "complaint"), [(0, "derivative of a"), (1, "must undo"), (2, "the variance must")])
def test_a_mistake_in_the_cumulants_is_refused(order, complaint):
    class Mistaken(Geometric):
        def cumulants(self, eta):
            return [value * (1 + (k == order)) for k, value in enumerate(Geometric.cumulants(eta))]

    with pytest.raises(bg.BayesGLMError, match=complaint):
        bg.GLM("y ~ x", DATA, Mistaken)


def test_what_is_missing_is_named():
    class Unfinished(bg.families.Canonical):
        name = "unfinished"

    with pytest.raises(bg.BayesGLMError, match="must define cumulants, draw, log_base_measure, parameter"):
        bg.GLM("y ~ x", DATA, Unfinished)
    with pytest.raises(bg.BayesGLMError, match=r"define its likelihood\(\)"):
        bg.GLM("y ~ x", DATA, Geometric).to_pymc()


@pytest.mark.parametrize(("name", "link"), samples.FAMILY_LINKS)
def test_families_pickle(name, link):
    family = samples.model(name, link, n=30).family
    copy = pickle.loads(pickle.dumps(family))
    assert (repr(copy), copy.outcomes, copy.row) == (repr(family), family.outcomes, family.row)
