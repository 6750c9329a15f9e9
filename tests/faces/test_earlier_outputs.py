"""Outputs whose faces an earlier release found with a single pass."""

import json
import shutil
from pathlib import Path

import h5py
import pytest

import mxinspect
from mxinspect.store.format2 import Format2Writer
from tests.support import ROOT, datasets, stop_after

EARLIER, MIXED = "found by an earlier release", "Old and new face detection are mixed"
FINISHED, UNFINISHED = Path("finished/faces.h5"), Path("unfinished/faces.h5")


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/86ae135", tmp_path / "released"))


def extract(path, **options):
    model = mxinspect.load("model")
    return mxinspect.extract(model, "photos", "fc", path, faces="detector", **options)


def read_method(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["faces"]).get("method")


def test_a_finished_output_keeps_its_rows_with_a_warning(caplog):
    assert extract(FINISHED).computed == 0
    assert (EARLIER in caplog.text, MIXED in caplog.text) == (True, False)
    assert read_method(FINISHED) is None


def test_an_output_is_marked_as_mixed_before_it_gets_a_new_row(monkeypatch, caplog):
    with stop_after(monkeypatch, batches=1, writer=Format2Writer):  # that batch is the old rows
        extract(UNFINISHED)
    assert read_method(UNFINISHED) == "mixed"
    for left in (3, 0):
        caplog.clear()
        assert extract(UNFINISHED).computed == left
        assert MIXED in caplog.text
    assert datasets(UNFINISHED)["ids"].tolist() == datasets(FINISHED)["ids"].tolist()
    with mxinspect.open_features(UNFINISHED) as file:
        models = {"model": mxinspect.load("model"), "faces": mxinspect.load("detector")}
        assert file.search("photos/001.png", **models)[0].matches[0].id == "001.png#0"


def test_an_update_mixes_only_if_it_computes_something():
    Path("photos/005.png").rename("005.png")
    extract(FINISHED, update=True)
    assert read_method(FINISHED) == "single-pass"
    Path("005.png").rename("photos/005.png")
    assert extract(FINISHED, update=True).computed == 1
    assert read_method(FINISHED) == "mixed"


def test_an_output_that_keeps_no_row_is_not_mixed(caplog):
    Path(f"{UNFINISHED}.shards").unlink()
    assert extract(UNFINISHED).computed == 6
    assert extract(FINISHED, overwrite=True).computed == 6
    assert read_method(UNFINISHED) == read_method(FINISHED) == "multi-pass"
    assert EARLIER not in caplog.text


def test_other_settings_and_unknown_methods_are_still_refused():
    with pytest.raises(mxinspect.OutputError, match=r"\(min_score from 0.8 to 0.5\)"):
        extract(FINISHED, min_score=0.5)
    with h5py.File(FINISHED, "r+") as file:
        file.attrs["faces"] = json.dumps(json.loads(file.attrs["faces"]) | {"method": "later"})
    with pytest.raises(mxinspect.OutputError, match="method from later to multi-pass"):
        extract(FINISHED)
