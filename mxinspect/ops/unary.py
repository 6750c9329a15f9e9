"""Element-wise functions of one tensor."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from mxinspect.ops import numerics
from mxinspect.ops.base import SameShape, Target, check_supported, operator
from mxinspect.ops.numerics import as_bool, as_float32, is_float, widen
from mxinspect.program.builder import Value

Function: TypeAlias = Callable[[Value], Value]


def _from_onnx(op: str) -> Function:
    """Return a function that applies one ONNX operator to a value."""
    return lambda x: x.op(op)


# Each key lists operators, separated by commas: MXNet's name, then its aliases.
# These give their result in the input's dtype.
_SAME_DTYPE: dict[str, Function] = {
    "abs _sparse_abs, _npi_absolute _npi_abs": abs,
    "negative _sparse_negative, _npi_negative": lambda x: -x,
    "sign _sparse_sign, _npi_sign, _contrib_sign_ste _sparse__contrib_sign_ste": numerics.sign,
    "square _sparse_square, _npi_square": lambda x: x * x,
    "reciprocal, _npi_reciprocal": lambda x: 1 / as_float32(x),
    "logical_not": lambda x: x.op("Equal", 0),
    "_np_copy _npi_copy": lambda x: x,
}
# These need floats.
_FLOAT_ONLY: dict[str, Function] = {
    "sqrt _sparse_sqrt, _npi_sqrt": _from_onnx("Sqrt"),
    "rsqrt _sparse_rsqrt": lambda x: 1 / x.op("Sqrt"),
    "cbrt _sparse_cbrt, _npi_cbrt": numerics.cbrt,
    "rcbrt": lambda x: 1 / numerics.cbrt(x),
    "exp _sparse_exp, _npi_exp": _from_onnx("Exp"),
    "expm1 _sparse_expm1, _npi_expm1": numerics.expm1,
    "log _sparse_log, _npi_log": _from_onnx("Log"),
    "log2 _sparse_log2, _npi_log2": lambda x: x.op("Log") / math.log(2),
    "log10 _sparse_log10, _npi_log10": lambda x: x.op("Log") / math.log(10),
    "log1p _sparse_log1p, _npi_log1p": numerics.log1p,
    "sin _sparse_sin, _npi_sin": _from_onnx("Sin"),
    "cos _sparse_cos, _npi_cos": _from_onnx("Cos"),
    "tan _sparse_tan, _npi_tan": _from_onnx("Tan"),
    "arcsin _sparse_arcsin, _npi_arcsin": _from_onnx("Asin"),
    "arccos _sparse_arccos, _npi_arccos": _from_onnx("Acos"),
    "arctan _sparse_arctan, _npi_arctan": _from_onnx("Atan"),
    "sinh _sparse_sinh, _npi_sinh": _from_onnx("Sinh"),
    "cosh _sparse_cosh, _npi_cosh": _from_onnx("Cosh"),
    "tanh _sparse_tanh, _npi_tanh": _from_onnx("Tanh"),
    "arcsinh _sparse_arcsinh, _npi_arcsinh": _from_onnx("Asinh"),
    "arccosh _sparse_arccosh, _npi_arccosh": _from_onnx("Acosh"),
    "arctanh _sparse_arctanh, _npi_arctanh": _from_onnx("Atanh"),
    "degrees _sparse_degrees, _npi_degrees": lambda x: x * (180 / math.pi),
    "radians _sparse_radians, _npi_radians": lambda x: x * (math.pi / 180),
    "erf _npx_erf": _from_onnx("Erf"),
    "erfinv _npx_erfinv": numerics.erfinv,
    "gamma _npx_gamma _sparse_gamma": numerics.gamma_function,
    "gammaln _npx_gammaln _sparse_gammaln": numerics.gammaln,
}
# These leave integers as they are.
_ROUNDING: dict[str, Function] = {
    "ceil _sparse_ceil, _npi_ceil": _from_onnx("Ceil"),
    "floor _sparse_floor, _npi_floor": _from_onnx("Floor"),
    "trunc _sparse_trunc, _npi_trunc, fix _sparse_fix, _npi_fix": numerics.trunc,
    "round _sparse_round, _contrib_round_ste _sparse__contrib_round_ste": numerics.round_half_away,
    "rint _sparse_rint, _npi_rint": numerics.round_half_down,
}
# These give bool.
_PREDICATES: dict[str, Function] = {
    "_npi_logical_not": lambda x: as_bool(x).op("Not"),
    "_npi_bitwise_not _npi_invert": lambda x: numerics.require_bool(x).op("Not"),
    "_npi_isnan": lambda x: as_float32(x).op("IsNaN"),
    "_npi_isinf": lambda x: as_float32(x).op("IsInf"),
    "_npi_isposinf": lambda x: as_float32(x).op("Equal", math.inf),
    "_npi_isneginf": lambda x: as_float32(x).op("Equal", -math.inf),
    "_npi_isfinite": lambda x: abs(as_float32(x)) < math.inf,
}


def _register(table: dict[str, Function], apply: Callable[[Function, Value], Value]) -> None:
    """Register each function of a table as an operator, which calls it through `apply`."""

    def register_one(spellings: str, function: Function) -> None:
        @operator(*spellings.split())
        class Unary(SameShape):
            def lower(self, out: Target, data: Value) -> Value:
                return apply(function, data)

    for operators, function in table.items():
        for spellings in operators.split(","):
            register_one(spellings, function)


def _apply_to_floats(function: Function, x: Value) -> Value:
    """Apply `function`, or raise UnsupportedError if the input is not a float."""
    check_supported(is_float(x), f"an input of type {x.dtype}")
    return function(x)


_register(_SAME_DTYPE, lambda function, x: function(widen(x)).cast(x.dtype))
_register(_FLOAT_ONLY, _apply_to_floats)
_register(_ROUNDING, lambda function, x: function(x) if is_float(x) else x)
_register(_PREDICATES, lambda function, x: function(x))


@operator("clip", "_npi_clip", "_sparse_clip")
class Clip(SameShape):
    a_min: float
    a_max: float

    summary_attrs = ("a_min", "a_max")

    def lower(self, out: Target, data: Value) -> Value:
        check_supported(self.a_min <= self.a_max, "a_min above a_max")
        if is_float(data):
            return data.op("Clip", self.a_min, self.a_max)
        limits = np.iinfo(data.dtype)  # a bound may be infinite
        low, high = (int(min(max(x, limits.min), limits.max)) for x in (self.a_min, self.a_max))
        return data.op("Clip", low, high)


@operator("_npi_around")
class Around(SameShape):
    decimals: int = 0

    def lower(self, out: Target, data: Value) -> Value:
        check_supported(is_float(data) and abs(self.decimals) < 38, "rounding this input this far")
        scale = 10.0**self.decimals
        return (data * scale).op("Round") / scale


@operator("_contrib_quadratic")
class Quadratic(SameShape):
    a: float = 0.0
    b: float = 0.0
    c: float = 0.0

    def lower(self, out: Target, data: Value) -> Value:
        return numerics.polynomial(as_float32(data), (self.a, self.b, self.c)).cast(data.dtype)


@operator("_npi_nan_to_num")
class NanToNum(SameShape):
    nan: float = 0.0
    posinf: float | None = None
    neginf: float | None = None

    ignored_attrs = ("copy",)

    def lower(self, out: Target, data: Value) -> Value:
        if not is_float(data):
            return data
        largest = float(np.finfo(np.float32).max)
        high = largest if self.posinf is None else self.posinf
        low = -largest if self.neginf is None else self.neginf
        finite = data.op("IsInf").where((data > 0).where(data.like(high), low), data)
        return data.op("IsNaN").where(self.nan, finite)
