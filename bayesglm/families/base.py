"""What a family is.

A row of data is its statistics y, a size (trials, or a variance weight) and a linear predictor η. Its log density is

    size · row(y, η, aux) + normalizer(key, aux) + log_base(y, size).

Only `row` sees η, so only it is evaluated for every row at every step. Arrays put components first and rows last:
y is (statistics, n), η is (width, n), and `aux` holds the values of `Auxiliary`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.errors import BayesGLMError, require_choice
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.families.links import LINKS, Link, Reparametrization
from bayesglm.families.special import Real

RowFunction = Callable[[Real, Real, Real, Real], Real]  # (y, eta, aux, score) ↦ value; fills `score`
Curvature = list[list[Real]]  # the lower triangle of minus the Hessian in (η, unconstrained aux)
Constraint = tuple[NDArray, NDArray]  # the rows that it binds, and c in c·(Δη, Δaux) ≥ 0


class Expansion(NamedTuple):
    value: NDArray
    score: list[NDArray]
    curvature: Curvature


class Freedom(NamedTuple):
    """The rows whose likelihood never falls as one quantity goes down, and those for which that holds as it goes up."""

    down: Real
    up: Real


class Family(ABC):
    """A response's distribution given the linear predictor, bound to one link and one set of outcomes."""

    name: ClassVar[str]
    links: ClassVar[Mapping[str, Reparametrization]]  # each with its map to the parameter of `row`; the default first
    response: ClassVar[Literal["number", "labels", "columns"]] = "number"
    size_keyword: ClassVar[str | None] = None  # the model's keyword that sets a row's size
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # of the mean
    discrete: ClassVar[bool] = False
    needs_order: ClassVar[bool] = False
    mergeable: ClassVar[bool] = True  # whether `row` is linear in y, so that rows with equal η can be averaged
    has_dispersion: ClassVar[bool] = False  # whether `row` is a precision times a function of η
    resolution: ClassVar[float] = 0.0  # the relative residual under which a fit is exact; 0 if it never is
    improper_links: ClassVar[tuple[str, ...]] = ()  # under which flat priors leave the posterior improper
    profile_holds_aux: ClassVar[bool] = False  # whether R profiles a coefficient with `aux` held at its estimate
    truncated_remedy: ClassVar[str] = ""  # the `overdispersion_remedy` under truncation
    plain: ClassVar[bool] = True  # whether the mean is the inverse link of η, and R's conventions for a GLM hold

    overdispersion_remedy = ""
    levels_off = False  # whether the likelihood can stay positive as η and `aux` leave together, so all need priors
    parts: tuple[str, ...] = ()  # the auxiliary parameters that have a linear predictor of their own
    roles: tuple[str, ...] = ()  # the limits that are columns, which `statistics` gets after the response

    aux: Auxiliary = Auxiliary()
    row: RowFunction

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = ()) -> None:
        links = self._links()
        link = next(iter(links)) if link is None else link
        require_choice(f"link for family={self.name!r}:", link, links)
        self.link, self.reparametrize = links[link]
        self.outcomes = tuple(outcomes)

    def _links(self) -> dict[str, tuple[Link, Reparametrization]]:
        return {name: (LINKS[name], reparametrize) for name, reparametrize in self.links.items()}

    def __repr__(self) -> str:
        return f"{self.name} family, {self.link.name} link"

    def __reduce__(self) -> tuple[Any, ...]:
        """A family holds closures, so it is pickled as the arguments that make it."""
        return type(self), (self.link.name, self.outcomes)

    @classmethod
    def variant(cls, has_trials: bool) -> type["Family"]:
        """The family that this name stands for in a model with or without trials."""
        return cls

    # ---- shape

    @property
    def predictors(self) -> tuple[Any, ...]:
        """The outcomes that have a column of coefficients; empty when η is a scalar."""
        return ()

    @property
    def mean_width(self) -> int:
        """The linear predictors that share the mean's design."""
        return len(self.predictors) or 1

    @property
    def width(self) -> int:
        """All the linear predictors."""
        return self.mean_width + len(self.parts)

    @property
    def means(self) -> tuple[Any, ...]:
        """The labels of the expected response; empty when it is one number."""
        return self.outcomes

    @property
    def note(self) -> str:
        """How the outcomes are coded, for summaries."""
        return ""

    @property
    def quadratic(self) -> bool:
        """Whether the log-likelihood depends on the data through least squares alone."""
        return False

    @property
    def canonical(self) -> bool:
        """Whether η is the natural parameter of a family with no `aux`, so that y holds the mean of T."""
        return False

    @property
    def crowds(self) -> bool:
        """Whether, under an upper limit, a count that is k short of it becomes rare as exp(−kη)."""
        return False

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval of η on which the mean lies within its bounds."""
        return (0.0 if self.link.has_units and self.bounds[0] == 0 else -np.inf), np.inf

    @property
    def bounded(self) -> bool:
        return self.domain != (-np.inf, np.inf)

    @property
    def unbounded_link(self) -> str:
        """The link to suggest when a bounded one fails."""
        return "logit" if self.bounds == (0, 1) else "log"

    def unit_step(self, eta: NDArray) -> Real:
        """The distance in η over which a row's curvature changes much, which sizes finite differences."""
        if self.bounded:
            return np.maximum(abs(self.margin(eta)), 1e-100)
        return np.maximum(abs(eta), 1e-100) if self.link.has_units else 1.0

    def margin(self, eta: NDArray) -> NDArray:
        """How far η lies inside its domain. Outside, it is negative."""
        low, high = self.domain
        return np.minimum(eta - low, high - eta)

    # ---- data

    @abstractmethod
    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        """Check the response against the support, and return y and the rows' sizes. Labels arrive as codes."""

    @abstractmethod
    def observed(self, y: NDArray) -> NDArray:
        """The response on the scale of `expected`."""

    @abstractmethod
    def recorded(self, y: NDArray, size: Real) -> NDArray:
        """The response as `simulate` returns it: outcomes last, and labels as codes."""

    def masses(self, y: NDArray) -> Real:
        """Which rows have a probability, and not a density, as their likelihood."""
        return self.discrete

    def kinds(self, y: NDArray) -> Real:
        """A number that is equal for rows in which `row` takes the same branches."""
        return 0

    @property
    def uncensored(self) -> "Family":
        """The family of the response before any censoring."""
        return self

    def given(self, limits: Mapping[str, NDArray]) -> "Family":
        """The family of rows that have these values in its `roles`."""
        return self

    def limits_in(self, y: NDArray) -> dict[str, NDArray]:
        """What `given` takes, for training rows."""
        return {}

    # ---- density

    def normalizer_key(self, y: NDArray, size: Real) -> Real:
        return 1.0

    @staticmethod
    def normalizer(key: Real, value: Real) -> tuple[Real, Real, Real]:
        """The term that each positive `aux` value adds to a row, and two derivatives in its logarithm."""
        return 0.0, 0.0, 0.0

    def log_base(self, y: NDArray, size: Real) -> Real:
        return 0.0

    def value_and_score(self, y: NDArray, eta: NDArray, aux: NDArray) -> tuple[NDArray, list[NDArray]]:
        score: list[Any] = [0.0] * (self.width + self.aux.size)
        return self.row(y, eta, aux, score), score

    def log_density(self, y: NDArray, size: Real, eta: NDArray, aux: NDArray) -> NDArray:
        """Each row's log density, constants included."""
        key = self.normalizer_key(y, size)
        normalizer = sum(self.normalizer(key, value)[0] for value in aux[self.aux.logged])
        return size * self.value_and_score(y, eta, aux)[0] + normalizer + self.log_base(y, size)

    @abstractmethod
    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        """`row` with its first two derivatives."""

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        """The expectation of the curvature, as far as it concerns η."""
        return self.expand(y, eta, aux).curvature

    @property
    def errors_from_information(self) -> bool:
        """Whether R's standard errors need `information`, because they do not follow from the curvature."""
        return False

    # ---- fitting

    @abstractmethod
    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        """Values of η near the data, and their weights for least squares. `centre` is the mean of `observed`."""

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        """Unconstrained `aux`, from the weighted covariance of the working residuals."""
        return np.zeros(0)

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        """The weak prior's locations and scales for the unconstrained `aux`, from the working response's covariance."""
        return self.start_aux(spread, centre), np.full(self.aux.size, 3.0)

    def interior(self, y: NDArray) -> NDArray:
        """Nearby data whose mode does not lie on the boundary of the link's domain."""
        return y

    def recession(self, y: NDArray) -> list[Constraint]:
        """The conditions under which no row's likelihood falls along a direction. Empty if some always does."""
        return []

    def freedom(self, y: NDArray) -> list[Freedom]:
        """`recession` for a scalar η and then for each component of `aux`, one at a time."""
        binding = [[rows for rows, c in self.recession(y) if sign * c[0] > 0] for sign in (1, -1)]
        mean = Freedom(*(~np.any(rows, axis=0) if rows else False for rows in binding))
        return [mean, *[Freedom(False, False)] * self.aux.size]

    def informs(self, y: NDArray) -> list[Real]:
        """For each linear predictor and each component of `aux`, the rows whose likelihood depends on it."""
        return [True] * (self.width + self.aux.size)

    def truncated_aux(self) -> Auxiliary:
        """`aux`, with the default priors that it needs under truncation."""
        return self.aux

    def at_limit(self, aux: NDArray, centre: NDArray) -> str:
        """Why some of `aux` should be taken to lie at its limit, if it should."""
        return "; ".join(filter(None, (member.at_limit(aux[own][0], centre) for member, own in self.aux.each())))

    def starts(self, aux: NDArray) -> list[NDArray]:
        """Other unconstrained values than `aux` to climb from, where the likelihood may have several maxima."""
        return []

    def rows_for_propriety(self, y: NDArray) -> Real:
        """Which rows count towards the number that flat priors need beyond the coefficients."""
        return 1.0

    # ---- moments and draws

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        """The expected response, with its components first. It is NaN outside the link's domain."""
        return self.link.inverse(np.where(self.margin(eta) > 0, eta, np.nan) if self.bounded else eta)

    @abstractmethod
    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        """The variance of each component of `observed` in a row of size one, without a free dispersion."""

    def unit_deviance(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        """The unscaled deviance of a row of size one."""
        raise BayesGLMError("the deviance is for plain GLMs; compare log-likelihoods instead")

    def response_variance(self, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        """The variance of each component of `observed`."""
        precision = aux[0] ** self.aux.power if self.has_dispersion else 1.0
        return self.unit_variance(eta, aux) / (size * precision)

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        """A row's contribution to Pearson's statistic, per unit of size."""
        return ((self.observed(y) - self.expected(eta, aux)) ** 2 / self.unit_variance(eta, aux)).sum(0)

    @abstractmethod
    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        """One response for each η, as `recorded` returns it."""

    def log_tails(self, value: Real, eta: Real, aux: Real, size: Real) -> tuple[Real, Real]:
        """log P(Y ≤ value) and log P(Y > value), of the response before any censoring."""
        raise BayesGLMError(f"family {self.name!r} has no distribution function")

    def symbolic_log_partition(self, math: Any, eta: Any) -> Any:
        """a(η) of a tensor, for the conjugate prior."""
        raise BayesGLMError(
            f"family {self.name!r} has no symbolic_log_partition(), which a conjugate prior needs in PyMC"
        )

    @abstractmethod
    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        """PyMC's distribution. `eta` has rows first, and `aux` is on its natural scale."""
