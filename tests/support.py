"""What tests share besides fixtures."""

import json
import os
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import h5py
import numpy as np
import pytest

from mxinspect.store.format1 import Format1Writer

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "models/samples"
EXHAUSTIVE = bool(os.environ.get("MXINSPECT_EXHAUSTIVE"))  # scripts/test --exhaustive

_named = os.environ.get("MXINSPECT_CORPUS")
CORPUS = Path(_named).resolve() if _named and Path(_named).is_dir() else None
MANIFEST = json.loads((CORPUS / "manifest.json").read_text()) if CORPUS else []
WILD = json.loads((CORPUS / "wild/manifest.json").read_text()) if CORPUS else []


def need(available, what):
    """Skip without something optional, or fail where everything is meant to be installed."""
    if not available:
        (pytest.fail if os.environ.get("MXINSPECT_REQUIRE_ALL") else pytest.skip)(f"needs {what}")


def need_module(name):
    need(find_spec(name), name)


def assert_close(actual, expected, tolerance=1e-4):
    """Equal shapes, and values within `tolerance` of the largest expected one."""
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


def read_output(path, layer="fc7_output"):
    """The rows and statuses of an output file, through plain h5py."""
    with h5py.File(path) as file:
        return file["features"][layer][:], file["status"][:]


def datasets(path):
    """All that an HDF5 file holds, by path."""
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][:] for name in names if isinstance(file[name], h5py.Dataset)}


def assert_same_output(path, expected_path, ignored=()):
    """Every dataset, with features up to the rounding that another batch brings."""
    stored, expected = datasets(path), datasets(expected_path)
    assert stored.keys() == expected.keys()
    for name in expected.keys() - set(ignored):
        values = expected[name]
        if name.startswith("features/"):
            assert_close(stored[name], values, 1e-5)
        elif name.endswith("stamps"):  # the rest depends on how lately the file was written
            assert np.array_equal(stored[name]["checksum"], values["checksum"])
        elif name != "row_checksums":  # which any rounding changes
            assert np.array_equal(stored[name], values, values.dtype.kind == "f"), name


def peak_memory(function, *arguments):
    """The most bytes that a call holds at once, and its result.

    It runs in a new process, as tracemalloc counts every thread. It also counts Python's table of
    interned strings, which is rebuilt now and then, so the result is the lower of two calls.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_traced, function, *arguments).result()


def _traced(function, *arguments):
    function(*arguments)  # so that imports do not count
    peaks = []
    for _ in range(2):
        tracemalloc.start()
        result = function(*arguments)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return min(peaks), result


@contextmanager
def stop_after(monkeypatch, batches, writer=Format1Writer):
    """Interrupt the extraction inside the block once it has written so many batches."""
    write, written = writer.write, count()

    def write_or_stop(self, batch):
        if next(written) == batches:
            raise KeyboardInterrupt
        write(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(writer, "write", write_or_stop)
        with pytest.raises(KeyboardInterrupt):
            yield
