"""Tensors that depend on settings and shapes alone."""

import math

from numpy.typing import DTypeLike

from mxinspect.ops.attributes import Dtype, Ints
from mxinspect.ops.base import Operator, SameShape, Target, check_supported, operator
from mxinspect.ops.layout import build_diagonal_offsets
from mxinspect.ops.shapes import UNKNOWN, Partial, check_axis, from_legacy, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Constant(Operator):
    dtype: Dtype = "float32"

    inputs = ()
    ignored_attrs = ("ctx",)


@operator("_zeros")
class Filled(Constant):
    """A tensor filled with one value. A size of 0 is inferred from the layers that read it."""

    shape: Ints = ()

    summary_attrs = ("shape",)
    value = 0.0

    def infer_shape(self) -> Partial:
        return from_legacy(self.shape)

    def lower(self, out: Target) -> Value:
        return out.builder.full(out.shape, self.value, self.dtype)


@operator("_ones")
class Ones(Filled):
    value = 1.0


@operator("_full", "_npi_full")
class Full(Filled):
    value: float


@operator("_npi_zeros")
class NumpyZeros(Filled):
    def infer_shape(self) -> Partial:
        return tuple(max(size, UNKNOWN) for size in self.shape)


@operator("_npi_ones")
class NumpyOnes(NumpyZeros):
    value = 1.0


@operator("_eye")
class Eye(Constant):
    N: int
    M: int | None = 0
    k: int = 0

    def infer_shape(self) -> Shape:
        return self.N, self.M or self.N

    def lower(self, out: Target) -> Value:
        return build_diagonal_offsets(out, *out.shape).op("Equal", self.k).cast(self.dtype)


@operator("_npi_eye")
class NumpyEye(Eye):
    M: int | None = None

    def infer_shape(self) -> Shape:
        return self.N, self.N if self.M is None else self.M


def _build_range(out: Target, start: float, step: float, repeat: int, dtype: DTypeLike) -> Value:
    """Return start, start + step, ... in the output's shape, each value `repeat` times."""
    counter = out.builder.arange(math.prod(out.shape))
    counter = counter / repeat if repeat > 1 else counter
    return (counter.cast(dtype) * step + start).reshape(out.shape)


@operator("_arange")
@operator("_npi_arange")
class Arange(Constant):
    start: float
    stop: float | None = None
    step: float = 1.0
    repeat: int = 1
    infer_range: bool = False

    summary_attrs = ("start", "stop", "step")

    @property
    def limits(self) -> tuple[float, float | None]:
        """The start and the stop. As in Python's `range`, a single number is the stop."""
        is_single = self.stop is None and not self.infer_range
        return (0, self.start) if is_single else (self.start, self.stop)

    def infer_shape(self) -> Shape:
        require(self.step and self.repeat > 0, "step must not be 0, and repeat must be positive")
        start, stop = self.limits
        if stop is None:
            return (UNKNOWN,)
        return (max(math.ceil((stop - start) / self.step), 0) * self.repeat,)

    def lower(self, out: Target) -> Value:
        return _build_range(out, self.limits[0], self.step, self.repeat, self.dtype)


@operator("_linspace", "_npi_linspace")
class Linspace(Constant):
    start: float
    stop: float
    num: int
    endpoint: bool = True

    summary_attrs = ("start", "stop", "num")

    def infer_shape(self) -> Shape:
        require(self.num >= 0, "num must not be negative")
        return (self.num,)

    def lower(self, out: Target) -> Value:
        # MXNet works in float64, so our float32 could truncate to a different integer.
        check_supported(self.dtype.startswith("float"), f"dtype={self.dtype}")
        step = (self.stop - self.start) / max(self.num - 1 if self.endpoint else self.num, 1)
        return _build_range(out, self.start, step, 1, self.dtype)


@operator("_contrib_arange_like", "_npx_arange_like")
class ArangeLike(Operator):
    start: float = 0.0
    step: float = 1.0
    repeat: int = 1
    axis: int | None = None

    ignored_attrs = ("ctx",)
    summary_attrs = ("axis",)

    def infer_shape(self, data: Shape) -> Shape:
        require(self.repeat > 0, "repeat must be positive")
        return data if self.axis is None else (data[check_axis(self.axis, len(data))],)

    def lower(self, out: Target, data: Value) -> Value:
        return _build_range(out, self.start, self.step, self.repeat, data.dtype)


@operator("zeros_like", "_sparse_zeros_like")
class ZerosLike(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return out.builder.full(out.shape, 0, data.dtype)


@operator("ones_like")
class OnesLike(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return out.builder.full(out.shape, 1, data.dtype)


@operator("_npi_full_like")
class FullLike(SameShape):
    fill_value: float
    dtype: Dtype | None = None

    ignored_attrs = ("ctx",)

    def lower(self, out: Target, data: Value) -> Value:
        return out.builder.full(out.shape, self.fill_value, self.dtype or data.dtype)


@operator("shape_array", "_npx_shape_array")
class ShapeArray(Operator):
    def infer_shape(self, data: Shape) -> Shape:
        return (len(data),)

    def lower(self, out: Target, data: Value) -> Value:
        return out.builder.integers(data.shape)


@operator("size_array")
class SizeArray(Operator):
    def infer_shape(self, data: Shape) -> Shape:
        return (1,)

    def lower(self, out: Target, data: Value) -> Value:
        return out.builder.integers([math.prod(data.shape)])
