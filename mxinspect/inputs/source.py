"""`Source`: the inputs of a run, in a fixed order."""

import hashlib
import os
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from mxinspect.inputs.batches import Input
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAT, FileStat, look_at
from mxinspect.inputs.types import Sample
from mxinspect.types import Array

_IDS_AT_ONCE = 4096
_BLOCK_BYTES, _BLOCKS = 2**16, 1024


class Source(ABC):
    """A frozen list of inputs. It pickles without open files, so workers can read their own."""

    ids: Sequence[str]
    labels: Array | None = None
    classes: Sequence[str] | None = None
    opened_from: Path | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        """One sample for each of these ascending rows."""

    def inputs(self, rows: Sequence[int]) -> Iterator[Input]:
        for row, sample in zip(rows, self.samples(rows), strict=True):
            yield Input(row, self.ids[row], sample, stamp=(*self.look(row), NO_CHECKSUM))

    def look(self, row: int) -> FileStat:
        """At the container that holds this row, from before any of it was read."""
        return NO_STAT

    def looks(self) -> Array:
        """For every row: `look`, or one at its own file as that is now."""
        looks = chain.from_iterable(map(self.look, range(len(self))))
        return np.fromiter(looks, np.int64).reshape(-1, len(NO_STAT))

    def root(self) -> Path:
        """Where the ids start, if they are read as paths that may lead into a container."""
        return (self.opened_from or Path()).absolute()

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        """Those of these ascending rows that are files of their own, which `content` leaves out."""
        return iter(())

    def paths(self) -> list[Path]:
        """The few absolute files or folders that a remote worker must be able to see."""
        return []

    def origins(self) -> list[Path]:
        """All that it was read from, such as a list or an index, apart from its `files`."""
        return [*self.paths(), *filter(None, [self.opened_from])]

    def content(self) -> Iterator[bytes]:
        """A sample of what tells this source from another with the same ids, but for files."""
        return iter(())

    def listing(self) -> str:
        """A hash of the ids and labels."""
        return str(self._listed().hexdigest())

    def fingerprint(self) -> str:
        """A hash of those and of `content`, by which outputs without stamps know their inputs."""
        digest = self._listed()
        for part in self.content():
            digest.update(part)
        return str(digest.hexdigest())

    def _listed(self) -> Any:
        digest = hashlib.sha256()
        for names in (self.ids, self.classes or ()):
            digest.update(b"%d\0" % len(names))
            for start in range(0, len(names), _IDS_AT_ONCE):
                digest.update("\0".join(names[start : start + _IDS_AT_ONCE]).encode() + b"\0")
        if self.labels is not None:
            digest.update(np.ascontiguousarray(self.labels).data)
        return digest


class Container(Source):
    """A source that is one file."""

    def __init__(self, path: Path, part: str = "") -> None:
        self.path = path.absolute()
        self._look, self._part = look_at(path), zlib.crc32(os.fsencode(part)) << 29

    def look(self, row: int) -> FileStat:
        size, modified, changed, inode = self._look
        return (
            NO_STAT
            if self._look == NO_STAT
            else (size, modified, changed, inode + self._part + row)
        )

    def paths(self) -> list[Path]:
        return [self.path]

    def content(self) -> Iterator[bytes]:
        return sampled_content(self.path)


def sampled_content(path: Path) -> Iterator[bytes]:
    """The size, and the whole file up to 64 MiB; beyond that, as much, evenly spread."""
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
    """A stream that stays open once used, as a compressed one is slow to reach a position in."""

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
        return LazyFile, (self._open,)
