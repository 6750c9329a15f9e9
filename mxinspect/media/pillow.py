"""Decoding the rarer image formats with Pillow, and reading the images that it already holds."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from mxinspect.inputs.input_warnings import InputWarning, is_dark
from mxinspect.inputs.types import BadSample, Reason, check_size
from mxinspect.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Other formats are left out on purpose: for EPS, Pillow would run Ghostscript on the file.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_ORIENTATION, _BITS_PER_SAMPLE = 274, 258
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # every other orientation is its own inverse


def read_pixels(source: Image | bytes, exif: bool) -> tuple[Array, InputWarning | None]:
    """Return an image's pixels as 8-bit grey, RGB or RGBA, and any warning. Raises BadSample."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = _open_image(source) if isinstance(source, bytes) else source
        check_size(image.width * image.height)
        has_pages = isinstance(source, bytes) and getattr(image, "is_animated", False)
        pixels, was_wide = _convert_to_8_bits(image, _apply_orientation(image, exif))
    except (BadSample, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadSample(Reason.TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadSample(Reason.UNSUPPORTED) from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        is_cut = "truncated" in str(error).lower()
        raise BadSample(Reason.TRUNCATED if is_cut else Reason.CORRUPT) from None
    if was_wide and is_dark(np.atleast_3d(pixels)[..., :3]):
        return pixels, InputWarning.DARK
    return pixels, InputWarning.PAGES if has_pages else None


def _open_image(data: bytes) -> Image:
    """Open image bytes with pillow_heif if they are HEIC, or else in an allowed format."""
    from PIL import Image

    if data[4:8] == b"ftyp" and b"avi" not in data[: int.from_bytes(data[:4])]:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise BadSample(Reason.HEIC_EXTRA_MISSING) from None
        return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]
    Image.init()
    return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])


def _apply_orientation(image: Image, exif: bool) -> Image:
    """Return the image turned upright if `exif` is set, or else as it is stored."""
    from PIL import ImageOps

    if not exif:
        # Pillow turns a TIFF as it loads it, and then drops the tag.
        turn = image.getexif().get(_ORIENTATION) if image.format == "TIFF" else None
        image.load()
        if not turn or _ORIENTATION in image.getexif():
            return image
        image = image.copy()
        image.getexif()[_ORIENTATION] = _INVERSE_ORIENTATIONS.get(turn, turn)
    return ImageOps.exif_transpose(image) or image


def _convert_to_8_bits(stored: Image, image: Image) -> tuple[Array, bool]:
    """Return the 8-bit pixels of an image, and whether lower bits were dropped."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        # Floats and 32-bit integers have no agreed range to map to 0-255.
        if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 2**16:
            raise BadSample(Reason.UNSUPPORTED)
        is_wide = bool(image.mode != "I" or stored.format == "PPM" or values.max() > 255)
        return (values >> 8 if is_wide else values).astype(np.uint8), is_wide
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image), 16 in getattr(stored, "tag_v2", {}).get(_BITS_PER_SAMPLE, ())
