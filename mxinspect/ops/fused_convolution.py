"""MKLDNN's fused convolution, in floats or quantised."""

from collections.abc import Callable, Sequence

import numpy as np

from mxinspect.ops.base import Target, operator, supported
from mxinspect.ops.convolution import Convolution
from mxinspect.ops.fused import Fused, act_type, applied
from mxinspect.ops.integers import (
    Range,
    in_steps,
    multiply_add,
    product_range,
    rounded,
    stored,
    weight_scales,
)
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.ops.numerics import real
from mxinspect.ops.ranged import Ranges, suffixed
from mxinspect.ops.unary import Clip
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_NEVER_NEGATIVE = ("relu", "sigmoid", "softrelu")


@operator("_sg_mkldnn_conv")
class FusedConvolution(Fused, Convolution):
    """A convolution, then any of BatchNorm, an activation, a sum and another activation."""

    with_bn: bool = False
    with_sum: bool = False

    auxiliary = ("mean", "var")

    @property
    def operands(self) -> Sequence[str]:
        norm = ("gamma", "beta", *self.auxiliary) if self.with_bn else ()
        return (*super().operands, *norm, *(("sum",) if self.with_sum else ()))

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return suffixed("data", "sum") if self.with_sum else suffixed("data")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *suffixed("output"))[: len(super().outputs)]

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        weight, per_filter = super().parameter_shapes(data)
        special = {"weight": weight, "sum": Convolution.infer(self, data)}
        return [special.get(name, per_filter) for name in self.operands[1:]]

    @property
    def result_type(self) -> str:
        if not self.is_calibrated:
            return "int32"
        last = self.followers[-1] if self.followers else None
        return "uint8" if isinstance(last, Clip) or act_type(last) in _NEVER_NEGATIVE else "int8"

    def in_floats(self, out: Target, *operands: Value) -> Value:
        result = self.ordinary(out, operands[0], *self._folded(operands))
        return self._followed(out, result, operands[-1].__add__, result.like(1))

    def compute(self, out: Target, operands: Sequence[Value], ranges: Ranges) -> Sequence[Value]:
        supported(not self.enable_float_output, "enable_float_output")
        data, dtype = operands[0], self.result_type
        data_scale = ranges[0].scale(data.dtype)
        unrounded, *biases = self._folded(operands)
        scales = weight_scales(unrounded, biases, data_scale, per_filter=self.is_calibrated)
        applied = scales
        if self.num_group > 1:  # MXNet rounds all the weights of group g by the scale of filter g
            group = np.arange(self.num_filter) * self.num_group // self.num_filter
            applied = scales.gather(out.builder.constant(group), 0)
        weight = in_steps(unrounded, applied)
        biases = [rounded(b * (scales * data_scale), np.int32) for b in biases]
        result = self.ordinary(out, real(data), weight, *biases)
        if self.is_calibrated:
            bounds = self.calibrated_range(out)
            scale = bounds.scale(dtype)
            along_channels = (self.num_filter, *[1] * len(self.kernel))
            # As the first operand, or ONNX Runtime would fold it into the whole-numbered weights.
            result = (scale / data_scale / scales).reshape(along_channels) * result
        else:
            bounds = product_range(Range.of(unrounded), ranges[0], data.dtype)
            scale = data_scale * scales.slice(0, 0, 1)
        # With a sum, the result saturates in the addend's type, and is then read as its own.
        addend = operands[-1]
        holder = addend.dtype if self.with_sum and self.is_calibrated else dtype

        def added(total: Value) -> Value:
            return multiply_add(real(addend), scale / ranges[1].scale(addend.dtype), total)

        return stored(self._followed(out, result, added, scale), holder).cast(dtype), *bounds

    def _folded(self, operands: Sequence[Value]) -> list[Value]:
        """The weight and any bias, with BatchNorm in them."""
        named = dict(zip(self.operands, operands, strict=True))
        weight, biases = named["weight"], [] if self.no_bias else [named["bias"]]
        norms = [each for each in self.followers if isinstance(each, BatchNorm)]
        supported(len(norms) == self.with_bn, "a subgraph that contradicts with_bn")
        if not norms:
            return [weight, *biases]
        gamma = weight.like(1) if norms[0].fix_gamma else named["gamma"]
        # In doubles, as MXNet does: a last bit decides whether the lowest weight is −127 or −128.
        gamma, var = (x.op("Cast", to=np.dtype(np.float64)) for x in (gamma, named["var"]))
        gain = real(gamma / (var + norms[0].eps).op("Sqrt"))
        centred = biases[0] - named["mean"] if biases else -named["mean"]
        per_filter = gain.reshape((self.num_filter, *[1] * (weight.ndim - 1)))
        return [weight * per_filter, named["beta"] + gain * centred]

    def _followed(
        self, out: Target, result: Value, added: Callable[[Value], Value], scale: Value
    ) -> Value:
        """As in MXNet, activations see the result in steps, `scale` of which are a real 1."""
        for follower in self.followers:
            if isinstance(follower, Clip) and self.quantized:
                # Where no sum follows, MXNet leaves clipping to the integers' own limits.
                if self.with_sum:
                    result = result.op("Relu").op("Min", scale * follower.a_max)
            elif len(follower.inputs) == 2:
                supported(self.with_sum, "a subgraph that contradicts with_sum")
                result = added(result)
            elif not isinstance(follower, BatchNorm):
                result = applied([follower], out, result)
        return result
