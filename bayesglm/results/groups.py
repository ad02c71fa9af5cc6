"""What a result says about one grouping factor: the spread of its levels, and each level's effects."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.formula.groups import Grouping
from bayesglm.linalg.root import Root
from bayesglm.model.layout import GroupShape
from bayesglm.model.model import Model
from bayesglm.priors.groups import correlated_blocks, term_names
from bayesglm.results.labelling import as_interval
from bayesglm.results.summary import Estimate, by_moments, equal_tails, require_probability
from bayesglm.results.wording import number

PERFECT = 1 - 1e-9  # a correlation beyond this is ±1 but for rounding


@dataclass(frozen=True, eq=False, repr=False)
class GroupEffects(ABC):
    """One grouping factor, as ``result.groups["g"]`` gives it. A posterior gives means."""

    _model: Model
    _position: int  # among the model's factors
    _points: NDArray  # the estimate or the draws (points, size)

    @abstractmethod
    def _spread(self, prob: float) -> Estimate:
        """The sds, and then the correlations of `_pairs`."""

    @property
    @abstractmethod
    def _errors(self) -> NDArray:
        """Of the effects (levels, terms)."""

    @abstractmethod
    def _bounds(self, prob: float) -> NDArray:
        """Of the effects (2, levels, terms)."""

    @property
    def _grouping(self) -> Grouping:
        return self._model.spec.groups[self._position]

    @property
    def _shape(self) -> GroupShape:
        return self._model.layout.groups[self._position]

    @cached_property
    def _terms(self) -> list[str]:
        return term_names(self._grouping, self._model.family.predictors)

    @cached_property
    def _pairs(self) -> NDArray:
        """The terms whose correlation is estimated (2, pairs)."""
        blocks = correlated_blocks(self._grouping, self._model.family.mean_width)
        return np.array([pair for block in blocks for pair in combinations(block, 2)], int).reshape(-1, 2).T

    @property
    def _roots(self) -> NDArray:
        return self._model.layout.read(self._shape.root, self._points)

    @property
    def _sds(self) -> NDArray:
        return np.linalg.norm(self._roots, axis=-1)

    @property
    def _correlations(self) -> NDArray:
        """(points, terms, terms). That of a term whose sd is zero is NaN."""
        (i, j), matrices = self._pairs, np.tile(np.eye(len(self._terms)), (len(self._points), 1, 1))
        with np.errstate(invalid="ignore"):
            directions = self._roots / self._sds[..., None]
        matrices[:, i, j] = matrices[:, j, i] = (directions @ directions.swapaxes(1, 2))[:, i, j].clip(-1, 1)
        return matrices

    @property
    def _spreads(self) -> NDArray:
        """The sds, and then the correlations of `_pairs`, at each point."""
        return np.hstack([self._sds, self._correlations[:, *self._pairs]])

    @property
    def _labels(self) -> list[str]:
        """Of `_spreads`."""
        name, terms = self._shape.name, self._terms
        pairs = (f"corr_{name}[{terms[i]}, {terms[j]}]" for i, j in self._pairs.T)
        return [*(f"sd_{name}[{term}]" for term in terms), *pairs]

    @property
    def _effects(self) -> NDArray:
        """(points, levels, terms)."""
        effects = self._model.layout.read(self._shape.effects, self._points)
        return effects.reshape(*effects.shape[:2], -1)

    @property
    def _levels(self) -> pd.Index:
        return self._grouping.levels.rename(self._shape.name)

    @property
    def _heading(self) -> str:
        return f"{self._shape.name}: {self._shape.levels:,} {'level' if self._shape.levels == 1 else 'levels'}"

    @property
    def sd(self) -> pd.Series:
        """The standard deviation of each term's effects in the population of levels."""
        return pd.Series(self._sds.mean(0), self._terms, name="sd")

    @property
    def corr(self) -> pd.DataFrame:
        """The correlations of a level's effects. Terms that the formula keeps apart have zero."""
        return pd.DataFrame(self._correlations.mean(0), self._terms, self._terms)

    @property
    def coef(self) -> pd.DataFrame:
        """Each level's deviations from the coefficients, as lme4's ``ranef``."""
        return pd.DataFrame(self._effects.mean(0), self._levels, self._terms)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors of `coef`. Unlike `interval`, a fit's take the rest as known, as lme4's do."""
        return pd.DataFrame(self._errors, self._levels, self._terms)

    def interval(self, prob: float = 0.95) -> pd.DataFrame:
        """Intervals for `coef`: ``lower`` and ``upper`` and, under each, a column for each term."""
        require_probability(prob)
        return as_interval(self._bounds(prob).swapaxes(1, 2), self._terms, self._levels)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """``estimate``, ``se``, ``lower`` and ``upper`` of each sd and each estimated correlation."""
        require_probability(prob)
        with np.errstate(all="ignore"):
            return pd.DataFrame(self._spread(prob)._asdict(), self._labels)

    def __repr__(self) -> str:
        """The number of levels, and a line for each term with its sd and its correlations with those above it."""
        sds, corr = [number(sd) for sd in self.sd], self.corr.to_numpy()
        lines = [self._heading]
        for k, (term, sd) in enumerate(zip(self._terms, sds)):
            partners = ", ".join(f"{corr[i, j]:.3f} with {self._terms[i]}" for i, j in self._pairs.T if j == k)
            line = f"  {term:<{max(map(len, self._terms))}}  sd {sd:<{max(map(len, sds))}}"
            lines.append(f"{line}  correlation {partners}" if partners else line.rstrip())
        return "\n".join(lines)


def describe_groups(groups: Mapping[str, GroupEffects]) -> list[str]:
    """The printed lines for each factor's number of levels, sds and correlations."""
    return [line for group in groups.values() for line in repr(group).split("\n")]


class SampledGroup(GroupEffects):
    def _spread(self, prob: float) -> Estimate:
        return by_moments(self._spreads, prob)

    @property
    def _errors(self) -> NDArray:
        return self._effects.std(0, ddof=1)

    def _bounds(self, prob: float) -> NDArray:
        return equal_tails(self._effects, prob)


@dataclass(frozen=True, eq=False, repr=False)
class FittedGroup(GroupEffects):
    _root: Root  # of the covariance of all the parameters
    _conditional_sds: NDArray

    def _by_level(self, values: NDArray) -> NDArray:
        return self._model.layout.read(self._shape.effects, values).reshape(-1, len(self._terms))

    @property
    def _errors(self) -> NDArray:
        return self._by_level(self._conditional_sds)

    def _bounds(self, prob: float) -> NDArray:
        errors = np.sqrt(self._by_level(self._root.variances))
        return self._effects + special.ndtri([(1 - prob) / 2, (1 + prob) / 2])[:, None, None] * errors

    def _spread(self, prob: float) -> Estimate:
        (root,), (sd,), (i, j) = self._roots, self._sds, self._pairs
        # The changes in Λ, and in Σ = Λ Λᵀ, for one standard error along each independent direction.
        of_root = self._root.panel[self._model.layout.slices[self._shape.root]].T.reshape(-1, *root.shape)
        of_cov = of_root @ root.T + root @ of_root.swapaxes(1, 2)
        of_variance, critical = np.diagonal(of_cov, axis1=1, axis2=2), special.ndtri((1 + prob) / 2)
        error = np.linalg.norm(of_variance, axis=0)
        lower, upper = np.sqrt(_variance_bounds(sd**2, error, self._shape.levels, prob))
        # Σ has no slope in an entry of Λ that is zero, along which the log-likelihood falls as a normal density does.
        upper = np.hypot(upper, critical * np.linalg.norm(of_root * (root == 0), axis=(0, 2)))
        sds = sd, np.where(upper > 0, error / (2 * sd), 0.0), lower, upper
        r, of_log_sd = self._correlations[0, i, j], of_variance / (2 * sd**2)
        se = np.linalg.norm(of_cov[:, i, j] / (sd[i] * sd[j]) - r * (of_log_sd[:, i] + of_log_sd[:, j]), axis=0)
        se = np.where(abs(r) < PERFECT, se, np.nan)
        ends = (np.tanh(np.arctanh(r) + sign * critical * se / (1 - r**2)) for sign in (-1, 1))  # Fisher's z
        return Estimate(*map(np.concatenate, zip(sds, (r, se, *ends))))


def _variance_bounds(variance: NDArray, se: NDArray, levels: int, prob: float) -> NDArray:
    """The interval of a balanced design that has this standard error.

    There the levels' own estimates scatter by the variance plus a noise, and that total is a multiple of χ² with
    levels − 1 degrees of freedom. Unlike Wald's interval for the logarithm, this one stays finite near zero.
    """
    df = np.maximum(2 * (variance / se) ** 2, max(levels - 1, 1))
    total, quantiles = se * np.sqrt(df / 2), special.chdtri(df, np.array([[1 - prob], [1 + prob]]) / 2)
    return np.where(se > 0, np.maximum(variance + total * (df / quantiles - 1), 0), variance + se)
