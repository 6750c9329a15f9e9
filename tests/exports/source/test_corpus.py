"""Real networks as source, run where mxinspect cannot be imported, against live MXNet.

Each is also scripted. A few run by default, and all with `scripts/test --exhaustive`.
"""

import subprocess
import sys

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checks.decisions import (
    feed_decisions,
    find_decision_inputs,
    is_quantised,
    make_comparable,
)
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from tests.engines.test_corpus_numbers import MODELS, reference
from tests.exports.source.written import assert_passes_ruff
from tests.mkldnn import assert_within_a_step
from tests.support import EXHAUSTIVE, assert_close, need_module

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
        actual = dict(zip(staged.names, run_export(deciding, None, fed, tmp_path), strict=True))
    for entry, layer in labels.items():
        ours, theirs = (
            make_comparable(entry, x[layer], expected, labels) for x in (actual, expected)
        )
        (assert_close if theirs.dtype.kind == "f" else assert_within_a_step)(ours, theirs)
