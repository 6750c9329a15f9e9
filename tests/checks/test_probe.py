"""`probe` gives true statistics of every layer, and locates faults that are planted in a model."""

import json
import shutil

import numpy as np
import pytest

import mxinspect
from mxinspect.checks.probe.statistics import ChannelStatistics
from tests.checks.faults import CONV, NORM, plant
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES, peak_memory


def test_the_statistics_are_those_of_the_extracted_layers(demo):
    names = ["data", "conv1_1_output", "relu2_2_output", "relu6_output", "softmax_output"]
    with mxinspect.Extractor(demo, names) as extractor:
        rows = extractor.embed(SAMPLES)
    found = mxinspect.probe(demo, SAMPLES)
    layers = {layer.name: layer for layer in found.layers}
    assert list(layers) == ["data", *(layer.name for layer in demo.layers())]
    for name in names:
        layer, values = layers[name], rows[name].astype(float)
        expected = values.min(), values.max(), values.mean(), values.std()
        assert (layer.min, layer.max, layer.mean, layer.std) == pytest.approx(expected, abs=1e-4)
    assert layers["relu6_output"].dead_channels == (rows["relu6_output"].max(0) == 0).sum() > 0
    assert layers["conv3_2_output"].seconds > 0
    assert (found.inputs, found.failed) == (100, 0)
    assert (found.first_not_finite, found.first_constant, found.better_flags) == (None,) * 3
    assert found.batchnorm_misfit < 0.1


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_statistics_add_up_to_those_of_all_the_finite_values(axis, scale):
    parts = [(1000 + noise(3, 4, 5, seed=seed)) * np.float32(scale) for seed in range(3)]
    parts[1][0, 1, 2], parts[2][2, 3, 4] = np.nan, -np.inf
    first, second, third = (ChannelStatistics.measure(part, axis) for part in parts)
    total, whole = first + second + third, np.stack(parts).astype(float)
    whole[np.isinf(whole)] = np.nan
    others = None if axis is None else tuple({0, 1, 2, 3} - {axis + 1})
    np.testing.assert_allclose(total.moments.mean, np.nanmean(whole, others), rtol=1e-6)
    np.testing.assert_allclose(total.moments.deviation, np.nanstd(whole, others), rtol=1e-3)
    np.testing.assert_allclose(total.merge_channels().moments.deviation, np.nanstd(whole), 1e-3)
    assert (total.lowest == np.nanmin(whole, others)).all()
    assert total.not_finite == 2


def test_a_sound_face_model_has_no_findings(face_model, faces):
    found = mxinspect.probe(face_model, faces)
    assert found.verdict[:2] == ["Every layer is finite.", "No layer is the same for every input."]
    assert "as preprocessed, resemble the training data" in found.verdict[2]
    assert len(found.verdict) == 3


def test_a_nan_weight_is_located(face_model, faces):
    found = mxinspect.probe(plant(face_model, f"{CONV}_weight", (3, 0, 0, 0), np.nan), faces)
    assert found.first_not_finite == f"{CONV}_output"
    assert found.first_constant is None
    assert f"The weight {CONV}_weight is damaged: 1 of 32,768 values is NaN." in found.verdict
    assert {x.name: x.not_finite for x in found.layers}[f"{CONV}_output"] == 6 * 14 * 14


def test_an_overflow_is_located(face_model, faces):
    found = mxinspect.probe(plant(face_model, f"{CONV}_weight", 3, 3e38), faces)
    assert found.first_not_finite == f"{CONV}_output"


def test_values_that_overflow_only_later_are_traced_to_their_jump(face_model, faces):
    model = plant(face_model, f"{NORM}_gamma", slice(None), 1e9)
    for block in (3, 4, 5):
        model = plant(model, f"{NORM.replace('2', str(block))}_gamma", slice(None), 1e10)
    found = mxinspect.probe(model, faces)
    assert found.first_not_finite.startswith("res_4_block5")
    assert any("jump" in line and line.endswith(f"in {NORM}_output.") for line in found.verdict)


@pytest.mark.parametrize("channels", [5, slice(None)])
def test_a_huge_variance_is_located(face_model, faces, channels):
    found = mxinspect.probe(plant(face_model, f"{NORM}_moving_var", channels, 1e30), faces)
    assert any(f"{NORM}_moving_var is damaged: it holds 1e+30" in line for line in found.verdict)
    if channels == 5:
        assert (
            f"Dead channels first appear in {NORM}_output: 1 of 256 (channel 5)." in found.verdict
        )
    else:
        assert found.first_constant == f"{NORM}_output"
        assert "by another path" in " ".join(found.verdict)


def test_statistics_that_do_not_fit_their_layer_are_located(face_model, faces):
    model = plant(face_model, f"{NORM}_moving_var", slice(None), lambda x: x * 1e4)
    assert any(f"in {NORM}_output. Check" in line for line in mxinspect.probe(model, faces).verdict)


def test_dead_channels_are_located(face_model, faces):
    found = mxinspect.probe(plant(face_model, f"{CONV}_weight", slice(8, 11), 0), faces)
    dead = f"Dead channels first appear in {CONV}_output: 3 of 256 (channels 8, 9, 10)."
    assert dead in found.verdict


@pytest.mark.parametrize("preset", ["0-1", "plus-minus-1", "gluon"])
def test_a_wrong_range_gets_the_right_flags(face_model, faces, preset):
    found = mxinspect.probe(face_model, faces, preset=preset)
    assert found.better_flags == "--preset raw"
    assert "do not resemble the training data" in " ".join(found.verdict)


def test_photos_of_other_things_do_not_get_other_flags(corpus, face_model):
    assert mxinspect.probe(face_model, corpus / "images/photos").better_flags is None


def test_one_unusual_image_does_not_get_other_flags(corpus, faces):
    model = mxinspect.load(corpus / "wild/imagenet-zq")
    assert mxinspect.probe(model, faces[:1]).better_flags is None


def test_the_inferred_range_is_advised_for_a_folder_that_is_sorted_by_class(demo):
    assert mxinspect.probe(demo, SAMPLES, "bn1*", preset="0-1").better_flags == "--preset raw"


def test_the_inputs_are_not_blamed_for_a_damaged_weight(demo):
    found = mxinspect.probe(plant(demo, "conv2_1_weight", slice(None), 1e20), SAMPLES / "3")
    assert found.batchnorm_misfit < 0.5
    found = mxinspect.probe(plant(demo, "conv1_1_weight", slice(None), np.nan), SAMPLES / "3")
    assert found.verdict[-1].startswith("No BatchNorm before the fault")


def test_a_layer_that_forgets_the_input_is_named(demo):
    found = mxinspect.probe(plant(demo, "fc6_bias", slice(None), -1e3), SAMPLES / "3")
    assert found.first_constant == "relu6_output"
    assert "output ignores the input" in " ".join(found.verdict)


def test_equal_inputs_show_no_constant_layer(demo):
    found = mxinspect.probe(demo, [SAMPLES / "7/027.png"] * 2)
    assert found.first_constant is None
    assert "Pass two different inputs" in " ".join(found.verdict)


def test_a_mask_is_not_blamed_for_a_later_nan():
    mask = apply("log", "mask", apply("relu", "kept", variable("data")))
    odds = apply("softmax", "odds", mask)
    root = apply("sqrt", "root", apply("_minus_scalar", "below", odds, scalar=2))
    rows = np.array([[1, -1, 2], [-2, 3, 1]], np.float32)
    assert mxinspect.probe(model_of(root), rows).first_not_finite == "root_output"
    assert "outputs are still finite" in mxinspect.probe(model_of(odds), rows).verdict[0]


def test_copies_that_fill_a_fixed_batch_are_not_counted():
    x = apply("Reshape", "rows", variable("data", __shape__="(4, 6)"), shape=(4, 6))
    model = model_of(apply("log", "log", dense("fc", x, 2)), fc_weight=noise(2, 6))
    rows = noise(5, 6, seed=1)
    *_, fc, log = mxinspect.probe(model, rows).layers
    expected = rows @ noise(2, 6).T
    assert (fc.mean, fc.std) == pytest.approx((expected.mean(), expected.std()), abs=1e-5)
    assert log.not_finite == (expected < 0).sum()


def _probe_rows(count):
    model = model_of(dense("fc", variable("data"), 2000), fc_weight=noise(2000, 4))
    return mxinspect.probe(model, (noise(4, seed=seed) for seed in range(count))).inputs


def test_memory_does_not_grow_with_the_inputs():
    (few, _), (many, count) = peak_memory(_probe_rows, 50), peak_memory(_probe_rows, 1000)
    assert count == 1000
    assert many < few + 500_000  # the layer's values alone would be 8 MB


def test_the_command_opens_with_its_verdict_and_lists_the_chosen_layers(cli):
    lines = cli("probe", "model-0000", SAMPLES / "3", "-l", "bn1*").out.splitlines()
    assert lines[0] == "Every layer is finite."
    assert [line.split()[0] for line in lines[-3:]] == ["Layer", "bn1_1_output", "bn1_2_output"]
    found = json.loads(cli("probe", "model-0000", SAMPLES / "3", "--json").out)
    assert found["first_not_finite"] is found["first_constant"] is None
    keys = "name min max mean std not_finite dead_channels batchnorm_misfit seconds"
    assert found["layers"][0].keys() >= set(keys.split())


def test_failed_inputs_are_named_and_left_out(cli, tmp_path):
    folder = shutil.copytree(SAMPLES / "3", tmp_path / "photos")
    (folder / "broken.png").write_text("no image")
    outcome = cli("probe", "model-0000", folder, "--json")
    assert "broken.png failed" in outcome.err
    assert json.loads(outcome.out)["failed"] == 1
    assert cli("probe", "model-0000", folder / "broken.png").status == 1


def test_faces_are_probed_as_they_are_aligned(corpus, face_model):
    found = mxinspect.probe(
        face_model, corpus / "faces/photos/a", faces=corpus / "faces/retinaface-v1"
    )
    assert found.batchnorm_misfit < 0.5


@pytest.mark.parametrize("option", [{"pool": "avg"}, {"flip": True}, {"precision": "int8"}])
def test_options_that_do_not_apply_are_refused(demo, option):
    with pytest.raises(mxinspect.UsageError, match=r"apply|int8"):
        mxinspect.probe(demo, SAMPLES, **option)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e35, 0])
def test_broken_weights_give_no_numpy_warning(demo, value):
    broken = demo.with_params({"conv1_1_weight": np.full((16, 1, 3, 3), value)})["pool1"]
    images = sorted((SAMPLES / "7").iterdir())[:2]
    found = mxinspect.probe(broken, images, preset="raw")
    assert found.first_not_finite or found.first_constant or "jump" in " ".join(found.verdict)
    assert mxinspect.diff(demo["pool1"], broken, images, preset="raw").first_divergence
    if np.isfinite(value):  # verify refuses other weights
        assert mxinspect.verify(broken, images, preset="raw", against="onnxruntime").differences
