"""Frames and clips of video."""

import re
import subprocess
import sys
from importlib import import_module

import cv2
import numpy as np
import pytest

import mxinspect
from mxinspect.inputs.types import Reason
from mxinspect.store.format2 import Format2Writer
from tests.faces import toys
from tests.media.videos import numbered, write_lossless, write_video
from tests.networks import apply, model_of, variable
from tests.support import ROOT, assert_close, datasets, need, need_module, peak_memory, stop_after

ROWS = "features/seen_output"


def seeing(*shape):
    """Its rows are what it is fed."""
    return model_of(apply("_copy", "seen", variable("data", __shape__=str((1, *shape)))))


def noisy(count, size=(48, 64)):
    return np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)


@pytest.fixture
def extract(tmp_path):
    def run(inputs, shape=(3, 48, 64), output="out.h5", **options):
        options.setdefault("max_failed", None if options.get("strict") else "100%")
        mxinspect.extract(seeing(*shape), inputs, "seen", tmp_path / output, **options)
        return datasets(tmp_path / output)

    return run


def numbers(stored):
    """Of the frames that were seen, in each row."""
    return (stored[ROWS].mean(axis=(1, -2, -1)) / 2).round().astype(int).tolist()


def assert_frames(stored, expected):
    assert np.abs(np.subtract(numbers(stored), expected)).max() <= 1


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.avi", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("a.webm", "libvpx-vp9"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_a_frame_is_taken_every_so_often(extract, tmp_path, name, codec):
    stored = extract(write_video(tmp_path / name, map(numbered, range(100)), codec), every=0.7)
    shown = np.array([0, 17, 35, 52, 70, 87])
    assert_frames(stored, shown)
    assert_close(stored["times"], np.stack([shown, shown + 1], axis=1) / 25)
    assert stored["inputs/status"].tolist() == [1]


def test_a_variable_rate_gives_each_frame_that_is_shown_once(extract, tmp_path):
    times = [0, 100, 900, 1100, 4500, 4600, 5000, 5040]
    path = write_lossless(tmp_path / "a.mkv", map(numbered, range(8)), times=times)
    stored = extract(path)
    assert numbers(stored) == [0, 2, 3, 6]
    assert stored["times"].tolist() == [[0, 0.1], [0.9, 1.1], [1.1, 4.5], [5, 5.04]]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_seeking_finds_the_frames_that_playing_does(extract, tmp_path, name):
    frames = (np.roll(noisy(1)[0], index, axis=1) for index in range(500))
    path = write_video(tmp_path / name, frames, g="40", bf="3", x264opts="open-gop=1")
    dense, sparse = extract(path, every=1), extract(path, every=6, output="sparse.h5")
    assert np.array_equal(sparse[ROWS], dense[ROWS][::6])
    assert np.array_equal(sparse["times"], dense["times"][::6])


def test_a_clock_that_jumps_back_goes_on(extract, tmp_path):
    part = write_video(tmp_path / "part.ts", map(numbered, range(50))).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part + part)
    stored = extract(tmp_path / "joined.ts")
    assert stored["times"][:, 0].tolist() == [0, 1, 2, 3]
    assert_frames(stored, [0, 25, 0, 25])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_turned_as_a_player_turns_them(extract, tmp_path, turns, mirrored):
    need_module("av")
    can_write = hasattr(import_module("av").VideoStream, "set_display_rotation")
    need(can_write, "a PyAV that can write a rotation, as well as read one")
    (frame,) = noisy(1)
    path = write_lossless(
        tmp_path / "a.mp4",
        [frame],
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    upright = np.rot90(frame, turns)[:, :: -1 if mirrored else 1].transpose(2, 0, 1)
    assert np.array_equal(extract(path, upright.shape)[ROWS], [upright])
    if not mirrored:  # OpenCV is a second opinion on which way a rotation goes
        (player := cv2.VideoCapture(str(path))).set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        assert np.array_equal(player.read()[1].transpose(2, 0, 1)[::-1], upright)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_torn_video_keeps_its_first_rows_and_is_redone_once_mended(extract, tmp_path, name):
    path = write_video(tmp_path / name, noisy(100))
    whole, data = extract(path, output="whole.h5"), path.read_bytes()
    path.write_bytes(data[: len(data) * 6 // 10])
    torn = extract(path)
    assert (torn["inputs/status"], torn["inputs/reason"]) == (2, Reason.TRUNCATED)
    assert np.array_equal(torn[ROWS], whole[ROWS][:3])
    with pytest.raises(mxinspect.MxinspectError, match="1 of 1 input failed"):
        extract(path, strict=True)
    path.write_bytes(data)
    assert np.array_equal(extract(path)[ROWS], whole[ROWS])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_sound_that_outlasts_the_picture_is_no_tear(extract, tmp_path, name):
    stored = extract(write_video(tmp_path / name, map(numbered, range(30)), sound_seconds=4))
    assert (stored["inputs/status"], stored["times"][:, 0].tolist()) == (1, [0, 1])


def test_damage_within_a_video_is_a_tear(extract, tmp_path):
    path = write_video(tmp_path / "a.mp4", noisy(100))
    data = bytearray(path.read_bytes())
    data[len(data) * 6 // 10 : len(data) * 7 // 10] = bytes(len(data) // 10)
    path.write_bytes(data)
    stored = extract(path)
    assert (stored["inputs/reason"], stored["times"][:, 0].tolist()) == (Reason.CORRUPT, [0, 1, 2])


def test_what_is_no_video_fails_alone_and_a_playlist_is_not_followed(extract, tmp_path):
    write_video(tmp_path / "a.mp4", [numbered(1)])
    (tmp_path / "b.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    (tmp_path / "c.mp4").touch()
    stored = extract([tmp_path / f"{name}.mp4" for name in "abcd"])
    assert stored["inputs/reason"].tolist() == [0, *[Reason.NOT_A_VIDEO] * 2, Reason.MISSING]


def test_videos_among_images_need_every(extract, tmp_path, caplog):
    (folder := tmp_path / "mixed").mkdir()
    write_lossless(folder / "b.mp4", map(numbered, range(30)))
    assert numbers(extract(folder, output="alone.h5")) == [0, 25]
    cv2.imwrite(str(folder / "a.png"), numbered(90))
    for index, inputs in enumerate([folder, folder / "*", sorted(folder.iterdir())]):
        caplog.clear()
        assert extract(inputs, output=f"{index}.h5")["status"].tolist().count(1) == 1
        assert re.search("pass (`every`|every=1)", caplog.text)
        stored = extract(inputs, output=f"every{index}.h5", every=1)
        assert (numbers(stored), stored["input"].tolist()) == ([90, 0, 25], [0, 1, 1])
    (tmp_path / "list.txt").write_text("mixed/b.mp4 7\n")
    assert extract(tmp_path / "list.txt")["labels"].tolist() == [7, 7]


@pytest.mark.parametrize("shape", [(3, 48, 64), (3, 8, 48, 64)], ids=["frames", "clips"])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_a_run_goes_on_within_a_video(extract, tmp_path, monkeypatch, name, shape):
    path = write_video(tmp_path / name, noisy(60))
    whole = extract(path, shape, "whole.h5", every=0.1)
    with stop_after(monkeypatch, batches=5, writer=Format2Writer):
        extract(path, shape, every=0.1, batch_size=2)
    write, written = Format2Writer.write, []
    monkeypatch.setattr(Format2Writer, "write", lambda *x: written.extend(x[1].owners) or write(*x))
    stored = extract(path, shape, every=0.1)
    assert len(written) == len(whole["ids"]) - 10
    assert all(np.array_equal(stored[key], whole[key]) for key in ("ids", "times", ROWS))


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (30, range(11, 19)),
        (31, range(12, 20)),
        (8, [*range(7), 6]),
        (3, [0, *[1] * 7]),
        (1, [0] * 8),
    ],
)
def test_a_3d_network_gets_the_middle_clip(extract, tmp_path, count, expected):
    stored = extract(
        write_lossless(tmp_path / "a.mp4", map(numbered, range(count))), (3, 8, 48, 64)
    )
    assert numbers(stored) == [list(expected)]
    assert_close(stored["times"], np.array([[expected[0], expected[-1] + 1]]) / 25)


def test_clips_may_overlap_and_are_whole_unless_the_video_is_shorter(extract, tmp_path):
    paths = [write_lossless(tmp_path / f"{n}.mp4", map(numbered, range(n))) for n in (20, 6)]
    clips = [list(range(start, start + 8)) for start in (0, 5, 10)]
    assert numbers(extract(paths, (3, 8, 48, 64), every=0.2)) == [*clips, [*range(6), 5, 5]]


def test_a_clip_is_sampled_and_normalised_as_gluoncv_does_it(extract, tmp_path, mx):
    need_module("gluoncv")
    from scripts.check_zoo import zoos

    zoos()  # which imports it beside a newer torch
    from gluoncv.data import VideoClsCustom
    from gluoncv.data.transforms.video import VideoGroupValTransform

    frames = noisy(13, (256, 340))
    loader = VideoClsCustom.__new__(VideoClsCustom)
    vars(loader).update(skip_length=4, new_step=1, num_segments=1, temporal_jitter=False)
    reader = type("Reader", (), {"get_batch": lambda _, ids: mx.nd.array(frames[ids])})()
    taken = loader._video_TSN_decord_batch_loader("", reader, 13, *loader._sample_test_indices(13))
    steps = VideoGroupValTransform(224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = np.stack(steps.forward(taken), axis=1)[None]

    path, shape = write_lossless(tmp_path / "a.mp4", frames), (3, 4, 224, 224)
    assert_close(extract(path, shape, preset="gluon")[ROWS], expected)
    both = extract(path, shape, "flip.h5", preset="gluon", flip=True)[ROWS]
    assert_close(both, expected + expected[..., ::-1])


def test_faces_in_a_video_carry_their_times(tmp_path):
    crops = [toys.face(seed) for seed in range(3)]
    shots = [[(crops[0], 0, 0)], [], [(crops[1], 32, 0), (crops[2], 64, 32)]]
    path = write_lossless(tmp_path / "a.mkv", [toys.photo(*x) for x in shots for _ in range(25)])
    options = {"faces": toys.detector(), "batch_size": 1}
    with mxinspect.Extractor(toys.embedder(), "pre_fc1", **options) as extractor:
        batches = list(extractor.batches([path]))
    assert [name[-2:] for batch in batches for name in batch.ids] == ["#0", "#1", "#2"]
    assert np.concatenate([batch.times[:, 0] for batch in batches]).tolist() == [0, 2, 2]
    assert_close(np.concatenate([x.features["pre_fc1"] for x in batches]), toys.rows_for(crops))


def count_rows(path):
    with mxinspect.Extractor(seeing(3, 64, 64), "seen", every=0.04) as extractor:
        return sum(len(batch.ids) for batch in extractor.batches([path]))


def test_memory_does_not_grow_with_the_film(tmp_path):
    frames = (numbered(index, (240, 320)) for index in range(1000))
    peak, rows = peak_memory(
        count_rows, write_video(tmp_path / "a.mp4", frames, preset="ultrafast")
    )
    assert rows == 1000
    assert peak < 1000 * 240 * 320 * 3 / 8


def test_the_missing_extra_is_named(tmp_path):
    (tmp_path / "a.mp4").touch()
    script = "import sys; sys.modules['av'] = None; from mxinspect.cli.main import main; main()"
    arguments = "extract", ROOT / "models/model-0000", tmp_path / "a.mp4", "-o", tmp_path / "f.h5"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, "'video' extra" in done.stderr) == (1, True)
