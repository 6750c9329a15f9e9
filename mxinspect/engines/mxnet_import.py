"""Importing MXNet 1.9.1, for which a plain `import mxnet` no longer works."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from mxinspect.errors import DeviceError, install_hint

_loaded_without_mkldnn = False


@cache
def import_mxnet() -> Any:
    """Import MXNet with MKLDNN off by default, and with a patch for newer NumPy."""
    global _loaded_without_mkldnn
    # The MKLDNN kernels are faster, but some silently give different numbers from the plain ones.
    os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")
    os.environ.setdefault("MXNET_USE_MKLDNN_RNN", "0")
    # Both would print to stderr about the settings above.
    os.environ.setdefault("MXNET_STORAGE_FALLBACK_LOG_VERBOSE", "0")
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")
    vars(np).setdefault("bool", bool)  # removed from NumPy 1.24; MXNet reads it on import
    _loaded_without_mkldnn = (
        "mxnet" not in sys.modules and os.environ["MXNET_MKLDNN_ENABLED"] == "0"
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import mxnet
    except Exception as error:  # it fails in many ways beside a newer NumPy or a missing library
        raise DeviceError(
            f"The mxnet engine cannot import MXNet ({error}). To use it, {install_hint('mxnet')}."
        ) from None
    return mxnet


@contextmanager
def disable_fusion() -> Iterator[None]:
    """Turn MKLDNN's fusion off while binding: an output inside a fused chain is silently wrong."""
    before = os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
    if not _loaded_without_mkldnn:  # only where needed, because each bind then prints a line
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    try:
        yield
    finally:
        os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
        if before is not None:
            os.environ["MXNET_SUBGRAPH_BACKEND"] = before
