"""What must be known of a JPEG besides its pixels: its size, and whether all of it is there."""

import io
import math
import re
import struct

from mxinspect.inputs.types import BadSample, Reason
from mxinspect.types import Array

_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # libjpeg too skips anything between two
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN = 0xDA
_FILL = (b"\x80", b"\x80\x80\x80")
_JUNK = bytes(range(1, 255))


def read_header(data: bytes) -> tuple[tuple[int, int], int]:
    """Its height and width, and the offset of the first scan. Raises BadSample if it is cut off."""
    size, position = (0, 0), 2
    try:
        while segment := _SEGMENT.search(data, position):
            marker, position = segment[1][0], segment.end()
            if marker == _SCAN:
                # A thumbnail's end lies before this, and anything may follow the image's own.
                if data.rfind(_END, position) < 0:
                    break
                return size, position
            if marker in _FRAMES:
                size = max(size, struct.unpack_from(">3xHH", data, position), key=math.prod)
            position += struct.unpack_from(">H", data, position)[0]
    except struct.error:
        pass
    raise BadSample(Reason.TRUNCATED)


def reduction(height: int, width: int, least: int) -> int:
    """The most that libjpeg can divide the sides by, and leave both at `least`.

    The longer side must stay longer, as only that shows whether EXIF has turned the image.
    """
    room = min(min(height, width) // least, abs(height - width) or math.inf)
    return next((factor for factor in (8, 4, 2) if factor <= room), 1)


def was_padded(image: Array, data: bytes, scan: int) -> bool:
    """Whether the data ran out before its end marker, so that libjpeg filled in grey.

    A picture may be grey in a corner by right. But then the decoder has all that it needs,
    and bytes added before the end marker change nothing.
    """
    if not any(image[y, x].tobytes() in _FILL for y in (0, -1) for x in (0, -1)):
        return False
    end = data.find(_END, scan)
    try:
        return _thumbnail(data) != _thumbnail(data[:end] + _JUNK + _END)
    except (OSError, SyntaxError):  # Pillow reads fewer kinds of JPEG than OpenCV
        return False


def _thumbnail(data: bytes) -> bytes:
    """By Pillow, which keeps libjpeg's complaints off stderr."""
    from PIL.JpegImagePlugin import JpegImageFile

    with JpegImageFile(io.BytesIO(data)) as image:
        image.draft(None, (1, 1))
        return image.tobytes()
