"""Distribution functions, against SciPy's and, where those underflow, against integrals of its log densities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesglm as bg
from bayesglm.families import jets, tails

SHAPES = np.array([1e-3, 0.5, 1.0, 2.0, 7.3, 150.0, 1e5])
LEVELS = np.array([1e-200, 1e-30, 1e-6, 0.01, 0.3, 0.5])[:, None]


def both_sides(distribution):
    return np.concatenate([distribution.ppf(LEVELS), distribution.isf(LEVELS)])


def assert_tails(found, lower, upper, rtol=1e-9):
    usable = np.minimum(lower, upper) > 1e-290
    assert usable.mean() > 0.5
    for tail, expected, rest in zip(found, (lower, upper), (upper, lower)):
        with np.errstate(divide="ignore"):
            logs = np.where(expected < 0.5, np.log(expected), np.log1p(-rest))
        assert_allclose(tail[usable], logs[usable], rtol=rtol)


def test_normal_tails_equal_scipys():
    z = np.r_[-1e6, np.linspace(-37, 37, 149), 1e6]
    assert_allclose(tails.normal_tails(z), [special.log_ndtr(z), special.log_ndtr(-z)], rtol=1e-12)


def test_gamma_tails_equal_scipys():
    x = both_sides(stats.gamma(SHAPES)).clip(1e-300)
    assert_tails(tails.gamma_tails(SHAPES, np.log(x)), special.gammainc(SHAPES, x), special.gammaincc(SHAPES, x))


@pytest.mark.parametrize("b", SHAPES)
def test_beta_tails_equal_scipys(b):
    spread = np.sqrt(1 / SHAPES + 1 / b).clip(max=10)
    logit = np.log(SHAPES / b) + spread * np.array([-20, -6, -2, -0.5, 0, 0.5, 2, 6, 20])[:, None]
    x, y = special.expit([logit, -logit])
    lower = np.where(x < y, special.betainc(SHAPES, b, x), special.betaincc(b, SHAPES, y))
    upper = np.where(x < y, special.betaincc(SHAPES, b, x), special.betainc(b, SHAPES, y))
    assert_tails(tails.beta_tails(SHAPES, b, logit), lower, upper, 1e-8)


def test_student_tails_equal_scipys_and_tend_to_the_normals():
    z, nu = np.array([-1e8, -30, -2, -1e-3, -9e-5, 0, 0.7, 35])[:, None], np.array([0.3, 1, 2, 4, 30, 1e4])
    assert_tails(tails.student_tails(z, nu), special.stdtr(nu, z), special.stdtr(nu, -z), 1e-11)
    assert_allclose(tails.student_tails(1e-9, 1.0)[0], np.log(0.5 + 1e-9 / np.pi), rtol=1e-14)
    assert_allclose(tails.student_tails(z[1:], 1e20), tails.normal_tails(z[1:]), rtol=1e-10)


def far_tail(log_density, start, end):
    """By quadrature, relative to the density at the start."""
    ratio = integrate.quad(lambda x: np.exp(log_density(x) - log_density(start)), *sorted([start, end]), epsrel=1e-12)
    return log_density(start) + np.log(ratio[0])


def test_tails_past_the_range_of_floating_point_numbers():
    assert_allclose(tails.gamma_tails(2.5, np.log(3000))[1], far_tail(stats.gamma(2.5).logpdf, 3000, 3060), rtol=1e-12)
    assert_allclose(tails.gamma_tails(900.0, np.log(50))[0], far_tail(stats.gamma(900).logpdf, 50, 40), rtol=1e-12)
    assert_allclose(tails.beta_tails(2000.0, 3.5, 0.0)[0], far_tail(stats.beta(2000, 3.5).logpdf, 0.5, 0.4), rtol=1e-12)
    assert_allclose(tails.student_tails(60.0, 5e3)[1], far_tail(stats.t(5e3).logpdf, 60, 63), rtol=1e-12)


FUNCTIONS = {
    "normal": lambda x, a: tails.normal_tails(x * a),
    "gamma": lambda x, a: tails.gamma_tails(a, x),
    "beta": lambda x, a: tails.beta_tails(a, a * a, x),
    "student": lambda x, a: tails.student_tails(x, a),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("side", [0, 1])
def test_derivatives_equal_differences_at_whole_shapes_too(name, side):
    x, log_a = np.meshgrid([-9.0, -1.0, 0.0, 1e-7, 0.4, 1.5, 6.0], np.log([0.2, 1, 2, 4, 40]))

    def at(dx, da):
        return FUNCTIONS[name](*jets.variables([x + dx, np.exp(log_a + da)], [False, True], 2))[side]

    centre = at(0, 0)
    for i, step in enumerate(1e-5 * np.eye(2)):
        up, down = at(*step), at(*-step)
        assert_allclose((up.value - down.value) / 2e-5, centre.partials[i,], rtol=1e-4, atol=1e-8)
        for j in range(i + 1):
            slope = (up.partials[j,] - down.partials[j,]) / 2e-5
            assert_allclose(slope, centre.partials[i, j], rtol=1e-4, atol=1e-7)


OLD = {
    "normal": lambda mean, a, size: stats.norm(mean, a / np.sqrt(size)),
    "bernoulli": lambda mean, a, size: stats.bernoulli(mean),
    "binomial": lambda mean, a, size: stats.binom(size, mean),
    "poisson": lambda mean, a, size: stats.poisson(mean),
    "negative_binomial": lambda mean, a, size: stats.nbinom(a, a / (a + mean)),
    "gamma": lambda mean, a, size: stats.gamma(a * size, scale=mean / (a * size)),
    "inverse_gaussian": lambda mean, a, size: stats.invgauss(mean / (a * size), scale=a * size),
    "beta": lambda mean, a, size: stats.beta(a * mean, a * (1 - mean)),
}


@pytest.mark.parametrize(("name", "link"), [(name, link) for name in OLD for link in bg.families.FAMILIES[name].links])
def test_a_familys_tails_equal_scipys_inside_and_outside_its_support(name, link):
    family, mean = bg.families.get(name, link), np.array([0.05, 0.4, 0.9])
    value = np.array([-np.inf, -1.5, -0.5, 0, 0.03, 0.5, 0.99, 1, 2.7, 4, 5, 12, np.inf])[:, None]
    size = np.array([1.0, 3.0, 5.0]) if family.size_keyword else 1.0
    found = family.log_tails(value, family.link.of_mean(mean)[None], np.full(family.aux.size, 2.5), size)
    distribution = OLD[name](mean, 2.5, size)
    assert_allclose(np.exp(found), [distribution.cdf(value), distribution.sf(value)], rtol=1e-9, atol=1e-300)
