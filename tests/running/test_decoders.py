"""Decoding in processes gives what decoding in threads does, and starts only when threads wait."""

import os
import shutil
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.engines import resources
from mxinspect.errors import DeviceError
from mxinspect.inputs.types import Reason
from mxinspect.media import large_images
from mxinspect.running import decoders
from mxinspect.running.decoding_process import DecodingProcess
from tests.faces.toys import album, detector, embedder, face, photo
from tests.inputs.files import encoded, picture, record, write_files, write_rec
from tests.media.test_unusual_images import flat_jpeg
from tests.media.test_video import seeing
from tests.media.videos import write_lossless
from tests.support import assert_same_output, datasets

pytestmark = pytest.mark.skipif(os.name != "posix", reason="elsewhere, threads decode")

MODEL, ROWS = seeing(3, 12, 16), "features/seen_output"
IMAGES = {f"{n:02}.jpg": encoded(picture(n, 12 + n % 3), ".jpg") for n in range(60)}
IMAGES |= {"41.jpg": b"text", "42.jpg": IMAGES["42.jpg"][:-40], "43.jpg": encoded(picture(0))}


@pytest.fixture
def processes(monkeypatch):
    """Two CPUs, and a function after which processes decode. It returns those that were used."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("mxinspect.cpus._get_cpu_quotas", list)
    monkeypatch.setattr(decoders, "WATCHED_SECONDS", np.inf)
    assert resources.Resources().cpus == 2
    used = []

    class Awaited(DecodingProcess):
        def __init__(self):
            super().__init__()
            if self._started:
                self._started.exception()

        def stack(self, *arguments):
            used.append(self)
            return super().stack(*arguments)

    def start():
        monkeypatch.setattr(decoders, "WATCHED_SECONDS", 0)
        monkeypatch.setattr(decoders, "_WAITING_SHARE", -1)
        return used

    monkeypatch.setattr(decoders, "DecodingProcess", Awaited)
    return start


def write_inputs(kind, folder):
    if kind == "rec":
        records = {n: record(0, n, data) for n, data in enumerate(IMAGES.values())}
        return write_rec(folder / "a.rec", records)
    images = write_files(folder / "images", IMAGES)
    if kind == "list":
        return [*sorted(images.iterdir()), folder / "gone.jpg"]
    if kind == "bytes":
        return list(IMAGES.values())
    return images if kind == "folder" else shutil.make_archive(folder / "a", kind, images)


def embed(inputs, **options):
    with mxinspect.Extractor(MODEL, "seen", batch_size=4, **options) as extractor:
        return extractor.embed(inputs)


@pytest.mark.parametrize("kind", ["folder", "list", "bytes", "rec", "tar", "gztar", "zip"])
def test_rows_failures_and_stamps_are_those_of_threads(kind, tmp_path, processes):
    inputs, options = write_inputs(kind, tmp_path), {"batch_size": 4, "flip": True}
    mxinspect.extract(MODEL, inputs, "seen", tmp_path / "threads.h5", **options)
    used = processes()
    summary = mxinspect.extract(MODEL, inputs, "seen", tmp_path / "processes.h5", **options)
    assert len(used) > 8
    assert summary.failed == 2 + (kind == "list")
    assert_same_output(tmp_path / "processes.h5", tmp_path / "threads.h5", [ROWS])
    ours, theirs = (datasets(tmp_path / x) for x in ("processes.h5", "threads.h5"))
    np.testing.assert_array_equal(ours[ROWS], theirs[ROWS])


def test_an_extractor_keeps_its_processes_until_it_is_closed(processes):
    inputs = list(IMAGES.values())
    expected, used = embed(inputs), processes()
    with mxinspect.Extractor(MODEL, "seen", batch_size=4) as extractor:
        results = [list(extractor.batches(iter(inputs))) for _ in range(3)]
        children = {process._child._process for process in used}
        assert all(child.poll() is None for child in children)
    assert 1 <= len(children) <= 2
    assert all(child.poll() is not None for child in children)
    for batches in results:  # which later batches must not have overwritten
        rows = np.concatenate([batch.features["seen"] for batch in batches])
        np.testing.assert_array_equal(rows, expected["seen"])


@pytest.mark.parametrize("has_video", [True, False])
def test_faces_in_photos_and_video_are_those_of_threads(tmp_path, processes, has_video):
    folder = album(tmp_path / "album", 40)
    frames = [photo((face(n), 32, 32), size=(96, 128)) for n in range(30)]
    if has_video:
        write_lossless(folder / "film.mkv", frames)
    # Photos come in several chunks to a batch of 20.
    options = {"faces": detector()} | ({"every": 0.04} if has_video else {"batch_size": 20})
    mxinspect.extract(embedder(), folder, "pre_fc1", tmp_path / "threads.h5", **options)
    used = processes()
    summary = mxinspect.extract(embedder(), folder, "pre_fc1", tmp_path / "processes.h5", **options)
    assert (summary.rows, len(used) > 2) == (60 + 30 * has_video, True)
    assert_same_output(tmp_path / "processes.h5", tmp_path / "threads.h5")


def test_a_huge_image_waits_for_room_in_the_calling_process(processes, monkeypatch):
    taken, take, used = [], large_images._budget.take, processes()
    monkeypatch.setattr(large_images._budget, "take", lambda x: taken.append(x) or take(x))
    monkeypatch.setattr("mxinspect.media.decoding.reserve_memory", lambda _: None)  # in threads
    assert not embed([IMAGES["00.jpg"]] * 30 + [flat_jpeg(8200, 8200)]).failures
    assert used
    assert taken == [8200**2]
    assert large_images._budget._free == large_images.MAX_PHOTO_PIXELS


def test_processes_that_die_between_calls_are_replaced(processes):
    inputs, used = [IMAGES["00.jpg"]] * 40, processes()
    with mxinspect.Extractor(MODEL, "seen", batch_size=4) as extractor:
        expected, killed = extractor.embed(inputs)["seen"], set(used)
        for process in killed:
            process._child._process.kill()
            process._child._process.wait()
        used.clear()
        np.testing.assert_array_equal(extractor.embed(inputs)["seen"], expected)
    assert used
    assert killed.isdisjoint(used)


def test_a_process_that_dies_at_work_ends_the_call_and_is_replaced(processes, monkeypatch):
    inputs, stack, first = [IMAGES["00.jpg"]] * 40, DecodingProcess.stack, threading.Lock()
    expected = embed(inputs)["seen"]

    def kill_the_first(process, *arguments):
        if first.acquire(blocking=False):
            process._child._process.kill()
        return stack(process, *arguments)

    processes()
    monkeypatch.setattr(DecodingProcess, "stack", kill_the_first)
    with mxinspect.Extractor(MODEL, "seen", batch_size=4) as extractor:
        with pytest.raises(DeviceError, match="decodes images ended with status -9"):
            extractor.embed(inputs)
        np.testing.assert_array_equal(extractor.embed(inputs)["seen"], expected)


@pytest.mark.parametrize("case", ["pillow", "arrays", "one cpu", "frozen", "no python", "no room"])
def test_threads_go_on_where_processes_would_not_help_or_cannot_start(
    case, processes, monkeypatch, tmp_path
):
    inputs, used = [IMAGES["00.jpg"]] * 40, processes()
    if case in ("pillow", "arrays"):
        inputs = [picture(0) if case == "arrays" else Image.fromarray(picture(0))] * 40
    elif case == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    elif case == "no python":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    elif case == "no room":
        monkeypatch.setattr(os, "pwrite", lambda *_: os.close(-1))
    assert not embed(inputs, threads=1 if case == "one cpu" else None).failures
    assert not used


@pytest.mark.parametrize("waits", [True, False])
def test_processes_start_only_if_threads_wait(processes, monkeypatch, waits):
    used = processes()
    monkeypatch.setattr(decoders, "_WAITING_SHARE", 0.001)
    monkeypatch.setattr(decoders, "_count_idle_seconds", time.perf_counter if waits else float)
    assert embed(list(IMAGES.values())).failures[41] is Reason.NOT_AN_IMAGE
    assert bool(used) == waits
