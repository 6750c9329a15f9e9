"""Taking, and overwriting, a rectangular part of a tensor."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeAlias

from mxinspect.ops.attributes import Count, Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import axis_of, require, show
from mxinspect.program.builder import Value
from mxinspect.types import Shape

Bounds: TypeAlias = tuple[int | None, ...]
Cuts: TypeAlias = dict[int, slice]


class Slicing(Operator):
    def cuts(self, data: Shape, *others: Shape) -> Cuts:
        """The part to take of each axis that is cut. Raises ShapeError if it does not fit."""
        raise NotImplementedError

    def infer(self, data: Shape, *others: Shape) -> Shape:
        cuts = self.cuts(data, *others)
        return tuple(len(range(n)[cuts.get(axis, slice(None))]) for axis, n in enumerate(data))

    def lower(self, out: Target, data: Value, *others: Value) -> Value:
        for axis, cut in self.cuts(data.shape, *(other.shape for other in others)).items():
            data = data.slice(axis, cut.start, cut.stop, cut.step or 1)
        return data


def span(start: int, length: int, size: int) -> slice:
    """A cut that has to lie inside its axis."""
    fits = start >= 0 and 0 < length <= size - start
    require(fits, f"the range {start} to {start + length} is empty or outside a size of {size}")
    return slice(start, start + length)


@operator("slice", "_npi_slice", "_npx_slice", "_sparse_slice", "crop")
class Slice(Slicing):
    begin: Bounds
    end: Bounds
    step: Bounds = ()

    shown = ("begin", "end", "step")

    @property
    def keeps_rows(self) -> bool:
        return self.begin[:1] in ((None,), (0,)) and self.step[:1] in ((), (None,), (1,))

    def cuts(self, data: Shape, *_: Shape) -> Cuts:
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

    shown = ("axis", "begin", "end")

    @property
    def keeps_rows(self) -> bool:
        return self.axis > 0

    def cuts(self, data: Shape, *_: Shape) -> Cuts:
        axis = axis_of(self.axis, len(data))
        size = data[axis]
        ends = (self.begin, size if self.end is None else self.end)
        start, stop = (end + size if end < 0 else end for end in ends)
        return {axis: span(start, stop - start, size)}


@operator("slice_like")
class SliceLike(Slicing):
    axes: Ints = ()

    inputs = ("data", "shape_like")
    shape_only = ("shape_like",)
    shown = ("axes",)
    keeps_rows = True

    def cuts(self, data: Shape, *others: Shape) -> Cuts:
        (like,) = others
        axes = [axis_of(axis, len(data)) for axis in self.axes or range(len(data))]
        require(max(axes) < len(like), f"{show(like)} has too few axes")
        return {axis: span(0, like[axis], data[axis]) for axis in axes}


@operator("Crop")
class Crop(Slicing):
    num_args: Count
    offset: Ints = (0, 0)
    h_w: Ints = (0, 0)
    center_crop: bool = False

    keeps_rows = True

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "crop_like")[: self.num_args]

    def cuts(self, data: Shape, *others: Shape) -> Cuts:
        sizes = others[0][2:] if others else self.h_w
        require(len(data) == 4 and len(sizes) == len(self.offset) == 2, "Crop is for 4-D inputs")
        return {
            axis: span((data[axis] - size) // 2 if self.center_crop else start, size, data[axis])
            for axis, start, size in zip((2, 3), self.offset, sizes, strict=True)
        }


@operator("_slice_assign", "_crop_assign", "_npi_slice_assign")
class SliceAssign(Slice):
    keeps_rows = False

    @property
    def inputs(self) -> Sequence[str]:
        return ("lhs", "rhs")

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        return [super().infer(data)]

    def infer(self, data: Shape, *_: Shape) -> Shape:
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
