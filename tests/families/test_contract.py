"""What every family must do under each of its links."""

import ctypes
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.data.cells import Cells
from bayesglm.families.limited import restrict
from bayesglm.families.parts import Distributional
from bayesglm.sampling.kernel.loop import compile_loop

LIMITS = {
    "censored": {"censored_low": 1.0, "censored_high": 3.0},
    "truncated": {"truncated_low": 1.0, "truncated_high": 9.0},
}
LIMITED = ["normal", "student_t", "lognormal", "weibull", "gamma", "poisson", "negative_binomial"]
IN_PARTS = ["normal+sigma", "gamma+shape", "negative_binomial+theta", "beta+precision", "student_t+nu+sigma"]
IN_PARTS += ["weibull+censored+shape", "tweedie+dispersion", "beta_binomial+precision", "hurdle_gamma+zero+shape"]
IN_PARTS += ["zero_inflated_negative_binomial+zero"]
WRAPPED = [
    (name, "log" if name.startswith("gamma") else None)
    for name in (*(f"{name}+{kind}" for name in LIMITED for kind in LIMITS), *IN_PARTS)
]

every_name = pytest.mark.parametrize(("name", "link"), samples.EVERY_LINK)
every_link = pytest.mark.parametrize(("name", "link"), samples.EVERY_LINK + WRAPPED)
both_ranges = pytest.mark.parametrize("extreme", [False, True], ids=["moderate", "extreme"])

OUTCOMES = {"categorical": "abc", "multinomial": "abc", "dirichlet": "abc", "multivariate_normal": "abc"}
OUTCOMES |= {"ordinal": "abcd"}
AUX = {"normal": [0.7], "negative_binomial": [2.5], "gamma": [3.0], "inverse_gaussian": [6.0], "beta": [9.0]}
AUX |= {"dirichlet": [11.0], "ordinal": [-0.7, 0.9, 1.3], "multivariate_normal": [0.8, 1.2, 0.5, 0.4, -0.3, 0.6]}
AUX |= {"student_t": [0.7, 7.0], "lognormal": [0.5], "weibull": [1.7], "tweedie": [1.3, -0.4], "beta_binomial": [4.0]}
LATENT = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


class Case(NamedTuple):
    family: bg.families.Family
    response: np.ndarray
    y: np.ndarray
    size: np.ndarray
    eta: np.ndarray
    aux: np.ndarray


def without_zeros(name):
    return name.removeprefix("zero_inflated_").removeprefix("hurdle_")


def named(name, link):
    """A family, with the limits and the parts that follow its name."""
    name, *more = name.split("+")
    family = bg.families.get(name, link, OUTCOMES.get(name, ()))
    family = restrict(family, LIMITS[more.pop(0)]) if more and more[0] in LIMITS else family
    return Distributional(family, more) if more else family


def aux_values(family):
    """Those of the constants, and the unconstrained values about which the parts vary."""
    whole = family.base if family.parts else family
    values = np.array(AUX.get(without_zeros(family.name), []) + [-1.0] * ("zero" in whole.aux.components))
    if not family.parts:
        return values, np.zeros(0)
    values = values[list(family.order)]
    parts, constants = np.split(values, [len(family.parts)])
    return constants, np.where(family.logged, np.log(abs(parts)), parts)


def moderate_eta(family, rng, n):
    if family.parts:
        parts = aux_values(family)[1][:, None] + rng.uniform(-0.3, 0.3, (len(family.parts), n))
        return np.vstack([moderate_eta(family.base, rng, n), parts])
    if family.bounded and family.bounds == (0, 1):
        return family.link.of_mean(rng.uniform(0.1, 0.9, (1, n)))
    return rng.uniform(*((0.4, 2.5) if family.link.has_units else (-1.5, 1.2)), (family.width, n))


def observe(family, rng, eta, sizes=(2, 7)):
    aux = aux_values(family)[0]
    size = rng.integers(*sizes, eta.shape[1]).astype(float) if family.size_keyword else np.ones(eta.shape[1])
    response = family.simulate(rng, eta, aux, size)
    columns = [Cells("y", column, range(len(column))) for column in np.atleast_2d(response.T.astype(float))]
    y, _ = family.statistics(columns, Cells("size", size, range(len(size))) if family.size_keyword else None)
    return Case(family, response, y, size, eta, aux)


def case(name, link, extreme=False, n=60):
    """Ordinary responses; `extreme` pairs them with values of η under which they are all but impossible."""
    family, rng = named(name, link), np.random.default_rng(0)
    ordinary = observe(family, rng, moderate_eta(family, rng, n))
    far, link = rng.uniform(-1, 1, (family.mean_width, n)), family.link.name
    if any(kind in name for kind in LIMITS):  # some 40 standard deviations; a ratio of tails has fewer digits
        far = far * (30 if link == "identity" else 7)
    elif name == "weibull":  # whose exponent is η times the shape
        far = far * 12
    elif family.bounded and family.bounds == (0, 1):
        far = family.link.of_mean(special.expit(np.minimum(20 * far, 5.0)))
    elif family.link.has_units:
        far = 1e8**far
    else:
        far = np.minimum(far * (25 if link == "probit" else 100), 5.0 if link == "cloglog" else np.inf)
    return ordinary._replace(eta=np.vstack([far, ordinary.eta[len(far) :]])) if extreme else ordinary


def scipy_log_density(family, y, size, eta, aux):
    name, link = family.name, family.link.name
    if without_zeros(name) != name:
        zero, is_hurdle = special.expit(aux[-1]), name.startswith("hurdle")
        filled = np.where(y == 0, 1 if family.discrete else 0.5, y) if is_hurdle else y
        own = np.log1p(-zero) + scipy_log_density(family.base, filled, size, eta, aux[:-1])
        if is_hurdle and family.discrete:
            mean = np.exp(eta[0])
            own -= np.log(-np.expm1(-aux[0] * np.log1p(mean / aux[0]) if family.base.aux.size else -mean))
        return np.where(y == 0, np.log(zero) if is_hurdle else np.logaddexp(np.log(zero), own), own)
    if link == "softmax":
        logs = special.log_softmax(np.vstack([eta, 0 * eta[:1]]), axis=0).T
        if name == "dirichlet":
            return [stats.dirichlet.logpdf(row, aux[0] * np.exp(line)) for row, line in zip(y, logs)]
        counts = np.eye(3)[y] if name == "categorical" else y
        return stats.multinomial.logpmf(counts, size, np.full(3, 1 / 3)) + (counts * (logs + np.log(3))).sum(1)
    if name == "multivariate_normal":
        factor = np.linalg.solve([[1, 0, 0], [-aux[3], 1, 0], [-aux[4], -aux[5], 1]], np.diag(aux[:3]))
        return stats.multivariate_normal.logpdf(y - eta.T, cov=factor @ factor.T)
    if name == "ordinal":
        cutpoints = np.r_[-np.inf, np.cumsum(aux), np.inf]
        edges = np.array([cutpoints[y], cutpoints[y + 1]]) - eta
        low, high = LATENT[link].logcdf(np.where(edges.sum(0) > 0, -edges[::-1], edges))
        return high + np.log1p(-np.exp(low - high))
    if link in LATENT:
        success, failure = LATENT[link].logcdf(eta[0]), LATENT[link].logsf(eta[0])
        if name == "beta":
            return stats.beta.logpdf(y, aux[0] * np.exp(success), aux[0] * np.exp(failure))
        if name == "beta_binomial":
            return stats.betabinom.logpmf(y, size, aux[0] * np.exp(success), aux[0] * np.exp(failure))
        return np.log(special.comb(size, y)) + y * success + (size - y) * failure
    mean = samples.INVERSE_LINKS[link](eta[0])
    if name == "negative_binomial":  # SciPy's own takes θ/(θ + μ), which rounds to one for a tiny mean
        odds = mean / aux[0]
        return (
            stats.nbinom.logpmf(y, aux[0], 0.5)
            + y * np.log(2 * odds)
            - y * np.log1p(odds)
            - aux[0] * np.log((1 + odds) / 2)
        )
    if name == "tweedie":
        power, dispersion, j = 1 + special.expit(aux[1]), aux[0] / size, np.arange(1, 200)[:, None]
        count = stats.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
        sums = stats.gamma(j * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))
        return np.where(y > 0, special.logsumexp(count.logpmf(j) + sums.logpdf(y), axis=0), count.logpmf(0))
    return {
        "student_t": lambda: stats.t.logpdf(y, aux[1], mean, aux[0]),
        "lognormal": lambda: stats.lognorm.logpdf(y, aux[0], scale=mean),
        "weibull": lambda: stats.weibull_min.logpdf(y, aux[0], scale=mean),
        "normal": lambda: stats.norm.logpdf(y, mean, aux[0] / np.sqrt(size)),
        "bernoulli": lambda: stats.bernoulli.logpmf(y, mean),
        "binomial": lambda: stats.binom.logpmf(y, size, mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "gamma": lambda: stats.gamma.logpdf(y, aux[0] * size, scale=mean / (aux[0] * size)),
        "inverse_gaussian": lambda: stats.invgauss.logpdf(y, mean / (aux[0] * size), scale=aux[0] * size),
    }[name]()


def test_the_contract_covers_every_family_and_link():
    assert {(kind.name, link) for kind in bg.families.FAMILIES.values() for link in kind.links} == {*samples.EVERY_LINK}


@every_name
@both_ranges
def test_density_equals_scipys(name, link, extreme):
    family, response, y, size, eta, aux = case(name, link, extreme)
    expected = scipy_log_density(family, response, size, eta, aux)
    assert np.isfinite(expected).all()
    assert_allclose(family.log_density(y, size, eta, aux), expected, rtol=1e-11, atol=1e-11)
    assert_allclose(family.recorded(y, size), response, rtol=1e-14)


@every_link
@both_ranges
def test_derivatives_equal_finite_differences(name, link, extreme):
    family, _, y, _, eta, aux = case(name, link, extreme)
    value, score, curvature = family.expand(y, eta, aux)
    row_value, row_score = family.value_and_score(y, eta, aux)
    assert_allclose([row_value, *row_score], [value, *score], rtol=1e-13)
    natural = eta if family.link.has_units and not family.quadratic else np.ones_like(eta)
    units = [*(family.margin(eta) if family.bounded else natural)[: family.mean_width]]
    units += [1.0] * (len(score) - len(units))
    for j, unit in enumerate(units):
        step = 1e-5 * (np.arange(len(score)) == j)
        on_eta, on_aux = step[: family.width, None] * unit, step[family.width :]
        up, down = (
            family.expand(y, eta + s * on_eta, np.where(family.aux.logged, aux * np.exp(s * on_aux), aux + s * on_aux))
            for s in (1, -1)
        )
        # Differences carry the rounding error of the largest quantity in the row.
        noise = 1e-8 * (1 + abs(value) + sum(abs(slope * u) for slope, u in zip(score, units)))
        assert (abs((up.value - down.value) / 2e-5 - score[j] * unit) < noise).all()
        for i, other in enumerate(units):
            bend = curvature[max(i, j)][min(i, j)] * unit * other
            assert (abs((down.score[i] - up.score[i]) * other / 2e-5 - bend) < noise + 1e-7 * abs(bend)).all()


@every_link
@both_ranges
def test_compiled_rows_equal_numpys(name, link, extreme):
    family, _, y, _, eta, aux = case(name, link, extreme, n=64)
    loop = compile_loop(family.row, len(y), family.width, len(aux), False)
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 4)(loop.address)
    value, score = family.value_and_score(y, eta, aux)
    weights = 1 / (1 + abs(value))  # so that every row shows in the sums
    arrays = np.vstack([y, weights, eta]).copy("C"), np.zeros(eta.shape), np.r_[aux, 1.0], np.zeros(len(aux))
    total = call(64, 64, *(each.ctypes.data for each in arrays))
    weighted = np.array([weights * each for each in score])
    assert_allclose(arrays[1], weighted[: family.width], rtol=1e-9, atol=1e-11)
    assert_allclose([total, *arrays[3]], [weights @ value, *weighted[family.width :].sum(1)], rtol=1e-9, atol=1e-9)


@every_link
def test_a_family_survives_pickling(name, link):
    family, _, y, size, eta, aux = case(name, link)
    copy = pickle.loads(pickle.dumps(family))
    assert_allclose(copy.log_density(y, size, eta, aux), family.log_density(y, size, eta, aux), rtol=0)


@pytest.mark.parametrize(("name", "link"), [pair for pair in samples.EVERY_LINK + WRAPPED if pair[0] not in OUTCOMES])
def test_draws_follow_the_distribution_function(name, link):
    family, rng = named(name, link), np.random.default_rng(2)
    _, response, _, size, eta, aux = observe(family, rng, moderate_eta(family, rng, 2000))
    lower, upper = np.exp(family.log_tails(response, eta, aux, size))
    just_under = response - 1 if family.discrete else np.nextafter(response, -np.inf)
    below = np.minimum(np.exp(family.log_tails(just_under, eta, aux, size)[0]), lower)
    assert_allclose(lower + upper, 1, rtol=1e-12)
    assert stats.kstest(rng.uniform(below, lower), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("name", ["normal", "negative_binomial", "gamma", "inverse_gaussian"])
@pytest.mark.parametrize("value", [1e-6, 0.3, 9.999, 1e4, 1e12])
def test_normalizer_derivatives(name, value):
    normalizer, keys = bg.families.get(name).normalizer, np.array([1.0, 2.0, 40.0])
    (_, *derivatives), up, down = (normalizer(keys, value * np.exp(step)) for step in (0, 1e-4, -1e-4))
    for order, derivative in enumerate(derivatives):
        assert_allclose((up[order] - down[order]) / 2e-4, derivative, rtol=1e-7, atol=1e-9)


@every_link
def test_simulation_has_the_stated_moments_and_information(name, link):
    family, rng, n = named(name, link), np.random.default_rng(1), 40_000
    sizes = (1, 2) if "truncated" in name else (2, 7)  # a truncated mean is that of a row of size one
    _, _, y, size, eta, aux = observe(family, rng, moderate_eta(family, rng, 1).repeat(n, axis=1), sizes)

    def assert_mean(values, expected):
        assert (abs(values.mean(-1) - expected) <= 4.5 * values.std(-1) / np.sqrt(n) + 1e-12).all()

    if "censored" not in name:  # the moments are those before censoring
        residual = family.observed(y) - family.expected(eta[:, :1], aux)
        assert_mean(residual, 0)
        assert_mean(residual**2 / family.response_variance(eta, aux, size), 1)
    # Bartlett's identities
    score, information = family.value_and_score(y, eta, aux)[1], family.information(y, eta, aux)
    for i in range(family.width):
        assert_mean(score[i], 0)
        for j in range(i + 1):
            assert_mean(size * score[i] * score[j] - information[i][j], 0)


@every_link
def test_means_and_draws_stay_in_their_range_at_extreme_eta(name, link):
    family, _, y, size, eta, aux = case(name, link, extreme=True)
    low, high = family.bounds
    mean, drawn = family.expected(eta, aux), family.simulate(np.random.default_rng(0), eta, aux, size)
    assert ((mean >= low) & (mean <= high)).all()
    assert (np.isfinite(drawn) & (drawn >= low)).all()
    assert not family.plain or (family.unit_deviance(y, eta, aux) >= 0).all()
    if family.means and high == 1:
        assert_allclose(mean.sum(0), 1)


@pytest.mark.parametrize(("name", "link"), [pair for pair in samples.FAMILY_LINKS if case(*pair).family.bounded])
def test_outside_a_links_domain_there_is_no_mean_and_no_density(name, link):
    family, _, y, size, eta, aux = case(name, link)
    with np.errstate(invalid="ignore"):
        assert np.isnan(family.expected(-eta, aux)).all()
        assert not np.isfinite(family.log_density(y, size, -eta, aux)).any()


@pytest.mark.parametrize(
    ("name", "eta", "dispersion", "distribution"),
    [
        ("normal", 1.3, 1.0, stats.norm(1.3)),
        ("normal", -0.4, 2.25, stats.norm(-0.4, 1.5)),
        ("bernoulli", 0.8, None, stats.bernoulli(special.expit(0.8))),
        ("poisson", 1.1, None, stats.poisson(np.exp(1.1))),
        ("gamma", -1 / 2.5, 1 / 4, stats.gamma(4, scale=2.5 / 4)),
        ("inverse_gaussian", -1 / (2 * 1.5**2), 1 / 3, stats.invgauss(1.5 / 3, scale=3)),
    ],
)
def test_the_density_follows_from_the_theory(name, eta, dispersion, distribution):
    family, y = bg.families.get(name), distribution.rvs(30, random_state=0)
    exponent = eta * family.sufficient_statistic(y) - family.log_partition(eta)
    if dispersion is None:
        assert_allclose(family.log_base_measure(y) + exponent, distribution.logpmf(y))
    else:
        assert_allclose(family.log_base_measure(y, dispersion) + exponent / dispersion, distribution.logpdf(y))
    assert_allclose([family.mean(eta), (dispersion or 1) * family.variance(eta)], distribution.stats("mv"))


def test_the_binomial_density_follows_from_the_theory():
    family, y = bg.families.get("binomial"), np.arange(8)
    rebuilt = family.log_base_measure(y, 7) + 0.4 * family.sufficient_statistic(y) - 7 * family.log_partition(0.4)
    assert_allclose(rebuilt, stats.binom.logpmf(y, 7, special.expit(0.4)))


@pytest.mark.parametrize(("name", "trials"), [("categorical", 1), ("multinomial", 9)])
def test_the_softmax_density_follows_from_the_theory(name, trials):
    family, eta = bg.families.get(name, outcomes="abc"), np.array([0.5, -1.0])
    distribution = stats.multinomial(trials, special.softmax([*eta, 0]))
    counts = distribution.rvs(20, random_state=0)
    y = counts.argmax(1) if name == "categorical" else counts
    rebuilt = family.log_base_measure(y) + family.sufficient_statistic(y) @ eta - trials * family.log_partition(eta)
    assert_allclose(rebuilt, distribution.logpmf(counts))
    assert_allclose(trials * family.mean(eta), distribution.mean()[:2])
    assert_allclose(trials * family.variance(eta), distribution.cov()[:2, :2])
