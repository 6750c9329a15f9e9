"""Ordinary operators on quantised tensors, as MXNet's MKLDNN kernels compute them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxinspect.ops.activation import Activation
from mxinspect.ops.base import SameShape, Target, operator, supported
from mxinspect.ops.convolution import Convolution
from mxinspect.ops.dense import Embedding, FullyConnected
from mxinspect.ops.integers import Range, product_range, rounded, steps, stored
from mxinspect.ops.joining import Concat
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.ops.numerics import real, trunc
from mxinspect.ops.pooling import Pooling
from mxinspect.ops.ranged import EachRanged, Ranged, Ranges, prefixed, suffixed
from mxinspect.ops.recurrent import Rnn
from mxinspect.ops.reshape import Flatten
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape


@operator("_contrib_quantized_act")
class QuantisedActivation(Ranged, Activation):
    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        supported(operands[0].dtype == np.int8, "a uint8 input, which MXNet misreads as int8,")
        return super().compute(out, operands, ranges)


@operator("_contrib_quantized_flatten")
class QuantisedFlatten(Ranged, Flatten):
    pass


@operator("_contrib_quantized_pooling")
class QuantisedPooling(Ranged, Pooling):
    def _divisors(self, sizes: Shape, counts: Shape) -> Array:
        """Here the overhang of "full" counts like padding."""
        if self.count_include_pad is False:
            return super()._divisors(sizes, counts)
        return np.array(math.prod(self.kernel))


@operator("_contrib_quantized_batch_norm")
class QuantisedBatchNorm(Ranged, BatchNorm):
    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        supported(self.is_calibrated, "a BatchNorm without a calibrated range")
        data, gamma, beta, mean, var = operands
        bounds = self.calibrated_range(out)
        signed = rounded(real(data) * (steps(np.int8) / steps(data.dtype)), np.int8)
        gain = gamma / (var + self.eps).op("Sqrt")  # here fix_gamma counts for nothing
        # The kernel then normalises once more, by a variance of 1.
        slope = gain * ranges[0].reach / bounds.reach / math.sqrt(1 + self.eps)
        offset = (beta - mean * gain) * bounds.scale(np.int8)
        result = (signed.moveaxis(self.axis, -1) * slope + offset).moveaxis(-1, self.axis)
        return stored(result, np.int8), *bounds


@operator("_contrib_quantized_conv")
class QuantisedConvolution(EachRanged, Convolution):
    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        supported(operands[0].dtype == np.uint8, "an int8 input, which only a GPU kernel takes,")
        sums = self.ordinary(out, *map(real, operands))
        return stored(sums, np.int32), *product_range(*ranges[:2])


@operator("_contrib_quantized_fully_connected")
class QuantisedFullyConnected(EachRanged, FullyConnected):
    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        data, weight, *biases = operands
        scale = ranges[0].scale(data.dtype) * ranges[1].scale(np.int8)
        biases = [trunc(real(b) * (scale * ranges[2].reach / steps(np.int8))) for b in biases]
        sums = self.ordinary(out, real(data), real(weight), *biases)
        return stored(sums, np.int32), *product_range(ranges[1], ranges[0], data.dtype)


@operator("_contrib_quantized_embedding")
class QuantisedEmbedding(Ranged, Embedding):
    ranges = prefixed("weight")

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        return self.ordinary(out, *operands), *ranges[0]


@operator("_contrib_quantized_concat")
class QuantisedConcat(Ranged, Concat):
    @property
    def ranges(self) -> Sequence[str]:
        return suffixed(*self.operands)

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        lows, highs = zip(*ranges, strict=True)
        bounds = Range(lows[0].op("Min", *lows[1:], 0), highs[0].op("Max", *highs[1:], 0))
        dtype = _common_type(operands)
        parts = _rescaled(operands, ranges, bounds.scale(dtype))
        return stored(self.ordinary(out, *parts), dtype), *bounds


@operator("_contrib_quantized_rnn")
class QuantisedRnn(Ranged, Rnn):
    is_lowered = False  # MXNet 1.9.1's own kernel fails, so there is nothing to compare with

    @property
    def outputs(self) -> Sequence[str]:
        states = ("state_output", "statecell_ouput")  # MXNet's spelling
        return ("output", *states) if self.state_outputs else ("output",)

    def infer(self, *inputs: Any, **_: Any) -> Any:
        return Rnn.infer(self, *inputs)


class QuantisedPair(Ranged, SameShape):
    operands = ("lhs", "rhs")
    ranges = suffixed("lhs", "rhs")


@operator("_contrib_quantized_elemwise_add")
class QuantisedSum(QuantisedPair):
    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        if self.is_calibrated:
            bounds, dtype = self.calibrated_range(out), _common_type(operands)
        else:
            bounds, dtype = Range.around_zero(ranges[0].reach + ranges[1].reach), "int32"
        terms = _rescaled(operands, ranges, bounds.scale(dtype))
        if operands[0].dtype != operands[1].dtype:  # the unsigned one is first stored as int8
            unsigned = int(operands[1].dtype == np.uint8)
            terms[unsigned] = rounded(terms[unsigned], np.int8)
        return stored(terms[0] + terms[1], dtype), *bounds


@operator("_contrib_quantized_elemwise_mul")
class QuantisedProduct(QuantisedPair):
    enable_float_output: bool = False

    @property
    def outputs(self) -> Sequence[str]:
        return ("output",) if self.enable_float_output else super().outputs

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        product = real(operands[0]) * real(operands[1])
        left, right = (each.scale(np.int8) for each in ranges)
        if self.enable_float_output:
            return [product / (left * right)]
        if not self.is_calibrated:
            return product.cast(np.int32), *product_range(*ranges[:2])
        bounds = self.calibrated_range(out)
        scaled = product * (bounds.scale(np.int8) / left / right)
        return scaled.cast(np.int32).cast(np.int8), *bounds  # this kernel truncates, and wraps


def _common_type(operands: Sequence[Value]) -> str:
    return "uint8" if all(each.dtype == np.uint8 for each in operands) else "int8"


def _rescaled(operands: Sequence[Value], ranges: Ranges, scale: Value) -> list[Value]:
    return [real(x) * (scale / r.scale(x.dtype)) for x, r in zip(operands, ranges, strict=True)]
