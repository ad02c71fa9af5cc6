"""What a fit holds, and the estimates that it shows with their errors."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.classical.smooths import SmoothFit, Smoothness
from bayesglm.classical.uncertainty import Uncertainty, held_parameters
from bayesglm.errors import BayesGLMError, show, warn
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.linalg.root import Root
from bayesglm.marginal.estimate import Integration
from bayesglm.optimize.problem import INFINITE_LOG
from bayesglm.results.cases import Cases
from bayesglm.results.contrast import Combination
from bayesglm.results.gradients import SLOPE_STEP
from bayesglm.results.population import Population
from bayesglm.results.targets import Part, Target
from bayesglm.results.trained import Trained
from bayesglm.results.wald import WaldResult
from bayesglm.results.wording import number, table_lines

AT_LIMIT = INFINITE_LOG / 3  # past this a parameter stands for an infinite one; log sigma, of zero, has half


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(WaldResult):
    model: Trained
    _parameters: NDArray
    _uncertainty: Uncertainty
    _limit: str = ""  # why `aux` is zero or infinite, if it is
    _figures: dict[str, float] = field(default_factory=dict)  # each costs a pass over the rows, so waits to be asked
    _why_no_likelihood: str = ""  # the first cell of a count that is not whole, if there is one
    _integration: Integration | None = None  # of a model with group effects, smooths or a ridge
    _adaptive: bool = True  # whether the number of nodes was left to the fit
    _smoothness: Smoothness | None = None  # of a model with smooths or a ridge

    @cached_property
    def _lost(self) -> NDArray:
        """Which coefficients belong to a parameter that is at its limit in every row."""
        if not (self._limit and self.model.family.parts):
            return np.zeros(len(self.model.names), bool)
        return self._root[self.model.layout.coef].variances == 0

    def _weights(self, combination: Combination) -> NDArray:
        weights = super()._weights(combination)
        if self._lost[abs(weights) > 0].any():
            warn(f"the contrast is NaN, since it involves a parameter at its limit: {self._limit}")
            return weights * np.nan
        return weights

    def _require_estimate(self, target: Target) -> None:
        if isinstance(target, Part) and self._lost[self.model.spec.spans[target.predictor]].all():
            raise BayesGLMError(
                f"{show(target.name)} is at its limit, where it has no interval and no effects: {self._limit}; "
                "sample() shows how far from it the data allows it to be"
            )

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        self._require_estimate(cases.target)
        return super()._mean_bounds(cases, prob)

    def _average(self, population: Population) -> NDArray:
        self._require_estimate(population.cases.target)
        return super()._average(population)

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """The coefficients: a Series, or a frame with a column for each outcome. A collinear column's is NaN."""
        coef = self._parameters[self.model.layout.coef]
        limits = np.where(abs(coef) > AT_LIMIT, np.copysign(np.inf, coef), np.nan)
        return self.model.labelled(np.where(self._lost, limits, coef), "coef")

    @property
    def se(self) -> pd.Series | pd.DataFrame:
        """The standard errors of `coef`."""
        variances = self._variances(lambda root: root.variances)[self.model.layout.coef]
        return self.model.labelled(np.where(self._lost, np.nan, np.sqrt(variances)), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of `coef`."""
        listed = np.flatnonzero(self.model.is_listed)
        names, root = np.array(self.model.names)[listed], self._root[listed]
        known = np.isfinite(np.ravel(self.se, "F"))
        covariance = root.apply(root.transposed(np.eye(len(names))).T)
        return pd.DataFrame(np.where(known & known[:, None], covariance, np.nan), names.tolist(), names.tolist())

    @property
    def smooths(self) -> pd.DataFrame:
        """A row for each smooth: its effective degrees of freedom, ``edf``, and a test that it is zero everywhere.

        The test is Wood's, as in mgcv's summary. Its ``statistic`` is F if a dispersion is estimated, and otherwise χ².
        Under priors that are not flat there is no test.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ s(income)", bg.datasets.load("engel")).fit()
        >>> fit.smooths.columns.tolist()
        ['edf', 'statistic', 'p_value']
        """
        records = [(own.edf, own.test.statistic, own.test.p_value) for own in self._smooth_fits.values()]
        table = pd.DataFrame(records, list(self._smooth_fits), ["edf", "statistic", "p_value"], float)
        return table if self.model.is_flat else table[["edf"]]

    @property
    def _smooth_fits(self) -> dict[str, SmoothFit]:
        names = (smooth.name for smooth in self.model.spec.smooths)
        return dict(zip(names, self._smoothness.smooths)) if self._smoothness else {}

    def _at_limit(self, place: slice) -> bool:
        """Of a member of `aux`."""
        return bool(self._limit) and (self.model.family.plain or abs(self._aux[place][0]) > AT_LIMIT)

    @property
    def aux(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The family's constant parameters, on their natural scale, at the joint maximum, or that of REML."""
        found = {}
        for member, place in self.model.family.aux.each():
            a, at_limit = self._aux[place], self._at_limit(place)
            value = member.natural(member.values(a * np.inf if at_limit and not member.dims else a))
            found[member.name] = member.labelled(0 * value if at_limit and member.dims else value)
        return found

    @property
    def aux_se(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The standard errors of `aux`."""

        def variances(member: Auxiliary, place: slice, root: Root) -> NDArray:
            steps = SLOPE_STEP * root[self.model.layout.aux][place].dense()
            up, down = (member.natural(member.values(self._aux[place, None] + sign * steps)) for sign in (1, -1))
            return (((up - down) / (2 * SLOPE_STEP)) ** 2).sum(0)

        found = {}
        for member, place in self.model.family.aux.each():
            se = np.sqrt(self._variances(partial(variances, member, place)))
            is_stuck = self._limit and not se.any() and member.name not in held_parameters(self.model)
            found[member.name] = member.labelled(se * np.nan if self._at_limit(place) or is_stuck else se)
        return found

    def _aux_lines(self) -> list[str]:
        lines, errors = [], self.aux_se
        for name, value in self.aux.items():
            if not isinstance(value, float):
                shown = value if value.ndim > 1 else pd.DataFrame({"estimate": value, "se": errors[name]})
                lines += [f"{name}:", *table_lines(shown)]
            elif name in held_parameters(self.model):
                lines.append(f"{name} {number(value)} (fixed)")
            elif self._limit and np.isnan(errors[name]):
                lines.append(f"{name} {number(value)} (at its limit)")
            else:
                lines.append(f"{name} {number(value)} (se {number(errors[name], 3)})")
        return lines
