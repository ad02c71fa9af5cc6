"""Jets, branches and loops, against closed forms and finite differences, on arrays and in compiled code."""

import ctypes

import numpy as np
import pytest
from scipy import special

from bayesglm.families import jets
from bayesglm.families.control import iterate, when
from bayesglm.families.differentiated import remembered, row_of
from bayesglm.families.jets import Jet
from bayesglm.sampling.kernel.loop import compile_loop


def series_step(total, term, k, x):
    term = term * x / k
    return total + term, term, k + 1, abs(term) > 1e-20


def series_exp(x):
    return iterate(series_step, [1.0, 1.0, 1.0], [x])[0]


def endless_below_zero(x):
    return iterate(lambda total, x: (total + x * x, x < 0), [0.0], [x])[0]


def sum_and_product(a, b):
    return a + series_exp(b), a * b


FORMULAS = {
    "arithmetic": (lambda a, b: (2 - a) * b**3 / (a * a + b) - 3 / b + -a / 2, None),
    "exponentials": (lambda a, b: np.log(np.exp(a * b)) * np.expm1(a / b) + np.exp(-b), None),
    "logarithms": (lambda a, b: np.log(b) * np.log1p(a * a * b) + np.log(b + a * a) * np.sqrt(b + 2), None),
    "choices": (lambda a, b: abs(a) * np.maximum(a * a, b) + np.where(a > 0, np.minimum(b, 1.0), a * b), None),
    "lifted": (
        lambda a, b: jets.log_gamma(b + a * a) * jets.softplus(a * b),
        lambda a, b: special.gammaln(b + a * a) * np.logaddexp(0, a * b),
    ),
    "loop": (lambda a, b: series_exp(a * b), lambda a, b: np.exp(a * b)),
    "branch": (
        lambda a, b: sum(when(a > 0.9, sum_and_product, [a, b], (b, 0.0))),
        lambda a, b: np.where(a > 0.9, a + np.exp(b) + a * b, b),
    ),
    "branch never taken": (lambda a, b: when(a > 9, series_exp, [b], a * b), np.multiply),
    "loop in a branch": (
        lambda a, b: when(a > 0, endless_below_zero, [a * b], b),
        lambda a, b: np.where(a > 0, (a * b) ** 2, b),
    ),
}
A, LOG_B = np.random.default_rng(0).uniform(-1, 1, (2, 64))


def differentiated(formula, a, log_b, order):
    return formula(*jets.variables([a, np.exp(log_b)], [False, True], order))


@pytest.mark.parametrize("name", FORMULAS)
def test_derivatives_equal_differences(name):
    formula, closed = FORMULAS[name]
    jet, h = differentiated(formula, A, LOG_B, 2), 1e-6
    np.testing.assert_allclose(jet.value, (closed or formula)(A, np.exp(LOG_B)), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(formula(A, np.exp(LOG_B)), jet.value, rtol=1e-12)
    for i, step in enumerate(h * np.eye(2)):
        up, down = (differentiated(formula, A + s * step[0], LOG_B + s * step[1], 1) for s in (1, -1))
        np.testing.assert_allclose(jet.partials[i,], (up.value - down.value) / (2 * h), rtol=1e-6, atol=1e-7)
        for j in range(i + 1):
            difference = (up.partials[j,] - down.partials[j,]) / (2 * h)
            np.testing.assert_allclose(jet.partials.get((i, j), 0.0), difference, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", FORMULAS)
def test_compiled_equals_numpy(name):
    formula = FORMULAS[name][0]
    loop = compile_loop(row_of(lambda y, eta, aux: formula(eta, aux[0]), (True,)), 0, 1, 1, False)
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 4)(loop.address)
    arrays = _, work, _, aux_score = np.stack([np.ones(64), A]), np.zeros(64), np.array([0.7, 1.0]), np.zeros(1)
    total, jet = call(64, 64, *(each.ctypes.data for each in arrays)), differentiated(formula, A, np.log(0.7), 1)
    np.testing.assert_allclose([total, *aux_score], [jet.value.sum(), jet.partials[1,].sum()], rtol=1e-12)
    np.testing.assert_allclose(work, jet.partials[0,], rtol=1e-11, atol=1e-14)


def test_a_row_does_not_depend_on_the_others():
    x = np.array([[0.1, -3.0], [30.0, np.nan]])
    np.testing.assert_array_equal(series_exp(x).ravel(), [series_exp(each) for each in x.ravel()])


def test_no_power_of_a_huge_value_overflows():
    jet = differentiated(lambda a, b: b * np.log1p(a / b), np.float64(2), 600.0, 2)
    np.testing.assert_allclose(
        [jet.value, jet.partials[0,], jet.partials[1,], jet.partials[1, 1]], [2, 1, 0, 0], atol=1e-14
    )


def test_a_remembered_term_follows_its_rows_and_its_parameters():
    calls = []
    term = remembered(lambda y, scale: calls.append(1) or y * scale)
    rows = [np.arange(3.0), np.ones(3)]
    for y, scale, total in [(rows[0], 2.0, 1), (rows[1], 2.0, 2), (rows[0], 2.0, 2), (rows[0], 3.0, 3)]:
        assert (term(y, Jet(scale, {(0,): 1.0}, 2)).value == y * scale).all()
        assert len(calls) == total
    for size in range(1, 20):  # a new array often takes the address of one that has gone
        assert len(term(np.ones(size), Jet(2.0, {(0,): 1.0}, 2)).value) == size
