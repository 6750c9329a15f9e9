"""ONNX that takes raw images or any size, in plain ONNX Runtime."""

import json

import cv2
import h5py
import numpy as np
import onnx
import pytest

import mxinspect
from mxinspect import Preprocess
from mxinspect.engines.onnx_session import onnxruntime
from mxinspect.errors import MxinspectError
from tests.exports.pictures import CONVENTIONS, photo, pixels_by_extract, through
from tests.exports.test_export import forward
from tests.networks import apply, model_of, noise, variable
from tests.support import ROOT, SAMPLES, assert_close


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return lambda data: session.run(None, {session.get_inputs()[0].name: data})


def rgb(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)[None]


def cosines(ours, theirs):
    ours, theirs = (x.reshape(len(x), -1) for x in (ours, theirs))
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.mark.parametrize(
    ("name", "layer", "flags"),
    [
        ("gluoncv-cifar-resnet20-v1", "cifarresnetv10_pool0_fwd", ""),
        ("mobilefacenet-y1", "fc1", "--flip --l2"),
        ("mobilefacenet-y1", "conv_6sep_conv2d", "--preset old-resnet --pool avg"),
        ("mtcnn-det3", "conv5", "--resize 56"),
    ],
)
def test_photos_give_the_rows_of_extract(corpus, cli, tmp_path, name, layer, flags):
    model, photos = corpus / "trained" / name, corpus / "images/photos"
    common = ("--layer", layer, *flags.split(), "-o")
    assert cli("export", model, "--preprocess", *common, tmp_path / "net.onnx").status == 0
    assert cli("extract", model, photos, *common, tmp_path / "rows.npy").status == 0
    run, expected = opened(tmp_path / "net.onnx"), np.load(tmp_path / "rows.npy")
    rows = np.concatenate([run(rgb(path))[0] for path in sorted(photos.iterdir())])
    print("lowest cosine", cosines(rows, expected).min())
    assert rows.shape == expected.shape
    assert cosines(rows, expected).min() > 0.999
    assert_close(rows, expected, 0.05)


@pytest.mark.parametrize(("shape", "flags", "levels"), CONVENTIONS)
@pytest.mark.parametrize("opset", [11, 18])
def test_each_convention_gives_the_pixels_of_extract(tmp_path, shape, flags, levels, opset):
    options = {"shape": shape, "preprocess": Preprocess(**flags)}
    arguments = through(shape), tmp_path / "net.onnx"
    (path,) = mxinspect.export(*arguments, raw_images=True, opset=opset, **options)
    run = opened(path)
    for image in (photo(37, 90, shape), photo(120, 45, shape), photo(5, 4, shape)):
        (expected,), (found,) = pixels_by_extract(image, options), run(np.stack([image] * 2))
        np.testing.assert_allclose(found[1], expected, rtol=0, atol=levels + 1e-4)


@pytest.mark.parametrize("options", [{"pool": "max", "l2": True}, {"flip": True, "pool": "avg"}])
@pytest.mark.parametrize("opset", [11, 18])
def test_rows_are_finished_as_extract_does_at_any_size(demo, tmp_path, options, opset):
    arguments = demo, tmp_path / "net.onnx", "relu2_2"
    (path,) = mxinspect.export(*arguments, raw_images=True, dynamic=True, opset=opset, **options)
    images = [photo(height, width)[..., :1].repeat(3, 2) for height, width in ((9, 31), (50, 28))]
    native = Preprocess(size="native")
    with mxinspect.Extractor(demo, "relu2_2", preprocess=native, **options) as extractor:
        expected = extractor.embed(images)["relu2_2_output"]
    assert_close(np.concatenate([opened(path)(x[None])[0] for x in images]), expected)


def test_l2_puts_rows_first_and_leaves_zeros_alone(tmp_path):
    model = model_of(apply("SwapAxis", "steps", variable("data"), dim1=0, dim2=1))
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(1, 3, 2), l2=True)
    data = noise(4, 3, 2) * np.float32([0, 1e-6, 1, 1e6])[:, None, None]
    (rows,) = opened(path)(data)
    assert not rows[0].any()
    assert_close(rows[1:], data[1:] / np.linalg.norm(data[1:], axis=(1, 2), keepdims=True))


def test_integers_are_added_to_their_mirror_as_floats(tmp_path):
    model = model_of(apply("Cast", "bytes", variable("data"), dtype="uint8"))
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(1, 3, 1, 2), flip=True)
    assert opened(path)(np.float32([[[[100, 200]]] * 3]))[0].tolist() == [[[[300, 300]]] * 3]


def test_retinaface_equals_mxnet_at_three_sizes(mx, corpus, cli, tmp_path):
    folder = corpus / "faces/retinaface-v2"
    arguments = folder, "--dynamic", "--shape", "1,3,96,96", "-o", tmp_path / "net.onnx"
    assert cli("export", *arguments).status == 0
    (given,) = onnx.load(tmp_path / "net.onnx").graph.input
    sizes = [axis.dim_param or axis.dim_value for axis in given.type.tensor_type.shape.dim]
    assert sizes == ["batch", 3, "height", "width"]
    run, model = opened(tmp_path / "net.onnx"), mxinspect.load(folder)
    for shape in ((1, 3, 64, 128), (2, 3, 101, 77), (1, 3, 33, 250)):
        data = 127 + 60 * noise(*shape)
        with mxinspect.Extractor(model, model.list_outputs(), engine="mxnet") as extractor:
            expected = extractor.forward({"data": data}).values()
        for ours, theirs in zip(run(data), expected, strict=True):
            assert_close(ours, theirs)


def test_metadata_is_that_of_an_output_with_the_classes(demo, cli, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join("零一二三四五六七八九"), "utf-8")
    common = ROOT / "models/model-0000", "--layer", "fc8", "--mean", "3", "--l2", "-o"
    cli("export", *common, tmp_path / "net.onnx", "--classes", tmp_path / "names.txt")
    cli("extract", common[0], SAMPLES / "0", *common[1:], tmp_path / "rows.h5")
    found = metadata_of(tmp_path / "net.onnx")
    with h5py.File(tmp_path / "rows.h5") as file:
        for key in ("symbol_sha256", "params_sha256", "layers", "preprocessing"):
            assert found[key] == file.attrs[key]
    assert json.loads(found["classes"]) == list("零一二三四五六七八九")
    assert json.loads(found["postprocessing"]) == {"pool": None, "flip": False, "l2": True}
    assert found["preprocessing_included"] == "false"


def test_a_synset_names_the_scores_and_no_other_layer(demo, tmp_path):
    mxinspect.export(demo, tmp_path / "model")
    (tmp_path / "synset.txt").write_text("\n".join("abcdefghij"))
    for layer, is_named in (("softmax", True), ("fc8", True), ("fc7", False), ("pool1", False)):
        (path,) = mxinspect.export(mxinspect.load(tmp_path), tmp_path / f"{layer}.onnx", layer)
        assert ("classes" in metadata_of(path)) == is_named


def test_size_sets_the_input_without_adding_preprocessing(demo, tmp_path):
    size = Preprocess(size=(40, 20))
    (path,) = mxinspect.export(demo, tmp_path / "net.onnx", "pool1", preprocess=size)
    data = noise(2, 1, 40, 20)
    assert_close(opened(path)(data)[0], forward(demo, "pool1", data)["pool1_output"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.onnx --dynamic", "takes images of one size"),
        ("net.onnx -l pool1 --dynamic --preprocess --size 30", "Leave out --size"),
        ("net.onnx --preprocess --interpolation area", "which only OpenCV has"),
        ("net.onnx --opset 10", "--opset must be from 11 to 18, not 10"),
        ("net.onnx --opset 19", "--opset must be from 11 to 18, not 19"),
        ("net.py --opset 11", "--opset applies only to ONNX"),
        ("cut --opset 18", "--opset applies only to ONNX"),
        ("net.py --preprocess", "--preprocess applies only to ONNX"),
        ("cut --l2", "only with these options: --layer, --from"),
        ("net.pt", "cannot write a .pt file"),
    ],
)
def test_what_cannot_be_exported_is_refused(cli, tmp_path, arguments, message):
    name, *flags = arguments.split()
    outcome = cli("export", "models/model-0000", "-o", tmp_path / name, *flags)
    assert outcome.status != 0
    assert message in " ".join(outcome.err.split())
    assert not list(tmp_path.iterdir())


def test_a_model_of_tensors_refuses_what_is_for_images(tmp_path):
    for option in ("raw_images", "flip"):
        with pytest.raises(MxinspectError, match="image"):
            mxinspect.export(through(), tmp_path / "net.onnx", shape=(1, 5), **{option: True})


def test_flipping_leaves_a_mean_image_as_it_is(tmp_path):
    options = {"shape": (1, 3, 8, 8), "preprocess": Preprocess(mean=noise(3, 8, 8)), "flip": True}
    with pytest.raises(MxinspectError, match="would mirror the mean image"):
        mxinspect.export(through(), tmp_path / "net.onnx", **options)
    (path,) = mxinspect.export(through(), tmp_path / "net.onnx", raw_images=True, **options)
    assert_close(opened(path)(photo(8, 8)[None])[0], pixels_by_extract(photo(8, 8), options))


def test_raw_images_go_with_external_weights(demo, tmp_path, monkeypatch):
    monkeypatch.setattr("mxinspect.exports.onnx_file._ONE_FILE_BYTES", 100_000)
    path, _ = mxinspect.export(demo, tmp_path / "net.onnx", raw_images=True)
    assert opened(path)(rgb(SAMPLES / "7/027.png"))[0].argmax() == 7
