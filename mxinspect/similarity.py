"""Measures of how close two arrays are."""

import math

import numpy as np

from mxinspect.types import Array


def finite_values(actual: Array, expected: Array) -> tuple[Array, Array] | None:
    """Return the finite values of both as float64; None if their shapes or other values differ."""
    if actual.shape != expected.shape:
        return None
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return None
    return actual[finite].astype(np.float64), expected[finite].astype(np.float64)


def relative_error(actual: Array, expected: Array) -> float:
    """Return the largest difference, as a share of the largest expected value."""
    return float(np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))


def cosine(left: Array, right: Array) -> float:
    """Return the cosine similarity of two arrays, which is 1 if both are all zeros."""
    a, b = (np.asarray(array, np.float64).ravel() for array in (left, right))
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths else float(np.array_equal(a, b))


def unit_length(rows: Array) -> Array:
    """Flatten each row and scale it to length 1, as float32. A row of zeros stays as it is."""
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    lengths = np.sqrt(np.square(flat, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(flat / np.where(lengths == 0, 1, lengths), np.float32)
