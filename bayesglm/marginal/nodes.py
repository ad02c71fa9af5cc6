"""Rules for the integral of a function that is close to a standard normal density."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Nodes(NamedTuple):
    """∫ h(t) dt / (2π)^(k/2) is about Σ exp(log_weights) h(points)."""

    points: NDArray  # (k, nodes)
    log_weights: NDArray

    @classmethod
    def gauss_hermite(cls, count: int, k: int) -> "Nodes":
        """`count` nodes along each of k axes."""
        t, weights = np.polynomial.hermite_e.hermegauss(count)
        grid = np.indices((count,) * k).reshape(k, -1)
        return cls(t[grid], (np.log(weights / weights.sum()) + t**2 / 2)[grid].sum(0))

    @classmethod
    def scattered(cls, count: int, k: int) -> "Nodes":
        """Importance sampling, for too many axes for a grid. The points have a normal's first three moments."""
        half = np.random.default_rng(0).standard_normal((max(count // 2, k), k))
        half = np.linalg.qr(half)[0].T * np.sqrt(len(half))
        points = np.hstack([half, -half])
        return cls(points, (points**2).sum(0) / 2 - np.log(points.shape[1]))
