"""Operators that change a tensor's shape and leave its elements in order."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import (
    UNKNOWN,
    Partial,
    axes_of,
    inserted,
    is_known,
    require,
    resized,
    show,
    without,
)
from mxinspect.program.builder import Value
from mxinspect.types import Shape

# What the special sizes mean. In all three spellings -1 is worked out from the rest.
_LEGACY_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_EXTENSION_CODES = {-2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


def _completed(sizes: Sequence[int], total: int) -> Shape:
    """`sizes`, with its -1 replaced so that it holds `total` elements."""
    shape = tuple(sizes)
    require(shape.count(-1) <= 1 and min(shape, default=0) >= -1, f"{shape} is not a valid shape")
    rest = math.prod(size for size in shape if size != -1)
    if -1 in shape and rest:
        shape = resized(shape, shape.index(-1), total // rest)
    require(math.prod(shape) == total, f"{total} elements do not fit the shape {tuple(sizes)}")
    return shape


def _decoded(codes: Ints, data: Shape, meanings: Mapping[int, str], reverse: bool) -> Shape:
    direction = -1 if reverse else 1
    waiting, remaining = list(codes[::direction]), list(data[::direction])
    sizes: list[int] = []

    def take(source: list[int], count: int) -> list[int]:
        require(len(source) >= count, f"the shape {codes} runs out of sizes")
        return [source.pop(0) for _ in range(count)]

    while waiting:
        code = waiting.pop(0)
        match meanings.get(code):
            case "copy":
                sizes += take(remaining, 1)
            case "rest":
                sizes += take(remaining, len(remaining))
            case "merge":
                sizes.append(math.prod(take(remaining, 2)))
            case "split":
                sizes += _completed(take(waiting, 2), *take(remaining, 1))
            case "drop":
                require(take(remaining, 1) == [1], "only an axis of size 1 can be dropped")
            case _:
                sizes.append(code)
                del remaining[:1]
    return _completed(sizes[::direction], math.prod(data))


class Reshaping(Operator):
    """An operator that its shape rule describes in full."""

    # Elements stay in order, so rows stay whole wherever axis 0 keeps its size.
    keeps_rows = True

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        data, output = inputs[0], outputs[0]
        if data and data.count(UNKNOWN) == 1 and is_known(output):
            return [_completed(data, math.prod(output))]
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
    def shown(self) -> Sequence[str]:
        return ("shape",) if self.shape else ("target_shape",)

    def infer(self, data: Shape) -> Shape | None:
        if self.shape:
            return _decoded(self.shape, data, _LEGACY_CODES, self.reverse)
        if not self.target_shape:  # whatever reads the output decides
            return None
        sizes = [size or -1 for size in self.target_shape]
        return _completed([data[0], *sizes[1:]] if self.keep_highest else sizes, math.prod(data))

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        is_literal = self.shape and min(self.shape) > 0
        return super().infer_inputs(inputs, [self.shape] if is_literal else outputs)


@operator("_np_reshape")
class NumpyReshape(Reshaping):
    newshape: Ints
    order: Literal["C"] = "C"

    shown = ("newshape",)

    def infer(self, data: Shape) -> Shape:
        return _completed(self.newshape, math.prod(data))


@operator("_npx_reshape", "_npi_reshape")
class NumpyExtensionReshape(NumpyReshape):
    reverse: bool = False

    def infer(self, data: Shape) -> Shape:
        return _decoded(self.newshape, data, _NUMPY_EXTENSION_CODES, self.reverse)


@operator("reshape_like", "_npx_reshape_like")
class ReshapeLike(Reshaping):
    lhs_begin: int | None = None
    lhs_end: int | None = None
    rhs_begin: int | None = None
    rhs_end: int | None = None

    inputs = ("lhs", "rhs")

    def infer(self, lhs: Shape, rhs: Shape) -> Shape:
        sizes = list(lhs)
        sizes[self.lhs_begin : self.lhs_end] = rhs[self.rhs_begin : self.rhs_end]
        return _completed(sizes, math.prod(lhs))


@operator("Flatten", "_npx_batch_flatten", "flatten")
class Flatten(Reshaping):
    def infer(self, data: Shape) -> Shape:
        return data[0], math.prod(data[1:])


@operator("expand_dims", "_npi_expand_dims")
class ExpandDims(Reshaping):
    axis: int

    shown = ("axis",)

    def infer(self, data: Shape) -> Shape:
        return inserted(data, self.axis, 1)

    def infer_inputs(
        self, inputs: Sequence[Partial], outputs: Sequence[Partial]
    ) -> Sequence[Partial]:
        return [resized(outputs[0], self.axis)] if outputs[0] else ()


@operator("_np_squeeze", "_npi_squeeze")
class NumpySqueeze(Reshaping):
    axis: Ints | None = None

    shown = ("axis",)

    def infer(self, data: Shape) -> Shape:
        ones = {axis for axis, size in enumerate(data) if size == 1}
        dropped = ones if self.axis is None else set(axes_of(self.axis, len(data)))
        require(dropped <= ones, f"the axes {self.axis} of {show(data)} must have size 1")
        return without(data, dropped)


@operator("squeeze")
class Squeeze(NumpySqueeze):
    def infer(self, data: Shape) -> Shape:
        return super().infer(data) or (1,)
