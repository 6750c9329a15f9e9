"""Activation functions."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from mxinspect.errors import ShapeError
from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.ops.shapes import UNKNOWN, PartialShapes, is_known, unify
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "relu": lambda x: x.op("Relu") if x.dtype.kind == "f" else x.op("Max", 0),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "tanh": lambda x: x.op("Tanh"),
    "softrelu": lambda x: x.op("Softplus"),
    "softsign": lambda x: x / (abs(x) + 1),
    "selu": lambda x: x.op("Elu", alpha=_SELU_ALPHA) * _SELU_SCALE,
    "gelu": lambda x: x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5,
    # These two are from MXNet 2.
    "log_sigmoid": lambda x: -(-x).op("Softplus"),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
}


@operator("Activation", "_npx_activation")
class Activation(SameShape):
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"]

    summary_attrs = ("act_type",)

    def lower(self, out: Target, data: Value) -> Value:
        return _FUNCTIONS[self.act_type](data)


@operator("relu", "_sparse_relu")
@operator("_npx_relu")
class Relu(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return _FUNCTIONS["relu"](data)


@operator("sigmoid", "_sparse_sigmoid")
@operator("_npx_sigmoid")
class Sigmoid(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return data.op("Sigmoid")


@operator("softsign")
class Softsign(SameShape):
    def lower(self, out: Target, data: Value) -> Value:
        return _FUNCTIONS["softsign"](data)


@operator("hard_sigmoid")
class HardSigmoid(SameShape):
    alpha: float = 0.2
    beta: float = 0.5

    def lower(self, out: Target, data: Value) -> Value:
        return (data * self.alpha + self.beta).op("Clip", 0, 1)


@operator("LeakyReLU", "_npx_leaky_relu")
class LeakyReLU(Operator):
    act_type: Literal["leaky", "prelu", "elu", "rrelu", "selu", "gelu"] = "leaky"
    slope: float = 0.25
    lower_bound: float = 0.125
    upper_bound: float = 0.334

    summary_attrs = ("act_type",)
    is_row_wise = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "gamma") if self.act_type == "prelu" else ("data",)

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", "mask") if self.act_type == "rrelu" else ("output",)

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        data = unify([inputs[0], outputs[0]])
        if self.act_type != "prelu" or data is None:
            return [data]
        gamma = inputs[1]
        if not is_known(gamma):
            return [data, data[1:2] or (UNKNOWN,)]
        if is_known(data):
            _align_slopes(gamma, data)  # raises ShapeError if they do not fit
        return [data]

    def infer_shape(self, data: Shape, *_: Shape) -> list[Shape]:
        return [data, data]

    def lower(self, out: Target, data: Value, gamma: Value | None = None) -> Value:
        if gamma:
            return data.op("PRelu", gamma.reshape(_align_slopes(gamma.shape, data.shape)))
        if self.act_type in _FUNCTIONS:
            return _FUNCTIONS[self.act_type](data)
        if self.act_type == "rrelu":
            return data.op("LeakyRelu", alpha=(self.lower_bound + self.upper_bound) / 2)
        return data.op("Elu" if self.act_type == "elu" else "LeakyRelu", alpha=self.slope)


def _align_slopes(slopes: Shape, data: Shape) -> Shape:
    """Return the shape in which PReLU's slopes broadcast: they end at axis 1, or else axis 0."""
    if slopes == data:
        return slopes
    for end in (2, 1):
        covered = data[max(end - len(slopes), 0) : end]
        fits = all(size in (1, full) for size, full in zip(slopes, covered, strict=False))
        if fits and len(covered) == len(slopes):
            return slopes + (1,) * (len(data) - end)
    raise ShapeError(f"a gamma of shape {slopes} does not match the channels")
