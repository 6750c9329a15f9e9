"""One row per input from awkward graphs, or a refusal; and cuts that only MXNet can compute."""

import logging
from itertools import count

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.engines import placement
from mxinspect.errors import LayerError, UnsupportedError
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.planning.row_layout import _find_layouts_by_trial, find_row_layouts
from tests.support import assert_close

COUNT = 7  # not a multiple of any batch size here


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class Net:
    """A symbol with seeded weights, in mxinspect and in MXNet."""

    def __init__(self, mx, symbol, **shapes):
        self.mx, self.symbol, self.layer = mx, symbol, symbol.list_outputs()[0]
        found = zip(symbol.list_arguments(), symbol.infer_shape(**shapes)[0], strict=True)
        self.weights = {name: draw(*shape) / 2 for name, shape in found if name not in shapes}
        self.model = mxinspect.Model(Checkpoint(parse_symbol(symbol.tojson()), self.weights))

    def expected(self, **inputs):
        arrays = {name: self.mx.nd.array(x) for name, x in (self.weights | inputs).items()}
        return self.symbol.eval(**arrays)[0].asnumpy()

    def embed(self, samples, **options):
        with mxinspect.Extractor(self.model, self.layer, batch_size=3, **options) as extractor:
            return extractor.embed(iter(samples))[self.layer]

    def forward(self, inputs, **options):
        with mxinspect.Extractor(self.model, self.layer, **options) as extractor:
            return extractor.forward(inputs)[self.layer]


def dense(mx, data, name="fc", **attrs):
    return mx.sym.FullyConnected(data, num_hidden=3, name=name, **attrs)


def lstm(mx, steps):
    return mx.gluon.rnn.LSTM(3, input_size=4, bidirectional=True, prefix="lstm_")(steps)


def test_several_inputs_stay_paired(mx):
    symbol = dense(mx, mx.sym.var("left"), "a") * dense(mx, mx.sym.var("right"), "b")
    inputs = {"left": draw(COUNT, 4), "right": draw(COUNT, 2, 5)}
    net = Net(mx, symbol, left=(1, 4), right=(1, 2, 5))
    samples = [{name: array[row] for name, array in inputs.items()} for row in range(COUNT)]
    assert_close(net.embed(samples), net.expected(**inputs))


def test_label_of_a_loss_is_not_asked_for(mx):
    symbol = mx.sym.SoftmaxOutput(dense(mx, mx.sym.var("data")), mx.sym.var("answer"))
    net, data = Net(mx, symbol, data=(1, 4), answer=(1,)), draw(COUNT, 4)
    assert_close(net.embed(data), net.expected(data=data, answer=np.zeros(COUNT)))


def test_label_that_a_layer_reads_is_an_input(mx):
    label = mx.sym.var("label")
    margin = dense(mx, mx.sym.var("data")) - mx.sym.one_hot(label, 3)
    net = Net(mx, mx.sym.SoftmaxOutput(margin, label), data=(1, 4), label=(1,))
    data, labels = draw(COUNT, 4), np.arange(COUNT, dtype=np.float32) % 3
    samples = [{"data": row, "label": answer} for row, answer in zip(data, labels, strict=True)]
    assert_close(net.embed(samples), net.expected(data=data, label=labels))


@pytest.mark.parametrize("steps", [3, 5])  # as many as the batch has rows, and not
@pytest.mark.parametrize("engine", ["onnxruntime", "mxnet"])
def test_time_major_layer_comes_back_with_its_rows_first(mx, steps, engine):
    net = Net(mx, lstm(mx, mx.sym.var("data").swapaxes(0, 1)), data=(1, steps, 4))
    data = draw(COUNT, steps, 4)
    assert_close(net.embed(data, engine=engine), net.expected(data=data).swapaxes(0, 1))


def test_time_major_input_is_batched_along_its_second_axis(mx):
    net, data = Net(mx, lstm(mx, mx.sym.var("data")), data=(5, 1, 4)), draw(COUNT, 5, 4)
    assert_close(net.embed(data), net.expected(data=data.swapaxes(0, 1)).swapaxes(0, 1))


@pytest.mark.parametrize("target", [(4, 6), (4, -1)])
@pytest.mark.parametrize("shape", [None, (4, 2, 3)])
def test_batch_fixed_in_a_reshape_takes_any_number_of_inputs(mx, target, shape):
    net = Net(mx, dense(mx, mx.sym.var("data").reshape(target)), data=(4, 2, 3))
    data = draw(8, 2, 3)
    expected = np.concatenate([net.expected(data=half) for half in np.split(data, 2)])
    assert_close(net.embed(data[:COUNT], shape=shape), expected[:COUNT])


MIXING = {
    "sum": (lambda sym, x: x.sum(axis=0), "gives it the shape"),
    "steps of a softmax": (lambda sym, x: x.softmax(axis=0).tile((2, 1)), "depends on other"),
    "softmax": (lambda sym, x: x.softmax(axis=0), "depends on other inputs"),
    "softmax of a vector": (lambda sym, x: x.sum(axis=1).softmax(), "depends on other inputs"),
    "centred": (lambda sym, x: sym.broadcast_sub(x, x.mean(0, True)), "depends on other inputs"),
    "similarity": (lambda sym, x: sym.dot(x, x, transpose_b=True), "depends on other inputs"),
    "masked": (lambda sym, x: sym.concat(x.softmax(axis=0), x * 0 - 1e18), "depends on other"),
    "reversed": (lambda sym, x: x.flip(axis=0), "position of each input"),
}


@pytest.mark.parametrize("kind", MIXING)
def test_layer_without_a_row_per_input_is_refused_but_runs_forward(mx, kind):
    mix, reason = MIXING[kind]
    net, data = Net(mx, mix(mx.sym, dense(mx, mx.sym.var("data"))), data=(1, 4)), draw(COUNT, 4)
    with pytest.raises(LayerError, match=f"has no row per input: .*{reason}.*Extractor.forward"):
        net.embed(data)
    assert_close(net.forward({"data": data}), net.expected(data=data))


def detector(mx, images=None):
    """Two stages, up to the features of five boxes. Many graphs fix the number of `images`."""
    sym = mx.sym
    maps = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=6).sin()
    table = sym.contrib.box_nms(maps.transpose((0, 2, 3, 1)).reshape((0, -1, 6)) * 1.5 + 2)
    boxes = table.slice(begin=(None, 0, 2), end=(None, 5, 6)).reshape((-1, 4))
    index = sym.arange(images) if images else sym.contrib.arange_like(maps, axis=0)
    regions = sym.concat(index.repeat(5).reshape((-1, 1)), boxes)
    return table, sym.contrib.ROIAlign(maps, regions, (2, 1), 1)


@pytest.mark.parametrize("engine", ["onnxruntime", "mxnet"])
@pytest.mark.parametrize("images", [None, 1, 2])
def test_each_input_gets_the_features_of_its_own_boxes(mx, images, engine):
    shape, data = (images or 1, 2, 6, 6), draw(COUNT, 2, 6, 6)
    net, alone = Net(mx, detector(mx, images)[1], data=shape), detector(mx)[1]
    weights = [mx.nd.array(array) for array in net.weights.values()]
    expected = np.stack(
        [alone.bind(mx.cpu(), [mx.nd.array([x]), *weights]).forward()[0].asnumpy() for x in data]
    )
    assert np.ptp(expected, axis=1).all()
    assert_close(net.embed(data, engine=engine, shape=shape, flatten=False), expected)
    pooled = net.embed(data, engine=engine, shape=shape, flatten=False, pool="avg")
    assert_close(pooled, expected.mean(axis=(3, 4)))


def test_boxes_cut_from_the_wrong_image_are_refused(mx):
    data = mx.sym.var("data")
    regions = data.reshape((-1, 6)).slice_axis(1, 0, 4).abs()
    regions = mx.sym.concat(regions.sum(axis=1, keepdims=True) * 0, regions)
    net = Net(mx, mx.sym.contrib.ROIAlign(data, regions, (2, 2), 1), data=(1, 2, 6, 6))
    with pytest.raises(LayerError, match="has no row per input"):
        net.embed(draw(COUNT, 2, 6, 6))


def network_of(net, shape):
    return Cut(view_of(net.model), net.layer, shape).bind()


def test_usual_detectors_need_no_trial_run(mx, monkeypatch):
    monkeypatch.delattr("mxinspect.planning.row_layout.open_engine")
    table, features = detector(mx, images=1)
    anchors = mx.sym.contrib.MultiBoxPrior(table.expand_dims(1)).sum()
    single_stage = mx.sym.broadcast_add(table.softmax(axis=-1), anchors).reshape((-1, 6))
    for symbol, row in ((single_stage, (16, 6)), (features, (5, 6, 2, 1))):
        net = Net(mx, symbol, data=(1, 2, 6, 6))
        assert find_row_layouts(network_of(net, (1, 2, 6, 6)))[net.layer].shape == row


def test_a_choice_that_tips_once_is_no_reason_to_refuse(mx):
    net, calls = Net(mx, detector(mx)[1], data=(1, 2, 6, 6)), count()

    def run(inputs):
        features = net.expected(**inputs)
        if next(calls) == 2:  # the rotated batch
            features[:5] = np.roll(features[:5], 1, 0)
        return {net.layer: features}

    assert _find_layouts_by_trial(network_of(net, (1, 2, 6, 6)), run)[net.layer].shape == (
        5,
        6,
        2,
        1,
    )
    assert next(calls) == 6


def test_an_uncalibrated_range_is_each_inputs_own(mx):
    integers = mx.sym.contrib.quantize_v2(dense(mx, mx.sym.var("data")))
    net, data = Net(mx, mx.sym.contrib.dequantize(*integers), data=(1, 4)), draw(COUNT, 4)
    assert_close(net.embed(data), np.concatenate([net.expected(data=x[None]) for x in data]))


def matching(mx):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=12).reshape((0, 2, 6))
    last = mx.sym.abs(scores, name="last")
    return mx.sym.contrib.bipartite_matching(last, threshold=0.1, name="stop")[0]


def test_auto_falls_back_to_mxnet_and_says_so(mx, caplog):
    net, data = Net(mx, matching(mx), data=(1, 4)), draw(COUNT, 4)
    with caplog.at_level(logging.WARNING):
        assert_close(net.embed(data), net.expected(data=data))
    assert "Cannot compute stop" in caplog.text
    assert "Running on MXNet instead" in caplog.text


def test_without_mxnet_the_error_names_node_operator_and_last_layer(mx, monkeypatch):
    net = Net(mx, matching(mx), data=(1, 4))
    monkeypatch.setattr(placement.ENGINES["mxnet"], "is_installed", lambda: False)
    message = (
        r"stop \(_contrib_bipartite_matching\).*can be extracted is last_output\..*'mxnet' extra"
    )
    with pytest.raises(UnsupportedError, match=message):
        net.embed(draw(COUNT, 4))


def test_last_layer_is_on_the_way_and_has_rows(mx):
    data = mx.sym.var("data")
    merged = mx.sym.FullyConnected(data, num_hidden=8, name="last").reshape((-1, 4))
    matches = mx.sym.contrib.bipartite_matching(merged, threshold=0.1)[0]
    symbol = mx.sym.broadcast_add(dense(mx, data, "aside").sum(), matches)
    with pytest.raises(UnsupportedError, match=r"can be extracted is last_output\."):
        Net(mx, symbol, data=(1, 4)).forward({"data": draw(2, 4)}, engine="onnxruntime")


@pytest.mark.parametrize("engine", ["onnxruntime", "mxnet"])
def test_float16_checkpoint_runs_in_float32(mx, engine):
    data = draw(COUNT, 40)
    net = Net(mx, dense(mx, mx.sym.var("data")), data=(1, 40))
    halves = {name: array.astype(np.float16) for name, array in net.weights.items()}
    net.weights = {name: array.astype(np.float32) for name, array in halves.items()}
    stored = dense(mx, mx.sym.var("data").astype("float16"))
    net.model = mxinspect.Model(Checkpoint(parse_symbol(stored.tojson()), halves))
    features = net.embed(data, engine=engine)
    assert features.dtype == np.float32
    assert_close(features, net.expected(data=data), tolerance=1e-5)


def test_model_that_mxnet_cannot_load_extracts_up_to_its_loss_head(mx, corpus):
    folder = corpus / "trained/ocr-lstm-warpctc"
    model = mxinspect.load(folder)
    graph = view_of(model).graph
    scores = graph.heads[0].node.inputs[0]
    hidden = scores.node.inputs[0].node.inputs[-1]  # the last step, before all are joined
    layers = [graph.labels[scores], graph.labels[hidden]]
    inputs = {f"l{i}_init_{state}": np.zeros((3, 128), np.float32) for i in "01" for state in "ch"}
    inputs["data"] = draw(3, 30, 100)

    # MXNet loads the file once an operator that it knows stands in for the loss.
    text = (folder / "model-symbol.json").read_text().replace('"WarpCTC"', '"elemwise_add"')
    internals = mx.sym.load_json(text).get_internals()
    arrays = {key[4:]: x for key, x in mx.nd.load(str(folder / "model-0030.params")).items()}
    arrays |= {name: mx.nd.array(array) for name, array in inputs.items()}
    symbol = mx.sym.Group([internals[layer] for layer in layers])
    expected = [output.asnumpy() for output in symbol.eval(**arrays)]

    with mxinspect.Extractor(model, layers) as extractor:
        for actual, wanted in zip(extractor.forward(inputs).values(), expected, strict=True):
            assert_close(actual, wanted)
    inputs["data"] = inputs["data"].reshape(3, 3000)  # as its authors fed it, on MXNet 0.9
    samples = [{name: array[row] for name, array in inputs.items()} for row in range(3)]
    with mxinspect.Extractor(model, layers[1]) as extractor:
        assert_close(extractor.embed(samples)[layers[1]], expected[1])
    with mxinspect.Extractor(model, layers[0]) as extractor:
        by_input = expected[0].reshape(30, 3, -1).swapaxes(0, 1)
        assert_close(extractor.embed(samples)[layers[0]], by_input)
    head = mxinspect.Extractor(model, graph.labels[graph.heads[0]], engine="onnxruntime")
    with pytest.raises(UnsupportedError, match=rf"WarpCTC.*does not know.* is {layers[1]}\."):
        head.forward({**inputs, "label": np.zeros((3, 4))})


def test_a_strided_and_dilated_deconvolution_is_left_to_mxnet():
    settings = {"kernel": (3, 3), "stride": (2, 2), "dilate": (2, 2), "num_filter": 1}
    head = Node.apply("Deconvolution", "up", Entry(Node("data")), Entry(Node("w")), **settings)
    model = mxinspect.Model(Checkpoint(Graph((head,)), {"w": draw(1, 1, 3, 3)}))
    with pytest.raises(UnsupportedError, match="both strided and dilated"):
        mxinspect.Extractor(model, "up", engine="onnxruntime").forward({"data": draw(1, 1, 4, 4)})
