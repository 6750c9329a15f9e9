"""A run that mostly failed, or that was given nothing, does not pass for a success."""

import shutil

import numpy as np
import pytest

import mxinspect
from tests.networks import apply, model_of, variable
from tests.support import ROOT, SAMPLES


@pytest.mark.parametrize(
    ("broken", "flags", "status"),
    [
        (2, "", 0),
        (3, "", 1),
        (3, "--max-failed 3", 0),
        (2, "--max-failed 1", 1),
        (1, "--max-failed 25%", 0),
        (1, "--max-failed 24.9%", 1),
        (4, "--max-failed 100%", 0),
        (1, "--strict", 1),
        (0, "--max-failed 0.5", 2),
        (0, "--max-failed 101%", 2),
        (0, "--max-failed 1 --strict", 2),
    ],
)
def test_exit_status_follows_the_limit(cli, tmp_path, broken, flags, status):
    for number in range(4):
        content = b"no image" if number < broken else (SAMPLES / "0/002.png").read_bytes()
        (tmp_path / f"{number}.png").write_bytes(content)
    line = ["extract", "model-0000", f"{tmp_path}/*.png", "-o", tmp_path / "f.h5", *flags.split()]
    assert [cli(*line).status, cli(*line).status] == [status, status]


def test_strict_batches_name_the_input(demo):
    batches = mxinspect.Extractor(demo, "fc7").batches([b"no image"], strict=True)
    with pytest.raises(mxinspect.InputError, match=r"Input 0 failed \(not an image\)"):
        list(batches)


def test_samples_are_used_only_if_no_model_is_named(cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    for line in (["models/model-0000"], ["models/model-0000", ""], [""]):
        assert cli("extract", *line, "-l", "fc7").status in (1, 2)
        assert not (tmp_path / "features.h5").exists()
    assert cli("extract", "-l", "fc7").status == 0


@pytest.mark.parametrize("name", ["dat", "fc7_weight"])
def test_forward_refuses_a_name_that_is_no_input(demo, name):
    tensors = {"data": np.zeros((1, 1, 28, 28)), "softmax_label": np.zeros(1)}
    with mxinspect.Extractor(demo, "fc7") as extractor:
        assert extractor.forward(tensors)["fc7"].shape == (1, 64)
        with pytest.raises(mxinspect.InputError, match=f"{name} is .* inputs are data"):
            extractor.forward(tensors | {name: np.zeros(1)})


@pytest.mark.parametrize(
    ("tensor", "problem"),
    [
        ([[1, 2], [3]], "Cannot use this list as an array"),
        (np.full((1, 1, 28, 28), "7"), "does not hold real numbers"),
        (np.full((1, 1, 28, 28), 1j), "does not hold real numbers"),
        (np.full((1, 1, 28, 28), None), "does not hold real numbers"),
        (np.full((1, 1, 28, 28), 1e300), "data has values that float32 cannot hold"),
    ],
)
def test_forward_refuses_a_tensor_that_is_not_real_numbers_or_overflows(demo, tensor, problem):
    with (
        mxinspect.Extractor(demo, "fc7") as extractor,
        pytest.raises(mxinspect.InputError, match=problem),
    ):
        extractor.forward({"data": tensor})


@pytest.mark.parametrize(
    ("flag", "dtype", "value"),
    [
        ("4", "int32", 2**40 + 5),
        ("4", "int32", 2.5),
        ("4", "int32", np.nan),
        ("3", "uint8", 300.0),
        ("3", "uint8", -1),
        ("0", "float32", 1e300),  # tanh would hide the infinity
    ],
)
def test_a_value_that_the_input_type_cannot_hold_fails_its_input(tmp_path, flag, dtype, value):
    data = variable("data", __shape__="(1, 2)", __dtype__=flag)
    model = model_of(apply("tanh", "out", apply("Cast", "floats", data, dtype="float32")))
    rows = np.array([[0, 1], [1, value], [2, 255]])
    summary = mxinspect.extract(model, rows, "out", tmp_path / "f.h5")
    with mxinspect.open_features(summary.path) as features:
        assert features.info().failures == {"value does not fit input type": 1}
        np.testing.assert_allclose(features["out"][::2], np.tanh(rows[::2]), atol=1e-6)
    with mxinspect.Extractor(model, "out") as extractor:
        with pytest.raises(mxinspect.InputError, match=f"values that {dtype} cannot hold"):
            extractor.forward({"data": rows})
        with pytest.raises(mxinspect.InputError, match="Input 1 failed"):
            extractor.prepare(rows)


@pytest.mark.parametrize("layers", [0, 3, [0], ["fc7", None]])
def test_a_layer_that_is_not_a_name_is_refused(demo, tmp_path, layers):
    for call in (
        lambda: mxinspect.Extractor(demo, layers),
        lambda: demo.start_from(layers),
        lambda: mxinspect.probe(demo, SAMPLES, layers=layers),
        lambda: mxinspect.diff(demo, demo, SAMPLES, layers=layers),
        lambda: mxinspect.verify(demo, layers=layers),
        lambda: mxinspect.export(demo, tmp_path / "net.onnx", layers=layers),
        lambda: mxinspect.export(demo, tmp_path / "net.onnx", start=layers),
    ):
        with pytest.raises(mxinspect.LayerError, match="Choose layers by name"):
            call()


def test_names_from_an_iterator_are_read_once(demo):
    with mxinspect.Extractor(demo, iter(["fc7"])) as extractor:
        assert extractor.layers == ["fc7_output"]
