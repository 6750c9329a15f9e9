"""A run replaces only what mxinspect wrote, keeps permissions, and checks its own success."""

import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect import MxinspectError
from mxinspect.store import format2, formats
from mxinspect.store.format1 import Format1Writer
from mxinspect.store.format2 import Format2Writer
from tests.store.photos import LAYER, assert_as_fresh, assert_same, content, put
from tests.store.snapshots import snapshots_of
from tests.support import ROOT, need_module, stop_after

FORMATS = pytest.mark.parametrize("options", [{}, {"every": 1}], ids=["format 1", "format 2"])


def read_all(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("finished", [True, False])
def test_an_array_that_was_saved_again_is_not_trusted(run, folder, tmp_path, monkeypatch, finished):
    path = tmp_path / "f.npy"
    if finished:
        run(folder, path)
    else:
        with stop_after(monkeypatch, batches=1):
            run(folder, path, batch_size=4)
    np.save(path, np.load(path) / 2)
    before = read_all(tmp_path)
    for use in (lambda: run(folder, path, update=True), lambda: mxinspect.open_features(path)):
        with pytest.raises(MxinspectError, match=f"differ in {10 if finished else 4} rows"):
            use()
    assert read_all(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "options"), [("f.ids.txt", {}), ("f.ids.txt", {"every": 1}), ("f.npy", {"every": 1})]
)
def test_an_edited_copy_is_kept_and_a_missing_one_is_written_again(
    run, folder, tmp_path, name, options
):
    run(folder, "f.npy", **options)
    written = (path := tmp_path / name).read_bytes()
    path.write_bytes(edited := written[:-2] + b"x" + written[-1:])
    with pytest.raises(MxinspectError, match=f"{name} was edited"):
        run(folder, "f.npy", **options)
    assert path.read_bytes() == edited
    path.unlink()
    assert (run(folder, "f.npy", **options).computed, path.read_bytes()) == (0, written)


@pytest.mark.parametrize("when", ["between the runs", "during the run"])
def test_a_csv_that_is_edited_in_an_unfinished_update_is_kept(run, folder, monkeypatch, when):
    path, write = run(folder, "f.csv").path, Format1Writer.write
    edited = path.read_bytes() + b"my notes"
    put(folder / "a/new.bmp", 50)
    with stop_after(monkeypatch, batches=1):
        run(folder, path, update=True)
    assert path.exists()  # it lacks a row, but has no wrong one
    with monkeypatch.context() as patch:
        if when == "during the run":
            patch.setattr(Format1Writer, "write", lambda *x: path.write_bytes(edited) and write(*x))
        else:
            path.write_bytes(edited)
        with pytest.raises(MxinspectError, match="was edited"):
            run(folder, path, update=True)
    assert path.read_bytes() == edited
    assert_as_fresh(run, run(folder, path, update=True, overwrite=True), folder)


@pytest.mark.parametrize("is_edited", [True, False])
def test_a_csv_from_a_released_update_that_was_cut_off(tmp_path, monkeypatch, is_edited):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/86ae135", tmp_path / "released"))
    table = Path(shutil.copy("finished/images.csv", "unfinished"))
    moment = Path(f"{table}.run.h5").stat().st_mtime + (60 if is_edited else -60)
    os.utime(table, (moment, moment))
    given = mxinspect.load("model"), "photos", "fc", table
    if is_edited:
        with pytest.raises(MxinspectError, match="was edited"):
            mxinspect.extract(*given)
    else:
        assert mxinspect.extract(*given).computed == 3


ADDITIONS = {
    "/features/pca": lambda file: file.create_dataset("features/pca", (10, 2), "f"),
    "attribute note of /ids": lambda file: file["ids"].attrs.create("note", 1),
    "edited ids or labels": lambda file: file["labels"].write_direct(np.zeros(10, int)),
}


@pytest.mark.parametrize("named", ADDITIONS)
def test_an_update_loses_nothing_that_a_user_put_in_the_file(run, folder, named):
    with h5py.File(path := run(folder).path, "r+") as file:
        ADDITIONS[named](file)
    assert run(folder, update=True).computed == 0
    before = path.read_bytes()
    put(folder / "a/new.bmp", 50)
    with pytest.raises(MxinspectError, match=f"{named}, which an update would lose"):
        run(folder, update=True)
    assert path.read_bytes() == before
    assert run(folder, update=True, overwrite=True).computed == 1


def test_a_users_dataset_is_not_carried_along_while_the_rows_shift(run, folder):
    (folder / "a/0.bmp").write_text("no image")
    with h5py.File(run(folder, every=1).path, "r+") as file:
        file["person"] = range(9)
    assert run(folder, every=1).failed == 1
    put(folder / "a/0.bmp", 0)
    with pytest.raises(MxinspectError, match="/person, which an update would lose"):
        run(folder, every=1)
    assert_as_fresh(run, run(folder, every=1, update=True, overwrite=True), folder, every=1)


@FORMATS
@pytest.mark.parametrize("name", ["f.h5", "f.npy", "f.csv"])
def test_private_files_stay_private_at_every_step(run, folder, tmp_path, name, options):
    out = run(folder, f"out/{name}", **options).path.parent
    for path in (files := sorted(out.iterdir())):
        path.chmod(0o600)
    (folder / "a/0.bmp").unlink()
    put(folder / "a/new.bmp", 50)
    for mode in ("update", "overwrite"):
        with snapshots_of(out, range(1000)) as snapshots:
            run(folder, out / name, **{mode: True}, **options)
        seen = [x for each in (*snapshots, out) for x in each.rglob("*") if x.is_file()]
        assert {x.stat().st_mode & 0o777 for x in seen if x.stat().st_size > 100} == {0o600}
        assert sorted(out.iterdir()) == files
        for each in snapshots:
            shutil.rmtree(each)


@pytest.mark.parametrize("name", ["f.h5", "f.npy", "f.csv"])
@pytest.mark.parametrize("mode", ["update", "overwrite"])
def test_a_read_only_output_is_not_changed(run, folder, tmp_path, monkeypatch, mode, name):
    path, before = run(folder, name).path, read_all(tmp_path)
    for each in (path, *folder.rglob("*.bmp")):
        each.touch()
    time.sleep(0.1)  # until those times can be trusted, so that the run would like to store them
    monkeypatch.setattr(os, "access", lambda name, _: name != path)  # root may write anything
    assert run(folder, name, update=True).computed == 0
    put(folder / "a/new.bmp", 50)
    with pytest.raises(MxinspectError, match="read-only"):
        run(folder, name, **{mode: True})
    assert read_all(tmp_path) == before


def test_an_output_without_an_extension_is_updated(run, folder):
    run(folder, "features")
    put(folder / "a/new.bmp", 50)
    assert run(folder, "features", update=True).computed == 1


def test_the_record_of_a_table_is_not_an_output_of_its_own(run, folder):
    run(folder, "f.csv")
    with pytest.raises(MxinspectError, match="is a companion file of the output"):
        run(folder, "f.csv.run.h5", update=True)


@pytest.mark.parametrize("name", ["f.npy", "f.csv"])
def test_a_first_run_is_continued_after_a_kill_at_any_step(run, folder, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    with snapshots_of(out, range(1000)) as snapshots:
        run(folder, out / name)
    for snapshot in snapshots:
        assert_same(run(folder, snapshot / name).path, out / name)
        assert {x.name for x in snapshot.iterdir()} == {x.name for x in out.iterdir()}


@pytest.mark.parametrize(
    ("name", "writer", "options"),
    [
        ("f.h5", Format1Writer, {}),
        (".f.h5.lock", Format1Writer, {}),
        ("f.h5.shards", Format2Writer, {"every": 1}),
    ],
)
def test_a_file_that_is_deleted_during_the_run_fails_it(
    run, folder, tmp_path, monkeypatch, name, writer, options
):
    write = writer.write
    with monkeypatch.context() as patch:
        patch.setattr(writer, "write", lambda *x: write(*x) or (tmp_path / name).unlink())
        with pytest.raises(MxinspectError, match=f"{name} was deleted or replaced during the run"):
            run(folder, **options)
    assert_as_fresh(run, run(folder, **options), folder, **options)


def test_a_run_whose_rows_did_not_reach_the_disk_fails(run, folder, tmp_path, monkeypatch):
    write, shards = Format2Writer.write, tmp_path / "f.h5.shards"
    monkeypatch.setattr(Format2Writer, "write", lambda *x: write(*x) or os.truncate(shards, 0))
    with pytest.raises(MxinspectError, match="still lacks 10 inputs"):
        run(folder, every=1)


def test_a_reader_from_the_first_moment_of_a_run_sees_its_rows(run, folder, monkeypatch):
    readers, create = [], Format2Writer.create

    def create_and_read(self, *arguments):
        create(self, *arguments)
        readers.append(mxinspect.open_features(self.paths.path))

    monkeypatch.setattr(Format2Writer, "create", create_and_read)
    path = run(folder, every=1).path
    with readers[0] as file:
        np.testing.assert_array_equal(file[LAYER], content(path)[1])


def test_a_reader_that_opens_just_as_the_run_ends_sees_its_rows(run, folder, monkeypatch):
    with stop_after(monkeypatch, batches=1, writer=format2.Format2Writer):
        run(folder, every=1, batch_size=4)
    open_record = formats.open_record

    def open_and_finish(path):
        record = open_record(path)
        monkeypatch.undo()
        run(folder, every=1)
        return record

    monkeypatch.setattr(formats, "open_record", open_and_finish)
    assert len(content(folder.parent / "f.h5")[1]) == 10


@pytest.mark.parametrize(
    ("name", "options"), [("f.h5", {}), ("f.h5", {"every": 1}), ("f.npy", {}), ("f.parquet", {})]
)
def test_a_damaged_output_gives_a_message(run, folder, name, options):
    need_module("pyarrow" if "parquet" in name else "h5py")
    whole = (path := run(folder, name, **options).path).read_bytes()
    # HDF5 can loop for ever on zeros within a heap of strings.
    heaps = {x + n for x in range(len(whole)) if whole.startswith(b"GCOL", x) for n in range(4096)}
    starts = sorted(set(range(0, len(whole), 16)) - heaps)
    refused = 0
    for start in {0, *random.Random(0).sample(starts, min(len(starts), 100))}:
        path.write_bytes(whole[:start] + bytes(16) + whole[start + 16 :])
        refused += 1
        with suppress(MxinspectError), mxinspect.open_features(path) as file:
            file.info(), file.ids, file.labels, file.details, file[LAYER], file.done
            refused -= 1
    assert refused


def test_overwrite_replaces_an_output_with_damaged_attributes(run, folder):
    path = run(folder).path
    path.write_bytes(path.read_bytes().replace(b"format_version\0\0", bytes(16)))
    with pytest.raises(MxinspectError, match="overwrite=True"):
        run(folder)
    assert run(folder, update=True, overwrite=True).computed == 10
