"""Under flat priors the mode is statsmodels' maximum likelihood estimate, and what follows from it agrees too."""

import numpy as np
import pytest
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")

links = sm.families.links
LINKS = {
    **{"identity": links.Identity, "log": links.Log, "sqrt": links.Sqrt},
    **{"inverse": links.InversePower, "inverse_squared": links.InverseSquared},
    **{"logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog},
}
FAMILIES = {
    **{"normal": sm.families.Gaussian, "gamma": sm.families.Gamma, "inverse_gaussian": sm.families.InverseGaussian},
    **{"bernoulli": sm.families.Binomial, "binomial": sm.families.Binomial, "poisson": sm.families.Poisson},
}
GLMS = [(family, link) for family, link in samples.FAMILY_LINKS if family in FAMILIES]


def design(data):
    return np.c_[np.ones(len(data)), data["x"], data["u"], data["g"] == "q", data["g"] == "r"]


def both(family, link=None):
    data = samples.simulate(family, link)
    return data, samples.model(family, link, data=data).fit()


def glm(data, family, link, **options):
    y = np.c_[data["y"], data["m"] - data["y"]] if family == "binomial" else data["y"].to_numpy()
    return sm.GLM(y, design(data), FAMILIES[family](LINKS[link]())).fit(tol=1e-13, **options)


@pytest.mark.parametrize(("family", "link"), GLMS)
def test_glm(family, link):
    data, fit = both(family, link)
    peer = glm(data, family, link, use_t=family in ("normal", "gamma", "inverse_gaussian"))
    table, trials = fit.summary(), data["m"] if family == "binomial" else 1
    assert_allclose(table[["estimate", "se"]].T, [peer.params, peer.bse], rtol=1e-5)
    assert_allclose(table["p_value"], peer.pvalues, rtol=1e-4, atol=1e-12)
    assert_allclose(table[["lower", "upper"]], peer.conf_int(), atol=1e-6)
    assert_allclose([fit.deviance, fit.null_deviance], [peer.deviance, peer.null_deviance], rtol=1e-7)
    assert_allclose(fit.dispersion, peer.scale, rtol=1e-6)
    assert_allclose(fit.predict(), peer.mu, rtol=1e-6)
    assert_allclose(fit.residuals("deviance"), peer.resid_deviance, atol=1e-5)
    assert_allclose(fit.residuals("pearson"), peer.resid_pearson, atol=1e-5)
    assert_allclose(
        fit.residuals("working"), peer.resid_response * peer.family.link.deriv(peer.mu) / trials, rtol=1e-5, atol=1e-5
    )
    assert_allclose(fit.influence()["leverage"], peer.get_hat_matrix_diag(observed=False), rtol=1e-5)
    ends = peer.get_prediction(which="linear").conf_int()
    if not peer.use_t:
        most = np.inf if family == "poisson" else 1
        assert_allclose(fit.interval(), np.sort(peer.family.link.inverse(ends)).clip(0, most), rtol=1e-5)
        assert_allclose([fit.loglik, fit.aic, fit.bic], [peer.llf, peer.aic, peer.bic_llf], rtol=1e-9)
        return
    # The dispersion is at its maximum too, and counts as a parameter.
    scaled = optimize.minimize_scalar(lambda s: -peer.family.loglike(data["y"], peer.mu, scale=np.exp(s)), (-4, -3))
    assert_allclose([fit.loglik, fit.aic, fit.bic], np.array([-1, 2, 2]) * scaled.fun + [0, 12, 6 * np.log(200)])


def test_negative_binomial():
    data, fit = both("negative_binomial")
    peer = sm.NegativeBinomial(data["y"], design(data)).fit(method="bfgs", gtol=1e-8, maxiter=500, disp=False)
    assert_allclose([*fit.coef, 1 / fit.aux["theta"]], peer.params, atol=1e-5)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [peer.llf, peer.aic, peer.bic], rtol=1e-9)


@pytest.mark.parametrize("link", samples.LINKS["beta"])
def test_beta(link):
    data, fit = both("beta", link)
    model = BetaModel(data["y"].to_numpy(), design(data), link=LINKS[link]())
    peer = model.fit(method="newton", start_params=model.fit(disp=False).params, disp=False)
    assert_allclose([*fit.coef, np.log(fit.aux["precision"])], peer.params, atol=1e-6)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [peer.llf, peer.aic, peer.bic], rtol=1e-9)
    expected = np.sqrt(np.diag(np.linalg.inv(-model.hessian(peer.params, observed=False))))
    assert_allclose([*fit.se, fit.aux_se["precision"] / fit.aux["precision"]], expected, rtol=1e-5)
    assert_allclose(fit.residuals("pearson"), peer.resid_pearson, atol=1e-5)


def test_categorical():
    data, fit = both("categorical")
    model = sm.MNLogit(data["y"].map({"c": 0, "a": 1, "b": 2}).to_numpy(), design(data))
    peer = model.fit(disp=False)
    assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], atol=1e-6)
    found = [fit.loglik, fit.aic, fit.bic, fit.null_deviance]
    assert_allclose(found, [peer.llf, peer.aic, peer.bic, -2 * peer.llnull], rtol=1e-7)
    assert_allclose(fit.predict()[["c", "a", "b"]], peer.predict(), atol=1e-7)
    robust = samples.model("categorical").fit(se="robust")
    assert_allclose(robust.se, model.fit(disp=False, cov_type="HC0").bse, rtol=1e-6)
    slopes, margins = fit.effects("x").set_index("outcome").loc[["c", "a", "b"]], peer.get_margeff()
    assert_allclose(slopes[["estimate", "se"]].T, [margins.margeff[0], margins.margeff_se[0]], rtol=1e-5)


@pytest.mark.parametrize("link", samples.LINKS["ordinal"])
def test_ordinal(link):
    data, fit = both("ordinal", link)
    model = OrderedModel(data["y"].to_numpy(), design(data)[:, 1:], distr=link)
    peer = model.fit(method="newton", disp=False)
    assert_allclose([fit.coef, fit.se], [peer.params[:4], peer.bse[:4]], atol=1e-5)
    assert_allclose(fit.aux["cutpoints"], model.transform_threshold_params(peer.params)[1:-1], atol=1e-5)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [peer.llf, peer.aic, peer.bic], rtol=1e-9)
    assert_allclose(fit.predict(), peer.predict(), atol=1e-6)

    def logits(params):
        return special.logit(model.predict(params, design(data)[:3, 1:])).ravel()

    jacobian = optimize.approx_fprime(peer.params, logits, 1e-7)
    margin = stats.norm.ppf(0.975) * np.sqrt(np.diag(jacobian @ peer.cov_params() @ jacobian.T))
    assert_allclose(np.ravel(fit.interval(data[:3])["upper"]), special.expit(logits(peer.params) + margin), rtol=1e-4)


def test_multivariate_normal_is_least_squares_for_each_response():
    data, fit = both("multivariate_normal")
    peers = {name: sm.OLS(data[name].to_numpy(), design(data)).fit() for name in "ab"}
    observation = fit.interval(kind="observation")
    for name, peer in peers.items():
        assert_allclose([fit.coef[name], fit.se[name]], [peer.params, peer.bse], rtol=1e-8)
        assert_allclose(observation.xs(name, axis=1, level=1), peer.get_prediction().conf_int(obs=True), atol=1e-8)
        assert_allclose(fit.influence()["leverage"], peer.get_influence().hat_matrix_diag, rtol=1e-8)
    residuals = np.array([peer.resid for peer in peers.values()])
    density = stats.multivariate_normal(cov=np.cov(residuals, ddof=0))
    assert fit.loglik == pytest.approx(density.logpdf(residuals.T).sum())


@pytest.mark.parametrize(("family", "link"), [("bernoulli", "logit"), ("bernoulli", "probit"), ("poisson", "log")])
def test_average_slopes(family, link):
    data, fit = both(family, link)
    peer = glm(data, family, link).get_margeff()
    slopes = fit.effects(scale="slope")
    assert slopes["term"].tolist() == ["x", "u"]
    assert_allclose(slopes[["estimate", "se"]].T, [peer.margeff[:2], peer.margeff_se[:2]], rtol=1e-6)


def test_robust_anova_is_a_wald_test():
    data = samples.simulate("poisson")
    test = glm(data, "poisson", "log", cov_type="HC0").wald_test(np.eye(5)[3:], scalar=True)
    found = samples.model("poisson").fit(se="robust").anova().loc["g", ["statistic", "p_value"]]
    assert_allclose(found, [test.statistic, test.pvalue], rtol=1e-6)
