"""Sources: the inputs of a run, in a fixed order."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from mxinspect.data.samples import Item, Sample
from mxinspect.errors import InputError
from mxinspect.types import Array, PathLike

Inputs: TypeAlias = PathLike | Iterable[Any]

_IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


class Source(ABC):
    """A frozen list of inputs. It pickles without its samples, so workers can read their own."""

    ids: Sequence[str]
    labels: Array | None = None
    classes: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        """One sample for each of these ascending rows."""

    def fingerprint(self) -> str:
        """A hash of what the inputs are, but not of where they lie."""
        return hashlib.sha256("\0".join(self.ids).encode()).hexdigest()

    def paths(self) -> list[Path]:
        """The few absolute files or folders that a remote worker must be able to see."""
        return []

    def items(self, rows: Sequence[int]) -> Iterator[Item]:
        for row, sample in zip(rows, self.samples(rows), strict=True):
            yield Item(row, self.ids[row], sample)


class Folder(Source):
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        found = (path for path in root.rglob("*") if path.suffix.lower() in _IMAGE_SUFFIXES)
        self.ids = sorted(path.relative_to(root).as_posix() for path in found)

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        return (self._root / self.ids[row] for row in rows)

    def paths(self) -> list[Path]:
        return [self._root]


def open_source(inputs: Inputs, root: PathLike | None = None) -> Source:
    """The inputs of a run that has to know their number."""
    path = inputs if isinstance(inputs, str | os.PathLike) else next(iter(inputs))
    if not Path(path).is_dir():
        raise InputError(f"There is no folder {path}.")
    source = Folder(Path(path))
    if not len(source):
        raise InputError(f"There are no images in {path}.")
    return source


def stream(inputs: Inputs, root: PathLike | None = None) -> Iterator[Item]:
    """Like `open_source`, but an iterable is consumed lazily and need not have a length."""
    if isinstance(inputs, str | os.PathLike):
        source = open_source(inputs, root)
        return source.items(range(len(source)))
    return (Item(row, str(row), sample) for row, sample in enumerate(inputs))
