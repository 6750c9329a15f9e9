"""The rarer image formats, and images that Pillow already holds."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from mxinspect.inputs.input_warnings import InputWarning, is_dark
from mxinspect.inputs.types import BadSample, Reason, check_size
from mxinspect.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Not all that Pillow knows: for EPS, it would run Ghostscript on the file.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_ORIENTATION, _BITS_PER_SAMPLE = 274, 258
_UNDOING = {6: 8, 8: 6}  # every other orientation undoes itself


def read_pixels(source: Image | bytes, exif: bool) -> tuple[Array, InputWarning | None]:
    """8-bit grey, RGB or RGBA. Raises BadSample."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = _opened(source) if isinstance(source, bytes) else source
        check_size(image.width * image.height)
        has_pages = isinstance(source, bytes) and getattr(image, "is_animated", False)
        pixels, was_wide = _eight_bits(image, _oriented(image, exif))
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


def _opened(data: bytes) -> Image:
    from PIL import Image

    if data[4:8] == b"ftyp" and b"avi" not in data[: int.from_bytes(data[:4])]:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise BadSample(Reason.HEIC_EXTRA_MISSING) from None
        return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]
    Image.init()
    return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])


def _oriented(image: Image, exif: bool) -> Image:
    from PIL import ImageOps

    if not exif:
        # Pillow turns a TIFF as it loads it, and then drops the tag.
        turn = image.getexif().get(_ORIENTATION) if image.format == "TIFF" else None
        image.load()
        if not turn or _ORIENTATION in image.getexif():
            return image
        image = image.copy()
        image.getexif()[_ORIENTATION] = _UNDOING.get(turn, turn)
    return ImageOps.exif_transpose(image) or image


def _eight_bits(stored: Image, image: Image) -> tuple[Array, bool]:
    """Also says whether lower bits were dropped."""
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
