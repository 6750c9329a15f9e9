"""Several sources as one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from mxinspect.inputs.labels import NO_CLASS
from mxinspect.inputs.names import Ids
from mxinspect.inputs.source import Source
from mxinspect.inputs.stamps import FileStat
from mxinspect.inputs.types import Sample
from mxinspect.notices import log
from mxinspect.types import Array


class Joined(Source):
    """The rows of each part in turn. A part's prefix tells its ids from those of the others."""

    def __init__(self, parts: Sequence[Source], prefixes: Sequence[str]) -> None:
        self._parts = parts
        self._starts = list(accumulate(map(len, parts), initial=0))
        self.ids = _JoinedIds([part.ids for part in parts], prefixes, self._starts)
        named = {part.classes is not None for part in parts if part.labels is not None}
        if named == {True}:
            self.classes = sorted({name for part in parts for name in part.classes or ()})
            self.labels = _joined_classes(parts, self.classes)
        elif named == {False}:
            self.labels = _joined_numbers(parts)
        elif named:
            log.warning("Some inputs are labelled with names and some with numbers; none is kept.")

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        for part, start in zip(self._parts, self._starts, strict=False):
            own = rows[bisect_left(rows, start) : bisect_left(rows, start + len(part))]
            if isinstance(own, range):
                yield from part.samples(range(own.start - start, own.stop - start, own.step))
            elif len(own):
                yield from part.samples(np.subtract(own, start).data)

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        for part, start in zip(self._parts, self._starts, strict=False):
            own = [row - start for row in rows if 0 <= row - start < len(part)]
            yield from ((start + row, path) for row, path in part.files(own))

    def look(self, row: int) -> FileStat:
        part = bisect_right(self._starts, row) - 1
        return self._parts[part].look(row - self._starts[part])

    def looks(self) -> Array:
        return np.concatenate([part.looks() for part in self._parts])

    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for part in self._parts for path in part.paths()))

    def origins(self) -> list[Path]:
        return [path for part in self._parts for path in part.origins()]

    def content(self) -> Iterator[bytes]:
        for part in self._parts:
            yield from part.content()


class _JoinedIds(Ids):
    def __init__(
        self, parts: Sequence[Sequence[str]], prefixes: Sequence[str], starts: list[int]
    ) -> None:
        self._parts, self._prefixes, self._starts = parts, prefixes, starts

    def __len__(self) -> int:
        return self._starts[-1]

    def at(self, row: int) -> str:
        part = bisect_right(self._starts, row) - 1
        return self._prefixes[part] + self._parts[part][row - self._starts[part]]


def _joined_classes(parts: Sequence[Source], classes: Sequence[str]) -> Array:
    index = {name: position for position, name in enumerate(classes)}

    def renumbered(part: Source) -> Array:
        if part.labels is None:
            return np.full(len(part), NO_CLASS)
        # NO_CLASS, being -1, picks the last entry.
        return np.array([*(index[name] for name in part.classes or ()), NO_CLASS]).take(part.labels)

    return np.concatenate([renumbered(part) for part in parts])


def _joined_numbers(parts: Sequence[Source]) -> Array:
    tables = [
        np.empty((len(part), 0), np.float32)
        if part.labels is None
        else part.labels.reshape(len(part), -1)
        for part in parts
    ]
    width = max(table.shape[1] for table in tables)
    joined: Array = np.concatenate(
        [
            np.hstack([table, np.full((len(table), gap), np.nan, np.float32)])
            if (gap := width - table.shape[1])
            else table
            for table in tables
        ]
    )
    return joined[:, 0] if width == 1 else joined
