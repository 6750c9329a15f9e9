"""Element-wise arithmetic: same-shape, broadcasting, and with a scalar."""

from collections.abc import Callable

import numpy as np

from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Binary = Callable[[Value, Value], Value]


def _arithmetic(function: Binary, same_shape: str, broadcast: str, scalar: str) -> None:
    """Register the three spellings of one function; each is a name followed by its aliases."""

    @operator(*same_shape.split())
    class Elementwise(SameShape):
        inputs = ("lhs", "rhs")

        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return function(lhs, rhs)

    @operator(*broadcast.split())
    class Broadcast(Operator):
        inputs = ("lhs", "rhs")
        keeps_rows = True

        def infer(self, lhs: Shape, rhs: Shape) -> Shape:
            return np.broadcast_shapes(lhs, rhs)

        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return function(lhs, rhs)

    @operator(*scalar.split())
    class WithScalar(SameShape):
        scalar: float = 1.0

        ignored = ("is_int",)
        shown = ("scalar",)

        def lower(self, out: Target, data: Value) -> Value:
            return function(data, data.like(self.scalar))


_arithmetic(
    Value.__add__, "elemwise_add _Plus _add _plus", "broadcast_add", "_plus_scalar _PlusScalar"
)
_arithmetic(
    Value.__sub__, "elemwise_sub _Minus _minus _sub", "broadcast_sub", "_minus_scalar _MinusScalar"
)
_arithmetic(Value.__mul__, "elemwise_mul _Mul _mul", "broadcast_mul", "_mul_scalar _MulScalar")
_arithmetic(Value.__truediv__, "elemwise_div _Div _div", "broadcast_div", "_div_scalar _DivScalar")
