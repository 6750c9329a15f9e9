"""From any image sample to 8-bit pixels.

JPEG and PNG go through OpenCV, as they do in MXNet. Pillow reads the rarer formats.
"""

from __future__ import annotations

import io
import os
import stat
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from mxinspect.data import jpeg, png
from mxinspect.data.formats import has_image_signature
from mxinspect.data.samples import (
    MAX_BYTES,
    MAX_PIXELS,
    BadSample,
    Encoded,
    Reason,
    Sample,
    sole_array,
)
from mxinspect.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Not all that Pillow knows: for EPS, it would run Ghostscript on the file.
_PILLOW_FORMATS = ("AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")
_CHANNEL_COUNTS = (1, 3, 4)


class Decoded(NamedTuple):
    pixels: Array
    """uint8, height × width if grey, or else with 3 channels."""
    is_bgr: bool = False
    """Channels are left as they come, to be swapped once the image is small."""


def decode(sample: Sample, grey: bool, exif: bool) -> Decoded:
    """Alpha is dropped and 16 bits keep their upper 8, as in MXNet. Raises BadSample."""
    try:
        if isinstance(sample, str | os.PathLike):
            return _decode_bytes(_read_file(Path(sample)), grey, exif)
        if isinstance(sample, Encoded):
            return _decode_bytes(sample.read(), grey, exif and not sample.is_record)
    except (FileNotFoundError, NotADirectoryError):
        raise BadSample(Reason.MISSING) from None
    except OSError:
        raise BadSample(Reason.UNREADABLE) from None
    if isinstance(sample, Mapping):
        sample = sole_array(sample)
    if isinstance(sample, bytes) or (isinstance(sample, np.ndarray) and sample.ndim == 1):
        return _decode_bytes(bytes(sample), grey, exif)
    is_array = isinstance(sample, np.ndarray | np.generic)
    return _from_array(sample if is_array else _from_pillow(sample, exif), grey)


def check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise BadSample(Reason.TOO_LARGE)


def _read_file(path: Path) -> bytes:
    try:
        found = path.stat()
    except FileNotFoundError:
        # macOS and Windows spell an accented name with different code points.
        spellings = (Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD"))
        path = next(filter(Path.exists, spellings), path)
        found = path.stat()
    except ValueError:  # a NUL in the name
        raise BadSample(Reason.MISSING) from None
    if not stat.S_ISREG(found.st_mode):  # opening a pipe would wait for ever
        raise BadSample(Reason.NOT_AN_IMAGE)
    if found.st_size > MAX_BYTES:
        raise BadSample(Reason.TOO_LARGE)
    with io.FileIO(path) as file:
        return file.readall()


def _decode_bytes(data: bytes, grey: bool, exif: bool) -> Decoded:
    if data.startswith(jpeg.SIGNATURE):
        pixels, scan = jpeg.read_header(data)
        check_size(pixels)
        decoded = _by_opencv(data, grey, exif)
        if jpeg.was_padded(decoded.pixels, data, scan):
            raise BadSample(Reason.TRUNCATED)
        return decoded
    if data.startswith(png.SIGNATURE):
        pixels, data = png.essentials(data, grey)
        check_size(pixels)
        return _by_opencv(data, grey, exif)
    if not has_image_signature(data):
        raise BadSample(Reason.NOT_AN_IMAGE if data else Reason.TRUNCATED)
    return _from_array(_from_pillow(data, exif), grey)


def _by_opencv(data: bytes, grey: bool, exif: bool) -> Decoded:
    flags = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR
    if not exif:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise BadSample(Reason.CORRUPT)
    return Decoded(image, is_bgr=True)


def _from_pillow(source: Image | bytes, exif: bool) -> Array:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        if isinstance(source, bytes):
            Image.init()
            formats = [name for name in _PILLOW_FORMATS if name in Image.OPEN]
            source = Image.open(io.BytesIO(source), formats=formats)
        check_size(source.width * source.height)
        image = (exif and ImageOps.exif_transpose(source)) or source
        if image.mode.startswith(("I", "F")):
            return _upper_bytes(np.asarray(image))
        if image.mode not in ("L", "RGB", "RGBA"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.asarray(image)
    except BadSample:
        raise
    except Image.DecompressionBombError:
        raise BadSample(Reason.TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadSample(Reason.UNSUPPORTED) from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        is_cut = "truncated" in str(error).lower()
        raise BadSample(Reason.TRUNCATED if is_cut else Reason.CORRUPT) from None


def _upper_bytes(values: Array) -> Array:
    """Floats and 32-bit integers have no agreed range to map to 0-255."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 2**16:
        raise BadSample(Reason.UNSUPPORTED)
    return (values >> 8).astype(np.uint8)


def _from_array(image: Array, grey: bool) -> Decoded:
    """Grey, RGB or RGBA, with the channels last or else first."""
    if image.ndim == 3 and image.shape[2] not in _CHANNEL_COUNTS:
        image = image.transpose(1, 2, 0)
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in _CHANNEL_COUNTS or not image.size:
        raise BadSample(Reason.NOT_AN_IMAGE)
    check_size(image.size // channels)
    if channels == 1:
        return Decoded(image.reshape(image.shape[:2]))
    colours = np.ascontiguousarray(image[..., :3])
    return Decoded(cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY) if grey else colours)
