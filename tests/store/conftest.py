"""A folder of photos, and a function that extracts their rows."""

import pytest

import mxinspect
from tests.store.photos import LAYER, MODEL, put


@pytest.fixture
def folder(tmp_path):
    for digit in range(10):
        put(tmp_path / f"photos/{'ab'[digit % 2]}/{digit}.bmp", digit)
    return tmp_path / "photos"


@pytest.fixture
def run(tmp_path):
    def extract(inputs, name="f.h5", model=MODEL, **options):
        return mxinspect.extract(model, inputs, LAYER, tmp_path / name, **options)

    return extract
