"""Operators that inference passes through, and casts."""

from typing import Literal

from mxinspect.ops.base import SameShape, Target, operator, supported
from mxinspect.program.builder import Value


@operator("_copy", "identity")
@operator("BlockGrad", "_sparse_stop_gradient", "stop_gradient")
class Identity(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return data


@operator("Dropout", "_npx_dropout")
class Dropout(SameShape):
    p: float = 0.5
    mode: Literal["training", "always"] = "training"

    hidden = ("mask",)
    ignored = ("axes", "cudnn_off")

    def lower(self, out: Target, data: Value) -> Value:
        supported(self.mode == "training" or self.p == 0, "mode=always, which is random,")
        return data


@operator("Cast", "_npi_cast", "_npx_cast", "cast")
class Cast(SameShape):
    dtype: Literal["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]

    shown = ("dtype",)

    def lower(self, out: Target, data: Value) -> Value:
        return data.cast(self.dtype)
