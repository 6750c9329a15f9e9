"""Recognising weights, and what is said of those that do not fit."""

import json
import pickle
import re

import numpy as np
import pytest

import mxinspect
from mxinspect.architectures.catalogue import (
    ARCHITECTURES,
    NAMES,
    find_by_name,
    find_fits,
)
from mxinspect.architectures.keys import PrefixedKeys, detect_key_style
from mxinspect.architectures.recognise import recognise_network
from mxinspect.architectures.sketch import Tolerance
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, UsageError
from mxinspect.findings.role.zoo_attributes import find_zoo_network
from mxinspect.graph.graph import Graph
from tests.checkpoint.making import params_bytes, zip_bytes
from tests.support import ROOT, SAMPLES, assert_close, read_output


def published(name, older=False):
    """The keys and shapes of a network, which test_against_gluon.py holds to Gluon's."""
    keys = PrefixedKeys({}) if older else detect_key_style({})
    return next(find_fits(find_by_name(name), keys, Tolerance.ANY)).sketch.wanted


def recognised(shapes, network=None):
    arrays = {key: np.broadcast_to(np.float32(1), shape) for key, shape in shapes.items()}
    return find_zoo_network(recognise_network(Checkpoint(Graph(()), arrays), network).graph)


def without(shapes, start):
    return {key: shape for key, shape in shapes.items() if not key.startswith(start)}


@pytest.fixture
def weights(tmp_path):
    shapes = published("cifar_resnet20_v1")
    path = tmp_path / "anything"
    path.write_bytes(params_bytes({key: np.full(s, 0.01, np.float32) for key, s in shapes.items()}))
    return path


def test_no_two_networks_have_the_same_dotted_keys_and_shapes_but_for_psps_grid():
    networks = [each for each in ARCHITECTURES if not each.name.endswith("_grid4")]
    sketches = [fit.sketch for fit in find_fits(networks, detect_key_style({}), Tolerance.ANY)]
    assert len({frozenset(sketch.wanted.items()) for sketch in sketches}) == len(networks)
    assert all(len({step.name for step in each.steps}) == len(each.steps) for each in sketches)


def test_the_manual_lists_every_name():
    table = (ROOT / "docs/gluon.md").read_text().partition("## Networks")[2].partition("\n## ")[0]
    listed = []
    for pattern in re.findall(r"`([^`]+)`", "".join(re.findall(r"^\|.*", table, re.M))):
        start, choices, end = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
        listed += [start + choice + end for choice in choices.split(",")]
    assert sorted(listed) == sorted({re.sub("_(voc|coco|ade|citys|custom)$", "", x) for x in NAMES})


def test_the_commands_take_bare_weights_and_say_what_they_are(cli, weights, tmp_path):
    (archive := tmp_path / "a.zip").write_bytes(zip_bytes({"x.params": weights.read_bytes()}))
    info = cli("info", archive, "--json")
    assert json.loads(info.out)["network"] == "cifar_resnet20_v1"
    assert re.match(r"Recognised cifar_resnet20_v1 \(.*--network.*32x32.*dilation", info.err)
    assert json.loads(cli("info", "model-0000", "--json").out)["network"] is None

    assert cli("extract", weights, SAMPLES / "0", "-o", tmp_path / "f.h5").status == 0
    assert read_output(tmp_path / "f.h5", "features.5_output")[0].shape[:2] == (10, 64)
    assert "Layers: none differ" in cli("diff", weights, archive).out
    assert "no graph" not in cli("params", weights).err
    for command in (["layers", weights], ["params", weights], ["diff", "model-0000", weights]):
        assert "Built cifar_resnet20_v1" in cli(*command, "--network", "cifar_resnet20_v1").err
        assert "is not vgg11: " in cli(*command, "--network", "vgg11").err


def test_a_recognised_model_pickles(weights):
    model = mxinspect.load(weights)
    assert pickle.loads(pickle.dumps(model)).info() == model.info()


def test_a_network_must_exist_and_be_needed(weights):
    with pytest.raises(UsageError, match="Did you mean resnet50_v1"):
        mxinspect.load(weights, network="resnet50v1")
    for opening in (mxinspect.load, mxinspect.params):
        with pytest.raises(UsageError, match="has its own graph"):
            opening(ROOT / "models/model-0000", network="vgg11")


@pytest.mark.parametrize("pair", [("v1c", "v1d"), ("v1e", "v1s")])
def test_older_keys_that_fit_two_networks_are_not_guessed_at(pair):
    names = [f"resnet50_{version}" for version in pair]
    shapes = published(names[0], older=True)
    with pytest.raises(CheckpointError, match=f"fits {names[0]} and {names[1]} equally.*`network`"):
        recognised(shapes)
    assert [recognised(shapes, name) for name in names] == names


def test_other_depths_and_widths_are_read_and_announced(caplog):
    shapes = without(published("resnet50_v1b"), "layer3.5.")
    thinner = {key: tuple(96 if n == 128 else n for n in shape) for key, shape in shapes.items()}
    assert recognised(thinner) == "resnet50_v1b"
    assert "resnet50_v1b, with other depths and widths" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer2.1.bn1.beta": None}, "almost fits resnet50_v1d, but layer2.1.bn1.beta is missing"),
        ({"layer1.0.conv2.weight": (64, 64, 5, 5)}, r"conv2.weight is \(64, 64, 5, 5\), not"),
        ({"layer1.0.conv2.weight": ()}, "almost fits resnet50_v1d, but layer1.0.conv2.weight is"),
        ({"head.weight": (8, 2048, 3, 3)}, "backbone is resnet50_v1d.*head.weight would be left"),
    ],
)
def test_a_near_miss_names_the_network_and_the_keys(change, message):
    shapes = {k: s for k, s in (published("resnet50_v1d") | change).items() if s is not None}
    with pytest.raises(CheckpointError, match=message):
        recognised(shapes)


def test_a_detector_is_told_its_backbone_and_how_to_export():
    backbone = without(published("darknet53"), "output")
    shapes = {f"stages.{key}": s for key, s in backbone.items()} | {"yolo.weight": (75, 512, 1, 1)}
    with pytest.raises(CheckpointError, match=r"(?s)backbone is darknet53\..*hybridize.*export"):
        recognised(shapes)
    assert recognised({key: s for key, s in shapes.items() if s != (32, 3, 3, 3)}) is None


def test_googlenets_second_classifier_is_not_dropped_in_silence(caplog):
    shapes = published("googlenet") | {"head.2.weight": (5, 1024), "head.2.bias": (5,)}
    assert recognised(shapes) == "googlenet"
    assert "holds output.weight and output.bias, which googlenet does not use" in caplog.text


def test_real_weights_give_the_rows_of_their_export(corpus, cli, tmp_path):
    rows = []
    for model in ("gluon/cifar_resnet20_v1.params", "trained/gluoncv-cifar-resnet20-v1"):
        output = tmp_path / f"{len(rows)}.h5"
        assert cli("extract", corpus / model, corpus / "images", "-o", output).status == 0
        rows.append(read_output(output, mxinspect.load(corpus / model).info().embedding)[0])
    assert_close(*rows, tolerance=1e-6)


def test_a_real_squeezenet_with_older_keys_gives_gluons_scores(corpus, mx):
    path = corpus / "formats/gluon-params/deep-dog-5a342a6f.params"
    net = mx.gluon.model_zoo.vision.squeezenet1_1(classes=2)
    net.load_parameters(str(path))
    batch = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    with mxinspect.Extractor(mxinspect.load(path), "output.3") as extractor:
        (scores,) = extractor.forward({"data": batch}).values()
    assert_close(scores, net(mx.nd.array(batch)).asnumpy())


@pytest.mark.parametrize("exported", [False, True])
def test_a_search_builds_the_network_that_made_the_file(cli, weights, tmp_path, exported):
    model, image = mxinspect.load(weights, network="cifar_resnet20_v1"), SAMPLES / "7/027.png"
    if exported:
        assert cli("export", weights, "-o", tmp_path / "net-symbol.json").status == 0
        model = mxinspect.load(tmp_path / "net-symbol.json")
    path = mxinspect.extract(model, image, output=tmp_path / "f.h5").path
    outcome = cli("search", path, image)
    assert (outcome.status, "Built cifar_resnet20_v1" in outcome.err) == (0, not exported)
