"""Joining and splitting."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from mxinspect.ops.attributes import MAX_COUNT, Count, Ints
from mxinspect.ops.base import AlongAxis, Operator, Target, number_names, operator
from mxinspect.ops.shapes import (
    UNKNOWN,
    Partial,
    PartialShapes,
    check_axis,
    insert_axis,
    pad_to_rank,
    replace_axis,
    require,
    unify,
)
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Variadic(Operator):
    """An operator with `num_args` inputs."""

    num_args: Count

    @property
    def inputs(self) -> Sequence[str]:
        return number_names("arg", self.num_args)


def _infer_concat_shape(parts: Sequence[Shape], axis: int) -> Shape:
    unify(replace_axis(part, axis, UNKNOWN) for part in parts)
    return replace_axis(parts[0], axis, sum(part[axis] for part in parts))


def _infer_part_shapes(whole: Partial, parts: PartialShapes, axis: int) -> PartialShapes:
    """Infer the shape of each part of a concatenation from partly known shapes."""
    common = unify(replace_axis(shape, axis, UNKNOWN) for shape in (whole, *parts) if shape)
    if common is None:
        return ()
    sizes = [part[axis] if part else UNKNOWN for part in parts]
    if whole and whole[axis] != UNKNOWN and sizes.count(UNKNOWN) == 1:
        sizes[sizes.index(UNKNOWN)] = whole[axis] - sum(size for size in sizes if size != UNKNOWN)
    return [replace_axis(common, axis, size) for size in sizes]


@operator("Concat", "_sparse_concat", "concat")
class Concat(Variadic):
    dim: int = 1

    summary_attrs = ("dim",)

    @property
    def is_row_wise(self) -> bool:
        return self.dim > 0

    def infer_shape(self, *parts: Shape) -> Shape:
        return _infer_concat_shape(parts, self.dim)

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        return _infer_part_shapes(outputs[0], inputs, self.dim)

    def lower(self, out: Target, *parts: Value) -> Value:
        return out.builder.concat(parts, self.dim)


class Stacking(Variadic):
    """An operator that reshapes each input and then concatenates them."""

    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        """Return the shape that an input is reshaped to, and the axis to concatenate on."""
        raise NotImplementedError

    def infer_shape(self, *parts: Shape) -> Shape:
        shapes, axes = zip(*map(self.reshape_part, parts), strict=True)
        return _infer_concat_shape(shapes, axes[0])

    def lower(self, out: Target, *parts: Value) -> Value:
        shaped = [part.reshape(self.reshape_part(part.shape)[0]) for part in parts]
        return out.builder.concat(shaped, self.reshape_part(parts[0].shape)[1])


@operator("stack")
@operator("_npi_stack")
class Stack(AlongAxis, Stacking):
    axis: int = 0

    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        return insert_axis(part, self.axis, 1), self.axis

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        part = replace_axis(outputs[0], self.axis) if outputs[0] else None
        return [unify([*inputs, part])] * len(inputs)


@operator("_npi_concatenate")
class NumpyConcatenate(AlongAxis, Stacking):
    axis: int | None = 0

    outputs = ("out",)

    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        return ((math.prod(part),), 0) if self.axis is None else (part, self.axis)


@operator("_npi_vstack")
class VerticalStack(Stacking):
    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        return pad_to_rank(part, 2), 0


@operator("_npi_hstack")
class HorizontalStack(Stacking):
    outputs = ("out",)

    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        return pad_to_rank(part, 1), 1 if len(part) > 1 else 0


@operator("_npi_column_stack")
class ColumnStack(Stacking):
    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        return part + (1,) * (2 - len(part)), 1


@operator("_npi_dstack")
class DepthStack(Stacking):
    outputs = ("out",)

    def reshape_part(self, part: Shape) -> tuple[Shape, int]:
        return part if len(part) > 2 else (*pad_to_rank(part, 2), 1), 2


class Splitting(AlongAxis):
    axis: int = 1
    squeeze_axis: bool = False

    def get_split_axis(self, rank: int) -> int:
        return check_axis(self.axis, rank)

    def get_bounds(self, size: int) -> Sequence[int]:
        """Return where each part starts, followed by where the last one ends."""
        raise NotImplementedError

    def infer_shape(self, data: Shape) -> list[Shape]:
        axis = self.get_split_axis(len(data))
        sizes = [stop - start for start, stop in pairwise(self.get_bounds(data[axis]))]
        # MXNet 1.9.1 refuses to squeeze larger parts. 0.9 left them, and old models rely on that.
        if not self.squeeze_axis or set(sizes) != {1}:
            return [replace_axis(data, axis, size) for size in sizes]
        return [replace_axis(data, axis)] * len(sizes)

    def lower(self, out: Target, data: Value) -> list[Value]:
        axis = self.get_split_axis(data.ndim)
        spans = zip(pairwise(self.get_bounds(data.shape[axis])), out.shapes, strict=True)
        return [data.slice(axis, *span).reshape(shape) for span, shape in spans]


@operator("SliceChannel", "split")
class SliceChannel(Splitting):
    num_outputs: Count

    summary_attrs = ("axis", "num_outputs")

    @cached_property
    def outputs(self) -> Sequence[str]:
        return number_names("output", self.num_outputs)

    def get_bounds(self, size: int) -> Sequence[int]:
        require(size % self.num_outputs == 0, f"{size} is not {self.num_outputs} equal parts")
        return [size // self.num_outputs * index for index in range(self.num_outputs + 1)]

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        if (part := unify(outputs)) is None:
            return ()
        if self.squeeze_axis and len(inputs[0] or ()) != len(part):
            return [insert_axis(part, self.axis, self.num_outputs)]
        size = part[check_axis(self.axis, len(part))]
        return [replace_axis(part, self.axis, max(size * self.num_outputs, UNKNOWN))]


@operator("_split_v2", "_npi_split")
class Split(Splitting):
    indices: Ints
    sections: int = 0

    summary_attrs = ("axis", "indices", "sections")

    @cached_property
    def outputs(self) -> Sequence[str]:
        count = self.sections if self.sections > 0 else len(self.indices)
        require(count <= MAX_COUNT, f"a split into {count} parts is beyond the limit")
        return number_names("output", count) if count > 1 else ("output",)

    def get_bounds(self, size: int) -> Sequence[int]:
        if self.sections > 0:  # the first parts each take one element of the remainder
            each, extra = divmod(size, self.sections)
            return [each * index + min(index, extra) for index in range(self.sections + 1)]
        bounds = [*self.indices, size]
        ascending = self.indices and bounds == sorted(bounds) and bounds[0] >= 0
        require(ascending, f"the indices {self.indices} must ascend from 0 to at most {size}")
        return bounds


@operator("_npi_hsplit")
class HorizontalSplit(Split):
    is_row_wise = False

    def get_split_axis(self, rank: int) -> int:
        return 1 if rank > 1 else 0


@operator("_npi_dsplit")
class DepthSplit(Split):
    is_row_wise = True

    def get_split_axis(self, rank: int) -> int:
        return check_axis(2, rank)
