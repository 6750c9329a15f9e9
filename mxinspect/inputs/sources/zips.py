"""Walking a zip's directory and reading one member.

`zipfile.ZipFile` holds about 700 bytes for each member and lets one thread read at a time, so
only its decompression is used.
"""

import struct
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from mxinspect.inputs.tables.encodings import encoding_of

_END = struct.Struct("<12xII2x")  # the directory's size and offset
_END_64 = struct.Struct("<40xQQ20x")  # the same, with the locator that follows
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_EXTRA = struct.Struct("<HH")  # kind, length
_LOCAL_HEADER = struct.Struct("<26xHH")  # lengths of the name and extra field that follow
_LONGEST_COMMENT = 0xFFFF
_SEE_EXTRA, _EXTRA_64 = 0xFFFFFFFF, 1
_ENCRYPTED, _UTF_8 = 0x1, 0x800


class Member(NamedTuple):
    size: int
    packed_size: int
    offset: int
    crc: int
    method: int

    def open(self, file: IO[bytes]) -> zipfile.ZipExtFile:
        """Reading it to its end checks the CRC."""
        info = zipfile.ZipInfo()
        info.file_size, info.compress_size, _, info.CRC, info.compress_type = self
        file.seek(self.offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        return zipfile.ZipExtFile(file, "r", info)


def list_members(file: IO[bytes]) -> Iterator[tuple[str, bool, Member]]:
    """Each member's name, whether it is encrypted, and its place. The caller may move `file`."""
    # Many tools write UTF-8 without saying so, and some on Windows write backslashes.
    unmarked = bytearray()
    for name, flags, _ in _entries(file):
        if not (flags & _UTF_8 or name.isascii()):
            unmarked += name + b"\n"
    encoding = encoding_of(bytes(unmarked), ["cp437"])
    for name, flags, member in _entries(file):
        text = name.decode("utf-8" if flags & _UTF_8 else encoding, "surrogateescape")
        yield text.replace("\\", "/"), bool(flags & _ENCRYPTED), member


def _entries(file: IO[bytes]) -> Iterator[tuple[bytes, int, Member]]:
    position, end, shift = _find_directory(file)
    while position < end:
        file.seek(position)
        magic, flags, method, crc, packed_size, size, *lengths, offset = _ENTRY.unpack(
            file.read(_ENTRY.size)
        )
        if magic != b"PK\1\2":
            raise zipfile.BadZipFile("its directory is garbled")
        name, extra, _comment = map(file.read, lengths)
        position += _ENTRY.size + sum(lengths)
        size, packed_size, offset = _widened((size, packed_size, offset), extra)
        yield name, flags, Member(size, packed_size, offset + shift, crc, method)


def _find_directory(file: IO[bytes]) -> tuple[int, int, int]:
    """Where it starts and ends, and the length of anything that was put before the archive."""
    tail_start = max(0, file.seek(0, 2) - _END_64.size - _END.size - _LONGEST_COMMENT)
    file.seek(tail_start)
    tail = file.read()
    end = tail.rfind(b"PK\5\6")
    if end < 0:
        raise zipfile.BadZipFile("its directory is missing")
    size, offset = _END.unpack_from(tail, end)
    if end >= _END_64.size and tail.startswith(b"PK\6\6", end - _END_64.size):
        end -= _END_64.size
        size, offset = _END_64.unpack_from(tail, end)
    end += tail_start
    return end - size, end, end - size - offset


def _widened(numbers: tuple[int, ...], extra: bytes) -> list[int]:
    """A number that overflows 32 bits stands in the zip64 extra field instead."""
    if _SEE_EXTRA not in numbers:
        return list(numbers)
    while (header := _EXTRA.unpack_from(extra))[0] != _EXTRA_64:
        extra = extra[_EXTRA.size + header[1] :]
    wide = iter(struct.unpack_from(f"<{numbers.count(_SEE_EXTRA)}Q", extra, _EXTRA.size))
    return [next(wide) if number == _SEE_EXTRA else number for number in numbers]
