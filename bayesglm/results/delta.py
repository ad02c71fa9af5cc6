"""How a fit carries its uncertainty: as a normal or Student t distribution about the estimate, by the delta method."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm import limits
from bayesglm.classical.uncertainty import Uncertainty, has_free_scale, holds_aux
from bayesglm.errors import BayesGLMError, warn
from bayesglm.families.links import LINKS
from bayesglm.linalg.matrices import Matrix
from bayesglm.linalg.root import Root
from bayesglm.results.base import Result
from bayesglm.results.cases import Coded, linear_predictor
from bayesglm.results.gradients import expand, row_gradients
from bayesglm.results.groups import FittedGroup
from bayesglm.results.multiplicity import Adjustment, critical_value
from bayesglm.results.population import Population
from bayesglm.results.summary import Estimate

DELTA = 1e-3  # the step of the delta method's central differences, in standard errors
COPIES = 16  # of an average's gradient, which the steps to both sides and the quantities made from them keep at once
USUAL = 0.95  # the probability at which a test and an interval agree exactly, where t only approximates both


class DeltaResult(Result):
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
    def _is_latent(self) -> bool:
        """Whether effects or coefficients were integrated out, so that a dispersion needs no correction for them."""
        return bool(self.model.spec.groups or self.model.spec.scales)

    @property
    def _scale_df(self) -> float:
        """The degrees of freedom of a dispersion that is estimated apart from the coefficients."""
        model, spare = self.model, self.model.nobs - self._rank
        is_apart = model.is_flat and has_free_scale(model.family) and not (self._is_latent or holds_aux(model))
        return spare if is_apart and spare > 0 else np.inf

    @property
    def _noise_df(self) -> float:
        """Of a linear model's residual variance. With latent terms they are Satterthwaite's, 1 / (2 Var log σ)."""
        if not self._is_latent:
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
        return self._linearized(np.atleast_1d(self._parameters[self.model.layout.coef] @ weights), weights)

    def _eta(self, coded: Coded) -> NDArray:
        return linear_predictor(self.model, self._centre, coded)[0][:, 0]

    def _gradients(self, coded: Coded, slopes: NDArray, located: int) -> Matrix:
        return row_gradients(self.model, self._parameters, coded, slopes, located)

    def _average(self, population: Population) -> NDArray:
        family, layout, cases, target = self.model.family, self.model.layout, population.cases, population.cases.target
        # Only a row's own level brings the effects, which are last among the parameters and may be many.
        size = layout.size if cases.groups == "fitted" else self.model.before_effects.stop
        if layout.groups:
            room = 8 * COPIES * size * len(population.keys) * max(len(target.labels), 1)
            advice = "make fewer groups with by=, or pass groups='average'"
            limits.require_within(room, limits.DRAW_BYTES, "the size of the effects' gradients in bytes", advice)

        def total(coded: Coded) -> NDArray:
            (mean, slopes), membership = expand(target, self._parameters, coded), population.membership(coded)
            value, slopes = population.pool(mean, membership), np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
            if layout.groups:
                gradients = (self._gradients(coded, own, target.located) for own in slopes.swapaxes(0, 1))
                return np.concatenate([value[None], np.stack([own[:, :size].T @ membership for own in gradients], 1)])
            coef = [
                np.stack([X.T @ (slope[:, None] * membership) for slope in by_component], axis=1)
                for X, by_component in zip(coded.designs(self.model), slopes)
            ]
            return np.concatenate([value[None], *coef, slopes[family.width :] @ membership])

        totals = cases.sum(total, max(len(population.keys), 4 * target.located))
        return self._linearized(totals[0], totals[1:])

    def _standard_error(self, values: NDArray) -> NDArray:
        squares, own = _slopes(values) ** 2, self._root.size
        return np.sqrt(self._uncertainty.seen(squares[:own].sum(0), lambda _: squares[own:].sum(0)))

    def _critical_of(self, values: NDArray, se: NDArray, prob: float) -> NDArray | float:
        return self._critical_for(np.moveaxis(_slopes(values)[: self._root.panel.shape[1]], 0, -1), se**2, prob)

    def _summarize(
        self, values: NDArray, prob: float, scale: str = "identity", critical: NDArray | None = None
    ) -> Estimate:
        link = LINKS[scale]
        with np.errstate(all="ignore"):
            se, linked = self._standard_error(values), link.of_mean(values)
            multiple = self._critical_of(values, se, prob) if critical is None else critical
            margin = multiple * np.where(se > 0, self._standard_error(linked), se)
            lower, upper = link.inverse(linked[0] - margin), link.inverse(linked[0] + margin)
        if self._uncertainty.unseen is not None and (np.isnan(se) & np.isfinite(values[0])).any():
            warn(f"some standard errors are NaN: {self._uncertainty.why_unseen}")
        return Estimate(values[0], se, lower, upper)

    def _test(self, values: NDArray, prob: float, scale: str, adjustment: Adjustment) -> dict[str, NDArray]:
        if not self.model.is_flat:
            if adjustment.method:
                raise BayesGLMError('adjust= corrects p values, which a fit has only with priors="flat"')
            return self._summarize(values, prob, scale)._asdict()
        with np.errstate(all="ignore"):
            linked = LINKS[scale].of_mean(values)
            se, df, shown = self._standard_error(linked), np.full(values.shape[1:], self._uncertainty.df), {}
            if self._uncertainty.covariance_slopes is not None:
                shown["df"] = df = special.stdtridf((1 + USUAL) / 2, self._critical_of(linked, se, USUAL))
            critical = adjustment.critical_values(df, prob) if adjustment.method else None
            p_value = adjustment.p_values(np.where(se > 0, linked[0] / se, np.nan), df)  # what is held has no test
        return self._summarize(values, prob, scale, critical)._asdict() | shown | {"p_value": p_value}


def _slopes(values: NDArray) -> NDArray:
    """Along each column of the roots, from values at the points."""
    return np.subtract(*np.split(values[1:], 2)) / (2 * DELTA)
