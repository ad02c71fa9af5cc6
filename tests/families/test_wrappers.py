"""What zero inflation, hurdles, censoring, truncation and formulas for `aux` must do, alone and together."""

import ctypes
import pickle
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesglm as bg
from bayesglm.data.cells import Cells
from bayesglm.families.limited import restrict
from bayesglm.families.parts import Distributional
from bayesglm.families.zeros import ZERO_FAMILIES
from bayesglm.sampling.kernel.loop import compile_loop

ROWS = 64
AUX = {"sigma": 0.8, "shape": 1.7, "theta": 2.0, "precision": 6.0, "lambda": 3.0, "nu": 9.0, "zero": -0.6}
SCIPY = {
    "normal": lambda eta, a, size: stats.norm(eta, a[0] / np.sqrt(size)),
    "student_t": lambda eta, a, size: stats.t(a[1], eta, a[0]),
    "lognormal": lambda eta, a, size: stats.lognorm(a[0], scale=np.exp(eta)),
    "weibull": lambda eta, a, size: stats.weibull_min(a[0], scale=np.exp(eta)),
    "gamma": lambda eta, a, size: stats.gamma(a[0] * size, scale=np.exp(eta) / (a[0] * size)),
    "poisson": lambda eta, a, size: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta, a, size: stats.nbinom(a[0], a[0] / (a[0] + np.exp(eta))),
    "binomial": lambda eta, a, size: stats.binom(size, special.expit(eta)),
    "beta": lambda eta, a, size: stats.beta(a[0] * special.expit(eta), a[0] * special.expit(-eta)),
    "inverse_gaussian": lambda eta, a, size: stats.invgauss(np.exp(eta) / (a[0] * size), scale=a[0] * size),
}
LIMITED = list(SCIPY)[:7]
LIMITS = {
    "censored": {"censored_low": 1.0, "censored_high": None},
    "truncated": {"truncated_low": 1.0},
    "all": {"event": None, "censored_high": 4.0, "truncated_low": None, "truncated_high": 6.0},
}
MODELS = [(name, None, ()) for name in ZERO_FAMILIES] + [(name, key, ()) for name in LIMITED for key in LIMITS]
LIMITS["event"] = {"event": None}
MODELS += [
    ("weibull", "event", ()),
    ("poisson", "event", ()),
    ("normal", None, ("sigma",)),
    ("gamma", None, ("shape",)),
    ("inverse_gaussian", None, ("lambda",)),
    ("beta", None, ("precision",)),
    ("negative_binomial", None, ("theta",)),
    ("student_t", None, ("nu",)),
    ("student_t", "censored", ("nu", "sigma")),
    ("gamma", "all", ("shape",)),
    ("zero_inflated_binomial", None, ("zero",)),
    ("zero_inflated_negative_binomial", None, ("zero",)),
    ("hurdle_negative_binomial", None, ("theta",)),
    ("hurdle_gamma", None, ("zero", "shape")),
]
every_model = pytest.mark.parametrize(
    "model", MODELS, ids=lambda model: "-".join(filter(None, [*model[:2], *model[2]]))
)


class Case(NamedTuple):
    family: bg.families.Family
    limits: dict
    response: np.ndarray
    y: np.ndarray
    size: np.ndarray
    eta: np.ndarray
    aux: np.ndarray
    values: list  # of every auxiliary parameter, whether constant or not


def cells(values):
    return Cells("y", np.asarray(values, float), range(len(values)))


@cache
def case(name, key, parts):
    rng, kind = np.random.default_rng(0), bg.families.FAMILIES[name]
    base = restrict(kind("log" if name in ("gamma", "inverse_gaussian") else None), LIMITS.get(key, {}))
    family = pickle.loads(pickle.dumps(Distributional(base, parts) if parts else base))
    columns = {
        "event": rng.integers(0, 2, ROWS) * 1.0,
        "censored_high": rng.choice([2.0, 3.0, np.inf], ROWS),
        "truncated_low": rng.choice([-np.inf, 1.0, 2.0], ROWS),
    }
    columns = {role: columns[role] for role in family.roles}
    size = rng.integers(2, 5, ROWS) * 1.0 if family.size_keyword else np.ones(ROWS)
    eta = np.array([rng.uniform(0.2, 1.3, ROWS), *(rng.uniform(-0.3, 0.3, ROWS) for _ in parts)])
    values = dict(AUX)
    for line, part in zip(eta[1:], parts):
        line += AUX[part] if part == "zero" else np.log(AUX[part])
        values[part] = line if part == "zero" else np.exp(line)
    aux = np.array([AUX[name] for name in family.aux.components])
    response = family.given(columns).simulate(rng, eta, aux, size)
    y, _ = family.statistics(
        list(map(cells, [response, *columns.values()])), cells(size) if kind.size_keyword else None
    )
    limits = LIMITS.get(key, {}) | columns
    return Case(family, limits, response, y, size, eta, aux, [values[name] for name in base.aux.components])


def scipy_parts(case):
    """The base distribution, and the limits low < Y ≤ high of its support."""
    name, limits = case.family.name, case.limits
    distribution = SCIPY[name.removeprefix("hurdle_").removeprefix("zero_inflated_")](
        case.eta[0], case.values, case.size
    )
    low = 0 if name.startswith("hurdle") else limits.get("truncated_low", -np.inf) - case.family.discrete
    return distribution, low, limits.get("truncated_high", np.inf)


def scipy_log_density(case):
    (distribution, low, high), y, limits, step = scipy_parts(case), case.response, case.limits, case.family.discrete
    left, right = limits.get("censored_low", -np.inf), limits.get("censored_high", np.inf)
    density = distribution.pmf(y) if step else distribution.pdf(np.where(y == 0, 0.5, y))
    above = distribution.sf(np.minimum(y, right) - step) - distribution.sf(high)
    density = np.where((y >= right) | (limits.get("event", 1) == 0), above, density)
    density = np.where(y <= left, distribution.cdf(left) - distribution.cdf(low), density)
    density = density / (distribution.sf(low) - distribution.sf(high))
    if case.family.name in ZERO_FAMILIES:
        zero = special.expit(case.values[-1])
        density = zero * (y == 0) + (1 - zero) * density * (y > low)
    return np.log(density)


@every_model
def test_density_equals_scipys(model):
    family, _, response, y, size, eta, aux, _ = found = case(*model)
    assert_allclose(family.log_density(y, size, eta, aux), scipy_log_density(found), rtol=1e-9, atol=1e-10)
    ends = found.limits.get("censored_low", -np.inf), found.limits.get("censored_high", np.inf)
    assert_allclose(family.recorded(y, size), np.clip(response, *ends))


@every_model
def test_tails_equal_scipys(model):
    family, _, _, y, size, eta, aux, values = found = case(*model)
    (distribution, low, high), value = scipy_parts(found), np.array([-1, 0, 0.4, 1, 2.5, 6, 9])[:, None]
    upper = distribution.sf(np.clip(value, low, high)) - distribution.sf(high)
    upper = upper / (distribution.sf(low) - distribution.sf(high))
    if family.name in ZERO_FAMILIES:
        upper = np.where(value < 0, 1, special.expit(-values[-1]) * upper)
    tails = family.given(family.limits_in(y)).uncensored.log_tails(value, eta, aux, size)
    assert_allclose(np.exp(tails), [1 - upper, upper], rtol=1e-8, atol=1e-12)


@every_model
@pytest.mark.parametrize("shift", [0.0, -9.0, 7.0])
def test_derivatives_equal_differences(model, shift):
    family, _, _, y, _, eta, aux, _ = case(*model)
    eta = np.array([eta[0] + shift, *eta[1:]])
    value, score, curvature = family.expand(y, eta, aux)
    row_value, row_score = family.value_and_score(y, eta, aux)
    assert np.isfinite(value).all()
    for found, expected in zip([row_value, *row_score], [value, *score]):
        assert_allclose(found, expected, rtol=1e-12, atol=1e-12)
    # Under truncation, the value is a difference of terms that can be far larger.
    noise = 1e-6 * (1 + abs(value) + sum(abs(slope) for slope in score)) * (30 if shift else 1)
    for j, step in enumerate(1e-4 * np.eye(len(score))):
        on_eta, on_aux = step[: family.width, None], step[family.width :]
        up, down = (
            family.expand(y, eta + s * on_eta, np.where(family.aux.logged, aux * np.exp(s * on_aux), aux + s * on_aux))
            for s in (1, -1)
        )
        assert (abs((up.value - down.value) / 2e-4 - score[j]) < noise).all()
        for i in range(len(score)):
            bend = curvature[max(i, j)][min(i, j)]
            assert (abs((down.score[i] - up.score[i]) / 2e-4 - bend) < noise + 1e-6 * abs(bend)).all()


@every_model
def test_compiled_rows_equal_numpys(model):
    family, _, _, y, size, eta, aux, _ = case(*model)
    order = np.argsort(family.kinds(y) + np.zeros(ROWS), kind="stable")  # so that some vectors skip each branch
    y, size, eta = y[:, order], size[order], eta[:, order]
    loop = compile_loop(family.row, len(y), family.width, family.aux.size, False)
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 4)(loop.address)
    arrays = np.array([*y, size, *eta]), np.zeros(eta.shape), np.r_[aux, 1.0], np.zeros(len(aux))
    total = call(ROWS, ROWS, *(array.ctypes.data for array in arrays))
    value, score = family.value_and_score(y, eta, aux)
    assert_allclose(total, size @ value, rtol=1e-11)
    assert_allclose(arrays[1], [size * line for line in score[: family.width]], rtol=1e-9, atol=1e-11)
    assert_allclose(arrays[3], [(size * line).sum() for line in score[family.width :]], rtol=1e-9, atol=1e-10)


@every_model
def test_draws_have_the_stated_moments_and_distribution(model):
    family, _, _, y, size, eta, aux, _ = case(*model)
    draws, family, size = 4000, family.given(family.limits_in(y[:, :3])).uncensored, size[:3]
    eta, aux = eta[:, None, :3], aux[:, None, None]
    drawn = family.simulate(np.random.default_rng(1), eta.repeat(draws, 1), aux.repeat(draws, 1), size)

    def assert_mean(values, expected):
        assert (abs(values.mean(0) - expected) <= 4.5 * values.std(0) / np.sqrt(draws) + 1e-12).all()

    shares = drawn / size if family.size_keyword == "trials" else drawn
    mean, variance = family.expected(eta, aux)[0], family.response_variance(eta, aux, size)[0]
    assert_mean(shares, mean)
    assert_mean((shares - mean) ** 2, variance)
    value = np.quantile(drawn, 0.5, axis=0, method="lower")
    assert_mean(drawn <= value, np.exp(family.log_tails(value, eta, aux, size)[0]))


@every_model
def test_no_rows_likelihood_falls_in_a_direction_that_recession_allows(model):
    family, _, _, y, size, eta, aux, _ = case(*model)
    constraints = family.recession(y)
    for axis in range(family.width * bool(constraints)):
        for sign in (1, -1):
            is_free = ~np.any([rows for rows, c in constraints if sign * c[axis] < 0], axis=0)
            moves = sign * np.eye(family.width)[axis][:, None]
            path = [family.log_density(y, size, eta + distance * moves, aux) for distance in (0, 1, 5)]
            assert (np.diff(path, axis=0)[:, is_free] > -1e-9).all()


@pytest.mark.parametrize("name", LIMITED)
@pytest.mark.parametrize(("low", "high"), [(60.0, np.inf), (60.0, 63.0), (-np.inf, 1.0), (1.0, 2.0)])
def test_a_window_far_from_the_bulk(name, low, high):
    bounds = {role: x for role, x in {"truncated_low": low, "truncated_high": high}.items() if np.isfinite(x)}
    family = restrict(bg.families.get(name, "log" if name == "gamma" else None), bounds)
    eta, aux = np.array([[0.5 if low > 1 else 6.0]]), np.array([AUX[name] for name in family.aux.components])
    distribution = SCIPY[name](eta.item(), aux, 1.0)
    if family.discrete:
        grid = np.arange(max(low, 0), min(high, 900) + 1)
        weights = special.softmax(distribution.logpmf(grid))
    else:  # the trapezoidal rule, on points that crowd towards the limits
        t, start = np.linspace(-30, 30, 20_001), max(low, family.bounds[0])
        grid, step = (start + np.exp(t), t) if np.isinf(high) else (high - np.exp(t), t)
        if np.isfinite(start + high):
            grid, step = start + (high - start) * special.expit(t), special.log_expit(t) + special.log_expit(-t)
        weights = special.softmax(distribution.logpdf(grid) + step)
    mean = weights @ grid
    variance = weights @ (grid - mean) ** 2
    assert_allclose(family.expected(eta, aux), mean, rtol=1e-8)
    assert_allclose(family.response_variance(eta, aux, 1.0), variance, rtol=1e-4)
    drawn = family.simulate(np.random.default_rng(0), eta.repeat(1000, 1), aux, 1.0)
    assert low <= drawn.min() and drawn.max() <= high
    assert abs(drawn.mean() - mean) < 4.5 * np.sqrt(variance / 1000)


def test_a_poisson_mean_far_past_its_upper_limit_is_not_lost_in_rounding():
    family, counts = restrict(bg.families.get("poisson"), {"truncated_low": 1, "truncated_high": 5}), np.arange(1, 6)
    y, none = family.statistics([cells(counts)], None)[0], np.zeros(0)
    for eta in (15.0, 25.0, 100.0):
        expected, etas = special.log_softmax(counts * eta - special.gammaln(counts + 1)), np.full((1, 5), eta)
        assert_allclose(family.log_density(y, 1.0, etas, none), expected, atol=1e-6)
        assert_allclose(family.expected(etas, none), np.exp(expected) @ counts, rtol=1e-6)
        assert (family.simulate(np.random.default_rng(0), etas, none, 1.0) == 5).all()
