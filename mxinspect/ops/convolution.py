"""Convolution and deconvolution."""

import math
from collections.abc import Sequence

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Target, Window, operator
from mxinspect.ops.shapes import require
from mxinspect.ops.sliding import Sliding
from mxinspect.program.builder import Value
from mxinspect.types import Shape


@operator("Convolution", "_npx_convolution")
class Convolution(Sliding):
    kernel: Ints
    num_filter: int
    dilate: Ints = ()
    num_group: int = 1
    no_bias: bool = False

    ignored = ("workspace", "cudnn_tune", "cudnn_off")
    shown = ("kernel", "stride", "pad", "dilate", "num_group")

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "weight") if self.no_bias else ("data", "weight", "bias")

    @property
    def channel_axis(self) -> int:
        return -1 if self.channels_last else 1

    @property
    def dilations(self) -> Ints:
        return self.dilate or (1,) * len(self.kernel)

    @property
    def extents(self) -> Ints:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def window(self) -> Window:
        return Window(self.extents, self.strides)

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        _, channels, _ = self.split(data)
        require(
            channels % self.num_group == 0 and self.num_filter % self.num_group == 0,
            f"{self.num_group} groups must divide both the channels and the filters",
        )
        weight = self.join(self.num_filter, channels // self.num_group, self.kernel)
        return weight, (self.num_filter,)

    def infer(self, data: Shape, *_: Shape) -> Shape:
        rows, _channels, sizes = self.split(data)
        return self.join(rows, self.num_filter, self.positions(sizes, self.extents))

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * math.prod(inputs[1][1:])

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        result = self.channels_first(data).op(
            "Conv",
            self.channels_first(weight),
            *bias,
            kernel_shape=self.kernel,
            strides=self.strides,
            pads=self.pads * 2,
            dilations=self.dilations,
            group=self.num_group,
        )
        return self.in_layout(result, len(out.shape))
