"""Standardized means, and the differences, ratios and slopes made from them."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.columns import Column, Labels, as_numbers, plain_labels
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn
from bayesglm.families import Family
from bayesglm.formula.derivative import design_slopes, group_slopes
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import function_of
from bayesglm.model.model import has_natural_zero
from bayesglm.results.cases import Cases, Coded, Tangent, cases_for, factors_of, linear_predictor
from bayesglm.results.levels import new_covariance
from bayesglm.results.population import Population, by_heading, column_of, factor_of, grouping_columns, variables_of
from bayesglm.results.summary import Estimate
from bayesglm.results.trained import Trained

FEW_VALUES = 20  # of a number that enters in steps; one with more is set to its quartiles
STEP = 1e-4  # in η, of the central difference through the inverse link, whose error is then about 1e-9
SMALLEST_STEP = 1e-10  # relative to the terms of η, so that rounding does not swallow it
SCALING_POINTS = 32  # the draws that tell how fast η changes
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
    centre: NDArray  # the parameters' estimate or draws (points, size)
    causes: list[str] = field(default_factory=list)  # of the NaN that have been found

    def mean(self, values: Column, factors: NDArray | float = 1.0, tangent: Tangent | None = None) -> NDArray:
        """The average of `factors` times the expected response."""
        cases = replace(self.population.cases.with_column(self.name, values), tangent=tangent)
        if self.name in grouping_columns(cases.model) and not tangent:
            cases.report_unseen()
        mean = self.average(replace(self.population, cases=cases, shares=self.population.shares * factors))
        if np.isnan(mean[0]).any():
            self.causes.append(cases.why_undefined())
        return mean

    def numbers(self, column: Column) -> NDArray:
        return as_numbers(self.name, column, self.population.cases.table.index)

    def slope(self, at: NDArray) -> NDArray:
        """The formula is differentiated exactly, and the inverse link by a central difference along that tangent."""
        cases = self.population.cases.with_column(self.name, at)
        # Where the link has a boundary, no draw may step across it.
        points = self.centre if cases.model.family.bounded else self.centre[:: len(self.centre) // SCALING_POINTS + 1]
        steps = np.concatenate(cases.map(partial(_tangent_steps, cases, self.name, points), len(points)))
        if not steps.all():
            warn(f"the slope in {show(self.name)} is infinite in some rows; compare values= instead")
            return np.full_like(self.mean(at), np.inf)
        up, down = (self.mean(at, 0.5 / steps, Tangent(self.name, sign * steps)) for sign in (1, -1))
        return up - down

    def quantities(self, values: Sequence[Any] | None, scale: str) -> Iterator[Quantity]:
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

    def filled(self, value: Any) -> Column:
        """A column that holds one value in every row."""
        table = self.population.cases.table
        if not isinstance(value, str):
            return np.full(len(table), value)
        labels = Labels(np.zeros(len(table), int), (value,), "declared")
        return labels if table.matrix is None else self.numbers(labels)

    def _unit_ratio(self, x: NDArray) -> Quantity:
        cases = self.population.cases
        refusal = BayesGLMError(
            f"adding one to {show(self.name)} leaves the range on which the model is defined; "
            "name the values to compare with values="
        )
        try:
            raised = self.mean(x + 1)
        except BayesGLMError as error:
            raise refusal from error
        if self.causes and cases.spec.beyond_range(cases.with_column(self.name, x + 1).table):
            raise refusal
        return Quantity("ratio", "+1", _ratio(raised, self.mean(x)), "log")


def _tangent_steps(cases: Cases, name: str, points: NDArray, coded: Coded) -> NDArray:
    """For each row, the change in the column that moves η by a small step. It is zero if η's slope is infinite."""
    model, family = cases.model, cases.model.family
    table, largest = cases.table[coded.rows], abs(points).max(0, keepdims=True)
    X, offset = design_slopes(cases.spec, table, name)
    groups = tuple(
        own._replace(columns=group_slopes(grouping, table, cases.spec.state, name))
        for grouping, own in zip(cases.spec.groups, coded.groups)
    )
    slope = replace(coded, X=X, offset=offset, groups=groups)

    def size_of(coded: Coded, points: NDArray) -> NDArray:
        """The largest |η|, with an sd of what new levels add."""
        size = abs(linear_predictor(model, points, coded)[0]).max(0)
        covariance = new_covariance(model.layout, points, coded.groups)
        return (size if covariance is None else size + np.sqrt(np.trace(covariance))).max(0)

    def unsigned(coded: Coded) -> Coded:
        groups = tuple(own._replace(columns=abs(own.columns)) for own in coded.groups)
        return replace(coded, X=abs(coded.X), offset=abs(coded.offset), groups=groups)

    eta = linear_predictor(model, points, coded)[0].reshape(-1, len(offset))
    terms, slope_terms = size_of(unsigned(coded), largest), size_of(unsigned(slope), largest)
    room = abs(eta).min(0) if family.link.has_units else np.ones(len(offset))
    if family.bounded:
        room = np.minimum(room, family.margin(eta).min(0))
    rate = np.maximum(size_of(slope, points), SMALLEST_STEP / STEP * slope_terms)
    steps = np.maximum(STEP * room, SMALLEST_STEP * terms) / rate
    return np.where(np.isfinite(slope_terms), np.where(np.isfinite(steps) & (steps > 0), steps, 1.0), 0.0)


def mean_scale(family: Family) -> str:
    """The link that keeps the interval of an average within the mean's bounds."""
    return "logit" if family.bounds == (0, 1) else "log" if family.bounds[0] == 0 else "identity"


def exposure_of(cases: Cases, term: str) -> NDArray | None:
    """Each row's exposure, if the effect of `term` has a rate. A probability has none."""
    role = cases.spec.plan.roles.get("exposure")
    if role is None or cases.model.family.bounds[1] == 1 or term in role.columns:
        return None
    return Evaluator(cases.table, cases.spec.state).numbers(role).values


def effects_table(
    population: Population,
    intervene: Callable[[Population, str], Intervention],
    summarize: Callable[[Quantity], Estimate],
    term: str | None,
    values: Sequence[Any] | None,
    scale: str,
) -> pd.DataFrame:
    model = population.cases.model
    if scale == "ratio" and not has_natural_zero(model.spec.plan, model.family):
        advice = f"summary(exponentiate=True) gives each {model.ratio_name}"
        raise BayesGLMError(
            f"{show(model.spec.plan.response_name)} has no natural zero, so a ratio of its means has no meaning; "
            + (advice if model.family.link.name == "identity" and model.ratio_name else "use scale='difference'")
        )
    outcomes = [{"outcome": outcome} for outcome in model.family.means] or [{}]
    records, undefined = [], {}
    for name in _terms(model, term, values, scale):
        intervention = intervene(population, name)
        _report_pooled_levels(population, name)
        with np.errstate(all="ignore"):
            quantities = list(intervention.quantities(values, scale))
        if (exposure := exposure_of(population.cases, name)) is not None:
            quantities += _rates(population, exposure, quantities)
        if any(np.isnan(quantity.values[0]).any() for quantity in quantities):
            undefined[name] = (intervention.causes or ["η is too large"])[0]
        estimates = [summarize(quantity)._asdict() for quantity in quantities]
        records += [
            {"term": name, **key, **outcome, "quantity": quantity.kind, "value": quantity.at}
            | {column: part[k, g] for column, part in estimate.items()}
            for g, key in enumerate(population.keys)
            for quantity, estimate in zip(quantities, estimates)
            for k, outcome in enumerate(outcomes)
        ]
    for cause in dict.fromkeys(undefined.values()):
        names = [name for name in undefined if undefined[name] == cause]
        warn(f"some effects of {listing(names)} are NaN: in some rows {cause}")
    return pd.DataFrame(records).assign(value=pd.Series([record["value"] for record in records], dtype=object))


def _report_pooled_levels(population: Population, name: str) -> None:
    """The mean of some levels' own effects is known far better than the population's, and is easily taken for it."""
    cases, pooled = population.cases, []
    for grouping, levels in zip(cases.spec.groups, cases.levels if cases.groups == "fitted" else []):
        labels = {column for variable in grouping.by for column in variable.columns}
        factors = (factor for part in grouping.parts for factor in part.predictors.factors.values())
        varies = name in labels or any(name in factor.expression.columns for factor in factors)
        is_split = all(by_heading(label) in population.keys[0] for label in labels - {name})
        if varies and not is_split and np.ptp(levels.codes):
            pooled.append(grouping.name)
    if pooled:
        warn(
            f"the effect of {show(name)} varies by {listing(pooled)}, so its interval holds only for the levels in "
            "these rows; for the population, as in summary(), pass groups='average'"
        )


def _terms(model: Trained, term: str | None, values: Sequence[Any] | None, scale: str) -> list[str]:
    variables = variables_of(model)
    if isinstance(term, str) and term in grouping_columns(model) and term not in variables:
        raise BayesGLMError(
            f"{show(term)} only groups the rows; result.groups gives its levels' effects, and by={show(term)} the "
            "effects of another column within them"
        )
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


def _rates(population: Population, exposure: NDArray, quantities: list[Quantity]) -> list[Quantity]:
    """The same per unit of exposure. A ratio is the same for both."""
    typical = np.bincount(population.groups, population.shares * exposure)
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
    for factor in factors_of(model):
        if name in factor.expression.columns and (factor.levels or any(map(_steps, ast.walk(factor.expression.tree)))):
            return False
    return True


def _steps(node: ast.AST) -> bool:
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
