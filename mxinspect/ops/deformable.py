"""Convolutions whose taps move by offsets that the network computes."""

import math
from collections.abc import Sequence

import numpy as np

from mxinspect.ops import boxes
from mxinspect.ops.base import Target, check_supported, operator
from mxinspect.ops.convolution import Convolution
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_POINTWISE = {"kernel_shape": (1, 1), "strides": (1, 1), "pads": (0,) * 4, "dilations": (1, 1)}


@operator("_contrib_DeformableConvolution")
class DeformableConvolution(Convolution):
    num_deformable_group: int = 1

    ignored_attrs = ("im2col_step",)

    @property
    def kernel_adjustments(self) -> dict[str, int]:
        """The inputs that adjust the kernel, each with its number of values per tap."""
        return {"offset": 2}

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", *self.kernel_adjustments, *super().inputs[1:])

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        rows, _, *sizes = self.infer_shape(data)
        taps = self.num_deformable_group * math.prod(self.kernel)
        fields = [(rows, taps * count, *sizes) for count in self.kernel_adjustments.values()]
        return (*fields, *super().infer_parameter_shapes(data))

    def lower(self, out: Target, data: Value, *others: Value) -> Value:
        """Sample each tap into a channel of its own, and apply a 1×1 convolution to those."""
        check_supported(data.ndim == 4 and not self.channels_last, "a layout other than NCHW")
        count = len(self.kernel_adjustments)
        (offsets, *masks), (weight, *bias) = others[:count], others[count:]
        rows, channels, height, width = data.shape
        groups, taps = self.num_deformable_group, math.prod(self.kernel)
        planes = data.reshape((rows * groups, channels // groups, height, width))

        within = boxes.list_cells(*self.kernel) * self.dilations[::-1] - self.pads[::-1]
        regular = within + boxes.list_cells(*out.shape[2:]).swapaxes(0, 1) * self.strides[::-1]
        offsets = offsets.reshape((rows * groups, taps, 2, regular.shape[1]))
        points = offsets.slice(2, None, None, -1).moveaxis(2, -1) + data.like(regular)
        columns = self.sample_points(planes, points, *masks)
        columns = columns.reshape((rows, channels * taps, *out.shape[2:]))
        weight = weight.reshape((self.num_filter, math.prod(weight.shape[1:]), 1, 1))
        return columns.op("Conv", weight, *bias, group=self.num_group, **_POINTWISE)

    def sample_points(self, planes: Value, points: Value, *masks: Value) -> Value:
        """Sample the planes at fractional points, with this operator's rule for the borders."""
        # A point before the first pixel's centre gives 0. After the last one, that pixel repeats.
        inside = (points >= 0).op("And", points < points.like(planes.shape[:1:-1]))
        weights = inside.cast(np.float32).reduce("ReduceMin", [3])
        return _sample_weighted(planes, points, weights, "border")


@operator("_contrib_ModulatedDeformableConvolution")
class ModulatedDeformableConvolution(DeformableConvolution):
    @property
    def kernel_adjustments(self) -> dict[str, int]:
        return {"offset": 2, "mask": 1}

    def sample_points(self, planes: Value, points: Value, *masks: Value) -> Value:
        return _sample_weighted(planes, points, masks[0], "zeros")


def _sample_weighted(planes: Value, points: Value, weights: Value, padding: str) -> Value:
    """Sample the planes at points (x and y in pixels), and multiply by each point's weight."""
    grid = (points * 2 + 1) / points.like(planes.shape[:1:-1]) - 1
    values = planes.op("GridSample", grid, padding_mode=padding)
    return values * weights.reshape((points.shape[0], 1, *points.shape[1:3]))
