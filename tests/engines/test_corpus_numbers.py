"""Real networks against live MXNet, layer by layer.

The trained models and a quick varied set run by default; `scripts/test --exhaustive` runs them all.
"""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checks.decisions import (
    feed_decisions,
    find_decision_inputs,
    is_decision_input,
    is_quantised,
    make_comparable,
)
from mxinspect.engines import onnx_engine
from mxinspect.engines.base import LONG_JOB
from mxinspect.engines.network import Precision
from mxinspect.engines.openvino_engine import OPERATORS
from mxinspect.engines.placement import ENGINES
from mxinspect.engines.resources import Resources
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.program.builder import get_compute_dtype
from tests.mkldnn import assert_within_a_step, need_exact_int8, with_mkldnn
from tests.support import CORPUS, EXHAUSTIVE, MANIFEST, assert_close, need_module

LAYERS, AS_LOWERED = 12, "onnxruntime as lowered"
QUICK = """caffenet squeezenet-v1.1 shufflenet-v2-antispoof yolo3-mobilefacedet text-cnn
    simple-pose-resnet18 crnn-cnocr-v1 lstm-ptb-fused recsys-makeloss""".split()


def name_of(entry):
    path = Path(entry["path"])
    return path.parent.name if entry.get("params") else path.name.removesuffix("-symbol.json")


MODELS = {
    name_of(entry): entry
    for entry in MANIFEST
    if entry.get("inputs")
    and entry["mxnet_loads"]
    and (entry.get("params") or name_of(entry) in QUICK or EXHAUSTIVE)
}


def input_shapes(entry):
    """With two rows, unless the graph has a batch size of its own."""
    if "rcnn" in entry["path"]:  # GluonCV's take one image
        return 1, {name: tuple(shape) for name, shape in entry["inputs"].items()}
    axis = 1 if "time-major" in entry.get("note", "") else 0
    shapes = entry["inputs"] | entry.get("label_inputs", {})
    rows = max(2, *(shape[axis] for shape in shapes.values()))
    return rows, {name: (*s[:axis], rows, *s[axis + 1 :]) for name, s in shapes.items()}


def seeded_input(graph, entry, name, shape, random):
    if name not in entry["inputs"]:
        return random.integers(1, 3, shape)
    if len(shape) < 3 and any("embedding" in node.op.lower() for node in graph.nodes):
        return random.integers(1, 100, shape)
    # Each row gets its own level and contrast, because pooling averages noise away.
    per_row = (shape[0], *[1] * (len(shape) - 1))
    values = random.normal(random.uniform(-0.5, 0.5, per_row), 0.5, shape)
    values *= np.linspace(0.5, 1, shape[0]).reshape(per_row)
    subtracts_mean = any(node.op == "_minus_scalar" for node in graph.computed[:4])
    learned_mean = entry.get("params") and "bn_data" in graph.attr_dict()
    return 127 + 100 * values if subtracts_mean or learned_mean else values


def gain(graph, layer):
    """Make up for a ReLU and damp a residual branch, so that values neither fade nor saturate."""
    rectifiers = {"Activation", "LeakyReLU", "relu", "clip"}
    readers, passed = graph.readers[layer], set()
    if layer.subgraphs:  # all of that is fused into it
        inner = {node.op for node in layer.subgraphs[0].nodes}
        return 0.5 if "elemwise_add" in inner else math.sqrt(2) if rectifiers & inner else 1
    while len(readers) == 1 and readers[0].op in {"BatchNorm", *rectifiers}:
        passed.add(readers[0].op)
        readers = graph.readers[readers[0]]
    following = {reader.op for reader in readers}
    if following and following <= {"elemwise_add", "broadcast_add", "broadcast_mul"}:
        return 0.5
    return math.sqrt(2) if rectifiers & (passed | following) else 1


def seeded_weight(graph, variable, shape, random):
    layer = graph.readers[variable][0]
    role = next(
        n for n, e in zip(layer.operator.inputs, layer.inputs, strict=True) if e.node is variable
    )
    noise = random.standard_normal(shape, np.float32)
    if variable.name.endswith(("quantize_min", "quantize_max")):
        reach = 8 if "embedding" in layer.op else 0.2
        return np.float32([-reach if variable.name.endswith("min") else reach])
    if variable.name.endswith("quantize"):
        return (40 * noise).clip(-127, 127).astype(np.int8)
    if layer.op == "LeakyReLU":
        return 0.2 + 0.05 * noise
    if role in ("gamma", "moving_var", "var") or variable.name.endswith("scale"):
        return np.exp(0.1 * noise)
    if role in ("bias", "beta", "moving_mean", "mean"):
        return 0.02 * noise
    if role != "weight":
        return 0.1 * noise
    if layer.op == "Embedding":
        return noise
    fan_in = math.prod(shape[1:])
    if layer.op == "Deconvolution":
        settings = layer.operator
        fan_in = shape[0] / settings.num_group * math.prod(settings.window.extent)
    noise *= gain(graph, layer) / math.sqrt(fan_in)
    return noise


def spread_of_layers(graph, inputs):
    """Evenly spaced layers that have a lowering, and the last such layer of every branch."""
    lowered, fed = set(), set()
    for node in graph.computed:
        sources = {entry.node for entry in node.read_inputs}
        if node.is_variable or (node.operator.is_lowered and sources <= lowered):
            lowered.add(node)
        if sources & fed or (node.is_variable and node.name in inputs):
            fed.add(node)
    usable = lowered & fed
    layers = [e for e in graph.internals if e.node in usable and not e.node.is_variable]
    ends = [e for e in layers if e in graph.heads or usable.isdisjoint(graph.readers[e.node])]
    chosen = {*layers[:: -max(1, len(layers) // LAYERS)], *ends}
    deciding = {node for node in usable if not is_quantised(node)}
    chosen |= {
        entry for node in deciding for entry in node.read_inputs if is_decision_input(node, entry)
    }
    return [entry for entry in layers if entry in chosen]


def mxnet_values(mx, entry, layers, known):
    """`layers` are positions among the internals."""
    with mx.np_shape(bool(entry.get("needs_np_shape"))):
        internals = mx.sym.load(str(CORPUS / entry["path"])).get_internals()
        symbol = mx.sym.Group([internals[layer] for layer in layers])
        names = symbol.list_arguments(), symbol.list_auxiliary_states()
        found = symbol.infer_shape(**{n: known[n].shape for n in names[0] if n in known})
        arguments, auxiliary = (
            [
                mx.nd.array(known[n], dtype=known[n].dtype) if n in known else mx.nd.zeros(shape)
                for n, shape in zip(listed, shapes, strict=True)
            ]
            for listed, shapes in zip(names, found[::2], strict=True)
        )
        executor = symbol.bind(mx.cpu(), arguments, grad_req="null", aux_states=auxiliary)
        return [output.asnumpy() for output in executor.forward()]


@lru_cache(maxsize=1)
def reference(mx, name):
    """The model, its inputs, and MXNet's values for a spread of its layers."""
    entry, random = MODELS[name], np.random.default_rng(0)
    params = CORPUS / entry["params"] if entry.get("params") else None
    model = mxinspect.load(CORPUS / entry["path"], params=params)
    graph = view_of(model).graph
    rows, shapes = input_shapes(entry)
    inputs = {
        name: seeded_input(graph, entry, name, shape, random).astype(np.float32)
        for name, shape in shapes.items()
    }
    layers = spread_of_layers(graph, inputs)
    cut = graph.cut(layers)
    if params:
        with mx.np_shape(bool(entry.get("needs_np_shape"))):
            weights = {key[4:]: x.asnumpy() for key, x in mx.nd.load(str(params)).items()}
    else:
        needed = infer_shapes(cut, shapes)
        weights = {
            node.name: seeded_weight(cut, node, needed[Entry(node)], random)
            for node in cut.computed
            if node.is_variable and node.name not in inputs
        }
        model = mxinspect.Model(Checkpoint(graph, weights))
    known = {n: x.astype(get_compute_dtype(x.dtype)) for n, x in (weights | inputs).items()}
    arguments = entry, [graph.internals.index(layer) for layer in layers], known
    if any(map(is_quantised, cut.nodes)):
        need_exact_int8()
        outputs = with_mkldnn(mxnet_values, *arguments)
    else:
        outputs = mxnet_values(mx, *arguments)
    expected = {graph.labels[layer]: array for layer, array in zip(layers, outputs, strict=True)}
    inputs = {node.name: inputs[node.name] for node in cut.computed if node.name in inputs}
    return model, inputs, expected, rows


def dependence_on_the_input(output, rows):
    """How far the rows of a batch differ, as a share of the largest value."""
    return np.ptp(output, axis=output.shape.index(rows)).max() / np.abs(output).max()


@pytest.mark.parametrize("engine", [*(name for name in ENGINES if name != "mxnet"), AS_LOWERED])
@pytest.mark.parametrize("name", MODELS)
def test_layers_equal_mxnet(mx, corpus, name, engine, monkeypatch):
    # ONNX Runtime runs large weights as lowered in a short job, and optimised in a long one.
    monkeypatch.setattr(onnx_engine, "SMALL_WEIGHT_BYTES", -1 if engine == AS_LOWERED else math.inf)
    monkeypatch.setattr(onnx_engine, "_count_rows_to_repay", lambda _: LONG_JOB)
    need_module(engine := engine.split()[0])
    model, inputs, expected, rows = reference(mx, name)
    batched = [output for output in expected.values() if rows in output.shape and output.any()]
    assert rows == 1 or max(dependence_on_the_input(x, rows) for x in batched[-3:]) > 1e-2

    network = Cut(view_of(model), list(expected)).bind({n: x.shape for n, x in inputs.items()})
    if engine == "openvino" and (lacking := {x.op for x in network.program.steps} - OPERATORS):
        pytest.skip(f"the openvino engine refuses {', '.join(sorted(lacking))}")
    with mxinspect.Extractor(model, list(expected), engine=engine) as extractor:
        actual = extractor.forward(inputs)
    for layer, output in expected.items():
        print(layer, np.abs(output).max(), np.abs(actual[layer].astype(float) - output).max())
        assert (actual[layer].shape, actual[layer].dtype) == (output.shape, output.dtype)

    labels = {entry: layer for layer, entry in network.outputs.items()}
    if find_decision_inputs(network) and not any(
        map(is_quantised, network.input_dependent_nodes)
    ):  # integers must agree anyway
        staged, fed = feed_decisions(network, inputs, expected, labels)
        actual = ENGINES[engine](staged, Precision(), "cpu", Resources()).run(fed)
    for entry, layer in labels.items():
        ours, theirs = (
            make_comparable(entry, x[layer], expected, labels) for x in (actual, expected)
        )
        assert np.isfinite(theirs).all()
        (assert_close if theirs.dtype.kind == "f" else assert_within_a_step)(ours, theirs)


@pytest.mark.parametrize("name", MODELS)
def test_every_output_is_in_reach_but_those_for_training(corpus, name):
    graph = view_of(mxinspect.load(CORPUS / MODELS[name]["path"])).graph
    unlowered = {
        node.op for node in graph.computed if node.operator and not node.operator.is_lowered
    }
    assert unlowered <= {"CTCLoss", "_contrib_MultiBoxTarget"}
