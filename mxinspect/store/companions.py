"""The files that are copies of what a record holds: a table, a file of ids, or a `.npy`.

A missing file is written again. A file that differs from the record is kept, unless the user asks
to overwrite it.
"""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.files import write_atomically
from mxinspect.inputs.stamps import NO_STAT, FileStat, stat_file
from mxinspect.store import npy
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import DRAFT, StatusWriter, reading
from mxinspect.store.replacing import find_read_only
from mxinspect.store.table_state import TableState, find_table_state

_SLOW_TO_READ = 16 << 20


def list_edited_copies(file: RecordReader) -> list[Path]:
    """Return the copies that were changed, or that belong to another record."""
    paths = file.paths
    if paths.is_table:
        return [paths.path] if find_table_state(paths, file.record) is TableState.EDITED else []
    with reading(paths.record):
        return [x for x in _list_npy_copies(file) if x.exists() and not _matches_record(file, x)]


def refuse_edited_copies(file: RecordReader) -> None:
    """Raise if a copy differs from the record, since the run would replace it."""
    if edited := list_edited_copies(file):
        record = file.paths.record.name
        raise OutputError(
            f"{edited[0]} was edited, or is from another run than {record}. Move it away and "
            f"run the command again, which will write a new copy from {record}."
        )


def restore_npy_copies(file: RecordReader) -> None:
    """Write the ids and the array of a `.npy` output again, if they are missing."""
    for path in _list_npy_copies(file):
        if not path.exists():
            with write_atomically(path, DRAFT) as draft:
                if path == file.path:
                    npy.write_array(draft, file.open_layer(file.find_layer(None)))
                else:
                    npy.write_ids(draft, file.record)


def store_npy_stats(file: RecordReader) -> None:
    """Record that the array and the ids were checked, so that they need not be read again."""
    if "companion_stats" in file.record and not find_read_only(file.paths):
        stats = np.array([stat_new_file(path) for path in file.paths.created[1:]], "<i8")
        if not np.array_equal(stats, file.record["companion_stats"]):
            # This only spares some reading, so a failure is no error.
            with suppress(OutputError), StatusWriter(file.paths.record) as statuses:
                statuses.write("companion_stats", range(len(stats)), stats)


def stat_new_file(path: Path) -> FileStat:
    """Return a file's FileStat. If the file is large and too new to have one, wait a moment."""
    if stat_file(path) == NO_STAT and path.stat().st_size > _SLOW_TO_READ:
        time.sleep(0.1)
    return stat_file(path)


def _list_npy_copies(file: RecordReader) -> list[Path]:
    """Return the ids of a `.npy`, and its array too if the record holds the rows."""
    return [path for path in file.paths.created[1:] if path != file.rows_path]


def _matches_record(file: RecordReader, path: Path) -> bool:
    if npy.is_known_unchanged(file.paths, file.record, path):
        return True
    if path == file.path:
        return npy.has_same_rows(path, file.record[f"features/{file.find_layer(None)}"])
    return npy.has_same_ids(path, file.record)
