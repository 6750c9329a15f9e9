"""Up-sampling, resizing, and sampling an image at computed points."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Count, Ints
from mxinspect.ops.base import Operator, Target, Window, check_supported, number_names, operator
from mxinspect.ops.shapes import require, unify
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class OnImages(Operator):
    is_row_wise = True
    channel_axis = 1


@operator("UpSampling")
class UpSampling(OnImages):
    scale: int
    sample_type: Literal["nearest", "bilinear"]
    num_args: Count = Count(1)
    multi_input_mode: Literal["concat", "sum"] = "concat"

    ignored_attrs = ("num_filter",)  # it has to equal the number of channels
    summary_attrs = ("sample_type", "scale")

    @property
    def has_weight(self) -> bool:
        return self.sample_type == "bilinear"

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "weight") if self.has_weight else number_names("arg", self.num_args)

    @property
    def kernel(self) -> int:
        """The side of the square of output pixels that one input pixel contributes to."""
        return 2 * self.scale - self.scale % 2 if self.has_weight else self.scale

    def find_window(self) -> Window:
        return Window((-(-self.kernel // self.scale),) * 2, (1 / self.scale,) * 2)

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [(data[1], 1, self.kernel, self.kernel)] if self.has_weight else []

    def infer_shape(self, data: Shape, *others: Shape) -> Shape:
        rows, channels, height, width = data
        height, width = height * self.scale, width * self.scale
        if self.has_weight:
            return rows, channels, height, width
        for other in others:
            require(height % other[2] == width % other[3] == 0, "each size must divide the output")
            if self.multi_input_mode == "sum":
                unify([data[:2], other[:2]])
            else:
                channels += other[1]
        return rows, channels, height, width

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0]) * self.kernel**2 if self.has_weight else 0

    def lower(self, out: Target, *inputs: Value) -> Value:
        if self.has_weight:
            return out.builder.op(
                "ConvTranspose",
                *inputs,
                kernel_shape=(self.kernel,) * 2,
                strides=(self.scale,) * 2,
                pads=(self.scale // 2,) * 4,
                group=out.shape[1],
            )
        parts = [_upsample_nearest(image, out.shape[2:]) for image in inputs]
        if self.multi_input_mode == "concat" and len(parts) > 1:
            return out.builder.op("Concat", *parts, axis=1)
        return reduce(Value.__add__, parts)


def _upsample_nearest(image: Value, sizes: Shape) -> Value:
    scale = sizes[0] // image.shape[2]
    check_supported(image.shape[3] * scale == sizes[1], "an input of another aspect ratio")
    return image.op(
        "Resize",
        None,
        np.array([1, 1, scale, scale], np.float32),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@operator("_contrib_BilinearResize2D")
class BilinearResize(OnImages):
    height: int = 1
    width: int = 1
    scale_height: float | None = None
    scale_width: float | None = None
    mode: Literal[
        "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size"
    align_corners: bool = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "like") if self.mode == "like" else ("data",)

    @property
    def summary_attrs(self) -> Sequence[str]:
        if self.has_scale_factors:
            return ("scale_height", "scale_width")
        return ("height", "width") if self.mode == "size" else ("mode",)

    @property
    def has_scale_factors(self) -> bool:
        return self.mode == "odd_scale" or (self.mode == "size" and self.scale_height is not None)

    def find_window(self) -> Window | None:
        if self.has_scale_factors and self.scale_height and self.scale_width:
            return Window((2, 2), (1 / self.scale_height, 1 / self.scale_width))
        return None

    def get_output_size(self, size: int, wanted: int, scale: float | None) -> int:
        if self.has_scale_factors:
            require(scale, "both scale_height and scale_width are needed")
            kept = size % 2 if self.mode == "odd_scale" else 0
            # Rounding the product to float32 first, as MXNet does, can change the size.
            return int(np.float32(size - kept) * np.float32(scale)) + kept
        if self.mode == "size":
            return wanted
        has_parity = size % 2 == (1 if "odd" in self.mode else 0)
        return size if has_parity else size + (1 if self.mode.endswith("up") else -1)

    def infer_shape(self, data: Shape, like: Shape | None = None) -> Shape:
        rows, channels, height, width = data
        if like:
            return rows, channels, like[2], like[3]
        height = self.get_output_size(height, self.height, self.scale_height)
        return rows, channels, height, self.get_output_size(width, self.width, self.scale_width)

    def lower(self, out: Target, data: Value, *_like: Value) -> Value:
        for axis in (2, 3):
            if out.shape[axis] == 1:  # MXNet takes the first pixel, not the centre
                data = data.slice(axis, 0, 1)
        if data.shape == out.shape:
            return data
        centres = "align_corners" if self.align_corners else "half_pixel"
        return data.op(
            "Resize", None, None, out.shape, mode="linear", coordinate_transformation_mode=centres
        )


@operator("GridGenerator")
class GridGenerator(Operator):
    transform_type: Literal["affine", "warp"]
    target_shape: Ints = (0, 0)

    hidden_outputs = ("grid_dst",)
    summary_attrs = ("transform_type",)
    is_row_wise = True

    def infer_shape(self, data: Shape) -> Shape:
        if self.transform_type == "affine":
            return _infer_affine_grid_shape(data, self.target_shape)
        require(len(data) == 4 and data[1] == 2, "a flow has the shape (N, 2, H, W)")
        return data

    def lower(self, out: Target, data: Value) -> Value:
        if self.transform_type == "affine":
            return _build_affine_grid(data, self.target_shape)
        height, width = out.shape[2:]
        pixels = data.like(np.indices((height, width))[::-1])
        return (data + pixels) / data.like([[[(width - 1) / 2]], [[(height - 1) / 2]]]) - 1


@operator("BilinearSampler")
class BilinearSampler(OnImages):
    inputs = ("data", "grid")
    hidden_outputs = ("tmp",)

    def infer_shape(self, data: Shape, grid: Shape) -> Shape:
        rows, channels, _height, _width = data
        require(len(grid) == 4 and grid[:2] == (rows, 2), f"the grid must be ({rows}, 2, H, W)")
        return rows, channels, *grid[2:]

    def lower(self, out: Target, data: Value, grid: Value) -> Value:
        return _sample_grid(data, grid)


@operator("SpatialTransformer")
class SpatialTransformer(OnImages):
    transform_type: Literal["affine"]
    sampler_type: Literal["bilinear"]
    target_shape: Ints = (0, 0)

    inputs = ("data", "loc")
    hidden_outputs = ("grid_dst", "grid_src")
    summary_attrs = ("target_shape",)

    def infer_shape(self, data: Shape, loc: Shape) -> Shape:
        rows, channels, _height, _width = data
        return rows, channels, *_infer_affine_grid_shape(loc, self.target_shape)[2:]

    def lower(self, out: Target, data: Value, loc: Value) -> Value:
        return _sample_grid(data, _build_affine_grid(loc, self.target_shape))


def _infer_affine_grid_shape(matrices: Shape, sizes: Ints) -> Shape:
    require(matrices[1:] == (6,), "an affine transform has the shape (N, 6)")
    require(len(sizes) == 2 and min(sizes) > 0, "target_shape must give a height and a width")
    return matrices[0], 2, *sizes


def _build_affine_grid(matrices: Value, sizes: Ints) -> Value:
    check_supported(min(sizes) > 1, "a target_shape of 1, for which MXNet divides by zero,")
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in sizes), indexing="ij")
    points = matrices.like(np.stack([x, y, np.ones(sizes)]).reshape(3, -1))
    rows = matrices.shape[0]
    return matrices.reshape((rows * 2, 3)).op("MatMul", points).reshape((rows, 2, *sizes))


def _sample_grid(image: Value, grid: Value) -> Value:
    points = grid.moveaxis(1, -1)
    return image.op("GridSample", points, mode="bilinear", padding_mode="zeros", align_corners=1)
