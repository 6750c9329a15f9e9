"""A Model as a value: copying it, and what happens when its files change."""

import copy
import os
import pickle
import shutil

import numpy as np
import pytest

import mxinspect
from tests.networks import apply, forward, model_of, noise, variable
from tests.support import ROOT

DIGITS = {"data": noise(2, 1, 28, 28) * 80}


@pytest.fixture
def weights(tmp_path):
    return shutil.copytree(ROOT / "models", tmp_path / "models") / "model-0000.params"


def save_again(path):
    content = path.read_bytes()
    path.write_bytes(content[:300_000] + bytes(1000) + content[301_000:])


def test_a_layer_is_in_a_model_under_any_of_its_names(demo):
    assert all(name in demo for name in ("fc7", "fc7_output", "fc7_weight"))
    assert not any(name in demo["fc6"] for name in ("fc7", "nothing", 0))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_cut_and_needs_no_file(weights, duplicate):
    model = mxinspect.load(weights)["fc6"]
    expected, twin = forward(model, DIGITS), duplicate(model)
    os.truncate(weights, 0)
    assert twin.list_outputs() == ["fc6_output"]
    assert twin.info().inputs[0].shape == (1, 1, 28, 28)
    assert np.array_equal(forward(twin, DIGITS), expected)


def test_a_very_deep_model_pickles():
    head = variable("data")
    for index in range(5000):
        head = apply("relu", f"n{index}", head)
    assert pickle.loads(pickle.dumps(model_of(head))).list_outputs() == ["n4999_output"]


@pytest.mark.parametrize("change", [save_again, lambda path: os.truncate(path, 100)])
def test_weights_that_change_on_disk_are_refused_or_already_safe(weights, change):
    model = mxinspect.load(weights)
    with mxinspect.Extractor(model, "fc7") as used:
        expected = used.forward(DIGITS)["fc7"]
    change(weights)
    for use in (model.get_params, lambda: forward(model, DIGITS)):
        with pytest.raises(mxinspect.MxinspectError, match="has changed since it was loaded"):
            use()
    with used:
        assert np.array_equal(used.forward(DIGITS)["fc7"], expected)


def test_a_file_that_is_replaced_by_renaming_leaves_the_model_as_it_was(weights, demo):
    model = mxinspect.load(weights)
    weights.with_name("new").write_text("other")
    weights.with_name("new").replace(weights)
    assert np.array_equal(forward(model, DIGITS), forward(demo, DIGITS))


def test_each_command_has_a_counterpart_with_an_exported_result(demo, tmp_path):
    assert demo.info().embedding == "fc7_output"
    assert isinstance(demo.info(), mxinspect.Info)
    assert isinstance(mxinspect.params(demo), mxinspect.Weights)
    assert mxinspect.diff(demo, ROOT / "models") == mxinspect.Diff(
        [], [], len(mxinspect.params(demo).arrays)
    )
    assert mxinspect.draw_graph(demo, tmp_path / "g.dot", "fc7").read_text().startswith("digraph")
