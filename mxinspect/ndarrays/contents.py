"""Access to the bytes of a file on disk or in an archive, and errors for unreadable files."""

import io
import mmap
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from mxinspect.errors import CheckpointError
from mxinspect.signatures import has_safetensors_signature

# Files that are often given in place of a model file, recognised by their first bytes.
_WRONG_FORMATS = {
    rb"\Z": "it is empty. Download or copy it again",
    rb"version https://git-lfs": (
        "it is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository"
    ),
    rb"/annex/objects/": "it is a git-annex pointer, not the file itself. Run `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|\?xml)": (
        "it is a saved web page. Download the file itself, through the page's raw or download link"
    ),
    rb"\x89HDF": "it is an HDF5 file, not an MXNet file",
    rb"\x80[\x02-\x05]": "it is a Python pickle (perhaps from PyTorch), not an MXNet file",
    rb"(?s)\x08[\x03-\x0f][\x12\x3a]": "it looks like an ONNX model, not an MXNet file",
    rb"\x0a\x23\xd7\xce": "it is a RecordIO data file, not a model",
    rb"Rar!|7z\xbc\xaf": "it is a RAR or 7z archive. Unpack it first",
}


class _OpenFile(NamedTuple):
    content: memoryview
    file: IO[bytes]
    size_and_mtime: tuple[int, int]


@dataclass(frozen=True, eq=False)
class File:
    path: Path
    """For a member of an archive, this is the archive's path."""
    member: str = ""
    unpacked: memoryview | None = None
    outer_member: str = ""
    """For a member of a nested archive, the member of the outermost archive that holds it."""

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2] or self.path.name

    def content(self) -> memoryview:
        """Return the file's bytes. A file on disk is memory-mapped."""
        return self._opened.content if self.unpacked is None else self.unpacked

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check that the file on disk is unchanged, before and after copying from `content`."""
        # A memory map shows later changes, and reading past the file's new end kills the process.
        self._check_unchanged()
        yield
        self._check_unchanged()
        if isinstance(pages := self.content().obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            pages.madvise(mmap.MADV_DONTNEED)  # otherwise the pages add to our memory use

    @cached_property
    def _opened(self) -> _OpenFile:
        """The open file and its memory map, created on first use."""
        file = self.path.open("rb")
        weakref.finalize(self, file.close)
        return _OpenFile(map_file(file), file, _get_size_and_mtime(file))

    def _check_unchanged(self) -> None:
        if self.unpacked is None:
            is_same = _get_size_and_mtime(self._opened.file) == self._opened.size_and_mtime
            expect(is_same, "the file has changed since it was loaded. Load it again")

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)


@contextmanager
def reading(file: File) -> Iterator[memoryview]:
    """Yield a file's bytes, and add the file's name to any error in reading or parsing them."""
    try:
        content = file.content()
        head = bytes(content[:512])
        for pattern, explanation in _WRONG_FORMATS.items():
            # A safetensors file starts with a length, which may equal another format's signature.
            if re.match(pattern, head) and not has_safetensors_signature(head):
                raise CheckpointError(explanation)
        yield content
    except CheckpointError as error:
        raise CheckpointError(f"Cannot read {file}: {error}.") from None
    except OSError as error:
        raise CheckpointError(f"Cannot read {file}: {error.strerror or error}.") from None


def map_file(file: IO[bytes]) -> memoryview:
    """Memory-map a file as a read-only view, which stays valid after the file is closed."""
    if os.fstat(file.fileno()).st_size == 0:
        return memoryview(b"")
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _get_size_and_mtime(file: IO[bytes]) -> tuple[int, int]:
    found = os.fstat(file.fileno())
    return found.st_size, found.st_mtime_ns


def expect(holds: object, problem: str) -> None:
    """Raise CheckpointError unless `holds`. `problem` is shown after "Cannot read FILE: "."""
    if not holds:
        raise CheckpointError(problem)


def describe_truncation(size: int) -> str:
    return f"it is truncated or damaged: it ends after {size:,} bytes. Download or copy it again"


class Stream(io.BufferedIOBase):
    """A file object over a view. Unlike BytesIO, it copies only what is read."""

    def __init__(self, content: memoryview) -> None:
        self._content, self._offset = content, 0

    def read(self, size: int | None = -1) -> bytes:
        end = None if size is None or size < 0 else self._offset + size
        data = bytes(self._content[self._offset : end])
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._offset, len(self._content))[whence]
        if position < 0:
            raise OSError("an offset points before the start of the file")
        self._offset = position
        return position

    def seekable(self) -> bool:
        return True
