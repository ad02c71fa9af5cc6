"""A stand-in for a NumPy array that turns each operation on it into one LLVM vector instruction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin

from bayesglm.families.control import MOST_STEPS, Step, Traced
from bayesglm.families.jets import Jet

WIDTH = 8  # rows at a time; LLVM splits this into as many registers as the processor needs

REAL, INTEGER = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
MASK, COUNT = ir.VectorType(ir.IntType(1), WIDTH), ir.IntType(64)
INTRINSICS = {"absolute": "fabs", "sqrt": "sqrt", "floor": "floor"}
ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
ON_BITS = {
    "add": "add",
    "subtract": "sub",
    "left_shift": "shl",
    "right_shift": "lshr",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
}
COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
FUNCTIONS: dict[str, Callable[..., Any]] = {}  # by the name of the ufunc, from `elementary`


class Untraceable(TypeError):
    """The function does something that has no vector instruction here."""


class Builder(ir.IRBuilder):
    active: ir.Value = MASK([1] * WIDTH)  # the rows that need the code being written; others must not prolong a loop

    def any(self, mask: ir.Value) -> ir.Value:
        bits = self.bitcast(mask, ir.IntType(WIDTH))
        return self.icmp_unsigned("!=", bits, bits.type(0))


class Lanes(NDArrayOperatorsMixin, Traced):
    def __init__(self, builder: Builder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.logarithm: Lanes | None = None  # of an exponential, such as a parameter with a formula

    def __bool__(self) -> bool:
        raise Untraceable("a row function cannot branch on its data")

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise Untraceable("a row function cannot build arrays")

    def operand(self, x: Any, kind: ir.VectorType = REAL) -> ir.Value:
        if not isinstance(x, Lanes):
            return ir.Constant(kind, [float(x) if kind == REAL else int(x)] * WIDTH)
        return self.builder.uitofp(x.value, REAL) if kind == REAL and x.value.type != REAL else x.value

    def reinterpret(self, kind: ir.VectorType) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, kind))

    def branch(self, function: Callable[[], list[Any]]) -> list[Any]:
        builder, outer, before = self.builder, self.builder.active, self.builder.block
        builder.active = builder.and_(outer, self.value)
        with builder.if_then(builder.any(builder.active)):
            results, taken = [self.operand(x) for x in function()], builder.block
        builder.active = outer
        merged = [builder.phi(REAL) for _ in results]
        for variable, result in zip(merged, results):
            variable.add_incoming(REAL(None), before)
            variable.add_incoming(result, taken)
        return [Lanes(builder, variable) for variable in merged]

    def loop(self, step: Step, state: list[Any]) -> list[Any]:
        builder, outer, before = self.builder, self.builder.active, self.builder.block
        initial = [COUNT(1), outer, *map(self.operand, state)]
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        count, active, *current = variables = [builder.phi(x.type) for x in initial]
        builder.active = active
        following, unfinished = step([Lanes(builder, x) for x in current])
        kept = [builder.select(active, self.operand(new), old) for new, old in zip(following, current)]
        remaining, builder.active = builder.and_(active, self.operand(unfinished, MASK)), outer
        for variable, first, later in zip(variables, initial, [builder.add(count, COUNT(1)), remaining, *kept]):
            variable.add_incoming(first, before)
            variable.add_incoming(later, builder.block)
        again = builder.and_(builder.any(remaining), builder.icmp_signed("<", count, COUNT(MOST_STEPS)))
        builder.cbranch(again, body, after)
        builder.position_at_end(after)
        return [Lanes(builder, builder.select(remaining, self.operand(np.nan), x)) for x in kept]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Lanes":
        if Jet in types:
            return NotImplemented
        if function is not np.where:
            raise Untraceable(function.__name__)
        condition, yes, no = args
        if not isinstance(condition, Lanes):
            return yes if condition else no
        return Lanes(self.builder, self.builder.select(condition.value, self.operand(yes), self.operand(no)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, builder, kind = ufunc.__name__, self.builder, self.value.type
        if any(isinstance(x, Jet) for x in inputs):
            return NotImplemented
        if method != "__call__" or options:
            raise Untraceable(name)
        if name in FUNCTIONS:
            return FUNCTIONS[name](*inputs)
        if name in ON_BITS and (kind == INTEGER or name.startswith("bitwise")):
            return Lanes(builder, getattr(builder, ON_BITS[name])(*(self.operand(x, kind) for x in inputs)))
        if name == "invert":
            return Lanes(builder, builder.not_(self.value))
        operands = [self.operand(x) for x in inputs]
        if name in ARITHMETIC:
            # Fused multiply-adds are allowed; reordering, and assuming that values are finite, are not.
            return Lanes(builder, getattr(builder, ARITHMETIC[name])(*operands, flags=("contract",)))
        if name in COMPARISONS:
            return Lanes(builder, builder.fcmp_ordered(COMPARISONS[name], *operands))
        if name == "negative":
            return Lanes(builder, builder.fneg(*operands))
        if name not in INTRINSICS:
            raise Untraceable(name)
        intrinsic = f"llvm.{INTRINSICS[name]}.v{WIDTH}f64"
        function = builder.module.globals.get(intrinsic) or ir.Function(
            builder.module, ir.FunctionType(REAL, [REAL]), intrinsic
        )
        return Lanes(builder, builder.call(function, operands))
