"""Turning floats into integers with a range, and back, as MXNet's MKLDNN kernels do."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from mxinspect.ops.base import SameShape, Target, numbered, operator, supported
from mxinspect.ops.integers import MOST_INT32, Range, steps, stored
from mxinspect.ops.numerics import is_float, real
from mxinspect.ops.ranged import Ranged, Ranges
from mxinspect.program.builder import Value

_OutType: TypeAlias = Literal["auto", "int8", "uint8"]


class Measuring(Ranged, SameShape):
    """Without calibration it takes its range from the data."""

    @property
    def measures_batch(self) -> bool:
        return not self.is_calibrated

    def range_for(self, out: Target, data: Value) -> Range:
        return self.calibrated_range(out) if self.is_calibrated else Range.of(data)


@operator("_contrib_quantize")
class Quantise(Ranged, SameShape):
    out_type: Literal["int8", "uint8"] = "uint8"

    ranges = ("min_range", "max_range")
    outputs = numbered("output", 3)

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        (data,), (bounds,) = operands, ranges
        integers = stored(data * (int(steps(self.out_type)) / bounds.reach), self.out_type)
        return integers, *(Range.around_zero(bounds.reach) if self.out_type == "int8" else bounds)


@operator("_contrib_quantize_v2")
class QuantiseCalibrated(Measuring):
    out_type: _OutType = "int8"

    ranges: Sequence[str] = ()
    outputs = numbered("output", 3)

    @property
    def result_type(self) -> str:
        if self.out_type != "auto":
            return self.out_type
        return "uint8" if self.is_calibrated and (self.min_calib_range or 0) >= 0 else "int8"

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        (data,), dtype = operands, self.result_type
        if not is_float(data):
            supported(data.dtype == dtype, f"passing {data.dtype} on as {dtype}")
            ends = (-steps(dtype) * (dtype == "int8"), steps(dtype))
            whole = [out.builder.constant(np.array([end], np.float32)) for end in ends]
            return data, *(self.calibrated_range(out) if self.is_calibrated else whole)
        bounds = self.range_for(out, data)
        integers = stored(data * bounds.scale(dtype), dtype)
        return integers, *(Range.around_zero(bounds.reach) if dtype == "int8" else bounds)


@operator("_contrib_requantize")
class Requantise(QuantiseCalibrated):
    ranges = ("min_range", "max_range")

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        data, step, dtype = real(operands[0]), ranges[0].reach / MOST_INT32, self.result_type
        reach = self.range_for(out, data * step).reach
        integers = stored(data * (step * (int(steps(dtype)) / reach)), dtype)
        return integers, -reach if dtype == "int8" else reach * 0, reach


@operator("_contrib_quantize_asym")
class QuantiseAsymmetric(Measuring):
    ranges = ()
    outputs = ("output", "scale", "shift")

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        (data,) = operands
        supported(is_float(data), "an input of integers")
        low, high = self.range_for(out, data)
        scale = 255 / (high - low)
        shift = 255 - high * scale
        return stored(data * scale + shift, np.uint8), scale, shift


@operator("_contrib_dequantize")
class Dequantise(Ranged, SameShape):
    ranges = ("min_range", "max_range")
    outputs = ("output",)
    ignored = ("out_type",)  # always float32

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        return [real(operands[0]) * (ranges[0].reach / steps(operands[0].dtype))]
