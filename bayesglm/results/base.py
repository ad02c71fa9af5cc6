"""What `Fit` and `Posterior` share. They differ only in how they carry uncertainty."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.design import limits
from bayesglm.design.distributed import is_dask, map_rows
from bayesglm.errors import BayesGLMError, require_choice, require_count, show
from bayesglm.results.cases import Cases, Coded, cases_for, draw_response, expected_response, linear_predictor
from bayesglm.results.context import Context
from bayesglm.results.contrast import contrast_weights
from bayesglm.results.effects import effects_table

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

OBSERVATION_DRAWS = 4000


class Estimate(NamedTuple):
    estimate: NDArray
    se: NDArray
    lower: NDArray
    upper: NDArray


def require_probability(prob: Any) -> None:
    if not isinstance(prob, float | np.floating) or not 0 < prob < 1:
        raise BayesGLMError(f"prob must lie strictly between 0 and 1, such as 0.95, not {show(prob)}")


def generator(seed: Any) -> np.random.Generator:
    if seed is not None and not isinstance(seed, np.random.Generator):
        require_count("seed", seed, 0)
    return np.random.default_rng(seed)


class Result(ABC):
    """The methods of both `Fit` and `Posterior`."""

    _context: Context

    @property
    @abstractmethod
    def _centre(self) -> NDArray:
        """The parameter values (points, size) over which a prediction is averaged."""

    @property
    @abstractmethod
    def _points(self) -> NDArray:
        """The parameter values at which a quantity is evaluated for `_summarize`."""

    @abstractmethod
    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        """From values at `_points`, along the first axis. `scale` names the link on which they are nearly normal."""

    @abstractmethod
    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray: ...

    @abstractmethod
    def _sections(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        """What is printed: lines, a table of text, and more lines."""

    def __repr__(self) -> str:
        above, table, below = self._sections()
        return "\n".join([*above, "", table.to_string() if len(table) else "(no coefficients)", "", *below])

    def _repr_html_(self) -> str:
        above, table, below = self._sections()
        return "".join(
            [
                *(f"<div>{html.escape(line)}</div>" for line in above),
                table.to_html(),
                *(f"<div>{html.escape(line)}</div>" for line in below),
            ]
        )

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self._context.n

    @property
    def rows_used(self) -> pd.Series:
        """For each row of the data, whether the model used it."""
        return self._context.observations("rows_used").rows_used()

    def _frame(self, values: NDArray, labels: Sequence[Any], index: Any) -> Any:
        if labels:
            return pd.DataFrame(values.T, index, list(labels))
        return pd.Series(values[0], index, name=self._context.spec.plan.response_name)

    def _across_partitions(self, new: Any, method: str, **options: Any) -> Any:
        """The lazy result if the rows are a Dask frame's, and otherwise None."""
        data = self._context.data
        frame = data.frame if new is None and data is not None else new
        if not is_dask(frame):
            return None
        light = replace(self, _context=self._context.without_data())  # type: ignore[type-var]
        return map_rows(frame, partial(getattr(type(self), method), light, **options))

    def predict(self, new: Any = None, *, scale: str = "response", offset: Any = None, exposure: Any = None) -> Any:
        """The expected response. For a posterior it is averaged over the draws.

        Parameters
        ----------
        new : frame, dict of columns or matrix, optional
            The rows to predict; by default, those that the model used. A row with a missing value gives NaN.
        scale : {"response", "link"}
            ``"link"`` gives the linear predictor η.
        offset, exposure : number or array, optional
            In place of the model's column of that kind. A model from arrays needs them for new rows.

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
        if (lazy := self._across_partitions(new, "predict", scale=scale, offset=offset, exposure=exposure)) is not None:
            return lazy
        context, family, points = self._context, self._context.family, self._centre
        cases = cases_for(context, new, {"offset": offset, "exposure": exposure}, "predict()")
        if scale == "link" or family.quadratic:
            points = points.mean(0, keepdims=True)
        labels = family.predictors if scale == "link" else family.means

        def mean(coded: Coded) -> NDArray:
            return (
                linear_predictor(context, points, coded)[0][:, 0]
                if scale == "link"
                else expected_response(context, points, coded).mean(1)
            )

        return self._frame(cases.in_place(cases.map(mean, len(points)), (len(labels) or 1,)), labels, cases.index)

    def interval(
        self,
        new: Any = None,
        *,
        kind: str = "mean",
        prob: float = 0.95,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> pd.DataFrame:
        """An interval for the expected response, or for a new observation.

        Parameters
        ----------
        new, offset, exposure
            As for `predict`.
        kind : {"mean", "observation"}
            A fit's interval for the mean is Wald on the link scale, mapped back. An interval for an observation
            comes from 4,000 predictive draws with a fixed seed, except that a linear fit's is exact.
        prob : float
            Its probability. Both tails are equal.
        trials : number or array, optional
            For new binomial or multinomial observations, in place of the model's column.

        Returns
        -------
        DataFrame
            With ``lower`` and ``upper``; under each, a column for each outcome if there are several.
        """
        require_choice("kind of interval", kind, ("mean", "observation"))
        require_probability(prob)
        given = {"offset": offset, "exposure": exposure, "trials": trials}
        if (lazy := self._across_partitions(new, "interval", kind=kind, prob=prob, **given)) is not None:
            return lazy
        family = self._context.family
        one_label = kind == "observation" and family.response == "labels" and bool(family.means)
        if one_label and not family.needs_order:
            raise BayesGLMError("unordered labels have no interval; predict() gives the probability of each")
        cases = cases_for(self._context, new, given, "interval()", sized=kind == "observation")
        labels = () if one_label else family.means
        parts = self._mean_bounds(cases, prob) if kind == "mean" else self._observation_bounds(cases, prob)
        bounds = cases.in_place(parts, (2, len(labels) or 1))
        if labels:
            return pd.DataFrame(
                bounds.reshape(2 * len(labels), -1).T,
                cases.index,
                pd.MultiIndex.from_product([["lower", "upper"], labels]),
            )
        return pd.DataFrame(
            dict(zip(("lower", "upper"), self._labels_of(bounds[:, 0]) if one_label else bounds[:, 0])), cases.index
        )

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        points = self._points

        def bounds(coded: Coded) -> NDArray:
            return np.stack(
                self._summarize(expected_response(self._context, points, coded).swapaxes(0, 1), prob, "logit")[2:]
            )

        return cases.map(bounds, len(points))

    def _observation_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        points = self._draw_parameters(OBSERVATION_DRAWS, np.random.default_rng(0))
        ranks = [int((1 - prob) / 2 * (len(points) + 1)) - 1, -int((1 - prob) / 2 * (len(points) + 1))]
        if ranks[0] < 0:
            raise BayesGLMError(f"prob={prob} reaches past {len(points):,} draws; take quantiles of simulate() instead")

        def bounds(coded: Coded) -> NDArray:
            drawn = np.sort(np.ascontiguousarray(self._draw_observations(points, coded).swapaxes(1, 2), float))
            return np.where(np.isnan(drawn[..., -1]), np.nan, np.moveaxis(drawn[..., ranks], -1, 0))

        return cases.map(bounds, len(points))

    def _draw_observations(self, points: NDArray, coded: Coded) -> NDArray:
        return draw_response(self._context, points, coded, 0)

    def _labels_of(self, codes: NDArray) -> NDArray:
        outcomes, absent = self._context.family.outcomes, np.isnan(codes)
        labels = np.array([*outcomes, np.nan], object) if absent.any() else pd.Index(outcomes).to_numpy()
        return labels[np.where(absent, -1, codes).astype(int)]

    def simulate(
        self,
        new: Any = None,
        *,
        draws: int = 1000,
        seed: Any = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> "xarray.DataArray":
        """Draws of new observations, with the uncertainty of the parameters included.

        Parameters
        ----------
        new, offset, exposure, trials
            As for `interval`.
        draws : int
        seed : int, optional

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw``, ``row`` and, for several responses, ``outcome``. A Bernoulli draw is 1 for
            the success; categorical and ordinal draws are labels.
        """
        require_count("draws", draws)
        context, family, rng = self._context, self._context.family, generator(seed)
        cases = cases_for(
            context, new, {"offset": offset, "exposure": exposure, "trials": trials}, "simulate()", sized=True
        )
        labels = family.means if family.response == "columns" else ()
        require_room(draws, cases, labels)
        points, seed = self._draw_parameters(draws, rng), int(rng.integers(2**62))
        values = cases.in_place(
            cases.map(lambda coded: draw_response(context, points, coded, seed), draws), (len(labels) or 1, draws)
        )
        return self._array(
            self._labels_of(values) if family.response == "labels" and family.means else values, labels, cases.index
        )

    def _array(self, values: NDArray, labels: Sequence[Any], index: Any) -> "xarray.DataArray":
        import xarray

        coords = {"row": index.to_flat_index().rename("row")} | ({"outcome": list(labels)} if labels else {})
        data = np.moveaxis(values, 0, -1) if labels else values[0]
        return xarray.DataArray(data, coords, ("draw", *coords), self._context.spec.plan.response_name)

    def effects(
        self,
        term: str | None = None,
        *,
        values: Sequence[Any] | None = None,
        by: str | Sequence[str] | None = None,
        data: Any = None,
        scale: str = "difference",
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Standardized means and their differences or ratios, or average slopes.

        A standardized mean is the average prediction over the rows, with `term` set to one value in all of them.

        Parameters
        ----------
        term : str, optional
            A column that the formula uses; by default, each in turn.
        values : sequence, optional
            The values to set, of which the first is the reference. By default a factor takes its levels, a column with
            two values takes both, and another number gives its slope or, as a ratio, the effect of adding one.
        by : str or list of str, optional
            Columns within whose groups the rows are averaged.
        data : frame, optional
            The rows to average over; by default, those that the model used.
        scale : {"difference", "ratio", "slope"}
        prob : float
            The probability of the intervals.

        Returns
        -------
        DataFrame
            A row for each quantity, with ``estimate``, ``se``, ``lower`` and ``upper``. With an exposure, each quantity
            is given for the rate too: the expected total divided by the total exposure.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("mdvis ~ idp + disea", bg.datasets.load("randhie"), "poisson").fit()
        >>> fit.effects("idp", scale="ratio")["quantity"].tolist()
        ['mean', 'mean', 'ratio']
        """
        require_choice("scale", scale, ("difference", "ratio", "slope"))
        require_probability(prob)
        return effects_table(
            self._context, self._points, partial(self._summarize, prob=prob), term, values, by, data, scale
        )

    def contrast(
        self, combination: str | Mapping[str, float], *, prob: float = 0.95, exponentiate: bool = False
    ) -> pd.DataFrame:
        """A linear combination of the coefficients, with its interval.

        Parameters
        ----------
        combination : str or dict
            Such as ``"x + x:g[T.b]"`` or ``"10 * age - g[T.b] / 2"``, or a dict from names to weights.
        prob : float
        exponentiate : bool
            Whether to give the exponential, such as an odds ratio.

        Returns
        -------
        DataFrame
            One row, with ``estimate``, ``se``, ``lower`` and ``upper``.
        """
        require_probability(prob)
        weights = contrast_weights(combination, self._context)
        values = self._points[:, : len(weights)] @ weights[:, None]
        found = self._summarize(np.exp(values), prob, "log") if exponentiate else self._summarize(values, prob)
        return pd.DataFrame(found._asdict(), [str(combination)])

    def plot(self, kind: str, **options: Any) -> "Figure":
        """Draw a figure.

        Parameters
        ----------
        kind : {"forest", "posterior", "trace", "rank", "energy", "predictive", "residuals", "effect"}
            ``"trace"``, ``"rank"`` and ``"energy"`` are for draws from `sample`.
        **options
            ``terms=`` chooses the coefficients to show; ``"effect"`` takes ``term=`` and ``by=``.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from bayesglm.results.plots import draw

        return draw(self, kind, **options)

    def save(self, path: str | os.PathLike[str], *, include_data: bool = False) -> None:
        """Write one netCDF file, which `bayesglm.load` reads.

        Parameters
        ----------
        path : path
            Replaced whole or not at all.
        include_data : bool
            Whether to store the model's columns of the training rows, which residuals, LOO and checks need.
        """
        from bayesglm.results.storage import save

        save(self, path, include_data)


def require_room(draws: int, cases: Cases, labels: Sequence[Any]) -> None:
    size = 8 * draws * len(cases.index) * max(len(labels), 1)
    limits.require_within(
        size, limits.DRAW_BYTES, "the size of the draws in bytes", "ask for fewer rows or draws at a time"
    )
