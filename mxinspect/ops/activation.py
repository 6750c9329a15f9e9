"""Activation functions."""

from collections.abc import Sequence
from typing import Literal

from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus"}


@operator("Activation", "_npx_activation")
class Activation(SameShape):
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]

    shown = ("act_type",)

    def lower(self, out: Target, data: Value) -> Value:
        if self.act_type == "softsign":
            return data / (data.op("Abs") + 1)
        return data.op(_ACTIVATIONS[self.act_type])


@operator("LeakyReLU", "_npx_leaky_relu")
class LeakyReLU(Operator):
    act_type: Literal["leaky", "prelu", "elu"] = "leaky"
    slope: float = 0.25

    ignored = ("lower_bound", "upper_bound")
    shown = ("act_type",)
    keeps_rows = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "gamma") if self.act_type == "prelu" else ("data",)

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [data[1:2]]

    def infer(self, data: Shape, *_: Shape) -> Shape:
        return data

    def lower(self, out: Target, data: Value, gamma: Value | None = None) -> Value:
        if gamma:
            return data.op("PRelu", gamma.reshape(gamma.shape + (1,) * (data.ndim - 2)))
        return data.op("Elu" if self.act_type == "elu" else "LeakyRelu", alpha=self.slope)
