"""Standardized means and slopes: averages over the rows, with one column set to other values."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.columns import Column, Labels, as_numbers
from bayesglm.errors import BayesGLMError, show, warn
from bayesglm.formula.derivative import design_slopes, group_slopes
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import function_of
from bayesglm.results.cases import Cases, Coded, Tangent, cases_for, factors_of, linear_predictor
from bayesglm.results.levels import new_covariance
from bayesglm.results.population import Population, column_of, factor_of, grouping_columns
from bayesglm.results.trained import Trained

FEW_VALUES = 20  # of a number that enters in steps; one with more is set to its quartiles
STEP = 1e-4  # in η, of the central difference through the inverse link, whose error is then about 1e-9
SMALLEST_STEP = 1e-10  # relative to the terms of η, so that rounding does not swallow it
SCALING_POINTS = 32  # the draws that tell how fast η changes
STEPPED = ("floor", "ceil", "round", "sign", "where")


@dataclass(frozen=True, eq=False)
class Intervention:
    """Setting one column to other values in every row."""

    population: Population
    name: str
    average: Callable[[Population], NDArray]
    centre: NDArray  # the parameters' estimate or draws (points, size)
    causes: list[str] = field(default_factory=list)  # of the NaN that have been found

    def mean(self, values: Column, factors: NDArray | float = 1.0, tangent: Tangent | None = None) -> NDArray:
        """The average of `factors` times the target."""
        cases = replace(self.population.cases.with_column(self.name, values), tangent=tangent)
        if self.name in grouping_columns(cases.model) and not tangent:
            cases.report_unseen()
        mean = self.average(replace(self.population, cases=cases, shares=self.population.shares * factors))
        if np.isnan(mean[0]).any():
            self.causes.append(cases.why_undefined())
        return mean

    def numbers(self, column: Column) -> NDArray:
        return as_numbers(self.name, column, self.population.cases.table.index)

    @property
    def observed(self) -> NDArray:
        return self.numbers(column_of(self.population.cases, self.name))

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

    def filled(self, value: Any) -> Column:
        """A column that holds one value in every row."""
        table = self.population.cases.table
        if not isinstance(value, str):
            return np.full(len(table), value)
        labels = Labels(np.zeros(len(table), int), (value,), "declared")
        return labels if table.matrix is None else self.numbers(labels)

    def raised_by_one(self) -> tuple[NDArray, NDArray]:
        """The mean with one added to the column, and as it is."""
        cases, x = self.population.cases, self.observed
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
        return raised, self.mean(x)


def _tangent_steps(cases: Cases, name: str, points: NDArray, coded: Coded) -> NDArray:
    """For each row, the change in the column that moves no η by more than a small step; zero if a slope is infinite."""
    model, family, target = cases.model, cases.model.family, cases.target
    table, largest = cases.table[coded.rows], abs(points).max(0, keepdims=True)
    X, offset = design_slopes(cases.spec, table, name)
    groups = tuple(
        own._replace(columns=group_slopes(grouping, table, cases.spec.state, name))
        for grouping, own in zip(cases.spec.groups, coded.groups)
    )
    slope = replace(coded, X=X, offset=offset, groups=groups)

    def size_of(coded: Coded, points: NDArray) -> NDArray:
        """The largest |η| (predictors, rows), with an sd of what new levels add."""
        size = abs(linear_predictor(model, points, coded)[0])
        if (covariance := new_covariance(model.layout, points, coded.groups)) is not None:
            size += np.sqrt(np.einsum("kk...->k...", covariance))
        return size.max(1)[target.predictors]

    def unsigned(coded: Coded) -> Coded:
        groups = tuple(own._replace(columns=abs(own.columns)) for own in coded.groups)
        return replace(coded, X=abs(coded.X), offset=abs(coded.offset), groups=groups)

    eta, aux = linear_predictor(model, points, coded)
    terms, slope_terms = size_of(unsigned(coded), largest), size_of(unsigned(slope), largest)
    room = np.minimum(target.units(eta, aux), family.margin(eta)) if family.bounded else target.units(eta, aux)
    rate = np.maximum(size_of(slope, points), SMALLEST_STEP / STEP * slope_terms)
    steps = np.fmin.reduce(np.maximum(STEP * room.min(1)[target.predictors], SMALLEST_STEP * terms) / rate)
    if any(column.name == name for role, column in cases.spec.plan.roles.items() if role in cases.limits):
        # The column is a limit too, and a truncated mean bends over its distance from that limit.
        steps = np.minimum(steps, STEP * abs(target.at(eta, aux, coded.setting)[0] - table.columns[name]).min(0))
    return np.where(np.isfinite(slope_terms).all(0), np.where(np.isfinite(steps) & (steps > 0), steps, 1.0), 0.0)


def exposure_of(cases: Cases, term: str) -> NDArray | None:
    """Each row's exposure, if the effect of `term` has a rate. A probability has none."""
    role = cases.spec.plan.roles.get("exposure")
    if role is None or 0 not in cases.target.predictors or cases.target.bounds[1] == 1 or term in role.columns:
        return None
    return Evaluator(cases.table, cases.spec.state).numbers(role).values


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
