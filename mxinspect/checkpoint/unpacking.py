"""Unpacking the model files of a tar or zip archive.

They go into one nameless temporary file, so a member's name is never used as a path.
"""

import lzma
import posixpath
import shutil
import struct
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple, cast
from zipfile import BadZipFile, ZipFile

from mxinspect.errors import CheckpointError
from mxinspect.ndarrays.contents import File, Stream, expect, map_file, reading
from mxinspect.signatures import COMPRESSED, NDARRAYS, ZIP, has_tar_signature

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_MEMBERS = 100_000
MAX_NESTING = 3
TOO_LARGE = f"it unpacks to more than the limit, {MAX_UNPACKED_BYTES // 2**30} GiB"

_LARGEST_READ = 16 * 2**20
_MODEL_FILES = (".json", ".params", ".nd", ".npz", "synset.txt", "synset_words.txt")
_INNER_ARCHIVES = ("model_algo-1", ".zip", ".tar", ".tar.gz", ".tgz", ".mar", ".model")


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any] | None
    """None for a folder, link or device."""


def unpack_model_files(archive: File) -> list[File]:
    """Return the members that may belong to a model, including those of nested archives."""
    files, room = [], MAX_UNPACKED_BYTES
    waiting = [(archive, 1)]
    while waiting:
        outer, depth = waiting.pop()
        with reading(outer) as content:
            expect(depth <= MAX_NESTING, f"archives may be nested at most {MAX_NESTING} deep")
            members, room = _unpack_archive(content, room)
        has_weights = any(name.endswith(".params") for name in members)
        for name, data in members.items():
            file = File(
                archive.path,
                posixpath.join(outer.member, name),
                data,
                outer.outer_member or outer.member,
            )
            if name.endswith(_MODEL_FILES) or not is_archive(data):
                files.append(file)
            elif name.endswith(_INNER_ARCHIVES) or not has_weights:
                waiting.append((file, depth + 1))
    return files


def is_archive(content: memoryview) -> bool:
    head = bytes(content[:512])
    return head.startswith((*ZIP, *COMPRESSED)) or has_tar_signature(head)


@contextmanager
def translate_archive_errors() -> Iterator[None]:
    """Convert the standard library's many errors for a bad archive into CheckpointError."""
    try:
        yield
    except (
        *(BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error),
        *(EOFError, IndexError, OSError, OverflowError, RuntimeError, ValueError),
    ) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault, not the archive's
            raise CheckpointError(
                f"unpacking it in {tempfile.gettempdir()} failed ({error.strerror}). "
                "Set TMPDIR to another folder"
            ) from None
        detail = str(error).partition("\n")[0][:100].rstrip(":")
        raise CheckpointError(
            f"the archive is truncated, damaged or encrypted ({detail})"
        ) from None


def _unpack_archive(content: memoryview, room: int) -> tuple[dict[str, memoryview], int]:
    """Return one archive's model files by name, and how many bytes of `room` are left."""
    spans = {}
    with translate_archive_errors(), tempfile.TemporaryFile() as spool:
        list_members = _iter_zip_members if bytes(content[:4]) in ZIP else _iter_tar_members
        for count, member in enumerate(list_members(content), 1):
            room -= max(member.size, 0)
            expect(room >= 0, TOO_LARGE)
            expect(count <= MAX_MEMBERS, f"it has more members than the limit, {MAX_MEMBERS:,}")
            name = posixpath.normpath(member.name.replace("\\", "/")).lstrip("/")
            is_macos_fork = posixpath.basename(name).startswith("._")
            is_named = name.endswith(_MODEL_FILES + _INNER_ARCHIVES)
            if not member.open or is_macos_fork or (posixpath.splitext(name)[1] and not is_named):
                continue
            with member.open() as source:
                head = source.read(512)
                if is_named or _may_be_model_file(head):
                    start = spool.tell()
                    spool.write(head)
                    shutil.copyfileobj(source, spool, 2**20)
                    spans[name] = slice(start, spool.tell())
        spool.flush()
        unpacked = map_file(spool)
    return {name: unpacked[span] for name, span in spans.items()}, room


def _may_be_model_file(head: bytes) -> bool:
    """Return whether first bytes suggest a model file. SageMaker's have no extension."""
    return head.lstrip().startswith((NDARRAYS, b"{")) or is_archive(memoryview(head))


def _iter_zip_members(content: memoryview) -> Iterator[_Member]:
    with ZipFile(Stream(content)) as archive:
        members = archive.infolist()
        expect(sum(member.file_size for member in members) <= MAX_UNPACKED_BYTES, TOO_LARGE)
        expect(
            not any(member.filename.endswith("/data.pkl") for member in members),
            "it is a PyTorch checkpoint, not an MXNet file",
        )
        for member in members:
            yield _Member(member.filename, member.file_size, partial(archive.open, member))


def _iter_tar_members(content: memoryview) -> Iterator[_Member]:
    with _GuardedTar.open(fileobj=Stream(content), mode="r:*") as archive:
        for member in archive:
            opener = partial(archive.extractfile, member) if member.isfile() else None
            yield _Member(member.name, member.size, opener)
        archive.fileobj.read(_LARGEST_READ)  # a compressed stream's checksum follows the members


class _GuardedTar(tarfile.TarFile):
    """A TarFile that refuses a huge extended header, which tarfile would read into memory."""

    def __init__(self, name: None, mode: Any, stream: IO[bytes], **options: Any) -> None:
        super().__init__(name, mode, cast(IO[bytes], _ReadSizeLimiter(stream)), **options)


class _ReadSizeLimiter:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek, self.tell, self.close = stream.seek, stream.tell, stream.close

    def read(self, size: int) -> bytes:
        expect(0 <= size <= _LARGEST_READ, "the archive has a damaged header")
        return self._stream.read(size)
