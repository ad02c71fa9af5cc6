"""The result of `GLM.sample`, `GLM.approximate` and `GLM.sample_prior`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.classical.residuals import conditional_total
from bayesglm.classical.uncertainty import pearson
from bayesglm.density.group_names import LOCAL_SCALES, SMOOTH_COEF
from bayesglm.errors import BayesGLMError
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.families.kinship import inflated_family
from bayesglm.results import loo
from bayesglm.results.draws import generator
from bayesglm.results.full_trace import further_groups
from bayesglm.results.groups import SampledGroup
from bayesglm.results.notes import as_one, count_zeros, excess_zeros, may_be_overdispersed, overdispersion
from bayesglm.results.sampled import SampledResult
from bayesglm.results.smooths import smooth_table
from bayesglm.results.summary import flattened, is_held, require_probability, size_for_mean, summary_table
from bayesglm.results.trace import Variables, container, dataset, parameter_dataset, parameter_variables
from bayesglm.results.trained import Trained
from bayesglm.results.wording import as_text, captions, heading, in_blocks, tails
from bayesglm.sampling.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False, repr=False)
class BasePosterior(SampledResult):
    """The numbers of a `Posterior`."""

    model: Trained
    _parameters: NDArray  # (chains, draws, size)
    _statistics: dict[str, NDArray]
    diagnostics: Diagnostics
    _cache: dict[str, Any] = field(default_factory=dict, init=False)

    def _groups(self) -> dict[str, Any]:
        groups = {"posterior": parameter_dataset(self.model, self._parameters)}
        if self.diagnostics.method == "prior":
            groups["prior"] = groups["posterior"]
        if self._statistics:
            groups["sample_stats"] = dataset(
                {name: ((), values.copy()) for name, values in self._statistics.items()}, {}
            )
        return groups

    @cached_property
    def trace(self) -> Any:
        """The draws in ArviZ's container, with ``coef`` over ``chain``, ``draw``, ``term`` and perhaps ``outcome``."""
        return container(self._groups())

    def full_trace(self, *, seed: Any = None) -> Any:
        """A trace with all that ArviZ's checks need, from predictive plots and LOO-PIT to the sensitivity to the prior.

        It adds ``observed_data``, ``posterior_predictive``, ``log_likelihood``, ``log_prior`` and, where the prior is
        proper, ``prior`` and ``prior_predictive``. Three of these have a number for each draw and row, so on large data
        prefer `loo` and `check`.
        """
        of_prior = self.diagnostics.method == "prior"
        return container(self._groups() | further_groups(self.model, self._parameters, of_prior, generator(seed)))

    @property
    def coef(self) -> Any:
        """The posterior means of the coefficients, laid out as `Fit.coef`."""
        return self.model.labelled(self._points.mean(0), "coef")

    @property
    def aux(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The posterior means of the family's other parameters, laid out as `Fit.aux`.

        Under its default prior ``theta`` has no mean, so this gives its median.
        """
        variables, _ = parameter_variables(self.model, self._points[None])
        return {
            member.name: member.labelled(
                (np.mean if self._has_mean(member) else np.median)(variables[member.name][1][0], 0)
            )
            for member, _ in self.model.family.aux.each()
        }

    def _has_mean(self, member: Auxiliary) -> bool:
        return not (member.derived(np.ones(1)) and self.model.prior_lines.get(member.name, "").startswith("flat"))

    @property
    def smooths(self) -> pd.DataFrame:
        """A row for each smooth, with the posterior mean of its effective degrees of freedom, ``edf``.

        That is estimated from the draws, with a Monte Carlo error of about 0.1.
        """
        return smooth_table(self.model, self._points)

    @property
    def notes(self) -> list[str]:
        """What the printed result says under ``note:``, such as that the data is over-dispersed."""
        notes = overdispersion(self.model, self._points.mean(0), self._pearson)
        return as_one(notes + excess_zeros(self.model, *self._zeros) if self._zeros else notes)

    @property
    def _zeros(self) -> list[float]:
        """`count_zeros` at the posterior mean. It is empty if no note needs it, or if the rows are gone."""
        model, known = self.model, self.model.known
        needed = inflated_family(model.family) and self.diagnostics.method != "prior"
        if needed and model.data and not known.get("zeros"):
            known["zeros"] = conditional_total(count_zeros, model.data, self._points.mean(0)).tolist()
        return known.get("zeros", [])

    @property
    def _alerts(self) -> list[str]:
        return [*(f"warning: {problem}" for problem in self.diagnostics.problems), *super()._alerts]

    @property
    def _pearson(self) -> float:
        """Pearson's statistic at the posterior mean. It is NaN if no note needs it, or if the rows are gone."""
        model, known = self.model, self.model.known
        needed = may_be_overdispersed(model) and self.diagnostics.method != "prior"
        if needed and model.data and np.isnan(known.get("pearson", np.nan)):
            known["pearson"] = conditional_total(pearson, model.data, self._points.mean(0))
        return float(known.get("pearson", np.nan))

    def _group(self, position: int) -> SampledGroup:
        return SampledGroup(self.model, position, self._points)

    def _reported_variables(self, exponentiate: bool = False) -> tuple[Variables, dict[str, Any]]:
        """What summaries and plots show: a parameter with no mean gives way to one derived from it.

        Each factor's sds and correlations follow, one by one. What a level or a column has to itself never does.
        """
        model = self.model
        variables, coords = parameter_variables(model, self._parameters)
        meanless = (member.name for member, _ in model.family.aux.each() if not self._has_mean(member))
        for name in (SMOOTH_COEF, LOCAL_SCALES, *meanless):
            variables.pop(name, None)
        if exponentiate:
            model.require_ratios()
            variables["coef"] = (variables["coef"][0], np.exp(variables["coef"][1]))
        if not len(coords["term"]):
            del variables["coef"], coords["term"]
        for group in self.groups.values():
            spreads = group._spreads.reshape(*self._parameters.shape[:2], -1)
            variables |= {label: ((), spreads[..., j]) for j, label in enumerate(group._labels)}
        return variables, coords

    def summary(self, *, prob: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """ArviZ's summary, unrounded, with a row for each parameter and an equal-tailed interval.

        The scales of smooths and of shrinkage priors, and each factor's sds and correlations, come last.
        The levels' own effects are in `groups`.

        Parameters
        ----------
        prob : float
        exponentiate : bool
            Whether to summarize odds or rate ratios in place of the coefficients. A ratio's mean may not exist, so
            ``median`` and ``mad_sd``, the scaled median absolute deviation, then stand for ``mean`` and ``sd``.
        """
        require_probability(prob)
        model, chained = self.model, self.diagnostics.method == "nuts"
        with np.errstate(all="ignore"):
            table = summary_table(*flattened(*self._reported_variables(exponentiate)), prob, chained, exponentiate)
        if self.diagnostics.method == "importance":
            table["ess"], table["k_hat"] = self.diagnostics.ess, self.diagnostics.k_hat
        if not len(model.aliased):
            return table
        outcomes = [f", {outcome}" for outcome in model.family.predictors] or [""]
        listed = (column for column, is_basis in zip(model.columns, model.spec.is_basis) if not is_basis)
        rows = [f"coef[{column}{outcome}]" for column in listed for outcome in outcomes]
        return table.reindex([*rows, *table.index.difference(rows, sort=False)])

    def loo(self, *, by: str | None = None) -> Any:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, as `arviz_stats.loo` returns it.

        Parameters
        ----------
        by : str, optional
            The model's only grouping factor. A whole level is then left out at a time, with its effects integrated
            out, which scores predictions for new levels. By default one row is, and its level keeps its other rows.

        Examples
        --------
        >>> import bayesglm as bg
        >>> model = bg.GLM("vote ~ selfLR", bg.datasets.load("anes96"), "bernoulli")
        >>> round(model.sample(seed=1).loo().p)
        2
        """
        if self.diagnostics.method == "prior":
            raise BayesGLMError("loo() needs draws from the posterior, not from the prior; use sample()")
        if by is not None:
            loo.require_only_factor(self.model, by)
        if (key := "loo" if by is None else "loo by level") not in self._cache:
            size = self.diagnostics.ess
            if self.diagnostics.method == "nuts":
                draws = flattened(*self._reported_variables())[1]
                size = float(size_for_mean(draws[..., ~is_held(draws)]).mean())
            self._cache[key] = loo.leave_one_out(self.model, self._parameters, size / len(self._points), by is not None)
        return self._cache[key]

    def _sections(self, *, prob: float = 0.95, **options: Any) -> tuple[list[str], pd.DataFrame, list[str]]:
        table = self.summary(prob=prob, **options).drop(
            columns=["mcse_mean", "mcse_sd", "ess", "k_hat"], errors="ignore"
        )
        held = table.index[table.iloc[:, 1] == 0]
        table = as_text(table).rename(columns=dict(zip(table.filter(regex="^eti"), tails(prob))))
        table.loc[held, table.columns[1:]] = ["held", *[""] * (table.shape[1] - 2)]
        sizes = [group._heading for group in self.groups.values()]
        smooths = [f"{name}: {edf:.1f} effective degrees of freedom" for name, edf in self.smooths["edf"].items()]
        below = [*smooths, *sizes, *captions(options), str(self.diagnostics), *self._alerts]
        return heading(self.model), in_blocks(table, self.model), below
