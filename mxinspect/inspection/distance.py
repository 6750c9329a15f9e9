"""Measuring the difference between a layer's values in two models or two files."""

import math
from dataclasses import dataclass

import numpy as np

from mxinspect.types import Array

TOLERANCE = 1e-4
"""The share of a layer's largest value by which rounding alone may move it."""
_CHUNK = 2**15  # values; their float64 copies then stay in the CPU's cache


@dataclass(frozen=True)
class Distance:
    """The distance between two sets of values. Add two to get that of both sets."""

    largest_change: float = 0
    """Infinite if the shapes differ, or if only one side is finite somewhere."""
    largest_value: float = 0
    """Of the first side."""
    product: float = 0
    first_squares: float = 0
    second_squares: float = 0

    @classmethod
    def measure(cls, first: Array, second: Array) -> "Distance":
        if first.shape != second.shape:
            return cls(math.inf)
        old, new = first.ravel(), second.ravel()
        chunks = (slice(start, start + _CHUNK) for start in range(0, old.size, _CHUNK))
        return sum((cls._measure_chunk(old[x], new[x]) for x in chunks), cls())

    @classmethod
    @np.errstate(all="ignore")
    def _measure_chunk(cls, first: Array, second: Array) -> "Distance":
        old, new = first.astype(float), second.astype(float)
        change = np.abs(new - old).max(initial=0)
        if not np.isfinite(change):
            finite = np.isfinite(old) & np.isfinite(new)
            is_alike = np.array_equal(old[~finite], new[~finite], equal_nan=True)
            old, new = old[finite], new[finite]
            change = np.abs(new - old).max(initial=0) if is_alike else math.inf
        # einsum starts no threads, which would cost more than they save here.
        products = (np.einsum("i,i", a, b) for a, b in ((old, new), (old, old), (new, new)))
        return cls(float(change), float(np.abs(old).max(initial=0)), *map(float, products))

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(
            max(self.largest_change, other.largest_change),
            max(self.largest_value, other.largest_value),
            self.product + other.product,
            self.first_squares + other.first_squares,
            self.second_squares + other.second_squares,
        )

    @property
    def error(self) -> float:
        """The largest difference, as a share of the first side's largest value."""
        return self.largest_change / (self.largest_value or 1)

    @property
    def cosine(self) -> float:
        lengths = math.sqrt(self.first_squares) * math.sqrt(self.second_squares)
        return self.product / lengths if lengths else float(not self.largest_change)

    @property
    def diverges(self) -> bool:
        return self.error > TOLERANCE
