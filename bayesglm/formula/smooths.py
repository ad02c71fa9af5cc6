"""A formula's `s(...)` terms: their arguments, what training teaches them, and their columns."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.evaluation import Evaluator, State
from bayesglm.formula.expression import Expression, function_of
from bayesglm.formula.factor import Factor
from bayesglm.formula.splines import Margin, SmoothBasis

KNOTS = {1: 10, 2: 5}  # by default, in each column of a smooth of so many
FEWEST_KNOTS = 3  # and one more if two of them are the ends of a cycle
COLLINEAR = 1 - 1e-10  # the correlation of two columns that are one
USAGE = "s() takes one or two columns, and k=, by= and cyclic="
POINTERS = {
    "bs": "its basis is mgcv's 'cr'; for 'cc' give cyclic=True, and for 're' write (1 | g)",
    "fx": "for a spline with no penalty use ns(x, df=4)",
    "df": "k= sets the size of the basis, and the data then sets the degrees of freedom",
}


class SmoothCall(NamedTuple):
    """What the user wrote."""

    expression: Expression
    inputs: tuple[Expression, ...]
    by: Expression | None
    knots: tuple[int, ...]  # in each input
    cyclic: bool
    period: tuple[float, ...]  # the ends of the cycle, if they are stated

    @classmethod
    def of(cls, expression: Expression) -> "SmoothCall":
        call = expression.tree
        assert isinstance(call, ast.Call)

        def refuse(cause: str) -> BayesGLMError:
            return BayesGLMError(f"cannot read {show(expression.name)}: {cause}")

        options = {str(keyword.arg): keyword.value for keyword in call.keywords}
        for option in sorted(options.keys() - {"k", "by", "cyclic"}):
            raise refuse(POINTERS.get(option, USAGE))
        inputs = tuple(map(Expression.of_tree, call.args))
        by = Expression.of_tree(options["by"]) if "by" in options else None
        if len(set(inputs)) != len(inputs) or len(inputs) not in KNOTS or not all(x.columns for x in inputs):
            raise refuse(USAGE)
        if by and not by.columns:
            raise refuse("by= names a column, with no quotes")
        knots = _literals(options["k"]) if "k" in options else (KNOTS[len(inputs)],)
        ends = _literals(options["cyclic"]) if "cyclic" in options else (False,)
        is_period = len(ends) == 2 and all(type(end) in (int, float) for end in ends) and ends[0] < ends[1]
        if not (is_period or ends in ((True,), (False,))):
            raise refuse("cyclic= is True, or the two ends of the cycle, as in cyclic=[0, 24]")
        cyclic, knots = is_period or bool(ends[0]), knots * len(inputs) if len(knots) == 1 else knots
        if cyclic and len(inputs) > 1:
            raise refuse("only a smooth of one column can be cyclic")
        if len(knots) != len(inputs) or not all(type(k) is int and k >= FEWEST_KNOTS + cyclic for k in knots):
            raise refuse(f"k= is a whole number of at least {FEWEST_KNOTS + cyclic}, or one for each column")
        size = np.prod(np.minimum(np.array(knots, object), 10**9))
        limits.require_within(size, limits.BASIS_COLUMNS, f"the size of {show(expression.name)}", "lower k=")
        return cls(expression, inputs, by, knots, cyclic, ends if is_period else ())

    @property
    def variables(self) -> tuple[Expression, ...]:
        return (*self.inputs, self.by) if self.by else self.inputs


def _literals(node: ast.expr) -> tuple:
    """A constant or a list of them, as a tuple. It is empty for anything else."""
    try:
        value = ast.literal_eval(
            ast.List(node.args) if isinstance(node, ast.Call) and function_of(node) == "c" else node
        )
    except ValueError:
        return ()
    return tuple(value) if isinstance(value, list | tuple) else (value,)


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """With a factor as `by`, each level has a curve of its own, and their columns follow one another."""

    call: SmoothCall
    inputs: tuple[Factor, ...]
    by: Factor | None
    basis: SmoothBasis

    @classmethod
    def of(cls, call: SmoothCall, factors: Mapping[Expression, Factor], state: State) -> "SmoothTerm":
        basis = SmoothBasis.of_state(state[call.expression.name])
        return cls(call, tuple(factors[x] for x in call.inputs), factors[call.by] if call.by else None, basis)

    @property
    def levels(self) -> tuple[object, ...]:
        return (self.by and self.by.levels) or ()

    @property
    def curves(self) -> list[str]:
        """A name for each, which leaves out the options, as in s(x), s(x):z or s(x):g[a]."""
        name = f"s({', '.join(x.name for x in self.call.inputs)})"
        return [f"{name}:{column}" for column in self.by.names(False)] if self.by else [name]

    @property
    def width(self) -> int:
        """The columns of one curve."""
        return sum(self.basis.sizes)

    def matrix(self, evaluate: Evaluator, slope_in: int | None = None) -> NDArray:
        """The columns, or their slopes in one of the inputs."""
        values = self.basis([x.evaluate(evaluate)[:, 0] for x in self.inputs], slope_in)
        if self.by is None:
            return values
        by = self.by.evaluate(evaluate)
        return np.hstack([values * (by == i)[:, None] for i in range(len(self.levels))]) if self.levels else values * by


class Smooth(NamedTuple):
    """One curve, and where it lies in the design."""

    name: str
    predictor: int
    columns: NDArray
    penalized: list[NDArray]  # the sets of its columns that have an sd each
    term: SmoothTerm
    level: int  # among the term's `levels`, if it has any


def learn_smooth(call: SmoothCall, factors: Mapping[Expression, Factor], evaluate: Evaluator) -> SmoothTerm:
    """The basis joins the evaluator's state. Only a curve that multiplies a number is not centred."""
    name, by = show(call.expression.name), factors[call.by] if call.by else None
    for x in call.variables:
        if factors[x].fields or (factors[x].levels and x in call.inputs):
            advice = "for a curve in each of its levels give it as by=, and for their effects write (1 | g)"
            raise BayesGLMError(f"in {name}, {show(x.name)} must be one column of numbers; {advice}")
    inputs = [evaluate.numbers(x).values for x in call.inputs]
    counts = np.ones(len(evaluate.table)) if evaluate.frequencies is None else evaluate.frequencies
    if len(inputs) == 1:  # the splines are then evaluated once for each value
        position, values = pd.factorize(inputs[0])
        inputs, counts = [values], np.bincount(position, counts)
    margins = [_margin(call, *own) for own in zip(call.inputs, map(np.unique, inputs), call.knots)]
    if len(inputs) > 1 and abs(np.corrcoef(inputs)[0, 1]) > COLLINEAR:
        raise BayesGLMError(f"in {name}, one column is a multiple of the other; leave one out")
    basis = SmoothBasis.learn(margins, inputs, counts, by is None or bool(by.levels))
    evaluate.state[call.expression.name] = basis.state
    return SmoothTerm.of(call, factors, evaluate.state)


def _margin(call: SmoothCall, x: Expression, distinct: NDArray, knots: int) -> Margin:
    name = f"in {show(call.expression.name)}, {show(x.name)}"
    if call.period:
        if distinct[0] < call.period[0] or distinct[-1] > call.period[1]:
            raise BayesGLMError(f"{name} runs from {distinct[0]:g} to {distinct[-1]:g}, past its cycle; widen cyclic=")
        distinct = np.union1d(distinct, call.period)
    if len(distinct) < FEWEST_KNOTS + call.cyclic:
        raise BayesGLMError(f"{name} has too few distinct values for a curve ({len(distinct)}); leave out the s()")
    places = np.linspace(0, len(distinct) - 1, min(knots, len(distinct)))
    return Margin(np.interp(places, np.arange(len(distinct)), distinct), call.cyclic)
