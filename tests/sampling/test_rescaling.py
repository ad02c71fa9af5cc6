"""The kernel of a model with group effects, against SciPy's densities and finite differences."""

import numpy as np
import pytest
import samples
from scipy import stats

import bayesglm as bg
from bayesglm.marginal.problem import prepare_groups
from bayesglm.priors import LKJ, Fixed, Gamma, HalfCauchy, HalfNormal, Normal, StudentT
from bayesglm.sampling import rescaling
from bayesglm.sampling.kernel.kernel import Callback
from bayesglm.sampling.rescaling import rows

STEP = 1e-3


def table(family, link=None, n=240):
    """Levels of `i` lie within those of `j`, and both are crossed with `k` and `d`."""
    rng = np.random.default_rng(1)
    i = np.r_[np.arange(66), rng.integers(66, size=n - 66)]
    others = {"k": rng.permutation(np.arange(n) % 32), "d": rng.integers(5, size=n)}
    return samples.simulate(family, link, n).assign(i=i, j=i // 2, **others)


def rescale(model):
    with np.errstate(all="ignore"):
        return rescaling.Rescaling(prepare_groups(model._data, model._problem))


def exact_log_density(model, coordinates, u, sd_priors, eta=1.0):
    """That of the common parameters, sds, correlations and raw effects, times a Jacobian from finite differences."""
    layout, block, family = coordinates.problem.layout, model._data.rows.gather(), model.family
    moved = coordinates.parameters(np.vstack([u, u + STEP / 10 * np.eye(len(u)), u - STEP / 10 * np.eye(len(u))]))
    (coef, aux), total = layout.split(moved[0]), model._prior.draw_slope @ moved[0, layout.aux]
    linear, quantities = block.eta(coef), [moved[:, layout.common]]
    for group, membership, priors in zip(layout.groups, block.groups, sd_priors):
        roots, effects = layout.read(group.root, moved), layout.read(group.effects, moved[0])
        covariance = roots @ roots.swapaxes(1, 2)
        sds = np.sqrt(np.einsum("nii->ni", covariance))
        correlation = covariance / sds[:, None] / sds[..., None]
        linear = linear + membership.shift(effects)
        total += stats.multivariate_normal.logpdf(effects.reshape(group.levels, -1), cov=covariance[0]).sum()
        total += np.sum(priors.logpdf(sds[0])) + (eta - 1) * np.linalg.slogdet(correlation[0])[1]
        rows, columns = np.tril_indices(sds.shape[1], -1)
        quantities += [sds, correlation[:, rows, columns], moved[:, layout.slices[group.effects]]]
    up, down = np.split(np.hstack(quantities)[1:], 2)
    varies = abs(up - down).max(0) > 1e-12
    total += block.counts @ family.log_density(block.y, block.sizes, linear, aux)
    return total + np.linalg.slogdet((up - down)[:, varies])[1], coef


def assert_exact(model, sd_priors, eta=1.0, coef_prior=lambda coef: 0.0, spread=0.7):
    coordinates, rng = rescale(model), np.random.default_rng(0)
    target, points = coordinates.target, spread * rng.standard_normal((3, coordinates.size))
    exact = [exact_log_density(model, coordinates, u, sd_priors, eta) for u in points]
    expected = [value + coef_prior(coef) for value, coef in exact]
    np.testing.assert_allclose(np.diff(target.values(points)), np.diff(expected), atol=2e-4)
    u, moves = points[0], STEP * np.eye(coordinates.size)
    differences = (target.values(u + moves) - target.values(u - moves)) / (2 * STEP)
    np.testing.assert_allclose(target(u)[1], differences, atol=5e-3, rtol=1e-3)
    return coordinates


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_every_family(family):
    priors = {"sd_k": HalfNormal(0.5), "sd_d": HalfCauchy(1)}
    model = samples.model(family, data=table(family), terms="x + (1 | d) + (1 | k)", priors=priors)
    assert_exact(model, [stats.halfcauchy(), stats.halfnorm(0, 0.5)], spread=0.2 if model.family.bounded else 0.7)


@pytest.mark.parametrize("fill", [0, 100_000])
@pytest.mark.parametrize(
    "terms",
    ["(1 | i) + (1 | j) + (1 | k) + (1 | d)", "(x | i) + (x + u | d) + (u | k)", "(x || j) + (x | k) + (0 + u | k)"],
)
def test_nested_and_crossed_factors_with_and_without_their_fill(terms, fill, monkeypatch):
    monkeypatch.setattr(rescaling, "FREE_FILL", fill)
    names = [name for name in "ijkd" if f"| {name}" in terms]
    priors = {f"sd_{name}": Gamma(3, 5) for name in names}
    model = samples.model("normal", data=table("normal"), terms=f"x + g + {terms}", priors=priors)
    assert_exact(model, [stats.gamma(3, scale=0.2)] * len(names))


def test_priors_weights_an_offset_and_an_aliased_column():
    data = table("gamma", "log").assign(twice=lambda data: 2 * data["x"])
    priors = {"u": StudentT(4, 0.1, 0.05), "sd_d": HalfNormal(1), "corr_d": LKJ(3)}
    options = {"frequency_weights": "w", "variance_weights": "m", "offset": "x", "priors": priors}
    model = samples.model("gamma", "log", data=data, terms="u + x + twice + (x + u | d)", **options)
    assert_exact(model, [stats.halfnorm()], 3, lambda coef: stats.t.logpdf(coef[0, 1], 4, 0.1, 0.05))


@pytest.mark.parametrize("held", [["sigma"], ["sd_k[x]"], ["sigma", "sd_k[x]", "sd_k[Intercept]"]])
@pytest.mark.parametrize("bar", ["|", "||"])
def test_held_parameters(held, bar):
    priors = {"sd_k": Normal(0.2, 0.3)} | dict.fromkeys(held, Fixed(0.4))
    model = samples.model("normal", data=table("normal"), terms=f"x + (x {bar} k)", priors=priors)
    coordinates = assert_exact(model, [stats.norm(0.2, 0.3)])
    assert coordinates.thetas == 3 + (bar == "|") - len(held)


def test_equal_rows_are_merged_within_their_levels():
    model = samples.model("poisson", data=table("poisson"), terms="g + (1 | d)", priors={"sd_d": HalfNormal(1)})
    assert len(assert_exact(model, [stats.halfnorm()]).rows.block) == 15


def test_a_level_whose_mode_is_on_the_boundary_of_the_link():
    data = {"y": [0, 0, 0, 1, 0, 2, 3, 1, 2, 4, 2, 5], "g": np.arange(4).repeat(3)}
    model = bg.GLM("y ~ (1 | g)", data, "poisson", "identity", {"sd_g": HalfNormal(1)})
    coordinates = assert_exact(model, [stats.halfnorm()], spread=0.2)
    # The centre lies in the bulk of the posterior, which weighted draws from the prior give.
    rng, totals = np.random.default_rng(0), np.reshape(data["y"], (4, 3)).sum(1)
    means = rng.uniform(-3, 7, (100_000, 1)) + abs(rng.normal(size=(100_000, 1))) * rng.normal(size=(100_000, 4))
    means = means[means.min(1) > 0]
    weights = stats.poisson.pmf(totals, 3 * means).prod(1)
    centre = coordinates.eta(np.zeros(coordinates.inner.size)).min()
    assert 0.1 < np.average(means[:, 0] < centre, weights=weights) < 0.9


def test_a_family_that_cannot_be_traced(monkeypatch):
    monkeypatch.setattr(rows, "row_loop", lambda *_: None)
    priors = {"sd_k": HalfNormal(1), "x": Normal(0, 0.1)}
    model = samples.model("negative_binomial", data=table("negative_binomial"), terms="x + (x | k)", priors=priors)
    coordinates = assert_exact(model, [stats.halfnorm()], coef_prior=lambda coef: -50 * coef[0, 1] ** 2)
    assert isinstance(coordinates.inner, Callback)
    assert model.sample(300, chains=2, seed=1).diagnostics.problems == []


@pytest.mark.parametrize("fill", [0, 100_000])
@pytest.mark.parametrize("terms", ["(1 | i) + (1 | j) + (1 | k) + (1 | d)", "(x | i) + (x | d)", "(1 | i) + (1 | k)"])
def test_a_linear_model_is_nearly_standard_normal_given_its_variances(terms, fill, monkeypatch):
    monkeypatch.setattr(rescaling, "FREE_FILL", fill)
    data = table("normal").assign(
        y=lambda data: data["y"] + 5 * np.sin(data["i"]) + 9 * np.cos(data["d"]) + 4 * np.cos(data["k"])
    )
    coordinates = rescale(bg.GLM(f"y ~ x + {terms}", data))
    noise = slice(coordinates.thetas, None)
    slopes = np.array([coordinates.target(u)[1][noise] for u in np.eye(coordinates.size)[noise]])
    curvatures = np.linalg.eigvalsh(-slopes)
    assert 0.4 < curvatures.min() < curvatures.max() < 2.5
