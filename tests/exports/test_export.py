"""Exports, checked in the plain runtimes that they are for."""

import numpy as np
import onnx
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.onnx_session import onnxruntime
from mxinspect.exports import onnx_file as exporting
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from tests.networks import apply, model_of, variable
from tests.support import assert_close


def pixels(*shape):
    return np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)


def run_onnx(path, data):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"data": data}), strict=True))


def run_mxnet(mx, prefix, data):
    symbol, arg_params, aux_params = mx.model.load_checkpoint(str(prefix), 0)
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", data.shape)], for_training=False)
    module.set_params(arg_params, aux_params)
    module.forward(mx.io.DataBatch([mx.nd.array(data)]))
    return module.get_outputs()[0].asnumpy()


def forward(model, layers, data):
    with mxinspect.Extractor(model, layers) as extractor:
        return extractor.forward({"data": data})


def test_mobilefacenet_matches_mxnet_at_batch_1_and_5(mx, corpus, cli, tmp_path):
    prefix = corpus / "trained/mobilefacenet-y1/model"
    assert cli("export", prefix, "--layer", "fc1", "-o", tmp_path / "net.onnx").status == 0
    for rows in (1, 5):
        data = pixels(rows, 3, 112, 112)
        assert_close(
            run_onnx(tmp_path / "net.onnx", data)["fc1_output"], run_mxnet(mx, prefix, data)
        )


def test_onnx_has_mxnets_names_and_a_named_batch_axis(demo, tmp_path):
    layers = ["relu6_output", "drop6_output", "softmax_output"]
    (path,) = mxinspect.export(demo, tmp_path / "net.onnx", layers)
    graph = onnx.load(path).graph
    assert [value.name for value in graph.input] == ["data"]
    assert {v.type.tensor_type.shape.dim[0].dim_param for v in (*graph.input, *graph.output)} == {
        "batch"
    }
    assert {"conv1_1_output", "fc8_output"} <= {node.output[0] for node in graph.node}
    assert "fc6_weight" in {tensor.name for tensor in graph.initializer}
    data = pixels(4, 1, 28, 28)
    results = run_onnx(path, data)
    for layer, rows in forward(demo, layers, data).items():
        assert_close(results[layer], rows)


def test_layers_of_one_name_keep_their_own_values(tmp_path):
    data = Entry(Node("data"))
    unused, second = (Node.apply("_mul_scalar", "same", data, scalar=n) for n in (2, 3))
    third = Node.apply("_mul_scalar", "same", second, scalar=5)
    model = mxinspect.Model(Checkpoint(Graph((unused, third))))
    layers = ["same_output#2", "same_output#3"]
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", layers, shape=(1, 1))
    results = run_onnx(path, np.ones((1, 1), np.float32))
    assert {name: x.item() for name, x in results.items()} == dict(
        zip(layers, (3, 15), strict=True)
    )


def test_weights_past_the_size_limit_go_to_external_data(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_ONE_FILE_BYTES", 100_000)
    path, data_path = mxinspect.export(demo, tmp_path / "net.onnx", "fc7")
    assert path.stat().st_size < 50_000 < data_path.stat().st_size
    data = pixels(2, 1, 28, 28)
    assert_close(run_onnx(path, data)["fc7_output"], forward(demo, "fc7", data)["fc7_output"])


def test_mxnet_loads_a_truncated_checkpoint(mx, demo, tmp_path):
    _, params, _ = mxinspect.export(demo, tmp_path / "cut", "fc6")
    assert not any("fc7" in name for name in mx.nd.load(str(params)))
    data = pixels(2, 1, 28, 28)
    assert_close(run_mxnet(mx, tmp_path / "cut", data), forward(demo, "fc6", data)["fc6_output"])


@pytest.mark.parametrize("name", ["net.onnx", "cut"])
def test_an_existing_export_is_replaced_only_on_request(demo, tmp_path, name):
    mxinspect.export(demo, tmp_path / name)
    with pytest.raises(mxinspect.MxinspectError, match="overwrite=True"):
        mxinspect.export(demo, tmp_path / name, "fc6")
    assert mxinspect.export(demo, tmp_path / name, "fc6", overwrite=True)


@pytest.mark.parametrize(
    ("name", "layer"), [("mtcnn-det3", "conv3"), ("residual-legacy", "flatten")]
)
def test_a_cut_checkpoint_gets_the_preprocessing_of_its_source(corpus, tmp_path, name, layer):
    source = mxinspect.load(corpus / "trained" / name)
    mxinspect.export(source, tmp_path / "cut", layer)
    rows = []
    for model in (mxinspect.load(tmp_path / "cut"), source):
        with mxinspect.Extractor(model, layer if model is source else None) as extractor:
            rows.extend(extractor.embed([corpus / "images/photos/chelsea.png"]).values())
    assert_close(*rows)


def test_an_operator_with_no_onnx_form_is_named(corpus, tmp_path):
    with pytest.raises(mxinspect.MxinspectError, match=r"CTCLoss.* cannot be converted to ONNX"):
        mxinspect.export(
            mxinspect.load(corpus / "trained/cnocr-densenet-gru"), tmp_path / "n.onnx", "makeloss0"
        )


def test_a_layer_that_takes_no_input_exports(demo, tmp_path):
    (path,) = mxinspect.export(demo, tmp_path / "net.onnx", "fc7_bias")
    (bias,) = onnxruntime.InferenceSession(path).run(None, {})
    assert_close(bias, demo.get_params()[0]["fc7_bias"])


@pytest.mark.parametrize(("opset", "ir_version"), [(11, 6), (13, 7), (17, 8), (None, 8)])
def test_an_opset_comes_with_the_ir_version_of_its_time(demo, tmp_path, opset, ir_version):
    options = {"start": "pool1", "dtype": "float16", "l2": True, "opset": opset}
    (path,) = mxinspect.export(demo, tmp_path / "net.onnx", **options)
    model = onnx.load(path)
    assert (model.opset_import[0].version, model.ir_version) == (opset or 18, ir_version)


def test_a_layer_that_needs_a_newer_opset_is_named(tmp_path):
    model = model_of(apply("BilinearSampler", "warp", variable("data"), variable("grid")))
    shape = {"data": (1, 3, 4, 4), "grid": (1, 2, 4, 4)}
    with pytest.raises(mxinspect.MxinspectError, match=r"layer warp .* opset=16 or later"):
        mxinspect.export(model, tmp_path / "net.onnx", shape=shape, opset=11)
    assert not list(tmp_path.iterdir())
    assert mxinspect.export(model, tmp_path / "net.onnx", shape=shape, opset=16)
