"""Selecting and placing elements by index or by condition."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Dtype, Ints
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.numerics import as_bool, promote, widen
from mxinspect.ops.shapes import (
    PartialShapes,
    broadcast,
    check_axes,
    check_axis,
    is_known,
    reduce_axis,
    replace_axis,
    require,
    unify,
)
from mxinspect.ops.softmax import arange_along
from mxinspect.program.builder import Value
from mxinspect.types import Shape


def _normalise_indices(indices: Value, size: int, mode: str) -> Value:
    """Truncate indices of any dtype to int64, and clip or wrap them as `mode` says."""
    whole = indices.cast(np.int64)
    if mode == "clip":
        return whole.op("Clip", 0, size - 1)
    return whole.op("Mod", size) if mode == "wrap" else whole


@operator("take", "_npi_take")
class Take(Operator):
    axis: int = 0
    mode: Literal["clip", "wrap", "raise"] = "clip"

    inputs = ("a", "indices")
    summary_attrs = ("axis",)

    def infer_shape(self, data: Shape, indices: Shape) -> Shape:
        return replace_axis(data, self.axis, *indices)

    def lower(self, out: Target, data: Value, indices: Value) -> Value:
        return data.gather(_normalise_indices(indices, data.shape[self.axis], self.mode), self.axis)


@operator("pick", "_npx_pick", "choose_element_0index")
class Pick(Operator):
    axis: int = -1
    keepdims: bool = False
    mode: Literal["clip", "wrap"] = "clip"

    inputs = ("data", "index")
    summary_attrs = ("axis",)

    def infer_shape(self, data: Shape, index: Shape) -> Shape:
        return reduce_axis(data, self.axis, self.keepdims) or (1,)

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        data, index = inputs
        if not is_known(data):
            return ()
        has_axis = index is not None and len(index) == len(data)
        return None, reduce_axis(data, self.axis, keepdims=has_axis)

    def lower(self, out: Target, data: Value, index: Value) -> Value:
        axis = check_axis(self.axis, data.ndim)
        within = _normalise_indices(index, data.shape[axis], self.mode)
        within = within.reshape(replace_axis(data.shape, axis, 1))
        return data.op("GatherElements", within, axis=axis).reshape(out.shape)


@operator("batch_take")
class BatchTake(Operator):
    inputs = ("a", "indices")

    def infer_shape(self, data: Shape, indices: Shape) -> Shape:
        require(len(data) > 1 and math.prod(data[:-1]) == math.prod(indices), "one index per row")
        return indices

    def lower(self, out: Target, data: Value, indices: Value) -> Value:
        rows, width = math.prod(out.shape), data.shape[-1]
        within = _normalise_indices(indices, width, "clip").reshape((rows, 1))
        picked = data.reshape((rows, width)).op("GatherElements", within, axis=1)
        return picked.reshape(out.shape)


@operator("gather_nd", "_npi_gather_nd", "_npx_gather_nd")
class GatherND(Operator):
    inputs = ("data", "indices")

    def infer_shape(self, data: Shape, indices: Shape) -> Shape:
        require(indices[0] <= len(data), "the indices name more axes than it has")
        return (*indices[1:], *data[indices[0] :]) or (1,)

    def lower(self, out: Target, data: Value, indices: Value) -> Value:
        return data.op("GatherND", indices.cast(np.int64).moveaxis(0, -1)).reshape(out.shape)


@operator("scatter_nd")
class ScatterND(Operator):
    shape: Ints

    inputs = ("data", "indices")
    summary_attrs = ("shape",)

    def infer_shape(self, data: Shape, indices: Shape) -> Shape:
        unify([data, (*indices[1:], *self.shape[indices[0] :])])
        return self.shape

    def lower(self, out: Target, data: Value, indices: Value) -> Value:
        zeros = out.builder.full(out.shape, 0, data.dtype)
        return zeros.op("ScatterND", indices.cast(np.int64).moveaxis(0, -1), data)


@operator("_contrib_index_copy")
class IndexCopy(Operator):
    inputs = ("old_tensor", "index_vector", "new_tensor")

    def infer_shape(self, old: Shape, indices: Shape, new: Shape) -> Shape:
        unify([new, (*indices, *old[1:])])
        return old

    def lower(self, out: Target, old: Value, indices: Value, new: Value) -> Value:
        return old.op("ScatterND", indices.cast(np.int64).reshape((*indices.shape, 1)), new)


@operator("_contrib_index_array")
class IndexArray(Operator):
    axes: Ints | None = None

    def infer_shape(self, data: Shape) -> Shape:
        return (*data, len(check_axes(self.axes or range(len(data)), len(data))))

    def lower(self, out: Target, data: Value) -> Value:
        shape = (*data.shape, 1)
        axes = check_axes(self.axes or range(data.ndim), data.ndim)
        coordinates = [arange_along(out.builder, shape, axis).expand(shape) for axis in axes]
        return out.builder.concat(coordinates, -1)


def _compute_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@operator("_ravel_multi_index", "ravel_multi_index")
class RavelIndex(Operator):
    shape: Ints

    def infer_shape(self, data: Shape) -> Shape:
        require(len(data) == 2 and data[0] == len(self.shape), "it needs one row per axis")
        return data[1:]

    def lower(self, out: Target, data: Value) -> Value:
        strides = out.builder.integers(_compute_strides(self.shape)).reshape((len(self.shape), 1))
        terms = widen(data) * strides.cast(widen(data).dtype)
        return terms.reduce("ReduceSum", [0]).reshape(out.shape).cast(data.dtype)


@operator("_unravel_index", "unravel_index")
class UnravelIndex(Operator):
    shape: Ints

    def infer_shape(self, data: Shape) -> Shape:
        require(self.shape and min(self.shape[1:], default=1) > 0, "the shape must be positive")
        return (len(self.shape), *data)

    def lower(self, out: Target, data: Value) -> Value:
        flat = data.cast(np.int64).reshape((1, *data.shape))
        coordinates = [
            (flat / stride).op("Mod", size) if size > 0 else flat / stride
            for size, stride in zip(self.shape, _compute_strides(self.shape), strict=True)
        ]
        return out.builder.concat(coordinates, 0).cast(data.dtype)


@operator("one_hot", "_npx_one_hot")
class OneHot(Operator):
    depth: int
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: Dtype = "float32"

    inputs = ("indices",)
    summary_attrs = ("depth",)
    is_row_wise = True

    def infer_shape(self, indices: Shape) -> Shape:
        require(self.depth >= 0, "depth must not be negative")
        return (*indices, self.depth)

    def lower(self, out: Target, indices: Value) -> Value:
        on, off = (out.builder.full((), x, self.dtype) for x in (self.on_value, self.off_value))
        column = indices.cast(np.int64).reshape((*indices.shape, 1))
        return _select_elements(column.op("Equal", out.builder.arange(self.depth)), on, off)


def _select_elements(condition: Value, *choices: Value) -> Value:
    """Select from the first choice where the condition is not zero, and else from the second."""
    x, y = promote(*choices)
    return as_bool(condition).where(widen(x), widen(y)).cast(x.dtype)


@operator("where", "_sparse_where")
class Where(Operator):
    inputs = ("condition", "x", "y")
    is_row_wise = True

    def infer_shape(self, condition: Shape, x: Shape, y: Shape) -> Shape:
        return x

    def infer_input_shapes(self, inputs: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        condition, *choices = inputs
        shape = unify([*choices, outputs[0]])
        if condition is not None and len(condition) == 1:  # it selects whole rows
            return shape and shape[:1], shape, shape
        shape = unify([condition, shape])
        return None if condition is None else shape, shape, shape

    def lower(self, out: Target, condition: Value, x: Value, y: Value) -> Value:
        trailing = (1,) * (x.ndim - condition.ndim)
        return _select_elements(condition.reshape(condition.shape + trailing), x, y)


@operator("_npi_where")
class NumpyWhere(Operator):
    is_row_wise = True
    inputs: Sequence[str] = ("condition", "x", "y")

    def infer_shape(self, *inputs: Shape) -> Shape:
        return broadcast(*inputs)

    def lower(self, out: Target, condition: Value, *choices: Value) -> Value:
        return _select_elements(condition, *choices)


@operator("_npi_where_rscalar")
class WhereElseScalar(NumpyWhere):
    scalar: float = 0.0

    inputs = ("condition", "y")

    def lower(self, out: Target, condition: Value, *choices: Value) -> Value:
        return _select_elements(condition, choices[0], choices[0].like(self.scalar))


@operator("_npi_where_lscalar")
class WhereScalarElse(NumpyWhere):
    scalar: float = 0.0

    inputs = ("condition", "x")

    def lower(self, out: Target, condition: Value, *choices: Value) -> Value:
        return _select_elements(condition, choices[0].like(self.scalar), choices[0])


@operator("_npi_where_scalar2")
class WhereScalars(NumpyWhere):
    x: float = 0.0
    y: float = 0.0

    inputs = ("condition",)

    def lower(self, out: Target, condition: Value, *_: Value) -> Value:
        return as_bool(condition).where(out.builder.full((), self.x, np.float32), self.y)
