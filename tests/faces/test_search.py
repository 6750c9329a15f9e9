"""The search over sizes and turns, with a stand-in that has RetinaFace's faults.

To the stand-in a face is a square that is red above and blue below.
"""

import cv2
import numpy as np
import pytest

import mxinspect
from mxinspect.faces.retinaface import Faces
from mxinspect.faces.scanner import Scanner
from tests.faces.toys import TEMPLATE, detector, embedder, photo, rows_for
from tests.media.videos import write_lossless
from tests.support import need_module

LEFT_OUT = "A face was left out"


def mark(side, turn=0, green=0):
    pixels = np.full((side, side, 3), (0, green, 255), np.uint8)
    pixels[: side // 2] = 255, green, 0
    return np.rot90(pixels, turn)


def score_mark(pixels):
    """Large and tiny marks are missed. A green one is upright only at the sizes of a check."""
    side = len(pixels)
    if not 12 <= side <= 400:
        return 0
    if pixels[: side // 2, :, 0].mean() < 180:
        return 0.95 if side >= 24 else 0.1
    return 0.5 if pixels[..., 1].mean() > 50 and side < 36 else 0.9999


def find_marks(pixels, min_score):
    """Like RetinaFace, it gives a turned face the landmarks of an upright one."""
    _, _, stats, _ = cv2.connectedComponentsWithStats(np.uint8(pixels.sum(axis=2) > 127))
    corners, sizes = stats[1:, :2], stats[1:, 2:4]
    scores = [score_mark(pixels[y : y + h, x : x + w]) for x, y, w, h, _ in stats[1:]]
    landmarks = corners[:, None] - 0.5 + (TEMPLATE + 0.5) * sizes[:, None] / 112
    faces = Faces(np.hstack([corners, corners + sizes - 1.0]), landmarks, np.array(scores))
    return faces.take(faces.scores >= min_score)


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Use the stand-in, and list the number of pixels in each of its passes."""
    sizes = []

    def detect(pixels, min_score):
        sizes.append(pixels.size // 3)
        return find_marks(pixels, min_score)

    monkeypatch.setattr("mxinspect.faces.detector.Scanner", lambda *x: Scanner(*x[:-1], detect))
    return sizes


def found(*images, **options):
    with mxinspect.Extractor(embedder(), "pre_fc1", faces=detector(), **options) as extractor:
        (batch,) = extractor.batches(list(images))
    return batch


def turn_points(points, shape):
    """Return where np.rot90 moves these points of an image."""
    return np.stack([points[..., 1], shape[1] - 1 - points[..., 0]], axis=-1)


def test_a_turned_photo_gives_the_upright_rows_at_its_own_coordinates(caplog):
    image = photo((mark(60), 20, 30), (mark(40), 200, 90), (mark(14), 120, 10), size=(170, 270))
    upright = found(image)
    boxes, landmarks = upright.boxes, upright.landmarks
    assert boxes.tolist() == [[20, 30, 79, 89], [200, 90, 239, 129], [120, 10, 133, 23]]
    for _ in range(3):
        boxes = np.sort(turn_points(boxes.reshape(-1, 2, 2), image.shape), axis=1).reshape(-1, 4)
        landmarks, image = turn_points(landmarks, image.shape), np.rot90(image)
        turned = found(image)
        assert turned.boxes.tolist() == boxes.tolist()
        np.testing.assert_allclose(turned.landmarks, landmarks, atol=1e-3)
        np.testing.assert_allclose(*(x.features["pre_fc1"] for x in (turned, upright)), atol=0.2)
    assert LEFT_OUT not in caplog.text


def test_each_face_of_a_photo_may_have_its_own_turn():
    marks = [(mark(60 - 4 * turn, turn), 100 * turn + 20, 20) for turn in range(4)]
    landmarks = found(photo(*marks, size=(100, 400))).landmarks
    downwards = landmarks[:, 3:].mean(axis=1) - landmarks[:, :2].mean(axis=1)
    assert np.sign(downwards.round()).tolist() == [[0, 1], [1, 0], [0, -1], [-1, 0]]


@pytest.mark.parametrize("turn", range(4))
@pytest.mark.parametrize(
    ("marks", "size"),
    [
        pytest.param([(800, 40, 80), (20, 1100, 60)], (960, 1280), id="close-up and background"),
        pytest.param([(900, 0, 0)], (900, 900), id="whole frame"),
        pytest.param([(8, 2, 2)], (12, 12), id="tiny image"),
        pytest.param([(16, 600, 300)], (720, 1280), id="only a small face"),
    ],
)
def test_faces_of_any_size_are_found(marks, size, turn):
    image = photo(*[(mark(side), x, y) for side, x, y in marks], size=size)
    boxes = found(np.rot90(image, turn)).boxes
    sides = [side for side, _, _ in marks]
    np.testing.assert_allclose(boxes[:, 2] - boxes[:, 0] + 1, sides, rtol=0.02, atol=1)


def test_a_large_detect_size_leaves_no_size_of_face_out():
    image = photo(
        (mark(3600), 0, 0), (mark(420), 3700, 0), (mark(30), 3700, 900), size=(3600, 6000)
    )
    assert len(found(image, detect_size=6000).boxes) == 3


def test_a_face_that_no_turn_aligns_is_left_out_with_a_warning(caplog):
    hard, easy = (mark(30, 1, green=100), 20, 20), (mark(50), 150, 20)
    images = [photo(*marks, size=(200, 300)) for marks in ([easy], [hard], [hard, easy])]
    batch = found(*images)
    assert (batch.rows, batch.failures) == ([0, 2], {})
    assert caplog.text.count(LEFT_OUT) == 1
    assert "2 inputs, such as '1'" in caplog.text


def test_video_frames_and_predictions_are_searched_too(tmp_path, caplog):
    need_module("av")
    frames = [photo((x, 20, 20), size=(200, 300)) for x in (mark(50, 2), mark(30, 1, green=100))]
    video = write_lossless(tmp_path / "a.mp4", [frames[0]] * 25 + [frames[1]] * 25)
    (answer,) = mxinspect.predict(detector(), video, every=1, min_score=0.8)
    (face,) = answer.boxes
    assert face.landmarks[0][1] > face.landmarks[3][1]  # the eyes are below the mouth
    assert LEFT_OUT in caplog.text

    (answer,) = mxinspect.predict(embedder(), [frames[0]], faces=detector(), preset="raw")
    expected = rows_for([np.rot90(frames[0], 2)], faces=detector(), preset="raw")
    np.testing.assert_allclose(answer.values, expected[0], atol=0.2)


def test_the_work_beyond_one_pass_is_small(passes):
    def count_pixels(*marks, **options):
        passes.clear()
        found(photo(*marks, size=(960, 1280)), **options)
        return sum(passes) / (960 * 1280)

    crowd = [(mark(40), 100 * x + 20, 100 * y + 20) for x in range(10) for y in range(4)]
    assert count_pixels(*crowd[:3]) < 1.1
    assert count_pixels(*crowd, max_faces=3) == count_pixels(*crowd[:3])
    assert count_pixels() < 1.45
    count_pixels(*crowd)
    assert len(passes) < 10


def test_max_faces_counts_only_the_faces_that_are_kept():
    image = photo((mark(34, 1, green=100), 20, 20), (mark(26), 150, 20), size=(200, 300))
    assert found(image, max_faces=1).boxes.tolist() == [[150, 20, 175, 45]]
