"""Quantised operators and MKLDNN's fused ones: their names and shapes. Only MXNet computes them.

Each is an ordinary operator that also takes, and gives, the ranges of its integers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from mxinspect.errors import CheckpointError
from mxinspect.ops.activation import Activation
from mxinspect.ops.base import REGISTRY, Operator, SameShape, numbered, operator
from mxinspect.ops.convolution import Convolution
from mxinspect.ops.dense import Embedding, FullyConnected
from mxinspect.ops.joining import Concat
from mxinspect.ops.normalisation import BatchNorm
from mxinspect.ops.pooling import Pooling
from mxinspect.ops.recurrent import Rnn
from mxinspect.ops.reshape import Flatten
from mxinspect.ops.sequence import SelfAttentionScores, SelfAttentionValues
from mxinspect.ops.shapes import Partial
from mxinspect.types import Shape

_BOUND = (1,)


def _prefixed(*names: str) -> list[str]:
    return [f"{end}_{name}" for name in names for end in ("min", "max")]


def _suffixed(*names: str) -> list[str]:
    return [f"{name}_{end}" for name in names for end in ("min", "max")]


class Ranged(Operator):
    """Goes before the ordinary operator among the bases, and wraps its names and shape rules."""

    min_calib_range: float | None = None
    max_calib_range: float | None = None

    is_lowered = False
    keeps_rows = False  # without calibration, a range depends on the whole batch

    @property
    def operands(self) -> Sequence[str]:
        return super().inputs

    @property
    def ranges(self) -> Sequence[str]:
        return _prefixed("data")

    @property
    def inputs(self) -> Sequence[str]:
        return (*self.operands, *self.ranges)

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *_prefixed("output"))

    @property
    def hidden(self) -> Sequence[str]:
        return ()

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        count = len(self.operands)
        demanded = [*super().infer_inputs(inputs[:count], outputs), *[None] * count]
        return [*demanded[:count], *[_BOUND] * len(self.ranges)]

    def infer(self, *inputs: Any, **_: Any) -> Any:
        shapes = super().infer(*inputs[: len(self.operands)])
        return [shapes[0] if isinstance(shapes, list) else shapes, _BOUND, _BOUND]


class EachRanged(Ranged):
    @property
    def ranges(self) -> Sequence[str]:
        return _prefixed(*self.operands)


@operator("_contrib_quantize")
@operator("_contrib_requantize")
class Quantise(Ranged, SameShape):
    out_type: Literal["auto", "int8", "uint8"] | None = None

    ranges = ("min_range", "max_range")
    outputs = numbered("output", 3)


@operator("_contrib_quantize_v2")
class QuantiseCalibrated(Ranged, SameShape):
    out_type: Literal["auto", "int8", "uint8"] = "int8"

    ranges = ()
    outputs = numbered("output", 3)


@operator("_contrib_quantize_asym")
class QuantiseAsymmetric(Ranged, SameShape):
    ranges = ()
    outputs = ("output", "scale", "shift")


@operator("_contrib_dequantize")
class Dequantise(Ranged, SameShape):
    ranges = ("min_range", "max_range")
    outputs = ("output",)


def _register_ranged(name: str, ranged: type[Ranged], ordinary: type[Operator]) -> None:
    operator(f"_contrib_quantized_{name}")(
        type(f"Quantised{ordinary.__name__}", (ranged, ordinary), {})
    )


_register_ranged("act", Ranged, Activation)
_register_ranged("batch_norm", Ranged, BatchNorm)
_register_ranged("flatten", Ranged, Flatten)
_register_ranged("pooling", Ranged, Pooling)
_register_ranged("conv", EachRanged, Convolution)
_register_ranged("fully_connected", EachRanged, FullyConnected)


@operator("_contrib_quantized_embedding")
class QuantisedEmbedding(Ranged, Embedding):
    ranges = _prefixed("weight")


@operator("_contrib_quantized_concat")
class QuantisedConcat(Ranged, Concat):
    @property
    def ranges(self) -> Sequence[str]:
        return _suffixed(*self.operands)


@operator("_contrib_quantized_elemwise_add")
@operator("_contrib_quantized_elemwise_mul")
class QuantisedElementwise(Ranged, SameShape):
    enable_float_output: bool = False

    operands = ("lhs", "rhs")
    ranges = _suffixed("lhs", "rhs")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output",) if self.enable_float_output else super().outputs


@operator("_contrib_quantized_rnn")
class QuantisedRnn(Ranged, Rnn):
    @property
    def outputs(self) -> Sequence[str]:
        states = ("state_output", "statecell_ouput")  # MXNet's spelling
        return ("output", *states) if self.state_outputs else ("output",)

    def infer(self, *inputs: Any, **_: Any) -> Any:
        return Rnn.infer(self, *inputs)


class Fused(Ranged):
    """Its subgraph holds the ordinary operator, whose settings it takes, and what follows it."""

    quantized: bool = False
    enable_float_output: bool = False

    def __init__(self, attrs: Mapping[str, str], subgraphs: Sequence[Any] = ()) -> None:
        try:
            settings = next(
                {key: str(text) for key, text in node["attrs"].items()}
                for node in subgraphs[0]["nodes"]
                if node["op"] in REGISTRY and isinstance(self, REGISTRY[node["op"]].kind)
            )
        except (StopIteration, LookupError, TypeError, AttributeError):
            raise CheckpointError("its subgraph lacks the operator that it fuses") from None
        super().__init__({**settings, **attrs}, subgraphs)

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return _prefixed(*self.operands)

    @property
    def ranges(self) -> Sequence[str]:
        return self.quantised_ranges if self.quantized else ()

    @property
    def outputs(self) -> Sequence[str]:
        return super().outputs if self.quantized and not self.enable_float_output else ("output",)


@operator("_sg_mkldnn_conv")
class FusedConvolution(Fused, Convolution):
    with_bn: bool = False
    with_sum: bool = False

    auxiliary = ("mean", "var")

    @property
    def operands(self) -> Sequence[str]:
        norm = ("gamma", "beta", *self.auxiliary) if self.with_bn else ()
        return (*super().operands, *norm, *(("sum",) if self.with_sum else ()))

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return _suffixed("data", "sum") if self.with_sum else _suffixed("data")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", *_suffixed("output"))[: len(super().outputs)]

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        weight, per_filter = super().parameter_shapes(data)
        special = {"weight": weight, "sum": Convolution.infer(self, data)}
        return [special.get(name, per_filter) for name in self.operands[1:]]


@operator("_sg_mkldnn_fully_connected")
class FusedFullyConnected(Fused, FullyConnected):
    channel_wise_quantize: bool | None = None

    @property
    def quantised_ranges(self) -> Sequence[str]:
        return _prefixed("data") if self.channel_wise_quantize else super().quantised_ranges


@operator("_sg_mkldnn_selfatt_qk")
class FusedAttentionScores(Fused, SelfAttentionScores):
    quantised_ranges = _prefixed("qkv")


@operator("_sg_mkldnn_selfatt_valatt")
class FusedAttentionValues(Fused, SelfAttentionValues):
    quantised_ranges = _prefixed("qkv", "attention")
