"""Matrix and tensor products."""

import math
from collections.abc import Sequence

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import axes_of, axis_of, broadcast, require, resized, unify, without
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class Contraction(Operator):
    """Sums over paired axes. The result has the other axes of the first input, then the second."""

    inputs = ("lhs", "rhs")

    def paired(self, lhs_rank: int, rhs_rank: int) -> tuple[Sequence[int], Sequence[int]]:
        raise NotImplementedError

    def summed(self, lhs: Shape, rhs: Shape) -> tuple[list[int], list[int]]:
        left, right = self.paired(len(lhs), len(rhs))
        return axes_of(left, len(lhs)), axes_of(right, len(rhs))

    def infer(self, lhs: Shape, rhs: Shape) -> Shape:
        left, right = self.summed(lhs, rhs)
        unify([tuple(lhs[axis] for axis in left), tuple(rhs[axis] for axis in right)])
        return without(lhs, left) + without(rhs, right)

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * math.prod(inputs[0][axis] for axis in self.summed(*inputs)[0])

    def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
        left, right = self.summed(lhs.shape, rhs.shape)
        depth = math.prod(lhs.shape[axis] for axis in left)
        rows = lhs.transpose([*without(tuple(range(lhs.ndim)), left), *left])
        columns = rhs.transpose([*right, *without(tuple(range(rhs.ndim)), right)])
        height, width = math.prod(without(lhs.shape, left)), math.prod(without(rhs.shape, right))
        product = rows.reshape((height, depth)).op("MatMul", columns.reshape((depth, width)))
        return product.reshape(out.shape)


@operator("dot", "_sparse_dot")
class Dot(Contraction):
    transpose_a: bool = False
    transpose_b: bool = False

    ignored = ("forward_stype",)

    def paired(self, lhs_rank: int, rhs_rank: int) -> tuple[Ints, Ints]:
        return (0 if self.transpose_a else -1,), (-1 if self.transpose_b else 0,)

    def infer(self, lhs: Shape, rhs: Shape) -> Shape:
        return super().infer(lhs, rhs) or (1,)


@operator("_np_dot", "_npi_dot")
class NumpyDot(Contraction):
    def paired(self, lhs_rank: int, rhs_rank: int) -> tuple[Ints, Ints]:
        return ((-1,), (max(rhs_rank - 2, 0),)) if lhs_rank and rhs_rank else ((), ())


@operator("_npi_tensordot")
class Tensordot(Contraction):
    a_axes_summed: Ints
    b_axes_summed: Ints

    def paired(self, lhs_rank: int, rhs_rank: int) -> tuple[Ints, Ints]:
        return self.a_axes_summed, self.b_axes_summed


@operator("_npi_tensordot_int_axes")
class TensordotLastAxes(Contraction):
    axes: int

    def paired(self, lhs_rank: int, rhs_rank: int) -> tuple[range, range]:
        return range(-self.axes, 0), range(self.axes)


@operator("_npi_matmul")
class Matmul(Operator):
    inputs = ("a", "b")
    outputs = ("out",)

    def infer(self, a: Shape, b: Shape) -> Shape:
        require(a[-1] == b[-2:][0], f"its last size must be {b[-2:][0]}")
        return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * inputs[0][-1]

    def lower(self, out: Target, a: Value, b: Value) -> Value:
        return a.op("MatMul", b)


class Batched(Operator):
    """Multiplies two stacks of matrices, whose columns are on the last axis."""

    transpose_a: bool = False
    transpose_b: bool = False

    axis = -2  # where the rows are

    def matrices(self, data: Shape, transposed: bool) -> tuple[Shape, int, int]:
        """The shape of the stack, then the height and width of its matrices."""
        axis = axis_of(self.axis, len(data))
        require(axis < len(data) - 1, "the rows cannot be on the last axis")
        height, width = (data[-1], data[axis]) if transposed else (data[axis], data[-1])
        return resized(data[:-1], axis), height, width

    def infer(self, lhs: Shape, rhs: Shape, *addend: Shape) -> Shape:
        stack, height, depth = self.matrices(lhs, self.transpose_a)
        other_stack, other_depth, width = self.matrices(rhs, self.transpose_b)
        unify([(*stack, depth), (*other_stack, other_depth)])
        shape = (*resized(lhs, self.axis, height)[:-1], width)
        unify([shape, *addend])
        return shape

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * self.matrices(inputs[0], self.transpose_a)[2]

    def product(self, lhs: Value, rhs: Value) -> Value:
        left = lhs.moveaxis(self.axis, -1 if self.transpose_a else -2)
        right = rhs.moveaxis(self.axis, -1 if self.transpose_b else -2)
        product = left.op("MatMul", right).shaped((*left.shape[:-1], right.shape[-1]))
        return product.moveaxis(-2, self.axis)


@operator("batch_dot", "_npx_batch_dot")
class BatchDot(Batched):
    inputs = ("lhs", "rhs")
    ignored = ("forward_stype",)
    keeps_rows = True

    def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
        return self.product(lhs, rhs)


@operator("_linalg_gemm2", "linalg_gemm2")
class Gemm2(Batched):
    alpha: float = 1.0
    axis: int = -2

    @property
    def inputs(self) -> Sequence[str]:
        return ("A", "B")

    def lower(self, out: Target, a: Value, b: Value, *_: Value) -> Value:
        product = self.product(a, b)
        return product if self.alpha == 1 else product * self.alpha


@operator("_linalg_gemm", "linalg_gemm")
class Gemm(Gemm2):
    beta: float = 1.0

    inputs = ("A", "B", "C")

    def lower(self, out: Target, a: Value, b: Value, *c: Value) -> Value:
        product = super().lower(out, a, b)
        return product + c[0] * self.beta if self.beta else product
