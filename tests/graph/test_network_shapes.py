"""Names and shapes of the network operators against live MXNet, and what they say of themselves."""

import json

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.graph.node import create_operator
from mxinspect.ops.base import REGISTRY, Window
from tests.support import assert_close

IMAGES, ROIS, BOXES, STEPS = (2, 8, 9, 11), (7, 5), (2, 7, 4), (6, 2, 12)
FILTERS = {"kernel": (3, 2), "stride": (2, 1), "pad": (1, 0), "num_filter": 4}
POOLED = {"pooled_size": (2, 2), "spatial_scale": 0.5}
SENSITIVE = {"pooled_size": 2, "output_dim": 2, "group_size": 2, "spatial_scale": 0.5}
LSTM = {"mode": "lstm", "state_size": 5, "num_layers": 2, "bidirectional": True}

# The operator, its attributes, and the shapes of its first inputs. MXNet infers the others.
USES = [
    ("DeformableConvolution", {**FILTERS, "num_deformable_group": 2}, IMAGES, (2, 24, 5, 10)),
    (
        "ModulatedDeformableConvolution",
        {**FILTERS, "no_bias": True},
        *(IMAGES, (2, 12, 5, 10), (2, 6, 5, 10)),
    ),
    ("CTCLoss", {}, STEPS, (2, 3)),
    ("CTCLoss", {"use_label_lengths": True, "use_data_lengths": True}, STEPS, (2, 3), (2,), (2,)),
    ("ROIPooling", POOLED, IMAGES, ROIS),
    ("ROIAlign", POOLED, IMAGES, ROIS),
    ("ROIAlign", {**POOLED, "position_sensitive": True}, IMAGES, ROIS),
    ("RROIAlign", POOLED, IMAGES, (7, 6)),
    ("PSROIPooling", SENSITIVE, IMAGES, ROIS),
    ("DeformablePSROIPooling", SENSITIVE, IMAGES, ROIS, (7, 2, 2, 2)),
    ("DeformablePSROIPooling", {**SENSITIVE, "no_trans": True}, IMAGES, ROIS),
    ("MultiBoxPrior", {"sizes": (0.2, 0.4), "ratios": (1, 2, 0.5)}, IMAGES),
    ("MultiBoxTarget", {}, (1, 7, 4), (2, 3, 5), (2, 3, 7)),
    ("MultiBoxDetection", {}, (2, 3, 7), (2, 28), (1, 7, 4)),
    ("Proposal", {"rpn_post_nms_top_n": 9}, (1, 24, 5, 5)),
    ("Proposal", {"output_score": True}, (1, 24, 5, 5)),
    ("MultiProposal", {"output_score": True}, (2, 24, 5, 5)),
    ("bipartite_matching", {"threshold": 0.5}, BOXES),
    ("box_decode", {}, BOXES, (1, 7, 4)),
    ("box_encode", {}, (2, 7), (2, 7), BOXES, (2, 3, 4)),
    ("box_iou", {}, BOXES, (3, 4)),
    ("box_nms", {}, (2, 7, 6)),
    *((op, {}, IMAGES) for op in "quantize quantize_v2 quantize_asym requantize".split()),
    *((op, {}, IMAGES) for op in "dequantize quantized_flatten quantized_batch_norm".split()),
    ("quantized_act", {"act_type": "relu"}, IMAGES),
    ("quantized_concat", {"num_args": 2}, IMAGES, IMAGES),
    ("quantized_conv", FILTERS, IMAGES),
    ("quantized_conv", {**FILTERS, "no_bias": True}, IMAGES),
    ("quantized_elemwise_add", {}, IMAGES, IMAGES),
    ("quantized_elemwise_mul", {}, IMAGES, IMAGES),
    ("quantized_elemwise_mul", {"enable_float_output": True}, IMAGES, IMAGES),
    ("quantized_embedding", {"input_dim": 9, "output_dim": 4}, ROIS),
    ("quantized_fully_connected", {"num_hidden": 3}, IMAGES),
    ("quantized_pooling", {"kernel": (2, 2), "stride": (2, 2)}, IMAGES),
    ("quantized_rnn", {**LSTM, "state_outputs": True}, STEPS),
]


def model_of(symbol, **weights):
    return mxinspect.Model(Checkpoint(parse_symbol(symbol.tojson()), weights))


def assert_described_as_by_mxnet(symbol, **shapes):
    internals, model = symbol.get_internals(), model_of(symbol).get_internals()
    assert model.list_outputs() == internals.list_outputs()
    assert model.list_auxiliary_states() == internals.list_auxiliary_states()
    expected = internals.infer_shape(**shapes)
    assert expected[0]
    assert model.infer_shape(**shapes) == expected


@pytest.mark.parametrize("use", USES, ids=[use[0] for use in USES])
def test_operator_has_mxnets_names_and_shapes(mx, use):
    name, attrs, *shapes = use
    create = getattr(mx.sym.contrib, name, None) or getattr(mx.sym, name)
    given = {f"in{index}": shape for index, shape in enumerate(shapes)}
    symbol = create(*map(mx.sym.var, given), name="node", **attrs)
    assert_described_as_by_mxnet(symbol, **given)

    node = parse_symbol(symbol.tojson()).heads[0].node
    created = [entry.name for entry in node.inputs[len(given) :]]
    assert created == [f"node_{suffix}" for suffix in node.operator.inputs[len(given) :]]


def test_fused_subgraphs_have_mxnets_names_and_shapes(mx):
    data = mx.sym.var("data")
    branch = mx.sym.BatchNorm(mx.sym.Convolution(data, kernel=(1, 1), num_filter=8))
    block = mx.sym.Activation(branch + mx.sym.tanh(data), "relu")
    dense = mx.sym.FullyConnected(block, num_hidden=12, flatten=False)
    projections = dense.reshape((-3, 0, 0))
    scores = mx.sym.contrib.interleaved_matmul_selfatt_qk(projections, heads=2)
    result = mx.sym.contrib.interleaved_matmul_selfatt_valatt(projections, scores, heads=2)
    fused = result.get_backend_symbol("MKLDNN")
    assert (
        len({node["op"] for node in json.loads(fused.tojson())["nodes"] if "subgraphs" in node})
        == 4
    )
    assert_described_as_by_mxnet(fused, data=IMAGES)


def test_shapes_flow_through_the_body_of_a_loop(mx):
    def step(row, states):
        state = mx.sym.FullyConnected(row, num_hidden=5, name="inner") + states[0]
        return state * 2, [state]

    data, start = mx.sym.var("data"), mx.sym.var("start")
    sequence, finals = mx.sym.contrib.foreach(step, data, [start])
    assert_described_as_by_mxnet(mx.sym.Group([sequence, *finals]), data=STEPS)
    assert model_of(sequence).layers(shape={"data": STEPS})[0].multiply_adds is None  # and not 0


def test_branches_and_open_loops_are_listed_as_by_mxnet(mx):
    data = mx.sym.var("data")
    chosen = mx.sym.contrib.cond(data.sum() > 0, lambda: data + 1, lambda: data - 1)
    steps, finals = mx.sym.contrib.while_loop(
        lambda x: x.sum() < 9, lambda x: (x * 2, [x + 1]), [chosen], max_iterations=4
    )
    symbol = mx.sym.Group([steps, *finals]).get_internals()
    assert model_of(symbol).list_outputs() == symbol.list_outputs()


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_gluon_rnn_solves_its_deferred_weights_and_start_states(mx, kind, bidirectional):
    layer = getattr(mx.gluon.rnn, kind)(5, num_layers=2, bidirectional=bidirectional)
    assert_described_as_by_mxnet(layer(mx.sym.var("data")), data=STEPS)


@pytest.mark.parametrize("kind", ["RNNCell", "LSTMCell", "GRUCell", "ConvLSTMCell"])
def test_unrolled_cell_learns_the_batch_size_of_its_start_states(mx, kind):
    is_dense = "Conv" not in kind
    cell = getattr(mx.rnn, kind)(*([5] if is_dense else [IMAGES, 5]))
    steps = [mx.sym.var(f"step{index}") for index in range(3)]
    outputs, _ = cell.unroll(3, steps)
    shapes = {step.name: (2, 7) if is_dense else IMAGES for step in steps}
    assert_described_as_by_mxnet(mx.sym.Group(outputs), **shapes)


def test_randomised_relu_uses_its_mean_slope_and_has_no_mask(mx):
    symbol = mx.sym.LeakyReLU(mx.sym.var("data"), act_type="rrelu", upper_bound=0.6, name="act")
    assert_described_as_by_mxnet(symbol, data=ROIS)
    data = np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)
    expected = symbol.eval(data=mx.nd.array(data))[0].asnumpy()
    with mxinspect.Extractor(model_of(symbol), "act_output") as extractor:
        assert_close(extractor.forward({"data": data})["act_output"], expected)
    extractor = mxinspect.Extractor(model_of(symbol), "act_mask", engine="onnxruntime")
    with pytest.raises(UnsupportedError, match="computed only in training"):
        extractor.forward({"data": data})


def one_node(op, inputs=1, **attrs):
    nodes = [{"op": "null", "name": f"in{index}", "inputs": []} for index in range(inputs)]
    written = {key: str(value) for key, value in attrs.items()}
    references = [[index, 0, 0] for index in range(inputs)]
    nodes.append({"op": op, "name": "node", "attrs": written, "inputs": references})
    document = {"nodes": nodes, "arg_nodes": [], "heads": [[inputs, 0, 0]]}
    return parse_symbol(json.dumps({**document, "attrs": {"mxnet_version": ["int", 10901]}}))


def forward(graph, data):
    """With weights of one, in whatever shapes they need."""
    shapes = mxinspect.Model(Checkpoint(graph, {})).infer_shape(in0=data)
    variables = zip(graph.arguments + graph.auxiliary_states, shapes[0] + shapes[2], strict=True)
    weights = {node.name: np.ones(shape, np.float32) for node, shape in variables}
    inputs = {"in0": weights.pop("in0")}
    model = mxinspect.Model(Checkpoint(graph, weights))
    with mxinspect.Extractor(model, "node_output", engine="onnxruntime") as extractor:
        return extractor.forward(inputs)["node_output"]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "data", "reason"),
    [
        ("Dropout", 1, {"mode": "always"}, ROIS, "mode=always"),
        ("LRN", 1, {"nsize": 4}, IMAGES, "even nsize"),
        ("Pooling", 1, {"pool_type": "lp", "p_value": 4, "kernel": (2, 2)}, IMAGES, "p_value=4"),
        ("RNN", 4, {**LSTM, "lstm_state_clip_max": 1}, STEPS, "state clipping"),
        ("RNN", 5, {**LSTM, "use_sequence_length": True}, STEPS, "use_sequence_length"),
        ("SequenceReverse", 1, {"axis": 1}, STEPS, "axis=1"),
        ("BatchNorm", 5, {"act_type": "swish"}, IMAGES, "the attribute act_type"),
    ],
)
def test_setting_without_a_lowering_is_refused(op, inputs, attrs, data, reason):
    with pytest.raises(UnsupportedError, match=rf"node \({op}\): .*{reason}"):
        forward(one_node(op, inputs, **attrs), data)


def test_gpu_tuning_attributes_of_forks_are_accepted():
    graph = one_node("FullyConnected", 3, num_hidden=2, cublas_algo_fwd_prec=None)
    assert forward(graph, (1, 4)).tolist() == [[5, 5]]


def test_input_of_the_wrong_rank_is_explained():
    model = mxinspect.Model(Checkpoint(one_node("_contrib_AdaptiveAvgPooling2D"), {}))
    with pytest.raises(ShapeError, match=r"on input \(7, 5\): the number of axes is wrong"):
        model.infer_shape(in0=ROIS)


def configured(op, attrs):
    assert op in REGISTRY
    return create_operator(op, {key: str(value) for key, value in attrs.items()}, 0)


@pytest.mark.parametrize(
    ("op", "attrs", "inputs", "count"),
    [
        ("Convolution", {**FILTERS, "num_group": 2}, [IMAGES], 2 * 4 * 5 * 10 * (4 * 3 * 2)),
        ("Deconvolution", FILTERS, [IMAGES, (8, 4, 3, 2)], 2 * 8 * 9 * 11 * (4 * 3 * 2)),
        ("FullyConnected", {"num_hidden": 3, "flatten": False}, [STEPS, (3, 12)], 6 * 2 * 3 * 12),
        ("RNN", LSTM, [STEPS], 6 * 2 * 2 * 4 * 5 * ((12 + 5) + (10 + 5))),
        ("_contrib_interleaved_matmul_selfatt_qk", {"heads": 2}, [STEPS], 2 * 2 * 6 * 6 * 2),
    ],
)
def test_multiply_adds(op, attrs, inputs, count):
    operator = configured(op, attrs)
    output = operator.infer_shape(*inputs)
    assert operator.multiply_adds(inputs, output[0] if op == "RNN" else output) == count


@pytest.mark.parametrize(
    ("op", "attrs", "window"),
    [
        ("Convolution", {**FILTERS, "dilate": (2, 3)}, Window((5, 4), (2, 1))),
        ("Deconvolution", FILTERS, Window((2, 2), (0.5, 1))),
        ("UpSampling", {"scale": 4, "sample_type": "nearest"}, Window((1, 1), (0.25, 0.25))),
        ("UpSampling", {"scale": 2, "sample_type": "bilinear"}, Window((2, 2), (0.5, 0.5))),
    ],
)
def test_window(op, attrs, window):
    assert configured(op, attrs).window == window
