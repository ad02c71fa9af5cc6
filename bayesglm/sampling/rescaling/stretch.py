"""A correction for the few directions that dropped fill leaves far from standard, such as a crossed factor's mean."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.sampling.kernel.kernel import Native
from bayesglm.sampling.kernel.sweep import Stretch

STEP = 0.5  # standard deviations
KRYLOV_STEPS = 30
TOLERATED = 2.0  # the factor by which a curvature may differ from 1
RESTART = 1e-9  # a random part of each vector, from which the search goes on once its span is invariant


def find_stretch(density: Native, thetas: int) -> Stretch:
    """From the extreme eigenvalues of the noise's curvature at the centre, which Lanczos's method finds first."""
    size, rng = density.size - thetas, np.random.default_rng(0)

    def curvature_times(direction: NDArray) -> NDArray:
        (high, up), (low, down) = (density(np.pad(step * direction, (thetas, 0))) for step in (STEP, -STEP))
        return (down - up)[thetas:] / (2 * STEP) if np.isfinite(high + low) else direction

    basis, products = np.zeros((2, min(KRYLOV_STEPS, size), size))
    for i in range(len(basis)):
        following = products[i - 1] + RESTART * rng.standard_normal(size)
        for _ in range(2):  # once leaves too much of a vector that nearly lies in the span
            following -= (basis @ following) @ basis
        basis[i] = following / np.linalg.norm(following)
        products[i] = curvature_times(basis[i])
    values, vectors = np.linalg.eigh(basis @ products.T)
    kept = (values > 0) & ((values < 1 / TOLERATED) | (values > TOLERATED))
    return Stretch(int(kept.sum()), size, vectors.T[kept] @ basis, values[kept] ** -0.5 - 1)
