"""What `effects` is asked for, and the comparisons that it makes of standardized means and slopes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm import limits
from bayesglm.data.columns import plain_labels
from bayesglm.errors import BayesGLMError, listing, require_choice, show, suggestion, warn
from bayesglm.model.model import has_natural_zero
from bayesglm.results.cases import Cases
from bayesglm.results.effects import Intervention, default_values, exposure_of, is_smooth
from bayesglm.results.population import (
    Population,
    by_heading,
    factor_of,
    grouping_columns,
    variables_of,
    variables_reaching,
)
from bayesglm.results.targets import Mean, target_of

SCALES = ("difference", "ratio", "odds_ratio", "slope")
RATIOS = ("ratio", "odds_ratio")
LEVELS = ("mean", "rate")  # the quantities that compare nothing, and so have no test
PAIRS: dict[str, Callable[[range], Any]] = {
    "reference": lambda positions: ((0, j) for j in positions[1:]),
    "pairwise": lambda positions: combinations(positions, 2),
    "consecutive": pairwise,
}
GROUP_AXIS, VALUE_AXIS = 0, 1  # of a quantity at one point


class Quantity(NamedTuple):
    kind: str
    at: Sequence[Any]
    values: NDArray  # (points, groups, at, components)
    scale: str  # the link on which they are nearly normal


class Effects(NamedTuple):
    """Those of one term."""

    term: str
    keys: list[dict[str, Any]]  # the labels of each group
    quantities: list[Quantity]

    def labels(self, outcomes: Sequence[Any]) -> list[dict[str, Any]]:
        """Of the table's rows."""
        return [
            {"term": self.term, **key, **outcome, "quantity": quantity.kind, "value": at}
            for key in self.keys
            for quantity in self.quantities
            for at in quantity.at
            for outcome in [{"outcome": outcome} for outcome in outcomes] or [{}]
        ]


def in_rows(parts: Sequence[NDArray]) -> NDArray:
    """An array (..., groups, at, components) for each quantity of a term, joined in the order of the table's rows."""
    joined = np.concatenate(parts, axis=-2)
    return joined.reshape(*joined.shape[:-3], -1)


def labels_table(found: Sequence[Effects], outcomes: Sequence[Any]) -> pd.DataFrame:
    records = [record for effects in found for record in effects.labels(outcomes)]
    return pd.DataFrame(records).assign(value=pd.Series([record["value"] for record in records], dtype=object))


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `effects` that choose its quantities."""

    term: str | None
    values: Sequence[Any] | None
    scale: str
    contrast: str
    across: bool

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, SCALES)
        require_choice("contrast", self.contrast, PAIRS)
        if not isinstance(self.across, bool | np.bool_):
            raise BayesGLMError(f"across= is True or False, not {show(self.across)}; name the groups' column in by=")

    def evaluate(self, population: Population, intervene: Callable[[Population, str], Intervention]) -> list[Effects]:
        self._require_scale(population)
        if self.across and len(population.keys) < 2:
            raise BayesGLMError("across=True compares the effects in the groups of by=, so it needs two or more")
        found, undefined = [], {}
        for name in self._terms(population.cases):
            intervention = intervene(population, name)
            _report_pooled_levels(population, name)
            with np.errstate(all="ignore"):
                quantities = self._quantities(intervention)
                if (exposure := exposure_of(population.cases, name)) is not None:
                    quantities += _rates(population, exposure, quantities)
                effects = Effects(name, population.keys, quantities)
                found.append(self._between_groups(effects) if self.across else effects)
            if any(np.isnan(quantity.values[0]).any() for quantity in quantities):
                undefined[name] = (intervention.causes or ["η is too large"])[0]
        has_pairs = self.across or any(effects.quantities[0].kind == "mean" for effects in found)
        if self.contrast != "reference" and not has_pairs:
            raise BayesGLMError(
                f"contrast={self.contrast!r} has no means to compare; list them with values=, or compare the effects "
                "in the groups of by= with across=True"
            )
        for cause in dict.fromkeys(undefined.values()):
            names = [name for name in undefined if undefined[name] == cause]
            warn(f"some effects of {listing(names)} are NaN: in some rows {cause}")
        return found

    def _require_scale(self, population: Population) -> None:
        model, target = population.cases.model, population.cases.target
        if self.scale == "odds_ratio" and target.bounds != (0, 1):
            raise BayesGLMError(
                f"the mean of {show(target.name)} is no probability, so it has no odds; "
                "use scale='ratio' or scale='difference'"
            )
        if self.scale == "ratio" and isinstance(target, Mean) and not has_natural_zero(model.spec.plan, model.family):
            advice = f"summary(exponentiate=True) gives each {model.ratio_name}"
            raise BayesGLMError(
                f"{show(model.spec.plan.response_name)} has no natural zero, so a ratio of its means has no meaning; "
                + (advice if model.family.link.name == "identity" and model.ratio_name else "use scale='difference'")
            )

    def _terms(self, cases: Cases) -> list[str]:
        model, term, values = cases.model, self.term, self.values
        variables = _variables(cases, term)
        if isinstance(term, str) and term in grouping_columns(model) and term not in variables:
            raise BayesGLMError(
                f"{show(term)} only groups the rows; result.groups gives its levels' effects, and by={show(term)} the "
                "effects of another column within them"
            )
        if not variables:
            raise BayesGLMError(f"{show(cases.target.name)} has no predictor, and so no effects")
        if term is not None and not (isinstance(term, str) and term in variables):
            hint = suggestion(term, variables)
            raise BayesGLMError(f"effects() takes a column that the model uses, not {show(term)}; {hint}")
        if values is not None:
            if term is None:
                raise BayesGLMError("values= needs a term to set")
            is_sequence = pd.api.types.is_list_like(values, allow_sets=False) and not isinstance(values, Iterator)
            listed = list(values) if is_sequence else []
            if not listed or any(
                not np.isscalar(value) or value in (np.inf, -np.inf) or pd.isna(value) for value in listed
            ):
                raise BayesGLMError(f"values= must list the values of {show(term)} to compare, as in values=[a, b]")
        asked = variables if term is None else [term]
        terms = [name for name in asked if self.scale != "slope" or is_smooth(model, name)]
        if not terms:
            raise BayesGLMError(
                f"the model has no slope in {listing(asked)}, only labels or steps; use scale='difference'"
            )
        return terms

    def _quantities(self, setting: Intervention) -> list[Quantity]:
        cases, values, scale = setting.population.cases, self.values, self.scale
        if values is None and scale != "slope":
            factor = factor_of(cases.model, setting.name) if self.contrast == "consecutive" else None
            values = factor.levels if factor else default_values(cases, setting.name)
        if values is None and scale in RATIOS:
            return [Quantity(scale, ["+1"], _stacked([_compared(*setting.raised_by_one(), scale)]), "log")]
        if values is None:
            return [Quantity("slope", ["average"], _stacked([setting.slope(setting.observed)]), "identity")]
        values = plain_labels(values)
        if scale == "slope":
            slopes = [setting.slope(setting.numbers(setting.filled(at))) for at in values]
            return [Quantity("slope", values, _stacked(slopes), "identity")]
        means = _stacked([setting.mean(setting.filled(value)) for value in values])
        levels = Quantity("mean", values, means, cases.target.scale)
        if not (pairs := self._pairs(means, VALUE_AXIS)):
            return [levels]
        at = [self._label(values[j], values[i]) for i, j in pairs]
        compared = _compared(*_members(means, pairs, VALUE_AXIS), scale)
        return [levels, Quantity(scale, at, compared, "log" if scale in RATIOS else "identity")]

    def _between_groups(self, effects: Effects) -> Effects:
        """The differences of the groups' effects, or the ratios of their ratios."""
        if not (within := [quantity for quantity in effects.quantities if quantity.kind not in LEVELS]):
            raise BayesGLMError(f"across=True needs an effect of {show(effects.term)}; list two values or more")
        pairs, scale = self._pairs(within[0].values, GROUP_AXIS), "ratio" if self.scale in RATIOS else "difference"
        keys = [
            {name: b if a == b else self._label(b, a) for (name, a), b in zip(first.items(), second.values())}
            for first, second in ((effects.keys[i], effects.keys[j]) for i, j in pairs)
        ]
        between = [own._replace(values=_compared(*_members(own.values, pairs, GROUP_AXIS), scale)) for own in within]
        return Effects(effects.term, keys, between)

    def _pairs(self, values: NDArray, axis: int) -> list[tuple[int, int]]:
        """Positions along an axis, of which the second is compared with the first."""
        count = values.shape[1 + axis]
        if self.contrast == "pairwise":
            advice = "list fewer values or groups, or use contrast='reference'"
            limits.require_within(3 * values.nbytes * count // 2, limits.DRAW_BYTES, "the pairs' size in bytes", advice)
        return list(PAIRS[self.contrast](range(count)))

    def _label(self, value: object, reference: object) -> str:
        return f"{value} {'/' if self.scale in RATIOS else '-'} {reference}"


def _variables(cases: Cases, term: object) -> list[str]:
    """The columns that have an effect on the target."""
    model, variables = cases.model, variables_of(cases.model)
    if not model.family.parts:
        return variables
    reaching = variables_reaching(cases.target)
    if isinstance(term, str) and term in variables and term not in reaching:
        part = next((own for own in model.family.parts if term in variables_reaching(target_of(model, own))), None)
        target = "the mean" if isinstance(cases.target, Mean) else cases.target.name
        advice = f"pass part={part!r}" if part else "leave out part="
        raise BayesGLMError(f"{show(term)} is in no formula on which {target} depends; for its effect, {advice}")
    return [name for name in variables if name in reaching]


def _stacked(averages: list[NDArray]) -> NDArray:
    """Averages (points, components, groups) as the values of a `Quantity`."""
    return np.stack(averages).transpose(1, 3, 0, 2)


def _members(values: NDArray, pairs: list[tuple[int, int]], axis: int) -> tuple[NDArray, NDArray]:
    references, others = zip(*pairs)
    return values.take(others, 1 + axis), values.take(references, 1 + axis)


def _compared(values: NDArray, reference: NDArray, scale: str) -> NDArray:
    if scale == "difference":
        return values - reference
    if scale == "odds_ratio":
        return np.exp(special.logit(values) - special.logit(reference))
    if (np.median(values * reference, axis=0) < 0).any():
        raise BayesGLMError("the means differ in sign, so their ratio has no meaning; use scale='difference'")
    return values / reference


def _rates(population: Population, exposure: NDArray, quantities: list[Quantity]) -> list[Quantity]:
    """The same per unit of exposure. A ratio is the same for both."""
    typical = np.bincount(population.groups, population.shares * exposure)[:, None, None]
    return [
        Quantity("rate" if kind == "mean" else f"rate {kind}", at, values / typical, scale)
        for kind, at, values, scale in quantities
        if kind not in RATIOS
    ]


def _report_pooled_levels(population: Population, name: str) -> None:
    """The mean of some levels' own effects is known far better than the population's, and is easily taken for it."""
    cases, pooled = population.cases, []
    for grouping, levels in zip(cases.spec.groups, cases.levels if cases.groups == "fitted" else []):
        labels = {column for variable in grouping.by for column in variable.columns}
        factors = (factor for part in grouping.parts for factor in part.predictors.factors.values())
        varies = name in labels or any(name in factor.expression.columns for factor in factors)
        is_split = all(by_heading(label) in population.keys[0] for label in labels - {name})
        if varies and grouping.predictor in cases.target.predictors and not is_split and np.ptp(levels.codes):
            pooled.append(grouping.name)
    if pooled:
        warn(
            f"the effect of {show(name)} varies by {listing(pooled)}, so its interval holds only for the levels in "
            "these rows; for the population, as in summary(), pass groups='average'"
        )
