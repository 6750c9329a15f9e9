"""`export --dtype float16`, in the runtimes that it is for."""

import re

import numpy as np
import pytest

import mxinspect
from tests.exports.test_export import forward, pixels, run_mxnet, run_onnx
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import ROOT, SAMPLES, assert_close

DATA = pixels(3, 1, 28, 28)


@pytest.mark.filterwarnings("ignore:Cannot decide type")
def test_a_halved_checkpoint_runs_in_module_gluon_and_here(mx, demo, cli, tmp_path):
    outcome = cli("export", "model-0000", "-l", "fc7", "--dtype", "float16", "-o", tmp_path / "net")
    assert 1e-5 < float(re.search(r"an error of (\S+) against float32", outcome.err)[1]) < 2e-3
    _, whole, _ = mxinspect.export(demo, tmp_path / "whole", "fc7")
    half = tmp_path / "net-0000.params"
    assert half.stat().st_size < 0.51 * whole.stat().st_size

    halved = mxinspect.load(tmp_path / "net")
    expected = forward(halved, None, DATA)["fc7"]
    assert_close(expected, forward(demo, "fc7", DATA)["fc7"], 2e-3)
    assert_close(run_mxnet(mx, tmp_path / "net", DATA), expected)
    block = mx.gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), "data", str(half))
    assert_close(block(mx.nd.array(DATA)).asnumpy(), expected)
    with mxinspect.Extractor(halved) as ours, mxinspect.Extractor(demo, "fc7") as source:
        assert_close(ours.embed(SAMPLES / "7")["fc7"], source.embed(SAMPLES / "7")["fc7"], 2e-3)


def test_a_halved_checkpoint_keeps_the_task_that_its_weights_show(corpus, tmp_path):
    mxinspect.export(mxinspect.load(corpus / "wild/lmk21"), tmp_path / "net", dtype="float16")
    assert mxinspect.load(tmp_path / "net").info().task == "regression"


def test_the_error_is_measured_although_a_loss_needs_labels(corpus, cli, tmp_path):
    model = corpus / "trained/cnocr-densenet-gru"
    assert "an error of" in cli("export", model, "--dtype", "float16", "-o", tmp_path / "net").err


@pytest.mark.parametrize("options", [{}, {"raw_images": True, "l2": True}, {"dynamic": True}])
def test_halved_onnx_is_half_the_size_and_takes_the_same_input(demo, tmp_path, caplog, options):
    caplog.set_level("INFO", "mxinspect")
    (whole,), (half,) = (
        mxinspect.export(demo, tmp_path / f"{dtype}.onnx", "relu3_2", dtype=dtype, **options)
        for dtype in ("float32", "float16")
    )
    assert half.stat().st_size < 0.55 * whole.stat().st_size
    assert "against float32 in relu3_2_output" in caplog.text
    data = pixels(2, 30, 40, 3).astype(np.uint8) if "raw_images" in options else DATA
    assert_close(*(run_onnx(x, data)["relu3_2_output"] for x in (half, whole)), 2e-3)


@pytest.mark.parametrize("name", ["net", "net.onnx"])
def test_arrays_that_float16_cannot_hold_stay_in_float32(tmp_path, caplog, name):
    x = dense("fine", dense("tiny", dense("large", variable("data"), 4), 4), 4)
    x = apply("broadcast_add", "sum", x, variable("ids"))
    weights = {"large_weight": noise(4, 4) * 1e6, "tiny_weight": noise(4, 4) * 1e-7}
    model = model_of(x, **weights, fine_weight=noise(4, 4), ids=np.float32([[0, 1, 2, 2049]]))
    path, *_ = mxinspect.export(model, tmp_path / name, shape=(2, 4), dtype="float16")
    assert "Keeping large_weight, tiny_weight, ids in float32" in caplog.text
    data = noise(2, 4)
    found = (
        run_onnx(path, data) if name == "net.onnx" else forward(mxinspect.load(path), "sum", data)
    )
    assert_close(found["sum_output"], forward(model, "sum", data)["sum"], 1e-6)


def test_a_large_error_is_a_warning_and_infinity_an_error(tmp_path, caplog):
    data, close = variable("data"), np.float32([[1.0001]])
    gap = apply("elemwise_sub", "gap", dense("a", data, 1), dense("b", data, 1))
    model = model_of(apply("reciprocal", "inverse", gap), a_weight=close, b_weight=close.round())
    mxinspect.export(model, tmp_path / "gap", "gap", shape=(1, 1), dtype="float16")
    assert "This error is large" in caplog.text
    with pytest.raises(mxinspect.OutputError, match="NaN or infinite"):
        mxinspect.export(model, tmp_path / "net", shape=(1, 1), dtype="float16")
    assert not [*tmp_path.glob("net*")]


@pytest.mark.parametrize(
    ("name", "dtype", "words"), [("net.py", "float16", "net.half()"), ("net", "int8", "no dtype")]
)
def test_other_formats_and_types_are_refused(cli, tmp_path, name, dtype, words):
    outcome = cli("export", ROOT / "models/model", "--dtype", dtype, "-o", tmp_path / name)
    assert outcome.status
    assert words in outcome.err
    assert not [*tmp_path.iterdir()]


def test_a_confident_softmax_does_not_hide_the_error(cli, tmp_path):
    err = cli("export", "model-0000", "--dtype", "float16", "-o", tmp_path / "half").err
    error, layer = re.search(r"an error of (\S+) against float32 in (\S+)", err).groups()
    assert layer == "fc8_output"
    assert 1e-5 < float(error) < 1e-2
