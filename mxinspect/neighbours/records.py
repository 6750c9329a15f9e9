"""What an output says about its rows besides their values, and about inputs that gave no row."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from mxinspect.errors import OutputError, abridge
from mxinspect.notices import log
from mxinspect.store.formats import read_record
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.store.record import split_into_blocks
from mxinspect.store.table_state import TableState, find_table_state
from mxinspect.text import format_count
from mxinspect.types import Array, Arrays

_IDS_AT_ONCE = 16_384

Label: TypeAlias = str | int | float | None
Box: TypeAlias = tuple[float, float, float, float]


class Description(NamedTuple):
    """What a row shows."""

    id: str
    label: Label = None
    time: float | None = None
    box: Box | None = None


class RowDescriber:
    """Looks up the ids, labels, times and boxes of an output's rows."""

    def __init__(self, file: RowReader) -> None:
        self._file, self._labels, self._classes = file, file.labels, file.classes
        self._details = {key: x for key, x in file.details.items() if key in ("times", "boxes")}

    def describe(self, rows: Array) -> list[Description]:
        """Describe rows in any order, without reading the ids of all the others."""
        distinct, places = np.unique(rows, return_inverse=True)
        parts = np.split(distinct, np.flatnonzero(np.diff(distinct // _IDS_AT_ONCE)) + 1)
        names = [name for part in parts if len(part) for name in self._file.read_ids(part)]
        found = [
            describe_row(name, self._get_label(row), self._details, row)
            for name, row in zip(names, distinct.tolist(), strict=True)
        ]
        return [found[place] for place in places]

    def _get_label(self, row: int) -> Label:
        """Return a row's class, or the first of its numbers."""
        if self._labels is None or not self._labels.size:
            return None
        number = self._labels[row].flat[0]
        if self._classes:
            return self._classes[number] if number >= 0 else None
        if np.isnan(number):
            return None
        return int(number) if float(number).is_integer() else float(str(number))


def describe_row(name: str, label: Label, details: Arrays, row: int) -> Description:
    """Describe a row, with its time and its box if they are among the details."""
    time = float(details["times"][row, 0]) if "times" in details else math.nan
    box = tuple(round(x, 2) for x in details["boxes"][row].tolist()) if "boxes" in details else None
    return Description(name, label, None if math.isnan(time) else time, box)


@contextmanager
def prefer_record(file: RowReader) -> Iterator[RowReader]:
    """Yield the record beside a Parquet table if it has the same rows, or else the file itself.

    Only a record has the inputs' checksums, and the inputs that gave no row.
    """
    with ExitStack() as stack:
        if not isinstance(file, RecordReader):
            with suppress(OutputError):
                beside = stack.enter_context(read_record(OutputPaths(file.path, "parquet")))
                if find_table_state(beside.paths, beside.record) is TableState.CURRENT:
                    file = beside
        yield file


def iterate_ids(file: RowReader) -> Iterator[str]:
    """Yield the id of each row in turn."""
    for block in split_into_blocks(len(file.status), _IDS_AT_ONCE):
        yield from file.read_ids(np.arange(block.start, block.stop))


def warn_of_pending(file: RowReader) -> None:
    if pending := file.count_progress().pending:
        count = format_count(pending, "pending input")
        log.warning("%s is unfinished, so the results leave out %s.", file.path, count)


def warn_of_lost_inputs(file: RowReader) -> None:
    """Warn of the inputs that take no part because they failed or have no face."""
    counts = file.count_progress().failures | {"without a face": file.count_without_faces()}
    if causes := [f"{count:,} {cause}" for cause, count in counts.items() if count]:
        log.warning(
            "Some inputs of %s have no row, and are left out: %s.", file.path, abridge(causes)
        )
