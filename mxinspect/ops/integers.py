"""MKLDNN's integer arithmetic, done in float32 on the same rounded values.

A quantised tensor comes with a range. Its scale is the number of steps in a real 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.ops.base import supported
from mxinspect.program.builder import Value

MOST_INT32 = 2.0**31
_STEPS = {"int8": 127.5, "uint8": 255.5, "int32": MOST_INT32}


class Range(NamedTuple):
    """Both ends have the shape (1,)."""

    low: Value
    high: Value

    @classmethod
    def of(cls, data: Value) -> "Range":
        low, high = (data.flatten().reduce(op, [0]) for op in ("ReduceMin", "ReduceMax"))
        return cls(low, high)

    @classmethod
    def around_zero(cls, reach: Value) -> "Range":
        return cls(-reach, reach)

    @property
    def reach(self) -> Value:
        return abs(self.low).op("Max", abs(self.high))

    def scale(self, dtype: DTypeLike) -> Value:
        return scale_for(self.reach, dtype)


def pairs(bounds: Sequence[Value]) -> list[Range]:
    return [Range(*pair) for pair in zip(bounds[::2], bounds[1::2], strict=True)]


def steps(dtype: DTypeLike) -> float:
    """How many of them span a range's reach."""
    name = np.dtype(dtype).name
    supported(name in _STEPS, f"a quantised input of type {name}")
    return _STEPS[name]


def scale_for(reach: Value, dtype: DTypeLike) -> Value:
    return (reach > 0).where(steps(dtype) / reach, MOST_INT32)


def rounded(values: Value, dtype: DTypeLike) -> Value:
    """To the nearest number that `dtype` holds, halves to even, and still as floats."""
    limits = np.iinfo(np.dtype(dtype).name)
    highest = min(limits.max, MOST_INT32 - 128)  # the last float32 below 2³¹
    return values.op("Round").op("Clip", limits.min, highest)


def stored(values: Value, dtype: DTypeLike) -> Value:
    return rounded(values, dtype).cast(dtype)


def multiply_add(integers: Value, factor: Value, total: Value) -> Value:
    """`integers * factor + total` for 8-bit integers, rounded once as the processor does it.

    One value that rounds the other way would spread through all the later layers.
    """
    spread = factor * 257
    high = spread - (spread - factor)  # its first 16 bits, so that both products are exact
    large, small = integers * high, integers * (factor - high)
    rough = total + large
    taken = rough - total
    lost = (total - (rough - taken)) + (large - taken)
    return rough + (lost + small)


def product_range(left: Range, right: Range, right_type: DTypeLike = np.int8) -> Range:
    """That of the int32 sums of products of an int8 tensor and another."""
    step = left.reach / 127 * (right.reach / int(steps(right_type)))
    return Range.around_zero(step * MOST_INT32)


def weight_scales(
    weight: Value, biases: Sequence[Value], data_scale: Value, per_filter: bool
) -> Value:
    """One for each filter, which is its own or else that of them all."""
    reach = abs(weight).reduce("ReduceMax", range(int(per_filter), weight.ndim)).flatten()
    scales = scale_for(reach, np.int8).expand(weight.shape[:1])
    if per_filter and biases:  # which must fit in an int32
        return scales.op("Min", MOST_INT32 / 2 / abs(biases[0]) / data_scale)
    return scales


def in_steps(weight: Value, scales: Value) -> Value:
    return rounded(weight * scales.reshape((*scales.shape, *[1] * (weight.ndim - 1))), np.int8)
