"""The result of `GLM.sample`, `GLM.approximate` and `GLM.sample_prior`."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, require_count
from bayesglm.inference.diagnostics import Diagnostics
from bayesglm.results import checks, loo
from bayesglm.results.base import Estimate, Result, generator, require_probability, require_room
from bayesglm.results.cases import cases_for, expected_response
from bayesglm.results.context import Context
from bayesglm.results.trace import container, dataset, parameter_dataset, tree
from bayesglm.results.wording import as_text, heading

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws of the parameters.

    Attributes
    ----------
    diagnostics : Diagnostics
        The smallest effective sample size, the largest R-hat, divergences and, for `approximate`, k-hat.

    Examples
    --------
    >>> import bayesglm as bg
    >>> posterior = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).sample(seed=1)
    >>> posterior.summary().index.tolist()
    ['coef[Intercept]', 'coef[income]', 'sigma']
    """

    _context: Context
    _parameters: NDArray  # (chains, draws, size)
    _statistics: dict[str, NDArray]
    diagnostics: Diagnostics
    _cache: dict[str, Any] = field(default_factory=dict, init=False)

    def _groups(self) -> dict[str, Any]:
        groups = {"posterior": parameter_dataset(self._context, self._parameters)}
        if self.diagnostics.method == "prior":
            groups["prior"] = groups["posterior"]
        if self._statistics:
            groups["sample_stats"] = dataset(
                {name: ((), values.copy()) for name, values in self._statistics.items()}, {}
            )
        return groups

    @cached_property
    def trace(self) -> Any:
        """The draws in ArviZ's own container, with ``coef`` over ``chain``, ``draw``, ``term`` and perhaps ``outcome``."""
        return container(self._groups())

    def full_trace(self, *, seed: Any = None) -> Any:
        """A trace that also holds the observed data, predictive draws and the pointwise log-likelihood, for ArviZ.

        The last two have a number for each draw and row, so on large data prefer `loo` and `check`.
        """
        context, groups, shape = self._context, self._groups(), self._parameters.shape[:2]
        cases, y = checks.observed_response(context, "full_trace()")
        require_room(2 * len(self._points), cases, context.family.means)
        name = context.spec.plan.response_name.replace("/", "_over_")
        name += "_observed" * (name in ("chain", "draw", "row", "response"))
        dims = ("row", "response")[: y.ndim]
        coords = {"row": np.arange(len(y))} | ({"response": list(context.family.outcomes)} if y.ndim > 1 else {})
        drawn = np.array(list(checks.replicates(cases, self._points, generator(seed))))
        groups["observed_data"] = dataset({name: (dims, y.astype(drawn.dtype))}, coords, sampled=False)
        predictive = dataset({name: (dims, drawn.reshape(*shape, *y.shape))}, coords)
        if self.diagnostics.method == "prior":
            return container(groups | {"prior_predictive": predictive})
        values = np.hstack(list(loo.pointwise_log_likelihood(context, self._points, "")))[:, loo.repeats(context)]
        groups["log_likelihood"] = dataset({name: (("row",), values.reshape(*shape, -1))}, {"row": coords["row"]})
        return container(groups | {"posterior_predictive": predictive})

    @property
    def coef(self) -> Any:
        """The posterior means of the coefficients, laid out as `Fit.coef`."""
        return self._context.labelled(self._points.mean(0), "coef")

    @property
    def _points(self) -> NDArray:
        return self._parameters.reshape(-1, self._parameters.shape[-1])

    @property
    def _centre(self) -> NDArray:
        return self._points

    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        ordered = np.sort(np.moveaxis(values, 0, -1).copy())
        position = np.array([1 - prob, 1 + prob]) / 2 * (len(values) - 1)
        below, share = position.astype(int), position % 1
        with np.errstate(all="ignore"):
            bounds = ordered[..., below] * (1 - share) + ordered[..., np.minimum(below + 1, len(values) - 1)] * share
            bounds[np.isnan(ordered[..., -1])] = np.nan
            return Estimate(ordered.mean(-1), ordered.std(-1, ddof=1), bounds[..., 0], bounds[..., 1])

    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray:
        return self._points[np.resize(rng.permutation(len(self._points)), draws)]

    def _reported(self, exponentiate: bool = False) -> Any:
        """The dataset that summaries and plots show: a parameter with no mean gives way to one derived from it."""
        context, aux = self._context, self._context.family.aux
        draws = parameter_dataset(context, self._parameters)
        derived = list(aux.derived(np.ones(1)))
        if derived and aux.name in context.prior_lines and context.prior_lines[aux.name].startswith("flat"):
            draws = draws.drop_vars(aux.name)
        if exponentiate:
            context.require_ratios()
            draws["coef"] = np.exp(draws["coef"])
        return draws if draws["coef"].size else draws.drop_dims("term")

    def summary(self, *, prob: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """ArviZ's summary, unrounded, with a row for each parameter and an equal-tailed interval.

        Parameters
        ----------
        prob : float
        exponentiate : bool
            Whether to summarize odds or rate ratios in place of the coefficients.
        """
        import arviz_stats

        require_probability(prob)
        context, chained = self._context, self.diagnostics.method == "nuts"
        options = {"kind": "all" if chained else "stats", "ci_prob": prob, "ci_kind": "eti", "round_to": "none"}
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            table = pd.DataFrame(
                arviz_stats.summary(tree({"posterior": self._reported(exponentiate)}), **options)
            ).astype(float)
        if self.diagnostics.method == "importance":
            table["ess"], table["k_hat"] = self.diagnostics.ess, self.diagnostics.k_hat
        if not len(context.aliased):
            return table
        outcomes = [f", {outcome}" for outcome in context.family.predictors] or [""]
        rows = [f"coef[{column}{outcome}]" for column in context.columns for outcome in outcomes]
        return table.reindex([*rows, *table.index.difference(rows, sort=False)])

    def predict_draws(self, new: Any = None, *, offset: Any = None, exposure: Any = None) -> "xarray.DataArray":
        """Draws of the expected response, for quantities of your own. The arguments are those of `predict`.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw`` (all chains, one after another), ``row`` and perhaps ``outcome``.
        """
        context, points = self._context, self._points
        cases, labels = (
            cases_for(context, new, {"offset": offset, "exposure": exposure}, "predict_draws()"),
            context.family.means,
        )
        require_room(len(points), cases, labels)
        parts = cases.map(lambda coded: expected_response(context, points, coded), len(points))
        return self._array(cases.in_place(parts, (len(labels) or 1, len(points))), labels, cases.index)

    def loo(self) -> Any:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, as `arviz_stats.loo` returns it."""
        import arviz_stats

        if self.diagnostics.method == "prior":
            raise BayesGLMError("loo() needs draws from the posterior, not from the prior; use sample()")
        if "loo" not in self._cache:
            efficiency = self.diagnostics.ess / len(self._points)
            if self.diagnostics.method == "nuts":
                sizes = arviz_stats.ess(self._reported(), method="mean")
                efficiency = np.concatenate([np.ravel(size) for size in sizes.values()]).mean() / len(self._points)
            self._cache["loo"] = loo.leave_one_out(self._context, self._parameters, float(efficiency))
        return self._cache["loo"]

    def check(
        self,
        statistic: str | Callable[[NDArray], Any],
        *,
        by: str | Sequence[str] | None = None,
        draws: int = 1000,
        prob: float = 0.95,
        seed: Any = 0,
    ) -> pd.DataFrame:
        """Compare a statistic of the response with its predictive distribution.

        Parameters
        ----------
        statistic : {"mean", "sd", "median", "min", "max", "zeros"} or function
            A function takes the responses as `simulate` gives them, in an array with the rows first.
        by : str or list of str, optional
            Columns within whose groups the statistic is taken.
        draws, prob, seed
            How many data sets to simulate, the probability of the interval, and the seed.

        Returns
        -------
        DataFrame
            ``observed``; the ``predicted`` mean with ``lower`` and ``upper``; and ``p_value``, the share of simulated
            values above the observed, with ties counted half. One near 0 or 1 shows what the model misses.
        """
        require_count("draws", draws)
        require_probability(prob)
        rng = generator(seed)
        return checks.check_statistic(self._context, self._draw_parameters(draws, rng), rng, statistic, by, prob)

    def _sections(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        table = self.summary().drop(columns=["mcse_mean", "mcse_sd", "ess", "k_hat"], errors="ignore")
        table = as_text(table).rename(columns={"eti95_lb": "2.5%", "eti95_ub": "97.5%"})
        problems = [f"warning: {problem}" for problem in self.diagnostics.problems]
        return heading(self._context), table, [str(self.diagnostics), *problems]
