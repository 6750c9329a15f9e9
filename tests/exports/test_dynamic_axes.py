"""`--dynamic` ONNX for sequences, limited sizes and inner layers, in plain ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

import mxinspect
from mxinspect.engines.onnx_session import onnxruntime
from mxinspect.errors import MxinspectError
from tests.engines.test_corpus_numbers import reference
from tests.engines.test_elastic import built, doubled, halved
from tests.exports.test_onnx_images import metadata_of
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import EXHAUSTIVE, assert_close


def export(model, folder, shape, layers=None, **options):
    (path,) = mxinspect.export(
        model, folder / "net.onnx", layers, shape=shape, dynamic=True, **options
    )
    return path, onnxruntime.InferenceSession(path)


def list_shapes(session):
    return [value.shape for value in (*session.get_inputs(), *session.get_outputs())]


def limits_of(path):
    axes = json.loads(metadata_of(path)["dynamic_axes"])
    return {name: (x["min"], x["max"], x["step"]) for name, x in axes.items()}


def assert_same(session, model, fed):
    for ours, theirs in zip(session.run(None, fed), forward(model, fed), strict=True):
        assert_close(ours, theirs)


def embed(name, ids, rows):
    return apply("Embedding", name, ids, variable(f"{name}_weight"), input_dim=rows, output_dim=6)


def encoder(lookup="Embedding", first_position=0):
    """Attention over words, their types and a table of 20 positions."""
    x = embed("word", variable("words"), 9)
    x = apply("elemwise_add", "typed", x, embed("type", variable("types"), 9))
    steps = apply("_contrib_arange_like", "steps", x, axis=1, start=first_position)
    placed = embed("position", steps, 20)
    if lookup == "take":
        placed = apply("take", "position", variable("position_weight"), steps)
    x = apply("broadcast_add", "placed", x, apply("expand_dims", "row", placed, axis=0))
    x = apply("SequenceMask", "cut", x, variable("lengths"), axis=1, use_sequence_length=True)
    scores = apply("softmax", "scores", apply("batch_dot", "dot", x, x, transpose_b=True), axis=1)
    tables = {"word": 9, "type": 9, "position": 20}
    weights = {f"{name}_weight": noise(rows, 6, seed=len(name)) for name, rows in tables.items()}
    return model_of(apply("batch_dot", "mixed", scores, x), **weights)


def tokens(rows, length):
    words, types = np.random.default_rng(0).integers(0, 9, (2, rows, length)).astype(np.float32)
    return {"words": words, "types": types, "lengths": np.float32([length, 1, 2][:rows])}


def shapes_at(length):
    return {name: array.shape for name, array in tokens(1, length).items()}


@pytest.mark.parametrize(
    ("lookup", "first", "opset", "usual"), [("Embedding", 0, 18, 6), ("take", 2, 11, 18)]
)
def test_a_sequence_is_as_long_as_its_positions_allow(tmp_path, lookup, first, opset, usual):
    model, longest = encoder(lookup, first), 20 - first
    path, session = export(model, tmp_path, shapes_at(usual), opset=opset)
    both = ["batch", "length"]
    assert list_shapes(session) == [both, both, ["batch"], [*both, 6]]
    assert limits_of(path) == {"length": (1, longest, 1)}
    assert f"1 to {longest}. The table of positions in position" in onnx.load(path).doc_string
    for rows, length in ((1, 1), (3, 13), (2, longest)):
        assert_same(session, model, tokens(rows, length))
    with pytest.raises(Exception, match=f"length must be 1 to {longest}"):
        session.run(None, tokens(1, longest + 1))


def test_a_shape_past_the_positions_is_refused(tmp_path):
    with pytest.raises(MxinspectError, match="21 exceeds the table of positions in position"):
        export(encoder(), tmp_path, shapes_at(21))


def test_independent_sequences_have_lengths_of_their_own(tmp_path):
    source, target = (embed("word", variable(name), 9) for name in ("source", "target"))
    scores = apply("batch_dot", "dot", source, target, transpose_b=True)
    model = model_of(scores, word_weight=noise(9, 6))
    _, session = export(model, tmp_path, {"source": (1, 5), "target": (1, 5)})
    assert list_shapes(session)[-1] == ["batch", "source_length", "target_length"]
    assert_same(session, model, {"source": tokens(2, 3)["words"], "target": tokens(2, 8)["types"]})


def test_an_axis_that_mixes_rows_and_steps_is_named_after_neither(tmp_path):
    flat = apply("Reshape", "flat", embed("word", variable("data"), 9), shape=(-1, 6))
    model = model_of(flat, word_weight=noise(9, 6))
    _, session = export(model, tmp_path, (1, 5))
    assert list_shapes(session) == [["batch", "length"], ["flat_output_length", 6]]


def test_a_backward_sequence_may_have_one_step(tmp_path):
    model = model_of(apply("reverse", "back", variable("data"), axis=1))
    _, session = export(model, tmp_path, (1, 5), opset=11)
    for length in (1, 7):
        assert_same(session, model, {"data": noise(2, length)})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: dense("fc", x, 2), "takes inputs of one size.* at fc "),
        (
            lambda x: apply("Reshape", "rows", x, shape=(-1, 6)),
            "one size.* At size 10: .* at rows ",
        ),
        (
            lambda x: apply("_contrib_div_sqrt_dim", "root", x),
            "length cannot be made dynamic. The layer root ",
        ),
    ],
)
def test_what_cannot_be_freed_is_refused_with_its_layer(tmp_path, build, message):
    with pytest.raises(MxinspectError, match=message):
        export(model_of(build(variable("data")), fc_weight=noise(2, 6)), tmp_path, (1, 6))
    assert not list(tmp_path.iterdir())


def test_an_inner_map_may_have_any_size(demo, tmp_path):
    _, session = export(demo, tmp_path, None, "relu2_2", start="pool1", opset=11)
    assert list_shapes(session)[0] == ["batch", 16, "height", "width"]
    model = demo.get_internals()["relu2_2_output"].start_from("pool1")
    assert_same(session, model, {session.get_inputs()[0].name: noise(3, 16, 5, 21)})


def test_a_fixed_height_is_checked_behind_the_preprocessing(tmp_path):
    columns = apply("Reshape", "columns", variable("data"), shape=(0, -3, -2))
    steps = apply("transpose", "steps", columns, axes=(0, 2, 1))
    weight = variable("fc_weight")
    rows = apply("FullyConnected", "fc", steps, weight, num_hidden=2, no_bias=True, flatten=False)
    model = model_of(rows, fc_weight=noise(2, 24))
    _, session = export(model, tmp_path, (1, 3, 8, 20), raw_images=True, preset="raw")
    assert session.run(None, {"data": np.zeros((2, 8, 33, 3), np.uint8)})[0].shape == (2, 33, 2)
    with pytest.raises(Exception, match="height must be 8"):
        session.run(None, {"data": np.zeros((1, 16, 33, 3), np.uint8)})


def with_offsets(net, x):
    joined = net.add("Concat", doubled(net, halved(net, x)), x, num_args=2)
    table = apply("_ones", "table", shape=(1, 1, 100, 80))
    return net.add("broadcast_add", joined, net.add("slice_like", table, x, axes=(2, 3)))


def export_resizing(model, folder, short):
    flags = mxinspect.Preprocess(resize=short)
    return export(model, folder, (1, 3, 64, 64), raw_images=True, preset="raw", preprocess=flags)


def test_resizing_must_give_sizes_within_the_limits(tmp_path):
    def build(net, x):
        table = apply("_ones", "table", shape=(1, 1, 200, 200))
        return net.add("broadcast_add", x, net.add("slice_like", table, x, axes=(2, 3)))

    with pytest.raises(MxinspectError, match=r"in steps of 2\. Leave out `Preprocess.resize`"):
        export_resizing(built(with_offsets), tmp_path, 64)
    with pytest.raises(
        MxinspectError, match=r"short side is resized to 201\. Change `Preprocess.resize`"
    ):
        export_resizing(built(build), tmp_path, 201)
    _, session = export_resizing(built(build), tmp_path, 200)
    (result,) = session.run(None, {"data": np.zeros((1, 9, 9, 3), np.uint8)})
    assert result.shape == (1, 3, 200, 200)


def test_dynamic_source_takes_the_same_limited_sizes(tmp_path):
    pytest.importorskip("torch")
    path, _ = mxinspect.export(
        built(with_offsets), tmp_path / "net.py", shape=(1, 3, 64, 64), dynamic=True
    )
    assert "a height of 2 to 100, in steps of 2" in " ".join(path.read_text().split())


def test_a_table_of_offsets_and_joined_scales_limit_the_size(tmp_path):
    path, session = export(model := built(with_offsets), tmp_path, (1, 3, 64, 64))
    assert "(slice_like) limits the height." in onnx.load(path).doc_string
    assert limits_of(path) == {"height": (2, 100, 2), "width": (2, 80, 2)}
    assert_same(session, model, {"data": noise(2, 3, 100, 6)})
    for size, message in (((102, 6), "height must be"), ((8, 7), "width must be")):
        with pytest.raises(Exception, match=message):
            session.run(None, {"data": noise(1, 3, *size)})


def test_small_sizes_with_other_steps_are_left_out(tmp_path):
    """Aligning the corners divides by the size less one, so a size of 1 is a special case."""

    def build(net, x):
        return net.add("_contrib_BilinearResize2D", halved(net, x), x, mode="like")

    path, session = export(model := built(build), tmp_path, (1, 3, 24, 24), opset=11)
    assert limits_of(path) == {"height": (2, None, 1), "width": (2, None, 1)}
    assert_same(session, model, {"data": noise(3, 3, 2, 37)})
    with pytest.raises(Exception, match="height must be 2 or more"):
        session.run(None, {"data": noise(1, 3, 1, 9)})


def test_a_limited_pyramid_takes_every_size(tmp_path):
    """A coarse map equals the finer one once it is doubled, except where that one's size is odd."""

    def build(net, x):
        fine = halved(net, halved(net, halved(net, halved(net, x))))
        grown = net.add("slice_like", doubled(net, halved(net, fine)), fine, axes=(2, 3))
        table = net.add(
            "slice_like", apply("_ones", "table", shape=(1, 1, 64, 64)), grown, axes=(2, 3)
        )
        placed = net.add("broadcast_add", grown, table)
        return net.add("slice_axis", placed, axis=2, begin=3, end=None)

    _, session = export(model := built(build), tmp_path, (1, 3, 64, 64))
    for side in range(49, 200, 13):
        assert_same(session, model, {"data": noise(1, 3, side, 250 - side)})


YOLO = (
    "yolo3-mobilefacedet",
    {"height": (73, 1024, 1), "width": (73, 1024, 1)},
    [(1, 73, 1024, 3), (2, 201, 135, 3)],
)
QUICK = [
    ("cnocr-densenet-gru", {"width": (4, None, 1)}, [(1, 1, 32, 4), (3, 1, 32, 431)]),
    ("lstm-ptb-fused", {"length": (1, None, 1)}, [(1, 1), (77, 3)]),
]


@pytest.mark.parametrize(("name", "limits", "shapes"), [YOLO, *QUICK] if EXHAUSTIVE else QUICK)
def test_corpus_models_equal_mxnet_at_other_sizes(mx, corpus, tmp_path, name, limits, shapes):
    model, inputs, expected, _ = reference(mx, name)
    layers = list(expected)[-3:] if "yolo" in name else list(expected)[-1:]
    if "cnocr" in name:  # its last Reshape, for the loss, fixes the length
        layers = ["blockgrad0_output"]
    path, session = export(model, tmp_path, inputs["data"].shape, layers, opset=11)
    assert limits_of(path) == limits
    with mxinspect.Extractor(model, layers, engine="mxnet") as extractor:
        for shape in shapes:
            fed = {"data": np.abs(noise(*shape))}
            results = zip(session.run(None, fed), extractor.forward(fed).values(), strict=True)
            for ours, theirs in results:
                assert_close(ours, theirs)
