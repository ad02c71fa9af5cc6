"""Student's t, lognormal, Weibull, Tweedie and beta-binomial: far out, at their limits, and as distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesglm as bg
from bayesglm.data.cells import Cells

INFINITE = 230.0  # the unconstrained value that stands for a limit


def statistics(family, y, size=None):
    y = np.atleast_1d(np.asarray(y, float))
    sizes = Cells("n", np.full(len(y), float(size or 1)), range(len(y))) if family.size_keyword else None
    return family.statistics([Cells("y", y, range(len(y)))], sizes)[0]


def log_density(name, y, eta, aux, size=None):
    family = bg.families.get(name)
    y = statistics(family, y, size)
    return family.log_density(y, size or 1.0, np.full((1, y.shape[1]), eta), np.array(aux))


def log_tails(name, value, eta, aux, size=1.0):
    value = np.asarray(value, float)
    return bg.families.get(name).log_tails(value, np.full((1, *value.shape), eta), np.array(aux), size)


FAR = np.geomspace(1e-30, 1e30, 41)
CONTINUOUS = [
    *(("student_t", [2.0, nu], stats.t(nu, 0.4, 2.0), np.r_[-FAR, FAR]) for nu in (0.05, 1.0, 4.5, 9.0)),
    ("lognormal", [1.3], stats.lognorm(1.3, scale=np.exp(0.4)), FAR),
    *(("weibull", [k], stats.weibull_min(k, scale=np.exp(0.4)), FAR) for k in (0.1, 1.0, 6.0)),
]


@pytest.mark.parametrize(("name", "aux", "distribution", "y"), CONTINUOUS)
def test_density_and_tails_equal_scipys_far_out(name, aux, distribution, y):
    assert_allclose(log_density(name, y, 0.4, aux), distribution.logpdf(y), rtol=1e-12)
    assert_allclose(log_tails(name, y, 0.4, aux), [distribution.logcdf(y), distribution.logsf(y)], 1e-10, 1e-15)


def test_a_weibull_tail_under_the_smallest_double():
    assert_allclose(log_tails("weibull", [1e-100], 0.0, [20.0]), [[-2000 * np.log(10)], [0]], atol=1e-300)


@pytest.mark.parametrize("name", ["lognormal", "weibull"])
def test_every_lifetime_exceeds_zero(name):
    assert_allclose(log_tails(name, [-1, 0, np.inf], 0.4, [1.3]), [[-np.inf, -np.inf, 0], [0, 0, -np.inf]])


@pytest.mark.parametrize(("trials", "precision"), [(1, 2.0), (30, 1e-4), (30, 2.0), (400, 300.0), (3000, 20.0)])
@pytest.mark.parametrize("eta", [-30.0, -1.0, 6.0])
def test_beta_binomial_equals_scipys(trials, precision, eta, monkeypatch):
    monkeypatch.setattr("bayesglm.families.beta_binomial.CELLS", 5000)
    y = np.arange(trials + 1)
    logs = stats.betabinom.logpmf(y, trials, precision * special.expit(eta), precision * special.expit(-eta))
    assert_allclose(log_density("beta_binomial", y, eta, [precision], trials), logs, rtol=1e-10, atol=1e-10)
    lower, upper = np.logaddexp.accumulate(logs), np.logaddexp.accumulate(logs[::-1])[::-1]
    expected, chosen = np.array([[-np.inf, *lower], [*upper, -np.inf]]), np.linspace(0, trials + 1, 12).astype(int)
    assert_allclose(log_tails("beta_binomial", chosen - 1, eta, [precision], trials), expected[:, chosen], 1e-9, 1e-10)


def compound(mean, dispersion, power, terms=6000):
    """The distribution of the number of amounts, and of the sum of each number of them."""
    j = np.arange(1, terms)[:, None]
    count = stats.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * mean ** (power - 1)
    return count.logpmf(0), count.logpmf(j), stats.gamma(j * (2 - power) / (power - 1), scale=scale)


POWERS = [1.01, 1.1, 1.2, 1.5, 1.8, 1.98]


@pytest.mark.parametrize("power", POWERS)
@pytest.mark.parametrize("dispersion", [0.03, 1.0, 200.0])
def test_tweedie_is_a_poisson_sum_of_gammas(power, dispersion):
    at_zero, weights, sums = compound(3.0, dispersion, power)
    y, aux = np.geomspace(1e-12, 100, 25), [dispersion, special.logit(power - 1)]
    expected = [at_zero, *special.logsumexp(weights + sums.logpdf(y), axis=0)]
    assert_allclose(log_density("tweedie", [0, *y], np.log(3), aux), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("power", POWERS)
@pytest.mark.parametrize("dispersion", [0.05, 2.0])
def test_tweedie_tails(power, dispersion):
    at_zero, weights, sums = compound(3.0, dispersion, power, terms=2000)
    y, aux = np.array([0, 0.01, 1, 2.9, 3.1, 6, 25]), [dispersion, special.logit(power - 1)]
    lower = np.logaddexp(at_zero, special.logsumexp(weights + sums.logcdf(y), axis=0))
    upper = special.logsumexp(weights + sums.logsf(y), axis=0)
    assert_allclose(log_tails("tweedie", y, np.log(3), aux), [lower, upper], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("power", [1.001, 1.5, 1.999999])
@pytest.mark.parametrize("dispersion", [1e-5, 1e-12])
def test_tweedie_keeps_its_moments_where_the_series_has_countless_terms(power, dispersion):
    z, aux = np.linspace(-10, 10, 201), [dispersion, special.logit(power - 1)]
    density = np.exp(log_density("tweedie", 1 + z * dispersion**0.5, 0.0, aux)) * dispersion**0.5
    assert_allclose(integrate.trapezoid(density * z ** np.arange(3)[:, None], z), [1, 0, 1], atol=1e-8)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
def test_tweedie_derivatives_whether_summed_or_integrated(power):
    family = bg.families.get("tweedie")
    at = np.array([np.linspace(-12, 5, 80), np.full(80, special.logit(power - 1))])
    y, eta = statistics(family, np.full(80, 2.0)), np.log(2) + np.exp(at[:1] / 2) / 2

    def expand(step):
        return family.expand(y, eta, family.aux.values(at + step[:, None]))

    _, score, curvature = expand(np.zeros(2))
    for i, step in enumerate(1e-5 * np.eye(2), 1):
        up, down = expand(step), expand(-step)
        assert_allclose((up.value - down.value) / 2e-5, score[i], rtol=1e-5, atol=1e-6)
        for j in range(i + 1):
            assert_allclose((down.score[j] - up.score[j]) / 2e-5, curvature[i][j], rtol=1e-5, atol=1e-5)


LIMITS = {
    "student_t": ([np.log(2.0), INFINITE], None, stats.norm(0.4, 2.0)),
    "beta_binomial": ([INFINITE], 50, stats.binom(50, special.expit(0.4))),
    "tweedie": ([np.log(0.25), INFINITE], None, stats.gamma(4, scale=np.exp(0.4) / 4)),
}


@pytest.mark.parametrize("name", LIMITS)
def test_at_its_limit_a_family_is_the_simpler_one(name):
    (unconstrained, size, simpler), family = LIMITS[name], bg.families.get(name)
    y, aux = np.array([1.0, 2.0, 7.0, 45.0]), family.aux.values(np.array(unconstrained))
    logs = simpler.logpmf(y) if family.discrete else simpler.logpdf(y)
    assert_allclose(log_density(name, y, 0.4, aux, size), logs, rtol=1e-12)
    tails = log_tails(name, y, 0.4, aux, size or 1.0)
    assert_allclose(tails, [simpler.logcdf(y), simpler.logsf(y)], rtol=1e-9, atol=1e-14)
    _, score, curvature = family.expand(statistics(family, y, size), np.full((1, 4), 0.4), aux)
    assert_allclose([score[-1], *curvature[-1]], 0, atol=1e-11)
    drawn = family.simulate(np.random.default_rng(0), np.full((1, 20_000), 0.4), aux, size or 1.0)
    assert_allclose([drawn.mean(), drawn.std()], [simpler.mean(), simpler.std()], atol=0.04 * simpler.std())
    assert family.at_limit(aux, np.ones(1))
    assert not family.at_limit(family.aux.values(np.minimum(unconstrained, 3.0)), np.ones(1))


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("lognormal", 0.0, "be positive for family='lognormal'.*hurdle_lognormal"),
        ("weibull", -1.0, "be positive for family='weibull'"),
        ("tweedie", -1.0, "not be negative"),
        ("beta_binomial", 0.5, "successes and not their share"),
        ("beta_binomial", 9.0, "not exceed the trials in 'n'"),
    ],
)
def test_a_response_outside_the_support_is_refused(name, y, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        statistics(bg.families.get(name), [1.0, y], 5)
