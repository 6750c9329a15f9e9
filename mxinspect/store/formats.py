"""Choosing the reader or the writer for an output's format."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.notices import log
from mxinspect.store.format1 import Format1Reader, Format1Writer
from mxinspect.store.format2 import Format2Reader, Format2Writer
from mxinspect.store.parquet import ParquetReader
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.store.record import Unavailable, open_record
from mxinspect.store.tables import is_table_edited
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
        unfinished = f"An update of {paths.path} is unfinished."
        raise Unavailable(f"{unfinished} If it was cut off, run it again.")
    with ExitStack() as on_error:
        record = on_error.enter_context(open_record(paths.record))
        if not (reader := _READERS.get(record.attrs["format_version"])):
            raise OutputError(
                f"{paths.record} was written by a newer mxinspect, in a newer format."
            )
        try:
            file = reader(paths, record)
        except (KeyError, TypeError, ValueError):
            raise OutputError(f"{paths.record} was altered since its run.") from None
        except OSError as error:
            raise Unavailable(f"Cannot read the rows of {paths.path}: {error}.") from None
        on_error.pop_all()
    return file


def open_output(path: Path) -> RowReader:
    """Open an output of any type. A CSV has no recipe, so its rows are read from its record."""
    paths = OutputPaths.for_reading(path.resolve() if path.is_symlink() else path)
    path, record = paths.path, paths.record
    if paths.file_type == "parquet" and (path.exists() or not record.exists()):
        return ParquetReader(path)
    if not record.exists():
        lack = f"has no {record.name} beside it, with its recipe"
        raise OutputError(f"{path} {lack if path.exists() else 'does not exist'}.")
    file = read_record(paths)
    if paths.is_table and is_table_edited(file):
        log.warning("%s was edited. This reads its rows as they were, from %s.", path, record.name)
    return file
