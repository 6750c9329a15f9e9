"""One part of the inputs, for a job that is split with `--shard`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.inputs.checksums import stat_samples
from mxinspect.inputs.names import Ids
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.pairs import Pairs
from mxinspect.inputs.stamps import FileStat
from mxinspect.inputs.types import Sample
from mxinspect.spelling import option
from mxinspect.types import Array


class PartNumber(NamedTuple):
    """Which part this is, counted from 0, and how many there are."""

    number: int
    parts: int

    @classmethod
    def parse(cls, shard: str | tuple[int, int]) -> "PartNumber":
        """Read "I/N" or (I, N)."""
        text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
        found = re.fullmatch(r" *([0-9]{1,18}) */ *([0-9]{1,18}) *", text)
        if not found or not int(found[2]):
            raise UsageError(
                f"{option('--shard')} takes a part and the number of parts, such as 0/4, not "
                f"{text}."
            )
        number, parts = map(int, found.groups())
        if number >= parts:
            raise UsageError(
                f"{option('--shard')} counts from 0, so the last part is {parts - 1}/{parts}, not "
                f"{text}."
            )
        return cls(number, parts)

    def __str__(self) -> str:
        return f"{self.number}/{self.parts}"


class Part(Source):
    """A range of consecutive inputs, with the ids, labels and classes of the whole.

    The ranges are nearly equal in length, and some are empty if there are more parts than inputs.
    """

    def __init__(self, whole: Source, which: PartNumber) -> None:
        self.whole, self.which = whole, which
        unit = 2 if isinstance(whole, Pairs) else 1  # the two faces of a pair stay together
        self.start, stop = (
            len(whole) // unit * number // which.parts * unit
            for number in (which.number, which.number + 1)
        )
        self.ids = _PartIds(whole.ids, range(self.start, stop))
        self.labels = None if whole.labels is None else whole.labels[self.start : stop]
        self.classes = whole.classes

    def samples(self, rows: Sequence[int]) -> Iterator[Sample]:
        return self.whole.samples(self._to_whole_rows(rows))

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        files = self.whole.files(self._to_whole_rows(rows))
        return ((row - self.start, path) for row, path in files)

    def stat_container(self, row: int) -> FileStat:
        return self.whole.stat_container(self.start + row)

    def stat_all(self) -> Array:
        """Return a FileStat for every row, without a look at the files of the other parts."""
        stats, rows = super().stat_all(), range(len(self))
        with_files = np.fromiter((row for row, _ in self.files(rows)), np.int64)
        stats[with_files] = stat_samples(self.samples(with_files.data))
        return stats

    def root(self) -> Path:
        return self.whole.root()

    def paths(self) -> list[Path]:
        return self.whole.paths()

    def is_in_other_part(self, ids: Sequence[str]) -> Array:
        """Return for each of these ids whether it belongs to another part of the same inputs."""
        elsewhere = set(ids).intersection(self.whole.ids).difference(self.ids)
        return np.array([name in elsewhere for name in ids], bool)

    def _to_whole_rows(self, rows: Sequence[int]) -> Sequence[int]:
        if isinstance(rows, range):
            return range(rows.start + self.start, rows.stop + self.start, rows.step)
        return (np.asarray(rows, np.int64) + self.start).data


class _PartIds(Ids):
    def __init__(self, ids: Sequence[str], rows: range) -> None:
        self._ids, self._rows = ids, rows

    def __len__(self) -> int:
        return len(self._rows)

    def get_id(self, row: int) -> str:
        return self._ids[self._rows[row]]
