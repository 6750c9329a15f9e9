"""Real networks against live MXNet, layer by layer.

The trained models and a quick varied set run by default; `MXINSPECT_ALL_MODELS=1` runs them all.
"""

import math
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.placement import ENGINES
from tests.support import CORPUS, MANIFEST, assert_close, need_module

LAYERS = 12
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
    and (entry.get("params") or name_of(entry) in QUICK or os.environ.get("MXINSPECT_ALL_MODELS"))
}


def input_shapes(entry):
    """With two rows, unless the graph has a batch size of its own."""
    axis = 1 if "time-major" in entry.get("note", "") else 0
    shapes = entry["inputs"] | entry.get("label_inputs", {})
    rows = max(2, *(shape[axis] for shape in shapes.values()))
    return rows, {name: (*s[:axis], rows, *s[axis + 1 :]) for name, s in shapes.items()}


def seeded_input(graph, entry, name, shape, random):
    if name not in entry["inputs"]:
        return random.integers(1, 3, shape)
    if len(shape) < 3 and any(node.op == "Embedding" for node in graph.nodes):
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
    if layer.op == "LeakyReLU":
        return 0.2 + 0.05 * noise
    if role in ("gamma", "moving_var") or variable.name.endswith("scale"):
        return np.exp(0.1 * noise)
    if role in ("bias", "beta", "moving_mean"):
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
    return [entry for entry in layers if entry in chosen]


@lru_cache(maxsize=1)
def reference(mx, name):
    """The model, its inputs, and MXNet's values for a spread of its layers."""
    entry, random = MODELS[name], np.random.default_rng(0)
    params = CORPUS / entry["params"] if entry.get("params") else None
    model = mxinspect.load(CORPUS / entry["path"], params=params)
    graph = model._graph
    rows, shapes = input_shapes(entry)
    inputs = {
        name: seeded_input(graph, entry, name, shape, random).astype(np.float32)
        for name, shape in shapes.items()
    }
    layers = spread_of_layers(graph, inputs)
    if not layers:
        assert "int8" in name
        pytest.skip("every layer is quantised")

    with mx.np_shape(bool(entry.get("needs_np_shape"))):
        internals = mx.sym.load(str(CORPUS / entry["path"])).get_internals()
        symbol = mx.sym.Group([internals[graph.internals.index(layer)] for layer in layers])
        names = symbol.list_arguments(), symbol.list_auxiliary_states()
        inputs = {name: array for name, array in inputs.items() if name in names[0]}
        found = symbol.infer_shape(**{name: array.shape for name, array in inputs.items()})
        needed = dict(zip(names[0] + names[1], found[0] + found[2], strict=True))
        if params:
            weights = {key[4:]: array for key, array in mx.nd.load(str(params)).items()}
        else:
            cut = graph.cut(layers)
            weights = {
                node.name: seeded_weight(cut, node, needed[node.name], random)
                for node in cut.computed
                if node.is_variable and node.name not in inputs
            }
            model = mxinspect.Model(Checkpoint(graph, weights))
        known = weights | inputs
        arrays = {
            n: mx.nd.array(known[n]) if n in known else mx.nd.zeros(needed[n]) for n in needed
        }
        arguments, auxiliary = ([arrays[name] for name in listed] for listed in names)
        executor = symbol.bind(mx.cpu(), arguments, grad_req="null", aux_states=auxiliary)
        outputs = [output.asnumpy() for output in executor.forward()]
    expected = {graph.labels[layer]: array for layer, array in zip(layers, outputs, strict=True)}
    return model, inputs, expected, rows


def dependence_on_the_input(output, rows):
    """How far the rows of a batch differ, as a share of the largest value."""
    return np.ptp(output, axis=output.shape.index(rows)).max() / np.abs(output).max()


@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "mxnet"])
@pytest.mark.parametrize("name", MODELS)
def test_layers_equal_mxnet(mx, corpus, name, engine):
    need_module(engine)
    model, inputs, expected, rows = reference(mx, name)
    batched = [output for output in expected.values() if rows in output.shape and output.any()]
    assert max(dependence_on_the_input(output, rows) for output in batched[-3:]) > 1e-2

    with mxinspect.Extractor(model, list(expected), engine=engine) as extractor:
        actual = extractor.forward(inputs)
    for layer, output in expected.items():
        print(layer, np.abs(output).max())
        assert np.isfinite(output).all()
        assert_close(actual[layer], output)
