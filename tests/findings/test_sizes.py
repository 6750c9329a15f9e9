"""Input shapes that follow from a network's last map, its sidecar or its use of lengths."""

import json

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect import Preprocess
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry, Node
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES, assert_close

DATA = Entry(Node("data"))


def save(folder, head, shape):
    graph = Graph((head,))
    write_checkpoint(folder / "net", graph, seeded_weights(graph, shape))
    return folder / "net"


def halve(net, times):
    x = DATA
    for _ in range(times):
        x = net.add("Convolution", x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=2)
    return x


@pytest.mark.parametrize("size", [(48, 64), (40, 56)])
def test_a_dense_layer_can_demand_a_size_that_is_not_square(tmp_path, size):
    net = Net()
    path = save(tmp_path, net.add("FullyConnected", halve(net, 3), num_hidden=3), (1, 3, *size))
    (found,) = mxinspect.load(path).info().inputs
    assert (found.shape, found.origin) == ((1, 3, *size), "guessed")


def test_a_map_that_is_read_by_columns_gives_the_width_and_the_height(tmp_path):
    net = Net()
    columns = net.add("SliceChannel", halve(net, 3), num_outputs=21, axis=3)
    path = save(tmp_path, net.add("FullyConnected", columns, num_hidden=3), (1, 3, 40, 168))
    assert mxinspect.load(path).info().inputs[0].shape == (1, 3, 40, 168)


def test_a_run_blames_a_guessed_size_that_does_not_fit(tmp_path):
    net = Net()
    rows = net.add("SliceChannel", halve(net, 3), num_outputs=7, axis=2)
    model = mxinspect.load(
        save(tmp_path, net.add("FullyConnected", rows, num_hidden=3), (1, 3, 56, 296))
    )
    with pytest.raises(
        mxinspect.ShapeError, match=r"was a guess, and does not fit.*`Preprocess.size`"
    ):
        mxinspect.predict(model, SAMPLES / "0")
    assert len(mxinspect.predict(model, SAMPLES / "0", preprocess=Preprocess(size=(56, 296)))) == 10


@pytest.mark.parametrize(
    ("kernel", "pad", "size"),
    [((7, 7), 0, (56, 56)), ((7, 6), 0, (56, 48)), ((4, 4), 0, (28, 28)), ((3, 3), 1, (224, 224))],
)
def test_an_unpadded_last_kernel_gives_one_result_for_each_image(tmp_path, kernel, pad, size):
    net = Net()
    head = net.add("Convolution", halve(net, 3), kernel=kernel, pad=(pad, pad), num_filter=2)
    (found,) = mxinspect.load(save(tmp_path, head, (1, 3, *size))).info().inputs
    assert found.shape == (1, 3, *size)


@pytest.mark.parametrize(
    ("settings", "shape", "warns"),
    [
        ({"base_network": "resnet-50", "image_shape": "512"}, (1, 3, 512, 512), False),
        ({"image_shape": "3,120,160"}, (1, 3, 120, 160), False),
        ({"crop_size": 240}, (1, 3, 240, 240), False),
        ({"learning_rate": 0.1}, (1, 3, 224, 224), False),
        ([1, 2], (1, 3, 224, 224), False),
        ({"image_shape": "large"}, (1, 3, 224, 224), True),
    ],
)
def test_sagemakers_hyperparameters_give_the_size(tmp_path, caplog, settings, shape, warns):
    path = save(tmp_path, halve(Net(), 2), shape)
    (tmp_path / "hyperparams.json").write_text(json.dumps(settings))
    assert mxinspect.load(path).info().inputs[0].shape == shape
    assert ("hyperparams.json" in caplog.text) == warns


def test_a_network_of_784_inputs_takes_images_and_still_takes_rows():
    weight, rows = noise(3, 784), noise(2, 784)
    model = model_of(dense("fc", variable("data"), 3), fc_weight=weight)
    with mxinspect.Extractor(model, "fc") as extractor:
        assert extractor.embed(SAMPLES / "0")["fc"].shape == (10, 3)
        assert_close(extractor.embed(rows)["fc"], rows @ weight.T)


def test_an_input_of_lengths_has_one_value_for_each_row():
    lengths = apply("Cast", "whole", variable("lengths"), dtype="float32")
    words = apply("Embedding", "e", variable("data"), variable("w"), input_dim=9, output_dim=4)
    masked = apply("SequenceMask", "m", words, lengths, use_sequence_length=True, axis=1)
    model = model_of(dense("fc", masked, 3), w=noise(9, 4), fc_weight=noise(3, 4 * 20))
    found = {x.name: (x.shape, x.origin) for x in model.info().inputs}
    assert found == {"data": ((1, 20), "solved"), "lengths": ((1,), "solved")}


def test_a_guess_that_does_not_fit_stops_no_listing_and_blames_no_weight(cli, tmp_path):
    both = apply("Concat", "both", variable("data0"), variable("data1"), dim=1, num_args=2)
    first = apply("Embedding", "e", both, variable("w"), input_dim=9, output_dim=4)
    weights = {"w": noise(9, 4), "fc_weight": np.ones((3, 4 * 31 + 1), "f")}
    joined = apply("Concat", "j", apply("Flatten", "f", first), variable("data2"), num_args=2)
    others = dense("other", variable("data2"), 2)
    weights["other_weight"] = noise(2, 6)
    write_checkpoint(tmp_path / "net", Graph((dense("fc", joined, 3), others)), weights)
    for command in ("layers", "info", "params"):
        outcome = cli(command, tmp_path / "net")
        assert outcome.status == 0
        assert "another model" not in outcome.err
        assert "graph needs" not in outcome.out + outcome.err
    assert mxinspect.load(tmp_path / "net").layers(match="fc")[0].shape is None


@pytest.mark.parametrize(
    ("path", "shapes"),
    [
        ("wild/genderage-zq", {"data": (1, 3, 112, 112)}),
        ("wild/mlp-mnist", {"data": (1, 1, 28, 28)}),
        ("symbols/bert-qa-symbol.json", {"data0": (1, 384), "data1": (1, 384), "data2": (1,)}),
    ],
)
def test_corpus_models_get_their_authors_shapes(corpus, path, shapes):
    inputs = mxinspect.load(corpus / path).info().inputs
    assert {x.name: x.shape for x in inputs if x.name in shapes} == shapes


def test_shapes_that_an_input_rejects_at_once_do_not_walk_the_other_inputs(monkeypatch):
    def convolve(name, x):
        return apply(
            "Convolution", name, x, variable(f"{name}_weight"), kernel=(1, 1), num_filter=2
        )

    first = convolve("a", DATA)
    second = convolve("b", apply("Reshape", "fixed", variable("data1"), shape=(7, 3, 5, 5)))
    model, walks = model_of(first, second), []

    def infer_and_count(graph, given):
        walks.append(first.node in graph.nodes)
        return infer_shapes(graph, given)

    monkeypatch.setattr("mxinspect.findings.shape.solver.infer_shapes", infer_and_count)
    model.layers()
    assert sum(walks) < 10 < len(walks)


def test_lengths_that_are_broadcast_for_attention_have_one_value_for_each_row():
    words = apply("Embedding", "e", variable("data"), variable("w"), input_dim=9, output_dim=4)
    steps = apply("_contrib_arange_like", "steps", words, axis=1)
    zeros = apply("Reshape", "row", apply("zeros_like", "zeros", steps), shape=(1, -1))
    column = apply("Reshape", "column", variable("lengths"), shape=(-1, 1))
    lengths = apply("Cast", "whole", apply("broadcast_add", "each", column, zeros), dtype="int32")
    attention = apply("softmax", "attention", words, lengths, use_length=True)
    model = model_of(dense("fc", attention, 3), w=noise(9, 4), fc_weight=noise(3, 4 * 20))
    assert {x.name: x.shape for x in model.info().inputs} == {"data": (1, 20), "lengths": (1,)}
