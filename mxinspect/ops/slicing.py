"""Taking, and overwriting, a rectangular part of a tensor."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeAlias

from mxinspect.ops.attributes import Count, Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import check_axis, format_shape, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Bounds: TypeAlias = tuple[int | None, ...]
SlicesByAxis: TypeAlias = dict[int, slice]


class Slicing(Operator):
    def get_slices(self, data: Shape, *others: Shape) -> SlicesByAxis:
        """Return the slice to take from each sliced axis, or raise ShapeError."""
        raise NotImplementedError

    def infer_shape(self, data: Shape, *others: Shape) -> Shape:
        cuts = self.get_slices(data, *others)
        return tuple(len(range(n)[cuts.get(axis, slice(None))]) for axis, n in enumerate(data))

    def lower(self, out: Target, data: Value, *others: Value) -> Value:
        for axis, cut in self.get_slices(data.shape, *(other.shape for other in others)).items():
            data = data.slice(axis, cut.start, cut.stop, cut.step or 1)
        return data


def make_slice(start: int, length: int, size: int) -> slice:
    """Return a slice, or raise ShapeError if it is empty or outside an axis of this size."""
    fits = start >= 0 and 0 < length <= size - start
    require(fits, f"the range {start} to {start + length} is empty or outside a size of {size}")
    return slice(start, start + length)


@operator("slice", "_npi_slice", "_npx_slice", "_sparse_slice", "crop")
class Slice(Slicing):
    begin: Bounds
    end: Bounds
    step: Bounds = ()

    summary_attrs = ("begin", "end", "step")

    @property
    def is_row_wise(self) -> bool:
        return self.begin[:1] in ((None,), (0,)) and self.step[:1] in ((), (None,), (1,))

    def get_slices(self, data: Shape, *_: Shape) -> SlicesByAxis:
        count = len(self.begin)
        fits = len(self.end) == count <= len(data) and len(self.step) in (0, count)
        require(fits, "begin, end and step must have one length, at most the rank")
        require(0 not in self.step, "a step cannot be 0")
        return dict(enumerate(slice(*cut) for cut in zip_longest(self.begin, self.end, self.step)))


@operator("slice_axis")
class SliceAxis(Slicing):
    axis: int
    begin: int
    end: int | None

    summary_attrs = ("axis", "begin", "end")

    @property
    def is_row_wise(self) -> bool:
        return self.axis > 0

    def get_slices(self, data: Shape, *_: Shape) -> SlicesByAxis:
        axis = check_axis(self.axis, len(data))
        size = data[axis]
        ends = (self.begin, size if self.end is None else self.end)
        start, stop = (end + size if end < 0 else end for end in ends)
        return {axis: make_slice(start, stop - start, size)}


@operator("slice_like")
class SliceLike(Slicing):
    axes: Ints = ()

    inputs = ("data", "shape_like")
    shape_only_inputs = ("shape_like",)
    summary_attrs = ("axes",)
    is_row_wise = True

    def get_slices(self, data: Shape, *others: Shape) -> SlicesByAxis:
        (like,) = others
        axes = [check_axis(axis, len(data)) for axis in self.axes or range(len(data))]
        require(max(axes) < len(like), f"{format_shape(like)} has too few axes")
        require(
            all(like[axis] <= data[axis] for axis in axes),
            f"{format_shape(data)} is too small to be cropped to {format_shape(like)}. "
            "In a detector, this means that the image is too large for the stored grid or anchors",
        )
        return {axis: make_slice(0, like[axis], data[axis]) for axis in axes}


@operator("Crop")
class Crop(Slicing):
    num_args: Count
    offset: Ints = (0, 0)
    h_w: Ints = (0, 0)
    center_crop: bool = False

    is_row_wise = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "crop_like")[: self.num_args]

    def get_slices(self, data: Shape, *others: Shape) -> SlicesByAxis:
        sizes = others[0][2:] if others else self.h_w
        require(len(data) == 4 and len(sizes) == len(self.offset) == 2, "Crop is for 4-D inputs")
        slices = {}
        for axis, offset, size in zip((2, 3), self.offset, sizes, strict=True):
            start = (data[axis] - size) // 2 if self.center_crop else offset
            slices[axis] = make_slice(start, size, data[axis])
        return slices


@operator("_slice_assign", "_crop_assign", "_npi_slice_assign")
class SliceAssign(Slice):
    is_row_wise = False
    inputs: Sequence[str] = ("lhs", "rhs")

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [super().infer_shape(data)]

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        return data

    def lower(self, out: Target, data: Value, *others: Value) -> Value:
        positions = out.builder.arange(math.prod(data.shape)).reshape(data.shape)
        chosen = super().lower(out, positions)
        values = others[0].expand(chosen.shape).flatten()
        written = data.flatten().op("ScatterND", chosen.reshape((*values.shape, 1)), values)
        return written.reshape(out.shape)


@operator("_slice_assign_scalar", "_crop_assign_scalar", "_npi_slice_assign_scalar")
class SliceAssignScalar(SliceAssign):
    scalar: float = 0.0

    inputs = ("data",)

    def lower(self, out: Target, data: Value, *_: Value) -> Value:
        return super().lower(out, data, data.like(self.scalar))
