"""Importing MXNet 1.9.1, which a plain `import mxnet` no longer can."""

import os
import warnings
from functools import cache
from typing import Any

import numpy as np

from mxinspect.errors import DeviceError, install_hint


@cache
def import_mxnet() -> Any:
    # The MKLDNN kernels are faster, but some silently give other numbers than the plain ones.
    os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")
    os.environ.setdefault("MXNET_USE_MKLDNN_RNN", "0")
    vars(np).setdefault("bool", bool)  # removed from NumPy 1.24; MXNet reads it on import
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import mxnet
    except Exception as error:  # it fails in many ways beside a newer NumPy or a missing library
        raise DeviceError(
            f"The mxnet engine cannot import MXNet ({error}); {install_hint('mxnet')}."
        ) from None
    return mxnet
