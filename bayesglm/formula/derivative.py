"""The derivative of a design in one column of the data, by the chain rule through the formula's expressions."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.table import Table
from bayesglm.formula.evaluation import Evaluator, State
from bayesglm.formula.expression import Expression, function_of
from bayesglm.formula.functions import BASES, MOMENTS, Expansion
from bayesglm.formula.groups import Grouping
from bayesglm.formula.joined import side_by_side
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.predictors import FormulaPredictors
from bayesglm.formula.smooths import SmoothTerm
from bayesglm.formula.spec import Spec, summed
from bayesglm.linalg.matrices import Matrix, dense, is_sparse


def _step(x: NDArray) -> NDArray:
    """At a kink the slope is the mean of those on both sides."""
    return np.heaviside(x, 0.5)


# The partial derivatives of each operation in its arguments. What is not here moves in steps, and has slopes of zero.
PARTIALS: dict[str | type, Callable[..., tuple[NDArray | float, ...]]] = {
    **dict.fromkeys(("I", ast.UAdd), lambda x: (1.0,)),
    **dict.fromkeys(("power", ast.Pow), lambda x, y: (_times(y, x ** (y - 1)), _times(x**y, np.log(x)))),
    ast.USub: lambda x: (-1.0,),
    ast.Add: lambda x, y: (1.0, 1.0),
    ast.Sub: lambda x, y: (1.0, -1.0),
    ast.Mult: lambda x, y: (y, x),
    ast.Div: lambda x, y: (1 / y, -x / y / y),
    ast.Mod: lambda x, y: (1.0, -(x // y)),
    "log": lambda x, base=np.e: (1 / (x * np.log(base)), -np.log(x) / (base * np.log(base) ** 2)),
    "log2": lambda x: (1 / (x * np.log(2)),),
    "log10": lambda x: (1 / (x * np.log(10)),),
    "log1p": lambda x: (1 / (1 + x),),
    **dict.fromkeys(("exp", "expm1"), lambda x: (np.exp(x),)),
    "exp2": lambda x: (np.log(2) * 2**x,),
    "exp10": lambda x: (np.log(10) * 10**x,),
    "sqrt": lambda x: (0.5 / np.sqrt(x),),
    "cbrt": lambda x: (1 / (3 * np.cbrt(x) ** 2),),
    "square": lambda x: (2 * x,),
    "abs": lambda x: (np.sign(x),),
    "sin": lambda x: (np.cos(x),),
    "cos": lambda x: (-np.sin(x),),
    "tan": lambda x: (np.cos(x) ** -2,),
    "tanh": lambda x: (np.cosh(x) ** -2,),
    "arcsin": lambda x: (1 / np.sqrt(1 - x * x),),
    "arcsinh": lambda x: (1 / np.hypot(1, x),),
    "logit": lambda x: (1 / (x * (1 - x)),),
    "minimum": lambda x, y: (_step(y - x), _step(x - y)),
    "maximum": lambda x, y: (_step(x - y), _step(y - x)),
    "clip": lambda x, lower, upper: (_step(x - lower) * _step(upper - x), _step(lower - x), _step(x - upper)),
    "where": lambda condition, yes, no: (0.0, condition != 0, condition == 0),
}


def _times(a: NDArray | float, b: NDArray | float) -> NDArray:
    """A product in which zero wins over infinity, as in the slope of z * sqrt(x) where both are zero."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


@dataclass(frozen=True, kw_only=True)
class Differentiator(Evaluator):
    """Evaluates one expression as its derivative in a column, and the others as they are."""

    column: str
    target: Expression

    def __call__(self, expression: Expression) -> Any:
        if expression != self.target:
            return super().__call__(expression)
        tree = expression.tree
        while isinstance(tree, ast.Call) and function_of(tree) == "I":
            tree = tree.args[0]
        if not (isinstance(tree, ast.Call) and function_of(tree) in BASES):
            return self._slope(tree) * np.ones(len(self.table))
        inner = np.reshape(self._slope(tree.args[0]), (-1, 1))
        return Expansion(_times(self._basis_slopes(tree), inner), self._value(tree).fields)

    def _slope(self, node: ast.expr) -> NDArray | float:
        if self.column not in Expression.of_tree(node).columns:
            return 0.0
        if isinstance(node, ast.Name) or function_of(node) == "Q":
            return 1.0
        named: dict[str, ast.expr] = {}
        match node:
            case ast.Call() if function_of(node) in MOMENTS:
                learned = self.state[ast.unparse(node)]
                ends = learned["mean"] + np.array([0.0, learned["sd"] or 1.0])
                return np.diff(self._at(node, ends)) / np.diff(ends) * self._slope(node.args[0])
            case ast.Call():
                rule, operands = PARTIALS.get(function_of(node)), node.args
                named = {str(keyword.arg): keyword.value for keyword in node.keywords}
            case ast.BinOp():
                rule, operands = PARTIALS.get(type(node.op)), [node.left, node.right]
            case ast.UnaryOp():
                rule, operands = PARTIALS.get(type(node.op)), [node.operand]
            case _:
                rule = None
        if rule is None:
            return 0.0
        operands = [*operands, *(named[name] for name in rule.__code__.co_varnames if name in named)]
        return sum(map(_times, rule(*map(self._number, operands)), map(self._slope, operands)))

    def _at(self, call: ast.Call, x: NDArray) -> Any:
        """A call that has learned its state, at other values of its first argument."""
        moved = ast.Call(call.func, [ast.Name("x"), *call.args[1:]], call.keywords)
        state = {ast.unparse(moved): self.state[ast.unparse(call)]}
        return Evaluator(Table({"x": x}, range(len(x))), state)(Expression.of_tree(moved))

    def _basis_slopes(self, call: ast.Call) -> NDArray:
        """The derivatives of a basis in its own argument (rows, fields)."""
        from scipy.interpolate import BSpline, CubicSpline

        name, x, learned = function_of(call), self._number(call.args[0]), self.state[ast.unparse(call)]
        fields = self._value(call).fields
        if name == "poly":
            return _polynomial_slopes(x, len(fields), learned)
        knots = np.array(learned["knots"])
        if name == "bs":
            # The first knot is repeated once more than the degree; the last function is the last field.
            size = max(fields) + 1
            spline = BSpline(knots, np.eye(size)[:, list(fields)], len(knots) - size - 1)
            slopes = (spline(np.nextafter(x, knots[0]), 1) + spline(np.nextafter(x, knots[-1]), 1)) / 2
        elif name == "cc":
            values = self._at(call, knots[:-1]).values
            slopes = CubicSpline(knots, np.vstack([values, values[0]]), bc_type="periodic")(x, 1)
        else:  # a natural spline is set by its values at the knots, and goes on straight beyond them
            slopes = CubicSpline(knots, self._at(call, knots).values, bc_type="natural")(x.clip(*knots[[0, -1]]), 1)
        options = {keyword.arg: self._value(keyword.value) for keyword in call.keywords}
        is_flat_outside = options.get("extrapolation") in ("clip", "zero")
        return slopes * ((x >= knots[0]) & (x <= knots[-1]))[:, None] if is_flat_outside else slopes


def _polynomial_slopes(x: NDArray, degree: int, learned: dict[str, Any]) -> NDArray:
    """From the recurrence P[k+1] = (x − α[k]) P[k] − (n[k] / n[k−1]) P[k−1], with P[k] scaled by √n[k]."""
    if not learned:  # raw powers
        return np.arange(1, degree + 1) * x[:, None] ** np.arange(degree)
    norms, values, slopes = learned["norms2"], [0 * x, 1 + 0 * x], [0 * x, 0 * x]
    for k, alpha in enumerate(learned["alpha"][:degree]):
        ratio = norms[k] / norms[k - 1] if k else 0.0
        slopes.append(values[-1] + (x - alpha) * slopes[-1] - ratio * slopes[-2])
        values.append((x - alpha) * values[-1] - ratio * values[-2])
    return np.column_stack(slopes[2:]) / np.sqrt(norms[1 : degree + 1])


def design_slopes(spec: Spec, table: Table, column: str) -> tuple[Matrix, NDArray]:
    """The derivatives of the design matrix and of the offset. A factor of labels must not depend on the column."""
    predictors, n = spec.predictors, len(table)
    if isinstance(predictors, MatrixPredictors):
        unit, ones = np.array([predictors.names]) == column, np.ones((n, 1))
        return sparse.csr_array(ones) @ sparse.csr_array(unit) if is_sparse(table.matrix) else ones * unit, np.zeros(n)
    derivative = partial(Differentiator, table, spec.state, column=column)
    with np.errstate(all="ignore"):
        offsets = [[derivative(target=x)(x) for x in own] for own in spec.plan.offsets_by_predictor]
        if exposure := spec.plan.roles.get("exposure"):
            values = Evaluator(table, spec.state).numbers(exposure).values
            offsets[0].append(derivative(target=exposure)(exposure) / values)
    slopes: list[Matrix] = []
    for own in spec.linear_predictors:
        assert isinstance(own.fixed, FormulaPredictors)
        slopes.append(_matrix_slopes(own.fixed, table, spec.state, column))
        slopes += [_smooth_slopes(term, table, spec.state, column) for term in own.smooths]
    return side_by_side(slopes) if len(slopes) > 1 else slopes[0], summed(offsets, n)


def _smooth_slopes(term: SmoothTerm, table: Table, state: State, column: str) -> NDArray:
    """The chain rule through each input, and the product rule for a number as `by`."""
    total = np.zeros((len(table), term.width * len(term.curves)))
    with np.errstate(all="ignore"):
        for i, x in enumerate(term.call.variables):
            derivative = Differentiator(table, state, column=column, target=x)
            if column in x.columns and i < len(term.inputs):
                total += _times(term.matrix(Evaluator(table, state), i), derivative(x)[:, None])
            elif column in x.columns:
                values = replace(term, by=None).matrix(Evaluator(table, state))
                total += _times(values, derivative(x)[:, None])
    return total


def group_slopes(grouping: Grouping, table: Table, state: State, column: str) -> NDArray:
    """The derivatives of the columns whose effects vary between a factor's levels (k, rows)."""
    return np.vstack([dense(_matrix_slopes(part.predictors, table, state, column)).T for part in grouping.parts])


def _matrix_slopes(predictors: FormulaPredictors, table: Table, state: State, column: str) -> Matrix:
    """The product rule: each factor in turn is differentiated, in the columns of which it is a part."""
    parts = []
    with np.errstate(all="ignore"):
        for expression in (expression for expression in predictors.factors if column in expression.columns):
            has_it = [any(factor.expression == expression for factor, _ in coding) for _, coding in predictors.codings]
            own = np.repeat(has_it, predictors.widths)
            X = predictors.matrix(Differentiator(table, state, column=column, target=expression))
            if isinstance(X, sparse.csr_array):
                X.data = np.where(own[X.indices] & ~np.isnan(X.data), X.data, 0.0)
            parts.append(X if is_sparse(X) else np.where(own & ~np.isnan(X), X, 0.0))  # NaN is ∞ times a zero
    shape = len(table), len(predictors.names)
    return sum(parts[1:], parts[0]) if parts else sparse.csr_array(shape) if predictors.is_sparse else np.zeros(shape)
