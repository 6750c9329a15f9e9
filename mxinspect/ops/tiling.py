"""Operators that enlarge a tensor: broadcasting, tiling, repeating and padding."""

import math
from collections.abc import Sequence
from typing import Literal

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, check_supported, operator
from mxinspect.ops.shapes import (
    broadcast,
    check_axes,
    check_axis,
    format_shape,
    pad_to_rank,
    replace_axis,
    require,
)
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Broadcasting(Operator):
    is_row_wise = True

    def get_target_shape(self, data: Shape, *others: Shape) -> Shape:
        raise NotImplementedError

    def infer_shape(self, data: Shape, *others: Shape) -> Shape:
        shape = self.get_target_shape(data, *others)
        require(broadcast(data, shape) == shape, f"it cannot be broadcast to {format_shape(shape)}")
        return shape

    def lower(self, out: Target, data: Value, *_: Value) -> Value:
        return data.expand(out.shape)


def _replace_sizes(data: Shape, axes: Ints, sizes: Sequence[int]) -> Shape:
    """Return the shape `data` with new sizes on some axes."""
    require(len(axes) == len(sizes), "each axis needs one size")
    changes = dict(zip(check_axes(axes, len(data)), sizes, strict=True))
    return tuple(changes.get(axis, size) for axis, size in enumerate(data))


@operator("broadcast_axis", "broadcast_axes")
class BroadcastAxis(Broadcasting):
    axis: Ints = ()
    size: Ints = ()

    summary_attrs = ("axis", "size")

    def get_target_shape(self, data: Shape, *_: Shape) -> Shape:
        return _replace_sizes(data, self.axis, self.size)


@operator("broadcast_to")
class BroadcastTo(Broadcasting):
    shape: Ints = ()

    summary_attrs = ("shape",)

    def get_target_shape(self, data: Shape, *_: Shape) -> Shape:
        require(len(data) == len(self.shape), f"it must have the rank of {self.shape}")
        return tuple(new if new > 0 else old for old, new in zip(data, self.shape, strict=True))


@operator("_npi_broadcast_to")
class NumpyBroadcastTo(BroadcastTo):
    def get_target_shape(self, data: Shape, *_: Shape) -> Shape:
        sizes = zip(pad_to_rank(data, len(self.shape)), self.shape, strict=False)
        return tuple(old if new == -2 else new for old, new in sizes)


@operator("broadcast_like")
class BroadcastLike(Broadcasting):
    lhs_axes: Ints | None = None
    rhs_axes: Ints | None = None

    inputs = ("lhs", "rhs")

    def get_target_shape(self, data: Shape, *others: Shape) -> Shape:
        (like,) = others
        if self.lhs_axes is None and self.rhs_axes is None:
            return like
        sizes = [like[check_axis(axis, len(like))] for axis in self.rhs_axes or ()]
        return _replace_sizes(data, self.lhs_axes or (), sizes)


@operator("tile", "_npi_tile")
class Tile(Operator):
    reps: Ints

    summary_attrs = ("reps",)

    def infer_shape(self, data: Shape) -> Shape:
        require(min(self.reps, default=0) >= 0, "reps must not be negative")
        sizes = pad_to_rank(data, len(self.reps))
        return tuple(map(math.prod, zip(sizes, pad_to_rank(self.reps, len(data)), strict=True)))

    def lower(self, out: Target, data: Value) -> Value:
        reps = pad_to_rank(self.reps, data.ndim)
        return data.reshape(pad_to_rank(data.shape, len(reps))).op("Tile", reps) if reps else data


@operator("repeat", "_np_repeat")
class Repeat(Operator):
    repeats: int
    axis: int | None = None

    summary_attrs = ("repeats", "axis")

    @property
    def is_row_wise(self) -> bool:
        return (self.axis or 0) > 0

    def infer_shape(self, data: Shape) -> Shape:
        require(self.repeats >= 0, "repeats must not be negative")
        if self.axis is None:
            return (math.prod(data) * self.repeats,)
        return replace_axis(data, self.axis, data[check_axis(self.axis, len(data))] * self.repeats)

    def lower(self, out: Target, data: Value) -> Value:
        data, axis = (data.flatten(), 0) if self.axis is None else (data, self.axis)
        shape, size = data.shape, data.shape[axis]
        single = data.reshape(replace_axis(shape, axis, size, 1))
        return single.expand(replace_axis(shape, axis, size, self.repeats)).reshape(out.shape)


class Padding(Operator):
    mode: Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum"] = "constant"
    constant_value: float = 0.0

    summary_attrs = ("mode", "pad_width")

    @property
    def margins(self) -> Sequence[Ints]:
        """The padding before and after each axis."""
        raise NotImplementedError

    @property
    def is_row_wise(self) -> bool:
        return list(self.margins[:1]) == [(0, 0)]

    def infer_shape(self, data: Shape) -> Shape:
        valid = all(len(pair) == 2 and min(pair) >= 0 for pair in self.margins)
        require(valid and len(self.margins) == len(data), "each axis needs two margins, 0 or more")
        return tuple(size + sum(pair) for size, pair in zip(data, self.margins, strict=True))

    def lower(self, out: Target, data: Value) -> Value:
        check_supported(self.mode in ("constant", "edge", "reflect"), f"mode={self.mode}")
        if self.mode == "reflect":
            fits = all(max(pair) < n for n, pair in zip(data.shape, self.margins, strict=True))
            check_supported(fits, "a reflection wider than the input")
        before, after = zip(*self.margins, strict=True)
        fill = [self.constant_value] if self.mode == "constant" else []
        return data.op("Pad", (*before, *after), *fill, mode=self.mode)


@operator("Pad", "pad")
class Pad(Padding):
    pad_width: Ints

    @property
    def margins(self) -> Sequence[Ints]:
        return [self.pad_width[start : start + 2] for start in range(0, len(self.pad_width), 2)]


@operator("_npi_pad")
class NumpyPad(Padding):
    pad_width: tuple[Ints, ...]
    reflect_type: Literal["even"] = "even"

    @property
    def margins(self) -> Sequence[Ints]:
        return self.pad_width
