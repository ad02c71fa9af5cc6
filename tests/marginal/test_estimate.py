"""Fits with group effects, against closed forms, SciPy, statsmodels and models that must be equivalent."""

import warnings

import dask.dataframe as dd
import grouped
import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesglm as bg
from bayesglm import limits
from bayesglm.priors import LKJ, Exponential, Fixed, Gamma

FAMILIES = ["normal", "bernoulli", "poisson"]


def assert_same_fit(a, b, rtol=1e-4):
    assert a.loglik == pytest.approx(b.loglik, abs=1e-6)
    assert_allclose(a.coef, b.coef, rtol=rtol, atol=1e-6)
    assert_allclose(a.se, b.se, rtol=10 * rtol)
    for first, second in zip(a.groups.values(), b.groups.values(), strict=True):
        assert_allclose(first.sd, second.sd, rtol=rtol, atol=1e-5)


def one_way(sd, levels=12, rows=5, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(levels).repeat(rows)
    return pd.DataFrame(
        {"g": g, "x": rng.normal(size=len(g)), "y": sd * rng.normal(size=levels)[g] + rng.normal(size=len(g))}
    )


@pytest.mark.parametrize("sd", [0.0, 0.3, 1.0, 1e4])
@pytest.mark.parametrize("seed", range(4))
def test_a_balanced_design_has_the_estimates_of_its_anova(seed, sd):
    data = one_way(sd, seed=seed)
    means, within = data.groupby("g")["y"].mean(), data.groupby("g")["y"].var().mean()
    between = max(means.var() - within / 5, 0)
    fit = bg.GLM("y ~ 1 + (1 | g)", data).fit()
    assert fit.groups["g"].sd.item() == pytest.approx(np.sqrt(between), rel=1e-4, abs=0)
    assert fit.aux["sigma"] == pytest.approx(np.sqrt(within if between else data["y"].var()), rel=1e-4)
    assert fit.se.item() == pytest.approx(means.sem() if between else data["y"].sem(), rel=1e-4)
    shrunk = between / (between + within / 5)
    assert_allclose(fit.groups["g"].coef["Intercept"], shrunk * (means - means.mean()), rtol=1e-4)
    assert_allclose(fit.groups["g"].se["Intercept"] ** 2, between * (1 - shrunk), rtol=1e-3)
    # An interval adds the mean's uncertainty, and the sd's, so it has a width at an sd of zero too.
    half = (fit.groups["g"].interval()["upper"] - fit.groups["g"].coef)["Intercept"]
    assert (half > (1 - 1e-6) * special.ndtri(0.975) * np.sqrt(between * (1 - shrunk + shrunk / 12))).all()


def test_intervals_of_effects_cover_where_the_sd_is_often_estimated_as_zero():
    rng, g, covered = np.random.default_rng(0), np.arange(8).repeat(4), []
    for _ in range(100):
        b = rng.normal(0, 0.5, 8)
        bounds = bg.GLM("y ~ 1 + (1 | g)", {"g": g, "y": b[g] + rng.normal(size=32)}).fit().groups["g"].interval()
        covered.append((bounds["lower"]["Intercept"] < b) & (b < bounds["upper"]["Intercept"]))
    assert 0.88 < np.mean(covered) < 0.99


@pytest.mark.parametrize("reml", [True, False])
def test_correlated_slopes_equal_statsmodels(reml):
    data = one_way(1.0, 30, 8)
    data["y"] += data["x"] * np.random.default_rng(1).normal(1, 0.7, 30)[data["g"]]
    expected = smf.mixedlm("y ~ x", data, groups="g", re_formula="~x").fit(reml=reml, gtol=1e-8)
    fit = bg.GLM("y ~ x + (x | g)", data).fit(reml=reml)
    sd = fit.groups["g"].sd
    assert fit.loglik == pytest.approx(expected.llf, abs=1e-6)
    assert_allclose(np.outer(sd, sd) * fit.groups["g"].corr, expected.cov_re, rtol=1e-3)
    assert_allclose(fit.predict(), expected.fittedvalues, atol=1e-4)


def test_small_binary_levels_get_the_true_maximum_and_its_errors():
    data, grid = grouped.binary(150, 2, 2.5), np.linspace(-8, 8, 401)
    sign, x = 2 * data["y"].to_numpy() - 1, data["x"].to_numpy()

    def loss(theta):
        levels = special.expit(sign * (theta[0] + theta[1] * x + theta[2] * grid[:, None])).reshape(401, -1, 2).prod(2)
        return -np.log(np.trapezoid(levels * stats.norm.pdf(grid)[:, None], grid, axis=0)).sum()

    best, steps = optimize.minimize(loss, [0, 1, 2], jac="3-point").x, 1e-3 * np.eye(3)
    hessian = [
        [sum(s * t * loss(best + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps
    ]
    se = np.sqrt(np.diag(np.linalg.inv(np.divide(hessian, 4e-6))))
    model = bg.GLM("y ~ x + (1 | g)", data, "bernoulli")
    fit = model.fit()
    assert fit.loglik == pytest.approx(-loss(best), abs=2e-3)
    assert_allclose([*fit.coef, *fit.groups["g"].sd], best, atol=0.01 * se.min())
    assert_allclose(fit.se, se[:2], rtol=0.01)
    assert model.fit(quadrature=1).groups["g"].sd.item() < 0.85 * best[2]


def test_too_many_effects_for_quadrature_warn_if_laplace_is_off():
    data = grouped.binary(200, 12, 2.0, slope_sd=1.0).assign(f=np.resize(list("abcd"), 2400))
    with pytest.warns(bg.BayesGLMWarning, match=r"Laplace's approximation is not accurate.*sample\(\)"):
        bg.GLM("y ~ x + (x + f || g)", data, "bernoulli").fit()


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_every_family_gains_from_its_levels_and_has_the_plain_likelihood_without_them(family):
    plain = grouped.model(family, "x").fit()
    assert grouped.model(family, "x + (1 | j) + (1 | k)").fit(reml=False).loglik > plain.loglik
    held = grouped.model(family, "x + (1 || j)", priors={"sd_j": Fixed(1e-9)}).fit(reml=False)
    assert held.loglik == pytest.approx(plain.loglik, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_two_spellings_of_uncorrelated_effects(family):
    split, joined = (grouped.model(family, terms).fit() for terms in ("x + (1 | j) + (0 + x | j)", "x + (x || j)"))
    assert list(split.groups) == ["j"]
    assert_same_fit(split, joined)


@pytest.mark.parametrize("family", FAMILIES)
def test_levels_numbered_within_their_parent_are_nested(family):
    data = grouped.with_groups(family).assign(within=lambda rows: rows["j"] % 4)
    nested, unique = (
        grouped.model(family, terms, data=data).fit() for terms in ("x + (1 | s/within)", "x + (1 | s) + (1 | j)")
    )
    assert list(nested.groups) == ["s", "s:within"]
    assert_same_fit(nested, unique)


@pytest.mark.parametrize("family", [*FAMILIES, "negative_binomial"])
def test_frequency_weights_repeat_rows_within_their_level(family):
    data = grouped.with_groups(family)
    weighted = grouped.model(family, "x + (1 | j) + (1 | k)", data=data, frequency_weights="w").fit()
    assert_same_fit(
        weighted, grouped.model(family, "x + (1 | j) + (1 | k)", data=data.loc[data.index.repeat(data["w"])]).fit()
    )


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_the_scale_of_variance_weights_does_not_matter(family):
    data, link = grouped.with_groups(family), "log" if family == "gamma" else None
    scaled = data.assign(w=data["w"] * 1e6)
    assert_same_fit(
        *(grouped.model(family, "x + (1 | j)", link, rows, variance_weights="w").fit() for rows in (data, scaled))
    )


@pytest.mark.parametrize("priors", ["flat", "weak"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_units_and_origin_of_a_slope_do_not_matter(family, priors):
    data = grouped.with_groups(family, n=600)
    years = data.assign(x=2000 + 10 * data["x"])
    first, second = (
        grouped.model(family, "x + (x | j)", data=rows, priors=priors).fit(reml=False) for rows in (data, years)
    )
    assert first.loglik == pytest.approx(second.loglik, abs=1e-5)
    assert_allclose(first.predict(), second.predict(), rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_dask_frame_gives_the_same_numbers(family):
    data = grouped.with_groups(family).assign(j=lambda rows: "level " + rows["j"].astype(str))
    data.loc[[3, 200], "k"] = np.nan
    with pytest.warns(bg.BayesGLMWarning, match="2 of 240 rows"):
        fits = [
            grouped.model(family, "x + (1 | s:j) + (1 | k)", data=rows).fit()
            for rows in (dd.from_pandas(data, 3), data)
        ]
    assert_same_fit(*fits, rtol=1e-7)
    pd.testing.assert_frame_equal(fits[0].groups["s:j"].coef, fits[1].groups["s:j"].coef)


def test_many_blocks_of_rows_equal_frequency_weights():
    data = grouped.with_groups("poisson")
    tall = grouped.model("poisson", "x + (1 | j) + (1 | k)", data=pd.concat([data] * 700)).fit(quadrature=1)
    weighted = grouped.model("poisson", "x + (1 | j) + (1 | k)", data=data.assign(w=700), frequency_weights="w")
    assert_same_fit(tall, weighted.fit(quadrature=1))


def test_known_variances_give_a_meta_analysis():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.1, 1, 15)
    data = pd.DataFrame({"study": range(15), "y": rng.normal(1, np.sqrt(0.5 + variances)), "w": 1 / variances})

    def restricted_loss(tau):
        w = 1 / (variances + tau**2)
        return w @ (data["y"] - np.average(data["y"], weights=w)) ** 2 - np.log(w).sum() + np.log(w.sum())

    tau = optimize.minimize_scalar(restricted_loss, bounds=(0, 5), options={"xatol": 1e-9}).x
    fit = bg.GLM("y ~ 1 + (1 | study)", data, variance_weights="w", priors={"sigma": Fixed(1)}).fit()
    assert fit.groups["study"].sd.item() == pytest.approx(tau, rel=1e-4)
    assert fit.se.item() == pytest.approx((1 / (variances + tau**2)).sum() ** -0.5, rel=1e-4)


@pytest.mark.parametrize("prior", [Gamma(2, 1), Exponential(3)])
def test_a_prior_on_an_sd_has_no_jacobian(prior):
    data, distribution = one_way(1.0), prior._scipy(stats)

    def loss(sds):
        V = sds[0] ** 2 * np.equal.outer(*[data["g"].to_numpy()] * 2) + sds[1] ** 2 * np.eye(60)
        return -stats.multivariate_normal.logpdf(data["y"] - data["y"].mean(), cov=V) - distribution.logpdf(sds[0])

    expected = optimize.minimize(loss, [1, 1], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}).x
    fit = bg.GLM("y ~ 1 + (1 | g)", data, priors={"sd_g": prior}).fit(reml=False)
    assert_allclose([*fit.groups["g"].sd, fit.aux["sigma"]], expected, rtol=1e-4)


def test_holding_an_sd_at_its_estimate_changes_nothing_and_a_tight_lkj_removes_the_correlation():
    free = grouped.model("normal", "x + (x | j)").fit()
    held = grouped.model("normal", "x + (x | j)", priors={"sd_j[x]": Fixed(free.groups["j"].sd["x"])}).fit()
    assert_same_fit(free, held, rtol=1e-3)
    data = one_way(1.0, 30, 8)
    data["y"] += data["x"] * np.random.default_rng(1).normal(size=30)[data["g"]]
    tight = bg.GLM("y ~ x + (x | g)", data, priors={"corr_g": LKJ(1e7)}).fit()
    assert_allclose(tight.groups["g"].sd, bg.GLM("y ~ x + (x || g)", data).fit().groups["g"].sd, rtol=1e-4)


def test_counts_with_no_spread_beyond_their_levels_give_the_poisson_fit():
    data = one_way(1.0, 20, 10)
    data["y"] = np.random.default_rng(0).binomial(20, special.expit(data.groupby("g")["y"].transform("mean")))
    with pytest.warns(bg.BayesGLMWarning, match="theta is infinite"):
        fit = bg.GLM("y ~ x + (1 | g)", data, "negative_binomial").fit()
    assert_same_fit(fit, bg.GLM("y ~ x + (1 | g)", data, "poisson").fit())


@pytest.mark.parametrize("terms", ["x + C(g) + (1 | g)", "x + (1 | g) + (1 | same)", "x + (arm | g)"])
def test_a_variance_that_the_data_does_not_determine_warns(terms):
    data = one_way(1.0).assign(same=lambda rows: -rows["g"], arm=lambda rows: rows["g"] % 2)
    with pytest.warns(bg.BayesGLMWarning, match="does not determine the variances of 'g'"):
        bg.GLM(f"y ~ {terms}", data).fit()


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x + (1 | one)", "normal", "'one' has a single level"),
        ("y ~ x + (1 | row)", "normal", "'row' has 60 effects for 60 rows"),
        ("y ~ x + (x | pair)", "normal", "'pair' has 60 effects for 60 rows"),
        ("I(y > 0) ~ x + (1 | row)", "bernoulli", "'row' has a level for each row"),
        ("I(g > 5) ~ x + (1 | g)", "bernoulli", "does not bound the sd of 'g'"),
        ("I(g / 2) ~ x + (1 | g)", "normal", "varies within the levels"),
    ],
)
def test_what_cannot_be_estimated_is_refused_by_name(formula, family, message):
    data = one_way(1.0).assign(one=1, row=range(60), pair=np.arange(60) // 2)
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM(formula, data, family).fit()


def test_a_coefficient_can_separate_but_a_level_cannot():
    data = grouped.binary(20, 8, 1.0)
    data.loc[data["g"] == 0, "y"] = 0
    assert bg.GLM("y ~ x + (1 | g)", data, "bernoulli").fit().groups["g"].coef.loc[0, "Intercept"] < 0
    with pytest.raises(bg.SeparationError) as caught:
        bg.GLM("y ~ x + first + (1 | g)", data.assign(first=data["g"] == 0), "bernoulli").fit()
    assert caught.value.columns == ["first"]


def test_only_crossed_effects_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "CROSSED_EFFECTS", 4)
    assert len(grouped.model("normal", "x + (1 | j) + (1 | s)").fit().groups) == 2
    with pytest.raises(bg.BayesGLMError, match="crossed with 'j' is 5, past the limit of 4"):
        grouped.model("normal", "x + (1 | j) + (1 | k)").fit()


@pytest.mark.parametrize("seed", range(12))
def test_no_random_start_finds_a_higher_maximum(seed):
    """Few unbalanced levels, where variances of zero and correlations of one are the rule."""
    rng = np.random.default_rng(seed)
    g = np.arange(6).repeat(rng.integers(3, 9, 6))
    X = np.c_[np.ones(len(g)), rng.normal(size=len(g))]
    y = ((rng.choice([0, 0.5, 2], 2) * rng.normal(size=(6, 2)))[g] * X).sum(1) + rng.normal(size=len(g))

    def loss(theta):
        Z = X @ [[theta[0], 0], [theta[1], theta[2]]]
        V = Z @ Z.T * np.equal.outer(g, g) + np.exp(2 * theta[3]) * np.eye(len(g))
        weighted = np.linalg.solve(V, X).T
        residual = y - X @ np.linalg.solve(weighted @ X, weighted @ y)
        return (residual @ np.linalg.solve(V, residual) + np.linalg.slogdet(2 * np.pi * V)[1]) / 2

    best = min(optimize.minimize(loss, rng.normal(size=4)).fun for _ in range(3))
    with warnings.catch_warnings(action="error"):
        fit = bg.GLM("y ~ x + (x | g)", {"y": y, "x": X[:, 1], "g": g}).fit(reml=False)
    assert fit.loglik == pytest.approx(-best, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_degrees_of_freedom_survive_effects_that_dwarf_the_residuals(seed):
    summary = bg.GLM("y ~ x + (1 | g)", one_way(1e5, 20, seed=seed)).fit().summary()
    assert_allclose(summary["df"], [20 - 1, 100 - 20 - 1], rtol=0.05)


@pytest.mark.parametrize("priors", ["flat", "weak"])
def test_effects_that_leave_the_residuals_to_rounding_are_refused(priors):
    with pytest.raises(bg.BayesGLMError, match="rounding error hides the variances"):
        bg.GLM("y ~ x + (1 | g)", one_way(1e7, 20), priors=priors).fit()


def test_huge_counts_leave_the_errors_of_quadrature_alone():
    rng, g, year = np.random.default_rng(0), np.arange(30).repeat(8), np.tile(np.arange(1990, 1998), 30)
    mean = np.exp(19 + rng.normal(size=30)[g] + 0.02 * (year - 1990))
    data = pd.DataFrame({"g": g, "year": year, "y": rng.poisson(mean * rng.gamma(50, 1 / 50, 240))})
    fit = bg.GLM("y ~ year + (1 | g)", data, "negative_binomial").fit(quadrature=9)
    # Such counts are their gamma means.
    expected = bg.GLM("y ~ I(year - 1994) + (1 | g)", data, "gamma", "log").fit(quadrature=9)
    assert fit.se["year"] == pytest.approx(expected.se.iloc[1], rel=0.01)
    assert fit.aux["theta"] == pytest.approx(expected.aux["shape"], rel=0.001)


def test_the_coefficients_alone_may_leave_the_links_domain():
    rng, g = np.random.default_rng(0), np.arange(30).repeat(6)
    x = rng.normal(size=180) * 0.1 + np.r_[np.zeros(29), 3][g]
    # The last level lies far out, where only its own flatter slope keeps the probability below one.
    slopes = np.r_[rng.normal(1, 0.5, 29), 0.2]
    y = rng.binomial(20_000, np.exp(-2 + rng.normal(0, 0.2, 30)[g] + slopes[g] * x))
    data = pd.DataFrame({"g": g, "x": x, "y": y, "n": 20_000})
    fit = bg.GLM("y ~ x + (x | g)", data, "binomial", "log", trials="n").fit()
    assert fit.coef["Intercept"] + fit.coef["x"] * x.max() > 0
    assert fit.coef["x"] == pytest.approx(slopes.mean(), abs=fit.se["x"])


def test_quadrature_recovers_where_laplace_runs_far_out():
    rng, g = np.random.default_rng(1), np.arange(300).repeat(2)
    x = rng.normal(size=600)
    eta = 3 + 0.5 * x + 6 * rng.normal(size=300)[g] + 2 * rng.normal(size=30)[g // 10]
    data = {"g": g, "h": g // 10, "x": x, "y": rng.binomial(1, special.expit(eta))}
    model = bg.GLM("y ~ x + (1 | g) + (1 | h)", data, "bernoulli")
    assert model.fit(quadrature=1).groups["g"].sd.item() > 12
    for group, sd in zip(model.fit().groups.values(), (6, 2), strict=True):
        assert group.summary()["lower"].item() < sd < group.summary()["upper"].item()


def test_levels_that_are_known_almost_exactly_give_the_error_of_their_mean():
    rng, g, year = np.random.default_rng(0), np.arange(40).repeat(8), np.tile(np.arange(1990, 1998), 40)
    y = rng.poisson(np.exp(20 + 1.5 * rng.normal(size=40)[g] + 0.02 * (year - 1990) + rng.normal(0, 0.1, 320)))
    fit = bg.GLM("y ~ year + (1 | g)", {"g": g, "year": year, "y": y}, "poisson").fit()
    assert fit.se["Intercept"] == pytest.approx(fit.groups["g"].sd.item() / np.sqrt(40), rel=0.002)
