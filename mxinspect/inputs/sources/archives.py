"""Tar and zip archives of images, read in place and in their own order."""

import lzma
import posixpath
import re
import struct
import tarfile
import tempfile
import zipfile
import zlib
from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Self, cast

from mxinspect.errors import InputError
from mxinspect.files import writing
from mxinspect.inputs.file_names import ImageFilter, is_hidden_or_system_file
from mxinspect.inputs.labels import encode_classes, get_top_folder
from mxinspect.inputs.names import Names
from mxinspect.inputs.reading import read_member
from mxinspect.inputs.source import Container, LazyFile
from mxinspect.inputs.tables.encodings import detect_encoding
from mxinspect.inputs.types import MAX_BYTES, BadSample, Encoded, Reason, Sample, known_bad
from mxinspect.signatures import IMAGE_SIGNATURE_BYTES
from mxinspect.text import format_count

ARCHIVE_ERRORS = (
    EOFError,
    OSError,
    lzma.LZMAError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What the standard library raises on a damaged archive."""

_BROKEN_LINK = -1
# The name, size, checksum and kind of a regular file or a pax header, whose name has no prefix.
_PLAIN_TAR_HEADER = re.compile(
    rb"(.{100}).{24}([0-7]{11})[ \0].{12}([0-7]{6})\0.([0x]).{188}\0.{166}", re.DOTALL
)
_ZIP_MEMBER = struct.Struct("<QQQIH")  # size, compressed size, offset, CRC and method
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of the name and extra field that follow
_ZIP_ENCRYPTED, _ZIP_UTF_8 = 0x1, 0x800


class Archive(Container):
    """The images in an archive. Several archives can share a filter, to give one warning."""

    def __init__(self, path: Path, shared_filter: ImageFilter | None) -> None:
        super().__init__(path)
        self.ids = self._names = Names()
        images = shared_filter or ImageFilter()
        try:
            self._list_members(images)
        except (*ARCHIVE_ERRORS, NotImplementedError, UnicodeDecodeError) as error:
            cause = str(error).partition(":\n")[0]  # tarfile goes on to list each compression
            raise InputError(
                f"{path} is cut off, damaged or not an archive ({cause}). Copy it again."
            ) from None
        if not shared_filter:
            images.warn_of_skipped(path)
            self.skipped = images.skipped

        # An archive often wraps everything in one folder, which is then not a class.
        first = get_top_folder(self.ids[0]) + "/" if self.ids else ""
        wrapped = all(name.startswith(first) for name in self.ids)
        skip = len(first) if wrapped and any(name.count("/") > 1 for name in self.ids) else 0
        self.labels, self.classes = encode_classes(get_top_folder(name[skip:]) for name in self.ids)

    @abstractmethod
    def _list_members(self, images: ImageFilter) -> None:
        """Pass each member to `_add_if_image`, and record where the images are."""

    def _add_if_image(self, name: str, images: ImageFilter, read_head: Callable[[], bytes]) -> bool:
        """Add a member's name to the ids if it is an image, and return whether it is."""
        name = _normalise_name(name)
        is_hidden = any(map(is_hidden_or_system_file, name.split("/")))
        if is_hidden or not images.accepts(name, read_head):
            return False
        self._names.append(name)
        return True


class Tar(Archive):
    def __init__(self, path: Path, shared_filter: ImageFilter | None = None) -> None:
        self._offsets, self._sizes = array("q"), array("q")
        self._compressed: _CompressedTar | None = None
        super().__init__(path, shared_filter)

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        path = str(self.path)
        for row in rows:
            offset, size = self._offsets[row], self._sizes[row]
            if offset == _BROKEN_LINK:
                yield known_bad(Reason.MISSING)
            elif size > MAX_BYTES:
                yield known_bad(Reason.TOO_LARGE)
            elif self._compressed is None:
                yield Encoded(read_member, (path, offset, _read_bytes, size))
            else:  # the stream must be read in order, so the decoding threads cannot do it
                try:
                    yield self._compressed.read(offset, size)
                except ARCHIVE_ERRORS:
                    yield known_bad(Reason.UNREADABLE)

    def _list_members(self, images: ImageFilter) -> None:
        links: dict[str, list[int]] = {}  # the rows that link to each name
        with self.path.open("rb") as file, tarfile.open(None, "r:*", file, tarinfo=_Member) as tar:
            stream = cast(IO[bytes], tar.fileobj)
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep 500 bytes of each
                is_link = member.islnk() or member.issym()
                read = partial(stream.read, min(member.size, IMAGE_SIGNATURE_BYTES))
                if (member.isfile() or is_link) and self._add_if_image(member.name, images, read):
                    if is_link:
                        folder = posixpath.dirname(member.name) if member.issym() else ""
                        target = _normalise_name(posixpath.join(folder, member.linkname))
                        links.setdefault(target, []).append(len(self._offsets))
                    self._offsets.append(_BROKEN_LINK if is_link else member.offset_data)
                    self._sizes.append(member.size)
            # tarfile takes a missing or garbled header for the end, where zeros should follow.
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError(f"it ends after {format_count(len(self), 'image')}")
            targets = self._resolve_links(links) if links else {}
            if stream is not file:
                self._compressed = _CompressedTar(self.path, targets)
                while stream.read(2**20):  # the checksum comes last
                    pass

    def _resolve_links(self, links: dict[str, list[int]]) -> dict[int, int]:
        """Point each link's row at its target's data, and return the targets' sizes by offset."""
        targets = {}
        for row, name in enumerate(self._names.iterate_exact()):
            offset, size = self._offsets[row], self._sizes[row]
            for link in links.get(name, ()):
                self._offsets[link], self._sizes[link] = offset, size
                if offset != _BROKEN_LINK and size <= MAX_BYTES:
                    targets[offset] = size
        return targets


class _Member(tarfile.TarInfo):
    """Reads only the name and size of an ordinary member, so that a tar is listed sooner."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Self:
        if found := _PLAIN_TAR_HEADER.fullmatch(buf):
            name, size, checksum, kind = found.groups()
            if int(checksum, 8) == sum(buf) - sum(buf[148:156]) + 8 * ord(" "):
                member = cls(name.partition(b"\0")[0].decode(encoding, errors))
                member.size, member.type = int(size, 8), kind
                return member
        return super().frombuf(buf, encoding, errors)


class _CompressedTar:
    """Reads the members of a compressed tar in order, without ever seeking backwards.

    Each backward seek would decompress the archive from its start. So the members that links
    point to are unpacked into a temporary file, in one extra pass, when the first is needed.
    """

    def __init__(self, path: Path, target_sizes: dict[int, int]) -> None:
        sizes = dict(sorted(target_sizes.items()))
        self._stream = LazyFile(partial(_open_decompressed, path))
        self._unpacked = LazyFile(partial(_unpack_ranges, path, sizes))
        starts = accumulate(sizes.values(), initial=0)
        self._unpacked_offsets = dict(zip(sizes, starts, strict=False))

    def read(self, offset: int, size: int) -> bytes:
        if offset in self._unpacked_offsets:
            return self._unpacked.read(self._unpacked_offsets[offset], size)
        return self._stream.read(offset, size)


class Zip(Archive):
    def __init__(self, path: Path, shared_filter: ImageFilter | None = None) -> None:
        self._members = bytearray()
        super().__init__(path, shared_filter)

    def samples(self, rows: Sequence[int]) -> Iterator[Encoded]:
        path = str(self.path)
        for row in rows:
            size, packed, offset, *rest = _ZIP_MEMBER.unpack_from(
                self._members, row * _ZIP_MEMBER.size
            )
            yield Encoded(read_member, (path, offset, _read_zip_member, size, packed, *rest))

    def sample_content(self) -> Iterator[bytes]:
        yield bytes(self._members)

    def _list_members(self, images: ImageFilter) -> None:
        with zipfile.ZipFile(self.path) as archive:
            members = archive.infolist()
            for name, info in zip(_decode_zip_names(members), members, strict=True):
                if info.flag_bits & _ZIP_ENCRYPTED:
                    raise InputError(
                        f"{self.path} is protected by a password. Unpack it and pass the folder."
                    )
                read = partial(_read_zip_head, archive, info)
                if not name.endswith("/") and self._add_if_image(name, images, read):
                    place = info.file_size, info.compress_size, info.header_offset
                    self._members += _ZIP_MEMBER.pack(*place, info.CRC, info.compress_type)


def _normalise_name(name: str) -> str:
    """Return a member's name without `.`, `..` or a leading slash."""
    return posixpath.normpath("/" + name).lstrip("/")


def _read_bytes(file: IO[bytes], size: int) -> bytes:
    return file.read(size)


def _open_decompressed(path: Path) -> IO[bytes]:
    return cast(IO[bytes], tarfile.open(path, "r:*").fileobj)


def _unpack_ranges(path: Path, sizes: dict[int, int]) -> IO[bytes]:
    """Return a temporary file with these ranges of a compressed tar, given as sizes by offset."""
    folder = Path(tempfile.gettempdir())
    with writing(folder):
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with _open_decompressed(path) as stream:
        for offset, size in sizes.items():
            stream.seek(offset)
            data = stream.read(size)
            with writing(folder):
                unpacked.write(data)
                unpacked.flush()
    return unpacked


def _decode_zip_names(members: list[zipfile.ZipInfo]) -> Iterator[str]:
    """Yield the members' names, which many tools write in UTF-8 without setting its flag."""
    # zipfile decodes a name that lacks the flag as cp437, so encoding it gives its bytes back.
    unmarked = (info.orig_filename for info in members if not info.flag_bits & _ZIP_UTF_8)
    doubtful = "".join(f"{name}\n" for name in unmarked if not name.isascii())
    encoding = detect_encoding(doubtful.encode("cp437"), ["cp437"])
    for info in members:
        name = info.orig_filename
        if not (info.flag_bits & _ZIP_UTF_8 or name.isascii()):
            name = name.encode("cp437").decode(encoding, "surrogateescape")
        yield name.replace("\\", "/")  # as some tools on Windows write them


def _read_zip_head(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    """Return the first bytes of a member, or none if it cannot be read."""
    try:
        with archive.open(info) as member:
            return member.read(IMAGE_SIGNATURE_BYTES)
    except (*ARCHIVE_ERRORS, NotImplementedError):
        return b""


def _read_zip_member(
    file: IO[bytes], size: int, compressed_size: int, crc: int, method: int
) -> bytes:
    """Decompress one member of a zip and check its CRC. Raises BadSample or OSError."""
    # ZipFile.open would need the whole directory in every worker for the whole run: 560 bytes for
    # each member instead of 80, and an open file for each shard.
    if size > MAX_BYTES:
        raise BadSample(Reason.TOO_LARGE)
    info = zipfile.ZipInfo()
    info.file_size, info.compress_size = size, compressed_size
    info.CRC, info.compress_type = crc, method
    try:
        file.seek(sum(_ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))), 1)
        return zipfile.ZipExtFile(file, "r", info).read(size + 1)
    except NotImplementedError:
        raise BadSample(Reason.UNSUPPORTED) from None
    except ARCHIVE_ERRORS:
        raise BadSample(Reason.CORRUPT) from None
