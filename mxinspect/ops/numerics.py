"""Element-wise functions that ONNX lacks, or defines differently from MXNet."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mxinspect.ops.base import check_supported
from mxinspect.program.builder import Value

# M. Giles, "Approximating the erfinv function" (2011): the single-precision polynomials.
_ERFINV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERFINV_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def is_float(x: Value) -> bool:
    return x.dtype.kind == "f"


def as_float32(x: Value) -> Value:
    return x.cast(np.float32)


def as_bool(x: Value) -> Value:
    """Return whether each element is not zero."""
    return x.cast(np.bool_)


def require_bool(x: Value) -> Value:
    """Return `x`, or raise UnsupportedError if it is not boolean."""
    check_supported(x.dtype == np.bool_, "a bitwise operation on integers")
    return x


def widen(x: Value) -> Value:
    """Cast bool and the 8-bit dtypes, for which runtimes lack many kernels, to int32."""
    # Casting a result back wraps it to the same value as 8-bit arithmetic would give.
    return x.cast(np.int32) if x.dtype.itemsize == 1 else x


def promote(*values: Value) -> list[Value]:
    """Cast values to a common dtype. Unlike NumPy, MXNet prefers any float to any integer."""
    dtype = np.result_type(*(value.dtype for value in values))
    return [value.cast(dtype) for value in values]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial whose coefficients are given from the highest power down."""
    first, *rest = coefficients
    return reduce(lambda total, term: total * x + term, rest, x.like(first))


def trunc(x: Value) -> Value:
    return (x < 0).where(x.op("Ceil"), x.op("Floor"))


def round_half_away(x: Value) -> Value:
    whole = trunc(x)  # adding 0.5 first would round up the float just below a half
    return (abs(x - whole) >= 0.5).where(whole + x.op("Sign"), whole)


def round_half_down(x: Value) -> Value:
    below, above = x.op("Floor"), x.op("Ceil")
    return (x - below <= above - x).where(below, above)


def sign(x: Value) -> Value:
    """Return −1, 0 or 1 for each element, and 0 for NaN."""
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def cbrt(x: Value) -> Value:
    return x.op("Sign") * abs(x).op("Pow", 1 / 3)


def expm1(x: Value) -> Value:
    return (x / 2).op("Tanh") * (x.op("Exp") + 1)  # exp(x) - 1 would lose a small x


def log1p(x: Value) -> Value:
    return (abs(x) < 0.01).where(polynomial(x, (1 / 3, -1 / 2, 1)) * x, (x + 1).op("Log"))


def erfinv(x: Value) -> Value:
    w = -((1 - x) * (1 + x)).op("Log")
    tails = abs(polynomial(w.op("Sqrt") - 3, _ERFINV_TAILS))  # abs keeps the sign of infinity
    return (w < 5).where(polynomial(w - 2.5, _ERFINV_CENTRE), tails) * x


def gammaln(x: Value) -> Value:
    """Compute log |Γ(x)| from Stirling's series at |x| + 3, the recurrence and the reflection."""
    size = abs(x)
    z = size + 3
    series = polynomial(1 / (z * z), (1 / 1260, -1 / 360, 1 / 12)) / z
    positive = (z - 0.5) * z.op("Log") - z + math.log(2 * math.pi) / 2 + series
    for step in range(3):
        positive = positive - (size + step).op("Log")
    sine = abs(((x - x.op("Round")) * math.pi).op("Sin"))
    return (x < 0).where((math.pi / (size * sine)).op("Log") - positive, positive)


def gamma_function(x: Value) -> Value:
    floor = x.op("Floor")
    signs = x.op("Equal", floor).where(math.nan, 1 - 2 * modulo(floor, x.like(2)))
    return (x < 0).where(signs, 1) * gammaln(x).op("Exp")


def modulo(a: Value, b: Value) -> Value:
    """Compute a mod b. The result has the divisor's sign, and is 0 where the divisor is 0."""
    by_zero = b.op("Equal", 0)
    if not is_float(a):
        return a.op("Mod", by_zero.where(1, b))
    rest = a.op("Mod", b, fmod=1)
    return by_zero.where(0, (rest * b.op("Sign") < 0).where(rest + b, rest))


def hypot(a: Value, b: Value) -> Value:
    a, b = abs(as_float32(a)), abs(as_float32(b))
    large, small = a.op("Max", b), a.op("Min", b)
    ratio = small.op("Equal", large).where(1, small / large)  # the squares could overflow
    return large * (ratio * ratio + 1).op("Sqrt")


def copysign(a: Value, b: Value) -> Value:
    """Return `a` with the sign of `b`. As in MXNet, -0.0 counts as positive."""
    return (b < 0).where(-abs(a), abs(a))


def arctan2(y: Value, x: Value) -> Value:
    y, x = as_float32(y), as_float32(x)
    size_y, size_x = abs(y), abs(x)
    acute = size_y.op("Equal", 0).where(0, (size_y / size_x).op("Atan"))
    angle = _has_sign_bit(x).where(math.pi - acute, acute)
    return _has_sign_bit(y).where(-angle, angle)


def _has_sign_bit(x: Value) -> Value:
    return x + 1 / x < 0
