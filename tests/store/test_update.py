"""Inputs that change under an output: plain reruns, and --update."""

import os
import shutil
import time
from contextlib import suppress
from functools import partial
from itertools import count

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.inputs import stamps
from mxinspect.store import changes, format2
from tests.store.photos import DIGITS, LAYER, assert_as_fresh, content, put
from tests.support import need_module, read_output, stop_after


@pytest.fixture
def settled(monkeypatch):
    """Files count as older than a tick of the clock, and there is a list of those that are read."""
    read, checksum, now = [], changes.checksum, time.time_ns
    monkeypatch.setattr(stamps.time, "time_ns", lambda: now() + 10**10)
    monkeypatch.setattr(changes, "checksum", lambda x: read.append(x) or checksum(x))
    return read


def test_replaced_files_are_recomputed_even_with_their_old_size_and_time(run, folder, settled):
    run(folder)
    time.sleep(0.02)  # a tick of the real clock, which `settled` no longer allows for
    for digit, path in enumerate(sorted(folder.glob("*/*"))[2:], 50):
        before = path.stat()
        put(path, digit)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    summary = run(folder)
    assert (summary.computed, len(settled)) == (8, 8)
    assert_as_fresh(run, summary, folder)


def test_a_rerun_says_how_many_changed(cli, folder, tmp_path):
    command = "extract", "model-0000", folder, "-l", LAYER, "-o", tmp_path / "f.h5"
    cli(*command)
    put(folder / "a/0.bmp", 50)
    put(folder / "b/1.bmp", 51)
    assert "2 inputs changed, and will be computed again: 'a/0.bmp', 'b/1.bmp'" in cli(*command).err
    assert "already complete" in cli(*command).err
    put(folder / "a/new.bmp", 52)
    refused = cli(*command)
    assert (refused.status, "pass --update" in refused.err) == (1, True)
    assert "1 of 11 rows left" in cli(*command, "--update").err
    assert "--update" not in cli(*command, "--l2", "--update").err


def test_a_copied_folder_is_read_once_and_a_moved_one_not_at_all(run, folder, tmp_path, settled):
    run(folder)
    moved = folder.rename(tmp_path / "moved")
    assert (run(moved).computed, len(settled)) == (0, 0)
    copied = shutil.copytree(moved, tmp_path / "copied")
    assert (run(copied).computed, len(settled)) == (0, 10)
    assert (run(copied).computed, len(settled)) == (0, 10)


def test_a_file_written_within_a_tick_of_the_clock_has_no_look(tmp_path, monkeypatch):
    (path := tmp_path / "a").touch()
    for age, size in ((10**6, 0), (10**10, 1)):
        path.write_text("x")
        monkeypatch.setattr(stamps.time, "time_ns", partial(int, path.stat().st_ctime_ns + age))
        assert stamps.stat_file(path)[0] == stamps.stat_files([path])[0, 0] == size


@pytest.mark.parametrize("kind", ["npy", "linked", "held", "tar"])
def test_changed_rows_of_a_container_are_recomputed(run, tmp_path, settled, kind):
    def saved(digits):
        rows = np.stack([DIGITS[digit] for digit in digits])
        if kind == "npy":
            np.save(tmp_path / "x.npy", rows)
            return tmp_path / "x.npy"
        if kind == "linked":
            with h5py.File(tmp_path / "far.h5", "w") as file:
                file["x"] = rows
            if not (tmp_path / "x.h5").exists():
                with h5py.File(tmp_path / "x.h5", "w") as file:
                    file["x"] = h5py.ExternalLink("far.h5", "x")
            return tmp_path / "x.h5"
        for row, digit in enumerate(digits):
            put(tmp_path / f"x/{row}.bmp", digit)
        return rows if kind == "held" else shutil.make_archive(tmp_path / "x", kind, tmp_path / "x")

    inputs = saved(range(8))
    run(inputs)
    assert run(inputs).computed == 0
    assert len(settled) == (8 if kind in ("linked", "held") else 0)
    summary = run(inputs := saved([0, 1, 52, 3, 4, 55, 6, 7]))
    assert summary.computed == 2
    assert_as_fresh(run, summary, inputs)
    summary = run(inputs := saved([60, 7, 0, 1, 52, 3, 4, 55, 6]), update=True)
    assert summary.computed == 1
    assert_as_fresh(run, summary, inputs)


def test_another_array_of_the_same_file_is_not_taken_for_this_one(run, tmp_path, settled):
    np.savez(tmp_path / "x.npz", a=DIGITS[:5], b=DIGITS[5:10])
    run(f"{tmp_path}/x.npz:a")
    with pytest.raises(mxinspect.MxinspectError, match="other content"):
        run(f"{tmp_path}/x.npz:b")


@pytest.mark.parametrize("options", [{}, {"every": 1}, {"dtype": "float16"}])
def test_an_update_computes_only_what_is_new_or_changed(run, folder, options):
    run(folder, **options).path.chmod(0o640)
    (folder / "a/0.bmp").unlink()
    (folder / "a/2.bmp").rename(folder / "b/moved.bmp")
    put(folder / "0/new.bmp", 50)
    put(folder / "b/3.bmp", 51)
    summary = run(folder, update=True, **options)
    assert (summary.rows, summary.computed) == (10, 2)
    assert summary.path.stat().st_mode & 0o777 == 0o640
    assert {path.name for path in folder.parent.iterdir()} == {"photos", "f.h5"}
    assert_as_fresh(run, summary, folder, **options)
    assert run(folder, **options).computed == 0


@pytest.mark.parametrize("loss", ["removed", "unmounted", "other names", "same names"])
def test_an_update_that_would_lose_most_rows_needs_overwrite(run, folder, tmp_path, loss):
    inputs, paths = folder, sorted(folder.glob("*/*"))
    if loss == "unmounted":
        (inputs := tmp_path / "list.txt").write_text("\n".join(map(str, paths)))
    before = run(inputs).path.read_bytes()
    for digit, path in enumerate(paths[4 * (loss != "same names") :], 50):
        path.unlink()
        if loss.endswith("names"):
            put(path if loss == "same names" else path.with_stem(f"x{digit}"), digit)
    with pytest.raises(mxinspect.MxinspectError, match=r"overwrite=True|prune=True"):
        run(inputs, update=True)
    assert (tmp_path / "f.h5").read_bytes() == before
    summary = run(inputs, update=True, overwrite=True, max_failed=6)
    assert summary.computed == {"removed": 0, "same names": 10}.get(loss, 6)
    assert_as_fresh(run, summary, inputs, max_failed=6)


def test_a_plain_rerun_keeps_the_rows_of_files_that_are_gone(run, folder, caplog):
    paths = sorted(folder.glob("*/*"))
    rows, _ = read_output(run(paths).path)
    paths[3].unlink()
    assert np.array_equal(read_output(run(paths).path)[0], rows)
    assert "1 input can no longer be read" in caplog.text
    assert run(paths, update=True).failed == 1


def test_a_changed_row_is_withdrawn_before_anything_is_computed(run, folder, monkeypatch):
    path = run(folder).path
    put(folder / "a/2.bmp", 50)
    with stop_after(monkeypatch, batches=0):
        run(folder)
    rows, status = read_output(path)
    assert (
        np.flatnonzero(status != 1).tolist() == np.flatnonzero(np.isnan(rows[:, 0])).tolist() == [1]
    )


def test_inputs_that_are_listed_many_times_are_not_taken_for_lost(run, folder):
    first, *others = sorted(folder.glob("*/*"))
    run(others * 3)
    summary = run([first, *others * 3], update=True)
    assert summary.computed == 1
    assert_as_fresh(run, summary, [first, *others * 3])


def test_an_update_does_not_drop_what_a_user_added(run, folder):
    with h5py.File(run(folder).path, "r+") as file:
        file["notes"] = range(10)
    put(folder / "a/new.bmp", 50)
    with pytest.raises(mxinspect.MxinspectError, match="notes, which an update would lose"):
        run(folder, update=True)


def put_video(path, digits):
    import av

    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", 1, width=28, height=28, pix_fmt="gray")
        for digit in digits:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(DIGITS[digit], "gray")))
        file.mux(stream.encode())


@pytest.mark.parametrize("finished", [True, False])
def test_a_video_that_changed_loses_all_its_rows(run, tmp_path, monkeypatch, finished):
    need_module("av")
    (folder := tmp_path / "films").mkdir()
    put_video(folder / "a.mkv", range(3))
    put_video(folder / "b.mkv", range(10, 18))
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        write, calls = format2.Format2Writer.write, count()

        def write_some(self, batch):
            if next(calls) == 3 and not finished:
                raise KeyboardInterrupt
            write(self, batch)

        patch.setattr(format2.Format2Writer, "write", write_some)
        run(folder, every=1, batch_size=2)
    assert len(content(tmp_path / "f.h5")[1]) == (11 if finished else 5)
    put_video(folder / "b.mkv", range(20, 25))
    summary = run(folder, every=1)
    assert summary.computed == 1
    assert_as_fresh(run, summary, folder, every=1)
    put_video(folder / "0.mkv", range(30, 32))
    summary = run(folder, every=1, update=True)
    assert summary.computed == 1
    assert_as_fresh(run, summary, folder, every=1)


@pytest.mark.parametrize("files", [1, 3])
def test_a_tiny_folder_may_have_all_its_photos_replaced(run, tmp_path, files):
    def fill(first):
        for number in range(files):
            put(tmp_path / f"few/{number}.bmp", first + number)
        return tmp_path / "few"

    run(fill(0))
    if files > 1:
        with pytest.raises(
            mxinspect.MxinspectError, match="replaced or reordered, pass update=True"
        ):
            run(fill(50))
    summary = run(fill(50), update=files > 1)
    assert summary.computed == files
    assert_as_fresh(run, summary, tmp_path / "few")


def test_an_update_keeps_the_attributes_that_a_user_added(run, folder):
    with h5py.File(run(folder).path, "r+") as file:
        file.attrs["notes"] = [1, 2]
    put(folder / "a/new.bmp", 50)
    with h5py.File(run(folder, update=True).path) as file:
        assert file.attrs["notes"].tolist() == [1, 2]


def test_another_list_of_inputs_gets_one_piece_of_advice(run, folder):
    path = run(folder).path
    put(folder / "a/new.bmp", 20)
    with pytest.raises(mxinspect.OutputError) as raised:
        run(folder)
    assert str(raised.value) == (
        f"{path} is from another run: the list of inputs changed. If inputs were added or removed, "
        "pass update=True. Otherwise, choose another output, or replace this one with "
        "overwrite=True."
    )
