"""A regression that outliers cannot hold, even a cluster of them far out among the predictors."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import Matrix, gram, is_sparse

SD_PER_MAD = 1.4826  # of a normal distribution
ROUNDS = 4
TRIMMED = 1e-6  # the weight that a trimmed row keeps, so that a level of such rows is still determined


def resistant_fit(X: Matrix, z: NDArray, weights: NDArray, diagonal: NDArray) -> tuple[NDArray, float]:
    """Coefficients and a residual variance, by trimmed least squares (Rousseeuw and Van Driessen, 2006).

    It starts from the half of the rows that lie nearest to the columns' medians, and then takes the half that fit best.
    """
    cloud = z[:, None] if is_sparse(X) else np.c_[X, z]
    deviations = abs(cloud - np.median(cloud, axis=0))
    spreads = np.median(deviations, axis=0)
    distances = ((deviations[:, spreads > 0] / spreads[spreads > 0]) ** 2).sum(1)
    for _ in range(ROUNDS):
        cut = np.median(distances)
        kept = weights * np.where(distances <= cut, 1.0, TRIMMED * cut / distances + TRIMMED**2)
        coef = Cholesky(gram(X, kept), diagonal).solve((kept * z) @ X)
        distances = (z - X @ coef) ** 2
    return coef, SD_PER_MAD**2 * float(np.median(distances))
