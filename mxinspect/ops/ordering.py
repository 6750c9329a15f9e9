"""Finding extremes, and sorting."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Dtype
from mxinspect.ops.base import AlongAxis, Operator, Target, operator
from mxinspect.ops.numerics import widen
from mxinspect.ops.shapes import reduce_axis, replace_axis, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


def _register_arg_extreme(name: str, op: str) -> None:
    """Register argmax or argmin, in its NumPy and its older version."""

    @operator(f"_npi_{name}")
    class NumpyArgExtreme(AlongAxis):
        keepdims: bool = False

        def infer_shape(self, data: Shape) -> Shape:
            if self.axis is None:
                return (1,) * len(data) if self.keepdims else ()
            return reduce_axis(data, self.axis, self.keepdims)

        def lower(self, out: Target, data: Value) -> Value:
            shape, axis = self.resolve_axis(data.shape)
            return widen(data).reshape(shape).op(op, axis=axis, keepdims=1).reshape(out.shape)

    @operator(name)
    class ArgExtreme(NumpyArgExtreme):
        def infer_shape(self, data: Shape) -> Shape:
            return super().infer_shape(data) or (1,)

        def lower(self, out: Target, data: Value) -> Value:
            return super().lower(out, data).cast(data.dtype)


_register_arg_extreme("argmax", "ArgMax")
_register_arg_extreme("argmin", "ArgMin")


@operator("argmax_channel")
class ArgmaxChannel(Operator):
    is_row_wise = True

    def infer_shape(self, data: Shape) -> Shape:
        return replace_axis(data, 1)

    def lower(self, out: Target, data: Value) -> Value:
        return widen(data).op("ArgMax", axis=1, keepdims=0).cast(data.dtype)


class Ranking(AlongAxis):
    axis: int | None = -1
    is_ascend: bool = True

    k = 0  # how many elements to keep, where 0 means all

    def infer_shape(self, data: Shape) -> list[Shape]:
        shape, axis = self.resolve_axis(data)
        require(self.k <= shape[axis], f"k={self.k} is more than the {shape[axis]} elements")
        return [replace_axis(shape, axis, self.k) if self.k > 0 else shape] * 2

    def sort_top_k(self, data: Value) -> tuple[Value, Value]:
        """Return the first k values in sorted order, and their int64 positions."""
        shape, axis = self.resolve_axis(data.shape)
        count = self.k if self.k > 0 else shape[axis]
        keys, attrs = widen(data).reshape(shape), {"axis": axis, "largest": int(not self.is_ascend)}
        values, positions = data.builder.multi_op("TopK", 2, keys, [count], **attrs)
        return values.cast(data.dtype), positions.shaped(replace_axis(shape, axis, count))


@operator("sort", "_npi_sort")
class Sort(Ranking):
    outputs = ("output0",)
    hidden_outputs = ("output1",)

    def lower(self, out: Target, data: Value) -> Value:
        return self.sort_top_k(data)[0]


@operator("argsort", "_npi_argsort")
class Argsort(Ranking):
    dtype: Dtype = "float32"

    def lower(self, out: Target, data: Value) -> Value:
        return self.sort_top_k(data)[1].cast(self.dtype)


@operator("topk", "_npx_topk")
class TopK(Ranking):
    k: int = 1
    ret_typ: Literal["indices", "value", "mask", "both"] = "indices"
    is_ascend: bool = False
    dtype: Dtype = "float32"

    summary_attrs = ("axis", "k", "ret_typ")

    @property
    def outputs(self) -> Sequence[str]:
        numbered = {"value": ("output0",), "both": ("output0", "output1")}
        return numbered.get(self.ret_typ, ("output",))

    @property
    def hidden_outputs(self) -> Sequence[str]:
        return ("output1",) if self.ret_typ == "value" else ()

    def infer_shape(self, data: Shape) -> list[Shape]:
        ranked = super().infer_shape(data)
        return [data] if self.ret_typ == "mask" else ranked

    def lower(self, out: Target, data: Value) -> Value | list[Value]:
        values, positions = self.sort_top_k(data)
        if self.ret_typ != "mask":
            indices = positions.cast(self.dtype)
            return indices if self.ret_typ == "indices" else [values, indices]
        shape, axis = self.resolve_axis(data.shape)
        chosen = positions.moveaxis(axis, -1)
        hits = chosen.reshape((*chosen.shape, 1)).op("Equal", out.builder.arange(shape[axis]))
        mask = hits.cast(np.float32).reduce("ReduceMax", [-2])
        mask = mask.reshape(replace_axis(mask.shape, -2)).moveaxis(-1, axis)
        return mask.reshape(out.shape).cast(data.dtype)
