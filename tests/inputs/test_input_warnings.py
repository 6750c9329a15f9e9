"""Inputs whose rows would mislead: each is read as it was meant, refused, or warned of once."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.errors import InputError, ShapeError
from mxinspect.inputs.input_warnings import InputWarning, find_tensor_warning
from mxinspect.media.decoding import decode
from mxinspect.spelling import running_command
from tests.advice import FLAGS, assert_advice_can_be_followed
from tests.inputs.files import picture, png, write_files
from tests.media.test_channels_and_means import fed, mirror
from tests.networks import apply, model_of, variable
from tests.support import need_module

IMAGE = picture(0, 6, 8)
PLANES, GREY = IMAGE.transpose(2, 0, 1), IMAGE[..., 0]
INK = np.zeros((40, 40, 4), np.uint8)
INK[19:22, :, 3] = 255


def saved(pixels, kind="PNG", mode=None, **options):
    image = Image.fromarray(pixels)
    image.convert(mode or image.mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def paged(kind):
    return saved(IMAGE, kind, save_all=True, append_images=[Image.fromarray(255 - IMAGE)])


SAMPLES = {
    "8 bits in 16": (saved(GREY.astype(np.uint16)), InputWarning.DARK),
    "12 bits in 16": (saved(GREY.astype(np.uint16) * 16), InputWarning.DARK),
    "12 bits in a TIFF": (saved(GREY.astype(np.uint16) * 16, "TIFF"), InputWarning.DARK),
    "16 bits": (saved(GREY.astype(np.uint16) * 257), None),
    "a night in 8 bits": (saved(GREY // 32), None),
    "ink": (saved(INK), InputWarning.INK_IN_ALPHA),
    "grey ink": (saved(INK, mode="LA"), InputWarning.INK_IN_ALPHA),
    "ink in a TIFF": (saved(INK, "TIFF"), InputWarning.INK_IN_ALPHA),
    "ink in an array": (INK, InputWarning.INK_IN_ALPHA),
    "a white logo": (saved(INK[..., [3, 3, 3, 3]]), None),
    "opaque": (saved(INK[..., :3], mode="RGBA"), None),
    **{f"pages of {kind}": (paged(kind), InputWarning.PAGES) for kind in ("TIFF", "GIF", "PNG")},
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("grey", [False, True])
def test_only_an_image_that_is_lost_in_decoding_is_doubted(name, grey):
    sample, doubt = SAMPLES[name]
    assert decode(sample, grey, True).warning is doubt


@pytest.mark.parametrize("ray", [None, pytest.param("local", marks=pytest.mark.xdist_group("ray"))])
def test_each_warning_is_logged_once_with_its_count(tmp_path, caplog, ray):
    if ray:
        need_module("ray")
    files = {f"{row}.png": SAMPLES["8 bits in 16"][0] for row in range(5)}
    folder = write_files(tmp_path / "in", files | {"a.png": png(0), "b.tif": paged("TIFF")})
    mxinspect.extract(mirror(3), folder, "out", tmp_path / "o.h5", batch_size=2, ray=ray)
    assert caplog.text.count("nearly black") == caplog.text.count("(5 inputs, such as '") == 1
    assert "frames was read (input 'b.tif'). To get a row for each page" in caplog.text


@pytest.mark.parametrize("command", ["evaluate", "extract", "search", "verify"])
def test_a_remedy_names_only_flags_that_the_command_has(command):
    with running_command(frozenset(FLAGS[command])):
        remedies = "\n".join(warning.remedy for warning in InputWarning)
    assert_advice_can_be_followed([command], remedies)
    assert ("--every" in remedies) == (command == "extract")
    assert ("--faces" in remedies) == (command != "verify")


def test_a_heic_names_the_extra_that_it_needs(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    fed(mirror(3), b"\0\0\0\x18ftypheic" + bytes(30))
    assert "install the 'heic' extra" in caplog.text


def test_nan_in_an_input_is_not_blamed_on_the_weights(caplog):
    arrays = np.ones((3, 3, 6, 8), np.float32)
    arrays[1:, 0, 0, 0] = np.nan, np.inf
    fed(mirror(3), arrays)
    assert "holds NaN or infinity (2 inputs, such as '1')" in caplog.text
    assert "weights" not in caplog.text


@pytest.mark.parametrize(
    ("values", "pixel_range", "is_doubted"),
    [
        ([0, 200], (-124, 151), True),
        ([0, 0.9], (-2.1, 2.6), True),
        ([0, 2.6], (-2.1, 2.6), False),
        ([-100, 140], (-124, 151), False),
        ([0, 255], (0, 255), False),
        ([0, 0.9], (0, 1), False),
    ],
)
def test_pixels_are_told_from_normalised_values(values, pixel_range, is_doubted):
    assert (
        find_tensor_warning(np.array(values), pixel_range) is InputWarning.RAW_PIXELS
    ) == is_doubted


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_pixels_that_skip_the_normalisation_get_one_warning(caplog, first, dtype):
    data = variable("data", __shape__="(1, 3, 6, 8)")
    options = {"kernel": (1, 1), "num_filter": 3, "no_bias": True}
    out = apply("Convolution", "net0_conv0_fwd", data, variable("net0_conv0_weight"), **options)
    gluon = model_of(out, net0_conv0_weight=np.ones((3, 3, 1, 1), np.float32))
    with mxinspect.Extractor(gluon, "net0_conv0_fwd") as extractor:
        extractor.embed(np.stack([PLANES * first, PLANES, PLANES]).astype(dtype))
    assert sum("uint8" in message for message in caplog.messages) == 1
    assert first or "are not normalised (2 inputs" in caplog.text


@pytest.mark.parametrize(
    ("channels", "array", "expected"),
    [
        (3, IMAGE, [PLANES]),
        (3, PLANES, [PLANES]),
        (3, PLANES.astype(np.float32), [PLANES]),
        (3, GREY, [[GREY] * 3]),
        (1, GREY, [[GREY]]),
        (1, PLANES, PLANES[:, None]),
        (3, PLANES[:2], PLANES[:2, None].repeat(3, 1)),
    ],
)
def test_the_model_tells_one_image_from_a_stack(tmp_path, channels, array, expected):
    np.save(path := tmp_path / "a.npy", array)
    for inputs in (array, path):
        np.testing.assert_array_equal(fed(mirror(channels), inputs), expected)
    summary = mxinspect.extract(mirror(channels), [path, path], "out", tmp_path / "o.h5")
    assert summary.rows == 2 * len(expected)


def test_flattened_images_are_refused():
    with pytest.raises(InputError, match=r"\(5, 48\), which is not that of a stack of images"):
        fed(mirror(1), np.zeros((5, 48), np.uint8))


@pytest.mark.parametrize(
    ("channels", "shape", "message"),
    [
        (3, (2, 6, 8, 3), r"\(6, 8, 3\), but data takes \(3, 6, 8\).*transpose\(0, 3, 1, 2\)"),
        (1, (2, 6, 8), "Add an axis for the channel"),
        (3, (2, 5, 6, 8), r"\(5, 6, 8\), but data takes \(3, 6, 8\)"),
    ],
)
def test_arrays_that_do_not_fit_are_blamed_for_it(channels, shape, message):
    with pytest.raises(ShapeError, match=message):
        fed(mirror(channels), np.zeros(shape, np.float32))
