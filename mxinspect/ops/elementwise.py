"""Element-wise functions of two tensors, or of a tensor and a number."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from mxinspect.ops import numerics
from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.ops.joining import Variadic
from mxinspect.ops.numerics import as_bool, as_float32, promote, widen
from mxinspect.ops.shapes import broadcast
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Function: TypeAlias = Callable[[Value, Value], Value]


def _from_onnx(op: str) -> Function:
    """Return a function that applies one ONNX operator to two values."""
    return lambda a, b: a.op(op, b)


def _from_logical(op: str) -> Function:
    """Return a function that applies an ONNX logical operator to two values cast to bool."""
    return lambda a, b: as_bool(a).op(op, as_bool(b))


def _not_equal(a: Value, b: Value) -> Value:
    return a.op("Equal", b).op("Not")


def _true_divide(a: Value, b: Value) -> Value:
    return as_float32(a) / as_float32(b)


def _ldexp(a: Value, b: Value) -> Value:
    return as_float32(a) * as_float32(b).like(2).op("Pow", as_float32(b))


class BinaryBroadcast(Operator):
    inputs = ("lhs", "rhs")
    is_row_wise = True

    def infer_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        return broadcast(lhs, rhs)


def _register(function: Function, *forms: str, keeps_dtype: bool = True) -> None:
    """Register the forms of one function: same-shape, broadcasting, `x op scalar`, `scalar op x`.

    Each form lists operators, separated by commas: MXNet's name, then its aliases.
    """

    def apply(*operands: Value) -> Value:
        """Apply the function to two operands, after converting them to a common dtype."""
        lhs, rhs = promote(*operands)
        result = function(widen(lhs), widen(rhs))
        return result.cast(lhs.dtype) if keeps_dtype else result

    class Elementwise(SameShape):
        inputs = ("lhs", "rhs")

        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return apply(lhs, rhs)

    class Broadcast(BinaryBroadcast):
        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return apply(lhs, rhs)

    class WithScalar(SameShape):
        scalar: float = 1.0
        is_int: bool = True

        summary_attrs = ("scalar",)

        def get_operands(self, data: Value) -> Sequence[Value]:
            """Return the data and the scalar, in the data's dtype unless the scalar is a float."""
            if not self.is_int or function is _true_divide:
                data = as_float32(data)
            elif data.dtype == np.bool_ and keeps_dtype:
                data = data.cast(np.int64)
            return data, data.like(self.scalar)

        def lower(self, out: Target, data: Value) -> Value:
            return apply(*self.get_operands(data))

    class ScalarFirst(WithScalar):
        def get_operands(self, data: Value) -> Sequence[Value]:
            """Return the scalar and then the data, for operators such as `scalar - x`."""
            return super().get_operands(data)[::-1]

    kinds = (Elementwise, Broadcast, WithScalar, ScalarFirst)
    for kind, operators in zip(kinds, forms, strict=False):
        for spellings in filter(None, operators.split(",")):
            operator(*spellings.split())(kind)


_register(
    _from_onnx("Add"),
    "elemwise_add _Plus _add _plus _sparse_elemwise_add",
    "broadcast_add broadcast_plus _sparse_broadcast_add _sparse_broadcast_plus, _npi_add",
    "_plus_scalar _PlusScalar, _npi_add_scalar",
)
_register(
    _from_onnx("Sub"),
    "elemwise_sub _Minus _minus _sub _sparse_elemwise_sub",
    "broadcast_sub broadcast_minus _sparse_broadcast_sub _sparse_broadcast_minus, _npi_subtract",
    "_minus_scalar _MinusScalar, _npi_subtract_scalar",
    "_rminus_scalar _RMinusScalar, _npi_rsubtract_scalar",
)
_register(
    _from_onnx("Mul"),
    "elemwise_mul _Mul _mul _sparse_elemwise_mul",
    "broadcast_mul _sparse_broadcast_mul, _npi_multiply",
    "_mul_scalar _MulScalar, _npi_multiply_scalar",
)
_register(
    _from_onnx("Div"),
    "elemwise_div _Div _div _sparse_elemwise_div",
    "broadcast_div _sparse_broadcast_div",
    "_div_scalar _DivScalar",
    "_rdiv_scalar _RDivScalar",
)
_register(
    numerics.modulo,
    "_mod _Mod",
    "broadcast_mod, _npi_mod",
    "_mod_scalar _ModScalar, _npi_mod_scalar",
    "_rmod_scalar _RModScalar, _npi_rmod_scalar",
)
_register(
    _from_onnx("Pow"),
    "_power _Power",
    "broadcast_power, _npi_power",
    "_power_scalar _PowerScalar, _npi_power_scalar",
    "_rpower_scalar _RPowerScalar, _npi_rpower_scalar",
)
_register(
    _from_onnx("Max"),
    "_maximum _Maximum",
    "broadcast_maximum _npi_maximum",
    "_maximum_scalar _MaximumScalar _npi_maximum_scalar",
)
_register(
    _from_onnx("Min"),
    "_minimum _Minimum",
    "broadcast_minimum _npi_minimum",
    "_minimum_scalar _MinimumScalar _npi_minimum_scalar",
)
_register(
    numerics.hypot,
    "_hypot _Hypot",
    "broadcast_hypot, _npi_hypot",
    "_hypot_scalar _HypotScalar _npi_hypot_scalar",
)

# Comparisons give 1 or 0 in the input's dtype, but their NumPy versions give bool.
for _name, _numpy_name, _test in (
    ("equal", "equal", _from_onnx("Equal")),
    ("not_equal", "not_equal", _not_equal),
    ("greater", "greater", _from_onnx("Greater")),
    ("greater_equal", "greater_equal", _from_onnx("GreaterOrEqual")),
    ("lesser", "less", _from_onnx("Less")),
    ("lesser_equal", "less_equal", _from_onnx("LessOrEqual")),
    ("logical_and", None, _from_logical("And")),
    ("logical_or", None, _from_logical("Or")),
    ("logical_xor", None, _from_logical("Xor")),
):
    _title = _name.title()
    _scalar = f"_{_name}_scalar _{_title.replace('_', '')}Scalar"
    _register(_test, f"_{_name} _{_title}", f"broadcast_{_name}", _scalar)
    if _numpy_name:
        _register(_test, "", f"_npi_{_numpy_name}", f"_npi_{_numpy_name}_scalar", keeps_dtype=False)

for _name, _function in (
    ("true_divide", _true_divide),
    ("arctan2", numerics.arctan2),
    ("copysign", numerics.copysign),
    ("ldexp", _ldexp),
):
    _forms = "", f"_npi_{_name}", f"_npi_{_name}_scalar", f"_npi_r{_name}_scalar"
    _register(_function, *_forms, keeps_dtype=_function is not _true_divide)


def _register_bitwise(op: str) -> None:
    @operator(f"_npi_bitwise_{op.lower()}")
    class Bitwise(BinaryBroadcast):
        def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
            return numerics.require_bool(lhs).op(op, numerics.require_bool(rhs))


for _op in ("And", "Or", "Xor"):
    _register_bitwise(_op)


@operator("add_n", "ElementWiseSum", "_sparse_ElementWiseSum", "_sparse_add_n")
class AddN(Variadic, SameShape):
    def lower(self, out: Target, *terms: Value) -> Value:
        return reduce(Value.__add__, map(widen, terms)).cast(terms[0].dtype)
