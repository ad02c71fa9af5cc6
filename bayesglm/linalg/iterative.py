"""Solving with a matrix that is too large to form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Operator:
    """A symmetric matrix too large to form, known by its diagonal and products. It solves by conjugate gradients."""

    product: Any
    diagonal: NDArray
    definite: bool = True

    def solve(self, b: NDArray, tolerance: float = 1e-5) -> NDArray:
        from scipy.sparse.linalg import LinearOperator, cg

        if b.ndim > 1:
            return np.column_stack([self.solve(column, tolerance) for column in b.T])
        scale = 1 / np.sqrt(np.maximum(abs(self.diagonal), 1e-150))
        scaled = LinearOperator((len(b), len(b)), lambda x: scale * self.product(scale * x), dtype=float)
        x = scale * cg(scaled, scale * b, rtol=tolerance, maxiter=2000)[0]
        return x if x @ b > 0 else scale**2 * b
