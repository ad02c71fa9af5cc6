"""The methods that compare: effects of the data's columns, and contrasts of the coefficients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, warn
from bayesglm.results.cases import cases_for
from bayesglm.results.contrast import Combination, are_all_pairs, contrast_weights
from bayesglm.results.effect_table import (
    GROUP_AXIS,
    LEVELS,
    VALUE_AXIS,
    Effects,
    Quantity,
    Request,
    in_rows,
    labels_table,
)
from bayesglm.results.effects import Intervention
from bayesglm.results.multiplicity import Adjustment, require_adjustment
from bayesglm.results.population import Population
from bayesglm.results.summary import require_probability
from bayesglm.results.uncertain import Uncertain


class Comparing(Uncertain):
    def _weights(self, combination: Combination) -> NDArray:
        return contrast_weights(combination, self.model)

    def _effects(
        self, request: Request, by: Any, data: Any, part: str | None, groups: str, **given: Any
    ) -> list[Effects]:
        cases = cases_for(self.model, data, given, "effects()", groups=groups, part=part)
        cases.require_mean()
        cases.report_wild_average(self._centre)
        if not len(cases.table):
            raise BayesGLMError("effects() has no complete row to average over")
        intervene = partial(Intervention, average=self._average, centre=self._centre)
        return request.evaluate(Population.of(cases, data, by), intervene)

    def effects(
        self,
        term: str | None = None,
        *,
        values: Sequence[Any] | None = None,
        by: str | Sequence[str] | None = None,
        data: Any = None,
        scale: str = "difference",
        contrast: str = "reference",
        across: bool = False,
        adjust: str | None = None,
        prob: float = 0.95,
        part: str | None = None,
        groups: str = "fitted",
        offset: Any = None,
        exposure: Any = None,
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
        scale : {"difference", "ratio", "odds_ratio", "slope"}
            The odds are those of the standardized means, so their ratio is the marginal one.
        contrast : {"reference", "pairwise", "consecutive"}
            Each value is compared with the first, with all before it, or with the one before it.
        across : bool
            Whether to give only the differences of the effects between the groups of `by`, or the ratios of their
            ratios. `contrast` pairs the groups too.
        adjust : {"tukey", "holm"}, optional
            For a fit's multiple comparisons: a term's within each group, or with `across` those of each effect.
            Intervals then hold jointly; under ``"holm"`` they are Bonferroni's. ``"tukey"`` needs all the pairs.
        prob : float
            The probability of the intervals.
        part, groups, offset, exposure
            As for `predict`.

        Returns
        -------
        DataFrame
            A row for each quantity, with ``estimate``, ``se``, ``lower`` and ``upper``. All but the means have a
            ``p_value`` in a fit with flat priors, and in a posterior ``p_positive``, the probability of a difference
            above zero or a ratio above one. With an exposure, each quantity is given for the rate too: the expected
            total divided by the total exposure. A posterior gives a ratio's median and scaled median absolute
            deviation, since its mean may not exist.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("mdvis ~ idp + disea", bg.datasets.load("randhie"), "poisson").fit()
        >>> fit.effects("idp", scale="ratio")["quantity"].tolist()
        ['mean', 'mean', 'ratio']
        """
        request = Request(term, values, scale, contrast, across)
        require_probability(prob)
        require_adjustment(adjust)
        if adjust == "tukey" and contrast != "pairwise":
            raise BayesGLMError("adjust='tukey' is for all the pairs; pass contrast='pairwise', or use adjust='holm'")
        found = self._effects(request, by, data, part, groups, offset=offset, exposure=exposure)
        adjustment = Adjustment(adjust, GROUP_AXIS if across else VALUE_AXIS)

        def columns(quantity: Quantity) -> dict[str, NDArray]:
            if quantity.kind in LEVELS:
                return self._summarize(quantity.values, prob, quantity.scale)._asdict()
            return self._test(quantity.values, prob, quantity.scale, adjustment)

        def figures(effects: Effects) -> pd.DataFrame:
            parts = list(map(columns, effects.quantities))
            names = max(parts, key=len)
            return pd.DataFrame(
                {name: in_rows([part.get(name, part["se"] * np.nan) for part in parts]) for name in names}
            )

        table = labels_table(found, self.model.family.means).join(pd.concat(map(figures, found), ignore_index=True))
        if adjust:
            _report_lone_tests(found, adjustment)
        return table

    def contrast(
        self,
        combination: Combination | Sequence[Combination],
        *,
        prob: float = 0.95,
        exponentiate: bool = False,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """Linear combinations of the coefficients, with their intervals and tests.

        Parameters
        ----------
        combination : str or dict, or a list of them
            Such as ``"x + x:g[T.b]"`` or ``"(g[T.b] + g[T.c]) / 2"``, or a dict from names to weights.
        prob : float
        exponentiate : bool
            Whether to give the exponential, such as an odds ratio. A posterior then gives the median.
        adjust : {"tukey", "holm"}, optional
            As for `effects`, with the list as the family of comparisons.

        Returns
        -------
        DataFrame
            A row for each, with ``estimate``, ``se``, ``lower``, ``upper``, and ``p_value`` or ``p_positive``.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.contrast("100 * income")["estimate"].round(1).tolist()
        [48.5]
        """
        require_probability(prob)
        require_adjustment(adjust)
        listed: list[Any] = (
            list(combination) if isinstance(combination, list | tuple) and combination else [combination]
        )
        weights = np.stack([self._weights(own) for own in listed])
        if adjust == "tukey" and not are_all_pairs(weights):
            raise BayesGLMError(
                "adjust='tukey' needs the differences of all the pairs of some quantities, each once; use adjust='holm'"
            )
        values = np.hstack([self._combine(own) for own in weights])
        spans = self.model.spec.spans
        if exponentiate and (not spans or weights[:, spans[0]].any()):  # a part's link always gives ratios
            self.model.require_ratios()
        with np.errstate(over="ignore"):
            values, scale = (np.exp(values), "log") if exponentiate else (values, "identity")
        return pd.DataFrame(self._test(values, prob, scale, Adjustment(adjust)), list(map(str, listed)))


def _report_lone_tests(found: list[Effects], adjustment: Adjustment) -> None:
    """A table of several tests that were each adjusted alone would pass for one that allows for their number."""
    tested = [next((own for own in effects.quantities if own.kind not in LEVELS), None) for effects in found]
    shapes = [own.values.shape[1:] for own in tested if own]
    if sum(map(np.prod, shapes)) > 1 and all(shape[adjustment.axis] == 1 for shape in shapes):
        warn(
            "adjust= changes nothing here: it works within each term, outcome and group (or effect, with across=True), "
            "and each has one test"
        )
