"""Whether an array can be converted to another type without harm."""

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.types import Array


@np.errstate(all="ignore")
def fits_dtype(array: Array, dtype: DTypeLike) -> bool:
    """Tell whether converting to `dtype` would at most round floats.

    NumPy also drops fractions, wraps integers around and overflows to infinity, all silently.
    """
    if np.can_cast(array.dtype, dtype):
        return True
    cast = array.astype(dtype)
    is_kept = np.isinf(cast) == np.isinf(array) if cast.dtype.kind == "f" else cast == array
    return bool(is_kept.all())
