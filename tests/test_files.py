"""Only our own bytes are replaced, permissions are kept, and a set of files is never mixed."""

import io
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.files import write_together
from mxinspect.graph.graph import Graph
from mxinspect.seals import is_sealed, write_sealed
from tests.networks import apply, variable
from tests.support import ROOT, SAMPLES, need_module

MODEL, IMAGE = ROOT / "models/model-0000", SAMPLES / "0/002.png"
DRAWING = {
    "sheet": ["search", "f.h5", IMAGE, "--sheet"],
    "plot": ["plot", "f.h5", "-o"],
    "activations": ["activations", MODEL, IMAGE, "-l", "pool1", "--channels", "1", "-o"],
    "graph": ["graph", MODEL, "--to", "conv1_1", "-o"],
}


@pytest.fixture
def folder(cli, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mxinspect.extract(demo, SAMPLES / "0", "fc7", "f.h5")
    return tmp_path


@pytest.mark.parametrize("command", DRAWING)
def test_picture_replaces_only_an_unchanged_picture_of_ours(cli, folder, command):
    need_module("matplotlib")
    line, photo = [*DRAWING[command], "me.png"], Path(shutil.copy(IMAGE, "me.png"))
    photo.chmod(0o600)
    outcome = cli(*line)
    assert (outcome.status, "--overwrite" in outcome.err) == (1, True)
    assert photo.read_bytes() == IMAGE.read_bytes()

    assert [cli(*line, "--overwrite").status, cli(*line).status] == [0, 0]
    assert photo.read_bytes() != IMAGE.read_bytes()
    assert photo.stat().st_mode & 0o777 == 0o600

    edited = bytearray(photo.read_bytes())
    edited[100] ^= 1  # the seal itself is still there, as an editor may keep comments
    photo.write_bytes(edited)
    assert cli(*line).status == 1
    assert photo.read_bytes() == edited
    assert sorted(x.name for x in folder.iterdir()) == ["f.h5", "me.png"]


@pytest.mark.parametrize("kind", ["png", "jpeg"])
def test_seal_leaves_an_image_as_it_was(tmp_path, kind):
    plain, path = io.BytesIO(), tmp_path / f"a.{kind}"
    Image.open(IMAGE).save(plain, kind)
    write_sealed(path, plain.getvalue())
    assert is_sealed(path)
    Image.open(path).verify()
    assert np.array_equal(cv2.imread(path, cv2.IMREAD_UNCHANGED), Image.open(plain))


@pytest.mark.parametrize("suffix", [".svg", ".pdf", ".dot"])
def test_other_formats_are_sealed(demo, tmp_path, suffix):
    path = mxinspect.draw_graph(demo, tmp_path / f"g{suffix}", last="conv1_1")
    assert is_sealed(path)
    if suffix == ".svg":
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
    path.write_bytes(path.read_bytes() + b"\n")
    assert not is_sealed(path)


@pytest.mark.parametrize(
    "line",
    [
        *([*line, "s3://bucket/x.png"] for line in DRAWING.values()),
        ["export", MODEL, "-o", "gs://bucket/x.onnx"],
        ["info", "https://example.com/model.tar.gz"],
        ["params", MODEL, "--params", "s3://bucket/x.params"],
        ["score", "s3://bucket/f.h5"],
    ],
)
def test_url_is_refused(cli, folder, line):
    outcome = cli(*line)
    assert (outcome.status, "URLs are not supported" in outcome.err) == (2, True)
    assert [x.name for x in folder.iterdir()] == ["f.h5"]


@pytest.mark.parametrize("failing", range(6))
def test_set_is_never_mixed_and_a_failure_restores_it(tmp_path, monkeypatch, failing):
    paths, replace, calls = [tmp_path / name for name in "abc"], Path.replace, []
    for path in paths:
        path.write_text("old")

    def watch_replace(source, target):
        """Check the state that a kill would leave here."""
        if paths[0].exists():
            assert len({path.read_text() for path in paths}) == 1
        calls.append(source)
        if len(calls) == failing + 1:
            raise PermissionError
        return replace(source, target)

    def write_new():
        with write_together(paths) as drafts:
            for path in paths:
                (drafts / path.name).write_text("new")

    monkeypatch.setattr(Path, "replace", watch_replace)
    with pytest.raises(mxinspect.OutputError):
        write_new()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 3


def test_export_keeps_permissions_and_removes_what_a_kill_left(demo, tmp_path):
    killed = write_together([path := tmp_path / "net[1].onnx"])
    (killed.__enter__() / path.name).write_text("half")
    path.touch(0o640)
    mxinspect.export(demo, path, "fc7", overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o640


def test_source_refuses_the_weights_of_another_export(torch, demo, tmp_path):
    source, weights = mxinspect.export(demo, tmp_path / "a.py", "fc7", l2=True)
    _, others = mxinspect.export(demo, tmp_path / "b.py", "fc7")
    shutil.copy(others, weights)
    load = runpy.run_path(str(source))["load"]
    with pytest.raises(ValueError, match="another export"):
        load()
    assert isinstance(load(others), torch.nn.Module)


def test_a_checkpoint_is_written_into_a_new_folder(tmp_path):
    write_checkpoint(tmp_path / "new/net", Graph((apply("relu", "r", variable("data")),)), {})
    assert mxinspect.load(tmp_path / "new/net").list_outputs() == ["r_output"]
