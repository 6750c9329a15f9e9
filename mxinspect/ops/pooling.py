"""Pooling."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Target, Window, check_supported, operator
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
    def summary_attrs(self) -> Sequence[str]:
        extent = ("global_pool",) if self.global_pool else ("kernel", "stride", "pad")
        return ("pool_type", *extent)

    def find_window(self) -> Window | None:
        return None if self.global_pool else Window(self.kernel, self.strides)

    @property
    def pads(self) -> Ints:
        """The padding of each axis. Any number of zeros means none: 1-D "same" writes three."""
        return self.pad if any(self.pad) else (0,) * len(self.kernel)

    def infer_shape(self, data: Shape) -> Shape:
        rows, channels, sizes = self.split_shape(data)
        if self.global_pool:
            counts = (1,) * len(sizes)
        elif self.pooling_convention == "same":
            require(len(sizes) == 1 and not any(self.pad), "'same' is for one axis, with no pad")
            counts = (-(-sizes[0] // self.strides[0]),)
        else:
            counts = self.count_windows(sizes, self.kernel, self.pooling_convention == "full")
        return self.join_shape(rows, channels, counts)

    def lower(self, out: Target, data: Value) -> Value:
        data = self.to_channels_first(data)
        pool = self._pool_globally if self.global_pool else self._pool_windows
        counts = self.split_shape(out.shape).sizes
        if self.pool_type != "lp":
            return self.to_own_layout(pool(data, counts), data.ndim)
        power = self.p_value or 0
        check_supported(power in (1, 2, 3), f"p_value={self.p_value}")
        total = pool(reduce(Value.__mul__, [data] * power), counts)
        return self.to_own_layout(total.op("Sign") * abs(total).op("Pow", 1 / power), data.ndim)

    def _pool_globally(self, data: Value, _counts: Shape) -> Value:
        if self.pool_type in ("sum", "lp"):
            return data.reduce("ReduceSum", range(2, data.ndim))
        return data.op("GlobalMaxPool" if self.pool_type == "max" else "GlobalAveragePool")

    def _pool_windows(self, data: Value, counts: Shape) -> Value:
        if self.pool_type == "max":
            return self._max_pool(data, self.pads, counts)
        far = self._get_far_pads(data, self.pads, counts)
        geometry = {"kernel_shape": self.kernel, "strides": self.strides}
        is_filled = self._has_no_empty_window(far)
        if self.pool_type == "avg" and far == self.pads and is_filled:
            counted = int(self.count_include_pad is not False)
            return data.op("AveragePool", pads=far * 2, count_include_pad=counted, **geometry)
        if data.builder.is_elastic and self._is_average_ignoring_padding and is_filled:
            return data.op("AveragePool", pads=self.pads + far, count_include_pad=0, **geometry)
        means = data.op("Pad", (0, 0, *self.pads, 0, 0, *far)).op("AveragePool", **geometry)
        divisors = self._count_averaged(data.shape[2:], counts) if self.pool_type == "avg" else 1
        return means * means.like(math.prod(self.kernel) / divisors)

    def _max_pool(self, data: Value, near: Ints, counts: Shape) -> Value:
        far = self._get_far_pads(data, near, counts)
        geometry = {"kernel_shape": self.kernel, "strides": self.strides}
        if self._has_no_empty_window(far):
            return data.op("MaxPool", pads=near + far, **geometry)
        lowest = float(np.finfo(np.float32).min)
        return data.op("Pad", (0, 0, *near, 0, 0, *far), lowest).op("MaxPool", **geometry)

    def _get_far_pads(self, data: Value, near: Ints, counts: Shape) -> Ints:
        """Return the padding after each axis that gives `counts` windows."""
        # ONNX's ceil_mode cannot be used: it drops a last window that "full" keeps.
        if data.builder.is_elastic and self.pooling_convention == "full":
            far = tuple(p + s - 1 for p, s in zip(near, self.strides, strict=True))  # rounds up
            is_plain = self.pool_type == "max" or self._is_average_ignoring_padding
            is_exact = far == near or (is_plain and self._has_no_empty_window(far))
            check_supported(is_exact, "this overhang at any size")
            return far
        axes = zip(data.shape[2:], counts, self.kernel, self.strides, near, strict=True)
        return tuple(max(p, (count - 1) * s + k - n - p) for n, count, k, s, p in axes)

    @property
    def _is_average_ignoring_padding(self) -> bool:
        return self.pool_type == "avg" and (self.count_include_pad is False or not any(self.pads))

    def _has_no_empty_window(self, far: Ints) -> bool:
        return all(pad < size for pad, size in zip(far, self.kernel, strict=True))

    def _count_averaged(self, sizes: Shape, counts: Shape) -> Array:
        """Return how many elements each window averages, without the overhang of "full"."""
        axes = zip(sizes, counts, self.kernel, self.strides, self.pads, strict=True)
        spans = []
        for n, count, k, s, p in axes:
            margin = 0 if self.count_include_pad is False else p
            starts = np.arange(count) * s - p
            inside = np.minimum(starts + k, n + margin) - np.maximum(starts, -margin)
            spans.append(np.maximum(inside, 1))
        return np.asarray(reduce(np.multiply.outer, spans))


@operator("Pooling_v1")
class OldPooling(Pooling):
    """Pooling_v1, which pads with zeros even for the maximum, and averages the whole kernel."""

    _is_average_ignoring_padding = False

    def _max_pool(self, data: Value, near: Ints, counts: Shape) -> Value:
        margins = (0, 0, *near)
        shape = [size + 2 * pad for size, pad in zip(data.shape, margins, strict=True)]
        padded = data.op("Pad", margins * 2).shaped(shape)
        return super()._max_pool(padded, (0,) * len(near), counts)

    def _count_averaged(self, sizes: Shape, counts: Shape) -> Array:
        return np.array(math.prod(self.kernel))


@operator("_contrib_AdaptiveAvgPooling2D")
class AdaptiveAveragePooling(Operator):
    output_size: Ints = ()

    summary_attrs = ("output_size",)
    is_row_wise = True
    channel_axis = 1

    def infer_shape(self, data: Shape) -> Shape:
        rows, channels, _height, _width = data
        sizes = self.output_size or (1,)
        return rows, channels, sizes[0], sizes[-1]

    def lower(self, out: Target, data: Value) -> Value:
        if out.shape[2:] == (1, 1):
            return data.op("GlobalAveragePool")
        down, across = map(_build_averaging_matrix, data.shape[2:], out.shape[2:])
        return data.like(down).op("MatMul", data.op("MatMul", data.like(across.T)))


def _build_averaging_matrix(size: int, cells: int) -> Array:
    """Return the matrix that averages `size` pixels into `cells` adaptive windows."""
    cell, pixel = np.ogrid[:cells, :size]
    covered = (pixel >= cell * size // cells) & (pixel * cells < (cell + 1) * size)
    return np.asarray(covered / covered.sum(axis=1, keepdims=True))
