"""Finding extremes, and sorting."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Dtype
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.numerics import widened
from mxinspect.ops.shapes import axis_of, inserted, require, resized
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class AlongAxis(Operator):
    """Works along one axis, or with `axis=None` on all elements in a row."""

    axis: int | None = None

    shown: Sequence[str] = ("axis",)

    @property
    def keeps_rows(self) -> bool:
        return (self.axis or 0) > 0

    def viewed(self, data: Shape) -> tuple[Shape, int]:
        if self.axis is None:
            return (math.prod(data),), 0
        return data, axis_of(self.axis, len(data))


def _define_search(name: str, op: str) -> None:
    @operator(f"_npi_{name}")
    class NumpySearch(AlongAxis):
        keepdims: bool = False

        def infer(self, data: Shape) -> Shape:
            if self.axis is None:
                return (1,) * len(data) if self.keepdims else ()
            return resized(data, self.axis, *[1] * self.keepdims)

        def lower(self, out: Target, data: Value) -> Value:
            shape, axis = self.viewed(data.shape)
            return widened(data).reshape(shape).op(op, axis=axis, keepdims=1).reshape(out.shape)

    @operator(name)
    class Search(NumpySearch):
        def infer(self, data: Shape) -> Shape:
            return super().infer(data) or (1,)

        def lower(self, out: Target, data: Value) -> Value:
            return super().lower(out, data).cast(data.dtype)


_define_search("argmax", "ArgMax")
_define_search("argmin", "ArgMin")


@operator("argmax_channel")
class ArgmaxChannel(Operator):
    keeps_rows = True

    def infer(self, data: Shape) -> Shape:
        return resized(data, 1)

    def lower(self, out: Target, data: Value) -> Value:
        return widened(data).op("ArgMax", axis=1, keepdims=0).cast(data.dtype)


class Ranking(AlongAxis):
    axis: int | None = -1
    is_ascend: bool = True

    k = 0  # all

    def infer(self, data: Shape) -> list[Shape]:
        shape, axis = self.viewed(data)
        require(self.k <= shape[axis], f"k={self.k} is more than the {shape[axis]} elements")
        return [resized(shape, axis, self.k) if self.k > 0 else shape] * 2

    def ranked(self, data: Value) -> tuple[Value, Value]:
        """The values in order, and their int64 positions."""
        shape, axis = self.viewed(data.shape)
        count = self.k if self.k > 0 else shape[axis]
        values, positions = data.builder.multi_op(
            "TopK", 2, widened(data).reshape(shape), [count], axis=axis, largest=1 - self.is_ascend
        )
        return values.cast(data.dtype), positions.shaped(resized(shape, axis, count))


@operator("sort", "_npi_sort")
class Sort(Ranking):
    outputs = ("output0",)
    hidden = ("output1",)

    def lower(self, out: Target, data: Value) -> Value:
        return self.ranked(data)[0]


@operator("argsort", "_npi_argsort")
class Argsort(Ranking):
    dtype: Dtype = "float32"

    def lower(self, out: Target, data: Value) -> Value:
        return self.ranked(data)[1].cast(self.dtype)


@operator("topk", "_npx_topk")
class TopK(Ranking):
    k: int = 1
    ret_typ: Literal["indices", "value", "mask", "both"] = "indices"
    is_ascend: bool = False
    dtype: Dtype = "float32"

    shown = ("axis", "k", "ret_typ")

    @property
    def outputs(self) -> Sequence[str]:
        return {"value": ("output0",), "both": ("output0", "output1")}.get(
            self.ret_typ, ("output",)
        )

    @property
    def hidden(self) -> Sequence[str]:
        return ("output1",) if self.ret_typ == "value" else ()

    def infer(self, data: Shape) -> list[Shape]:
        ranked = super().infer(data)
        return [data] if self.ret_typ == "mask" else ranked

    def lower(self, out: Target, data: Value) -> Value | list[Value]:
        values, positions = self.ranked(data)
        if self.ret_typ != "mask":
            indices = positions.cast(self.dtype)
            return indices if self.ret_typ == "indices" else [values, indices]
        shape, axis = self.viewed(data.shape)
        chosen = positions.moveaxis(axis, -1)
        hits = chosen.reshape(inserted(chosen.shape, -1, 1)).op(
            "Equal", out.builder.arange(shape[axis])
        )
        mask = hits.cast(np.float32).reduce("ReduceMax", [-2])
        mask = mask.reshape(resized(mask.shape, -2)).moveaxis(-1, axis)
        return mask.reshape(out.shape).cast(data.dtype)
