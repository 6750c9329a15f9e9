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
    """The rows of each part in turn. Each part's ids get a prefix, which keeps them distinct."""

    def __init__(self, parts: Sequence[Source], prefixes: Sequence[str]) -> None:
        self._parts = parts
        self._starts = list(accumulate(map(len, parts), initial=0))
        self.ids = _JoinedIds([part.ids for part in parts], prefixes, self._starts)
        has_classes = {part.classes is not None for part in parts if part.labels is not None}
        if has_classes == {True}:
            self.classes = sorted({name for part in parts for name in part.classes or ()})
            self.labels = _join_class_labels(parts, self.classes)
        elif has_classes == {False}:
            self.labels = _join_numeric_labels(parts)
        elif has_classes:
            log.warning(
                "No labels are kept, because some inputs are labelled with names and some with "
                "numbers."
            )

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        for part, _, own_rows in self._split_rows(rows):
            yield from part.samples(own_rows)

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        for part, start, own_rows in self._split_rows(rows):
            yield from ((start + row, path) for row, path in part.files(own_rows))

    def find_typical_row(self) -> int:
        return self._parts[0].find_typical_row()

    def stat_container(self, row: int) -> FileStat:
        part = bisect_right(self._starts, row) - 1
        return self._parts[part].stat_container(row - self._starts[part])

    def stat_all(self) -> Array:
        return np.concatenate([part.stat_all() for part in self._parts])

    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for part in self._parts for path in part.paths()))

    def origins(self) -> list[Path]:
        return [path for part in self._parts for path in part.origins()]

    def sample_content(self) -> Iterator[bytes]:
        for part in self._parts:
            yield from part.sample_content()

    def _split_rows(self, rows: Sequence[int]) -> Iterator[tuple[Source, int, Sequence[int]]]:
        """Yield each part that has some of these ascending rows, its first row, and its own rows.

        The other parts cost nothing, so a call for a few rows is cheap among many shards.
        """
        taken = 0
        while taken < len(rows):
            index = bisect_right(self._starts, rows[taken]) - 1
            start, stop = self._starts[index : index + 2]
            own = rows[taken : bisect_left(rows, stop, taken)]
            taken += len(own)
            if isinstance(own, range):
                own = range(own.start - start, own.stop - start, own.step)
            else:
                own = np.subtract(own, start).data
            yield self._parts[index], start, own


class _JoinedIds(Ids):
    def __init__(
        self, parts: Sequence[Sequence[str]], prefixes: Sequence[str], starts: list[int]
    ) -> None:
        self._parts, self._prefixes, self._starts = parts, prefixes, starts

    def __len__(self) -> int:
        return self._starts[-1]

    def get_id(self, row: int) -> str:
        part = bisect_right(self._starts, row) - 1
        return self._prefixes[part] + self._parts[part][row - self._starts[part]]

    def get_ids(self, rows: Sequence[int]) -> list[str]:
        if isinstance(rows, range) and rows and rows.step == 1:
            part = bisect_right(self._starts, rows.start) - 1
            start, stop = self._starts[part : part + 2]
            if rows.stop <= stop:
                own = self._parts[part][rows.start - start : rows.stop - start]
                return list(map(self._prefixes[part].__add__, own))
        return super().get_ids(rows)


def _join_class_labels(parts: Sequence[Source], classes: Sequence[str]) -> Array:
    """Return the labels of all the parts as indices into the merged `classes`."""
    index = {name: position for position, name in enumerate(classes)}

    def renumber_labels(part: Source) -> Array:
        if part.labels is None:
            return np.full(len(part), NO_CLASS)
        # NO_CLASS, being -1, picks the last entry.
        return np.array([*(index[name] for name in part.classes or ()), NO_CLASS]).take(part.labels)

    return np.concatenate([renumber_labels(part) for part in parts])


def _join_numeric_labels(parts: Sequence[Source]) -> Array:
    """Return the labels of all the parts, padded with NaN to the widest."""
    tables = [
        np.empty((len(part), 0), np.float32)
        if part.labels is None
        else part.labels.reshape(len(part), -1)
        for part in parts
    ]
    width = max(table.shape[1] for table in tables)
    for index, table in enumerate(tables):
        if gap := width - table.shape[1]:
            tables[index] = np.hstack([table, np.full((len(table), gap), np.nan, np.float32)])
    joined: Array = np.concatenate(tables)
    return joined[:, 0] if width == 1 else joined
