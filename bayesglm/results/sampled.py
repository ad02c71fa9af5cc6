"""How a posterior carries its uncertainty: each quantity is evaluated at every draw."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError
from bayesglm.results.base import Result
from bayesglm.results.cases import Cases, Coded, cases_for, expected
from bayesglm.results.draws import Draws, generator
from bayesglm.results.effect_table import Request, in_rows, labels_table
from bayesglm.results.labelling import as_draws, as_labelled_draws, require_room
from bayesglm.results.multiplicity import Adjustment
from bayesglm.results.population import Population
from bayesglm.results.summary import Estimate, by_medians, by_moments, equal_tails

if TYPE_CHECKING:
    import xarray


class SampledResult(Result):
    _parameters: NDArray  # (chains, draws, size)

    @property
    def _points(self) -> NDArray:
        return self._parameters.reshape(-1, self._parameters.shape[-1])

    @property
    def _centre(self) -> NDArray:
        return self._points

    def _combine(self, weights: NDArray) -> NDArray:
        return self._points[:, self.model.layout.coef] @ (weights if weights.ndim > 1 else weights[:, None])

    def _average(self, population: Population) -> NDArray:
        return population.average(self._points)

    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        return by_moments(values, prob)

    def _summarize_ratio(self, values: NDArray, prob: float) -> Estimate:
        return by_medians(values, prob)

    def _test(self, values: NDArray, prob: float, scale: str, adjustment: Adjustment) -> dict[str, NDArray]:
        if adjustment.method:
            raise BayesGLMError(
                "adjust= corrects a fit's p values, and a posterior has none; effect_draws() gives the probability "
                "that several comparisons hold at once"
            )
        is_ratio = scale == "log"
        found = (by_medians if is_ratio else by_moments)(values, prob)
        above = np.where(np.isnan(found.lower), np.nan, (values > (1 if is_ratio else 0)).mean(0))
        return found._asdict() | {"p_positive": above}

    def _mean_draws(self, cases: Cases, seed: int = 0) -> Callable[[Coded], NDArray]:
        """Of the average over the population, or else of each level's own mean (components, draws, rows)."""
        if cases.groups == "average":
            return partial(expected, cases.target, self._points)
        return partial(Draws(self.model, self._points).of_target, cases.target, seed=seed)

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        means = self._mean_draws(cases)
        return cases.map(lambda coded: equal_tails(means(coded).swapaxes(0, 1), prob), len(self._points))

    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray:
        return self._points[np.resize(rng.permutation(len(self._points)), draws)]

    def predict_draws(
        self,
        new: Any = None,
        *,
        part: str | None = None,
        groups: str = "fitted",
        seed: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> "xarray.DataArray":
        """Draws of the expected response, for quantities of your own. The arguments are those of `predict`.

        In each draw, the rows of an unseen level share one effect, which `seed` governs.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw`` (all chains, one after another), ``row`` and perhaps ``outcome``.

        Examples
        --------
        >>> import bayesglm as bg
        >>> posterior = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).sample(seed=1)
        >>> posterior.predict_draws({"income": [500, 1000]}).shape
        (4000, 2)
        """
        model, points = self.model, self._points
        given = {"offset": offset, "exposure": exposure}
        cases = cases_for(model, new, given, "predict_draws()", groups=groups, part=part)
        cases.require_mean()
        labels = cases.target.labels
        require_room(len(points), cases, labels)
        parts = cases.map(self._mean_draws(cases, int(generator(seed).integers(2**62))), len(points))
        values = cases.in_place(parts, (len(labels) or 1, len(points)))
        return as_draws(model, values, labels, cases.index).rename(cases.target.name)

    def effect_draws(
        self,
        term: str | None = None,
        *,
        values: Sequence[Any] | None = None,
        by: str | Sequence[str] | None = None,
        data: Any = None,
        scale: str = "difference",
        contrast: str = "reference",
        across: bool = False,
        part: str | None = None,
        groups: str = "fitted",
        offset: Any = None,
        exposure: Any = None,
    ) -> "xarray.DataArray":
        """The draws that `effects` summarizes, for the same arguments.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw`` and ``row``. The rows are the table's, and have its labels as coordinates.

        Examples
        --------
        >>> import bayesglm as bg
        >>> posterior = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).sample(seed=1)
        >>> posterior.effect_draws("income", values=[500, 1000])["value"].values.tolist()
        [500, 1000, '1000 - 500']
        """
        request = Request(term, values, scale, contrast, across)
        found = self._effects(request, by, data, part, groups, offset=offset, exposure=exposure)
        draws = np.hstack([in_rows([quantity.values for quantity in effects.quantities]) for effects in found])
        return as_labelled_draws(draws, labels_table(found, self.model.family.means))
