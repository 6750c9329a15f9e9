"""Element-wise functions of two tensors, or of a tensor and a number."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from mxinspect.ops import numerics
from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.ops.joining import Variadic
from mxinspect.ops.numerics import promoted, real, truth, widened
from mxinspect.ops.shapes import broadcast
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Function: TypeAlias = Callable[[Value, Value], Value]


def _onnx(op: str) -> Function:
    return lambda a, b: a.op(op, b)


def _logical(op: str) -> Function:
    return lambda a, b: truth(a).op(op, truth(b))


def _not_equal(a: Value, b: Value) -> Value:
    return a.op("Equal", b).op("Not")


def _true_divide(a: Value, b: Value) -> Value:
    return real(a) / real(b)


def _ldexp(a: Value, b: Value) -> Value:
    return real(a) * real(b).like(2).op("Pow", real(b))


class Broadcasting(Operator):
    inputs = ("lhs", "rhs")
    keeps_rows = True

    def infer(self, lhs: Shape, rhs: Shape) -> Shape:
        return broadcast(lhs, rhs)


def _define(function: Function, *forms: str, keeps_dtype: bool = True) -> None:
    """Register the forms of one function: same-shape, broadcasting, `x op scalar`, `scalar op x`.

    Each form lists operators, separated by commas: MXNet's name, then its aliases.
    """

    def apply(*operands: Value) -> Value:
        lhs, rhs = promoted(*operands)
        result = function(widened(lhs), widened(rhs))
        return result.cast(lhs.dtype) if keeps_dtype else result

    class Elementwise(SameShape):
        inputs = ("lhs", "rhs")

        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return apply(lhs, rhs)

    class Broadcast(Broadcasting):
        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return apply(lhs, rhs)

    class WithScalar(SameShape):
        scalar: float = 1.0
        is_int: bool = True

        shown = ("scalar",)

        def operands(self, data: Value) -> Sequence[Value]:
            """The scalar takes the data's dtype, unless the file marks it as a fraction."""
            if not self.is_int or function is _true_divide:
                data = real(data)
            elif data.dtype == np.bool_ and keeps_dtype:
                data = data.cast(np.int64)
            return data, data.like(self.scalar)

        def lower(self, out: Target, data: Value) -> Value:
            return apply(*self.operands(data))

    class ScalarFirst(WithScalar):
        def operands(self, data: Value) -> Sequence[Value]:
            return super().operands(data)[::-1]

    kinds = (Elementwise, Broadcast, WithScalar, ScalarFirst)
    for kind, operators in zip(kinds, forms, strict=False):
        for spellings in filter(None, operators.split(",")):
            operator(*spellings.split())(kind)


_define(
    _onnx("Add"),
    "elemwise_add _Plus _add _plus _sparse_elemwise_add",
    "broadcast_add broadcast_plus _sparse_broadcast_add _sparse_broadcast_plus, _npi_add",
    "_plus_scalar _PlusScalar, _npi_add_scalar",
)
_define(
    _onnx("Sub"),
    "elemwise_sub _Minus _minus _sub _sparse_elemwise_sub",
    "broadcast_sub broadcast_minus _sparse_broadcast_sub _sparse_broadcast_minus, _npi_subtract",
    "_minus_scalar _MinusScalar, _npi_subtract_scalar",
    "_rminus_scalar _RMinusScalar, _npi_rsubtract_scalar",
)
_define(
    _onnx("Mul"),
    "elemwise_mul _Mul _mul _sparse_elemwise_mul",
    "broadcast_mul _sparse_broadcast_mul, _npi_multiply",
    "_mul_scalar _MulScalar, _npi_multiply_scalar",
)
_define(
    _onnx("Div"),
    "elemwise_div _Div _div _sparse_elemwise_div",
    "broadcast_div _sparse_broadcast_div",
    "_div_scalar _DivScalar",
    "_rdiv_scalar _RDivScalar",
)
_define(
    numerics.modulo,
    "_mod _Mod",
    "broadcast_mod, _npi_mod",
    "_mod_scalar _ModScalar, _npi_mod_scalar",
    "_rmod_scalar _RModScalar, _npi_rmod_scalar",
)
_define(
    _onnx("Pow"),
    "_power _Power",
    "broadcast_power, _npi_power",
    "_power_scalar _PowerScalar, _npi_power_scalar",
    "_rpower_scalar _RPowerScalar, _npi_rpower_scalar",
)
_define(
    _onnx("Max"),
    "_maximum _Maximum",
    "broadcast_maximum _npi_maximum",
    "_maximum_scalar _MaximumScalar _npi_maximum_scalar",
)
_define(
    _onnx("Min"),
    "_minimum _Minimum",
    "broadcast_minimum _npi_minimum",
    "_minimum_scalar _MinimumScalar _npi_minimum_scalar",
)
_define(
    numerics.hypot,
    "_hypot _Hypot",
    "broadcast_hypot, _npi_hypot",
    "_hypot_scalar _HypotScalar _npi_hypot_scalar",
)

# Tests give 1 or 0 in the input's dtype, but bool in NumPy's spelling.
for _name, _numpy_name, _test in (
    ("equal", "equal", _onnx("Equal")),
    ("not_equal", "not_equal", _not_equal),
    ("greater", "greater", _onnx("Greater")),
    ("greater_equal", "greater_equal", _onnx("GreaterOrEqual")),
    ("lesser", "less", _onnx("Less")),
    ("lesser_equal", "less_equal", _onnx("LessOrEqual")),
    ("logical_and", None, _logical("And")),
    ("logical_or", None, _logical("Or")),
    ("logical_xor", None, _logical("Xor")),
):
    _title = _name.title()
    _scalar = f"_{_name}_scalar _{_title.replace('_', '')}Scalar"
    _define(_test, f"_{_name} _{_title}", f"broadcast_{_name}", _scalar)
    if _numpy_name:
        _define(_test, "", f"_npi_{_numpy_name}", f"_npi_{_numpy_name}_scalar", keeps_dtype=False)

for _name, _function in (
    ("true_divide", _true_divide),
    ("arctan2", numerics.arctan2),
    ("copysign", numerics.copysign),
    ("ldexp", _ldexp),
):
    _forms = "", f"_npi_{_name}", f"_npi_{_name}_scalar", f"_npi_r{_name}_scalar"
    _define(_function, *_forms, keeps_dtype=_function is not _true_divide)


def _define_bitwise(op: str) -> None:
    @operator(f"_npi_bitwise_{op.lower()}")
    class Bitwise(Broadcasting):
        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return numerics.mask(lhs).op(op, numerics.mask(rhs))


for _op in ("And", "Or", "Xor"):
    _define_bitwise(_op)


@operator("add_n", "ElementWiseSum", "_sparse_ElementWiseSum", "_sparse_add_n")
class AddN(Variadic, SameShape):
    def lower(self, out: Target, *terms: Value) -> Value:
        return reduce(Value.__add__, map(widened, terms)).cast(terms[0].dtype)
