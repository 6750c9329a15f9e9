"""Each pass changes the Program as it should, and leaves the results as they were."""

import json
from collections import Counter

import h5py
import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.onnx_engine import open_session
from mxinspect.extraction import calibration
from mxinspect.extraction.binding import Cut
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.program.passes import optimise
from mxinspect.program.passes.batch_norm import fold_batch_norm
from mxinspect.program.passes.constants import fold_constants
from mxinspect.program.passes.denormals import flush_denormals
from mxinspect.program.passes.prelu import expand_prelu
from mxinspect.program.passes.winograd import use_winograd
from tests.support import SAMPLES, assert_close, read_output, stop_after

DATA = Entry(Node("data"))


def lowered(heads, shape):
    graph = Graph(tuple(heads))
    model = mxinspect.Model(Checkpoint(graph, seeded_weights(graph, shape)))
    return Cut(model, None, shape).bind().program


def operators(program):
    return Counter(step.op for step in program.steps)


def assert_same_results(before, after, shape):
    for rows in (1, 3):
        feed = {"data": np.random.default_rng(0).normal(size=(rows, *shape[1:])).astype(np.float32)}
        expected = open_session(before, 1, optimised=False).run(None, feed)
        for ours, theirs in zip(open_session(after, 1).run(None, feed), expected, strict=True):
            assert_close(ours, theirs, 1e-5)


@pytest.mark.parametrize("no_bias", [False, True])
def test_batch_norm_folds_into_its_convolution(no_bias):
    net, shape = Net(), (1, 4, 6, 6)
    before = lowered([net.norm(net.conv(DATA, 6, 3, num_group=2, no_bias=no_bias))], shape)
    after = fold_batch_norm(before)
    assert operators(after) == {"Conv": 1}
    assert_same_results(before, after, shape)


def test_batch_norm_stays_when_the_convolution_is_wanted_too():
    net, shape = Net(), (1, 4, 6, 6)
    conv = net.conv(DATA, 6, 3)
    before = lowered([conv, net.norm(conv)], shape)
    assert operators(fold_batch_norm(before)) == operators(before)


def test_steps_on_weights_alone_are_evaluated():
    net, shape = Net(), (1, 4, 6, 6)
    before = lowered([net.add("LeakyReLU", DATA, act_type="prelu")], shape)
    after = fold_constants(before)
    assert (len(before.steps), operators(after)) == (2, {"PRelu": 1})
    assert_same_results(before, after, shape)


@pytest.mark.parametrize("blocked", [False, True])
@pytest.mark.parametrize("slopes", [[0.25], [0.1, -0.5, 1, 0] * 4, [0.1, -0.5, 3, 0] * 4])
def test_prelu_is_spelled_without_prelu(slopes, blocked):
    head = Node.apply("LeakyReLU", "act", DATA, Entry(Node("gamma")), act_type="prelu")
    model, shape = (
        mxinspect.Model(Checkpoint(Graph((head,)), {"gamma": np.float32(slopes)})),
        (1, 16, 5, 5),
    )
    before = Cut(model, None, shape).bind().program
    after = expand_prelu(optimise(before), blocked)
    assert "PRelu" not in operators(after)
    assert_same_results(before, after, shape)


def test_negligible_weights_become_zero_and_no_others():
    shape = (1, 4, 6, 6)
    program = lowered([Net().conv(DATA, 6, 3, name="conv")], shape)
    weight = program.constants["conv_weight"]
    weight[0] *= np.float32(1e-39)
    weight[1] *= np.float32(1e-20)
    after = flush_denormals(program)
    assert weight[0].any()
    assert not after.constants["conv_weight"][0].any()
    assert np.array_equal(after.constants["conv_weight"][1:], weight[1:])
    assert_same_results(program, after, shape)


@pytest.mark.parametrize("size", [(12, 12), (14, 14), (13, 18), (37, 45)])
def test_winograd_gives_the_results_of_direct_convolution(size):
    net, shape = Net(), (1, 64, *size)
    x = DATA
    for _ in range(2):
        inner = net.add("LeakyReLU", net.conv_norm(net.norm(x), 128, 3), act_type="prelu")
        x = net.add("elemwise_add", net.conv_norm(inner, 64, 3), x)
    last = net.relu(net.conv(x, 80, 3, no_bias=True))
    halved = net.add("Pooling", last, kernel=(2, 2), stride=(2, 2))
    overhung = net.add("Pooling", last, kernel=(2, 2), stride=(2, 2), pooling_convention="full")
    mixed = net.add("elemwise_add", last, net.conv(inner, 80, 3))
    before = lowered([inner, halved, overhung, net.add("sigmoid", mixed)], shape)
    after = use_winograd(optimise(before))
    assert "Conv" not in operators(after)
    assert_same_results(before, after, shape)


@pytest.mark.parametrize(
    "attrs", [{"stride": (2, 2)}, {"dilate": (2, 2)}, {"num_group": 2}, {"pad": (0, 0)}]
)
def test_winograd_leaves_other_convolutions_alone(attrs):
    settings = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 256} | attrs
    program = lowered([Net().add("Convolution", DATA, **settings)], (1, 256, 14, 14))
    assert operators(use_winograd(program)) == {"Conv": 1}


def test_winograd_can_be_turned_off(monkeypatch, demo):
    monkeypatch.setattr("mxinspect.engines.onnx_engine.use_winograd", lambda _: 1 / 0)
    with mxinspect.Extractor(demo, "fc7", winograd=False) as extractor:
        assert len(extractor.embed(SAMPLES / "1")["fc7_output"]) == 10
    with pytest.raises(ZeroDivisionError), mxinspect.Extractor(demo, "fc7") as extractor:
        extractor.embed(SAMPLES / "1")


def mean_cosine(model, layer, inputs, **options):
    rows = []
    for precision in ("int8", "fp32"):
        with mxinspect.Extractor(
            model, layer, precision=precision, l2=True, **options
        ) as extractor:
            rows.extend(extractor.embed(inputs).values())
    assert not np.array_equal(*rows)
    return (rows[0] * rows[1]).sum() / len(rows[0])


def test_int8_stays_close_on_the_demo(demo):
    assert mean_cosine(demo, "fc7", SAMPLES) > 0.99


def test_int8_stays_close_on_the_cifar_resnet(corpus):
    model = mxinspect.load(corpus / "trained/gluoncv-cifar-resnet20-v1")
    photos = corpus / "images/photos"
    assert mean_cosine(model, "cifarresnetv10_pool0_fwd", photos, shape=(1, 3, 32, 32)) >= 0.99


def test_int8_is_the_same_after_a_resume(demo, tmp_path, monkeypatch):
    def extract(name, **options):
        mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / name, precision="int8", **options)
        return read_output(tmp_path / name)[0]

    undisturbed = extract("whole.h5")
    with stop_after(monkeypatch, batches=2):
        extract("resumed.h5", batch_size=7)
    monkeypatch.setattr(calibration, "SAMPLE_SIZE", 5)  # calibrating again would show
    assert np.array_equal(extract("resumed.h5"), undisturbed)
    with h5py.File(tmp_path / "resumed.h5") as file:
        assert 0.99 < json.loads(file.attrs["int8_cosine"])["fc7_output"] < 1


def test_int8_warns_when_it_is_poor(demo, caplog, monkeypatch):
    monkeypatch.setattr("mxinspect.program.passes.quantise._WEIGHT_LIMIT", 1)
    assert mean_cosine(demo, "fc7", SAMPLES) < 0.99
    assert "That is poor" in caplog.text


def test_an_int8_warm_up_does_not_calibrate_later_calls(demo):
    images, faint = SAMPLES / "3", np.zeros((2, 1, 28, 28), np.float32)
    tensors = {"data": np.random.default_rng(0).uniform(0, 255, faint.shape)}
    with mxinspect.Extractor(demo, "fc7", precision="int8") as fresh:
        expected = [fresh.embed(images), fresh.forward(tensors)]
    with mxinspect.Extractor(demo, "fc7", precision="int8") as warmed:
        warmed.embed(list(faint[:, 0].astype(np.uint8)) * 5)
        warmed.forward({"data": faint})
        for ours, theirs in zip(
            [warmed.embed(images), warmed.forward(tensors)], expected, strict=True
        ):
            assert np.array_equal(ours["fc7_output"], theirs["fc7_output"])
