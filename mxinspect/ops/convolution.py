"""Convolution, deconvolution and their relatives."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, Weighted, Window, operator, supported
from mxinspect.ops.shapes import require, unify
from mxinspect.ops.sliding import Dilated
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape


class Filtering(Dilated, Weighted):
    num_filter: int
    num_group: int = 1

    shown = ("kernel", "stride", "pad", "dilate", "num_group")

    def channels(self, data: Shape) -> int:
        _, channels, _ = self.split(data)
        require(
            channels % self.num_group == 0 and self.num_filter % self.num_group == 0,
            f"{self.num_group} groups must divide both the channels and the filters",
        )
        return channels


@operator("Convolution", "_npx_convolution")
@operator("Convolution_v1")
@operator("ChannelwiseConvolution")  # the depthwise convolution of a fork
class Convolution(Filtering):
    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        weight = self.join(self.num_filter, self.channels(data) // self.num_group, self.kernel)
        return weight, (self.num_filter,)

    def infer(self, data: Shape, *_: Shape) -> Shape:
        rows, _channels, sizes = self.split(data)
        return self.join(rows, self.num_filter, self.positions(sizes, self.extents))

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        per_filter = self.channels(inputs[0]) // self.num_group * math.prod(self.kernel)
        return math.prod(output) * per_filter

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        data, weight = self.channels_first(data), self.channels_first(weight)
        result = data.op("Conv", weight, *bias, group=self.num_group, **self.geometry(self.pads))
        return self.in_layout(result, data.ndim)


@operator("Deconvolution", "_npx_deconvolution")
class Deconvolution(Filtering):
    no_bias: bool = True
    adj: Ints = ()
    target_shape: Ints = ()

    @property
    def window(self) -> Window:
        reach = tuple(-(-k // s) for k, s in zip(self.extents, self.strides, strict=True))
        return Window(reach, tuple(1 / stride for stride in self.strides))

    def spread(self, sizes: Shape) -> Shape:
        """The output's size before its margins are cut off."""
        require(len(sizes) == len(self.kernel), f"the input must have {len(self.kernel) + 2} axes")
        axes = zip(sizes, self.strides, self.extents, strict=True)
        return tuple(stride * (size - 1) + extent for size, stride, extent in axes)

    def margins(self, sizes: Shape) -> tuple[Ints, Ints]:
        """What is cut from both ends of each axis, and what is given back at the far end."""
        if not any(self.target_shape):
            return self.pads, self.adj or (0,) * len(sizes)
        excess = [a - b for a, b in zip(self.spread(sizes), self.target_shape, strict=True)]
        require(min(excess) >= 0, f"the target shape {self.target_shape} is too large")
        return tuple((size + 1) // 2 for size in excess), tuple(size % 2 for size in excess)

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        weight = self.join(self.channels(data), self.num_filter // self.num_group, self.kernel)
        return weight, (self.num_filter,)

    def infer(self, data: Shape, *_: Shape) -> Shape:
        rows, _channels, sizes = self.split(data)
        pads, adj = self.margins(sizes)
        require(all(map(int.__lt__, adj, self.strides)), "adj must be smaller than the stride")
        axes = zip(self.spread(sizes), pads, adj, strict=True)
        return self.join(rows, self.num_filter, [size - 2 * pad + more for size, pad, more in axes])

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0]) * math.prod(inputs[1][1:])

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        # There the plain kernel drops taps, so its result is no transposed convolution.
        axes = zip(self.strides, self.dilations, strict=True)
        supported(all(1 in pair for pair in axes), "an axis that is both strided and dilated")
        data, weight = self.channels_first(data), self.channels_first(weight)
        pads, adj = self.margins(data.shape[2:])
        settings = {"group": self.num_group, "output_padding": adj, **self.geometry(pads)}
        return self.in_layout(data.op("ConvTranspose", weight, *bias, **settings), data.ndim)


class Patches(Dilated):
    """Moving between images and columns is a convolution with one filter per tap."""

    shown = ("kernel", "stride", "pad", "dilate")

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def selectors(self) -> Array:
        return np.eye(self.taps, dtype=np.float32).reshape(self.taps, 1, *self.kernel)


@operator("im2col")
class ImageToColumns(Patches):
    def infer(self, data: Shape) -> Shape:
        rows, channels, sizes = self.split(data)
        return rows, channels * self.taps, math.prod(self.positions(sizes, self.extents))

    def lower(self, out: Target, data: Value) -> Value:
        rows, channels, sizes = self.split(data.shape)
        planes = data.reshape((rows * channels, 1, *sizes))
        return planes.op("Conv", self.selectors, **self.geometry(self.pads)).reshape(out.shape)


@operator("col2im")
class ColumnsToImage(Patches):
    output_size: Ints

    window = None

    def infer(self, data: Shape) -> Shape:
        rows, height, columns = data
        expected = math.prod(self.positions(self.output_size, self.extents))
        require(columns == expected, f"the output size needs {expected} columns")
        require(height % self.taps == 0, f"axis 1 must be a multiple of {self.taps}")
        return rows, height // self.taps, *self.output_size

    def lower(self, out: Target, data: Value) -> Value:
        counts = self.positions(self.output_size, self.extents)
        axes = zip(self.output_size, self.pads, self.extents, self.strides, strict=True)
        unreached = tuple((size + 2 * pad - extent) % stride for size, pad, extent, stride in axes)
        planes = data.reshape((math.prod(out.shape[:2]), self.taps, *counts))
        settings = {"output_padding": unreached, **self.geometry(self.pads)}
        return planes.op("ConvTranspose", self.selectors, **settings).reshape(out.shape)


@operator("Correlation")
class Correlation(Operator):
    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    pad_size: int = 0
    is_multiply: bool = True

    inputs = ("data1", "data2")
    hidden = ("tmp1", "tmp2")
    shown = ("kernel_size", "max_displacement")
    keeps_rows = True
    channel_axis = 1

    @property
    def shifts(self) -> range:
        reach = self.max_displacement // self.stride2 * self.stride2
        return range(-reach, reach + 1, self.stride2)

    @property
    def window(self) -> Window:
        return Window((self.kernel_size + 2 * self.max_displacement,) * 2, (self.stride1,) * 2)

    def infer(self, data1: Shape, data2: Shape) -> Shape:
        require(self.kernel_size % 2 == 1, "the kernel size must be odd")
        require(min(self.max_displacement, self.pad_size) >= 0, "no distance may be negative")
        unify([data1, data2])
        rows, _, height, width = data1
        margin = 2 * (self.pad_size - self.max_displacement) - self.kernel_size
        sizes = [(size + margin) // self.stride1 + 1 for size in (height, width)]
        require(min(sizes) > 0, "the kernel and its displacements do not fit in the input")
        return rows, len(self.shifts) ** 2, *sizes

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[0][1] * self.kernel_size**2

    def lower(self, out: Target, data1: Value, data2: Value) -> Value:
        pad, start = self.pad_size, self.max_displacement
        rows, channels, height, width = data1.shape
        shape = (rows, channels, height + 2 * pad, width + 2 * pad)
        first, second = (x.op("Pad", (0, 0, pad, pad) * 2).shaped(shape) for x in (data1, data2))

        def inside(image: Value, down: int, right: int) -> Value:
            band = image.slice(2, start + down, shape[2] - start + down)
            return band.slice(3, start + right, shape[3] - start + right)

        centre = inside(first, 0, 0)
        maps = []
        for down, right in product(self.shifts, repeat=2):
            moved = inside(second, down, right)
            match = centre * moved if self.is_multiply else abs(centre - moved)
            maps.append(match.reduce("ReduceMean", [1]))
        return out.builder.concat(maps, 1).op(
            "AveragePool", kernel_shape=(self.kernel_size,) * 2, strides=(self.stride1,) * 2
        )
