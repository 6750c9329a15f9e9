"""Pooling."""

import math
from functools import reduce
from typing import Literal

import numpy as np

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Target, Window, operator
from mxinspect.ops.sliding import Sliding
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape


@operator("Pooling", "_npx_pooling")
class Pooling(Sliding):
    kernel: Ints = ()
    pool_type: Literal["max", "avg", "sum"] = "max"
    global_pool: bool = False
    pooling_convention: Literal["valid", "full"] = "valid"
    count_include_pad: bool | None = None

    ignored = ("cudnn_off",)

    @property
    def shown(self) -> tuple[str, ...]:
        extent = ("global_pool",) if self.global_pool else ("kernel", "stride", "pad")
        return ("pool_type", *extent)

    @property
    def window(self) -> Window | None:
        return None if self.global_pool else Window(self.kernel, self.strides)

    def infer(self, data: Shape) -> Shape:
        rows, channels, sizes = self.split(data)
        if self.global_pool:
            return self.join(rows, channels, (1,) * len(sizes))
        round_up = self.pooling_convention == "full"
        return self.join(rows, channels, self.positions(sizes, self.kernel, round_up))

    def lower(self, out: Target, data: Value) -> Value:
        data = self.channels_first(data)
        pool = self._global if self.global_pool else self._windows
        return self.in_layout(pool(data, self.split(out.shape)[2]), data.ndim)

    def _global(self, data: Value, _counts: Shape) -> Value:
        if self.pool_type == "sum":
            return data.reduce("ReduceSum", range(2, data.ndim))
        return data.op("GlobalMaxPool" if self.pool_type == "max" else "GlobalAveragePool")

    def _windows(self, data: Value, counts: Shape) -> Value:
        # ONNX's ceil_mode drops a last window that "full" keeps, so the far padding is explicit.
        axes = zip(data.shape[2:], counts, self.kernel, self.strides, self.pads, strict=True)
        far = tuple(max(p, (count - 1) * s + k - n - p) for n, count, k, s, p in axes)
        geometry = {"kernel_shape": self.kernel, "strides": self.strides}
        never_empty = all(pad < size for pad, size in zip(far, self.kernel, strict=True))
        padding = (0, 0, *self.pads, 0, 0, *far)

        if self.pool_type == "max":
            if never_empty:
                return data.op("MaxPool", pads=self.pads + far, **geometry)
            lowest = float(np.finfo(np.float32).min)
            return data.op("Pad", padding, lowest).op("MaxPool", **geometry)
        if self.pool_type == "avg" and never_empty and far == self.pads:
            counted = int(self.count_include_pad is not False)
            return data.op("AveragePool", pads=far * 2, count_include_pad=counted, **geometry)
        means = data.op("Pad", padding).op("AveragePool", **geometry)
        divisors = self._divisors(data.shape[2:], counts) if self.pool_type == "avg" else 1
        return means * means.like(math.prod(self.kernel) / divisors)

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
