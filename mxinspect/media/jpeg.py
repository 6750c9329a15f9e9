"""Reading a JPEG's size, and checking that the file is complete."""

import io
import math
import re
import struct

from mxinspect.inputs.types import BadSample, Reason
from mxinspect.types import Array

_END_MARKER = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # libjpeg too skips anything between two
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN = 0xDA
_GREY_FILL = (b"\x80", b"\x80\x80\x80")
_JUNK = bytes(range(1, 255))


def read_header(data: bytes) -> tuple[tuple[int, int], int]:
    """Return a JPEG's height and width, and the offset of its first scan. Raises BadSample."""
    size, position = (0, 0), 2
    try:
        while segment := _SEGMENT.search(data, position):
            marker, position = segment[1][0], segment.end()
            if marker == _SCAN:
                # A thumbnail's end marker comes before this scan. Any data may follow the image's.
                if data.rfind(_END_MARKER, position) < 0:
                    break
                return size, position
            if marker in _FRAMES:
                size = max(size, struct.unpack_from(">3xHH", data, position), key=math.prod)
            position += struct.unpack_from(">H", data, position)[0]
    except struct.error:
        pass
    raise BadSample(Reason.TRUNCATED)


def choose_reduction_factor(height: int, width: int, least: int) -> int:
    """Return the largest of libjpeg's reduction factors that leaves both sides at least `least`.

    The longer side must stay longer, as only that shows whether EXIF has turned the image.
    """
    room = min(min(height, width) // least, abs(height - width) or math.inf)
    return next((factor for factor in (8, 4, 2) if factor <= room), 1)


def is_padded_with_grey(image: Array, data: bytes, scan: int) -> bool:
    """Return whether the data ran out before its end marker, so that libjpeg filled in grey.

    A complete picture can have a grey corner too. But then the decoder has all that it needs,
    and bytes added before the end marker change nothing.
    """
    if not any(image[y, x].tobytes() in _GREY_FILL for y in (0, -1) for x in (0, -1)):
        return False
    end = data.find(_END_MARKER, scan)
    try:
        return _decode_thumbnail(data) != _decode_thumbnail(data[:end] + _JUNK + _END_MARKER)
    except (OSError, SyntaxError):  # Pillow reads fewer kinds of JPEG than OpenCV
        return False


def _decode_thumbnail(data: bytes) -> bytes:
    """Decode a JPEG at its smallest size with Pillow, which keeps libjpeg's warnings off stderr."""
    from PIL.JpegImagePlugin import JpegImageFile

    with JpegImageFile(io.BytesIO(data)) as image:
        image.draft(None, (1, 1))
        return image.tobytes()
