"""Joining and splitting."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from mxinspect.ops.attributes import MOST_COUNT, Count, Ints
from mxinspect.ops.base import Operator, Target, numbered, operator
from mxinspect.ops.shapes import (
    UNKNOWN,
    Partial,
    axis_of,
    inserted,
    padded_to,
    require,
    resized,
    unify,
)
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Variadic(Operator):
    num_args: Count

    @property
    def inputs(self) -> Sequence[str]:
        return numbered("arg", self.num_args)


def _joined(parts: Sequence[Shape], axis: int) -> Shape:
    unify(resized(part, axis, UNKNOWN) for part in parts)
    return resized(parts[0], axis, sum(part[axis] for part in parts))


def _parts_of(whole: Partial, parts: Sequence[Partial], axis: int) -> Sequence[Partial]:
    """What a joined tensor and its parts, all partly known, say of each part."""
    common = unify(resized(shape, axis, UNKNOWN) for shape in (whole, *parts) if shape)
    if common is None:
        return ()
    sizes = [part[axis] if part else UNKNOWN for part in parts]
    if whole and whole[axis] != UNKNOWN and sizes.count(UNKNOWN) == 1:
        sizes[sizes.index(UNKNOWN)] = whole[axis] - sum(size for size in sizes if size != UNKNOWN)
    return [resized(common, axis, size) for size in sizes]


@operator("Concat", "_sparse_concat", "concat")
class Concat(Variadic):
    dim: int = 1

    shown = ("dim",)

    @property
    def keeps_rows(self) -> bool:
        return self.dim > 0

    def infer(self, *parts: Shape) -> Shape:
        return _joined(parts, self.dim)

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        return _parts_of(outputs[0], inputs, self.dim)

    def lower(self, out: Target, *parts: Value) -> Value:
        return out.builder.concat(parts, self.dim)


class Stacking(Variadic):
    """Reshapes each part, then joins them."""

    def placed(self, part: Shape) -> tuple[Shape, int]:
        """The shape that a part takes, and the axis to join on."""
        raise NotImplementedError

    def infer(self, *parts: Shape) -> Shape:
        return _joined([self.placed(part)[0] for part in parts], self.placed(parts[0])[1])

    def lower(self, out: Target, *parts: Value) -> Value:
        shaped = [part.reshape(self.placed(part.shape)[0]) for part in parts]
        return out.builder.concat(shaped, self.placed(parts[0].shape)[1])


@operator("stack")
@operator("_npi_stack")
class Stack(Stacking):
    axis: int = 0

    shown = ("axis",)

    @property
    def keeps_rows(self) -> bool:
        return self.axis > 0

    def placed(self, part: Shape) -> tuple[Shape, int]:
        return inserted(part, self.axis, 1), self.axis

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        part = resized(outputs[0], self.axis) if outputs[0] else None
        return [unify([*inputs, part])] * len(inputs)


@operator("_npi_concatenate")
class NumpyConcatenate(Stacking):
    axis: int | None = 0

    outputs = ("out",)
    shown = ("axis",)

    @property
    def keeps_rows(self) -> bool:
        return (self.axis or 0) > 0

    def placed(self, part: Shape) -> tuple[Shape, int]:
        return ((math.prod(part),), 0) if self.axis is None else (part, self.axis)


@operator("_npi_vstack")
class VerticalStack(Stacking):
    def placed(self, part: Shape) -> tuple[Shape, int]:
        return padded_to(part, 2), 0


@operator("_npi_hstack")
class HorizontalStack(Stacking):
    outputs = ("out",)

    def placed(self, part: Shape) -> tuple[Shape, int]:
        return padded_to(part, 1), int(len(part) > 1)


@operator("_npi_column_stack")
class ColumnStack(Stacking):
    def placed(self, part: Shape) -> tuple[Shape, int]:
        return part + (1,) * (2 - len(part)), 1


@operator("_npi_dstack")
class DepthStack(Stacking):
    outputs = ("out",)

    def placed(self, part: Shape) -> tuple[Shape, int]:
        return part if len(part) > 2 else (*padded_to(part, 2), 1), 2


class Splitting(Operator):
    axis: int = 1
    squeeze_axis: bool = False

    @property
    def keeps_rows(self) -> bool:
        return self.axis > 0

    def split_axis(self, rank: int) -> int:
        return axis_of(self.axis, rank)

    def bounds(self, size: int) -> Sequence[int]:
        """Where each part starts, then where the last one ends."""
        raise NotImplementedError

    def infer(self, data: Shape) -> list[Shape]:
        axis = self.split_axis(len(data))
        sizes = [stop - start for start, stop in pairwise(self.bounds(data[axis]))]
        # 1.9.1 refuses to squeeze larger parts, but models from 0.9, which left them, rely on it.
        if not self.squeeze_axis or set(sizes) != {1}:
            return [resized(data, axis, size) for size in sizes]
        return [resized(data, axis)] * len(sizes)

    def lower(self, out: Target, data: Value) -> list[Value]:
        axis = self.split_axis(data.ndim)
        spans = zip(pairwise(self.bounds(data.shape[axis])), out.shapes, strict=True)
        return [data.slice(axis, *span).reshape(shape) for span, shape in spans]


@operator("SliceChannel", "split")
class SliceChannel(Splitting):
    num_outputs: Count

    shown = ("axis", "num_outputs")

    @cached_property
    def outputs(self) -> Sequence[str]:
        return numbered("output", self.num_outputs)

    def bounds(self, size: int) -> Sequence[int]:
        require(size % self.num_outputs == 0, f"{size} is not {self.num_outputs} equal parts")
        return [size // self.num_outputs * index for index in range(self.num_outputs + 1)]

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        if (part := unify(outputs)) is None:
            return ()
        if self.squeeze_axis and len(inputs[0] or ()) != len(part):
            return [inserted(part, self.axis, self.num_outputs)]
        size = part[axis_of(self.axis, len(part))]
        return [resized(part, self.axis, max(size * self.num_outputs, UNKNOWN))]


@operator("_split_v2", "_npi_split")
class Split(Splitting):
    indices: Ints
    sections: int = 0

    shown = ("axis", "indices", "sections")

    @cached_property
    def outputs(self) -> Sequence[str]:
        count = self.sections if self.sections > 0 else len(self.indices)
        require(count <= MOST_COUNT, f"a split into {count} parts is beyond the limit")
        return numbered("output", count) if count > 1 else ("output",)

    def bounds(self, size: int) -> Sequence[int]:
        if self.sections > 0:  # the first parts take the remainder, one each
            each, extra = divmod(size, self.sections)
            return [each * index + min(index, extra) for index in range(self.sections + 1)]
        bounds = [*self.indices, size]
        ascending = self.indices and bounds == sorted(bounds) and bounds[0] >= 0
        require(ascending, f"the indices {self.indices} must ascend from 0 to at most {size}")
        return bounds


@operator("_npi_hsplit")
class HorizontalSplit(Split):
    keeps_rows = False

    def split_axis(self, rank: int) -> int:
        return int(rank > 1)


@operator("_npi_dsplit")
class DepthSplit(Split):
    keeps_rows = True

    def split_axis(self, rank: int) -> int:
        return axis_of(2, rank)
