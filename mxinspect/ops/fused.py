"""MKLDNN's fused operators, in floats or quantised."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from mxinspect.errors import CheckpointError
from mxinspect.ops.activation import Activation, LeakyReLU
from mxinspect.ops.base import REGISTRY, InnerNode, Operator, SameShape, Target, operator, supported
from mxinspect.ops.dense import FullyConnected
from mxinspect.ops.integers import (
    MOST_INT32,
    Range,
    in_steps,
    product_range,
    rounded,
    stored,
    weight_scales,
)
from mxinspect.ops.numerics import real, round_half_away
from mxinspect.ops.ranged import Ranged, Ranges, prefixed
from mxinspect.ops.sequence import SelfAttentionScores, SelfAttentionValues
from mxinspect.program.builder import Value


class Fused(Ranged):
    """Its subgraph holds the ordinary operator, whose settings it takes, and what follows it."""

    quantized: bool = False
    enable_float_output: bool = False

    # The subgraph says the same.
    ignored = "with_act with_relu with_postsum_act with_postsum_relu with_eltwise".split()

    def __init__(self, attrs: Mapping[str, str], inner: Sequence[InnerNode] = ()) -> None:
        known = [(REGISTRY[op].kind, kept) for op, kept in inner if op in REGISTRY]
        own = [kept for kind, kept in known if isinstance(self, kind)]
        if not own:
            raise CheckpointError("its subgraph lacks the operator that it fuses")
        super().__init__({**own[0], **attrs})
        self.followers = [kind(kept) for kind, kept in known if not isinstance(self, kind)]
        self._strangers = [op for op, _ in inner if op not in REGISTRY and op != "null"]

    @property
    def is_quantised(self) -> bool:
        return self.quantized

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return prefixed(*self.operands)

    @property
    def ranges(self) -> Sequence[str]:
        return self.quantised_ranges if self.quantized else ()

    @property
    def outputs(self) -> Sequence[str]:
        return super().outputs if self.quantized and not self.enable_float_output else ("output",)

    def lower(self, *target_and_inputs: Any, **_: Any) -> Any:
        out, *inputs = target_and_inputs
        supported(not self._strangers, f"a subgraph with {', '.join(self._strangers)}")
        is_torn = self.is_calibrated and self.enable_float_output
        supported(not is_torn, "a calibrated range together with a float output")
        return super().lower(out, *inputs) if self.quantized else self.in_floats(out, *inputs)

    def in_floats(self, out: Target, *operands: Value) -> Value:
        return applied(self.followers, out, self.ordinary(out, *operands))

    def finished(
        self, out: Target, sums: Value, left: Value, right: Value, whole: Range
    ) -> Sequence[Value]:
        """Sums of products of two tensors with these scales, and the range `whole`, as outputs."""
        if self.enable_float_output:
            return [applied(self.followers, out, 1 / left / right * sums)]
        if not self.is_calibrated:
            return stored(applied(self.followers, out, sums), np.int32), *whole
        bounds, dtype = self.calibrated_range(out), self.result_type
        if not self.followers:
            return stored(bounds.scale(dtype) / left / right * sums, dtype), *bounds
        result = applied(self.followers, out, 1 / left / right * sums)
        return stored(result * bounds.scale(dtype), dtype), *bounds

    @property
    def result_type(self) -> str:
        return "int8"


@operator("_sg_mkldnn_fully_connected")
class FusedFullyConnected(Fused, FullyConnected):
    channel_wise_quantize: bool | None = None

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return prefixed("data") if self.channel_wise_quantize else super().quantised_ranges

    @property
    def result_type(self) -> str:
        is_signed = not self.followers or act_type(self.followers[0]) in ("tanh", "elu", "gelu")
        return "int8" if is_signed else "uint8"

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        data, weight, *biases = operands
        data_scale = ranges[0].scale(data.dtype)
        if self.channel_wise_quantize:
            supported(self.is_calibrated or self.enable_float_output, "an uncalibrated output")
            scale = weight_scales(weight, biases, data_scale, per_filter=True)
            weight = in_steps(weight, scale)
            biases = [rounded(b * (scale * data_scale), np.int32) for b in biases]
        else:
            weight, scale = real(weight), ranges[1].scale(np.int8)
            if biases:  # the weights give way if it would not fit in an int32
                bias_scale = ranges[2].scale(np.int8)
                wanted = data_scale * scale / bias_scale
                factor = wanted.op("Min", MOST_INT32 / 2 / ranges[2].reach / bias_scale)
                biases = [round_half_away(real(biases[0]) * factor)]
                weight, scale = (
                    round_half_away(weight * (factor / wanted)),
                    scale * (factor / wanted),
                )
        sums = self.ordinary(out, real(data), weight, *biases)
        whole = product_range(ranges[:2][-1], ranges[0], data.dtype)
        return self.finished(out, sums, data_scale, scale, whole)


@operator("_sg_mkldnn_selfatt_qk")
class FusedAttentionScores(Fused, SelfAttentionScores):
    quantised_ranges = prefixed("qkv")

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        supported(self.is_calibrated or self.enable_float_output, "an uncalibrated output")
        sums, scale = self.ordinary(out, real(operands[0])), ranges[0].scale(np.int8)
        return self.finished(out, sums, scale, scale, ranges[0])


@operator("_sg_mkldnn_selfatt_valatt")
class FusedAttentionValues(Fused, SelfAttentionValues):
    quantised_ranges = prefixed("qkv", "attention")

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        left, right = (each.scale(x.dtype) for x, each in zip(operands, ranges, strict=True))
        sums = self.ordinary(out, *map(real, operands))
        return self.finished(out, sums, left, right, product_range(ranges[0], ranges[1], np.uint8))


def act_type(follower: Operator | None) -> str | None:
    return follower.act_type if isinstance(follower, Activation | LeakyReLU) else None


def applied(followers: Sequence[Operator], out: Target, result: Value) -> Value:
    for follower in followers:
        is_activation = isinstance(follower, SameShape | LeakyReLU) and len(follower.inputs) == 1
        supported(is_activation, "a fused operator that is no activation")
        result = cast(Value, follower.lower(out, result)).shaped(out.shape)
    return result
