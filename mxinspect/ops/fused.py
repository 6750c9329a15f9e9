"""MKLDNN's fused operators, in floats or quantised."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from mxinspect.errors import CheckpointError
from mxinspect.ops.activation import Activation, LeakyReLU
from mxinspect.ops.base import (
    REGISTRY,
    InnerNode,
    Operator,
    SameShape,
    Target,
    check_supported,
    operator,
)
from mxinspect.ops.convolution import Convolution
from mxinspect.ops.dense import FullyConnected
from mxinspect.ops.integers import (
    INT32_LIMIT,
    Range,
    choose_weight_scales,
    get_product_range,
    multiply_add,
    quantise_to,
    quantise_weight,
    round_to,
)
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.ops.numerics import as_float32, round_half_away
from mxinspect.ops.ranged import Ranged, Ranges, Values, prefix_min_max, suffix_min_max
from mxinspect.ops.sequence import SelfAttentionScores, SelfAttentionValues
from mxinspect.ops.unary import Clip
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_NEVER_NEGATIVE = ("relu", "sigmoid", "softrelu")


class Fused(Ranged):
    """An operator whose subgraph has a plain operator, which gives the attributes, and post-ops."""

    quantized: bool = False
    enable_float_output: bool = False

    # These only repeat what the subgraph holds.
    ignored_attrs = "with_act with_relu with_postsum_act with_postsum_relu with_eltwise".split()

    def __init__(self, attrs: Mapping[str, str], inner: Sequence[InnerNode] = ()) -> None:
        """Parse the attributes of the main operator in the subgraph, and collect its post-ops."""
        known = [(REGISTRY[op].kind, its_attrs) for op, its_attrs in inner if op in REGISTRY]
        own = [its_attrs for kind, its_attrs in known if isinstance(self, kind)]
        if not own:
            raise CheckpointError("its subgraph lacks the operator that it fuses")
        super().__init__({**own[0], **attrs})
        self.post_ops = [kind(its_attrs) for kind, its_attrs in known if not isinstance(self, kind)]
        self._unknown_ops = [op for op, _ in inner if op not in REGISTRY and op != "null"]

    @property
    def is_quantised(self) -> bool:
        return self.quantized

    @property
    def quantised_ranges(self) -> Sequence[str]:
        """The names of the range inputs that the operator has when it is quantised."""
        return super().range_inputs

    @property
    def range_inputs(self) -> Sequence[str]:
        return self.quantised_ranges if self.quantized else ()

    @property
    def outputs(self) -> Sequence[str]:
        return super().outputs if self.quantized and not self.enable_float_output else ("output",)

    def lower(self, *target_and_inputs: Any, **_: Any) -> Any:
        """Record the fused operator, in integers if it is quantised and otherwise in floats."""
        out, *inputs = target_and_inputs
        check_supported(not self._unknown_ops, f"a subgraph with {', '.join(self._unknown_ops)}")
        is_contradictory = self.is_calibrated and self.enable_float_output
        check_supported(not is_contradictory, "a calibrated range together with a float output")
        if self.quantized:
            return super().lower(out, *inputs)
        return self.lower_unquantised(out, *inputs)

    def lower_unquantised(self, out: Target, *operands: Value) -> Value:
        """Record the operator and its post-ops in floats."""
        return apply_activations(self.post_ops, out, self.lower_base(out, *operands))

    def requantise(
        self, out: Target, sums: Value, left: Value, right: Value, int32_range: Range
    ) -> Values:
        """Convert sums of products of tensors with scales `left` and `right` to the outputs."""
        if self.enable_float_output:
            return [apply_activations(self.post_ops, out, 1 / left / right * sums)]
        if not self.is_calibrated:
            return quantise_to(apply_activations(self.post_ops, out, sums), np.int32), *int32_range
        bounds, dtype = self.get_calibrated_range(out), self.result_dtype
        if not self.post_ops:
            return quantise_to(bounds.get_scale(dtype) / left / right * sums, dtype), *bounds
        result = apply_activations(self.post_ops, out, 1 / left / right * sums)
        return quantise_to(result * bounds.get_scale(dtype), dtype), *bounds

    @property
    def result_dtype(self) -> str:
        return "int8"


@operator("_sg_mkldnn_conv")
class FusedConvolution(Fused, Convolution):
    """A convolution, then any of BatchNorm, an activation, a sum and another activation."""

    with_bn: bool = False
    with_sum: bool = False

    auxiliary_inputs = ("mean", "var")

    @property
    def operand_inputs(self) -> Sequence[str]:
        norm = ("gamma", "beta", *self.auxiliary_inputs) if self.with_bn else ()
        return (*super().operand_inputs, *norm, *(("sum",) if self.with_sum else ()))

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return suffix_min_max("data", "sum") if self.with_sum else suffix_min_max("data")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *suffix_min_max("output"))[: len(super().outputs)]

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        weight, per_filter = super().infer_parameter_shapes(data)
        special = {"weight": weight, "sum": Convolution.infer_shape(self, data)}
        return [special.get(name, per_filter) for name in self.operand_inputs[1:]]

    @property
    def result_dtype(self) -> str:
        if not self.is_calibrated:
            return "int32"
        last = self.post_ops[-1] if self.post_ops else None
        is_unsigned = isinstance(last, Clip) or get_act_type(last) in _NEVER_NEGATIVE
        return "uint8" if is_unsigned else "int8"

    def lower_unquantised(self, out: Target, *operands: Value) -> Value:
        result = self.lower_base(out, operands[0], *self._fold_batch_norm(operands))
        return self._apply_post_ops(out, result, operands[-1].__add__, result.like(1))

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        check_supported(not self.enable_float_output, "enable_float_output")
        data, dtype = operands[0], self.result_dtype
        data_scale = ranges[0].get_scale(data.dtype)
        unrounded, *biases = self._fold_batch_norm(operands)
        scales = choose_weight_scales(unrounded, biases, data_scale, per_filter=self.is_calibrated)
        rounding_scales = scales
        if self.num_group > 1:  # MXNet rounds all the weights of group g by the scale of filter g
            group = np.arange(self.num_filter) * self.num_group // self.num_filter
            rounding_scales = scales.gather(out.builder.constant(group), 0)
        weight = quantise_weight(unrounded, rounding_scales)
        biases = [round_to(b * (scales * data_scale), np.int32) for b in biases]
        result = self.lower_base(out, as_float32(data), weight, *biases)
        if self.is_calibrated:
            bounds = self.get_calibrated_range(out)
            scale = bounds.get_scale(dtype)
            along_channels = (self.num_filter, *[1] * len(self.kernel))
            # The scale comes first, or ONNX Runtime would fold it into the integer weights.
            result = (scale / data_scale / scales).reshape(along_channels) * result
        else:
            bounds = get_product_range(Range.measure(unrounded), ranges[0], data.dtype)
            scale = data_scale * scales.slice(0, 0, 1)
        # With a sum, the result saturates in the addend's dtype, and is then cast to its own.
        addend = operands[-1]
        saturation_dtype = addend.dtype if self.with_sum and self.is_calibrated else dtype

        def add_sum_input(total: Value) -> Value:
            return multiply_add(
                as_float32(addend), scale / ranges[1].get_scale(addend.dtype), total
            )

        result = self._apply_post_ops(out, result, add_sum_input, scale)
        return quantise_to(result, saturation_dtype).cast(dtype), *bounds

    def _fold_batch_norm(self, operands: Values) -> list[Value]:
        """Return the weight and any bias, with the fused BatchNorm folded into them."""
        named = dict(zip(self.operand_inputs, operands, strict=True))
        weight, biases = named["weight"], [] if self.no_bias else [named["bias"]]
        norms = [each for each in self.post_ops if isinstance(each, BatchNorm)]
        check_supported(len(norms) == int(self.with_bn), "a subgraph that contradicts with_bn")
        if not norms:
            return [weight, *biases]
        gamma = weight.like(1) if norms[0].fix_gamma else named["gamma"]
        # MXNet uses doubles here, and the last bit decides if the lowest weight is −127 or −128.
        gamma, var = (x.op("Cast", to=np.dtype(np.float64)) for x in (gamma, named["var"]))
        gain = as_float32(gamma / (var + norms[0].eps).op("Sqrt"))
        centred = biases[0] - named["mean"] if biases else -named["mean"]
        per_filter = gain.reshape((self.num_filter, *[1] * (weight.ndim - 1)))
        return [weight * per_filter, named["beta"] + gain * centred]

    def _apply_post_ops(
        self, out: Target, result: Value, add_sum_input: Callable[[Value], Value], scale: Value
    ) -> Value:
        """Apply the fused activations and sum to the result of the convolution."""
        # As in MXNet, activations see the scaled result, in which `scale` stands for a real 1.
        for post_op in self.post_ops:
            if isinstance(post_op, Clip) and self.quantized:
                # Where no sum follows, MXNet clips only at the limits of the integer dtype.
                if self.with_sum:
                    result = result.op("Relu").op("Min", scale * post_op.a_max)
            elif len(post_op.inputs) == 2:
                check_supported(self.with_sum, "a subgraph that contradicts with_sum")
                result = add_sum_input(result)
            elif not isinstance(post_op, BatchNorm):
                result = apply_activations([post_op], out, result)
        return result


@operator("_sg_mkldnn_fully_connected")
class FusedFullyConnected(Fused, FullyConnected):
    channel_wise_quantize: bool | None = None

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return prefix_min_max("data") if self.channel_wise_quantize else super().quantised_ranges

    @property
    def result_dtype(self) -> str:
        is_signed = not self.post_ops or get_act_type(self.post_ops[0]) in ("tanh", "elu", "gelu")
        return "int8" if is_signed else "uint8"

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        data, weight, *biases = operands
        data_scale = ranges[0].get_scale(data.dtype)
        if self.channel_wise_quantize:
            has_output_range = self.is_calibrated or self.enable_float_output
            check_supported(has_output_range, "an uncalibrated output")
            scale = choose_weight_scales(weight, biases, data_scale, per_filter=True)
            weight = quantise_weight(weight, scale)
            biases = [round_to(b * (scale * data_scale), np.int32) for b in biases]
        else:
            weight, scale = as_float32(weight), ranges[1].get_scale(np.int8)
            if biases:  # the weights are scaled down if the bias would not fit in an int32
                bias_scale = ranges[2].get_scale(np.int8)
                wanted = data_scale * scale / bias_scale
                factor = wanted.op("Min", INT32_LIMIT / 2 / ranges[2].max_abs / bias_scale)
                biases = [round_half_away(as_float32(biases[0]) * factor)]
                weight = round_half_away(weight * (factor / wanted))
                scale = scale * (factor / wanted)
        sums = self.lower_base(out, as_float32(data), weight, *biases)
        weight_range = ranges[0] if self.channel_wise_quantize else ranges[1]
        int32_range = get_product_range(weight_range, ranges[0], data.dtype)
        return self.requantise(out, sums, data_scale, scale, int32_range)


@operator("_sg_mkldnn_selfatt_qk")
class FusedAttentionScores(Fused, SelfAttentionScores):
    quantised_ranges = prefix_min_max("qkv")

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        check_supported(self.is_calibrated or self.enable_float_output, "an uncalibrated output")
        sums, scale = self.lower_base(out, as_float32(operands[0])), ranges[0].get_scale(np.int8)
        return self.requantise(out, sums, scale, scale, ranges[0])


@operator("_sg_mkldnn_selfatt_valatt")
class FusedAttentionValues(Fused, SelfAttentionValues):
    quantised_ranges = prefix_min_max("qkv", "attention")

    def lower_quantised(self, out: Target, operands: Values, ranges: Ranges) -> Values:
        left, right = (each.get_scale(x.dtype) for x, each in zip(operands, ranges, strict=True))
        sums = self.lower_base(out, *map(as_float32, operands))
        int32_range = get_product_range(ranges[0], ranges[1], np.uint8)
        return self.requantise(out, sums, left, right, int32_range)


def get_act_type(post_op: Operator | None) -> str | None:
    """Return the name of the activation function, if the operator is an activation."""
    return post_op.act_type if isinstance(post_op, Activation | LeakyReLU) else None


def apply_activations(post_ops: Sequence[Operator], out: Target, result: Value) -> Value:
    for post_op in post_ops:
        is_activation = isinstance(post_op, SameShape | LeakyReLU) and len(post_op.inputs) == 1
        check_supported(is_activation, "a fused operator that is no activation")
        result = cast(Value, post_op.lower(out, result)).shaped(out.shape)
    return result
