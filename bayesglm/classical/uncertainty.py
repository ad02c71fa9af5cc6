"""The covariance of an estimate: model-based, quasi-likelihood, or the sandwich."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.clusters import Clusters, describe
from bayesglm.classical.sandwich import Sandwich, sum_of
from bayesglm.data.rows import Block, Rows
from bayesglm.errors import BayesGLMError, warn
from bayesglm.families import Family
from bayesglm.linalg.root import Root
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.model import Model
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem
from bayesglm.priors.distributions import Fixed
from bayesglm.priors.joint import JointPrior

UNSEEN_SHARE = 0.1  # of a variance; to miss more would leave the standard error over 5% too small
MENDED = (
    "the covariance for these crossed clusters had negative eigenvalues, as it often has with few clusters or little "
    "dependence; they are set to zero, so some errors exceed vcovCL's and may still be too small"
)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    root: Root | None  # of the covariance of the parameters; None if there is none
    kind: str
    df: float  # of Student's t; infinite for the normal
    inflation: float = 1.0  # of the coefficients' variances, over those at the joint maximum
    clusters: int = 0
    unseen: Root | None = None  # of the covariance that a sandwich misses, as the model has it
    covariance_slopes: NDArray | None = None  # of a linear model with group effects; see `GroupedEstimate`
    conditional_sds: NDArray | None = None  # of group effects; see there too
    sandwich: str = ""  # which robust errors these are, in words
    doubt: str = ""  # why they may be off, if they may

    @property
    def why_unseen(self) -> str:
        if self.doubt:
            return "crossed clusters give it a negative variance, or it rests on a single cluster; cluster in one way"
        if self.clusters:
            return (
                "clustered errors cannot measure what rests on a single cluster, such as a level that only one has; "
                "cluster by smaller units, or merge such levels"
            )
        return "robust errors cannot measure what rests on a single row, such as a level that only one has"

    def df_of(self, gradients: NDArray) -> NDArray:
        """The degrees of freedom (...) of quantities that have these `gradients` (coefficients, ...).

        Satterthwaite's are 2 v² / Var(v), where v is the quantity's estimated variance.
        """
        if self.covariance_slopes is None or self.root is None:
            return np.full(gradients.shape[1:], self.df)
        flat = gradients.reshape(len(gradients), -1)
        panel = self.root.panel[: len(flat)]  # only effects have sparse columns
        variances = (flat * (panel @ panel.T @ flat)).sum(0)
        noise = sum(((flat * (slope @ flat)).sum(0) ** 2 for slope in self.covariance_slopes), np.zeros(flat.shape[1]))
        df = np.divide(2 * variances**2, noise, out=np.full(len(noise), self.df), where=noise > 0)
        return df.reshape(gradients.shape[1:])

    def seen(self, variances: NDArray, variances_under: Callable[[Root], NDArray]) -> NDArray:
        """The variances of some quantities, with NaN for those of which the sandwich misses a material part."""
        if self.unseen is None:
            return variances
        return np.where(variances_under(self.unseen) > UNSEEN_SHARE * variances, np.nan, variances)


def residual_df(family: Family, nobs: float, rank: float) -> float:
    if family.aux.is_location:
        return nobs * family.aux.size - rank - family.aux.size
    return (nobs - rank) * family.mean_width


def has_free_scale(family: Family) -> bool:
    """Whether `aux` only scales the variance, so that R estimates it apart from the coefficients."""
    return family.plain and (family.has_dispersion or family.quadratic)


def has_dispersion(family: Family) -> bool:
    """Whether that is one number."""
    return family.plain and family.has_dispersion


def has_tests(prior: JointPrior) -> bool:
    """Whether no prior shrinks a coefficient that is shown. That of a smooth shrinks only its basis."""
    is_basis = np.broadcast_to(prior.is_basis, len(prior.names))
    return prior.is_flat and all(is_basis[own.positions].all() for own in prior.latent)


def aux_names(family: Family) -> list[str]:
    return [member.name for member, _ in family.aux.each()]


def held_parameters(model: Model) -> dict[str, Fixed]:
    """The priors that hold a member of `aux` or an sd, by their keys."""
    given = model.priors if isinstance(model.priors, Mapping) else {}
    stated = {**dict.fromkeys(aux_names(model.family), given.get("*")), **given, "*": None}
    return {key: prior for key, prior in stated.items() if isinstance(prior, Fixed)}


def holds_aux(model: Model) -> bool:
    """Whether there is an `aux`, and all of it is held."""
    return bool(model.family.aux.size) and held_parameters(model).keys() >= set(aux_names(model.family))


def precision(layout: Layout, parameters: NDArray) -> float:
    """One over the dispersion at the joint maximum, and 1 for a family that has none."""
    family = layout.family
    return layout.aux_values(parameters)[0] ** family.aux.power if has_dispersion(family) else 1.0


def pearson(family: Family, parameters: NDArray, block: Block) -> float:
    coef, aux = layout_of(family, block.X.shape[1]).split(parameters)
    terms = family.pearson(block.y, block.eta(coef), aux)
    # A row predicted with certainty has neither a residual nor a variance.
    return block.total(np.where(np.isnan(terms), 0.0, terms))


def internal_rows(problem: Problem, data: Observations) -> Rows:
    """Every row in the problem's coordinates. Its own rows may be sufficient statistics."""
    return data.rows if problem.basis.matrix is None else data.rows.transform(problem.basis.recode)


def estimate_uncertainty(
    problem: Problem, mode: Mode, data: Observations, se: str, ways: tuple[Clusters, ...]
) -> Uncertainty:
    family, layout, flat = problem.family, problem.layout, problem.prior.is_flat
    kind = "robust" if se == "jackknife" else se
    estimated = flat and (kind == "quasi" or (has_free_scale(family) and not problem.prior.held))
    df = float(min(way.df for way in ways)) if ways else problem.nobs - problem.rank if estimated else np.inf
    if mode.point is None:
        return Uncertainty(None, kind, df)
    if not problem.has_covariance:
        warn("the model is too wide for a covariance matrix, so its standard errors are NaN; sample() gives them")
        return Uncertainty(None, kind, df)
    expected = flat and family.plain and family.errors_from_information
    root = mode.objective.information(mode.parameters).root if expected else mode.root(problem)
    assert root is not None
    if family.plain and (mode.limit or problem.prior.held):
        root = root.scaled(layout.located)
    if kind == "robust":
        return _robust(problem, mode, data, root, df, ways, se == "jackknife")
    if not estimated:
        return Uncertainty(problem.basis.root(root), kind, df)
    if np.isnan(inflation := _inflation(problem, mode)):
        raise BayesGLMError("no row is left over to estimate the dispersion; use se='model', or fewer coefficients")
    root = root.scaled(np.where(layout.located, np.sqrt(inflation), 1.0))
    return Uncertainty(problem.basis.root(root), kind, df, inflation)


def _robust(
    problem: Problem,
    mode: Mode,
    data: Observations,
    bread: Root,
    df: float,
    ways: tuple[Clusters, ...],
    jackknife: bool,
) -> Uncertainty:
    layout, rows, sampled = problem.layout, internal_rows(problem, data), "sampling_weights" in data.spec.plan.roles
    sandwich = Sandwich(problem, mode.parameters, mode.objective.free, rows, ways, sampled, jackknife)
    root, unseen, negative = sandwich.covariance(bread)
    if unseen and problem.family.plain:
        unseen = unseen.scaled(np.sqrt(np.nan_to_num(_inflation(problem, mode), nan=1.0)) * layout.located)
    # Scaled so, it leaves no error for just those quantities whose variance was negative.
    unseen = sum_of(unseen, negative and negative.scaled(np.full(layout.size, UNSEEN_SHARE**0.5)))
    root, unseen = problem.basis.root(root), unseen and problem.basis.root(unseen)
    count, doubt = min((way.size for way in ways), default=0), MENDED if negative else ""
    words = ("from the jackknife" if jackknife else "robust") + describe(ways)
    return Uncertainty(root, "robust", df, clusters=count, unseen=unseen, sandwich=words, doubt=doubt)


def _inflation(problem: Problem, mode: Mode) -> float:
    """Pearson's dispersion over that at the joint maximum, or NaN if no row is left to estimate it."""
    family = problem.family
    if (spare := residual_df(family, problem.nobs, problem.rank)) <= 0:
        return np.nan
    if family.quadratic and not problem.prior.held:
        return problem.nobs / (problem.nobs - problem.rank)
    statistic = problem.rows.reduce(partial(pearson, family, mode.parameters))
    return precision(problem.layout, mode.parameters) * statistic / spare
