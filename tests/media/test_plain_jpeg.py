"""The shortcut for JPEGs of the network's size gives what the full decoder does, or nothing."""

import io

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.inputs.types import Reason
from mxinspect.media.decoding import decode_plain_jpeg
from tests.inputs.files import picture, rgb
from tests.media.test_video import seeing

SIDE = 40


def jpeg(mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(picture(1, SIDE, SIDE)).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x112] = 6
    return jpeg(exif=exif)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}], ids=str
)
def test_it_gives_the_pixels_of_the_full_decoder(mode, options):
    data = jpeg(mode, **options)
    assert np.array_equal(decode_plain_jpeg(data, SIDE, SIDE, bgr=False), rgb(data))
    assert np.array_equal(decode_plain_jpeg(data, SIDE, SIDE, bgr=True), rgb(data)[..., ::-1])


def test_a_run_still_turns_and_fails_images_of_the_networks_size():
    whole = jpeg()
    inputs = [whole, turned(), whole[:-2], whole[:-400], whole[:-400] + whole[-2:], whole[:300]]
    with mxinspect.Extractor(seeing(3, SIDE, SIDE), "seen", preset="raw") as extractor:
        found = extractor.embed(inputs)
    assert found.failures == dict.fromkeys([3, 4, 5], Reason.TRUNCATED)
    upright = rgb(whole)
    expected = np.stack([upright, np.rot90(upright, -1), upright]).transpose(0, 3, 1, 2)
    assert np.array_equal(found["seen"][:3], expected)


def test_an_image_of_the_networks_size_is_still_resized_and_cropped():
    preprocess = mxinspect.Preprocess(resize=SIDE + 10, crop="center")
    with mxinspect.Extractor(seeing(3, SIDE, SIDE), "seen", preprocess=preprocess) as extractor:
        from_file, from_pixels = extractor.embed([jpeg(), rgb(jpeg())])["seen"]
    assert np.array_equal(from_file, from_pixels)
    assert not np.array_equal(from_file, rgb(jpeg()).transpose(2, 0, 1))
