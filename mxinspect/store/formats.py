"""Choosing the reader or the writer for an output's format."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.notices import log
from mxinspect.store.companions import list_edited_copies
from mxinspect.store.format1 import Format1Reader, Format1Writer
from mxinspect.store.format2 import Format2Reader, Format2Writer
from mxinspect.store.locking import FileWatch
from mxinspect.store.parquet import ParquetReader
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.store.record import Unavailable, open_record, reading
from mxinspect.store.run_info import RunInfo
from mxinspect.store.table_state import TableState, find_table_state
from mxinspect.store.writer import RowWriter
from mxinspect.types import Shape

_READERS: dict[int, type[RecordReader]] = {1: Format1Reader, 2: Format2Reader}


def choose_writer(
    paths: OutputPaths,
    count: int,
    shapes: Mapping[str, Shape],
    dtype: str,
    details: tuple[str, ...],
) -> RowWriter:
    """Return the writer for `count` inputs: format 2 if their rows have details, else format 1."""
    writer = Format2Writer if details else Format1Writer
    return writer(paths, count, shapes, np.dtype(dtype), details)


def read_record(paths: OutputPaths) -> RecordReader:
    """Open an output through its record."""
    if (paths.is_npy or paths.shards.exists()) and paths.replacement.exists():
        # Of its several files, some may be new and some old.
        raise Unavailable(
            f"An update of {paths.path} is unfinished. If it was interrupted, run it again."
        )
    watch = FileWatch([paths.record])
    with ExitStack() as on_error, reading(paths.record):
        record = on_error.enter_context(open_record(paths.record))
        if not (reader := _READERS.get(record.attrs["format_version"])):
            raise OutputError(
                f"{paths.record} was written by a newer mxinspect, in a format that this "
                "version cannot read."
            )
        file = on_error.enter_context(reader(paths, record))
        if not watch.list_replaced():
            on_error.pop_all()
            return file
    return read_record(paths)  # a run replaced it just now, and may have deleted its shards


def read_stored_info(paths: OutputPaths) -> RunInfo | None:
    """Return how an existing output was made, or None if it is missing or cannot be read."""
    with suppress(OutputError), read_record(paths) as file:
        return file.info
    return None


def open_output(path: Path) -> RowReader:
    """Open an output of any type. A CSV has no recipe, so its rows are read from its record."""
    paths = OutputPaths.for_reading(path.resolve() if path.is_symlink() else path)
    if paths.file_type == "parquet" and _should_read_parquet(paths):
        return ParquetReader(paths.path)
    return open_checked_record(paths)


def open_checked_record(paths: OutputPaths) -> RecordReader:
    """Open an output through its record, after checking that its files belong together."""
    path, record = paths.path, paths.record
    if not record.exists() and not paths.replacement.exists():
        if not path.exists():
            raise OutputError(f"{path} does not exist.")
        raise OutputError(
            f"{path} has no {record.name} beside it. `mxinspect extract` writes that file, "
            "which holds the ids and the recipe."
        )
    with ExitStack() as on_error:
        file = on_error.enter_context(read_record(paths))
        file.check_rows()
        for edited in list_edited_copies(file):
            log.warning(
                "%s was edited, or is from another run. Reading %s instead.", edited, record.name
            )
        on_error.pop_all()
    return file


def _should_read_parquet(paths: OutputPaths) -> bool:
    """Tell whether to read the table itself, which is right unless its record is newer."""
    if not paths.path.exists():
        return not paths.record.exists()
    with suppress(OutputError), open_record(paths.record) as record:  # the table needs no record
        state = find_table_state(paths, record)
        if state is TableState.EDITED:
            differs = f"was edited, or is from another run than {paths.record.name}"
            log.warning("%s %s. Reading it as it is.", paths.path, differs)
        return state is not TableState.OUTDATED
    return True
