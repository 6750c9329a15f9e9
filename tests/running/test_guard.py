"""No command writes over a file that it reads."""

import shutil

import numpy as np
import pytest

import mxinspect
from mxinspect.errors import UsageError
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.running.guard import protect_inputs
from tests.support import ROOT, SAMPLES, need_module

IMAGE = SAMPLES / "0/002.png"


@pytest.fixture
def folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").mkdir()
    for name in ("model-symbol.json", "model-0000.params"):
        shutil.copy(ROOT / "models" / name, tmp_path / "m")
    (tmp_path / "m/model-shapes.json").write_text('[{"name": "data", "shape": [1, 1, 28, 28]}]')
    for name in ("a.png", "bare"):
        shutil.copy(IMAGE, name)
    (tmp_path / "link.png").symlink_to("bare")
    (tmp_path / "shapes").symlink_to("m/model-shapes.json")
    for name in ("in.lst", "listing", "f.ids.txt"):
        (tmp_path / name).write_text("a.png\nlink.png\n")
    np.save("mean.npy", np.zeros((28, 28), np.float32))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "extract m/model-0000 listing -o listing --overwrite",
        "extract m/model-0000 a.png in.lst -o bare --overwrite",
        "extract m/model-0000 a.png bare -o m/../bare --overwrite",
        "extract m/model-0000 f.ids.txt -o f.npy --overwrite",
        "extract m/model-0000 a.png --mean mean.npy -o mean.npy --overwrite",
        "activations m/model-0000 a.png -l pool1 -o a.png",
        "export m/model-0000 -o m/model --overwrite",
        "export m/model-0000 -l fc7 -o m/model-0000.params --overwrite",
    ],
)
def test_output_that_is_an_input_is_refused(cli, folder, line):
    before, outcome = contents(folder), cli(*line.split())
    assert (outcome.status, "would replace one of the inputs" in outcome.err) == (2, True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line",
    [
        "extract m/model-0000 in.lst -o in.lst --overwrite",
        "extract m/model-0000 a.png -o a.png --overwrite",
        "extract m/model-0000 a.png -o x.PNG",
        "extract m/model-0000 a.png -o x.tar.gz",
        "export m/model-0000 -o x.png",
    ],
)
def test_extension_of_another_format_is_refused(cli, folder, line):
    before = contents(folder)
    assert cli(*line.split()).status == 2
    assert contents(folder) == before


def test_sidecar_and_index_are_inputs(folder):
    (folder / "x.idx").write_text("0\t0\n")
    record = bytes(24) + IMAGE.read_bytes()
    frame = b"\x0a\x23\xd7\xce" + len(record).to_bytes(4, "little")
    (folder / "x.rec").write_bytes(frame + record + bytes(-len(record) % 4))
    read = mxinspect.model.view_of(mxinspect.load("m/model")).checkpoint, open_source("x.rec")
    for name in ("shapes", "x.idx"):
        with pytest.raises(UsageError, match="would replace"):
            protect_inputs([folder / name], *read)


def test_earlier_output_with_an_odd_extension_continues_but_is_no_picture(demo, folder):
    need_module("matplotlib")
    mxinspect.extract(demo, SAMPLES / "1", "fc7", "f.h5").path.rename("f.png")
    assert mxinspect.extract(demo, SAMPLES / "1", "fc7", "f.png").computed == 0
    with pytest.raises(UsageError, match="would replace"):
        mxinspect.draw_map("f.png", "f.png")


@pytest.mark.parametrize("name", ["h.h5", "g.npy"])
def test_continuing_a_run_does_not_visit_the_images(demo, folder, name, monkeypatch):
    mxinspect.extract(demo, "in.lst", "fc7", name)
    source = open_source("in.lst")
    monkeypatch.setattr(ImageFiles, "files", lambda *_: pytest.fail("each image was visited"))
    protect_inputs(folder.glob(f"{name[0]}.*"), source)
