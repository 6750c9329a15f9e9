"""Reading a JPEG's header, and checking that the file is complete."""

import io
import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from mxinspect.inputs.types import BadSample, Reason
from mxinspect.media import tiff
from mxinspect.signatures import JPEG
from mxinspect.types import Array

_END_MARKER, _SCAN_MARKER = b"\xff\xd9", b"\xff\xda"
_SHORT_HEADER_BYTES = 2048
# A marker and a length. libjpeg too skips anything between two segments.
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe]..)", re.DOTALL)
_END_OF_SCAN = re.compile(rb"\xff[^\0\xd0-\xd7]|\xff\Z")
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_FRAMES = frozenset({0xC2, 0xC6, 0xCA, 0xCE})
_FRAME_SIZE = struct.Struct(">3xHH")
_SCAN, _APP1 = 0xDA, 0xE1
_COEFFICIENTS = 64
_STRIP_ROWS = 256
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation(?:=["']|>)(\d)""")
_GREY_FILL = b"\x80"
_JUNK = bytes(range(1, 255))
# A decoder that waits for a restart marker goes on at one of these two, whichever it expects.
_MORE_DATA = _JUNK[::-1] + b"\xff\xd0" + _JUNK + b"\xff\xd4" + _JUNK


class Header(NamedTuple):
    height: int
    width: int
    is_progressive: bool
    scan: int
    """The offset of the first scan."""
    missed_orientation: int | None
    """The orientation, if it turns the image and OpenCV would not find it."""
    has_metadata: bool
    """Whether it has EXIF or XMP data, which may state an orientation."""


def read_header(data: bytes) -> Header:
    """Read the segments that come before a JPEG's first scan. Raises BadSample."""
    # The images of a dataset tend to start alike. A scan marker may also be a thumbnail's.
    end = data.find(_SCAN_MARKER, 0, _SHORT_HEADER_BYTES) + _FRAME_SIZE.size + len(_SCAN_MARKER)
    if header := _parse_short_header(data[:end]) or _parse_header(data):
        return header
    raise BadSample(Reason.TRUNCATED)


def _parse_header(data: bytes) -> Header | None:
    size, is_progressive = (0, 0), False
    app1_segments: list[bytes] = []
    for marker, start, end in _find_segments(data):
        if marker == _SCAN:
            orientation = _find_missed_orientation(app1_segments) if app1_segments else None
            return Header(*size, is_progressive, start, orientation, bool(app1_segments))
        if marker in _FRAMES and start + _FRAME_SIZE.size <= len(data):
            stated = _FRAME_SIZE.unpack_from(data, start)
            size = stated if math.prod(stated) > math.prod(size) else size
            is_progressive |= marker in _PROGRESSIVE_FRAMES
        elif marker == _APP1:
            app1_segments.append(data[start + 2 : end])
    return None


_parse_short_header = lru_cache(_parse_header)


def is_plain(data: bytes, height: int, width: int) -> bool:
    """Return whether data is a JPEG of this size that has its end marker and no metadata."""
    if not (data.startswith(JPEG) and data.endswith(_END_MARKER)):
        return False
    header = read_header(data)
    return header.height == height and header.width == width and not header.has_metadata


def insert_orientation(data: bytes, orientation: int) -> bytes:
    """Return a JPEG that starts with an EXIF segment from which OpenCV reads this orientation."""
    field = struct.pack(">HHIH2x", tiff.ORIENTATION, tiff.SHORT, 1, orientation)
    exif = _EXIF + b"MM\0*\0\0\0\x08\0\x01" + field + bytes(4)
    return b"".join([data[:2], b"\xff\xe1", (len(exif) + 2).to_bytes(2), exif, data[2:]])


def has_end_marker(data: bytes, header: Header) -> bool:
    # A thumbnail's end marker comes before the scan. Any data may follow the image's.
    return data.rfind(_END_MARKER, header.scan) >= 0


def add_end_marker(data: bytes, header: Header) -> bytes:
    """Close a JPEG that lacks only its end marker. Raises BadSample if it lacks pixels too."""
    with suppress(IndexError, OSError, SyntaxError):
        body = _strip_filler(data[: _find_end_of_last_scan(data, header.is_progressive)])
        if not _needs_more_data(body, at_full_size=True):
            return body + _END_MARKER
    raise BadSample(Reason.TRUNCATED)


def choose_reduction_factor(height: int, width: int, least: int) -> int:
    """Return the largest of libjpeg's reduction factors that leaves both sides at least `least`.

    The longer side must stay longer, as only that shows whether EXIF has turned the image.
    """
    room = min(min(height, width) // least, abs(height - width) or math.inf)
    return next((factor for factor in (8, 4, 2) if factor <= room), 1)


def has_grey_corner(image: Array) -> bool:
    """Return whether a corner may have the grey with which libjpeg fills in what is missing."""
    corners = image[:: len(image) - 1 or 1, :: image.shape[1] - 1 or 1].tobytes()
    return _GREY_FILL * (image.shape[2] if image.ndim == 3 else 1) in corners


def is_padded_with_grey(image: Array, data: bytes, scan: int) -> bool:
    """Return whether the data ran out before its end marker, so that libjpeg filled in grey.

    A complete picture can have a grey corner too, but then the decoder needs no more data.
    """
    if not has_grey_corner(image):
        return False
    try:
        return _needs_more_data(data[: data.find(_END_MARKER, scan)], at_full_size=False)
    except (OSError, SyntaxError):  # Pillow reads fewer kinds of JPEG than OpenCV
        return False


def _find_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker of each segment, and the offsets of its length field and of its end."""
    end = 2
    while segment := _SEGMENT.search(data, end):
        marker, high, low = segment[1]
        start = segment.end() - 2
        end = start + 256 * high + low
        yield marker, start, end


def _find_missed_orientation(app1_segments: list[bytes]) -> int | None:
    """Return an orientation that OpenCV misses: it reads only a SHORT in the first APP1 segment.

    As in Pillow, the copy of the tag in XMP counts if the EXIF data has none.
    """
    for index, segment in enumerate(app1_segments):
        if segment.startswith(_EXIF) and (field := tiff.find_orientation(segment[len(_EXIF) :])):
            is_missed = index > 0 or field.kind != tiff.SHORT
            return field.value if is_missed and 2 <= field.value <= 8 else None
    for segment in app1_segments:
        if segment.startswith(_XMP) and (found := _XMP_ORIENTATION.search(segment)):
            return int(found[1]) if found[1] in b"2345678" else None
    return None


def _find_end_of_last_scan(data: bytes, is_progressive: bool) -> int:
    """Return where the scan that completes the picture ends. Raises BadSample if there is none."""
    lacking = set[tuple[int, int]]()  # components, and their coefficients
    for marker, start, end in _find_segments(data):
        if marker in _FRAMES:
            lacking = {(c, k) for c in data[start + 8 : end : 3] for k in range(_COEFFICIENTS)}
        elif marker == _SCAN:
            first, last, bits = data[end - 3], data[end - 2], data[end - 1]
            if is_progressive and bits & 0xF:  # a later scan has the lowest bits
                continue
            band = range(first, last + 1) if is_progressive else range(_COEFFICIENTS)
            lacking -= {(c, k) for c in data[start + 3 : end - 3 : 2] for k in band}
            if not lacking:
                following = _END_OF_SCAN.search(data, end)
                return following.start() if following else len(data)
    raise BadSample(Reason.TRUNCATED)


def _strip_filler(data: bytes) -> bytes:
    """Remove a final run of one byte, as an unfinished download has. It would decode as pixels."""
    if not data.endswith(3 * data[-1:]):
        return data
    body = data.rstrip(data[-1:])
    return body + b"\0" if body.endswith(b"\xff") else body  # in a scan, 0 follows every 0xFF


def _needs_more_data(body: bytes, at_full_size: bool) -> bool:
    """Return whether bytes that are added to a JPEG without an end marker change its picture."""
    plain, extended = (body + more + _END_MARKER for more in (b"", _MORE_DATA))
    return _checksum_pixels(plain, at_full_size) != _checksum_pixels(extended, at_full_size)


def _checksum_pixels(data: bytes, at_full_size: bool) -> int:
    """Decode a JPEG with Pillow, which keeps libjpeg's warnings off stderr, and hash the pixels."""
    from PIL.JpegImagePlugin import JpegImageFile

    with JpegImageFile(io.BytesIO(data)) as image:
        if not at_full_size:
            image.draft(None, (1, 1))
        checksum = 0
        for top in range(0, image.height, _STRIP_ROWS):  # which spares a copy of a huge image
            strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
            checksum = zlib.crc32(strip.tobytes(), checksum)
        return checksum
