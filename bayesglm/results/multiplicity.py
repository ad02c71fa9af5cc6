"""Wald tests and intervals, alone or in a family whose joint error rate is controlled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from bayesglm.errors import require_choice

ADJUSTMENTS = ("tukey", "holm")
# Trapezoid rules over standard normal variables, which give the studentized range's tail to seven digits.
LARGEST_MEAN, SCALE_SCORES = np.arange(-8, 12, 0.2), np.arange(-8, 8, 0.08)


def critical_value(df: NDArray | float, prob: float) -> NDArray:
    return np.where(df == np.inf, special.ndtri((1 + prob) / 2), special.stdtrit(df, (1 + prob) / 2))


def two_sided(t: NDArray, df: NDArray | float) -> NDArray:
    return 2 * np.where(df == np.inf, special.ndtr(-abs(t)), special.stdtr(df, -abs(t)))


def require_adjustment(adjust: object) -> None:
    if adjust is not None:
        require_choice("adjust", adjust, ADJUSTMENTS)


class Adjustment(NamedTuple):
    """The tests along one axis of an array are a family. For Tukey's method they are all the pairs of some means."""

    method: str | None = None
    axis: int = 0

    def p_values(self, t: NDArray, df: NDArray) -> NDArray:
        p, count = two_sided(t, df), t.shape[self.axis]
        if self.method is None or count == 1:
            return p
        if self.method == "holm":
            return np.apply_along_axis(_holm, self.axis, p)
        return np.clip(np.vectorize(_tukey_tail)(abs(t), df, means_of_pairs(count)), p, np.minimum(count * p, 1))

    def critical_values(self, df: NDArray, prob: float) -> NDArray:
        """Of intervals that hold jointly. Holm's method has none of its own, so they are Bonferroni's."""
        count = df.shape[self.axis]
        bonferroni = critical_value(df, 1 - (1 - prob) / count)
        if self.method == "holm" or count == 1:
            return bonferroni

        def tukey(df: float, most: float) -> float:
            means = means_of_pairs(count)
            return (
                optimize.brentq(lambda t: _tukey_tail(t, df, means) - (1 - prob), 0, 2 * most) if most > 0 else np.nan
            )

        distinct, first, position = np.unique(df, return_index=True, return_inverse=True)
        return np.array(list(map(tukey, distinct, bonferroni.flat[first])))[position].reshape(df.shape)


def means_of_pairs(pairs: int) -> int:
    """k, such that k (k − 1) / 2 is the number of pairs."""
    return round((1 + np.sqrt(1 + 8 * pairs)) / 2)


def _holm(p: NDArray) -> NDArray:
    """A test that is NaN does not count, as in R's p.adjust."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1)


def _tukey_tail(t: float, df: float, means: int) -> float:
    """The chance that some pair of the means has a statistic beyond ±t. SciPy's takes a hundred times as long.

    The range of k normal means exceeds w with the chance k ∫ φ(z) (Φ(z)^(k − 1) − (Φ(z) − Φ(z − w))^(k − 1)) dz. That
    is averaged over w = √2 t s, where df s² is χ².
    """
    scores = np.zeros(1) if df == np.inf else SCALE_SCORES
    s = np.ones(1) if df == np.inf else np.sqrt(special.chdtri(df, special.ndtr(scores)) / df)
    below = special.ndtr(LARGEST_MEAN)
    with np.errstate(divide="ignore"):
        outside = -np.expm1((means - 1) * np.log1p(-special.ndtr(LARGEST_MEAN - np.sqrt(2) * t * s[:, None]) / below))
    largest = special.softmax((means - 1) * np.log(below) - LARGEST_MEAN**2 / 2)
    return special.softmax(-(scores**2) / 2) @ outside @ largest
