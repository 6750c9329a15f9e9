"""Dense layers."""

import math
from collections.abc import Sequence

from mxinspect.ops.base import Operator, Target, operator
from mxinspect.program.builder import Value
from mxinspect.types import Shape


@operator("FullyConnected", "_npx_fully_connected", "_sparse_FullyConnected")
class FullyConnected(Operator):
    num_hidden: int
    no_bias: bool = False
    flatten: bool = True

    shown = ("num_hidden",)
    keeps_rows = True
    channel_axis = -1

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "weight") if self.no_bias else ("data", "weight", "bias")

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        width = math.prod(data[1:]) if self.flatten else data[-1]
        return (self.num_hidden, width), (self.num_hidden,)

    def infer(self, data: Shape, *_: Shape) -> Shape:
        return (*(data[:1] if self.flatten else data[:-1]), self.num_hidden)

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[1][1]

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        rows = math.prod(out.shape[:-1])
        product = data.reshape((rows, weight.shape[1])).op("Gemm", weight, *bias, transB=1)
        return product.shaped((rows, self.num_hidden)).reshape(out.shape)
