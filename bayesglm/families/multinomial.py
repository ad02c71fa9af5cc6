"""The categorical and multinomial families: T(y) is the count of each class, and a(η) = log(1 + Σ exp η)."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy import log
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, xlogy

from bayesglm.data.cells import Cells
from bayesglm.families.base import Constraint, Expansion
from bayesglm.families.softmax import Softmax, exponentiate
from bayesglm.families.special import Real


def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
    top, _, total = exponentiate(eta, score)
    value, scale = -top - log(total), 1 / total
    for k in range(len(eta)):
        value = value + y[k] * eta[k]
        score[k] = y[k] - score[k] * scale
    return value


def draw_classes(rng: np.random.Generator, probabilities: NDArray) -> NDArray:
    return (np.cumsum(probabilities[:-1], axis=0) < rng.random(probabilities.shape[1:])).sum(0)


class Multinomial(Softmax):
    """Counts of several classes. A row's statistics are its shares, and its size is its total.

    The methods of the theory take and return arrays with the classes last, and leave out the reference.
    """

    name = "multinomial"
    response: ClassVar[Literal["number", "labels", "columns"]] = "columns"
    size_keyword: ClassVar[str | None] = "trials"
    discrete = True
    overdispersion_remedy = 'fit(se="quasi") widens the errors to match'
    row = staticmethod(row)

    @property
    def canonical(self) -> bool:
        return True

    def sufficient_statistic(self, y: ArrayLike) -> NDArray:
        """T(y)."""
        return np.asarray(y, float)[..., :-1]

    def log_base_measure(self, y: ArrayLike) -> NDArray:
        """log b(y)."""
        counts = np.asarray(y, float)
        return gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1)

    def log_partition(self, eta: ArrayLike) -> NDArray:
        """a(η) for one trial."""
        return np.logaddexp(0, np.logaddexp.reduce(np.asarray(eta, float), axis=-1))

    def mean(self, eta: ArrayLike) -> NDArray:
        """a′(η), the probabilities."""
        return np.exp(eta - self.log_partition(eta)[..., None])

    def variance(self, eta: ArrayLike) -> NDArray:
        """a″(η), the covariance matrix of one trial."""
        share = self.mean(eta)
        return share[..., None] * (np.eye(share.shape[-1]) - share[..., None, :])

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        purpose, advice = "for family='multinomial'", "for shares, use family='dirichlet'"
        counts = np.stack([y.require_counts(purpose, advice).values for y in response])
        total = counts.sum(0)
        if size:
            size.require(size.rounded().values == total, "equal the sum of the counts", "leave out trials=")
        return counts / np.maximum(total, 1), total

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return np.moveaxis(np.rint(y * size), 0, -1)

    def log_base(self, y: NDArray, size: Real) -> Real:
        return self.log_base_measure(self.recorded(y, size))

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        value, score = self.value_and_score(y, eta, aux)
        share = [y[k] - slope for k, slope in enumerate(score)]
        return Expansion(value, score, [[p * ((j == k) - share[j]) for j in range(k + 1)] for k, p in enumerate(share)])

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        return self.link.of_mean(y * size + np.maximum(centre, 1e-3)[:, None]), 0.25

    def recession(self, y: NDArray) -> list[Constraint]:
        # No class may gain on one that was observed.
        classes = np.eye(self.width + 1, self.width)
        return [(y[k] > 0, own - other) for k, own in enumerate(classes) for other in np.delete(classes, k, axis=0)]

    def unit_deviance(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return 2 * abs(xlogy(y, y).sum(0) - self.value_and_score(y, eta, aux)[0])

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return rng.multinomial(np.asarray(size, np.int64), np.moveaxis(self.expected(eta, aux), 0, -1))

    def symbolic_log_partition(self, math: Any, eta: Any) -> Any:
        return math.log1pexp(math.logsumexp(eta, axis=1, keepdims=False))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Multinomial(name, n=np.asarray(size, np.int64), p=self.link.symbolic(pm.math, eta), **options)


class Categorical(Multinomial):
    """One of several labels: a multinomial with one trial."""

    name = "categorical"
    response = "labels"
    size_keyword = None
    overdispersion_remedy = ""

    def sufficient_statistic(self, y: ArrayLike) -> NDArray:
        """T(y), from the position of each label among the outcomes."""
        return np.eye(self.width + 1, self.width)[np.asarray(y, int)]

    def log_base_measure(self, y: ArrayLike) -> NDArray:
        """log b(y)."""
        return np.zeros(np.shape(y))

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return np.equal.outer(np.arange(len(self.outcomes)), response[0].values).astype(float), None

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y.argmax(0)

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return draw_classes(rng, self.expected(eta, aux))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Categorical(name, p=self.link.symbolic(pm.math, eta), **options)
