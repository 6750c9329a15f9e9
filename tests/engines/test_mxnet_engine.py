"""The mxnet engine avoids the traps of MKLDNN and of Module."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.mxnet_engine import DYNAMIC_SHAPE_OPERATORS
from mxinspect.engines.network import Precision
from mxinspect.engines.placement import ENGINES
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, DeviceMemoryError, UnsupportedError, UsageError
from mxinspect.graph.graph import Graph
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import ROOT, SAMPLES, assert_close

pytestmark = pytest.mark.usefixtures("mx")

DIGITS = noise(5, 1, 28, 28) * 80


@pytest.mark.parametrize("host", ["", "numpy.bool = bool; import mxnet"], ids=["ours", "hosts"])
def test_layers_inside_a_fusable_chain_are_right_whoever_imports_mxnet(demo, tmp_path, host):
    layers = ["bn1_1_output", "relu1_1_output", "fc7_output", "relu7_output"]
    script = (
        f"import sys, numpy, mxinspect\n{host}\n"
        "model = mxinspect.load('models/model-0000')\n"
        f"extractor = mxinspect.Extractor(model, {layers}, engine='mxnet')\n"
        "numpy.savez(sys.argv[2], **extractor.forward({'data': numpy.load(sys.argv[1])}))"
    )
    np.save(tmp_path / "in.npy", DIGITS)
    users = {key: value for key, value in os.environ.items() if not key.startswith("MXNET_")}
    command = [sys.executable, "-c", script, tmp_path / "in.npy", tmp_path / "out.npz"]
    done = subprocess.run(command, cwd=ROOT, env=users, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert host or done.stdout + done.stderr == ""
    with mxinspect.Extractor(demo, layers) as extractor, np.load(tmp_path / "out.npz") as saved:
        for layer, expected in extractor.forward({"data": DIGITS}).items():
            assert_close(saved[layer], expected)


def test_a_graph_with_a_label_takes_changing_batches_and_keeps_earlier_results(demo):
    (expected,) = forward(demo, {"data": DIGITS})
    parts = [slice(0, 3), slice(2, 5), slice(0, 2), slice(1, 5), slice(1, 4)]
    with mxinspect.Extractor(demo, "softmax", engine="mxnet") as extractor:
        results = [extractor.forward({"data": DIGITS[part]})["softmax_output"] for part in parts]
    for part, rows in zip(parts, results, strict=True):
        assert_close(rows, expected[part])


def product(**attrs):
    inputs = variable("data"), variable("fc_weight")
    head = apply("FullyConnected", "fc", *inputs, num_hidden=2, no_bias=True, **attrs)
    model = model_of(head, fc_weight=noise(2, 3))
    return forward(model, {"data": np.eye(3)}, engine="mxnet")[0]


def test_a_tuning_hint_of_another_build_is_dropped():
    assert_close(product(cublas_algo_fwd_prec="None"), noise(2, 3).T)


def test_any_other_unknown_attribute_is_an_error():
    with pytest.raises(
        DeviceError, match=r"on cpu: Cannot find argument 'halve' in operator Fully"
    ):
        product(halve=True)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_weights_stored_in_a_narrow_type(dtype):
    stored = np.array([[1, -128, 127]], dtype)
    weight = apply("Cast", "wide", variable("fc_weight"), dtype="float32")
    head = apply("FullyConnected", "fc", variable("data"), weight, num_hidden=1, no_bias=True)
    (rows,) = forward(model_of(head, fc_weight=stored), {"data": np.eye(3)}, engine="mxnet")
    assert rows.T.tolist() == stored.tolist()


def test_a_numpy_shape_graph_gives_a_scalar_and_leaves_the_mode_off(mx):
    total = apply("_np_sum", "total", dense("fc", variable("data"), 2))
    model = mxinspect.Model(Checkpoint(Graph((total,), True), {"fc_weight": np.ones((2, 3), "f")}))
    (result,) = forward(model, {"data": np.ones((4, 3))}, engine="mxnet")
    assert (result.shape, result) == ((), 24)
    assert not mx.is_np_shape()


def test_a_gpu_worker_binds_on_its_own_context(mx, demo, monkeypatch):
    asked = []
    monkeypatch.setattr(mx, "gpu", lambda index: asked.append(index) or mx.cpu(index))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    network, options = Cut(view_of(demo), ["fc7"]).bind(), Resources()
    rows = ENGINES["mxnet"](network, Precision(), "cuda:3", options).run({"data": DIGITS})[
        "fc7_output"
    ]
    assert asked == [3]
    assert_close(rows, forward(demo["fc7"], {"data": DIGITS})[0])
    with pytest.raises(UsageError, match="cannot limit its GPU memory"):
        ENGINES["mxnet"](network, Precision(), "cuda:3", replace(options, gpu_memory_fraction=0.5))


def test_mxnet_running_out_of_memory_is_recognised(mx, demo, monkeypatch):
    def bind(*_, **__):
        raise mx.MXNetError("Traceback:\n  File a.cc\nMXNetError: cudaMalloc failed: out of memory")

    monkeypatch.setattr(mx.mod.Module, "bind", bind)
    extractor = mxinspect.Extractor(demo, "fc7", engine="mxnet")
    with extractor, pytest.raises(DeviceMemoryError, match="cudaMalloc failed"):
        extractor.embed(SAMPLES)


@pytest.mark.parametrize("engine", ["mxnet", "onnxruntime"])
def test_a_region_of_no_image_gives_zeros_and_spoils_no_other(engine):
    settings = {"pooled_size": (2, 2), "spatial_scale": 0.5}
    model = model_of(apply("_contrib_ROIAlign", "roi", *map(variable, ["x", "rois"]), **settings))
    inputs = {"x": np.ones((1, 3, 8, 8)), "rois": np.float32([[0, 2, 2, 9, 9], *[[-1] * 5] * 3])}
    (pooled,) = forward(model, inputs, engine=engine)
    assert_close(pooled, np.broadcast_to(np.reshape([1, 0, 0, 0], (4, 1, 1, 1)), (4, 3, 2, 2)))


@pytest.mark.parametrize("engine", ["auto", "mxnet"])
@pytest.mark.parametrize("op", sorted(DYNAMIC_SHAPE_OPERATORS))
def test_an_operator_with_a_dynamic_shape_is_refused_by_name(op, engine, caplog):
    before = apply("relu", "before", variable("data", __shape__="(1, 4)"))
    model = model_of(apply(op, "odd", before))
    with pytest.raises(UnsupportedError, match=r"is before_output\..*odd .*not known in advance"):
        forward(model, {"data": noise(2, 4)}, engine=engine)
    assert "Running on MXNet" not in caplog.text
    assert model.info().engines["mxnet"].unsupported


def test_an_error_of_mxnet_has_no_time_or_source_line():
    model = model_of(apply("_linalg_inverse", "inverse", variable("data")))
    with pytest.raises(DeviceError, match="Error in operator inverse: Check failed"):
        forward(model, {"data": noise(2, 4)})
