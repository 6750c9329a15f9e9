"""Decoding large JPEGs at a smaller size."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.inputs.types import BadSample
from mxinspect.media.resizing import decode_and_fit, decode_for_transform
from mxinspect.media.transform import Transform
from mxinspect.running.progress import RunStatus
from tests.inputs.files import picture
from tests.media.test_decoding import turned
from tests.support import ROOT, read_output, stop_after

FAST = mxinspect.Preprocess(fast_decode=True)
STRETCH = Transform(height=32, width=32, channels=3, fast_decode=True)


def photo(height, width, kind="JPEG", **options):
    """Smooth, so that only a change of framing can move its pixels much."""
    pixels = cv2.resize(picture(0, 4, 5), (width, height), interpolation=cv2.INTER_CUBIC)
    Image.fromarray(pixels).save(data := io.BytesIO(), kind, quality=95, **options)
    return data.getvalue()


@pytest.mark.parametrize(
    ("size", "changes", "decoded"),
    [
        ((63, 400), {}, (63, 400)),
        ((64, 400), {}, (32, 200)),
        ((255, 400), {}, (64, 100)),
        ((600, 600), {}, (75, 75)),
        ((300, 400), {"height": 20, "width": 70}, (75, 100)),
        ((300, 400), {"resize": 40}, (75, 100)),
        ((300, 400), {"native": True}, (300, 400)),
        ((300, 400), {"native": True, "resize": 100}, (150, 200)),
        ((300, 400), {"channels": 1}, (38, 50)),
        ((300, 400), {"fast_decode": False}, (300, 400)),
    ],
)
def test_it_shrinks_as_far_as_the_size_needed_allows(size, changes, decoded):
    found = decode_for_transform(photo(*size), replace(STRETCH, **changes))
    assert (found.pixels.shape[:2], found.size) == (decoded, size)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(603, 811), (811, 603), (601, 603)])
def test_the_framing_is_that_of_the_whole_image(orientation, size):
    data = photo(*size, exif=turned(orientation))
    for changes in (
        {},
        {"resize": 37},
        {"resize": 37, "exif": False},
        {"resize": 37, "native": True},
    ):
        steps = replace(STRETCH, **changes)
        ours, region = decode_and_fit(data, steps)
        whole, its_region = decode_and_fit(data, replace(steps, fast_decode=False))
        assert (region, ours.shape) == (its_region, whole.shape)
        assert 0 < np.abs(ours.astype(int) - whole).mean() < 3


def test_other_formats_are_decoded_whole():
    assert decode_for_transform(photo(300, 400, "PNG"), STRETCH).pixels.shape == (300, 400, 3)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_jpeg_that_was_cut_and_closed_still_fails(orientation):
    data = photo(603, 811, exif=turned(orientation))
    with pytest.raises(BadSample) as failure:
        decode_and_fit(data[: len(data) // 2] + b"\xff\xd9", STRETCH)
    assert str(failure.value.reason) == "truncated"


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for index in range(4):
        (folder / f"{index}.jpg").write_bytes(photo(1000, 1200 + index))
    return folder


def test_an_output_is_continued_only_as_it_was_begun(demo, photos, tmp_path, monkeypatch, cli):
    path = tmp_path / "f.h5"
    with stop_after(monkeypatch, batches=1):
        mxinspect.extract(demo, photos, "fc7", path, preprocess=FAST, batch_size=2)
    command = "extract", ROOT / "models/model-0000", photos, "-l", "fc7", "-o", path
    assert "fast_decode from True to False" in cli(*command).err
    assert cli(*command, "--fast-decode").status == 0
    with mxinspect.Extractor(demo, "fc7", preprocess=FAST) as extractor:
        assert extractor.preprocess.fast_decode
        assert np.allclose(extractor.embed(photos)["fc7"], read_output(path)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("slowest", "data", "options", "is_told"),
    [
        ("decode", (1000, 1200), {}, True),
        ("network", (1000, 1200), {}, False),
        ("decode", (1000, 1200), {"preprocess": FAST}, False),
        ("decode", (1000, 1200, "PNG"), {}, False),
        ("decode", (375, 500), {}, False),
    ],
)
def test_a_run_names_the_flag_if_it_would_help(
    demo, tmp_path, monkeypatch, caplog, slowest, data, options, is_told
):
    (watch := RunStatus("onnxruntime", ("cpu",))).seconds[slowest] = 1e6
    monkeypatch.setattr("mxinspect.running.session.RunStatus", lambda *_: watch)
    caplog.set_level("INFO", "mxinspect")
    mxinspect.extract(demo, [photo(28, 28), photo(*data)], "fc7", tmp_path / "f.h5", **options)
    assert caplog.text.count("fast_decode=True") == is_told


def test_a_short_run_gets_no_advice(demo, photos, tmp_path, monkeypatch, caplog):
    watch = RunStatus("onnxruntime", ("cpu",))
    watch.seconds["decode"] = 2
    monkeypatch.setattr("mxinspect.running.session.RunStatus", lambda *_: watch)
    caplog.set_level("INFO", "mxinspect")
    mxinspect.extract(demo, photos, "fc7", tmp_path / "f.h5")
    assert "fast_decode" not in caplog.text.replace(str(tmp_path), "")


def test_faces_are_still_cut_from_the_whole_photo(corpus, caplog):
    model, rows = mxinspect.load(corpus / "trained/mobilefacenet-y1"), []
    options = {"faces": corpus / "faces/retinaface-v1", "detect_size": 320}
    for preprocess in FAST, None:
        with mxinspect.Extractor(model, "fc1", preprocess=preprocess, **options) as extractor:
            rows.append(extractor.embed(corpus / "faces/photos/a/1.jpg")["fc1"])
    assert len(rows[0])
    assert np.array_equal(*rows)
    assert "`Preprocess.fast_decode` is ignored" in caplog.text


def test_a_photo_that_is_square_once_reduced_is_not_taken_for_turned():
    assert decode_for_transform(photo(608, 601), STRETCH).size == (608, 601)
