"""The corpus's convolutional models at opset 11, in ONNX Runtime and OpenCV, against live MXNet.

A varied sample runs by default, and all with `scripts/test --exhaustive`.
"""

from itertools import combinations

import cv2
import onnx
import pytest

import mxinspect
from mxinspect.checks.decisions import find_decision_inputs, is_quantised
from mxinspect.engines.base import Goal
from mxinspect.engines.onnx_session import onnxruntime, open_onnx_file
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.similarity import relative_error
from tests.engines.test_corpus_numbers import MODELS, reference
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import CORPUS, EXHAUSTIVE, assert_close

QUICK = "mtcnn-det1 gluoncv-cifar-resnet20-v1 shufflenet-v2-antispoof cnocr-densenet-gru".split()
NAMES = [
    name
    for name, entry in MODELS.items()
    if name in QUICK or (EXHAUSTIVE and "Convolution" in (CORPUS / entry["path"]).read_text())
]
# OpenCV cannot load their recurrent layers or their suppression.
NOT_FOR_OPENCV = """cnocr-densenet-gru ssd-resnet50-sagemaker-train ssd512-vgg16-gluoncv
    yolo3-mobilefacedet mask-rcnn-resnet18 crnn-cnocr-v1""".split()


def run_in_opencv(path, inputs, is_int8=False):
    net = cv2.dnn.readNetFromONNX(str(path))
    if cv2.__version__.startswith("4."):  # OpenCV 5 loses the network if fusion is turned off
        net.enableWinograd(not is_int8)  # its inexact sums would round to other integers
        net.enableFusion(all(x.ndim < 5 for x in inputs.values()))  # it fails on 3-D convolutions
    for name, array in inputs.items():
        net.setInput(array, name)
    return net.forward([output.name for output in onnx.load(path).graph.output])


def assert_all_close(runtime, results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours, theirs)
        print(f"{runtime} error {relative_error(ours, theirs):.1e}")


@pytest.mark.parametrize("name", NAMES)
def test_opset_11_equals_mxnet(mx, corpus, name, tmp_path):
    model, inputs, expected, _ = reference(mx, name)
    graph = Cut(view_of(model), list(expected)).graph
    inputs = {key: array for key, array in inputs.items() if key in MODELS[name]["inputs"]}
    ends = (x for x in expected if not graph.readers[graph.find(x).node])
    # As in an export with no --layer, the outputs that need a label are left out.
    layers = [x for x in ends if all(y.name in inputs for y in Cut(view_of(model), x).inputs)]
    shapes = {key: array.shape for key, array in inputs.items()}
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", layers, shape=shapes, opset=11)
    onnx.checker.check_model(path, full_check=True)
    network = Cut(view_of(model), layers).bind(shapes)
    is_int8 = any(map(is_quantised, graph.nodes))
    if find_decision_inputs(network) and not is_int8:
        # Rounding can tip a choice of boxes. tests/engines compares this Program with MXNet.
        expected = run_in_onnxruntime(network, inputs, Goal.REFERENCE)
        results = open_onnx_file(path)(inputs)
    else:
        results = onnxruntime.InferenceSession(path).run(None, inputs)
    wanted = [expected[layer] for layer in layers]
    assert_all_close("ONNX Runtime", results, wanted)
    if name not in NOT_FOR_OPENCV:
        assert_all_close("OpenCV", run_in_opencv(path, inputs, is_int8), wanted)
    path.unlink()  # some take half a gigabyte


@pytest.mark.parametrize("options", [{}, {"flip": True}, {"dtype": "float16"}])
def test_opencv_computes_the_steps_that_are_rewritten_for_it(tmp_path, options):
    data = variable("data")
    pooled = apply("Pooling", "pool", data, kernel=(3, 3), pad=(1, 1), pool_type="avg")
    scaled = apply("broadcast_mul", "scaled", pooled, apply("mean", "mean", data, keepdims=True))
    tiled = apply("tile", "tiled", scaled, reps=(1, 2, 1, 3))
    model = model_of(dense("fc", tiled, 4), fc_weight=noise(4, 360))
    inputs = {"data": 1 + noise(2, 3, 4, 5)}
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(1, 3, 4, 5), **options)
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    assert_all_close("OpenCV", run_in_opencv(path, inputs), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_opencv_runs_retinaface(corpus, tmp_path, version):
    model = mxinspect.load(corpus / f"faces/retinaface-v{version}")
    inputs = {"data": 127 + 60 * noise(1, 3, 96, 128)}
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(1, 3, 96, 128), opset=11)
    assert_all_close("OpenCV", run_in_opencv(path, inputs), forward(model, inputs))


@pytest.mark.parametrize("rows", [1, 2])
def test_opencv_reduces_over_any_axes(tmp_path, rows):
    data, inputs = variable("data"), {"data": noise(rows, 3, 4, 5, 6)}
    heads = [apply("Pooling", "pool", data, global_pool=True, pool_type="avg")]
    for axes in (x for count in range(1, 5) for x in combinations(range(1, 5), count)):
        heads.append(apply("sum", f"sum{len(heads)}", data, axis=axes, keepdims=True))
    model = model_of(*heads)
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(1, 3, 4, 5, 6), opset=11)
    assert_all_close("OpenCV", run_in_opencv(path, inputs), forward(model, inputs))


def test_opencv_runs_a_residual_block_of_3d_convolutions(tmp_path):
    data, inputs = variable("data"), {"data": noise(2, 3, 4, 5, 6)}
    settings = {"kernel": (3, 3, 3), "pad": (1, 1, 1), "num_filter": 3, "no_bias": True}
    first, second = (apply("Convolution", x, data, variable(f"{x}_w"), **settings) for x in "ab")
    joined = apply("relu", "out", apply("elemwise_add", "sum", first, second))
    model = model_of(joined, a_w=noise(3, 3, 3, 3, 3), b_w=noise(3, 3, 3, 3, 3) ** 2)
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(2, 3, 4, 5, 6), opset=11)
    assert_all_close("OpenCV", run_in_opencv(path, inputs), forward(model, inputs))
