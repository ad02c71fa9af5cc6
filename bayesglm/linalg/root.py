"""A covariance matrix, held as a square root."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.matrices import Matrix, row_products, scale_rows


@lru_cache
def _no_columns(rows: int) -> sparse.csr_array:
    """Shared, since SciPy takes longer to build one than a small model's products take."""
    return sparse.csr_array((rows, 0))


@dataclass(frozen=True, eq=False)
class Root:
    """A = [`panel` | `scatter`], for the covariance A Aᵀ.

    The dense columns of `panel` tie all parameters together. The sparse ones of `scatter` hold what each level of a
    large factor has for itself, so that memory grows with the levels and not with their square.
    """

    panel: NDArray
    scatter: sparse.csr_array

    @classmethod
    def of(cls, panel: NDArray) -> "Root":
        return cls(panel, _no_columns(len(panel)))

    @classmethod
    def diagonal(cls, sds: NDArray) -> "Root":
        return cls(np.zeros((len(sds), 0)), sparse.diags_array(sds, format="csr"))

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.panel.shape[1] + self.scatter.shape[1]

    @property
    def is_dense(self) -> bool:
        return not self.scatter.shape[1]

    def __getitem__(self, rows: slice | NDArray) -> "Root":
        """The root for some of the parameters."""
        return Root.of(self.panel[rows]) if self.is_dense else Root(self.panel[rows], self.scatter[rows])

    def mapped(self, matrix: Matrix) -> "Root":
        """The root for `matrix` times the parameters."""
        panel = matrix @ self.panel
        return Root.of(panel) if self.is_dense else Root(panel, sparse.csr_array(matrix) @ self.scatter)

    def scaled(self, factors: NDArray) -> "Root":
        return Root(self.panel * factors[:, None], scale_rows(self.scatter, factors))

    def apply(self, u: NDArray) -> NDArray:
        """A u, for a vector or for each row of a matrix."""
        width = self.panel.shape[1]
        result = u[..., :width] @ self.panel.T
        return result if self.is_dense else result + (self.scatter @ u[..., width:].T).T

    def transposed(self, gradients: NDArray) -> NDArray:
        """Aᵀ g, for a vector or for each column of a matrix."""
        return np.concatenate([self.panel.T @ gradients, self.scatter.T @ gradients])

    def covariances(self, other: "Root") -> NDArray:
        """The covariance of each row's quantity with that of the same row of a root with the same columns."""
        products = row_products(self.panel, other.panel)
        return products if self.is_dense else products + row_products(self.scatter, other.scatter)

    @cached_property
    def variances(self) -> NDArray:
        return self.covariances(self)

    def as_sparse(self) -> sparse.csr_array:
        return sparse.hstack([sparse.csr_array(self.panel), self.scatter], format="csr")

    def dense(self) -> NDArray:
        return self.panel if self.is_dense else np.hstack([self.panel, self.scatter.toarray()])
