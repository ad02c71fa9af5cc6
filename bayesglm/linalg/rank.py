"""Which columns of a matrix the others span."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class NullSpace(NamedTuple):
    """A vector for each aliased column, whose product with every training row is `level`.

    The level is zero unless cutpoints stand in for an intercept. `typical` is the size of the terms in that product.
    """

    vectors: NDArray
    level: NDArray
    typical: NDArray

    def excludes(self, X: Any) -> NDArray:
        """Which rows lie outside the span of the training rows."""
        return (abs(X @ self.vectors - self.level) > 1e-10 * (abs(X) @ abs(self.vectors) + self.typical)).any(1)
