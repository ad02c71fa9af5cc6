"""The Poisson family: T(y) = y, a(η) = exp η and b(y) = 1/y!."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy import exp, log
from numpy.typing import NDArray
from scipy.special import gammaln

from bayesglm.data.cells import Cells
from bayesglm.families.canonical import Canonical
from bayesglm.families.links import unchanged
from bayesglm.families.special import Real
from bayesglm.families.tails import Tails, anywhere, count_tails, gamma_tails


def from_identity(eta: Real) -> tuple[Real, Real, Real]:
    slope = 1 / eta
    return log(eta), slope, -slope * slope


def from_sqrt(eta: Real) -> tuple[Real, Real, Real]:
    slope = 2 / eta
    return 2 * log(eta), slope, -0.5 * slope * slope


def counts(y: Cells, family: str) -> NDArray:
    return y.require_counts(f"for family={family!r}", "for a rate, model the count with exposure=").values[None]


def draw_counts(rng: np.random.Generator, mean: NDArray) -> NDArray:
    # NumPy's limit is about 9e18, where a count's relative spread is 3e-10. Only prior draws get that far.
    return rng.poisson(np.minimum(mean, 9e18))


class Poisson(Canonical):
    name = "poisson"
    links: ClassVar = {"log": unchanged, "identity": from_identity, "sqrt": from_sqrt}
    bounds = (0.0, np.inf)
    discrete = True
    overdispersion_remedy = 'use family="negative_binomial", or fit(se="quasi")'
    truncated_remedy = 'use family="negative_binomial"'

    @property
    def crowds(self) -> bool:
        return self.link.name == "log"

    @staticmethod
    def cumulants(eta: Real) -> tuple[Real, Real, Real]:
        mean = exp(eta)
        return mean, mean, mean

    def parameter(self, mean: Real) -> Real:
        return np.log(mean)

    def log_base_measure(self, y: Real) -> Real:
        return -gammaln(np.add(y, 1))

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        # Amounts that are not whole have a quasi-likelihood, so only the calls that need more refuse them.
        return response[0].require_amounts(f"for family={self.name!r}").values[None], None

    def interior(self, y: NDArray) -> NDArray:
        return np.maximum(y, 1 / max(int((y == 0).sum()), 2))

    def draw(self, rng: np.random.Generator, mean: NDArray, aux: NDArray, size: Real) -> NDArray:
        return draw_counts(rng, mean)

    @anywhere
    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> Tails:
        log_mean = self.parameter_at(eta)
        return count_tails(value, -exp(log_mean), lambda y, t: gamma_tails(y + 1, t)[::-1], [log_mean])

    def symbolic_log_partition(self, math: Any, eta: Any) -> Any:
        return math.exp(eta)

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        return pm.Poisson(name, mu=self.link.symbolic(pm.math, eta), **options)
