"""The methods that give something for each row: predictions, intervals and simulations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.classical.quasi import require_likelihood
from bayesglm.data.distributed import is_dask, map_rows
from bayesglm.errors import BayesGLMError, require_choice, require_count
from bayesglm.results.cases import Cases, Coded, cases_for, expected, linear_predictor
from bayesglm.results.checks import check_statistic
from bayesglm.results.draws import OBSERVATION_DRAWS, Draws, generator, predictive_bounds
from bayesglm.results.labelling import as_draws, as_interval, as_prediction, labels_of, require_room
from bayesglm.results.lifetimes import has_survival, read_times
from bayesglm.results.summary import require_probability
from bayesglm.results.uncertain import Uncertain

if TYPE_CHECKING:
    import xarray


class Predicting(Uncertain):
    def _across_partitions(self, new: Any, method: str, **options: Any) -> Any:
        """The lazy result if the rows are a Dask frame's, and otherwise None."""
        data = self.model.data
        frame = data.frame if new is None and data is not None else new
        if not is_dask(frame):
            return None
        light = replace(self, model=self.model.without_data())  # type: ignore[type-var]
        return map_rows(frame, partial(getattr(type(self), method), light, **options))

    def predict(
        self,
        new: Any = None,
        *,
        scale: str = "response",
        part: str | None = None,
        groups: str = "fitted",
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """The expected response, before any censoring. For a posterior it is averaged over the draws.

        Parameters
        ----------
        new : frame, dict of columns or matrix, optional
            The rows to predict; by default, those that the model used. A row with a missing value gives NaN.
        scale : {"response", "link"}
            ``"link"`` gives the linear predictor η.
        part : str, optional
            A parameter, such as ``"sigma"`` or ``"zero"``, to predict in place of the mean. One with no formula has its
            value in `aux` in every row, and only `predict` takes it.
        groups : {"fitted", "average", "zero"}
            With group effects, ``"fitted"`` uses each row's own level, and takes one that training did not have as a
            new member of the population, with a warning. ``"average"`` averages over the population, on the
            response's scale. ``"zero"`` sets the effects to zero. The last two need no grouping column.
        offset, exposure : number or array, optional
            In place of the model's column of that kind, or of its ``offset(u)`` or ``offset(log(t))``. A model from
            arrays needs them for new rows.

        Returns
        -------
        Series or DataFrame
            On the rows' index, with a column for each class or response if there are several. Binomial and
            multinomial models give probabilities. A Dask frame gives a lazy Dask result.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.predict({"income": [1000]}).round(1).tolist()
        [632.7]
        """
        require_choice("scale", scale, ("response", "link"))
        given = {"offset": offset, "exposure": exposure}
        if (
            lazy := self._across_partitions(new, "predict", scale=scale, part=part, groups=groups, **given)
        ) is not None:
            return lazy
        model, points = self.model, self._centre
        constant = self.aux.get(part) if part and part in model.family.aux.components else None
        is_constant = isinstance(constant, float) and scale == "response"
        cases = cases_for(model, new, given, "predict()", groups=groups, part=None if is_constant else part)
        target = cases.target
        if is_constant:
            values, labels = cases.in_place([np.full((1, len(cases.table)), constant)], (1,)), tuple[Any, ...]()
        elif scale == "response":
            values, labels = self._expected(cases), target.labels
        else:
            centre, labels = points.mean(0, keepdims=True), model.family.predictors
            parts = cases.map(lambda coded: linear_predictor(model, centre, coded)[0][target.own, 0])
            values = cases.in_place(parts, (len(labels) or 1,))
        found = as_prediction(model, values, labels, cases.index)
        return found if part is None else found.rename(part)

    def _expected(self, cases: Cases) -> NDArray:
        """The target (components, rows), averaged over the `_centre`."""
        target, points = cases.target, self._centre
        cases.require_mean()
        cases.report_wild_average(points)
        if target.is_linked and target.family.quadratic:
            points = points.mean(0, keepdims=True)
        parts = cases.map(lambda coded: expected(target, points, coded).mean(1), len(points))
        return cases.in_place(parts, (len(target.labels) or 1,))

    def interval(
        self,
        new: Any = None,
        *,
        kind: str = "mean",
        prob: float = 0.95,
        part: str | None = None,
        groups: str = "fitted",
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> pd.DataFrame:
        """An interval for the expected response, or for a new observation.

        Parameters
        ----------
        new, part, offset, exposure
            As for `predict`.
        kind : {"mean", "observation"}
            A fit's interval for the mean is Wald on the link scale, mapped back. An interval for an observation
            comes from 4,000 predictive draws with a fixed seed, except that a linear fit's is exact.
        prob : float
            Its probability. Both tails are equal.
        groups : {"fitted", "average", "zero"}
            As for `predict`. The interval for the mean of an unseen level has the spread of a new level, and that of
            ``"average"`` only the uncertainty of the average.
        trials : number or array, optional
            For new binomial or multinomial observations, in place of the model's column.

        Returns
        -------
        DataFrame
            With ``lower`` and ``upper``; under each, a column for each outcome if there are several.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.interval({"income": [1000]}).round().to_dict("list")
        {'lower': [618.0], 'upper': [647.0]}
        """
        require_choice("kind of interval", kind, ("mean", "observation"))
        require_probability(prob)
        given = {"offset": offset, "exposure": exposure, "trials": trials}
        if kind == "observation" and part is not None:
            raise BayesGLMError("a parameter is never observed, so part= goes with kind='mean'")
        lazy = self._across_partitions(new, "interval", kind=kind, prob=prob, part=part, groups=groups, **given)
        if lazy is not None:
            return lazy
        family = self.model.family
        one_label = kind == "observation" and family.response == "labels" and bool(family.means)
        if one_label and not family.needs_order:
            raise BayesGLMError("unordered labels have no interval; predict() gives the probability of each")
        cases = cases_for(self.model, new, given, "interval()", sized=kind == "observation", groups=groups, part=part)
        if kind == "mean":
            cases.require_mean()
        labels = () if one_label else family.means
        parts = self._mean_bounds(cases, prob) if kind == "mean" else self._observation_bounds(cases, prob)
        bounds = cases.in_place(parts, (2, len(labels) or 1), self._why_no_interval)
        return as_interval(labels_of(family, bounds) if one_label else bounds, labels, cases.index)

    def _observation_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        draws = self._draws(OBSERVATION_DRAWS, np.random.default_rng(0))
        return cases.map(lambda coded: predictive_bounds(self._draw_observations(draws, coded), prob), draws.cost)

    def _draw_observations(self, draws: Draws, coded: Coded, seed: int = 0) -> NDArray:
        return draws.response(coded, seed)

    def _require_distribution(self, purpose: str) -> None:
        require_likelihood(self._why_no_likelihood, purpose)
        if self._lacks_distribution:
            raise BayesGLMError(
                "a quasi-likelihood has no distribution to draw from; use interval(kind='observation'), "
                "or fit a family that has the extra spread, such as 'negative_binomial'"
            )

    def simulate(
        self,
        new: Any = None,
        *,
        draws: int = 1000,
        seed: Any = None,
        groups: str = "fitted",
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> "xarray.DataArray":
        """Draws of new observations, before any censoring, with the uncertainty of the parameters included.

        Parameters
        ----------
        new, offset, exposure, trials
            As for `interval`.
        draws : int
        seed : int, optional
        groups : {"fitted", "average", "zero"}
            As for `predict`. In each draw, the rows of an unseen level share one effect. With ``"average"``, each row
            has a new level of its own.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw``, ``row`` and, for several responses, ``outcome``. A Bernoulli draw is 1 for
            the success; categorical and ordinal draws are labels.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.simulate({"income": [500, 1000]}, draws=100, seed=1).shape
        (100, 2)
        """
        require_count("draws", draws)
        self._require_distribution("simulate()")
        model, family, rng = self.model, self.model.family, generator(seed)
        given = {"offset": offset, "exposure": exposure, "trials": trials}
        cases = cases_for(model, new, given, "simulate()", sized=True, groups=groups)
        labels = family.means if family.response == "columns" else ()
        require_room(draws, cases, labels)
        drawn = self._draws(draws, rng)
        parts = cases.map(partial(self._draw_observations, drawn, seed=int(rng.integers(2**62))), drawn.cost)
        values = cases.in_place(parts, (len(labels) or 1, draws), self._without_uncertainty)
        is_label = family.response == "labels" and family.means
        return as_draws(model, labels_of(family, values) if is_label else values, labels, cases.index)

    def survival(
        self,
        new: Any = None,
        times: Any = None,
        *,
        prob: float = 0.95,
        groups: str = "fitted",
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.DataFrame:
        """P(y > t) before any censoring. Under truncation it is that of a response within the row's limits.

        Parameters
        ----------
        new, groups, offset, exposure
            As for `predict`.
        times : number or sequence
            The values of t.
        prob : float
            The probability of the interval. A fit's is Wald's for the logarithm of the cumulative hazard.

        Returns
        -------
        DataFrame
            ``time``, ``estimate``, ``lower`` and ``upper``, on the rows' index, which repeats for each time.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ log(income)", bg.datasets.load("engel"), "lognormal").fit()
        >>> fit.survival({"income": [1000]}, [500, 700])["estimate"].round(2).tolist()
        [0.96, 0.25]
        """
        require_probability(prob)
        self._require_distribution("survival()")
        family, at, given = self.model.family, read_times(times), {"offset": offset, "exposure": exposure}
        if not has_survival(family):
            raise BayesGLMError(
                f"survival() is for times, amounts and counts, not family={family.name!r}; use predict()"
            )
        if (lazy := self._across_partitions(new, "survival", times=at, prob=prob, groups=groups, **given)) is not None:
            return lazy
        cases = cases_for(self.model, new, given, "survival()", sized=True, groups=groups).at_times(at)
        lower, upper = cases.in_place(self._mean_bounds(cases, prob), (2, 2), self._why_no_interval)[:, 0]
        columns = {"time": np.resize(at, len(lower)), "estimate": self._expected(cases)[0]}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper}, cases.index)

    def check(
        self,
        statistic: str | Callable[[NDArray], Any],
        *,
        by: str | Sequence[str] | None = None,
        draws: int = 1000,
        prob: float = 0.95,
        seed: Any = 0,
    ) -> pd.DataFrame:
        """Compare a statistic of the response with its distribution in data from `simulate`, censored alike.

        Parameters
        ----------
        statistic : {"mean", "sd", "median", "min", "max", "zeros"} or function
            A function takes the responses as `simulate` gives them, in an array with the rows first.
        by : str or list of str, optional
            Columns within whose groups the statistic is taken.
        draws : int
            How many data sets to simulate.
        prob : float
            The probability of the interval.
        seed : int

        Returns
        -------
        DataFrame
            ``observed``; the ``predicted`` mean with ``lower`` and ``upper``; and ``p_value``, the share of simulated
            values above the observed, with ties counted half. One near 0 or 1 shows what the model misses.

        Examples
        --------
        >>> import bayesglm as bg
        >>> posterior = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).sample(seed=1)
        >>> posterior.check("max")["observed"].round().tolist()
        [2033.0]
        """
        require_count("draws", draws)
        require_probability(prob)
        self._require_distribution("check()")
        if self._without_uncertainty:
            raise BayesGLMError(f"check() draws the parameters, but {self._without_uncertainty}; use sample()")
        rng = generator(seed)
        return check_statistic(self._draws(draws, rng), rng, statistic, by, prob)
