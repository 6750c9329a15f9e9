"""MKLDNN's integer arithmetic, done in float32 on the same rounded values.

A quantised tensor comes with a range. Its scale is the number of integer levels per real unit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.ops.base import check_supported
from mxinspect.program.builder import Value

INT32_LIMIT = 2.0**31
_LEVELS = {"int8": 127.5, "uint8": 255.5, "int32": INT32_LIMIT}


class Range(NamedTuple):
    """The real minimum and maximum that a quantised tensor represents, each of shape (1,)."""

    low: Value
    high: Value

    @classmethod
    def measure(cls, data: Value) -> "Range":
        """Return the range of a tensor's values."""
        low, high = (data.flatten().reduce(op, [0]) for op in ("ReduceMin", "ReduceMax"))
        return cls(low, high)

    @classmethod
    def around_zero(cls, max_abs: Value) -> "Range":
        """Return the range from −max_abs to max_abs."""
        return cls(-max_abs, max_abs)

    @property
    def max_abs(self) -> Value:
        return abs(self.low).op("Max", abs(self.high))

    def get_scale(self, dtype: DTypeLike) -> Value:
        """Return the factor that converts real values in this range to integers of `dtype`."""
        return compute_scale(self.max_abs, dtype)


def pair_ranges(bounds: Sequence[Value]) -> list[Range]:
    """Group alternating minimums and maximums into Ranges."""
    return [Range(*pair) for pair in zip(bounds[::2], bounds[1::2], strict=True)]


def count_levels(dtype: DTypeLike) -> float:
    """Return the number of levels of an integer dtype between 0 and a range's limit."""
    name = np.dtype(dtype).name
    check_supported(name in _LEVELS, f"a quantised input of type {name}")
    return _LEVELS[name]


def compute_scale(max_abs: Value, dtype: DTypeLike) -> Value:
    """Return the factor that maps real values up to `max_abs` onto the levels of `dtype`."""
    return (max_abs > 0).where(count_levels(dtype) / max_abs, INT32_LIMIT)


def round_to(values: Value, dtype: DTypeLike) -> Value:
    """Round to the nearest number that `dtype` holds, halves to even, but return floats."""
    limits = np.iinfo(np.dtype(dtype).name)
    highest = min(limits.max, INT32_LIMIT - 128)  # the last float32 below 2³¹
    return values.op("Round").op("Clip", limits.min, highest)


def quantise_to(values: Value, dtype: DTypeLike) -> Value:
    """Round scaled values and cast them to an integer dtype, saturating at its limits."""
    return round_to(values, dtype).cast(dtype)


def multiply_add(integers: Value, factor: Value, total: Value) -> Value:
    """Compute `integers * factor + total` for 8-bit integers, rounding once as an FMA does.

    A single value that rounds the other way would spread through all the later layers.
    """
    spread = factor * 257
    high = spread - (spread - factor)  # its first 16 bits, so that both products are exact
    large, small = integers * high, integers * (factor - high)
    rough = total + large
    taken = rough - total
    lost = (total - (rough - taken)) + (large - taken)
    return rough + (lost + small)


def get_product_range(left: Range, right: Range, right_type: DTypeLike = np.int8) -> Range:
    """Return the range of the int32 sums of products of an int8 tensor and another tensor."""
    step = left.max_abs / 127 * (right.max_abs / int(count_levels(right_type)))
    return Range.around_zero(step * INT32_LIMIT)


def choose_weight_scales(
    weight: Value, biases: Sequence[Value], data_scale: Value, per_filter: bool
) -> Value:
    """Return an int8 scale for each filter: its own, or else one that all filters share."""
    max_abs = abs(weight).reduce("ReduceMax", range(1 if per_filter else 0, weight.ndim)).flatten()
    scales = compute_scale(max_abs, np.int8).expand(weight.shape[:1])
    if per_filter and biases:  # the bias must fit in an int32
        return scales.op("Min", INT32_LIMIT / 2 / abs(biases[0]) / data_scale)
    return scales


def quantise_weight(weight: Value, scales: Value) -> Value:
    """Scale each filter and round it to int8 values, which are returned as floats."""
    return round_to(weight * scales.reshape((*scales.shape, *[1] * (weight.ndim - 1))), np.int8)
