"""`--faces`, with toys whose answers are known."""

import json
import shutil

import cv2
import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.faces.alignment import align_face
from mxinspect.faces.retinaface import Faces, suppress_overlaps
from mxinspect.media.decoding import Decoded
from mxinspect.media.transform import Transform
from mxinspect.store.format2 import Format2Writer
from tests.faces.toys import TEMPLATE, album, detector, embedder, face, photo, rows_for, saved
from tests.support import ROOT, assert_close, datasets, need_module, stop_after


def found(images, scale=1.0, **options):
    with mxinspect.Extractor(embedder(), "pre_fc1", faces=detector(scale), **options) as extractor:
        (batch,) = extractor.batches(images)
    return batch


@pytest.fixture
def extract(tmp_path):
    photos, finder = album(tmp_path / "photos", 12), saved(detector(), tmp_path / "detector")

    def run(name="out.h5", **options):
        options = {"faces": finder} | options
        return mxinspect.extract(embedder(), photos, "pre_fc1", tmp_path / name, **options)

    return run


@pytest.mark.parametrize("engine", ["onnxruntime", "torch", "mxnet"])
def test_each_face_gives_the_row_of_its_crop(engine):
    need_module(engine)
    crops = [face(0), face(1), face(2)]
    photos = [photo((crops[0], 96, 0), (crops[1], 32, 64)), photo(), photo((crops[2], 0, 0))]
    batch = found(photos, engine=engine, flip=True, l2=True)
    assert (batch.rows, batch.ids, batch.failures) == ([0, 0, 2], ["0#0", "0#1", "2#0"], {})
    assert_close(batch.features["pre_fc1"], rows_for(crops, flip=True, l2=True))
    assert_close(batch.boxes, np.array([[96, 0, 127, 31], [32, 64, 63, 95], [0, 0, 31, 31]]))
    assert_close(batch.landmarks, batch.boxes[:, None, :2] + TEMPLATE * 32 / 112)
    assert_close(batch.scores, np.full(3, 1 / (1 + np.exp(8 - 0.05 * 255))))


def test_the_landmark_scale_is_measured(extract):
    usual, other = (extract(f"{x}.h5", faces=detector(x)).path for x in (1.0, 0.2))
    assert_close(datasets(other)["landmarks"], datasets(usual)["landmarks"])
    with h5py.File(other) as file:
        assert json.loads(file.attrs["faces"])["landmark_scale"] == 0.2
    with pytest.raises(mxinspect.MxinspectError, match="landmarks do not fit"):
        extract(faces=detector(0.02))


def test_limits_keep_the_surest_and_the_largest():
    image = photo((face(0, 16), 0, 0), (face(1, strength=200), 64, 32))
    assert found([image]).boxes[:, 0].round().tolist() == [64, 0]
    assert found([image], max_faces=1).boxes[:, 0].round().tolist() == [64]
    assert found([image], min_score=0.9).boxes[:, 0].round().tolist() == [0]


def test_a_large_photo_is_searched_small_and_cut_at_full_size():
    large = np.zeros((256, 512, 3), np.uint8)
    large[128:, 256:384] = np.kron(face(0), np.ones((4, 4, 1), np.uint8))
    large[..., 2] &= 0xFE  # so that no mean of two lines is a tie, which rounds either way
    large[128::2, 256:384, 2] = 0  # lost on shrinking
    batch = found([large], detect_size=128)
    assert_close(batch.boxes, np.array([[257.5, 129.5, 381.5, 253.5]]))
    crop = cv2.warpAffine(large, np.array([[1, 0, -257.5], [0, 1, -129.5]]) / 4, (32, 32))
    assert_close(batch.features["pre_fc1"], rows_for([crop]))


@pytest.mark.parametrize("width", [112, 96])
def test_alignment_undoes_a_turn_a_scale_and_a_shift(width):
    crop = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8), (width, 112))
    placing = cv2.getRotationMatrix2D((0, 0), 25, 3) + np.array([[0, 0, 50], [0, 0, 200]])
    strip = np.hstack(
        [np.zeros((600, 33_000, 3), np.uint8), cv2.warpAffine(crop, placing, (600, 600))]
    )
    points = (TEMPLATE - ((112 - width) / 2, 0)) @ placing[:, :2].T + placing[:, 2] + (33_000, 0)
    restored = align_face(Decoded(strip), points, Transform(height=112, width=width, channels=3))
    assert np.abs(restored.pixels.astype(int) - crop)[2:-2, 2:-2].max() <= 3


def test_a_box_is_suppressed_only_by_one_that_is_kept():
    boxes = np.array([[left, 0, left + 9, 9] for left in (4, 0, 8)], float)  # neighbours share 3/7
    kept = suppress_overlaps(Faces(boxes, np.zeros((3, 5, 2)), np.array([0.8, 0.9, 0.7])))
    assert kept.scores.tolist() == [0.9, 0.7]


def test_no_face_is_done_and_a_broken_photo_fails(extract, tmp_path):
    (tmp_path / "photos/001.png").write_bytes(b"")
    summary = extract()
    assert (summary.inputs, summary.rows, summary.failed) == (12, 17, 1)
    stored = datasets(summary.path)
    assert stored["inputs/status"].tolist() == [1, 2, *[1] * 10]
    assert stored["ids"][:3].tolist() == [b"002.png#0", b"002.png#1", b"003.png#0"]
    assert stored["input"][:3].tolist() == [2, 2, 3]
    assert extract("none.h5", min_score=1).rows == 0

    shutil.copy(tmp_path / "photos/005.png", tmp_path / "photos/001.png")
    assert (extract().computed, datasets(summary.path)["input"][:3].tolist()) == (1, [1, 2, 2])


@pytest.mark.parametrize("name", ["out.h5", "out.npy"])
def test_an_interrupted_run_is_continued(extract, monkeypatch, name):
    with stop_after(monkeypatch, batches=3, writer=Format2Writer):
        extract(name, batch_size=2)
    summary = extract(name)
    assert (summary.computed, summary.rows) == (6, 18)
    ours, whole = summary.path, extract("whole.h5").path
    rows = np.load(ours) if name == "out.npy" else datasets(ours)["features/pre_fc1_output"]
    assert_close(rows, datasets(whole)["features/pre_fc1_output"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_score": 0.5}, "min_score from 0.8 to 0.5"),
        ({"faces": detector(0.2)}, "face detection changed"),
        ({"faces": None}, "made with face detection"),
        ({"every": 1}, "made without video sampling"),
    ],
)
def test_other_settings_do_not_continue_it(extract, options, message):
    extract()
    with pytest.raises(mxinspect.MxinspectError, match=message):
        extract(**options)


def test_the_detector_may_move_but_not_be_replaced(extract, tmp_path):
    extract()
    assert extract(faces=saved(detector(), tmp_path / "moved")).computed == 0
    (tmp_path / "link.h5").hardlink_to(tmp_path / "detector-0000.params")
    with pytest.raises(mxinspect.MxinspectError, match="replace one of the inputs"):
        extract("link.h5", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"faces": ROOT / "models/model-0000"}, "not a RetinaFace detector"),
        ({"faces": None, "max_faces": 1}, "`max_faces` needs a face detector.*`faces`"),
        ({"min_score": 0}, "`min_score` must be"),
        ({"max_faces": 0}, "`max_faces` must be"),
        ({"detect_size": 10**6}, "`detect_size` must be"),
        ({"every": float("nan")}, "`every` must be"),
        ({"preprocess": mxinspect.Preprocess(size="native")}, "cannot use .*size='native'"),
    ],
)
def test_refusals(extract, options, message):
    with pytest.raises(mxinspect.MxinspectError, match=message):
        extract(**options)


def test_int8_is_calibrated_on_the_faces(extract):
    exact, rounded = extract().path, extract("int8.h5", precision="int8").path
    name = "features/pre_fc1_output"
    assert_close(datasets(rounded)[name], datasets(exact)[name], 0.05)


def test_a_face_model_warns_once_of_whole_photos(demo, caplog):
    rows_for([face(0), np.zeros((70, 52, 3), np.uint8)])
    with mxinspect.Extractor(demo) as extractor:
        extractor.embed([photo()])
    assert "whole photographs" not in caplog.text
    rows_for([photo(), face(0), photo(size=(400, 300))])
    assert caplog.text.count("pass a face detector with `faces`") == 1
    assert "2 inputs" in caplog.text


def test_it_warns_too_of_photos_that_are_decoded_small(caplog):
    jpeg = cv2.imencode(".jpg", photo(size=(400, 300)))[1].tobytes()
    rows_for([jpeg], preprocess=mxinspect.Preprocess(fast_decode=True))
    assert "whole photographs" in caplog.text


def test_predict_prints_and_draws_faces(cli, tmp_path):
    image = photo((face(0, 16), 0, 0), (face(1, strength=200), 64, 32), size=(300, 300))
    cv2.imwrite(str(path := tmp_path / "two.png"), image[..., ::-1])
    finder = saved(detector(0.2), tmp_path / "detector")
    outcome = cli("predict", finder, path, "gone.png", "--json", "--draw", tmp_path / "drawn")
    first, failed = map(json.loads, outcome.out.splitlines())
    assert [each["box"] for each in first["boxes"]] == [[0, 0, 15, 15], [64, 32, 95, 63]]
    assert_close(np.array(first["boxes"][1]["landmarks"]), TEMPLATE * 32 / 112 + (64, 32), 1e-3)
    assert failed["error"] == "missing"
    drawn = cv2.imread(str(next((tmp_path / "drawn").rglob("*.png"))))
    x, y = map(round, first["boxes"][1]["landmarks"][2])
    assert drawn[y, x].tolist() == drawn[63, 80].tolist() != image[y, x, ::-1].tolist()
    assert cli("predict", finder, path, "--top", 1).out.count("face\n") == 1
    assert "--detect-size" in cli("predict", finder, path, "--size", 64).err
