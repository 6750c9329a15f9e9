"""Videos that lie among photos."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mxinspect
from tests.faces import toys
from tests.media.videos import write_lossless
from tests.store.photos import assert_as_fresh, put
from tests.support import ROOT, need_module


def put_film(path):
    """Two seconds of one face."""
    write_lossless(path, [toys.photo((toys.face(1), 32, 32))] * 50)


@pytest.mark.parametrize(
    ("name", "video", "pattern"),
    [("f.h5", "a/00.mp4", ""), ("f.npy", "0.mp4", ""), ("f.csv", "a/0.avi", "/*/*")],
)
def test_a_video_fails_until_every_is_added_which_recomputes_no_photo(
    run, folder, caplog, name, video, pattern
):
    put_film(folder / video)
    summary = run(inputs := f"{folder}{pattern}", name)
    assert (summary.rows, summary.failed) == (11, 1)
    assert "1 input failed (video among images)" in caplog.text
    assert "every=1" in caplog.text
    summary = run(inputs, name, every=1)
    assert (summary.rows, summary.computed, summary.failed) == (12, 1, 0)
    assert_as_fresh(run, summary, inputs, every=1)


def test_a_run_for_faces_takes_the_videos_by_default(tmp_path):
    model, faces, album = toys.embedder(), toys.detector(), toys.album(tmp_path / "album", 4)

    def run(name, **options):
        return mxinspect.extract(model, album, "pre_fc1", tmp_path / name, faces=faces, **options)

    run("updated.h5")
    put_film(album / "film.mp4")
    assert (run("fresh.h5").rows, run("updated.h5", update=True).computed) == (8, 1)
    with mxinspect.Extractor(model, "pre_fc1", faces=faces) as extractor:
        expected = extractor.embed(album)["pre_fc1"]
    for name in ("fresh.h5", "updated.h5"):
        with mxinspect.open_features(tmp_path / name) as file:
            assert file.ids[-2:] == ["film.mp4#0", "film.mp4#1"]
            np.testing.assert_allclose(file["pre_fc1"], expected, atol=1e-3)
    (album / "film.mp4").unlink()
    summary = run("updated.h5", update=True)
    assert (summary.rows, summary.computed) == (6, 0)


def test_a_folder_of_videos_keeps_their_rows_when_a_photo_joins_them(run, tmp_path):
    (films := tmp_path / "films").mkdir()
    put_film(films / "b.mp4")
    run(films)
    put(films / "a.bmp", 0)
    summary = run(films, update=True)
    assert (summary.rows, summary.computed, summary.failed) == (3, 1, 0)


def test_a_stray_video_does_not_hide_a_folder_of_archives(run, folder, tmp_path):
    shutil.make_archive(tmp_path / "shards/0", "tar", folder)
    put_film(tmp_path / "shards/about.mp4")
    assert run(tmp_path / "shards").rows == 10


@pytest.mark.parametrize(
    ("name", "options"), [("images.h5", {}), ("faces.npy", {"faces": "detector"})]
)
def test_a_released_output_goes_on_without_its_videos_until_an_update(
    tmp_path, monkeypatch, name, options
):
    need_module("av")
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/86ae135", tmp_path / "released"))
    shutil.copy("films/a.mp4", "photos/0.mp4")
    given = mxinspect.load("model"), "photos", "fc", Path("unfinished", name)
    summaries = [mxinspect.extract(*given, **options) for _ in range(2)]
    assert [(x.inputs, x.computed) for x in summaries] == [(6, 3), (6, 0)]
    summary = mxinspect.extract(*given, update=True, **options)
    assert (summary.inputs, summary.computed, summary.failed) == (7, 1, 0 if options else 1)
