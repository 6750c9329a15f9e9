"""Measures of how close two arrays are."""

import math

import numpy as np

from mxinspect.types import Array


def finite_values(actual: Array, expected: Array) -> tuple[Array, Array] | None:
    """Of each, as float64. None if they differ in shape, or in what is NaN or infinite."""
    if actual.shape != expected.shape:
        return None
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return None
    return actual[finite].astype(np.float64), expected[finite].astype(np.float64)


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value."""
    return float(np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))


def cosine(left: Array, right: Array) -> float:
    """1 for two arrays of zeros, which agree."""
    a, b = (np.asarray(array, np.float64).ravel() for array in (left, right))
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths else float(np.array_equal(a, b))


def unit_length(rows: Array) -> Array:
    """Flattened, as float32. A row of zeros stays so, and has a cosine of 0 to any other."""
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    lengths = np.sqrt(np.square(flat, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(flat / np.where(lengths == 0, 1, lengths), np.float32)
