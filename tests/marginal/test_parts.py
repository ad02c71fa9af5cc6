"""Group effects in any predictor, against glmmTMB, whose figures parts.R prints, and against SciPy's integrals."""

import numpy as np
import pandas as pd
import pytest
from curves import DATA
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg

# The formulas, the family and further options.
MODELS = {
    "inflated": (["inflated ~ z + (1 | g)", "zero ~ z + (1 | g)"], "zero_inflated_poisson", {}),
    "inflated_constant": ("inflated ~ z + (1 | g)", "zero_inflated_negative_binomial", {}),
    "hurdle": (["inflated ~ z + (1 | g)", "zero ~ (1 | g)"], "hurdle_poisson", {}),
    "hurdle_gamma": (["amount ~ z + (1 | g)", "zero ~ z"], "hurdle_gamma", {}),
    "tweedie": ("amount ~ z + (1 | g)", "tweedie", {}),
    "student_t": ("heavy ~ x + z + (1 | g)", "student_t", {}),
    "beta_binomial": ("successes ~ z + (1 | g)", "beta_binomial", {"trials": "trials"}),
    "spread": (["grouped_spread ~ x + (1 | g)", "sigma ~ z"], "normal", {}),
}
# The log-likelihood, the mean's coefficients and their errors, and the sds.
GLMMTMB = {
    "inflated": (-919.5720, [1.6231, 0.14333], [0.091013, 0.096373], [0.3091, 1.0464]),
    "inflated_constant": (-919.1552, [1.5662, 0.18326], [0.1129, 0.13278], [0.33181]),
    "hurdle": (-919.9861, [1.6257, 0.13862], [0.090871, 0.096099], [0.30955, 1.0314]),
    "hurdle_gamma": (-652.1494, [0.23727, 0.53493], [0.17986, 0.227], [0.57328]),
    "tweedie": (-676.9840, [-0.00013405, 0.17067], [0.18962, 0.2676], [0.47652]),
    "student_t": (-536.9013, [0.82681, -1.774, 0.6488], [0.18128, 0.15138, 0.15701], [0.60647]),
    "beta_binomial": (-1003.6613, [-0.17778, 0.60475], [0.14588, 0.2056], [0.39099]),
    "spread": (-563.4513, [1.164, -1.7881], [0.16865, 0.16236], [0.61344]),
}


@pytest.mark.parametrize("name", MODELS)
def test_laplace_equals_glmmtmb(name):
    (formula, family, options), (loglik, coef, se, sds) = MODELS[name], GLMMTMB[name]
    fit = bg.GLM(formula, DATA, family, **options).fit(quadrature=1)
    assert fit.loglik == pytest.approx(loglik, abs=2e-4)
    assert_allclose((fit.coef[: len(coef)] - coef) / se, 0, atol=2e-3)
    assert_allclose([*fit.se[: len(se)], *(group.sd.iloc[0] for group in fit.groups.values())], se + sds, rtol=2e-3)


def test_effects_on_sigma_equal_a_sum_over_a_grid():
    fit, grid = bg.GLM(["grouped_spread ~ x", "sigma ~ (1 | g)"], DATA).fit(), np.linspace(-7, 7, 281)
    sigma = np.exp(fit.coef["sigma_Intercept"] + fit.groups["sigma_g"].sd.iloc[0] * grid)
    rows = stats.norm.logpdf((DATA["grouped_spread"] - fit.predict(DATA)).to_numpy()[:, None], 0, sigma)
    levels = pd.DataFrame(rows).groupby(DATA["g"]).sum() + stats.norm.logpdf(grid) + np.log(0.05)
    assert fit.loglik == pytest.approx(special.logsumexp(levels, axis=1).sum(), abs=2e-3)


@pytest.mark.parametrize("options", [{"family": "student_t"}, {"censored": (0, None)}])
def test_the_units_and_origin_of_a_location_do_not_matter(options):
    moved = options | ({"censored": (1e4, None)} if "censored" in options else {})
    first = bg.GLM("heavy ~ x + (1 | g)", DATA, **options).fit()
    second = bg.GLM("heavy ~ x + (1 | g)", DATA.assign(heavy=1e4 + DATA["heavy"] / 10), **moved).fit()
    assert_allclose(second.se * 10, first.se, rtol=2e-3)
    assert second.groups["g"].sd.iloc[0] * 10 == pytest.approx(first.groups["g"].sd.iloc[0], rel=1e-3)


@pytest.mark.parametrize("curve", ["s(x)", "ns(x, df=6)"])
@pytest.mark.parametrize("part", [[], ["zero ~ 1"], ["zero ~ (1 | f)"]])
def test_counts_with_too_few_zeros_give_the_poisson_fit(curve, part):
    data, formula = DATA.assign(y=DATA["grouped_count"].clip(lower=DATA.index % 2)), f"y ~ {curve} + z + (1 | g)"
    with pytest.warns(bg.BayesGLMWarning, match="no excess of zeros"):
        fit = bg.GLM([formula, *part], data, "zero_inflated_poisson").fit(quadrature=1)
    poisson = bg.GLM(formula, data, "poisson").fit(quadrature=1)
    assert fit.loglik == pytest.approx(poisson.loglik, abs=1e-5)
    assert_allclose(fit.predict(data), poisson.predict(data), rtol=1e-3)


def test_one_member_may_reach_its_limit_while_the_other_is_estimated():
    data = DATA.assign(y=DATA["x"] + DATA["g"] % 4 + DATA["noise"])  # uniform errors have lighter tails than any t
    with pytest.warns(bg.BayesGLMWarning, match="nu is infinite"):
        fit = bg.GLM("y ~ x + (1 | g)", data, "student_t").fit()
    normal = bg.GLM("y ~ x + (1 | g)", data).fit(reml=False)
    assert fit.aux["nu"] == np.inf
    assert [fit.loglik, fit.aux["sigma"]] == pytest.approx([normal.loglik, normal.aux["sigma"]], abs=1e-5)


def test_effects_with_two_modes_defeat_laplace_but_not_a_grid_over_both():
    """The zeros of a level are explained by either of its two effects."""
    rng, g = np.random.default_rng(0), np.arange(60).repeat(3)
    effects = rng.normal(size=(2, 60))[:, g]
    y = (rng.logistic(size=180) > 3 * effects[0] - 2) * rng.poisson(np.exp(0.5 + 1.2 * effects[1]))
    model = bg.GLM(["y ~ (1 | g)", "zero ~ (1 | g)"], pd.DataFrame({"y": y, "g": g}), "zero_inflated_poisson")
    with pytest.raises(bg.BayesGLMError, match="two modes or a flat one"):
        model.fit(quadrature=1)
    fit, grid = model.fit(), np.linspace(-6, 6, 81)
    mean = np.exp(fit.coef["Intercept"] + fit.groups["g"].sd.iloc[0] * grid)[:, None]
    zero = special.expit(fit.coef["zero_Intercept"] + fit.groups["zero_g"].sd.iloc[0] * grid)
    rows = zero * (y == 0)[:, None, None] + (1 - zero) * stats.poisson.pmf(y[:, None, None], mean)
    weights = special.softmax(-(grid**2) / 2)
    assert fit.loglik == pytest.approx(np.log(rows.reshape(60, 3, 81, 81).prod(1) @ weights @ weights).sum(), abs=5e-3)


def test_a_part_that_reaches_its_limit_in_some_rows_is_refused():
    """Where f is "a", the counts are less spread than Poisson's once their levels are known."""
    rng = np.random.default_rng(0)
    mean = np.exp(1.5 + rng.normal(size=20))[DATA["g"]]
    data = DATA.assign(y=np.where(DATA["f"] == "a", mean.round(), rng.poisson(mean * rng.gamma(2, 0.5, len(mean)))))
    with pytest.raises(bg.BayesGLMError, match="does not bound the coefficients of 'theta'"):
        bg.GLM(["y ~ (1 | g)", "theta ~ f"], data, "negative_binomial").fit()


def test_effects_in_a_part_at_its_limit_are_zero():
    data = DATA.assign(y=DATA["count"] + 1)
    with pytest.warns(bg.BayesGLMWarning, match="no excess of zeros"):
        fit = bg.GLM(["y ~ x", "zero ~ z + (1 | g)"], data, "zero_inflated_poisson").fit()
    assert fit.groups["zero_g"].sd.iloc[0] == 0
    assert fit.loglik == pytest.approx(bg.GLM("y ~ x", data, "poisson").fit().loglik)
