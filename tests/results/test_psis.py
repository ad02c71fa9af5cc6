import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from bayesglm.results.psis import loo_scores


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1.0), (1000, 0.1), (4000, 1.3), (20_000, 0.4)])
def test_the_scores_are_arvizs_from_light_tails_to_hopeless_ones(draws, efficiency):
    rng = np.random.default_rng(1)
    spread, residual = np.geomspace(1e-3, 8, 24), rng.normal(0, 3, 24)
    values = -((residual + spread * rng.standard_normal((draws, 24))) ** 2) / 2 - 1000
    log_weights, k = array_stats.psislw(values.T, r_eff=efficiency)
    expected = [logsumexp(values.T + log_weights, axis=1), k, logsumexp(values, axis=0) - np.log(draws)]
    assert k.min() < 0.3 and k.max() > 10
    assert_allclose(loo_scores(values, efficiency), expected, rtol=1e-9, atol=1e-8)


def test_a_constant_row_is_reliable_and_one_that_rests_on_one_draw_is_not():
    values = np.full((500, 2), -2.0)
    values[7, 1] = -5000
    elpd, k, _ = loo_scores(values, 1.0)
    assert_allclose(elpd, [-2, -5000 + np.log(500)])
    assert k.tolist() == [0, np.inf]
