"""Operators that change a tensor's shape and leave its elements in order."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import (
    UNKNOWN,
    PartialShapes,
    check_axes,
    drop_axes,
    format_shape,
    insert_axis,
    is_known,
    replace_axis,
    require,
)
from mxinspect.program.builder import Value
from mxinspect.types import Shape

# The meanings of the special sizes. In every version of Reshape, -1 is inferred from the rest.
_LEGACY_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_EXTENSION_CODES = {-2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


def _complete_shape(sizes: Sequence[int], total: int) -> Shape:
    """Return `sizes` with its -1 replaced, so that the shape holds `total` elements."""
    shape = tuple(sizes)
    require(shape.count(-1) <= 1 and min(shape, default=0) >= -1, f"{shape} is not a valid shape")
    rest = math.prod(size for size in shape if size != -1)
    if -1 in shape and rest:
        shape = replace_axis(shape, shape.index(-1), total // rest)
    require(math.prod(shape) == total, f"{total} elements do not fit the shape {tuple(sizes)}")
    return shape


def _decode_shape(codes: Ints, data: Shape, meanings: Mapping[int, str], reverse: bool) -> Shape:
    """Return the shape that results from applying Reshape's special sizes to `data`."""
    direction = -1 if reverse else 1
    waiting, remaining = list(codes[::direction]), list(data[::direction])
    sizes: list[int] = []

    def pop_first(source: list[int], count: int) -> list[int]:
        require(len(source) >= count, f"the shape {codes} runs out of sizes")
        return [source.pop(0) for _ in range(count)]

    while waiting:
        code = waiting.pop(0)
        match meanings.get(code):
            case "copy":
                sizes += pop_first(remaining, 1)
            case "rest":
                sizes += pop_first(remaining, len(remaining))
            case "merge":
                sizes.append(math.prod(pop_first(remaining, 2)))
            case "split":
                sizes += _complete_shape(pop_first(waiting, 2), *pop_first(remaining, 1))
            case "drop":
                require(pop_first(remaining, 1) == [1], "only an axis of size 1 can be dropped")
            case _:
                sizes.append(code)
                del remaining[:1]
    return _complete_shape(sizes[::direction], math.prod(data))


class Reshaping(Operator):
    """An operator that only changes the shape. A subclass needs nothing but `infer_shape`."""

    # Elements stay in order, so rows stay whole wherever axis 0 keeps its size.
    is_row_wise = True

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        data, output = inputs[0], outputs[0]
        if data and data.count(UNKNOWN) == 1 and is_known(output):
            return [_complete_shape(data, math.prod(output))]
        return ()

    def lower(self, out: Target, data: Value, *_: Value) -> Value:
        return data.reshape(out.shape)


@operator("Reshape", "reshape")
class Reshape(Reshaping):
    shape: Ints = ()
    reverse: bool = False
    target_shape: Ints = ()
    keep_highest: bool = False

    @property
    def summary_attrs(self) -> Sequence[str]:
        return ("shape",) if self.shape else ("target_shape",)

    def infer_shape(self, data: Shape) -> Shape | None:
        if self.shape:
            return _decode_shape(self.shape, data, _LEGACY_CODES, self.reverse)
        if not self.target_shape:  # the shape is inferred from the layers that read the output
            return None
        sizes = [size or -1 for size in self.target_shape]
        if self.keep_highest:
            sizes[0] = data[0]
        return _complete_shape(sizes, math.prod(data))

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        is_literal = self.shape and min(self.shape) > 0
        return super().infer_input_shapes(inputs, [self.shape] if is_literal else outputs)


@operator("_np_reshape")
class NumpyReshape(Reshaping):
    newshape: Ints
    order: Literal["C"] = "C"

    summary_attrs = ("newshape",)

    def infer_shape(self, data: Shape) -> Shape:
        return _complete_shape(self.newshape, math.prod(data))


@operator("_npx_reshape", "_npi_reshape")
class NumpyExtensionReshape(NumpyReshape):
    reverse: bool = False

    def infer_shape(self, data: Shape) -> Shape:
        return _decode_shape(self.newshape, data, _NUMPY_EXTENSION_CODES, self.reverse)


@operator("reshape_like", "_npx_reshape_like")
class ReshapeLike(Reshaping):
    lhs_begin: int | None = None
    lhs_end: int | None = None
    rhs_begin: int | None = None
    rhs_end: int | None = None

    inputs = ("lhs", "rhs")

    def infer_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        sizes = list(lhs)
        sizes[self.lhs_begin : self.lhs_end] = rhs[self.rhs_begin : self.rhs_end]
        return _complete_shape(sizes, math.prod(lhs))


@operator("Flatten", "_npx_batch_flatten", "flatten")
class Flatten(Reshaping):
    def infer_shape(self, data: Shape) -> Shape:
        return data[0], math.prod(data[1:])


@operator("expand_dims", "_npi_expand_dims")
class ExpandDims(Reshaping):
    axis: int

    summary_attrs = ("axis",)

    def infer_shape(self, data: Shape) -> Shape:
        return insert_axis(data, self.axis, 1)

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        return [replace_axis(outputs[0], self.axis)] if outputs[0] else ()


@operator("_np_squeeze", "_npi_squeeze")
class NumpySqueeze(Reshaping):
    axis: Ints | None = None

    summary_attrs = ("axis",)

    def infer_shape(self, data: Shape) -> Shape:
        ones = {axis for axis, size in enumerate(data) if size == 1}
        dropped = ones if self.axis is None else set(check_axes(self.axis, len(data)))
        require(dropped <= ones, f"the axes {self.axis} of {format_shape(data)} must have size 1")
        return drop_axes(data, dropped)


@operator("squeeze")
class Squeeze(NumpySqueeze):
    def infer_shape(self, data: Shape) -> Shape:
        return super().infer_shape(data) or (1,)
