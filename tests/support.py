"""What tests share besides fixtures."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "models/samples"

_named = os.environ.get("MXINSPECT_CORPUS")
CORPUS = Path(_named).resolve() if _named and Path(_named).is_dir() else None
MANIFEST = json.loads((CORPUS / "manifest.json").read_text()) if CORPUS else []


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
