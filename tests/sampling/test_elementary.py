"""The kernel's own exponentials, logarithms and error function, over their whole range."""

import ctypes

import numpy as np
import pytest
from scipy import special

from bayesglm.families.special import log_gamma
from bayesglm.sampling.kernel.loop import compile_loop, target_machine

SIGNED = np.r_[-np.geomspace(708, 1e-300, 4000), np.linspace(-40, 40, 4000), np.geomspace(1e-300, 709.4, 4000)]
POSITIVE = np.r_[np.geomspace(1e-307, 1e308, 8000), np.linspace(0.01, 30, 4000)]


def compiled(function):
    def row(y, eta, aux, score):
        score[0] = function(y[0])
        return 0.0

    return compile_loop(row, 1, 1, 0, False)


def traced(function, x):
    padded = np.resize(np.asarray(x, float), len(x) + -len(x) % 32)
    columns, work, unit = (
        np.stack([padded, np.ones_like(padded), np.zeros_like(padded)]),
        np.zeros_like(padded),
        np.ones(1),
    )
    loop = compiled(function)
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 4)(loop.address)
    call(len(padded), len(padded), columns.ctypes.data, work.ctypes.data, unit.ctypes.data, None)
    return work[: len(x)]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (np.exp, SIGNED),
        (np.expm1, SIGNED),
        (np.log, POSITIVE),
        (np.log1p, np.r_[POSITIVE, -np.geomspace(1e-300, 1 - 1e-15, 2000)]),
        (np.sqrt, POSITIVE),
        (special.erfcx, np.r_[0, np.geomspace(1e-300, 1e150, 4000), np.linspace(0, 30, 4000)]),
    ],
)
def test_equals_scipy(function, x):
    np.testing.assert_allclose(traced(function, x), function(x), rtol=2e-14)


@pytest.mark.parametrize(("order", "expected"), [(0, special.gammaln), (1, special.digamma)])
def test_log_gamma_equals_scipy(order, expected):
    x = np.r_[np.geomspace(1e-300, 1e300, 4000), np.linspace(0.01, 30, 4000)]
    np.testing.assert_allclose(traced(lambda x: log_gamma(x)[order], x), expected(x), rtol=1e-13, atol=3e-14)


def test_overflow_and_nan_are_not_hidden():
    np.testing.assert_array_equal(traced(np.exp, [-1e300, -800, 800, np.inf, np.nan]), [0, 0, np.inf, np.inf, np.nan])
    assert not np.isfinite(traced(np.log, [0, -1, -1e-300, np.inf, np.nan])).any()


def test_loops_are_vector_code_with_no_calls():
    from llvmlite import binding

    loop = compiled(lambda x: np.log1p(np.exp(x)))
    assert "x double>" in loop.source
    assembly = target_machine().emit_assembly(binding.parse_assembly(loop.source))
    assert not {"call", "callq", "bl"} & set(assembly.split())
