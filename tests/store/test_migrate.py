"""Outputs of the first release, which have no stamps."""

import errno
import json
import shutil
import zlib
from functools import partial

import h5py
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.inputs.opening import open_source
from tests.store.photos import DIGITS, assert_as_fresh, put
from tests.support import ROOT, SAMPLES


@pytest.fixture
def run(run, demo):
    """The release wrote its files with the demo model."""
    return partial(run, model=demo)


@pytest.mark.parametrize(
    ("name", "options"), [("plain.h5", {}), ("rows.npy", {"dtype": "float16"})]
)
@pytest.mark.parametrize("update", [False, True])
def test_a_released_file_keeps_its_rows_and_says_so_once(
    run, tmp_path, caplog, name, options, update
):
    shutil.copytree(ROOT / "tests/fixtures/5fe081c", tmp_path, dirs_exist_ok=True)
    folder = shutil.copytree(SAMPLES / "0", tmp_path / "zeros")
    with mxinspect.open_features(tmp_path / name) as file:
        left = file.info().pending
    if update:
        put(folder / "000.bmp", 50)
    assert run(folder, name, update=update, **options).computed == left + update
    assert run(folder, name, **options).computed == 0
    assert caplog.text.count("has no record of the content") == 1
    put(folder / "002.png", 51)
    assert run(folder, name, **options).computed == 1


def make_first_release(path, folder):
    """Replace an output's stamps with a fingerprint, and witnesses for its first 16 inputs."""
    source = open_source(folder)
    files = source.files(range(min(16, len(source))))
    witnesses = {row: f"{zlib.crc32(each.read_bytes()):08x}" for row, each in files}
    with h5py.File(path, "r+") as file:
        del file["stamps"], file.attrs["inputs_listing"]
        file.attrs["inputs_fingerprint"] = source.fingerprint()
        file.attrs["inputs_witnesses"] = json.dumps(witnesses)


def test_a_file_without_stamps_is_continued_where_there_is_no_room_to_migrate_it(
    run, tmp_path, monkeypatch, caplog
):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "")

    shutil.copy(ROOT / "tests/fixtures/5fe081c/plain.h5", tmp_path)
    monkeypatch.setattr("mxinspect.store.amending.reserve_disk_space", refuse)
    summary = run(SAMPLES / "0", "plain.h5")
    assert (summary.computed, "go unnoticed" in caplog.text) == (6, True)
    assert_as_fresh(run, summary, SAMPLES / "0")


def test_a_file_without_stamps_is_not_updated_from_another_folder_with_its_names(run, tmp_path):
    for digit in range(40):
        put(tmp_path / f"one/{digit}.bmp", digit)
        put(tmp_path / f"other/{digit}.bmp", 50 + digit)
    make_first_release(run(tmp_path / "one").path, tmp_path / "one")
    put(tmp_path / "other/00.bmp", 99)
    with pytest.raises(mxinspect.MxinspectError, match="other content"):
        run(tmp_path / "other", update=True)
    assert run(tmp_path / "other", update=True, overwrite=True).computed == 41


@pytest.mark.parametrize("update", [False, True])
def test_a_file_without_stamps_redoes_what_its_witnesses_show_changed(run, folder, update):
    make_first_release(run(folder).path, folder)
    for digit, path in enumerate(sorted(folder.glob("*/*"))[:6], 50):
        put(path, digit)
    if update:
        put(folder / "a/00.bmp", 60)
    summary = run(folder, update=update)
    assert summary.computed == 6 + update
    assert_as_fresh(run, summary, folder)


@pytest.mark.parametrize("options", [{}, {"every": 1}])
def test_rows_that_a_release_got_wrong_are_computed_again_once(run, folder, caplog, options):
    exif = Image.Exif()
    exif[0x0112] = 6  # the photo lies on its side
    Image.fromarray(DIGITS[50]).save(photo := folder / "a/side.jpg", exif=exif)
    xmp = b"http://ns.adobe.com/xap/1.0/\0<x/>"
    segment = b"\xff\xe1" + (len(xmp) + 2).to_bytes(2) + xmp
    photo.write_bytes(photo.read_bytes()[:2] + segment + photo.read_bytes()[2:])
    with h5py.File(run(folder, **options).path, "r+") as file:
        del file.attrs["decoder_revision"]
        file["features/fc7_output"][5] = 1
        file["features/fc7_output"][2, 3] = float("inf")
    summary = run(folder, **options)
    assert summary.computed == 2
    assert "will be computed again: 'a/4.bmp', 'a/side.jpg'" in caplog.text
    assert_as_fresh(run, summary, folder, **options)
    assert run(folder, **options).computed == 0


def test_a_released_array_is_checked_from_its_first_rerun_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/86ae135", tmp_path / "released"))
    mxinspect.extract(mxinspect.load("model"), "photos", "fc", path := "finished/images.npy")
    np.save(path, np.load(path)[::-1].copy())
    with pytest.raises(mxinspect.MxinspectError, match="They differ in"):
        mxinspect.open_features(path)
