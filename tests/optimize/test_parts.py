"""The mode of likelihoods that are not concave, against SciPy's densities and optimizers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import bayesglm as bg
from bayesglm import limits
from bayesglm.density import conditioning
from bayesglm.density.objective import Objective
from bayesglm.formula import predictors
from bayesglm.optimize import conditioned, problem, secant
from bayesglm.optimize.mode import _mean_vanishes, find_mode
from bayesglm.optimize.newton import Ascent
from bayesglm.priors import Fixed, Ridge

ZIP, ZINB = "zero_inflated_poisson", "zero_inflated_negative_binomial"


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    zero = rng.random(n) < special.expit(x - 0.5)
    columns = {
        "x": x,
        "g": np.array(list("abc"))[np.arange(n) % 3],
        "y": 1 + x + np.exp(x / 2) * rng.normal(size=n),
        "light": x + rng.uniform(size=n),
        "count": rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + x / 3))) * ~zero,
        "even": rng.binomial(8, 0.3, n),  # with fewer zeros and less spread than a Poisson count
        "amount": rng.gamma(3, size=n) * ~zero,
    }
    return pd.DataFrame(columns)


DATA = table()
IN_B = DATA["g"] == "b"


def estimate(formula, data=DATA, family="normal", **options):
    """The coefficients and the unconstrained `aux`, and the names of what lies at a limit."""
    prepared = bg.GLM(formula, data, family, **options)._problem
    mode = find_mode(prepared)
    return prepared.basis.parameters(mode.parameters), set(mode.limits)


def summit(log_density, start):
    options = {"xatol": 1e-8, "fatol": 1e-11, "maxiter": 5000, "maxfev": 5000}
    return optimize.minimize(lambda at: -log_density(*at).sum(), start, method="Nelder-Mead", options=options)


def test_a_scale_with_a_formula_and_offsets_equals_scipy():
    x, y, shift = DATA["x"].to_numpy(), DATA["y"].to_numpy(), DATA["even"].to_numpy() / 10
    expected = summit(lambda a, b, c, d: stats.norm.logpdf(y, a + b * x, np.exp(c + d * x + shift)), [1, 1, 0, 0.5]).x
    found, _ = estimate(["y ~ x", "sigma ~ x + offset(shift)"], DATA.assign(shift=shift + 30))
    np.testing.assert_allclose(found + np.array([0, 0, 30, 0]), expected, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_units_and_origins_change_nothing(unit):
    plain, _ = estimate(["y ~ x", "sigma ~ x"], family="student_t", priors={"nu": Fixed(5)})
    data = DATA.assign(y=DATA["y"] * unit, x=DATA["x"] + 1e6)
    moved, _ = estimate(["y ~ x", "sigma ~ x"], data, "student_t", priors={"nu": Fixed(5)})
    np.testing.assert_allclose([moved[1] / unit, *moved[3:]], [plain[1], plain[3], np.log(5)], rtol=1e-7)


def test_each_predictor_has_its_own_rank():
    data = DATA.assign(twice=2 * DATA["x"])
    found, _ = estimate(["y ~ x + twice", "sigma ~ twice + x"], data)
    a, b, c, d = estimate(["y ~ x", "sigma ~ x"])[0]
    np.testing.assert_allclose(found, [a, b, 0, c, d / 2, 0], atol=1e-9)


def test_a_hurdle_learns_its_mean_from_the_positive_rows():
    data = DATA.assign(amount=DATA["amount"].mask(IN_B, 0))
    model = bg.GLM(["amount ~ g", "shape ~ g", "zero ~ x"], data, "hurdle_gamma")
    assert [model._prior.names[j] for j in model._problem.basis.aliased] == ["g[T.b]", "shape_g[T.b]"]
    found = model._problem.basis.parameters(find_mode(model._problem).parameters)
    means = data[data["amount"] > 0].groupby("g")["amount"].mean()
    np.testing.assert_allclose(np.exp([found[0], found[0] + found[2]]), means)
    zeros = smf.logit("zero ~ x", data.assign(zero=1.0 * (data["amount"] == 0))).fit(disp=False)
    np.testing.assert_allclose(found[6:], zeros.params, rtol=1e-7)


@pytest.mark.parametrize("columns", [19, 30])
def test_latent_columns_keep_their_own_coefficients(columns):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(1e4 + rng.normal(size=(20, columns))).add_prefix("x").assign(y=rng.normal(size=20))
    for model in bg.GLM("y ~ .", wide, priors={"*": Ridge()}), bg.GLM(["y ~ x + s(x)", "sigma ~ s(x)"], DATA):
        prepared, latent = model._problem, np.array([entry.parameter for entry in model._prior.entries if entry.latent])
        internal = find_mode(prepared).parameters
        assert prepared.basis.matrix is not None
        assert not prepared.exact
        np.testing.assert_array_equal(prepared.basis.parameters(internal)[latent], internal[prepared.internal(latent)])
    assert prepared.basis.aliased.tolist() == [2]  # the smooth's straight line


@pytest.mark.parametrize("priors", ["flat", "weak"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [(["y ~ x + C(h)", "sigma ~ x + g"], "normal"), (["count ~ x + g", "zero ~ x + C(h)"], "hurdle_poisson")],
)
def test_every_strategy_gives_the_same_mode(formula, family, priors, monkeypatch):
    data = table(4000).assign(h=np.arange(4000) % 70)
    strategies = {
        "dense": [(predictors, "SPARSE_FROM", 10**9)],
        "sparse": [],
        "with every Hessian anew": [(secant, "COSTLY", np.inf)],
        "eliminated": [(conditioning, "DIAGONAL_FROM", 10), (conditioned, "WELL_CONDITIONED", 0)],
        "from a pilot": [(problem, "PILOT_ROWS", 1000), (problem, "PILOT_ROWS_PER_PARAMETER", 1)],
        "by conjugate gradients": [(problem, "NEWTON_LIMIT", 0), (problem, "_is_explicit", lambda *_: False)],
        "never held": [(limits, "KEEP_BYTES", 0)],
    }
    found = {"in Dask": estimate(formula, dd.from_pandas(data, 2), family, priors=priors)[0]}
    for name, changes in strategies.items():
        with monkeypatch.context() as patch:
            for change in changes:
                patch.setattr(*change)
            found[name] = estimate(formula, data, family, priors=priors)[0]
    for name, parameters in found.items():
        np.testing.assert_allclose(parameters, found["dense"], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("copies", [1, 250])
def test_outliers_among_the_predictors_do_not_hold_the_fit(copies):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=81), 10 + rng.normal(size=20) / 2]
    y = np.r_[x[:81], np.full(20, -30)] + rng.normal(size=101) / 3

    def log_density(a, b, log_sigma, log_nu):
        return stats.t.logpdf(y, np.exp(log_nu), a + b * x, np.exp(log_sigma))

    held, free = summit(log_density, [0, -3, 1, 2]), summit(log_density, [0, 1, -1, 0])
    assert free.fun < held.fun - 10
    found, _ = estimate("y ~ x", {"x": np.tile(x, copies), "y": np.tile(y, copies)}, "student_t")
    np.testing.assert_allclose(found, free.x, atol=1e-5)


def test_further_starts_on_tall_data_read_a_sample(monkeypatch):
    sizes, evaluate = [], Objective.evaluate
    monkeypatch.setattr(Objective, "evaluate", lambda self, at: sizes.append(self.rows.n) or evaluate(self, at))
    tall, _ = estimate(["count ~ x", "zero ~ x"], pd.concat([table(301)] * 100), ZINB)
    assert 0 < sizes.count(30_100) <= 5
    np.testing.assert_allclose(tall, estimate(["count ~ x", "zero ~ x"], table(301), ZINB)[0], atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family", "names"),
    [
        (["even ~ x"], ZIP, {"zero"}),
        (["even ~ x"], ZINB, {"zero", "theta"}),
        (["even ~ x", "theta ~ x"], "negative_binomial", {"theta"}),
        (["even ~ x", "zero ~ 0 + g", "theta ~ g"], ZINB, {"zero", "theta"}),
        (["light ~ x"], "student_t", {"nu"}),
        (["light ~ x", "nu ~ g"], "student_t", {"nu"}),
    ],
)
def test_a_limit_in_every_row_gives_the_limiting_model(formula, family, names):
    data = DATA.assign(even=DATA["even"] + 1)
    found, reached = estimate(formula, data, family)
    peer = smf.ols(formula[0], data).fit() if family == "student_t" else smf.poisson(formula[0], data).fit(disp=False)
    np.testing.assert_allclose(found[:2], peer.params, rtol=1e-7)
    assert reached == names


def test_one_member_reaches_its_limit_while_another_is_estimated():
    y = DATA["even"].mask(DATA.index % 4 == 0, 0).to_numpy()

    def log_density(eta, logit):
        return np.log(special.expit(logit) * (y == 0) + special.expit(-logit) * stats.poisson.pmf(y, np.exp(eta)))

    found, reached = estimate("y ~ 1", {"y": y}, ZINB)
    np.testing.assert_allclose(found[[0, 2]], summit(log_density, [1, -1]).x, atol=1e-6)
    assert reached == {"theta"}


@pytest.mark.parametrize(
    ("formula", "family", "in_b", "columns"),
    [
        (["count ~ x", "zero ~ g"], "hurdle_poisson", 0, ["zero_g[T.b]"]),
        (["count ~ x", "zero ~ g"], "hurdle_poisson", 2, ["zero_g[T.b]"]),
        (["count ~ g", "zero ~ x"], "hurdle_poisson", 1, ["g[T.b]"]),
        (["count ~ g", "zero ~ x"], ZIP, 0, ["g[T.b]"]),
        # The level has zeros, but fewer than its mean explains.
        (["count ~ g", "zero ~ g"], ZIP, np.arange(300) % 10 > 0, ["zero_g[T.b]"]),
        (["count ~ g", "theta ~ g"], "negative_binomial", DATA["even"], ["theta_g[T.b]"]),
    ],
)
def test_separation_is_named_in_its_own_part(formula, family, in_b, columns):
    data = DATA.assign(count=np.where(IN_B, in_b, DATA["count"]))
    with pytest.raises(bg.SeparationError) as caught:
        estimate(formula, data, family)
    assert caught.value.columns == columns
    assert np.isfinite(estimate(formula, data, family, priors="weak")[0]).all()


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_level_that_is_all_censored_is_separated_in_any_units(unit):
    with pytest.raises(bg.SeparationError) as caught:
        estimate("y ~ x + g", DATA.assign(y=DATA["y"].mask(IN_B, 0) * unit), censored=(0, None))
    assert caught.value.columns == ["g[T.b]"]


def test_one_far_row_is_no_plateau():
    data = DATA.assign(far=DATA["x"].mask(DATA.index == (DATA["count"] == 0).idxmax(), 1e9))
    rest = data[data["far"] < 1e9].assign(zero=lambda rows: 1.0 * (rows["count"] == 0))
    found, _ = estimate(["count ~ x", "zero ~ far"], data, "hurdle_poisson")
    np.testing.assert_allclose(found[2:], smf.logit("zero ~ far", rest).fit(disp=False).params, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "changes", "message"),
    [
        (["y ~ x", "sigma ~ g"], "normal", {"g": DATA["g"].mask(DATA.index == 0, "z")}, r"1 row .*'sigma_g\[T.z\]';"),
        (["y ~ x + g", "sigma ~ g"], "normal", {"y": DATA["y"].mask(IN_B, 1)}, r"100 rows .*'sigma_g\[T.b\]';"),
        (["y ~ g", "shape ~ g"], "gamma", {"y": abs(DATA["y"]).mask(IN_B, 1.7)}, r"infinity .*'shape_g\[T.b\]';"),
        ("y ~ x", "student_t", {"y": DATA["y"].where(IN_B, 0)}, "sigma tends to zero.*tied"),
        ("y ~ 1", "hurdle_negative_binomial", {"y": [0, *[1] * 6, 2, 3, 60] * 30}, "logarithmic"),
    ],
)
def test_a_likelihood_with_no_maximum_is_refused(formula, family, changes, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        estimate(formula, DATA.assign(**changes), family)


def test_a_parameter_that_no_row_informs_is_named():
    with pytest.raises(bg.SeparationError) as caught:
        estimate("y ~ x", DATA.assign(y=1 * (DATA["y"] > 1), m=1), "beta_binomial", trials="m")
    assert caught.value.columns == ["precision"]


def test_group_effects_can_bound_a_theta_that_runs_away_without_them():
    rng, site = np.random.default_rng(1), np.arange(1200) // 20
    data = {"site": site, "y": rng.negative_binomial(3, 3 / (3 + np.exp(2 * rng.normal(size=60)[site])))}
    with pytest.raises(bg.BayesGLMError, match="logarithmic"):
        estimate("y ~ 1", data, "hurdle_negative_binomial")
    fit = bg.GLM("y ~ 1 + (1 | site)", data, "hurdle_negative_binomial").fit(quadrature=1)
    assert abs(fit.aux["theta"] - 3) < 3 * fit.aux_se["theta"] < 2


def test_a_part_near_zero_is_not_taken_for_a_sinking_mean():
    data = table().assign(y=lambda rows: rows.y + 10)
    own = bg.GLM(["y ~ x", "sigma ~ 1"], data, link="inverse")._problem
    point = own.objective().evaluate(np.r_[0.1, 0.0, 1e-9])
    assert not _mean_vanishes(own, Ascent(point, np.r_[0.0, 0.0, 1e-9], True))
    assert _mean_vanishes(own, Ascent(point, np.r_[0.1, 0.0, 0.0], True))
