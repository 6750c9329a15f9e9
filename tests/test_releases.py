"""What a release promised: its programs keep working, and its files can be continued."""

import shutil

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.store.reader import OutputFile
from tests.support import ROOT, SAMPLES, assert_close, datasets, need_module
from tests.surface import surface

FIXTURES = ROOT / "tests/fixtures"


def test_every_released_name_signature_flag_and_key_is_still_there():
    recorded = [path.read_text().splitlines() for path in FIXTURES.glob("*/surface.txt")]
    assert recorded
    assert set().union(*recorded) - surface() == set()


def stored(path):
    if path.suffix == ".npy":
        return {"fc7_output": np.load(path)}
    with h5py.File(path) as file:
        return {name: rows[:] for name, rows in file["features"].items()}


def assert_continues(model, inputs, layers, path, left, **options):
    before = stored(path)
    assert mxinspect.extract(model, inputs, layers, path, **options).computed == left
    mxinspect.extract(model, inputs, layers, fresh := path.with_stem("fresh"), **options)
    for (name, rows), expected in zip(stored(path).items(), stored(fresh).values(), strict=True):
        assert np.array_equal(rows[:-left], before[name][:-left])
        assert_close(rows, expected, 1e-3)


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(FIXTURES / "5fe081c", tmp_path / "released")


@pytest.mark.parametrize(
    ("name", "layers", "left", "options"),
    [
        ("plain.h5", "fc7", 6, {}),
        ("images.h5", ["fc7", "pool3"], 5, {"flip": True, "l2": True, "pool": "avg"}),
        ("rows.npy", "fc7", 5, {"dtype": "float16"}),
    ],
)
def test_a_half_finished_file_of_format_1_is_continued(demo, released, name, layers, left, options):
    assert_continues(demo, SAMPLES / "0", layers, released / name, left, **options)


def test_an_int8_file_goes_on_with_its_own_calibration(demo, released):
    """A fresh run would calibrate otherwise, so rows of the release are computed again."""
    before = stored(path := released / "int8.h5")["fc7_output"]
    with h5py.File(path, "r+") as file:
        file["status"][:4] = file["features/fc7_output"][:4] = 0
    assert mxinspect.extract(demo, SAMPLES / "0", "fc7", path, precision="int8").computed == 9
    assert_close(stored(path)["fc7_output"][:5], before[:5], 1e-6)


def test_a_graph_with_a_subgraph_keeps_its_hash(released):
    need_module("mxnet")
    model, tensors = mxinspect.load(released / "loop"), np.arange(60, dtype="f").reshape(10, 3, 2)
    assert_continues(model, tensors, "_foreach0", released / "loop.h5", 5)


@pytest.mark.parametrize(
    ("name", "options", "rows_done", "left"),
    [("photos", {}, 3, 3), ("films", {"every": 0.4}, 2, 1)],
)
def test_files_of_format_2_are_read_and_continued(tmp_path, name, options, rows_done, left):
    if name == "films":
        need_module("av")
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "released")
    finished, unfinished = folder / f"{name}.h5", folder / f"{name}-unfinished.h5"
    expected = datasets(finished)
    with OutputFile(unfinished) as file:
        assert_close(file.features("fc_output")[:], expected["features/fc_output"][:rows_done], 0)

    model, options = mxinspect.load(folder / "model"), options | {"faces": folder / "detector"}
    for path, computed in ((finished, 0), (unfinished, left)):
        assert mxinspect.extract(model, folder / name, "fc", path, **options).computed == computed
    continued = datasets(unfinished)
    for key in ("ids", "input", "inputs/status"):
        assert np.array_equal(continued[key], expected[key])
    for key in expected.keys() & {"features/fc_output", "boxes", "landmarks", "scores", "times"}:
        assert_close(continued[key], expected[key], 1e-3)
