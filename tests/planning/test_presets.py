import json
import logging
from dataclasses import asdict

import numpy as np
import pytest

import mxinspect
from mxinspect import Preprocess
from mxinspect.errors import ShapeError, UsageError
from mxinspect.findings.pixels.preprocessing import choose_preprocessing
from mxinspect.findings.pixels.presets import PRESETS, Preset
from mxinspect.findings.shape.model_inputs import find_inputs
from mxinspect.inputs.types import BadSample
from mxinspect.media.preprocess import INTERPOLATIONS
from mxinspect.media.resizing import decode_and_fit
from mxinspect.media.transform import Transform
from mxinspect.model import view_of
from mxinspect.spelling import running_command
from tests.inputs.files import encoded, picture
from tests.support import assert_close

FILES = [
    encoded(picture(0, 375, 501), ".jpg"),
    encoded(picture(1, 333, 250), ".png"),
    encoded(picture(2, 40, 61), ".jpg"),
]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


def chain(folder, *layers):
    """A model of weightless layers, each (op, name, attrs), that ends in a copy called out."""
    nodes = [{"op": "null", "name": "data", "inputs": []}]
    for op, name, attrs in [*layers, ("_copy", "out", {})]:
        nodes.append({"op": op, "name": name, "attrs": attrs, "inputs": [[len(nodes) - 1, 0, 0]]})
    graph = {"nodes": nodes, "arg_nodes": [0], "heads": [[len(nodes) - 1, 0, 0]]}
    (folder / "net-symbol.json").write_text(json.dumps(graph))
    return mxinspect.load(folder / "net-symbol.json")


def trained(corpus, name):
    return mxinspect.load(next(corpus.glob(f"trained/{name}/*.params")))


def fed(model, shape, preset=None, **overrides):
    """What reaches the network."""
    options = {"shape": shape, "preset": preset, "preprocess": Preprocess(**overrides)}
    with mxinspect.Extractor(model, "out", **options) as extractor:
        return extractor.embed(FILES)["out_output"]


def chosen(model, shape=None, preset=None, **overrides):
    image = find_inputs(view_of(model).checkpoint, shape)[0]
    choice = choose_preprocessing(view_of(model).checkpoint, image, preset, Preprocess(**overrides))
    choice.log_summary()
    return choice.transform


def by_mxnet(mx, steps, **options):
    transform = mx.gluon.data.vision.transforms.Compose(steps)
    return np.stack([transform(mx.image.imdecode(data, **options)).asnumpy() for data in FILES])


@pytest.fixture
def plain(tmp_path):
    return chain(tmp_path)


@pytest.fixture
def transforms(mx):
    return mx.gluon.data.vision.transforms


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_equals_mxnets_transforms(mx, transforms, plain, preset):
    def normalised(mean=(0, 0, 0), std=(1, 1, 1)):
        return [transforms.ToTensor(), transforms.Normalize(*np.divide([mean, std], 255).tolist())]

    stretched = [transforms.Resize(224)]
    cropped = [transforms.Resize(256, keep_ratio=True), transforms.CenterCrop(224)]
    steps = {
        "raw": stretched + normalised(),
        "0-1": [*stretched, transforms.ToTensor()],
        "plus-minus-1": stretched + normalised([127.5] * 3, [127.5] * 3),
        "insightface": stretched + normalised(),
        "gluon": [*cropped, transforms.ToTensor(), transforms.Normalize(*IMAGENET)],
        "gluoncv": cropped + normalised(),
        "old-resnet": cropped + normalised(),
        "old-vgg": cropped + normalised((123.68, 116.779, 103.939)),
        "mtcnn": stretched + normalised([127.5] * 3, [128] * 3),
    }[preset]
    expected = by_mxnet(mx, steps, to_rgb=preset != "mtcnn")
    assert_close(fed(plain, (1, 3, 224, 224), preset), expected, 1e-6)


def test_gluon_adapts_to_inception_cifar_and_grey(mx, transforms, plain):
    tensor, resize = transforms.ToTensor(), transforms.Resize
    inception = [resize(342, True), transforms.CenterCrop(299), tensor]
    for shape, steps in {
        (1, 3, 299, 299): [*inception, transforms.Normalize(*IMAGENET)],
        (1, 3, 32, 32): [resize(32), tensor, transforms.Normalize(*CIFAR)],
        (1, 1, 32, 280): [resize((280, 32)), tensor],
    }.items():
        expected = by_mxnet(mx, steps, flag=int(shape[1] == 3))
        assert_close(fed(plain, shape, "gluon"), expected, 1e-6)


@pytest.mark.parametrize(("height", "width", "side"), [(64, 64, 71), (48, 90, 50), (90, 70, 33)])
def test_resize_and_crop_equal_mxnets_even_where_the_window_does_not_fit(mx, height, width, side):
    steps = Transform(height=height, width=width, channels=3, resize=side)
    for data in FILES:
        resized = mx.image.resize_short(mx.image.imdecode(data), side, interp=1)
        expected, _ = mx.image.center_crop(resized, (width, height), interp=1)
        assert np.array_equal(decode_and_fit(data, steps)[0], expected.asnumpy())


@pytest.mark.parametrize(("code", "name"), list(enumerate(INTERPOLATIONS)))
def test_each_interpolation_equals_mxnets(mx, code, name):
    steps = Transform(height=90, width=70, channels=3, interpolation=name)
    for data in FILES:
        expected = mx.image.imresize(mx.image.imdecode(data), 70, 90, interp=code).asnumpy()
        # OpenCV's builds round the bicubic kernel differently.
        assert np.abs(decode_and_fit(data, steps)[0].astype(int) - expected).max() <= (
            name == "bicubic"
        )


def test_overrides_reach_the_network(plain):
    pixels = fed(plain, (1, 3, 20, 30), "raw")
    changed = fed(
        plain, (1, 3, 9, 9), "raw", size=(20, 30), mean=(1, 2, 3), std=4, scale=2, bgr=True
    )
    assert_close(changed, (pixels[:, ::-1] - np.reshape([1, 2, 3], (3, 1, 1))) / 2, 1e-6)


def test_a_presets_statistics_stay_with_their_colours(plain):
    shape = (1, 3, 96, 96)
    assert_close(fed(plain, shape, "gluon", bgr=True), fed(plain, shape, "gluon")[:, ::-1], 1e-6)


@pytest.mark.parametrize(
    ("preset", "overrides", "resize"),
    [
        ("gluon", {"size": 448}, 512),
        ("gluon", {"crop": "none"}, None),
        ("gluon", {"size": (224, 448)}, None),
        ("raw", {"crop": "center"}, 224),
        ("raw", {"resize": 300}, 300),
    ],
)
def test_the_short_side_follows_the_size_and_the_crop(plain, preset, overrides, resize):
    assert chosen(plain, (1, 3, 224, 224), preset, **overrides).resize == resize


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("mobilefacenet-y1", (1, 3, 112, 112), {}),
        ("mtcnn-det3", (1, 3, 48, 48), {"mean": (127.5,), "scale": 0.0078125, "bgr": True}),
        (
            "gluoncv-cifar-resnet20-v1",
            (1, 3, 32, 32),
            dict(zip(("mean", "std"), map(pytest.approx, np.multiply(CIFAR, 255)), strict=True)),
        ),
    ],
)
def test_corpus_models_get_their_authors_preprocessing(corpus, name, shape, expected):
    _, channels, height, width = shape
    raw = asdict(Transform(height=height, width=width, channels=channels))
    assert asdict(chosen(trained(corpus, name), shape)) == raw | expected


def test_a_graph_that_normalises_is_left_to_it_or_warned_about(tmp_path, caplog):
    model = chain(tmp_path, ("_div_scalar", "net0_fwd", {"scalar": "255"}))
    assert not chosen(model, (1, 3, 224, 224)).normalises
    assert "twice" not in caplog.text
    assert chosen(model, (1, 3, 224, 224), "gluon").normalises
    assert "computes data / 255, so images are normalised twice" in caplog.text


def test_gluons_resnet_v2_is_normalised_despite_its_first_batch_norm(tmp_path, caplog):
    model = chain(tmp_path, ("BatchNorm", "resnetv20_batchnorm0_fwd", {}))
    assert chosen(model, (1, 3, 224, 224)).mean == PRESETS["gluon"].mean
    assert "twice" not in caplog.text


def test_one_line_says_what_was_applied_and_warns_of_a_guess(plain, caplog):
    caplog.set_level(logging.INFO, "mxinspect")
    chosen(plain, (1, 3, 224, 224), "old-vgg")
    chosen(plain, (1, 1, 20, 30), exif=False)
    assert [(record.levelname, record.message) for record in caplog.records] == [
        (
            "INFO",
            "Images: RGB, minus 123.68 116.779 103.939, short side to 256, centre 224×224, "
            "bilinear. This is the preset old-vgg.",
        ),
        (
            "WARNING",
            "Images: grey, 0–255, stretched to 20×30, bilinear, EXIF ignored. The pixel range is "
            "a guess, because the checkpoint does not show it. Use `preset`, `Preprocess.mean` or "
            "`Preprocess.std` to override this.",
        ),
    ]


@pytest.mark.parametrize(
    ("preset", "crop", "warns"),
    [
        ("gluon", None, True),
        ("gluon", "none", False),
        ("gluon", "center", False),
        (None, None, False),
    ],
)
def test_a_preset_that_crops_a_detectors_images_warns(tmp_path, caplog, preset, crop, warns):
    detector = chain(tmp_path, ("_contrib_MultiBoxPrior", "anchors", {}))
    chosen(detector, (1, 3, 224, 224), preset, crop=crop)
    assert ("crops the centre of each image" in caplog.text) == warns


def test_a_range_is_spelled_for_its_reader():
    preset = Preset(mean=(1, 2, 3.5), std=(255.0,), bgr=True)
    with running_command(frozenset()):
        assert preset.format_options() == "--preset raw --mean 1,2,3.5 --std 255 --bgr"
    arguments = "preset='raw', preprocess=Preprocess(mean=(1, 2, 3.5), std=255, bgr=True)"
    assert preset.format_options() == arguments


def test_a_guessed_size_names_its_flag(corpus, caplog):
    chosen(trained(corpus, "insightface-gender-age"), preset="insightface")
    assert "insightface. The size is a guess. Use `Preprocess.size` to override" in caplog.text


@pytest.mark.parametrize(
    ("shape", "preset", "error", "message"),
    [
        ((1, 1, 9, 9), "old-vgg", UsageError, "grey images, so `Preprocess.mean` must be one"),
        ((1, 15, 9, 9), None, ShapeError, r"\(1, 15, 9, 9\), which is not that of grey or RGB"),
        ((1, 784), None, ShapeError, "not that of grey or RGB images"),
    ],
)
def test_preprocessing_that_cannot_fit_names_the_cause(plain, shape, preset, error, message):
    with pytest.raises(error, match=message):
        chosen(plain, shape, preset)


@pytest.mark.parametrize(
    "options",
    [
        *({"size": size} for size in (0, 1.5, (1, 2, 3), "224", 10**6)),
        *({"mean": mean} for mean in ((1, 2), float("nan"), "red")),
        *({"std": (1, 0, 1)}, {"scale": 0}, {"crop": "random"}, {"interpolation": 2}),
        *({"bgr": "yes"}, {"resize": 256, "crop": "none"}),
    ],
    ids=str,
)
def test_a_malformed_override_is_named(options):
    with pytest.raises(UsageError, match=f"^`Preprocess.{next(iter(options))}` "):
        Preprocess(**options)


def test_overrides_may_be_lists_or_arrays():
    assert Preprocess(size=[2, 3], mean=np.ones(3)) == Preprocess(size=(2, 3), mean=(1, 1, 1))


def test_a_strip_that_would_grow_without_bound_fails():
    with pytest.raises(BadSample, match="too large"):
        decode_and_fit(
            picture(0, 1, 9000), Transform(height=224, width=224, channels=3, resize=256)
        )


def test_a_crop_knows_where_it_lies_in_its_image():
    steps = Transform(height=20, width=20, channels=3, resize=25)
    assert decode_and_fit(picture(0, 100, 200), steps)[1] == (60, 8, 80, 80)
