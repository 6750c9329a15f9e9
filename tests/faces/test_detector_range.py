"""A face detector is fed the range of pixel values that it takes."""

from dataclasses import replace

import numpy as np
import pytest

import mxinspect
from mxinspect.findings.pixels.presets import PRESETS
from mxinspect.model import view_of
from mxinspect.planning import face_detector
from tests.faces.toys import album, detector, embedder, face, photo, saved
from tests.networks import model_of


def detector_for_unit_range():
    """The toy detector, with its scores rescaled for pixels from 0 to 1."""
    view = view_of(detector())
    weights = dict(view.checkpoint.weights)
    weights |= {f"logits{n}_weight": 255 * weights[f"logits{n}_weight"] for n in (8, 16, 32)}
    return model_of(*view.graph.heads, **weights)


@pytest.fixture
def unknown_range(monkeypatch):
    """Make every detector look trained, with nothing that shows its range."""
    choose = face_detector.choose_preprocessing

    def leave_open(checkpoint, image, preset=None, flags=None):
        candidates = () if preset else (PRESETS["0-1"], PRESETS["raw"])
        return replace(choose(checkpoint, image, preset, flags), candidates=candidates)

    monkeypatch.setattr(face_detector, "choose_preprocessing", leave_open)


@pytest.mark.parametrize("option", ["preset", "detector_preset"])
def test_a_preset_sets_the_range(option):
    image = photo((face(0), 64, 32), (face(1, strength=60), 0, 0))
    (found,) = mxinspect.predict(detector_for_unit_range(), [image], **{option: "0-1"})
    assert [each.box for each in found.boxes] == [(64, 32, 95, 63)]


def test_an_unknown_range_stops_the_run_unless_an_output_has_recorded_it(unknown_range, tmp_path):
    photos, output = album(tmp_path / "photos", 3), tmp_path / "out.h5"
    model = mxinspect.load(saved(embedder(), tmp_path / "model"))
    options = {"faces": saved(detector_for_unit_range(), tmp_path / "finder"), "preset": "raw"}
    with pytest.raises(mxinspect.UsageError, match=r"detector_preset='0-1'.*\n.*preset='raw'"):
        mxinspect.extract(model, photos, "pre_fc1", output, **options)
    mxinspect.extract(model, photos, "pre_fc1", output, detector_preset="0-1", **options)
    (photos / "more.png").write_bytes((photos / "001.png").read_bytes())
    mxinspect.extract(model, photos, "pre_fc1", output, update=True, **options)
    with mxinspect.open_features(output) as file:
        (found,) = file.search([photos / "001.png"], top=2)
    assert {each.id for each in found.matches} == {"001.png#0", "more.png#0"}
    np.testing.assert_allclose([each.score for each in found.matches], 1, atol=1e-5)
