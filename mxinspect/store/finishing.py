"""Ending a run: confirming that the output is complete, and writing its other files."""

from mxinspect.errors import OutputError
from mxinspect.store.companions import refuse_edited_copies, restore_npy_copies, store_npy_stats
from mxinspect.store.formats import read_record
from mxinspect.store.tables import write_table
from mxinspect.store.writer import RowWriter
from mxinspect.text import format_count


def finish_output(writer: RowWriter) -> None:
    """Check what is on the disk, move any shards into the record, and write what is missing."""
    paths = writer.paths
    with read_record(paths) as file:
        if pending := file.count_progress().pending:
            raise OutputError(
                f"{paths.path} still lacks {format_count(pending, 'input')}, because something "
                "changed its files during the run. Run the same command again to continue."
            )
        file.check_rows()
        refuse_edited_copies(file)
    writer.finish()
    if paths.file_type != "hdf5":
        with read_record(paths) as file:
            if paths.is_table:
                write_table(file)
            else:
                restore_npy_copies(file)
                store_npy_stats(file)
