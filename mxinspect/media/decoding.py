"""From any image sample to 8-bit pixels.

JPEG and PNG go through OpenCV, as they do in MXNet. Pillow reads the rarer formats.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from mxinspect.inputs.file_names import has_raw_signature
from mxinspect.inputs.input_warnings import InputWarning, is_dark, is_ink_in_alpha, is_mostly_flat
from mxinspect.inputs.reading import read_file
from mxinspect.inputs.types import (
    BadSample,
    Encoded,
    ListedFace,
    Reason,
    Sample,
    check_size,
    failure_to_read,
    sole_array,
)
from mxinspect.media import jpeg, png
from mxinspect.media.large_images import check_photo_size, holding_image, reserve_memory
from mxinspect.media.pillow import read_pixels
from mxinspect.signatures import JPEG, PNG, has_image_signature
from mxinspect.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_CHANNEL_COUNTS = (1, 3, 4)
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # adding IMREAD_COLOR gives the flag for colour
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_PLAIN_FLAGS = {True: cv2.IMREAD_COLOR, False: cv2.IMREAD_COLOR_RGB}
_WORKING_BYTES = 9  # for each pixel: the image itself, and a progressive JPEG's coefficients


class Decoded(NamedTuple):
    pixels: Array
    """uint8, height × width if grey, or else with 3 channels, or 4 if they were asked for."""
    is_bgr: bool = False
    """Channels are left as they come, to be swapped once the image is small."""
    warning: InputWarning | None = None
    full_size: tuple[int, int] | None = None
    """The image's own height and width, if `pixels` are fewer."""

    @property
    def size(self) -> tuple[int, ...]:
        return self.full_size or self.pixels.shape[:2]


def decode(
    sample: Sample, grey: bool, exif: bool, alpha: bool = False, least: int | None = None
) -> Decoded:
    """Decode an image to 8-bit pixels, or raise BadSample.

    Alpha is dropped unless it is asked for, and 16 bits keep their upper 8. With `least`, a JPEG
    may be decoded at a smaller size, but with no side below that.
    """
    try:
        with holding_image:
            return _decode_sample(sample, 1 if grey else 4 if alpha else 3, exif, least)
    except (OSError, MemoryError) as error:
        raise failure_to_read(error) from None
    except cv2.error as error:
        # The message has to decide, because `error.code` is shared by all threads.
        lacks_memory = "Insufficient memory" in str(error) or "bad_alloc" in str(error)
        raise BadSample(Reason.OUT_OF_MEMORY if lacks_memory else Reason.CORRUPT) from None


def decode_plain_jpeg(data: bytes, height: int, width: int, bgr: bool) -> Array | None:
    """Return the colour pixels of an ordinary JPEG of this size, or else None.

    It is a shortcut for datasets of small crops, where the checks of `decode` take a tenth of the
    time. Whatever would need one of them gives None.
    """
    if not jpeg.is_plain(data, height, width):
        return None
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), _PLAIN_FLAGS[bgr])
    except cv2.error:
        return None
    return None if pixels is None or jpeg.has_grey_corner(pixels) else pixels


def _decode_sample(sample: Sample, channels: int, exif: bool, least: int | None) -> Decoded:
    match sample:
        case bytes():
            return _decode_bytes(sample, channels, exif, least)
        case Encoded():
            return _decode_bytes(sample.read(), channels, exif and not sample.is_record, least)
        case ListedFace():
            return _decode_sample(sample.image, channels, exif, least)
        case str() | Path():
            return _decode_bytes(read_file(str(sample))[0], channels, exif, least)
        case np.ndarray(ndim=1):
            return _decode_bytes(bytes(sample), channels, exif, least)
        case np.ndarray():
            return _convert_array(sample, channels)
        case dict():
            if (array := sole_array(sample)) is None:
                raise BadSample(Reason.NOT_AN_IMAGE)
            return _decode_sample(array, channels, exif, least)
        case _:
            return _decode_with_pillow(sample, channels, exif)


def _decode_bytes(data: bytes, channels: int, exif: bool, least: int | None) -> Decoded:
    grey = channels == 1
    if data.startswith(JPEG):
        if channels == 4:
            raise BadSample(Reason.TOO_FEW_CHANNELS)
        return _decode_jpeg(data, grey, exif, least)
    if data.startswith(PNG):
        is_animated = png.is_animated(data)
        pixels, data = png.strip_unneeded_chunks(data, grey)
        check_size(pixels)
        reserve_memory(pixels)
        if channels < 4:  # OpenCV keeps alpha only if it ignores the orientation
            decoded = _decode_with_opencv(data, pixels, grey, exif)
            warning = InputWarning.PAGES if is_animated else _find_png_warning(data, decoded.pixels)
            return decoded._replace(warning=warning) if warning else decoded
    if has_raw_signature(data):
        raise BadSample(Reason.UNSUPPORTED)
    if not has_image_signature(data):
        raise BadSample(Reason.NOT_AN_IMAGE if data else Reason.TRUNCATED)
    return _decode_with_pillow(data, channels, exif)


def _decode_jpeg(data: bytes, grey: bool, exif: bool, least: int | None) -> Decoded:
    header = jpeg.read_header(data)
    height, width = header.height, header.width
    check_photo_size(height * width)
    factor = jpeg.choose_reduction_factor(height, width, least) if least else 1
    has_end = jpeg.has_end_marker(data, header)
    reserve_memory(height * width // (factor**2 if has_end and not header.is_progressive else 1))
    if not has_end:
        data = jpeg.add_end_marker(data, header)
    readable = data
    if exif and header.missed_orientation:
        readable = jpeg.insert_orientation(data, header.missed_orientation)
    decoded = _decode_with_opencv(readable, height * width, grey, exif, factor)
    if jpeg.is_padded_with_grey(decoded.pixels, data, header.scan):
        raise BadSample(Reason.TRUNCATED)
    if factor == 1:
        return decoded
    is_turned = len(decoded.pixels) != -(-height // factor)
    return decoded._replace(full_size=(width, height) if is_turned else (height, width))


def _decode_with_opencv(
    data: bytes, pixels: int, grey: bool, exif: bool, factor: int = 1
) -> Decoded:
    flags = _REDUCED[factor] | (cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR)
    if not exif:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        # OpenCV returns None both for damage and for lack of memory. This raises for the second.
        np.empty(pixels * _WORKING_BYTES, np.uint8)
        raise BadSample(Reason.CORRUPT)
    return Decoded(image, is_bgr=True)


def _find_png_warning(data: bytes, pixels: Array) -> InputWarning | None:
    if png.has_transparency(data) and is_mostly_flat(pixels):
        with suppress(BadSample):  # Pillow is stricter than OpenCV
            if warning := _decode_with_pillow(data, 3, exif=False).warning:
                return warning
    return InputWarning.DARK if png.has_16_bits(data) and is_dark(pixels) else None


def _decode_with_pillow(source: "Image | bytes", channels: int, exif: bool) -> Decoded:
    pixels, warning = read_pixels(source, exif)
    decoded = _convert_array(pixels, channels)
    return decoded._replace(warning=warning or decoded.warning)


def _convert_array(image: Array, wanted: int) -> Decoded:
    """Convert a grey, RGB or RGBA array, with its channels last or first, to `wanted` channels."""
    if image.ndim == 3 and image.shape[2] not in _CHANNEL_COUNTS:
        image = image.transpose(1, 2, 0)
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in _CHANNEL_COUNTS or not image.size:
        raise BadSample(Reason.NOT_AN_IMAGE)
    check_photo_size(image.size // channels)
    if wanted == 4:
        if channels < 4:
            raise BadSample(Reason.TOO_FEW_CHANNELS)
        return Decoded(np.ascontiguousarray(image))
    if channels == 1:
        return Decoded(image.reshape(image.shape[:2]))
    colours = np.ascontiguousarray(image[..., :3])
    is_lost = channels == 4 and is_mostly_flat(image) and is_ink_in_alpha(image)
    pixels = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY) if wanted == 1 else colours
    return Decoded(pixels, warning=InputWarning.INK_IN_ALPHA if is_lost else None)
