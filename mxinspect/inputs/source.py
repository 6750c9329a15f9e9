"""`Source`: the inputs of a run, in a fixed order."""

import hashlib
import os
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap
from pathlib import Path
from typing import IO, Any

import numpy as np

from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.names import select_ids
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAT, FileStat, stat_file
from mxinspect.inputs.types import Input, Sample
from mxinspect.types import Array

_IDS_AT_ONCE = 4096
_BLOCK_BYTES, _BLOCKS = 2**16, 1024


class Source(ABC):
    """A frozen list of inputs. It pickles without open files, so workers can read their own."""

    ids: Sequence[str]
    labels: Array | None = None
    classes: Sequence[str] | None = None
    opened_from: Path | None = None
    skipped: int = 0
    """The number of files in its folders, archives and globs that are not inputs."""

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        """Yield the sample of each of these ascending rows."""

    def inputs(self, rows: Sequence[int]) -> Iterator[Input]:
        """Yield each of these ascending rows as an Input."""
        return starmap(
            Input, zip(rows, select_ids(self.ids, rows), self.samples(rows), strict=True)
        )

    def stamped_inputs(self, rows: Sequence[int]) -> Iterator[Input]:
        """Yield inputs for a run that is stored, each with the part of its stamp that is known."""
        for each in self.inputs(rows):
            each.stamp = *self.stat_container(each.position), NO_CHECKSUM
            yield each

    def stat_container(self, row: int) -> FileStat:
        """Return the FileStat that this row's container had before any of it was read."""
        return NO_STAT

    def stat_all(self) -> Array:
        """Return a FileStat for every row: its container's, or the current one of its own file."""
        stats = chain.from_iterable(map(self.stat_container, range(len(self))))
        return np.fromiter(stats, np.int64).reshape(-1, len(NO_STAT))

    def root(self) -> Path:
        """Return the folder or container that the ids are relative to."""
        return (self.opened_from or Path()).absolute()

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        """Yield those of these ascending rows that are files of their own, with their paths."""
        return iter(())

    def find_typical_row(self) -> int:
        """Return the row that a run plans for: the first, unless it is a video among images."""
        return 0

    def find_video(self) -> Path | None:
        """Return the first input that is a video, if there is one."""
        rows = [row for row, name in enumerate(self.ids) if is_video(name)]
        return next((path for _, path in self.files(rows)), None)

    def paths(self) -> list[Path]:
        """Return the few absolute files or folders that a remote worker must be able to see."""
        return []

    def origins(self) -> list[Path]:
        """Return the files that it was opened from, such as a list or an index, but no images."""
        return [*self.paths(), *filter(None, [self.opened_from])]

    def sample_content(self) -> Iterator[bytes]:
        """Yield a sample of its content, apart from `files`, for `fingerprint`."""
        return iter(())

    def hash_listing(self) -> str:
        """Return a hash of the ids and labels."""
        return str(hash_listing(self.ids, self.classes, self.labels).hexdigest())

    def fingerprint(self) -> str:
        """Return the hash by which outputs of the first release identify their inputs."""
        digest = hash_listing(self.ids, self.classes, self.labels)
        for part in self.sample_content():
            digest.update(part)
        return str(digest.hexdigest())


def hash_listing(ids: Sequence[str], classes: Sequence[str] | None, labels: Array | None) -> Any:
    """Return a SHA-256 object that has been fed these ids, class names and labels."""
    digest = hashlib.sha256()
    for names in (ids, classes or ()):
        digest.update(b"%d\0" % len(names))
        for start in range(0, len(names), _IDS_AT_ONCE):
            digest.update("\0".join(names[start : start + _IDS_AT_ONCE]).encode() + b"\0")
    if labels is not None:
        digest.update(np.ascontiguousarray(labels).data)
    return digest


class Container(Source):
    """A source that is one file. `part` names the part of the file that is used, if not all."""

    def __init__(self, path: Path, part: str = "") -> None:
        self.path = path.absolute()
        self._stat, self._part = stat_file(path), zlib.crc32(os.fsencode(part)) << 29

    def stat_container(self, row: int) -> FileStat:
        """Return the file's FileStat, with the inode offset so that each row has its own."""
        if self._stat == NO_STAT:
            return NO_STAT
        size, modified, changed, inode = self._stat
        return size, modified, changed, inode + self._part + row

    def paths(self) -> list[Path]:
        return [self.path]

    def sample_content(self) -> Iterator[bytes]:
        return sample_file_content(self.path)


def sample_file_content(path: Path) -> Iterator[bytes]:
    """Yield a file's size, and up to 64 MiB of its bytes in evenly spread blocks."""
    size = path.stat().st_size
    yield b"%d" % size
    count = min(_BLOCKS, size // _BLOCK_BYTES + 1)
    with path.open("rb") as file:
        for start in np.linspace(0, max(0, size - _BLOCK_BYTES), count, dtype=np.int64):
            file.seek(start)
            yield file.read(_BLOCK_BYTES)


def open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


class LazyFile:
    """A stream that opens on first use and stays open, as seeking in a compressed one is slow."""

    def __init__(self, open_stream: Callable[[], IO[bytes]]) -> None:
        self._open = open_stream
        self._stream: IO[bytes] | None = None

    def read(self, offset: int, size: int) -> bytes:
        if self._stream is None:
            self._stream = self._open()
            weakref.finalize(self, self._stream.close)
        self._stream.seek(offset)
        return self._stream.read(size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the way to open the stream, not the open stream."""
        return LazyFile, (self._open,)
