"""What `embed` tells of each row and each input."""

import pickle

import numpy as np
import pytest

import mxinspect
from mxinspect.inputs.types import Reason
from tests.faces.toys import album, detector, embedder, face, photo
from tests.media.videos import write_video
from tests.support import SAMPLES, assert_close, datasets


def embed_faces(inputs, **options):
    with mxinspect.Extractor(embedder(), "pre_fc1", faces=detector(), **options) as extractor:
        return extractor.embed(inputs)


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_rows_name_their_inputs_and_a_broken_file_is_not_faceless(tmp_path, batch_size):
    photos = album(tmp_path / "photos", 6)
    (photos / "003.png").write_text("not a picture")
    found = embed_faces(photos, batch_size=batch_size)
    assert found.rows == [1, 2, 2, 5]
    assert found.ids == ["001.png#0", "002.png#0", "002.png#1", "005.png#0"]
    assert found.inputs == {n: f"00{n}.png" for n in range(6)}
    assert (found.failures, found.without_faces) == ({3: Reason.NOT_AN_IMAGE}, [0, 4])

    path = mxinspect.extract(embedder(), photos, "pre_fc1", tmp_path / "out.h5", faces=detector())
    for name in ("boxes", "landmarks", "scores"):
        assert_close(getattr(found, name), datasets(path.path)[name])
    assert found.times is None


def test_a_video_is_faceless_only_if_none_of_its_frames_has_a_face(tmp_path):
    empty, seen = photo(size=(96, 128)), photo((face(0), 32, 32), size=(96, 128))
    clips = {"early": [seen] + [empty] * 5, "never": [empty] * 6, "late": [empty] * 5 + [seen]}
    paths = [write_video(tmp_path / f"{x}.mkv", clips[x], "libx264rgb", qp="0") for x in clips]
    found = embed_faces(paths, every=0.04, batch_size=2)
    assert (found.rows, found.without_faces, found.failures) == ([0, 2], [1], {})
    assert_close(found.times[:, 0], np.array([0, 0.2]))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_without_faces_every_input_has_a_row(demo, batch_size):
    image = SAMPLES / "0/002.png"
    with mxinspect.Extractor(demo, "fc7", batch_size=batch_size) as extractor:
        found = pickle.loads(pickle.dumps(extractor.embed([image, b"text", image])))
    assert (found.rows, found.ids) == ([0, 1, 2], list(found.inputs.values()))
    assert (found.failures, found.without_faces) == ({1: Reason.NOT_AN_IMAGE}, [])
    assert list(found) == ["fc7_output"]
    assert np.isnan(found["fc7"]).all(axis=1).tolist() == [False, True, False]
