"""Arithmetic on rows that both making and searching them need."""

import math

import numpy as np

from mxinspect.types import Array


def unit_length(rows: Array) -> Array:
    """Flattened, as float32. A row of zeros stays so, and has a cosine of 0 to any other."""
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    lengths = np.sqrt(np.square(flat, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(flat / np.where(lengths == 0, 1, lengths), np.float32)
