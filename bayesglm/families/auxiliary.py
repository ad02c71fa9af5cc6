"""The parameters that a family has beside its linear predictor.

Each kind is a vector of unconstrained numbers. Those marked `logged` are logarithms: a row function receives their
exponentials (the *values*), and returns derivatives with respect to the logarithms.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit


class Distribution(NamedTuple):
    """A prior as plain data: the name of one of `bayesglm.priors`, and its arguments."""

    name: str
    arguments: tuple[float, ...]


class Auxiliary:
    """No auxiliary parameter, and the interface of the other kinds."""

    name = ""
    dims: ClassVar[tuple[str, ...]] = ()
    is_location = False  # whether it takes the place of an intercept
    power = -2.0  # the power of each positive value to which an observation's precision is proportional
    levels_off = False  # whether the likelihood stays positive at an end, so that a formula needs proper priors
    proper_default: Distribution | None = None  # what a posterior uses where no prior is given, if flat ones leave none
    end = 1  # the sign of the unconstrained value at its limit

    def each(self) -> list[tuple["Auxiliary", slice]]:
        """The named parameters, each with its place among the components."""
        return [(self, slice(0, self.size))] if self.size else []

    def at_limit(self, value: float, centre: NDArray) -> str:
        """Why it should be taken to lie at its limit, if it should. `centre` is the mean response."""
        return ""

    def runaway(self, value: float) -> str:
        """Why there is no estimate, if this value is on the way to a limit that takes the coefficients with it."""
        return ""

    @cached_property
    def logged(self) -> NDArray:
        return np.zeros(0, bool)

    @cached_property
    def size(self) -> int:
        return len(self.logged)

    @property
    def coords(self) -> dict[str, list[str]]:
        return {}

    @property
    def jacobian(self) -> NDArray:
        """c, such that a flat prior on the natural scale has the log density c·a in the unconstrained a."""
        return self.logged.astype(float)

    @property
    def default_prior(self) -> tuple[str, NDArray]:
        """The improper default in words, and its c."""
        return "flat", self.jacobian

    @property
    def components(self) -> list[str]:
        """A name for the value of each component."""
        return [self.name] * self.size

    @property
    def parts(self) -> dict[str, NDArray]:
        """The keys that take an explicit prior, each with the matrix that gives its quantities from the values."""
        return {self.name: np.eye(self.size)} if self.size else {}

    def symbolic(self, tensor: Any, values: list[Any]) -> Any:
        """`natural`, from `pytensor.tensor` and a scalar tensor for each value."""
        return values[0]

    def values(self, a: NDArray) -> NDArray:
        """Exponentiate the logarithms among `a`, whose first axis runs over the components."""
        values = np.array(a, float)
        if self.size:
            values[self.logged] = np.exp(values[self.logged])
        return values

    def natural(self, values: NDArray) -> NDArray:
        """The parameter as users know it. Its own axes come last."""
        return np.moveaxis(values, 0, -1)

    def derived(self, natural: NDArray) -> dict[str, NDArray]:
        """Quantities that a trace holds too, and that summaries report in the parameter's place."""
        return {}

    def labelled(self, natural: NDArray) -> Any:
        return float(natural)


@dataclass(frozen=True)
class Positive(Auxiliary):
    """One positive number."""

    name: str
    power: float = 1.0
    link = "log"

    @cached_property
    def logged(self) -> NDArray:
        return np.ones(1, bool)

    @property
    def default_prior(self) -> tuple[str, NDArray]:
        return f"flat on log {self.name}", np.zeros(1)

    def natural(self, values: NDArray) -> NDArray:
        return values[0]


@dataclass(frozen=True)
class Proportion(Auxiliary):
    """One number between `low` and `high`, held as the logit of its place there. Row functions get that logit."""

    name: str
    low: float = 0.0
    high: float = 1.0
    link = "logit"
    levels_off = True
    proper_default = Distribution("Beta", (1.0, 1.0))

    @cached_property
    def logged(self) -> NDArray:
        return np.zeros(1, bool)

    def symbolic(self, tensor: Any, values: list[Any]) -> Any:
        return self.low + (self.high - self.low) * tensor.sigmoid(values[0])

    def natural(self, values: NDArray) -> NDArray:
        return self.low + (self.high - self.low) * expit(values[0])


@dataclass(frozen=True)
class Several(Auxiliary):
    """Numbers with a name each. What concerns one of them is asked of `each`."""

    members: tuple[Auxiliary, ...]

    def each(self) -> list[tuple[Auxiliary, slice]]:
        return [(member, slice(k, k + 1)) for k, member in enumerate(self.members)]

    @cached_property
    def logged(self) -> NDArray:
        return np.concatenate([member.logged for member in self.members])

    @property
    def components(self) -> list[str]:
        return [member.name for member in self.members]

    def symbolic(self, tensor: Any, values: list[Any]) -> Any:
        return tuple(member.symbolic(tensor, values[own]) for member, own in self.each())


def joined(*kinds: Auxiliary) -> Auxiliary:
    """The members of all, in order."""
    members = tuple(member for kind in kinds for member, _ in kind.each())
    return Several(members) if len(members) > 1 else members[0] if members else Auxiliary()


@dataclass(frozen=True)
class Cutpoints(Auxiliary):
    """Increasing numbers, held as the first and the logarithms of the gaps."""

    labels: tuple[Any, ...]
    name = "cutpoints"
    dims = ("cutpoint",)
    is_location = True

    @cached_property
    def logged(self) -> NDArray:
        return np.arange(len(self.labels) - 1) > 0

    @property
    def coords(self) -> dict[str, list[str]]:
        return {"cutpoint": [f"{low}|{high}" for low, high in pairwise(self.labels)]}

    @property
    def components(self) -> list[str]:
        return ["first_cutpoint", *(f"gap_{k}" for k in range(1, self.size))]

    @property
    def parts(self) -> dict[str, NDArray]:
        return {self.name: np.tri(self.size)}

    def symbolic(self, tensor: Any, values: list[Any]) -> Any:
        return tensor.cumsum(tensor.stack(values))

    def natural(self, values: NDArray) -> NDArray:
        return np.moveaxis(np.cumsum(values, axis=0), 0, -1)

    def labelled(self, natural: NDArray) -> Any:
        return pd.Series(natural, self.coords["cutpoint"], name=self.name)


@dataclass(frozen=True)
class Covariance(Auxiliary):
    """A covariance matrix, held as the regressions of each residual on those before it.

    The logarithms of the conditional standard deviations come first, then the slopes, row by row.
    """

    labels: tuple[str, ...]
    name = "cov"
    dims = ("outcome", "outcome_2")

    @cached_property
    def logged(self) -> NDArray:
        k = len(self.labels)
        return np.arange(k * (k + 1) // 2) < k

    @property
    def pairs(self) -> tuple[NDArray, ...]:
        """For each slope, the response that it predicts and the response that it multiplies."""
        return np.tril_indices(len(self.labels), -1)

    @property
    def coords(self) -> dict[str, list[str]]:
        return {dim: list(self.labels) for dim in self.dims}

    @property
    def jacobian(self) -> NDArray:
        # Σ = L D Lᵀ has the Jacobian ∏ d_j^(k − 1 − j), and d_j = exp(2 a_j).
        k = len(self.labels)
        return np.r_[2.0 * (k - np.arange(k)), np.zeros(self.size - k)]

    @property
    def default_prior(self) -> tuple[str, NDArray]:
        return "flat for fit(), Jeffreys' for sample()", self.jacobian - (len(self.labels) + 1) * self.logged

    @property
    def components(self) -> list[str]:
        sds = [f"conditional_sd_{k}" for k in range(len(self.labels))]
        return sds + [f"conditional_slope_{k}_{j}" for k, j in zip(*self.pairs)]

    @property
    def parts(self) -> dict[str, NDArray]:
        return {"conditional_sd": np.eye(self.size)[self.logged], "conditional_slope": np.eye(self.size)[~self.logged]}

    def symbolic(self, tensor: Any, values: list[Any]) -> Any:
        k = len(self.labels)
        slopes = iter(values[k:])
        lines: list[Any] = []
        for own in range(k):
            lines.append(values[own] * np.eye(k)[own] + sum(next(slopes) * lines[other] for other in range(own)))
        return tensor.stack(lines) @ tensor.stack(lines).T

    def factor(self, values: NDArray) -> NDArray:
        """The lower Cholesky factor."""
        k, values = len(self.labels), np.moveaxis(values, 0, -1)
        unit = np.tile(np.eye(k), (*values.shape[:-1], 1, 1))
        unit[..., self.pairs[0], self.pairs[1]] = -values[..., k:]
        return np.linalg.inv(unit) * values[..., None, :k]

    def unconstrained(self, cov: NDArray) -> NDArray:
        factor = np.linalg.cholesky(cov)
        return np.r_[np.log(np.diag(factor)), -np.linalg.inv(factor / np.diag(factor))[self.pairs]]

    def natural(self, values: NDArray) -> NDArray:
        factor = self.factor(values)
        return factor @ np.swapaxes(factor, -1, -2)

    def labelled(self, natural: NDArray) -> Any:
        return pd.DataFrame(natural, list(self.labels), list(self.labels))
