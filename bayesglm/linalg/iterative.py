"""Solving with a matrix that is too large to form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.elimination import SMALLEST_PIVOT

ITERATIONS = 2000


@dataclass(eq=False)
class Operator:
    """A symmetric matrix that is known by its diagonal and its products. It solves by conjugate gradients.

    A solve that falls short still gives a direction of ascent, and clears `definite`, so that nobody relies on it.
    """

    product: Callable[[NDArray], NDArray]
    diagonal: NDArray
    definite: bool = True

    def solve(self, b: NDArray, tolerance: float = 1e-5) -> NDArray:
        from scipy.sparse.linalg import LinearOperator, cg

        if b.ndim > 1:
            return np.column_stack([self.solve(column, tolerance) for column in b.T])
        scale = 1 / np.sqrt(np.maximum(abs(self.diagonal), SMALLEST_PIVOT))
        scaled = LinearOperator((len(b), len(b)), lambda x: scale * self.product(scale * x), dtype=float)
        x, unfinished = cg(scaled, scale * b, rtol=tolerance, maxiter=ITERATIONS)
        self.definite &= not unfinished
        return scale * x if x @ (scale * b) > 0 else scale**2 * b
