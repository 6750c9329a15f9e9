"""Every command takes the same path through a run, and so behaves alike."""

import os
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest

import mxinspect
from mxinspect.engines.onnx_engine import OnnxEngine
from tests.faces import toys
from tests.media.videos import numbered, write_video
from tests.planning.test_calibration import with_one_loud_channel
from tests.support import ROOT, SAMPLES, assert_close, read_output


@pytest.fixture
def opened(monkeypatch):
    """The engines that are opened, in order."""
    engines, load = [], OnnxEngine.load
    monkeypatch.setattr(OnnxEngine, "load", lambda self: engines.append(self) or load(self))
    return engines


@pytest.fixture
def passes(monkeypatch):
    """The size of each pass, by the first output of its network."""
    sizes, run = [], OnnxEngine.run

    def record_and_run(self, inputs):
        sizes.append((self.network.names[0], len(inputs["data"])))
        return run(self, inputs)

    monkeypatch.setattr(OnnxEngine, "run", record_and_run)
    return lambda layer: sorted(size for name, size in sizes if name == layer)


def test_an_extractor_opens_its_network_once(demo, opened, tmp_path):
    film = write_video(tmp_path / "a.mp4", map(numbered, range(3)))
    one, many = SAMPLES / "0/002.png", sorted(SAMPLES.glob("*/*")) * 5
    for calls in ([one, many, film], [many, one]):
        opened.clear()
        with mxinspect.Extractor(demo, "fc7") as extractor:
            rows = [extractor.embed(inputs)["fc7"][0] for inputs in calls]
        assert len(opened) == 1
        assert_close(rows[0], rows[1], 1e-5)


@pytest.mark.parametrize("size", [(48, 64), (720, 1280)])
def test_video_runs_in_passes_of_the_batch_size(demo, passes, tmp_path, size):
    film = write_video(
        tmp_path / "a.mp4", (numbered(n, size) for n in range(70)), preset="ultrafast"
    )
    for name, batch_size in (("small.h5", 1), ("large.h5", 32)):
        mxinspect.extract(demo, film, "fc7", tmp_path / name, every=0.04, batch_size=batch_size)
    assert passes("fc7_output") == [1] * 70 + [6, 32, 32]
    assert_close(*(read_output(tmp_path / name)[0] for name in ("large.h5", "small.h5")), 1e-5)


def test_faces_run_in_passes_of_the_batch_size(passes):
    crops = [toys.face(seed) for seed in range(70)]
    photos = [toys.photo((crop, 32, 32)) for crop in crops]
    options = {"faces": toys.detector(), "batch_size": 32}
    with mxinspect.Extractor(toys.embedder(), "pre_fc1", **options) as extractor:
        rows = extractor.embed(photos)["pre_fc1"]
    assert passes("pre_fc1_output") == [6, 32, 32]
    assert_close(rows, toys.rows_for(crops))


@pytest.mark.parametrize("has_sensitive_layers", [False, True])
def test_verify_checks_the_int8_network_that_extract_runs(
    demo, opened, tmp_path, has_sensitive_layers
):
    model, layer, inputs = (
        with_one_loud_channel("elu") if has_sensitive_layers else (demo, "fc7", SAMPLES)
    )
    mxinspect.extract(model, inputs, layer, tmp_path / "f.h5", precision="int8")
    extracted = opened[-1].precision
    opened.clear()
    result = mxinspect.verify(model, inputs, layer, precision="int8")
    checked = opened[-2].precision  # the last one only tests whether the input matters
    assert (checked.ranges, checked.gains) == (extracted.ranges, extracted.gains)
    assert not result.first_divergence


def test_an_extractor_calibrates_int8_as_extract_does(demo, tmp_path):
    mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "f.h5", precision="int8")
    with mxinspect.Extractor(demo, "fc7", precision="int8") as extractor:
        assert np.array_equal(extractor.embed(SAMPLES)["fc7"], read_output(tmp_path / "f.h5")[0])


def pack_of_photos(path, count=20):
    """Each pair has one face twice, or two faces, at different places beside a smaller face."""
    same, images = [pair % 2 == 0 for pair in range(count)], []
    for pair, is_same in enumerate(same):
        for seed, left in ((pair, 0), (pair if is_same else 100 + pair, 64)):
            crop = toys.face(seed)
            crop[..., 2] = np.kron(
                np.random.default_rng(seed).integers(0, 256, (2, 2)), np.ones((16, 16))
            )
            pixels = toys.photo((crop, left, 32), (toys.face(7, 16), 112, 0))
            images.append(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
    path.write_bytes(pickle.dumps((images, same)))
    return path


def test_evaluate_takes_the_options_for_faces_and_video(tmp_path):
    pack, model = pack_of_photos(tmp_path / "pairs.bin"), toys.embedder()
    options = {"min_score": 0.5, "max_faces": 2, "detect_size": 640, "every": 1}
    whole = mxinspect.evaluate(model, pack, "pre_fc1")
    aligned = mxinspect.evaluate(model, pack, "pre_fc1", faces=toys.detector(), **options)
    assert whole.accuracy < 0.7 < 0.9 <= aligned.accuracy
    with pytest.raises(mxinspect.InputError, match="no face in any image"):
        mxinspect.evaluate(model, pack, "pre_fc1", faces=toys.detector(), min_score=1)


def test_a_detector_does_not_run_before_there_is_an_input(opened):
    mxinspect.Extractor(toys.embedder(), "pre_fc1", faces=toys.detector())
    assert not opened


FORKING = """
import os, sys, mxinspect
extractor = mxinspect.Extractor(mxinspect.load("models/model-0000"), "fc7")
extractor.embed("models/samples/0/002.png")
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(len(extractor.embed("models/samples")["fc7"]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_exit_normally():
    done = subprocess.run(
        [sys.executable, "-c", FORKING], cwd=ROOT, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stdout) == (0, b"100\n")


def test_a_list_is_converted_only_as_its_inputs_are_needed(demo):
    class Lazy:
        converted = 0

        def __array__(self, *_, **__):
            Lazy.converted += 1
            return np.zeros((28, 28), np.uint8)

    with mxinspect.Extractor(demo, "fc7", batch_size=2) as extractor:
        next(extractor.batches([Lazy()] * 10_000))
    assert 0 < Lazy.converted < 1000


def test_a_video_among_the_queries_of_an_image_file_fails_alone():
    folder = ROOT / "tests/fixtures/86ae135"
    queries = [folder / "films/a.mp4", folder / "photos/001.png"]
    with mxinspect.open_features(folder / "finished/images.h5") as file:
        film, photo = file.search(queries, top=1, model=mxinspect.load(folder / "model"))
    assert (film.matches, photo.matches[0].id) == ([], "001.png")
