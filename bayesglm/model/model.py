"""A model without its rows: what every result holds, and what a file stores."""

import ast
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show
from bayesglm.families import Family
from bayesglm.formula.expression import Expression, function_of
from bayesglm.formula.plan import Plan
from bayesglm.formula.spec import Selection, Spec
from bayesglm.linalg.rank import NullSpace
from bayesglm.model.layout import Layout

# After these, where a number's zero lies depends on the units or on the sample.
MOVES_ZERO = ("log", "log2", "log10", "log1p", "arcsinh", "logit", "center", "scale")


def coefficient_names(columns: list[str], outcomes: tuple[Any, ...]) -> list[str]:
    return [f"{outcome}:{column}" for outcome in outcomes for column in columns] if outcomes else columns


def ratio_name(plan: Plan, family: Family) -> str:
    """What exp(coefficient) is called, or nothing if it is no ratio."""
    if family.link.name != "identity" or family.discrete:
        return family.link.ratio
    logged = [argument for y in plan.response if (argument := _argument_of_log(y.tree))]
    names = ", ".join(Expression.of_tree(argument).name for argument in logged)
    return f"ratio of geometric means of {names}" if len(logged) == len(plan.response) else ""


def has_natural_zero(plan: Plan, family: Family) -> bool:
    """Whether a ratio of the response's means has a meaning, as far as the formula tells."""
    calls = {function_of(node) for y in plan.response for node in ast.walk(y.tree)}
    return family.discrete or family.bounds[1] == 1 or calls.isdisjoint(MOVES_ZERO)


def require_ratios(plan: Plan, family: Family) -> None:
    if ratio_name(plan, family):
        return
    advice = "for ratios use effects(scale='ratio')"
    if not has_natural_zero(plan, family):
        advice = f"for ratios model the natural logarithm, log(y), in place of {show(plan.response_name)}"
    raise BayesGLMError(f"under the {family.link.name} link exp(coefficient) is not a ratio; {advice}")


def _argument_of_log(node: ast.expr) -> ast.expr | None:
    """t, if the expression is its natural logarithm. A sum of logarithms is that of a product."""
    match node:
        case ast.Call(args=[x], keywords=[]) if (name := function_of(node)) in ("I", "log", "log1p"):
            return {"I": _argument_of_log(x), "log": x, "log1p": ast.BinOp(x, ast.Add(), ast.Constant(1))}[name]
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            left, right = _argument_of_log(node.left), _argument_of_log(node.right)
            return left and right and ast.BinOp(left, ast.Mult() if isinstance(node.op, ast.Add) else ast.Div(), right)
    return None


def _with_offsets_as_roles(plan: Plan, family: Family) -> Plan:
    """offset(log(t)) as exposure="t", and offset(u) as offset="u", unless the model has that keyword too."""
    if not (plan.formula and plan.formula.offsets):
        return plan
    roles, rest = dict(plan.roles), [offset.tree for offset in plan.formula.offsets]

    def total(trees: list[ast.expr]) -> ast.expr:
        return reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), trees)

    logs = [tree for tree in rest if _argument_of_log(tree)]
    if logs and "exposure" not in roles and family.link.name in ("log", "cloglog"):
        exposure = _argument_of_log(total(logs))
        assert exposure is not None
        roles["exposure"], rest = Expression.of_tree(exposure), [tree for tree in rest if tree not in logs]
    if rest and "offset" not in roles:
        roles["offset"], rest = Expression.of_tree(total(rest)), []
    return replace(plan, roles=roles, formula=replace(plan.formula, offsets=tuple(map(Expression.of_tree, rest))))


@dataclass(frozen=True, eq=False)
class Model:
    spec: Spec
    family: Family
    priors: Any  # as the user gave them
    prior_lines: dict[str, str]  # each prior with its resolved numbers
    is_flat: bool
    n: int  # the rows used
    nobs: float  # the same, each counted as often as its frequency weight says
    selection: Selection
    aliased: NDArray  # the positions of the collinear columns
    null: NullSpace | None

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.family, self.spec)

    @property
    def before_effects(self) -> slice:
        """The parameters but for the levels' own effects."""
        layout = self.layout
        return slice(0, layout.slices[layout.groups[0].effects].start if layout.groups else layout.size)

    @cached_property
    def predictive_spec(self) -> Spec:
        """The same specification, in which an offset or an exposure has its role however it was written."""
        return replace(self.spec, plan=_with_offsets_as_roles(self.spec.plan, self.family))

    @property
    def columns(self) -> list[str]:
        return self.spec.predictors.names

    @cached_property
    def names(self) -> list[str]:
        """A name for each coefficient, in the order of the parameters."""
        return coefficient_names(self.columns, self.family.predictors)

    @cached_property
    def estimated(self) -> NDArray:
        """Which coefficients are not aliased."""
        estimated = np.ones((self.family.mean_width, len(self.columns)), bool)
        estimated[:, self.aliased] = False
        return estimated.ravel()

    def labelled(self, values: NDArray, name: str) -> Any:
        """A number for each coefficient, as a Series or a frame with a column for each outcome."""
        values, index = np.where(self.estimated, values[self.layout.coef], np.nan), pd.Index(self.columns)
        if not self.family.predictors:
            return pd.Series(values, index, name=name, copy=False)
        return pd.DataFrame(values.reshape(self.family.mean_width, -1).T, index, list(self.family.predictors))

    @property
    def ratio_name(self) -> str:
        return ratio_name(self.spec.plan, self.family)

    def require_ratios(self) -> None:
        require_ratios(self.spec.plan, self.family)
