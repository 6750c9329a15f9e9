"""Finding out whether a Parquet or CSV table is up to date with its record.

`/table` is the stamp of the table that is up to date, or zeros while there is none. `/old_table`
has the checksum and mode of the table before that one, which a run may therefore replace.
"""

from contextlib import suppress
from enum import Enum, auto

import h5py
import numpy as np

from mxinspect.errors import OutputError
from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAT, stat_file
from mxinspect.store.migrate import is_table_from_before_interruption
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import OLD_TABLE, Unavailable, open_record, reading
from mxinspect.types import Array


class TableState(Enum):
    MISSING = auto()
    CURRENT = auto()
    OUTDATED = auto()
    """mxinspect wrote it, but the record has changed since."""
    EDITED = auto()
    """It was changed, or belongs to another record."""


def find_table_state(paths: OutputPaths, record: h5py.File) -> TableState:
    if not paths.path.exists():
        return TableState.MISSING
    with reading(paths.record):
        *stat, current = record["table"][0].tolist()
        old = record["old_table"][0]["checksum"] if "old_table" in record else None
    if tuple(stat) == stat_file(paths.path) != NO_STAT:
        return TableState.CURRENT
    if (found := checksum(paths.path)) == NO_CHECKSUM:
        raise Unavailable(f"{paths.path} is unreadable.")
    if found == current:
        return TableState.CURRENT
    if old is None and current == NO_CHECKSUM and is_table_from_before_interruption(paths):
        return TableState.OUTDATED
    return TableState.OUTDATED if found == old else TableState.EDITED


def describe_old_table(paths: OutputPaths) -> Array:
    """Return `/old_table` for the table that exists, or else for the last one that did."""
    if paths.is_table and paths.path.exists():
        return np.array([(checksum(paths.path), paths.path.stat().st_mode)], OLD_TABLE)
    with suppress(OutputError), open_record(paths.record) as record, reading(paths.record):
        return np.asarray(record["old_table"], OLD_TABLE).reshape(1)
    return np.zeros(1, OLD_TABLE)
