"""RetinaFace's boxes, scores and landmarks in ONNX that takes raw images."""

import json

import cv2
import numpy as np
import pytest

import mxinspect
from mxinspect import Preprocess
from mxinspect.engines.onnx_session import onnxruntime
from mxinspect.errors import OutputError
from mxinspect.exports import onnx_faces
from mxinspect.faces import retinaface
from tests.exports.test_onnx_images import metadata_of, rgb
from tests.support import assert_close

FACES = ["boxes", "scores", "landmarks"]


def export(corpus, folder, version=1, layers=None, **options):
    model = mxinspect.load(corpus / f"faces/retinaface-v{version}")
    (path,) = mxinspect.export(model, folder / "net.onnx", layers, raw_images=True, **options)
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return path, lambda images: dict(zip(names, session.run(None, {"data": images}), strict=True))


@pytest.fixture(scope="module")
def portrait(corpus):
    return rgb(corpus / "images/photos/astronaut.png")[0, :300, 20:480]


@pytest.fixture(scope="module")
def enlarged(corpus, portrait):
    """A larger portrait, and the face that `predict` finds in it."""
    image = cv2.resize(portrait, None, fx=1.5, fy=1.5)
    (answer,) = mxinspect.predict(mxinspect.load(corpus / "faces/retinaface-v1"), [image])
    (face,) = answer.boxes
    return image, face


@pytest.mark.parametrize(("version", "opset"), [(1, 18), (2, 11)])
def test_a_batch_gives_the_faces_of_each_image(corpus, tmp_path, portrait, version, opset):
    path, run = export(corpus, tmp_path, version, opset=opset)
    blank = np.zeros_like(portrait)
    pair, one = np.hstack([portrait, portrait[:, ::-1]]), np.hstack([blank, portrait])
    found = run(np.stack([one, pair, 0 * pair]))
    assert list(found) == [*retinaface.OUTPUTS, *FACES]
    assert list(json.loads(metadata_of(path)["face_outputs"])) == FACES
    assert (found["scores"] > 0.8).sum(axis=1).tolist() == [1, 2, 0]
    for row in range(3):
        maps = {name: found[name][row : row + 1] for name in retinaface.OUTPUTS}
        scale = retinaface.find_landmark_scale(maps)
        faces = retinaface.suppress_overlaps(retinaface.decode_outputs(maps, 0.05, scale))
        faces = faces._replace(boxes=faces.boxes.clip(0, [919, 299] * 2))
        for name in FACES:
            assert_close(found[name][row, : len(faces.scores)], getattr(faces, name))
            assert not found[name][row, len(faces.scores) :].any()
    assert not run(blank[None])["scores"].any()


@pytest.mark.parametrize(
    "flags",
    [
        {"size": (256, 320)},
        {"size": "native", "resize": 200},
        {"size": 224, "resize": 240},
        {"size": (256, 320), "resize": 200},
    ],
)
def test_faces_are_in_the_pixels_of_the_image_that_was_fed(corpus, tmp_path, enlarged, flags):
    image, face = enlarged
    found = export(corpus, tmp_path, preprocess=Preprocess(**flags))[1](image[None])
    assert retinaface.measure_overlaps(np.array(face.box), found["boxes"][0, :1]) > 0.8
    # The detector sees the face at another size, so this is a twentieth of its width, not exact.
    assert (
        np.abs(found["landmarks"][0, 0] - face.landmarks).max() < (face.box[2] - face.box[0]) / 20
    )


def test_only_unchanged_maps_are_decoded(corpus, tmp_path, portrait):
    for options, added in (
        ({"layers": retinaface.BOX_OUTPUTS}, FACES[:2]),
        ({"layers": retinaface.BOX_OUTPUTS[:2]}, []),
        ({"l2": True}, []),
    ):
        found = export(corpus, tmp_path, overwrite=True, **options)[1](portrait[None])
        assert [name for name in found if name not in retinaface.OUTPUTS] == added


def test_the_example_shape_may_have_several_rows(corpus, tmp_path, portrait):
    found = export(corpus, tmp_path, shape=(3, 3, 150, 230))[1](portrait[None])
    assert (found["scores"] > 0.8).sum() == 1


def test_verify_compares_the_maps_of_a_file_with_faces(cli, corpus, tmp_path):
    path, detector = tmp_path / "net.onnx", corpus / "faces/retinaface-v1"
    assert "is a guess" not in cli("export", detector, "--preprocess", "-o", path).err
    assert cli("verify", detector, "--against", path).status == 0
    outcome = cli("verify", corpus / "faces/retinaface-v2", "--against", path, "--json")
    assert json.loads(outcome.out)["first_divergence"]


def test_wrong_decoding_leaves_no_file(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_faces, "locate_in_image", lambda points, *_: points + 1)
    with pytest.raises(OutputError, match=r"was not written: its \w+ differs"):
        export(corpus, tmp_path)
    assert not list(tmp_path.iterdir())
