"""Each operator's source against the engine, which the operator tests compare with MXNet.

A sample runs by default, and every case of every operator with `scripts/test --exhaustive`.
"""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.exports.spec import ExportSpec
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from tests.exports.source.written import assert_passes_ruff, results_of
from tests.mkldnn import assert_within_a_step
from tests.ops.cases import covered_operators, draw_cases
from tests.ops.test_operators import network_of, with_more_rows
from tests.support import EXHAUSTIVE, assert_close, need_module

DRAWS, STRIDE = (12, 1) if EXHAUSTIVE else (1, 5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("source")
    yield made
    assert_passes_ruff(made)


@pytest.mark.parametrize("op", covered_operators()[::STRIDE])
def test_source_equals_the_engine(op, torch, folder):
    need_module("safetensors")
    from mxinspect.engines.pytorch.layer_modules import mark_layers
    from mxinspect.exports.source.file import write_source

    for index, case in enumerate(draw_cases(op, DRAWS)):
        network = network_of(op, case)
        cut = Cut(
            View(Checkpoint(network.graph, network.weights)), None, network.get_input_shapes()
        )
        subject = ExportSpec(cut, Recipe(), network, None, "", False, None, None)
        text, state, *_ = write_source(subject, mark_layers(network), None)
        print(case.attrs, text)
        (path := folder / f"{abs(hash((op, index)))}.py").write_text(text)
        module = runpy.run_path(str(path))["Net"]().eval()
        module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        scripted = torch.jit.script(module)

        for each in filter(None, (case, with_more_rows(case, network))):
            arrays = {f"in{index}": array for index, array in enumerate(each.inputs)}
            fed = {name: arrays[name].astype(feed.dtype) for name, feed in network.feeds.items()}
            feeds = {n: replace(feed, shape=fed[n].shape) for n, feed in network.feeds.items()}
            expected = run_in_onnxruntime(replace(network, feeds=feeds, pinned=True), fed).values()
            found = [x for form in (module, scripted) for x in results_of(form, *fed.values())]
            for ours, theirs in zip(found, [*expected] * 2, strict=True):
                assert ours.dtype == theirs.dtype
                if theirs.dtype.kind == "f":
                    assert_close(ours, theirs)
                elif case.is_mkldnn:
                    assert_within_a_step(ours, theirs)
                else:
                    np.testing.assert_array_equal(ours, theirs, strict=True)
