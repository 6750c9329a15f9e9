"""Operators that reorder a tensor's elements."""

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.ops.shapes import PartialShapes, check_axes, check_axis, drop_axes, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Permutation(Operator):
    def get_axis_order(self, rank: int) -> list[int]:
        """Return the input axis that each output axis comes from."""
        raise NotImplementedError

    def infer_shape(self, data: Shape) -> Shape:
        return tuple(data[axis] for axis in self.get_axis_order(len(data)))

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        if not (output := outputs[0]):
            return ()
        sources = zip(self.get_axis_order(len(output)), output, strict=True)
        return [tuple(size for _, size in sorted(sources))]

    def lower(self, out: Target, data: Value) -> Value:
        return data.transpose(self.get_axis_order(data.ndim))


@operator("transpose")
@operator("_np_transpose", "_npi_transpose")
class Transpose(Permutation):
    axes: Ints = ()

    summary_attrs = ("axes",)

    @property
    def is_row_wise(self) -> bool:
        return self.axes[:1] == (0,)

    def get_axis_order(self, rank: int) -> list[int]:
        require(len(self.axes) in (0, rank), f"{self.axes} must name each axis once")
        return check_axes(self.axes or reversed(range(rank)), rank)


@operator("SwapAxis", "_npi_swapaxes", "swapaxes")
class SwapAxis(Permutation):
    dim1: int = 0
    dim2: int = 0

    summary_attrs = ("dim1", "dim2")

    @property
    def is_row_wise(self) -> bool:
        return min(self.dim1, self.dim2) > 0

    def get_axis_order(self, rank: int) -> list[int]:
        first, second = check_axis(self.dim1, rank), check_axis(self.dim2, rank)
        return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


@operator("_np_moveaxis", "_npi_moveaxis")
class MoveAxis(Permutation):
    source: Ints
    destination: Ints

    summary_attrs = ("source", "destination")

    def get_axis_order(self, rank: int) -> list[int]:
        sources = check_axes(self.source, rank)
        order = [axis for axis in range(rank) if axis not in sources]
        for place, source in sorted(zip(check_axes(self.destination, rank), sources, strict=True)):
            order.insert(place, source)
        return order


@operator("depth_to_space")
class DepthToSpace(Operator):
    block_size: int

    summary_attrs = ("block_size",)
    is_row_wise = True

    def infer_shape(self, data: Shape) -> Shape:
        (rows, channels, height, width), block = data, self.block_size
        require(block > 0 and channels % block**2 == 0, "block_size² must divide the channels")
        return rows, channels // block**2, height * block, width * block

    def lower(self, out: Target, data: Value) -> Value:
        (rows, _, height, width), block = data.shape, self.block_size
        blocks = data.reshape((rows, block, block, out.shape[1], height, width))
        return blocks.transpose((0, 3, 4, 1, 5, 2)).reshape(out.shape)


@operator("space_to_depth")
class SpaceToDepth(DepthToSpace):
    def infer_shape(self, data: Shape) -> Shape:
        (rows, channels, height, width), block = data, self.block_size
        require(block > 0 and height % block == width % block == 0, "block_size must divide H, W")
        return rows, channels * block**2, height // block, width // block

    def lower(self, out: Target, data: Value) -> Value:
        (rows, _, height, width), block = out.shape, self.block_size
        blocks = data.reshape((rows, data.shape[1], height, block, width, block))
        return blocks.transpose((0, 3, 5, 1, 2, 4)).reshape(out.shape)


@operator("reverse", "flip")
@operator("_npi_flip")
class Reverse(SameShape):
    axis: Ints | None

    summary_attrs = ("axis",)

    @property
    def is_row_wise(self) -> bool:  # type: ignore[override]
        return min(self.axis or (0,)) > 0

    def get_axes(self, rank: int) -> list[int]:
        return check_axes(range(rank) if self.axis is None else self.axis, rank)

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        self.get_axes(len(data))  # raises ShapeError if one is out of range
        return data

    def lower(self, out: Target, data: Value) -> Value:
        for axis in self.get_axes(data.ndim):
            data = data.slice(axis, None, None, -1)
        return data


@operator("_np_roll", "_npi_roll")
class Roll(Operator):
    shift: Ints
    axis: Ints | None = None

    summary_attrs = ("shift", "axis")

    def infer_shape(self, data: Shape) -> Shape:
        for axis in self.axis or ():
            check_axis(axis, len(data))
        require(len(self.shift) in (1, len(self.axis or (0,))), "each axis needs one shift")
        return data

    def lower(self, out: Target, data: Value) -> Value:
        rolled, axes = (data.flatten(), (0,)) if self.axis is None else (data, self.axis)
        for axis, shift in zip(axes, self.shift * len(axes), strict=False):
            cut = -shift % max(rolled.shape[axis], 1)
            parts = rolled.slice(axis, cut, None), rolled.slice(axis, 0, cut)
            rolled = out.builder.concat(parts, axis) if cut else rolled
        return rolled.reshape(out.shape)


def _infer_diagonal_shape(data: Shape, offset: int, axes: Ints) -> Shape:
    first, second = check_axes(axes, len(data))
    length = min(data[first] + min(offset, 0), data[second] - max(offset, 0))
    return (*drop_axes(data, (first, second)), max(length, 0))


def _extract_diagonal(data: Value, offset: int, axes: Ints) -> Value:
    first, second = check_axes(axes, data.ndim)
    *others, length = _infer_diagonal_shape(data.shape, offset, axes)
    height, width = data.shape[first], data.shape[second]
    moved = data.transpose((*drop_axes(tuple(range(data.ndim)), (first, second)), first, second))
    start = offset if offset >= 0 else -offset * width
    positions = data.builder.arange(length) * (width + 1) + start
    return moved.reshape((*others, height * width)).gather(positions, -1)


def build_diagonal_offsets(out: Target, height: int, width: int) -> Value:
    """Return how far each cell of a matrix lies above the main diagonal."""
    return out.builder.arange(width) - out.builder.arange(height).reshape((height, 1))


@operator("diag")
@operator("_np_diag", "_npi_diag")
class Diag(Operator):
    """Builds a diagonal matrix from a vector, and extracts diagonals from any other input."""

    k: int = 0
    axis1: int = 0
    axis2: int = 1

    def infer_shape(self, data: Shape) -> Shape:
        if len(data) == 1:
            require(abs(self.k) < 2**30, f"k={self.k} is too large")
            return (data[0] + abs(self.k),) * 2
        return _infer_diagonal_shape(data, self.k, (self.axis1, self.axis2))

    def lower(self, out: Target, data: Value) -> Value:
        if data.ndim > 1:
            return _extract_diagonal(data, self.k, (self.axis1, self.axis2))
        by_column = data.op("Pad", (max(self.k, 0), max(-self.k, 0)))
        return build_diagonal_offsets(out, *out.shape).op("Equal", self.k).where(by_column, 0)


@operator("_np_diagonal", "_npi_diagonal")
class Diagonal(Operator):
    offset: int = 0
    axis1: int = 0
    axis2: int = 1

    def infer_shape(self, data: Shape) -> Shape:
        return _infer_diagonal_shape(data, self.offset, (self.axis1, self.axis2))

    def lower(self, out: Target, data: Value) -> Value:
        return _extract_diagonal(data, self.offset, (self.axis1, self.axis2))


@operator("_np_trace", "_npi_trace")
class Trace(Diagonal):
    def infer_shape(self, data: Shape) -> Shape:
        return super().infer_shape(data)[:-1]

    def lower(self, out: Target, data: Value) -> Value:
        return super().lower(out, data).reduce("ReduceSum", [-1]).reshape(out.shape)


@operator("_npi_tril")
class LowerTriangle(Operator):
    k: int = 0

    def infer_shape(self, data: Shape) -> Shape:
        return data if len(data) > 1 else (data[0],) * 2

    def lower(self, out: Target, data: Value) -> Value:
        return (build_diagonal_offsets(out, *out.shape[-2:]) <= self.k).where(data, 0)
