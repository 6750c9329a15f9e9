"""Convolution, deconvolution and their relatives."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, Weighted, Window, check_supported, operator
from mxinspect.ops.shapes import require, unify
from mxinspect.ops.sliding import Dilated
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape


class BaseConvolution(Dilated, Weighted):
    num_filter: int
    num_group: int = 1

    summary_attrs = ("kernel", "stride", "pad", "dilate", "num_group")

    def count_input_channels(self, data: Shape) -> int:
        channels = self.split_shape(data).channels
        divides = channels % self.num_group == 0 and self.num_filter % self.num_group == 0
        require(divides, f"{self.num_group} groups must divide both the channels and the filters")
        return channels


@operator("Convolution", "_npx_convolution")
@operator("Convolution_v1")
@operator("ChannelwiseConvolution")  # the depthwise convolution of a fork of MXNet
class Convolution(BaseConvolution):
    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        depth = self.count_input_channels(data) // self.num_group
        return self.join_shape(self.num_filter, depth, self.kernel), (self.num_filter,)

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        rows, _channels, sizes = self.split_shape(data)
        return self.join_shape(rows, self.num_filter, self.count_windows(sizes, self.extents))

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        per_filter = self.count_input_channels(inputs[0]) // self.num_group * math.prod(self.kernel)
        return math.prod(output) * per_filter

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        data, weight = self.to_channels_first(data), self.to_channels_first(weight)
        attrs = {"group": self.num_group, **self.get_onnx_conv_attrs(self.pads)}
        return self.to_own_layout(data.op("Conv", weight, *bias, **attrs), data.ndim)


@operator("Deconvolution", "_npx_deconvolution")
class Deconvolution(BaseConvolution):
    no_bias: bool = True
    adj: Ints = ()
    target_shape: Ints = ()

    def find_window(self) -> Window:
        """Return the input pixels that one output pixel reads, with a fractional stride."""
        extents = tuple(-(-k // s) for k, s in zip(self.extents, self.strides, strict=True))
        return Window(extents, tuple(1 / stride for stride in self.strides))

    def get_uncropped_sizes(self, sizes: Shape) -> Shape:
        """Return the output's spatial sizes before the padding is cut off."""
        require(len(sizes) == len(self.kernel), f"the input must have {len(self.kernel) + 2} axes")
        axes = zip(sizes, self.strides, self.extents, strict=True)
        return tuple(stride * (size - 1) + extent for size, stride, extent in axes)

    def get_pads_and_adj(self, sizes: Shape) -> tuple[Ints, Ints]:
        """Return what is cut from both ends of each axis, and what is added at the far end."""
        if not any(self.target_shape):
            return self.pads, self.adj or (0,) * len(sizes)
        uncropped = self.get_uncropped_sizes(sizes)
        excess = [a - b for a, b in zip(uncropped, self.target_shape, strict=True)]
        require(min(excess) >= 0, f"the target shape {self.target_shape} is too large")
        return tuple((size + 1) // 2 for size in excess), tuple(size % 2 for size in excess)

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        channels, filters = self.count_input_channels(data), self.num_filter // self.num_group
        return self.join_shape(channels, filters, self.kernel), (self.num_filter,)

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        rows, _channels, sizes = self.split_shape(data)
        pads, adj = self.get_pads_and_adj(sizes)
        require(all(map(int.__lt__, adj, self.strides)), "adj must be smaller than the stride")
        axes = zip(self.get_uncropped_sizes(sizes), pads, adj, strict=True)
        return self.join_shape(rows, self.num_filter, [n - 2 * pad + more for n, pad, more in axes])

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0]) * math.prod(inputs[1][1:])

    def lower(self, out: Target, data: Value, weight: Value, *bias: Value) -> Value:
        # On such an axis MXNet's plain kernel drops taps, which ConvTranspose cannot imitate.
        axes = zip(self.strides, self.dilations, strict=True)
        check_supported(all(1 in pair for pair in axes), "an axis that is both strided and dilated")
        data, weight = self.to_channels_first(data), self.to_channels_first(weight)
        pads, adj = self.get_pads_and_adj(data.shape[2:])
        attrs = {"group": self.num_group, "output_padding": adj, **self.get_onnx_conv_attrs(pads)}
        return self.to_own_layout(data.op("ConvTranspose", weight, *bias, **attrs), data.ndim)


class BaseImageColumns(Dilated):
    """The base of im2col and col2im, which are convolutions with one filter per kernel tap."""

    summary_attrs = ("kernel", "stride", "pad", "dilate")

    @property
    def tap_count(self) -> int:
        return math.prod(self.kernel)

    @property
    def one_hot_kernels(self) -> Array:
        """One convolution filter for each kernel tap, which copies the pixel under that tap."""
        return np.eye(self.tap_count, dtype=np.float32).reshape(self.tap_count, 1, *self.kernel)


@operator("im2col")
class ImageToColumns(BaseImageColumns):
    def infer_shape(self, data: Shape) -> Shape:
        rows, channels, sizes = self.split_shape(data)
        return rows, channels * self.tap_count, math.prod(self.count_windows(sizes, self.extents))

    def lower(self, out: Target, data: Value) -> Value:
        rows, channels, sizes = self.split_shape(data.shape)
        planes = data.reshape((rows * channels, 1, *sizes))
        columns = planes.op("Conv", self.one_hot_kernels, **self.get_onnx_conv_attrs(self.pads))
        return columns.reshape(out.shape)


@operator("col2im")
class ColumnsToImage(BaseImageColumns):
    output_size: Ints

    def find_window(self) -> None:
        """Return None, because the input is a table of columns and not an image."""
        return

    def infer_shape(self, data: Shape) -> Shape:
        rows, height, columns = data
        expected = math.prod(self.count_windows(self.output_size, self.extents))
        require(columns == expected, f"the output size needs {expected} columns")
        require(height % self.tap_count == 0, f"axis 1 must be a multiple of {self.tap_count}")
        return rows, height // self.tap_count, *self.output_size

    def lower(self, out: Target, data: Value) -> Value:
        counts = self.count_windows(self.output_size, self.extents)
        axes = zip(self.output_size, self.pads, self.extents, self.strides, strict=True)
        unreached = tuple((size + 2 * pad - extent) % stride for size, pad, extent, stride in axes)
        planes = data.reshape((math.prod(out.shape[:2]), self.tap_count, *counts))
        attrs = {"output_padding": unreached, **self.get_onnx_conv_attrs(self.pads)}
        return planes.op("ConvTranspose", self.one_hot_kernels, **attrs).reshape(out.shape)


@operator("Correlation")
class Correlation(Operator):
    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    pad_size: int = 0
    is_multiply: bool = True

    inputs = ("data1", "data2")
    hidden_outputs = ("tmp1", "tmp2")
    summary_attrs = ("kernel_size", "max_displacement")
    is_row_wise = True
    channel_axis = 1

    @property
    def shifts(self) -> range:
        """The displacements at which the two inputs are compared, along each axis."""
        limit = self.max_displacement // self.stride2 * self.stride2
        return range(-limit, limit + 1, self.stride2)

    def find_window(self) -> Window:
        return Window((self.kernel_size + 2 * self.max_displacement,) * 2, (self.stride1,) * 2)

    def infer_shape(self, data1: Shape, data2: Shape) -> Shape:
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

        def crop_shifted(image: Value, down: int, right: int) -> Value:
            band = image.slice(2, start + down, shape[2] - start + down)
            return band.slice(3, start + right, shape[3] - start + right)

        centre = crop_shifted(first, 0, 0)
        maps = []
        for down, right in product(self.shifts, repeat=2):
            moved = crop_shifted(second, down, right)
            match = centre * moved if self.is_multiply else abs(centre - moved)
            maps.append(match.reduce("ReduceMean", [1]))
        return out.builder.concat(maps, 1).op(
            "AveragePool", kernel_shape=(self.kernel_size,) * 2, strides=(self.stride1,) * 2
        )
