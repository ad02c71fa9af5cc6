"""Standardized means, and the differences, ratios and slopes made from them."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.columns import Labels, as_numbers, plain_labels
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn
from bayesglm.families import Family
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import function_of
from bayesglm.results.cases import Cases, cases_for, why_undefined
from bayesglm.results.population import Population, column_of, factor_of, variables_of
from bayesglm.results.trained import Trained

FEW_VALUES = 20
STEPPED = ("floor", "ceil", "round", "sign", "where")


class Quantity(NamedTuple):
    kind: str
    at: Any
    values: NDArray  # (points, components, groups)
    scale: str  # the link on which they are nearly normal


@dataclass(frozen=True, eq=False)
class Intervention:
    """Setting one column to other values in every row."""

    population: Population
    name: str
    average: Callable[[Population], NDArray]

    def mean(self, values: Any, factors: Any = 1.0) -> NDArray:
        """The average of `factors` times the expected response."""
        cases, shares = self.population.cases.with_column(self.name, values), self.population.shares * factors
        return self.average(replace(self.population, cases=cases, shares=shares))

    def numbers(self, column: Any) -> NDArray:
        return as_numbers(self.name, column, self.population.cases.table.index)

    def slope(self, at: NDArray) -> NDArray:
        def between(down: NDArray, up: NDArray) -> NDArray:
            return self.mean(up, 1 / (up - down)) - self.mean(down, 1 / (up - down))

        observed = self.numbers(column_of(_training_or(self.population.cases), self.name))
        low, high, spread = observed.min(), observed.max(), observed.std() or abs(observed).max() or 1.0
        # A logarithm or a root bends ever more sharply towards zero, so the step shrinks with the value.
        scale = spread if low < 0 < high else np.where(at == 0, spread, np.clip(abs(at), 1e-6 * spread, spread))
        step = np.maximum(1e-4 * scale, 1e-11 * abs(at))
        try:
            return between(at - step, at + step)
        except BayesGLMError:  # a spline or a root ends where the data does
            if low == high:
                raise
        low, high = np.minimum(low, at), np.maximum(high, at)
        coarse, fine = (between(np.maximum(at - h, low), np.minimum(at + h, high)) for h in (step, step / 20))
        if abs(fine - coarse).max() > 0.01 * abs(fine).max():
            warn(f"the slope in {show(self.name)} is infinite at the end of its range; compare values= instead")
            return np.full_like(fine, np.inf)
        return fine

    def quantities(self, values: Any, scale: str) -> Iterator[Quantity]:
        cases, family = self.population.cases, self.population.cases.model.family
        if values is None and scale != "slope":
            values = default_values(cases, self.name)
        if values is None:
            x = self.numbers(column_of(cases, self.name))
            yield self._unit_ratio(x) if scale == "ratio" else Quantity("slope", "average", self.slope(x), "identity")
            return
        values = plain_labels(values)
        if scale == "slope":
            yield from (Quantity("slope", at, self.slope(self.numbers(self.filled(at))), "identity") for at in values)
            return
        means = [self.mean(self.filled(value)) for value in values]
        yield from (Quantity("mean", value, mean, mean_scale(family)) for value, mean in zip(values, means))
        for value, mean in zip(values[1:], means[1:]):
            if scale == "ratio":
                yield Quantity("ratio", f"{value} / {values[0]}", _ratio(mean, means[0]), "log")
            else:
                yield Quantity("difference", f"{value} - {values[0]}", mean - means[0], "identity")

    def filled(self, value: Any) -> Any:
        return filled(self.population.cases, self.name, value)

    def _unit_ratio(self, x: NDArray) -> Quantity:
        try:
            raised = self.mean(x + 1)
        except BayesGLMError as error:
            raise BayesGLMError(
                f"adding one to {show(self.name)} leaves the range on which the model is defined; "
                "name the values to compare with values="
            ) from error
        return Quantity("ratio", "+1", _ratio(raised, self.mean(x)), "log")


def filled(cases: Cases, name: str, value: Any) -> Any:
    """A column that holds one value in every row."""
    table = cases.table
    if not isinstance(value, str):
        return np.full(len(table), value)
    labels = Labels(np.zeros(len(table), int), (value,), "declared")
    return labels if table.matrix is None else as_numbers(name, labels, table.index)


def mean_scale(family: Family) -> str:
    """The link that keeps the interval of an average within the mean's bounds."""
    return "logit" if family.bounds == (0, 1) else "log" if family.bounds[0] == 0 else "identity"


def effects_table(
    population: Population,
    average: Callable[[Population], NDArray],
    summarize: Callable[..., Any],
    term: Any,
    values: Any,
    scale: str,
) -> pd.DataFrame:
    model = population.cases.model
    family, exposure = model.family, model.spec.plan.roles.get("exposure")
    outcomes = [{"outcome": outcome} for outcome in family.means] or [{}]
    records, undefined = [], []
    for name in _terms(model, term, values, scale):
        with np.errstate(all="ignore"):
            quantities = list(Intervention(population, name, average).quantities(values, scale))
        if exposure and family.bounds[1] != 1 and name not in exposure.columns:
            quantities += _rates(population, quantities)
        undefined += [name] * any(np.isnan(quantity.values[0]).any() for quantity in quantities)
        estimates = [summarize(quantity.values, scale=quantity.scale)._asdict() for quantity in quantities]
        records += [
            {"term": name, **key, **outcome, "quantity": quantity.kind, "value": quantity.at}
            | {field: part[k, g] for field, part in estimate.items()}
            for g, key in enumerate(population.keys)
            for quantity, estimate in zip(quantities, estimates)
            for k, outcome in enumerate(outcomes)
        ]
    if undefined:
        warn(f"some effects of {listing(undefined)} are NaN: in some rows {why_undefined(model)}")
    return pd.DataFrame(records).assign(value=pd.Series([record["value"] for record in records], dtype=object))


def _terms(model: Trained, term: Any, values: Any, scale: str) -> list[str]:
    variables = variables_of(model)
    if not variables:
        raise BayesGLMError("the model has no predictor, and so no effects")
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
    terms = [name for name in asked if scale != "slope" or is_smooth(model, name)]
    if not terms:
        raise BayesGLMError(f"the model has no slope in {listing(asked)}, only labels or steps; use scale='difference'")
    return terms


def _rates(population: Population, quantities: list[Quantity]) -> list[Quantity]:
    """The same per unit of exposure. A ratio is the same for both."""
    spec = population.cases.model.spec
    exposure = Evaluator(population.cases.table, spec.state).numbers(spec.plan.roles["exposure"])
    typical = np.bincount(population.groups, population.shares * exposure.values)
    return [
        Quantity("rate" if kind == "mean" else f"rate {kind}", at, values / typical, scale)
        for kind, at, values, scale in quantities
        if kind != "ratio"
    ]


def _ratio(mean: NDArray, reference: NDArray) -> NDArray:
    if (np.median(mean * reference, axis=0) < 0).any():
        raise BayesGLMError("the means differ in sign, so their ratio has no meaning; use scale='difference'")
    return mean / reference


def _training_or(cases: Cases) -> Cases:
    """The training rows say what kind of column one is, whichever rows are averaged over."""
    data = cases.model.data
    return cases if data is None or data.table is None else cases_for(cases.model, None, {}, "effects()")


def is_smooth(model: Trained, name: str) -> bool:
    """Whether η has a slope in the column."""
    for factor in getattr(model.spec.predictors, "factors", {}).values():
        if name in factor.expression.columns and (factor.levels or any(map(_steps, ast.walk(factor.expression.tree)))):
            return False
    return True


def _steps(node: Any) -> bool:
    return isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod) or function_of(node) in STEPPED


def default_values(cases: Cases, name: str) -> Sequence[Any] | None:
    """The values to compare, with the reference first, or None for a number that has a slope."""
    cases, spec = _training_or(cases), cases.model.spec
    if (factor := factor_of(cases.model, name)) and factor.levels:
        first = factor.contrast if isinstance(factor.contrast, int) else 0
        return [factor.levels[first], *factor.levels[:first], *factor.levels[first + 1 :]]
    column = column_of(cases, name)
    if isinstance(column, Labels):
        return [level for level, count in zip(column.levels, column.counts()) if count]
    low, high = column.min(), column.max()
    if ((column == low) | (column == high)).all() and (low < high or low in (0, 1)):
        return np.array([low, high] if low < high else [0, 1], column.dtype).tolist()
    if is_smooth(cases.model, name):
        return None
    if len(distinct := np.unique(column)) <= FEW_VALUES:
        return distinct.tolist()
    counts = spec.plan.roles.get("frequency_weights")
    weights: Any = cases.table.columns.get(counts.name) if counts else None
    return np.unique(np.quantile(column, [0.25, 0.5, 0.75], method="inverted_cdf", weights=weights)).tolist()
