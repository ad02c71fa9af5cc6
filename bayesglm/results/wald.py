"""How a fit carries its uncertainty: as a normal or Student t distribution about the estimate, by the delta method."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.uncertainty import Uncertainty, has_free_scale
from bayesglm.density.rows import row_covariances
from bayesglm.errors import warn
from bayesglm.families import Family
from bayesglm.families.links import LINKS
from bayesglm.linalg.root import Root
from bayesglm.results.base import Estimate, Result
from bayesglm.results.cases import Cases, Coded, draw_response, expected_response, linear_predictor
from bayesglm.results.groups import FittedGroup
from bayesglm.results.population import Population

DELTA = 1e-3  # the step of the delta method's central differences, in standard errors
SLOPE_STEP = 1e-4  # in η, where the errors of truncation and of rounding are both under 1e-8
LIGHT = 16  # a row's variance keeps one array, where a draw of its mean keeps about this many times as much
ENDS = np.array([-1.0, 1.0])[:, None, None]


def located(family: Family) -> int:
    """How many numbers set a row's mean: its η, and any cutpoints."""
    return family.width + family.aux.size * family.aux.is_location


def mean_slopes(family: Family, eta: NDArray, aux: NDArray) -> NDArray:
    """The derivatives of the expected response (located, components, rows), at η and the unconstrained `aux`."""

    def mean(k: int, step: NDArray | float) -> NDArray:
        moved = np.arange(family.width + len(aux)) == k
        shift = step * moved[family.width :] if k >= family.width else 0.0
        return family.expected(eta + step * moved[: family.width, None], family.aux.values(aux + shift))

    slopes = []
    for k in range(located(family)):
        step = SLOPE_STEP * (np.where(eta[k] == 0, 1.0, abs(eta[k])) if family.link.has_units else 1.0)
        if family.bounded:
            step = np.minimum(step, family.margin(eta[k]) / 2)
        slopes.append((mean(k, step) - mean(k, -step)) / (2 * step))
    return np.stack(slopes)


def _critical(df: float, prob: float) -> float:
    return special.ndtri((1 + prob) / 2) if df == np.inf else special.stdtrit(df, (1 + prob) / 2)


class WaldResult(Result):
    """A quantity is evaluated at the estimate, and a small step to either side along each column of the roots."""

    _parameters: NDArray
    _uncertainty: Uncertainty

    @property
    def _root(self) -> Root:
        return self._uncertainty.root or Root.of(np.full((len(self._parameters), 1), np.nan))

    @property
    def _roots(self) -> list[Root]:
        """That of the covariance, and that of any covariance which a sandwich misses."""
        return [self._root] if self._uncertainty.unseen is None else [self._root, self._uncertainty.unseen]

    def _variances(self, under: Callable[[Root], NDArray]) -> NDArray:
        return self._uncertainty.seen(under(self._root), under)

    @property
    def _aux(self) -> NDArray:
        """Unconstrained."""
        return self.model.layout.read("aux", self._parameters)

    @property
    def _rank(self) -> int:
        return len(self.model.columns) - len(self.model.aliased)

    @property
    def _scale_df(self) -> float:
        """The degrees of freedom of a dispersion that is estimated apart from the coefficients."""
        spare = self.model.nobs - self._rank
        return spare if self.model.is_flat and has_free_scale(self.model.family) and spare > 0 else np.inf

    @property
    def _without_uncertainty(self) -> str:
        return "the fit has no standard errors" if self._uncertainty.root is None else ""

    @property
    def _why_no_interval(self) -> str:
        return self._without_uncertainty if self._uncertainty.unseen is None else self._uncertainty.why_unseen

    def _group(self, position: int) -> FittedGroup:
        return FittedGroup(self.model, position, self._centre, self._root)

    def _critical(self, prob: float) -> float:
        return _critical(self._uncertainty.df, prob)

    @property
    def _centre(self) -> NDArray:
        return self._parameters[None]

    @cached_property
    def _points(self) -> NDArray:
        return self._linearized(self._parameters, np.eye(len(self._parameters)))

    def _linearized(self, value: NDArray, gradient: NDArray) -> NDArray:
        """A quantity at `_points`, from its gradient in the leading parameters along the first axis."""
        padded = np.zeros((len(self._parameters), value.size))
        padded[: len(gradient)] = gradient.reshape(len(gradient), value.size)
        steps = DELTA * np.vstack([root.transposed(padded) for root in self._roots])
        return value + np.vstack([np.zeros(value.size), steps, -steps]).reshape(-1, *value.shape)

    def _combine(self, weights: NDArray) -> NDArray:
        return self._linearized(self._parameters[None, self.model.layout.coef] @ weights, weights)

    def _average(self, population: Population) -> NDArray:
        family, aux = self.model.family, self._aux

        def total(coded: Coded) -> NDArray:
            eta, membership = self._eta(coded), population.membership(coded)
            value = population.pool(family.expected(eta, family.aux.values(aux)), membership)
            slopes = np.nan_to_num(mean_slopes(family, eta, aux), posinf=0.0, neginf=0.0)
            coef = [
                np.stack([coded.X.T @ (slope[:, None] * membership) for slope in by_component], axis=1)
                for by_component in slopes[: family.width]
            ]
            return np.concatenate([value[None], *coef, slopes[family.width :] @ membership])

        totals = population.cases.sum(total, max(len(population.keys), 4 * located(family)))
        return self._linearized(totals[0], totals[1:])

    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        link, own = LINKS[scale], self._root.size

        def standard_error(values: NDArray) -> NDArray:
            squares = (np.subtract(*np.split(values[1:], 2)) / (2 * DELTA)) ** 2
            return np.sqrt(self._uncertainty.seen(squares[:own].sum(0), lambda _: squares[own:].sum(0)))

        with np.errstate(all="ignore"):
            se, linked = standard_error(values), link.of_mean(values)
            margin = self._critical(prob) * np.where(se > 0, standard_error(linked), se)
            lower, upper = link.inverse(linked[0] - margin), link.inverse(linked[0] + margin)
        if self._uncertainty.unseen is not None and (np.isnan(se) & np.isfinite(values[0])).any():
            warn(f"some standard errors are NaN: {self._uncertainty.why_unseen}")
        return Estimate(values[0], se, lower, upper)

    def _eta(self, coded: Coded) -> NDArray:
        return linear_predictor(self.model, self._centre, coded)[0][:, 0]

    def _eta_variances(self, coded: Coded, root: Root) -> NDArray:
        return np.stack([root[own].mapped(coded.X).variances for own in self.model.layout.positions("coef")])

    @property
    def _row_cost(self) -> int:
        """The cells that a row's variance takes for each outcome."""
        return self._root.panel.shape[1] // self.model.family.width + located(self.model.family)

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        family, critical = self.model.family, self._critical(prob)
        if family.means and not family.quadratic:
            return cases.map(lambda coded: self._share_bounds(coded, critical), self._row_cost)

        def bounds(coded: Coded) -> NDArray:
            eta = self._eta(coded)
            ends = eta + critical * np.sqrt(self._variances(partial(self._eta_variances, coded))) * ENDS
            means = family.link.inverse(ends.clip(*family.domain))
            means = np.stack([np.minimum(*means), np.maximum(*means)])
            if family.bounded:
                return np.where(family.margin(eta) > 0, means, np.nan)
            has_pole = np.isinf(family.link.inverse(np.zeros(1)))[0]
            return np.where(ends[0] * ends[1] <= 0, np.inf * ENDS, means) if has_pole else means

        return cases.map(bounds, self._row_cost // LIGHT + 1)

    def _share_bounds(self, coded: Coded, critical: float) -> NDArray:
        """Wald intervals for the logit of each class's probability, mapped back."""
        family, eta = self.model.family, self._eta(coded)
        share, slopes = family.expected(eta, family.aux.values(self._aux)), mean_slopes(family, eta, self._aux)
        # A probability near one has lost its last digits, so it is taken through the other classes.
        small = share <= 0.5
        rest = np.where(small, 1 - share, (share * small).sum(0))
        slopes = np.where(small, slopes, (slopes * small).sum(1, keepdims=True))
        slopes = np.ascontiguousarray(np.moveaxis(slopes / np.maximum(share * rest, np.finfo(float).tiny), -1, 0))

        def variances(root: Root) -> NDArray:
            return abs(np.einsum("nic,nic->cn", row_covariances(self.model.layout, coded.X, root) @ slopes, slopes))

        return special.expit(np.log(share / rest) + critical * np.sqrt(self._variances(variances)) * ENDS)

    def _observation_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        require_likelihood(self._why_no_likelihood, "an interval for an observation")
        family, df = self.model.family, self._scale_df
        if not family.quadratic:
            return super()._observation_bounds(cases, prob)
        value = family.aux.natural(family.aux.values(self._aux))
        noise = (np.diag(value)[:, None] if value.ndim else value**2) * (self.model.nobs / df if df < np.inf else 1.0)

        def bounds(coded: Coded) -> NDArray:
            # With clusters, the mean and the noise have different degrees of freedom.
            of_mean = self._critical(prob) ** 2 * sum(self._eta_variances(coded, root) for root in self._roots)
            return self._eta(coded) + np.sqrt(of_mean + _critical(df, prob) ** 2 * noise / coded.size) * ENDS

        return cases.map(bounds, self._row_cost // LIGHT + 1)

    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray:
        """Normal draws. An estimated dispersion is drawn from its χ² distribution, as is exact in a linear model."""
        layout, df, scale_df = self.model.layout, self._uncertainty.df, self._scale_df
        steps = np.sum([root.apply(rng.standard_normal((draws, root.size))) for root in self._roots], axis=0)
        if 0 < df < np.inf:
            ratio = df / rng.chisquare(df, (draws, 1))
            steps[:, layout.located] *= np.sqrt(ratio)
            if scale_df < np.inf:
                ratio = ratio if scale_df == df else scale_df / rng.chisquare(scale_df, (draws, 1))
                steps[:, layout.logged] = -np.log(ratio * self.model.nobs / scale_df) / layout.family.aux.power
        return self._parameters + steps

    @property
    def _lacks_distribution(self) -> bool:
        family = self.model.family
        has_own_spread = has_free_scale(family) or family.response == "labels"
        return bool(self._why_no_likelihood) or (self._uncertainty.kind == "quasi" and not has_own_spread)

    def _draw_observations(self, points: NDArray, coded: Coded, seed: int = 0) -> NDArray:
        family, drawn = self.model.family, draw_response(self.model, points, coded, seed, self._centre)
        if not self._lacks_distribution:
            return drawn
        # A quasi-likelihood states only a variance, so the family's draws are stretched to it.
        mean = np.nan_to_num(expected_response(self.model, points, coded)) * coded.size
        stretched = mean + np.sqrt(self._uncertainty.inflation) * (drawn - mean)
        stretched = np.fmin(stretched, family.bounds[1] * coded.size, where=stretched > 0, out=stretched).clip(0)
        return np.rint(stretched) if family.discrete else stretched
