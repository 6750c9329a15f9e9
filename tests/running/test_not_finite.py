"""NaN and infinity never pass for a result."""

import json

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.inputs.types import Reason
from mxinspect.model import view_of
from tests.media.videos import write_lossless
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES, need_module

ENGINES = ["onnxruntime", "torch"]


def roots(sign=1):
    """A network whose layer `root` gives NaN for negative inputs, or for all if `sign` is -1."""
    data = variable("data", __shape__="(1, 4)")
    root = apply("sqrt", "root", apply("_mul_scalar", "signed", data, scalar=sign))
    return model_of(dense("fc", apply("tanh", "squash", root), 3), fc_weight=noise(3, 4))


def save(model, prefix, **changes):
    """Write a checkpoint in which the first value of some weights is changed."""
    checkpoint = view_of(model).checkpoint
    weights = {name: np.array(checkpoint.weights[name]) for name in checkpoint.weights}
    for name, value in changes.items():
        weights[name].flat[0] = value
    write_checkpoint(prefix, checkpoint.graph, weights)
    return prefix


@pytest.fixture
def rows():
    values = np.abs(noise(6, 4))
    values[2, 1] = -1
    return values


@pytest.mark.parametrize("engine", ENGINES)
def test_row_with_nan_fails_and_its_layer_is_named(rows, tmp_path, caplog, engine):
    need_module(engine)
    summary = mxinspect.extract(roots(), rows, "fc", tmp_path / "f.h5", engine=engine)
    assert summary.failed == 1
    assert "'2' holds NaN or infinity, which first arises in root_output" in caplog.text
    with mxinspect.open_features(summary.path) as features:
        assert features.done.tolist() == [True, True, False, True, True, True]
        assert features.info().failures == {"not finite": 1}
        kept = np.delete(rows, 2, axis=0)
        expected = np.tanh(np.sqrt(kept)) @ noise(3, 4).T
        np.testing.assert_allclose(features["fc"][features.done], expected, atol=1e-5)


def test_strict_runs_raise_for_it(rows, tmp_path):
    with pytest.raises(mxinspect.InputError, match="1 of 6 inputs failed"):
        mxinspect.extract(roots(), rows, "fc", tmp_path / "f.h5", strict=True)
    with mxinspect.Extractor(roots(), "fc") as extractor:
        assert [x.failures for x in extractor.batches(rows) if x.failures] == [
            {2: Reason.NOT_FINITE}
        ]
        with pytest.raises(mxinspect.InputError, match=r"Input 2 failed \(not finite\)"):
            extractor.embed(rows, strict=True)
        assert len(extractor.embed(rows[:2], strict=True)["fc"]) == 2


def test_infinite_input_fails_even_if_the_network_hides_it(rows):
    rows[2, 1] = np.inf  # tanh makes it 1
    (batch,) = mxinspect.Extractor(roots(), "fc", batch_size=6).batches(rows)
    assert batch.failures == {2: Reason.NOT_FINITE}


def test_video_ends_at_its_first_row_with_nan(tmp_path):
    need_module("av")
    levels = [200] * 3 + [10] + [200] * 30
    frames = [np.full((16, 16, 3), level, np.uint8) for level in levels]
    write_lossless(tmp_path / "a.mkv", frames)
    write_lossless(tmp_path / "b.mkv", frames[:3])
    data = variable("data", __shape__="(1, 3, 16, 16)")
    model = model_of(apply("sqrt", "root", apply("_minus_scalar", "less", data, scalar=100)))
    videos, options = sorted(tmp_path.glob("*.mkv")), {"every": 0.001, "preset": "raw"}
    summary = mxinspect.extract(model, videos, "root", tmp_path / "f.h5", batch_size=2, **options)
    assert (summary.rows, summary.failed) == (6, 1)
    with mxinspect.open_features(summary.path) as features:
        assert (features["root"] == 10).all()


@pytest.mark.parametrize(
    ("weight", "value", "message"),
    [
        ("conv2_1_weight", np.nan, "conv2_1_output .* conv2_1_weight holds NaN"),
        ("fc6_bias", -np.inf, "fc6_output .* fc6_bias holds infinity"),
        ("bn2_1_moving_var", -5, "bn2_1_output .* holds a negative variance"),
    ],
)
def test_bad_weight_stops_every_use_of_it_but_not_earlier_layers(
    demo, tmp_path, weight, value, message
):
    model = mxinspect.load(save(demo, tmp_path / "bad", **{weight: value}))
    for use in (
        lambda: mxinspect.extract(model, SAMPLES, "fc7", tmp_path / "f.h5"),
        lambda: mxinspect.Extractor(model, "fc7").forward({"data": np.zeros((1, 1, 28, 28))}),
        lambda: mxinspect.predict(model, SAMPLES),
        lambda: mxinspect.verify(model),
        lambda: mxinspect.export(model, tmp_path / "net.onnx"),
        lambda: mxinspect.export(model, tmp_path / "net"),
    ):
        with pytest.raises(mxinspect.CheckpointError, match=message):
            use()
    assert len(list(tmp_path.iterdir())) == 2
    assert mxinspect.Extractor(model, "pool1").embed(SAMPLES / "0", strict=True)["pool1"].any()
    assert model.info().inputs


def test_overflow_is_not_hidden_by_openvino():
    need_module("openvino")
    data, options = variable("data", __shape__="(1, 2, 4, 4)"), {"kernel": (1, 1), "no_bias": True}
    huge = apply("Convolution", "huge", data, variable("a"), num_filter=2, num_group=2, **options)
    mixed = apply("Convolution", "mixed", huge, variable("b"), num_filter=1, **options)
    weights = {"a": np.full((2, 1, 1, 1), 3e38, "f"), "b": np.float32([1, -1]).reshape(1, 2, 1, 1)}
    model, tensors = model_of(apply("relu", "out", mixed), **weights), np.full((1, 2, 4, 4), 9.0)
    assert np.isnan(mxinspect.Extractor(model, "out").embed(tensors)["out"]).all()
    with pytest.raises(mxinspect.UnsupportedError, match="values of a are so large"):
        mxinspect.Extractor(model, "out", engine="openvino").embed(tensors)


def test_mask_of_minus_infinity_is_harmless(tmp_path):
    data = variable("data", __shape__="(1, 3)")
    masked = apply("broadcast_add", "masked", data, variable("mask"))
    model = model_of(apply("softmax", "shares", masked), mask=np.float32([[0, 0, -np.inf]]))
    found = mxinspect.Extractor(model, "shares").embed(np.zeros((2, 3)), strict=True)
    assert found["shares"].tolist() == [[0.5, 0.5, 0]] * 2
    assert mxinspect.verify(model).first_divergence is None


def test_verify_fails_where_both_sides_agree_on_nan(cli, tmp_path):
    prefix = save(roots(-1), tmp_path / "m")
    outcome = cli("verify", prefix)
    assert outcome.status == 1
    assert "root_output is the first layer that holds NaN or infinity" in outcome.out
    report = json.loads(cli("verify", prefix, "--json").out)
    assert report["first_divergence"] == report["first_not_finite"] == "root_output"


@pytest.mark.parametrize("name", ["net.onnx", "net.py", "net"])
def test_export_that_gives_only_nan_is_not_written(tmp_path, name):
    if name.endswith(".py"):
        need_module("torch")
    with pytest.raises(mxinspect.OutputError, match="first such layer is root_output"):
        mxinspect.export(roots(-1), tmp_path / name)
    assert not any(tmp_path.iterdir())
