"""A fit's intervals and draws for single rows."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.uncertainty import has_free_scale
from bayesglm.density.rows import row_covariances
from bayesglm.linalg.root import Root
from bayesglm.results.averaging import symmetric_root
from bayesglm.results.cases import Cases, Coded
from bayesglm.results.delta import DeltaResult
from bayesglm.results.draws import OBSERVATION_DRAWS, Draws, GroupedFitDraws
from bayesglm.results.gradients import expand
from bayesglm.results.levels import fitted_error, loadings
from bayesglm.results.multiplicity import critical_value
from bayesglm.results.summary import equal_tails
from bayesglm.results.targets import Mean, Target

LIGHT = 16  # a row's variance keeps one array, where a draw of its mean keeps about this many times as much
ENDS = np.array([-1.0, 1.0])[:, None, None]


class WaldResult(DeltaResult):
    def _eta_variances(self, coded: Coded, root: Root) -> NDArray:
        positions = self.model.spec.spans or self.model.layout.positions("coef")
        return np.stack([root[own].mapped(X).variances for own, X in zip(positions, coded.designs(self.model))])

    def _squared_margins(self, coded: Coded, prob: float) -> NDArray:
        """Of η (width, rows) with group effects. A new level's variance has levels − 1 degrees of freedom."""
        layout, squares = self.model.layout, []
        for outcome in np.eye(layout.family.width):
            slopes = np.outer(outcome, np.ones(len(coded)))
            own = self._root.mapped(self._gradients(coded, slopes, len(slopes)))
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

    def _row_cost(self, target: Target) -> int:
        """The cells that a row's variance takes for each outcome."""
        return self._root.panel.shape[1] // self.model.family.mean_width + target.located

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        target, critical = cases.target, self._critical(prob)
        is_average = cases.groups == "average" and bool(self.model.spec.groups)
        if is_average and target.is_linked and target.link.name == "identity":
            return self._mean_bounds(replace(cases, groups="zero"), prob)
        if is_average or not target.is_linked or (target.labels and not target.family.quadratic):
            found = cases.map(partial(self._delta_bounds, target, critical), self._row_cost(target))
            return found if is_average or not cases.is_new.any() else self._with_new_levels(found, cases, prob)
        return cases.map(partial(self._linked_bounds, target, prob), self._row_cost(target) // LIGHT + 1)

    def _linked_bounds(self, target: Target, prob: float, coded: Coded) -> NDArray:
        """Wald intervals for η, mapped through the inverse link."""
        family, link, eta = target.family, target.link, self._eta(coded)
        if self.model.spec.groups:
            margins = np.sqrt(self._squared_margins(coded, prob))
        else:
            margins = self._critical(prob) * np.sqrt(self._variances(partial(self._eta_variances, coded)))
        ends, is_bounded = (eta + margins * ENDS)[:, target.own], family.bounded and isinstance(target, Mean)
        means = link.inverse(ends.clip(*family.domain) if is_bounded else ends)
        means = np.stack([np.minimum(*means), np.maximum(*means)])
        if is_bounded:
            return np.where(family.margin(eta)[target.own] > 0, means, np.nan)
        has_pole = np.isinf(link.inverse(np.zeros(1)))[0]
        return np.where(ends[0] * ends[1] <= 0, np.inf * ENDS, means) if has_pole else means

    def _delta_bounds(self, target: Target, critical: float, coded: Coded) -> NDArray:
        """Wald intervals for any function of the parameters, on a scale that keeps it within its bounds."""
        layout, (linked, slopes) = self.model.layout, target.linked(*expand(target, self._parameters, coded))

        def variances(root: Root) -> NDArray:
            if self.model.family.means and not layout.groups:  # the classes share the covariance of a row's η
                by_row = np.ascontiguousarray(np.moveaxis(slopes, -1, 0))
                return abs(np.einsum("nic,nic->cn", row_covariances(layout, coded.X, root) @ by_row, by_row))
            gradients = (self._gradients(coded, own, target.located) for own in slopes.swapaxes(0, 1))
            return np.stack(
                [(root if layout.groups else root[: own.shape[1]]).mapped(own).variances for own in gradients]
            )

        return target.unlinked(linked + critical * np.sqrt(self._variances(variances)) * ENDS)

    def _with_new_levels(self, found: list[NDArray], cases: Cases, prob: float) -> list[NDArray]:
        """Only η is linear over a new level's spread, so there the ends of any other function come from draws."""
        bounds, new = np.concatenate(found, axis=-1), np.flatnonzero(cases.is_new)
        draws = self._draws(OBSERVATION_DRAWS, np.random.default_rng(0))
        drawn = partial(draws.of_target, cases.target)
        parts = cases.take(new).map(lambda coded: equal_tails(drawn(coded).swapaxes(0, 1), prob), draws.cost)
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

        return cases.map(bounds, self._row_cost(cases.target) // LIGHT + 1)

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
        mean = np.nan_to_num(draws.of_target(Mean(self.model), coded, seed)) * coded.size
        stretched = mean + np.sqrt(self._uncertainty.inflation) * (drawn - mean)
        stretched = np.fmin(stretched, family.bounds[1] * coded.size, where=stretched > 0, out=stretched).clip(0)
        return np.rint(stretched) if family.discrete else stretched
