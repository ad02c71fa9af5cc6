"""How a fit carries its uncertainty: as a normal or Student t distribution about the estimate, by the delta method."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.uncertainty import Uncertainty, precision_power
from bayesglm.families import Family
from bayesglm.families.links import LINKS
from bayesglm.linalg.root import Root
from bayesglm.results.base import Estimate, Result
from bayesglm.results.cases import Cases, Coded, draw_response, expected_response, linear_predictor
from bayesglm.results.population import Population

DELTA = 1e-3  # the step of the delta method's central differences, in standard errors
ENDS = np.array([-1.0, 1.0])[:, None, None]


def located(family: Family) -> int:
    """How many numbers set a row's mean: its η, and any cutpoints."""
    return family.width + family.aux.size * family.aux.is_location


def mean_slopes(family: Family, eta: NDArray, aux: NDArray) -> NDArray:
    """The derivatives of the expected response (located, components, rows), at η and the unconstrained `aux`."""

    def mean(k: int, step: Any) -> NDArray:
        moved = np.arange(family.width + len(aux)) == k
        shift = step * moved[family.width :] if k >= family.width else 0.0
        return family.expected(eta + step * moved[: family.width, None], family.aux.values(aux + shift))

    slopes = []
    for k in range(located(family)):
        step = 1e-4 * (np.where(eta[k] == 0, 1.0, abs(eta[k])) if family.link.has_units else 1.0)
        slopes.append((mean(k, step) - mean(k, -step)) / (2 * step))
    return np.stack(slopes)


def row_covariances(family: Family, X: NDArray, root: Root) -> NDArray:
    """Each row's covariance matrix of the numbers that set its mean (rows, located, located)."""
    (n, p), width, size = X.shape, family.width, located(family)
    if size == 1:
        return root[:p].mapped(X).variances[:, None, None]
    covariances = np.empty((n, size, size))
    spread = [*(X @ root.panel[k * p : (k + 1) * p] for k in range(width)), *root.panel[width * p :]]
    for i in range(size):
        for j in range(i + 1):
            covariances[:, i, j] = covariances[:, j, i] = np.einsum("...k,...k->...", spread[i], spread[j])
    for k in range(0 if root.is_dense else width):  # the sparse columns belong to one outcome each
        covariances[:, k, k] = root[k * p : (k + 1) * p].mapped(X).variances
    return covariances


class WaldResult(Result):
    """A quantity is evaluated at the estimate, and a small step to either side along each column of the root."""

    _parameters: NDArray
    _uncertainty: Uncertainty

    @property
    def _root(self) -> Root:
        return self._uncertainty.root or Root.of(np.full((len(self._parameters), 1), np.nan))

    @property
    def _without_uncertainty(self) -> str:
        return "the fit has no standard errors" if self._uncertainty.root is None else ""

    def _critical(self, prob: float) -> float:
        df = self._uncertainty.df
        return special.ndtri((1 + prob) / 2) if df == np.inf else special.stdtrit(df, (1 + prob) / 2)

    @property
    def _centre(self) -> NDArray:
        return self._parameters[None]

    @cached_property
    def _points(self) -> NDArray:
        return self._linearized(self._parameters, np.eye(len(self._parameters)))

    def _linearized(self, value: NDArray, gradient: NDArray) -> NDArray:
        """A quantity at `_points`, from its gradient in the leading parameters along the first axis."""
        root, padded = self._root, np.zeros((len(self._parameters), value.size))
        padded[: len(gradient)] = gradient.reshape(len(gradient), value.size)
        steps = DELTA * root.transposed(padded)
        return value + np.vstack([np.zeros(value.size), steps, -steps]).reshape(-1, *value.shape)

    def _combine(self, weights: NDArray) -> NDArray:
        return self._linearized(self._parameters[None, : len(weights)] @ weights, weights)

    def _average(self, population: Population) -> NDArray:
        model, family, aux = self.model, self.model.family, self._parameters[len(self.model.names) :]

        def total(coded: Coded) -> NDArray:
            eta, membership = self._eta(coded), population.membership(coded)
            value = population.pool(family.expected(eta, family.aux.values(aux)), membership)
            slopes = np.nan_to_num(mean_slopes(family, eta, aux), posinf=0.0, neginf=0.0)
            coef = [
                np.stack([coded.X.T @ (slope[:, None] * membership) for slope in by_component], axis=1)
                for by_component in slopes[: family.width]
            ]
            return np.concatenate([value[None], *coef, slopes[family.width :] @ membership])

        totals = population.cases.sum(total, max(len(population.keys), 4 * located(model.family)))
        return self._linearized(totals[0], totals[1:])

    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        link, half = LINKS[scale], len(values) // 2
        with np.errstate(all="ignore"):
            se, linked = (
                np.sqrt(((v[1 : half + 1] - v[half + 1 :]) ** 2).sum(0)) / (2 * DELTA)
                for v in (values, link.of_mean(values))
            )
            margin, centre = self._critical(prob) * np.where(se == 0, 0.0, linked), link.of_mean(values[0])
            return Estimate(values[0], se, link.inverse(centre - margin), link.inverse(centre + margin))

    def _eta(self, coded: Coded) -> NDArray:
        return linear_predictor(self.model, self._centre, coded)[0][:, 0]

    def _eta_variances(self, coded: Coded) -> NDArray:
        p = len(self.model.columns)
        return np.stack(
            [self._root[k * p : (k + 1) * p].mapped(coded.X).variances for k in range(self.model.family.width)]
        )

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        family, critical = self.model.family, self._critical(prob)
        if family.means and not family.quadratic:
            return cases.map(lambda coded: self._share_bounds(coded, critical), self._root.panel.shape[1])

        def bounds(coded: Coded) -> NDArray:
            eta = self._eta(coded)
            ends = eta + critical * np.sqrt(self._eta_variances(coded)) * ENDS
            means = family.link.inverse(np.maximum(ends, 0.0) if family.bounded else ends)
            means = np.stack([np.minimum(*means), np.maximum(*means)])
            if family.bounded:
                return np.where(eta > 0, means, np.nan)
            has_pole = np.isinf(family.link.inverse(np.zeros(1)))[0]
            return np.where(ends[0] * ends[1] <= 0, np.inf * ENDS, means) if has_pole else means

        return cases.map(bounds, self._root.panel.shape[1] // 16 + 1)

    def _share_bounds(self, coded: Coded, critical: float) -> NDArray:
        """Wald intervals for the logit of each class's probability, mapped back."""
        family, aux, eta = self.model.family, self._parameters[len(self.model.names) :], self._eta(coded)
        share, slopes = family.expected(eta, family.aux.values(aux)), mean_slopes(family, eta, aux)
        # A probability near one has lost its last digits, so it is taken through the other classes.
        small = share <= 0.5
        rest = np.where(small, 1 - share, (share * small).sum(0))
        slopes = np.where(small, slopes, (slopes * small).sum(1, keepdims=True)) / np.maximum(share * rest, 1e-300)
        pulled = np.einsum("nij,jcn->icn", row_covariances(family, coded.X, self._root), slopes)
        return special.expit(np.log(share / rest) + critical * np.sqrt(abs((pulled * slopes).sum(0))) * ENDS)

    def _observation_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        model, family, critical = self.model, self.model.family, self._critical(prob)
        if not family.quadratic:
            return super()._observation_bounds(cases, prob)
        value = family.aux.natural(family.aux.values(self._parameters[len(model.names) :]))
        noise = np.diag(value)[:, None] if value.ndim else value**2
        noise = noise * (model.nobs / self._uncertainty.df if 0 < self._uncertainty.df < np.inf else 1.0)

        def bounds(coded: Coded) -> NDArray:
            return self._eta(coded) + critical * np.sqrt(self._eta_variances(coded) + noise / coded.size) * ENDS

        return cases.map(bounds, self._root.panel.shape[1] // 16 + 1)

    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray:
        """Normal draws. An estimated dispersion is drawn from its χ² distribution, as is exact in a linear model."""
        family, df, first = self.model.family, self._uncertainty.df, len(self.model.names)
        steps = self._root.apply(rng.standard_normal((draws, self._root.size)))
        if 0 < df < np.inf:
            ratio = df / rng.chisquare(df, (draws, 1))
            steps[:, : first + located(family) - family.width] *= np.sqrt(ratio)
            if family.has_dispersion or family.quadratic:
                logged = first + np.flatnonzero(family.aux.logged)
                steps[:, logged] = -np.log(ratio * self.model.nobs / df) / precision_power(family)
        return self._parameters + steps

    @property
    def _lacks_distribution(self) -> bool:
        family = self.model.family
        has_own_spread = family.has_dispersion or family.quadratic or family.response == "labels"
        return self._uncertainty.kind == "quasi" and not has_own_spread

    def _draw_observations(self, points: NDArray, coded: Coded, seed: int = 0) -> NDArray:
        family, drawn = self.model.family, draw_response(self.model, points, coded, seed, self._centre)
        if not self._lacks_distribution:
            return drawn
        # A quasi-likelihood states only a variance, so the family's draws are stretched to it.
        mean = np.nan_to_num(expected_response(self.model, points, coded)) * coded.size
        stretched = mean + np.sqrt(self._uncertainty.inflation) * (drawn - mean)
        stretched = np.fmin(stretched, family.bounds[1] * coded.size, where=stretched > 0, out=stretched).clip(0)
        return np.rint(stretched) if family.discrete else stretched
