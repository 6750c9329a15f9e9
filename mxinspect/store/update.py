"""Applying Changes to an output: in place, or by copying its valid rows to new files."""

from collections.abc import Generator
from contextlib import closing, suppress

from mxinspect.errors import OutputError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.source import Source
from mxinspect.store.changes import Changes
from mxinspect.store.copying import read_batches, write_copy
from mxinspect.store.format1 import Format1Writer
from mxinspect.store.formats import read_record
from mxinspect.store.record import Status
from mxinspect.store.replacing import find_read_only, replace_output
from mxinspect.store.run_info import RunInfo
from mxinspect.store.writer import RowWriter
from mxinspect.types import Array


def needs_rewrite(writer: RowWriter, changes: Changes) -> bool:
    """Tell whether the output must be copied. Only format 1 can drop a row in place."""
    if len(changes.stale) and not isinstance(writer, Format1Writer):
        return True
    return bool((changes.origins[changes.kept] != changes.kept).any())


def amend_in_place(writer: RowWriter, changes: Changes) -> None:
    """Mark the changed inputs as pending, and refresh the stamps of the others."""
    if len(stale := changes.stale):
        assert isinstance(writer, Format1Writer)
        with writer.open():
            writer.mark_pending(stale.tolist())
    if len(restamped := changes.restamped) and not find_read_only(writer.paths):
        # This only spares the next run some reading, so a failure is no error.
        with suppress(OutputError), writer.open_statuses() as statuses:
            statuses.write_stamps(changes.select_stamps(restamped))


def rewrite_output(
    writer: RowWriter, source: Source, info: RunInfo, changes: Changes, old_table: Array
) -> None:
    """Replace the output with one for the current inputs that has all the valid rows."""
    with (
        replace_output(writer.paths) as staged,
        closing(_read_valid_rows(writer, changes)) as batches,
    ):
        write_copy(writer.moved_to(staged), source, info, old_table, batches)


def _read_valid_rows(writer: RowWriter, changes: Changes) -> Generator[RowBatch, None, None]:
    """Yield the valid rows as if they had just been computed. A half-done video starts again."""
    with read_record(writer.paths) as old:
        kept = changes.kept[old.input_status[changes.origins[changes.kept]] == Status.DONE]
        yield from read_batches(old, changes.origins[kept], writer, kept, changes.stamps[kept])
