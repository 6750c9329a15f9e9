"""Quantising, dequantising and operators on quantised tensors, as MXNet's MKLDNN kernels do."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from mxinspect.ops.activation import Activation
from mxinspect.ops.base import SameShape, Target, check_supported, number_names, operator
from mxinspect.ops.convolution import Convolution
from mxinspect.ops.dense import Embedding, FullyConnected
from mxinspect.ops.integers import (
    INT32_LIMIT,
    Range,
    count_levels,
    get_product_range,
    quantise_to,
    round_to,
)
from mxinspect.ops.joining import Concat
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.ops.numerics import as_float32, is_float, trunc
from mxinspect.ops.pooling import Pooling
from mxinspect.ops.ranged import Ranged, Ranges, Values, prefix_min_max, suffix_min_max
from mxinspect.ops.recurrent import Rnn
from mxinspect.ops.reshape import Flatten
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape

_OutType: TypeAlias = Literal["auto", "int8", "uint8"]


class RangeMeasuring(Ranged, SameShape):
    """A quantiser that measures the range of its data, unless it has a calibrated range."""

    @property
    def has_batch_range(self) -> bool:
        return not self.is_calibrated

    def choose_range(self, out: Target, data: Value) -> Range:
        """Return the calibrated range, or else the range of the data."""
        return self.get_calibrated_range(out) if self.is_calibrated else Range.measure(data)


@operator("_contrib_quantize")
class Quantise(Ranged, SameShape):
    out_type: Literal["int8", "uint8"] = "uint8"

    range_inputs = ("min_range", "max_range")
    outputs = number_names("output", 3)

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        (data,), (bounds,) = operands, ranges
        scale = int(count_levels(self.out_type)) / bounds.max_abs
        integers = quantise_to(data * scale, self.out_type)
        return integers, *(Range.around_zero(bounds.max_abs) if self.out_type == "int8" else bounds)


@operator("_contrib_quantize_v2")
class QuantiseCalibrated(RangeMeasuring):
    out_type: _OutType = "int8"

    outputs = number_names("output", 3)

    @property
    def range_inputs(self) -> Sequence[str]:
        return ()

    @property
    def result_dtype(self) -> str:
        if self.out_type != "auto":
            return self.out_type
        return "uint8" if self.is_calibrated and (self.min_calib_range or 0) >= 0 else "int8"

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        (data,), dtype = operands, self.result_dtype
        if not is_float(data):
            check_supported(data.dtype == dtype, f"passing {data.dtype} on as {dtype}")
            ends = (-count_levels(dtype) if dtype == "int8" else -0.0, count_levels(dtype))
            whole = [out.builder.constant(np.array([end], np.float32)) for end in ends]
            return data, *(self.get_calibrated_range(out) if self.is_calibrated else whole)
        bounds = self.choose_range(out, data)
        integers = quantise_to(data * bounds.get_scale(dtype), dtype)
        return integers, *(Range.around_zero(bounds.max_abs) if dtype == "int8" else bounds)


@operator("_contrib_requantize")
class Requantise(QuantiseCalibrated):
    range_inputs = ("min_range", "max_range")

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        data, dtype = as_float32(operands[0]), self.result_dtype
        step = ranges[0].max_abs / INT32_LIMIT
        max_abs = self.choose_range(out, data * step).max_abs
        integers = quantise_to(data * (step * (int(count_levels(dtype)) / max_abs)), dtype)
        return integers, -max_abs if dtype == "int8" else max_abs * 0, max_abs


@operator("_contrib_quantize_asym")
class QuantiseAsymmetric(RangeMeasuring):
    range_inputs = ()
    outputs = ("output", "scale", "shift")

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        (data,) = operands
        check_supported(is_float(data), "an input of integers")
        low, high = self.choose_range(out, data)
        scale = 255 / (high - low)
        shift = 255 - high * scale
        return quantise_to(data * scale + shift, np.uint8), scale, shift


@operator("_contrib_dequantize")
class Dequantise(Ranged, SameShape):
    range_inputs = ("min_range", "max_range")
    outputs = ("output",)
    ignored_attrs = ("out_type",)  # always float32

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        return [as_float32(operands[0]) * (ranges[0].max_abs / count_levels(operands[0].dtype))]


@operator("_contrib_quantized_act")
class QuantisedActivation(Ranged, Activation):
    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        is_signed = operands[0].dtype == np.int8
        check_supported(is_signed, "a uint8 input, which MXNet misreads as int8,")
        return super().lower_quantised(out, operands, ranges)


@operator("_contrib_quantized_flatten")
class QuantisedFlatten(Ranged, Flatten):
    pass


@operator("_contrib_quantized_pooling")
class QuantisedPooling(Ranged, Pooling):
    def _count_averaged(self, sizes: Shape, counts: Shape) -> Array:
        """Return how many elements each window averages, with the overhang of "full" as padding."""
        if self.count_include_pad is False:
            return super()._count_averaged(sizes, counts)
        return np.array(math.prod(self.kernel))


@operator("_contrib_quantized_batch_norm")
class QuantisedBatchNorm(Ranged, BatchNorm):
    range_inputs = prefix_min_max("data")

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        check_supported(self.is_calibrated, "a BatchNorm without a calibrated range")
        data, gamma, beta, mean, var = operands
        bounds = self.get_calibrated_range(out)
        to_signed = count_levels(np.int8) / count_levels(data.dtype)
        signed = round_to(as_float32(data) * to_signed, np.int8)
        gain = gamma / (var + self.eps).op("Sqrt")  # this kernel ignores fix_gamma
        # The kernel then normalises once more, by a variance of 1.
        slope = gain * ranges[0].max_abs / bounds.max_abs / math.sqrt(1 + self.eps)
        offset = (beta - mean * gain) * bounds.get_scale(np.int8)
        result = (signed.moveaxis(self.axis, -1) * slope + offset).moveaxis(-1, self.axis)
        return quantise_to(result, np.int8), *bounds


@operator("_contrib_quantized_conv")
class QuantisedConvolution(Ranged, Convolution):
    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        is_unsigned = operands[0].dtype == np.uint8
        check_supported(is_unsigned, "an int8 input, which only a GPU kernel takes,")
        sums = self.lower_base(out, *map(as_float32, operands))
        return quantise_to(sums, np.int32), *get_product_range(*ranges[:2])


@operator("_contrib_quantized_fully_connected")
class QuantisedFullyConnected(Ranged, FullyConnected):
    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        data, weight, *biases = operands
        scale = ranges[0].get_scale(data.dtype) * ranges[1].get_scale(np.int8)
        biases = [
            trunc(as_float32(b) * (scale * ranges[2].max_abs / count_levels(np.int8)))
            for b in biases
        ]
        sums = self.lower_base(out, as_float32(data), as_float32(weight), *biases)
        return quantise_to(sums, np.int32), *get_product_range(ranges[1], ranges[0], data.dtype)


@operator("_contrib_quantized_embedding")
class QuantisedEmbedding(Ranged, Embedding):
    range_inputs = prefix_min_max("weight")

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        return self.lower_base(out, *operands), *ranges[0]


@operator("_contrib_quantized_concat")
class QuantisedConcat(Ranged, Concat):
    @property
    def range_inputs(self) -> Sequence[str]:
        return suffix_min_max(*self.operand_inputs)

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        lows, highs = zip(*ranges, strict=True)
        bounds = Range(lows[0].op("Min", *lows[1:], 0), highs[0].op("Max", *highs[1:], 0))
        dtype = _choose_common_dtype(operands)
        parts = _rescale(operands, ranges, bounds.get_scale(dtype))
        return quantise_to(self.lower_base(out, *parts), dtype), *bounds


@operator("_contrib_quantized_rnn")
class QuantisedRnn(Ranged, Rnn):
    range_inputs = prefix_min_max("data")
    is_lowered = False  # MXNet 1.9.1's own kernel fails, so there is nothing to compare with

    @property
    def outputs(self) -> Sequence[str]:
        states = ("state_output", "statecell_ouput")  # MXNet's spelling
        return ("output", *states) if self.state_outputs else ("output",)

    def infer_shape(self, *inputs: Any, **_: Any) -> Any:
        """Return the shapes of a plain RNN, since this operator outputs no range."""
        return Rnn.infer_shape(self, *inputs)


class QuantisedPair(Ranged, SameShape):
    operand_inputs = ("lhs", "rhs")
    range_inputs = suffix_min_max("lhs", "rhs")


@operator("_contrib_quantized_elemwise_add")
class QuantisedSum(QuantisedPair):
    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        if self.is_calibrated:
            bounds, dtype = self.get_calibrated_range(out), _choose_common_dtype(operands)
        else:
            bounds, dtype = Range.around_zero(ranges[0].max_abs + ranges[1].max_abs), "int32"
        terms = _rescale(operands, ranges, bounds.get_scale(dtype))
        if operands[0].dtype != operands[1].dtype:  # the unsigned one is first stored as int8
            unsigned = 1 if operands[1].dtype == np.uint8 else 0
            terms[unsigned] = round_to(terms[unsigned], np.int8)
        return quantise_to(terms[0] + terms[1], dtype), *bounds


@operator("_contrib_quantized_elemwise_mul")
class QuantisedProduct(QuantisedPair):
    enable_float_output: bool = False

    @property
    def outputs(self) -> Sequence[str]:
        return ("output",) if self.enable_float_output else super().outputs

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        product = as_float32(operands[0]) * as_float32(operands[1])
        left, right = (each.get_scale(np.int8) for each in ranges)
        if self.enable_float_output:
            return [product / (left * right)]
        if not self.is_calibrated:
            return product.cast(np.int32), *get_product_range(*ranges[:2])
        bounds = self.get_calibrated_range(out)
        scaled = product * (bounds.get_scale(np.int8) / left / right)
        return scaled.cast(np.int32).cast(np.int8), *bounds  # this kernel truncates, and wraps


def _choose_common_dtype(operands: Values) -> str:
    """Return uint8 if all operands are uint8, and otherwise int8."""
    return "uint8" if all(each.dtype == np.uint8 for each in operands) else "int8"


def _rescale(operands: Values, ranges: Ranges, scale: Value) -> list[Value]:
    """Convert each quantised operand from its own scale to `scale`, without rounding."""
    pairs = zip(operands, ranges, strict=True)
    return [as_float32(x) * (scale / bounds.get_scale(x.dtype)) for x, bounds in pairs]
