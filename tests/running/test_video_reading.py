"""Short videos are read side by side, and give the rows that they give one by one."""

import os
import threading

import numpy as np
import pytest

import mxinspect
from mxinspect.media.sampling import Sampling
from mxinspect.running import video_reading
from tests.inputs.files import png
from tests.media.test_video import noisy, seeing
from tests.media.videos import write_lossless
from tests.support import assert_same_output

MODEL = seeing(3, 12, 16)


@pytest.fixture
def videos(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("mxinspect.cpus._get_cpu_quotas", list)
    (folder := tmp_path / "videos").mkdir()
    for number, frames in enumerate([9, 1, 30, 4, 30]):
        write_lossless(folder / f"{number}.mkv", noisy(frames) + np.uint8(number))
    os.truncate(folder / "2.mkv", (folder / "2.mkv").stat().st_size // 2)
    (folder / "3.png").write_bytes(png(0))
    return folder


@pytest.mark.parametrize(
    "limits", [{}, {"_BYTES_AHEAD": 2000}, {"_SHORT_FILE_BYTES": 100_000}], ids=str
)
def test_rows_times_and_failures_are_those_of_one_thread(videos, tmp_path, monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(video_reading, name, value)
    for threads in 1, 2:
        output = tmp_path / f"{threads}.h5"
        summary = mxinspect.extract(MODEL, videos, "seen", output, every=0.04, threads=threads)
    assert (summary.failed, summary.rows > 45) == (1, True)
    assert_same_output(tmp_path / "2.h5", tmp_path / "1.h5")


def test_two_videos_are_open_at_once(videos, monkeypatch):
    both, read_shots = threading.Barrier(2, timeout=60), Sampling.read_shots

    def wait_for_the_other(*arguments):
        both.wait()
        return read_shots(*arguments)

    monkeypatch.setattr(Sampling, "read_shots", wait_for_the_other)
    with mxinspect.Extractor(MODEL, "seen", every=0.04) as extractor:
        assert len(extractor.embed([videos / "0.mkv", videos / "1.mkv"]).ids) == 10
