"""With no flags, a model is fed as it was trained, whichever convention that was."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.findings.pixels.graph_normalisation import find_normalisers
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.model import view_of
from tests.networks import apply, model_of, variable
from tests.support import MANIFEST, SAMPLES, assert_close, read_output

IMAGENET = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
CONVENTIONS = {
    "0-255": (0, 1),
    "0-1": (0, 255),
    "-1 to 1": (127.5, 127.5),
    "standardised": IMAGENET,
    "mean-subtracted": (np.array([123.68, 116.779, 103.939]), 1),
}
COLOURED = ["trained/mobilefacenet-y1", "trained/insightface-gender-age", "faces/retinaface-v1"]


def levels(preprocess, channels):
    """What black and white become in each channel."""
    ends = (np.array([[0], [255]]) - preprocess.mean) / preprocess.std * preprocess.scale
    return np.broadcast_to(ends, (2, channels))


def reexpressed(model, mean, std, bgr):
    """The same function of (pixels - mean) / std, anonymous and with no normalisation inside.

    Its first convolution pads with what its own input calls zero, so edges differ by a shift.
    """
    checkpoint, info = view_of(model).checkpoint, model.info()
    graph, weights, steps = (
        checkpoint.graph,
        dict(checkpoint.weights),
        find_normalisers(checkpoint),
    )
    first = next(node for node in graph.computed if node.op == "Convolution")
    kernels = weights[first.inputs[1].name]
    black, white = levels(info.preprocessing, kernels.shape[1])
    for step in steps:
        number = step.setting("scalar")
        change = {
            "_minus_scalar": np.subtract,
            "_mul_scalar": np.multiply,
            "_div_scalar": np.divide,
        }
        black, white = (change[step.op](x, number) for x in (black, white))
    gain = (white - black) / 255
    scaled = kernels * (gain * std)[:, None, None]
    weights[first.inputs[1].name] = np.float32(scaled[:, ::-1] if bgr else scaled)
    offset = np.einsum("kcyx,c->k", kernels, black + gain * mean)
    weights[graph.readers[first][0].inputs[3].name] -= offset

    def renamed(node):
        if steps and node.name == steps[-1].name:
            return Node("data")
        return node if node.is_variable else replace(node, name=f"n{places[node.name]}")

    places = {node.name: place for place, node in enumerate(graph.nodes)}
    return mxinspect.Model(Checkpoint(graph.rewrite_nodes(renamed), weights))


def embed(model, inputs, **options):
    with mxinspect.Extractor(model, l2=True, flatten=True, **options) as extractor:
        return next(iter(extractor.embed(inputs).values()))


def test_trained_models_with_statistics_get_their_authors_preprocessing(corpus):
    checked = 0
    for entry in MANIFEST:
        if (wanted := entry.get("preprocessing")) and entry.get("params"):
            model = mxinspect.load(corpus / entry["path"], params=corpus / entry["params"])
            if model.list_auxiliary_states():
                found, checked = model.info().preprocessing, checked + 1
                expected = (np.array([[0], [255]]) - wanted["mean"]) * wanted["scale"]
                if "statistics say 0..1" in wanted.get("note", ""):
                    expected = np.array([[0], [1]])
                assert_close(levels(found, expected.shape[1]), expected, 1e-3)
                assert (found.bgr, found.origins["mean"]) == (
                    wanted["channel_order"] == "BGR",
                    "weights",
                )
                assert found.size == tuple(entry["inputs"]["data"][2:])
    assert checked == 5


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("faces/retinaface-v1", 0),
        ("faces/retinaface-v2", 0),
        ("trained/residual-legacy", tuple(IMAGENET[0])),
    ],
)
def test_models_without_stated_preprocessing_get_what_their_statistics_show(corpus, name, mean):
    found = mxinspect.load(corpus / name).info().preprocessing
    assert (found.mean, found.bgr, found.origins["mean"]) == (mean, False, "weights")


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("name", COLOURED)
def test_another_convention_is_recovered(corpus, name, convention, bgr):
    mean, std = CONVENTIONS[convention]
    found = reexpressed(mxinspect.load(corpus / name), mean, std, bgr).info().preprocessing
    expected = np.broadcast_to((np.array([[0], [255]]) - mean) / std, (2, 3))
    # Less ImageNet's mean, photos like ImageNet's are grey: nothing shows the order then.
    if bgr and "retina" in name and np.ndim(mean):
        assert (found.bgr, found.origins["bgr"]) == (False, "default")
    else:
        assert found.bgr == bgr
    assert_close(levels(found, 3)[:, :: -1 if found.bgr else 1], expected, 1e-6)


@pytest.mark.parametrize(("convention", "bgr"), [("-1 to 1", True), ("0-255", False)])
def test_a_reexpressed_face_model_gives_the_original_rows(corpus, convention, bgr):
    model, faces = mxinspect.load(corpus / COLOURED[0]), corpus / "faces/photos"
    other = reexpressed(model, *CONVENTIONS[convention], bgr)
    cosines = (embed(other, faces) * embed(model, faces)).sum(axis=1)
    assert cosines.min() > (0.9999 if bgr else 0.95)


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0, 255), (127.5, 127.5), (33.3, 78.6)])
def test_the_range_of_a_model_of_digits_is_recovered(demo, mean, std):
    found = reexpressed(demo, mean, std, bgr=False).info().preprocessing
    assert (found.mean, found.std) == (mean, std)


def test_an_anonymous_cifar_model_gets_cifars_size_and_constants(corpus):
    model, photos = (
        mxinspect.load(corpus / "trained/gluoncv-cifar-resnet20-v1"),
        corpus / "images/photos",
    )
    found = model.info().preprocessing
    other = reexpressed(model, np.array(found.mean), np.array(found.std), bgr=False)
    assert other.info().family == "unknown"
    assert_close(embed(other, photos), embed(model, photos))


def test_mobileface_finds_as_many_people_as_with_its_authors_settings(corpus):
    model = mxinspect.load(corpus / "trained/mobileface-id-v1")

    def accuracy(**options):
        rows = embed(model, corpus / "faces/aligned", **options)
        return ((rows @ rows.T - 2 * np.eye(100)).argmax(axis=1) // 2 == np.arange(100) // 2).mean()

    authors = mxinspect.Preprocess(size=100, mean=127.5, std=127.5)
    assert accuracy() >= max(0.56, accuracy(preprocess=authors) - 0.05)


@pytest.mark.parametrize("statistics", ["seeded", "initial", "shuffled", "nan"])
def test_statistics_that_were_not_measured_are_no_evidence(demo, statistics):
    if statistics == "seeded":
        net = Net()
        graph = Graph((net.norm(net.conv(Entry(Node("data")), 32, 3)),))
        weights = seeded_weights(graph, (1, 3, 32, 32))
    else:
        checkpoint = view_of(reexpressed(demo, 0, 255, False)).checkpoint
        graph, weights = checkpoint.graph, dict(checkpoint.weights)
        for name in (name for name in weights if "moving" in name):
            made_up = {"initial": "var" in name, "shuffled": np.roll(weights[name], 1)}
            weights[name][:] = made_up.get(statistics, np.nan)
    found = mxinspect.Model(Checkpoint(graph, weights)).info().preprocessing
    assert found.origins["mean"] == ("default" if statistics == "seeded" else "unknown")
    assert ("look untrained" in found.summary) == (statistics == "seeded")


@pytest.mark.parametrize("convention", ["0-255", "0-1", "standardised"])
def test_statistics_behind_an_activation_count_too(corpus, convention):
    net, shape = Net(), (1, 3, 112, 112)
    active = net.relu(net.conv(Entry(Node("data")), 32, 3))
    graph = Graph((net.norm(active),))
    weights, fed = (
        seeded_weights(graph, shape),
        dict(zip(("mean", "std"), CONVENTIONS[convention], strict=True)),
    )
    wanted = mxinspect.Preprocess(**fed)
    model = mxinspect.Model(Checkpoint(graph, weights))
    with mxinspect.Extractor(model, active.name, shape=shape, preprocess=wanted) as extractor:
        maps = extractor.embed(corpus / "images/photos")[active.name]
    mean, variance = (entry.name for entry in graph.heads[0].node.inputs[3:])
    weights |= {mean: maps.mean((0, 2, 3)), variance: maps.var((0, 2, 3))}
    found = mxinspect.Model(Checkpoint(graph, weights)).info(shape).preprocessing
    assert (found.mean, found.std, found.origins["std"]) == (wanted.mean, wanted.std, "weights")


@pytest.mark.parametrize(
    ("mean", "std", "bgr"),
    [
        ((123.7, 116.3, 103.5), 1, False),
        ((104, 117, 123), 1, True),
        ((0.485, 0.456, 0.406), 255, False),
    ],
)
def test_a_mean_inside_the_graph_shows_the_range_and_the_order(mean, std, bgr):
    centred = apply("broadcast_sub", "centre", variable("data"), variable("mean"))
    head = apply(
        "Convolution", "c", centred, variable("w"), kernel=(1, 1), num_filter=1, no_bias=True
    )
    model = model_of(head, mean=np.float32(mean).reshape(1, 3, 1, 1), w=np.ones((1, 3, 1, 1), "f"))
    found = model.info().preprocessing
    assert (found.mean, found.std, found.bgr, found.origins["bgr"]) == (0, std, bgr, "graph")


@pytest.mark.parametrize(
    ("flags", "objects"),
    [
        ({}, False),
        ({"scale": 1 / 128, "mean": 127.5}, False),
        ({"bgr": True}, True),
        ({"scale": 1}, True),
    ],
)
def test_flags_win_but_draw_a_warning_if_they_contradict_the_weights(
    corpus, caplog, flags, objects
):
    model = reexpressed(mxinspect.load(corpus / COLOURED[1]), 127.5, 127.5, bgr=False)
    applied = mxinspect.Extractor(model, preprocess=mxinspect.Preprocess(**flags)).preprocess
    assert all(getattr(applied, name) == value for name, value in flags.items())
    assert applied.std == (1 if "scale" in flags else 127.5)
    assert ("contradict" in caplog.text) == objects


@pytest.mark.parametrize(("top", "objects"), [(255, False), (1, True), (0, False), (65535, True)])
def test_float_arrays_far_from_the_expected_range_draw_one_warning(demo, caplog, top, objects):
    with mxinspect.Extractor(demo, "fc7") as extractor:
        for seed in range(2):
            extractor.embed(np.random.default_rng(seed).uniform(0, top, (2, 1, 28, 28)))
    assert caplog.text.count("expects about 0 to 255") == objects


def test_a_cut_before_the_evidence_keeps_its_preprocessing(demo, tmp_path):
    model = reexpressed(demo, 0, 255, False)
    mxinspect.export(model, tmp_path / "cut", model.layers()[0].name)
    cut = mxinspect.load(tmp_path / "cut")
    assert not cut.list_auxiliary_states()
    assert (cut.info().preprocessing.std, cut.info().preprocessing.origins["std"]) == (
        255,
        "recorded",
    )


def test_an_output_continues_as_it_began_when_the_defaults_have_moved(demo, tmp_path, caplog):
    output, inputs = tmp_path / "f.h5", SAMPLES / "0"
    mxinspect.extract(demo, inputs, "fc6", output, preprocess=mxinspect.Preprocess(std=2))
    expected, _ = read_output(output, "fc6_output")
    with pytest.raises(mxinspect.MxinspectError, match="the layers changed"):
        mxinspect.extract(demo, inputs, None, output)
    with pytest.raises(mxinspect.MxinspectError, match="std from"):
        mxinspect.extract(demo, inputs, "fc6", output)

    with h5py.File(output, "r+") as file:  # as a release that guessed those would have left it
        del file.attrs["origins"]
        file["status"][5:], file["features/fc6_output"][5:] = 0, np.nan
    assert mxinspect.extract(demo, inputs, None, output).computed == 5
    assert_close(read_output(output, "fc6_output")[0], expected)
    assert "Keeping the layer fc6_output" in caplog.text
    assert "would get different preprocessing: grey, 0–255" in caplog.text
