"""The special functions of the row functions, against SciPy over their whole range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesglm.families.links import LINKS, TO_LOGIT
from bayesglm.families.special import log_gamma, logistic, stirling_remainder

POSITIVE = np.r_[np.geomspace(1e-150, 1e300, 2000), np.linspace(0.01, 30, 3000), np.nextafter(10, [0, 20])]


def test_logistic():
    x = np.r_[-np.geomspace(1e-20, 1e300, 500), 0, np.geomspace(1e-20, 1e300, 500), np.linspace(-700, 700, 2001)]
    value, slope, bend = logistic(x)
    assert_allclose(value, np.logaddexp(0, x), rtol=1e-15, atol=4e-16)
    assert_allclose(slope, special.expit(x), rtol=1e-14, atol=1e-300)
    assert_allclose(bend, special.expit(x) * special.expit(-x), rtol=1e-14, atol=1e-300)


def test_log_gamma_and_its_derivatives():
    value, digamma, trigamma = log_gamma(POSITIVE)
    assert_allclose(value, special.gammaln(POSITIVE), rtol=1e-14, atol=3e-14)
    assert_allclose(digamma, special.digamma(POSITIVE), rtol=1e-14, atol=1e-14)
    assert_allclose(trigamma, special.polygamma(1, POSITIVE), rtol=1e-13)


def test_stirling_remainder_for_small_arguments():
    x = POSITIVE[POSITIVE < 30]
    value, slope, bend = stirling_remainder(x)
    stirling = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    assert_allclose(value, special.gammaln(x) - stirling, rtol=1e-13, atol=1e-13)
    assert_allclose(slope, special.digamma(x) - np.log(x) + 0.5 / x, rtol=1e-13, atol=1e-13)
    assert_allclose(bend, special.polygamma(1, x) - 1 / x - 0.5 / x**2, rtol=1e-13, atol=1e-13)


def test_stirling_remainder_keeps_its_digits_for_large_arguments():
    x = np.geomspace(1e7, 1e90, 200)
    assert_allclose(stirling_remainder(x), [1 / (12 * x), -1 / (12 * x**2), 1 / (6 * x**3)], rtol=1e-13)


@pytest.mark.parametrize(
    ("link", "distribution", "eta"),
    [
        ("probit", stats.norm, np.linspace(-300, 300, 6001)),
        ("cloglog", stats.gumbel_l, np.linspace(-700, 12, 7121)),
    ],
)
def test_logits_of_other_links(link, distribution, eta):
    logit, slope, bend = TO_LOGIT[link](eta)
    below, above = distribution.logcdf(eta), distribution.logsf(eta)
    assert_allclose(logit, below - above, rtol=1e-13, atol=1e-14)
    assert_allclose(slope, np.exp(distribution.logpdf(eta) - below - above), rtol=1e-9)
    differences = (TO_LOGIT[link](eta + 1e-5)[1] - TO_LOGIT[link](eta - 1e-5)[1]) / 2e-5
    assert_allclose(bend, differences, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in LINKS if name != "softmax"])
def test_a_link_undoes_its_inverse(name):
    mean = np.geomspace(1e-100, 0.999, 200)
    assert_allclose(LINKS[name].inverse(LINKS[name].of_mean(mean)), mean, rtol=1e-12)
