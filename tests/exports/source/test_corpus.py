"""Real networks as source, run where mxinspect cannot be imported, against live MXNet.

Each is also scripted. A few run by default, and all with `scripts/test --exhaustive`.
"""

import re
import subprocess
import sys

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.checks.decisions import (
    feed_decisions,
    find_decision_inputs,
    is_quantised,
    make_comparable,
)
from mxinspect.exports.spec import make_export_spec
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from tests.engines.test_corpus_numbers import MODELS, reference
from tests.exports.source.written import assert_passes_ruff, exported
from tests.mkldnn import assert_within_a_step
from tests.support import EXHAUSTIVE, MANIFEST, assert_close, need_module

QUICK = ("cnocr-densenet-gru", "gluoncv-cifar-resnet20-v1")
NAMES = [name for name in MODELS if EXHAUSTIVE or name in QUICK]

COLLEAGUE = """
import sys
sys.modules["mxinspect"] = sys.modules["mxnet"] = None
import numpy as np, torch, net
module, inputs = net.load(), list(map(torch.tensor, np.load("inputs.npz").values()))
with torch.no_grad():
    results, scripted = (form(*inputs) for form in (module, torch.jit.script(module)))
torch.testing.assert_close(scripted, results, rtol=0, atol=0, equal_nan=True)
np.savez("results.npz", *(results if isinstance(results, tuple) else [results]))
"""


def run_export(model, layers, inputs, folder):
    shapes = {name: array.shape for name, array in inputs.items()}
    path, weights = mxinspect.export(model, folder / "net.py", layers, shape=shapes, overwrite=True)
    assert_passes_ruff(path)
    order = [found.name for found in Cut(view_of(model), layers, shapes).inputs]
    np.savez(folder / "inputs.npz", *(inputs[name] for name in order))
    subprocess.run([sys.executable, "-B", "-c", COLLEAGUE], cwd=folder, check=True)
    weights.unlink()  # some take half a gigabyte
    return list(np.load(folder / "results.npz").values())


@pytest.mark.parametrize(
    ("name", "path", "layer"),
    [
        ("insightface-r100", "stage3.1.conv1", "stage3_unit2_conv1"),
        ("resnet50-v1-gluon", "stage1.1.bn2", "resnetv10_stage1_batchnorm5_fwd"),
        (
            "bert-qa",
            "transformer_blocks.11.query",
            "staticbertencoder0_transformer11_multiheadattentioncell0_query_fwd",
        ),
    ],
)
def test_deep_networks_are_short_and_keep_their_names(torch, corpus, name, path, layer):
    """People's tuned weights have these names, so a change to the finder must keep them."""
    from mxinspect.engines.pytorch.layer_modules import mark_layers
    from mxinspect.exports.source.file import write_source

    (entry,) = (x for x in MANIFEST if x["path"] == f"symbols/{name}-symbol.json")
    graph = view_of(mxinspect.load(corpus / entry["path"])).graph
    given = {key: tuple(shape) for key, shape in entry["inputs"].items()}
    shapes = infer_shapes(graph, given)
    stored = (node for node in graph.variables if node.name not in given)
    weights = {node.name: np.zeros(shapes[Entry(node)], np.float32) for node in stored}
    spec = make_export_spec(
        Cut(View(Checkpoint(graph, weights)), None, given), Recipe(), False, None
    )
    source = write_source(spec, mark_layers(spec.network), None)
    assert len(source.text.splitlines()) < 200
    assert source.layers[path] == [layer]


def test_a_detectors_inner_layer_is_not_described_as_its_result(torch, corpus, tmp_path):
    model = mxinspect.load(corpus / "faces/retinaface-v1")
    layers = [model.layers()[4].name, *model.list_outputs()]
    header = exported(model, tmp_path, layers, shape=(1, 3, 64, 64))["__doc__"]
    first, *others = re.findall("^Output .*", header, re.MULTILINE)
    assert first.endswith("; maps (a guess).")
    assert sum("box offsets" in line for line in others) == 3


@pytest.mark.parametrize("name", NAMES)
def test_source_equals_mxnet(mx, torch, corpus, name, tmp_path):
    need_module("safetensors")
    model, inputs, expected, _ = reference(mx, name)
    results = run_export(model, list(expected), inputs, tmp_path)
    actual = dict(zip(expected, results, strict=True))
    for layer, output in expected.items():
        assert (actual[layer].shape, actual[layer].dtype) == (output.shape, output.dtype)

    network = Cut(view_of(model), list(expected)).bind({n: x.shape for n, x in inputs.items()})
    labels = {entry: layer for layer, entry in network.outputs.items()}
    if find_decision_inputs(network) and not any(
        map(is_quantised, network.input_dependent_nodes)
    ):  # integers must agree anyway
        staged, fed = feed_decisions(network, inputs, expected, labels)
        deciding = mxinspect.Model(Checkpoint(staged.graph, staged.weights))
        heads = [staged.graph.labels[entry] for entry in staged.graph.heads]
        actual = dict(zip(staged.names, run_export(deciding, heads, fed, tmp_path), strict=True))
    for entry, layer in labels.items():
        ours, theirs = (
            make_comparable(entry, x[layer], expected, labels) for x in (actual, expected)
        )
        (assert_close if theirs.dtype.kind == "f" else assert_within_a_step)(ours, theirs)
