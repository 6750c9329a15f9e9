"""MXNet with its MKLDNN kernels, which alone compute quantised operators."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from mxinspect.engines.mxnet_import import import_mxnet


def with_mkldnn(function, *arguments):
    """`function(mx, *arguments)` in another process, since MXNet chooses its kernels only once."""
    return _worker().submit(_call, function, *arguments).result()


@cache
def _worker():
    return ProcessPoolExecutor(1, get_context("spawn"))


def _call(function, *arguments):
    os.environ.update(MXNET_MKLDNN_ENABLED="1", MXNET_USE_MKLDNN_RNN="1")
    try:
        return function(import_mxnet(), *arguments)
    except Exception as error:  # MXNet's own errors do not pickle
        raise RuntimeError(str(error)) from None


def need_exact_int8():
    """Without VNNI, MKLDNN saturates sums at 16 bits and halves weights, and so is no oracle."""
    facts = Path("/proc/cpuinfo")
    if not facts.exists() or "avx512_vnni" not in facts.read_text():
        pytest.skip("needs a processor with AVX-512 VNNI")


def assert_within_a_step(actual, expected):
    """A value may round the other way, but few do. int32 is held in float32's 24 bits."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wide = expected.astype(np.float64)
    apart, slack = np.abs(actual - wide), np.abs(wide).max() * 2.0**-21
    assert apart.max() <= 1 + slack
    assert np.count_nonzero(apart > slack) <= max(2, apart.size // 100)
