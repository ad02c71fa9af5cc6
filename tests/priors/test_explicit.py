"""Priors given in a dict, and the conjugate prior."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg
from bayesglm.priors import Cauchy, Conjugate, Exponential, Flat, Gamma, HalfCauchy, HalfNormal, Normal, StudentT

DATA = samples.small_table()


def printed_priors(model):
    lines = str(model).split("priors:\n")[1].splitlines()
    return {name.strip(): prior.strip() for name, prior in (line.strip().split("  ", 1) for line in lines)}


def test_the_narrowest_key_wins_and_the_model_prints_every_prior():
    priors = {"g[T.c]": Flat(), "g": Cauchy(0, 2), "*": Normal(1, 3), "x": StudentT(4, 0, 0.5)}
    assert printed_priors(bg.GLM("z ~ x + g", DATA, priors=priors)) == {
        "Intercept (centred)": repr(StudentT(7, DATA["z"].mean(), 5 * DATA["z"].std(ddof=0))),
        "x": "StudentT(nu=4, mu=0, sigma=0.5)",
        "g[T.b]": "Cauchy(mu=0, scale=2)",
        "g[T.c]": "flat",
        "sigma": "flat on log sigma",
    }


def test_weak_priors_print_their_numbers():
    sd_x, sd_z = DATA["x"].std(ddof=0), DATA["z"].std(ddof=0)
    assert printed_priors(bg.GLM("z ~ x", DATA, priors="weak")) == {
        "Intercept (centred)": repr(StudentT(7, DATA["z"].mean(), 5 * sd_z)),
        "x": repr(StudentT(7, 0, 5 * sd_z / (2 * sd_x))),
        "log sigma": repr(Normal(np.log(sd_z), 3)),
    }


def test_a_key_names_every_outcomes_coefficient_or_one():
    printed = printed_priors(bg.GLM("g ~ x", DATA, "categorical", priors={"x": Normal(0, 1), "b:x": Normal(0, 2)}))
    assert (printed["a:x"], printed["b:x"]) == ("Normal(mu=0, sigma=1)", "Normal(mu=0, sigma=2)")


def test_later_changes_to_the_dict_do_not_reach_the_model():
    priors = {"x": Normal(0, 1)}
    model = bg.GLM("z ~ x", DATA, priors=priors)
    priors["x"] = Normal(5, 5)
    assert printed_priors(model)["x"] == "Normal(mu=0, sigma=1)"


@pytest.mark.parametrize(
    ("formula", "family", "priors", "complaint"),
    [
        ("z ~ x", "normal", {"xx": Normal(0, 1)}, "'xx'.*did you mean 'x'"),
        ("k ~ x", "poisson", {"sigma": HalfNormal(1)}, "'sigma', which is not in the model"),
        ("z ~ sigma", "normal", {"sigma": Normal(0, 1)}, "ambiguous"),
        ("g ~ b * x", "categorical", {"b:x": Normal(0, 1)}, "ambiguous"),
        ("z ~ x", "normal", {"x": (0, 1)}, "must be 'weak' or one of bg.priors"),
        ("z ~ x", "normal", {"x": Normal}, "must be 'weak' or one of bg.priors"),
        ("z ~ x", "normal", {"x": HalfNormal(1)}, "'x' can take either sign"),
        ("t ~ x", "ordinal", {"cutpoints": Exponential(1)}, "'cutpoints' can take either sign"),
        ("z + k ~ x", "multivariate_normal", {"cov": HalfNormal(1)}, "is a matrix.*conditional_sd"),
        ("z ~ x", "normal", Normal(0, 1), "say what the prior is for"),
        ("z ~ x", "normal", "week", "did you mean 'weak'"),
        ("z ~ x", "normal", Conjugate(1, 1), "needs a canonical link and no auxiliary"),
        ("b ~ x", "bernoulli", Conjugate(1, 1), "strictly between 0 and 1"),
        ("g ~ x", "categorical", Conjugate([0.5, 0.5], 1), "sum to 1, for 'a', 'b', 'c'"),
    ],
)
def test_bad_priors_are_refused(formula, family, priors, complaint):
    with pytest.raises(bg.BayesGLMError, match=complaint):
        bg.GLM(formula, DATA.assign(sigma=DATA["x"]), family, priors=priors)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(Normal, (0, 0)), (Normal, ("1", 1)), (StudentT, (np.inf, 0, 1)), (Cauchy, (np.nan, 1)), (Conjugate, (0.5, -1))],
)
def test_bad_numbers_are_refused(kind, arguments):
    with pytest.raises(bg.BayesGLMError, match=f"{kind.__name__}'s .* must be"):
        kind(*arguments)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (Flat(), stats.uniform(0, 1000)),
        (HalfNormal(0.5), stats.halfnorm(scale=0.5)),
        (HalfCauchy(0.5), stats.halfcauchy(scale=0.5)),
        (Exponential(3), stats.expon(scale=1 / 3)),
        (Gamma(6, 2), stats.gamma(6, scale=0.5)),
        (Normal(2, 0.5), stats.norm(2, 0.5)),
        (StudentT(3, 2, 0.5), stats.t(3, 2, 0.5)),
    ],
)
def test_a_mode_has_no_jacobian_and_a_posterior_has(prior, distribution):
    z, model = DATA["z"].to_numpy(), bg.GLM("z ~ 1", DATA, priors={"sigma": prior})

    def log_joint(sigma):
        return distribution.logpdf(sigma) - 12 * np.log(sigma) - 12 * z.var() / (2 * sigma**2)

    mode = optimize.minimize_scalar(lambda sigma: -log_joint(sigma), bounds=(0.5, 20), options={"xatol": 1e-9}).x
    assert model.fit().aux["sigma"] == pytest.approx(mode, rel=1e-6)
    grid = np.linspace(0.5, 40, 4000)
    mean = np.average(grid, weights=special.softmax(log_joint(grid)) * grid)  # integrating the level out gives σ
    row = model.sample(seed=1).summary().loc["sigma"]
    assert abs(row["mean"] - mean) < 4 * row["mcse_mean"]


def test_priors_apply_to_raw_coefficients():
    def loss(coef):
        prior = stats.t.logpdf(coef[0], 3, 1, 0.5) + stats.cauchy.logpdf(coef[1], 0.1, 0.2)
        return -stats.poisson.logpmf(DATA["k"], np.exp(coef[0] + coef[1] * DATA["x"])).sum() - prior

    fit = bg.GLM("k ~ x", DATA, "poisson", priors={"Intercept": StudentT(3, 1, 0.5), "x": Cauchy(0.1, 0.2)}).fit()
    assert_allclose(fit.coef, optimize.minimize(loss, [1, 0.1], method="Nelder-Mead", tol=1e-9).x, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "conjugate", "prior", "posterior"),
    [
        ("b ~ 1", "bernoulli", Conjugate(0.2, 10), stats.beta(2, 8), stats.beta(2 + 6, 8 + 6)),
        ("k ~ 1", "poisson", Conjugate(3, 2), stats.gamma(6, scale=1 / 2), stats.gamma(6 + 87, scale=1 / 14)),
        ("g ~ 1", "categorical", Conjugate([0.5, 0.3, 0.2], 10), stats.beta(5, 5), stats.beta(5 + 4, 5 + 8)),
    ],
)
def test_the_conjugate_prior_gives_the_closed_forms(formula, family, conjugate, prior, posterior):
    model = bg.GLM(formula, DATA, family, priors=conjugate)
    assert np.ravel(model.fit().predict())[0] == pytest.approx(posterior.mean())
    for result, exact in ((model.sample_prior(2000, seed=1), prior), (model.sample(seed=1), posterior)):
        draws = np.asarray(result.predict_draws(DATA[:1])).reshape(-1, len(model.family.means) or 1)[:, 0]
        assert stats.kstest(draws, exact.cdf).statistic < 0.05


def test_the_conjugate_prior_is_imagined_rows():
    fit = bg.GLM(
        "k ~ x", DATA.assign(n=DATA["k"] + DATA["t"]), "binomial", priors=Conjugate(0.25, 48), trials="n"
    ).fit()
    added = DATA.assign(k=DATA["k"] + 1, n=DATA["k"] + DATA["t"] + 4)
    expected = bg.GLM("k ~ x", added, "binomial", trials="n").fit()
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-6)
    real = stats.binom.logpmf(DATA["k"], DATA["k"] + DATA["t"], fit.predict()).sum()
    assert fit.loglik == pytest.approx(real)


@pytest.mark.parametrize("from_arrays", [False, True])
def test_a_prior_for_the_rest_leaves_the_slopes_free_of_the_origin(from_arrays):
    def slope(data):
        X, priors = np.c_[np.ones(len(data)), data["x"]], {"*": Normal(0, 2)}
        model = bg.GLM.from_arrays(X, data["z"], priors=priors) if from_arrays else bg.GLM("z ~ x", data, priors=priors)
        return model.fit().coef.iloc[1]

    assert slope(DATA.assign(x=DATA["x"] + 2000, z=DATA["z"] + 3000)) == pytest.approx(slope(DATA))
    assert slope(DATA) == pytest.approx(np.polyfit(DATA["x"], DATA["z"], 1)[0], rel=0.01)


def test_the_centred_intercept_takes_a_prior_of_its_own():
    coef = bg.GLM("z ~ x", DATA, priors={"Intercept (centred)": Normal(9, 1e-6)}).fit().coef
    assert coef["Intercept"] + coef["x"] * DATA["x"].mean() == pytest.approx(9)
    with pytest.raises(bg.BayesGLMError, match="keep one"):
        bg.GLM("z ~ x", DATA, priors={"Intercept (centred)": Normal(9, 1), "Intercept": Normal(0, 1)})
    with pytest.raises(bg.BayesGLMError, match="not in the model"):
        bg.GLM("z ~ 0 + x", DATA, priors={"Intercept (centred)": Normal(9, 1)})
