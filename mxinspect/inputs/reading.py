"""Reading the bytes of images with few system calls. They cost as much as decoding a small one."""

import os
import stat
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from mxinspect.inputs.stamps import FileStat, convert_stat
from mxinspect.inputs.types import MAX_BYTES, BadSample, Reason

_T = TypeVar("_T")

_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_WITHOUT_WAITING = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0)


def find_file(path: str) -> str:
    """Return the spelling of a path that opens a regular file. Raises BadSample or OSError."""
    try:
        found = os.stat(path)  # noqa: PTH116 (faster)
    except FileNotFoundError:
        # macOS and Windows spell an accented name with different code points.
        spellings = (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
        path = next(filter(os.path.exists, spellings), path)
        found = Path(path).stat()
    except ValueError:  # a NUL in the name
        raise BadSample(Reason.MISSING) from None
    if not stat.S_ISREG(found.st_mode):  # opening a pipe would wait for ever
        raise BadSample(Reason.NOT_AN_IMAGE)
    return path


def read_file(path: str) -> tuple[bytes, FileStat]:
    """Return an image file's bytes, and its FileStat from before they were read.

    Raises BadSample or OSError.
    """
    try:
        file = os.open(path, _READ | _WITHOUT_WAITING)
    except (OSError, ValueError):
        file = os.open(find_file(path), _READ)
    try:
        found = os.fstat(file)
        if not stat.S_ISREG(found.st_mode):
            raise BadSample(Reason.NOT_AN_IMAGE)
        if found.st_size > MAX_BYTES:
            raise BadSample(Reason.TOO_LARGE)
        before, data = convert_stat(found), os.read(file, found.st_size + 1)
        if len(data) != found.st_size:  # it has changed, or the file system reads in parts
            with open(file, "rb", closefd=False) as rest:
                data += rest.read()
        return data, before
    finally:
        os.close(file)


class _LastContainer(threading.local):
    is_kept = False
    file: IO[bytes] | None = None

    def close(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()


_last = _LastContainer()


@contextmanager
def keeping_containers_open() -> Iterator[None]:
    """Let this thread's consecutive reads from one archive or record file share one open file."""
    _last.is_kept = True
    try:
        yield
    finally:
        _last.is_kept = False
        _last.close()


def read_member(path: str, offset: int, read: Callable[..., _T], *arguments: object) -> _T:
    """Return `read(file, *arguments)`, where the file is a container that is open at `offset`."""
    if not (file := _last.file) or file.name != path:
        _last.close()
        file = _last.file = open(path, "rb")  # noqa: PTH123, SIM115 (it may stay open)
    try:
        file.seek(offset)
        return read(file, *arguments)
    finally:
        if not _last.is_kept:
            _last.close()
