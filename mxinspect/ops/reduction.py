"""Reductions."""

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import axis_of
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Reduction(Operator):
    axis: Ints = ()
    keepdims: bool = False
    exclude: bool = False

    shown = ("axis",)
    onnx = ""

    @property
    def keeps_rows(self) -> bool:
        return bool(self.axis) and not self.exclude and min(self.axis) > 0

    def reduced(self, rank: int) -> list[int]:
        listed = {axis_of(axis, rank) for axis in self.axis}
        return [axis for axis in range(rank) if not listed or (axis in listed) != self.exclude]

    def infer(self, data: Shape) -> Shape:
        reduced = self.reduced(len(data))
        if self.keepdims:
            return tuple(1 if axis in reduced else size for axis, size in enumerate(data))
        return tuple(size for axis, size in enumerate(data) if axis not in reduced) or (1,)

    def lower(self, out: Target, data: Value) -> Value:
        return data.reduce(self.onnx, self.reduced(data.ndim)).reshape(out.shape)


@operator("mean", "_sparse_mean")
class Mean(Reduction):
    onnx = "ReduceMean"


@operator("max", "max_axis")
class Max(Reduction):
    onnx = "ReduceMax"
