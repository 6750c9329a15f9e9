"""Matrix and tensor products."""

import math
from collections.abc import Sequence

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import (
    broadcast,
    check_axes,
    check_axis,
    drop_axes,
    replace_axis,
    require,
    unify,
)
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Contraction(Operator):
    """A sum over paired axes. The result has the other axes of the first input, then the second."""

    inputs = ("lhs", "rhs")

    def pair_axes(self, lhs_rank: int, rhs_rank: int) -> tuple[Sequence[int], Sequence[int]]:
        """Return the axes of each input to sum over, which may be negative."""
        raise NotImplementedError

    def get_summed_axes(self, lhs: Shape, rhs: Shape) -> tuple[list[int], list[int]]:
        left, right = self.pair_axes(len(lhs), len(rhs))
        return check_axes(left, len(lhs)), check_axes(right, len(rhs))

    def infer_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        left, right = self.get_summed_axes(lhs, rhs)
        unify([tuple(lhs[axis] for axis in left), tuple(rhs[axis] for axis in right)])
        return drop_axes(lhs, left) + drop_axes(rhs, right)

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        left, _ = self.get_summed_axes(*inputs)
        return math.prod(output) * math.prod(inputs[0][axis] for axis in left)

    def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
        left, right = self.get_summed_axes(lhs.shape, rhs.shape)
        depth = math.prod(lhs.shape[axis] for axis in left)
        rows = lhs.transpose([*drop_axes(tuple(range(lhs.ndim)), left), *left])
        columns = rhs.transpose([*right, *drop_axes(tuple(range(rhs.ndim)), right)])
        height = math.prod(drop_axes(lhs.shape, left))
        width = math.prod(drop_axes(rhs.shape, right))
        product = rows.reshape((height, depth)).op("MatMul", columns.reshape((depth, width)))
        return product.reshape(out.shape)


@operator("dot", "_sparse_dot")
class Dot(Contraction):
    transpose_a: bool = False
    transpose_b: bool = False

    ignored_attrs = ("forward_stype",)

    def pair_axes(self, lhs_rank: int, rhs_rank: int) -> tuple[Ints, Ints]:
        return (0 if self.transpose_a else -1,), (-1 if self.transpose_b else 0,)

    def infer_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        return super().infer_shape(lhs, rhs) or (1,)


@operator("_np_dot", "_npi_dot")
class NumpyDot(Contraction):
    def pair_axes(self, lhs_rank: int, rhs_rank: int) -> tuple[Ints, Ints]:
        return ((-1,), (max(rhs_rank - 2, 0),)) if lhs_rank and rhs_rank else ((), ())


@operator("_npi_tensordot")
class Tensordot(Contraction):
    a_axes_summed: Ints
    b_axes_summed: Ints

    def pair_axes(self, lhs_rank: int, rhs_rank: int) -> tuple[Ints, Ints]:
        return self.a_axes_summed, self.b_axes_summed


@operator("_npi_tensordot_int_axes")
class TensordotLastAxes(Contraction):
    axes: int

    def pair_axes(self, lhs_rank: int, rhs_rank: int) -> tuple[range, range]:
        return range(-self.axes, 0), range(self.axes)


@operator("_npi_matmul")
class Matmul(Operator):
    inputs = ("a", "b")
    outputs = ("out",)

    def infer_shape(self, a: Shape, b: Shape) -> Shape:
        depth, *width = b[-2:]  # a vector has no width
        require(a[-1] == depth, f"its last size must be {depth}")
        return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *width)

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[0][-1]

    def lower(self, out: Target, a: Value, b: Value) -> Value:
        return a.op("MatMul", b)


class BatchedMatmul(Operator):
    """A product of two stacks of matrices, whose columns are on the last axis."""

    transpose_a: bool = False
    transpose_b: bool = False

    axis = -2  # the axis of the matrices' rows

    def split_matrix_shape(self, data: Shape, transposed: bool) -> tuple[Shape, Shape]:
        """Return the shape of the stack, and the height and width of its matrices."""
        axis = check_axis(self.axis, len(data))
        require(axis < len(data) - 1, "the rows cannot be on the last axis")
        matrix = (data[-1], data[axis]) if transposed else (data[axis], data[-1])
        return replace_axis(data[:-1], axis), matrix

    def infer_shape(self, lhs: Shape, rhs: Shape, *addend: Shape) -> Shape:
        stack, (height, depth) = self.split_matrix_shape(lhs, self.transpose_a)
        other_stack, (other_depth, width) = self.split_matrix_shape(rhs, self.transpose_b)
        unify([(*stack, depth), (*other_stack, other_depth)])
        shape = (*replace_axis(lhs, self.axis, height)[:-1], width)
        unify([shape, *addend])
        return shape

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[0][self.axis if self.transpose_a else -1]

    def multiply(self, lhs: Value, rhs: Value) -> Value:
        left = lhs.moveaxis(self.axis, -1 if self.transpose_a else -2)
        right = rhs.moveaxis(self.axis, -1 if self.transpose_b else -2)
        product = left.op("MatMul", right).shaped((*left.shape[:-1], right.shape[-1]))
        return product.moveaxis(-2, self.axis)


@operator("batch_dot", "_npx_batch_dot")
class BatchDot(BatchedMatmul):
    inputs = ("lhs", "rhs")
    ignored_attrs = ("forward_stype",)
    is_row_wise = True

    def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
        return self.multiply(lhs, rhs)


@operator("_linalg_gemm2", "linalg_gemm2")
class Gemm2(BatchedMatmul):
    alpha: float = 1.0
    axis: int = -2

    inputs: Sequence[str] = ("A", "B")

    def lower(self, out: Target, a: Value, b: Value, *_: Value) -> Value:
        product = self.multiply(a, b)
        return product if self.alpha == 1 else product * self.alpha


@operator("_linalg_gemm", "linalg_gemm")
class Gemm(Gemm2):
    beta: float = 1.0

    inputs = ("A", "B", "C")

    def lower(self, out: Target, a: Value, b: Value, *c: Value) -> Value:
        product = super().lower(out, a, b)
        return product + c[0] * self.beta if self.beta else product
