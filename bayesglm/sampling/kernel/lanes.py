"""A stand-in for a NumPy array that turns each operation on it into one LLVM vector instruction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin

WIDTH = 8  # rows at a time; LLVM splits this into as many registers as the processor needs

REAL, INTEGER = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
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


class Lanes(NDArrayOperatorsMixin):
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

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

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Lanes":
        if function is not np.where:
            raise Untraceable(function.__name__)
        condition, yes, no = args
        if not isinstance(condition, Lanes):
            return yes if condition else no
        return Lanes(self.builder, self.builder.select(condition.value, self.operand(yes), self.operand(no)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, builder, kind = ufunc.__name__, self.builder, self.value.type
        if method != "__call__" or options:
            raise Untraceable(name)
        if name in FUNCTIONS:
            return FUNCTIONS[name](*inputs)
        if name in ON_BITS and (kind == INTEGER or name.startswith("bitwise")):
            return Lanes(builder, getattr(builder, ON_BITS[name])(*(self.operand(x, kind) for x in inputs)))
        operands = [self.operand(x) for x in inputs]
        if name in ARITHMETIC:
            # Fused multiply-adds are allowed; reordering, and assuming that values are finite, are not.
            return Lanes(builder, getattr(builder, ARITHMETIC[name])(*operands, flags=("contract",)))
        if name in COMPARISONS:
            return Lanes(builder, builder.fcmp_ordered(COMPARISONS[name], *operands))
        if name == "negative":
            return Lanes(builder, builder.fneg(*operands))
        if name not in ("absolute", "sqrt"):
            raise Untraceable(name)
        intrinsic = f"llvm.{'sqrt' if name == 'sqrt' else 'fabs'}.v{WIDTH}f64"
        function = builder.module.globals.get(intrinsic) or ir.Function(
            builder.module, ir.FunctionType(REAL, [REAL]), intrinsic
        )
        return Lanes(builder, builder.call(function, operands))
