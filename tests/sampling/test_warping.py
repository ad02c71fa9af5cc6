"""Warped coordinates: the change of variables itself, and skewed posteriors against quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import bayesglm as bg
from bayesglm.optimize.mode import find_mode
from bayesglm.priors import Normal, StudentT
from bayesglm.sampling import probes, warping
from bayesglm.sampling.native_engine import NativeEngine
from bayesglm.sampling.nuts import ORDINARY

PROBS = np.array([0.002, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.998])


def two_rare_columns():
    """Nine rows without an event have these, in three proportions. The other rows inform only the intercept."""
    rare = np.repeat([[1.0, 1.0], [1.0, 2.0], [1.0, 6.0]], 3, axis=0)
    X = np.block([[rare, np.zeros((9, 1))], [np.zeros((500, 2)), np.ones((500, 1))]])
    y = np.r_[np.zeros(9), np.arange(500) < 4]
    return rare, bg.GLM.from_arrays(X, y, "bernoulli", priors={"x0": Normal(0, 60), "x1": Normal(0, 20)})


def assert_matches(posterior, position, grid, weights):
    """The mean, the sd and the quantiles, each within four Monte Carlo errors."""
    found, ess = np.ravel(posterior.trace.posterior["coef"][..., position]), posterior.diagnostics.ess
    weights = weights / weights.sum()
    mean = weights @ grid
    variance, fourth = weights @ (grid - mean) ** 2, weights @ (grid - mean) ** 4
    assert found.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / ess))
    assert found.var() == pytest.approx(variance, abs=4 * np.sqrt((fourth - variance**2) / ess))
    shares = np.interp(found, grid, weights.cumsum() - weights / 2)
    np.testing.assert_array_less(abs((shares[:, None] < PROBS).mean(0) - PROBS), 4 * np.sqrt(PROBS * (1 - PROBS) / ess))


@pytest.mark.parametrize("compiled", [True, False])
def test_the_warped_density_has_the_jacobian_and_its_gradient(compiled):
    problem, rng = two_rare_columns()[1]._posterior_problem, np.random.default_rng(0)
    engine = NativeEngine(problem, find_mode(problem, sampling=True), 4)
    engine.choose(ORDINARY, rng)
    warp, steps = engine.warp, 1e-5 * np.eye(3)
    assert abs(np.triu(warp.directions @ warp.directions.T, 1)).max() > 0.1  # so the duals differ

    def smooth(u):
        return -np.log(np.cosh(u - 1)).sum(), -np.tanh(u - 1)

    inner = engine.target if compiled else smooth
    density = warp.before(inner)
    for v in rng.standard_normal((30, 3)) * np.geomspace(0.3, 6, 30)[:, None]:
        jacobian = (warp(v + steps) - warp(v - steps)) / 2e-5
        value, gradient = density(v)
        assert value == pytest.approx(inner(warp(v))[0] + np.log(np.linalg.det(jacobian)), abs=1e-4)
        if not compiled:  # differences would show the kernel's single precision
            differences = (density.values(v + steps) - density.values(v - steps)) / 2e-5
            np.testing.assert_allclose(gradient, differences, atol=1e-4)


@pytest.mark.parametrize("events", [0.1, 1, 3, 10])
def test_the_spline_follows_the_quantiles_of_a_log_gamma(events):
    def density(u):
        return events * u[0] - events * np.exp(u[0]), events - events * np.exp(u)

    with np.errstate(all="ignore"):
        warp = warping.fit_warp(density, probes.Tails(np.eye(1), np.zeros(1), np.ones((2, 1))))
    z = np.linspace(-4, 4, 33)
    np.testing.assert_allclose(
        stats.norm.ppf(stats.gamma.cdf(events * np.exp(warp(z[:, None])[:, 0]), events)), z, atol=0.05
    )


def test_a_tail_too_heavy_to_tabulate_is_left_alone():
    def cauchy(u):
        return -np.log1p(u[0] ** 2), -2 * u / (1 + u**2)

    warp, z = (
        warping.fit_warp(cauchy, probes.Tails(np.eye(1), np.zeros(1), np.ones((2, 1)))),
        np.arange(-9.0, 9)[:, None],
    )
    np.testing.assert_allclose(warp(z), z, atol=1e-9)


def test_a_wedge_between_walls_equals_quadrature():
    rare, model = two_rare_columns()
    posterior = model.sample(10_000, seed=1)
    assert not posterior.diagnostics.rerun
    a, b, c = np.linspace(-360, 360, 1441), np.linspace(-120, 120, 961), np.linspace(-11, -2, 901)
    density = -((a[:, None] / 60) ** 2 + (b / 20) ** 2) / 2
    density = np.exp(density + 3 * sum(special.log_expit(-p * a[:, None] - q * b) for p, q in rare[::3]))
    assert_matches(posterior, 0, a, density.sum(1))
    assert_matches(posterior, 1, b, density.sum(0))
    assert_matches(posterior, 2, c, np.exp(4 * special.log_expit(c) + 496 * special.log_expit(-c)))


@pytest.mark.parametrize(
    ("prior", "exact"), [(Normal(0, 30), stats.norm(0, 30)), (StudentT(7, 0, 5), stats.t(7, 0, 5))]
)
def test_a_level_without_events_equals_quadrature(prior, exact):
    rare = np.arange(300) < 20
    y = np.where(rare, 0, np.random.default_rng(0).poisson(2, 300))
    posterior = bg.GLM.from_arrays(np.c_[rare, ~rare], y, "poisson", priors={"x0": prior}).sample(10_000, seed=1)
    assert not posterior.diagnostics.rerun
    grid = np.linspace(-600, 5, 60_000)
    assert_matches(posterior, 0, grid, exact.pdf(grid) * np.exp(-20 * np.exp(grid)))


@pytest.mark.parametrize("seed", range(20))
def test_any_quantiles_give_a_map_that_increases_everywhere(seed):
    quantiles = np.exp(np.random.default_rng(seed).uniform(-12, 6, len(warping.KNOTS))).cumsum()[None]
    z = np.r_[-np.geomspace(100, 6, 20), np.linspace(-5.9, 5.9, 500), np.geomspace(6, 100, 20)]
    assert (np.diff(warping.Warp(np.eye(1), np.eye(1), warping._cubics(quantiles))(z[:, None]), axis=0) > 0).all()
