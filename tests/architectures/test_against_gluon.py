"""One network of each family against Gluon's. `scripts/check_zoo.py` checks them all."""

import numpy as np
import pytest

import mxinspect
from scripts import check_zoo
from tests.support import assert_close, need_module


@pytest.fixture(autouse=True)
def _gluoncv(mx):
    need_module("gluoncv")


@pytest.mark.parametrize(
    "label",
    [
        "gluoncv/se_resnet18_v1",
        "gluoncv/cifar_resnet20_v2",
        "gluoncv/resnet50_v1d_0.11",
        "gluoncv/resnest14",
        "gluoncv/se_resnext50_32x4d",
        "mxnet/mobilenet0.25",
        "mxnet/mobilenetv2_0.25",
        "gluoncv/mobilenetv3_small",
        "mxnet/densenet121",
        "gluoncv/googlenet",
        "gluoncv/xception",
        "gluoncv/darknet53",
        "mxnet/squeezenet1.1",
    ],
)
def test_the_logits_are_gluons(label):
    net = check_zoo.gluon_network(label)
    assert check_zoo.check(label.split("/")[1], net, small=40) <= check_zoo.TOLERANCE


def test_a_vgg_for_small_grey_images_and_other_classes(tmp_path):
    net, batch = check_zoo.gluon_network("mxnet/vgg11_bn", classes=7), check_zoo.images(1, 32)
    check_zoo.seed(net, batch.shape)
    net.save_parameters(str(tmp_path / "tuned.params"))
    model = mxinspect.load(tmp_path / "tuned.params")
    assert model.info().inputs[0].shape[1] == 1
    assert check_zoo.logits_error(net, model, batch) <= check_zoo.TOLERANCE


def test_older_keys_with_a_replaced_classifier_and_an_export_that_mxnet_runs(mx, cli, tmp_path):
    net, batch = check_zoo.gluon_network("gluoncv/cifar_resnet20_v1"), check_zoo.images(3, 32)
    with net.name_scope():
        net.output = mx.gluon.nn.Dense(3)
    check_zoo.seed(net, batch.shape)
    net.collect_params().save(str(tmp_path / "old.params"), strip_prefix=net.prefix)
    assert cli("export", tmp_path / "old.params", "-o", tmp_path / "net").status == 0

    symbol, arguments, states = mx.model.load_checkpoint(str(tmp_path / "net"), 0)
    assert "dense1_weight" in arguments
    executor = symbol.bind(mx.cpu(), arguments | {"data": mx.nd.array(batch)}, aux_states=states)
    assert_close(executor.forward()[0].asnumpy(), net(mx.nd.array(batch)).asnumpy())
    assert mxinspect.load(tmp_path / "net").info().network == "cifar_resnet20_v1"


def test_a_layer_is_named_as_gluon_indexes_it(mx, tmp_path):
    net, batch = check_zoo.gluon_network("gluoncv/cifar_resnet20_v1"), check_zoo.images(3, 32)
    check_zoo.seed(net, batch.shape)
    net.cast("float16")
    net.save_parameters(str(tmp_path / "half.params"))
    net.cast(np.float32)
    with mxinspect.Extractor(mxinspect.load(tmp_path / "half.params"), "features.3.2") as extractor:
        found = extractor.forward({"data": batch})["features.3.2"]
    assert_close(found, net.features[:4](mx.nd.array(batch)).asnumpy())
