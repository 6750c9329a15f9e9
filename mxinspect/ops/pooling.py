"""Pooling."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, Window, operator, supported
from mxinspect.ops.shapes import require
from mxinspect.ops.sliding import Sliding
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape


@operator("Pooling", "_npx_pooling")
class Pooling(Sliding):
    kernel: Ints = ()
    pool_type: Literal["max", "avg", "sum", "lp"] = "max"
    global_pool: bool = False
    pooling_convention: Literal["valid", "full", "same"] = "valid"
    p_value: int | None = None
    count_include_pad: bool | None = None

    @property
    def shown(self) -> Sequence[str]:
        extent = ("global_pool",) if self.global_pool else ("kernel", "stride", "pad")
        return ("pool_type", *extent)

    @property
    def window(self) -> Window | None:
        return None if self.global_pool else Window(self.kernel, self.strides)

    @property
    def pads(self) -> Ints:
        # The one-dimensional "same" wants its pad written as three zeros.
        return self.pad if any(self.pad) else (0,) * len(self.kernel)

    def infer(self, data: Shape) -> Shape:
        rows, channels, sizes = self.split(data)
        if self.global_pool:
            counts = (1,) * len(sizes)
        elif self.pooling_convention == "same":
            require(len(sizes) == 1 and not any(self.pad), "'same' is for one axis, with no pad")
            counts = (-(-sizes[0] // self.strides[0]),)
        else:
            counts = self.positions(sizes, self.kernel, self.pooling_convention == "full")
        return self.join(rows, channels, counts)

    def lower(self, out: Target, data: Value) -> Value:
        data = self.channels_first(data)
        pool = self._global if self.global_pool else self._windows
        counts = self.split(out.shape)[2]
        if self.pool_type != "lp":
            return self.in_layout(pool(data, counts), data.ndim)
        power = self.p_value or 0
        supported(power in (1, 2, 3), f"p_value={self.p_value}")
        total = pool(reduce(Value.__mul__, [data] * power), counts)
        return self.in_layout(total.op("Sign") * abs(total).op("Pow", 1 / power), data.ndim)

    def _global(self, data: Value, _counts: Shape) -> Value:
        if self.pool_type in ("sum", "lp"):
            return data.reduce("ReduceSum", range(2, data.ndim))
        return data.op("GlobalMaxPool" if self.pool_type == "max" else "GlobalAveragePool")

    def _windows(self, data: Value, counts: Shape) -> Value:
        if self.pool_type == "max":
            return self._largest(data, self.pads, counts)
        far = self._far_pads(data, self.pads, counts)
        geometry = {"kernel_shape": self.kernel, "strides": self.strides}
        if self.pool_type == "avg" and far == self.pads and self._never_empty(far):
            counted = int(self.count_include_pad is not False)
            return data.op("AveragePool", pads=far * 2, count_include_pad=counted, **geometry)
        if data.builder.is_elastic and self._averages_pixels_alone and self._never_empty(far):
            return data.op("AveragePool", pads=self.pads + far, count_include_pad=0, **geometry)
        means = data.op("Pad", (0, 0, *self.pads, 0, 0, *far)).op("AveragePool", **geometry)
        divisors = self._divisors(data.shape[2:], counts) if self.pool_type == "avg" else 1
        return means * means.like(math.prod(self.kernel) / divisors)

    def _largest(self, data: Value, near: Ints, counts: Shape) -> Value:
        far = self._far_pads(data, near, counts)
        geometry = {"kernel_shape": self.kernel, "strides": self.strides}
        if self._never_empty(far):
            return data.op("MaxPool", pads=near + far, **geometry)
        lowest = float(np.finfo(np.float32).min)
        return data.op("Pad", (0, 0, *near, 0, 0, *far), lowest).op("MaxPool", **geometry)

    def _far_pads(self, data: Value, near: Ints, counts: Shape) -> Ints:
        """ONNX's ceil_mode drops a last window that "full" keeps, so this padding is explicit."""
        if data.builder.is_elastic and self.pooling_convention == "full":
            far = tuple(p + s - 1 for p, s in zip(near, self.strides, strict=True))  # rounds up
            is_plain = self.pool_type == "max" or self._averages_pixels_alone
            supported(
                (is_plain and self._never_empty(far)) or far == near, "this overhang at any size"
            )
            return far
        axes = zip(data.shape[2:], counts, self.kernel, self.strides, near, strict=True)
        return tuple(max(p, (count - 1) * s + k - n - p) for n, count, k, s, p in axes)

    @property
    def _averages_pixels_alone(self) -> bool:
        return self.pool_type == "avg" and (self.count_include_pad is False or not any(self.pads))

    def _never_empty(self, far: Ints) -> bool:
        return all(pad < size for pad, size in zip(far, self.kernel, strict=True))

    def _divisors(self, sizes: Shape, counts: Shape) -> Array:
        """How many elements each window averages: the overhang of "full" never counts."""
        spans = []
        for n, count, k, s, p in zip(
            sizes, counts, self.kernel, self.strides, self.pads, strict=True
        ):
            margin = 0 if self.count_include_pad is False else p
            starts = np.arange(count) * s - p
            inside = np.minimum(starts + k, n + margin) - np.maximum(starts, -margin)
            spans.append(np.maximum(inside, 1))
        return np.asarray(reduce(np.multiply.outer, spans))


@operator("Pooling_v1")
class OldPooling(Pooling):
    """It pads with zeros even for the maximum, and averages over the whole kernel."""

    _averages_pixels_alone = False

    def _largest(self, data: Value, near: Ints, counts: Shape) -> Value:
        margins = (0, 0, *near)
        shape = [size + 2 * pad for size, pad in zip(data.shape, margins, strict=True)]
        return super()._largest(data.op("Pad", margins * 2).shaped(shape), (0,) * len(near), counts)

    def _divisors(self, sizes: Shape, counts: Shape) -> Array:
        return np.array(math.prod(self.kernel))


@operator("_contrib_AdaptiveAvgPooling2D")
class AdaptiveAveragePooling(Operator):
    output_size: Ints = ()

    shown = ("output_size",)
    keeps_rows = True
    channel_axis = 1

    def infer(self, data: Shape) -> Shape:
        rows, channels, _height, _width = data
        sizes = self.output_size or (1,)
        return rows, channels, sizes[0], sizes[-1]

    def lower(self, out: Target, data: Value) -> Value:
        if out.shape[2:] == (1, 1):
            return data.op("GlobalAveragePool")
        down, across = map(_averaging_matrix, data.shape[2:], out.shape[2:])
        return data.like(down).op("MatMul", data.op("MatMul", data.like(across.T)))


def _averaging_matrix(size: int, cells: int) -> Array:
    cell, pixel = np.ogrid[:cells, :size]
    covered = (pixel >= cell * size // cells) & (pixel * cells < (cell + 1) * size)
    return np.asarray(covered / covered.sum(axis=1, keepdims=True))
