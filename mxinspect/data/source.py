"""`Source`: the inputs of a run, in a fixed order."""

import hashlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from mxinspect.data.samples import Item, Sample
from mxinspect.types import Array

_IDS_AT_ONCE = 4096
_BLOCK_BYTES, _BLOCKS = 2**16, 1024


class Source(ABC):
    """A frozen list of inputs. It pickles without open files, so workers can read their own."""

    ids: Sequence[str]
    labels: Array | None = None
    classes: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        """One sample for each of these ascending rows."""

    def items(self, rows: Sequence[int]) -> Iterator[Item]:
        for row, sample in zip(rows, self.samples(rows), strict=True):
            yield Item(row, self.ids[row], sample)

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        """Those of these ascending rows that are files of their own, which `content` leaves out."""
        return iter(())

    def paths(self) -> list[Path]:
        """The few absolute files or folders that a remote worker must be able to see."""
        return []

    def content(self) -> Iterator[bytes]:
        """What tells this source from another with the same ids. Image files may be repaired."""
        return iter(())

    def fingerprint(self) -> str:
        """A hash of what the inputs are, but not of where they lie."""
        digest = hashlib.sha256()
        for names in (self.ids, self.classes or ()):
            digest.update(b"%d\0" % len(names))
            for start in range(0, len(names), _IDS_AT_ONCE):
                digest.update("\0".join(names[start : start + _IDS_AT_ONCE]).encode() + b"\0")
        if self.labels is not None:
            digest.update(np.ascontiguousarray(self.labels).data)
        for part in self.content():
            digest.update(part)
        return digest.hexdigest()


class Container(Source):
    """A source that is one file."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def paths(self) -> list[Path]:
        return [self.path]

    def content(self) -> Iterator[bytes]:
        """The size, and the whole file up to 64 MiB; beyond that, as much, evenly spread."""
        size = self.path.stat().st_size
        yield b"%d" % size
        count = min(_BLOCKS, size // _BLOCK_BYTES + 1)
        with self.path.open("rb") as file:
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
