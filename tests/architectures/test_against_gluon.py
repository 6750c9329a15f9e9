"""One network of each family against Gluon's. `scripts/check_zoo.py` checks them all."""

import numpy as np
import pytest

import mxinspect
from mxinspect.architectures.class_names import list_published_classes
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


@pytest.mark.parametrize(
    "name",
    [
        "yolo3_mobilenet0.25_custom",
        "ssd_512_resnet18_v1_voc",
        "fcn_resnet50_voc",
        "psp_resnet50_ade",
        "psp_resnet50_grid4",
        "deeplab_resnet50_citys",
        "simple_pose_resnet18_v1b",
    ],
)
def test_the_boxes_and_maps_are_gluoncvs(name):
    options = {"crop_size": 40} if name.startswith(("fcn", "psp", "deeplab")) else {}
    net = check_zoo.gluon_network(f"gluoncv/{name}", **options)
    assert check_zoo.check(name, net, small=40) <= check_zoo.TOLERANCE


@pytest.mark.parametrize("name", ["yolo3_mobilenet0.25_voc", "ssd_300_mobilenet0.25_voc"])
@pytest.mark.parametrize("has_older_keys", [False, True])
def test_a_detector_with_new_classes_and_anchors_and_sync_batch_norm(
    mx, tmp_path, name, has_older_keys
):
    net = check_zoo.gluon_network(f"gluoncv/{name}", norm_layer=mx.gluon.contrib.nn.SyncBatchNorm)
    batch, path = check_zoo.images(3, 72), str(tmp_path / "tuned.params")
    check_zoo.seed(net, batch.shape)
    net.reset_class(["hat"])
    for anchors in net.collect_params(".*anchor_0").values():
        anchors.set_data(anchors.data() * 0.7)
    net.collect_params().save(path) if has_older_keys else net.save_parameters(path)
    assert check_zoo.boxes_error(net, mxinspect.load(path), batch) <= check_zoo.TOLERANCE


def test_the_class_names_are_in_the_zoos_order():
    check_zoo.zoos()
    from gluoncv import data

    theirs = {
        "yolo3_darknet53_voc": data.VOCDetection.CLASSES,
        "yolo3_darknet53_coco": data.COCODetection.CLASSES,
        "fcn_resnet101_coco": ["background", *data.VOCDetection.CLASSES],
        "fcn_resnet50_ade": [x.split(",")[0].strip() for x in data.ADE20KSegmentation.CLASSES],
        "psp_resnet101_citys": [*data.CitySegmentation.CLASSES[:-1], "bicycle"],  # it is misspelt
        "simple_pose_resnet18_v1b": [
            x.replace("_", " ") for x in data.COCOKeyPoints.KEYPOINTS.values()
        ],
    }
    for name, classes in theirs.items():
        assert list_published_classes(name)[1] == list(classes)


def test_keypoints_are_within_a_quarter_cell_of_gluoncvs(mx, tmp_path):
    net = check_zoo.gluon_network("gluoncv/simple_pose_resnet18_v1b")
    from gluoncv.data.transforms.pose import heatmap_to_coord

    image = np.random.default_rng(0).integers(0, 256, (256, 192, 3), np.uint8)
    batch = ((image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None]
    check_zoo.seed(net, batch.shape)
    net.save_parameters(path := str(tmp_path / "pose.params"))
    expected, scores = heatmap_to_coord(net(mx.nd.array(batch)), [(0, 0, 192, 256)])
    (found,) = mxinspect.predict(mxinspect.load(path), [image], min_score=1e-6)
    errors = [(x.x, x.y) - expected.asnumpy()[0, x.index] for x in found.keypoints]
    assert len(errors) == (scores.asnumpy() > 0).sum() > 10
    assert np.abs(errors).max() <= 1  # a cell is four pixels wide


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
