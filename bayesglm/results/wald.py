"""A fit's intervals and draws for single rows."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.uncertainty import has_free_scale
from bayesglm.density.rows import row_covariances
from bayesglm.families.links import LINKS
from bayesglm.linalg.root import Root
from bayesglm.results.averaging import symmetric_root
from bayesglm.results.cases import Cases, Coded
from bayesglm.results.delta import SLOPE_STEP as SLOPE_STEP
from bayesglm.results.delta import DeltaResult
from bayesglm.results.draws import OBSERVATION_DRAWS, Draws, GroupedFitDraws
from bayesglm.results.effects import mean_scale
from bayesglm.results.gradients import located, row_gradients
from bayesglm.results.levels import fitted_error, loadings
from bayesglm.results.multiplicity import critical_value as critical_value
from bayesglm.results.summary import equal_tails

LIGHT = 16  # a row's variance keeps one array, where a draw of its mean keeps about this many times as much
ENDS = np.array([-1.0, 1.0])[:, None, None]


class WaldResult(DeltaResult):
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
