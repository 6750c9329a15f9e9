"""Repeated blocks as classes, and the way back from their nested names."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net
from mxinspect.graph.graph import Graph
from mxinspect.model import view_of
from tests.exports.source.written import (
    assert_equals_engine,
    assert_passes_ruff,
    exported,
    results_of,
    seeded,
)
from tests.exports.test_replacing import assert_tuning_comes_back
from tests.networks import apply, forward, model_of, noise, variable
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("torch")

SHAPE = (2, 3, 8, 8)
INPUTS = {"data": noise(*SHAPE)}


def small_resnet(stages=((4, 3), (6, 4)), change=lambda net, x, number: x):
    """`change` may add layers to the branch of each unit."""
    net, number = Net(), 0
    x = net.conv(variable("data", __shape__=str(SHAPE)), 4, 3)
    for filters, units in stages:
        for unit in range(units):
            y = net.relu(net.conv_norm(x, filters, 3, 1 if unit else 2))
            y = change(net, net.conv_norm(y, filters, 3), number := number + 1)
            shortcut = x if unit else net.conv_norm(x, filters, 1, 2)
            x = net.add("elemwise_add", y, shortcut, name=f"sum{number}")
    return seeded(net.add("FullyConnected", x, name="fc", num_hidden=3), SHAPE)


def list_classes(written):
    return re.findall(r"^class (\w+)", written["text"], re.MULTILINE)


def arrays_of(module):
    return {name: x.numpy() for name, x in module.state_dict().items()}


def test_blocks_that_differ_in_size_share_a_class(torch, tmp_path):
    model = small_resnet()
    written = exported(model, tmp_path)
    assert list_classes(written) == ["ProjectionBlock", "ResidualBlock", "Net"]
    assert "ProjectionBlock(6), *[ResidualBlock(6) for _ in range(3)]" in written["text"]
    assert "x = self.stage1(x)\n        x = self.stage2(x)\n" in written["text"]
    assert_passes_ruff(tmp_path / "net.py")
    assert_equals_engine(torch.jit.script(written["load"]()), model, SHAPE)
    assert_equals_engine(torch.fx.symbolic_trace(written["load"]()), model, SHAPE)
    from safetensors import safe_open

    modules = json.loads(safe_open(tmp_path / "net.safetensors", "pt").metadata()["modules"])
    assert modules["stage2.3.conv2"] == ["convolution17"]


def test_numbers_that_differ_become_arguments(torch, tmp_path):
    model = small_resnet(change=lambda net, x, n: net.add("_mul_scalar", x, scalar=n / 4))
    written = exported(model, tmp_path)
    assert "ResidualBlock(6, factor=1.75)" in written["text"]
    assert_equals_engine(torch.jit.script(written["load"]()), model, SHAPE)


def test_numbers_that_differ_only_in_training_are_kept(tmp_path):
    def change(net, x, number):
        return net.add("Dropout", net.add("BatchNorm", x, momentum=number / 10), p=number / 10)

    stage = exported(small_resnet(change=change), tmp_path)["load"]().stage2
    assert [block.dropout.p for block in stage] == [0.4, 0.5, 0.6, 0.7]
    assert [block.bn3.momentum for block in stage] == [0.6, 0.5, 0.4, 0.3]


WINDOW = {"kernel": (3, 3), "pad": (1, 1)}


@pytest.mark.parametrize(
    ("op", "usual", "odd"),
    [
        ("Pooling", {"pool_type": "max", **WINDOW}, {"pool_type": "avg", **WINDOW}),
        ("BatchNorm", {}, {"use_global_stats": True}),
        ("BatchNorm", {}, {"fix_gamma": False}),
    ],
    ids=str,
)
def test_blocks_whose_code_differs_do_not_share_a_class(tmp_path, op, usual, odd):
    """The last two differ only in training, which the export's own check cannot see."""
    model = small_resnet(change=lambda net, x, n: net.add(op, x, **(odd if n == 6 else usual)))
    kinds = [type(block) for block in exported(model, tmp_path)["load"]().stage2]
    assert kinds[1] is kinds[3] is not kinds[2]


def test_blocks_with_a_second_input_run_in_a_loop(torch, tmp_path):
    net, x = Net(), variable("data")
    mask = net.add("sigmoid", net.add("_mul_scalar", x, scalar=2))
    x = net.add("FullyConnected", x, num_hidden=4)
    for _ in range(3):
        y = net.add("elemwise_mul", net.add("FullyConnected", x, num_hidden=4), mask)
        x = net.add("LayerNorm", net.add("elemwise_add", y, x))
    model = seeded(x, (1, 4))
    written = exported(model, tmp_path, shape=(1, 4))
    assert re.search(r"for block in self\.\w+:\n +(\w) = block\(\1, \w\)", written["text"])
    assert_equals_engine(torch.jit.script(written["load"]()), model, (3, 4))


@pytest.mark.parametrize(
    ("layers", "start"),
    [
        (["fc"], None),
        (["sum5"], None),
        (["activation6"], None),
        (["batchnorm4", "sum5", "sum6", "fc"], None),
        (["fc"], "sum5"),
        (["sum7"], "sum2"),
    ],
    ids=str,
)
def test_a_key_means_the_same_weight_in_every_cut(torch, tmp_path, layers, start):
    model = small_resnet()
    whole = arrays_of(exported(model, tmp_path)["load"]())
    module = exported(model, tmp_path, layers, start=start)["load"]()
    torch.jit.script(module)
    for key, array in arrays_of(module).items():
        assert np.array_equal(array, whole[key]), key
    with torch.no_grad():
        for weight in module.parameters():
            weight *= 1.1
    fed = forward(model[start], INPUTS)[0] if start else INPUTS["data"]
    tuned = model.with_params(module.state_dict())
    for layer, theirs in zip(layers, results_of(module, fed), strict=True):
        assert_close(forward(tuned[layer], INPUTS)[0], theirs)


def test_a_started_model_has_the_names_of_the_whole_one(torch, tmp_path):
    head = pickle.loads(pickle.dumps(small_resnet().start_from("sum5")))
    module = exported(head, tmp_path)["load"]()
    assert "stage2.2.conv1.weight" in module.state_dict()
    assert_tuning_comes_back(torch, head, module, {"sum5_output": noise(2, 6, 2, 2)})


def test_flip_runs_the_same_blocks_twice(tmp_path):
    model = small_resnet()
    whole = exported(model, tmp_path)["load"]()
    written = exported(model, tmp_path, flip=True, preset="raw")
    assert written["text"].count("self.stage2(") == 2
    assert written["load"]().state_dict().keys() == whole.state_dict().keys()


def renamed(model, rename):
    graph = view_of(model).graph.rewrite_nodes(lambda x: replace(x, name=rename(x)))
    names = {node.name: rename(node) for node in view_of(model).graph.variables}
    arguments, auxiliary = model.get_params()
    return model_of(*graph.heads, **{names[n]: x for n, x in (arguments | auxiliary).items()})


def test_layers_that_all_have_one_name_are_told_apart(torch, tmp_path):
    model = renamed(
        small_resnet(), lambda node: node.name if node.is_variable or node.name == "fc" else "fwd"
    )
    written = exported(model, tmp_path)
    assert list_classes(written) == ["ProjectionBlock", "ResidualBlock", "Net"]
    assert_tuning_comes_back(torch, model, written["load"](), INPUTS)


def test_a_block_keeps_its_own_tensors_but_not_shared_ones(torch, tmp_path):
    def scale(net, x, number):
        name = "shared_scale" if number in (5, 7) else f"unit{number}_scale"
        weight = scales.setdefault(name, variable(name, __init__="1", __shape__="(1, 1, 1, 1)"))
        return apply("broadcast_mul", f"scaled{number}", x, weight)

    scales = {}
    model = small_resnet(change=scale)
    module = exported(model, tmp_path)["load"]()
    names = [name for name, _ in module.named_parameters() if name.endswith("scale")]
    assert {"shared_scale", "stage2.2.broadcast_mul_scale"} < set(names)
    assert len(names) == 6
    assert_tuning_comes_back(torch, model, module, INPUTS)


def as_gluon(prefix):
    def rename(node):
        suffix = "" if node.is_variable else "_fwd"
        return node.name if node.name == "data" else f"{prefix}_{node.name}{suffix}"

    return renamed(small_resnet(), rename)


def test_gluons_prefix_and_suffix_are_dropped(torch, tmp_path):
    model = as_gluon("resnetv10")
    module = exported(model, tmp_path)["load"]()
    assert list(dict(module.named_children())) == ["convolution1", "stage1", "stage2", "fc"]
    assert_tuning_comes_back(torch, model, module, INPUTS)


def test_a_name_is_not_shortened_to_that_of_another_layer():
    from mxinspect.exports.source.names import shorten_gluon_names

    net, x = Net(), variable("data")
    for name in ("net0_a_fwd", "net0_b_fwd", "net0_c_fwd", "net0_c", "b"):
        x = net.add("FullyConnected", x, name=name, num_hidden=2)
    short = shorten_gluon_names(Graph((x,)))
    assert [short[f"net0_{x}_fwd"] for x in "abc"] == ["a", "net0_b", "c_fwd"]


def test_a_long_name_loses_whole_words():
    from mxinspect.exports.source.names import make_identifier

    tail = "transformer11_multiheadattentioncell0_query_fwd"
    assert make_identifier(f"staticbertencoder0_{tail}") == tail
    assert make_identifier("a_" + "long" * 20) == "long" * 20


@pytest.mark.parametrize("prefix", ["resnetv10", "a" + "very" * 15 + "long0"])
def test_weights_that_were_tuned_under_full_flat_names_come_back(prefix):
    """Release 86ae135 named each module after the last 60 characters of its layer."""
    model, slots = as_gluon(prefix), {"gamma": "weight", "beta": "bias"}
    slots |= {"moving_mean": "running_mean", "moving_var": "running_var"}
    arguments, auxiliary = model.get_params()
    tuned, state = {name: 2 * x for name, x in (arguments | auxiliary).items()}, {}
    for name, array in tuned.items():
        layer, slot = re.fullmatch(r"(.*?)_((?:moving_)?[a-z]+)", name).groups()
        state[f"{(layer + '_fwd')[-60:]}.{slots.get(slot, slot)}"] = array
    arguments, auxiliary = model.with_params(state).get_params()
    assert all(np.array_equal(x, tuned[name]) for name, x in (arguments | auxiliary).items())


def test_blocks_that_have_moved_are_refused(tmp_path):
    model = small_resnet()
    module = exported(model, tmp_path)["load"]()
    del module.stage2[1]
    with pytest.raises(mxinspect.CheckpointError, match=r"resembles the model's stage2\.2\.conv1"):
        model.with_params(module.state_dict())


def test_a_block_that_was_trained_anew_comes_back(torch, tmp_path):
    model = small_resnet()
    module = exported(model, tmp_path)["load"]()
    module.stage2[1].conv1.reset_parameters()
    assert_tuning_comes_back(torch, model, module, INPUTS)


def test_an_added_relu_in_a_block_is_located(tmp_path):
    model, path = small_resnet(), tmp_path / "net.py"
    text = exported(model, tmp_path, preset="raw")["text"]
    assert not mxinspect.verify(model, against=path, preset="raw").first_divergence
    path.write_text(text.replace("self.bn3(self.conv3(x))", "self.bn3(self.conv3(x)).relu()"))
    found = mxinspect.verify(model, against=path, preset="raw")
    assert found.first_divergence.layer == "sum1_output"
    assert "stage1.0" in found.notes[0]
