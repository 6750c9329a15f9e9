"""Operators that rearrange a tensor without changing its values."""

import math

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import axis_of, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Reshaping(Operator):
    """An operator that its shape rule describes in full."""

    def lower(self, out: Target, data: Value, *_: Value) -> Value:
        return data.reshape(out.shape)


@operator("Flatten", "_npx_batch_flatten", "flatten")
class Flatten(Reshaping):
    keeps_rows = True

    def infer(self, data: Shape) -> Shape:
        return data[0], math.prod(data[1:])


@operator("transpose")
class Transpose(Operator):
    axes: Ints = ()

    shown = ("axes",)

    @property
    def keeps_rows(self) -> bool:
        return self.axes[:1] == (0,)

    def order(self, rank: int) -> list[int]:
        order = [axis_of(axis, rank) for axis in self.axes or reversed(range(rank))]
        require(sorted(order) == list(range(rank)), f"{self.axes} must name each axis once")
        return order

    def infer(self, data: Shape) -> Shape:
        return tuple(data[axis] for axis in self.order(len(data)))

    def lower(self, out: Target, data: Value) -> Value:
        return data.transpose(self.order(data.ndim))
