"""Real photographs at every quarter turn and size, with insightface's checkpoints."""

import json
from itertools import islice, product

import cv2
import numpy as np
import pytest

import mxinspect
from benchmarks.faces import WITH_PEOPLE, SinglePass, make_crowds
from mxinspect.model import view_of
from tests.networks import model_of
from tests.support import EXHAUSTIVE

SIDES = (256, 384, 512, 768, 1024, 1600, 2048, 3000, 4096)
FILLS = (0.5, 0.75, 1)
"""The share of a close-up's height that the face takes."""


def read(path):
    return cv2.imread(str(path))[..., ::-1].copy()


@pytest.fixture(scope="module")
def people(corpus):
    """Each photograph, with the box of its face."""
    faces = json.loads((corpus / "faces/expected.json").read_text())["faces"]
    return [(read(corpus / "faces" / name), np.array(x["box"])) for name, (x,) in faces.items()]


@pytest.fixture(scope="module", params=["v1", "v2"])
def detector(corpus, request):
    return mxinspect.load(corpus / f"faces/retinaface-{request.param}")


@pytest.fixture(scope="module")
def find(corpus, detector):
    model = mxinspect.load(corpus / "trained/mobilefacenet-y1")
    with mxinspect.Extractor(model, faces=detector, l2=True) as extractor:
        yield lambda image: next(iter(extractor.batches([image])))


def close_up(image, box, side, fill):
    zoom = side * fill / (box[3] - box[1])
    matrix = np.column_stack([zoom * np.eye(2), side / 2 - zoom * (box[:2] + box[2:]) / 2])
    return cv2.warpAffine(image, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)


def measure_cosines(batch, upright):
    return (batch.features["fc1_output"] @ upright.features["fc1_output"][0]).tolist()


def choose(cases, step):
    return islice(cases, 0, None, 1 if EXHAUSTIVE else step)


def test_a_turned_photo_gives_the_row_of_its_upright_face(find, people, caplog):
    for (image, _), turn in choose(product(people, (1, 2, 3)), 4):
        (cosine,) = measure_cosines(find(np.rot90(image, turn)), find(image))
        assert cosine > 0.95
    assert "left out" not in caplog.text


@pytest.mark.parametrize("person", range(4))
def test_a_close_up_gives_one_row_at_any_turn(find, people, person):
    image, box = people[person]
    upright, cases = find(image), list(product(SIDES, FILLS, range(4)))
    for side, fill, turn in choose(cases[5 * person :] + cases[: 5 * person], 37):
        found = find(np.rot90(close_up(image, box, side, fill), turn))
        assert [x > 0.7 for x in measure_cosines(found, upright)] == [True], (side, fill, turn)


def test_a_close_up_does_not_hide_the_faces_behind_it(find, people):
    image = np.hstack([close_up(*people[0], 1500, 0.9), np.zeros((1500, 500, 3), np.uint8)])
    image[200:500, 1600:1900] = close_up(*people[3], 300, 0.3)
    for turn in choose(range(4), 3):
        found = find(np.rot90(image, turn))
        for person, expected in ((0, [True, False]), (3, [False, True])):
            assert [x > 0.7 for x in measure_cosines(found, find(people[person][0]))] == expected


def test_the_face_in_a_tiny_image_is_found(find, people):
    for person, turn in choose(product(people, range(4)), 5):
        tiny = cv2.resize(close_up(*person, 320, 0.8), (32, 32), interpolation=cv2.INTER_AREA)
        (cosine,) = measure_cosines(find(np.rot90(tiny, turn)), find(cv2.resize(tiny, (128, 128))))
        assert cosine > 0.7


@pytest.mark.parametrize("detector", ["v1"], indirect=True)
@pytest.mark.parametrize(("person", "angle"), [(0, -38), (2, 38), (2, -38)])
def test_a_small_face_whose_tilt_is_underestimated_is_aligned_again(find, people, person, angle):
    upright = close_up(*people[person], 320, 0.15)
    tilted = cv2.warpAffine(upright, cv2.getRotationMatrix2D((160, 160), angle, 1), (320, 320))
    (cosine,) = measure_cosines(find(tilted), find(upright))
    assert cosine > 0.7


def test_upright_rows_are_those_of_a_single_pass(find, people, corpus, monkeypatch):
    faces = [close_up(*person, 320, 0.4) for person in people]
    tilt = cv2.getRotationMatrix2D((160, 160), 25, 1)
    images = [
        *choose([image for image, _ in people], 4),
        *choose((cv2.warpAffine(x, tilt, (320, 320)) for x in faces), 2),
        *choose((cv2.GaussianBlur(x, (0, 0), 4) for x in faces), 2),
        *choose((cv2.resize(x, (64, 64), interpolation=cv2.INTER_AREA) for x in faces), 2),
        *map(read, choose(sorted(corpus.glob("faces/aligned/*/*.jpg")), 20)),
        read(corpus / "images/photos/camera.png"),  # a profile
        next(make_crowds(corpus))[:360, ..., ::-1],
    ]
    ours = [find(image) for image in images]
    monkeypatch.setattr("mxinspect.faces.detector.FaceSearch", SinglePass)
    pairs = [(new, old) for new, old in zip(ours, map(find, images), strict=True) if old.ids]
    assert len(pairs) > 0.9 * len(images)
    for new, old in pairs:
        for name in ("boxes", "landmarks", "scores"):
            assert np.array_equal(getattr(new, name), getattr(old, name))
        assert np.array_equal(new.features["fc1_output"], old.features["fc1_output"])


def test_pictures_without_people_give_no_rows(find, corpus, caplog):
    paths = [x for x in sorted(corpus.glob("images/photos/*")) if x.stem not in WITH_PEOPLE]
    for path, turn in choose(product(paths, range(4)), 5):
        assert not find(np.rot90(read(path), turn)).ids, (path, turn)
    assert "left out" not in caplog.text


def test_a_detector_without_landmarks_finds_turned_close_ups(detector, people):
    view = view_of(detector)
    heads = [x for x in view.graph.heads if "landmark" not in view.graph.labels[x]]
    image = np.rot90(close_up(*people[0], 1600, 0.75))
    (ours,), (full,) = (
        mxinspect.predict(x, [image])[0].boxes
        for x in (model_of(*heads, **view.checkpoint.weights), detector)
    )
    assert (type(ours), ours.box) == (mxinspect.Detection, full.box)
    np.testing.assert_allclose(np.reshape(ours.box, (2, 2)).mean(axis=0), 800, atol=60)
