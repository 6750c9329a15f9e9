"""Which of an output's rows still hold for today's inputs."""

from collections.abc import Iterable, Sequence

import numpy as np

from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.source import Source
from mxinspect.inputs.stamps import NO_CHECKSUM, Stamp
from mxinspect.notices import log
from mxinspect.store.layout import Status
from mxinspect.store.reader import OutputFile
from mxinspect.store.witnesses import testimony
from mxinspect.types import Array

NONE = -1
_WORTH_TELLING = 5000


class Changes:
    """Arrays have an entry for each of today's inputs, and hold positions among the output's.

    Only with `update` is an input found under another name, or dropped for being unreadable.
    """

    def __init__(self, file: OutputFile, source: Source, same_list: bool, update: bool) -> None:
        self._source, self._old = source, file.stamps
        has_rows = file.input_status == Status.DONE
        if same_list:
            has_rows[[position for position, until in file.begun().items() if until]] = True
        namesakes = np.arange(len(source)) if same_list else namesakes_in(file, source.ids)
        self.namesakes: Array = np.where(has_rows[namesakes], namesakes, NONE)
        self.stamps = np.column_stack([source.looks(), np.full(len(source), NO_CHECKSUM)])

        old, is_known = self._old if same_list else self._old[namesakes], self.namesakes != NONE
        is_stamped = is_known & (old[:, -1] != NO_CHECKSUM)
        looks_alike = is_stamped & old[:, :-1].any(1) & (old == self.stamps)[:, :-1].all(1)
        self.stamps[looks_alike, -1] = old[looks_alike, -1]
        self._read(is_known & ~looks_alike)

        is_readable = self.stamps[:, -1] != NO_CHECKSUM
        self.is_unreadable: Array = is_known & ~is_readable
        self.is_trusted: Array = is_known & ~is_stamped & is_readable
        """Its rows are kept though nothing vouches for them."""
        if not same_list and self.is_trusted.any():  # in a container, an id is often a position
            self.is_trusted &= _is_file(source)
        if self.is_trusted.any():
            for position, is_same in testimony(file, source, namesakes).items():
                self.is_trusted[position] &= is_same
        holds = self.is_trusted | (is_stamped & (old[:, -1] == self.stamps[:, -1]))
        if not update:
            holds |= self.is_unreadable
            self.stamps[self.is_unreadable] = old[self.is_unreadable]
        self.origins: Array = np.where(holds, namesakes, NONE)
        """Whose rows it keeps, or NONE."""
        if update:
            self._find_moved(file.input_status == Status.DONE)

        self.had = int(has_rows.sum())
        has_rows[self.origins[self.origins != NONE]] = False
        has_rows[self.namesakes[is_known & is_readable]] = False
        if has_rows.any():  # an input that is listed twice is known by its last place
            gone = np.flatnonzero(has_rows)
            has_rows[gone] = has_rows[namesakes_in(file, file.input_ids(gone))]
        self.dropped = int(has_rows.sum())
        """How many of the inputs that `had` rows are gone."""

    @property
    def kept(self) -> Array:
        return np.flatnonzero(self.origins != NONE)

    @property
    def stale(self) -> Array:
        """The inputs that had rows, and have none that hold."""
        return np.flatnonzero((self.namesakes != NONE) & (self.origins == NONE))

    @property
    def restamped(self) -> Array:
        """Those of `kept` whose stamp is not the stored one."""
        kept = self.kept
        return np.asarray(kept[(self.stamps[kept] != self._old[self.origins[kept]]).any(axis=1)])

    def stamps_of(self, positions: Array) -> dict[int, Stamp]:
        return dict(zip(positions.tolist(), self.stamps[positions].tolist(), strict=True))

    def _find_moved(self, is_spare: Array) -> None:
        """Renamed files, and the rows of an array that have shifted."""
        is_spare[self.origins[self.origins != NONE]] = False
        spare = np.flatnonzero(is_spare & (self._old[:, -1] != NO_CHECKSUM))
        if len(spare):
            by_content = dict(zip(self._old[spare, -1].tolist(), spare.tolist(), strict=True))
            self._read((self.origins == NONE) & (self.namesakes == NONE))
            lacking = np.flatnonzero(self.origins == NONE)
            found = self.stamps[lacking, -1].tolist()
            self.origins[lacking] = [by_content.get(each, NONE) for each in found]

    def _read(self, wanted: Array) -> None:
        positions: Sequence[int] = np.flatnonzero(wanted).data
        if len(positions) > _WORTH_TELLING:
            log.info("Reading %s inputs, to see which have changed.", f"{len(positions):,}")
        if len(positions):
            samples = self._source.samples(positions)
            self.stamps[wanted, -1] = np.fromiter(map(checksum, samples), np.int64)


def namesakes_in(file: OutputFile, ids: Iterable[str]) -> Array:
    """For each id, the position of the output's last input that has it, or NONE."""
    count = len(file.input_status)
    positions = dict(zip(file.input_ids(np.arange(count)), range(count), strict=True))
    return np.fromiter((positions.get(name, NONE) for name in ids), np.int64)


def _is_file(source: Source) -> Array:
    is_file = np.zeros(len(source), bool)
    is_file[[position for position, _ in source.files(range(len(source)))]] = True
    return is_file
