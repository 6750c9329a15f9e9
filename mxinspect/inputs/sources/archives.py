"""Tar and zip archives of images, read in place and in their own order."""

import bz2
import gzip
import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from mxinspect.errors import InputError
from mxinspect.inputs.file_names import ImageFilter, is_clutter
from mxinspect.inputs.labels import classify, get_top_folder
from mxinspect.inputs.names import Names
from mxinspect.inputs.source import Container, LazyFile, open_binary
from mxinspect.inputs.sources.folders import read_head
from mxinspect.inputs.sources.zips import Member, list_members
from mxinspect.inputs.types import MAX_BYTES, BadSample, Encoded, Reason, Sample, known_bad
from mxinspect.signatures import IMAGE_SIGNATURE_BYTES

DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGE = (
    EOFError,
    OSError,
    lzma.LZMAError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What the standard library raises on a damaged archive."""

_NOWHERE = -1
_ZIP_MEMBER = struct.Struct("<QQQIH")  # the fields of a Member


class _Archive(Container):
    """The owner of a `shared` sieve reports it, once for all the shards."""

    def __init__(self, path: Path, shared: ImageFilter | None) -> None:
        super().__init__(path)
        self.ids = self._names = Names()
        sieve = shared or ImageFilter()
        try:
            self._list_members(sieve)
        except DAMAGE as error:
            raise InputError(
                f"{path} is cut off, damaged or not an archive ({error}). Copy it again."
            ) from None
        if not shared:
            sieve.report(path)

        # An archive often wraps everything in one folder, which is then no class.
        first = get_top_folder(self.ids[0]) + "/" if self.ids else ""
        wrapped = all(name.startswith(first) for name in self.ids)
        skip = len(first) if wrapped and any(name.count("/") > 1 for name in self.ids) else 0
        self.labels, self.classes = classify(get_top_folder(name[skip:]) for name in self.ids)

    @abstractmethod
    def _list_members(self, sieve: ImageFilter) -> None:
        """Offer each member to `_admit`, and note where the admitted ones lie."""

    def _admit(self, name: str, sieve: ImageFilter, read_head: Callable[[], bytes]) -> bool:
        name = _tidy(name)
        if any(map(is_clutter, name.split("/"))) or not sieve.admits(name, read_head):
            return False
        self._names.append(name)
        return True


class Tar(_Archive):
    def __init__(self, path: Path, shared: ImageFilter | None = None) -> None:
        head = read_head(path)
        opener = next((f for magic, f in DECOMPRESSORS.items() if head.startswith(magic)), None)
        self._open: Callable[[], IO[bytes]] = partial(opener or open_binary, path.absolute())
        self._compressed = LazyFile(self._open) if opener else None
        self._offsets, self._sizes = array("q"), array("q")
        super().__init__(path, shared)

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        for row in rows:
            offset, size = self._offsets[row], self._sizes[row]
            if offset == _NOWHERE:
                yield known_bad(Reason.MISSING)
            elif size > MAX_BYTES:
                yield known_bad(Reason.TOO_LARGE)
            elif self._compressed is None:
                yield Encoded(partial(_read_span, self.path, offset, size))
            else:  # there is one way through the stream, so this thread has to read
                try:
                    yield self._compressed.read(offset, size)
                except DAMAGE:
                    yield known_bad(Reason.UNREADABLE)

    def _list_members(self, sieve: ImageFilter) -> None:
        links: dict[str, list[int]] = {}
        with self._open() as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep 500 bytes of each
                is_link = member.islnk() or member.issym()
                read = partial(stream.read, min(member.size, IMAGE_SIGNATURE_BYTES))
                if (member.isfile() or is_link) and self._admit(member.name, sieve, read):
                    if is_link:
                        folder = posixpath.dirname(member.name) if member.issym() else ""
                        target = _tidy(posixpath.join(folder, member.linkname))
                        links.setdefault(target, []).append(len(self._offsets))
                    self._offsets.append(_NOWHERE if is_link else member.offset_data)
                    self._sizes.append(member.size)
            # tarfile takes a missing or garbled header for the end, where zeros should follow.
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError(f"it breaks off after {len(self)} images")
            while self._compressed and stream.read(2**20):  # the checksum comes last
                pass
        for row in range(len(self) if links else 0):
            for link in links.get(self._names.exact(row), ()):
                self._offsets[link], self._sizes[link] = self._offsets[row], self._sizes[row]


class Zip(_Archive):
    def __init__(self, path: Path, shared: ImageFilter | None = None) -> None:
        self._members = bytearray()
        super().__init__(path, shared)

    def samples(self, rows: Sequence[int]) -> Iterator[Encoded]:
        for row in rows:
            member = _ZIP_MEMBER.unpack_from(self._members, row * _ZIP_MEMBER.size)
            yield Encoded(partial(_read_zipped, self.path, Member(*member)))

    def content(self) -> Iterator[bytes]:
        yield bytes(self._members)

    def _list_members(self, sieve: ImageFilter) -> None:
        with self.path.open("rb") as file:
            for name, is_encrypted, member in list_members(file):
                if is_encrypted:
                    raise InputError(f"{self.path} has a password. Unpack it and pass the folder.")
                read = partial(_zipped_head, file, member)
                if not name.endswith("/") and self._admit(name, sieve, read):
                    self._members += _ZIP_MEMBER.pack(*member)


def _tidy(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


def _read_span(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _zipped_head(file: IO[bytes], member: Member) -> bytes:
    try:
        return member.open(file).read(IMAGE_SIGNATURE_BYTES)
    except (*DAMAGE, NotImplementedError):
        return b""


def _read_zipped(path: Path, member: Member) -> bytes:
    if member.size > MAX_BYTES:
        raise BadSample(Reason.TOO_LARGE)
    with path.open("rb") as file:
        try:
            return member.open(file).read(member.size + 1)
        except NotImplementedError:
            raise BadSample(Reason.UNSUPPORTED) from None
        except DAMAGE:
            raise BadSample(Reason.CORRUPT) from None
