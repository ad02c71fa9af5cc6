import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from bayesglm.sampling.diagnostics import Diagnostics, chain_statistics


@pytest.mark.parametrize("seed", range(12))
def test_statistics_equal_arviz(seed):
    rng = np.random.default_rng(seed)
    chains, length = rng.choice([2, 4, 5]), rng.choice([100, 333, 1000])
    noise = rng.standard_t(4, (chains, length, 5))
    columns = [signal.lfilter([1], [1, -rho], noise[..., j]) for j, rho in enumerate([-0.6, 0, 0.5, 0.95, 0.3])]
    draws = np.stack(columns, axis=-1)
    draws[0, :, 4] += 2
    draws[:, 1::7] = draws[:, :-1:7]  # a rejected step repeats its draw
    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk, tail, rhat = chain_statistics(draws)
    np.testing.assert_allclose(bulk, array_stats.ess(draws, method="bulk", **axes), rtol=1e-3)
    np.testing.assert_allclose(tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes), rtol=1e-3)
    np.testing.assert_allclose(rhat, array_stats.rhat(draws, **axes), rtol=1e-6)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"divergences": 1}, "divergent"),
        ({"rhat": 1.011}, "R-hat"),
        ({"ess": 999}, "effective"),
        ({"ess": np.nan}, "nan"),
    ],
)
def test_each_fault_is_named(fault, words):
    sound = {"method": "nuts", "draws": 4000, "ess": 1000, "rhat": 1.01, "boundary_hits": 50}
    assert not Diagnostics(**sound).problems
    (problem,) = Diagnostics(**sound | fault).problems
    assert words in problem
