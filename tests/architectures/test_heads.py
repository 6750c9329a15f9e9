"""Detectors, segmenters and pose networks from bare weights, as the commands see them."""

import json
import tarfile

import numpy as np
import pytest

import mxinspect
from mxinspect.architectures.catalogue import CLASSIFIERS, list_candidates
from mxinspect.errors import CheckpointError
from tests.architectures.test_recognise import published, recognised, without
from tests.checkpoint.making import params_bytes
from tests.support import SAMPLES, read_output

IMAGE = SAMPLES / "7/027.png"
SETTINGS = {"algorithm": "fcn", "backbone": "resnet-50", "num_classes": "3", "crop_size": "48"}


def write(path, shapes, **arrays):
    """Write weights that pass a little of the image on."""
    filled = {key: np.full(s, 1 / np.prod(s[1:]), np.float32) for key, s in shapes.items()}
    path.write_bytes(params_bytes(filled | arrays))
    return path


def narrow(name, classes):
    """A network's keys and shapes, with at most 8 channels in its hidden layers."""
    shapes = {
        key: tuple(classes if n == 20 else min(n, 8) for n in shape)
        for key, shape in published(name).items()
    }
    joined = {"head.block.0.weight": (8, 5 * 8, 3, 3)} if name.startswith("psp") else {}
    return shapes | joined


@pytest.fixture
def job(tmp_path):
    """The folder of a SageMaker segmentation job, whose model finds class 2 and checkpoint 1."""
    (folder := tmp_path / "job").mkdir()
    for name, best in (("model_algo-1", 2), ("model_best.params", 1)):
        bias = {"head.block.4.bias": np.eye(3, dtype=np.float32)[best] * 1e30}
        write(folder / name, narrow("fcn_resnet50", 3), **bias)
    (folder / "hyperparams.json").write_text(json.dumps(SETTINGS))
    return folder


def test_a_sagemaker_archive_gives_masks_at_its_crop_size(cli, job, tmp_path):
    with tarfile.open(archive := tmp_path / "model.tar.gz", "w:gz") as tar:
        tar.add(job, ".")
    for model, best in ((archive, 2), (job, 2), (job / "model_best.params", 1)):
        (found,) = mxinspect.predict(mxinspect.load(model), IMAGE, preset="gluon")
        assert np.array_equal(found.segmentation.mask, np.full((48, 48), best))
    outcome = cli("info", archive, "--json")
    assert json.loads(outcome.out)["task"] == "segmentation"  # three maps are no image
    assert "To use model_best.params, unpack the archive and name that file" in outcome.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            json.dumps(SETTINGS | {"algorithm": "psp"}),
            "its algorithm is not fcn, which the weights show",
        ),
        (json.dumps(SETTINGS | {"backbone": ["\x1b[2J"]}), "its backbone is not"),
        (json.dumps(SETTINGS | {"num_classes": 4}), "its num_classes is not"),
        (json.dumps(SETTINGS | {"crop_size": "-8"}), "its image size must be"),
        ('{"crop_size": ', "Its settings are ignored"),
    ],
)
def test_settings_that_do_not_describe_the_weights_are_ignored(job, caplog, text, message):
    (job / "hyperparams.json").write_text(text)
    assert mxinspect.load(job).info().inputs[0].shape == (1, 3, 480, 480)
    assert message in caplog.text
    assert "\x1b" not in caplog.text


@pytest.mark.parametrize(
    ("name", "task", "size", "layer"),
    [
        ("yolo3_mobilenet0.25", "detector", (416, 416), "stages.2.11_output"),
        ("ssd_300_mobilenet0.25", "detector", (300, 300), "features.80_output"),
        ("simple_pose_resnet18_v1b", "maps", (256, 192), "resnet.7.1_output"),
    ],
)
def test_the_default_layer_is_the_backbones_average(cli, tmp_path, name, task, size, layer):
    path = write(tmp_path / "net.params", published(name))
    info = mxinspect.load(path).info()
    assert (info.task, info.inputs[0].shape[2:], info.embedding) == (task, size, layer)
    assert [cut.layer for cut in info.cuts if "backbone" in cut.meaning] == [layer]
    options = "--preset", "gluon", "--size", 64
    assert cli("extract", path, IMAGE, *options, "-o", tmp_path / "f.h5").status == 0
    assert read_output(tmp_path / "f.h5", layer)[0].ndim == 2


def test_an_ssd_takes_the_size_that_its_anchors_are_for(tmp_path, caplog):
    shapes, key = published("ssd_300_mobilenet0.25"), "anchor_generators.5.anchors"
    path = write(tmp_path / "ssd.params", shapes, **{key: np.full(shapes[key], 256, np.float32)})
    assert mxinspect.load(path).info().inputs[0].shape == (1, 3, 512, 512)
    assert "According to its anchors, it takes 512x512" in caplog.text


@pytest.mark.parametrize(
    ("file", "network", "classes", "expected"),
    [
        ("fcn_resnet50_voc_best.params", None, 21, None),
        ("fcn_resnet50_voc-25c34e3b.params", None, 21, "background"),
        ("psp_resnet101_voc-25c34e3b.params", None, 21, None),
        ("any.params", "fcn_resnet50_ade", 150, "wall"),
        ("any.params", "fcn_resnet50_voc", 3, None),
        ("any.params", "fcn_resnet50", 21, None),
    ],
)
def test_classes_are_named_only_if_the_data_set_is(tmp_path, file, network, classes, expected):
    model = mxinspect.load(write(tmp_path / file, narrow("fcn_resnet50", classes)), network=network)
    (found,) = mxinspect.predict(model, IMAGE, preset="gluon", shape=(1, 3, 16, 16))
    assert found.segmentation.classes[0].name == expected


@pytest.mark.parametrize(
    ("file", "network"),
    [
        ("checkpoint.params", "psp_resnet50"),
        ("psp_resnet50_ade-3f220f53.params", "psp_resnet50"),
        ("psp_resnet50_ade-0c42cb73.params", "psp_resnet50_grid4"),
    ],
)
def test_a_download_shows_its_psps_grid(tmp_path, caplog, file, network):
    model = mxinspect.load(write(tmp_path / file, narrow("psp_resnet50", 150)))
    assert model.info().network == network
    assert ("add _grid4" in caplog.text) == (network == "psp_resnet50")
    assert ("class names of ADE20K" in caplog.text) == ("ade" in file)


@pytest.mark.parametrize(
    ("name", "found"), [("fcn_resnet50", "fcn_resnet50"), ("psp_resnet50", "psp_resnet50_grid4")]
)
def test_the_older_keys_of_gluoncv_0_3(name, found):
    shapes = published(name, older=True)
    assert recognised(shapes) == name
    shapes = {"net0_" + k.replace("resnetv1s_", "resnetv1b0_"): s for k, s in shapes.items()}
    assert recognised(shapes) == found


def test_sagemakers_psp_needs_its_grid_named(cli, job):
    for name in ("model_algo-1", "model_best.params"):
        write(job / name, narrow("psp_resnet50", 3))
    (job / "hyperparams.json").write_text(json.dumps(SETTINGS | {"algorithm": "psp"}))
    for network in ("psp_resnet50", "psp_resnet50_grid4"):
        with pytest.raises(CheckpointError, match=f"network='{network}' for"):
            mxinspect.load(job / "model_best.params")
        info = mxinspect.load(job, network=network).info()
        assert (info.network, info.inputs[0].shape) == (network, (1, 3, 48, 48))
    (job / "hyperparams.json").unlink()
    assert "from SageMaker" in cli("info", job / "model_algo-1").err
    assert cli("params", job / "model_algo-1").status == 0


def test_a_pose_download_for_small_images_takes_their_size(tmp_path):
    name = "simple_pose_resnet18_v1b"
    path = write(tmp_path / f"{name}-ccd24037.params", narrow(name, 17))
    assert mxinspect.load(path).info().inputs[0].shape == (1, 3, 128, 96)


def test_only_a_classifier_is_named_as_a_backbone():
    shapes = {f"net.{key}": shape for key, shape in published("psp_resnet50").items()}
    with pytest.raises(CheckpointError, match="backbone is resnet50_v1e or resnet50_v1s"):
        recognised(shapes)


def test_a_models_own_class_names_come_first(tmp_path):
    path = write(tmp_path / "fcn_resnet50_voc-25c34e3b.params", narrow("fcn_resnet50", 21))
    (tmp_path / "synset.txt").write_text("".join(f"own {n}\n" for n in range(21)))
    (found,) = mxinspect.predict(mxinspect.load(path), IMAGE, preset="gluon", shape=(1, 3, 16, 16))
    assert found.segmentation.classes[0].name == "own 0"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("yolo3_darknet53", {"yolo_outputs.1.anchors": None}, "1.anchors is missing"),
        ("yolo3_darknet53", {"yolo_outputs.2.prediction.bias": (21,)}, r"is \(21,?\), not"),
        ("ssd_300_vgg16_atrous", {"anchor_generators.0.anchors": (1, 1, 8, 8, 17)}, "four numbers"),
    ],
)
def test_a_detector_whose_parts_disagree_is_refused(name, change, message):
    shapes = {key: s for key, s in (published(name) | change).items() if s is not None}
    with pytest.raises(CheckpointError, match=f"almost fits {name}, but .*{message}"):
        recognised(shapes)


def test_an_ssd_on_a_resnet_of_another_depth_is_refused():
    shapes = published("ssd_512_resnet50_v1")
    for number in (7, 8, 9):  # the third block of the first stage follows the projection
        for kind in ("conv", "batchnorm"):
            shapes = without(shapes, f"features.resnetv10_stage1_{kind}{number}_")
    with pytest.raises(CheckpointError, match="does not have 50 layers"):
        recognised(shapes)


def test_a_file_with_no_such_head_is_tried_only_as_a_classifier():
    assert list_candidates(published("darknet53")) == CLASSIFIERS


@pytest.mark.parametrize(
    ("name", "count"), [("yolo3_mobilenet0.25", 6), ("ssd_300_vgg16_atrous", 7)]
)
def test_training_leaves_a_detectors_anchors_and_grids_alone(tmp_path, name, count):
    model = mxinspect.load(write(tmp_path / "net.params", published(name)))
    frozen = {x for x, attrs in model.attr_dict().items() if attrs.get("__lr_mult__") == "0"}
    assert len(frozen) == count
    assert all(x.endswith(("anchors", "offsets", "init_scale")) for x in frozen)


def test_a_saved_yolo_gives_mxnets_boxes(corpus):
    case = corpus.parent / "cases/bare-detector-weights"
    if not case.is_dir():
        pytest.skip("the corpus has no cases beside it")
    batch, expected = np.load(case / "x.npy"), np.load(case / "expected.npy")
    model = mxinspect.load(case / "model.tar.xz")
    with mxinspect.Extractor(model, model.list_outputs(), shape=batch.shape) as extractor:
        found = np.concatenate(list(extractor.forward({"data": batch}).values()), axis=-1)
    assert np.array_equal(found[..., 0], expected[..., 0])
    assert np.abs(found[..., 1] - expected[..., 1]).max() <= 1e-4
    sizes = np.abs(expected[..., 2:]).max(axis=-1, keepdims=True)
    assert (np.abs(found[..., 2:] - expected[..., 2:]) <= 1e-4 * sizes).all()
