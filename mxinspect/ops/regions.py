"""Pooling regions of a feature map to one size. A region is an image's index, then a box."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mxinspect.ops import boxes
from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, check_supported, operator
from mxinspect.ops.numerics import round_half_away
from mxinspect.ops.shapes import require
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape


class OnRegions(Operator):
    spatial_scale: float

    summary_attrs = ("pooled_size",)
    channel_axis = 1

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "rois")

    def locate_regions(self, data: Value, rois: Value) -> tuple[Value, Value]:
        """Return each region's image index and box."""
        # A region with an invalid image index is moved off the map, where it gives 0.
        check_supported(self.spatial_scale > 0, "a spatial_scale that is not positive")
        named = rois.slice(1, 0, 1).cast(np.int64)
        image = named.op("Max", 0).op("Min", data.shape[0] - 1)
        nowhere = rois.like(np.array([-9, -9, -8, -8]) / min(self.spatial_scale, 1))
        return image, image.op("Equal", named).where(rois.slice(1, 1, 5), nowhere)


class RegionPooling(OnRegions):
    pooled_size: Ints

    def count_output_channels(self, data: Shape) -> int:
        return data[1]

    def infer_shape(self, data: Shape, rois: Shape) -> list[Shape]:
        require(len(data) == 4 and len(rois) == 2, "it needs images and a table of regions")
        height, width = self.pooled_size
        return [(rois[0], self.count_output_channels(data), height, width)] * 2


@operator("ROIPooling", "_npx_roi_pooling")
class RoiPooling(RegionPooling):
    hidden_outputs = ("maxidx",)

    def lower(self, out: Target, data: Value, rois: Value) -> Value:
        image, box = self.locate_regions(data, rois)
        rois = boxes.join_columns(image.cast(np.float32), round_half_away(box * self.spatial_scale))
        return data.op("MaxRoiPool", rois, pooled_shape=self.pooled_size)


@operator("_contrib_ROIAlign")
class RoiAlign(RegionPooling):
    sample_ratio: int = -1
    position_sensitive: bool = False
    aligned: bool = False

    def count_output_channels(self, data: Shape) -> int:
        return data[1] // math.prod(self.pooled_size) if self.position_sensitive else data[1]

    def lower(self, out: Target, data: Value, rois: Value) -> Value:
        image, box = self.locate_regions(data, rois)
        count, channels, height, width = out.shape
        pooled = data.op(
            "RoiAlign",
            box * self.spatial_scale,
            image.flatten(),
            output_height=height,
            output_width=width,
            sampling_ratio=max(self.sample_ratio, 0),
            coordinate_transformation_mode="half_pixel" if self.aligned else "output_half_pixel",
        )
        if not self.position_sensitive:
            return pooled
        bins = height * width
        own_bins = pooled.reshape((count, channels, bins * bins)).slice(2, 0, None, bins + 1)
        return own_bins.reshape(out.shape)


@operator("_contrib_RROIAlign")
class RotatedRoiAlign(RegionPooling):
    """RoiAlign for rotated boxes, which are a centre, a size and an angle in degrees."""

    sampling_ratio: int = -1

    def lower(self, out: Target, data: Value, rois: Value) -> Value:
        count, channels, height, width = out.shape
        rois = rois.reshape((count, 1, 6))
        centre, size = boxes.split_halves(rois.slice(2, 1, 5) * self.spatial_scale)
        size = size.op("Max", 1)
        step = size / size.like([width, height])
        samples = step.op("Ceil")
        if self.sampling_ratio > 0:
            samples = out.builder.full(size.shape, self.sampling_ratio, np.float32)

        # A new first axis indexes a bin's samples. It is as long as the largest region needs.
        counts = samples.cast(np.int64)
        across, total = counts.slice(2, 0, 1), counts.reduce("ReduceProd", [2])
        most = total.reduce("ReduceMax", [0]).reshape(())
        index = out.builder.integers(0).op("Range", most, 1).op("Reshape", [-1, 1, 1, 1])
        place = index.op("Mod", across).op("Concat", index / across, axis=3).cast(np.float32)
        bins = size.like(boxes.list_cells(height, width)[:, 0])
        upright = (bins + (place + 0.5) / samples) * step - size / 2

        angle = rois.slice(2, 5, 6) * (math.pi / 180)
        crossed = upright.op("Gather", [1, 0], axis=3) * size.like([1, -1])
        points = upright * angle.op("Cos") + crossed * angle.op("Sin") + centre
        values = _sample_points(data, rois.slice(2, 0, 1).cast(np.int64), points)
        values = values.op("Reshape", [-1, count, height * width, channels])
        shares = (index < total).cast(np.float32) / total.cast(np.float32)
        pooled = (values * shares).op("ReduceSum", [0], keepdims=0)
        return pooled.transpose([0, 2, 1]).reshape(out.shape)


class _Regions(NamedTuple):
    planes: Value
    """The feature maps, with each group of channels as an image of its own."""
    plane_of_bin: Value
    """The index of the plane that each bin reads, as (regions, sets, bins, 1)."""
    start: Value
    size: Value


@operator("_contrib_PSROIPooling")
class PositionSensitivePooling(OnRegions):
    """Pooling in which each bin of a region averages its own group of channels."""

    output_dim: int
    pooled_size: int
    group_size: int = 0

    def infer_shape(self, _data: Shape, rois: Shape, *_: Shape) -> list[Shape]:
        return [(rois[0], self.output_dim, self.pooled_size, self.pooled_size)] * 2

    def lower(self, out: Target, data: Value, rois: Value, *_: Value) -> Value:
        planes, plane, start, size = self.prepare_regions(data, rois, sets=1)
        bins, step = start.like(self.bin_coordinates), size / self.pooled_size
        edges = (bins * step + start).op("Floor"), ((bins + 1) * step + start).op("Ceil")
        windows = boxes.join_columns(*edges).op("Relu").op("Min", data.like(data.shape[:1:-1] * 2))
        # RoiAlign samples a window of whole pixels at exactly their centres.
        return self.arrange_bins(_average_windows(planes, plane, windows, 0), out.shape, sets=1)

    @property
    def bin_coordinates(self) -> Array:
        return boxes.list_cells(self.pooled_size, self.pooled_size)[:, 0]

    def assign_bins_to_grid(self, side: int) -> Array:
        """Return, for each bin, the index of its cell in a grid of `side` × `side`."""
        return np.asarray(self.bin_coordinates * side // self.pooled_size @ (1, side), np.int64)

    def prepare_regions(self, data: Value, rois: Value, sets: int) -> _Regions:
        """Split the channels into planes, and scale the regions to the feature map."""
        (images, channels, *sizes), side = data.shape, self.group_size or self.pooled_size
        groups, depth, count = side * side, self.output_dim // sets, rois.shape[0]
        require(channels == sets * depth * groups, f"it needs {self.output_dim * groups} channels")
        planes = data.reshape((images * sets, depth, groups, *sizes)).moveaxis(2, 1)
        planes = planes.reshape((images * sets * groups, depth, *sizes))

        image, box = self.locate_regions(data, rois)
        within = np.arange(sets)[:, None, None] * groups + self.assign_bins_to_grid(side)[:, None]
        plane = image.reshape((count, 1, 1, 1)) * (sets * groups) + image.like(within)
        low, high = boxes.split_halves(round_half_away(box).reshape((count, 1, 1, 4)))
        start = low * self.spatial_scale
        size = ((high + 1) * self.spatial_scale - start).op("Max", 0.1)
        return _Regions(planes, plane, start, size)

    def arrange_bins(self, pooled: Value, shape: Shape, sets: int) -> Value:
        """Reorder values that were pooled bin by bin into the output's shape."""
        by_bin = pooled.reshape((shape[0], sets, self.pooled_size**2, self.output_dim // sets))
        return by_bin.moveaxis(2, 3).reshape(shape)


@operator("_contrib_DeformablePSROIPooling")
class DeformablePooling(PositionSensitivePooling):
    part_size: int = 0
    sample_per_part: int = 1
    trans_std: float = 0.0
    no_trans: bool = False

    hidden_outputs = ("top_count",)

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "rois") if self.no_trans else ("data", "rois", "trans")

    def lower(self, out: Target, data: Value, rois: Value, *shifts: Value) -> Value:
        sets = shifts[0].shape[1] // 2 if shifts else 1  # each set moves its share of the channels
        planes, plane, start, size = self.prepare_regions(data, rois, sets)
        step = size / self.pooled_size
        first = start.like(self.bin_coordinates) * step + (start - 0.5)
        if shifts:
            parts = self.part_size or self.pooled_size
            moves = shifts[0].reshape((out.shape[0], sets, 2, parts * parts)).moveaxis(2, 3)
            part_of_bin = plane.like(self.assign_bins_to_grid(parts))
            first += moves.gather(part_of_bin, 2) * self.trans_std * size

        side = self.sample_per_part
        samples = start.like(boxes.list_cells(side, side).reshape(-1, 1, 1, 1, 2))
        points = first + samples * (step / side)
        inside = (points >= -0.5).op("And", points <= data.like(data.shape[:1:-1]) - 0.5)
        weights = inside.cast(np.float32).reduce("ReduceMin", [-1])
        values = _sample_points(planes, plane, points)
        values = values.reshape((*points.shape[:-1], planes.shape[1]))
        total, count = (each.reduce("ReduceSum", [0]) for each in (values * weights, weights))
        return self.arrange_bins(total / count.op("Max", 1), out.shape, sets)


def _average_windows(planes: Value, plane: Value, windows: Value, samples: int) -> Value:
    """Average each window (..., 4) in its plane (..., 1), giving (windows, channels, 1, 1)."""
    first = windows.op("Slice", [0], [1], [-1])
    plane = plane.op("Expand", first.op("Shape")).op("Reshape", [-1])
    return planes.op("RoiAlign", windows.op("Reshape", [-1, 4]), plane, sampling_ratio=samples)


def _sample_points(planes: Value, plane: Value, points: Value) -> Value:
    """Sample planes bilinearly. The edge repeats for one pixel, and points beyond that give 0."""
    return _average_windows(planes, plane, points.op("Concat", points + 1, axis=-1), 1)
