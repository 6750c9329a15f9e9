"""A known backbone under a head that cannot be built."""

import json
import warnings

import numpy as np
import pytest

import mxinspect
from mxinspect.architectures.catalogue import CLASSIFIERS, find_fits
from mxinspect.architectures.keys import detect_key_style
from mxinspect.architectures.sketch import Tolerance
from mxinspect.errors import CheckpointError
from scripts import check_zoo
from tests.architectures.test_recognise import published, recognised, without
from tests.checkpoint.making import params_bytes
from tests.support import SAMPLES, assert_close, need_module, read_output

HEAD = {"head.0.weight": (96, 512), "head.0.bias": (96,), "head.3.weight": (5, 96)}


def moved(shapes, old, new):
    return {new + key[len(old) :] if key.startswith(old) else key: x for key, x in shapes.items()}


def backbone(name, holder="features."):
    return moved(without(without(published(name), "output"), "fc"), "features.", holder)


@pytest.fixture
def nn(mx, monkeypatch):
    need_module("gluoncv")
    monkeypatch.setattr(np, "float", float, raising=False)  # GluonCV's R-CNN still uses it
    with warnings.catch_warnings(action="ignore"):
        yield mx.gluon.nn


def sequence(nn, *blocks):
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def assert_same_features(mx, net, features, name, tmp_path, side=40, save="save_parameters"):
    """`features` is the part of `net` whose output, averaged, should be the default layer."""
    batch, path = check_zoo.images(3, side), str(tmp_path / "tuned.params")
    check_zoo.seed(features, batch.shape)
    for parameter in net.collect_params().values():
        if parameter._data is None:  # the head of a detector, whose values do not matter
            parameter.shape = tuple(size or 1 for size in parameter.shape or (1,))
            parameter.initialize(mx.init.Zero())
    getattr(net, save)(path)
    expected = features(mx.nd.array(batch)).asnumpy()
    model = mxinspect.load(path)
    info = model.info(batch.shape)
    with mxinspect.Extractor(model, info.embedding, shape=batch.shape) as extractor:
        (found,) = extractor.forward({"data": batch}).values()
    assert info.network == name
    assert_close(found.reshape(2, -1), expected.reshape(2, expected.shape[1], -1).mean(2))


@pytest.mark.parametrize("save", ["save_parameters", "save_params"])
@pytest.mark.parametrize("name", ["resnet18_v2", "mobilenet0.25", "squeezenet1.1"])
def test_the_features_of_a_network_tuned_with_dropout_and_dense(mx, nn, name, save, tmp_path):
    features = check_zoo.gluon_network(f"mxnet/{name}").features
    width = 256 if "mobile" in name else 512
    head = [nn.GlobalAvgPool2D()] if "squeeze" in name else []
    head += [nn.Dense(32, in_units=width), nn.Dropout(0.5), nn.Dense(3, in_units=32)]
    net = sequence(nn, features, *head)
    if save == "save_params":
        net.save_params = net.collect_params().save
    assert_same_features(mx, net, features, name, tmp_path, save=save)


@pytest.mark.parametrize(
    ("label", "name", "get_features"),
    [
        ("mask_rcnn_resnet18_v1b_coco", "resnet18_v1b", lambda net: net.features),
        ("center_net_resnet18_v1b_voc", "resnet18_v1b", lambda net: net.base_network.base_network),
        ("mobile_pose_mobilenetv3_small", "mobilenetv3_small", lambda net: net.features),
    ],
)
def test_the_backbone_of_gluoncvs_other_networks(mx, nn, label, name, get_features, tmp_path):
    net = check_zoo.gluon_network(f"gluoncv/{label}", pretrained_base=False)
    assert_same_features(mx, net, get_features(net), name, tmp_path)


def test_the_backbone_of_an_rcnn_with_a_pyramid(mx, nn, tmp_path):
    net = check_zoo.gluon_network("gluoncv/mask_rcnn_fpn_resnet18_v1b_coco", pretrained_base=False)
    data = mx.sym.var("data")
    internals = mx.sym.Group(net.features(data)).get_internals()
    last = [name for name in internals.list_outputs() if "layers4_relu" in name][-1]
    features = mx.gluon.SymbolBlock(internals[last], data, net.features.collect_params())
    assert_same_features(mx, net, features, "resnet18_v1b", tmp_path)


@pytest.mark.parametrize("holder", ["", "model.base."])
def test_every_classifier_is_found_under_a_dense_head(holder):
    fits = list(find_fits(CLASSIFIERS, detect_key_style({}), Tolerance.ANY))
    for architecture, sketch in fits[bool(holder) :: 7]:
        shapes = {holder + k: s for k, s in sketch.wanted.items() if k not in sketch.classifier}
        width = sketch.wanted[min(sketch.classifier, key=lambda key: "bias" in key)][1]
        assert recognised(shapes | {"top.1.weight": (3, width)}) == architecture.name


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resnet18_v1", backbone("resnet18_v1", "")),
        ("resnet18_v1", backbone("resnet18_v1", "") | moved(HEAD, "head.", "1")),
        ("resnet18_v1", backbone("resnet18_v1") | HEAD | {"head.1.gamma": (96,)}),
        ("resnet18_v1", backbone("resnet18_v1") | {"a.weight": (512, 512), "b.gamma": (512,)}),
        ("se_resnet18_v1", backbone("se_resnet18_v1", "base.") | HEAD),
        ("vgg11", without(without(backbone("vgg11"), "features.21"), "features.23") | HEAD),
        ("mobilenetv2_1.0", moved(published("mobilenetv2_1.0"), "", "net.")),
    ],
)
def test_ways_of_wrapping_a_backbone(name, shapes):
    assert recognised(shapes) == name


@pytest.mark.parametrize("name", ["resnet50_v1d", "resnet101_v1d"])
def test_an_rcnn_runs_up_to_the_stage_that_works_on_regions(name):
    shapes = backbone(name) | {"rpn.conv1.0.weight": (1024, 1024, 3, 3)}
    for old, new in [("conv1", 0), ("bn1", 1), ("layer1", 4), ("layer2", 5), ("layer3", 6)]:
        shapes = moved(shapes, old, f"features.{new}")
    assert recognised(moved(shapes, "layer4", "top_features.0")) == name
    with pytest.raises(CheckpointError):
        recognised(without(moved(shapes, "layer4", "top_features.0"), "features.6.5."))


@pytest.mark.parametrize(
    "extra",
    [
        {"bn.gamma": (512,), "classifier.weight": (751, 512)},  # re-identification
        {"bn.gamma": (512,), "embedding.weight": (512, 512), "classifier.weight": (751, 512)},
        {"head.0.weight": (21, 512, 1, 1)},  # segmentation
        {"head.0.weight": (10, 512 * 14 * 14)},
        HEAD | {"base.7.1.gate.weight": (32, 512)},
        HEAD | {"base.0.bias": (96,)},
        HEAD | {"attention.weight": (8, 128)},
        HEAD | {"base.7.1.body.4.beta": None},
    ],
)
def test_a_backbone_that_may_have_been_changed_is_refused(extra):
    shapes = backbone("resnet18_v1", "base.") | extra
    with pytest.raises(CheckpointError, match=r"(?s)backbone is resnet18_v1.*export"):
        recognised({key: shape for key, shape in shapes.items() if shape})


def test_the_commands_name_what_is_left_out_and_take_the_rest_for_an_embedding(cli, tmp_path):
    shapes = backbone("cifar_resnet20_v1") | {"output.1.weight": (3, 64), "output.1.bias": (3,)}
    path = tmp_path / "tuned.params"
    path.write_bytes(params_bytes({key: np.full(s, 0.01, np.float32) for key, s in shapes.items()}))
    outcome = cli("extract", path, SAMPLES / "0", "-o", tmp_path / "f.h5")
    assert "left out: output.1.weight, output.1.bias" in outcome.err
    assert read_output(tmp_path / "f.h5", "features.5_output")[0].shape[:2] == (10, 64)
    assert cli("search", tmp_path / "f.h5", SAMPLES / "7/027.png").status == 0
    assert "output.1.weight" in cli("params", path).out
    assert json.loads(cli("info", path, "--json").out)["task"] == "embedding"
