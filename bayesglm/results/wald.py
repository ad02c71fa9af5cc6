"""How a fit carries its uncertainty: as a normal or Student t distribution about the estimate, by the delta method."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm import limits
from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.uncertainty import Uncertainty, has_free_scale, holds_aux
from bayesglm.density.rows import row_covariances
from bayesglm.errors import warn
from bayesglm.families.links import LINKS
from bayesglm.linalg.root import Root
from bayesglm.results.averaging import averaged, symmetric_root
from bayesglm.results.base import Estimate, Result
from bayesglm.results.cases import Cases, Coded, linear_predictor
from bayesglm.results.draws import OBSERVATION_DRAWS, Draws, GroupedFitDraws
from bayesglm.results.effects import mean_scale
from bayesglm.results.gradients import located, mean_slopes, row_gradients
from bayesglm.results.groups import FittedGroup
from bayesglm.results.levels import fitted_error, loadings, new_covariance
from bayesglm.results.population import Population
from bayesglm.results.summary import equal_tails

DELTA = 1e-3  # the step of the delta method's central differences, in standard errors
SLOPE_STEP = 1e-4  # in η, where the errors of truncation and of rounding are both under 1e-8
LIGHT = 16  # a row's variance keeps one array, where a draw of its mean keeps about this many times as much
COPIES = 16  # of an average's gradient, which the steps to both sides and the quantities made from them keep at once
ENDS = np.array([-1.0, 1.0])[:, None, None]


def critical_value(df: NDArray | float, prob: float) -> NDArray:
    return np.where(df == np.inf, special.ndtri((1 + prob) / 2), special.stdtrit(df, (1 + prob) / 2))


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
        model, spare = self.model, self.model.nobs - self._rank
        is_apart = model.is_flat and has_free_scale(model.family) and not (model.spec.groups or holds_aux(model))
        return spare if is_apart and spare > 0 else np.inf

    @property
    def _noise_df(self) -> float:
        """Of a linear model's residual variance. With group effects they are Satterthwaite's, 1 / (2 Var log σ)."""
        if self._uncertainty.covariance_slopes is None:
            return self._scale_df
        variance = self._root[self.model.layout.aux].variances[0]
        return max(1 / (2 * variance), 1.0) if variance > 0 else np.inf

    @property
    def _without_uncertainty(self) -> str:
        return "the fit has no standard errors" if self._uncertainty.root is None else ""

    @property
    def _why_no_interval(self) -> str:
        return self._without_uncertainty if self._uncertainty.unseen is None else self._uncertainty.why_unseen

    def _group(self, position: int) -> FittedGroup:
        assert self._uncertainty.conditional_sds is not None
        return FittedGroup(self.model, position, self._centre, self._root, self._uncertainty.conditional_sds)

    def _critical(self, prob: float) -> float:
        return float(critical_value(self._uncertainty.df, prob))

    def _critical_for(self, panel: NDArray, variances: NDArray, prob: float) -> NDArray | float:
        """For quantities with these `variances`, which move by `panel` (..., columns) along the root's dense columns.

        In a linear model with group effects, the share of a variance that the coefficients explain has Satterthwaite's
        degrees of freedom. The rest, which a level's own rows leave, has those of the noise.
        """
        if self._uncertainty.covariance_slopes is None:
            return self._critical(prob)
        gradients = panel @ self._regression
        share = np.nan_to_num(((gradients @ self._root.panel[self.model.layout.coef]) ** 2).sum(-1) / variances)
        own = critical_value(self._uncertainty.df_of(np.moveaxis(gradients, -1, 0)), prob)
        return np.sqrt(share * own**2 + (1 - share) * critical_value(self._noise_df, prob) ** 2)

    @cached_property
    def _regression(self) -> NDArray:
        """The map from a quantity's row of the root to its gradient in the coefficients, with the effects following."""
        own = self._root[self.model.layout.coef]
        sds = np.where(own.variances > 0, np.sqrt(own.variances), 1.0)
        return np.linalg.pinv(own.panel / sds[:, None]) / sds

    @property
    def _centre(self) -> NDArray:
        return self._parameters[None]

    def _linearized(self, value: NDArray, gradient: NDArray) -> NDArray:
        """A quantity at the points, from its gradient in the leading parameters along the first axis."""
        roots = [root[: len(gradient)] for root in self._roots]
        if self.model.spec.groups and not roots[0].scatter.nnz:  # the sparse columns move the effects alone
            roots = [Root.of(roots[0].panel)]
        steps = DELTA * np.vstack([root.transposed(gradient.reshape(len(gradient), value.size)) for root in roots])
        return value + np.vstack([np.zeros(value.size), steps, -steps]).reshape(-1, *value.shape)

    def _combine(self, weights: NDArray) -> NDArray:
        return self._linearized(self._parameters[None, self.model.layout.coef] @ weights, weights)

    def _expanded(self, coded: Coded) -> tuple[NDArray, NDArray]:
        """The expected response (components, rows) and its `mean_slopes`."""
        family, eta = self.model.family, self._eta(coded)
        covariance = None if family.quadratic else new_covariance(self.model.layout, self._centre, coded.groups)
        covariance = None if covariance is None else covariance[:, :, 0]
        mean = averaged(family, eta, family.aux.values(self._aux)[:, None], covariance)
        return mean, mean_slopes(family, eta, self._aux, covariance, SLOPE_STEP)

    def _average(self, population: Population) -> NDArray:
        family, layout, cases = self.model.family, self.model.layout, population.cases
        # Only a row's own level brings the effects, which are last among the parameters and may be many.
        size = layout.size if cases.groups == "fitted" else self.model.before_effects.stop
        if layout.groups:
            room = 8 * COPIES * size * len(population.keys) * max(len(family.means), 1)
            advice = "make fewer groups with by=, or pass groups='average'"
            limits.require_within(room, limits.DRAW_BYTES, "the size of the effects' gradients in bytes", advice)

        def total(coded: Coded) -> NDArray:
            (mean, slopes), membership = self._expanded(coded), population.membership(coded)
            value, slopes = population.pool(mean, membership), np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
            if layout.groups:
                gradients = (row_gradients(layout, self._parameters, coded, own) for own in slopes.swapaxes(0, 1))
                return np.concatenate([value[None], np.stack([own[:, :size].T @ membership for own in gradients], 1)])
            coef = [
                np.stack([coded.X.T @ (slope[:, None] * membership) for slope in by_component], axis=1)
                for by_component in slopes[: family.width]
            ]
            return np.concatenate([value[None], *coef, slopes[family.width :] @ membership])

        totals = cases.sum(total, max(len(population.keys), 4 * located(family)))
        return self._linearized(totals[0], totals[1:])

    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        link, own = LINKS[scale], self._root.size

        def slopes(values: NDArray) -> NDArray:
            return np.subtract(*np.split(values[1:], 2)) / (2 * DELTA)

        def standard_error(values: NDArray) -> NDArray:
            squares = slopes(values) ** 2
            return np.sqrt(self._uncertainty.seen(squares[:own].sum(0), lambda _: squares[own:].sum(0)))

        with np.errstate(all="ignore"):
            se, linked = standard_error(values), link.of_mean(values)
            critical = self._critical_for(np.moveaxis(slopes(values)[: self._root.panel.shape[1]], 0, -1), se**2, prob)
            margin = critical * np.where(se > 0, standard_error(linked), se)
            lower, upper = link.inverse(linked[0] - margin), link.inverse(linked[0] + margin)
        if self._uncertainty.unseen is not None and (np.isnan(se) & np.isfinite(values[0])).any():
            warn(f"some standard errors are NaN: {self._uncertainty.why_unseen}")
        return Estimate(values[0], se, lower, upper)

    def _eta(self, coded: Coded) -> NDArray:
        return linear_predictor(self.model, self._centre, coded)[0][:, 0]

    def _eta_variances(self, coded: Coded, root: Root) -> NDArray:
        return np.stack([root[own].mapped(coded.X).variances for own in self.model.layout.positions("coef")])

    def _squared_margins(self, coded: Coded, prob: float) -> NDArray:
        """Of η (width, rows) with group effects. A new level's variance has levels − 1 degrees of freedom."""
        layout, squares = self.model.layout, []
        for outcome in np.eye(layout.family.width):
            slopes = np.outer(outcome, np.ones(len(coded.offset)))
            own = self._root.mapped(row_gradients(layout, self._parameters, coded, slopes))
            squares.append(self._critical_for(own.panel, own.variances, prob) ** 2 * own.variances)
        total = np.stack(squares)
        for (f, A), (_, least) in zip(*(loadings(layout, at, coded.groups) for at in (self._centre, self._floor))):
            shape = layout.groups[f]
            is_held = not self._root.panel[layout.slices[shape.root]].any()
            critical = critical_value(np.inf if is_held else max(shape.levels - 1, 1), prob)
            total += critical**2 * np.maximum((A**2).sum(1), (least**2).sum(1))[:, 0]
        return total

    @cached_property
    def _floor(self) -> NDArray:
        """A point whose Λ give the least spread that a new level can have."""
        layout, point = self.model.layout, self._centre.copy()
        for shape in layout.groups:
            point[0, layout.slices[shape.root]] = symmetric_root(fitted_error(layout, self._root, shape)).ravel()
        return point

    @property
    def _row_cost(self) -> int:
        """The cells that a row's variance takes for each outcome."""
        return self._root.panel.shape[1] // self.model.family.width + located(self.model.family)

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        family, critical = self.model.family, self._critical(prob)
        is_average = cases.groups == "average" and bool(self.model.spec.groups)
        if is_average and family.link.name == "identity":
            return self._mean_bounds(replace(cases, groups="zero"), prob)
        if is_average or (family.means and not family.quadratic):
            found = cases.map(lambda coded: self._delta_bounds(coded, critical), self._row_cost)
            return found if is_average or not cases.is_new.any() else self._with_new_levels(found, cases, prob)

        def bounds(coded: Coded) -> NDArray:
            eta = self._eta(coded)
            if self.model.spec.groups:
                ends = eta + np.sqrt(self._squared_margins(coded, prob)) * ENDS
            else:
                ends = eta + critical * np.sqrt(self._variances(partial(self._eta_variances, coded))) * ENDS
            means = family.link.inverse(ends.clip(*family.domain))
            means = np.stack([np.minimum(*means), np.maximum(*means)])
            if family.bounded:
                return np.where(family.margin(eta) > 0, means, np.nan)
            has_pole = np.isinf(family.link.inverse(np.zeros(1)))[0]
            return np.where(ends[0] * ends[1] <= 0, np.inf * ENDS, means) if has_pole else means

        return cases.map(bounds, self._row_cost // LIGHT + 1)

    def _delta_bounds(self, coded: Coded, critical: float) -> NDArray:
        """Wald intervals for each class's probability, or for an average, on a scale that keeps it within bounds."""
        family, layout, (mean, slopes) = self.model.family, self.model.layout, self._expanded(coded)
        link = LINKS[mean_scale(family)]
        linked, rate = link.of_mean(mean), mean if link.name == "log" else np.ones(1)
        if link.name == "logit":
            rest = 1 - mean
            if (
                family.means
            ):  # a probability near one has lost its last digits, so it is taken through the other classes
                small = mean <= 0.5
                rest = np.where(small, rest, (mean * small).sum(0))
                slopes = np.where(small, slopes, (slopes * small).sum(1, keepdims=True))
            linked, rate = np.log(mean / rest), mean * rest
        slopes = slopes / np.maximum(rate, np.finfo(float).tiny)

        def variances(root: Root) -> NDArray:
            if layout.groups:
                gradients = (row_gradients(layout, self._parameters, coded, own) for own in slopes.swapaxes(0, 1))
                return np.stack([root.mapped(own).variances for own in gradients])
            by_row = np.ascontiguousarray(np.moveaxis(slopes, -1, 0))
            return abs(np.einsum("nic,nic->cn", row_covariances(layout, coded.X, root) @ by_row, by_row))

        return link.inverse(linked + critical * np.sqrt(self._variances(variances)) * ENDS)

    def _with_new_levels(self, found: list[NDArray], cases: Cases, prob: float) -> list[NDArray]:
        """A class's probability is far from linear over a new level's spread, so there its ends come from draws."""
        bounds, new = np.concatenate(found, axis=-1), np.flatnonzero(cases.is_new)
        draws = self._draws(OBSERVATION_DRAWS, np.random.default_rng(0))
        parts = cases.take(new).map(lambda coded: equal_tails(draws.mean(coded).swapaxes(0, 1), prob), draws.cost)
        bounds[..., new] = np.concatenate(parts, axis=-1)
        return [bounds]

    def _observation_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        require_likelihood(self._why_no_likelihood, "an interval for an observation")
        family, df = self.model.family, self._scale_df
        if not family.quadratic:
            return super()._observation_bounds(cases, prob)
        value = family.aux.natural(family.aux.values(self._aux))
        noise = (np.diag(value)[:, None] if value.ndim else value**2) * (self.model.nobs / df if df < np.inf else 1.0)
        of_noise = critical_value(self._noise_df, prob) ** 2 * noise

        def bounds(coded: Coded) -> NDArray:
            # With clusters or group effects, the mean and the noise have different degrees of freedom.
            if self.model.spec.groups:
                of_mean = self._squared_margins(coded, prob)
            else:
                of_mean = self._critical(prob) ** 2 * np.sum(
                    [self._eta_variances(coded, own) for own in self._roots], 0
                )
            return self._eta(coded) + np.sqrt(of_mean + of_noise / coded.size) * ENDS

        return cases.map(bounds, self._row_cost // LIGHT + 1)

    def _draws(self, count: int, rng: np.random.Generator) -> Draws:
        if self.model.spec.groups:
            return GroupedFitDraws.of(self.model, self._centre, self._root, count, rng)
        return Draws(self.model, self._draw_parameters(count, rng), self._centre)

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

    def _draw_observations(self, draws: Draws, coded: Coded, seed: int = 0) -> NDArray:
        family, drawn = self.model.family, draws.response(coded, seed)
        if not self._lacks_distribution:
            return drawn
        # A quasi-likelihood states only a variance, so the family's draws are stretched to it.
        mean = np.nan_to_num(draws.mean(coded, seed)) * coded.size
        stretched = mean + np.sqrt(self._uncertainty.inflation) * (drawn - mean)
        stretched = np.fmin(stretched, family.bounds[1] * coded.size, where=stretched > 0, out=stretched).clip(0)
        return np.rint(stretched) if family.discrete else stretched
