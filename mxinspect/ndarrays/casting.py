"""Whether an array can be converted to another type and keep its values."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.types import Array


def fits_dtype(array: Array, dtype: DTypeLike) -> bool:
    """Return whether converting to `dtype` would at most round floats.

    NumPy also drops fractions, wraps integers around and overflows to infinity, all silently.
    """
    if np.can_cast(array.dtype, dtype):
        return True
    target: np.dtype[Any] = np.dtype(dtype)
    are_floats = array.dtype.kind == target.kind == "f"
    if are_floats and not np.count_nonzero(abs(array) > np.finfo(target).max):
        return True  # a shortcut for float64 inputs, which are checked one row at a time
    with np.errstate(all="ignore"):
        cast = array.astype(target)
    is_kept = np.isinf(cast) == np.isinf(array) if target.kind == "f" else cast == array
    return bool(is_kept.all())
