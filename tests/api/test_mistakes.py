"""A beginner's mistakes in Python get a message that says what to do."""

import numpy as np
import pytest

import mxinspect
from tests.support import ROOT, SAMPLES


def test_a_tensor_of_the_wrong_shape_is_blamed_before_the_weights(demo):
    advice = r"^data has the shape \(2, 28, 28, 1\), but its usual shape is \(1, 1, 28, 28"
    with mxinspect.Extractor(demo) as extractor, pytest.raises(mxinspect.ShapeError, match=advice):
        extractor.forward({"data": np.zeros((2, 28, 28, 1))})


def test_a_layer_that_was_not_computed_is_answered_with_those_that_were(demo):
    with mxinspect.Extractor(demo, "fc7") as extractor, pytest.raises(KeyError, match="fc7_output"):
        extractor.embed(SAMPLES / "7")["fc8"]


def test_an_image_option_points_to_preprocess(demo, tmp_path):
    with pytest.raises(TypeError, match=r"preprocess=Preprocess\(bgr="):
        mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "rows.h5", bgr=True)


def test_a_weights_file_in_place_of_the_epoch_points_to_params():
    with pytest.raises(mxinspect.UsageError, match="Pass params="):
        mxinspect.load(ROOT / "models/model-symbol.json", ROOT / "models/model-0000.params")


def test_layers_joined_by_a_comma_must_be_separated(demo):
    with pytest.raises(mxinspect.LayerError, match="without commas"):
        demo["fc6,fc7"]
