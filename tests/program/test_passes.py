"""Each pass changes the Program as it should, and leaves the results as they were."""

from collections import Counter

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.onnx_session import open_session
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.program.passes import optimise
from mxinspect.program.passes.batch_norm import fold_batch_norm
from mxinspect.program.passes.constants import fold_constants
from mxinspect.program.passes.denormals import flush_denormals
from mxinspect.program.passes.prelu import expand_prelu
from mxinspect.program.passes.quantise import list_quantised_values, quantise
from mxinspect.program.passes.strides import advance_strides
from mxinspect.program.passes.winograd import use_winograd
from tests.support import assert_close

DATA = Entry(Node("data"))


def lowered(heads, shape):
    graph = Graph(tuple(heads))
    model = mxinspect.Model(Checkpoint(graph, seeded_weights(graph, shape)))
    return Cut(view_of(model), None, shape).bind().program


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
    before = Cut(view_of(model), None, shape).bind().program
    after = expand_prelu(optimise(before), blocked)
    assert "PRelu" not in operators(after)
    assert_same_results(before, after, shape)


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_prelu_leaves_a_factor_to_the_convolution_that_reads_it(groups):
    net, shape = Net(), (1, 16, 5, 5)
    active = net.add("LeakyReLU", DATA, name="act", act_type="prelu")
    before = lowered([net.conv(active, 32, 3, num_group=groups)], shape)
    before.constants["act_gamma"][:6] = [0, 1, 3, -0.5, 0.999999, 1.000001]
    after = expand_prelu(optimise(before), blocked=True)
    assert operators(after) == {"Conv": 2, "Relu": 1, "Add": 1}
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


def bottleneck(net):
    x = net.relu(net.conv(DATA, 16, 3))
    y = net.conv(net.relu(net.conv(net.relu(net.conv(x, 8, 1)), 8, 3)), 16, 1)
    return net.relu(net.add("elemwise_add", y, x))


def strides(program):
    return [step.attrs["strides"][0] for step in program.steps if step.op == "Conv"]


@pytest.mark.parametrize("size", [(8, 8), (7, 10), (1, 5)])
def test_a_stride_moves_back_through_the_block_before_it(size):
    net, shape = Net(), (1, 4, *size)
    x = bottleneck(net)
    before = lowered([net.conv(x, 8, 1, 2), net.conv(x, 32, 1, 2)], shape)
    after = advance_strides(before)
    assert (strides(before), strides(after)) == ([1, 1, 1, 1, 2, 2], [1, 1, 2, 1, 1, 1])
    assert_same_results(before, after, shape)


@pytest.mark.parametrize(
    "other",
    [
        lambda net, x: x,
        lambda net, x: net.conv(x, 8, 1),
        lambda net, x: net.conv(x, 8, 3, 2),
        lambda net, x: net.add("Convolution", x, num_filter=8, kernel=(1, 1), stride=(2, 1)),
        lambda net, x: net.add(
            "Convolution", x, num_filter=8, kernel=(1, 1), stride=(2, 2), pad=(1, 1)
        ),
    ],
)
def test_a_stride_stays_if_the_other_pixels_are_read_too(other):
    net = Net()
    x = bottleneck(net)
    before = lowered([net.conv(x, 8, 1, 2), other(net, x)], (1, 4, 8, 8))
    assert advance_strides(before).steps == before.steps


def test_moving_a_stride_changes_no_int8_result():
    """So that a run continues with the calibration that it has stored."""
    net, shape = Net(), (1, 4, 9, 9)
    before = lowered([net.conv(bottleneck(net), 8, 1, 2)], shape)
    rectified = {step.output for step in before.steps if step.op == "Relu"}
    ranges = {
        value: (0 if value in rectified else -6, 6 + index)
        for index, value in enumerate(list_quantised_values(before))
    }
    feed = {"data": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    expected, actual = (
        open_session(quantise(program, ranges), 1).run(None, feed)[0]
        for program in (before, advance_strides(before))
    )
    assert len(np.unique(expected)) > 20
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("size", [(7, 7), (12, 12), (14, 14), (5, 16), (13, 18), (37, 45)])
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
