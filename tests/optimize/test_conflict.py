"""Posteriors with several modes, against their density on a grid."""

import warnings

import numpy as np
import pytest
from scipy import ndimage, special, stats

import bayesglm as bg
from bayesglm.priors import StudentT


def count_modes(X, y, scale):
    """Those of the two slopes that are not negligible. Sigma is integrated out."""
    grid = np.stack(np.meshgrid(*[np.arange(-1, 3, 0.01)] * 2), axis=-1)
    squares = y @ y - 2 * grid @ (X.T @ y) + np.einsum("...i,ij,...j", grid, X.T @ X, grid)
    density = special.softmax(-len(y) / 2 * np.log(squares) + stats.t.logpdf(grid, 7, 0, scale).sum(-1))
    peaks = (density == ndimage.maximum_filter(density, 9)) & (density > 1e-4 * density.max())
    return peaks.sum()


@pytest.mark.parametrize("correlation", [0.99, 0.999])
@pytest.mark.parametrize("seed", range(10))
def test_a_mode_is_never_lost_in_silence(seed, correlation):
    rng = np.random.default_rng(seed)
    X = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 100)
    y = X.sum(1) + rng.normal(size=100)
    assert count_modes(X, y, 0.05) >= 2
    with pytest.warns(bg.BayesGLMWarning, match="modes"):
        bg.GLM.from_arrays(X, y, priors={"*": StudentT(7, 0, 0.05)}).fit()


@pytest.mark.parametrize("seed", range(5))
def test_one_mode_gives_no_warning(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((100, 2))
    y = X.sum(1) + rng.normal(size=100)
    assert count_modes(X, y, 0.3) == 1
    with warnings.catch_warnings(action="error"):
        bg.GLM.from_arrays(X, y, priors={"*": StudentT(7, 0, 0.3)}).fit()
