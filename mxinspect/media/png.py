"""Checking a PNG before it is decoded, because libpng prints its warnings on stderr."""

import struct
import zlib

from mxinspect import signatures
from mxinspect.inputs.types import BadSample, Reason

_CHUNK = struct.Struct(">I4s")
_DEPTH_OFFSET, _COLOUR_TYPE_OFFSET, _ALPHA_BIT = 24, 25, 0b100
_PIXEL_CHUNKS = frozenset(b"IHDR PLTE tRNS IDAT IEND eXIf".split())
_GAMMA_CHUNKS = frozenset(b"gAMA cHRM sRGB".split())  # they affect the conversion to grey
_SRGB_CHUNK = b"\0\0\0\1sRGB\0" + zlib.crc32(b"sRGB\0").to_bytes(4)
# The libpng in MXNet takes the ICC profiles with these Adler-32 sums for sRGB; later ones do not.
_SRGB_PROFILES = frozenset(
    map(bytes.fromhex, "0a3fd9f6 4909e5e1 fd2144a1 209c35d2 a054d762 f784f3fb 0398f3fc".split())
)


def strip_unneeded_chunks(data: bytes, grey: bool) -> tuple[int, bytes]:
    """Check a PNG, and return its number of pixels and a copy with only the chunks they need."""
    view = memoryview(data)
    kept: list[bytes | memoryview] = [signatures.PNG]
    start, kind = len(signatures.PNG), b""
    while kind != b"IEND":
        if start + _CHUNK.size > len(data):
            raise BadSample(Reason.TRUNCATED)
        length, kind = _CHUNK.unpack_from(data, start)
        end = start + _CHUNK.size + length + 4
        if end > len(data):
            raise BadSample(Reason.TRUNCATED)
        if kind in _PIXEL_CHUNKS or (grey and kind in _GAMMA_CHUNKS):
            if zlib.crc32(view[start + 4 : end - 4]) != int.from_bytes(view[end - 4 : end]):
                raise BadSample(Reason.CORRUPT)
            kept.append(view[start:end])
        elif grey and kind == b"iCCP" and data[end - 8 : end - 4] in _SRGB_PROFILES:
            kept.append(_SRGB_CHUNK)
        start = end
    if kept[1][:8] != b"\0\0\0\x0dIHDR":
        raise BadSample(Reason.CORRUPT)
    width, height = struct.unpack_from(">8xII", kept[1])
    return width * height, data if sum(map(len, kept)) == len(data) else b"".join(kept)


def has_16_bits(data: bytes) -> bool:
    return data[_DEPTH_OFFSET] == 16


def has_transparency(data: bytes) -> bool:
    return bool(data[_COLOUR_TYPE_OFFSET] & _ALPHA_BIT) or _has_chunk_before_pixels(b"tRNS", data)


def is_animated(data: bytes) -> bool:
    return _has_chunk_before_pixels(b"\0\0\0\x08acTL", data)


def _has_chunk_before_pixels(chunk: bytes, data: bytes) -> bool:
    return data.find(chunk, 0, data.find(b"IDAT")) >= 0
