"""`Changes`: which of an output's rows are still valid for the current inputs."""

from collections.abc import Sequence

import numpy as np

from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.part import Part
from mxinspect.inputs.stamps import NO_CHECKSUM, Stamp
from mxinspect.notices import log
from mxinspect.store.reader import NOT_FOUND, RecordReader
from mxinspect.store.record import Status
from mxinspect.types import Array

MANY_INPUTS = 5000
"""Reading more inputs than this takes long enough to need a message."""


class Changes:
    """Compares the current inputs with the stamps in an output.

    It reads only the inputs whose size, times or inode have changed. Its arrays have an entry for
    each current input. With `update`, it also finds renamed inputs and drops unreadable ones.
    """

    def __init__(self, file: RecordReader, source: Source, same_list: bool, update: bool) -> None:
        self._source, self._old = source, file.stamps
        has_rows = file.input_status == Status.DONE
        has_rows[file.owners[file.status == Status.DONE]] = True  # a damaged video keeps some
        has_rows[[position for position, until in file.begun.items() if until]] = True
        by_name = np.arange(len(source)) if same_list else file.find_inputs(source.ids)
        self._by_name: Array = np.where(_look_up(has_rows, by_name), by_name, NOT_FOUND)
        self.has_failed: Array = _look_up(file.input_status == Status.FAILED, by_name)
        """Whether the input failed in the earlier run. A failed video may still have rows."""
        self.stamps = np.column_stack([source.stat_all(), np.full(len(source), NO_CHECKSUM)])

        old = self._old if same_list else _look_up(self._old, by_name)
        is_known = self._by_name != NOT_FOUND
        is_stamped = is_known & (old[:, -1] != NO_CHECKSUM)
        has_same_stat = is_stamped & old[:, :-1].any(1) & (old == self.stamps)[:, :-1].all(1)
        self.stamps[has_same_stat, -1] = old[has_same_stat, -1]
        self._read_checksums(is_known & ~has_same_stat)

        is_readable = self.stamps[:, -1] != NO_CHECKSUM
        self.is_unreadable: Array = is_known & ~is_readable
        is_valid = is_stamped & (old[:, -1] == self.stamps[:, -1])
        if not update:
            is_valid |= self.is_unreadable
            self.stamps[self.is_unreadable] = old[self.is_unreadable]
        self.origins: Array = np.where(is_valid, by_name, NOT_FOUND)
        """For each input, its position in the output if its rows are valid, or else NOT_FOUND."""
        if update:
            self._match_moved_inputs(file.input_status == Status.DONE)

        self.finished = int(has_rows.sum())
        """How many of the output's inputs have rows."""
        has_rows[self.origins[self.origins != NOT_FOUND]] = False
        self.present: Array = self._by_name[is_known & is_readable]
        """The positions in the output of finished inputs that are still listed and readable."""
        has_rows[self.present] = False
        if has_rows.any():  # an input that is listed twice is found at its last position
            gone = np.flatnonzero(has_rows)
            has_rows[gone] = has_rows[file.find_inputs(file.read_input_ids(gone))]
        gone = np.flatnonzero(has_rows)
        is_in_other_part = np.zeros(len(gone), bool)
        if len(gone) and isinstance(source, Part):
            is_in_other_part = source.is_in_other_part(file.read_input_ids(gone))
        self.in_other_parts: Array = gone[is_in_other_part]
        """The positions in the output of finished inputs that now belong to another part."""
        self.dropped: Array = gone[~is_in_other_part]
        """The positions in the output of finished inputs that are gone."""

    @property
    def kept(self) -> Array:
        """The positions of the inputs that have valid rows."""
        return np.flatnonzero(self.origins != NOT_FOUND)

    @property
    def stale(self) -> Array:
        """The positions of the inputs that had rows, which are no longer valid."""
        return np.flatnonzero((self._by_name != NOT_FOUND) & (self.origins == NOT_FOUND))

    @property
    def restamped(self) -> Array:
        """The positions of the inputs that have valid rows, but another stamp than is stored."""
        kept = self.kept
        return np.asarray(kept[(self.stamps[kept] != self._old[self.origins[kept]]).any(axis=1)])

    @property
    def keeps_every_row(self) -> bool:
        """Whether all the output's rows stay valid, under the ids that they have."""
        loses_rows = len(self.dropped) or len(self.in_other_parts)
        return not loses_rows and np.array_equal(self.origins, self._by_name)

    def discard_rows(self, positions: Array) -> None:
        """Treat these inputs as changed."""
        self.origins[positions] = NOT_FOUND

    def select_stamps(self, positions: Array) -> dict[int, Stamp]:
        return dict(zip(positions.tolist(), self.stamps[positions].tolist(), strict=True))

    def _match_moved_inputs(self, is_spare: Array) -> None:
        """Find by their content the files that were renamed, and array rows that have shifted."""
        is_spare[self.origins[self.origins != NOT_FOUND]] = False
        spare = np.flatnonzero(is_spare & (self._old[:, -1] != NO_CHECKSUM))
        if len(spare):
            by_content = dict(zip(self._old[spare, -1].tolist(), spare.tolist(), strict=True))
            self._read_checksums((self.origins == NOT_FOUND) & (self._by_name == NOT_FOUND))
            lacking = np.flatnonzero(self.origins == NOT_FOUND)
            found = self.stamps[lacking, -1].tolist()
            self.origins[lacking] = [by_content.get(each, NOT_FOUND) for each in found]

    def _read_checksums(self, wanted: Array) -> None:
        positions: Sequence[int] = np.flatnonzero(wanted).data
        if len(positions) > MANY_INPUTS:
            log.info("Reading %s inputs to find out which have changed.", f"{len(positions):,}")
        if len(positions):
            samples = self._source.samples(positions)
            self.stamps[wanted, -1] = np.fromiter(map(checksum, samples), np.int64)


def _look_up(values: Array, positions: Array) -> Array:
    """Return the values at these positions, and zeros for NOT_FOUND. A part may have no values."""
    found = np.zeros((len(positions), *values.shape[1:]), values.dtype)
    found[positions != NOT_FOUND] = values[positions[positions != NOT_FOUND]]
    return found
