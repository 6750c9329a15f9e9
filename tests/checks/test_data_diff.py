"""`diff` on inputs names the first layer that differs, whatever the layers are called."""

import json
from dataclasses import replace

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.model import view_of
from tests.checks.faults import CONV, plant
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES


def rename_all(model):
    """The same model, with meaningless names for all its layers, weights and inputs."""
    graph = view_of(model).graph
    names = {node.name: f"n{number}" for number, node in enumerate(graph.nodes[::-1])}
    names |= {"data": "image", "softmax_label": "softmax_label"}
    arrays = ({names[name]: x for name, x in part.items()} for part in model.get_params())
    renamed = graph.rewrite_nodes(lambda node: replace(node, name=names[node.name]))
    return mxinspect.Model(Checkpoint(renamed, *arrays))


def test_eight_flipped_filters_are_located(face_model, faces):
    flipped = plant(face_model, f"{CONV}_weight", slice(16, 24), np.negative)
    found = mxinspect.diff(face_model, flipped, faces)
    assert found.first_divergence == f"{CONV}_output"
    channels = "16, 17, 18, 19, 20, 21, 22, 23"
    assert found.notes == [f"In {CONV}_output, 8 of 256 channels differ: {channels}."]
    assert sorted(found.changed_inputs) == list(map(str, faces))
    assert [x.cosine for x in found.answers] == sorted(x.cosine for x in found.answers)


def test_errors_and_changed_classes_are_those_of_the_extracted_rows(demo):
    other = plant(demo, "fc7_weight", slice(40), np.negative)
    with mxinspect.Extractor(demo, "fc8") as old, mxinspect.Extractor(other, "fc8") as new:
        ids = [name for batch in old.batches(SAMPLES) for name in batch.ids]
        before, after = old.embed(SAMPLES)["fc8"], new.embed(SAMPLES)["fc8"]
    found = mxinspect.diff(demo, other, SAMPLES)
    classes = zip(ids, before.argmax(1), after.argmax(1), strict=True)
    expected = {name: (old, new) for name, old, new in classes if old != new}
    assert 0 < len(expected) < 100
    assert {x.id: (x.before, x.after) for x in found.answers} == expected
    (fc8,) = (x for x in found.activations if x.name == "fc8_output")
    assert fc8.error == pytest.approx(np.abs(after - before).max() / np.abs(before).max(), 1e-3)
    cosine = np.vdot(before, after) / np.linalg.norm(before) / np.linalg.norm(after)
    assert fc8.cosine == pytest.approx(cosine, 1e-4)
    assert found.first_divergence == "fc7_output"


def test_a_nan_weight_is_a_divergence(demo):
    found = mxinspect.diff(demo, plant(demo, "conv2_1_weight", 0, np.nan), SAMPLES / "3")
    assert found.first_divergence == "conv2_1_output"


def test_renamed_layers_are_matched_by_structure(demo):
    other = rename_all(plant(demo, "conv2_2_weight", 0, np.negative))
    found = mxinspect.diff(demo, other, SAMPLES / "3")
    assert found.layers == []
    assert [weight.name for weight in found.weights] == ["conv2_2_weight"]
    assert found.first_divergence == "conv2_2_output"
    assert len(found.activations) == len(demo.layers())
    assert "by structure" in found.notes[0]


def test_parallel_twins_are_told_apart_by_their_weights():
    def build(names, order):
        x = variable("data")
        branches = [apply("tanh", f"{name}_tanh", dense(name, x, 8)) for name in names]
        weights = {f"{name}_weight": noise(8, 8, seed=seed) for seed, name in enumerate(names)}
        return model_of(apply("add_n", "sum", *branches[::order], num_args=3), **weights)

    found = mxinspect.diff(build("qkv", 1), build("abc", -1), noise(3, 8))
    assert found.first_divergence is None
    assert {x.name: x.other for x in found.activations}["q_tanh_output"] == "a_tanh_output"


def test_automatic_names_that_have_shifted_do_not_mislead():
    def build(first):
        x = variable("data")
        for number in range(3):
            x = apply("tanh", f"tanh{first + number}", dense(f"fc{number}", x, 4))
        return model_of(x, **{f"fc{n}_weight": noise(4, 4, seed=n) for n in range(3)})

    found = mxinspect.diff(build(0), build(1), noise(3, 4))
    assert (found.first_divergence, len(found.activations)) == (None, 6)


def build_chain(names, seeds):
    x = variable("data")
    for name in names:
        x = apply("tanh", f"{name}_tanh", dense(name, x, 64))
    weights = {f"{x}_weight": noise(64, 64, seed=y) for x, y in zip(names, seeds, strict=True)}
    return model_of(x, **weights)


def test_shifted_names_of_layers_with_weights_do_not_mislead():
    found = mxinspect.diff(
        build_chain("abcd", range(4)), build_chain("bcde", range(4)), noise(3, 64)
    )
    assert (found.layers, found.weights, found.changed_inputs) == ([], [], [])


def test_an_inserted_layer_leaves_the_later_ones_matched():
    short, long = build_chain("abc", [0, 1, 2]), build_chain("wxyz", [0, 9, 1, 2])
    renumbered = build_chain("abcd", [0, 9, 1, 2])
    assert [x.name for x in mxinspect.diff(short, renumbered).weights] == ["b_weight'"]
    found = mxinspect.diff(short, long, noise(3, 64))
    assert [(x.name, x.status) for x in found.weights] == [("x_weight", "added")]
    assert found.first_divergence == "b_output"
    assert [(x.name, x.status) for x in mxinspect.diff(long, short).weights] == [
        ("x_weight", "removed")
    ]


def test_a_layer_added_at_the_end_changes_the_answers():
    logits = dense("fc", variable("data"), 5)
    first, second = (
        model_of(x, fc_weight=noise(5, 4)) for x in (logits, apply("negative", "neg", logits))
    )
    for found in (
        mxinspect.diff(*pair, noise(3, 4)) for pair in ((first, second), (second, first))
    ):
        assert len(found.changed_inputs) == 3
        assert "which is the second model's output" in found.notes[-1]


def test_arrays_with_no_graph_are_matched_by_shape_and_value(tmp_path):
    arrays = [noise(4, 4, seed=seed) for seed in range(3)]
    np.savez(tmp_path / "a.npz", **{f"{n}.weight": x for n, x in enumerate(arrays)})
    changed = [arrays[2], arrays[0], arrays[1] * 1.5]
    np.savez(tmp_path / "b.npz", **{f"dense{n}_weight": x for n, x in enumerate(changed)})
    found = mxinspect.diff(tmp_path / "a.npz", tmp_path / "b.npz")
    assert [(x.name, x.status) for x in found.weights] == [("1.weight", "changed")]


def test_gluon_weights_equal_their_export(corpus):
    weights, export = "gluon/cifar_resnet20_v1.params", "trained/gluoncv-cifar-resnet20-v1"
    found = mxinspect.diff(corpus / weights, corpus / export, corpus / "images/photos")
    assert (found.layers, found.weights, found.changed_inputs) == ([], [], [])
    assert found.first_divergence is None
    assert len(found.activations) > 60


def test_a_graph_that_leaves_normalising_to_its_caller_gets_its_own_range(demo):
    graph = view_of(demo).graph
    data = variable("data").node
    bare = graph.rewrite_nodes(lambda node: data if node.name == "scale" else node)
    found = mxinspect.diff(demo, mxinspect.Model(Checkpoint(bare, *demo.get_params())), SAMPLES)
    assert found.changed_inputs == []
    assert found.activations[0].name == "conv1_1_output"
    assert found.activations[0].error < 0.01


def test_a_cut_is_compared_as_far_as_it_goes(demo):
    found = mxinspect.diff(demo, demo["fc7"], SAMPLES / "3")
    assert found.activations[-1].name == "fc7_output"
    assert "answers are compared at fc7_output" in found.notes[0]
    assert mxinspect.diff(demo, demo, SAMPLES / "3", "pool1").activations[-1].name == "pool1_output"


def test_models_that_cannot_be_compared_say_why():
    one = model_of(dense("a", variable("data"), 2), a_weight=noise(2, 4))
    wider = model_of(dense("b", variable("data"), 3), b_weight=noise(3, 4))
    longer = model_of(dense("a", variable("data"), 2), a_weight=noise(2, 5))
    both = model_of(apply("elemwise_add", "sum", variable("left"), variable("right")))
    for other, reason in (
        (wider, r"returns a_output \(1, 2\) and the second returns b_output \(1, 3\)"),
        (longer, "second model cannot take the inputs of the first"),
        (both, "One takes data, and the other takes left, right"),
    ):
        with pytest.raises(mxinspect.MxinspectError, match=reason):
            mxinspect.diff(one, other, noise(3, 4))


def test_the_command_names_the_first_divergence(cli, demo, tmp_path):
    mxinspect.export(plant(demo, "fc7_weight", slice(40), np.negative), tmp_path / "tuned")
    arguments = "diff", "model-0000", tmp_path / "tuned"
    assert "fc7_output is the first layer whose values differ." in cli(*arguments, SAMPLES).out
    found = json.loads(cli(*arguments, SAMPLES, "--json").out)
    assert found["first_divergence"] == "fc7_output"
    assert found["activations"][0].keys() >= {"name", "error", "cosine"}
    assert found["changed_inputs"][0].endswith(".png")
    assert "need inputs" in cli(*arguments, "--preset", "raw").err


def test_the_command_counts_what_it_compared(cli, tmp_path):
    output = tmp_path / "f.h5"
    cli("extract", "model", SAMPLES / "7", "-l", "fc7", "-o", output)
    rows = len(list((SAMPLES / "7").iterdir()))
    lines = "Values: 1 layer compared, none differ", f"Rows: {rows} compared, none differ"
    assert "\n".join(lines) in cli("diff", output, output).out
