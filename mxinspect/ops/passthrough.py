"""Operators that return their input unchanged at inference time, and casts."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from mxinspect.ops.attributes import Count
from mxinspect.ops.base import (
    KeepsShape,
    Operator,
    SameShape,
    Target,
    check_supported,
    name_outputs,
    number_names,
    operator,
)
from mxinspect.ops.shapes import PartialShapes
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_Dtype: TypeAlias = Literal[
    "float16", "bfloat16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"
]


@operator("_copy", "identity")
@operator("BlockGrad", "_sparse_stop_gradient", "stop_gradient")
@operator("_contrib_gradientmultiplier")
@operator("cast_storage", "_sparse_cast_storage")
class Identity(SameShape):
    def lower(self, out: Target, data: Value, *_: Value) -> Value:
        return data


@operator("_identity_with_attr_like_rhs")
class IdentityLike(Identity):
    inputs = ("lhs", "rhs")


@operator("IdentityAttachKLSparseReg")
class SparsenessPenalty(KeepsShape):
    inputs = ("data", "moving_avg")
    auxiliary_inputs = ("moving_avg",)
    is_row_wise = True

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[1],)]

    def lower(self, out: Target, data: Value, _average: Value) -> Value:
        return data


@operator("Dropout", "_npx_dropout")
class Dropout(SameShape):
    p: float = 0.5
    mode: Literal["training", "always"] = "training"

    hidden_outputs = ("mask",)
    ignored_attrs = ("axes",)

    def lower(self, out: Target, data: Value) -> Value:
        check_supported(self.mode == "training" or self.p == 0, "mode=always, which is random,")
        return data


@operator("Cast", "_npi_cast", "_npx_cast", "cast")
class Cast(SameShape):
    dtype: _Dtype

    summary_attrs = ("dtype",)

    def lower(self, out: Target, data: Value) -> Value:
        """Record a cast to `dtype`, in which every float type means float32."""
        return data.cast("float32" if "float" in self.dtype else self.dtype)


@operator("amp_cast")
class MixedPrecisionCast(Cast):
    def lower(self, out: Target, data: Value) -> Value:
        """Record a cast of float inputs, and leave other inputs unchanged."""
        return super().lower(out, data) if data.dtype.kind == "f" else data


@operator("amp_multicast")
class CommonPrecisionCast(Operator):
    num_outputs: Count

    ignored_attrs = ("cast_narrow",)

    @property
    def inputs(self) -> Sequence[str]:
        return number_names("data_", self.num_outputs)

    @property
    def outputs(self) -> Sequence[str]:
        return name_outputs(self.num_outputs)

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        return outputs

    def infer_shape(self, *inputs: Shape) -> list[Shape]:
        return list(inputs)

    def lower(self, out: Target, *inputs: Value) -> Sequence[Value]:
        return inputs
