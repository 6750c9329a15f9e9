import json

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.model import view_of
from tests.faces.toys import detector, embedder, face, photo, rows_for, saved
from tests.media.videos import write_video
from tests.networks import apply, model_of
from tests.predictions.models import RAW, colour_maps

TWO_FACES = photo((face(0), 64, 32), (face(1, 16), 0, 0), size=(96, 160))


def colour_classifier():
    maps, weights = colour_maps()
    mean = apply("Pooling", "mean", maps, global_pool=True, pool_type="avg", kernel=(1, 1))
    return model_of(apply("softmax", "out", apply("Flatten", "flat", mean)), **weights)


def test_each_face_gets_the_answer_for_its_aligned_crop(tmp_path):
    options = {"faces": detector(), "min_score": 0.9, **RAW}
    *found, empty = mxinspect.predict(embedder(), [TWO_FACES, photo()], draw=tmp_path, **options)
    assert [(x.id, x.face.box) for x in found] == [
        ("0#0", (64, 32, 95, 63)),
        ("0#1", (0, 0, 15, 15)),
    ]
    np.testing.assert_allclose([x.values for x in found], rows_for([TWO_FACES], **options), 1e-5)
    assert empty == mxinspect.Prediction("1")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.jpg", "1.jpg"]


def test_keypoints_of_a_face_are_placed_in_the_photograph():
    maps, weights = colour_maps((16, 16), stride=2)
    image = photo((face(0), 64, 32))
    image[..., 2] = 0
    image[40:44, 84:88, 2] = 255
    (found,) = mxinspect.predict(model_of(maps, **weights), [image], faces=detector(), **RAW)
    assert (found.keypoints[2].x, found.keypoints[2].y) == pytest.approx((86, 42), abs=1.5)


def test_frames_of_a_video_get_answers_and_drawings(cli, tmp_path):
    frames = [np.full((32, 32, 3), 200 * np.eye(3)[n // 25], np.uint8) for n in range(75)]
    film = write_video(tmp_path / "film.mp4", frames)
    arguments = "predict", saved(colour_classifier(), tmp_path / "m"), film, "--preset", "raw"
    outcome = cli(*arguments, "--every", 2, "--json", "--draw", tmp_path / "out")
    found = [json.loads(line) for line in outcome.out.splitlines()]
    assert [(x["id"][-2:], x["time"], x["classes"][0]["index"]) for x in found] == [
        ("#0", 0, 0),
        ("#1", 2, 2),
    ]
    drawn = sorted((tmp_path / "out").rglob("*.jpg"))
    assert [path.name for path in drawn] == ["000000.000.jpg", "000002.000.jpg"]
    assert [np.asarray(Image.open(path))[-1, -1].argmax() for path in drawn] == [0, 2]
    table = cli(*arguments, "--top", 1).out.splitlines()
    assert [line.split()[-4:] for line in table[2:3]] == [["1.00", "1.000", "class", "1"]]


def test_a_face_detector_gives_the_faces_of_each_frame(tmp_path):
    frames = [TWO_FACES, photo(size=(96, 160)), photo((face(0), 32, 32), size=(96, 160))]
    film = write_video(tmp_path / "film.mp4", frames, times=[0, 1000, 2000])
    found = mxinspect.predict(detector(), film, every=1, draw=tmp_path / "out")
    assert [(x.time, len(x.boxes)) for x in found] == [(0, 2), (2, 1)]
    assert len(list((tmp_path / "out").rglob("*.jpg"))) == 2


def test_a_retinaface_without_landmarks_gives_boxes_but_cannot_align():
    whole = view_of(detector())
    heads = [head for head in whole.graph.heads if "landmark" not in head.name]
    model = model_of(*heads, **whole.checkpoint.weights)
    (found,) = mxinspect.predict(model, [TWO_FACES])
    assert sorted(x.box for x in found.boxes) == [(0, 0, 15, 15), (64, 32, 95, 63)]
    assert {type(x) for x in found.boxes} == {mxinspect.Detection}
    with pytest.raises(mxinspect.CheckpointError, match="no landmarks, which are needed to align"):
        rows_for([TWO_FACES], faces=model)
