"""int8: its accuracy, and when it is calibrated."""

import json

import h5py
import numpy as np

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.planning.int8 import calibration
from tests.support import SAMPLES, read_output, stop_after


def mean_cosine(model, layer, inputs, **options):
    rows = []
    for precision in ("int8", "fp32"):
        with mxinspect.Extractor(
            model, layer, precision=precision, l2=True, **options
        ) as extractor:
            rows.extend(extractor.embed(inputs).values())
    assert not np.array_equal(*rows)
    return (rows[0] * rows[1]).sum() / len(rows[0])


def test_int8_stays_close_on_the_demo(demo):
    assert mean_cosine(demo, "fc7", SAMPLES) > 0.99


def test_int8_stays_close_on_the_cifar_resnet(corpus):
    model = mxinspect.load(corpus / "trained/gluoncv-cifar-resnet20-v1")
    photos = corpus / "images/photos"
    assert mean_cosine(model, "cifarresnetv10_pool0_fwd", photos, shape=(1, 3, 32, 32)) >= 0.99


def test_int8_stays_close_on_faces_that_calibration_did_not_see(corpus):
    model = mxinspect.load(corpus / "trained/mobilefacenet-y1")
    faces = sorted(corpus.glob("faces/aligned/*/*"))
    with mxinspect.Extractor(model, "fc1", precision="int8", l2=True) as extractor:
        ours = extractor.embed(iter(faces[:72]))["fc1"][calibration.SAMPLE_SIZE :]
    with mxinspect.Extractor(model, "fc1", l2=True) as extractor:
        exact = extractor.embed(faces[calibration.SAMPLE_SIZE : 72])["fc1"]
    assert 0.99 <= (ours * exact).sum(axis=1).mean() < 0.9999


def with_one_loud_channel(activation):
    """Twelve convolutions. The sixth makes a huge channel, which the seventh ignores."""
    net, x, shape = Net(), Entry(Node("data")), (1, 8, 6, 6)
    for index in range(12):
        x = net.conv(x, 8, 3, name=f"conv{index}", num_group=8 if index == 6 else 1)
        x = net.add("LeakyReLU", x, act_type=activation if index == 5 else "leaky")
    weights = seeded_weights(graph := Graph((x,)), shape)
    weights["conv5_weight"][0] *= 300
    weights["conv6_weight"][0] /= 300
    tensors = np.random.default_rng(0).normal(size=(48, *shape[1:])).astype(np.float32)
    return mxinspect.Model(Checkpoint(graph, weights)), x.node.name, tensors


def test_a_loud_channel_is_evened_out_and_every_layer_stays_in_int8(caplog):
    caplog.set_level("INFO")
    assert mean_cosine(*with_one_loud_channel("leaky")) > 0.995
    assert "leaves" not in caplog.text


def test_layers_that_cannot_be_evened_out_stay_in_fp32(caplog):
    caplog.set_level("INFO")
    assert mean_cosine(*with_one_loud_channel("elu")) > 0.995
    assert "leaves 2 of 12 layers in fp32, to keep the accuracy: conv5, conv6." in caplog.text


def test_int8_is_the_same_after_a_resume(demo, tmp_path, monkeypatch):
    def extract(name, **options):
        mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / name, precision="int8", **options)
        return read_output(tmp_path / name)[0]

    undisturbed = extract("whole.h5")
    with stop_after(monkeypatch, batches=2):
        extract("resumed.h5", batch_size=7)
    monkeypatch.setattr(calibration, "SAMPLE_SIZE", 5)  # calibrating again would show
    assert np.array_equal(extract("resumed.h5"), undisturbed)
    with h5py.File(tmp_path / "resumed.h5") as file:
        assert 0.99 < json.loads(file.attrs["int8_cosine"])["fc7_output"] < 1


def test_int8_warns_when_it_is_poor(demo, caplog, monkeypatch):
    monkeypatch.setattr("mxinspect.program.passes.quantise._WEIGHT_LIMIT", 1)
    assert mean_cosine(demo, "fc7", SAMPLES) < 0.99
    assert "That is poor" in caplog.text


def test_an_int8_warm_up_does_not_calibrate_later_calls(demo):
    images, faint = SAMPLES / "3", np.zeros((2, 1, 28, 28), np.float32)
    tensors = {"data": np.random.default_rng(0).uniform(0, 255, faint.shape)}
    with mxinspect.Extractor(demo, "fc7", precision="int8") as fresh:
        expected = [fresh.embed(images), fresh.forward(tensors)]
    with mxinspect.Extractor(demo, "fc7", precision="int8") as warmed:
        warmed.embed(list(faint[:, 0].astype(np.uint8)) * 5)
        warmed.forward({"data": faint})
        for ours, theirs in zip(
            [warmed.embed(images), warmed.forward(tensors)], expected, strict=True
        ):
            assert np.array_equal(ours["fc7_output"], theirs["fc7_output"])
