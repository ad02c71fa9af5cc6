"""Models in parts, smooths and shrinkage: the kernel against PyMC's density, and its draws against exact posteriors."""

import numpy as np
import pandas as pd
import pytensor
import pytest
import samples
from scipy import sparse, special, stats
from translated import evaluator, log_volume

import bayesglm as bg
from bayesglm.density.pymc_model import translate
from bayesglm.marginal.problem import prepare_groups
from bayesglm.model.layout import Layout
from bayesglm.optimize.mode import find_mode
from bayesglm.priors import Beta, Fixed, Flat, Gamma, HalfNormal, Horseshoe, Normal, Ridge
from bayesglm.sampling import nuts
from bayesglm.sampling.arrangement import arrange_rows
from bayesglm.sampling.kernel.kernel import Kernel
from bayesglm.sampling.rescaling import Rescaling
from bayesglm.sampling.target import make_target
from bayesglm.sampling.whitening import whiten

ROWS = 96


@pytest.fixture(autouse=True)
def without_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def table():
    """A real y, a positive t, a count k, successes b out of m, an amount z with zeros, and labels c."""
    data, rng = samples.simulate("normal", n=ROWS), np.random.default_rng(2)
    mean, is_zero = np.exp(1 + 0.6 * data["x"] + 0.4 * np.sin(2 * data["u"])), rng.random(ROWS) < 0.3
    return data.assign(
        t=rng.gamma(3, mean / 3),
        k=rng.negative_binomial(3, 3 / (3 + mean)) * ~is_zero,
        b=rng.binomial(data["m"], rng.beta(mean, 3)),
        z=rng.gamma(3, mean / 3) * ~is_zero,
        c=rng.choice(list("abc"), ROWS),
        seen=rng.random(ROWS) < 0.7,
        h=np.arange(ROWS) % 4,
        i=np.arange(ROWS) // 3,
    )


def sampled_density(model):
    """The kernel, its size, and the map from its coordinates to the result's parameters."""
    problem = model._posterior_problem
    if model._data.spec.groups or problem.prior.latent:
        with np.errstate(all="ignore"):
            rescaling = Rescaling(prepare_groups(model._data, problem))
        assert isinstance(rescaling.inner, Kernel)
        return rescaling.target, rescaling.size, lambda u: rescaling.parameters(u[None])[0]
    mode = find_mode(problem, sampling=True)
    kernel = make_target(mode.objective, whitening := whiten(problem, mode))
    assert isinstance(kernel, Kernel)
    return kernel, whitening.root.size, lambda u: problem.basis.parameters(whitening.parameters(u))


def assert_same_density(model):
    (target, size, parameters), problem = sampled_density(model), model._posterior_problem
    translation = translate(model._data, problem.prior, problem.basis.aliased, parameters(np.zeros(size)))
    evaluate, _ = evaluator(translation.model, translation.model.logp())

    def free(u):
        point = translation.point(parameters(u))
        return np.hstack([point[variable.name].ravel() for variable in translation.model.value_vars])

    def expected(u):
        return evaluate(free(u)) + log_volume(free, u)

    direction, u, other = 0.5 * np.random.default_rng(1).standard_normal((3, size))
    (value, gradient), high, low = target(u), expected(u + 1e-3 * direction), expected(u - 1e-3 * direction)
    # The kernel holds the design in single precision.
    assert value - target(other)[0] == pytest.approx((high + low) / 2 - expected(other), abs=1e-4)
    assert gradient @ direction == pytest.approx((high - low) / 2e-3, abs=3e-4)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (["y ~ x + offset(u)", "sigma ~ g + offset(x)"], "normal", {"variance_weights": "m", "frequency_weights": "w"}),
        (["y ~ I(x + 3000) + u + I(2 * u)", "sigma ~ I(1e6 * x)"], "normal", {"priors": "weak"}),
        (["t ~ g", "shape ~ 1"], "gamma", {"link": "identity"}),
        (["k ~ x", "theta ~ u", "zero ~ g"], "zero_inflated_negative_binomial", {"exposure": "w"}),
        ("k ~ g", "zero_inflated_poisson", {"priors": {"zero": Beta(2, 5)}}),
        ("k ~ x", "hurdle_negative_binomial", {"priors": {"zero": Fixed(0.3)}}),
        (["z ~ x", "zero ~ u"], "hurdle_gamma", {}),
        ("z ~ x", "tweedie", {}),
        ("y ~ x", "student_t", {"priors": {"nu": Fixed(4)}}),
        (["b ~ x", "precision ~ u"], "beta_binomial", {"trials": "m"}),
        (["t ~ x", "shape ~ g"], "weibull", {"event": "seen"}),
        ("y ~ x", "normal", {"censored": (3.5, 4.8)}),
        ("t ~ x", "lognormal", {"truncated": (0.01, 40)}),
        (["y ~ x + (x | h)", "sigma ~ u + (1 | g)"], "normal", {}),
        (["k ~ x + (1 | i)", "zero ~ (1 | h)"], "zero_inflated_negative_binomial", {}),
        ("y ~ x + (1 | i)", "student_t", {}),
        ("t ~ x + (1 | h)", "weibull", {"event": "seen"}),
    ],
)
def test_kernel_equals_pymc_in_parts(formula, family, options):
    assert_same_density(bg.GLM(formula, table(), family, **options))


@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        ("y ~ s(x, k=5)", "normal", "flat"),
        ("t ~ s(u, k=5) + s(x, k=4) + (1 | i) + (1 | h)", "lognormal", {"sd_s(u)": Gamma(2, 3)}),
        ("k ~ s(x, u, k=3)", "negative_binomial", "weak"),
        ("w ~ s(x, k=5, cyclic=True)", "ordinal", "flat"),
        (["y ~ g + s(x, k=4, by=g)", "sigma ~ s(u, k=4)"], "normal", "flat"),
        ("y ~ I(1000 * x + 5000) + u + g", "normal", {"*": Ridge()}),
        ("k ~ 0 + x + u", "poisson", {"*": Ridge()}),
        ("c ~ x + u", "categorical", {"*": Ridge()}),
        ("y ~ x + I(x**3) + u + g + m + w", "normal", {"*": Horseshoe(2)}),
        (
            "k ~ g + C(w) + x + m + s(u, k=4) + (1 | h)",
            "poisson",
            {"g": Horseshoe(1), "C(w)": Ridge(), "*": Horseshoe(1)},
        ),
    ],
)
def test_kernel_equals_pymc_with_learned_scales(formula, family, priors):
    assert_same_density(bg.GLM(formula, table(), family, priors=priors))


@pytest.mark.parametrize("prior", [Ridge(), Horseshoe(2)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_kernel_equals_pymc_with_more_columns_than_rows(prior, form):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((12, 16))
    assert_same_density(bg.GLM.from_arrays(form(X), 3 * X[:, 0] + rng.standard_normal(12), priors={"*": prior}))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_single_precision_survives_predictors_in_different_units(scale):
    def values(unit):
        target, size, _ = sampled_density(bg.GLM(["y ~ x", "sigma ~ u"], table().assign(y=lambda d: unit * d["y"])))
        return np.diff(target.values(np.random.default_rng(0).standard_normal((4, size))))

    np.testing.assert_allclose(values(scale), values(1.0), atol=1e-3)


def test_rows_are_sorted_by_their_kind_of_censoring():
    model = bg.GLM("y ~ x", table(), censored=(3.5, 4.8))
    block = arrange_rows(model.family, model._data.rows.gather())
    assert np.count_nonzero(np.diff(model.family.kinds(block.y))) == 2


def assert_follows(draws, cdf):
    """Each decile is off by less than four standard errors of 1,500 independent draws."""
    shares = np.arange(1, 10) / 10
    assert (abs(cdf(np.quantile(draws, shares)) - shares) < 4 * np.sqrt(shares * (1 - shares) / 1500)).all()


def on_grid(grid, log_density):
    weights = special.softmax(log_density)
    return lambda x: np.interp(x, grid, np.cumsum(weights) - weights / 2)


def term(posterior, name):
    return posterior.trace.posterior["coef"].sel(term=name).to_numpy().ravel()


@pytest.mark.parametrize("method", ["sample", "approximate"])
def test_a_mean_and_a_sigma_for_each_level_have_their_textbook_posteriors(method):
    data = samples.simulate("normal", n=240).assign(y=lambda d: d["y"] * np.where(d["g"] == "q", 5, 1))
    posterior = getattr(bg.GLM(["y ~ 0 + g", "sigma ~ 0 + g"], data), method)(seed=1)
    for level, y in data.groupby("g")["y"]:
        assert_follows(term(posterior, f"g[{level}]"), stats.t(len(y) - 1, y.mean(), y.sem()).cdf)
        variance = stats.invgamma((len(y) - 1) / 2, scale=(len(y) - 1) * y.var() / 2)
        assert_follows(np.exp(2 * term(posterior, f"sigma_g[{level}]")), variance.cdf)


def test_a_hurdles_share_of_zeros_is_beta():
    data = table()
    posterior, zeros = (
        bg.GLM("k ~ x", data, "hurdle_poisson", priors={"zero": Beta(2, 3)}).sample(seed=1),
        data["k"] == 0,
    )
    assert_follows(posterior.trace.posterior["zero"], stats.beta(2 + zeros.sum(), 3 + (~zeros).sum()).cdf)


def linear_marginal(y, fixed, shrunk, sigma, sds):
    """The log-likelihood of each sd, with flat `fixed` and normal `shrunk` coefficients integrated out."""
    rest = np.linalg.svd(fixed)[0][:, fixed.shape[1] :]
    values, vectors = np.linalg.eigh(rest.T @ shrunk @ shrunk.T @ rest)
    return stats.norm.logpdf(y @ rest @ vectors, 0, np.sqrt(sigma**2 + np.outer(sds**2, values))).sum(1)


@pytest.mark.parametrize(("bend", "method"), [(0, "sample"), (2, "sample"), (2, "approximate")])
def test_a_smooths_sd_has_its_exact_posterior(bend, method):
    data = table().assign(y=lambda d: d["y"] + bend * np.sin(4 * d["x"]))
    model = bg.GLM("y ~ s(x)", data, priors={"sigma": Fixed(0.6), "sd_s(x)": HalfNormal(3)})
    X, (columns,), sds = model._data.rows.gather().X, model._data.spec.smooths[0].penalized, np.arange(1, 4000) / 250
    exact = linear_marginal(data["y"].to_numpy(), np.delete(X, columns, 1), X[:, columns], 0.6, sds)
    posterior = getattr(model, method)(seed=1)
    assert_follows(posterior.trace.posterior["sd_smooth"], on_grid(sds, exact + stats.norm.logpdf(sds, 0, 3)))
    assert not posterior.diagnostics.rerun


def test_a_wide_ridges_sd_has_its_exact_posterior():
    rng = np.random.default_rng(1)
    X = stats.zscore(rng.standard_normal((30, 90)))
    y = X @ rng.normal(0, 0.2, 90) + rng.standard_normal(30)
    model, sds = bg.GLM.from_arrays(X, y, priors={"*": Ridge(), "sigma": Fixed(1)}), np.arange(1, 2000) / 2000
    (ridge,) = model._prior.latent
    exact = linear_marginal(y, np.ones((30, 0)), X * ridge.units, 1.0, sds) + stats.t.logpdf(sds, 3, 0, ridge.sd.sigma)
    assert_follows(model.sample(seed=1).trace.posterior["sd_ridge"], on_grid(sds, exact))


def test_a_horseshoe_on_orthogonal_columns_has_its_exact_posterior():
    rng, n, scores = np.random.default_rng(1), 50, np.array([8, 4, 3, 2, 1, 0.5, 0, -1])
    X = np.linalg.qr(np.c_[np.ones(n), rng.standard_normal((n, 9))])[0][:, 1:] * np.sqrt(n)
    priors = {"*": Horseshoe(2), "sigma": Fixed(1)}
    model = bg.GLM.from_arrays(X[:, :-1], X[:, :-1] @ scores / np.sqrt(n) + X[:, -1], priors=priors)
    posterior, (horseshoe,) = model.sample(seed=1), model._prior.latent
    # Given τ and c the coefficients are independent, so the midpoints of their priors' quantiles integrate each λ out.
    tau, slab, local = (
        distribution.ppf((np.arange(count) + 0.5) / count)
        for distribution, count in [
            (stats.halfcauchy(scale=horseshoe.typical), 200),
            (stats.invgamma(2, scale=2 * horseshoe.slab**2), 10),
            (stats.halfcauchy(), 1000),
        ]
    )
    ratios = n * horseshoe.units[0] ** 2 / ((tau[:, None, None] * local) ** -2 + 1 / slab[:, None])
    each = [np.exp(-(score**2) / 2 / (1 + ratios)) / np.sqrt(1 + ratios) for score in scores]
    weights = np.prod([own.sum(-1) for own in each], axis=0)
    weights /= weights.sum()
    assert_follows(posterior.trace.posterior["horseshoe_global"], on_grid(tau, np.log(weights.sum(1))))
    for j, (score, own) in enumerate(zip(scores, each)):
        kept = (own * ratios / (1 + ratios)).sum(-1) / own.sum(-1)
        draws = posterior.trace.posterior["coef"][..., j].to_numpy() * np.sqrt(n)
        assert draws.mean() == pytest.approx(score * (weights * kept).sum(), abs=0.1 * draws.std())
    with pytest.raises(bg.BayesGLMError, match=r"horseshoe.*use sample\(\)"):
        model.approximate()


def test_chains_cross_between_a_horseshoes_twin_columns():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((100, 6))[:, [0, 0, 1, 2, 3, 4, 5]]
    posterior = bg.GLM.from_arrays(X, 2 * X[:, 0] + rng.standard_normal(100), priors={"*": Horseshoe(1)}).sample(seed=1)
    first, second = (posterior.trace.posterior["coef"][..., j].to_numpy() for j in (0, 1))
    np.testing.assert_allclose((first > second).mean(1), 0.5, atol=0.2)  # by symmetry, in each chain


def test_chains_in_different_modes_of_a_horseshoe_warn():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((50, 4))
    model = bg.GLM.from_arrays(X, X[:, 0] + rng.standard_normal(50), priors={"*": Horseshoe(1)})
    layout = Layout.of(model.family, model._data.spec)

    class Stuck:
        noise = 0.0

        def choose(self, ordinary, rng):
            return ordinary

        def run(self, scheme, chains, draws, seed):
            parameters = rng.standard_normal((chains, draws, layout.size))
            parameters[0, :, 0] += 5
            return nuts.Chains(parameters, {"diverging": np.zeros((chains, draws), bool)})

    with pytest.warns(bg.ConvergenceWarning, match=r"R-hat.*several modes.*Ridge\(\)"):
        nuts.sample(Stuck(), model._posterior_problem, 4, 500, rng, layout)


def test_a_level_with_no_spread_of_its_own_has_no_posterior():
    data = table().assign(g=lambda d: d["g"].mask(d.index < 2, "rare"))
    with pytest.raises(bg.BayesGLMError, match=r"sigma has a level.*\(2 of them\).*improper"):
        bg.GLM(["y ~ x", "sigma ~ g"], data).sample()
    with pytest.raises(bg.BayesGLMError, match=r"sigma has a level.*\(32 of them\).*improper"):
        bg.GLM(["y ~ (1 | i)", "sigma ~ g"], table()).sample()
    priors = {"sigma_g": Normal(0, 0.5)}
    assert bg.GLM(["y ~ x", "sigma ~ g"], data, priors=priors).sample(seed=1).diagnostics.problems == []


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x", "student_t", {"priors": {"nu": Flat()}}),
        ("k ~ x", "hurdle_negative_binomial", {"priors": {"theta": Flat()}}),
        (["k ~ x", "zero ~ u"], "zero_inflated_poisson", {"priors": {"zero_u": Flat()}}),
        ("t ~ x", "normal", {"truncated": (0, None), "priors": {"x": Flat()}}),
        ("t ~ x", "normal", {"truncated": (0, None), "priors": {"sigma": Flat()}}),
        (["t ~ x", "sigma ~ u"], "normal", {"truncated": (0, None), "priors": {"sigma_u": Flat()}}),
        ("y ~ s(x)", "normal", {"priors": {"sd_s(x)": Flat()}}),
        ("t ~ x", "lognormal", {"event": "twice"}),
    ],
)
def test_flat_priors_where_the_likelihood_levels_off(formula, family, options):
    data = table().assign(twice=pd.RangeIndex(ROWS) < 2)
    with pytest.raises(bg.BayesGLMError, match="improper"):
        bg.GLM(formula, data, family, **options).sample()
